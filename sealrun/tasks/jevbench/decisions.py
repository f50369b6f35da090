"""Decisions, asked of a chat model with the row's own prompt."""

import json
from collections import defaultdict
from functools import cached_property
from string import ascii_uppercase

from sealrun.manifests.evidence.receipt import Check, Habits
from sealrun.manifests.inputs.row import Row
from sealrun.manifests.io.json_text import as_typed
from sealrun.orchestrator.contracts.protocol import (
    AnyProtocol,
    Ask,
    Call,
    PoolOutline,
    sample,
)
from sealrun.orchestrator.gates.checks import Rules, check, rule
from sealrun.protocols.openai import smoke
from sealrun.protocols.openai.habits import with_reasoning
from sealrun.protocols.openai.parsing.parser import ChatParser
from sealrun.protocols.openai.wire import ChatGates, ChatWire
from sealrun.protocols.systemone import synthetic
from sealrun.protocols.systemone.needs import DecisionNeeds
from sealrun.protocols.systemone.prompts import Decision
from sealrun.runners.agent.parsing import ResponseParser
from sealrun.runners.client.requests import Request
from sealrun.tasks.jevbench.prompts import build_prompt
from sealrun.tasks.jevbench.tables import DecisionTables


def _text(value: object) -> str:
    """Numbers keep the spelling that the item's file gave them."""
    return value if isinstance(value, str) else "" if value is None else as_typed(value).decode()


class ChatDecisions(ChatWire[Decision]):
    takes = Decision

    def __init__(self, row: Row, pool: PoolOutline | None = None) -> None:
        super().__init__(row, pool)
        decisions = DecisionTables.of(row).decisions
        assert decisions
        self.decisions, self._wording = decisions, decisions.wording
        self.by_logprobs = self.decisions.probabilities == "logprobs"

    @cached_property
    def parser(self) -> ResponseParser:
        settings = self.row.model_dump(include={"refusals"})
        if self.habits:
            settings |= self.habits.model_dump(include={"reasoning", "reasoning_end"})
        return ChatParser(**settings, probabilities=self.decisions.probabilities)

    def unfit_for(self, wanted: type[AnyProtocol]) -> tuple[str, str] | None:
        if wanted.takes is not Decision:
            cause = f"holds {wanted.title} items, and the row asks for decisions"
            return cause, "Remove [decisions]."
        needs = DecisionNeeds.model_validate(self.pool.needs)
        if "assets" in needs.forms:
            return "has images, which [decisions] cannot send", "Choose another pool."
        if self.by_logprobs and max(needs.option_counts, default=0) > len(ascii_uppercase):
            return "has items with more options than letters", 'Set probabilities = "json".'
        return None

    def most_tokens(self) -> int:
        return self.decisions.max_tokens or (1 if self.by_logprobs else 1024)

    def request(self, prompt: Decision) -> Request:
        asked, question, labels = self.decisions, prompt.question, prompt.question.labels
        words = {"labels": json.dumps(labels, ensure_ascii=False), "type": question.type}
        generation = {"max_tokens": self.most_tokens(), "temperature": asked.temperature}
        if self.by_logprobs:
            labels = list(ascii_uppercase[: len(labels)])
            generation |= {"logprobs": True, "top_logprobs": asked.top_logprobs}
        wording = self._wording | {"words": words}
        messages = build_prompt(wording, prompt.state, question.wire(), labels, _text).messages
        body = self.body(messages if asked.user else messages[:-1], generation)
        return Request(body, prompt.shape | {"most_tokens": self.most_tokens()})

    @property
    def gates(self) -> "ChatDecisionGates":
        return ChatDecisionGates(self)


class ChatDecisionGates(synthetic.DecisionGates[ChatDecisions], ChatGates[ChatDecisions]):
    """Its synthetic requests are System One's, put into the row's prompt."""

    too_long = "Give the server a longer context, or set a lower `max_tokens` under [decisions]."

    def smoke_rules(self) -> Rules:
        source = self.protocol.decisions.probabilities
        gives = rule(f"for each type in the pool, the {source} gives probabilities", source=source)
        return smoke.rules(self.protocol) | {"gives-probabilities": gives}

    def smoke_checks(self, ask: Ask, call: Call | None) -> list[Check]:
        protocol = self.protocol
        made = synthetic.Synthesizer(protocol, "smoke")
        # A model may slip now and then, which is for the score to show. So each type has two tries.
        requests = [made.short(made.question(kind, 4)) for kind in made.types for _ in range(2)]
        samples = sample(ask, requests)
        if not protocol.by_logprobs:
            whole = filter(None, (smoke.completion_of(one, protocol.parser) for one in samples))
            protocol.habits = with_reasoning(Habits(max_tokens=protocol.most_tokens()), list(whole))
            del protocol.parser  # The next one goes by them.
        if len(checks := smoke.reply_checks(samples, protocol, self.too_long)) == 1:
            return checks
        replies = [one.parsed(protocol.parser) for one in samples]
        failed: dict[str | None, list[str]] = defaultdict(list)
        for kind, first, second in zip(made.types, replies[::2], replies[1::2], strict=True):
            if (first.kept or second.kept) and not (first.probabilities or second.probabilities):
                is_cut = first.ending == "cut-off"
                failed["the answer was cut off at `max_tokens`" if is_cut else first.error] += [
                    kind
                ]
        problems = [f"{', '.join(kinds)}: {why}" for why, kinds in failed.items()]
        hint = "Change the prompt, `max_tokens` or `probabilities` under [decisions]."
        question, text = made.question(), made.text(self.pool.longest)
        long, shorter, short = (
            made.request(part, question) for part in (text, text[len(text) // 10 :], made.text(80))
        )
        return [
            *checks,
            check("gives-probabilities", problems, f"for {', '.join(made.types)}", hint),
            *smoke.long_input_checks(ask, protocol, long, shorter, short)[0],
        ]
