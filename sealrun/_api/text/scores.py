"""What `score`, `report` and `prices` print."""

import json
from typing import TYPE_CHECKING, Any

from sealrun._api.text import seal
from sealrun.manifests.evidence.scores import Score
from sealrun.manifests.inputs.prices import PriceTable
from sealrun.manifests.io.terminal_text import table
from sealrun.orchestrator.render import score_words as s
from sealrun.orchestrator.render import wording as w

if TYPE_CHECKING:
    from sealrun.orchestrator.render.board import Board
    from sealrun.orchestrator.results.prices import Freezing, Priced
    from sealrun.tasks.jevbench.gap import FieldGap


def brief_rows(score: Score) -> list[tuple[str, str]]:
    """For the summary of an attempt."""
    names = s.figure_names(score)
    had = [f"{n} {w.figure(n, value)}" for n in names if (value := getattr(score, n)) is not None]
    rows = [
        ("Score", "; ".join(filter(None, [", ".join(had) or "none", s.unreadable_words(score)]))),
        ("Estimate", s.cost_words(score)),
    ]
    if len(score.receipts) > 1 or score.sent_again or score.cut_off:
        rows.insert(0, ("Whole run", s.count_words(score)))
    if found := score.generation:
        if first := found.first_token:
            rows.append(
                ("First token", f"p50 {w.duration(first.p50_s)}, p95 {w.duration(first.p95_s)}")
            )
        rows += [("Replies", line) for line in s.generation_lines(found)]
    return rows + [("Note", note) for note in score.notes]


def score_text(score: Score) -> str:
    rules = f", by {score.profile['name']}" if score.has_axes else ""
    parts = [f"{score.row} on {score.pool}{rules}"]
    parts.append(table([["", "", s.level_words(score)], *s.headline_rows(score)]))
    if score.groups:
        parts.append(table(s.group_rows(score)))
    lines = [f"Items: {s.count_words(score)}.", *s.scorer_lines(score)]
    lines += s.generation_lines(score.generation) if score.generation else []
    if timing := score.latency:
        parts.append(table(s.latency_rows(score, timing)))
        if timing.times_cap is not None:
            label = "Latency" if score.hosted else "Adjusted"
            lines.append(
                f"{label}: {s.adjustment(score)}; p50 is {s.against_cap(timing.times_cap)}."
            )
            lines.append(f"Time limit: {s.time_limit_words(score, timing)}.")
    estimate = score.estimate
    lines.append(f"Cost: {s.cost_words(score)}.")
    if estimate.usd_per_1000 is not None:
        lines.append(
            f"That is over {estimate.common.items:,} common items. Over all "
            f"{estimate.all_items.items:,}: {w.dollars(estimate.usd_per_1000_all_items)}."
        )
    return "\n\n".join([*parts, "\n".join(lines + [f"Note: {note}" for note in score.notes])])


def paired_text(paired: dict[str, Any]) -> str:
    def signed(name: str, value: float) -> str:
        return f"{value:+.1%}" if name == "accuracy" else f"{value:+.1f}"

    rows = [["", "first", "second", "difference", f"paired {paired['level'] * 100:g}% interval"]]
    for name, found in paired["figures"].items():
        if found:
            sides = [w.figure(name, found[side]) for side in ("first", "second")]
            ends = " to ".join(signed(name, end) for end in found["interval"])
            rows.append([name, *sides, signed(name, found["difference"]), ends])
    return table(rows)


def later_scorer_text(done: dict[str, Any]) -> str:
    lines = [f"On record: the pool {done['pool']} is now scored by {done['scorer']}."]
    lines += seal.scorer_lines(done)
    if scored := [one for one in done["rows"] if not one["problem"]]:
        rows = [
            [r["row"], *(w.figure("accuracy", r[k]) for k in ("before", "accuracy"))]
            for r in scored
        ]
        lines.append(table([["row", "before", "now"], *rows]))
    lines += [f"NOT SCORED {r['row']}: {r['problem']}" for r in done["rows"] if r["problem"]]
    return "\n".join([*lines, "`sealrun report` marks each score as later."])


def left_out_text(board: "Board") -> str:
    return "\n".join(f"NOT RANKED {o.row}, attempt {o.attempt}: {o.why}" for o in board.left_out)


def board_text(board: "Board") -> str:
    from sealrun.orchestrator.render import board_files

    return board_files.board_text(board, table)


def gap_text(found: "FieldGap") -> str:
    rows = [
        [row, f"{gap:+.2f}"] for row, gap in sorted(found.gaps.items(), key=lambda pair: pair[1])
    ]
    last = f"G is still {found.before:g}. `sealrun gap {found.pool} --freeze` makes it the median."
    if found.frozen:
        last = "That is frozen as G. `score`, `report` and `export` use it."
    middle = f"The median of {w.counted(len(rows), 'row')} is {found.gap:g}."
    return "\n".join([table([["row", "open less sealed"], *rows]), middle, last])


def table_toml(prices: PriceTable) -> str:
    def quoted(value: object) -> str:
        return json.dumps(value, ensure_ascii=False)

    lines = [f"# sha256 {prices.sha256}", "version = 1", f"name = {quoted(prices.name)}"]
    lines += [f"unlisted = {quoted(prices.unlisted)}", "", "# USD per million tokens", "[rates]"]
    for name, rates in prices.rates.items():
        lines.append(f"{quoted(name)} = {{ input = {rates.input:f}, output = {rates.output:f} }}")
    return "\n".join(lines)


def _priced_words(priced: "Priced") -> str:
    rates = priced.price.rates
    words = (
        f"{priced.price.outcome}, {f'{rates.input:f}/{rates.output:f}' if rates else 'unpriced'}"
    )
    return words if priced.usd_per_1000 is None else f"{words}: {w.dollars(priced.usd_per_1000)}"


def freezing_text(done: "Freezing") -> str:
    rows = [
        [c.row, c.attempt, _priced_words(c.before), _priced_words(c.after)] for c in done.changes
    ]
    lines = [
        table([["row", "attempt", "before", "after"], *rows]) if rows else "No row's cost changes."
    ]
    lines += [f"Not compared: {problem}" for problem in done.unreadable]
    if not done.frozen:
        return "\n".join([*lines, f"Nothing was frozen. The table's hash would be {done.sha256}."])
    lines.append(f"Frozen as {done.sha256}. `score` and `report` use it from now on.")
    lines.append("Only a pre-registered row whose own rate changed needs `amend` to run again.")
    return "\n".join(lines)
