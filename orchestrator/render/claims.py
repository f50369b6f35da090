"""What a report is made of. A claim cannot be made without its evidence."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, Field

from sealrun.manifests.fields import StoredModel

Kind = Literal["recorded", "estimate", "assumption", "declared", "later"]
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


class EvidenceFile:
    """One file of evidence. Citing a part that is not there raises."""

    def __init__(self, attempt: int, file: str, content: BaseModel | None = None) -> None:
        self._attempt, self._file = attempt, file
        self._content = content.model_dump(mode="json") if content else None

    def __call__(self, *paths: str) -> list[Evidence]:
        if not paths:
            return [Evidence(attempt=self._attempt, file=self._file)]
        return [
            Evidence(attempt=self._attempt, file=self._file, at=path, value=self._follow(path))
            for path in paths
        ]

    def _follow(self, path: str) -> Any:
        value: Any = self._content
        for part in path.split("."):
            value = value[int(part)] if isinstance(value, list) else value[part]
        return value


class Claim(StoredModel):
    label: str
    kind: Kind
    lines: list[str]
    # The first row is the header.
    table: list[list[str]]
    alarm: bool
    evidence: list[Evidence] = Field(min_length=1)

    @property
    def is_empty(self) -> bool:
        """Then only report.json has it."""
        return self.lines == _NOTHING


@dataclass(frozen=True)
class Picture:
    name: str
    title: str
    caption: str
    svg: str


@dataclass
class Section:
    title: str
    claims: dict[str, Claim] = field(default_factory=dict)
    pictures: list[Picture] = field(default_factory=list)

    def say(
        self,
        name: str,
        label: str,
        text: str | list[str],
        evidence: list[Evidence],
        *,
        kind: Kind = "recorded",
        table: list[list[str]] | None = None,
        alarm: bool = False,
    ) -> None:
        lines = [line for line in ([text] if isinstance(text, str) else text) if line]
        self.claims[name] = Claim(
            label=label,
            kind=kind,
            lines=lines or ([] if table else _NOTHING),
            table=table or [],
            alarm=alarm,
            evidence=evidence,
        )
