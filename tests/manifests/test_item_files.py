"""The operator's real files: JevBench's own, spreadsheets, and what data frames leave."""

import csv
import gzip
import io
import json
import re

import pytest

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.groups import checked_breakdowns, groups_of
from sealrun.manifests.io import records
from sealrun.tasks.jevbench import reading
from tests.lab import make_items
from tests.pools import read_items


def item(identifier, state, kind, criteria, labels, expected):
    question = {"type": kind, "instructions": "?", "criteria": criteria}
    keys = ("id", "state", "question", "labels", "expected")
    return dict(zip(keys, (identifier, state, question, labels, expected), strict=True))


ITEMS = [
    item("1", 'A, "b";\nc', "noul", None, ["no", "yes"], "yes"),
    item("02", {"n": 1.5}, "score", ["low", "high"], ["0", "1"], 1),
    item("3", "d", "choice", {"2": None, "1.50": "x"}, ["2", "1.50"], "1.50"),
    item("4", "e", "choice", {"yes": "y", "no": "n"}, ["yes", "no"], "no"),
]
BARE = [one | {"expected": None} for one in ITEMS]
PHOTO = {"photo": {"type": "image", "format": "png", "data_base64": "AAAA"}}


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def table(rows, cell):
    writer = csv.writer(text := io.StringIO())
    writer.writerow(["", *rows[0]])
    for number, row in enumerate(rows):
        writer.writerow([number, *(v if isinstance(v, str) else cell(v) for v in row.values())])
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def saved(content, name):
        content = lines(content) if isinstance(content, list) else content
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return [tmp_path / name]

    def read(content, gold=None, name="items", **fields):
        return read_items(saved(content, name), saved(gold, "gold") if gold else [], fields)

    return read


@pytest.mark.parametrize(
    "gold",
    [
        "id,expected\n1,yes\n02,1\n3,1.50\n4,no",
        "\ufeffID;Expected;\r\n1;TRUE;\r\n;;\r\n2;1,0;\r\n3;1,5;\r\n4;FALSE;\r\n",
        "Gold, by id\n\nExpected\tTask ID\n1.0\t1.0\n1.0\t2.0\n1.5\t3.0\nNo\t4.0",
        'sep=|\n"id"|"expected"\n1|Yes\n2|1\n"id"|"expected"\n3|1.5\n4| no ',
        'id, expected\n1, "yes"\n2, 1\n3, 1.50\n4, no',
        gzip.compress(",id,expected\n0,1,yes\n1,2,1\n2,3,1.5\n3,4,no".encode("utf-16")),
    ],
    ids=range(6),
)
def test_gold_from_a_spreadsheet(read, gold):
    assert [one.expected for one in read(BARE, gold)] == ["yes", 1, "1.50", "no"]


@pytest.mark.parametrize(
    "saved",
    [
        table(ITEMS, json.dumps),
        table(ITEMS, repr),
        table(ITEMS, repr).replace("'no', 'yes'", "'no' 'yes'"),
        gzip.compress(lines(ITEMS).encode()),
        [{k: v if k == "id" else json.dumps(v) for k, v in one.items()} for one in ITEMS],
        [one | {"id": None, "task_id": one["id"], "tier": None, "Unnamed: 0": 0} for one in ITEMS],
        [
            one | {"question": None, **{f"question.{k}": v for k, v in one["question"].items()}}
            for one in ITEMS
        ],
    ],
    ids=range(7),
)
def test_items_from_a_data_frame(read, saved):
    assert [one.line() for one in read(saved)] == [one.line() for one in read(ITEMS)]


def padded(one):
    keys = dict.fromkeys(["1.50", "2", "false", "no", "true", "yes"])
    question = one["question"]
    return one | {"question": question | {"criteria": keys | (question["criteria"] or {})}}


def test_padded_criteria_get_their_options_and_order_back(read):
    items = [ITEMS[0], *ITEMS[2:]]
    assert [i.line() for i in read(list(map(padded, items)))] == [i.line() for i in read(items)]


