"""The smoke and time gates for a harness's requests, against the scripted server."""

import base64
import http.client
import json
import threading
import time
from contextlib import contextmanager, suppress
from functools import reduce
from operator import getitem
from types import SimpleNamespace

import pytest

from sealrun.manifests.inputs.pools import SizeBucket
from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.contracts.protocol import Sample
from sealrun.orchestrator.gates.timing import project
from sealrun.orchestrator.plan.system import rules_of
from sealrun.orchestrator.prompting import smoke_check_names
from sealrun.protocols.openai.relayed import COMPLETIONS, RelayedChat, synthetic
from sealrun.protocols.openai.relayed.features import FEATURES
from sealrun.protocols.openai.relayed.readable import lack_of
from sealrun.runners.agent.timing.client import Exchange
from tests.harness import program
from tests.harness.rows import watched_row
from tests.harness.test_relayed import HELLO, IMAGE, MARK, RICH, SCORED, SERVE, protocol_for, whole
from tests.parts import chat_server

TOOLS = HELLO | {"tools": RICH["tools"]}
FORCED = TOOLS | {"tool_choice": "required"}
SEES = {"messages": [{"role": "user", "content": [IMAGE, IMAGE]}]}
STREAMS = HELLO | {"stream": True}
GENERATES = {"prompt": [[5, 6]], "max_tokens": 200, "stop": [MARK]}
JSON = HELLO | {"response_format": {"type": "json_object"}}
LOGPROBS = HELLO | {"logprobs": True, "top_logprobs": 2}


@contextmanager
def asking(path, *habits, change=None):
    """`change` may alter each reply."""
    server = chat_server.serve(0, dict(habit.partition("=")[::2] for habit in habits), {})
    threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()

    def one(request):
        ask.sent.append(json.loads(request.body))
        connection, start = http.client.HTTPConnection(*server.server_address), time.monotonic_ns()
        connection.request("POST", path, request.body)
        reply = connection.getresponse()
        body = reply.read()
        connection.close()
        if change and reply.status == 200:
            change(parsed := json.loads(body))
            body = json.dumps(parsed).encode()
        return Exchange(reply.status, body, time.monotonic_ns() - start)

    def ask(requests):
        return [one(request) for request in requests]

    ask.sent = []
    try:
        yield ask
    finally:
        server.shutdown()
        server.server_close()


def failed(protocol, *habits, **how):
    with asking(protocol.path, *habits, **how) as ask:
        checks = protocol.gates.smoke_checks(ask, None)
    assert {check.name for check in checks} <= set(protocol.gates.smoke_rules())
    assert all(check.passed or check.mend for check in checks)
    return [check.name for check in checks if not check.passed]


@pytest.mark.parametrize(
    ("body", "has"),
    [
        (HELLO, "chat"),
        (STREAMS, "chat,stream"),
        (TOOLS, "chat,tools,tool_results"),
        (SEES, "chat,images"),
        (RICH, "chat,tools,tool_results,tool_choice,images,n,logprobs,response_format"),
        (RICH | STREAMS, "chat,stream,tools,tool_results,tool_choice,n,logprobs,response_format"),
        (SCORED, "completions,echo,logprobs,token_ids"),
        (SCORED | {"prompt": [[1], [2]]}, "completions,echo,logprobs,token_ids"),
        (SCORED | {"prompt": "text"}, "completions,echo,logprobs"),
        (GENERATES, "completions,token_ids"),
    ],
)
def test_a_server_with_only_what_the_task_needs_passes_every_gate(body, has):
    protocol = protocol_for(body, size=2000)
    refuses = "refuses=" + ",".join(set(chat_server.FEATURES) - set(has.split(",")))
    assert failed(protocol, refuses) == []
    gates = protocol.gates
    timed = gates.timed_requests(protocol.pool.sizes[0], 500, 4)
    loads = [one.request for one in gates.load_requests(500, 2)]
    with asking(protocol.path, refuses) as ask:
        assert all(check.passed for check in gates.probe(ask, None))
        exchanges = ask([*timed, *loads, *gates.warm_up(), gates.synthetic("Ticket")])
    assert {exchange.status for exchange in exchanges} == {200}


