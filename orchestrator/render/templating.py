"""Jinja, for every output. A template's suffix says how its values are escaped.

In .html they are escaped as HTML, and in .md as Markdown, unless marked `| safe`. In .txt they stay
as they are, and whoever prints or embeds that text escapes it. The functions of `wording` are the
filters.
"""

import base64
import inspect
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from sealrun.manifests.io import markup
from sealrun.manifests.io.digests import sha256
from sealrun.orchestrator.render import wording

_TEMPLATES = Path(__file__).with_name("templates")


@cache
def asset(name: str) -> str:
    return (_TEMPLATES / name).read_text(encoding="utf-8")


def _as_markdown(value: object) -> object:
    return value if hasattr(value, "__html__") else markup.markdown_text(str(value))


@cache
def _environment(suffix: str, folder: Path | None) -> jinja2.Environment:
    # An HTML template would take the output of a text macro for markup, so each kind loads its own.
    def source(name: str) -> str | None:
        paths = (place / name for place in (folder, _TEMPLATES) if place and name.endswith(suffix))
        return next((path.read_text(encoding="utf-8") for path in paths if path.is_file()), None)

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(source),
        autoescape=suffix == ".html",
        finalize=_as_markdown if suffix == ".md" else None,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= dict(inspect.getmembers(wording, inspect.isfunction))
    environment.filters |= {"code_span": markup.code_span, "markdown_table": markup.markdown_table}
    script_hash = base64.b64encode(bytes.fromhex(sha256(asset("board.js").encode()))).decode()
    environment.globals |= {"w": wording, "asset": asset, "script_hash": script_hash}
    return environment


def render(name: str, folder: Path | None = None, /, **values: Any) -> str:
    """`folder` holds a task's templates, which can extend and import ours."""
    return _environment(Path(name).suffix, folder).get_template(name).render(**values)
