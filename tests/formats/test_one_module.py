"""Only manifests/upgrade.py knows what a stored format's version means."""

import ast
import re
from pathlib import Path

import pytest

TOP = Path(__file__).parents[2]
SOURCE = ("manifests", "orchestrator", "runners", "sealrun", "teardown")
# Versions of other things: of IP, and of CUDA.
NO_FORMATS = {"address.version == 6", "version >= 1"}


def is_version(node):
    match node:
        case ast.Attribute(attr="version") | ast.Name(id="version"):
            return True
        case ast.Subscript(slice=ast.Constant("version")):
            return True
        case ast.Call(func=ast.Attribute(attr="get"), args=[ast.Constant("version"), *_]):
            return True
    return False


def is_number(node):
    if isinstance(node, ast.Tuple | ast.List | ast.Set):
        return any(map(is_number, node.elts))
    if isinstance(node, ast.Name | ast.Attribute):
        return ast.unparse(node).endswith(("ENTRY_VERSION", "RECEIPT_VERSION"))
    return isinstance(node, ast.Constant) and type(node.value) is int


def comparisons(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Match) and is_version(node.subject):
            yield f"match {ast.unparse(node.subject)}"
        elif isinstance(node, ast.Compare):
            sides = [node.left, *node.comparators]
            is_order = any(isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE) for op in node.ops)
            if any(map(is_version, sides)) and (
                any(map(is_number, sides)) or (is_order and all(map(is_version, sides)))
            ):
                yield ast.unparse(node)


@pytest.mark.parametrize(
    "source",
    [
        "receipt.version < 3",
        "1 == version",
        "stored['version'] in (1, 2)",
        "stored.get('version', 1) > 1",
        "one.version < other.version",
        "config.version != upgrade.RECEIPT_VERSION",
        "match result.version:\n case 1: pass",
    ],
)
def test_a_comparison_is_found_however_it_is_written(source):
    assert list(comparisons(source))


def test_no_other_module_compares_a_version():
    paths = {path.resolve() for folder in SOURCE for path in (TOP / folder).rglob("*.py")}
    names = {path.relative_to(TOP.resolve()).as_posix(): path for path in paths}
    assert "teardown/audit.py" in names
    found = [
        f"{name}: {comparison}"
        for name, path in sorted(names.items())
        if not name.startswith(("manifests/upgrade", "manifests/bundled/"))
        and "version" in (source := path.read_text())
        for comparison in comparisons(source)
        if comparison not in NO_FORMATS
    ]
    assert not found, "\n".join(found)


def test_no_template_compares_a_version():
    paths = [path for folder in SOURCE for path in (TOP / folder).rglob("templates/*.*")]
    assert paths
    compared = re.compile(r"\.version *([<>=!]=?|in ) *[(\[]?[0-9]")
    assert not [path.name for path in paths if compared.search(path.read_text())]
