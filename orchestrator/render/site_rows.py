"""Each row's part of the site, made by worker processes and only if something of it has changed.

A row is read, the board is ranked, and then the row's pages and bundles are written. Each step is
cached under a hash of all that it could look at: see `_state`. The cache holds nothing private.
"""

import json
import os
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from cryptography.hazmat.primitives.serialization import Encoding
from pydantic import BaseModel, ConfigDict, ValidationError

from sealrun.manifests.errors import BadEvidence, SealrunError
from sealrun.manifests.evidence.excerpts import Excerpt, Excerpts
from sealrun.manifests.io.digests import sha256, sha256_file
from sealrun.manifests.io.zipped import zipped
from sealrun.manifests.progress import Warned, listening
from sealrun.manifests.workspace import SETTINGS_FILE, Workspace
from sealrun.orchestrator.contracts.board import Equated
from sealrun.orchestrator.render import every_eval_ever
from sealrun.orchestrator.render.board import attempt_path, entry_for
from sealrun.orchestrator.render.bundle import EVIDENCE, bundle_files, cited_files, locator
from sealrun.orchestrator.render.files import Files, Pages, site_file_words
from sealrun.orchestrator.render.links import EVALS, Links
from sealrun.orchestrator.render.marks import Mark
from sealrun.orchestrator.render.publish import warn_of_unsigned_words
from sealrun.orchestrator.render.report import Report, filled_in, for_the_public, outline
from sealrun.orchestrator.render.site_folder import SiteFolder, stamps
from sealrun.orchestrator.render.summary import Summary, spreads_of, summary_of
from sealrun.orchestrator.render.workers import FEWEST_JOBS, meanwhile
from sealrun.orchestrator.results.doubts import Doubt
from sealrun.orchestrator.results.kept_spreads import KeptSpreads, Spreads
from sealrun.orchestrator.results.records import Rules
from sealrun.orchestrator.results.runs import Run
from sealrun.orchestrator.tasks import installed_pin, installed_tasks, own_tasks
from sealrun.runners.sources import PACKAGE

Step = TypeVar("Step", bound=BaseModel)


