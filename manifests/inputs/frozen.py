"""Documents that a person writes, and that are named by the hash of their stored form."""

from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field

from sealrun.manifests.fields import UserModel
from sealrun.manifests.inputs.gpu_time import GpuTimeRules
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.io.files import pretty_json
from sealrun.manifests.io.parsing import load_json, load_toml, validate

DEFAULTS = Path(__file__).parents[1] / "bundled" / "defaults"


class Frozen(UserModel):
    """Comments, spacing and the order of keys do not reach the hash."""

    stem: ClassVar[str]
    hint: ClassVar[str]

    version: Literal[1] = 1
    name: str = Field(pattern=r"\S", max_length=200)

    @classmethod
    def load(cls, path: Path) -> Self:
        load = load_json if path.suffix.lower() == ".json" else load_toml
        return load(path, cls, hint=cls.hint)

    @classmethod
    def bundled_file(cls) -> Path:
        return DEFAULTS / f"{cls.stem}.toml"

    @classmethod
    def bundled(cls) -> Self:
        return cls.load(cls.bundled_file())

    def published(self) -> dict[str, Any]:
        """Defaults are left out, so that a key added by a later release changes no hash."""
        values = self.model_dump(mode="json", exclude_defaults=True)
        ordered: dict[str, Any] = _in_order({"version": self.version} | values)
        return ordered

    def stored(self) -> bytes:
        return pretty_json(self.published())

    @property
    def sha256(self) -> str:
        return sha256(self.stored())


class Bootstrap(UserModel):
    resamples: int = Field(ge=100, le=100_000, strict=True)
    level: float = Field(ge=0.5, lt=1, strict=True)
    seed: int = Field(ge=0, strict=True)


class Profile(Frozen):
    """The constants of scoring. Any other key is a task's, whose own class checks it."""

    model_config = ConfigDict(extra="allow")
    stem = "profile"
    hint = "Correct the profile; docs/scoring.md lists every key."

    bootstrap: Bootstrap
    gpu_time: GpuTimeRules | None = None

    @classmethod
    def editions(cls) -> list[Path]:
        """The bundled profiles, the oldest first. One that was released never changes."""
        return [cls.bundled_file()]

    @classmethod
    def of(cls, profile: "Profile") -> Self:
        if isinstance(profile, cls):
            return profile
        place = f"the profile {profile.name!r}"
        return validate(profile.published(), cls, place=place, hint=cls.hint)


def _in_order(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _in_order(value[key]) for key in sorted(value)}
    return sorted(value) if isinstance(value, list) else value
