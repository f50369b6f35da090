"""Turning text into models, with errors that name the place, the cause and the fix."""

import difflib
import json
import re
import tomllib
import typing
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from sealrun.manifests.errors import BadInput
from sealrun.manifests.io.files import MIB, read_text
from sealrun.manifests.io.json_text import DEEPEST_NESTING, STRICT_JSON, is_too_deep

Model = TypeVar("Model", bound=BaseModel)
LARGEST_TOML = 4 * MIB
TOO_DEEP = f"is nested too deeply: over {DEEPEST_NESTING} levels"
_MOST_PROBLEMS_SHOWN = 8
_LONGEST_PROBLEM = 400
# tomllib takes quadratic time over a dotted key, so an endless one is refused before it looks.
_KEY = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_ENDLESS_KEY = re.compile(rf"(?:^|[\[{{,])(?:{_KEY}\.){{{2 * DEEPEST_NESTING}}}", re.A | re.M)
# What stands where a parser stopped, and what that usually means.
_SLIPS = (
    ("```", "a Markdown fence"),
    ("//|/\\*|#", "a comment of a kind that this format lacks"),
    ("(True|False|None)\\b", "a value as Python prints it"),
    ("'", "a single quote"),
    ("<<<<<<<", "a merge conflict"),
)


def _slip_at(text: str, position: int) -> str:
    """Names what stands there without quoting it, since it may be part of an item."""
    ahead, behind = text[position : position + 8], text[max(0, position - 200) : position]
    if re.match(r",\s*[]}]", text[position : position + 200]) or (
        ahead.startswith(("]", "}")) and behind.rstrip().endswith(",")
    ):
        return "; found a comma before a closing bracket"
    if ahead[:1] and not ahead[0].isascii():
        return f"; found U+{ord(ahead[0]):04X} {unicodedata.name(ahead[0], '')}".rstrip()
    return next((f"; found {what}" for start, what in _SLIPS if re.match(start, ahead)), "")


def bad_json(error: Exception, path: Path, line: int | None = None) -> BadInput:
    """The message for a failure of STRICT_JSON, in a value that starts on `line`."""
    place = f"{path}, line {line}" if line else str(path)
    cause = TOO_DEEP if isinstance(error, RecursionError) else f"is not valid JSON: {error}"
    if isinstance(error, json.JSONDecodeError):
        place = f"{path}, line {error.lineno}, column {error.colno}"
        said = error.msg.removesuffix(" at").removesuffix(" starting")
        if said == "Invalid control character":
            said = "a string is not closed, or holds a bare line break or tab"
        cause = f"is not valid JSON: {said}{_slip_at(error.doc, error.pos)}"
        if line and line != error.lineno:
            cause += f" (the value starts on line {line})"
    hint = "Correct the JSON there. If the file was cut short, copy it again."
    return BadInput(cause, place=place, hint=hint)


