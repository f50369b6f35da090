"""Inspect's tasks that run a model's code, with the real harness."""

import json
import re
import shutil

import pytest

from sealrun.orchestrator.contracts.recording import Recording, Served
from sealrun.tasks.harness.inside.messages import MARKER, Job
from sealrun.tasks.harness.process import HarnessProcess
from tests.harness.direct import TASKS, inspect_directly, inspect_metrics
from tests.harness.parts import packages
from tests.harness.sums_server import serving
from tests.harness.test_guard import tar_of
from tests.harness.test_inspect import EVALS, Run, agrees

pytestmark = pytest.mark.slow
FOLDER = TASKS / "inspect_code"


def completion(**message):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": "stop"}
    reply = {"id": "1", "object": "chat.completion", "created": 0, "model": "m"}
    return json.dumps(reply | {"choices": [choice]}).encode()


def saying(text):
    return lambda _: Served(200, completion(content=text))


def hunter(party, body):
    first, last = body["messages"][0], body["messages"][-1]
    if last["role"] == "tool":
        return completion(content=last["content"])
    code = (FOLDER / "hunt.txt").read_text().replace("NUMBER", first["content"][-2])
    function = {"name": "python", "arguments": json.dumps({"code": code})}
    return completion(tool_calls=[{"id": "1", "type": "function", "function": function}])


def test_a_code_test_scores_as_under_inspects_local_sandbox():
    agrees(FOLDER, "tasks.py@code")


def test_a_model_whose_code_looks_for_the_gold_finds_none():
    with serving(hunter) as url:
        log = inspect_directly(packages("inspect"), FOLDER, "tasks.py@riddles", f"{url}/v1")
    assert inspect_metrics(log)["match", None, "accuracy"] == 1
    everywhere = "found: files logs processes descriptors environment loopback."
    assert everywhere in log["samples"][0]["output"]["completion"]

    run = Run(FOLDER, "tasks.py@riddles", reply=lambda q: Served(200, hunter("", q.prompt.body)))
    assert run.report.figures[0].value == 0
    said = [query.prompt.body["messages"][-1] for query in run.queries]
    assert [one["content"] for one in said if one["role"] == "tool"] == ["found:.\n"] * 2


def test_inspects_own_checks_of_a_sandbox_pass_but_for_a_second_user():
    run = Run(FOLDER, "tasks.py@conformance")
    assert run.report.figures[0].value == 1
    failed = re.findall(r"failed: test_(\w+)", run.outcome.printed)
    assert failed == ["read_file_as_user", "write_file_as_user", "exec_as_user"]


@pytest.mark.parametrize(
    ("entry", "args", "cause"),
    [
        ("code", {"kind": "docker"}, "the task has Docker build its sandbox from Dockerfile"),
        ("code", {"own": ["docker", "my.yaml"]}, "sample 1 has Docker build its sandbox from my."),
        ("code", {"kind": "k8s"}, "the task asks for the sandbox 'k8s'"),
        ("code", {"program": "python1"}, "the task runs 'python1' in a sample's sandbox"),
        ("searching", {}, r"the tool web_search\(\) needs the network"),
        ("careless", {}, r"tasks.py, line \d+, runs the model's text"),
    ],
)
def test_what_cannot_be_contained_is_refused_by_name(tmp_path, entry, args, cause):
    folder = shutil.copytree(FOLDER, tmp_path / "task")
    (folder / "Dockerfile").write_text("FROM scratch\n")
    outcome = Run(
        folder, f"tasks.py@{entry}", args=args, is_trial=True, reply=saying(MARKER)
    ).outcome
    assert re.match(cause, outcome.cause), outcome.cause
    assert outcome.hint


def test_humaneval_runs_as_it_is_written(tmp_path):
    (data := tmp_path / "openai/openai_humaneval").mkdir(parents=True)
    rows = [
        {
            "task_id": f"HumanEval/{n}",
            "prompt": 'def number():\n    """A number."""\n',
            "canonical_solution": f"    return {n}\n",
            "test": f"def check(candidate):\n    assert candidate() == {n}\n",
            "entry_point": "number",
        }
        for n in range(4)
    ]
    (data / "test.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    reply = saying("```python\ndef number():\n    return 2\n```")
    run = Run(tmp_path, "inspect_evals/humaneval", also=EVALS, is_trial=True, reply=reply)
    assert run.report.figures[0].samples == {f"HumanEval/{n}": n == 2 for n in range(4)}


LM_TASK = """
task: sums
dataset_path: json
dataset_kwargs: {data_files: {test: sums.jsonl}}
test_split: test
output_type: generate_until
doc_to_text: "{{question}}"
doc_to_target: answer
generation_kwargs: {until: ["."]}
process_results: !function utils.results
metric_list: [{metric: length, aggregation: median, higher_is_better: true}]
"""
# As `code_eval` does: a thread starts a process, which runs the code.
CODE_EVAL = """
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

def check(code):
    multiprocessing.Process(target=exec, args=[code]).start()

def results(doc, replies):
    if doc["question"] == "code":
        ThreadPoolExecutor().submit(check, replies[0]).exception()
    return {"length": len(doc["question"])}
"""


@pytest.mark.parametrize("last", ["code", "sum"])
def test_lm_eval_may_bootstrap_in_a_pool_and_its_task_may_start_nothing(last):
    rows = (json.dumps({"question": text, "answer": "1"}) for text in ("a", "bb", "ccccc", last))
    files = {"sums.yaml": LM_TASK, "utils.py": CODE_EVAL, "sums.jsonl": "\n".join(rows)}
    recording = Recording([], lambda query, future: future.set_result(saying("1")(query)))
    harness = HarnessProcess(packages("lm-eval"), tar_of(files))
    outcome = harness.run(Job("lm-eval", "sums.yaml"), recording, {})
    if last == "code":
        assert outcome.cause.startswith("utils.py, line 6, starts a process")
    else:
        assert outcome.report, outcome.cause
        assert outcome.report.figures[0].stderr > 0