@pytest.mark.parametrize(
    ("body", "habit", "check"),
    [
        (HELLO, "refuses=chat", "answers-chat"),
        (SCORED, "refuses=completions", "answers-completions"),
        (STREAMS, "ignores=stream", "streams-events"),
        (TOOLS, "refuses=tools", "takes-tools"),
        (TOOLS, "ignores=tools", "takes-tools"),
        (TOOLS, "refuses=tool_results", "takes-tools"),
        (TOOLS, 'says=<tool_call>{"name": "get_weather"}</tool_call>', "takes-tools"),
        (FORCED, "ignores=tool_choice", "obeys-tool-choice"),
        (FORCED, "ignores=calls", "obeys-tool-choice"),
        (SEES, "refuses=images", "takes-images"),
        (SEES, "ignores=images", "takes-images"),
        (HELLO | {"n": 3}, "refuses=n", "gives-choices"),
        (HELLO | {"n": 3}, "ignores=n", "gives-choices"),
        (LOGPROBS, "ignores=logprobs", "gives-logprobs"),
        (LOGPROBS, "ignores=top_logprobs", "gives-logprobs"),
        (JSON, "ignores=response_format", "obeys-response-format"),
        (SCORED, "ignores=echo", "gives-log-likelihoods"),
        (SCORED, "refuses=echo", "gives-log-likelihoods"),
        (SCORED | {"prompt": "text"}, "ignores=echo", "gives-log-likelihoods"),
        (GENERATES, "refuses=token_ids", "takes-token-ids"),
    ],
)
def test_a_server_that_lacks_a_need_fails_its_check(body, habit, check):
    assert failed(protocol_for(body), habit) == [check]


@pytest.mark.parametrize(
    ("message", "is_refused"),
    [
        (
            {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
            lambda last: isinstance(last["content"], list),
        ),
        ({"role": "assistant", "content": "So"}, lambda last: last["role"] == "assistant"),
    ],
    ids=["text in parts", "the assistant last"],
)
def test_a_server_that_refuses_the_pools_form_of_message_fails(message, is_refused):
    def smoke(body):
        protocol = protocol_for(body)
        with asking(protocol.path) as ask:

            def answer(request):
                last = json.loads(request.body)["messages"][-1]
                return Exchange(400, b"{}", 1) if is_refused(last) else ask([request])[0]

            checks = protocol.gates.smoke_checks(lambda requests: [*map(answer, requests)], None)
        return [check.name for check in checks if not check.passed]

    assert smoke({"messages": [message]}) == ["takes-message-forms"]
    assert smoke(HELLO) == []


def test_a_server_that_streams_unasked_fails():
    def streamed(request):
        body = json.loads(request.body) | {"stream": True}
        return SimpleNamespace(body=json.dumps(body).encode())

    protocol = protocol_for(HELLO)
    with asking(protocol.path) as ask:
        checks = protocol.gates.smoke_checks(lambda requests: ask(map(streamed, requests)), None)
    assert "replies-whole" in [check.name for check in checks if not check.passed]


def test_a_weak_model_is_not_the_servers_fault():
    assert failed(protocol_for(TOOLS), "says=<tool_call>{get_weather}</tool_call>") == []
    assert failed(protocol_for(RICH), "no_usage", "says=a") == ["usage-is-reported"]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda given: [given[name].insert(1, given[name][1]) for name in given],
        lambda given: [given[name].pop() for name in given],
        lambda given: given.pop("top_logprobs"),
        lambda given: given.update(token_logprobs=[v and 0 for v in given["token_logprobs"]]),
        lambda given: given["top_logprobs"].insert(1, given["top_logprobs"].pop()),
    ],
    ids=["a token first", "none generated", "no tops", "zeros", "shifted tops"],
)
def test_logprobs_that_the_harness_would_misread_are_refused(spoil):
    def change(reply):
        if logprobs := reply["choices"][0]["logprobs"]:
            spoil(logprobs)

    assert failed(protocol_for(SCORED), change=change) == ["gives-log-likelihoods"]


def without(*path):
    def change(reply):
        with suppress(KeyError):
            del reduce(getitem, path[:-1], reply)[path[-1]]

    return change


def with_message(**fields):
    return lambda reply: reply["choices"][0]["message"].update(fields)


CALL = "choices", 0, "message", "tool_calls", 0


