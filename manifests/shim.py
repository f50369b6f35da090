"""A row's [shim] table: how System One questions become prompts for a stock engine."""

from pydantic import Field

from manifests.fields import Written


class Shim(Written):
    port: int = Field(8100, ge=1024, le=65535, strict=True)
