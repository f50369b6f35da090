"""From a run's stored replies to the credit that each earns."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

from sealrun.manifests.evidence.hosted import written_tokens
from sealrun.manifests.evidence.receipt import Habits
from sealrun.manifests.evidence.results import ItemResult
from sealrun.manifests.inputs.items import Item
from sealrun.orchestrator.contracts.protocol import Credits, Grading
from sealrun.orchestrator.token_counts import own_count_of_reply
from sealrun.protocols.openai.parsing.completions import Completion, read_completion
from sealrun.protocols.openai.parsing.reasoning import answer_of, has_reasoning
from sealrun.runners.agent.parsing import Invalid
from sealrun.tasks.questions.items import ChatItem
from sealrun.tasks.questions.scorers import Scorer, v1
from sealrun.tasks.questions.scorers.stated import is_bare
from sealrun.tasks.questions.settings import MOST_ANSWER_TOKENS, ChatSettings


def tokens_written(made: Completion) -> int:
    """Of those that a limit bounds. It does not bound reasoning that only a total shows."""
    reported = made.usage["output_tokens"] if made.usage else 0
    unbounded = written_tokens(made.usage) - reported if made.usage else 0
    ours = own_count_of_reply(made.reasoning + made.answer, None, made.pieces).least
    return max(reported, ours - unbounded)


def credits_for(
    replies: Iterable[tuple[Item, ItemResult]],
    grading: Grading,
    habits: Habits | None,
    *,
    may_pass_limit: bool,
) -> Credits:
    with_gold = ((i, result) for i, result in replies if isinstance(i, ChatItem) and i.expected)
    if (first := next(with_gold, None)) is None:
        return {}
    with _scorer(first[0].sealrun, grading).running() as scorer:
        return _credits(chain([first], with_gold), scorer, grading.version, habits, may_pass_limit)


def _credits(
    replies: Iterable[tuple[ChatItem, ItemResult]],
    scorer: Scorer,
    version: int,
    habits: Habits | None,
    may_pass_limit: bool,
) -> Credits:
    earned: Credits = {}
    is_known = habits is not None and habits.reasoning != "unknown"
    habits = habits or Habits(max_tokens=MOST_ANSWER_TOKENS)
    # Of each reply that shows it, whether the model reasoned; and the positions of the others.
    reasoned, cut_off_without = list[bool](), list[int]()
    for item, result in replies:
        made = _completion(result)
        if version == 1:
            is_right = scorer.credit if scorer.bundle else v1.is_right
            earned[result.position] = float(is_right(item, made.answer) or 0)
            continue
        is_cut, has_thought = made.finish == "length", has_reasoning(made, habits.reasoning_end)
        if is_cut and not has_thought:
            cut_off_without += [] if is_bare(made.answer) and not is_known else [result.position]
        else:
            reasoned.append(has_thought)
        limit = item.sealrun.max_tokens or MOST_ANSWER_TOKENS
        if (may_pass_limit or habits.takes_no_limit) and tokens_written(made) > limit:
            earned[result.position] = 0
        else:
            answer = answer_of(made, habits.reasoning, habits.reasoning_end)
            earned[result.position] = scorer.credit(item, answer, cut_off=is_cut)
    # The smoke gate may have missed it, and that of an earlier release never looked.
    if 2 * sum(reasoned) > len(reasoned) or not (reasoned or is_known):
        earned |= dict.fromkeys(cut_off_without)
    return earned


def _scorer(settings: ChatSettings, grading: Grading) -> Scorer:
    named = grading.later or settings
    digest = named.scorer_sha256
    return Scorer(named.scorer, grading.scorer_of(digest) if digest else None)


def _completion(result: ItemResult) -> Completion:
    try:
        made = read_completion((result.reply or "").encode(errors="surrogateescape"))
    except Invalid:  # An error which says that reasoning took all the tokens.
        made = Completion(finish="length")
    return replace(made, pieces=result.pieces)
