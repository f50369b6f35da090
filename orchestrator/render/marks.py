"""What a reader must know before comparing a row's figures with another's."""

from typing import Any

from pydantic import model_validator

from sealrun.manifests.evidence.scores import Score
from sealrun.manifests.fields import StoredModel
from sealrun.orchestrator.render.view import RunView
from sealrun.orchestrator.render.wording import percent
from sealrun.orchestrator.tasks import load_task, running

# Only these should worry a reader, and so are amber.
_ALARMS = {
    # A figure may be wrong, or too good.
    *("partial", "tampered", "unmeasured-items", "earlier-scorer", "short-of-room"),
    *("unscored-samples", "self-reported", "unused-replies", "timing-disturbed"),
    *("usage-flagged", "own-estimate", "checks-waived", "not-preregistered"),
    # The system may have known the items.
    *("seen-before", "seen-items", "exposure-unknown", "measured-twice"),
    *("revealed-items", "after-reveal"),
    # The items may have got out.
    *("trace-on-disk", "teardown-unconfirmed"),
}
# These change no comparison, or the row's cells say the same. The board has them on demand.
_ROUTINE = {
    *("resumed", "reaped", "shared-base", "amended-later", "seen-by-sibling", "repriced"),
    *("unpriced", "over-cost-cap", "over-latency-cap"),
}


class Mark(StoredModel):
    name: str
    text: str
    alarm: bool = False

    @model_validator(mode="before")
    @classmethod
    def _alarm_by_name(cls, given: dict[str, Any]) -> dict[str, Any]:
        return given | {"alarm": True} if given.get("name") in _ALARMS else given

    @property
    def is_routine(self) -> bool:
        return self.name in _ROUTINE


def _priced(score: Score) -> tuple[int, int]:
    """The tokens beyond those that were reported."""
    usage = score.estimate.all_items
    return usage.imputed_input_tokens, usage.imputed_output_tokens


def _share_before(old: Score, score: Score) -> str:
    """The first share that has changed. Those rest on the grading alone."""
    shares = (one for one in old.metrics if one.unit == "share")
    return next((percent(m.value) for m in shares if m.value != score.metric(m.name).value), "")


def marks_of(view: RunView) -> list[Mark]:
    run, score, amended, first = view.run, view.score, view.amended, view.first
    found = {
        "partial": run.has_results and not run.is_complete and "partial run",
        "teardown-unconfirmed": view.teardown_unconfirmed and "teardown unconfirmed",
        "trace-on-disk": view.left_a_trace and "trace found on the node's disk",
        "resumed": len(view.attempts) > 1 and f"resumed: {len(view.attempts)} attempts",
        "seen-before": bool(first.again) and "had seen the pool before",
        "measured-twice": bool(view.duplicate_runs)
        and "also measured in another copy of the workspace",
        "reaped": view.was_reaped and "closed by reap",
        "tampered": run.receipt.fault == "evidence" and "tampered with",
        "shared-base": bool(view.shared_weights) and "on a shared base",
        "variant": bool(sibling := amended.row.variant_of or run.row.variant_of)
        and f"variant of {sibling}",
        "checks-waived": bool(waived := run.row.waivers.of_checks)
        and f"waived: {', '.join(waived)}",
        "fewer-at-once": run.has_results
        and run.at_once < min(first.concurrency, first.pool_items)
        and f"took {run.at_once:,} at once, of the {first.concurrency:,} allowed",
        "amended-later": bool(amended.changed) and f"amended later: {', '.join(amended.changed)}",
    }
    if (exposure := first.exposure) and not first.pool_is_public:
        of_all = f"of {exposure.sealed_items:,} sealed items"
        found |= {
            "seen-items": not first.again
            and exposure.seen > 0
            and f"had seen {exposure.seen:,} {of_all}",
            "seen-by-sibling": exposure.seen_by_siblings > 0
            and f"a sibling had seen {exposure.seen_by_siblings:,} {of_all}",
            "exposure-unknown": exposure.unknown > 0 and "earlier exposure unknown",
        }
    pages = load_task(view.task).pages()
    if score:
        estimate = score.estimate
        estimated = estimate.common.estimated > 0
        cost = estimate.times_cap or 0
        latency = (score.latency.times_cap or 0) if score.latency else 0
        old = next((one for one in view.signed_scores.values() if one.by_first_rules), None)
        is_corrected = not (score.by_first_rules or score.later_scorer)
        before = _share_before(old, score) if old and is_corrected else ""
        found |= {
            "over-cost-cap": cost > 1 and f"{cost:.3f} times the cost cap",
            "over-latency-cap": latency > 1 and f"{latency:.3f} times the latency cap",
            "unpriced": estimate.usd_per_1000 is None and "unpriced",
            "usage-flagged": len(estimate.flags) > estimated and "token usage flagged",
            "usage-estimated": estimated and "tokens estimated",
            "no-gold": not score.with_gold and "no gold",
            "not-preregistered": not score.preregistered and "not the pre-registered scoring",
            "repriced": bool(old and _priced(old) != _priced(score))
            and "priced again, by our own count of its tokens",
            "rescored": bool(before) and f"scored again by corrected rules; was {before}",
        }
        with running(view.task):
            found |= pages.marks(score)
    found |= {doubt.name: doubt.text for doubt in view.doubts}
    return [Mark(name=n, text=text, alarm=n in pages.alarms) for n, text in found.items() if text]
