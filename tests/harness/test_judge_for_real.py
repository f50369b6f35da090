"""Inspect's own model-graded scorer, with a hosted row as its judge."""

import json
from pathlib import Path

import pytest

from tests.harness.parts import packages
from tests.harness.rows import watched_row
from tests.harness.test_judge import headline, judge, recomputed  # noqa: F401
from tests.parts.chat_api import asked, error

pytestmark = pytest.mark.slow


def grade(request):
    """Two of the eight sums are marked wrong."""
    is_wrong = "11 + 3" in asked(request) or "12 + 5" in asked(request)
    message = {"role": "assistant", "content": f"GRADE: {'I' if is_wrong else 'C'}"}
    choice = {"index": 0, "finish_reason": "stop", "message": message}
    body = json.dumps({"model": request["model"], "choices": [choice]})
    return 200, {"Content-Type": "application/json"}, [body.encode()]


def test_a_judged_task_outlasts_its_judges_failure(lab, judge, short_waits, tmp_path):  # noqa: F811
    packages("inspect")
    folder, entry = Path(__file__).with_name("tasks") / "inspect_judge", "tasks.py@judged"
    flags = "--task", "inspect", "--entry", entry, "--judge", "grader", "--public"
    assert lab.run("seal", folder, "--pool", "task", *flags)["judge"]["requests"] == 8
    watched_row(lab)
    judge.server.answer = lambda sent: error(500, "no") if "13 + 7" in asked(sent) else grade(sent)
    first = lab.run("measure", "toy", expect=4)
    assert (first["fault"], first["score"]) == ("infrastructure", None)

    judge.server.answer = grade
    ran = lab.run("measure", "toy", "--resume")
    counts = [one.attempt.receipt["stream"]["driven"]["judged"] for one in (first, ran)]
    assert (headline(ran), sum(counts)) == (0.75, 8)
    recomputed(lab, ran.attempt, tmp_path)
