"""Finding out how a server numbers its score levels, with synthetic requests."""

from collections import Counter

from sealrun.manifests.evidence.receipt import Check
from sealrun.manifests.fields import StoredModel
from sealrun.orchestrator.contracts.protocol import Ask, Sample, sample
from sealrun.orchestrator.gates.checks import check
from sealrun.protocols.systemone import synthetic
from sealrun.protocols.systemone.parsing import parser as answers
from sealrun.protocols.systemone.smoke import answer_of
from sealrun.runners.agent.parsing import (
    Invalid,
    probability,
)

_STATE = "It was a superb day, the very best of the whole year."
# By name: the mapping under which replies fit, and what to declare for it.
_CONVENTIONS = {
    "zero-based": ({"score_keys": "zero-based", "score_probabilities": "object"}, None),
    "one-based": (
        {"score_keys": "one-based", "score_probabilities": "object"},
        'score_keys = "one-based"',
    ),
    "list": (
        {"score_keys": "zero-based", "score_probabilities": "list"},
        'score_probabilities = "list"',
    ),
}
_MEAN_TOLERANCE = 0.05
_NOISE = 0.02


class ShownExchange(StoredModel):
    """A synthetic request and its reply, both cut short."""

    request: str
    status: int | None
    reply: str | None


class Rubric(StoredModel):
    """One score question, asked forwards and reversed. `keys` is None if no convention fits."""

    levels: int
    keys: str | None
    exchange: ShownExchange | None = None
    probabilities: list[float] | None = None
    score: float | None = None
    score_is_mean_from: int | None = None
    reversed_rubric: str | None = None


class Convention(StoredModel):
    score_keys: str | None
    declare: str | None
    score_is_mean_from: int | None
    reversed_rubric: dict[str, int]
    rubrics: list[Rubric]


def _read(one: Sample) -> tuple[str | None, list[float]]:
    for name, (mapping, _) in _CONVENTIONS.items():
        try:
            values = answers.by_label(answer_of(one), "score", one.request.shape["labels"], mapping)
            return name, [probability(value) for value in values.values()]
        except Invalid:
            continue
    return None, []


def _mean(values: list[float]) -> float:
    return sum(level * p for level, p in enumerate(values)) / (sum(values) or 1)


def _observe(forward: Sample, backward: Sample) -> Rubric:
    (convention, values), (reversed_convention, reversed_values) = _read(forward), _read(backward)
    levels = len(forward.request.shape["labels"])
    if convention is None or convention != reversed_convention:
        return Rubric(
            levels=levels, keys=None, exchange=(backward if convention else forward).shown()
        )
    score, mean = answer_of(forward).get("score"), _mean(values)
    offset = score - mean if type(score) in (int, float) and score is not None else None
    bases = [b for b in (0, 1) if offset is not None and abs(offset - b) <= _MEAN_TOLERANCE]
    middle = (len(values) - 1) / 2
    lean, reversed_lean = mean - middle, _mean(reversed_values) - middle
    reversal = "moved the mass" if lean * reversed_lean < 0 else "left the mass where it was"
    return Rubric(
        levels=levels,
        keys=convention,
        probabilities=values,
        score=score if offset is not None else None,
        score_is_mean_from=bases[0] if bases else None,
        reversed_rubric="says nothing" if min(abs(lean), abs(reversed_lean)) < _NOISE else reversal,
    )


def find_convention(ask: Ask, made: synthetic.Synthesizer) -> tuple[Convention, Check]:
    counts = made.counts("score")
    requests = []
    for levels in counts:
        question = synthetic.score(levels)
        backward = question.model_copy(update={"criteria": question.criteria[::-1]})
        requests += [made.request(_STATE, question), made.request(_STATE, backward)]
    samples = sample(ask, requests) if requests else []
    rubrics = [_observe(*pair) for pair in zip(samples[::2], samples[1::2], strict=True)]
    keys, bases = {r.keys for r in rubrics}, {r.score_is_mean_from for r in rubrics}
    convention = next(iter(keys)) if len(keys) == 1 else None
    finding = Convention(
        score_keys=convention,
        declare=_CONVENTIONS[convention][1] if convention else None,
        score_is_mean_from=next(iter(bases)) if len(bases) == 1 else None,
        reversed_rubric=Counter(r.reversed_rubric for r in rubrics if r.reversed_rubric),
        rubrics=rubrics,
    )
    odd = next((r.exchange.model_dump() for r in rubrics if r.exchange), None)
    tried = f"every rubric of {', '.join(map(str, counts))} levels"
    return finding, check(
        "one-score-convention",
        [] if convention or not counts else [f"no one known convention fits {tried}"],
        f"{convention} for {tried}" if counts else "not tried: the pool has no score items",
        "No mapping meets this; the server must change.",
        **({"exchange": odd} if odd else {}),
    )
