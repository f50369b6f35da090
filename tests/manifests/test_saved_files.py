"""Every kind of file that a user writes, as editors save it and as people mistype it."""

import json
import os
import re
from pathlib import Path

import pytest

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs import item_files
from sealrun.manifests.inputs.locks import Lock
from sealrun.manifests.inputs.model_manifest import ModelManifest
from sealrun.manifests.inputs.prices import PriceTable
from sealrun.manifests.inputs.settings import Settings
from sealrun.manifests.io import records, trees
from sealrun.manifests.io.files import MIB, read_bytes
from sealrun.manifests.io.parsing import load_json, load_toml
from sealrun.orchestrator.commands.pin_from import read_listing
from sealrun.orchestrator.commands.seal import _listed_ids
from sealrun.orchestrator.rows import read_row
from sealrun.tasks.jevbench.profile import JevBenchProfile
from tests.lab import CHECKOUT, Lab, make_items
from tests.parts.needs import need_program
from tests.pools import read_items

DEMO = CHECKOUT / "manifests" / "bundled" / "rows" / "demo"
ITEMS = make_items(3, {1: "caf\u00e9 \u2028 \x85 line"})
ROW = '[serve]\ncommand = ["a"]\nport = 8000\n'


def lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def beside(path, rows):
    (other := path.with_name("other.jsonl")).write_text(lines(rows))
    return other


def read_gold(path):
    return read_items([beside(path, [item | {"expected": None} for item in ITEMS])], [path])


KINDS = {
    "items": (lines(ITEMS), lambda path: [item.line() for item in read_items([path])]),
    "gold": (lines({"id": i["id"], "expected": i["expected"]} for i in ITEMS), read_gold),
    "ids": ("zq-id-1\nzq-id-3\n", lambda p: _listed_ids(p, read_items([beside(p, ITEMS)]))),
    "row": ('title = "\u00e9\u2028"\n' + ROW, read_row),
    "manifest": (
        (DEMO / "MODEL_MANIFEST.json").read_text(),
        lambda path: load_json(path, ModelManifest, hint="-"),
    ),
    "lock": ((DEMO / "requirements.lock").read_text(), lambda path: Lock.load(path).text),
    "prices": (PriceTable.bundled_file().read_text(), PriceTable.load),
    "profile": (JevBenchProfile.bundled_file().read_text(), JevBenchProfile.load),
    "settings": (
        'id = "0123abcd"\n[budget]\ntotal_usd = 2.5\n',
        lambda path: load_toml(path, Settings, hint="-"),
    ),
    "listing": (f"{'a' * 64}  \u00e9 1\n{'b' * 64}  b\n", lambda path: read_listing(path).hashes),
}
SAVED = {
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \t\n"),
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "no last newline": lambda text: text.rstrip("\n"),
}


@pytest.fixture
def read(tmp_path):
    def read(kind, content):
        path = tmp_path / "m\u00e8s fichiers"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return KINDS[kind][1](path)

    return read


@pytest.mark.parametrize("kind", KINDS)
def test_however_a_file_is_saved_it_reads_the_same(read, kind):
    text = KINDS[kind][0]
    found = {way: read(kind, save(text)) for way, save in SAVED.items()}
    assert found == dict.fromkeys(SAVED, read(kind, text))


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"settings"}))
def test_a_failed_export_is_not_taken_for_an_empty_list(read, kind):
    with pytest.raises(BadInput, match=r"fichiers.*(no \w|empty|missing)"):
        read(kind, "\n")


def choice(options, expected):
    question = {"type": "choice", "instructions": "?", "criteria": dict.fromkeys(options)}
    return lines([{"id": 7, "state": "", "question": question, "labels": options} | expected])


@pytest.mark.parametrize(
    ("options", "gold", "label"),
    [
        (["no", "yes"], "Yes ", "yes"),
        (["No", "Yes"], True, "Yes"),
        (["true", "false"], False, "false"),
        (["1", "2"], 2, "2"),
        (["a", "A"], "A", "A"),
        (["caf\u00e9", "tea"], "cafe\u0301", "caf\u00e9"),
    ],
)
def test_gold_that_can_mean_one_option_is_taken(read, options, gold, label):
    (line,) = read("items", choice(options, {"expected": gold}))
    assert (json.loads(line)["id"], json.loads(line)["expected"]) == ("7", label)


