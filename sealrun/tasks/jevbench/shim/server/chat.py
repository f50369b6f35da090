"""Chat messages to token ids, as transformers' `apply_chat_template` makes them.

And the labels that options get: those that the model can give as one token.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from datetime import datetime
from itertools import product
from pathlib import Path
from string import ascii_uppercase
from typing import Any, NamedTuple, NoReturn

import jinja2
import tokenizers
from jinja2.ext import Extension, loopcontrols
from jinja2.nodes import Node, Scope
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from sealrun.protocols.systemone.servers._systemone import MAX_OPTIONS
from sealrun.runners.servers._http import Json

Messages = list[dict[str, str]]


class UnusableTokenizer(Exception):
    def __init__(self, place: Path, cause: str) -> None:
        super().__init__(
            f"{place}: {cause}. Check `tokenizer` under [shim], and `include` under [[weights]]."
        )


class _GenerationTag(Extension):
    """It marks the assistant's text for training, and changes no output."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> Node:
        next(parser.stream)
        return Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _compile(source: str) -> jinja2.Template:
    """A template is a stranger's program, so it gets Jinja's sandbox."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _raise
    environment.globals["strftime_now"] = lambda form: datetime.now().astimezone().strftime(form)
    return environment.from_string(source)


def _settings(path: Path) -> Json:
    try:
        found = json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise UnusableTokenizer(path, f"is not valid JSON: {error}") from error
    if not isinstance(found, dict):
        raise UnusableTokenizer(path, "is not a JSON object")
    return found


def _template_source(folder: Path, settings: Json) -> str:
    if (file := folder / "chat_template.jinja").exists():
        return file.read_text(encoding="utf-8")
    source = settings.get("chat_template")
    if isinstance(source, list):
        source = next((one["template"] for one in source if one["name"] == "default"), None)
    if not isinstance(source, str):
        cause = "has no chat template, in chat_template.jinja or in tokenizer_config.json"
        raise UnusableTokenizer(folder, cause)
    return source


def _special_tokens(settings: Json) -> dict[str, str]:
    extra = settings.get("extra_special_tokens")
    named = settings | (extra if isinstance(extra, dict) else {})
    tokens = {
        name: token.get("content") if isinstance(token, dict) else token
        for name, token in named.items()
        if name.endswith("_token")
    }
    return {name: token for name, token in tokens.items() if isinstance(token, str)}


class ChatTemplate:
    def __init__(self, folder: Path, variables: Json) -> None:
        self.folder = folder
        try:
            self._tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        except Exception as error:  # It raises nothing narrower.
            raise UnusableTokenizer(folder / "tokenizer.json", f"is unusable: {error}") from error
        # The file may ask for either.
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        settings = _settings(folder / "tokenizer_config.json")
        special = _special_tokens(_settings(folder / "special_tokens_map.json"))
        self._variables = {"tools": None, "documents": None, **special}
        self._variables |= _special_tokens(settings) | variables
        try:
            self._template = _compile(_template_source(folder, settings))
        except jinja2.TemplateError as error:
            raise UnusableTokenizer(folder, f"its chat template is broken: {error}") from error

    def render(self, messages: Messages) -> str:
        return self._template.render(self._variables, messages=messages, add_generation_prompt=True)

    def try_out(self, messages: Messages) -> str:
        """For made-up messages only: the error may quote them."""
        try:
            return self.render(messages)
        except Exception as error:  # A template can raise anything.
            roles = " and ".join(message["role"] for message in messages)
            cause = f"its chat template fails on a {roles} message: {error}"
            raise UnusableTokenizer(self.folder, cause) from error

    def encode(self, text: str) -> list[int]:
        """The template has written the special tokens already."""
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)


class Label(NamedTuple):
    text: str
    forms: list[int]  # The token of "X", of " X", or both.


def find_labels(encode: Callable[[str], list[int]], prompt: str) -> list[Label]:
    """A to Z, then AA, AB and on. `prompt` is any rendered prompt, up to where the answer goes."""
    labels: list[Label] = []
    taken: set[int] = set()
    before = encode(prompt)
    for text in (*ascii_uppercase, *map("".join, product(ascii_uppercase, repeat=2))):
        encodings = (encode(text), encode(f" {text}"))
        forms = list(dict.fromkeys(ids[0] for ids in encodings if len(ids) == 1))
        if not forms or forms[0] in taken:
            continue
        if len(text) > 1 and encode(prompt + text) != [*before, forms[0]]:
            continue
        labels.append(Label(text, forms))
        taken.update(forms)
        if len(labels) == MAX_OPTIONS:
            break
    return labels
