"""How a chat model marks its reasoning, as the smoke gate's replies show it."""

import re
from collections.abc import Sequence

from sealrun.manifests.evidence.receipt import Habits
from sealrun.protocols.openai.parsing.completions import Completion
from sealrun.protocols.openai.parsing.reasoning import has_reasoning, lone_end_tag

_AROUND_AN_ANSWER = (
    r"answer|final|response|output|result|solution|strong|span|div|code|pre|sub|sup|mark|small"
    r"|blockquote|table|details|summary|body|html"
)
# A closing tag that is followed by more.
_END_TAG = re.compile(
    rf"(<\|?/(?!{_AROUND_AN_ANSWER})[a-z][\w:-]{{2,30}}\|?>|\[/(?!ANSWER)[A-Z_]{{3,30}}\])(?=\s*[^\s<])"
)


def with_reasoning(habits: Habits, replies: Sequence[Completion]) -> Habits:
    """Only a reply that ended by itself, or has a tag, shows how it reasons."""
    whole = [made for made in replies if made.finish != "length" or has_reasoning(made)]
    if not whole:
        return habits
    tags = [set(_END_TAG.findall(made.content)) for made in whole if not has_reasoning(made)]
    unknown = min(set.intersection(*tags), default=None) if len(tags) == len(whole) > 1 else None
    lone = [lone_end_tag(made.content, unknown) for made in whole]
    if all(lone):
        return habits.replace(reasoning="opened-by-template", reasoning_end=lone[0])
    is_marked = any(has_reasoning(made, unknown) for made in whole)
    return habits.replace(reasoning="marked" if is_marked else "none", reasoning_end=unknown)
