"""A pool of long items is held once, and as bytes."""

import csv
import gc
import gzip
import io
import json
import resource
import threading
import tracemalloc
from contextlib import contextmanager

import pytest

from sealrun.cli import terminal
from sealrun.manifests import progress
from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs import item_format, items
from sealrun.manifests.inputs.items import Items
from sealrun.manifests.io import files, records
from sealrun.manifests.io.digests import sha256
from sealrun.orchestrator.commands.seal import seal
from sealrun.orchestrator.pools import Source, open_pool
from sealrun.runners.client import requests
from sealrun.runners.client.result_writer import ResultWriter
from tests.lab import Lab, make_items
from tests.pools import read_items

COUNT, SIZE = 60, 100_000
TEXT = "\N{PACKAGE}" + "x" * SIZE
KINDS = {
    "text": make_items(COUNT, text=TEXT),
    "chat": [{"input": f"{TEXT} {n}", "target": "a"} for n in range(COUNT)],
}


@pytest.fixture
def office(tmp_path):
    return Lab(tmp_path / "workspace")


@contextmanager
def within(most_bytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < most_bytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", KINDS)
def test_opening_a_pool_twice_and_using_every_item_takes_one_copy(office, kind):
    pinned = office.seal(KINDS[kind])["sha256"]
    pool = office.workspace.pool("secret")
    with within(1.6 * COUNT * SIZE):
        opened, again = open_pool(office.workspace, pool), open_pool(office.workspace, pool)
        assert sum(item.size for item in again) > COUNT * SIZE
    assert sha256(b"".join(item.line() for item in opened)) == pinned
    assert [item.id for item in opened[2:4]] == opened.ids[2:4]


def as_csv(records):
    text = io.StringIO()
    table = csv.DictWriter(text, records[0])
    table.writeheader()
    for record in records:
        table.writerow({k: v if isinstance(v, str) else json.dumps(v) for k, v in record.items()})
    return text.getvalue().encode()


SAVED = {
    "lines": lambda records: "\n".join(json.dumps(r, ensure_ascii=False) for r in records).encode(),
    "array": lambda records: json.dumps(records, ensure_ascii=False).encode(),
    "csv": as_csv,
    "gzip": lambda records: gzip.compress(as_csv(records)),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("kind", KINDS)
def test_sealing_holds_the_items_once(office, tmp_path, monkeypatch, kind, saved):
    for module in (files, records):
        monkeypatch.setattr(module, "MIB", 2**16)
    (path := tmp_path / "items").write_bytes(SAVED[saved](KINDS[kind]))
    with within(1.9 * COUNT * SIZE):
        assert seal(office.workspace, Source([path]), "long")["items"] == COUNT


def test_reading_a_file_holds_it_once(tmp_path):
    (path := tmp_path / "large").write_bytes(bytes(20 * files.MIB))
    with within(30 * files.MIB):
        assert len(files.read_bytes(path)) == 20 * files.MIB


def outcome(path):
    try:
        return list(records.read_records(path, [])[0])
    except BadInput as error:
        return str(error)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('{"a": "é\N{PACKAGE}"}\r\n\r\n{"b": [true, 1.50]}\r\n', "line 3"),
        ('[\n {"a": 1},\n {"b": null}\n]\n\n\n\n\n\n\n\n', "line 3"),
        ('[{"a": 1}, {"a": 2}, {"a": 3}, {"a": tru}]', "line 1, column 38"),
        ('{"a": 1}\n{"a": 2} {"a": 3} {"b":\n  nul}\n', "line 3, column 3"),
        ('{"a": 1}\n{"a": 2} {"a": 3} {"b": "cut\n', "line 2, column 25"),
        ('[{"a": 1},\n {"a": 2}\n\n', "line 2: is not valid JSON: it starts as an array"),
        ('[{"a": 1},\n {"a": 2},\n {"a', "line 3: is not valid JSON: it starts as an array"),
        ('[{"a": 1}]\n\n\n\n\n\n\n[{"a": 2}]', "line 1, column 10"),
        ('{"a": 1}\n{"a": 2}\n{"a": "\udcff"}', "line 3: is not UTF-8"),
        ('{"a": 1}\n{"a": "%s"}' % ("x" * 20_000), "line 2: one item is longer"),
        ('{"a": 1}\n{"a": [%s]}' % ("true," * 4_000), "line 2: one item is longer"),
    ],
    ids=range(11),
)
def test_it_does_not_matter_where_a_block_ends(tmp_path, monkeypatch, content, expected):
    monkeypatch.setattr(records, "LONGEST_ITEM", 100)
    (path := tmp_path / "items").write_bytes(content.encode(errors="surrogateescape"))
    whole = outcome(path)
    assert expected in str(whole)
    for size in range(4, 30):
        monkeypatch.setattr(files, "MIB", size)
        assert outcome(path) == whole


