"""Turning text into models, with errors that name the place, the cause and the mend."""

import difflib
import json
import re
import tomllib
import typing
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from manifests.errors import BadInput
from manifests.files import read_text

Model = TypeVar("Model", bound=BaseModel)
_MOST_PROBLEMS_SHOWN = 8


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} stands twice in one object")
        found[key] = value
    return found


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


STRICT_JSON = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_constant=_no_constant)


def bad_json(error: Exception, path: Path, line: int) -> BadInput:
    """The message for a failure of STRICT_JSON in a value that starts on `line`."""
    if isinstance(error, json.JSONDecodeError):
        cause, place = error.msg, f"{path}, line {error.lineno}, column {error.colno}"
    else:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
        place = f"{path}, line {line}"
    mend = "Correct the JSON there. If the file was cut short, copy it again."
    return BadInput(f"is not valid JSON: {cause}", place=place, mend=mend)


def did_you_mean(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    close = difflib.get_close_matches(word.lower(), list(known), n=1, cutoff=cutoff)
    return f" Did you mean {close[0]!r}?" if close else ""


def load_toml(path: Path, model: type[Model], *, mend: str) -> Model:
    text = read_text(path)
    try:
        data = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        mend = 'Correct the TOML there. Text needs straight quotes, as in pool = "demo".'
        raise BadInput(f"is not valid TOML: {error}", place=path, mend=mend) from error
    return validate(data, model, place=path, mend=mend, toml=text)


def load_json(path: Path, model: type[Model], *, mend: str) -> Model:
    try:
        data = STRICT_JSON.decode(read_text(path))
    except (ValueError, RecursionError) as error:
        bad = bad_json(error, path, 1)
        raise BadInput(bad.cause, place=bad.place, mend=mend) from error
    return validate(data, model, place=path, mend=mend)


def validate(
    data: object, model: type[Model], *, place: object, mend: str, toml: str = ""
) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        # A mistyped key also shows as a missing one; the unknown key explains both.
        details = sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        problems = [_describe(detail, model, toml) for detail in details[:_MOST_PROBLEMS_SHOWN]]
        if len(details) > len(problems):
            problems.append(f"and {len(details) - len(problems)} more")
        raise BadInput("\n  ".join(problems), place=place, mend=mend) from error


def _describe(detail: ErrorDetails, model: type[BaseModel], toml: str) -> str:
    path = list(detail["loc"])
    key = str(path[-1]) if path else ""
    if detail["type"] == "extra_forbidden":
        cause = "is not a known key." + _where_it_belongs(key, path[:-1], model)
    elif detail["type"] == "missing":
        cause = "is missing"
    elif key == "version" and len(path) == 1:
        cause = f"{detail['input']!r} is not a version that this sealrun reads; upgrade sealrun"
    elif detail["type"] == "union_tag_not_found":
        cause = "needs a `kind`"
    elif detail["type"] == "model_type":
        cause = "must be a table of keys and values"
    else:
        cause = re.sub(r"^(Value error, |Input |String )", "", detail["msg"])
    spelled = "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in path).lstrip(".")
    line = _line_of(path, toml)
    return f"{f'line {line}: ' if line else ''}{spelled + ': ' if spelled else ''}{cause}"


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _models_in(argument)


def _where_it_belongs(key: str, parents: list[int | str], root: type[BaseModel]) -> str:
    here = [root]
    for part in parents:
        fields = [m.model_fields[part] for m in here if part in m.model_fields]
        here = [inner for field in fields for inner in _models_in(field.annotation)] or here
    if parents and key in root.model_fields:
        return " It belongs at the top, before any table."
    for table, field in root.model_fields.items():
        if table not in parents and any(
            key in inner.model_fields for inner in _models_in(field.annotation)
        ):
            return f" It belongs under [{table}]."
    return did_you_mean(key, (name for m in here for name in m.model_fields if name != key))


def _line_of(path: list[int | str], toml: str) -> int | None:
    """The line of the deepest part of `path` that the TOML text spells out."""
    lines, found, last = toml.split("\n"), None, ""
    for part in path:
        if isinstance(part, int):
            headers = [n for n, line in enumerate(lines) if line.strip().startswith(f"[[{last}]]")]
            found = headers[part] if part < len(headers) else found
            continue
        last = part
        spelled = re.compile(rf'\s*(\[+([\w"-]+\.)*)?"?{re.escape(part)}"?\s*[=\].]')
        found = next((n for n in range(found or 0, len(lines)) if spelled.match(lines[n])), found)
    return None if found is None else found + 1
