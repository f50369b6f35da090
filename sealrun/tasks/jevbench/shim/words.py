"""Words for the shim's prompts, read from an author's pinned Python file. It is never run."""

import ast
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sealrun.manifests.errors import BadInput
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.io.files import read_bytes
from sealrun.manifests.io.parsing import did_you_mean
from sealrun.tasks.jevbench.shim.settings import Shim, WordSource

_LARGEST_SOURCE = 2**20
# Each `+` can double a string.
_LONGEST_SUM = 2**13
_SELECTORS = (
    "Correct `words` under [[shim.sources]]. NAME is a constant, NAME.KEY an entry of one, "
    "and FUNCTION:N the Nth string in a function."
)
_Words = dict[str, str | dict[str, str]]


def resolved_words(shim: Shim, folder: Path) -> _Words:
    words: _Words = {
        name: word if isinstance(word, str) else dict(word) for name, word in shim.words.items()
    }
    for source in shim.sources:
        for path, text in _read(source, folder / source.file).items():
            name, _, variant = path.partition(".")
            if isinstance(word := words[name], dict):
                word[variant] = text
            else:
                words[name] = text
    return words


def _read(source: WordSource, path: Path) -> dict[str, str]:
    if source.sha256 is None and not path.exists():
        return {}
    data = read_bytes(path, hint=f"Save {source.origin} there.")
    digest = sha256(data)
    if source.sha256 is None:
        hint = f'If it is {source.origin}, add sha256 = "{digest}" to its [[shim.sources]].'
        raise BadInput("is there, but not pinned", place=path, hint=hint)
    if digest != source.sha256:
        cause = f"has the SHA-256 {digest}, but the row pins {source.sha256}"
        raise BadInput(cause, place=path, hint=f"Save {source.origin} there, byte for byte.")
    if len(data) > _LARGEST_SOURCE:
        raise BadInput("is larger than 1 MiB", place=path, hint="Is it the right file?")
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(data)
        return {word: _select(module, selector, path) for word, selector in source.words.items()}
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        hint = "Name the Python file itself, or copy its strings into [shim.words]."
        raise BadInput(f"cannot be read as Python: {error}", place=path, hint=hint) from error


def _select(module: ast.Module, selector: str, path: Path) -> str:
    if match := re.fullmatch(r"(\w+):([0-9]{1,6})", selector):
        found: object = _nth_string(module, match[1], int(match[2]), path)
    else:
        found = _constants(module)
        for key in selector.split("."):
            entries = found if isinstance(found, dict) else {}
            if key not in entries:
                hint = did_you_mean(key, entries) or f" It has: {', '.join(entries) or 'none'}."
                cause = f"{selector}: there is no literal {key!r}.{hint}"
                raise BadInput(cause, place=path, hint=_SELECTORS)
            found = entries[key]
    if not isinstance(found, str) or re.search(r"[\ud800-\udfff]", found):
        raise BadInput(f"{selector} is not a string of text", place=path, hint=_SELECTORS)
    return found


def _constants(module: ast.Module) -> dict[str, object]:
    """A name that a later statement could change has no value that reading can tell."""
    known: dict[str, object] = {}
    for statement in module.body:
        bound: dict[str, object] = {}
        with suppress(LookupError):
            if isinstance(statement, ast.Assign):
                for target in statement.targets:
                    bound |= _bind(target, _literal(statement.value, known))
            elif isinstance(statement, ast.AnnAssign) and statement.value:
                bound |= _bind(statement.target, _literal(statement.value, known))
        for name in _written(statement):
            known.pop(name, None)
        known |= bound
    return known


def _written(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield node.name
        return
    # A call whose value is dropped, such as TABLE.update(...), is made for its effect.
    called = (
        node.value.func if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) else None
    )
    if called or isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
        root = called or node
        while isinstance(root, ast.Subscript | ast.Attribute):
            root = root.value
        if isinstance(root, ast.Name):
            yield root.id
    for child in ast.iter_child_nodes(node):
        yield from _written(child)


def _bind(target: ast.expr, value: object) -> dict[str, object]:
    if isinstance(target, ast.Name):
        return {target.id: value}
    if isinstance(target, ast.Tuple) and isinstance(value, dict):
        parts = (_bind(part, value[str(n)]) for n, part in enumerate(target.elts))
        return {name: inner for part in parts for name, inner in part.items()}
    raise LookupError


def _literal(node: ast.expr | None, known: dict[str, object]) -> object:
    """Lists become dicts keyed from "0", so that one selector reads both."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return known[name]
        case ast.Tuple(parts) | ast.List(parts):
            return {str(n): _literal(part, known) for n, part in enumerate(parts)}
        case ast.Dict(keys, values):
            pairs = [
                (_literal(key, known), _literal(value, known))
                for key, value in zip(keys, values, strict=True)
            ]
            return {str(key): value for key, value in pairs if not isinstance(key, dict)}
        case ast.BinOp(left, ast.Add(), right):
            a, b = _literal(left, known), _literal(right, known)
            if isinstance(a, str) and isinstance(b, str) and len(a) + len(b) <= _LONGEST_SUM:
                return a + b
    raise LookupError


def _nth_string(module: ast.Module, name: str, number: int, path: Path) -> str:
    functions = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
    if name not in functions:
        cause = f"has no function {name!r}.{did_you_mean(name, functions)}"
        raise BadInput(cause, place=path, hint=_SELECTORS)
    body = functions[name].body[ast.get_docstring(functions[name]) is not None :]
    strings = [text for statement in body for text in _strings(statement)]
    if not 1 <= number <= len(strings):
        listing = "".join(f"\n  {n}: {text[:60]!r}" for n, text in enumerate(strings, 1))
        cause = f"{name} has {len(strings)} strings, so none is number {number}{listing}"
        raise BadInput(cause, place=path, hint=_SELECTORS)
    return strings[number - 1]


def _strings(node: ast.AST) -> Iterator[str]:
    """Without empty ones, which Python versions put into f-strings differently."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value:
        yield node.value
    for child in ast.iter_child_nodes(node):
        yield from _strings(child)
