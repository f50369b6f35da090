"""What the commands that make an attempt print."""

from contextlib import suppress

from sealrun._api.text.evidence import milliseconds
from sealrun._api.text.scores import brief_rows
from sealrun.manifests.evidence.receipt import Check, Receipt
from sealrun.manifests.io.terminal_text import shown_path, table
from sealrun.orchestrator.attempt.diagnosis import log_tail
from sealrun.orchestrator.attempt.run import Finished
from sealrun.orchestrator.plan.retry import goes_on_after_a_crash
from sealrun.orchestrator.render.shred_words import shred_words
from sealrun.orchestrator.render.wording import gpu_use_words, offer_words
from sealrun.teardown.shred import LOG_FILE

Rows = list[tuple[str, str]]


def indented(rows: Rows) -> list[str]:
    return [f"  {line}" for line in table(rows).splitlines()]


def attempt_summary(finished: Finished) -> str:
    receipt = finished.receipt
    reason = f": {receipt.reason}" if receipt.reason else "."
    lines = _log_tail(finished)
    failed = [check for gate in receipt.gates for check in gate.failed]
    for number, check in enumerate(failed):
        lines += _refusal(check, is_new=check.mend not in [c.mend for c in failed[:number]])
    lines.append(f"Attempt {receipt.attempt} of {receipt.row} {_verb(receipt)}{reason}")
    scores = brief_rows(finished.score) if finished.score else []
    lines += indented([*_run_rows(receipt), *scores, *_teardown_rows(receipt)])
    lines.append(f"Receipt: {shown_path(finished.folder.receipt_file)}")
    return "\n".join(filter(None, [*lines, finished.hint, _next_step(receipt)]))


def _verb(receipt: Receipt) -> str:
    verbs = {"complete": "is complete", "refused": "was refused", "interrupted": "was interrupted"}
    return verbs.get(receipt.status, receipt.status)


def _log_tail(finished: Finished) -> list[str]:
    """Never once it has seen an item: a terminal's output gets pasted and kept."""
    receipt = finished.receipt
    errors = [c for g in receipt.gates for c in g.failed if "log" in c.mend]
    if receipt.fault == "system" and not receipt.stream and (receipt.status == "failed" or errors):
        with suppress(OSError):
            return [log_tail((finished.folder.private / LOG_FILE).read_bytes(), "system")]
    return []


def _refusal(check: Check, *, is_new: bool) -> list[str]:
    lines = [f"Failed {check.name}: {check.detail}"]
    if is_new and (exchange := check.evidence.get("exchange")):
        reply = " ".join(f"{exchange['status'] or ''} {exchange['reply']}".split())
        lines += [f"  Sent: {exchange['request']}", f"  Got:  {reply}"]
    return [*lines, f"  Mend: {check.mend}"] if is_new else lines


def _origin_rows(receipt: Receipt) -> Rows:
    links = receipt.links
    rows: Rows = []
    if links.retry_of:
        rows.append(("Retry of", f"attempt {links.retry_of}; {len(links.changed)} changes"))
        rows += [("", change) for change in links.changed]
    if links.resumes:
        rows.append(("Goes on", f"from attempt {links.resumes}, at item {receipt.positions[0]:,}"))
    if links.reproduces:
        rows.append(("Reproduces", f"attempt {links.reproduces}"))
    if receipt.mode == "smoke" and not receipt.preregistration:
        rows.append(("Draft", "no terms were frozen"))
    return rows


