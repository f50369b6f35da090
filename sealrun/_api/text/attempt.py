"""What the commands that make an attempt print. The words are in templates/attempt.lines."""

from collections.abc import Callable
from contextlib import suppress

from sealrun.manifests.evidence.receipt import Check, Receipt
from sealrun.manifests.io.terminal_text import shown_path, table
from sealrun.orchestrator.attempt.diagnosis import log_tail
from sealrun.orchestrator.attempt.run import Finished
from sealrun.orchestrator.plan.retry import goes_on_after_a_crash
from sealrun.orchestrator.render.templating import lines, render_run
from sealrun.teardown.shred import LOG_FILE

Rows = list[tuple[str, str]]


def indented(rows: Rows) -> list[str]:
    return [f"  {line}" for line in table(rows).splitlines()]


def _labelled(caller: Callable[[], str]) -> str:
    rows = [line.partition(":")[::2] for line in lines(caller())]
    return "\n".join(indented(rows)) + "\n"


def attempt_summary(finished: Finished) -> str:
    receipt = finished.receipt
    failed = [check for gate in receipt.gates for check in gate.failed]
    text = render_run(
        "attempt.lines",
        (finished.score or finished.folder.pool()).task.name,
        receipt=receipt,
        score=finished.score,
        failed=failed,
        log=_log_tail(finished, failed),
        path=shown_path(finished.folder.receipt_file),
        hint=finished.hint,
        can_resume=_can_resume(receipt),
        labelled=_labelled,
    )
    return "\n".join(filter(None, text.split("\n")))


def _log_tail(finished: Finished, failed: list[Check]) -> str:
    """Never once it has seen an item: a terminal's output gets pasted and kept."""
    receipt = finished.receipt
    errors = [c for c in failed if "log" in c.mend]
    if receipt.fault == "system" and not receipt.stream and (receipt.status == "failed" or errors):
        with suppress(OSError):
            return log_tail((finished.folder.private / LOG_FILE).read_bytes(), "system")
    return ""


def _can_resume(receipt: Receipt) -> bool:
    if receipt.fault in (None, "evidence") or receipt.items.results >= len(receipt.positions):
        return False
    return receipt.fault != "system" or goes_on_after_a_crash(receipt)
