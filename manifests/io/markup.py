"""Keeping other people's words as text in pages, Markdown and CSV."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

# Controls but tab and line feed, surrogates, noncharacters, and what turns later text around.
# A class that lists each plane's two noncharacters is slow, so it takes the planes whole.
_NOT_TEXT = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef\u202a-\u202e\u2066-\u2069"
    r"\ufffe\uffff\U0001fffe-\U0010ffff]"
)


def _as_text(found: re.Match[str]) -> str:
    return found[0] if ord(found[0]) > 0xFFFF and ord(found[0]) & 0xFFFF < 0xFFFE else " "


def page_bytes(text: str) -> bytes:
    """A whole file of HTML, SVG or Markdown. XML takes most of these not even when escaped."""
    return _NOT_TEXT.sub(_as_text, text).encode()


def one_line(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def code_span(text: str) -> str:
    """Markdown inside which nobody's text is markup, nor becomes a link."""
    text = one_line(text) or " "
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def markdown_text(text: str) -> str:
    """For running text and table cells. Also breaks what a renderer would make a link of."""
    special = r"[\\`*_\[\]<>|&~#$@]|:(?=[^\s\d])|(?<=www)\.|^[-+=]|(?<=^\d)[.)](?= )"
    return re.sub(special, lambda found: f"\\{found[0]}", one_line(text).strip(), flags=re.I)


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(map(markdown_text, row))} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def _csv_cell(cell: object) -> object:
    """A spreadsheet would run a text cell that starts like a formula."""
    if not isinstance(cell, str):
        return cell
    text = one_line(cell)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@")) else text


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(map(_csv_cell, row) for row in rows)
    return output.getvalue().rstrip("\n")
