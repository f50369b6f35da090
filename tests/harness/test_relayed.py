"""A harness's request as it is passed on, and the reply as it is read."""

import json
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.receipt import Habits
from sealrun.manifests.evidence.results import ItemResult
from sealrun.manifests.inputs.api import Api
from sealrun.manifests.inputs.pools import SizeBucket
from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.contracts.protocol import PoolOutline
from sealrun.orchestrator.token_counts import own_counts
from sealrun.protocols.openai.parsing.relayed import RelayedParser
from sealrun.protocols.openai.relayed import CHAT, COMPLETIONS, Relayed, RelayedChat
from sealrun.runners.agent.parsing import parser_for
from sealrun.runners.agent.timing.replies import BadReply, Flow, ReplyParser
from sealrun.runners.client.hosted import HostedClient
from tests.parts.chat_server import event
from tests.parts.hosted import hosted_api

MARK = "zq-private"
SERVE = {"command": ["x"], "port": 8000, "model": "base"}
HELLO = {"model": "sealed", "messages": [{"role": "user", "content": "Hello"}]}
SCORED = {"prompt": [[5, 6, 7]], "max_tokens": 1, "logprobs": 1, "echo": True, "temperature": 0}
PARSER = parser_for(RelayedParser([]).as_settings())


def prompt(body):
    return Relayed(COMPLETIONS if "prompt" in body else CHAT, body)


def protocol_for(*bodies, limit=None, size=200, **row):
    needs = Relayed.needs_of((prompt(body), size) for body in bodies).model_dump(mode="json")
    needs["chat"]["max_tokens"] = limit
    row = Row(protocol="chat", **({} if "api" in row else {"serve": SERVE}), **row)
    return RelayedChat(row, PoolOutline([SizeBucket(up_to=size, count=20)], size, needs))


def sent(body, **how):
    return json.loads(protocol_for(body, **how).request(prompt(body)).body)


