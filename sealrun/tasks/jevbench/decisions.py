"""System One items, asked of a chat model with the row's own prompt."""

import json
from collections import defaultdict
from string import ascii_uppercase

from sealrun.manifests.evidence.receipt import Check, Habits
from sealrun.manifests.inputs.items import Item
from sealrun.manifests.inputs.pools import PoolRecord, SizeBucket
from sealrun.manifests.inputs.row import Row
from sealrun.manifests.io.json_text import as_typed
from sealrun.orchestrator.contracts.protocol import Ask, Call, sample
from sealrun.orchestrator.gates.checks import Rules, check, rule
from sealrun.protocols.openai import smoke
from sealrun.protocols.openai.habits import with_reasoning
from sealrun.protocols.openai.speaking import SpeaksChat
from sealrun.protocols.systemone.protocol import SystemOne
from sealrun.protocols.systemone.synthetic import Synthesizer
from sealrun.runners.agent.common import Json
from sealrun.runners.client.requests import Request, Synthetic
from sealrun.tasks.jevbench.items import DecisionItem, Question
from sealrun.tasks.jevbench.needs import Needs
from sealrun.tasks.questions.tables import PLACEHOLDER, Decisions


def _text(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else as_typed(value).decode()


def _descriptions(question: Question) -> list[object]:
    """In the order of its labels."""
    criteria = question.criteria or {}
    if question.type == "noul":
        return [criteria.get("false"), criteria.get("true")]
    return list(criteria.values() if question.type == "choice" else criteria)


class ChatDecisions(SpeaksChat, SystemOne):
    """Marked as System One is. Its synthetic requests are System One's, put into the prompt."""

    def __init__(self, row: Row, decisions: Decisions) -> None:
        super().__init__(row)
        self._decisions, self._by_logprobs = decisions, decisions.probabilities == "logprobs"

    def unfit_for(self, pool: PoolRecord) -> tuple[str, str] | None:
        if pool.chat:
            return "holds chat items, and the row asks for decisions", "Remove [decisions]."
        if "assets" in pool.forms:
            return "has images, which [decisions] cannot send", "Choose another pool."
        if self._by_logprobs and max(pool.described(Needs).option_counts, default=0) > len(
            ascii_uppercase
        ):
            return "has items with more options than letters", 'Set probabilities = "json".'
        return None

    def most_tokens(self, pool: PoolRecord | None = None) -> int:
        return self._decisions.max_tokens or (1 if self._by_logprobs else 1024)

    def _asking(self, state: object, question: Question) -> bytes:
        asked = self._decisions
        lines = [
            f"{label}: {_text(about)}" if _text(about) else label
            for label, about in zip(question.labels, _descriptions(question), strict=True)
        ]
        generation = {"max_tokens": self.most_tokens(), "temperature": asked.temperature}
        if self._by_logprobs:
            lines = list(map("{}) {}".format, ascii_uppercase, lines))
            generation |= {"logprobs": True, "top_logprobs": asked.top_logprobs}
        values = {
            "state": _text(state),
            "instructions": _text(question.instructions),
            "options": "\n".join(lines),
            "labels": json.dumps(question.labels, ensure_ascii=False),
            "type": question.type,
        }
        messages = [
            {"role": role, "content": PLACEHOLDER.sub(lambda found: values[found[1]], template)}
            for role, template in (("system", asked.system), ("user", asked.user))
            if template
        ]
        return self.body(messages, generation)

    def request(self, item: Item) -> Request:
        assert isinstance(item, DecisionItem)
        return Request(self._asking(item.state, item.question), self._shape(item.question))

    def _shape(self, question: Question) -> Json:
        return question.shape | {"most_tokens": self.most_tokens()}

    def _in_the_prompt(self, request: Synthetic) -> Synthetic:
        asked = json.loads(request.body)
        question = Question(**asked["questions"]["decision"])
        return Synthetic(self._asking(asked["state"], question), self._shape(question))

    def synthetic(self, text: str, pool: PoolRecord | None = None, number: int = 0) -> Synthetic:
        return self._in_the_prompt(super().synthetic(text, pool, number))

    def warm_up(self, pool: PoolRecord | None = None) -> list[Synthetic]:
        return list(map(self._in_the_prompt, super().warm_up(pool)))

    def timed_requests(
        self, pool: PoolRecord, bucket: SizeBucket, size: int, count: int
    ) -> list[Synthetic]:
        return list(map(self._in_the_prompt, super().timed_requests(pool, bucket, size, count)))

    def smoke_rules(self) -> Rules:
        source = self._decisions.probabilities
        gives = rule(f"for each type in the pool, the {source} gives probabilities", source=source)
        return smoke.rules(self) | {"gives-probabilities": gives}

    def smoke_checks(self, ask: Ask, call: Call, pool: PoolRecord) -> list[Check]:
        made = Synthesizer(self.row, "smoke", pool)
        # A model may slip now and then, which is for the score to show. So each type has two tries.
        requests = [made.short(made.question(kind, 4)) for kind in made.types for _ in range(2)]
        samples = sample(ask, list(map(self._in_the_prompt, requests)))
        if not self._by_logprobs:
            whole = filter(None, (smoke.completion_of(one, self.parser) for one in samples))
            self.habits = with_reasoning(Habits(max_tokens=self.most_tokens()), list(whole))
            del self.parser  # The next one goes by them.
        if len(checks := smoke.reply_checks(samples, self)) == 1:
            return checks
        replies = [one.parsed(self.parser) for one in samples]
        failed: dict[str | None, list[str]] = defaultdict(list)
        for kind, first, second in zip(made.types, replies[::2], replies[1::2], strict=True):
            if (first.kept or second.kept) and not (first.probabilities or second.probabilities):
                is_cut = first.ending == "cut-off"
                failed["the answer was cut off at `max_tokens`" if is_cut else first.error] += [
                    kind
                ]
        problems = [f"{', '.join(kinds)}: {why}" for why, kinds in failed.items()]
        hint = "Change the prompt, `max_tokens` or `probabilities` under [decisions]."
        question, text = made.question(), made.text(pool.longest)
        long, shorter, short = (
            self._in_the_prompt(made.request(part, question))
            for part in (text, text[len(text) // 10 :], made.text(80))
        )
        return [
            *checks,
            check("gives-probabilities", problems, f"for {', '.join(made.types)}", hint),
            *smoke.long_input_checks(ask, self, long, shorter, short)[0],
        ]
