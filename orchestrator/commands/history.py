"""Looking back: a row's attempts, who has seen which pool, and two attempts side by side."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from sealrun.manifests.errors import BadInput, SealrunError
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.facts import Confirmed, Exposed, Opened
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.evidence.registration import differences
from sealrun.manifests.evidence.results import largest_difference, latency_of
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.attempt.determinism import paired
from sealrun.orchestrator.results.grading import graded
from sealrun.orchestrator.results.records import Rules
from sealrun.orchestrator.results.runs import Run
from sealrun.orchestrator.results.spread import can_be_paired, difference_interval

Listing = dict[str, Any]


def list_attempts(workspace: Workspace, row: str | None) -> list[Listing]:
    """From the ledger too, so that an attempt whose folder was removed still shows."""
    keys = {folder.key for folder in workspace.attempts(row)}
    ledger = workspace.read_ledger()
    keys |= {fact.key for fact in ledger.facts(Opened) if row in (None, fact.row)}
    confirmed = {fact.tag for fact in ledger.facts(Confirmed)}
    if row and not keys:
        from sealrun.orchestrator.plan.rows import load_row

        load_row(workspace, row)
    lost = {key: {"status": "lost", "reason": why} for key, why in ledger.lost_attempts().items()}
    return [
        _listing(workspace, workspace.attempt(*key), confirmed) | lost.get(key, {})
        for key in sorted(keys)
    ]


def _listing(workspace: Workspace, folder: AttemptFolder, confirmed: set[str]) -> Listing:
    listing: Listing = {"row": folder.key[0], "attempt": folder.key[1], "dir": str(folder.path)}
    listing |= dict.fromkeys(
        ("mode", "pool", "node", "items", "teardown", "minutes", "usd", "links", "driven")
    )
    listing |= {"status": "missing", "reason": "its folder was removed", "failed_checks": []}
    try:
        if folder.receipt_file.exists():
            receipt = folder.receipt(workspace.public_key)
            shown = {"mode", "pool", "status", "reason", "failed_checks", "items", "links"}
            listing |= receipt.model_dump(mode="json", include=shown) | _totals(receipt)
            return (
                listing | {"teardown": "confirmed"} if receipt.rental.tag in confirmed else listing
            )
        if folder.path.is_dir():
            config, live = Journal(folder.path).config, folder.is_live()
            listing |= {"mode": config.mode, "pool": config.pool, "node": config.rental.node}
            listing["status"] = "running" if live else "dead"
            listing["reason"] = "" if live else "no receipt; run `sealrun reap`"
            if not (live or workspace.made_here(folder)):
                listing |= {"status": "elsewhere", "reason": "another clone made it; pull"}
    except (SealrunError, OSError) as error:
        listing |= {"status": "damaged", "reason": str(error)}
    return listing


def _totals(receipt: Receipt) -> Listing:
    return {
        "node": receipt.rental.node,
        # Then `items` counts requests.
        "driven": bool(receipt.driven),
        "teardown": receipt.teardown.status,
        "minutes": round(max(0, (receipt.ended_at - receipt.started_at).total_seconds()) / 60, 2),
        "usd": f"{receipt.cost.usd:f}",
    }


def list_exposures(workspace: Workspace) -> list[Listing]:
    exposures = workspace.read_ledger().dated(Exposed)
    return [{"at": at.isoformat()} | fact.model_dump() for _, at, fact in exposures]


def compare(workspace: Workspace, first: Path, second: Path, rules: Rules) -> Listing:
    runs = Run.open(workspace, first), Run.open(workspace, second)
    (a, results_a), (b, results_b) = ((run.receipt, run.stored_results) for run in runs)
    described = [
        {
            "pins": receipt.pins.model_dump(),
            "row": AttemptFolder(path).row().published(),
            "concurrency": receipt.concurrency,
            "node": receipt.rental.node,
            "sandbox": receipt.launch and receipt.launch.sandbox,
            "gpus": [card.name for card in receipt.hardware.gpus] if receipt.hardware else [],
        }
        for receipt, path in ((a, first), (b, second))
    ]
    same_pool = a.pins.pool == b.pins.pool
    # A driver's requests come in any order, and may depend on earlier replies.
    pairs = paired(results_a, results_b) if same_pool and not a.driven else []
    gaps = [gap for x, y in pairs if (gap := largest_difference(x, y)) is not None]
    flipped = [x.position for x, y in pairs if x.prediction != y.prediction]
    return {
        "attempts": [str(first), str(second)],
        "same_pins": a.pins == b.pins,
        "same_pool": same_pool,
        "driven": bool(a.driven),
        "differences": differences(*described),
        "compared": len(pairs),
        "flipped": len(flipped),
        "flipped_positions": flipped,
        "largest_probability_difference": max(gaps, default=None),
        "mean_probability_difference": sum(gaps) / len(gaps) if gaps else None,
        "at_once": [run.at_once for run in runs],
        "latency_comparable": runs[0].at_once == runs[1].at_once,
        "latency": [
            latency.model_dump() if (latency := latency_of(results)) else None
            for results in (results_a, results_b)
        ],
    } | _scores_apart(*runs, rules)


def _scores_apart(first: Run, second: Run, rules: Rules) -> Listing:
    """The rest of a comparison needs no pool key, so it does not fail for the lack of one."""
    try:
        if not (reason := _why_unpaired(first, second)):
            return {"paired": _paired_differences(first, second, rules), "unpaired_because": None}
    except BadInput as error:
        reason = str(error)
    return {"paired": None, "unpaired_because": reason}


def _why_unpaired(first: Run, second: Run) -> str | None:
    if first.receipt.pins.pool != second.receipt.pins.pool:
        return "the pools differ"
    if first.pool.concurrency != second.pool.concurrency:
        return "the pools were sealed with different concurrencies"
    if first.pool.basis != second.pool.basis:
        return "the pools were sealed with different very long items or gaps"
    if not (first.is_complete and second.is_complete):
        return "a run is not complete"
    return "a run has unmeasured items" if first.unmeasured or second.unmeasured else None


def _paired_differences(first: Run, second: Run, rules: Rules) -> dict[str, Any]:
    """First minus second, with both under the first one's profile, price table and G."""
    method = rules.for_run(first)
    # Each keeps its own [pricing], model and throughput.
    own = replace(rules, profile=method.profile).for_run(second)
    other = replace(method, later_pricing=own.later_pricing, by_first_rules=own.by_first_rules)
    other = replace(other, gpu=own.gpu)
    a, b = graded(first, method), graded(second, other)
    level, figures = method.profile.bootstrap.level, dict[str, Any]()
    for metric in a.described:
        figures[name := metric.name] = None
        if name in a.values and name in b.values:
            difference = a.values[name] - b.values[name]
            spreads = a.spread(name), b.spread(name)
            figures[name] = {
                "first": a.values[name],
                "second": b.values[name],
                "difference": difference,
                "interval": difference_interval(metric, difference, *spreads, level),
                "paired": all(map(can_be_paired, spreads)),
                "unit": metric.unit,
                "better": metric.better,
            }
    hashes = {"profile": method.profile.sha256, "prices": method.table.sha256}
    return hashes | {"level": level, "figures": figures}
