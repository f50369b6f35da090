"""MODEL_MANIFEST.json: every weight file's path, size and hash."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from manifests.errors import BadInput
from manifests.fields import Written
from manifests.parsing import load_json
from manifests.row import Weights
from manifests.trees import PinnedFile

MANIFEST_FILE = "MODEL_MANIFEST.json"


class Snapshot(Weights):
    """A row's [[weights]] entry, and the files that it meant when it was pinned."""

    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")] | None = None
    total_files: int
    total_bytes: int
    files: list[PinnedFile] = Field(min_length=1)

    @classmethod
    def of(cls, weights: Weights, files: Sequence[PinnedFile], commit: str | None = None) -> Self:
        return cls(
            **dict(weights),
            commit=commit,
            total_files=len(files),
            total_bytes=sum(file.size for file in files),
            files=sorted(files, key=lambda file: file.path),
        )

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        if (self.repo is None) != (self.commit is None):
            raise ValueError("a Hub snapshot needs its full `commit`, and a folder has none")
        if len({file.path for file in self.files}) != len(self.files):
            raise ValueError("lists a file twice")
        if (self.total_files, self.total_bytes) != (
            len(self.files),
            sum(file.size for file in self.files),
        ):
            raise ValueError("the totals are not those of the listed files")
        return self


class ModelManifest(Written):
    version: Literal[1] = 1
    snapshots: list[Snapshot]

    @classmethod
    def load(cls, path: Path, weights: Sequence[Weights]) -> Self:
        """The manifest, provided that it was made from the row's present [[weights]]."""
        mend = f"Run `sealrun pin {path.parent.name}` to pin the weights again."
        manifest = load_json(path, cls, mend=mend)
        declared = set(Weights.model_fields)
        if [s.model_dump(include=declared) for s in manifest.snapshots] != [
            entry.model_dump() for entry in weights
        ]:
            raise BadInput(
                "was pinned from other [[weights]] than the row's", place=path, mend=mend
            )
        return manifest

    def published(self) -> dict[str, object]:
        return self.model_dump(mode="json", exclude_none=True)
