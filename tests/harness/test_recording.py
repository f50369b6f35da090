"""Which reply a query gets, and what the relay makes of it."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from sealrun.manifests.evidence.results import ItemResult, StoredQuery
from sealrun.orchestrator.contracts.recording import Recording, Served
from sealrun.protocols.openai.relayed import CHAT
from sealrun.tasks.harness.inside.messages import ITEM_HEADER, REPEAT_HEADER
from sealrun.tasks.harness.relay import query_of, relay
from tests.lab import wait_for


def query(text="Hello", item="1", repeat="1", tool=None, party="system"):
    messages = [{"role": "user", "content": text}]
    messages += [{"role": "tool", "content": tool}] if tool else []
    headers = {ITEM_HEADER: item, REPEAT_HEADER: repeat}
    return query_of(party, CHAT, headers, {"messages": messages})


def result(position, asked, reply, status=200):
    keys = StoredQuery(party=asked.party, key=asked.key, loose_key=asked.loose_key, tokens=(1, 1))
    outcome = "answered" if status == 200 else "failed"
    return ItemResult(
        position=position,
        task_id=asked.item,
        ok=status == 200,
        outcome=outcome,
        error=None,
        status_code=status,
        request_bytes=1,
        reply=reply,
        query=keys,
    )


class Played:
    def __init__(self, *results):
        self.new = []
        self.recording = Recording(results, lambda query, reply: self.new.append(reply))

    def reply(self, asked):
        found = self.recording.reply_to(asked)
        return found.result().body.decode() if found.done() else None


def test_equal_queries_get_their_replies_once_each_in_the_order_of_asking():
    played = Played(result(7, query(), "second"), result(3, query(), "first"))
    assert [played.reply(query()) for _ in range(3)] == ["first", "second", None]
    assert (len(played.new), played.recording.unused) == (1, 0)


@pytest.mark.parametrize(
    "other", [query("Hello!"), query(item="2"), query(repeat="2"), query(party="judge")]
)
def test_a_reply_goes_to_no_other_text_item_epoch_or_party(other):
    played = Played(result(1, query(), "yes"))
    assert (played.reply(other), played.recording.unused) == (None, 1)


def test_what_a_tool_printed_may_differ_but_an_exact_match_comes_first():
    played = Played(result(1, query(tool="pid 5"), "five"), result(2, query(tool="pid 6"), "six"))
    assert [played.reply(query(tool=said)) for said in ("pid 6", "pid 9")] == ["six", "five"]


def test_without_an_id_a_tools_output_may_be_all_that_tells_two_items_apart():
    played = Played(result(1, query(item="", tool="red"), "It is red."))
    assert played.reply(query(item="", tool="blue")) is None


def test_a_failure_is_the_reply_to_every_retry_live_and_in_a_replay():
    live = Played()
    assert live.reply(query()) is None
    live.new[0].set_result(Served(500, b"no", is_answer=False))
    for played in (live, Played(result(1, query(), "no", 500))):
        assert [played.reply(query()) for _ in range(3)] == ["no"] * 3
        assert played.recording.has_given_a_failure
    assert len(live.new) == 1


@contextmanager
def relayed():
    played = Played()
    with socket.create_server(("127.0.0.1", 0)) as port, relay(port, played.recording):
        url = f"http://127.0.0.1:{port.getsockname()[1]}"
        with httpx.Client(base_url=url, trust_env=False) as client:
            yield played, client


def test_a_harness_that_gives_up_waiting_gets_the_first_answer_at_its_next_try():
    with relayed() as (played, client):
        with pytest.raises(httpx.ReadTimeout):
            client.post(CHAT, json={"messages": []}, timeout=0.2)
        wait_for(lambda: played.recording.unused, "the relay to see it go")
        played.new[0].set_result(Served(200, b'{"first": 1}'))
        assert client.post(CHAT, json={"messages": []}).json() == {"first": 1}
        assert len(played.new) == 1


@pytest.mark.parametrize(
    ("streams", "served", "status", "kind"),
    [
        (False, Served(200, b"{}"), 200, "application/json"),
        (True, Served(200, b"data: [DONE]\n\n"), 200, "text/event-stream"),
        (True, Served(400, b'{"error": "long"}', is_answer=False), 400, "application/json"),
        (True, Served(200, b"data: half", is_answer=False), 502, "application/json"),
        (False, Served(None, b"timeout", is_answer=False), 502, "application/json"),
    ],
)
def test_a_reply_passes_as_it_came_unless_it_is_broken(streams, served, status, kind):
    with relayed() as (played, client), ThreadPoolExecutor() as thread:
        asked = thread.submit(client.post, CHAT, json={"messages": [], "stream": streams})
        wait_for(lambda: played.new, "the query")[0].set_result(served)
        reply = asked.result()
    assert (reply.status_code, reply.headers["Content-Type"].split(";")[0]) == (status, kind)
    assert (reply.content == served.body) == (status != 502)


@pytest.mark.parametrize(
    ("route", "body", "status"),
    [
        ("/v1/responses", "{}", 404),
        ("/judge/v1/completions", "{}", 404),
        (CHAT, "{", 400),
        (CHAT, "[1]", 400),
        (CHAT, json.dumps({"messages": ["x" * 2**24]}), 413),
    ],
    ids=lambda value: str(value)[:24],
)
def test_the_relay_passes_nothing_else(route, body, status):
    with relayed() as (played, client):
        reply = client.post(route, content=body)
    assert (reply.status_code, played.new) == (status, [])
    assert reply.json()["error"]["message"].startswith("sealrun: ")
