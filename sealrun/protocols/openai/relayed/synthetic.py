"""Made-up requests of the forms that harnesses send."""

import base64
import math
import random
import zlib
from typing import TYPE_CHECKING

from sealrun.protocols.gates import png
from sealrun.protocols.openai.relayed.prompts import BYTES_A_TOKEN, Relayed, RelayedNeeds
from sealrun.runners.agent.common import Json
from sealrun.runners.client.requests import Synthetic

if TYPE_CHECKING:
    from sealrun.protocols.openai.relayed.protocol import RelayedChat

# Every vocabulary has these ids, and in most each is a letter: none is half a character.
_IDS = range(68, 90)
_SIDE = 64
# Grey squares of that side.
_IMAGES = {
    "jpeg": "/9j/4AAQSkZJRgABAQAAAQABAAD/2wBDAP"
    + "/" * 86
    + "wAALCABAAEABAREA/8QAFAABAAAAAAAAAAAAAAAAAAAAAP/EABQQAQAAAAAAAAAAAAAAAAAAAAD/2gAIAQEAAD8"
    "AAAAAAAAAAAAAAAAAAAAAAP/Z",
    "gif": "R0lGODdhQABAAIEAAICAgAAAAAAAAAAAACwAAAAAQABAAEAIaQABCBxIsKDBgwgTKlzIsKHDhxAjSpxIsaLFix"
    "gzatzIsaPHjyBDihxJsqTJkyhTqlzJsqXLlzBjypxJs6bNmzhz6tzJs6fPn0CDCh1KtKjRo0iTKl3KtKnTp1CjSp1Kta"
    "rVq1izagUQEAA7",
    "webp": "UklGRiQAAABXRUJQVlA4TBcAAAAvP8APAAdQwAIWsP8BICH8f69F9D/1AwA=",
}
TOOL = "get_weather"
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Oslo", "Lima"], "description": "Where."}},
    "required": ["city"],
    "additionalProperties": False,
}
_ABOUT = "Gives the present weather in a city: the temperature, the wind, the clouds and any rain."


def tools(asked: RelayedNeeds) -> list[Json]:
    function = {"name": TOOL, "description": _ABOUT, "parameters": CITY}
    strict = {"strict": True} if "strict-tools" in asked.forms else {}
    return [{"type": "function", "function": function | strict}]


def request(protocol: "RelayedChat", body: Json, limit: int) -> Synthetic:
    prompt = Relayed(
        protocol.asked.route, body | {"max_tokens": min(limit, protocol.most_tokens())}
    )
    made = protocol.request(prompt)
    return Synthetic(made.body, made.shape | {"echo": prompt.is_log_likelihood})


def ids_for(text: str) -> list[int]:
    parts = (text[at : at + BYTES_A_TOKEN] for at in range(0, len(text), BYTES_A_TOKEN))
    return [_IDS[zlib.crc32(part.encode()) % len(_IDS)] for part in parts]


def log_likelihood(protocol: "RelayedChat", texts: list[str]) -> Synthetic:
    """As lm-eval asks."""
    prompts = [*map(ids_for, texts)] if "token-ids" in protocol.asked.forms else texts
    seed = {key: value for key, value in protocol.asked.settings.items() if key == "seed"}
    body = {"prompt": prompts, "temperature": 0, "logprobs": 1, "echo": True}
    return request(protocol, body | seed, 1)


def several(asked: RelayedNeeds, texts: list[str]) -> Json:
    """The fields that ask for as many answers as the pool's requests do."""
    fields: Json = {"n": asked.choices} if asked.choices > 1 else {}
    return fields | ({"prompt": texts} if len(texts) > 1 else {})


def image(kind: str, up_to: int = 0) -> str:
    """Of half that many bytes, which the pool's largest has at least."""
    if kind == "png":
        data = png(max(_SIDE, math.isqrt(up_to // 6)), random.Random(0))
    else:  # What follows an image's end is ignored.
        data = base64.b64decode(_IMAGES[kind]).ljust(up_to // 2, b"\0")
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def with_images(text: str, urls: list[str]) -> Json:
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return {"role": "user", "content": [*parts, {"type": "text", "text": text}]}


def tool_turns(result: str) -> list[Json]:
    # Mistral's templates take only ids of nine letters and digits.
    call = {"id": "call00001", "type": "function"}
    function = {"name": TOOL, "arguments": '{"city": "Oslo"}'}
    return [
        {"role": "user", "content": "What is the weather in Oslo?"},
        {"role": "assistant", "content": "", "tool_calls": [call | {"function": function}]},
        {"role": "tool", "tool_call_id": call["id"], "content": result},
    ]
