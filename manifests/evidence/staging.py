"""The parts of a receipt that say what was put on the node."""

from typing import Literal

from pydantic import Field

from sealrun.manifests.fields import StoredModel


class StagedImage(StoredModel):
    source: str
    engine: str | None = None
    id: str | None = None


class Staging(StoredModel):
    image: StagedImage
    wheels: dict[str, str] = Field(default_factory=dict)
    files_already_there: int = 0
    bytes_from_controller: int = 0
    bytes_downloaded_by_node: int = 0
    downloads_resumed: int = 0
    bytes_from_cache: int = 0
    # The hashes of the row's files that were in the node's `cache_dir` when staging ended.
    cached: dict[str, str] = Field(default_factory=dict)


class Contents(StoredModel):
    files: int
    bytes: int
    sha256: str


class Traffic(StoredModel):
    """Connections, by HOST:PORT."""

    reached: dict[str, int]
    refused: dict[str, int]


class Built(StoredModel):
    python: str | None
    install: list[str]
    git: str | None
    ref: str | None
    commit: str | None
    packages: list[str]
    packages_sha256: str
    inventory: Contents
    reused: bool
    traffic: Traffic | None
    network_fenced: Literal[True]


class Triage(StoredModel):
    """The files of one snapshot that a loader might execute."""

    python: list[str]
    auto_map: list[str]
    pickles: list[str]
