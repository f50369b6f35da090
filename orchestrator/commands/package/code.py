"""What a server will need, as far as reading its package's code can tell."""

import ast
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress

from packaging.utils import canonicalize_name

from sealrun.orchestrator.commands.package.source import Package

# Only these are installed unasked. Anyone could own the package that another import is named like.
_WELL_KNOWN = {"yaml": "pyyaml", "PIL": "pillow", "sklearn": "scikit-learn"} | {
    name: canonicalize_name(name)
    for group in (
        "aiohttp fastapi flask gunicorn httpx hypercorn jinja2 pydantic requests starlette uvicorn",
        "accelerate huggingface_hub numpy onnxruntime peft safetensors scipy sentencepiece",
        "sentence_transformers tokenizers torch transformers",
    )
    for name in group.split()
}
# As argparse, click, typer, a call, a constant or a variable's fallback gives it.
_DEFAULT_PORT = re.compile(
    r"""(?i)(?<![a-z])port(?:["'][^()\n]*?default=|["'], | ?= ?"""
    r"""|: [^\n]*?[]t] = (?:(?:typer\.Option|Field)\((?:default=)?)?)["']?(\d{4,5})\b"""
)


class Code:
    """The modules that a command reaches."""

    def __init__(self, package: Package, command: list[str]) -> None:
        self._package = package
        # An archive may hold them in a folder, in src/, or in both.
        own = {
            re.sub(r"^([^/]*-[^/]*/)?(src/)?|(/__init__)?\.py$", "", path).replace("/", "."): path
            for path in package.files
            if path.endswith(".py")
        }
        words = [re.split(":", word)[0] for line in command for word in line.split()]
        starts = [package.scripts.get(word, word) for word in words]
        waiting = [(name, True) for start in starts for name in (start, f"{start}.__main__")]
        waiting = [(name, is_sure) for name, is_sure in waiting if name in own]
        # For each module: whether it is imported whatever the command goes on to do.
        reached: dict[str, bool] = {}
        while waiting:
            name, is_sure = waiting.pop()
            if name not in reached or is_sure > reached[name]:
                reached[name] = is_sure
                waiting += [(name.rpartition(".")[0], is_sure)] * ("." in name)
                if path := own.get(name):
                    waiting += [
                        (n, is_sure and s) for n, s in _imports(package.files[path], name, path)
                    ]
        self.text = "\n".join(package.files[own[name]] for name in reached if name in own)
        tops = {name.partition(".")[0] for name in own} | sys.stdlib_module_names
        self._imported = {name for name, is_sure in reached.items() if is_sure and "." not in name}
        self._imported -= tops
        # What runs it, such as uvicorn, which servers also import only as they start.
        runners = {*words, *reached} & {"uvicorn", "gunicorn", "hypercorn", "flask"}
        self._imported |= runners - tops

    def undeclared(self) -> tuple[list[str], list[str]]:
        """The packages to add, and the imports that may lack one."""
        package, to_add, unknown = self._package, [], []
        for module in sorted(self._imported):
            name = _WELL_KNOWN.get(module, canonicalize_name(module))
            known = [one for one in package.requires if canonicalize_name(one.name) == name]
            if any(
                not one.marker or one.marker.evaluate({"extra": extra})
                for one in known
                for extra in ("", *package.extras)
            ):
                continue
            if known or module in _WELL_KNOWN:
                to_add.append(f"{name}{known[0].specifier if known else ''}")
            else:
                unknown.append(module)
        return to_add, unknown

    def default_port(self) -> int | None:
        found = set(_DEFAULT_PORT.findall(self.text))
        return int(found.pop()) if len(found) == 1 else None

    def alias(self) -> str | None:
        """A name such as "model-latest", which a server takes though it refuses an unknown one."""
        return min(re.findall(r"""["']([\w.-]+-latest)["']""", self.text), key=len, default=None)

    def repositories(self) -> list[str]:
        """Those of the Hub that it seems to load."""
        loads = r"(?:(?:from_pretrained|_download)\(\s*|(?:MODEL|REPO|repo_id)\w* ?= ?)"
        return sorted(set(re.findall(rf"""{loads}["'](\w[\w.-]*/[\w.-]+)["']""", self.text)))[:5]


def _imports(text: str, module: str, path: str) -> Iterator[tuple[str, bool]]:
    """Each module that it may import, and whether it does so at its top level."""
    parents = module.split(".")[: None if path.endswith("/__init__.py") else -1]
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
        top = set(tree.body)
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from ((alias.name, node in top) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                above = parents[: len(parents) + 1 - node.level] if node.level else []
                base = ".".join(filter(None, [*above, node.module]))
                yield from ((f"{base}.{alias.name}", node in top) for alias in node.names)
