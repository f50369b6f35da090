"""The shim between a client and a scripted engine."""

import json
import math
from contextlib import ExitStack

import pytest

from sealrun.manifests.bundled.rows.demo_llama.completions import EngineError
from sealrun.protocols.systemone.servers._systemone import parse_request
from sealrun.runners.servers._http import Refusal
from tests.runners.servers.shim_rig import NOUL, Rig, choice, top_logprobs

SCORE = {"type": "score", "criteria": ["low", {"is": "middle"}, "high"]}


@pytest.fixture
def make(tmp_path):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(Rig(tmp_path, **options))


def with_masses(rig, masses):
    logits = [-30.0] * 400
    for text, mass in masses.items():
        (token,) = rig.tokenizer.encode(text).ids
        logits[token] = math.log(mass)
    rig.models["tuned"] = lambda _: logits
    return rig


def test_one_call_sends_token_ids_and_allows_only_the_labels(make):
    rig = make()
    status, reply = rig.ask(decision=choice(3))
    (sent,) = rig.completions
    prompt = sent.pop("prompt")
    allowed = sorted(rig.tokenizer.encode(s + x).ids[0] for x in "ABC" for s in ("", " "))
    assert sent == {
        "model": "tuned",
        "max_tokens": 1,
        "temperature": 0,
        "allowed_token_ids": allowed,
        "logprobs": 6,
        "return_tokens_as_token_ids": True,
    }
    text = rig.tokenizer.decode(prompt, skip_special_tokens=False)
    assert text.startswith("<s>[user]rain") and text.endswith("[answer]\n")
    assert (status, reply["usage"]) == (200, {"input_tokens": len(prompt), "output_tokens": 0})


def test_assets_are_refused_not_dropped():
    request = {"state": "photo", "questions": {"decision": NOUL}, "assets": {"photo": {}}}
    with pytest.raises(Refusal, match="cannot use assets"):
        parse_request(json.dumps(request).encode())


def test_both_forms_of_a_label_add_up(make):
    rig = with_masses(make(), {"A": 3, " A": 3, "B": 4, "C": 1, " C": 1, "D": 100})
    answers = rig.ask(c=choice(3), s=SCORE)[1]["answers"]
    assert answers["c"]["probabilities"] == pytest.approx({"o0": 1 / 2, "o1": 1 / 3, "o2": 1 / 6})
    assert answers["c"]["choice"] == "o0"
    assert answers["s"]["probabilities"] == pytest.approx({"0": 1 / 2, "1": 1 / 3, "2": 1 / 6})
    assert answers["s"]["score"] == pytest.approx(2 / 3)
    assert len(rig.completions) == 2


@pytest.mark.parametrize(("yes_first", "yes"), [(True, 0.75), (False, 0.25)])
def test_noul_is_the_share_of_yes_wherever_it_stands(make, yes_first, yes):
    rig = with_masses(make(noul={"yes_first": yes_first}), {"A": 3, "B": 1})
    assert rig.ask()[1]["answers"]["decision"] == {"type": "noul", "noul": pytest.approx(yes)}


def test_each_type_has_its_temperature_and_shares_are_rounded(make):
    rig = with_masses(make(temperatures={"noul": 2}, decimals=4), {"A": 4, "B": 1})
    answers = rig.ask(n=NOUL, c=choice(2))[1]["answers"]
    assert (answers["n"]["noul"], answers["c"]["probabilities"]["o0"]) == (0.6667, 0.8)


def test_the_limit_leaves_room_for_one_token_and_nothing_is_cut(make):
    rig = make(context_limit=300)
    room = 299 - rig.ask("")[1]["usage"]["input_tokens"]
    assert rig.ask("x" * room)[1]["usage"]["input_tokens"] == 299
    assert rig.ask("x" * (room + 1))[0] == 422
    assert len(rig.completions) == 2
    assert rig.audit()[-1]["outcome"] == "over-limit"
    assert rig.audit()[-1]["decisions"][0]["rendered_tokens"] == 300


def test_one_long_question_refuses_the_request_before_any_call(make):
    rig = make()
    assert rig.ask(short=NOUL, long=NOUL | {"instructions": "x" * 2000})[0] == 422
    assert rig.completions == []


def test_the_engines_own_limit_is_a_refusal_with_its_own_word(make):
    rig = make(engine_limit=20)
    assert (rig.ask()[0], rig.audit()[0]["outcome"]) == (422, "over-engine-limit")


def test_more_options_than_labels_are_refused(make):
    rig = make()
    assert len(rig.ask(decision=choice(32))[1]["answers"]["decision"]["probabilities"]) == 32
    assert (rig.ask(decision=choice(33))[0], rig.audit()[1]["outcome"]) == (422, "too-many-options")


@pytest.mark.parametrize("value", ["absent", -9999.0, math.nan, math.inf])
def test_a_missing_label_token_is_an_error_and_never_filled_in(make, value):
    def spoil(reply):
        token, _ = top_logprobs(reply).popitem()
        top_logprobs(reply).update({} if value == "absent" else {token: value})

    rig = make()
    rig.change_replies(spoil)
    status, error = rig.ask()
    assert (status, rig.audit()[0]["outcome"]) == (502, "missing-label-token")
    assert "1 of 4 label tokens" in error["detail"]["message"]


def test_padding_beside_the_labels_changes_nothing(make):
    rig = make()
    plain = rig.ask()
    rig.change_replies(lambda reply: top_logprobs(reply).update({"token_id:0": -9999.0}))
    assert rig.ask() == plain


def echo_as_an_error(_, body):
    raise EngineError("bad prompt: secret")


@pytest.mark.parametrize("engine", [echo_as_an_error, lambda *_: "secret", lambda *_: {}])
def test_a_failing_engine_is_a_502_that_does_not_quote_it(make, engine):
    rig = make()
    rig.wrap_engine(engine)
    status, error = rig.ask()
    assert (status, rig.audit()[0]["outcome"]) == (502, "engine-error")
    assert "secret" not in json.dumps(error)


def test_an_engine_that_is_gone_is_a_502(make):
    rig = make()
    rig.engine.shutdown()
    rig.engine.server_close()
    assert rig.ask()[0] == 502


def test_no_text_reaches_the_audit_log_the_errors_or_the_output(make, capfd):
    rig = make()
    question = {
        "type": "choice",
        "instructions": "secret",
        "criteria": {"secret": "secret", "b": 1},
    }
    assert rig.ask("secret", secret=question)[0] == 200
    errors = [rig.ask("secret" * 400, secret=question), rig.ask(secret={"type": "secret"})]
    assert [line["outcome"] for line in rig.audit()] == ["answered", "over-limit", "malformed"]
    assert "secret" not in json.dumps([errors, rig.audit(), capfd.readouterr()])
    counts = rig.audit()[0]["decisions"][0]
    assert counts["input_tokens"] == counts["engine_prompt_tokens"] > 0


def test_an_audit_log_that_cannot_be_written_costs_no_answer_but_is_counted(make):
    rig = make()
    rig.audit_file.unlink()
    rig.audit_file.mkdir()
    assert rig.ask()[0] == 200
    assert rig.shim.routes["GET", "/sealrun/counters"](b"")["audit_lines_lost"] == 1