ONE = lines(ITEMS[:1])
LOCKED = f" --hash=sha256:{'0' * 64}"
MISTAKES = [
    ("items", choice(["Yes", "YES"], {"expected": "yes"}), "could mean 'Yes' or 'YES'"),
    ("items", choice(["true", "yes"], {"expected": True}), "could mean 'true' or 'yes'"),
    ("items", ONE.replace('"tier"', '"teir"'), "Did you mean 'tier'?"),
    ("items", ONE.replace('"id"', '"ID"'), "Did you mean 'id'?"),
    ("items", ONE.replace("noul", "Noul"), "Did you mean 'noul'?"),
    ("items", json.dumps({"data": ITEMS, "more": ITEMS}), "If 'data' holds the items"),
    (
        "items",
        f"```json\n{ONE}```",
        "line 1, column 1: is not valid JSON: Expecting value; found a M",
    ),
    ("items", f"{ONE}// note", "found a comment"),
    ("items", ONE.replace('"yes"}', '"yes",}'), "a comma before a closing bracket"),
    ("items", repr(ITEMS[0]), "found a single quote"),
    ("items", ONE.replace('"yes"}', "True}"), "as Python prints it"),
    ("items", ONE[:-2] + "\n" + ONE, "(the value starts on line 1)"),
    ("items", ONE[:12] + "\n" + ONE, "a string is not closed"),
    ("items", ONE.encode("utf-16")[:-1], "is not UTF-16-LE text"),
    ("items", b"\xef\xbb\xbf\n\n\xe9", "line 3: is not UTF-8 text"),
    ("items", '{"state": [1e999]}', "reads as infinity"),
    ("items", '{"state": ' + "9" * 1001 + "}", "over 1,000 digits"),
    ("items", '{"state": ' + "[" * 64 + "]" * 64 + "}", "over 64 levels"),
    ("gold", '{"id": "zq-id-1", "expcted": "no"}', "Did you mean 'expected'?"),
    ("gold", '{"id": "zq-id-1", "Answer": "no"}', "goes under 'expected'"),
    ("row", "pool = \u201cdemo\u201d", "column 8: is not valid TOML: Invalid value; found U+201C"),
    ("row", "pool =\u00a0'demo'", "NO-BREAK SPACE"),
    ("row", 'version = "1"\n' + ROW, "version: must be the number 1"),
    ("row", ROW.replace("8000", '"8000"'), "line 3: serve.port: should be a valid integer; write"),
    ("row", ROW.replace('["a"]', '"a b"'), 'such as ["one", "two"]'),
    ("row", ROW + "env = { A = 1 }", "serve.env.A: should be a valid string; put it in quotes"),
    ("row", ROW + '[weights]\nname = "a"', "as [[weights]]"),
    ("row", ROW + f'[limits]\nmemory = "{"9" * 400}G"', "must be a size"),
    ("row", ROW.replace("8000", "9" * 5000), "a number is too long"),
    ("row", "a" + ".a" * 10**6 + " = 1", "over 64 levels"),
    ("row", "a = " + "[" * 10**5, "over 64 levels"),
    ("row", ROW + "[[probes]]\nstate = " + "[" * 70 + "]" * 70, "over 64 levels"),
    ("row", "#" * (4 * MIB + 1), "larger than 4 MiB"),
    ("settings", "[budgte]", "Did you mean 'budget'?"),
    ("settings", '[budget]\ntotal_usd = "1e-999999999"', "must be an amount"),
    ("prices", 'name = " "', "must not be blank"),
    ("manifest", '{"snapshost": []}', "Did you mean 'snapshots'?"),
    ("lock", f'\na==1 ; os_name ~= "x"{LOCKED}', "line 2: its condition"),
    ("lock", f"a==1 ; {'(' * 10**4}{LOCKED}", "line 1: is not `name==version"),
]


@pytest.mark.parametrize(("kind", "content", "words"), MISTAKES, ids=range(len(MISTAKES)))
def test_a_mistake_is_named(read, kind, content, words):
    with pytest.raises(BadInput, match=re.escape(words)) as caught:
        read(kind, content)
    assert "fichiers" in caught.value.place
    assert caught.value.mend


def test_a_long_value_does_not_flood_the_message(read):
    with pytest.raises(BadInput, match="is not a usable name") as caught:
        read("row", f'pool = "{"x" * 10**5}"\n{"y" * 10**5} = 1\n{ROW}')
    assert len(str(caught.value)) < 1000


