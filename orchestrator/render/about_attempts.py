"""The sections of a report on where and when it ran, and on all that the row tried."""

from collections import Counter
from collections.abc import Mapping, Sequence

from sealrun.manifests.evidence.facts import Exposed
from sealrun.manifests.evidence.journal import cost_of
from sealrun.manifests.evidence.node import Shred
from sealrun.manifests.evidence.phases import WORDS, seconds_by_phase
from sealrun.manifests.evidence.receipt import Confirmation, Receipt
from sealrun.manifests.evidence.registration import Registration
from sealrun.manifests.evidence.scores import Replacement
from sealrun.orchestrator.render import pictures
from sealrun.orchestrator.render import wording as w
from sealrun.orchestrator.render.about_systems import credits_of, filled_pairs
from sealrun.orchestrator.render.claims import Evidence, EvidenceFile, Section
from sealrun.orchestrator.render.shred_words import shred_words
from sealrun.orchestrator.results.amendments import Amended, Document
from sealrun.orchestrator.results.runs import Run, VerifiedAttempt

# By number: the verified attempt, or why it cannot be shown.
Attempts = Mapping[int, VerifiedAttempt | str]


def _cite(receipt: Receipt) -> EvidenceFile:
    return EvidenceFile(receipt.attempt, "receipt.json", receipt)


def conditions(run: Run) -> Section:
    """Each claim has its lines for every attempt of the run."""
    section = Section("Time and spend" if run.receipt.hosted else "Hardware, time and spend")
    for name, label, describe, paths in (
        ("hardware", "Hardware", _hardware, ("hardware",)),
        ("rental", "Node", _rental, ("rental",)),
        ("timeline", "Timeline", _timeline, ("started_at", "ended_at", "stages", "reaped")),
        ("spend", "What measuring cost", _spend, ("cost", "teardown.charged_usd")),
        ("paid_time", "Where the paid time went", _paid_time, ("stages", "cost", "teardown.at")),
        ("teardown", "Teardown", _teardown, ("shred", "teardown")),
    ):
        if run.receipt.hosted and name not in ("timeline", "spend"):
            continue
        if name == "paid_time" and not any(link.receipt.cost.seconds for link in run.attempts):
            continue
        lines, evidence = [], []
        for link in run.attempts:
            prefix = f"Attempt {link.receipt.attempt}: " if len(run.attempts) > 1 else ""
            lines += [prefix + line for line in describe(link) if line]
            evidence += _cite(link.receipt)(*paths)
            if name in ("spend", "teardown"):
                evidence += _confirmations(link)
        open_ended = any(link.verified.teardown.status == "unconfirmed" for link in run.attempts)
        section.say(name, label, lines, evidence, alarm=name == "teardown" and open_ended)
    section.pictures += [pictures.timeline(link.receipt) for link in run.attempts]
    return section


def _confirmations(link: VerifiedAttempt) -> list[Evidence]:
    return [
        evidence
        for file, record in link.verified.records(Confirmation).items()
        for evidence in EvidenceFile(link.receipt.attempt, file, record)("teardown", "further_usd")
    ]


def _hardware(link: VerifiedAttempt) -> list[str]:
    if not (found := link.receipt.hardware):
        return ["The node was not reached."]
    return [*w.machine_lines(found), w.gpu_use_words(link.receipt) or ""]


def _rental(link: VerifiedAttempt) -> list[str]:
    rental = link.receipt.rental
    if rental.offer is None:
        return [f"The evaluator's own node {rental.node}, of kind {rental.kind}."]
    return [f"Rented from {rental.kind}. {w.offer_words(rental.offer)}."]


def _timeline(link: VerifiedAttempt) -> list[str]:
    receipt = link.receipt
    lines = [f"Began {w.moment(receipt.started_at)}; ended {w.moment(receipt.ended_at)}."]
    for stage in receipt.stages:
        if stage.stage == "stream":
            lines.append(
                f"The scored pass began {w.moment(stage.started_at)} "
                f"and took {w.duration(stage.seconds)}."
            )
    if receipt.reaped:
        lines.append("Its controller died, and `reap` closed it.")
        if receipt.version == 1:
            lines.append("Version 1 began it, so nothing bound its results until then.")
    if (stream := receipt.stream) and stream.projected_seconds:
        lines.append(f"The time gate had projected {w.duration(stream.projected_seconds)}.")
    return lines


def _spend(link: VerifiedAttempt) -> list[str]:
    cost, charged = link.receipt.cost, link.verified.teardown.charged_usd
    if hosted := link.receipt.hosted:
        return [
            f"{w.dollars(cost.usd)}, by the tariff." if hosted.tariff else "The row gave no tariff."
        ]
    if link.receipt.rental.offer is None:
        return ["Nothing was rented."]
    further = sum(record.further_usd or 0 for record in link.verified.confirmations)
    return [
        f"About USD {cost.usd:.2f}, as {w.duration(cost.seconds)} held at "
        f"USD {cost.usd_per_hour:.3f} an hour; USD {cost.row_usd:.2f} with earlier attempts.",
        f"About USD {further:.2f} more until the teardown was confirmed." if further else "",
        "The provider gave no figure."
        if charged is None
        else f"The provider charged USD {charged:.2f}.",
        "This is what measuring cost. It is no part of the row's estimated cost.",
    ]


