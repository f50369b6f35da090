"""A question as chat messages, by a row's layouts: those of [shim], or the one of [decisions].

The shim runs this in the sandbox too, so it uses only Python 3.10's standard library.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Json = dict[str, Any]


class Option(NamedTuple):
    key: str  # What the answer calls it.
    name: str  # What the model is shown.
    description: str


class Rendered(NamedTuple):
    layout: str
    repeated: bool
    keys: list[str]  # In the order shown.
    messages: list[dict[str, str]]


def compact(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def option_count(question: Json) -> int:
    return 2 if question["type"] == "noul" else len(question["criteria"])


def build_prompt(
    settings: Json,
    state: object,
    question: Json,
    labels: Sequence[str],
    as_text: Callable[[object], str] = compact,
) -> Rendered:
    """Each template is filled once, so braces in an item or a word stay as they are."""
    kind, texts = question["type"], (as_text(state), as_text(question.get("instructions")))
    words = _words(settings["words"], kind, _language(settings["languages"], "".join(texts)))
    options = _options(question, settings["noul"], words, as_text)
    layout = next(
        one
        for one in settings["layouts"]
        if kind in one["types"] and len(options) <= one["max_options"]
    )
    lines = [_line(layout, *pair, words) for pair in zip(labels, options, strict=True)]
    shown_state, instructions = map(str.rstrip, texts) if layout["trim_ends"] else texts
    slots = words | {
        "state": shown_state,
        "instructions": instructions,
        "options": layout["option_separator"].join(lines),
    }
    user, repeat = layout["user"].format_map(slots), settings["repeat"]
    repeated = repeat is not None and len(user) <= repeat["max_characters"]
    if repeated:
        user += repeat["separator"].format_map(words) + user
    messages = [{"role": "user", "content": user}]
    if layout["system"] is not None:
        messages.insert(0, {"role": "system", "content": layout["system"].format_map(slots)})
    return Rendered(layout["name"], repeated, [option.key for option in options], messages)


def _language(languages: list[Json], text: str) -> str:
    for language in languages if text else ():
        matching = sum(len(match[0]) for match in re.finditer(language["characters"], text))
        if matching / len(text) > language["above"]:
            return str(language["name"])
    return "default"


def _words(words: Json, kind: str, language: str) -> dict[str, str]:
    return {
        name: word
        if isinstance(word, str)
        else next(word[variant] for variant in (kind, language, "default") if variant in word)
        for name, word in words.items()
    }


def _options(
    question: Json, noul: Json, words: dict[str, str], as_text: Callable[[object], str]
) -> list[Option]:
    criteria = question.get("criteria") or {}
    if question["type"] == "choice":
        return [Option(name, name, as_text(about)) for name, about in criteria.items()]
    if question["type"] == "score":
        return [Option(str(n), str(n), as_text(about)) for n, about in enumerate(criteria)]
    sides = [
        Option(
            key,
            noul[key].format_map(words),
            as_text(criteria.get(criterion)) or noul[f"{key}_description"].format_map(words),
        )
        for key, criterion in (("yes", "true"), ("no", "false"))
    ]
    return sides if noul["yes_first"] else sides[::-1]


def _line(layout: Json, label: str, option: Option, words: dict[str, str]) -> str:
    if not option.description:
        template = layout["option_undescribed"]
    elif layout["bare_key"] and re.fullmatch(layout["bare_key"], option.name):
        template = layout["option_bare"]
    else:
        template = layout["option"]
    slots = {"label": label, "name": option.name, "description": option.description}
    return str(template.format_map(words | slots))