@pytest.mark.parametrize(
    ("content", "gold", "words"),
    [
        (BARE, "1,yes\n2,1", "has no header"),
        (BARE, "id,result\n1,yes", "--field expected=COLUMN"),
        (BARE, "id,expected,Expected\n1,yes,no", "two columns are named"),
        (BARE, "id,expected\n3,1,5", "line 2: has 3 cells"),
        (BARE, 'id,expected\n1,"yes\n2,1', "line 2: a quoted cell"),
        (BARE, "id,expected\n1,yes\n1.0,no", "line 3: the id '1' is already used"),
        (b"PAR1\x15\x04", None, "Parquet or Arrow file that is cut short"),
        (b"PK\x03\x04", None, "workbook"),
        (gzip.compress(lines(ITEMS).encode())[:-9], None, "cut short"),
        ([{"id": {"0": "a"}, "question": {"0": {}}}], None, 'orient="records"'),
        ([padded(ITEMS[2]) | {"state": {"a": None}}], None, "padded this file"),
        (table([ITEMS[0] | {"state": "['a' 'b']"}], repr), None, "as numpy prints"),
        ([padded(ITEMS[2]) | {"labels": None}], None, "needs `labels`"),
        ([ITEMS[0] | {"assets": ["a.png"]}], None, "must map names to images"),
        ([ITEMS[0] | {"assets": {"p": "a.png"}}], None, "has no `data_base64`"),
        ([ITEMS[0] | {"assets": {"p": PHOTO["photo"] | {"data_base64": "?"}}}], None, "not base64"),
        ([ITEMS[0] | {"assets": {"p": PHOTO["photo"] | {"alt": "yes"}}}], None, "would see"),
    ],
    ids=range(17),
)
def test_what_cannot_be_read_is_named(read, content, gold, words):
    with pytest.raises(BadInput) as caught:
        read(content, gold)
    assert words in f"{caught.value} {caught.value.mend}"


def test_the_limits_on_gzip_and_on_a_request(read, monkeypatch):
    monkeypatch.setattr(records, "LARGEST_FILE", 100)
    with pytest.raises(BadInput, match="unpacks to more"):
        read(gzip.compress(b" " * 101))
    monkeypatch.setattr(reading, "LARGEST_REQUEST", 150)
    with pytest.raises(BadInput, match="with the assets, is larger"):
        read([ITEMS[0] | {"assets": PHOTO}])


def test_fields_rename_columns_of_items_and_gold(read):
    theirs = lines(BARE).replace('"state"', '"text"').replace('"id"', '"uid"')
    found = read(theirs, "UID,Answer\n1,no", id="uid", state="text", expected="answer")
    assert (found[0].id, found[0].state, found[0].expected) == ("1", ITEMS[0]["state"], "no")
    with pytest.raises(BadInput, match=r"no column is named 'stat'\. Did you mean 'state'"):
        read(ITEMS, state="stat")


@pytest.mark.parametrize(
    ("name", "tier"),
    [("hard.jsonl", "hard"), ("Easy-2.csv", "easy"), ("shard.jsonl", None), ("easy_hard", None)],
)
def test_the_name_of_the_file_is_the_tier(read, name, tier):
    assert {one.tier for one in read(ITEMS, name=name)} == {tier}


def test_seal_says_what_it_counted_and_assumed(lab, tmp_path):
    items = [i | {"tier": None, "split": "private", "lang": "de"} for i in make_items(6)]
    items[0]["provenance"] = {"exclude_reason": "ambiguous"}
    (path := tmp_path / "hard.jsonl").write_text(lines(items))
    sealed = lab.run("seal", path, "--pool", "p", "--by", "language", "--field", "language=lang")
    assert (sealed["tiers"], sealed["splits"]) == ({"hard": 6}, {"sealed": 6})
    assert (sealed["breakdowns"], sealed["groups"]) == (["language"], {"language": {"de": 6}})
    assert sealed["excluded"] == 1
    assert sealed["assumed"]["the tier is hard, from the name hard.jsonl"] == 6


def test_no_group_is_named_after_an_item_or_singles_one_out(read):
    families = ["tax"] * 3 + ["rare"] * 2 + ["Own  words"] * 3 + ["x" * 65] * 3 + [None]
    rows = [
        one | {"family": family, "provenance": {"language": "de"}, "serial": n}
        for n, (one, family) in enumerate(zip(make_items(), families, strict=True))
    ]
    rows[5]["state"] = "own words"
    items = read(rows)
    assert groups_of(items, ["provenance.language"]) == [
        (("family", family), ("provenance.language", "de"))
        for family in ["tax"] * 3 + ["(other)"] * 9
    ]
    refusals = {"expected": "secret", "serial": "none of its", "language": "provenance.language"}
    for key, words in refusals.items():
        with pytest.raises(BadInput, match=re.escape(words)):
            checked_breakdowns(items, [key])
