"""From a ladder's steps to what the receipt says of them."""

from collections.abc import Sequence

from sealrun.manifests.evidence.throughput import (
    LoadStep,
    MeanRequest,
    SteadyRates,
    StoppedBy,
    Throughput,
    TokenBasis,
)
from sealrun.orchestrator.throughput.ladder import Ladder
from sealrun.orchestrator.throughput.steady import Level

_BEST_FIRST: tuple[TokenBasis, ...] = ("tokenizer", "reported", "estimated")


def record_of(ladder: Ladder, stopped_by: StoppedBy, pool: str, gpus: Sequence[str]) -> Throughput:
    levels, best = ladder.levels, ladder.best
    answered = [reply for level in levels for burst in level.bursts for reply in burst.answered]
    # One basis for the whole curve, so that its steps can be compared.
    bases = [basis for basis in _BEST_FIRST if all(basis in reply.tokens for reply in answered)]
    bases = bases if answered else ["estimated"]
    is_plateau = stopped_by == "plateau"
    return Throughput(
        **dict(_rates(best or Level(0), bases[0])),
        plateau=is_plateau,
        stopped_by=stopped_by,
        standard_error=ladder.standard_error and _rounded(ladder.standard_error),
        steps=[_step(level, bases[0]) for level in levels],
        token_basis=bases[0],
        request=best and _mean_request(best, bases),
        sized_like=pool,
        gpus=list(gpus),
        joules_per_1000_items=_joules(best) if best and is_plateau else None,
    )


def _rounded(value: float) -> float:
    """After a scored pass the system has seen items, and a whole float has room for text."""
    return float(f"{value:.4g}")


def _percentile(spans: Sequence[int], percent: int) -> str | None:
    return str(int(_rounded(spans[len(spans) * percent // 100]))) if spans else None


def _rates(level: Level, basis: TokenBasis) -> SteadyRates:
    read = level.per_second(lambda reply: reply.tokens[basis][0])
    written = level.per_second(lambda reply: reply.tokens[basis][1])
    return SteadyRates(
        at_once=level.at_once,
        requests_per_s=_rounded(level.per_second()),
        tokens_per_s=_rounded(read + written),
        input_tokens_per_s=_rounded(read),
        output_tokens_per_s=_rounded(written),
    )


def _step(level: Level, basis: TokenBasis) -> LoadStep:
    outcomes = [reply.outcome for burst in level.bursts for reply in burst.replies]
    spans = sorted(reply.latency_ns for reply, _ in level.credited)
    return LoadStep(
        **dict(_rates(level, basis)),
        in_flight=_rounded(level.in_flight),
        sent=len(outcomes),
        answered=outcomes.count("answered"),
        refused=outcomes.count("refused"),
        failed=outcomes.count("failed"),
        steady_s=_rounded(level.seconds),
        latency_p50_ns=_percentile(spans, 50),
        latency_p95_ns=_percentile(spans, 95),
    )


def _mean_request(level: Level, bases: Sequence[TokenBasis]) -> MeanRequest:
    def tokens(basis: TokenBasis, side: int) -> float:
        return _rounded(level.total(lambda reply: reply.tokens[basis][side]) / level.total())

    return MeanRequest(
        bytes=round(level.total(lambda reply: reply.request_bytes) / level.total()),
        input_tokens=tokens(bases[0], 0),
        output_tokens=tokens(bases[0], 1),
        reported_input_tokens=tokens("reported", 0) if "reported" in bases else None,
        reported_output_tokens=tokens("reported", 1) if "reported" in bases else None,
    )


def _joules(level: Level) -> float | None:
    used = [burst.joules for burst in level.measured]
    return None if None in used else _rounded(1000 * sum(filter(None, used)) / level.total())
