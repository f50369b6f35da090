"""`sealrun accept`: making a stranger's submission a row, or saying what stands in the way."""

import os
import shutil
import tempfile
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import tomlkit
from tomlkit.exceptions import TOMLKitError

from sealrun.manifests.errors import BadInput, SealrunError, StillNeeded
from sealrun.manifests.fields import check_name, now
from sealrun.manifests.inputs.row import ROW_FILE, Submission
from sealrun.manifests.io.files import read_text, sync_folder, write_file
from sealrun.manifests.io.parsing import validate
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.commands.accept import keys, standing
from sealrun.orchestrator.commands.accept.asks import Ask, NeedsGrant, NotAllowed, refusal
from sealrun.orchestrator.commands.accept.files import Files, read_files
from sealrun.orchestrator.commands.accept.grants import (
    KEY,
    OPTIONAL,
    WAIVER,
    host_asks,
    host_terms,
    host_values,
    parse_grants,
    still_granted,
)
from sealrun.orchestrator.plan.registration import was_sent_items
from sealrun.orchestrator.plan.system import System
from sealrun.orchestrator.prompting import unfit
from sealrun.orchestrator.render.reply import reply_to_error
from sealrun.orchestrator.render.templating import render
from sealrun.orchestrator.rows import read_row
from sealrun.orchestrator.weights import weight_files
from sealrun.runners.client.hosted import tls_context

__all__ = ["Accepted", "Ask", "NeedsGrant", "NotAllowed", "accept", "is_accepted", "reply_to"]


@dataclass(frozen=True)
class Accepted:
    row: str
    outcome: Literal["new", "replaced", "unchanged"]
    pool: str | None
    why_this_pool: str
    granted: list[str]
    dry_run: bool = False
    # Files that were not copied.
    left_out: list[str] = field(default_factory=list)
    # Keys that the row has otherwise than the submission. None for one that was taken out.
    changed: dict[str, object] = field(default_factory=dict)


def _name_of(folder: Path) -> str:
    return Path(os.path.abspath(folder)).name


def is_accepted(workspace: Workspace, folder: Path, by: str | None = None) -> bool:
    """Whether the row of the folder's name was made from these very files, of this account's."""
    sent = standing.submission_of(standing.written_row(workspace, _name_of(folder)))
    if not sent or standing.is_anothers(sent, by):
        return False
    with suppress(BadInput, OSError):
        return read_files(folder, workspace.settings.intake).is_that_of(sent)
    return False


def reply_to(ending: Accepted | SealrunError, folder: Path) -> str:
    """For the author, in Markdown."""
    row = _name_of(folder)
    if not isinstance(ending, Accepted | NotAllowed):
        return reply_to_error(row, ending, hide=folder)
    accepted = ending if isinstance(ending, Accepted) else None
    waits = isinstance(ending, NeedsGrant)
    return render("intake.md", row=row, accepted=accepted, refusal=ending, waits=waits)