class ReadRun(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    summary: Summary
    # As JSON, since only a task's site file needs it.
    receipt: str
    # Of the signed score, if the run has spreads.
    score_sha256: str | None


class ReadRow(BaseModel):
    state: str
    # By attempt.
    runs: dict[int, ReadRun] = {}
    # Each with its exit status.
    failures: dict[int, tuple[str, int]] = {}
    warnings: list[str] = []
    # Not if it lacked something that `_state` does not see: a task, a package, or weights.
    is_final: bool = True


class Placing(BaseModel):
    """All that a run's page takes from its ranking. There is no rank in it."""

    doubts: list[Doubt] = []
    siblings: dict[str, int] = {}
    equated: Equated | None = None


class WrittenRow(BaseModel):
    state: str
    # By name, each with its stamp.
    files: dict[str, str] = {}
    # By attempt.
    words: dict[int, dict[str, list[str]]] = {}


def _as_json(model: BaseModel) -> bytes:
    try:
        return model.model_dump_json().encode()
    except ValueError:  # Half a surrogate pair, as in a system's reply or a file's name.
        text = json.dumps(model.model_dump(mode="json"), ensure_ascii=False)
        return text.encode(errors="replace")


def _stamps_of(root: Path, *names: str, without: str = "") -> list[object]:
    try:
        return [sorted(stamps(f"{root}/{name}", follow=True, without=without)) for name in names]
    except OSError:  # What cannot be looked at may have changed.
        return [secrets.token_hex()]


def _shared_state(workspace: Workspace, rules: Rules) -> str:
    found = _stamps_of(PACKAGE, ".", without="__pycache__")
    for name in sorted({*installed_tasks()} - {*own_tasks()}):
        with suppress(SealrunError):  # A row that needs it says what is wrong with it.
            found.append(installed_pin(name))
    found += _stamps_of(workspace.root, "keys", "pools", "prices", "fingerprints")
    found.append(sha256_file(workspace.root / SETTINGS_FILE))
    found += [root.public_bytes(Encoding.DER) for root in workspace.timestamp_roots()]
    found += [document and document.sha256 for document in (rules.profile, rules.table)]
    return sha256(repr(found).encode())


class RowMaker:
    def __init__(self, workspace: Workspace, rules: Rules, folder: SiteFolder, site: Links) -> None:
        self._workspace, self._rules, self._folder, self._site = workspace, rules, folder, site
        self._shared, self._spreads = _shared_state(workspace, rules), KeptSpreads(workspace)
        self._cache = workspace.reports / ".site-cache"
        # By row, between its two steps: each run's report.
        self._held: dict[str, dict[int, Report]] = {}
        self.read_ledger()
        self.has_many = len(self.attempts) >= FEWEST_JOBS

    def read_ledger(self) -> None:
        ledger, self.attempts = self._workspace.read_ledger(), dict[str, list[int]]()
        self._excerpts = Excerpts(ledger)
        for (row, _, _), attempt in sorted(ledger.counting_attempts().items()):
            self.attempts.setdefault(row, []).append(attempt)

    def _state(self, row: str) -> str:
        """A row's steps see only its excerpt of the ledger, so no other line can matter."""
        root, places = self._workspace.root, ("runs", "registrations", "replies")
        found = _stamps_of(root, *(f"{place}/{row}" for place in places))
        with suppress(OSError):
            found.append(os.stat(f"{root}/rows/{row}/row.toml").st_ctime_ns)
        known = self._shared, self._excerpts.of(row).digests, self.attempts.get(row), found
        return sha256(repr(known).encode())

    def _cached(self, kind: type[Step], row: str) -> Step | None:
        with (
            suppress(OSError, ValidationError),
            open(f"{self._cache}/{row}.{kind.__name__}", "rb") as file,
        ):
            return kind.model_validate_json(file.read())
        return None

    def _keep(self, row: str, step: BaseModel) -> bytes:
        data = _as_json(step)
        with suppress(OSError):
            self._cache.mkdir(parents=True, exist_ok=True)
            (self._cache / f"{row}.{type(step).__name__}").write_bytes(data)
        return data

    def already_read(self) -> dict[str, ReadRow]:
        rows = [row for row in self.attempts if os.path.exists(f"{self._cache}/{row}.ReadRow")]
        with meanwhile(lambda: list(map(self._state, rows)), is_long=self.has_many) as states:
            found = zip(rows, [self._cached(ReadRow, row) for row in rows], states(), strict=True)
        return {row: one for row, one, now in found if one and one.is_final and one.state == now}

    def read(self, row: str) -> bytes:
        """Signing a score changes the row, and so may another command. It is then read again."""
        state = self._state(row)
        for _ in range(3):
            found, reports = self._read(row, before := state)
            if (state := self._state(row)) == before:
                break
            self.read_ledger()
            state = self._state(row)
        self._held[row] = reports
        return self._keep(row, found)

    def _read(self, row: str, state: str) -> tuple[ReadRow, dict[int, Report]]:
        workspace, ledger = self._workspace, self._excerpts.of(row)
        found, reports, events = ReadRow(state=state), {}, list[object]()
        for attempt in self.attempts.get(row, ()):
            try:
                with listening(events.append):
                    run = Run.open(workspace, attempt_path(workspace, row, attempt), ledger)
                    warn_of_unsigned_words(report := outline(run, self._rules, ledger))
                    if not ((summary := entry_for(report)) and report.scored):
                        continue
                    spreads = spreads_of(report, self._spreads)
            except SealrunError as error:
                found.failures[attempt] = for_the_public(workspace, error), error.exit_status
                found.is_final = False
                continue
            gpu_time = summary.score.estimate.gpu_time
            if (run.is_complete and not spreads) or (
                gpu_time and not all(config.was_read for config in gpu_time.configs.values())
            ):
                found.is_final = False
            digest = sha256_file(run.folder.path / report.scored.file) if spreads else None
            receipt = _as_json(run.receipt).decode()
            found.runs[attempt] = ReadRun(summary=summary, receipt=receipt, score_sha256=digest)
            # Without the run's items and results.
            reports[attempt] = replace(report, run=replace(run))
        found.warnings = [event.message for event in events if isinstance(event, Warned)]
        return found, reports

    def spreads(self, run: ReadRun) -> Spreads:
        score = run.summary.score
        found = self._spreads.read(score, run.score_sha256) if run.score_sha256 else {}
        if found is not None:
            return found
        report = self._read(score.row, "")[1].get(run.summary.attempt)
        return spreads_of(report, self._spreads) if report else {}

    @staticmethod
    def _placed_state(state: str, placings: Mapping[int, Placing]) -> str:
        return sha256(repr([state, {n: _as_json(p) for n, p in placings.items()}]).encode())

    def already_written(
        self, row: str, state: str, placings: Mapping[int, Placing]
    ) -> WrittenRow | None:
        found = self._cached(WrittenRow, row)
        if not (found and found.state == self._placed_state(state, placings)):
            return None
        return found if found.files.items() <= self._folder.found.items() else None

    def write(self, row: str, state: str, placings: Mapping[int, Placing]) -> bytes:
        reports = self._held.pop(row, None)
        if reports is None or self._state(row) != state:
            _, reports = self._read(row, state)
        ledger = self._excerpts.of(row)
        found, files = WrittenRow(state=self._placed_state(state, placings)), Files()
        for attempt, placing in placings.items():
            if attempt not in reports:
                place = self._workspace.attempt(row, attempt).path
                raise BadEvidence(
                    "changed while the site was built", place=place, hint="Try again."
                )
            report = reports[attempt]
            new = [Mark(name=d.name, text=d.text) for d in placing.doubts if d not in report.doubts]
            report = replace(report, **dict(placing), marks=[*report.marks, *new], standing=None)
            pages = Pages(filled_in(report, ledger))
            others = {n: one.run.receipt.pool for n, one in reports.items() if n != attempt}
            files |= self._files(pages, ledger, others)
            found.words[attempt] = site_file_words(pages.disclosure)
        found.files = self._folder.write(files)
        return self._keep(row, found)

    def _files(self, pages: Pages, ledger: Excerpt, other_runs: dict[int, str]) -> Files:
        report, receipt, site = pages.report, pages.report.run.receipt, self._site
        assert report.score
        run, downloads = (receipt.row, receipt.attempt), {"Disclosure": "disclosure.md"}
        # Rendered once for both places, with a word that no row can hold before each link.
        word = secrets.token_hex()
        either = pages.files(locator(report, word), Links.of(self._workspace.settings))
        inside = {file: data.replace(word.encode(), b"") for file, data in either.items()}
        # The row's own last line, so that no other row changes its bundle.
        bundle = bundle_files(report, inside, ledger, ledger.own[-1])
        elsewhere = Files()
        if not report.withdrawn:
            summary = summary_of(report, report.score)
            path, data = every_eval_ever.record(summary, receipt.ended_at, site.title, site.url)
            elsewhere[EVALS + path] = data
            downloads["Every Eval Ever record"] = f"{site.root}{EVALS}{path}"
        locate, name = locator(report, EVIDENCE), site.bundle_name(*run)
        more = {"bundle": site.bundle(*run), "downloads": downloads, "other_runs": other_runs}
        files = {
            **{file: data for file, data in inside.items() if file.startswith("pictures/")},
            **cited_files(report),
            "disclosure.md": inside["disclosure.md"],
            "report.md": either["report.md"].replace(word.encode(), EVIDENCE.encode()),
            "index.html": pages.page("report.html", locate, site, **more),
            f"{name}.zip": zipped(name, bundle),
        }
        return {f"{site.run_folder(*run)}/{file}": data for file, data in files.items()} | elsewhere
