"""Mistakes in a [shim] table, and words that come from an author's source file."""

import json

import pytest

from sealrun.manifests.errors import BadInput
from sealrun.manifests.io.digests import sha256
from sealrun.orchestrator.prompting import protocol_of
from sealrun.orchestrator.rows import read_row
from sealrun.tasks.jevbench.tables import DecisionTables
from tests.runners.servers.shim_rig import row_with

ROW = """[[weights]]
name = "base"
path = "base"
[serve]
command = ["engine"]
port = 8000
[shim]
model = "tuned"
tokenizer = "base"
context_limit = 100
"""
WHOLE = "{state}{instructions}{options}"
SOURCE = '''
import pathlib
pathlib.Path(__file__).with_name("ran").touch()
UP, DOWN = "up", "down"
PLAIN = ("one " "{two}")
TABLE: dict = {"en": {UP: "rising", DOWN: PLAIN + "!"}, "list": ["x", "y"]}
COMPUTED = PLAIN.upper()
CHANGED = "old"
if UP:
    CHANGED += "er"
EDITED = {"a": "old"}
EDITED["a"] = "new"
UPDATED = {"a": "old"}
UPDATED.update(a="new")
def build(x):
    """Not counted."""
    PLAIN = ""
    return f"first {x}{x} second" + "third"
'''


def layout(user=WHOLE, more="", name="a"):
    return f"[[shim.layouts]]\nname = '{name}'\nuser = '{user}'\n{more}\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (layout("{state}{options}"), r"line 11: shim.layouts\[1\]: neither .* {instructions}"),
        (layout(WHOLE + "{stat}"), "Did you mean 'state'"),
        (layout(WHOLE + "{state.__class__}"), "line 13: .* only a name between braces"),
        (layout(WHOLE + "{state:>9}"), "only a name between braces"),
        (layout(WHOLE + "{"), "lone brace"),
        (layout(WHOLE + "{label}"), "holds {label}, which is not one of"),
        (layout(more="option = '{name}'"), "needs {label}"),
        (layout(more="bare_key = '('"), "not a regular expression"),
        (layout(more="max_options = 26"), "choice question with 27 options"),
        (layout(more="types = ['choice', 'noul']"), "no layout takes a score"),
        (layout() + layout(name="b"), "'b' is never used"),
        ("words.spare = 'x'", "no template holds the word {spare}"),
        ("words.state = 'x'", "another name"),
        ("words.w.noul = 'x'\nnoul.yes = '{w}'", "needs a `default`"),
        ("words.w = {default = 'x', fr = 'y'}\nnoul.yes = '{w}'", "words.w.fr is not one of"),
        ("sources = [{file = 'a', origin = 'b', words.w = 'W'}]", r"not in \[shim.words\]"),
        ("base_model = 'tuned'", "without its adapter"),
        ("tolerances.engine_noise = 0.05", "noise would pass"),
        ("template_variables.messages = 'x'", "the shim sets"),
        ("[mapping]\nnoul_field = 'p_yes'", "needs none"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, text, cause):
    (tmp_path / "row.toml").write_text(ROW + text)
    with pytest.raises(BadInput, match=cause) as bad:
        protocol_of(read_row(tmp_path / "row.toml")).serving.files(tmp_path)
    assert bad.value.place == str(tmp_path / "row.toml") and bad.value.mend


def test_the_tokenizer_must_be_among_the_weights(tmp_path):
    with pytest.raises(BadInput, match="named 'other'"):
        protocol_of(row_with(tokenizer="other")).serving.files(tmp_path)


def sourced_row(selector="PLAIN", source=SOURCE, pinned=True):
    digest = sha256(source.encode()) if pinned else None
    entry = {"file": "theirs.py", "origin": "their repository", "sha256": digest}
    return row_with(
        noul={"yes": "{a}{b}"},
        words={"a": "ours", "b": {"default": "ours too", "noul": "kept"}},
        sources=[entry | {"words": {"a": selector, "b.default": "UP"}}],
    )


def words_of(row, folder):
    return json.loads(protocol_of(row).serving.files(folder)["shim.json"])["words"]


@pytest.mark.parametrize(
    ("selector", "text"),
    [
        ("PLAIN", "one {two}"),
        ("TABLE.en.up", "rising"),
        ("TABLE.en.down", "one {two}!"),
        ("TABLE.list.1", "y"),
        ("build:1", "first "),
        ("build:3", "third"),
    ],
)
def test_words_are_read_from_the_source_and_it_is_never_run(tmp_path, selector, text):
    (tmp_path / "theirs.py").write_text(SOURCE)
    row = sourced_row(selector)
    assert words_of(row, tmp_path) == {"a": text, "b": {"default": "up", "noul": "kept"}}
    assert protocol_of(row).serving.deviations() == [] and not (tmp_path / "ran").exists()
    assert DecisionTables.of(row).shim.words["b"]["default"] == "ours too"


@pytest.mark.parametrize(
    ("selector", "cause"),
    [
        ("COMPUTED", "no literal 'COMPUTED'"),
        ("CHANGED", "no literal 'CHANGED'"),
        ("EDITED.a", "no literal 'EDITED'"),
        ("UPDATED.a", "no literal 'UPDATED'"),
        ("TABLE.en", "is not a string"),
        ("TABLE.fr.up", "It has: en, list"),
        ("built:1", "Did you mean 'build'"),
        ("build:4", "2: ' second'"),
        ("build:0", "has 3 strings"),
    ],
)
def test_a_selector_that_reading_cannot_settle_is_refused(tmp_path, selector, cause):
    (tmp_path / "theirs.py").write_text(SOURCE)
    with pytest.raises(BadInput, match=cause):
        protocol_of(sourced_row(selector)).serving.files(tmp_path)


@pytest.mark.parametrize(
    ("saved", "row", "cause"),
    [
        (None, sourced_row(), "cannot be read"),
        (SOURCE + " ", sourced_row(), "but the row pins"),
        (SOURCE, sourced_row(pinned=False), "not pinned"),
        ("<html>", sourced_row(source="<html>"), "cannot be read as Python"),
    ],
    ids=["missing", "changed", "unpinned", "not Python"],
)
def test_a_wrong_source_file_is_refused(tmp_path, saved, row, cause):
    if saved:
        (tmp_path / "theirs.py").write_text(saved)
    with pytest.raises(BadInput, match=cause) as bad:
        protocol_of(row).serving.files(tmp_path)
    assert bad.value.place == str(tmp_path / "theirs.py")


def test_until_the_source_is_pinned_our_words_stand_in_as_a_deviation(tmp_path):
    row = sourced_row(pinned=False)
    assert words_of(row, tmp_path)["a"] == "ours"
    (deviation,) = protocol_of(row).serving.deviations()
    assert "2 strings stand in for those of their repository" in deviation
