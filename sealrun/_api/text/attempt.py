"""What the commands that make an attempt print. The words are in templates/attempt.lines."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.io.terminal_text import shown_path, table
from sealrun.orchestrator.attempt.diagnosis import log_tail
from sealrun.orchestrator.attempt.run import Finished
from sealrun.orchestrator.gates.checks import log_may_explain
from sealrun.orchestrator.plan.retry import goes_on_after_a_crash
from sealrun.orchestrator.render.templating import lines, render_run
from sealrun.teardown.shred import LOG_FILE

Rows = list[tuple[str, str]]


def indented(rows: Sequence[Sequence[str]]) -> list[str]:
    return [f"  {line}" for line in table(rows).splitlines()]


def _labelled(caller: Callable[[], str]) -> str:
    rows = [line.partition(":")[::2] for line in lines(caller())]
    return "\n".join(indented(rows)) + "\n"


def _tabled(text: str) -> str:
    return "\n".join(indented([line.split("\t") for line in lines(text)]))


def attempt_summary(finished: Finished) -> str:
    receipt = finished.receipt
    text = render_run(
        "attempt.lines",
        (finished.score or finished.folder.pool()).task.name,
        receipt=receipt,
        score=finished.score,
        failed=[check for gate in receipt.gates for check in gate.failed],
        log=_log_tail(finished),
        path=shown_path(finished.folder.receipt_file),
        hint=finished.hint,
        can_resume=_can_resume(receipt),
        labelled=_labelled,
        tabled=_tabled,
    )
    return "\n".join(filter(None, text.split("\n")))


def _log_tail(finished: Finished) -> str:
    """Never once it has seen an item: a terminal's output gets pasted and kept."""
    receipt = finished.receipt
    helps = receipt.status == "failed" or any(map(log_may_explain, receipt.gates))
    if receipt.fault == "system" and not receipt.stream and helps:
        with suppress(OSError):
            return log_tail((finished.folder.private / LOG_FILE).read_bytes(), "system")
    return ""


def _can_resume(receipt: Receipt) -> bool:
    is_done = not receipt.driven and receipt.items.results >= receipt.items_to_ask
    if receipt.fault in (None, "evidence") or is_done:
        return False
    return receipt.fault != "system" or goes_on_after_a_crash(receipt)