@pytest.mark.parametrize(
    ("body", "change", "unread_by"),
    [
        (HELLO, without("model"), "inspect"),
        (HELLO, without("usage", "total_tokens"), "inspect"),
        (HELLO, lambda reply: reply.update(id=7), "inspect"),
        (HELLO, without("choices", 0, "message"), "inspect lm-eval"),
        (HELLO, with_message(content=[{"text": "Hello"}]), "inspect lm-eval"),
        (HELLO, without("choices", 0, "index"), "lm-eval"),
        (GENERATES, without("choices", 0, "index"), "inspect lm-eval"),
        (FORCED, without(*CALL, "id"), "inspect"),
        (FORCED, without(*CALL, "type"), "inspect"),
        (HELLO, lambda reply: [reply.pop(name) for name in ("id", "object", "created")], ""),
        (HELLO, without("choices", 0, "message", "role"), ""),
        (GENERATES, without("model"), ""),
    ],
)
@pytest.mark.parametrize("client", ["inspect", "lm-eval"])
def test_a_reply_is_refused_just_if_that_harness_cannot_read_it(body, change, unread_by, client):
    protocol = protocol_for(body)
    protocol.asked = protocol.asked.replace(client=client)
    assert failed(protocol, change=change) == ["replies-are-readable"] * (client in unread_by)


def test_a_stream_must_name_its_model_and_index_its_choices():
    asked = protocol_for(STREAMS).asked
    first, done = chat_server.event({"content": "A"}, model="base"), b"data: [DONE]\n\n"
    assert lack_of(first + chat_server.event({}, "stop") + done, asked) == ""
    assert lack_of(chat_server.event({}, "stop") + done, asked) == "`model` is missing"
    unindexed = b'data: {"choices": [{"delta": {}}]}\n\n'
    assert lack_of(first + unindexed + done, asked) == "`choices.index` is missing"


def test_reasoning_that_uses_up_the_limit_may_leave_no_message():
    body = b'{"model": "base", "choices": [{"index": 0, "finish_reason": "length"}]}'
    assert lack_of(body, protocol_for(HELLO).asked) == ""


@pytest.mark.parametrize("body", [TOOLS, SEES, GENERATES])
def test_a_constant_count_is_no_sign_that_anything_was_dropped(body):
    def constant(reply):
        reply["usage"] = {"prompt_tokens": 100, "completion_tokens": 1, "total_tokens": 101}

    assert failed(protocol_for(body), change=constant) == []


def test_a_count_of_the_text_alone_can_be_declared_or_outweighed_by_a_call():
    protocol = protocol_for(SEES)
    with asking(protocol.path, "ignores=images") as ask:
        (refusal,) = [one for one in protocol.gates.smoke_checks(ask, None) if not one.passed]
    assert 'usage = "absent"' in refusal.mend and "takes-images = " in refusal.mend
    assert "image_url" in refusal.evidence["exchange"]["request"]
    assert failed(protocol_for(SEES, mapping={"usage": "absent"}), "ignores=images") == []
    call = {"id": "1", "type": "function", "function": {"name": "get_weather", "arguments": "{}"}}
    assert (
        failed(protocol_for(TOOLS), "ignores=tools", change=with_message(tool_calls=[call])) == []
    )


def test_a_server_that_knows_no_limit_is_told_how_to_waive_that():
    protocol = protocol_for(HELLO)
    with asking(protocol.path, "unlimited", "says=" + "word " * 40) as ask:
        (refusal,) = [one for one in protocol.gates.smoke_checks(ask, None) if not one.passed]
    assert 'keeps-to-max-tokens = "<why>"' in refusal.mend


def test_the_tasks_own_limit_must_fit_the_context():
    assert failed(protocol_for(HELLO | {"max_tokens": 5000}), "context=4096") == [
        "takes-max-tokens"
    ]
    assert failed(protocol_for(HELLO | {"max_tokens": 5000}, limit=99), "context=4096") == []


def test_a_judge_is_tried_without_a_pool():
    protocol = RelayedChat(Row(protocol="chat", serve=SERVE))
    assert failed(protocol, "context=9000", "refuses=stream,tools") == []
    assert protocol.most_tokens() == 2**13


def test_the_new_checks_are_for_driven_pools_alone():
    row = Row(protocol="chat", serve=SERVE)
    assert {*FEATURES, "answers-completions", "answers-chat"} <= set(smoke_check_names(row))
    assert set(FEATURES) & set(rules_of(row)) == {"streams-events"}
    assert not set(FEATURES) & set(smoke_check_names(Row(serve=SERVE)))
    rules = set(protocol_for(SCORED).gates.smoke_rules())
    assert "gives-log-likelihoods" in rules and not rules & {"answers-chat", "streams-events"}


