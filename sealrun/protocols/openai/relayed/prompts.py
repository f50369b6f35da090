"""A harness's request, which may be any JSON object, and what such requests need of a server."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import Field, JsonValue

from sealrun.manifests.errors import BadInput
from sealrun.manifests.fields import StoredModel
from sealrun.orchestrator.contracts.prompt import Prompt
from sealrun.protocols.openai.prompts import MOST_ANSWER_TOKENS, forms_of
from sealrun.runners.agent.common import Json

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")
IMAGE_FORMATS = ("png", "jpeg", "gif", "webp")
_DATA_URI = re.compile(r"data:image/(\w+)")
_MEDIA = ("image_url", "input_audio", "file", "video_url", "audio_url")
_NUMBERS = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "parallel_tool_calls"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty"),
)
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
# About what one stands for in prose, so that sizes mean the same for ids as for text.
BYTES_A_TOKEN = 4


class PoolLimit(StoredModel):
    max_tokens: Annotated[int | None, Field(ge=1, le=MOST_ANSWER_TOKENS)] = None


class RelayedNeeds(StoredModel):
    """It is public, so it has numbers and our own words, and none of the task's."""

    route: str = CHAT
    # Whose client reads the replies. Only Inspect has judges.
    client: str = "inspect"
    forms: list[str] = Field(default_factory=list)
    chat: PoolLimit = PoolLimit()
    # The largest limit that a request which generates has of its own, and whether one has none.
    own_max_tokens: int | None = None
    some_have_no_limit: bool = True
    # Of the requests, to two places. The others generate.
    log_likelihood_share: float = 0
    # The most in one request.
    prompts: int = 1
    choices: int = 1
    stop_texts: int = 0
    images: int = 0
    # None if no request that generates asks for logprobs.
    top_logprobs: int | None = None
    # Of the largest image, rounded up to a power of two.
    image_bytes: int = 0
    # Of each, the largest value.
    settings: dict[str, JsonValue] = Field(default_factory=dict)

    @property
    def only_streams(self) -> bool:
        return "streamed" in self.forms and "not-streamed" not in self.forms

    @property
    def image_formats(self) -> list[str]:
        """Any other is tried as the commonest."""
        return sorted({kind.replace("other", "png") for kind in self.kinds("image-")})

    def kinds(self, prefix: str) -> list[str]:
        return [form.removeprefix(prefix) for form in self.forms if form.startswith(prefix)]


def _objects(given: object) -> list[Json]:
    return [one for one in given if isinstance(one, dict)] if isinstance(given, list) else []


def _inner(given: object, key: str) -> object:
    return given.get(key) if isinstance(given, dict) else given


def _texts(given: object) -> Iterator[str]:
    """Every string in it. Without recursion, since it may be nested to any depth."""
    left = [given]
    while left:
        if isinstance(one := left.pop(), str):
            yield one
        elif isinstance(one, dict | list):
            left += reversed(one.values() if isinstance(one, dict) else one)