class TestRequests:
    def test_only_the_model_and_the_limit_change(self):
        body = HELLO | {"tools": [{"b": 1, "a": 2}], "stop": ["x"], "max_tokens": 9, "odd": None}
        assert sent(body) == body | {"model": "base"}
        assert list(sent(body)["tools"][0]) == ["b", "a"]

    @pytest.mark.parametrize(
        ("own", "pools", "limit"),
        [
            ({"max_tokens": 50}, 20, 20),
            ({"max_completion_tokens": 10}, 20, 10),
            ({"max_tokens": 50, "max_completion_tokens": 30}, None, 30),
            ({"max_tokens": -1}, 20, 20),
            ({"max_tokens": None}, 20, 20),
            ({"max_tokens": 50_000}, None, 50_000),
        ],
    )
    @pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens"])
    def test_the_lower_limit_is_sent_under_the_rows_name(self, own, pools, limit, name):
        body = sent(HELLO | own, limit=pools, chat={"max_tokens_field": name})
        assert body == HELLO | {"model": "base", name: limit}

    def test_without_a_limit_it_has_the_room_that_the_gate_found(self):
        protocol = protocol_for(HELLO)
        protocol.habits = Habits(max_tokens=4000, shares_context=True)
        limit = json.loads(protocol.request(prompt(HELLO)).body)["max_tokens"]
        assert limit == 4000 - prompt(HELLO).size

    def test_every_answer_counts_towards_the_most_tokens(self):
        body = {"prompt": ["a", "b"], "n": 3, "max_tokens": 10}
        assert protocol_for(body).request(prompt(body)).shape == {"most_tokens": 60}

    def test_a_stream_asks_for_usage_unless_it_declines(self):
        streamed, declined = HELLO | {"stream": True}, {"include_usage": False}
        assert sent(streamed)["stream_options"] == {"include_usage": True}
        assert sent(streamed | {"stream_options": declined})["stream_options"] == declined
        assert "stream_options" not in sent(streamed, mapping={"usage": "absent"})

    def test_a_row_adds_and_omits_but_overrides_nothing(self):
        body = sent(HELLO | {"top_k": 5}, chat={"extra": {"top_k": 1, "cache_prompt": False}})
        assert (body["top_k"], body["cache_prompt"]) == (5, False)
        api = {"url": "https://api.example/v1", "omit": ["seed"]}
        assert "seed" not in sent(HELLO | {"seed": 1}, api=api)

    def test_a_hosted_rows_extra_repeats_no_field_of_the_task(self, tmp_path):
        with hosted_api(tmp_path / "api") as server:
            bodies, extra = [], {"top_k": 1, "min_p": 0}
            server.fault = lambda body: bodies.append(body) or 400
            api = Api(url=server.url, certificate="api.pem", extra=extra)
            with closing(HostedClient(api, tmp_path / "api", CHAT, lambda: None)) as client:
                client.request(b'{"top_k":5}', 10, 0)
        assert bodies == [b'{"min_p": 0,"top_k":5}']

    @pytest.mark.parametrize("name", ["tools", "response_format", "echo", "prompt"])
    def test_a_row_may_not_add_to_what_is_asked(self, name):
        extra = {"extra": {name: True}}
        for row in ({"chat": extra}, {"api": {"url": "https://api.example"} | extra}):
            assert name in protocol_for(HELLO, **row).unfit_for(RelayedChat)[0]
        assert protocol_for(HELLO).unfit_for(RelayedChat) is None

    @pytest.mark.parametrize(
        ("url", "route", "path"),
        [
            (None, None, "/v1/completions"),
            (None, "/api/chat/completions", "/api/completions"),
            (None, "/generate", "/v1/completions"),
            ("", None, "/v1/completions"),
            ("/v1", None, "/v1/completions"),
            ("/paas/v4", None, "/paas/v4/completions"),
            ("/v1/chat/completions", None, "/v1/completions"),
            ("/v1/completions", None, "/v1/completions"),
            ("/deploy/x?api-version=1", None, "/deploy/x/completions?api-version=1"),
        ],
    )
    def test_plain_completions_are_found_beside_chat(self, url, route, path):
        row = {} if url is None else {"api": {"url": f"https://api.example{url}"}}
        row |= {"mapping": {"route": route}} if route else {}
        assert protocol_for(SCORED, **row).path == path


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/jpeg;base64," + "A" * 4000}}
CALL = {"id": MARK, "function": {"name": f"{MARK}-tool", "arguments": '{"city": "Oslo"}'}}
RICH = {
    "messages": [
        {"role": "system", "content": f"{MARK} rules"},
        {"role": "user", "content": [IMAGE, {"type": "text", "text": "What is it?"}]},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "content": "Rain"},
    ],
    "tools": [{"type": "function", "function": {"name": MARK, "description": "Looks up"}}],
    "tool_choice": {"type": "function", "function": {"name": MARK}},
    "response_format": {"type": "json_schema", "json_schema": {"name": MARK}},
    "stop": [MARK, "x"],
    "reasoning_effort": MARK,
    "temperature": 0.5,
    "logprobs": True,
    "top_logprobs": 3,
    "n": 2,
    MARK: 1,
}
KEYS = st.sampled_from(
    [
        *RICH,
        *SCORED,
        "role",
        "content",
        "text",
        "type",
        "image_url",
        "url",
        "tool_calls",
        "function",
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=12,
)


class TestPrompts:
    def test_text_and_size_are_without_images(self):
        rich = prompt(RICH)
        essential, rest = rich.words()
        assert essential.splitlines() == [f"{MARK} rules", "What is it?", "Rain"]
        assert "Oslo" in rest and "Looks up" in rest and rich.text() == f"{essential}\n{rest}"
        assert rich.has_images and 300 < rich.size < 600 and rich.token_count is None

    @pytest.mark.parametrize(("ids", "count"), [([1, 2], 2), ([[1, 2], [3]], 3), ("12", None)])
    def test_token_ids_are_counted(self, ids, count):
        made = prompt({"prompt": ids})
        assert (made.token_count, made.text()) == (count, "" if count else ids)
        fields = {"ok": True, "outcome": "answered", "error": None, "request_bytes": 400}
        read, _ = own_counts(made, ItemResult(position=1, task_id="a", **fields), "")
        assert read == (count, count) if count else read.likely == 100

    def test_needs_have_forms_and_sizes_and_no_word_of_the_task(self):
        needs = protocol_for(RICH, HELLO | {"stream": True, "max_tokens": 7}).asked
        assert MARK not in needs.model_dump_json()
        assert needs.forms == [
            *("image-jpeg", "not-streamed", "response-format-json_schema", "streamed"),
            *("system-message", "text-parts", "tool-choice-named", "tool-results", "tools"),
        ]
        assert (needs.choices, needs.top_logprobs, needs.stop_texts) == (2, 3, 2)
        assert (needs.own_max_tokens, needs.some_have_no_limit) == (7, True)
        assert (needs.image_bytes, needs.settings) == (4096, {"temperature": 0.5})

    def test_one_request_that_generates_is_not_rounded_away(self):
        needs = protocol_for(*[SCORED] * 999, {"prompt": "a", "max_tokens": 9}).asked
        assert (needs.route, needs.log_likelihood_share) == (COMPLETIONS, 0.99)

    def test_a_number_that_json_lacks_is_the_servers_to_refuse(self):
        assert sent(HELLO | {"temperature": float("inf")})["temperature"] == float("inf")

    def test_a_pool_has_one_route(self):
        with pytest.raises(BadInput, match="both"):
            protocol_for(HELLO, SCORED)

    @settings(max_examples=150, deadline=None)
    @given(st.dictionaries(KEYS, VALUES, max_size=5), st.sampled_from([CHAT, COMPLETIONS]))
    def test_any_object_is_a_prompt(self, body, route):
        made = Relayed(route, body)
        assert made.size >= 0 and isinstance(made.text(), str) and made.has_images in (True, False)
        json.dumps(Relayed.needs_of([(made, 1)] * 2).model_dump(mode="json"), allow_nan=False)
        json.loads(protocol_for(HELLO).request(made).body)


def whole(*choices, written=1):
    usage = {"prompt_tokens": 2, "completion_tokens": written}
    listed = [{"index": n, "finish_reason": "stop"} | one for n, one in enumerate(choices)]
    return json.dumps({"choices": listed, "usage": usage}, indent=1).encode()


def echo(*values):
    logprobs = {"tokens": ["Ab", "cd", "!"], "token_logprobs": values}
    return whole({"text": "Abcd!", "finish_reason": "length", "logprobs": logprobs})


def of_choice(index, text, finish=None):
    choice = {"index": index, "delta": {"content": text}, "finish_reason": finish}
    return b"data: %b\n\n" % json.dumps({"choices": [choice]}).encode()


ABOVE_ZERO = {"content": [{"token": "a", "logprob": -1, "top_logprobs": [{"logprob": 0.5}]}]}
TWO_STREAMS = b"".join(of_choice(n, text) for n in (0, 1) for text in "abcde")


class TestReplies:
    @pytest.mark.parametrize(
        ("body", "text", "ending"),
        [
            (whole({"message": {"tool_calls": [CALL]}}), f'{MARK}-tool{{"city": "Oslo"}}', None),
            (whole({"message": {"content": "a"}}, {"message": {"content": "b"}}), "ab", None),
            (whole({"text": "a"}, {"text": "b", "finish_reason": "length"}), "ab", "cut-off"),
            (whole({"message": {"refusal": "No"}}, {"message": {"content": "b"}}), "b", None),
            (echo(None, -1.5, 1e-7), "!", None),
            (echo(0, -1.5, -1), "!", None),
            (TWO_STREAMS + of_choice(0, "", "stop") + of_choice(1, "", "stop"), "abcde" * 2, None),
        ],
    )
    def test_an_answer_is_kept_as_it_came(self, body, text, ending):
        parsed = PARSER.parse(200, body, {})
        assert (parsed.outcome, parsed.kept) == ("answered", body)
        assert (parsed.text, parsed.ending) == (text, ending)

    def test_a_streamed_call_has_a_first_token(self):
        start = event({"role": "assistant"}) + event({"tool_calls": [CALL]})
        rest = event({"tool_calls": [{"function": {"arguments": " "}}]}) + event({}, "tool_calls")
        usage = event(usage={"prompt_tokens": 9, "completion_tokens": 2})
        parsed = PARSER.parse(200, start + rest + usage, {})
        assert (parsed.first_token_at, parsed.pieces) == (len(start) - 2, 2)
        assert parsed.usage == {"input_tokens": 9, "output_tokens": 2}
        assert Flow(1, 9).has_gone_on(start)

    @pytest.mark.parametrize(
        "body",
        [
            whole(),
            b'{"choices": [{}]}',
            b'{"error": {"message": "boom"}}',
            whole({"message": {"tool_calls": "x"}}),
            whole({"message": {"content": "a"}, "logprobs": ABOVE_ZERO}),
            echo(None, 0.5, -1),
            echo(None, None, -1),
            TWO_STREAMS + of_choice(0, "", "stop"),
            TWO_STREAMS[:-9],
        ],
    )
    def test_a_broken_reply_fails(self, body):
        parsed = PARSER.parse(200, body, {})
        assert (parsed.outcome, parsed.ending, parsed.is_completion) == ("failed", "broken", False)

    def test_an_error_is_kept_whole_up_to_a_size(self):
        def error(size):
            return json.dumps({"error": "maximum context length", "input": "x" * size}).encode()

        parsed = PARSER.parse(400, error(50_000), {})
        assert (parsed.outcome, parsed.ending, parsed.kept) == (
            "refused",
            "too-long",
            error(50_000),
        )
        parsed = PARSER.parse(400, error(2**20), {})
        assert (parsed.outcome, parsed.kept) == ("failed", None)

    def test_a_whole_reply_has_room_for_logprobs_and_no_more(self):
        def received(size):
            body, reply = whole({"text": "a" * size}), ReplyParser(Flow(1, 1))
            reply.feed(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body), 1)
            return reply.body

        assert PARSER.parse(200, received(3 * 2**20), {}).outcome == "answered"
        with pytest.raises(BadReply, match="4 MiB"):
            received(2**22)
        assert PARSER.parse(200, whole({"text": "a" * 2**22}), {}).kept is None

    @settings(max_examples=150, deadline=None)
    @given(st.data())
    def test_no_reply_raises(self, data):
        names = "index message delta text content tool_calls function logprobs tokens top_logprobs"
        keys = st.sampled_from([*names.split(), "token_logprobs", "logprob", "finish_reason"])
        values = st.recursive(
            st.none() | st.integers() | st.text(max_size=2),
            lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3),
            max_leaves=8,
        )
        choices = data.draw(st.lists(st.dictionaries(keys, values, max_size=4), max_size=2))
        body = json.dumps({"choices": choices}).encode()
        for form in (body, b"data: %b\n\n" % body * 4 + b"data: [DONE]\n\n"):
            assert PARSER.parse(200, form, {}).kept == form
