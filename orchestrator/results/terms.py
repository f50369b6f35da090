"""What is frozen about scoring before an attempt runs, and where to find it again."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TypeVar

from sealrun.manifests import upgrade
from sealrun.manifests.errors import BadEvidence, BadInput
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.facts import PricesFrozen
from sealrun.manifests.evidence.scores import Metric, ScoringTerms, on_latency
from sealrun.manifests.inputs.frozen import Frozen, Profile
from sealrun.manifests.inputs.pools import PoolRecord
from sealrun.manifests.inputs.prices import PriceTable, Pricing
from sealrun.manifests.inputs.row import Row
from sealrun.manifests.io.digests import sha256_file
from sealrun.manifests.io.files import write_file
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.tasks import installed_tasks, load_task, task_of

Document = TypeVar("Document", bound=Frozen)
# By hash: a board asks for the same few for every run.
_LOADED: dict[str, Frozen] = {}


def _bundled_profile(workspace: Workspace, pool: PoolRecord) -> Profile:
    task = upgrade.task_with_the_profile(pool)
    model = task_of(task).grader.profile_model
    # A pool that only borrows another task's profile does not follow that task's later rules.
    edition = workspace.settings.profile_edition if task == pool.task else 1
    return model.load(model.editions()[:edition][-1])


def _profile_models() -> list[type[Profile]]:
    models = []
    for name in installed_tasks():
        with suppress(BadInput):  # One broken plug-in stops no other task.
            models.append(load_task(name).grader.profile_model)
    return [model for model in models if model is not Profile]  # That would take any key.


def load_profile(path: Path) -> Profile:
    """Its keys tell whose it is, so a mistake in it is found whichever pool it is for."""
    if not path.exists():
        bundled = (model.load(file) for model in _profile_models() for file in model.editions())
        if named := next((one for one in bundled if one.name == path.name), None):
            return named
    profile = Profile.load(path)
    if not (own_keys := set(profile.model_extra or ())):
        return profile
    return max(_profile_models(), key=lambda m: len(own_keys & m.model_fields.keys())).load(path)


def current_profile(workspace: Workspace, pool: PoolRecord) -> Profile:
    if not (named := workspace.settings.profile):
        return _bundled_profile(workspace, pool)
    return task_of(pool.task).grader.profile_model.of(load_profile(workspace.root / named))


def last_frozen_table(workspace: Workspace) -> PriceTable | None:
    if not (frozen := workspace.read_ledger().facts(PricesFrozen)):
        return None
    path = workspace.root / frozen[-1].path
    if not path.is_file() or sha256_file(path) != frozen[-1].sha256:
        hint = "Restore it, or freeze the table again with `sealrun prices --freeze FILE`."
        raise BadEvidence("is not the price table that was frozen", place=path, hint=hint)
    return PriceTable.load(path)


def current_table(workspace: Workspace) -> PriceTable:
    return last_frozen_table(workspace) or PriceTable.bundled()


def stored_profile(
    workspace: Workspace, pool: PoolRecord, digest: str, pins: Path | None = None
) -> Profile:
    return _stored(workspace, Profile, digest, pins, lambda: _bundled_profile(workspace, pool))


def stored_table(workspace: Workspace, digest: str, pins: Path | None = None) -> PriceTable:
    return _stored(workspace, PriceTable, digest, pins, PriceTable.bundled)


def _stored(
    workspace: Workspace,
    kind: type[Document],
    digest: str,
    pins: Path | None,
    bundled: Callable[[], Document],
) -> Document:
    """From wherever the workspace keeps one, likely `pins`. The start of the hash is enough."""
    likely = pins.glob(f"{kind.stem}.json") if pins else ()
    pinned = workspace.runs.glob(f"*/*/pins/{kind.stem}.json")
    frozen = workspace.prices.glob("*.json") if kind is PriceTable else ()
    for path in chain(likely, frozen, pinned):
        if (whole := sha256_file(path)).startswith(digest):
            if not isinstance(known := _LOADED.get(whole), kind):
                known = _LOADED[whole] = kind.load(path)
            return known
    if (found := bundled()).sha256.startswith(digest):
        return found
    hint = f"Give its file with --{kind.stem}."
    raise BadInput(f"holds no {kind.stem} with the hash {digest}", place=workspace.root, hint=hint)


def table_named(workspace: Workspace, name: str) -> PriceTable:
    if re.fullmatch(r"[0-9a-f]{8,64}", name) and not Path(name).exists():
        return stored_table(workspace, name)
    return PriceTable.load(Path(name))


def pricing_of(name: str, row: Row) -> Pricing:
    """A row that says nothing is looked up as its one repository, else by its own name.

    That way a later table can still price a run that is already measured.
    """
    repos = [weights.repo for weights in row.weights if weights.repo]
    return row.pricing or Pricing(base_model=repos[0] if len(repos) == 1 else name)


def keeps_its_rate(workspace: Workspace, table_sha256: str, pricing: Pricing) -> bool:
    """Whether the table in force prices a row as that one did."""
    try:
        before = stored_table(workspace, table_sha256)
    except BadInput:
        return False
    return before.look_up(pricing).rates == current_table(workspace).look_up(pricing).rates


def lacks_without_price(metrics: Sequence[Metric]) -> list[str]:
    ranking = [metric.name for metric in metrics if metric.ranks and "cost" in metric.rests_on]
    return [f"no {name}" for name in dict.fromkeys(["cost", *ranking])]


def lacks_under_load(metrics: Sequence[Metric], *, has_caps: bool = False) -> str | None:
    lacks = [*on_latency(metrics), *(["time limit", "latency cap"] if has_caps else [])]
    if not lacks:
        return None
    return (
        "The pool allows several items at once, so it has none of what is defined for one at a "
        f"time: {', '.join(lacks)}."
    )


def price_warnings(workspace: Workspace, name: str, row: Row, pool: PoolRecord | None) -> list[str]:
    if row.api and row.pricing and row.pricing.rates:
        return []  # A hosted API's tariff needs no table.
    price = current_table(workspace).look_up(pricing_of(name, row))
    lacks = " and ".join(lacks_without_price(task_of(pool.task).grader.metrics if pool else ()))
    if not price.warning:
        return []
    warning = f"{name}: {price.warning}" + ("" if price.rates else f" The row will have {lacks}.")
    if pool and row.weights and current_profile(workspace, pool).gpu_time:
        warning += " That does not hold if its model is one that the profile prices by GPU time."
    return [warning]


def scoring_terms(workspace: Workspace, pool: PoolRecord) -> ScoringTerms:
    """Goes into the pre-registration, so a change that touches the row needs an amendment."""
    profile, table = current_profile(workspace, pool), current_table(workspace)
    return ScoringTerms(profile=profile.sha256, prices=table.sha256, basis=pool.basis)


def store_scoring(workspace: Workspace, pool: PoolRecord, attempt: AttemptFolder) -> None:
    """Puts public files under the attempt's pins/ while it is being opened."""
    for document in (current_profile(workspace, pool), current_table(workspace)):
        write_file(attempt.pins / f"{document.stem}.json", document.stored())
