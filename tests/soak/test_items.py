"""Each way in which an item can be mishandled is counted, and a sound run is not."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.lab import SECRET
from tests.soak import items, witness


def line(position, ok=True, **seen):
    reply = {"witness": {"item": position, "in_flight": 2, "times": 1} | seen}
    return {"position": position, "ok": ok, "reply": json.dumps(reply) if ok else None}


def attempt(status, *raw):
    counts = {"total": 3, "failed": sum(not one["ok"] for one in raw)}
    return SimpleNamespace(raw=raw, receipt={"status": status, "items": counts})


@pytest.mark.parametrize(
    ("resumed", "sent", "broken"),
    [
        ([line(3), line(1)], {1, 3}, None),
        ([line(3), line(1)], {1, 2, 3}, 0),
        ([line(3), line(1, times=2)], {1, 3}, 0),
        ([line(3), line(1), line(1)], {1, 3}, 0),
        ([line(3), line(1)], {3}, 1),
        ([line(3)], {1, 3}, 1),
        ([line(3, item=1), line(1, item=3)], {1, 3}, 2),
        ([line(3), line(1, in_flight=3)], {1, 3}, 3),
        ([line(3), line(1, ok=False)], {1, 3}, 4),
    ],
)
def test_each_broken_promise_is_counted(resumed, sent, broken):
    attempts = [attempt("interrupted", line(2)), attempt("complete", *resumed)]
    found = items.findings(attempts, [{1, 2}, sent], 2, own_failures=set())
    expected = [] if broken is None else [items.BROKEN[broken]]
    assert [name for name in items.BROKEN if found[name]] == expected


def test_the_witness_counts_what_is_in_flight_and_what_comes_again():
    together = threading.Barrier(3)
    server = witness.Witness(lambda _: (together.wait(30), {}), "out of order", 1)
    with ThreadPoolExecutor(3) as clients:
        replies = clients.map(server, (f"{SECRET} {n} ".encode() for n in (7, 8, 7)))
        seen = [reply["witness"] for _, reply in replies]
    assert sorted(one["in_flight"] for one in seen) == [1, 2, 3]
    assert sorted((one["item"], one["times"]) for one in seen) == [(7, 1), (7, 2), (8, 1)]
