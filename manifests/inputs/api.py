"""A row's [api] table: a system that somebody else hosts."""

import json
import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, JsonValue, model_validator

from sealrun.manifests.fields import Argument, Reason, UserModel

# The protocol fills these in.
_OURS = {"model", "state", "questions", "assets", "messages", "stream"}
# Without a limit of tokens a row would get more than the others, so that cannot be left out.
Setting = Literal["temperature", "top_p", "seed", "stop", "stream_options"]
# To these, OpenAI's clients add the route without its /v1: Zhipu's /v4, Gemini's /v1beta/openai,
# Azure's /openai/deployments/NAME and Cloudflare's /compat.
_CHAT_BASE = re.compile(r"(/v\d\w*(/openai)?|/openai/deployments/[^/]+|/compat)$")


def _https(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme != "https" or not parts.hostname or not url.isascii() or parts.port == 0:
        raise ValueError("must be an https address, since the key and the items go to it")
    is_plain = parts.username is None and not parts.fragment and url.split() == [url]
    if not (
        is_plain and url.isprintable() and re.fullmatch(r"(api-version=[\w.-]+)?", parts.query)
    ):
        raise ValueError(
            "is published, so it takes no login, no space and no query but api-version; "
            "use `key_env`"
        )
    return url.rstrip("/")


class Api(UserModel):
    url: Annotated[str, AfterValidator(_https)]
    model: str = "default"
    key_env: Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")] | None = None
    # Any other header than Authorization takes the bare key.
    key_header: Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9-]*$")] = "Authorization"
    extra: dict[str, JsonValue] = Field(default_factory=dict)
    omit: list[Setting] = Field(default_factory=list)
    requests_per_minute: float | None = Field(None, gt=0)
    # Who sees the items, if that goes by several hosts' names.
    provider: Reason | None = None
    timed_from: Reason | None = None
    # A private authority's certificate, from the row's folder.
    certificate: Argument | None = None

    @model_validator(mode="after")
    def _extra_adds_only(self) -> Self:
        if taken := _OURS & self.extra.keys():
            raise ValueError(f"sealrun sets the field {min(taken)!r}; take it out of `extra`")
        json.dumps(self.extra, allow_nan=False)
        return self

    @property
    def host(self) -> str:
        return (urlsplit(self.url).hostname or "").rstrip(".")

    def path(self, route: str) -> str:
        """The address may end in the route, or in its start, as a base URL with /v1 does."""
        parts = urlsplit(self.url)
        base = parts.path.rstrip("/")
        if route == "/v1/chat/completions" and (
            parts.query or _CHAT_BASE.search(base) or base.endswith("/chat/completions")
        ):
            route = "/chat/completions"
        shared = max(n for n in range(len(route) + 1) if _ends_in(base, route, n))
        query = f"{'&' if '?' in route else '?'}{parts.query}" if parts.query else ""
        return base + route[shared:] + query


def _ends_in(base: str, route: str, length: int) -> bool:
    return base.endswith(route[:length]) and route[length : length + 1] in ("", "/")