def _run_rows(receipt: Receipt) -> Rows:
    items, stream, rows = receipt.items, receipt.stream, _origin_rows(receipt)
    counts = f": {items.answered:,} answered, {items.refused:,} refused, {items.failed:,} failed"
    rows.append(
        ("Items", f"{items.released:,} of {items.total:,} released{counts if stream else ''}")
    )
    if stream and stream.unmeasured:
        rows.append(("Not measured", f"{stream.unmeasured:,} in flight, which a resume asks again"))
    if stream and (latency := stream.latency):
        spans = {"p50": latency.p50_ns, "p95": latency.p95_ns, "max": latency.max_ns}
        rows.append(("Latency", ", ".join(f"{n} {milliseconds(ns)}" for n, ns in spans.items())))
    if stream and stream.conditions:
        rows += [("Warning", warning) for warning in stream.conditions.warnings.values()]
    if stream and (unexpected := stream.refusals.unexpected) is not None:
        missing = len(stream.refusals.missing or [])
        others = len(unexpected) + stream.unnamed_refusals
        rows.append(("Refusals", f"{others} unexpected; {missing} expected ones missing"))
    if again := receipt.determinism:
        rows.append(
            (
                "Asked again",
                f"{again.bit_identical} of {again.compared} bit-identical, {again.flipped} flipped",
            )
        )
    if found := receipt.convention:
        base = found.score_is_mean_from
        reversals = ", ".join(f"{what} ({n} of 9)" for what, n in found.reversed_rubric.items())
        rows.append(("Score keys", found.score_keys or "no one convention"))
        rows.append(
            ("Score field", "not the mean" if base is None else f"the mean, counted from {base}")
        )
        rows.append(("Reversed rubric", reversals or "-"))
    checks = [check for gate in receipt.gates for check in gate.checks]
    noted = [c for c in checks if c.evidence.get("likely_truncation") or "waived" in c.evidence]
    rows += [("Note", f"{c.name}: {c.detail}") for c in noted if c.passed]
    if launch := receipt.launch:
        loose = [name for name, limit in launch.limits.items() if not limit.enforced]
        limits = f"; limits not enforced: {', '.join(loose)}" if loose else ""
        rows.append(("Sandbox", f"{launch.sandbox} on {receipt.rental.node}{limits}"))
    if use := gpu_use_words(receipt):
        rows.append(("GPU", use))
    if hosted := receipt.hosted:
        rows.append(("Hosted", f"by {hosted.provider}, timed from {hosted.timed_from}"))
        rows.append(
            ("Cost", f"USD {receipt.cost.usd:.4f} by the tariff" if hosted.tariff else "unknown")
        )
    return rows


def _teardown_rows(receipt: Receipt) -> Rows:
    release, cost, rows = receipt.teardown, receipt.cost, []
    if receipt.hosted:
        return []
    if receipt.rental.offer:
        rows.append(("Machine", offer_words(receipt.rental.offer)))
        total = f"; USD {cost.row_usd:.2f} for the row so far" if cost.row_usd != cost.usd else ""
        rows.append(
            ("Cost", f"about USD {cost.usd:.2f} for {cost.seconds / 60:.1f} minutes{total}")
        )
    if release.kept_until:
        return [*rows, ("Teardown", f"the node is KEPT until {release.kept_until:%H:%M:%S} UTC")]
    state = "confirmed" if release.status == "confirmed" else f"UNCONFIRMED ({release.detail})"
    rows.append(("Teardown", f"{state}; {shred_words(receipt.shred)}"))
    return rows + [("Left", f"{s.kind} {s.id}") for s in release.resources if s.state != "gone"]


def _can_go_on(receipt: Receipt) -> bool:
    if receipt.fault in (None, "evidence") or receipt.items.results >= len(receipt.positions):
        return False
    return receipt.fault != "system" or goes_on_after_a_crash(receipt)


def _next_step(receipt: Receipt) -> str:
    row, stream = receipt.row, receipt.stream
    if receipt.teardown.status == "unconfirmed":
        price = receipt.cost.usd_per_hour
        cost = f", at USD {price:.2f} an hour" if price else ""
        return (
            f"{receipt.rental.tag} MAY STILL BE THERE{cost}. Run `sealrun reap` until it confirms."
        )
    steps = []
    if receipt.convention and (declare := receipt.convention.declare):
        steps.append(f'Declare {declare} under [mapping], then: sealrun retry {row} --why "..."')
    elif receipt.mode == "smoke" and not receipt.preregistration and receipt.fault == "system":
        steps.append(f"Nothing is frozen. Change the row, then: sealrun smoke {row} --draft")
    elif receipt.status == "refused" and receipt.preregistration:
        steps.append(f'After changing the row: sealrun retry {row} --why "..."')
    elif (receipt.mode, receipt.status) == ("smoke", "passed"):
        where = f"--pool {receipt.pool}" + (
            "" if receipt.hosted else f" --node {receipt.rental.node}"
        )
        steps.append(f"To measure it: sealrun measure {row} {where}")
    elif stream and _can_go_on(receipt):
        position = receipt.positions[stream.items.results]
        steps.append(f"To go on at item {position:,}: sealrun measure {row} --resume")
    elif stream and receipt.fault:
        steps.append("What it replied and logged is in the attempt's private folder.")
    if receipt.teardown.status == "kept":
        steps.append("The row's next attempt takes the node. To release it: sealrun reap --kept")
    return "\n".join(steps)
