"""Hosted APIs as they are, and what the gates find out before the pool is spent."""

import base64
import itertools
import socket
import time

import pytest

from sealrun.manifests.inputs.api import Api
from tests.parts.chat_api import asked, error, honest, proxy, stream

TARIFF = '[pricing]\nbase_model = "x"\nreason = "Their list."\nrates = {input = 1, output = 10}'
USED_UP = "Could not finish the message because max_tokens or model output limit was reached."


def refused(theirs, check):
    ran = theirs.measure(expect=3)
    assert (ran["failed_checks"], theirs.sent) == ([check], {})
    return ran.stderr


def paced(words, seconds):
    return (time.sleep(seconds) or word for word in words)


@pytest.mark.parametrize("context", [2000, 4090], ids=["for any item", "for the usual item"])
def test_a_limit_past_the_context_is_refused_at_the_gate(theirs, context):
    theirs.seal("--max-tokens=4000", padding=dict.fromkeys(range(1, 13), "word " * 200))
    theirs.server.answer = lambda r: (
        len(asked(r)) // 4 + r["max_tokens"] > context
        and error(400, f"This model's maximum context length is {context} tokens.")
    )
    said = refused(theirs, "takes-max-tokens")
    assert "maximum context length" in said and "--max-tokens" in said


def test_a_limit_that_leaves_no_room_for_most_items_is_refused_beside_a_very_long_one(theirs):
    theirs.seal(
        "--max-tokens=512", padding=dict.fromkeys(range(1, 12), "word " * 790) | {12: "x " * 9000}
    )
    theirs.server.answer = lambda r: (
        len(asked(r)) // 4 + r["max_tokens"] > 1400 and error(400, "Over the context length.")
    )
    refused(theirs, "takes-max-tokens")


@pytest.mark.parametrize(("total", "status"), [(111, 3), (710, 0)])
def test_a_total_excuses_only_the_reasoning_that_it_pays_for(theirs, total, status):
    theirs.seal()
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": total}
    theirs.server.answer = lambda _: stream(*[{"reasoning": "hmm "}] * 600, "1", usage=usage)
    ran = theirs.lab.run("smoke", "theirs", expect=status)
    assert ran["failed_checks"] == ["keeps-to-max-tokens"] * bool(status)


