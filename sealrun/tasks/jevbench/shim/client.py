"""What the shim's probes ask of the shim and of its engine. Synthetic requests only."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.contracts.protocol import Call
from sealrun.protocols.systemone import synthetic
from sealrun.protocols.systemone.parsing.parser import SystemOneParser
from sealrun.protocols.systemone.prompts import Decision, Question
from sealrun.protocols.systemone.tables import SystemOneTables
from sealrun.runners.agent.common import Json
from sealrun.runners.agent.parsing import ParsedReply
from sealrun.runners.agent.timing.client import Exchange
from sealrun.tasks.jevbench.shim.settings import Shim

Reply = TypeVar("Reply", bound=BaseModel)

_BEYOND_THE_LETTERS = 30
_PADDING = -9999.0
_SHOWN_BYTES = 300


@dataclass(frozen=True)
class Case:
    name: str
    state: str
    question: Question


def _choice(instructions: str, names: Sequence[str]) -> Question:
    return Question(type="choice", instructions=instructions, criteria=dict.fromkeys(names))


# None has a right answer. Where a model is sure, it is as sure with its adapter as without.
CASES = (
    Case("noul", "Somebody left a parcel somewhere dry.", synthetic.noul()),
    Case("score", "It rained, then a friend called, then the train was late.", synthetic.score(5)),
    Case(
        "choice",
        "A ball was drawn from a bag, and nobody saw it.",
        _choice("Which colour was it?", ["red", "green", "blue", "white"]),
    ),
    Case(
        "wide-choice",
        "A locker was picked at random.",
        _choice("Which one?", [f"no{n}" for n in range(1, _BEYOND_THE_LETTERS + 1)]),
    ),
)


class NoEvidence(Exception):
    """A request that a probe rests on got no usable reply."""


class _Read(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class Trace(_Read):
    prompt: list[int]
    labels: dict[str, list[int]]
    logprobs: dict[int, float]


class _Traced(_Read):
    answers: dict[str, Json]
    trace: dict[str, Trace]


class _Logprobs(_Read):
    top_logprobs: list[dict[str, float]] = Field(min_length=1)


class _Choice(_Read):
    logprobs: _Logprobs


class _Usage(_Read):
    prompt_tokens: int


class _Completion(_Read):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage


class _Tokens(_Read):
    tokens: list[int]


@dataclass(frozen=True)
class Completed:
    logprobs: dict[int, float]
    prompt_tokens: int


class ShimClient:
    """Each request is sent once, however many checks rest on its reply."""

    def __init__(self, call: Call, row: Row, shim: Shim) -> None:
        self._call, self._row, self._shim = call, row, shim
        self._exchanges: dict[tuple[int, str, bytes], Exchange] = {}

    def _post(self, port: int, route: str, body: bytes) -> Exchange:
        if (port, route, body) not in self._exchanges:
            # After one request has hung or been dropped, each further one would cost the timeout.
            lost = next((one for one in self._exchanges.values() if one.status is None), None)
            self._exchanges[port, route, body] = lost or self._call(port, "POST", route, body)
        return self._exchanges[port, route, body]

    def _read(self, port: int, route: str, body: bytes, model: type[Reply]) -> Reply:
        exchange = self._post(port, route, body)
        who = f"the {'shim' if port == self._shim.port else 'engine'}'s {route}"
        if exchange.status != 200:
            shown = exchange.error or exchange.body[:_SHOWN_BYTES].decode(errors="replace")
            raise NoEvidence(f"{who} gave {exchange.status or 'no reply'}: {shown}")
        try:
            return model.model_validate_json(exchange.body)
        except ValidationError as error:
            place = ".".join(map(str, error.errors()[0]["loc"])) or "JSON"
            raise NoEvidence(f"{who} gave a reply with no usable {place[:80]}") from error

    def _body(self, case: Case) -> bytes:
        return Decision(case.state, case.question).body(self._row.model)

    def asked(self, case: Case) -> Exchange:
        """By the route that the items take."""
        return self._post(self._shim.port, "/v1/systemone", self._body(case))

    def answered(self, case: Case) -> ParsedReply:
        exchange, question = self.asked(case), case.question
        parsed = self._parsed(exchange.status, exchange.body, question)
        if parsed.outcome != "answered":
            raise NoEvidence(f"the shim did not answer the {case.name}: {parsed.error}")
        return parsed

    def _parsed(self, status: int | None, body: bytes, question: Question) -> ParsedReply:
        parser = SystemOneParser(SystemOneTables.of(self._row).mapping.model_dump(), [])
        return parser.parse(status, body, question.shape)

    def traced(self, case: Case) -> tuple[Trace, dict[str, float]]:
        """The shim's workings, and the probabilities that it made of them."""
        request = (self._shim.port, "/sealrun/trace", self._body(case))
        trace = self._read(*request, _Traced).trace.get("decision")
        parsed = self._parsed(200, self._post(*request).body, case.question)
        if trace is None or len(trace.labels) != len(case.question.labels):
            raise NoEvidence(f"the shim's trace of the {case.name} lacks a label for each option")
        if parsed.probabilities is None:
            raise NoEvidence(f"the shim's traced {case.name} is invalid: {parsed.error}")
        return trace, parsed.probabilities

    def tokens(self, text: str) -> list[int]:
        request = {"model": self._shim.model, "prompt": text, "add_special_tokens": False}
        body = json.dumps(request).encode()
        return self._read(self._row.server.port, "/tokenize", body, _Tokens).tokens

    def completed(self, model: str, prompt: list[int], allowed: Sequence[int]) -> Completed:
        request = {
            "model": model,
            "prompt": prompt,
            "max_tokens": 1,
            "temperature": 0,
            "allowed_token_ids": sorted(allowed),
            "logprobs": len(allowed),
            "return_tokens_as_token_ids": True,
        }
        body = json.dumps(request).encode()
        reply = self._read(self._row.server.port, "/v1/completions", body, _Completion)
        top = reply.choices[0].logprobs.top_logprobs[0]
        try:
            logprobs = {int(k.removeprefix("token_id:")): v for k, v in top.items() if v > _PADDING}
        except ValueError:
            raise NoEvidence("the engine ignores return_tokens_as_token_ids") from None
        return Completed(logprobs, reply.usage.prompt_tokens)
