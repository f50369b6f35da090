"""The sections of a report that say what ran, and how it was held."""

import shlex
from typing import Any

from pydantic import BaseModel

from sealrun.manifests.evidence.node import Conditions
from sealrun.manifests.evidence.receipt import Check, Determinism, Receipt
from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.render import wording as w
from sealrun.orchestrator.render.claims import EvidenceFile, Section
from sealrun.orchestrator.render.score_words import count_words
from sealrun.orchestrator.results.records import Scored
from sealrun.orchestrator.results.runs import Run

_GATES = {
    "inventory": "Inventory on the node",
    "isolation": "Isolation",
    "smoke": "Smoke gate",
    "probe": "Probe",
    "time-gate": "Time gate",
    "hold": "Isolation again, at the hold",
}
_HASHED = {
    "weights-match-manifest": "the weights",
    "code-matches-pin": "the code",
    "environment-matches-lock": "the wheels",
}
_MOST_POSITIONS = 30


def system(receipt: Receipt, row: Row) -> Section:
    section = Section("Model and serving")
    cite, declared = (
        EvidenceFile(receipt.attempt, "receipt.json", receipt),
        EvidenceFile(receipt.attempt, "pins/row.json", row),
    )
    if said := credits_of(row):
        keys = declared(*said)
        section.say("credits", "Author, licence and links", w.pairs(said), keys, kind="declared")
    if hosted := receipt.hosted:
        pace = hosted.requests_per_minute
        lines = [
            f"The model {hosted.model} at {hosted.url}, run by {hosted.provider}.",
            f"At most {pace:g} requests a minute were sent." if pace else "",
            "They went through a proxy, which the latencies include." * hosted.through_proxy,
        ]
        section.say("hosted", "Hosted API", lines, cite("hosted"))
        promises = cite("hosted.not_promised")
        section.say(
            "not_promised", "Promises that do not apply", hosted.not_promised, promises, alarm=True
        )
    else:
        _what_ran(section, receipt, row, cite)
    if receipt.launch:
        section.say("services", "Commands", commands(receipt), cite("launch.services"))
    if shim := row.shim:
        lines = [
            "Served by sealrun's own shim over a stock engine, not by the author's server.",
            f"Layouts: {', '.join(layout.name for layout in shim.layouts)}. "
            f"Context limit: {shim.context_limit:,} tokens.",
        ]
        section.say("shim", "Shim", lines, declared("shim") + cite("pins.first_party"))
    if receipt.reconciliation is not None:
        section.say(
            "reconciliation",
            "Shim against engine",
            filled_pairs(receipt.reconciliation),
            cite("reconciliation"),
        )
    section.say("mapping", "Mappings", w.pairs(receipt.mapping), cite("mapping"), kind="declared")
    section.say("deviations", "Deviations", receipt.deviations, cite("deviations"), kind="declared")
    section.say(
        "waivers",
        "Waivers",
        w.pairs(receipt.waivers),
        cite("waivers"),
        kind="declared",
        alarm=bool(receipt.waivers),
    )
    section.say("notes", "Notes, not verified", row.notes, declared("notes"), kind="declared")
    return section


def _what_ran(section: Section, receipt: Receipt, row: Row, cite: EvidenceFile) -> None:
    pins, shared = receipt.pins, {weights.name for weights in row.weights if weights.shared}
    weights = [
        f"{pin.name}: {f'{pin.repo} at {pin.commit}' if pin.repo else 'a local folder'}; "
        f"{w.counted(pin.files, 'file')}, {pin.bytes:,} bytes."
        + (" Declared a shared base, and so no part of its identity." if pin.name in shared else "")
        for pin in pins.weights
    ]
    manifest = EvidenceFile(receipt.attempt, "pins/MODEL_MANIFEST.json")()
    section.say("weights", "Weights", weights, cite("pins.weights") + manifest)
    hashes = pins.model_dump(exclude={"weights", "image", "pool"}, exclude_none=True)
    section.say("pins", "Pinned by hash", w.pairs(hashes), cite("pins"))
    image = pins.image or "The node's own system, read-only."
    section.say("image", "Image", image, cite("pins.image", "staging"))
    section.say("author_code", "Author's code", author_code_words(receipt), cite("author_code_ran"))
    if receipt.triage is not None:
        lines = filled_pairs(receipt.triage)
        if receipt.triage and not lines:
            lines = ["The weights hold no Python file, auto_map or pickle."]
        section.say("triage", "Code in the snapshots", lines, cite("triage"))
    if receipt.build is not None:
        section.say("build", "Build", filled_pairs(receipt.build), cite("build"))


