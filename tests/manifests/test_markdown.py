"""Markdown that reads well unrendered, and in which nobody's words are markup."""

import random
import re

import pytest
from markdown_it import MarkdownIt

from sealrun.manifests.io.markup import markdown_table, markdown_text

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])
# Every page ends with such a definition.
DEFINED = "\n\n[sealrun]: #mark\n"
# What GitHub looks for in the text that the parser leaves, outside code.
AFTERWARDS = re.compile(r"(?<!\w)@\w|#\d|(?<!\w):\w+:|~|\$\S(.*\S)?\$(?!\w)")
PIECES = [
    *"`*_~[]()<>!#$@&|\\:.-+=a1é\"'",
    *[" "] * 8,
    *("``", "```", "**", "__", "\n", "\n\n", "\t", "    ", "1.", "---", "<b>", "<!--", "&amp;"),
    *("[a](b)", "![a](b)", "[sealrun]", "<https://a.b>", "https://a.b/", "@team", ":x:", "`a b`"),
]


def hostile():
    rng = random.Random(1)
    return ["".join(rng.choices(PIECES, k=rng.randint(1, 7))) + "z" * (n % 2) for n in range(2500)]


def parsed(markdown):
    """The blocks that it opens, and the text of each. Any inline markup but code fails."""
    tokens, texts = GITHUB.parse(markdown + DEFINED), []
    for token in (token for token in tokens if token.type == "inline"):
        assert {child.type for child in token.children} <= {"text", "code_inline"}, markdown
        prose = "".join(c.content if c.type == "text" else "c" for c in token.children)
        assert not AFTERWARDS.search(prose), markdown
        texts.append("".join(child.content for child in token.children))
    return [token.tag for token in tokens if token.nesting >= 0 and token.type != "inline"], texts


def letters(text):
    return re.sub(r"[\s`]", "", text)


@pytest.mark.parametrize(
    "text",
    [
        "See https://example.org/a_b/c-1.0?x=1&y=2#top, or www.example.org.",
        "gpu_used, MODEL_ID=org/model-1.0 and a__b",
        "torch>=2.1,<3 and p < 0.05 > q, R&D, a | b",
        "$0.02 for 1,000 ($1.50 in all, or US$3) in $HOME",
        "-1.5 at 12:30:45, sha256:ab12, C# and C:\\models",
        "Run `pip install 'a[b]>=1' --no-deps`, then (`sealrun smoke`).",
    ],
)
def test_ordinary_text_is_left_as_it_is(text):
    assert markdown_text(text) == text
    assert parsed(text)[0] == ["p"]


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("Only *.safetensors, please.", "Only `*.safetensors`, please."),
        ("within [0.1, 0.2].", "within `[0.1, 0.2]`."),
        (">= 3 and 2 * 3", "`>=` 3 and 2 `*` 3"),
        ("thanks @team for __init__", "thanks `@team` for `__init__`"),
    ],
)
def test_what_could_be_markup_becomes_code(text, written):
    assert markdown_text(text) == written


@pytest.mark.parametrize(
    ("frame", "blocks"), [("{}", ["p"]), ("# {}", ["h1"]), ("- {}", ["ul", "li", "p"])]
)
def test_hostile_text_stays_text(frame, blocks):
    for text in filter(str.strip, hostile()):
        found, (shown,) = parsed(frame.format(markdown_text(text)))
        assert (found, letters(shown)) == (blocks, letters(text)), text


def test_hostile_text_stays_in_its_cell():
    texts = hostile()
    rows = list(zip(texts[::2], texts[1::2], strict=True))
    assert list(map(letters, parsed(markdown_table(rows))[1])) == list(map(letters, texts))
