"""Pre-registrations and amendments: the frozen terms of a row on a pool, and what changed."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from pydantic import Field, JsonValue

from sealrun.manifests import upgrade
from sealrun.manifests.evidence.receipt import Pins
from sealrun.manifests.evidence.scores import ScoringTerms
from sealrun.manifests.fields import Signed, StoredModel
from sealrun.manifests.io.markup import code_span, page_bytes

# The keys of a row that describe it and change nothing that runs. They may be amended after a run.
LATE_KEYS = (
    "title",
    "author",
    "licence",
    "links",
    "notes",
    "deviations",
    "variant_of",
    "pricing",
    "training_data",
    "self_reported",
    "review",
    "submission",
)


def what_runs(published_row: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in published_row.items() if key not in LATE_KEYS}


class Rule(StoredModel):
    """A check as it is frozen. Its version goes up when it starts to decide differently."""

    version: int = 1
    parameters: dict[str, JsonValue] = Field(default_factory=dict)


class Terms(StoredModel):
    row: dict[str, Any]
    pins: Pins
    code_files: dict[str, str]
    # Each check in words. They are for the reader: rewording one changes no term.
    checks: dict[str, str]
    # Read them through `upgrade.with_rules`.
    rules: dict[str, Rule] = Field(default_factory=dict)
    scoring: ScoringTerms

    @property
    def pool(self) -> tuple[str, int]:
        """As an attempt's `ran_on`."""
        return self.pins.pool, self.scoring.basis.concurrency

    def differences(self, later: "Terms") -> list[str]:
        return differences(*(t.model_dump(mode="json", exclude={"checks"}) for t in (self, later)))


def differences(earlier: object, later: object) -> list[str]:
    """One line for each value that differs, named by its path."""
    before, after = dict(_leaves(earlier)), dict(_leaves(later))
    changed = [name for name in before | after if before.get(name) != after.get(name)]
    # These two follow from the rest, and say nothing more if any of the rest is shown.
    names = [name for name in changed if name not in ("pins.row", "pins.system")] or changed
    return [f"{n}: {before.get(n, '(unset)')} -> {after.get(n, '(unset)')}" for n in names]


def _leaves(value: object, name: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, f"{name}.{key}" if name else key)
    elif isinstance(value, list) and any(isinstance(inner, dict) for inner in value):
        for number, inner in enumerate(value, 1):
            yield from _leaves(inner, f"{name}[{number}]")
    else:
        yield name, json.dumps(value, ensure_ascii=False)


def stem_of(amendment: int) -> str:
    return f"AMENDMENT-{amendment}" if amendment else "PREREG"


class Citation(StoredModel):
    attempt: int
    receipt_sha256: str


class Registration(upgrade.RegistrationFormat, Signed):
    """Amendment 0 is the pre-registration itself."""

    record_name = "registration"

    row: str
    pool: str
    amendment: int
    at: datetime
    # The row's last document before this one, on whichever pool.
    previous_sha256: str | None
    # The document that it amends. If it names none, the one before it in its folder.
    amends_sha256: str | None = None
    terms: Terms
    bundled: bool
    timestamped: bool
    why: str | None
    changes: list[str]
    checks_changed: list[str]
    checks_identical: list[str]
    after_exposure: bool
    cites: list[Citation]

    @property
    def stem(self) -> str:
        return stem_of(self.amendment)

    def markdown(self) -> bytes:
        title = f"Amendment {self.amendment}" if self.amendment else "Pre-registration"
        when = "after" if self.after_exposure else "before"
        parts = [
            f"# {title}: {code_span(self.row)} on {code_span(self.pool)}",
            f"Frozen at {self.at:%Y-%m-%d %H:%M:%S} UTC, **{when}** the system first saw an item "
            f"of this pool. {self.stem}.json is the signed form.",
        ]
        if self.previous_sha256:
            parts.append(f"It follows the document with the hash `{self.previous_sha256}`.")
        if self.amendment:
            parts += self._amendment_sections()
        if (at_once := self.terms.scoring.basis.concurrency) > 1:
            parts.append(
                f"Every row of this pool may see {at_once:,} items at once. "
                "Its latencies are under load, and decide no rank."
            )
        row = json.dumps(self.terms.row, indent=2, ensure_ascii=False)
        parts += [
            "## Pins",
            _values(self.terms.pins.model_dump(mode="json", exclude_none=True)),
            "## Scoring",
            "The profile and the price table by hash, and the basis that the pool fixed.",
            _values(self.terms.scoring.model_dump()),
            "## Checks",
            _bullets(
                [f"{code_span(n)}: {code_span(rule)}" for n, rule in self.terms.checks.items()]
            ),
            "## Row",
            "Mappings and expected refusals stand here if the row has any.",
            "\n".join(f"    {line}" for line in row.splitlines()),
        ]
        return page_bytes("\n\n".join(parts) + "\n")

    def _amendment_sections(self) -> list[str]:
        cited = [f"attempt {c.attempt}, receipt `{c.receipt_sha256}`" for c in self.cites]
        sections = {
            "Why": code_span(self.why or ""),
            "What changed": _bullets([code_span(change) for change in self.changes]),
            "Checks that changed": _bullets([code_span(name) for name in self.checks_changed]),
            "Checks that stayed identical": _bullets([code_span(n) for n in self.checks_identical]),
            "Evidence cited": _bullets(cited),
        }
        return [f"## {heading}\n\n{body}" for heading, body in sections.items()]


def _values(table: object) -> str:
    return _bullets([f"{name}: {code_span(text.strip(chr(34)))}" for name, text in _leaves(table)])


def _bullets(lines: list[str]) -> str:
    return "\n".join(f"- {line}" for line in lines) or "None."
