"""A pool's `--template`: the prompt, from any keys of an item."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from sealrun.manifests.errors import BadInput

# Other braces are text, so a prompt can show JSON, or ask for \boxed{answer}.
_PART = re.compile(r"\{(\{[^{}]*\})\}|\\[a-zA-Z]+(?:\{[^{}]*\})+|\{(\w[\w .-]*)\}")
# As a shell passes it on, unless it starts a LaTeX command.
_TYPED_LINE_BREAK = re.compile(r"\\n(?!(?:eq?|u|abla|ot|otin|eg|mid|ewline)\b)")


def as_meant(typed: str) -> str:
    template = typed if "\n" in typed else _TYPED_LINE_BREAK.sub("\n", typed)
    if not keys_in(template):
        hint = 'Put keys in single braces, as in --template "{passage} {question}".'
        raise BadInput("--template names no key, so every item would be the same", hint=hint)
    return template


def keys_in(template: str) -> list[str]:
    return list(dict.fromkeys(part[2].strip() for part in _PART.finditer(template) if part[2]))


def rendered(template: str, text_of: Callable[[str], str]) -> str:
    def filled(part: re.Match[str]) -> str:
        return text_of(part[2].strip()) if part[2] else part[1] or part[0]

    return _PART.sub(filled, template).strip()


def renamed(template: str, ours: Mapping[str, str]) -> str:
    """`ours` is by the file's own names, in lower case."""

    def key(part: re.Match[str]) -> str:
        name = ours.get((part[2] or "").strip().lower())
        return f"{{{name}}}" if name else part[0]

    return _PART.sub(key, template)


def unsent(record: Mapping[str, Any], used: Collection[str], outer: str = "") -> dict[str, Any]:
    """The values that no key of `used` names, by their paths."""
    found: dict[str, Any] = {}
    for key, value in record.items():
        path = outer + key
        if path in used:
            continue
        if isinstance(value, dict | list) and any(one.startswith(f"{path}.") for one in used):
            parts = value if isinstance(value, dict) else {str(n): v for n, v in enumerate(value)}
            found |= unsent(parts, used, f"{path}.")
        elif value not in (None, "", [], {}):
            found[path] = value
    return found
