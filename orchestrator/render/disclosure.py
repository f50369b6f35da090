"""A row's disclosure: the few hundred words that go beside it on a board."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from enum import IntEnum

from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.evidence.scores import Score
from sealrun.orchestrator.render import about_attempts, about_systems
from sealrun.orchestrator.render import score_words as s
from sealrun.orchestrator.render import wording as w
from sealrun.orchestrator.render.report import Report
from sealrun.orchestrator.render.shred_words import shred_words
from sealrun.orchestrator.render.warnings import warnings

MOST_WORDS = 700
# For the title, the headings and the last line.
_FRAME_WORDS, _TITLE_WORDS = 75, 25
_LINE_WORDS = 70
COST_PART, MODEL_PART = "Cost and measurement conditions", "Model and serving disclosure"


class Need(IntEnum):
    """What is left to the appendix first, when the words run out, comes last here."""

    RESULT = 1
    WORRY = 2
    FACT = 3
    LATER = 4
    DECLARED = 5
    DETAIL = 6


# A sentence or two, or None for the end of a paragraph.
Line = tuple[Need, str] | None


@dataclass(frozen=True)
class Part:
    title: str
    paragraphs: list[str]
    is_warning: bool


@dataclass(frozen=True)
class Disclosure:
    title: str
    parts: list[Part]
    # How many statements did not fit.
    left_out: int


def disclosure(report: Report) -> Disclosure:
    first = "Read this first"
    drafts: dict[str, list[Line]] = {
        first: [line for text in warnings(report) for line in ((Need.WORRY, text), None)],
        "Result": [*_result(report, report.score)] if report.score else [],
        COST_PART: [*_cost(report), None, *_timing(report), None, *_place(report)],
        MODEL_PART: [*_system(report), None, *_history(report), None, *_declared(report)],
    }
    lines = [
        (line[0], order, number, _cut(line[1], _LINE_WORDS))
        for order, draft in enumerate(drafts.values())
        for number, line in enumerate(draft)
        if line
    ]
    kept, room = {}, MOST_WORDS - _FRAME_WORDS
    for need, order, number, text in sorted(lines):
        # A worry is an item of a list, and its dash counts as a word.
        if (size := len(text.split()) + (need == Need.WORRY)) <= room:
            kept[order, number], room = text, room - size
    parts = []
    for order, (title, draft) in enumerate(drafts.items()):
        paragraphs: list[list[str]] = [[]]
        for number, line in enumerate(draft):
            if line is None:
                paragraphs.append([])
            elif (order, number) in kept:
                paragraphs[-1].append(kept[order, number])
        if texts := [" ".join(paragraph) for paragraph in paragraphs if paragraph]:
            parts.append(Part(title, texts, is_warning=title == first))
    return Disclosure(_cut(report.title, _TITLE_WORDS), parts, len(lines) - len(kept))


def _cut(text: str, most: int) -> str:
    words = "".join(c if c.isprintable() else " " for c in text).split()
    return " ".join(words[:most]) + ("\N{HORIZONTAL ELLIPSIS}" if len(words) > most else "")


def _sentence(text: str) -> str:
    return text if text.rstrip().endswith((".", "!", "?")) else f"{text.rstrip()}."


def _figure(score: Score, name: str) -> str:
    span = w.span(name, score.intervals.get(name))
    return w.figure(name, getattr(score, name)) + (
        f" ({s.level_words(score)} {span})" if span else ""
    )


def _result(report: Report, score: Score) -> Iterator[Line]:
    def rank(view: str, among: str = "") -> str:
        if view not in report.standing:
            return ""
        place, of = report.standing[view]
        return f", rank {place} of {of}{among}"

    lead = s.figure_names(score)[0]
    if getattr(score, lead) is not None:
        ranks = rank("capped", " within both caps") + rank(
            lead, " overall" if score.has_axes else ""
        )
        yield Need.RESULT, f"{lead.capitalize()} {_figure(score, lead)}{ranks}."
    if score.composite is not None:
        yield Need.RESULT, f"Composite (secondary) {w.points(score.composite)}{rank('composite')}."
    if not report.standing:
        yield Need.RESULT, "This attempt has no rank on the board."
    elif score.hosted:
        yield Need.RESULT, "Hosted APIs rank apart from self-hosted systems."
    rest = [n for n in s.figure_names(score)[2:] if getattr(score, n) is not None]
    if rest:
        figures = ", ".join(f"{name} {w.figure(name, getattr(score, name))}" for name in rest)
        yield Need.RESULT, f"{figures.capitalize()}, by {score.profile['name']}."
    counts = score.items
    yield (
        Need.RESULT,
        f"It answered {counts.answered:,} of the {counts.total:,} items of {score.pool}.",
    )
    if score.sent_again:
        again = w.counted(score.sent_again, "item")
        yield Need.FACT, f"After a fault, {again} without a result went out again."
    if counts.refused and report.run.receipt.expected_refusals:
        streams = [link.receipt.stream for link in report.run.attempts if link.receipt.stream]
        exact = not any(
            x.refusals.unexpected or x.refusals.missing or x.unnamed_refusals for x in streams
        )
        how = ", exactly as pre-registered" if exact else ""
        yield Need.FACT, f"It refused {counts.refused:,}{how}; they count as wrong."
    if score.field_gaps:
        field = w.counted(len(score.field_gaps), "row")
        yield Need.DETAIL, f"G is {score.terms.basis.gap:.2f}, the median gap of {field}."


def _cost(report: Report) -> Iterator[Line]:
    if not (score := report.score):
        return
    estimate, price = score.estimate, score.estimate.price
    if estimate.usd_per_1000 is None or price.rates is None:
        yield Need.RESULT, f"No cost can be given: {s.cost_words(score)}."
        return
    yield Need.RESULT, f"{s.cost_words(score)}."
    rates = f"USD {price.rates.input:f} in and {price.rates.output:f} out per million tokens"
    if price.outcome == "tariff":
        yield Need.FACT, f"The tariff is {rates}."
    else:
        source = f"as {price.priced_as}" if price.priced_as else "at the row's own rates"
        table = f"price table {score.terms.prices[:12]}"
        yield Need.FACT, f"The base {price.base_model} is priced {source}: {rates} ({table})."
    if price.reason:
        yield Need.DECLARED, f"Reason: {_sentence(price.reason)}"
    if later := report.later("pricing"):
        yield Need.RESULT, f"The pricing was {later}."
    usage, long_items = estimate.common, score.terms.basis.long_items
    tokens = f"{usage.input_tokens:,} input and {usage.output_tokens:,} output tokens"
    yield Need.FACT, f"The system reported {tokens} over {w.counted(usage.items, 'item')}."
    if long_items:
        whole = f"with them, it is {w.dollars(estimate.usd_per_1000_all_items)}"
        yield (
            Need.FACT,
            f"Every row's cost leaves out {w.counted(long_items, 'very long item')}; {whole}.",
        )


def _timing(report: Report) -> Iterator[Line]:
    if not (score := report.score) or not (timing := score.latency):
        return
    where = "over loopback on the node"
    if score.hosted:
        where = f"from {score.hosted.timed_from}, network included, and is unadjusted"
    p50 = w.duration(timing.raw.p50_s)
    yield Need.RESULT, f"The median latency of {p50} was timed one request at a time {where}."
    if timing.adjusted and not score.hosted:
        yield (
            Need.RESULT,
            f"It counts as {w.duration(timing.adjusted.p50_s)}: {s.adjustment(score)}.",
        )
    if timing.over_limit == 0:
        yield Need.FACT, f"{s.time_limit_words(score, timing)}."
    yield from ((Need.RESULT, line) for line in s.scorer_lines(score))
    if found := score.generation:
        if first := found.first_token:
            spans = f"{w.duration(first.p50_s)} (p50) and {w.duration(first.p95_s)} (p95)"
            yield Need.RESULT, f"The first token came after {spans}."
        speed, _, cached = s.generation_lines(found)
        yield from ((Need.RESULT, speed), (Need.FACT, cached))


def _place(report: Report) -> Iterator[Line]:
    links, receipt = report.run.attempts, report.run.receipt
    began, ended = links[0].receipt.started_at, receipt.ended_at
    until = f"{ended:%H:%M}" if began.date() == ended.date() else f"{ended:%Y-%m-%d %H:%M}"
    when = f"{began:%Y-%m-%d %H:%M} to {until} UTC"
    usd = Decimal(sum(link.receipt.cost.usd for link in links))
    if hosted := receipt.hosted:
        spent = f", for {w.dollars(usd)} by the tariff" if hosted.tariff else ""
        yield Need.FACT, f"It was measured from {when}{spent}."
        return
    machines = "; then ".join(dict.fromkeys(_machine(link.receipt) for link in links))
    yield Need.FACT, f"It ran from {when} on {machines}."
    if usd:
        yield Need.FACT, f"The rental cost about USD {usd:.2f}."
    passed = {gate.name for gate in receipt.gates if not gate.failed}
    if receipt.launch and receipt.stream and {"isolation", "hold"} <= passed:
        yield (
            Need.FACT,
            (
                f"Its {receipt.launch.sandbox} sandbox was probed twice for network, a writable "
                f"root and credentials. {about_systems.gates_words(receipt)}"
            ),
        )
    shred = shred_words(about_attempts.last_shred(links[-1]))
    yield Need.FACT, f"The node: {shred}; teardown {links[-1].verified.teardown.status}."


def _machine(receipt: Receipt) -> str:
    if receipt.hardware is None:
        return "a node that was not reached"
    drivers = ", ".join(dict.fromkeys(card.driver for card in receipt.hardware.gpus))
    words = w.hardware_words(receipt) + (f" (driver {drivers})" if drivers else "")
    if offer := receipt.rental.offer:
        return f"{words}, rented from {receipt.rental.kind} ({w.offer_words(offer)})"
    return f"the evaluator's own node ({words})"


def _system(report: Report) -> Iterator[Line]:
    receipt, row = report.run.receipt, report.run.row
    for key, text in about_systems.credits_of(report.amended.row).items():
        later = report.later(key)
        yield Need.FACT, f"{key.capitalize()}: {text}{f' ({later})' if later else ''}."
    if later := report.later("title"):
        yield Need.FACT, f"The title was {later}."
    if hosted := receipt.hosted:
        yield (
            Need.FACT,
            f"The model {hosted.model} was asked at {hosted.url}, run by {hosted.provider}.",
        )
        return
    yield Need.FACT, about_systems.author_code_words(receipt)
    shared = {weights.name for weights in row.weights if weights.shared}
    for pin in receipt.pins.weights:
        source = (
            f"{pin.repo} at {pin.commit}"
            if pin.repo
            else f"a folder with the hash {pin.sha256[:12]}"
        )
        base = ", a base that others share" if pin.name in shared else ""
        yield (
            Need.FACT,
            f"Weights of {pin.name}: {source} "
            f"({w.counted(pin.files, 'file')}, {pin.bytes:,} bytes){base}.",
        )
    if hashed := about_systems.hashed_on_the_node(receipt):
        yield Need.FACT, f"Checked by hash on the node: {', '.join(hashed)}."
    if receipt.pins.image:
        yield Need.FACT, f"The image is {receipt.pins.image}."
    if (build := receipt.build) and build.git:
        yield Need.FACT, f"It was installed from {build.git} at {build.commit}."
    if row.shim:
        agrees = receipt.reconciliation and receipt.reconciliation.agrees
        counts = ", and its counts agree with the engine's" if agrees else ""
        yield (
            Need.FACT,
            f"Our shim answered in front of a stock engine, not the author's server{counts}.",
        )
    if receipt.mapping:
        yield Need.FACT, f"We mapped its answers: {'; '.join(w.pairs(receipt.mapping))}."
    commands = about_systems.commands(receipt)
    if row.function:
        yield Need.FACT, f"Our own server called the function {row.function}."
        commands = [command for command in commands if not command.startswith("serve: ")]
    for command in commands:
        yield Need.DETAIL, f"Command of {command}."


def _history(report: Report) -> Iterator[Line]:
    run, receipt = report.run, report.run.receipt
    if run.attempts[0].receipt.stream:
        lines, worrying = about_attempts.exposure_lines(
            run.attempts[0].receipt, report.duplicate_runs
        )
        if not (worrying or receipt.pool_is_public):
            yield Need.FACT, lines[0]
    yield from ((Need.FACT, line) for line in about_attempts.variant_lines(run))
    if (later := report.later("variant_of")) and (sibling := report.amended.row.variant_of):
        yield Need.FACT, f"It is declared a variant of {sibling} ({later})."
    if report.siblings:
        yield Need.FACT, f"Its siblings on the board: {', '.join(report.siblings)}."
    yield Need.FACT, about_attempts.tally(report.attempts)
    for document in run.attempts[0].verified.registrations:
        if document.amendment and not document.after_exposure:
            why = _sentence(document.why or "")
            yield Need.DECLARED, f"Amendment {document.amendment} came before any item: {why}"
    if again := receipt.determinism:
        yield Need.FACT, about_systems.determinism_words(again, run.protocol.has_axes)


def _declared(report: Report) -> Iterator[Line]:
    """The evaluator's own words. Each is labelled, since any of them may be the only one to fit."""
    ran, now = report.run.row.deviations, report.amended.row.deviations
    for number, text in enumerate(report.run.attempts[0].receipt.deviations, 1):
        gone = " (withdrawn or reworded after the run)" * (text in ran and text not in now)
        yield (
            Need.DECLARED if number <= 3 else Need.DETAIL,
            f"Deviation {number}{gone}: {_sentence(text)}",
        )
    # The pre-registration did not warn of these, so no other fact may crowd them all out.
    for number, text in enumerate((text for text in now if text not in ran), 1):
        yield (
            Need.RESULT if number <= 3 else Need.LATER,
            f"Deviation, {report.later('deviations')}: {_sentence(text)}",
        )
    for document, change in report.amended.corrections:
        number = document.registration.amendment
        yield Need.FACT, f"After the run, amendment {number} changed {_sentence(change)}"
    yield None
    ran, now = report.run.row.notes, report.amended.row.notes
    for note in now:
        if note in ran:
            yield Need.DECLARED, f"Note, not verified: {_sentence(note)}"
        else:
            yield Need.LATER, f"Later note, not verified: {_sentence(note)}"
    if withdrawn := sum(note not in now for note in ran):
        yield Need.LATER, f"Notes that were withdrawn or reworded after the run: {withdrawn}."