def as_sent(given: object) -> bytes:
    """Whatever Python's json read, even NaN, goes on."""
    text = json.dumps(given, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")


def _bytes_in(given: object) -> int:
    try:
        return len(as_sent(given))
    except RecursionError:
        return len(as_sent([*_texts(given)]))


def _count(value: object, least: int = 1) -> int | None:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if type(value) is int and value >= least else None


def _said(message: Json) -> Iterator[str]:
    content = message.get("content")
    for part in content if isinstance(content, list) else [content]:
        if isinstance(text := _inner(part, "text"), str):
            yield text


def _without_media(message: Json) -> Json:
    if not isinstance(content := message.get("content"), list):
        return message
    kept = [part for part in content if not (isinstance(part, dict) and part.keys() & _MEDIA)]
    return message | {"content": kept}


@dataclass(frozen=True, slots=True, repr=False)
class Relayed(Prompt):
    route: str
    body: dict[str, Any]

    @property
    def _messages(self) -> list[Json]:
        return _objects(self.body.get("messages"))

    @property
    def _parts(self) -> list[Json]:
        return [part for message in self._messages for part in _objects(message.get("content"))]

    @property
    def prompts(self) -> list[object]:
        """Of a plain completion: texts, or lists of token ids."""
        given = self.body.get("prompt") if self.route == COMPLETIONS else None
        if isinstance(given, list) and given and isinstance(given[0], str | list):
            return given
        return [] if given is None else [given]

    @property
    def token_count(self) -> int | None:
        return sum(len(ids) for ids in self.prompts if isinstance(ids, list)) or None

    @property
    def size(self) -> int:
        if self.route == COMPLETIONS:
            texts = [text for text in self.prompts if isinstance(text, str)]
            return sum(map(_bytes_in, texts)) + BYTES_A_TOKEN * (self.token_count or 0)
        return _bytes_in([*map(_without_media, self._messages), *_objects(self.body.get("tools"))])

    @property
    def images(self) -> list[str]:
        """Their addresses."""
        urls = (_inner(part.get("image_url"), "url") for part in self._parts)
        return [url for url in urls if isinstance(url, str)]

    @property
    def has_images(self) -> bool:
        """Or other media, whose bytes say as little."""
        return any(part.keys() & _MEDIA for part in self._parts)

    def text(self, *, state_only: bool = False) -> str:
        return "\n".join(filter(None, self.words()))

    def words(self) -> tuple[str, str]:
        """A template may drop earlier answers' reasoning, and writes tools in a way of its own."""
        essential = [text for text in self.prompts if isinstance(text, str)]
        rest: list[str] = []
        for message in self._messages:
            is_answer = message.get("role") == "assistant"
            for text in _said(message):
                essential.append(text.rpartition("</think>")[2] if is_answer else text)
            rest += _texts([call.get("function") for call in _objects(message.get("tool_calls"))])
        if self.body.get("tool_choice") != "none":
            rest += _texts([tool.get("function") for tool in _objects(self.body.get("tools"))])
        return "\n".join(essential), "\n".join(rest)

    @property
    def own_limit(self) -> int | None:
        limits = (_count(self.body.get(name), 0) for name in LIMIT_FIELDS)
        return min((limit for limit in limits if limit is not None), default=None)

    @property
    def choices(self) -> int:
        return _count(self.body.get("n")) or 1

    @property
    def sequences(self) -> int:
        """How many answers the server writes."""
        return max(self.choices, _count(self.body.get("best_of")) or 1) * max(1, len(self.prompts))

    @property
    def is_log_likelihood(self) -> bool:
        asks = self.body.get("echo") and self.body.get("logprobs") is not None
        return bool(self.route == COMPLETIONS and asks and self.own_limit in (0, 1))

    @property
    def forms(self) -> set[str]:
        body, messages = self.body, self._messages
        roles = [message.get("role") for message in messages]
        found = {
            "streamed" if body.get("stream") else "not-streamed": True,
            "token-ids": self.token_count,
            "text-parts": any("text" in part for part in self._parts),
            "audio": any("input_audio" in part for part in self._parts),
            "assistant-last": roles[-1:] == ["assistant"],
            "tool-results": "tool" in roles,
            "tools": body.get("tools"),
            "strict-tools": any(
                _inner(tool.get("function"), "strict") is True
                for tool in _objects(body.get("tools"))
            ),
        }
        if body.get("tools"):
            choice = body.get("tool_choice") or "auto"
            found[
                f"tool-choice-{choice if choice in ('auto', 'none', 'required') else 'named'}"
            ] = 1
        if (kind := _inner(body.get("response_format"), "type")) in ("json_object", "json_schema"):
            found[f"response-format-{kind}"] = True
        for url in self.images:
            kind = (named := _DATA_URI.match(url)) and named[1].replace("jpg", "jpeg")
            found[f"image-{kind if kind in IMAGE_FORMATS else 'other'}"] = True
        # An answer that only calls a tool is no turn of a conversation.
        spoken = [str(message.get("role")) for message in messages if not message.get("tool_calls")]
        return {*forms_of(spoken), *(form for form, has in found.items() if has)}

    @classmethod
    def needs_of(cls, prompts: Iterable[tuple[Self, int]]) -> RelayedNeeds:
        routes, forms, limits = set[str](), set[str](), set[int | None]()
        most: Json = {}
        settings: Json = {}
        count = scored = 0
        for prompt, _ in prompts:
            count, scored = count + 1, scored + prompt.is_log_likelihood
            routes.add(prompt.route)
            forms |= prompt.forms
            if not prompt.is_log_likelihood:
                limits.add(prompt.own_limit)
            for known, found in ((most, prompt._counts()), (settings, prompt._settings())):
                known |= {k: v for k, v in found.items() if k not in known or v > known[k]}
        if len(routes) > 1:
            cause = "the task asks for both chat completions and plain completions"
            raise BadInput(cause, hint="Seal a pool for each kind.")
        # Neither a few of them, nor all but a few, may be rounded away.
        share = (
            min(0.99, max(0.01, round(scored / count, 2))) if limits and scored else bool(scored)
        )
        return RelayedNeeds(
            route=min(routes, default=CHAT),
            forms=sorted(forms),
            own_max_tokens=max((limit for limit in limits if limit), default=None),
            some_have_no_limit=None in limits or not count,
            log_likelihood_share=float(share),
            settings=dict(sorted(settings.items())),
        ).replace(**most)

    def _counts(self) -> Json:
        body, images = self.body, self.images
        counts = {
            "prompts": max(1, len(self.prompts)),
            "choices": self.choices,
            "stop_texts": len([*_texts(body.get("stop"))]),
            "images": len(images),
            "image_bytes": max(
                (1 << (len(url) * 3 // 4).bit_length() for url in images), default=0
            ),
        }
        if body.get("logprobs") and not self.is_log_likelihood:
            counts["top_logprobs"] = _count(body.get("top_logprobs", body["logprobs"])) or 0
        return counts

    def _settings(self) -> Json:
        numbers = {name: self.body.get(name) for name in _NUMBERS}
        found: Json = {
            name: value
            for name, value in numbers.items()
            if isinstance(value, int | float) and abs(value) < 2**64
        }
        effort = self.body.get("reasoning_effort")
        return found | ({"reasoning_effort": effort} if effort in _EFFORTS else {})
