"""Keeping other people's words as text in pages, Markdown and CSV."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

# Controls but tab and line feed, surrogates, noncharacters, and what turns later text around.
# A class that lists each plane's two noncharacters is slow, so it takes the planes whole.
_NOT_TEXT = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef\u202a-\u202e\u2066-\u2069"
    r"\ufffe\uffff\U0001fffe-\U0010ffff]"
)
_PLAIN_ASCII = b"\t\n" + bytes(range(32, 127))


def _as_text(found: re.Match[str]) -> str:
    return found[0] if ord(found[0]) > 0xFFFF and ord(found[0]) & 0xFFFF < 0xFFFE else " "


def page_bytes(text: str) -> bytes:
    """A whole file of HTML, SVG or Markdown. XML takes most of these not even when escaped."""
    data = text.encode(errors="surrogatepass")
    # Nearly all of a page is plain, and dropping that is quicker than searching it.
    rest = data.translate(None, _PLAIN_ASCII).decode(errors="surrogatepass")
    return _NOT_TEXT.sub(_as_text, text).encode() if _NOT_TEXT.search(rest) else data


def one_line(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def code_span(text: str) -> str:
    """Markdown inside which nobody's text is markup, nor becomes a link."""
    text = one_line(text) or " "
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


_MARKUP = re.compile(
    r"""
    [`*~\[\]@] | \\(?![^\W_])       # code, emphasis, links, mentions, escapes
    | (?<!\w)_ | _(?!\w)            # inside a word it is no emphasis
    | <[^\s\d=] | &\#?\w+;          # HTML
    | (?<=\S)\$(?!\d) | \$(?!\w)    # what could close a formula
    | \#\d | (?<!\S)\#+(?!\S)       # an issue, a heading
    | (?<!\w):[\w+-]+:              # an emoji
    """,
    re.VERBOSE,
)
_OPENS_A_BLOCK = re.compile(r"[>|]|(?:[-+=:|]+|\d+[.)])(?!\S)")
_CODE_OR_WORD = re.compile(r"(?P<code>\(?`[^`]+`[.,;:!?)]*(?!\S))|\S+")


@lru_cache(4096, typed=True)  # Most lines are the same in every row.
def _inline(text: str, *, starts_a_line: bool) -> str:
    opens_a_block = starts_a_line and _OPENS_A_BLOCK.match(text)
    if not (opens_a_block or _MARKUP.search(text)):
        return text
    spans: list[list[int]] = []
    for word in _CODE_OR_WORD.finditer(text):
        if not word["code"] and (_MARKUP.search(word[0]) or (opens_a_block and not word.start())):
            if spans and spans[-1][1] + 1 == word.start():
                spans[-1][1] = word.end()
            else:
                spans.append(list(word.span()))
    parts, done = [], 0
    for start, end in spans:
        # The sentence's own punctuation stays outside.
        words = text[start:end].rstrip(".,:") or text[start:end]
        parts += [text[done:start], code_span(words)]
        done = start + len(words)
    return "".join(parts) + text[done:]


def markdown_text(text: str) -> str:
    """For running text, as GitHub reads it. A backslash would show wherever it is pasted as plain
    text, so words that could be markup become code. What is code already stays so, and an address
    can become a link only to itself."""
    return _inline(one_line(text).strip(), starts_a_line=True)


def _markdown_cell(text: str) -> str:
    # Not even code keeps a bar from ending its cell.
    return _inline(one_line(text).strip(), starts_a_line=False).replace("|", "\\|")


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(map(_markdown_cell, row))} |" for row in rows]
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