def _paid_time(link: VerifiedAttempt) -> list[str]:
    cost = link.receipt.cost
    phases = seconds_by_phase(link.receipt, paid_only=True)
    parts = {WORDS[phase]: seconds for phase, seconds in phases.items()}
    if (rest := cost.seconds - sum(parts.values())) >= 1:
        parts["keeping the node between attempts"] = rest
    return [
        f"{what.capitalize()}: {w.duration(seconds)}, {seconds / cost.seconds:.0%}, "
        f"USD {cost_of(cost.usd_per_hour, seconds):.2f}."
        for what, seconds in parts.items()
    ]


def last_shred(link: VerifiedAttempt) -> Shred:
    shred, later = link.receipt.shred, link.verified.confirmations
    return later[-1].shred if later and not shred.done else shred


def _teardown(link: VerifiedAttempt) -> list[str]:
    release, shred = link.verified.teardown, last_shred(link)
    state = "UNCONFIRMED" if release.status == "unconfirmed" else release.status.capitalize()
    return [
        f"{state} at {w.moment(release.at)}: {release.detail}.",
        f"Node: {shred_words(shred)}.",
        *(f"{seen.kind} {seen.id}: {seen.state} ({seen.seen})." for seen in release.resources),
    ]


def exposure_lines(first: Receipt, duplicate_runs: Sequence[Exposed]) -> tuple[list[str], bool]:
    """What can be said of a run's first attempt, and whether it should worry a reader."""
    lines, found = [], first.exposure
    if first.again:
        lines.append(f"The system was shown the pool again, for this reason: {first.again}")
    lines += [
        f"Another copy of the workspace showed it this pool too: attempt {t.attempt} of {t.row}."
        if t.pool_sha256 == first.pins.pool
        else f"Another copy of the workspace showed it {t.pool}, which may share items with this "
        f"pool: attempt {t.attempt} of {t.row}."
        for t in duplicate_runs
    ]
    worrying = bool(lines)
    if found and found.seen:
        lines.append(
            f"It had been sent {found.seen:,} of these {found.sealed_items:,} items before."
        )
    if found and found.seen_by_siblings:
        lines.append(
            f"Its declared siblings ({', '.join(found.siblings)}) had been sent "
            f"{found.seen_by_siblings:,} of these {found.sealed_items:,} items before."
        )
    if found and found.revealed:
        lines.append(f"{found.revealed:,} of the items had been revealed to the public before.")
    if found and found.unknown:
        lines.append(
            f"Whether it saw any in {w.counted(found.unknown, 'earlier run')} is unknown: the pool "
            "or the attempt is gone."
        )
    if first.pool_is_public:
        return ["The pool is public.", *lines], worrying
    if found is None:
        return lines or ["Its receipt does not say what the system had seen before."], bool(lines)
    return lines or ["The system had not seen this pool before."], bool(lines)


def variant_lines(run: Run) -> list[str]:
    """In what the run differs from each sibling that was measured before it."""
    found = run.attempts[0].receipt.exposure
    siblings = found.siblings if found else {}
    lines = [f"It differs from {row} in: {', '.join(parts)}." for row, parts in siblings.items()]
    return [f"It is declared a variant of {row}." for row in [run.row.variant_of] if row] + lines


def _kind_of(receipt: Receipt) -> str:
    return "draft" if receipt.mode == "smoke" and not receipt.preregistration else receipt.mode


def tally(attempts: Attempts) -> str:
    receipts = [link.receipt for link in attempts.values() if isinstance(link, VerifiedAttempt)]
    nouns = {"measure": "measurement", "smoke": "smoke test"}
    kinds = Counter(nouns.get(kind, kind) for kind in map(_kind_of, receipts))
    words = ", ".join(w.counted(count, kind) for kind, count in kinds.items())
    ended = Counter(r.status for r in receipts if r.status not in ("complete", "passed"))
    badly = ", ".join(f"{count:,} {status}" for status, count in ended.items())
    words += f" ({badly})" if badly else ""
    return f"The row has {w.counted(len(attempts), 'attempt')} on record: {words}."


