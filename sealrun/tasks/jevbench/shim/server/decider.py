"""From a System One request to its reply: one engine call for each question."""

from __future__ import annotations

import json
import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sealrun.protocols.systemone.servers import _systemone
from sealrun.runners.servers._http import Json, Refusal, Routes, health
from sealrun.tasks.jevbench.prompts import Rendered, build_prompt, option_count
from sealrun.tasks.jevbench.shim.server.chat import ChatTemplate, Label, find_labels
from sealrun.tasks.jevbench.shim.server.engine import Unanswered, complete

COUNTS = ("engine_calls", "input_tokens", "engine_prompt_tokens", "engine_completion_tokens")


class Audit:
    """The log and the running totals. They hold counts and fixed words, never text."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._totals = dict.fromkeys(("requests", "audit_lines_lost", *COUNTS), 0)
        path.touch()

    def record(self, outcome: str, decisions: list[Json]) -> None:
        with self._lock:
            self._totals["requests"] += 1
            for name in COUNTS:
                self._totals[name] += sum(decision.get(name, 0) for decision in decisions)
            line = {"request": self._totals["requests"], "outcome": outcome, "decisions": decisions}
            try:
                with self._path.open("a") as file:
                    file.write(json.dumps(line) + "\n")
            except OSError:  # A full /out must not cost an answer. The receipt shows the loss.
                self._totals["audit_lines_lost"] += 1

    def totals(self) -> Json:
        with self._lock:
            return dict(self._totals)


@dataclass
class Readout:
    question: Json
    prompt: Rendered
    labels: list[Label]
    ids: list[int]
    logprobs: dict[int, float] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)

    def audited(self) -> Json:
        return {
            "type": self.question["type"],
            "options": len(self.labels),
            "layout": self.prompt.layout,
            "repeated": self.prompt.repeated,
            "rendered_tokens": len(self.ids),
            **self.counts,
        }

    def traced(self) -> Json:
        return {
            "messages": self.prompt.messages,
            "prompt": self.ids,
            "labels": dict(self.labels),
            "logprobs": self.logprobs,
        }


def logsumexp(values: Sequence[float]) -> float:
    top = max(values)
    return top + math.log(math.fsum(math.exp(value - top) for value in values))


class Decider:
    def __init__(self, settings: Json, audit_file: Path) -> None:
        self._settings, self._audit = settings, Audit(audit_file)
        self._chat = ChatTemplate(
            Path(settings["tokenizer_folder"]), settings["template_variables"]
        )
        user = {"role": "user", "content": "?"}
        if any(layout["system"] is not None for layout in settings["layouts"]):
            self._chat.try_out([{"role": "system", "content": "."}, user])
        self.labels = find_labels(self._chat.encode, self._chat.try_out([user]))

    def routes(self) -> Routes:
        return {
            ("GET", "/health"): health,
            ("POST", "/v1/systemone"): lambda body: self._decide(body)[0],
            ("POST", "/sealrun/trace"): self._trace,
            ("GET", "/sealrun/counters"): lambda _: self._audit.totals(),
        }

    def _trace(self, body: bytes) -> Json:
        """The reply with its workings, for probes. Nothing of an earlier request is kept."""
        reply, decisions = self._decide(body)
        return reply | {"trace": {name: one.traced() for name, one in decisions.items()}}

    def _decide(self, body: bytes) -> tuple[Json, dict[str, Readout]]:
        decisions: dict[str, Readout] = {}
        outcome = "shim-error"
        try:
            state, questions = _systemone.parse_request(body)
            # All are checked first, so a refused request costs the engine nothing.
            for name, question in questions.items():
                decisions[name] = self._prepare(state, question)
                self._check_length(decisions[name])
            answers = {name: self._answer(decision) for name, decision in decisions.items()}
            outcome = "answered"
        except Refusal as refusal:
            outcome = refusal.reason if isinstance(refusal, Unanswered) else "malformed"
            raise
        finally:
            self._audit.record(outcome, [decision.audited() for decision in decisions.values()])
        # The one token that the engine samples is thrown away.
        usage = {"input_tokens": sum(len(d.ids) for d in decisions.values()), "output_tokens": 0}
        return {"model": self._settings["model"], "answers": answers, "usage": usage}, decisions

    def _prepare(self, state: object, question: Json) -> Readout:
        count = option_count(question)
        if count > len(self.labels):
            message = f"the tokenizer has labels for {len(self.labels)} options, not {count}"
            raise Unanswered("too-many-options", message, 422)
        labels = self.labels[:count]
        prompt = build_prompt(self._settings, state, question, [label.text for label in labels])
        ids = self._chat.encode(self._chat.render(prompt.messages))
        return Readout(question, prompt, labels, ids)

    def _check_length(self, decision: Readout) -> None:
        length, limit = len(decision.ids), self._settings["context_limit"]
        if length + 1 > limit:
            message = f"{length} tokens and one to answer are over the context limit of {limit}"
            raise Unanswered("over-limit", message, 422)

    def _answer(self, decision: Readout) -> Json:
        allowed = sorted({form for label in decision.labels for form in label.forms})
        decision.counts |= {"engine_calls": 1, "input_tokens": len(decision.ids)}
        completion = complete(self._settings, decision.ids, allowed)
        decision.counts["engine_prompt_tokens"] = completion.prompt_tokens
        decision.counts["engine_completion_tokens"] = completion.completion_tokens
        logprobs = decision.logprobs = completion.logprobs
        if missing := len(set(allowed) - logprobs.keys()):
            message = f"the engine gave no logprob for {missing} of {len(allowed)} label tokens"
            raise Unanswered("missing-label-token", message, 502)
        kind, keys = decision.question["type"], decision.prompt.keys
        scores = [logsumexp([logprobs[form] for form in label.forms]) for label in decision.labels]
        shares = _systemone.softmax(scores, self._settings["temperatures"][kind])
        if (decimals := self._settings["decimals"]) is not None:
            shares = [round(share, decimals) for share in shares]
        if kind == "noul":
            return _systemone.noul_answer(shares[keys.index("yes")])
        if kind == "choice":
            return _systemone.choice_answer(keys, shares)
        return _systemone.score_answer(decision.question["criteria"], shares)