def _filled(value: Any) -> Any:
    if not isinstance(value, dict | BaseModel):
        return value
    inner = {key: _filled(one) for key, one in dict(value).items()}
    return {key: one for key, one in inner.items() if one not in (None, "", [], {})}


def filled_pairs(values: Any) -> list[str]:
    """Without the keys that hold nothing."""
    return w.pairs(_filled(values))


def credits_of(row: Row) -> dict[str, str]:
    links = ", ".join(f"{name} {address}" for name, address in row.links.items())
    said = {"author": row.author, "licence": row.licence, "links": links}
    return {key: text for key, text in said.items() if text}


def commands(receipt: Receipt) -> list[str]:
    services = receipt.launch.services if receipt.launch else []
    return [f"{service.name}: {shlex.join(service.command)}" for service in services]


def author_code_words(receipt: Receipt) -> str:
    if receipt.author_code_ran:
        return "The author's code ran, in the sandbox."
    if receipt.launch is None:
        return "No author code was executed."
    return "No author code was executed, going by the row's word on whose code it names."


def determinism_words(again: Determinism, has_probabilities: bool) -> str:
    words = (
        f"The first {again.asked} positions were asked again. Of {again.compared} valid both "
        f"times, {again.bit_identical} were bit-identical and {again.flipped} flipped."
    )
    if has_probabilities:
        words += f" The largest difference in probability is {again.largest_difference:.3g}."
    return words


def _check_line(check: Check) -> str:
    if "waived" in check.evidence:
        return f"{check.name} failed, and was {check.detail}"
    return f"{check.name} {'passed' if check.passed else 'FAILED'}: {check.detail}"


_REASONING = {
    "none": "The smoke gate saw no reasoning.",
    "unknown": "No reply at the smoke gate ended by itself, so it may reason without a mark.",
    "marked": "It marks its reasoning, which is never scored.",
    "opened-by-template": "Its replies start within a thought. Only what follows that is scored.",
}


def gates_words(receipt: Receipt) -> str:
    """Of an attempt that sent items."""
    waived = [c.name for gate in receipt.gates for c in gate.checks if "waived" in c.evidence]
    but = f", but for the waived {', '.join(dict.fromkeys(waived))}" if waived else ""
    return f"Every gate passed, on synthetic requests, before any item was sent{but}."


def hashed_on_the_node(receipt: Receipt) -> list[str]:
    """A check that had no file to look at passes too, and then has no evidence."""
    checks = (c for gate in receipt.gates if gate.name == "inventory" for c in gate.checks)
    return [_HASHED[c.name] for c in checks if c.name in _HASHED and c.passed and c.evidence]


def gates(receipt: Receipt) -> Section:
    section, cite = (
        Section("Gates and isolation"),
        EvidenceFile(receipt.attempt, "receipt.json", receipt),
    )
    for number, gate in enumerate(receipt.gates):
        lines = list(map(_check_line, gate.checks))
        label, name = _GATES.get(gate.name, gate.name), gate.name.replace("-", "_")
        section.say(name, label, lines, cite(f"gates.{number}"), alarm=bool(gate.failed))
    if habits := receipt.habits:
        less = ", less what its input takes" if habits.shares_context else ""
        lines = [
            f"An answer may have {habits.max_tokens:,} tokens{less}.",
            _REASONING[habits.reasoning],
        ]
        section.say("habits", "Room and reasoning", lines, cite("habits"))
    if launch := receipt.launch:
        limits = {
            word: [name for name, limit in launch.limits.items() if limit.enforced == enforced]
            for word, enforced in (("Limits enforced", True), ("Limits not enforced", False))
        }
        lines = [f"{launch.sandbox}.", *filled_pairs(limits)]
        section.say("sandbox", "Sandbox", lines, cite("launch.sandbox", "launch.limits"))
    if receipt.stream:
        journal = EvidenceFile(receipt.attempt, "journal.jsonl")()
        section.say("gates_first", "Order", gates_words(receipt), journal)
    return section


