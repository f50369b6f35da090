"""From a run's stored replies to the credit that each earns."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

from sealrun.manifests.errors import ScorerFailed
from sealrun.manifests.evidence.receipt import Habits
from sealrun.manifests.evidence.scores import LaterScorer, Metric
from sealrun.orchestrator.contracts.grader import Figures, Grade, Grader, Reply
from sealrun.protocols.openai.parsing.completions import Completion
from sealrun.protocols.openai.parsing.reasoning import answer_of, has_reasoning
from sealrun.protocols.openai.prompts import MOST_ANSWER_TOKENS
from sealrun.protocols.openai.wire import stored_completion, tokens_written
from sealrun.tasks.questions.items import ChatItem
from sealrun.tasks.questions.scorers import Scorer, v1
from sealrun.tasks.questions.scorers.stated import is_bare
from sealrun.tasks.questions.settings import PublicSettings, QuestionPool

# Every score of questions has these keys, as the manual says.
_NO_AXES: dict[str, Any] = {
    **dict.fromkeys(("capability", "intelligence", "calibration", "speed", "cost", "composite")),
    "composites": {},
    "calibration_by_type": {},
}


class QuestionsGrader(Grader):
    metrics = (Metric(name="accuracy", unit="share", better="higher", bounds=(0, 1), ranks=True),)
    _last: tuple[Reply, Completion] | None = None

    @property
    def _named(self) -> LaterScorer | PublicSettings:
        return self.grading.later_scorer or self.grading.pool.described(QuestionPool).chat

    @property
    def runs_foreign_code(self) -> bool:
        return self._named.scorer_sha256 is not None

    def grade_all(self, replies: Iterable[tuple[ChatItem, Reply]]) -> Iterable[Grade]:
        """Whether a reply that was cut off was only a thought shows in the other replies."""
        grades, habits = list[Grade](), self.grading.protocol.habits
        is_known = habits is not None and habits.reasoning != "unknown"
        # Of each reply that shows it, whether the model reasoned; and the places of the others.
        reasoned, cut_off_without = list[bool](), list[int]()
        with self._how_to_amend(), ExitStack() as self._started:
            for place, (item, reply) in enumerate(replies):
                grades.append(self.grade(item, reply) if item.expected else None)
                if item.expected and reply.answered and not self.grading.by_first_rules:
                    made = self._completion(reply)
                    has_thought = has_reasoning(made, self._habits.reasoning_end)
                    if has_thought or made.finish != "length":
                        reasoned.append(has_thought)
                    elif is_known or not is_bare(made.answer):
                        cut_off_without.append(place)
        # The smoke gate may have missed it, and that of an earlier release never looked.
        if 2 * sum(reasoned) > len(reasoned) or not (reasoned or is_known):
            for place in cut_off_without:
                grades[place] = _grade(None)
        return grades

    @contextmanager
    def _how_to_amend(self) -> Iterator[None]:
        try:
            yield
        except ScorerFailed as error:
            amend = f"sealrun amend --pool {self.grading.pool.name} --scorer FILE.py --why TEXT"
            hint = f"The replies are kept. Correct a copy of it, and score every row again: {amend}"
            raise ScorerFailed(error.cause, hint=hint) from None

    def grade(self, item: ChatItem, reply: Reply) -> dict[str, float]:
        if not reply.answered:
            return _grade(0)
        made, habits, scorer = self._completion(reply), self._habits, self._scorer
        if self.grading.by_first_rules:
            is_right = scorer.credit if scorer.bundle else v1.is_right
            return _grade(float(is_right(item, made.answer) or 0))
        is_unchecked = "keeps-to-max-tokens" in self.grading.protocol.row.waivers.of_checks
        limit = item.sealrun.max_tokens or MOST_ANSWER_TOKENS
        if (is_unchecked or habits.takes_no_limit) and tokens_written(made) > limit:
            return _grade(0)
        answer = answer_of(made, habits.reasoning, habits.reasoning_end)
        return _grade(scorer.credit(item, answer, cut_off=made.finish == "length"))

    def details(self, figures: Figures) -> dict[str, Any]:
        unreadable = int(sum(figures.table.numbers.get("unreadable", ())))
        interval = figures.interval("accuracy", (0, 1))
        return _NO_AXES | {
            "accuracy": figures.values.get("accuracy"),
            "intervals": {"accuracy": list(interval)} if interval else {},
            "unreadable": unreadable if self.grading.pool.with_gold else None,
        }

    @cached_property
    def _habits(self) -> Habits:
        return self.grading.protocol.habits or Habits(max_tokens=MOST_ANSWER_TOKENS)

    @cached_property
    def _scorer(self) -> Scorer:
        """Started by the first answer that needs it."""
        digest, scorer_of = self._named.scorer_sha256, self.grading.scorer_of
        bundle = scorer_of(digest) if digest and scorer_of else None
        return self._started.enter_context(Scorer(self._named.scorer, bundle).running())

    def _completion(self, reply: Reply) -> Completion:
        if self._last is None or self._last[0] is not reply:
            self._last = reply, stored_completion(reply.result)
        return self._last[1]


def _grade(credit: float | None) -> dict[str, float]:
    """None is an answer that cannot be read."""
    return {"accuracy": credit or 0, "unreadable": credit is None}
