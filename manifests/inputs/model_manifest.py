"""MODEL_MANIFEST.json: every weight file's path, size and hash."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sealrun.manifests.errors import BadInput
from sealrun.manifests.fields import UserModel
from sealrun.manifests.inputs.row import Row, WeightSource, is_pinned_image
from sealrun.manifests.io.parsing import load_json
from sealrun.manifests.io.trees import PinnedFile

MANIFEST_FILE = "MODEL_MANIFEST.json"
Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]


class Snapshot(WeightSource):
    """A row's [[weights]] entry, and the files that it meant when it was pinned."""

    commit: Commit | None = None
    total_files: int
    total_bytes: int
    files: list[PinnedFile] = Field(min_length=1)

    @classmethod
    def of(
        cls, weights: WeightSource, files: Sequence[PinnedFile], commit: str | None = None
    ) -> Self:
        return cls(
            **{name: getattr(weights, name) for name in WeightSource.model_fields},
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


class PinnedPackage(UserModel):
    git: str
    ref: str
    commit: Commit


class PinnedImage(UserModel):
    """A row's tag or short id, and the digest or whole id that it meant when it was pinned."""

    name: str
    resolved: str

    @model_validator(mode="after")
    def _cannot_move(self) -> Self:
        if not is_pinned_image(self.resolved):
            raise ValueError("`resolved` is neither a digest nor a whole id")
        return self


def loose_image(row: Row) -> str | None:
    """The row's image, if it is named in a way that `pin` has to resolve."""
    image = row.image
    return image if image and not is_pinned_image(image) else None


class ModelManifest(UserModel):
    version: Literal[1] = 1
    snapshots: list[Snapshot]
    package: PinnedPackage | None = None
    image: PinnedImage | None = None

    @classmethod
    def load(cls, path: Path, row: Row) -> Self:
        """The manifest, provided that it was made from what the row says now."""
        hint = f"Run `sealrun pin {path.parent.name}` to pin it again."
        manifest = load_json(path, cls, hint=hint)
        declared = set(WeightSource.model_fields)
        pinned, wanted = (
            [entry.model_dump(include=declared) for entry in entries]
            for entries in (manifest.snapshots, row.weights)
        )
        if pinned != wanted:
            cause = "was pinned from other [[weights]] than the row's"
            raise BadInput(cause, place=path, hint=hint)
        package, build = manifest.package, row.build
        if ((package.git, package.ref) if package else None) != (
            (build.git, build.ref) if build and build.git else None
        ):
            cause = "was pinned from another `git` or `ref` than the row's"
            raise BadInput(cause, place=path, hint=hint)
        image = manifest.image
        # An attempt's copy of the row has the resolved image.
        if row.image not in (image.name, image.resolved) if image else loose_image(row):
            cause = "was pinned from another `image` than the row's"
            raise BadInput(cause, place=path, hint=hint)
        manifest.check_totals(row, path)
        return manifest

    def check_totals(self, row: Row, place: Path) -> None:
        for weights, snapshot in zip(row.weights, self.snapshots, strict=True):
            for total in ("total_files", "total_bytes"):
                stated, found = getattr(weights, total), getattr(snapshot, total)
                if stated not in (None, found):
                    raise BadInput(
                        f"{weights.name!r} has {total} {found:,}, but the row states {stated:,}",
                        place=place,
                        hint="Check the revision, `include` and `exclude`, or correct the total.",
                    )

    def published(self) -> dict[str, object]:
        return self.model_dump(mode="json", exclude_none=True)
