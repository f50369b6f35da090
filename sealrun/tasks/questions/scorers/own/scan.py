"""What a module's text shows that it needs, also on branches that no trial reaches.

A file counts only where the code opens it. What is sealed gets published, whereas a file that is
missed here is noticed when the scorer runs.
"""

import ast
import posixpath
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from importlib.util import resolve_name
from itertools import islice, product
from typing import Any

from sealrun.tasks.questions.scorers.own.bundle import FOLDER, Need

_OPENS = re.compile(r"open|load(txt)?|read(_\w+)?|from_?file|genfromtxt|connect|run_path")
_WRITES = re.compile(r"'[wax][bt+]*'")
_LOOKS = re.compile(r"exists|is_?file")
_JOINS = {"join", "joinpath", "Path", "PurePath", "str", "fspath"}
_JOINS |= {"abspath", "realpath", "normpath", "resolve", "absolute"}
_NEVER_RUN = {"__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING"}
_DEEPEST, _MOST_VALUES = 12, 64


class Module:
    def __init__(self, name: str, source: bytes) -> None:
        self._name, self._scanned = name, set[ast.AST]()
        try:
            with warnings.catch_warnings(action="ignore"):
                self._parts = {part: list(_walk(part)) for part in ast.parse(source).body}
        except (SyntaxError, ValueError, RecursionError):
            self._parts = {}  # Running it says where.

    def imports(self) -> list[Need]:
        nodes = [node for nodes in self._parts.values() for node in nodes]
        return [
            need for need in _Scan(self._name, nodes).needs() if need.kind in ("import", "root")
        ]

    def reach(self, used: set[str]) -> list[Need] | None:
        """The needs of the code that these names lead to, whose own names are added to them.

        A `main` that reads other items is not among it. None if there is no more of it than before.
        """
        live = [
            part
            for part in self._parts
            if not isinstance(part, ast.FunctionDef) or part.decorator_list or part.name in used
        ]
        if self._scanned.issuperset(live):
            return None
        self._scanned.update(live)
        nodes = [node for part in live for node in self._parts[part]]
        used.update(
            node.name if isinstance(node, ast.alias) else _last_name(node) for node in nodes
        )
        return list(_Scan(self._name, nodes).needs())


def _walk(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    is_skipped = isinstance(node, ast.If) and ast.unparse(node.test) in _NEVER_RUN
    for child in getattr(node, "orelse", ()) if is_skipped else ast.iter_child_nodes(node):
        yield from _walk(child)


def _last_name(node: ast.AST) -> str:
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def _operands(call: ast.Call) -> list[ast.expr]:
    """With the path whose method it is, but without the module whose function it is."""
    owner = getattr(call.func, "value", None)
    match owner:
        case None | ast.Name("os" | "osp" | "pathlib") | ast.Attribute(ast.Name("os"), "path"):
            return call.args
    return [owner, *call.args]


class _Scan:
    def __init__(self, name: str, nodes: list[ast.AST]) -> None:
        self._name, self._nodes = name, nodes
        self._bound: dict[str, list[ast.AST]] = defaultdict(list)
        self._values: dict[str, list[str]] = {"__file__": [posixpath.join(FOLDER, name)]}
        functions = {n.name: n.args.args for n in self._nodes if isinstance(n, ast.FunctionDef)}
        for node in self._nodes:
            match node:
                case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                    self._bound[_last_name(target)].append(value)
                case ast.For(target, ast.Tuple(values) | ast.List(values)):
                    self._bound[_last_name(target)] += values
                case ast.Call(ast.Name(called), given) if called in functions:
                    for parameter, argument in zip(functions[called], given, strict=False):
                        self._bound[parameter.arg].append(argument)

    def needs(self) -> Iterator[Need]:
        for node in self._nodes:
            match node:
                case ast.Import(names):
                    yield from (Need("import", alias.name) for alias in names)
                case ast.ImportFrom(module, names, level):
                    package = posixpath.dirname(self._name).replace("/", ".")
                    if level <= len(package.split(".")) * bool(package):
                        whole = resolve_name("." * level + (module or ""), package)
                        yield from (Need("import", f"{whole}.{alias.name}") for alias in names)
                case ast.Call():
                    yield from self._of_call(node)

    def _of_call(self, call: ast.Call) -> Iterator[Need]:
        called, given = _last_name(call.func), _operands(call)[:2]
        kind: Any = None
        if called in ("import_module", "__import__"):
            kind, given = "import", call.args[:1]
        elif called in ("insert", "append") and ast.unparse(call.func).startswith("sys.path."):
            kind, given = "root", call.args[-1:]
        elif _LOOKS.fullmatch(called):
            kind = "stat"
        elif _OPENS.fullmatch(called):
            texts = map(ast.unparse, (*given[1:], *(named.value for named in call.keywords)))
            kind = None if any(map(_WRITES.fullmatch, texts)) else "open"
        # The first that is a path: the next would be a mode.
        paths = next(filter(None, map(self._paths, given)), []) if kind else []
        yield from (Need(kind, path) for path in paths if path and "\0" not in path)

    def _paths(self, node: ast.AST, depth: int = 0) -> list[str]:
        """What an expression may be in the sandbox. Empty if the text does not tell."""

        def each(*nodes: ast.AST) -> Iterator[tuple[str, ...]]:
            values = (self._paths(one, depth + 1) if depth < _DEEPEST else [] for one in nodes)
            return islice(product(*values), _MOST_VALUES)

        match node:
            case ast.Constant(str(text)):
                return [text]
            case ast.Attribute(path, "parent") | ast.Call(ast.Attribute(_, "dirname"), [path]):
                return [posixpath.dirname(one) for (one,) in each(path)]
            case ast.Subscript(ast.Attribute(path, "parents"), ast.Constant(int(up))) if up < 9:
                return [posixpath.normpath(one + "/.." * (up + 1)) for (one,) in each(path)]
            case ast.Name() | ast.Attribute(ast.Name("self")):
                if (name := _last_name(node)) not in self._values:
                    self._values[name] = []  # It may be defined by itself.
                    self._values[name] = [p for one in self._bound[name] for (p,) in each(one)]
                return self._values[name]
            case ast.BinOp(left, ast.Div(), right):
                return [posixpath.join(*parts) for parts in each(left, right)]
            case ast.BinOp(left, ast.Add(), right):
                return list(map("".join, each(left, right)))
            case ast.JoinedStr(parts):
                inner = (p.value if isinstance(p, ast.FormattedValue) else p for p in parts)
                return list(map("".join, each(*inner)))
            case ast.Call(ast.Attribute(path, "with_name"), [other]):
                return [posixpath.join(posixpath.dirname(a), b) for a, b in each(path, other)]
            case ast.Call(called) if _last_name(called) in _JOINS:
                return [posixpath.join("", *parts) for parts in each(*_operands(node))]
        return []
