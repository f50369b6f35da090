"""Each of the shim's probes, and the reconciliation, fails on the fault that it is there for."""

import itertools
import json

import pytest

from sealrun.manifests.bundled.rows.demo_llama.completions import Engine
from sealrun.manifests.evidence.results import ItemResult
from sealrun.runners.agent.timing.client import Exchange
from sealrun.tasks.jevbench.shim import checks as probes
from sealrun.tasks.jevbench.shim.counts import read_counters, reconcile
from sealrun.tasks.jevbench.shim.server import decider
from sealrun.tasks.jevbench.tables import DecisionTables
from tests.runners.servers.shim_rig import Rig, top_logprobs, write_tokenizer

METRICS = ("GET", "/metrics")


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path) as made:
        yield made


def failed(rig):
    checks = probes.checks(rig.call, rig.row, rig.table)
    assert [check.name for check in checks] == list(probes.rules(rig.table))
    assert all(check.mend for check in checks if not check.passed)
    return {check.name: check.detail for check in checks if not check.passed}


@pytest.mark.parametrize(
    "shim",
    [
        {},
        {"decimals": 4, "temperatures": {"choice": 0.5, "score": 3}, "noul": {"yes_first": False}},
    ],
)
def test_a_sound_system_passes(tmp_path, shim):
    with Rig(tmp_path, **shim) as rig:
        assert failed(rig) == {}


def test_an_adapter_that_is_not_applied(rig):
    rig.models["tuned"] = rig.models["base"]
    assert failed(rig) == {
        "adapter-is-applied": "the total variation from the base model is up to 0.0000, under 0.01"
    }


def test_a_row_without_an_adapter_has_no_such_check(tmp_path):
    with Rig(tmp_path, base_model=None) as rig:
        del rig.models["base"]
        assert failed(rig) == {} and "adapter-is-applied" not in probes.rules(rig.table)


def test_a_base_model_that_the_engine_does_not_know(rig):
    del rig.models["base"]
    assert "gave 404" in failed(rig)["adapter-is-applied"]


def test_a_shim_that_asks_the_base_model(rig):
    rig.settings["model"] = "base"
    assert failed(rig).keys() == {"readout-matches-the-engine"}


@pytest.mark.parametrize("fault", ["max for logsumexp", "temperature", "yes and no swapped"])
def test_a_wrong_readout(rig, monkeypatch, fault):
    if fault == "temperature":
        rig.settings["temperatures"]["score"] = 1.1
    elif fault == "yes and no swapped":
        rig.settings["noul"]["yes_first"] = False
    else:
        monkeypatch.setattr(decider, "logsumexp", max)
    assert failed(rig).keys() == {"readout-is-exact", "readout-matches-the-engine"}


@pytest.mark.parametrize(
    ("noise", "failing"), [(0.001, {"readout-matches-the-engine"}), (0.05, set())]
)
def test_an_engines_noise_is_told_apart_from_a_wrong_readout(tmp_path, noise, failing):
    calls = itertools.count()

    def jitter(reply):
        top_logprobs(reply)[next(iter(top_logprobs(reply)))] -= 0.05 * (next(calls) % 3)

    with Rig(tmp_path, tolerances={"engine_noise": noise, "adapter_distance": 0.1}) as rig:
        rig.change_replies(jitter)
        assert failed(rig).keys() == failing


def test_an_engine_that_ignores_allowed_token_ids(rig):
    rig.change_requests(lambda request: request.pop("allowed_token_ids"))
    assert "others came" in failed(rig)["engine-honours-allowed-tokens"]


def test_a_missing_label_token(rig):
    rig.change_replies(lambda reply: top_logprobs(reply).popitem())
    found = failed(rig)
    assert "1 are missing" in found["engine-honours-allowed-tokens"]
    assert "no logprob for 1 of 4 label tokens" in found["readout-is-exact"]


def test_an_engine_with_another_tokenizer(rig, tmp_path):
    write_tokenizer(tmp_path / "other", spaced="BACDEFGHIJKLMNOPQRSTUVWXYZ")
    rig.engine.routes = Engine(rig.models, tmp_path / "other" / "tokenizer.json", 2000).routes()
    assert failed(rig)["labels-match-the-engine"] == "the engine has other tokens for A, B"


