import json
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from sealrun.protocols.openai.relayed import COMPLETIONS
from sealrun.tasks.harness import dummy
from sealrun.tasks.harness.inside.messages import MARKER
from tests.harness.scripted import query, says


class Step(BaseModel):
    kind: Literal["add", "take"]
    size: int = Field(ge=10, le=11)
    share: float = Field(gt=0, lt=1)
    note: str | None
    code: str = Field(max_length=3)
    after: list["Step"]


class Plan(BaseModel):
    steps: list[Step] = Field(min_length=2)
    pair: tuple[bool, int]
    below: int = Field(le=-5)


def choices(body, **how):
    return json.loads(dummy.reply_to(query(body, **how)).body)["choices"]


def tool(name):
    return {"type": "function", "function": {"name": name, "parameters": Plan.model_json_schema()}}


def test_replies_follow_the_request_and_vary_with_it():
    texts = [choices(says(f"{n % 20}"))[0]["message"]["content"] for n in range(40)]
    assert texts[:20] == texts[20:]
    assert len(set(texts)) > 5
    assert all(MARKER in text for text in texts)


def test_the_judge_passes_some_and_fails_some():
    said = (choices(says(f"{n}"), party="judge")[0]["message"]["content"] for n in range(20))
    assert {text.splitlines()[-1] for text in said} == {"GRADE: C", "GRADE: I"}


def test_a_stream_has_each_choice_with_its_logprobs():
    body = says("?") | {"stream": True, "n": 3, "logprobs": True, "top_logprobs": 2}
    event, done = dummy.reply_to(query(body)).body.decode().split("\n\n")[:2]
    found = json.loads(event.removeprefix("data: "))["choices"]
    assert (done, [one["index"] for one in found]) == ("data: [DONE]", [0, 1, 2])
    tokens = found[0]["logprobs"]["content"]
    assert "".join(one["token"] for one in tokens) == found[0]["delta"]["content"]
    assert {len(one["top_logprobs"]) for one in tokens} == {2}


def test_an_answer_fits_the_schema_that_is_asked_for():
    form = {"type": "json_schema", "json_schema": {"schema": Plan.model_json_schema()}}
    for n in range(10):
        (choice,) = choices(says(f"{n}") | {"response_format": form})
        assert Plan.model_validate_json(choice["message"]["content"]).steps[0].note == MARKER


@pytest.mark.parametrize(
    ("offered", "called"),
    [(["submit", "look", "add"], ["look", "add", "submit", "submit"]), (["look"], ["look"])],
)
def test_each_tool_is_called_once_and_an_agent_then_submits(offered, called):
    body, names = says("?") | {"tools": [tool(name) for name in offered]}, []
    for _ in range(4):
        body["messages"].append(message := choices(body)[0]["message"])
        for call in message.get("tool_calls", ()):
            Plan.model_validate_json(call["function"]["arguments"])
            names.append(call["function"]["name"])
    assert names == called


def test_tool_choice_is_obeyed():
    body = says("?") | {"tools": [tool("look"), tool("add")]}
    assert "tool_calls" not in choices(body | {"tool_choice": "none"})[0]["message"]
    (choice,) = choices(body | {"tool_choice": {"type": "function", "function": {"name": "add"}}})
    assert choice["message"]["tool_calls"][0]["function"]["name"] == "add"


@pytest.mark.parametrize("prompt", [[5, 6, 7], [[5, 6, 7]], "abc"])
def test_an_echo_has_a_number_for_each_token_but_the_first(prompt):
    body = {"prompt": prompt, "echo": True, "logprobs": 1, "max_tokens": 1}
    (choice,) = choices(body, route=COMPLETIONS)
    first, *rest = choice["logprobs"]["token_logprobs"]
    assert (first, len(rest), len(choice["logprobs"]["top_logprobs"])) == (None, 3, 4)
    assert max(rest) < 0


def test_a_malformed_request_is_refused_as_a_server_would():
    assert dummy.reply_to(query({"messages": [], "tools": [3]})).status == 400
