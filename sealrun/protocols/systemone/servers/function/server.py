"""System One in front of `decide(state, question)`, as docs/systemone.md describes it."""

from __future__ import annotations

import asyncio
import inspect
import math
import operator
import os
import pkgutil
import queue
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from copy import deepcopy
from typing import Any

from sealrun.protocols.systemone.servers import _systemone
from sealrun.runners.servers._http import Json, JsonServer, Refusal, health

# A yes/no answer carries one number, so only we can see whether the two added up.
_STRICT_SUM, _LOOSE_SUM = 0.001, 0.02


class BadReturn(Refusal):
    def __init__(self, problem: str) -> None:
        super().__init__(f"the function returned {problem}", 500)


def load(name: str) -> Callable[..., Any]:
    # As `python -m` would: the row's code, or else what lies in an image's working folder.
    sys.path.insert(0, os.getcwd())
    function: Callable[..., Any] = pkgutil.resolve_name(name)
    if not callable(function):
        sys.exit(f"sealrun: {name} is not a function")
    return function


def labels_of(question: Json) -> list[str]:
    if question["type"] == "noul":
        return ["no", "yes"]
    if question["type"] == "choice":
        return list(question["criteria"])
    return [str(level) for level in range(len(question["criteria"]))]


def _shares(returned: object, labels: list[str]) -> list[float]:
    if not isinstance(returned, Mapping):
        raise BadReturn(f"a {type(returned).__name__}, not a dict of probabilities by label")
    if sorted(map(str, returned)) != sorted(labels):
        raise BadReturn(
            'keys that are not exactly the labels: "no" and "yes", the options, or "0" to "n-1"'
        )
    by_label = {str(label): share for label, share in returned.items()}
    # NumPy's and PyTorch's numbers are no floats, but can be made into them.
    if not all(
        hasattr(share, "__float__") and not isinstance(share, (bool, str)) and 0 <= share <= 1
        for share in by_label.values()
    ):
        raise BadReturn("a probability that is not a number from 0 to 1")
    return [float(by_label[label]) for label in labels]


def _answer(question: Json, returned: object) -> Json:
    labels = labels_of(question)
    shares = _shares(returned, labels)
    if question["type"] == "choice":
        return _systemone.choice_answer(labels, shares)
    if question["type"] == "score":
        return _systemone.score_answer(question["criteria"], shares)
    total = math.fsum(shares)
    if (off := round(abs(total - 1), 12)) > _LOOSE_SUM:
        raise BadReturn(f"probabilities that do not sum to 1 within {_LOOSE_SUM}")
    return _systemone.noul_answer(shares[1] / total if off > _STRICT_SUM else shares[1])


def _counts(usage: Any) -> tuple[int, int]:
    try:
        return operator.index(usage["input_tokens"]), operator.index(usage.get("output_tokens", 0))
    except (TypeError, LookupError):
        raise BadReturn('usage that is not {"input_tokens": N, "output_tokens": N}') from None


class FunctionServer:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._parameters = inspect.signature(function).parameters
        self._loop = asyncio.new_event_loop()

    def decide(self, body: bytes) -> Json:
        request = _systemone.read_request(body)
        answers, counts = {}, []
        for name, question in request["questions"].items():
            # It gets a question of its own, which it may change.
            returned = self._call(request, deepcopy(question))
            is_pair = isinstance(returned, tuple) and len(returned) == 2
            probabilities, usage = returned if is_pair else (returned, None)
            if probabilities is None:
                raise Refusal("the function refused it")
            answers[name] = _answer(question, probabilities)
            if usage:
                counts.append(_counts(usage))
        reply = {"model": request.get("model"), "answers": answers}
        if len(counts) == len(answers):
            read, written = map(sum, zip(*counts))  # noqa: B905
            reply["usage"] = {"input_tokens": read, "output_tokens": written}
        return reply

    def _call(self, request: Json, question: Json) -> Any:
        named: Json = {"labels": labels_of(question)} if "labels" in self._parameters else {}
        assets, wanted = request.get("assets"), self._parameters.get("assets")
        if assets and not wanted:
            raise Refusal("the function has no parameter `assets`")
        if wanted and (assets or wanted.default is wanted.empty):
            named["assets"] = assets
        returned = self._function(request["state"], question, **named)
        if inspect.isawaitable(returned):
            return self._loop.run_until_complete(returned)
        return returned


def serve(function: Callable[..., Any], port: int) -> None:
    """Calls it on the thread that loaded it: PyTorch's settings, for one, belong to a thread."""
    decider = FunctionServer(function)
    waiting: queue.SimpleQueue[tuple[bytes, Future[Json]]] = queue.SimpleQueue()

    def hand_over(body: bytes) -> Json:
        reply: Future[Json] = Future()
        waiting.put((body, reply))
        return reply.result()

    server = JsonServer(port, {("GET", "/health"): health, ("POST", "/v1/systemone"): hand_over})
    threading.Thread(target=server.serve_forever, daemon=True).start()
    while True:
        body, reply = waiting.get()
        try:
            reply.set_result(decider.decide(body))
        except Refusal as refusal:
            reply.set_exception(refusal)
        except Exception as error:
            # Its words may quote the item, so they go to the log, which is private.
            traceback.print_exc()
            reply.set_exception(Refusal(f"the function raised {type(error).__name__}", 500))