def accept(
    workspace: Workspace,
    folder: Path,
    *,
    pool: str | None = None,
    by: str | None = None,
    url: str | None = None,
    grants: Iterable[str] = (),
    dry_run: bool = False,
) -> Accepted:
    """Needs no private key and no network, and runs none of the submission's code."""
    name = _name_of(folder)
    try:
        check_name(name)
    except ValueError as error:
        raise BadInput(str(error), place=folder, hint="Rename the folder.") from None
    hint = "Give an account's name with --by, and an https address with --url."
    origin = validate({"url": url, "by": by}, Submission, place="accept", hint=hint)
    given, files = parse_grants(grants), read_files(folder, workspace.settings.intake)
    flags = [("--pool", pool), ("--by", by), ("--url", url)]
    flags += [("--grant", f"{key}={value}" if value else key) for key, value in given.items()]
    words = ["sealrun", "accept", f"{'./' * str(folder).startswith('-')}{folder}"]
    words += [word for flag, value in flags if value for word in (flag, value)]
    if ROW_FILE not in files.contents:
        if files.asks:
            raise refusal(files.asks, folder, words)
        hint = "Name the submission's own folder; `sealrun new` starts one."
        raise BadInput(f"holds no {ROW_FILE}", place=folder, hint=hint)
    with workspace.locked(), tempfile.TemporaryDirectory() as temporary:
        if not dry_run:
            _put_back(workspace, name)
        # Some file systems would open a row whose name is in another letter case.
        exists = name in (path.name for path in workspace.rows.glob("*"))
        old = standing.written_row(workspace, name) if exists else {}
        sent = standing.submission_of(old)
        if files.is_that_of(sent) and not standing.is_anothers(sent, by):
            return _grant_later(workspace, name, old, given, dry_run)
        # A workspace of its own, so that a refusal leaves nothing in the real one.
        scratch = Workspace(Path(temporary))
        files.write(copy := scratch.rows / name)
        with _as_in(folder, copy):
            review = _Review(workspace, copy, files, old, origin, pool, given)
            if review.lacking:
                raise refusal(review.lacking, folder, words)
            review.write_row()
            review.check_what_it_names(scratch)
        if not dry_run:
            workspace.read_ledger().require_whole()  # Or it may not say who has been sent items.
            _install(workspace, copy)
    terms = review.pool_name, review.why_this_pool, review.granted
    outcome: Literal["new", "replaced"] = "replaced" if old else "new"
    return Accepted(name, outcome, *terms, dry_run, files.left_out, review.changed)


@contextmanager
def _as_in(folder: Path, copy: Path) -> Iterator[None]:
    """The author knows the folder, and not our copy."""
    try:
        yield
    except BadInput as error:
        if str(copy) not in error.place:
            raise
        place = error.place.replace(str(copy), str(folder))
        raise BadInput(error.cause, place=place, hint=error.mend) from error


def _grant_later(
    workspace: Workspace, name: str, old: dict[str, Any], given: dict[str, str], dry_run: bool
) -> Accepted:
    """For the very files of the row. What the operator has written into it since stays."""
    granted, path = old["submission"].get("granted", []), workspace.rows / name / ROW_FILE
    added = [key for key in OPTIONAL if key in given and key not in granted]
    changed: dict[str, object] = {}
    if given.keys() & {KEY, WAIVER}:
        row = read_row(path)
        terms = host_terms(row, workspace.settings.intake, given)
        changed = {key: value for key, value in host_values(row, terms).items() if key in given}
    if "author_code" in added:
        changed["author_code"] = False
    why = "it was accepted for it before"
    if not (added or changed):
        return Accepted(name, "unchanged", old.get("pool"), why, granted, dry_run)
    if was_sent_items(workspace.read_ledger(), name):
        hint = f'Edit the row yourself, then: sealrun amend {name} --why "..."'
        raise BadInput("has been sent items, so it is too late to grant", place=path, hint=hint)
    granted = sorted({*granted, *added, *changed})
    if not dry_run:
        ours = {"submission.at": now(), "submission.granted": granted}
        write_file(path, _edited(read_text(path), changed | ours).encode())
    return Accepted(name, "replaced", old.get("pool"), why, granted, dry_run, [], changed)


