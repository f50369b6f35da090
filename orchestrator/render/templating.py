"""Jinja, for every output. A template's suffix says how its values are escaped.

In .html they are escaped as HTML, and in .md as Markdown, unless marked `| safe`. The functions of
`wording` are the filters.

A .txt or .lines template writes plain text, which whoever prints or embeds it escapes. In .lines,
each line of output is a statement or a row of a table. So a value stays on one line, unless marked
`| safe`, and nobody's words can pass for a line or a cell of ours. In its source, a line that
begins with % is a Jinja tag, a backslash joins two lines, and indentation means nothing.
"""

import base64
import inspect
import json
import re
import shlex
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from jinja2.bccache import Bucket
from markupsafe import Markup
from pydantic_core import to_json

from sealrun.manifests.io import markup
from sealrun.manifests.io.digests import sha256
from sealrun.orchestrator.contracts.pages import MACROS
from sealrun.orchestrator.render import wording
from sealrun.orchestrator.tasks import load_task, running

_TEMPLATES = Path(__file__).with_name("templates")


@cache
def asset(name: str) -> str:
    return (_TEMPLATES / name).read_text(encoding="utf-8")


def _as_markdown(value: object) -> object:
    return value if hasattr(value, "__html__") else markup.markdown_text(str(value))


def lines(text: str) -> list[str]:
    return [line.strip(" ") for line in text.split("\n") if line.strip()]


def _as_line(value: object) -> str:
    text = str(value)
    if hasattr(value, "__html__"):
        return text
    return (" ".join(lines(text)) if "\n" in text else text).replace("\t", " ")


def cells(*values: object) -> Markup:
    """A row of a table."""
    return Markup("\t".join(map(_as_line, values)))


def each(values: Iterable[object], before: str = "") -> Markup:
    """A line for each."""
    return Markup("\n".join(f"{before}{_as_line(value)}" for value in values))


class _Compiled(jinja2.FileSystemBytecodeCache):
    """Kept as Python keeps its own: compiling the templates takes longer than ten reports."""

    def dump_bytecode(self, bucket: Bucket) -> None:
        if not sys.dont_write_bytecode:
            with suppress(OSError):
                Path(self.directory).mkdir(exist_ok=True)
                super().dump_bytecode(bucket)


def _excerpt(value: object) -> str:
    try:
        return to_json(value, indent=1).decode()
    except ValueError:  # Half a surrogate pair, which only the slow encoder takes.
        return json.dumps(value, indent=1, ensure_ascii=False)


# The code depends on the settings below, and on Jinja's release.
_STAMP = f"{Path(__file__).stat().st_mtime_ns}-{jinja2.__version__}"
_COMPILED = _Compiled(str(_TEMPLATES / "__pycache__"), f"%s.{_STAMP}.pyc")


@cache
def _environment(suffix: str, folder: Path | None) -> jinja2.Environment:
    # An HTML template would take the output of a text macro for markup, so each kind loads its own.
    def source(name: str) -> tuple[str, str, None] | None:
        for path in (place / name for place in (folder, _TEMPLATES) if place):
            if path.suffix == suffix and path.is_file():
                text = path.read_text(encoding="utf-8")
                if by_line:  # Joined by a comment, so that an error has the right line number.
                    text = re.sub(r"(?m)^ +", "", text).replace("\\\n", "{#\n#}")
                return text, str(path), None
        return None

    by_line = suffix == ".lines"
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(source),
        autoescape=suffix == ".html",
        finalize={".md": _as_markdown, ".lines": _as_line}.get(suffix),
        undefined=jinja2.StrictUndefined,
        trim_blocks=not by_line,
        lstrip_blocks=not by_line,
        auto_reload=False,
        bytecode_cache=_COMPILED,
        line_statement_prefix="%" if by_line else None,
    )
    environment.filters |= dict(inspect.getmembers(wording, inspect.isfunction))
    environment.filters |= {"code_span": markup.code_span, "markdown_table": markup.markdown_table}
    environment.filters |= {"lines": lines, "command": shlex.join, "json": _excerpt}
    script_hash = base64.b64encode(bytes.fromhex(sha256(asset("board.js").encode()))).decode()
    environment.globals |= {"w": wording, "asset": asset, "script_hash": script_hash}
    environment.globals |= {"cells": cells, "each": each}
    return environment


def render(name: str, folder: Path | None = None, /, **values: Any) -> str:
    """`folder` holds a task's templates, which can extend and import ours."""
    return _environment(Path(name).suffix, folder).get_template(name).render(**values)


def render_run(name: str, task: str, /, **values: Any) -> str:
    """Lines about a run. `say` has the shared macros, and `task` those of the task's template."""
    kind = load_task(task)
    pages, macros = kind.pages(), dict[str, Any].fromkeys(MACROS, str)
    # What a latency or a count of tokens is of.
    values |= {"pages": pages, "task": macros, "asked": "request" if kind.driver else "item"}
    values["say"] = _environment(".lines", None).get_template("words.lines").make_module(values)
    with running(task):
        if path := pages.template:
            own = _environment(".lines", path.parent).get_template(path.name).make_module(values)
            macros |= {macro: getattr(own, macro) for macro in MACROS if hasattr(own, macro)}
        return render(name, **values)