def test_a_pool_that_is_open_already_still_needs_its_key_and_its_file(office, tmp_path):
    office.seal()
    pool = office.workspace.pool("secret")
    held = open_pool(office.workspace, pool)
    with pytest.raises(BadInput, match="is not the key"):
        open_pool(Lab(tmp_path / "other").workspace, pool)
    (sealed := pool.folder / "items.jsonl.age").write_bytes(sealed.read_bytes()[:-1])
    with pytest.raises(BadInput, match="cut short or damaged"):
        open_pool(office.workspace, pool)
    assert len(held) == 12


@pytest.mark.parametrize(
    "content",
    [
        '{"id": 1, "state": {"a": 19.90, "b": "\\ud83d"}, "question": QUESTION}',
        'id,state,question.type,question.instructions\n1,"{""a"": 1e3}",noul,Is?\n2,b,noul,Is?',
        'input,target\n"[{""role"": ""user"", ""content"": ""a""}]",b\nc,d',
    ],
)
def test_an_item_is_the_same_when_it_is_held_as_bytes(tmp_path, monkeypatch, content):
    question = json.dumps({"type": "noul", "instructions": "Is it?"})
    (path := tmp_path / "items").write_text(content.replace("QUESTION", question))
    parsed = [(item.line(), item.content()) for item in read_items([path])]
    for module in (item_format, items):
        monkeypatch.setattr(module, "HELD_AS_BYTES_OVER", 0)
    assert [(item.line(), item.content()) for item in read_items([path])] == parsed


def test_requests_are_made_as_they_are_needed_and_hashed_in_order(monkeypatch):
    monkeypatch.setattr(requests, "_MOST_BYTES_KEPT", 3 * SIZE)
    made = requests.MadeOnDemand(range(COUNT), lambda n: requests.Request(bytes([n]) * SIZE, {}))
    writer = ResultWriter(None, [], made, [])
    with within(8 * SIZE):
        hashes = {count: writer.sha256_of_first(count) for count in (7, COUNT, 0, 3)}
    for count, digest in hashes.items():
        assert digest == sha256(b"".join(bytes([n]) * SIZE + b"\n" for n in range(count)))


@pytest.mark.slow
def test_long_work_says_how_far_it_is(lab, monkeypatch):
    lab.row()
    assert "parsing replies" not in lab.run("measure", "toy").stderr
    monkeypatch.setattr(progress, "_COUNT_EVERY_S", 0)
    monkeypatch.setattr(terminal, "_COUNT_EVERY_S", 0)
    before, _, scoring = lab.run("measure", "toy", "--again", "test").stderr.partition("] score\n")
    assert "  opening the pool: 11 of 12\n" in before
    assert "  parsing replies: 11 of 12\n" in scoring


def test_the_items_leave_memory_with_the_attempt_and_wait_for_no_collection(lab):
    def held():
        return sum(type(one) is Items for one in gc.get_objects())

    lab.row()
    gc.collect()
    gc.disable()
    try:
        before = held()
        assert lab.run("measure", "toy")["score"]
        assert held() == before
    finally:
        gc.enable()


def test_a_write_that_fails_leaves_no_pool_and_no_thread(office, tmp_path):
    (path := tmp_path / "items").write_bytes(SAVED["lines"](KINDS["text"]))
    workspace, threads = office.workspace, set(threading.enumerate())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (SIZE, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as caught:
            seal(workspace, Source([path]), "long")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    # The error is still held, as an uncaught one is while Python waits for its threads.
    assert set(threading.enumerate()) <= threads, caught
    assert not list(workspace.pools.glob("long/*"))
