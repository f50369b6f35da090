"""Telling a model's reasoning from its answer, where the engine leaves both in the content."""

from __future__ import annotations

import re

from sealrun.protocols.openai.parsing.completions import Completion

_NAME = r"(?:\w{1,12}[:|_])?(?i:think|thought|reason|reflect|scratch|analysis)[\w:]{0,20}"
_OPENS = (
    rf"<{_NAME}>|\[{_NAME}\](?!\()|◁think▷|<\|(?:START_THINKING|begin_of_thought|inner_prefix|think)\|>"
    r"|<\|channel\|>analysis|<\|channel>thought|<\|open\|>think|<\|plamo:begin_think:plamo\|>"
    r"|\Aanalysis(?=[A-Z])|\A\s*Here(?:'s| is| are) my (?:thought process|reasoning steps):"
)
_CLOSES = (
    rf"</{_NAME}>|\[/{_NAME}\]|◁/think▷|<\|(?:END_THINKING|end_of_thought|inner_suffix|content)\|>"
    r"|<\|channel\|>final|<channel\|>|<\|close\|>think|<\|plamo:end_think:plamo\|>"
    r"|assistantfinal|\[BEGIN FINAL RESPONSE\]"
)
# Any model may say this, so it closes only what was opened.
_IN_WORDS = r"Here(?:'s| is) my response:"
_AROUND_AN_ANSWER = re.compile(
    r"<\|(?:open|close)\|>response|<\|(?!\w+_box)\w{1,30}\|>|</?response>|\[END FINAL RESPONSE\]"
)
# A model that does not reason may head its answer so. These open a thought only if it is closed.
_MAY_BE_A_HEADING = re.compile(r"\s*Here|\[(?!THINK\])|analysis")
_NAMED = re.compile(r"<[\w:|]*\w>|\[\w+\]")


def _tags(content: str, end_tag: str | None) -> list[re.Match[str]]:
    opens, closes = _OPENS, _CLOSES
    if end_tag and "/" in end_tag:
        opens += "|" + re.escape(end_tag.replace("/", "", 1))
        closes += "|" + re.escape(end_tag)
    return list(re.finditer(f"(?P<opens>{opens})|(?P<in_words>{_IN_WORDS})|{closes}", content))


def lone_end_tag(content: str, end_tag: str | None = None) -> str | None:
    """One that closes what nothing opened, as when the chat template has."""
    opened: set[str] = set()
    for tag in _tags(content, end_tag):
        if tag["opens"]:
            opened.add(tag[0])
        elif not (tag["in_words"] or any(_closes(tag[0], opener) for opener in opened)):
            return tag[0]
    return None


def _closes(tag: str, opener: str) -> bool:
    """A thought may quote other tags."""
    if _NAMED.fullmatch(opener) and not opener.startswith("<|"):
        return tag.replace("/", "", 1).lower() == opener.lower()
    return not tag.startswith(("</", "[/"))


def _apart(content: str, end_tag: str | None) -> tuple[bool, str]:
    """Whether it has a thought, and what stands outside every one."""
    outside: list[str] = []
    start, opener = 0, None
    for tag in _tags(content, end_tag):
        if tag["opens"]:
            opener = opener or tag
        elif opener and _closes(tag[0], opener[0]):
            outside.append(content[start : opener.start()])
            start, opener = tag.end(), None
        elif not (opener or tag["in_words"]):
            outside, start = [], tag.end()
    if opener and _MAY_BE_A_HEADING.match(opener[0]):
        opener = None
    if not (start or opener):
        return False, content
    outside.append(content[start : opener.start() if opener else None])
    return True, _AROUND_AN_ANSWER.sub("", "".join(outside)).strip()


def has_reasoning(made: Completion, end_tag: str | None = None) -> bool:
    return bool(made.reasoning) or _apart(made.answer, end_tag)[0]


def answer_of(made: Completion, reasoning: str, end_tag: str | None = None) -> str:
    """Empty if the reply ends within a thought. `reasoning` is what the smoke gate saw."""
    if reasoning == "opened-by-template" and end_tag and not made.reasoning:
        _, closed, rest = made.answer.partition(end_tag)
        return _apart(closed + rest, end_tag)[1]
    is_marked, answer = _apart(made.answer, end_tag)
    is_cut_off = reasoning == "marked" and made.finish == "length"
    return "" if is_cut_off and not (is_marked or made.reasoning) else answer