def did_you_mean(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    word, known = word[:200].strip().lower(), list(known)
    # In a short word, two swapped letters are already too far for difflib.
    close = [name for name in known if sorted(name) == sorted(word)]
    close = difflib.get_close_matches(word, close or known, n=1, cutoff=0 if close else cutoff)
    return f" Did you mean {close[0]!r}?" if close else ""


def load_toml(path: Path, model: type[Model], *, hint: str) -> Model:
    data, text = read_toml(path, hint=hint)
    return validate(data, model, place=path, hint=hint, toml=text)


def read_toml(path: Path, *, hint: str) -> tuple[dict[str, Any], str]:
    """With its text, by which `validate` names lines."""
    text = read_text(path, most=LARGEST_TOML)
    if _ENDLESS_KEY.search(text):
        raise BadInput(TOO_DEEP, place=path, hint=hint)
    try:
        data = tomllib.loads(text)
    except RecursionError as error:
        raise BadInput(TOO_DEEP, place=path, hint=hint) from error
    except ValueError as error:
        raise _bad_toml(error, text, path) from error
    if is_too_deep(data):
        raise BadInput(TOO_DEEP, place=path, hint=hint)
    return data, text


def _bad_toml(error: ValueError, text: str, path: Path) -> BadInput:
    said = str(error) if isinstance(error, tomllib.TOMLDecodeError) else "a number is too long"
    place = str(path)
    if at := re.search(r" \(at line (\d+), column (\d+)\)$", said):
        line = text.split("\n")[int(at[1]) - 1]
        said = said[: at.start()][:_LONGEST_PROBLEM] + _slip_at(line, int(at[2]) - 1)
        place = f"{path}, line {at[1]}, column {at[2]}"
    hint = 'Correct the TOML there. Text needs straight quotes, as in pool = "demo".'
    return BadInput(f"is not valid TOML: {said}", place=place, hint=hint)


def load_json(path: Path, model: type[Model], *, hint: str) -> Model:
    return parse_json(read_text(path), model, path, hint=hint)


def parse_json(text: str, model: type[Model], path: Path, *, hint: str) -> Model:
    if not text.strip():
        raise BadInput("is empty", place=path, hint=hint)
    try:
        data = STRICT_JSON.decode(text)
    except (ValueError, RecursionError) as error:
        bad = bad_json(error, path)
        raise BadInput(bad.cause, place=bad.place, hint=hint) from error
    if is_too_deep(data):
        raise BadInput(TOO_DEEP, place=path, hint=hint)
    return validate(data, model, place=path, hint=hint)


def validate(
    data: object, model: type[Model], *, place: object, hint: str, toml: str = ""
) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        # A mistyped key also shows as a missing one; the unknown key explains both.
        details = sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        problems = [_describe(detail, model, toml) for detail in details[:_MOST_PROBLEMS_SHOWN]]
        if len(details) > len(problems):
            problems.append(f"and {len(details) - len(problems)} more")
        raise BadInput("\n  ".join(problems), place=place, hint=hint) from error


def _describe(detail: ErrorDetails, model: type[BaseModel], toml: str) -> str:
    path = list(detail["loc"])
    key = str(path[-1]) if path else ""
    if detail["type"] == "extra_forbidden":
        cause = "is not a known key." + _where_it_belongs(key, path[:-1], model)
    elif detail["type"] == "missing":
        cause = "is missing"
    elif path == ["version"]:
        cause = "must be the number 1"
        if type(detail["input"]) is int and 1 < detail["input"] < 1000:
            cause = f"{detail['input']} is not a version that this sealrun reads; upgrade sealrun"
    elif detail["type"] == "union_tag_not_found":
        cause = "needs a `kind`"
    elif detail["type"] in ("model_type", "dict_type", "model_attributes_type"):
        cause = "must be a table of keys and values"
    elif detail.get("ctx", {}).get("pattern") == r"\S":
        cause = "must not be blank"
    else:
        cause = re.sub(r"^(Value error, |Input |String |List )", "", detail["msg"])
        cause += _how_to_write(detail, key, bool(toml))
    spelled = "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p[:80]}" for p in path)
    spelled, line = spelled.lstrip("."), _line_of(path, toml)
    if len(cause) > _LONGEST_PROBLEM:
        cause = f"{cause[: _LONGEST_PROBLEM // 2]}...{cause[-_LONGEST_PROBLEM // 2 :]}"
    return f"{f'line {line}: ' if line else ''}{spelled + ': ' if spelled else ''}{cause}"


def _how_to_write(detail: ErrorDetails, key: str, in_toml: bool) -> str:
    kind, given = detail["type"], detail["input"]
    if kind in ("int_type", "float_type") and isinstance(given, str):
        return "; write it without quotes"
    if kind == "string_type" and not isinstance(given, dict | list | None):
        return "; put it in quotes"
    if kind == "list_type" and isinstance(given, dict) and in_toml:
        return f"; head each entry with double brackets, as [[{key}]]"
    if kind == "list_type" and isinstance(given, str):
        return ', such as ["one", "two"]'
    if kind == "literal_error" and isinstance(given, str):
        hint = did_you_mean(given, re.findall(r"'([^']*)'", detail["msg"]))
        return hint and f".{hint}"
    return ""


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _models_in(argument)


def keys_of(model: type[BaseModel]) -> dict[str, FieldInfo]:
    """Its fields, as a person writes them."""
    return {field.alias or name: field for name, field in model.model_fields.items()}


def _where_it_belongs(key: str, parents: list[int | str], root: type[BaseModel]) -> str:
    here = [root]
    for part in parents:
        fields = [keys_of(m)[part] for m in here if part in keys_of(m)]
        here = [inner for field in fields for inner in _models_in(field.annotation)] or here
    if parents and key in keys_of(root):
        return " It belongs at the top, before any table."
    for table, field in keys_of(root).items():
        if table not in parents and any(
            key in keys_of(inner) for inner in _models_in(field.annotation)
        ):
            return f" It belongs under [{table}]."
    return did_you_mean(key, (name for m in here for name in keys_of(m) if name != key))


def _line_of(path: list[int | str], toml: str) -> int | None:
    """The line of the deepest part of `path` that the TOML text spells out."""
    lines, found, last = toml.split("\n"), None, ""
    for part in path:
        if isinstance(part, int):
            headers = [n for n, line in enumerate(lines) if line.strip().startswith(f"[[{last}]]")]
            found = headers[part] if part < len(headers) else found
            continue
        last = part
        spelled = re.compile(rf'\s*(\[+([\w"-]+\.)*)?"?{re.escape(part[:200])}"?\s*[=\].]')
        found = next((n for n in range(found or 0, len(lines)) if spelled.match(lines[n])), found)
    return None if found is None else found + 1
