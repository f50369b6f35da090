"""`seal FOLDER` with the real harnesses."""

import json
import os
import signal
from pathlib import Path

import pytest

from sealrun.orchestrator.plan.bundled import pool_named
from sealrun.orchestrator.pool_history import fingerprints
from sealrun.orchestrator.pools import open_pool
from tests.harness.parts import SHARED_CACHE, packages
from tests.harness.scripted import jsonl, write
from tests.lab import wait_for

pytestmark = pytest.mark.slow

RECORDS = [
    {"question": f"Tom has {n} pens, and buys one. How many has he?", "answer": str(n + 1)}
    for n in range(8)
]
TASK = """
import json, time, uuid
from inspect_ai import Task, task
from inspect_ai.agent import react
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageSystem, ChatMessageUser
from inspect_ai.scorer import match
from inspect_ai.solver import generate, solver

@solver
def waits():
    async def solve(state, generate):
        await generate(state)
        time.sleep(3600)
    return solve

@task
def pens(data="data.jsonl"):
    records = [json.loads(line) for line in open(data)]
    samples = [Sample(input=INPUT, target=r["answer"], id=ID) for r in records]
    return Task(dataset=samples, solver=SOLVER, scorer=match(numeric=True))
"""
YAML = """
task: zq_pens
dataset_path: json
dataset_kwargs: {data_files: {test: data.jsonl}}
test_split: test
doc_to_text: "Question: {{question}}\\nAnswer:"
"""
GENERATES = """
doc_to_target: answer
metric_list: [{metric: exact_match}]
"""
CHOOSES = """
output_type: multiple_choice
doc_to_choice: ["few", "many"]
doc_to_target: 0
metric_list: [{metric: acc}, {metric: acc_norm}]
"""


def task(given='r["question"]', solver="generate()", identifier="None"):
    return TASK.replace("INPUT", given).replace("SOLVER", solver).replace("ID", identifier)


def arguments(lab, name, harness, files):
    packages(harness)
    lab.env |= SHARED_CACHE
    folder = write(lab.root.parent / name, {"data.jsonl": jsonl(RECORDS)} | files)
    return "seal", folder, "--pool", name, "--task", harness


def seen(lab, pool):
    return set(fingerprints(open_pool(lab.workspace, lab.workspace.pool(pool))))


def test_the_same_items_are_no_new_showing_however_they_are_asked(lab):
    plain = arguments(lab, "plain", "inspect", {"tasks.py": task()})
    assert lab.run(*plain)["sha256"] == lab.run(*plain)["sha256"]

    given = (
        '[ChatMessageSystem(content="Count."), ChatMessageUser(content=f"Q: {r[\'question\']}")]'
    )
    files = {
        "agent.py": "# A comment.\n" + task(given, "react()", '"id" + r["answer"]'),
        "data.jsonl": "",
        "renamed.jsonl": jsonl(RECORDS[::-1]),
    }
    flags = "--option", 'args={"data": "renamed.jsonl"}'
    lab.run(*arguments(lab, "edited", "inspect", files), *flags)
    written = lab.run(*arguments(lab, "writes", "lm-eval", {"a.yaml": YAML + GENERATES}))
    chosen = lab.run(*arguments(lab, "chooses", "lm-eval", {"a.yaml": YAML + CHOOSES}))
    fields = "--field", "input=question", "--field", "target=answer"
    lab.run("seal", lab.root.parent / "plain/data.jsonl", "--pool", "file", *fields)

    assert len(expected := seen(lab, "file")) == len(RECORDS)
    for name in ("plain", "edited", "writes", "chooses"):
        assert seen(lab, name) == expected, name
        assert "pens" not in (lab.root / "pools" / name / "pool.json").read_text()
    assert [one["name"] for one in written["trial"]["metrics"]] == ["exact_match"]
    assert [one["name"] for one in chosen["trial"]["metrics"]] == ["acc", "acc_norm"]
    assert lab.workspace.pool("chooses").record.requests == 2 * len(RECORDS)


SHUFFLED = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample, json_dataset
from inspect_ai.scorer import choice
from inspect_ai.solver import multiple_choice

def sample(r):
    return Sample(r["question"], choices=[r["answer"], "None", "Many"], target="A")

@task
def pens():
    dataset = json_dataset("data.jsonl", sample, shuffle=True, shuffle_choices=True)
    return Task(dataset, solver=multiple_choice(), scorer=choice())
"""


def test_an_edited_comment_changes_the_shuffle_and_makes_no_new_showing(lab):
    golds = set()
    for name in ("one", "other"):
        lab.run(*arguments(lab, name, "inspect", {"tasks.py": f"# {name}{SHUFFLED}"}))
        samples = open_pool(lab.workspace, lab.workspace.pool(name))
        golds.add(tuple(one.expected for one in samples))
    assert len(golds) == 2
    assert seen(lab, "one") == seen(lab, "other")


@pytest.mark.parametrize(
    ("harness", "files", "said"),
    [
        ("inspect", {"t.py": task('r["question"] + str(time.time())')}, ["different", "clock"]),
        ("inspect", {"t.py": task('r["prompt"]')}, ["t.py, line 20", "KeyError"]),
        ("inspect", {"t.py": "import zq_absent\n" + task()}, ["t.py, line 1", "requirements.txt"]),
        (
            "lm-eval",
            {"a.yaml": "task: a\ndataset_path: zq/absent\ntest_split: test\n"},
            ["zq/absent", "HF_HOME="],
        ),
    ],
)
def test_a_broken_task_is_told_its_place_and_its_fix(lab, harness, files, said):
    ran = lab.run(*arguments(lab, "broken", harness, files), expect=2)
    assert [words for words in said if words not in ran.stderr] == []
    assert "Traceback" not in ran.text


def sandboxes(process):
    lists = Path(f"/proc/{process.pid}/task").glob("*/children")
    return [child for path in lists for child in path.read_text().split()]


def test_a_trial_that_hangs_shows_progress_and_ends_at_ctrl_c(lab):
    process = lab.start(*arguments(lab, "hangs", "inspect", {"t.py": task(solver="waits()")}))
    assert any("requests answered: " in line and "d: 0" not in line for line in process.stderr)
    started = sandboxes(process)
    assert started
    os.kill(process.pid, signal.SIGINT)
    assert json.loads(lab.finish(process, 130).stdout)["error"]["cause"] == "interrupted"
    wait_for(lambda: not any(Path(f"/proc/{pid}/exe").exists() for pid in started), "their end")
    assert not (lab.root / "pools/hangs").exists()


def test_the_demo_is_sealed_when_it_is_first_named(lab):
    packages("inspect")
    record = pool_named(lab.workspace, "demo-inspect").record
    assert (record.public, record.driven, record.items) == (True, True, 12)