@pytest.mark.parametrize("reads", [500, 2000], ids=["a little", "most"])
def test_silent_truncation_is_refused_until_it_is_waived(theirs, reads):
    theirs.seal(padding={4: "word " * 2400})

    def truncates(request):
        tokens = min(len(asked(request)) // 4, reads)
        return honest(request, usage={"prompt_tokens": tokens, "completion_tokens": 3})

    assert theirs.lab.run("smoke", "theirs", "--draft").attempt.check("reads-long-input")["passed"]
    theirs.server.answer = truncates
    assert "truncates long input" in refused(theirs, "reads-long-input")
    theirs.row(tables='[waivers]\nreads-long-input = "Its context is short."')
    theirs.lab.run("retry", "theirs", "--why", "A waiver.")
    assert (theirs.on_board()["rank"], theirs.on_board()["accuracy"]) == (1, pytest.approx(11 / 12))
    assert "likely truncated" in (theirs.lab.root / "reports/theirs/003/disclosure.md").read_text()


@pytest.mark.parametrize(
    ("status", "words", "hint"),
    [
        (404, "Unknown request URL", "Check `url`"),
        (404, "The model `default` does not exist or you do not have access", "Correct `model`"),
        (400, "default is not a valid model ID", "Correct `model`"),
    ],
)
def test_one_cause_prints_once_with_the_path_and_the_servers_words(theirs, status, words, hint):
    theirs.seal()
    theirs.server.answer = lambda _: error(status, words)
    said = refused(theirs, "answers-chat")
    assert [said.count(text) for text in ("Failed ", "/v1/chat/completions", words, hint)] == [
        1
    ] * 4
    assert "[[refusals]]" not in said


def test_a_setting_that_the_model_does_not_take_is_named_and_can_be_left_out(theirs):
    theirs.seal()
    words = "Unsupported value: 'temperature' does not support 0 with this model."
    theirs.server.answer = lambda request: "temperature" in request and error(400, words)
    assert 'omit = ["temperature"] under [api]' in refused(theirs, "answers-chat")
    theirs.row('omit = ["temperature"]')
    ran = theirs.lab.run("retry", "theirs", "--why", "It takes no temperature.")
    assert (ran["score"]["accuracy"], ran.attempt.receipt["hosted"]["omit"]) == (1, ["temperature"])
    assert "temperature" in theirs.lab.run("report", ran["dir"])["claims"]["deviations"]["lines"][0]
    theirs.row('omit = ["max_tokens"]')
    assert "api.omit" in theirs.lab.run("plan", "theirs", expect=2).text


@pytest.mark.parametrize("says", ["400", "nothing"])
def test_the_gates_leave_room_for_reasoning(theirs, says):
    theirs.seal()

    def reasons(request):
        usage = {"prompt_tokens": 60, "completion_tokens": min(300, request["max_tokens"])}
        if request["max_tokens"] >= 300:
            return honest(request, usage=usage)
        return error(400, USED_UP) if says == "400" else stream(finish="length", usage=usage)

    theirs.server.answer = reasons
    assert theirs.measure()["score"]["accuracy"] == 1


def test_reasoning_in_silence_gets_the_time_that_the_gate_projected(theirs):
    theirs.seal("--max-tokens=2000")
    theirs.row(tables='[limits]\nrequest_timeout = "1s"')

    def reasons(request):
        tokens = 1500 if theirs.number_of(request) == 3 else min(50, request["max_tokens"])
        time.sleep(tokens / 1000)
        return honest(request, usage={"prompt_tokens": 60, "completion_tokens": tokens})

    theirs.server.answer = reasons
    assert theirs.measure()["score"]["accuracy"] == 1


def test_a_stream_that_keeps_coming_is_no_hang_unless_it_passes_the_limit(theirs):
    theirs.seal("--max-tokens=20")
    theirs.row(tables='[limits]\nrequest_timeout = "1s"')
    slow = {
        2: lambda: stream(paced(["so "] * 15 + ["2"], 0.1)),
        4: lambda: stream(paced(itertools.repeat("so "), 0.01)),
        6: lambda: stream(paced(itertools.repeat(""), 0.01)),
    }
    theirs.on_items(lambda n, *_: n in slow and slow[n]())
    raw = theirs.measure().attempt.raw
    assert {r["position"]: r["error"] for r in raw if not r["ok"]} == {4: "timeout", 6: "timeout"}


def test_content_may_be_a_list_of_parts(theirs):
    theirs.seal()
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Perhaps 99."}]}

    def in_parts(request):
        answer = {"type": "text", "text": str(theirs.number_of(request))}
        return stream([{"content": [answer]}, {"content": [thinking]}])

    theirs.server.answer = in_parts
    ran = theirs.measure()
    assert ran["score"]["accuracy"] == 1
    assert '"reasoning_content": "Perhaps 99."' in ran.attempt.raw[0]["reply"]


@pytest.mark.parametrize(
    ("base", "path"),
    [
        ("/v1beta/openai/", "/v1beta/openai/chat/completions"),
        ("/openai/v1/", "/openai/v1/chat/completions"),
        ("/openai/deployments/d?api-version=2024-10-21", None),
        ("/openai/deployments/d/?api-version=2024-10-21", None),
        ("/openai/deployments/d/chat/completions?api-version=2024-10-21", None),
        ("/api/paas/v4", "/api/paas/v4/chat/completions"),
        ("/api", "/api/v1/chat/completions"),
        ("", "/v1/chat/completions"),
    ],
)
def test_a_documented_base_url_is_taken_as_it_stands(base, path):
    azure = "/openai/deployments/d/chat/completions?api-version=2024-10-21"
    assert Api(url=f"https://a.example{base}").path("/v1/chat/completions") == (path or azure)


def test_a_query_reaches_the_api_and_may_hold_no_key(theirs):
    theirs.seal()
    theirs.row(base="/openai/deployments/d?api-version=1")
    theirs.lab.run("smoke", "theirs", "--draft")
    paths = {path for path, _ in theirs.server.requests}
    assert paths == {"/openai/deployments/d/chat/completions?api-version=1"}
    theirs.row(base="/v1?api-version=1&key=abc")
    assert "no query but api-version" in theirs.lab.run("plan", "theirs", expect=2).text


def test_requests_go_through_the_users_proxy(theirs):
    theirs.seal()
    lab = theirs.lab
    with proxy() as gate:
        lab.env |= {
            "HTTPS_PROXY": f"http://me:zq-word@127.0.0.1:{gate.server_port}",
            "NO_PROXY": "",
        }
        ran = theirs.measure()
        login = f"Basic {base64.b64encode(b'me:zq-word').decode()}"
        assert set(gate.tunnels) == {(theirs.server.url.removeprefix("https://"), login)}
        assert (ran["score"]["accuracy"], ran["score"]["hosted"]["through_proxy"]) == (1, True)
        assert "zq-word" not in ran.text + str(ran.attempt.receipt)
        gate.tunnels.clear()
        lab.env["NO_PROXY"] = "127.0.0.1"
        lab.run("smoke", "theirs")
        assert not gate.tunnels
    lab.env |= {"HTTPS_PROXY": "socks5://me:zq-word@127.0.0.1:1", "NO_PROXY": ""}
    said = lab.run("plan", "theirs", expect=2).text
    assert "HTTPS_PROXY" in said and "zq-word" not in said


def test_an_address_that_takes_no_connection_is_given_up(theirs):
    theirs.seal()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        theirs.server.url = f"https://127.0.0.1:{closed.getsockname()[1]}"
        theirs.row()
        ran = theirs.measure(expect=4)
    assert "no connection to 127.0.0.1" in ran["reason"] and "Check `url`" in ran["mend"]


def test_reasoning_that_only_the_total_shows_is_paid_for_and_stopped_by_the_budget(theirs):
    theirs.seal("--max-tokens=1024")
    theirs.row(tables=TARIFF)
    usage = {"prompt_tokens": 100, "completion_tokens": 3, "total_tokens": 20_100}
    theirs.on_items(lambda *seen: honest(seen[-1], usage=usage))
    ran = theirs.measure("--budget", "0.7", expect=4)
    assert (ran["items"]["answered"], float(ran["cost"]["usd"])) == (
        3,
        pytest.approx(0.6, abs=0.01),
    )
    estimate = theirs.measure("--resume", "--budget", "5")["score"]["estimate"]
    assert float(estimate["usd_per_1000"]) == pytest.approx(200.1)


@pytest.mark.parametrize("reported", [1200, 1, 0, 900, 10**6])
def test_streamed_pieces_are_counted_whatever_the_system_reports(theirs, reported):
    theirs.seal("--max-tokens=2000", count=3)
    theirs.row(tables=TARIFF.replace("10}", "0.001}"))
    usage = {"prompt_tokens": 100, "completion_tokens": reported}
    theirs.on_items(lambda *_: stream(*["so "] * 1200, usage=usage))
    ran = theirs.measure()
    common = ran["score"]["estimate"]["common"]
    assert common["output_tokens"] + common["imputed_output_tokens"] == 3 * max(1200, reported)
    assert ("usage-flagged" in theirs.on_board()["marks"]) == (reported < 1200)
    seconds = sum(result["latency_s"] for result in ran.attempt.raw)
    assert ran["score"]["generation"]["tokens_per_s"] == pytest.approx(3 * 1200 / seconds)


@pytest.mark.parametrize(
    ("text", "reported", "priced"),
    [
        ("a tale " * 100, 200, 200),
        (["a ", "ta", "le", "s "] * 100, 200, 200),
        ("a tale " * 100, 1, 700),
        ("0123456789" * 70, 100, 700),
    ],
    ids=["honest", "honest, in twos", "one token", "digits"],
)
def test_a_stream_of_single_characters_moves_only_a_count_that_is_too_low(
    theirs, text, reported, priced
):
    theirs.seal(count=1)
    usage = {"prompt_tokens": 100, "completion_tokens": reported}
    theirs.on_items(lambda *_: stream(*text, usage=usage))
    common = theirs.measure()["score"]["estimate"]["common"]
    assert common["output_tokens"] + common["imputed_output_tokens"] == priced


def test_writing_past_the_limit_is_seen_whatever_is_reported_and_gains_nothing(theirs):
    theirs.seal("--max-tokens=20")
    usage = {"prompt_tokens": 100, "completion_tokens": 1}

    def rambles(request):
        number = theirs.number_of(request)
        return stream(*["so "] * (0 if number % 2 else 40), str(number), usage=usage)

    theirs.server.answer = rambles
    refused(theirs, "keeps-to-max-tokens")
    theirs.row(tables='[waivers]\nkeeps-to-max-tokens = "It has no limit."')
    assert theirs.lab.run("retry", "theirs", "--why", "A waiver.")["score"]["accuracy"] == 0.5


def test_a_provider_that_hangs_up_and_stalls_the_next_connection_is_timed_for_it(theirs):
    theirs.seal(count=4)
    accept = theirs.server.get_request
    theirs.server.get_request = lambda: time.sleep(0.3 * bool(theirs.sent)) or accept()

    def closes(*seen):
        status, headers, pieces = honest(seen[-1])
        return status, headers | {"Connection": "close"}, pieces

    theirs.on_items(closes)
    assert min(result["latency_s"] for result in theirs.measure().attempt.raw[1:]) >= 0.3
