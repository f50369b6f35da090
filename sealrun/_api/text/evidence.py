"""What `verify`, `audit`, `compare` and `harness-log` print."""

from itertools import starmap
from typing import TYPE_CHECKING, Any

from sealrun.manifests.evidence.scores import Metric
from sealrun.manifests.io.markup import csv_text
from sealrun.manifests.io.terminal_text import plain, shown_path, table
from sealrun.orchestrator.commands.verify import Verification
from sealrun.orchestrator.render import wording as w
from sealrun.orchestrator.render.wording import milliseconds, shred_words
from sealrun.teardown.audit import IN_ORDER, AuditedRental, AuditReport

if TYPE_CHECKING:
    from sealrun.orchestrator.commands.harness_log import HandedLog

_LONGEST_PROBLEM = 4000
_AUDIT_COLUMNS = ("row", "attempts", "node", "teardown", "shred", "minutes", "usd")


def verified_text(found: Verification) -> str:
    verified, key_id = found.verified, found.verified.key_id
    receipt, at = verified.receipt, verified.timestamped_at
    teardown = verified.teardown.status
    of_what = "requests" if receipt.driven else f"of {receipt.items.total:,} items"
    lines = [
        f"Verified: attempt {receipt.attempt} of {receipt.row}, signed by {key_id}.",
        f"{len(verified.public_files)} public and {verified.private_files} private files "
        f"are unchanged.",
        f"It says: {receipt.status}; {receipt.items.released:,} {of_what} "
        f"released; teardown {teardown}.",
    ]
    if at:
        unchecked = (
            "" if found.authority_checked else " The authority was NOT checked: give --authority."
        )
        lines.append(f"Timestamped {at:%Y-%m-%d %H:%M:%S} UTC.{unchecked}")
    if not verified.is_bundle:
        lines.append("This is an attempt's own folder, and not a bundle.")
    for heading, statements in (
        ("Checked", found.checked),
        ("The signer's word", found.signers_word),
    ):
        lines += [f"{heading}:", *(f"  {statement}" for statement in statements)]
    return "\n".join(lines)


def handed_log_text(log: "HandedLog") -> str:
    from sealrun.orchestrator.render.templating import render

    problem = plain(log.problem or "")[:_LONGEST_PROBLEM].splitlines()
    return render(
        "harness-log.txt", log=log, folder=shown_path(log.folder), problem=problem
    ).strip()


def _audit_cells(rental: AuditedRental) -> list[object]:
    first, last = (rental.attempts or [0])[0], (rental.attempts or [0])[-1]
    attempts = f"{first} to {last}" if first != last else first or None
    state = rental.teardown if rental.teardown in IN_ORDER else rental.teardown.upper()
    shred = shred_words(rental.shred)
    return [
        rental.row or rental.tag,
        attempts,
        rental.node,
        state,
        shred,
        rental.minutes,
        rental.usd,
    ]


def audit_verdict(audit: AuditReport) -> str:
    lines = [f"PROBLEM {problem.what}: {problem.detail}" for problem in audit.problems]
    if not lines:
        asked = ", and every node was asked again" if audit.live else ""
        lines.append(f"Clean: {audit.attempts} attempts are accounted for{asked}.")
    lines += [f"Note: {note}" for note in audit.notes]
    if audit.head:
        lines.append(f"Head of the chain, for publishing: {audit.head}")
    return "\n".join(lines)


def audit_text(audit: AuditReport) -> str:
    rows = [_AUDIT_COLUMNS, *map(_audit_cells, audit.rentals)]
    return f"{table(rows)}\n\n{audit_verdict(audit)}" if audit.rentals else audit_verdict(audit)


def audit_csv(audit: AuditReport) -> str:
    header: list[object] = [*_AUDIT_COLUMNS, "usd_per_hour", "confirmed_at", "tag", "resources"]
    rows = [
        [
            *_audit_cells(rental),
            rental.usd_per_hour,
            rental.confirmed_at and rental.confirmed_at.isoformat(),
            rental.tag,
            "; ".join(f"{s.kind} {s.id}: {s.state}" for s in rental.resources),
        ]
        for rental in audit.rentals
    ]
    return csv_text([header, *rows])


def _paired_row(name: str, found: dict[str, Any]) -> list[object]:
    metric = Metric(name=name, unit=found["unit"], better=found["better"])
    return [
        name,
        *(w.metric_value(metric, found[side]) for side in ("first", "second")),
        w.metric_value(metric, found["difference"], signed=True),
        w.metric_interval(metric, found["interval"], signed=True),
        metric.better,
    ]


def comparison_text(comparison: dict[str, Any]) -> str:
    from sealrun.orchestrator.render.templating import render

    spans = ("p50", "p95", "max")
    rows = [
        [name, *(milliseconds(latency[f"{span}_ns"]) if latency else None for span in spans)]
        for name, latency in zip(comparison["attempts"], comparison["latency"], strict=True)
    ]
    label = "latency under load" if max(comparison["at_once"]) > 1 else "latency"
    parts: dict[str, Any] = {"latency_table": table([[label, *spans], *rows])}
    if paired := comparison["paired"]:
        level = w.interval_name(paired["level"])
        header = ["", "first", "second", "difference", f"paired {level}", "better is"]
        shown = {name: found for name, found in paired["figures"].items() if found}
        parts["untested"] = comparison["driven"] and not all(f["interval"] for f in shown.values())
        parts["independent"] = [n for n, f in shown.items() if f["interval"] and not f["paired"]]
        parts["paired_table"] = table([header, *starmap(_paired_row, shown.items())])
    return render("compare.txt", **comparison, **parts)
