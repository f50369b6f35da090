"""What a row's function may take and return."""

import json
import runpy
import sys
from types import SimpleNamespace

import numpy
import pytest

from sealrun.protocols.systemone.servers.function.server import FunctionServer
from sealrun.runners.servers._http import Refusal
from tests.lab import CHECKOUT

NOUL = {"type": "noul", "instructions": "Is it?"}
CHOICE = {"type": "choice", "instructions": "Which?", "criteria": {"z": None, "a": "A"}}
SCORE = {"type": "score", "instructions": "How much?", "criteria": ["low", "high"]}
EVEN = {"no": 0.5, "yes": 0.5}


def ask(function, question=NOUL, **more):
    request = {"model": "m", "state": "text", "questions": {"decision": question}} | more
    return json.loads(json.dumps(FunctionServer(function).decide(json.dumps(request).encode())))


@pytest.mark.parametrize(
    ("question", "returned", "wanted"),
    [
        (NOUL, {"yes": 0.75, "no": 0.25}, {"noul": 0.75}),
        (NOUL, {"yes": 0.505, "no": 0.505}, {"noul": 0.5}),
        (CHOICE, {"a": 0, "z": 1}, {"choice": "z", "probabilities": {"z": 1, "a": 0}}),
        (SCORE, dict(enumerate(numpy.float32([0.25, 0.75]))), {"score": 0.75}),
    ],
)
def test_probabilities_become_an_answer(question, returned, wanted):
    reply = ask(lambda state, question: question.clear() or returned, question)
    assert {key: reply["answers"]["decision"][key] for key in wanted} == wanted
    assert "usage" not in reply


@pytest.mark.parametrize(
    ("returned", "status", "words"),
    [
        (None, 422, "refused"),
        ((None, {"input_tokens": 1}), 422, "refused"),
        ([0.5, 0.5], 500, "a list, not a dict"),
        ({"true": 0.5, "false": 0.5}, 500, "not exactly the labels"),
        ({"no": 0.9, "yes": 0.9}, 500, "do not sum to 1"),
        ({"no": False, "yes": True}, 500, "not a number"),
        ({"no": "0.5", "yes": "0.5"}, 500, "not a number"),
        ({"no": float("nan"), "yes": 1}, 500, "not a number"),
        ((EVEN, {"prompt_tokens": 3}), 500, "usage"),
        ((EVEN, 3), 500, "usage"),
    ],
)
def test_what_is_no_answer(returned, status, words):
    with pytest.raises(Refusal, match=words) as caught:
        ask(lambda state, question: returned)
    assert caught.value.status == status


def test_assets_reach_a_function_that_takes_them_and_are_never_dropped():
    seen = []

    async def decide(state, question, assets, labels):
        seen.append((assets, labels))
        return EVEN, {"input_tokens": numpy.int64(7)}

    assert ask(decide, assets={"a": "b"})["usage"] == {"input_tokens": 7, "output_tokens": 0}
    ask(decide)
    assert seen == [({"a": "b"}, ["no", "yes"]), (None, ["no", "yes"])]
    with pytest.raises(Refusal, match="no parameter `assets`"):
        ask(lambda state, question: EVEN, assets={"a": "b"})


def test_the_manuals_wrapper_of_a_jevbench_adapter(monkeypatch):
    class MyAdapter:
        def run(self, task):
            ok, probs = task.question["criteria"] is None, dict.fromkeys(task.labels, 0.5)
            return SimpleNamespace(ok=ok, status=422, probs=probs, usage={"input_tokens": 3})

    monkeypatch.setitem(sys.modules, "my_adapter", SimpleNamespace(MyAdapter=MyAdapter))
    example = CHECKOUT / "docs" / "examples" / "jevbench_adapter.py"
    decide = runpy.run_path(str(example))["decide"]
    assert ask(decide)["usage"]["input_tokens"] == 3
    with pytest.raises(Refusal, match="refused"):
        ask(decide, CHOICE)
    assert example.read_text().split("\n", 2)[2] in (CHECKOUT / "docs" / "systemone.md").read_text()
