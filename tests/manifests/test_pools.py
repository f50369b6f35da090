"""Sealing items, and opening them again."""

import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sealrun.manifests.io.digests import sha256
from sealrun.protocols.systemone.prompts import Decision
from tests.lab import SECRET, Lab, make_items
from tests.parts.needs import need_program
from tests.pools import read_items

ITEMS = make_items(6, {1: "caf\u00e9 \u2028 line"})


def lines(items=ITEMS):
    return "".join(json.dumps(item, ensure_ascii=False) + "\n" for item in items)


def changed(position, **changes):
    return lines([item | changes if n == position else item for n, item in enumerate(ITEMS, 1)])


def seal(lab, content, name, *more, expect=0):
    path = lab.root.parent / f"{name} \u00e9.jsonl"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return lab.run("seal", path, *more, "--pool", name, expect=expect)


def test_the_age_command_opens_a_pool_and_the_record_shows_no_item(lab):
    record = lab.seal()
    folder = lab.root / "pools" / "secret"
    command = [need_program("age"), "-d", "-i", lab.workspace.pool_key, folder / "items.jsonl.age"]
    plaintext = subprocess.check_output(command)
    assert sha256(plaintext) == record["sha256"]
    assert [json.loads(line) for line in plaintext.splitlines()] == make_items()
    assert not any(b"zq-" in path.read_bytes() for path in folder.iterdir())


@pytest.mark.parametrize(
    "saved",
    [
        lines().encode("utf-8-sig"),
        lines().encode("utf-16"),
        lines().replace("\n", "\r\n"),
        "\n\n" + lines().replace("\n", "\n  \n").rstrip(),
        json.dumps(ITEMS, indent=2),
        lines().replace('"id"', '"task_id"').replace('"open"', '"public"'),
        changed(1, expected="Yes"),
        changed(1, expected=True),
        changed(2, expected="1", labels=[0, 1, 2]),
    ],
)
def test_files_as_people_save_them_give_the_same_pool(lab, saved):
    assert seal(lab, saved, "saved")["sha256"] == seal(lab, lines(), "clean")["sha256"]


@pytest.mark.parametrize("flag", [[], ["--gold"]])
def test_gold_can_come_in_a_second_file(lab, tmp_path, flag):
    gold = tmp_path / "gold.jsonl"
    gold.write_text(
        lines([{"id": item["id"], "expected": item["expected"]} for item in ITEMS[::-1]])
    )
    bare = lines([{k: v for k, v in item.items() if k != "expected"} for item in ITEMS])
    assert seal(lab, bare, "joined", *flag, gold)["sha256"] == seal(lab, lines(), "clean")["sha256"]
    assert seal(lab, bare, "bare")["with_gold"] == 0


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (changed(4, id="zq-id-2"), "line 4: the id 'zq-id-2' is already used at"),
        (lines()[:-30], "line 6"),
        ("", "holds no items"),
        ("1\n", "line 1: an item must be a JSON object"),
        (lines().encode().replace("\u00e9".encode(), b"\xe9"), "line 1: is not UTF-8"),
        (changed(3, state={"Label": "a"}), "line 3: state: the key 'Label' could show"),
        (changed(3, state=3), "must be a string, an object or an array"),
        (changed(3, expected="q"), "expected is 'q'"),
        (changed(3, labels=["a", "b"]), "labels must be those of the question"),
        (changed(3, tier="medium"), "tier: should be 'easy'"),
        (changed(2, question={"type": "score", "instructions": "", "criteria": ["a"]}), "2 to 10"),
        (lines().replace('"expected"', '"expceted"'), "Did you mean 'expected'?"),
        (lines().replace('"tier": "easy"', '"id": "twice"'), "stands twice"),
        (changed(2, state=[float("nan")]), "NaN is not a JSON value"),
        (changed(2, group="HALF").replace("HALF", "\\ud800"), "surrogate"),
        (changed(2, state="DEEP").replace('"DEEP"', "[" * 10**5), "nested too deeply"),
        (lines() + '{"id": "other", "expected": "a"}', "no item has the id 'other'"),
        (lines() + '{"id": "zq-id-3", "expected": "z"}', "differs from the one at"),
    ],
    ids=range(18),
)
def test_bad_items_are_refused_with_their_place(lab, content, words):
    assert words in seal(lab, content, "bad", expect=2).stderr
    assert not (lab.root / "pools" / "bad").exists()


def test_a_sealed_pool_never_changes(lab):
    assert lab.seal()["sha256"] == lab.seal()["sha256"]
    assert "another name" in seal(lab, lines(), "secret", expect=2).stderr


@pytest.mark.parametrize("damage", ["cut short", "wrong key", "no key", "swapped"])
def test_a_pool_that_does_not_open_stops_everything(lab, tmp_path, crossed, damage):
    lab.row()
    sealed, key = lab.root / "pools" / "secret" / "items.jsonl.age", lab.workspace.pool_key
    if damage == "cut short":
        sealed.write_bytes(sealed.read_bytes()[:-20])
    elif damage == "swapped":
        sealed.write_bytes((lab.root / "pools" / "demo" / "items.jsonl.age").read_bytes())
    elif damage == "wrong key":
        key.write_bytes(Lab(tmp_path / "other").workspace.pool_key.read_bytes())
    else:
        key.unlink()
    ran = lab.run("measure", "toy", expect=2)
    assert ran["error"]["place"] == str(key if "key" in damage else sealed)
    assert SECRET not in ran.text
    assert (crossed, list((lab.root / "runs").iterdir())) == (b"", [])


TEXT = st.text(st.characters(codec="utf-8"))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@given(state=TEXT | st.lists(VALUES), options=st.lists(TEXT, min_size=2, max_size=5, unique=True))
def test_any_text_and_its_key_order_reach_the_request(tmp_path_factory, state, options):
    question = {"type": "choice", "instructions": "?", "criteria": dict.fromkeys(options)}
    path = tmp_path_factory.getbasetemp() / "any.jsonl"
    path.write_text(lines([{"id": 1, "state": state, "question": question, "labels": options}]))
    (item,) = read_items([path])
    request = json.loads(Decision(item.state, item.question).body("m"))
    assert json.dumps(request["state"]) == json.dumps(state)
    assert list(request["questions"]["decision"]["criteria"]) == options