def test_prose_with_many_full_stops_is_no_dotted_key(read):
    assert read("row", f'title = "{"Hi. " * 500}"\n{ROW}').title == "Hi. " * 500


def test_a_file_is_refused_by_its_size_and_a_stream_as_it_arrives(tmp_path):
    (huge := tmp_path / "huge").touch()
    os.truncate(huge, 1024 * MIB + 1)
    with pytest.raises(BadInput, match="larger than 1,024 MiB"):
        read_items([huge])
    with pytest.raises(BadInput, match="larger than 2 MiB"):
        read_bytes(Path("/dev/zero"), most=2 * MIB)
    os.truncate(huge, 2 * MIB)
    assert len(read_bytes(huge, most=2 * MIB)) == 2 * MIB


@pytest.mark.parametrize(
    ("limit", "fits", "words"),
    [
        ("MOST_ITEMS", 3, "line 3: is past the 2 items"),
        ("LONGEST_ITEM", max(map(len, lines(ITEMS).split("\n"))), "one item is longer than"),
    ],
)
def test_the_limits_on_items_are_exact(read, monkeypatch, limit, fits, words):
    module = item_files if limit == "MOST_ITEMS" else records
    monkeypatch.setattr(module, limit, fits)
    assert len(read("items", lines(ITEMS))) == 3
    monkeypatch.setattr(module, limit, fits - 1)
    with pytest.raises(BadInput, match=words):
        read("items", lines(ITEMS))


def test_a_folder_that_is_too_full_too_deep_or_a_loop_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(trees, "MOST_FILES", 2)
    for name in "abc":
        (tmp_path / name).touch()
    assert list(trees.list_folder(tmp_path, exclude=["b"])) == ["a", "c"]
    with pytest.raises(BadInput, match="holds over 2 files"):
        trees.list_folder(tmp_path)
    tmp_path.joinpath(*"d" * 66).mkdir(parents=True)
    with pytest.raises(BadInput, match="over 64 folders deep"):
        trees.list_folder(tmp_path / "d")
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(BadInput, match="cannot be read as a folder"):
        trees.list_folder(tmp_path / "loop")


AWKWARD = [
    '" \u2028 \u2029 \x85 \ufeff \u00a0 e\u0301 \u00e9 \U0001f469\u200d\U0001f527 \u202e "',
    r'"\r\n \r \u0000 \u001b[31m \" \\ \\ud800 \t"',
    r'"half of an emoji: \ud83d"',
    '{"z":19.90,"a":[1e3,-0,1E-400,0.1000000000000000000001,123456789012345678901234567890]}',
    '{"b":{"2":null,"1":true},"a":{},"":[]}',
    "[" * 63 + "]" * 63,
    '""',
]


def test_awkward_text_reaches_the_system_byte_for_byte(tmp_path):
    need_program("bwrap")
    lab = Lab(tmp_path / "M\u00e8s donn\u00e9es (2)" / "work 'space'")
    question = '{"type":"choice","instructions":" ? ","criteria":{"z":1.50,"\u00e4":null,"a":""}}'
    rest = f'"question": {question}, "labels": ["a", "z", "\u00e4"]'
    items = [f'{{"id": {n}, "state": {state}, {rest}}}' for n, state in enumerate(AWKWARD)]
    (path := lab.root.parent / "\u00e9t\u00e9 1.json").write_bytes(
        ("[\r\n" + ",\r\n".join(items) + "]").encode("utf-16")
    )
    key = lab.workspace.pool_key
    key.write_bytes(key.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    lab.run("seal", path, "--pool", "awkward")
    weights = lab.row(pool="awkward", weights=True) / "weights"
    (weights / "mod\u00e8le 1.bin").write_text("x")
    try:
        ran = lab.run("measure", "toy")
    finally:
        lab.clean_up()
    sent = [
        f'{{"model":"default","state":{state},"questions":{{"decision":{question}}}}}'.encode()
        for state in AWKWARD
    ]
    seen = [line for line in ran.attempt.out("seen.jsonl").split(b"\n") if b'" ? "' in line]
    assert seen[: len(sent)] == sent
    assert ran["items"]["answered"] == len(sent)
    assert lab.run("verify", ran.attempt.path)["verified"]