def items(run: Run, scored: Scored | None) -> Section:
    section, receipt, counts = Section("Items"), run.receipt, run.counts
    cites = [
        EvidenceFile(link.receipt.attempt, "receipt.json", link.receipt) for link in run.attempts
    ]
    secrecy = "public" if receipt.pool_is_public else "sealed"
    pool = f"{receipt.pool}: {w.counted(receipt.pool_items, 'item')}, {secrecy}."
    record = EvidenceFile(receipt.attempt, "pins/pool.json", run.pool)
    section.say(
        "pool",
        "Pool",
        [pool, f"sha256 {receipt.pins.pool}"],
        cites[-1]("pins.pool") + record("items", "sizes"),
    )
    lines, evidence = [f"None of the {counts.total:,} has a result."], []
    if scored:
        lines = [f"{count_words(scored.score)}. Refused and failed items count as wrong."]
        if scored.score.sent_again:
            lines.append(
                "An item is sent again only while it has no result of the system's own. Those "
                "that waited on a node that was lost are counted too."
            )
        fields = ("items", "cut_off", "sent_again") if scored.score.version > 1 else ("items",)
        evidence = EvidenceFile(receipt.attempt, scored.file, scored.score)(*fields)
    section.say("items", "Counts", lines, [e for cite in cites for e in cite("items")] + evidence)
    streamed = [
        (link.receipt, cite)
        for link, cite in zip(run.attempts, cites, strict=True)
        if link.receipt.stream
    ]
    streams = [receipt.stream for receipt, _ in streamed if receipt.stream]
    if not streams:
        return section
    if not receipt.hosted:
        section.say(
            "input_hash",
            "Sent and received",
            [_arrival(stream.sent_sha256, stream.received_sha256) for stream in streams],
            [
                e
                for _, cite in streamed
                for e in cite("stream.sent_sha256", "stream.received_sha256")
            ],
        )
    actual, unexpected, missing = (
        [position for stream in streams for position in getattr(stream.refusals, part) or ()]
        for part in ("actual", "unexpected", "missing")
    )
    unnamed = sum(stream.unnamed_refusals for stream in streams)
    lines = [f"Actual: {_positions(actual)}.", "The row pre-registered no expectation."]
    if unnamed:
        lines[0] = (
            f"Actual: {len(actual) + unnamed:,}. Pre-registered or very long: "
            f"{_positions(actual)}. The other positions are withheld: they could spell out an item."
        )
    if (expected := receipt.expected_refusals) is not None:
        withheld = f", and {unnamed:,} withheld" if unnamed else ""
        lines[1:] = [f"Pre-registered: {_positions(expected)}."]
        lines.append(
            f"Unexpected: {_positions(unexpected)}{withheld}. "
            f"Expected and not refused: {_positions(missing)}."
        )
    elif not (actual or unnamed):
        lines = []
    rules = EvidenceFile(receipt.attempt, "pins/row.json", run.folder.row())("refusals")
    evidence = [
        e for _, cite in streamed for e in cite("stream.refusals", "stream.unnamed_refusals")
    ] + cites[-1]("expected_refusals")
    section.say(
        "refusals",
        "Refusals",
        lines,
        evidence + rules,
        alarm=bool(unexpected or missing or (unnamed and expected is not None)),
    )
    if rescaled := sum(stream.rescaled for stream in streams):
        text = f"{w.counted(rescaled, 'answer')} did not sum to 1 strictly, and were rescaled."
        section.say(
            "rescaled",
            "Rescaled",
            text,
            [e for _, cite in streamed for e in cite("stream.rescaled")],
        )
    if watched := [(c, cite) for r, cite in streamed if r.stream and (c := r.stream.conditions)]:
        section.say(
            "conditions",
            "Conditions of the timing",
            [line for conditions, _ in watched for line in _condition_lines(conditions)],
            [e for _, cite in watched for e in cite("stream.conditions")],
            alarm=any(conditions.warnings for conditions, _ in watched),
        )
    if again := receipt.determinism:
        section.say(
            "determinism",
            "Determinism",
            determinism_words(again, run.protocol.has_axes),
            cites[-1]("determinism"),
        )
    return section


def _condition_lines(found: Conditions) -> list[str]:
    floor, others, steal = found.timer_floor_ns, found.others_cpu_share, found.steal_share
    return [
        f"The timer's floor on this node: {int(floor) / 1000:.0f} µs." if floor else "",
        f"Connections: {found.connection}.",
        f"Load {found.load_before:.2f} before and {found.load_after:.2f} after.",
        "" if others is None else f"Other work took {others:.1%} of the CPU time.",
        "" if steal is None else f"CPU steal was {steal:.1%}.",
        *(f"Warning: {warning}." for warning in found.warnings.values()),
    ]


def _arrival(sent: str | None, received: str | None) -> str:
    if sent is None or received is None:
        return "The node was lost before the two hashes could be compared."
    return (
        f"The node received what was sent: sha256 {sent}"
        if sent == received
        else "The node did NOT receive what was sent."
    )


def _positions(positions: list[int]) -> str:
    if not positions:
        return "none"
    more = " and more" if len(positions) > _MOST_POSITIONS else ""
    return f"{len(positions):,}, at {', '.join(map(str, positions[:_MOST_POSITIONS]))}{more}"
