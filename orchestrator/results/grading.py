"""Having a run's task grade its replies."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import isfinite
from typing import Any

import numpy as np

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.results import ItemResult
from sealrun.manifests.inputs.groups import groups_of
from sealrun.manifests.inputs.prices import Price
from sealrun.manifests.progress import counted
from sealrun.orchestrator.contracts.grader import DriverGrader, Grader, Grading, Reply
from sealrun.orchestrator.contracts.grades import (
    SMALLEST_GROUP,
    SMALLEST_TOTAL,
    Cell,
    GradeTable,
    GroupName,
    Values,
)
from sealrun.orchestrator.results.cost import rates_applied, usd_per_item
from sealrun.orchestrator.results.driven import GradedByDriver
from sealrun.orchestrator.results.figures import GradedRun
from sealrun.orchestrator.results.method import Method
from sealrun.orchestrator.results.runs import BaseRun
from sealrun.orchestrator.tasks import running, task_of


def grader_for(run: BaseRun, method: Method) -> Grader:
    grading = Grading(
        run.pool,
        run.protocol,
        method.profile,
        is_complete=run.is_complete,
        is_hosted=run.receipt.hosted is not None,
        gap=method.terms(run).basis.gap,
        later_scorer=method.later_scorer,
        # Of a copy: the run keeps its grader, and a cycle would keep the items in memory.
        scorer_of=replace(run).own_scorer,
        by_first_rules=method.by_first_rules,
        with_exact_bins=not run.receipt.scores_are_coarsened,
        grades=run.grades,
    )
    return task_of(run.pool.task).grader(grading)


def graded(run: BaseRun, method: Method) -> GradedRun:
    """Kept with the run, since a pool's own scorer may be slow."""
    if not (run.graded and run.graded[0][0] == method):
        with running(run.pool.task.name):
            run.graded[:] = [(method, _graded(run, method, grader_for(run, method)))]
    return run.graded[0][1]


def _graded(run: BaseRun, method: Method, grader: Grader) -> GradedRun:
    if isinstance(grader, DriverGrader):
        ids = [item.id for item in run.items]
        return GradedByDriver(grader, ids, shows_answers=len(ids) >= SMALLEST_TOTAL)
    # Whether a group's name is safe to publish depends on the whole pool.
    breakdowns, results = groups_of(run.items, run.pool.breakdowns), method.results(run)
    price = method.price(run)
    price = price.replace(rates=rates_applied(price, method.gpu_time(run)))
    replies = run.replies(with_text=grader.reads_text)
    table = grade_table(grader, replies, results, breakdowns, price)
    return GradedRun(grader, table, shows_answers=_may_show_answers(run, table))


def _may_show_answers(run: BaseRun, table: GradeTable) -> bool:
    if table.is_graded.sum() < SMALLEST_TOTAL:
        return False
    if run.is_complete:
        return True
    # The run may go on and be scored again, and the two scores could be subtracted.
    new = {result.position for result in run.results_by_attempt[-1]}
    left = set(range(1, len(run.items) + 1)) - {result.position for result in run.results}
    return all(
        sum(run.items[position - 1].expected is not None for position in part) >= SMALLEST_GROUP
        for part in (new, left)
    )


def grade_table(
    grader: Grader,
    replies: Iterable[tuple[Any, Reply]],
    results: Sequence[ItemResult],
    breakdowns: Sequence[Sequence[GroupName]],
    price: Price,
) -> GradeTable:
    """The replies may come in any order. `breakdowns` has every item of the pool."""
    count, long_positions = len(results), set(grader.grading.pool.long_positions)
    column_of = {result.position: column for column, result in enumerate(results)}
    cells: dict[Cell, Cell] = {}
    cell_of: list[Cell] = [()] * count
    columns: list[int] = []

    def noted() -> Iterator[tuple[Any, Reply]]:
        for item, reply in counted("grading answers", replies, count):
            columns.append(column_of[reply.result.position])
            cell = tuple(grader.groups(item).items())
            cell_of[columns[-1]] = cells.setdefault(cell, cell)
            yield item, reply

    numbers: dict[str, Values] = {}
    is_graded, given = np.zeros(count, bool), 0
    for given, grade in enumerate(grader.grade_all(noted()), 1):
        if grade is not None:
            if not numbers and isinstance(grade, Mapping):
                numbers = {name: np.zeros(count) for name in grade}
            if not _has_numbers(grade, numbers):
                raise _bad_grades(grader)
            is_graded[column := columns[given - 1]] = True
            for name, value in grade.items():
                numbers[name][column] = value
    if given != count:
        raise _bad_grades(grader)
    own_keys = {by for cell in cells for by, _ in cell}
    if breakdowns and own_keys & dict(breakdowns[0]).keys():
        breakdowns = [[group for group in of if group[0] not in own_keys] for of in breakdowns]
    # A row could shorten a latency under load by taking fewer items at once.
    spans = [None if grader.grading.is_under_load else result.latency_s for result in results]
    return GradeTable(
        numbers,
        is_graded,
        cell_of,
        [breakdowns[result.position - 1] for result in results],
        np.array(spans, float),
        np.array(usd_per_item(results, long_positions, price)),
        np.array([result.position not in long_positions for result in results]),
    )


def _has_numbers(grade: Any, names: Mapping[str, object]) -> bool:
    """A number that was left out would count as 0, which is the best where lower is better."""
    try:
        return bool(grade and grade.keys() == names.keys()) and all(map(isfinite, grade.values()))
    except (AttributeError, TypeError, OverflowError):
        return False


def _bad_grades(grader: Grader) -> BadInput:
    cause = f"the task {grader.grading.pool.task.name!r} gave a grade that cannot be used"
    hint = "For each item, `grade` must give a dict of finite numbers, always with the same keys."
    return BadInput(cause, hint=hint)
