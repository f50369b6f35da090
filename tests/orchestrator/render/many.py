"""A board of many made-up rows, each a changed copy of one that was measured."""

from dataclasses import replace
from decimal import Decimal

import numpy as np

from sealrun.orchestrator.render.board import Board, entry_for
from sealrun.orchestrator.render.marks import Mark
from sealrun.orchestrator.render.ranking import Ranking
from sealrun.orchestrator.render.report import outline
from sealrun.orchestrator.results.records import Rules
from sealrun.orchestrator.results.runs import Run
from sealrun.tasks.jevbench import formulas
from sealrun.tasks.jevbench.score import profile_of


def model_report(workspace, path):
    return outline(Run.open(workspace, path), Rules(), workspace.read_ledger())


def made_up(report, name, capability, usd, seconds, noise=0.0):
    """`noise` is by how much each resample's figures differ from the row's own."""
    score, profile = report.score, profile_of(report.score)
    raw = score.latency.raw.replace(p50_s=seconds, p95_s=seconds)
    slow = formulas.adjusted(seconds, profile)
    figures = {
        "intelligence": capability * 0.8,
        "calibration": capability * 1.2,
        "speed": float(formulas.speed([slow], profile)),
        "cost": float(formulas.cost(usd, profile)),
    }
    figures["composite"] = float(formulas.composite(figures, profile.composites["A"], profile))
    figures |= {"capability": capability, "accuracy": capability / 100}
    score = score.replace(
        row=name,
        metrics=[
            metric.replace(
                value=(value := figures[metric.name]), interval=(0.97 * value, 1.03 * value)
            )
            for metric in score.metrics
        ],
        latency=score.latency.replace(
            raw=raw, adjusted=raw.replace(p50_s=slow), times_cap=slow / profile.speed.cap_s
        ),
        estimate=score.estimate.replace(
            usd_per_1000=Decimal(f"{usd:.6f}"), times_cap=usd / profile.cost.cap_usd
        ),
    )
    row = report.amended.row.model_copy(update={"title": f"Made-up {name}"})
    entry = entry_for(
        replace(
            report,
            scored=replace(report.scored, score=score),
            amended=replace(report.amended, row=row),
            marks=[],
        )
    )
    entry.spreads = {n: figures[n] + np.zeros(200) + noise for n in ("capability", "composite")}
    return entry


def made_up_answers(report, name, accuracy, usd, seconds, noise):
    """For a pool of questions."""
    score, margin = report.score, 2 * float(np.std(noise)) / 100
    value, timing, made = accuracy / 100, score.latency, score.generation
    first = made.first_token.replace(p50_s=seconds / 4, p95_s=seconds / 2)
    score = score.replace(
        row=name,
        metrics=[score.headline.replace(value=value, interval=(value - margin, value + margin))],
        latency=timing.replace(raw=timing.raw.replace(p50_s=seconds)),
        generation=made.replace(first_token=first, tokens_per_s=20 / seconds**0.5),
        estimate=score.estimate.replace(usd_per_1000=Decimal(f"{usd:.6f}")),
    )
    entry = entry_for(replace(report, scored=replace(report.scored, score=score), marks=[]))
    entry.spreads = {"accuracy": value + noise / 100}
    return entry


FAMILIES = "Alder", "Birch Instruct", "Cedar-MoE", "Dogwood Reasoner", "Elm", "Fir Mini", "Gum"
MARKS = {
    3: Mark(name="resumed", text="resumed: 2 attempts"),
    4: Mark(name="variant", text="variant of row-000"),
    11: Mark(name="seen-before", text="had seen the pool before"),
}


def board_of(report, count):
    random, entries = np.random.default_rng(1), []
    make = made_up if report.score.caps else made_up_answers
    for number in range(count):
        size, luck, pace = random.uniform(size=3).tolist()
        capability, usd = 15 + 40 * size + 28 * luck, 0.001 * 300**size
        seconds, noise = 0.01 * 30**size * 8**pace, random.normal(0, 0.6, 200)
        entry = make(report, f"row-{number:03}", capability, usd, seconds, noise)
        entry.title = f"{FAMILIES[number % 7]} {1 + number // 7} {0.5 * 140**size:.0f}B"
        said = {"author": f"author-{number % 40}", "licence": ("MIT", "Apache-2.0")[number % 2]}
        entry.row = entry.row.model_copy(update=said)
        entry.marks = [mark for n, mark in MARKS.items() if number % 13 == n]
        entries.append(entry)
    return Board("0" * 64, "a made-up key", [Ranking(entries)])
