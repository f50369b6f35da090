"""The demo server's own logic, over a bag of words in place of the model."""

import http.client
import json
import math
import threading

import pytest

from sealrun.protocols.systemone.servers import minilm

WORDS = ["rain", "sun", "snow"]
CHOICE = {"type": "choice", "criteria": {"sun": None, "wet": "rain", "größe": {"of": "snow"}}}


def bag_of_words(text):
    words = text.split()
    if len(words) > minilm.MAX_TOKENS:
        raise minilm.Refusal("over the limit")
    counts = [*map(words.count, WORDS), 0.1]
    return minilm.Embedding([count / math.hypot(*counts) for count in counts], len(words))


def request(question, state="rain"):
    return json.dumps({"model": "any", "state": state, "questions": {"decision": question}})


def answer(question, state="rain"):
    reply = minilm.EmbeddingDecider(bag_of_words).decide(request(question, state).encode())
    return reply["answers"]["decision"]


@pytest.fixture
def ask():
    with minilm.Server(0, minilm.EmbeddingDecider(bag_of_words)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        connection = http.client.HTTPConnection(*server.server_address, timeout=60)

        def ask(body=None, method="POST", path="/v1/systemone", **headers):
            connection.request(method, path, body, headers)
            reply = connection.getresponse()
            return reply.status, json.load(reply), reply.will_close

        yield ask
        connection.close()
        server.shutdown()


@pytest.mark.parametrize("state", ["rain", {"sky": "rain", "wind": None}, [3, ["rain"]]])
def test_choice_picks_the_nearest_option_and_keeps_their_order(state):
    chosen = answer(CHOICE, state)
    assert chosen["choice"] == "wet"
    assert list(chosen["probabilities"]) == ["sun", "wet", "größe"]
    assert sum(chosen["probabilities"].values()) == pytest.approx(1)


def test_a_tie_among_255_options_goes_to_the_first_in_sorted_order():
    chosen = answer({"type": "choice", "criteria": dict.fromkeys(map(str, range(254, -1, -1)))})
    assert chosen["choice"] == "0"
    assert chosen["confidence"] == pytest.approx(0)


@pytest.mark.parametrize("criteria", [None, {}, {"true": "rain"}, {"true": None, "false": "sun"}])
def test_noul_takes_any_criteria(criteria):
    question = {"type": "noul", "instructions": "any rain", "criteria": criteria}
    assert 0 <= answer(question, "sun")["noul"] < 0.5 < answer(question, "rain")["noul"] <= 1


@pytest.mark.parametrize("count", [2, 10])
def test_score_levels_count_from_zero(count):
    scored = answer({"type": "score", "criteria": ["sun"] * (count - 1) + ["rain"]})
    assert list(scored["probabilities"]) == list(scored["legend"]) == list(map(str, range(count)))
    assert scored["score"] == pytest.approx(count - 1, abs=0.01)


def test_the_cache_changes_neither_answer_nor_usage(ask):
    first = ask(request(CHOICE))
    ask(request(CHOICE, "snow"))
    assert ask(request(CHOICE)) == first
    assert first[1]["usage"] == {"input_tokens": 7, "output_tokens": 0}


@pytest.mark.parametrize(
    "body",
    [
        pytest.param("{secret", id="not JSON"),
        pytest.param("[" * 100_000, id="too deep"),
        pytest.param('["secret"]', id="not an object"),
        pytest.param('{"state": "secret", "questions": {}}', id="no question"),
        pytest.param(request(CHOICE, None), id="no state"),
        pytest.param(request(CHOICE, "secret \ud800"), id="half a character"),
        pytest.param(request(CHOICE, [math.nan]), id="NaN"),
        pytest.param(request(CHOICE, "secret " * 513), id="too long"),
        pytest.param(request({"type": ["secret"]}), id="unknown type"),
        pytest.param(request({"type": "noul", "criteria": ["secret"]}), id="noul list"),
        pytest.param(request({"type": "choice", "criteria": {"secret": None}}), id="one option"),
        pytest.param(request({"type": "score", "criteria": ["secret"] * 11}), id="eleven levels"),
    ],
)
def test_a_bad_request_is_refused_unquoted_and_the_connection_goes_on(ask, body, capfd):
    status, error, closed = ask(body)
    assert (status, closed) == (422, False)
    assert "secret" not in json.dumps(error) + "".join(capfd.readouterr())
    assert ask(request(CHOICE))[0] == 200


def test_other_routes(ask):
    assert ask(method="GET", path="/health")[:2] == (200, {"status": "ok"})
    assert ask("{}", path="/v1/other")[0] == 404
    assert ask(method="DELETE")[0] == 405
    assert ask(**{"Content-Length": "-1"})[0] == 411
    assert ask(**{"Content-Length": str(2**40)})[0] == 413
