"""What a report is made of. A claim cannot be made without its evidence."""

import base64
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal

from pydantic import Field

from sealrun.manifests.evidence.attempts import RECEIPT_FILE
from sealrun.manifests.evidence.receipt import Confirmation
from sealrun.manifests.fields import StoredModel
from sealrun.manifests.io.files import read_bytes
from sealrun.orchestrator.contracts.pages import Picture
from sealrun.orchestrator.render import pictures
from sealrun.orchestrator.render.templating import lines as lines_of
from sealrun.orchestrator.render.templating import render_run
from sealrun.orchestrator.render.view import RunView
from sealrun.orchestrator.results.chains import VerifiedAttempt

_NOTHING = ["None."]


class Evidence(StoredModel):
    """A file of an attempt, and a dotted path into what it signs or holds.

    An amendment that no attempt holds is named from the workspace, or the bundle, by a path that
    begins with registrations/.
    """

    attempt: int
    file: str
    at: str = ""
    value: Any = None


class Claim(StoredModel):
    label: str
    kind: Literal["recorded", "estimate", "assumption", "declared", "later"]
    lines: list[str]
    # The first row is the header.
    table: list[list[str]]
    alarm: bool
    evidence: list[Evidence] = Field(min_length=1)

    @property
    def is_empty(self) -> bool:
        """Then only report.json has it."""
        return self.lines == _NOTHING

    def by_file(self) -> list[tuple[int, str, dict[str, Any]]]:
        return [
            (attempt, file, {one.at: one.value for one in found if one.at})
            for (attempt, file), found in groupby(self.evidence, lambda e: (e.attempt, e.file))
        ]


@dataclass(frozen=True)
class Section:
    title: str
    pictures: list[Picture]
    claims: dict[str, Claim] = field(default_factory=dict)


class _Citing:
    """Quotes the files as they are stored, since older ones are upgraded when they are read."""

    def __init__(self, view: RunView) -> None:
        self._view, self._own = view, view.run.receipt.attempt
        self._folders = {attempt.receipt.attempt: attempt.folder.path for attempt in view.shown}
        self._read: dict[tuple[int, str], Any] = {}

    def _stored(self, attempt: int, file: str) -> Any:
        if (attempt, file) not in self._read:
            is_amendment = file.startswith("registrations/")
            folder = self._view.run.workspace.root if is_amendment else self._folders[attempt]
            content = json.loads(read_bytes(folder / file))
            if not file.startswith("pins/"):
                content = json.loads(base64.b64decode(content["payload"]))["predicate"]
            self._read[attempt, file] = content
        return self._read[attempt, file]

    def cite(self, attempt: int, file: str, *paths: str | None) -> list[Evidence]:
        """Those of the paths that the file has, or else the whole file."""
        found = []
        for path in filter(None, paths):
            value = self._stored(attempt, file)
            with suppress(LookupError, TypeError):
                for part in path.split("."):
                    value = value[int(part) if isinstance(value, list) else part]
                found.append(Evidence(attempt=attempt, file=file, at=path, value=value))
        return found or [Evidence(attempt=attempt, file=file)]

    def in_score(self, *paths: str | None) -> list[Evidence]:
        return self.cite(self._own, scored.file, *paths) if (scored := self._view.scored) else []

    def in_row(self, *paths: str) -> list[Evidence]:
        return self.cite(self._own, "pins/row.json", *paths)

    def in_receipt(self, *paths: str) -> list[Evidence]:
        return self.cite(self._own, RECEIPT_FILE, *paths)

    def in_receipts(self, attempts: list[VerifiedAttempt], *paths: str) -> list[Evidence]:
        return [e for one in attempts for e in self.cite(one.receipt.attempt, RECEIPT_FILE, *paths)]

    def in_confirmations(self) -> list[Evidence]:
        return [
            evidence
            for attempt in self._view.attempts
            for file in attempt.verified.records(Confirmation)
            for evidence in self.cite(attempt.receipt.attempt, file, "teardown", "further_usd")
        ]


class _Draft(_Citing):
    """Its public methods are what claims.lines, and a task's macro `claims`, can call."""

    def __init__(self, view: RunView) -> None:
        super().__init__(view)
        self._sections: dict[str, Section] = {}
        self._claims: dict[str, tuple[Section, dict[str, Any]]] = {}

    def section(self, key: str, title: str = "", pictures: Iterable[Picture] = ()) -> str:
        """Begins a section, or goes back to it."""
        self._section = self._sections.setdefault(key, Section(title or key, list(pictures)))
        return ""

    def claim(
        self,
        name: str,
        label: str,
        evidence: list[Evidence],
        *,
        lines: Iterable[str] = (),
        kind: str = "recorded",
        alarm: object = False,
        caller: Callable[[], str] = str,
    ) -> str:
        parts = {"label": label, "kind": kind, "alarm": bool(alarm), "table": [], "evidence": []}
        self._claims[name] = self._section, parts | {"lines": list(filter(None, lines))}
        return self.extend(name, evidence, caller)

    def extend(self, name: str, evidence: list[Evidence], caller: Callable[[], str] = str) -> str:
        """Adds to a claim, if the report has it."""
        if name in self._claims:
            _, parts = self._claims[name]
            parts["evidence"] += [one for one in evidence if one not in parts["evidence"]]
            for line in lines_of(caller()):
                if "\t" in line:
                    parts["table"].append(line.split("\t"))
                else:
                    parts["lines"].append(line)
        return ""


def sections_of(view: RunView) -> list[Section]:
    draft = _Draft(view)
    calls = {name: getattr(draft, name) for name in dir(draft) if not name.startswith("_")}
    values = {"run": view, "receipt": view.run.receipt, "score": view.score, "pictures": pictures}
    render_run("claims.lines", view.task, **values, **calls)
    for name, (section, parts) in draft._claims.items():
        nothing = {} if parts["lines"] or parts["table"] else {"lines": _NOTHING}
        section.claims[name] = Claim(**parts | nothing)
    return [section for section in draft._sections.values() if section.claims]