@pytest.mark.slow
def test_a_need_is_registered_and_can_be_waived(lab, monkeypatch):
    program.use(monkeypatch)
    program.seal(lab, count=4)
    watched_row(lab, "refuses=stream", tables='[waivers]\nreplies-whole = "Why not."')
    attempt = lab.run("measure", "toy").attempt
    checks = {check["name"] for gate in attempt.receipt["gates"] for check in gate["checks"]}
    (registered,) = lab.root.glob("**/toy/task/*.md")
    assert "replies-whole" in checks and "replies-whole" in registered.read_text()
    assert "streams-events" not in checks and "streams-events" not in registered.read_text()


@pytest.mark.parametrize(
    ("kind", "start"),
    [("png", b"\x89PNG"), ("jpeg", b"\xff\xd8"), ("gif", b"GIF"), ("webp", b"RIFF")],
)
def test_an_image_has_its_format_and_no_more_than_the_pools_size(kind, start):
    data = base64.b64decode(synthetic.image(kind, 2**18).partition(",")[2])
    assert data.startswith(start) and 0.49 < len(data) / 2**18 < 0.51


class Paced:
    """Reads a thousand bytes in a second, writes a token in 0.1 s, and ends after 300."""

    seconds_left = 10**9

    def __init__(self, has_usage=True):
        self.has_usage, self.longest_s = has_usage, 0

    def ask(self, requests, at_once=1):
        return [self._exchange(request.body, at_once) for request in requests]

    def _exchange(self, body, at_once):
        asked = json.loads(body)
        tokens = min(asked.get("max_tokens", 300), 1 if " " in asked.get("stop", ()) else 300)
        reply = json.loads(whole({"message": {"content": "and " * tokens}}, written=tokens))
        reply["usage"] = reply["usage"] if self.has_usage else None
        seconds = (len(body) / 1000 + tokens / 10) * at_once
        self.longest_s = max(self.longest_s, tokens / 10)
        return Exchange(200, json.dumps(reply).encode(), int(seconds * 1e9), sent_ns=1)


def projected(protocol, target, concurrency=1):
    protocol.gates.smoke_checks(target.ask, None)
    pool = SimpleNamespace(driven=True, requests=20, concurrency=concurrency, **vars(protocol.pool))
    return project(target, protocol, pool, 20)


@pytest.mark.parametrize("has_usage", [True, False])
def test_the_pace_of_whole_replies_leaves_out_the_reading(has_usage):
    protocol = protocol_for(HELLO | {"max_tokens": 5000}, size=20_000)
    projection = projected(protocol, Paced(has_usage))
    assert projection.item_s == pytest.approx(15 + 30, rel=0.1)
    assert 15 + 500 < projection.silent_s < 5 * 515


def test_the_timeout_allows_for_sharing_the_system():
    alone, shared = (projected(protocol_for(HELLO), Paced(), at_once) for at_once in (1, 8))
    assert shared.silent_s == pytest.approx(8 * alone.silent_s, rel=0.05)


def test_the_gate_asks_for_no_whole_reply_that_would_time_out():
    target = Paced()
    protocol_for(HELLO, limits={"request_timeout": 20}).gates.smoke_checks(target.ask, None)
    assert target.longest_s < 20


@pytest.mark.parametrize(("generating", "seconds"), [(0, 1), (1, 0.75 + 0.25 * 20.9)])
def test_a_log_likelihood_is_projected_at_one_token(generating, seconds):
    protocol = protocol_for(*[SCORED] * 3, *[GENERATES] * generating)
    assert protocol.route == COMPLETIONS
    gates = protocol.gates
    requests = gates.timed_requests(SizeBucket(up_to=400, count=4), 300, 4)
    scored = [json.loads(one.body) for one in requests if one.shape["echo"]]
    assert {(one["max_tokens"], len(one["prompt"][0])) for one in scored} == {(1, 75)}
    assert max(scored[0]["prompt"][0]) < 100

    def timed(request):
        tokens = request.shape["most_tokens"]
        body = whole({"text": "a " * tokens}, written=tokens)
        return Sample(request, Exchange(200, body, int((0.9 + tokens / 10) * 1e9)))

    assert gates.item_seconds([*map(timed, requests)]) == pytest.approx(seconds, rel=0.1)