def history(
    run: Run, attempts: Attempts, duplicate_runs: Sequence[Exposed], amended: Amended
) -> Section:
    section, receipt = Section("Attempts and amendments"), run.receipt
    links = [link for link in attempts.values() if isinstance(link, VerifiedAttempt)]
    shown = ("mode", "status", "reason", "failed_checks", "links")
    section.say(
        "attempts",
        "Every attempt",
        [*(_attempt_line(number, link) for number, link in attempts.items()), tally(attempts)],
        [evidence for link in links for evidence in _cite(link.receipt)(*shown)],
        alarm=len(links) < len(attempts),
    )
    if (first := run.attempts[0].receipt).stream:
        evidence = _cite(first)("again", "pool_is_public", "exposure")
        lines, alarm = exposure_lines(first, duplicate_runs)
        section.say("exposure", "Earlier exposure", lines, evidence, alarm=alarm)
    if lines := variant_lines(run):
        declared = EvidenceFile(first.attempt, "pins/row.json", run.row)("variant_of")
        section.say(
            "variant", "Variant", lines, declared + _cite(first)("exposure"), kind="declared"
        )
    # A later amendment is in a later attempt's folder only.
    same_pool = [link for link in links if link.receipt.pins.pool == receipt.pins.pool]
    holder = max(
        same_pool, key=lambda link: (len(link.verified.registrations), link.folder == run.folder)
    )
    held = zip(holder.verified.registrations, holder.receipt.preregistration, strict=True)
    documents = {
        digest: (document, holder.receipt.attempt, f"registration/{document.stem}")
        for document, digest in held
    }
    for later in amended.documents:
        stem = run.workspace.relative(later.path).removesuffix(".json")
        documents.setdefault(later.sha256, (later.registration, receipt.attempt, stem))
    for digest, (document, attempt, stem) in documents.items():
        cite = EvidenceFile(attempt, f"{stem}.json", document)
        number, paths = document.amendment, ("at", "after_exposure", "terms.scoring")
        lines = _registration_lines(document, digest)
        if digest not in receipt.preregistration:
            taken = [key for key, by in amended.changed.items() if by.sha256 == digest]
            but = f", but for its {', '.join(taken)}" if taken else ""
            lines.append(f"It came after this attempt, and does not apply to it{but}.")
        section.say(
            f"amendment_{number}" if number else "preregistration",
            f"Amendment {number}" if number else "Pre-registration",
            lines,
            cite(*paths, *(("why", "changes", "checks_changed", "cites") if number else ()))
            + EvidenceFile(attempt, f"{stem}.md")(),
            alarm=document.after_exposure,
        )
    for key, later in amended.changed.items():
        _changed_later(section, run, amended, key, later)
    if probes := [link.receipt for link in links if link.receipt.convention]:
        found = {
            p.attempt: p.convention.model_dump(exclude={"rubrics"}) for p in probes if p.convention
        }
        lines = [
            f"Attempt {number}: {'; '.join(filled_pairs(one))}" for number, one in found.items()
        ]
        section.say(
            "convention",
            "Convention probed",
            lines,
            [e for p in probes for e in _cite(p)("convention")],
        )
    _replacements(section, links)
    return section


def _changed_later(section: Section, run: Run, amended: Amended, key: str, by: Document) -> None:
    row, document = amended.row, by.registration
    said = {name: [text] for name, text in credits_of(row).items()}
    said |= {
        "title": [row.title or ""],
        "notes": row.notes,
        "deviations": row.deviations,
        "variant_of": [row.variant_of or ""],
        "pricing": filled_pairs(row.pricing.model_dump(mode="json") if row.pricing else {}),
    }
    cite = EvidenceFile(run.receipt.attempt, run.workspace.relative(by.path), document)
    section.say(
        f"later_{key}",
        f"{key.replace('_', ' ').capitalize()}, as of amendment {document.amendment}",
        [line for line in said.get(key, ()) if line] or ["Taken out."],
        cite("at", "why", f"terms.row.{key}" if key in document.terms.row else "changes"),
        kind="later",
    )


def _replacements(section: Section, links: list[VerifiedAttempt]) -> None:
    lines, evidence = [], []
    for link in links:
        for file, note in link.verified.records(Replacement).items():
            lines.append(
                f"Attempt {link.receipt.attempt} replaces attempt {note.replaces}: {note.why}"
            )
            evidence += EvidenceFile(link.receipt.attempt, file, note)("replaces", "why")
    if lines:
        section.say("replacement", "Replaced on the board", lines, evidence, kind="declared")


def _attempt_line(number: int, link: VerifiedAttempt | str) -> str:
    if isinstance(link, str):
        return f"{number}: {link}"
    receipt = link.receipt
    parts = [
        f"{number}: {_kind_of(receipt)} on {receipt.pool}, {receipt.status}",
        receipt.reason,
        f"failed {', '.join(receipt.failed_checks)}" if receipt.failed_checks else "",
        f"{w.counted(receipt.items.released, 'item')} released",
        "closed by reap" if receipt.reaped else "",
        "" if receipt.hosted else f"teardown {link.verified.teardown.status}",
        f"about USD {receipt.cost.usd:.2f}" if receipt.cost.usd else "",
    ]
    return "; ".join(filter(None, parts)) + "."


def _registration_lines(document: Registration, digest: str) -> list[str]:
    when = "after" if document.after_exposure else "before"
    lines = [
        f"Frozen {w.moment(document.at)}, {when} the system first saw an item.",
        f"sha256 {digest}",
    ]
    if document.amendment:
        lines += [f"Why: {document.why}", *(f"Changed {change}" for change in document.changes)]
        lines.append(
            f"Checks changed: {', '.join(document.checks_changed) or 'none'}; "
            f"{len(document.checks_identical)} stayed identical."
        )
    return lines
