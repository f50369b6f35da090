"""What `plan` prints."""

import shlex
from typing import Any

from sealrun._api.text.attempt import Rows, indented
from sealrun.manifests.evidence.rentals import Offer
from sealrun.manifests.evidence.stages import WORDS
from sealrun.orchestrator.render.wording import duration, offer_words


def _stated(weights: dict[str, Any]) -> str:
    totals = [
        f"{weights[f'total_{n}']:,} {n}" for n in ("files", "bytes") if f"total_{n}" in weights
    ]
    return f", to have {' and '.join(totals)}" if totals else ""


def _money(shown: dict[str, Any]) -> Rows:
    rows: Rows = [("Offer", offer_words(Offer(**shown["offer"])))] if shown["offer"] else []
    if likely := shown["estimate"]:
        bill = f", about USD {float(likely['usd']):.2f}" if likely["usd"] else ""
        rows.append(("Likely", f"{duration(likely['minutes'] * 60)}{bill}"))
        for phase, part in likely["phases"].items():
            source = "assumed" if part["source"] == "assumed" else f"going by {part['source']}"
            rows.append(("", f"  {duration(part['seconds'])} for {WORDS[phase]} ({source})"))
    if shown["offer"]:
        worst, budget = float(shown["worst_case_usd"]), float(shown["budget_usd"])
        rows.append(("Worst case", f"USD {worst:.2f}, of a budget of USD {budget:.2f}"))
        rows.append(("", f"It assumes that {shown['worst_case_assumes']}."))
    elif shown["node"]:
        rows.append(("Worst case", "nothing is rented"))
    if judge := shown["judge"]:
        who = f"{judge['row']}: {judge['hosted']['model']} at {judge['hosted']['provider']}"
        usd = float(judge["booked_usd"])
        rows.append(("Judge", f"{who}, for at most USD {usd:.2f} of the budget" if usd else who))
    return rows


def plan_summary(shown: dict[str, Any]) -> str:
    pins, pool, node = shown["pins"] or {}, shown["pool"], shown["node"]
    rows: Rows = [("Command", shlex.join(service["command"])) for service in shown["services"]]
    if build := shown["build"]:
        python = build["python"] or "3, the node's own"
        rows += [("Install", f"{line} (Python {python})") for line in build["install"]]
        if build["git"]:
            rows.append(
                ("Source", f"{build['git']} at {pins.get('source_commit') or build['ref']}")
            )
    if shown["hardware"]:
        rows.append(("Hardware", ", ".join(f"{k} = {v}" for k, v in shown["hardware"].items())))
    if least := shown["compute_capability"]["least"]:
        below = shown["compute_capability"]["below"]
        rest = f"below {below}" if below else "up"
        rows.append(("Card", f"compute capability {least} and {rest}"))
    if shown["cuda"]:
        rows.append(("Driver", f"must support CUDA {shown['cuda']}"))
    rows.append(("Image", shown["image"] or "none: the node's own system, read-only"))
    pinned = {snapshot["name"]: snapshot for snapshot in pins.get("weights", [])}
    for weights in shown["weights"]:
        pin = pinned.get(weights["name"], {})
        revision = pin.get("commit") or weights.get("revision", "main")
        source = f"{weights['repo']} at {revision}" if "repo" in weights else weights["path"]
        size = f", {pin['files']:,} files, {pin['bytes']:,} bytes" if pin else _stated(weights)
        rows.append(("Weights", f"{weights['name']}: {source}{size}"))
    rows += [
        (f"Pin: {n}", pins[n]) for n in ("row", "manifest", "code", "environment") if pins.get(n)
    ]
    if pool:
        kind = "public" if pool["public"] else "sealed"
        rows.append(("Pool", f"{pool['name']}: {pool['items']:,} {kind} items, {pool['sha256']}"))
    if requests := shown["requests"]:
        rows.append(("Requests", f"about {requests:,}, as at `seal`; the harness decides how many"))
    if shown["expected_refusals"] is not None:
        rows.append(("Refusals", f"{len(shown['expected_refusals'])} expected"))
    if node:
        kept = f", kept by attempt {shown['kept_by_attempt']}" if shown["kept_by_attempt"] else ""
        rows.append(
            ("Node", f"{node['name']} ({node['kind']}), in {shown['sandbox'] or '?'}{kept}")
        )
    rows.append(("Lease", f"{shown['lease_s'] / 60:g} minutes"))
    rows += _money(shown)
    lines = [f"Plan for {shown['row']}. Nothing was spent.", *indented(rows)]
    lines += [f"Deviation: {deviation}" for deviation in shown["deviations"]]
    lines += [f"Still needed: {need}" for need in shown["still_needed"]]
    return "\n".join(lines + [f"Warning: {warning}" for warning in shown["warnings"]])
