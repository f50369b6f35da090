"""How many tokens a server lets a model write, where the pool sets no limit."""

import re
from collections.abc import Callable

from sealrun.manifests.evidence.receipt import Habits
from sealrun.orchestrator.contracts.protocol import Sample
from sealrun.protocols.openai import smoke
from sealrun.runners.agent.parsing import ResponseParser

_SMALLEST_LIMIT, _MOST_NAMED = 256, 4
_NAMES_THE_LIMIT = re.compile(r"max\w{0,20}tokens|(?:output|completion)[ _]tokens", re.I)
# Below a number that an error names: nothing, for a cap; one, if that is exclusive; and the tokens
# of a short input in its chat template, for a context.
_MARGINS = (0, 1, 128, 1024)


def limit_for(habits: Habits, size: int) -> int | None:
    """For messages of `size` bytes. None leaves it to the server, which knows their tokens."""
    if not habits.shares_context:
        return habits.max_tokens
    # No token is shorter than a byte.
    if size <= habits.max_tokens // 4:
        return habits.max_tokens - size
    return None if habits.takes_no_limit else max(_SMALLEST_LIMIT, habits.max_tokens - size // 2)


def _is_about_the_limit(reply: Sample, parser: ResponseParser) -> bool:
    return not smoke.is_completed(reply, parser) and (
        reply.parsed(parser).ending == "too-long"
        or bool(_NAMES_THE_LIMIT.search(str(smoke.shown(reply)["reply"])))
    )


def largest_limit(
    ask: Callable[[int], Sample], parser: ResponseParser, most: int
) -> tuple[int, Sample]:
    """Up to `most`, and the reply under it. If it takes none, `most` and its refusal."""
    first = reply = ask(limit := most)
    lower = {2**power for power in range(8, 16)}
    while _is_about_the_limit(reply, parser):
        words = re.sub(r"(?<=\d),(?=\d{3}\b)", "", str(smoke.shown(reply)["reply"]))
        if reply is first:
            named = sorted(n for n in map(int, re.findall(r"\b\d{3,5}\b", words)) if n <= most)
            lower |= {n - margin for n in named[-_MOST_NAMED:] for margin in _MARGINS}
        if not (limit := max((n for n in lower if _SMALLEST_LIMIT <= n < limit), default=0)):
            break
        reply = ask(limit)
    return (limit, reply) if smoke.is_completed(reply, parser) else (most, first)
