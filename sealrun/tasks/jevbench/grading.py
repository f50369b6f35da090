"""The rules for one item. What they give is private: only sums over many items are published."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate

from sealrun.manifests.evidence.results import ItemResult
from sealrun.orchestrator.contracts.protocol import Mark, is_late
from sealrun.tasks.jevbench.items import DecisionItem
from sealrun.tasks.jevbench.profile import Profile


def mark(item: DecisionItem, result: ItemResult, profile: Profile) -> Mark:
    kind, late = item.question.type, is_late(result, profile)
    marked = Mark(kind, item.tier or "standard", item.split or "sealed", late)
    if item.expected is None or item.excluded:
        return marked
    gold, count = str(item.expected), len(item.labels)
    probs = result.probs if result.ok else None
    timely = None if late else probs
    correct = timely is not None and result.prediction == gold
    marked = replace(marked, has_gold=True, correct=correct)
    if probs and kind == "noul":
        marked = replace(marked, valid=True, stated=probs["yes"], happened=gold == "yes")
    elif probs:
        top = max(probs.values())
        marked = replace(marked, valid=True, stated=top, happened=result.prediction == gold)
    if kind == "choice":
        return replace(marked, loss=float(not correct), base=1 - 1 / count)
    if kind == "noul":
        return replace(marked, loss=float(_decision(timely, profile) != gold), base=0.5)
    level, top_level = int(gold), count - 1
    return replace(
        marked,
        loss=_level_error(timely, level, top_level) / top_level,
        base=abs(top_level / 2 - level) / top_level,
        random_base=sum(abs(other - level) for other in range(count)) / count / top_level,
        rps=_ranked_probability_score(probs, level) / top_level if probs else 0,
    )


def _decision(probs: Mapping[str, float] | None, profile: Profile) -> str | None:
    if probs is None:
        return None
    if probs["yes"] >= profile.intelligence.yes_from:
        return "yes"
    return "no" if probs["yes"] <= profile.intelligence.no_up_to else None


def _level_error(probs: Mapping[str, float] | None, gold: int, top_level: int) -> float:
    if probs is None:
        return max(gold, top_level - gold)
    return abs(sum(int(level) * p for level, p in probs.items()) - gold)


def _ranked_probability_score(probs: Mapping[str, float], gold: int) -> float:
    cumulative = accumulate(probs[str(level)] for level in range(len(probs)))
    return sum((share - (level >= gold)) ** 2 for level, share in enumerate(cumulative))
