"""Parsing a stream, and finding when its first token arrived."""

import math
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sealrun.protocols.openai.parsing import completions
from sealrun.protocols.openai.parsing.completions import read_completion
from sealrun.protocols.openai.parsing.parser import ChatParser
from sealrun.runners.agent.parsing import Invalid
from sealrun.runners.agent.timing.client import Exchange
from sealrun.runners.agent.timing.replies import ReplyParser
from tests.parts.chat_server import event

pytestmark = pytest.mark.quick
ROLE, DONE = event({"role": "assistant", "content": ""}), b"data: [DONE]\n\n"
HI, STOP = event({"content": "Hi"}), event({}, "stop")


@pytest.mark.parametrize(
    ("body", "answer", "reasoning"),
    [
        (b": ping\n\n" + ROLE + HI + HI + STOP + DONE, "HiHi", ""),
        ((HI + STOP).replace(b"\n", b"\r\n").replace(b"data: ", b"data:"), "Hi", ""),
        (b'event: x\ndata: {"choices":\ndata: [{"delta": {"content": "a"}}]}\n\n' + DONE, "a", ""),
        (event({"reasoning": "Hm"}) + HI + DONE, "Hi", "Hm"),
        (
            event({"content": "<think>Hm</th"}) + event({"content": "ink>\n"}) + HI + DONE,
            "Hi",
            "Hm",
        ),
        (event({"content": "<think>Hm"}, "length"), "", "Hm"),
        (b'data: {"choices":[{"delta":{"content":"a\xe2\x80\xa8b"}}]}\n\n' + DONE, "a\u2028b", ""),
    ],
)
def test_reasoning_is_apart_and_what_is_kept_reads_the_same(body, answer, reasoning):
    made = read_completion(body)
    again = read_completion(made.as_reply())
    assert (made.answer, made.reasoning) == (again.answer, again.reasoning) == (answer, reasoning)


@pytest.mark.parametrize(
    ("status", "body", "outcome", "ending"),
    [
        (200, event({"content": "Hi"}, "length") + DONE, "answered", "cut-off"),
        (200, ROLE + HI, "failed", "broken"),
        (200, DONE, "failed", "broken"),
        (200, HI + event({"content": 3}) + DONE, "failed", "broken"),
        (200, HI + event(error={"message": "out of memory"}) + DONE, "failed", "broken"),
        (200, event({"content": "x" * 2**18}) + HI + DONE, "failed", "broken"),
        (200, event(error={"message": "maximum context length"}), "refused", "too-long"),
        (400, b"This model's maximum context length is 8", "refused", "too-long"),
        (422, b"unknown field", "failed", None),
        (429, b"context length quota", "failed", None),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_each_ending_is_what_it_is(status, body, outcome, ending):
    parsed = ChatParser([]).parse(status, body, {})
    assert (parsed.outcome, parsed.ending) == (outcome, ending)


def test_probabilities_come_from_json_or_from_letters():
    shape = {"labels": ["x", "y", "z"]}
    said = event(
        {"content": '```json\n{"probabilities": {"y": 0.7, "x": 0.3, "z": 0}}\n```'}, "stop"
    )
    top = [
        {"token": t, "logprob": math.log(p)}
        for t, p in {"B": 0.3, " B": 0.05, "A": 0.15, "I": 0.5}.items()
    ]
    logprobs = {"content": [{"token": "I", "top_logprobs": top}]}
    lettered = event(choices=[{"delta": {"content": "I"}, "logprobs": logprobs}]) + DONE
    for source, body, other in (("json", said, lettered), ("logprobs", lettered, said)):
        parser = ChatParser([], source)
        expected = pytest.approx({"x": 0.3, "y": 0.7, "z": 0})
        assert parser.parse(200, body, shape).probabilities == expected
        assert parser.parse(200, other, shape).outcome == "failed"


@pytest.mark.parametrize("framing", ["chunks", "one chunk", "until closed"])
def test_the_first_token_arrives_with_the_piece_that_completes_it(framing):
    pieces = [ROLE, HI[:20], HI[20:], HI, STOP]
    head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream; charset=utf-8\r\n"
    head += b"\r\n" if framing == "until closed" else b"Transfer-Encoding: chunked\r\n\r\n"
    if framing == "chunks":
        pieces = [*(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces), b"0\r\n\r\n"]
    elif framing == "one chunk":
        head += b"%x\r\n" % len(b"".join(pieces))
        pieces.append(b"\r\n0\r\n\r\n")
    reader = ReplyParser(None)
    assert any(reader.feed(piece, ns) for ns, piece in enumerate([head, *pieces, b""]))
    status, body = reader.status, reader.body
    exchange = Exchange(status, body, reader.last_byte_ns, arrivals=tuple(reader.arrivals))
    assert exchange.arrival_ns(read_completion(body).first_token_at) == 3


FORMS = [
    b'data: {"choices":[{"delta":{"content":"%b"}}]}\n\n',
    b'data: {"choices": [{"delta": {"content": "", "reasoning": "%b"}}]}\r\n\r\n',
    b'data: {"choices":[{"delta":{"content":"%b","reasoning":"a"}}]}\n\n',
    b'data: {"content":"%b","choices":[{"delta":{"content":"a"}}]}\n\n',
    b'data: {"choices":[{"delta":{"content":"%b","content":"a"},"finish_reason":"length"}]}\n\n',
    b': "content":"%b"\ndata: {"choices":[{"delta":{"content":"a"}}]}\n\n',
]
TEXTS = [b"a"] * 6 + [
    b"b c",
    b" ",
    b"",
    b'\\"',
    b"\\ud83d",
    b"\\ude00",
    "é".encode(),
    b"\\x",
    b"\xff",
]


def reading(body):
    try:
        return read_completion(body)
    except Invalid as invalid:
        return str(invalid)


@given(st.lists(st.tuples(st.sampled_from(FORMS), st.lists(st.sampled_from(TEXTS))), max_size=3))
def test_events_that_are_alike_read_as_they_do_one_by_one(runs):
    body = b"".join(form % text for form, texts in runs for text in [b"a", *texts]) + DONE
    quickly = reading(body)
    with mock.patch.object(completions, "events_alike", return_value=None):
        assert quickly == reading(body)


@pytest.mark.parametrize(("form", "most"), [(FORMS[0], 4), (FORMS[1], 4), (FORMS[3], 1002)])
def test_events_that_are_alike_are_not_parsed_one_by_one(form, most):
    with mock.patch.object(completions, "parse_reply", wraps=completions.parse_reply) as parse:
        made = read_completion(form % b"a" * 1000 + DONE)
    assert (made.answer + made.reasoning, made.pieces) == ("a" * 1000, 1000)
    assert parse.call_count <= most
