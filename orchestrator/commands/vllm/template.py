"""Reading from a chat template how its prompts end.

It is a stranger's program and this machine holds the keys, so it is parsed and never run. Loops,
calls and most filters are passed over: they deal with the messages, and the end comes after those.
"""

import re
from collections.abc import Iterable
from contextlib import suppress

from jinja2 import Environment, TemplateSyntaxError, nodes

_UNSET = type("Unset", (), {"__bool__": lambda _: False})()
_KEPT, _LONGEST_TEMPLATE = 200, 2**18
_TESTS: dict[str, object] = {"true": True, "false": False, "none": None, "undefined": _UNSET}
_Names = dict[str, object]


def prompt_end(template: str, **variables: object) -> str:
    """Without the blanks at its end. Empty if the template cannot be read."""
    # transformers' own tag, which only marks text.
    source = re.sub(r"\{%[-+]?\s*(end)?generation\s*[-+]?%\}", "", template[:_LONGEST_TEMPLATE])
    with suppress(TemplateSyntaxError, RecursionError, ValueError):
        tree = Environment(extensions=["jinja2.ext.loopcontrols", "jinja2.ext.do"]).parse(source)
        return _output(tree.body, {"add_generation_prompt": True} | variables).rstrip()
    return ""


def _output(body: Iterable[nodes.Node], names: _Names) -> str:
    pieces: list[object] = []
    for node in body:
        match node:
            case nodes.Output():
                pieces += [_value(part, names) for part in node.nodes]
            case nodes.If():
                taken = (way.body for way in (node, *node.elif_) if _value(way.test, names))
                pieces.append(_output(next(taken, node.else_), names))
            case nodes.Assign(target=nodes.NSRef() as target):
                names[f"{target.name}.{target.attr}"] = _value(node.node, names)
            case nodes.Assign(target=nodes.Name(name=name), node=value):
                for field in value.kwargs if isinstance(value, nodes.Call) else ():
                    names[f"{name}.{field.key}"] = _value(field.value, names)
                names[name] = _value(value, names)
            case nodes.For():
                pieces.append(_UNSET)
    return _joined(pieces)


def _joined(pieces: Iterable[object]) -> str:
    return "".join(piece if isinstance(piece, str) else "…" for piece in pieces)[-_KEPT:]


def _value(node: nodes.Node | None, names: _Names) -> object:
    match node:
        case nodes.Const(value=value) | nodes.TemplateData(data=value):
            return value
        case nodes.Name():
            return names.get(node.name, _UNSET)
        case nodes.Getattr(node=nodes.Name(name=name)):
            return names.get(f"{name}.{node.attr}", _UNSET)
        case nodes.Not():
            return not _value(node.node, names)
        case nodes.And():
            return _value(node.left, names) and _value(node.right, names)
        case nodes.Or():
            return _value(node.left, names) or _value(node.right, names)
        case nodes.CondExpr():
            return _value(node.expr1 if _value(node.test, names) else node.expr2, names)
        case nodes.Add() | nodes.Concat():
            return _joined(_value(part, names) for part in node.iter_child_nodes())
        case nodes.Filter(name="default", args=[default, *_]):
            found = _value(node.node, names)
            return _value(default, names) if found is _UNSET else found
    return _condition(node, names)


def _condition(node: nodes.Node | None, names: _Names) -> object:
    match node:
        case nodes.Test(name="defined"):
            return _value(node.node, names) is not _UNSET
        case nodes.Test() if node.name in _TESTS:
            return _value(node.node, names) is _TESTS[node.name]
        case nodes.Compare(ops=[nodes.Operand(op="eq" | "ne" as op, expr=other)]):
            return (_value(node.expr, names) == _value(other, names)) == (op == "eq")
    return _UNSET
