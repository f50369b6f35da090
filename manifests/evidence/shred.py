"""The part of a receipt that says how the node was cleared."""

from pydantic import Field

from sealrun.manifests.fields import StoredModel


class Traces(StoredModel):
    places: list[str]
    files: int
    bytes: int
    unreadable: int
    complete: bool
    # By the place searched, because the name of a file may come from the system.
    found: dict[str, int]
    # Why it is not complete, besides what was unreadable.
    gaps: list[str] = Field(default_factory=list)


class CacheKept(StoredModel):
    """All that the node's `cache_dir` held, from any attempt. None if it could not be listed."""

    files: int | None = None
    bytes: int | None = None


class Shred(StoredModel):
    done: bool
    detail: str
    sandbox_stopped: bool | None = None
    files_overwritten: int = 0
    files_unlinked: int = 0
    gpu_free: bool | None = None
    traces: Traces | None = None
    cache: CacheKept | None = None
