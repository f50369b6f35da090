"""Our own count of the tokens in a text. A system may report more, and never less."""

import math
import re

from sealrun.manifests.evidence.results import ItemResult, OwnCount
from sealrun.orchestrator.contracts.prompt import Prompt

# Prose takes four to six characters a token, and other scripts and code take fewer.
_MOST_CHARACTERS_A_TOKEN, _LIKELY_BYTES_A_TOKEN = 8, 4
# One token can hold a whole rule of dashes, or a whole indentation.
_RUN = re.compile(r"\s{2,}|(.)\1{2,}")
_LONGEST_USUAL_WORD, _MOST_EVENTS_A_TOKEN = 12, 4
# A model's own tokens are not always those that its tokenizer would cut the same text into.
_SLACK_SHARE, _SLACK_TOKENS = 0.02, 2
# No tokenizer comes near this, however little of a request is text.
_MOST_BYTES_A_TOKEN, _BYTES_THAT_COUNT = 64, 2**13


def fewest_tokens(size: int) -> int:
    return math.ceil(min(size, _BYTES_THAT_COUNT) / _MOST_BYTES_A_TOKEN)


def likely_tokens(text: str) -> int:
    return math.ceil(len(text.encode(errors="replace")) / _LIKELY_BYTES_A_TOKEN)


def own_count(
    text: str,
    size: int,
    reported: int | None,
    *,
    counted: int | None = None,
    essential: int | None = None,
    pieces: int = 0,
) -> OwnCount:
    """`size` is in bytes. A tokenizer `counted` the whole, and the part that is `essential`."""
    floor = len(text) // _MOST_CHARACTERS_A_TOKEN
    if reported is None or reported < floor:  # It takes time, and can only lower the floor.
        floor = len(_RUN.sub(" ", text)) // _MOST_CHARACTERS_A_TOKEN
    least = max(essential or 0, _tokens_in(pieces, text))
    least = math.ceil(least * (1 - _SLACK_SHARE)) - _SLACK_TOKENS
    likely = max(counted or 0, pieces, math.ceil(size / _LIKELY_BYTES_A_TOKEN))
    return OwnCount(least=max(floor, least, fewest_tokens(size)), likely=likely)


def _tokens_in(pieces: int, text: str) -> int:
    """Each event has a token, unless a gateway cuts tokens up. Each word has one even then."""
    if pieces and (words := len(text.split())) * _LONGEST_USUAL_WORD >= len(text):
        return min(pieces, words)
    return pieces if pieces * 2 <= len(text) else pieces // _MOST_EVENTS_A_TOKEN


def own_count_of_reply(
    text: str, reported: int | None, pieces: int, counted: int | None = None
) -> OwnCount:
    size = len(text.encode(errors="replace"))
    return own_count(text, size, reported, counted=counted, essential=counted, pieces=pieces)


def own_counts(prompt: Prompt, result: ItemResult, written: str) -> tuple[OwnCount, OwnCount]:
    """Of what was sent, and of what was `written` in reply."""
    usage, words = result.usage or {}, prompt.words()
    essential = result.counted_essential_tokens
    if result.counted_only_the_whole_text and result.counted_tokens:
        # The rest has at most a token for each byte.
        whole, part = (len(text.encode(errors="replace")) for text in (prompt.text(), words[0]))
        essential = result.counted_tokens - (whole - part)
    sent = own_count(
        " ".join(words),
        prompt.size if prompt.has_images else result.request_bytes,
        usage.get("input_tokens"),
        counted=result.counted_tokens,
        essential=essential,
    )
    if ids := prompt.token_count:
        sent = OwnCount(ids, ids)
    return sent, own_count_of_reply(
        written, usage.get("output_tokens"), result.pieces, result.counted_output_tokens
    )
