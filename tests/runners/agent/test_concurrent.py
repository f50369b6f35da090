"""A pass with many in flight, over real sockets."""

import json
import os
import socket
import threading
import time
from contextlib import contextmanager
from http.server import HTTPServer, ThreadingHTTPServer

import pytest

from sealrun.protocols.openai.parsing.completions import read_completion
from sealrun.protocols.openai.parsing.parser import ChatParser
from sealrun.runners.agent.common import AgentError
from sealrun.runners.agent.timing.client import EARLY, TIMEOUT, Client, Exchange
from sealrun.runners.agent.timing.concurrent import ConcurrentPass
from sealrun.runners.agent.timing.passes import SerialPass, System
from sealrun.runners.agent.wire import frames
from tests.parts import chat_server


def body(text):
    return json.dumps({"messages": [{"role": "user", "content": text}], "stream": True}).encode()


@contextmanager
def serving(handler=chat_server.Handler, kind=ThreadingHTTPServer):
    with kind(("127.0.0.1", 0), handler) as server:
        server.habits, server.answers = {}, {}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


def opened(port, texts, at_once, timeout_s=30, changes=()):
    client = Client(lambda: socket.create_connection(("127.0.0.1", port), 0.02), port, "")
    rule = {"parser": ChatParser([]).as_settings(), "control": body("say:up").decode()}
    rule |= {"control_shape": {}, "goes_on": False, "scattered": 0, "alone": 0}
    rule |= {"control_was_valid": True, "item_s": 0} | dict(changes)
    system = System(client, lambda: True, "/v1/chat/completions", timeout_s)
    running = SerialPass(system, rule) if at_once == 1 else ConcurrentPass(system, rule, at_once)
    running.start()
    running.enqueue(0, [{"most_tokens": 10**5}] * len(texts), list(map(body, texts)))
    return running


def ask(port, texts, *settings):
    """The exchanges in the order of the requests, the bytes on the link, and the account."""
    running, found, crossed = opened(port, texts, *settings), {}, 0
    while len(found) < len(texts):
        replies, blob = running.collect(len(found))
        bodies, crossed = frames.split(blob, [h.size for h in replies.results]), crossed + len(blob)
        found |= {h.number: Exchange.of(h, b) for h, b in zip(replies.results, bodies, strict=True)}
        assert not replies.stopped
    return [found[number] for number in range(len(texts))], crossed, running.close()


def answers(exchanges):
    return [one.error or read_completion(one.body).answer for one in exchanges]


def test_all_are_in_flight_together_and_each_gets_its_own_reply():
    together = threading.Barrier(40)

    class Handler(chat_server.Handler):
        def do_POST(self):  # noqa: N802
            together.wait(30)
            super().do_POST()

    with serving(Handler) as port:
        exchanges, _, account = ask(port, [f"say:{n}" for n in range(120)], 40)
    assert answers(exchanges) == [str(n) for n in range(120)]
    assert (account.most_at_once, account.started, account.finished) == (40, 120, 120)


@pytest.mark.parametrize("queue", ["connections", "lock", "after-the-headers"])
def test_a_queue_that_outlasts_the_timeout_costs_no_item(queue):
    """A server with one thread keeps its connection alive, and has room for five more."""
    lock, seen = threading.Lock(), []

    class Handler(chat_server.Handler):
        def end_headers(self):
            if queue == "after-the-headers":
                super().end_headers()
            with lock:
                seen.append(time.sleep(0.06))
            if queue != "after-the-headers":
                super().end_headers()

    with serving(Handler, HTTPServer if queue == "connections" else ThreadingHTTPServer) as port:
        exchanges, _, _ = ask(port, [f"say:{n}" for n in range(36)], 30, 1.2)
    assert answers(exchanges) == [str(n) for n in range(36)]
    # A lock is not quite fair, and one that it passes over is asked again.
    assert len(seen) <= (42 if queue != "connections" else 36)


@pytest.mark.slow
def test_a_server_with_one_thread_gets_time_for_the_requests_that_we_gave_up():
    """It stalls once, and then works through its queue for longer than five controls would wait."""
    stalls = [0.7]

    class Server(HTTPServer):
        request_queue_size = 99

        def handle_error(self, *_):
            pass

    class Handler(chat_server.Handler):
        def do_POST(self):  # noqa: N802
            time.sleep(stalls.pop() if stalls else 0.1)
            super().do_POST()

    with serving(Handler, Server) as port:
        exchanges, _, _ = ask(port, [f"say:{n}" for n in range(50)], 50, 0.3, {"item_s": 0.15})
    assert answers(exchanges) == [str(n) for n in range(50)]


def test_a_stream_that_breaks_off_is_no_answer_to_the_control():
    changes = {"goes_on": True, "control": body("!unfinished").decode()}
    with serving() as port:
        running = opened(port, ["!unfinished"] * 9, 1, changes=changes)
        while not running.stopped and running.started < 9:
            running.collect(0)
        assert running.close().finished == 3


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("at_once", [1, 2])
def test_a_fault_of_our_own_is_reported_and_not_waited_out(monkeypatch, at_once):
    monkeypatch.delattr(Client, "message")
    running = opened(0, ["say:a"], at_once)
    with pytest.raises(AgentError, match="the agent failed"):
        [running.collect(0) for _ in range(50)]


def test_an_item_that_hangs_times_out_and_the_others_are_answered():
    with serving() as port:
        exchanges, _, _ = ask(port, ["say:a", "!drips", "say:b", "say:c"], 3, 0.5)
    assert answers(exchanges) == ["a", TIMEOUT, "b", "c"]


def test_long_streams_are_held_and_sent_packed_and_come_out_whole():
    with serving() as port:
        exchanges, crossed, _ = ask(port, ["!long say:x", "!long say:y"], 2)
    assert answers(exchanges) == ["and " * 9000 + "x", "and " * 9000 + "y"]
    assert crossed * 20 < sum(len(one.body) for one in exchanges)
    first = exchanges[0]
    assert first.arrival_ns(read_completion(first.body).first_token_at) < first.latency_ns


def test_a_stream_that_cannot_be_packed_has_a_limit():
    class Handler(chat_server.Handler):
        def end_headers(self):
            super().end_headers()
            self.wfile.write(b"300000\r\n%b\r\n" % os.urandom(3 * 2**20))

    class Quiet(ThreadingHTTPServer):
        def handle_error(self, *_):
            pass

    with serving(Handler, Quiet) as port:
        running = opened(port, ["say:a"], 2)
        while not (heads := running.collect(0)[0].results):
            pass
        running.close()
    assert "2 MiB when compressed" in heads[0].error


def test_what_is_cut_off_at_the_close_has_no_result():
    with serving() as port:
        running = opened(port, ["!drips"] * 5 + ["say:a"] + ["!drips"] * 5, 6)
        while running.started < 7:
            running.collect(0)
        account = running.close()
    assert (account.received, account.started, account.finished) == (11, 7, 1)
    assert [head.number for head in running.collect(0)[0].results] == [5]


def test_an_answer_to_a_request_that_was_not_read_is_no_answer():
    with serving() as port:
        client = Client(
            lambda: socket.create_connection(("127.0.0.1", port)), port, "", lambda _: 1
        )
        system = System(client, lambda: True, "/v1/chat/completions", 30)
        running, heads = ConcurrentPass(system, None, 2).start(), []
        running.enqueue(0, [{}, {}], [body("say:a"), body("say:b")])
        while len(heads) < 2:
            heads += running.collect(len(heads))[0].results
        account = running.close()
    assert ([head.error for head in heads], account.counts["early_replies"]) == ([EARLY] * 2, 2)