class _Review:
    """What a submission asks for, what of that is granted, and how its row will differ from it."""

    def __init__(
        self,
        workspace: Workspace,
        copy: Path,
        files: Files,
        old: dict[str, Any],
        origin: Submission,
        pool: str | None,
        given: dict[str, str],
    ) -> None:
        settings, ledger, name = workspace.settings, workspace.read_ledger(), copy.name
        self._copy, self._origin = copy, origin.model_copy(update={"sha256": files.sha256})
        row = self._row = read_row(copy / ROW_FILE)
        data = tomllib.loads(read_text(copy / ROW_FILE))
        if keys.has_huge_number(data):
            hint = "Write a smaller one."
            raise BadInput("has a number of over 64 bits", place=copy / ROW_FILE, hint=hint)
        pool, self._pool, self.why_this_pool = standing.choose_pool(workspace, ledger, row, pool)
        self.pool_name = pool
        new = data | {"pool": pool, "submission": {"sha256": self._origin.sha256}}
        given = still_granted(old, new) | given
        terms = host_terms(row, settings.intake, given)
        self._asks = [
            *files.asks,
            *files.ignored(workspace, name),
            *standing.name_asks(workspace, ledger, name, old, origin.by),
            *keys.asks_of(data, row, settings),
            *host_asks(row, terms, is_sealed=bool(self._pool and not self._pool.record.public)),
            *standing.author_asks(workspace, ledger, name, pool, origin.by, row.author),
        ]
        self.lacking = [ask for ask in self._asks if not (ask.grant and ask.key in given)]
        used = {*OPTIONAL, KEY, WAIVER, *(ask.key for ask in self._asks)} - {"replace"}
        self.granted = sorted(used & given.keys())
        self.changed = keys.lowered_defaults(data, row, settings) | host_values(row, terms)
        # The receipt would state it, and nothing shows that a stranger's command is stock code.
        if not row.author_code and "author_code" not in given:
            self.changed["author_code"] = None

    def write_row(self) -> None:
        table = self._origin.model_dump() | {"at": now(), "granted": self.granted}
        ours = {f"submission.{key}": value for key, value in table.items() if value}
        path = self._copy / ROW_FILE
        values = {"pool": self.pool_name, **self.changed, **ours}
        path.write_bytes(_edited(read_text(path), values).encode())

    def check_what_it_names(self, scratch: Workspace) -> None:
        """Refuses what is certain to fail its plan, as far as that shows without a network."""
        if self._pool and (why := unfit(self._row, self._pool.record)):
            raise BadInput(why[0], place=f"the pool {self.pool_name}", hint=why[1])
        # A granted path may start from rows/, or lie on another machine.
        if not any(ask.why == keys.OUTSIDE for ask in self._asks):
            with suppress(StillNeeded):
                System.load(scratch, self._copy.name, may_pin=False, warn=lambda _: None)
            for weights in self._row.weights:
                if weights.path is not None:
                    weight_files(self._copy, weights)
            if self._row.api:
                tls_context(self._row.api, self._copy)


def _edited(text: str, values: dict[str, object]) -> str:
    """With the author's layout and comments, if the result says exactly what it should."""

    def edit(document: Any) -> Any:
        for key, value in values.items():
            table, _, name = key.rpartition(".")
            if table and table not in document:
                document[table] = {}
            place = document[table] if table else document
            if value is None:
                del place[name]
            else:
                place[name] = value
        return document

    wanted = edit(tomllib.loads(text))
    # The row was checked as tomllib reads it, and another parser may read a text otherwise.
    with suppress(TOMLKitError, ValueError, RecursionError):
        if tomllib.loads(kept := tomlkit.dumps(edit(tomlkit.parse(text)))) == wanted:
            return kept
    return tomlkit.dumps(wanted)


def _draft(workspace: Workspace, name: str) -> Path:
    """Git ignores it, and what lies in it is too deep to be taken for a row."""
    return workspace.rows / f".{name}.partial"


def _put_back(workspace: Workspace, name: str) -> None:
    """Undoes what an interrupted `_install` left."""
    draft = _draft(workspace, name)
    if (draft / "old").exists() and not (workspace.rows / name).exists():
        (draft / "old").rename(workspace.rows / name)
    shutil.rmtree(draft, ignore_errors=True)


def _install(workspace: Workspace, copy: Path) -> None:
    draft, folder = _draft(workspace, copy.name), workspace.rows / copy.name
    try:
        shutil.copytree(copy, draft / "new")
        for path in (draft / "new").rglob("*"):
            if path.is_file():
                with path.open("rb") as file:
                    os.fsync(file)
        if folder.exists():
            folder.rename(draft / "old")
        (draft / "new").rename(folder)
        sync_folder(workspace.rows)
    finally:
        _put_back(workspace, copy.name)
