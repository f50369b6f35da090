"""What `score`, `report` and `prices` print."""

import json
from typing import TYPE_CHECKING, Any

from sealrun._api.text import seal
from sealrun.manifests.evidence.scores import Score
from sealrun.manifests.inputs.prices import PriceTable
from sealrun.manifests.io.terminal_text import table
from sealrun.orchestrator.render import wording as w
from sealrun.orchestrator.render.templating import lines, render_run

if TYPE_CHECKING:
    from sealrun.orchestrator.results.prices import Freezing, Priced
    from sealrun.tasks.jevbench.gap import FieldGap


def score_text(score: Score) -> str:
    def aligned(text: str) -> str:
        return table([line.split("\t") for line in lines(text)])

    text = render_run("score.lines", score.task.name, score=score, receipt=None, table=aligned)
    return text.strip()


def later_scorer_text(done: dict[str, Any]) -> str:
    lines = [f"On record: the pool {done['pool']} is now scored by {done['scorer']}."]
    lines += seal.scorer_lines(done)
    if scored := [one for one in done["rows"] if not one["problem"]]:
        rows = [[r["row"], *(w.percent(r[k]) for k in ("before", "accuracy"))] for r in scored]
        lines.append(table([["row", "before", "now"], *rows]))
    lines += [f"NOT SCORED {r['row']}: {r['problem']}" for r in done["rows"] if r["problem"]]
    return "\n".join([*lines, "`sealrun report` marks each score as later."])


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
