"""The metrics that a pool publishes, named after the figures of its trial."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.scores import Group, Metric
from sealrun.tasks.harness.formats import NamedFigure
from sealrun.tasks.harness.inside.messages import MARKER, Figure, Report

_LONGEST_NAME = 40
# lm-eval's own, which cannot leave 0 to 1. Inspect's `accuracy` is the mean of any scores.
_SHARES = re.compile(r"acc|acc_norm|acc_mutual_info|exact_match")
# Inspect's scorers that give only right or wrong, or a part of one.
_VERDICTS = re.compile(r"(match|includes|exact|pattern|answer|choice|model_graded_(qa|fact))\d*")


def _plain(words: Sequence[str]) -> str:
    name = re.sub(r"[^a-z0-9]+", "_", "_".join(words).lower().replace("@", "_at_")).strip("_")
    return name if name[:1].isalpha() else f"metric_{name}".rstrip("_")


def _name(figure: Figure, figures: Sequence[Figure]) -> str:
    """The first of a name goes without a qualifier. Others get what tells them from that one."""
    first = next(one for one in figures if _plain([one.name]) == _plain([figure.name]))
    own = [word for word in figure.of if word not in first.of]
    return _plain([figure.name, *own])


def _is_share(figure: Figure) -> bool:
    is_verdict = figure.name == "accuracy" and any(map(_VERDICTS.fullmatch, figure.of))
    values = [figure.value or 0, *figure.samples.values()]
    is_known = is_verdict or bool(_SHARES.fullmatch(figure.name))
    return is_known and all(0 <= value <= 1 for value in values)


def named(report: Report, place: Path) -> tuple[list[NamedFigure], list[str]]:
    """The headline first. With them, what the operator should know."""
    headline = {report.figures[0].name, *report.figures[0].of}
    if not headline.isdisjoint(report.ids) or MARKER in "".join(headline):
        cause = "the task's first metric is named after a sample or a reply, and names are public"
        raise BadInput(cause, place=place, hint="Put a metric of all the samples first.")
    # A metric for each sample, or for each answer, would be named after it.
    golds = Counter(sample.target for sample in report.described)
    private = {*report.ids, *(text for sample in report.described for text in sample.texts)}
    private |= {gold for gold, count in golds.items() if count == 1}
    figures = [
        figure
        for figure in report.figures
        if not any(
            word in private or MARKER in word for word in {figure.name, *figure.of} - headline
        )
    ]
    notes = []
    if count := len(report.figures) - len(figures):
        notes.append(f"Metrics that are named after a sample or a reply are left out: {count:,}.")
    return _named(figures, len(report.ids)), notes


def _named(figures: Sequence[Figure], samples: int) -> list[NamedFigure]:
    # A group's figures are stored under their names, beside its own keys.
    taken, found = Counter(list(Group.model_fields)), list[NamedFigure]()
    for figure in figures:
        name = stem = _name(figure, figures)[:_LONGEST_NAME].rstrip("_")
        while name in taken or name.endswith("_interval"):
            taken[stem] += 1
            end = f"_{max(taken[stem], 2)}"
            name = stem[: _LONGEST_NAME - len(end)] + end
        taken[name] += 1
        is_share = _is_share(figure)
        metric = Metric(
            name=name,
            unit="share" if is_share else "",
            better="higher" if figure.higher_is_better else "lower",
            ranks=not found,
            bounds=(0, 1) if is_share else (None, None),
        )
        unscored = figure.unscored if figure.unscored < samples else 0
        found.append(NamedFigure(metric=metric, name=figure.name, of=figure.of, unscored=unscored))
    return found