def test_an_engine_that_adds_a_token(rig):
    rig.change_requests(lambda request: request["prompt"].insert(0, 1))
    assert failed(rig).keys() == {"usage-matches-the-engine"}


def test_a_shim_that_truncates(rig, monkeypatch):
    encode = decider.ChatTemplate.encode
    monkeypatch.setattr(
        decider.ChatTemplate, "encode", lambda self, text: encode(self, text)[:1999]
    )
    assert failed(rig) == {"over-limit-is-refused": "it got 200, not 422"}


@pytest.mark.parametrize("body", [b"", b"[]", b'{"tokens": [1], "choices": [], "trace": {}}'])
def test_nonsense_fails_every_check_without_a_crash(rig, body):
    rig.call = lambda *_: Exchange(200, body, None)
    assert failed(rig).keys() == probes.rules(rig.table).keys()


def test_a_system_that_hangs_is_asked_once(rig):
    calls = []
    rig.call = lambda *request: calls.append(request) or Exchange(None, b"", None, "timed out")
    assert failed(rig).keys() == probes.rules(rig.table).keys()
    assert len(calls) == 1


def shim_counters(call, row):
    return read_counters(call, DecisionTables.of(row).shim.port, row.serve.port)


def scored_pass(rig, change=lambda results: None):
    rig.ask("before the pass")
    before, results = shim_counters(rig.call, rig.row), []
    for position, state in enumerate(["a", "x" * 3000, "bb"], 1):
        status, reply = rig.ask(state)
        outcome = "answered" if status == 200 else "refused"
        results.append(
            ItemResult(
                position=position,
                task_id=state,
                ok=status == 200,
                outcome=outcome,
                error=None,
                status_code=status,
                usage=reply.get("usage"),
                request_bytes=1,
            )
        )
    change(results)
    return reconcile(before, shim_counters(rig.call, rig.row), results).model_dump()


def test_counts_that_agree(rig):
    counts = scored_pass(rig)
    tokens = sum(len(request["prompt"]) for request in rig.completions[1:])
    assert counts["agrees"] and set(counts["input_tokens"].values()) == {tokens}
    assert (counts["requests"]["shim"], counts["discarded_output_tokens"]) == (3, 2)


def test_an_engine_whose_usage_differs(rig):
    rig.change_replies(lambda reply: reply["usage"].update(prompt_tokens=5))
    counts = scored_pass(rig)
    assert (counts["agrees"], counts["differing"]) == (False, ["input_tokens"])


def test_a_call_that_went_past_the_shim(rig):
    def call_the_engine(_):
        body = json.dumps(rig.completions[0]).encode()
        rig.call(rig.row.serve.port, "POST", "/v1/completions", body)

    assert scored_pass(rig, call_the_engine)["differing"] == ["engine_calls", "input_tokens"]


def test_a_reply_whose_usage_differs(rig):
    counts = scored_pass(rig, lambda results: results[0].usage.update(input_tokens=1))
    assert counts["differing"] == ["input_tokens"]


def test_metrics_are_summed_over_their_labels(rig):
    def with_labels(inner, body):
        pairs = map(str.split, inner(body).splitlines())
        return "".join(
            f'# HELP {name} 1\n{name}{{e="0"}} {int(n) - 1}.0\n{name}{{e="1"}} 1e+00\n'
            for name, n in pairs
        )

    rig.wrap_engine(with_labels, METRICS)
    assert scored_pass(rig)["agrees"]


@pytest.mark.parametrize("value", ["", "secret", "nan", "1e300", "0.5"])
def test_metrics_that_are_no_counts_are_unread_and_do_not_agree(rig, value):
    rig.wrap_engine(lambda inner, body: inner(body).replace("sum ", f"sum {value} x"), METRICS)
    counts = scored_pass(rig)
    assert (counts["agrees"], counts["differing"]) == (False, [])
    assert counts["unread"] == ["engine_calls", "input_tokens"]


def test_a_shim_that_died_leaves_nothing_to_agree_with(rig):
    gone = shim_counters(lambda *_: Exchange(None, b"", None, "refused"), rig.row)
    counts = reconcile(shim_counters(rig.call, rig.row), gone, []).model_dump()
    assert not counts["agrees"] and len(counts["unread"]) == 3
