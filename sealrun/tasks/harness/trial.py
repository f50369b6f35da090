"""Trying a task against the dummy model. A second run shows that a replay would ask the same."""

import re
import threading
from collections import Counter, deque
from concurrent.futures import Future
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from math import isclose, isfinite
from pathlib import Path

from sealrun.manifests.errors import BadInput
from sealrun.manifests.io.json_text import as_typed
from sealrun.manifests.progress import Counted, current_listener
from sealrun.orchestrator.contracts.prompt import Prompt
from sealrun.orchestrator.contracts.recording import Query, Recording, Served
from sealrun.protocols.openai.relayed import Relayed
from sealrun.runners.threads import run_parallel
from sealrun.tasks.harness import dummy, failures
from sealrun.tasks.harness.inside.messages import Figure, Job, Report
from sealrun.tasks.harness.process import HarnessProcess, Outcome

_AT_ONCE, _HELD_S, _MOST_TURNS = 32, 0.02, 300
_SEED_IT = (
    "It could be neither resumed nor recomputed. Give each random choice a seed of its sample's "
    "own, as in random.Random(sample_id), and keep the clock, uuids and the order in which samples "
    "end out of prompts and scores."
)


@dataclass(frozen=True, repr=False)
class Trial:
    # With the figures that both runs gave alike.
    report: Report
    # What the system was asked, in the order of the samples.
    prompts: list[Relayed]
    judge_prompts: list[Prompt]


class _Run:
    outcome: Outcome

    def __init__(self, process: HarnessProcess, place: Path, *, holds_replies: bool) -> None:
        self.process, self._place, self._holds_replies = process, place, holds_replies
        self.queries, self._turns = list[Query](), Counter[str]()
        self._held, self._ended = deque[tuple[Query, Future[Served]]](), threading.Event()
        self._endless: str | None = None

    def run(self, job: Job) -> None:
        threading.Thread(target=self._answer_backwards, daemon=True).start()
        try:
            self.outcome = self.process.run(job, Recording([], self._ask), {})
        finally:
            self._ended.set()
        if self._endless is not None:
            cause = f"the sample {self._endless[:80]!r} had not ended after {_MOST_TURNS} turns"
            hint = "Nor might it with a real model. Give the task a limit, such as message_limit."
            raise BadInput(cause, place=self._place, hint=hint)
        if self.outcome.report is None:
            raise failures.explained(self.outcome, self._place)

    def _ask(self, query: Query, reply: Future[Served]) -> None:
        self.queries.append(query)
        self._turns[query.item] += 1
        messages = Relayed.of(query.prompt).body.get("messages") or ()
        if min(self._turns[query.item], len(messages)) > _MOST_TURNS:
            self._endless = query.item
            self.process.stop()
        if self._holds_replies:
            self._held.append((query, reply))
        else:
            reply.set_result(dummy.reply_to(query))

    def _answer_backwards(self) -> None:
        while self._holds_replies and not self._ended.wait(_HELD_S):
            while self._held:
                query, reply = self._held.pop()
                reply.set_result(dummy.reply_to(query))


def tried(job: Job, packages: Path, folder_tar: bytes, place: Path) -> Trial:
    first, second = (
        _Run(HarnessProcess(packages, folder_tar), place, holds_replies=holds)
        for holds in (False, True)
    )
    # A task may not rest on how many samples are open at once, either.
    jobs = [
        partial(run.run, replace(job, at_once=at_once, is_trial=True))
        for run, at_once in ((first, _AT_ONCE), (second, 2 * _AT_ONCE))
    ]
    show, what = current_listener(), "trying the task; requests answered"
    try:
        run_parallel(jobs, meanwhile=lambda: show(Counted(what, len(second.queries), None)))
    finally:
        first.process.stop()
        second.process.stop()
    one, other = first.outcome.report, second.outcome.report
    assert one
    assert other
    order = {identifier: place for place, identifier in enumerate(one.ids)}
    queries = sorted(first.queries, key=lambda query: order.get(query.item, len(order)))
    prompts = [Relayed.of(query.prompt) for query in queries if query.party == "system"]
    _require_one_route(prompts, place)
    _require_alike(queries, second.queries, place)
    _require_no_date(prompts, folder_tar, place)
    if Counter(one.ids) != Counter(other.ids):
        raise BadInput("two runs of the task had different samples", place=place, hint=_SEED_IT)
    judged = [query.prompt for query in queries if query.party == "judge"]
    return Trial(_with_steady_figures(one, other, place), prompts, judged)


def _require_one_route(prompts: list[Relayed], place: Path) -> None:
    if not prompts:
        hint = "Give it samples, and a solver that calls generate()."
        raise BadInput("the task asks the model under test nothing", place=place, hint=hint)
    if len(routes := sorted({prompt.route for prompt in prompts})) > 1:
        hint = "A pool has one route. Seal the parts that use each as pools of their own."
        raise BadInput(f"the task posts to both {' and '.join(routes)}", place=place, hint=hint)


def _require_alike(first: list[Query], second: list[Query], place: Path) -> None:
    ours, theirs = (Counter(query.loose_key for query in run) for run in (first, second))
    odd = (q for q in (*first, *second) if ours[q.loose_key] != theirs[q.loose_key])
    if query := next(odd, None):
        whom = "the judge" if query.party == "judge" else "the model"
        where = f", first in the sample {query.item[:80]!r}" if query.item else ""
        cause = f"given the same replies, two runs of the task asked {whom} different things{where}"
        raise BadInput(cause, place=place, hint=_SEED_IT)


def _require_no_date(prompts: list[Relayed], folder_tar: bytes, place: Path) -> None:
    """Two runs side by side agree on it, but a later one would not."""
    today = datetime.now(UTC)
    month, day = f"({today:%B}|{today:%b})", f"0?{today.day}"
    spelled = f"{today:%Y-%m-%d|%m/%d/%Y|%d/%m/%Y}|({month} {day},?|\\b{day} {month}) {today.year}"
    for prompt in prompts:
        said = [one for one in prompt.body.get("messages") or () if one.get("role") != "tool"]
        text = as_typed(said or prompt.body.get("prompt"))
        found = str(today.year).encode() in text and re.search(spelled.encode(), text)
        if found and found[0] not in folder_tar:
            cause = f"the task puts today's date, {found[0].decode()}, into its prompts"
            hint = "On another day it could be neither resumed nor recomputed. Write a fixed date."
            raise BadInput(cause, place=place, hint=hint)
        if found:
            return


def _is_alike(one: Figure, other: Figure | None) -> bool:
    if other is None or one.value is None or other.value is None:
        return other is not None and one.value == other.value
    return isclose(one.value, other.value, abs_tol=1e-12) or repr(one.value) == repr(other.value)


def _with_steady_figures(one: Report, other: Report, place: Path) -> Report:
    if not any(figure.value is not None and isfinite(figure.value) for figure in one.figures):
        hint = "Give it a scorer and a metric that make a number of any reply, even a wrong one."
        raise BadInput("the task gives no metric that is a number", place=place, hint=hint)
    again = {(figure.name, *figure.of): figure for figure in other.figures}
    steady, told = list[Figure](), list(one.told)
    for figure in one.figures:
        differs = f"two runs on the same replies gave different values of {figure.name[:80]!r}"
        if _is_alike(figure, again.get((figure.name, *figure.of))):
            steady.append(figure)
        elif not steady:
            raise BadInput(differs, place=place, hint=_SEED_IT)
        else:
            told.append(f"A metric is left out: {differs}.")
    return replace(one, figures=steady, told=told)
