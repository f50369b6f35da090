"""What is frozen about scoring before an attempt runs, and where to find it again."""

import re
from itertools import chain
from pathlib import Path
from typing import TypeVar

from sealrun.manifests.errors import BadEvidence, BadInput
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.facts import PricesFrozen
from sealrun.manifests.evidence.scores import ScoringTerms
from sealrun.manifests.inputs.frozen import Frozen
from sealrun.manifests.inputs.pools import PoolRecord
from sealrun.manifests.inputs.prices import PriceTable, Pricing
from sealrun.manifests.inputs.row import Row
from sealrun.manifests.io.digests import sha256_file
from sealrun.manifests.io.files import write_file
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.protocols.registry import protocol_of
from sealrun.tasks.jevbench.profile import Profile

Document = TypeVar("Document", bound=Frozen)


def current_profile(workspace: Workspace) -> Profile:
    named = workspace.settings.profile
    return Profile.load(workspace.root / named) if named else Profile.bundled()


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


def stored_with_hash(workspace: Workspace, kind: type[Document], digest: str) -> Document:
    """From wherever the workspace keeps one. The start of the hash is enough."""
    pinned = workspace.runs.glob(f"*/*/pins/{kind.stem}.json")
    frozen = workspace.prices.glob("*.json") if kind is PriceTable else ()
    for path in chain(frozen, pinned):
        if sha256_file(path).startswith(digest):
            return kind.load(path)
    if (bundled := kind.bundled()).sha256.startswith(digest):
        return bundled
    hint = f"Give its file with --{kind.stem}."
    raise BadInput(f"holds no {kind.stem} with the hash {digest}", place=workspace.root, hint=hint)


def table_named(workspace: Workspace, name: str) -> PriceTable:
    if re.fullmatch(r"[0-9a-f]{8,64}", name) and not Path(name).exists():
        return stored_with_hash(workspace, PriceTable, name)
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
        before = stored_with_hash(workspace, PriceTable, table_sha256)
    except BadInput:
        return False
    return before.look_up(pricing).rates == current_table(workspace).look_up(pricing).rates


def price_warnings(workspace: Workspace, name: str, row: Row) -> list[str]:
    if row.api and row.pricing and row.pricing.rates:
        return []  # A hosted API's tariff needs no table.
    price = current_table(workspace).look_up(pricing_of(name, row))
    lacks = "no cost and no composite" if protocol_of(row).has_axes else "no cost"
    unpriced = "" if price.rates else f" The row will have {lacks}."
    return [f"{name}: {price.warning}{unpriced}"] if price.warning else []


def scoring_terms(workspace: Workspace, pool: PoolRecord) -> ScoringTerms:
    """Goes into the pre-registration, so a change that touches the row needs an amendment."""
    profile, table = current_profile(workspace), current_table(workspace)
    return ScoringTerms(profile=profile.sha256, prices=table.sha256, basis=pool.basis)


def store_scoring(workspace: Workspace, attempt: AttemptFolder) -> None:
    """Puts public files under the attempt's pins/ while it is being opened."""
    for document in (current_profile(workspace), current_table(workspace)):
        write_file(attempt.pins / f"{document.stem}.json", document.stored())
