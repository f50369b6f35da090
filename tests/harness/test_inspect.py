"""The launcher for Inspect, with the real harness in its sandbox."""

import io
import json
import random
import shutil
import tarfile
import threading
from statistics import fmean
from types import SimpleNamespace

import pytest

from sealrun.orchestrator.contracts.recording import Recording, Served
from sealrun.tasks.harness.failures import explained
from sealrun.tasks.harness.inside.messages import Job
from sealrun.tasks.harness.process import HarnessProcess
from tests.harness.direct import TASKS, inspect_directly, inspect_metrics, python_with
from tests.harness.parts import packages
from tests.harness.sums_server import Sums, serving

pytestmark = pytest.mark.slow
EVALS = ("inspect_evals==0.26.0",)


class Run:
    """Replies come after `wait(query)` seconds, and so in no order."""

    def __init__(self, folder, entry, *, also=(), wait=None, reply=None, recorded=(), **job):
        self.queries, self.results, self.most_open = [], [], 0
        self._wait = wait or (lambda _: random.uniform(0, 0.05))
        self._reply, self._sums = reply, Sums()
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            archive.add(TASKS / folder, ".")
        recording = Recording(recorded, self._ask)
        process = HarnessProcess(packages("inspect", also), packed.getvalue())
        self.outcome = process.run(Job("inspect", entry, **{"at_once": 4} | job), recording, {})
        self.unused = recording.unused

    @property
    def report(self):
        assert self.outcome.report, f"{self.outcome.cause}\n{self.outcome.printed}"
        return self.outcome.report

    def sent(self, party):
        return json.dumps([query.prompt.body for query in self.queries if query.party == party])

    def _ask(self, query, future):
        position = len(self.queries)
        self.queries.append(query)
        self.most_open = max(self.most_open, len(self.queries) - len(self.results))
        served = self._reply and self._reply(query)
        served = served or Served(200, self._sums(query.party, query.prompt.body))

        def answer():
            status, text = served.status, served.body.decode()
            result = {"position": position, "query": query, "outcome": "answered", "error": None}
            self.results.append(SimpleNamespace(status_code=status, reply=text, **result))
            future.set_result(served)

        threading.Timer(self._wait(query), answer).start()


def replayed(run, *arguments, **options):
    again = Run(*arguments, recorded=run.results, at_once=7, **options)
    assert (again.queries, again.unused) == ([], 0)
    assert (again.report.figures, again.report.ids) == (run.report.figures, run.report.ids)


def directly(folder, entry, *options, also=(), has_judge=False):
    with serving(Sums()) as url:
        judge_url = f"{url}/judge/v1" if has_judge else None
        place = packages("inspect", also), TASKS / folder, entry, f"{url}/v1"
        return inspect_directly(*place, *options, judge_url=judge_url)


def agrees(folder, entry, *options, args=None, **how):
    """The report of a run that equals a direct one, and replays."""
    run = Run(folder, entry, is_trial=True, args=args or {}, **how)
    log, ours = directly(folder, entry, *options, **how), {}
    for figure in run.report.figures:
        name, reducer = [*figure.of, None][:2]
        ours |= {(name, reducer, figure.name): figure.value}
        ours |= {(name, reducer, "stderr"): figure.stderr}
        assert fmean(figure.samples.values()) == pytest.approx(figure.value)
        assert sorted(figure.samples) == sorted(run.report.ids)
    assert ours == inspect_metrics(log)
    assert 0 < run.report.figures[0].value < 1
    assert run.report.ids == [str(one) for one in log["eval"]["dataset"]["sample_ids"]]
    assert {query.item for query in run.queries} == set(run.report.ids)
    replayed(run, folder, entry, args=args or {}, **how)
    return run


def test_a_judge_alone_gets_the_gold_and_its_replies_replay():
    run = agrees("inspect_judge", "tasks.py@judged", has_judge=True)
    assert "CRITERION" in run.sent("judge")
    assert "CRITERION" not in run.sent("system")
    assert run.report.told == ["The judge answers for the role grader."]


def test_several_turns_and_a_log_that_inspect_opens(tmp_path):
    run = agrees("inspect_turns", "tasks.py")
    first = run.report.described[0]
    assert (first.id, first.texts, first.target) == ("turns-1", ["What is 31 + 3?"], "68")
    with tarfile.open(fileobj=io.BytesIO(run.outcome.log)) as log:
        log.extractall(tmp_path, filter="data")
    script = """
from inspect_ai.log import list_eval_logs, read_eval_log
(log,) = map(read_eval_log, list_eval_logs(".", recursive=False))
print(log.status, len(log.samples), len(log.samples[0].messages))"""
    assert python_with(packages("inspect"), script, home=tmp_path) == "success 8 5\n"


def test_a_tool():
    assert '"role": "tool"' in agrees("inspect_tool", "tasks.py@calculator").sent("system")


def test_an_image_is_described_by_its_bytes():
    described = agrees("inspect_image", "tasks.py@colours").report.described
    assert {one.texts[0] for one in described} == {"Name this colour."}
    assert len({one.texts[1] for one in described}) == 5
    assert ".png" not in str(described)


def test_epochs_get_their_own_replies():
    run = agrees("inspect_epochs", "tasks.py@epochs")
    assert len({query.key for query in run.queries}) == 32
    assert [one.of for one in run.report.figures] == [["match", "mean"], ["match", "pass_at_2"]]


def write_sums(path, count):
    path.parent.mkdir(parents=True, exist_ok=True)
    sums = ({"question": f"{n} + 2?", "answer": f"Add.\n#### {n + 2}"} for n in range(count))
    path.write_text("".join(json.dumps(one) + "\n" for one in sums))


def test_gsm8k_with_an_argument(tmp_path):
    folder = shutil.copytree(TASKS / "inspect_gsm8k", tmp_path / "task")
    write_sums(folder / "gsm8k.jsonl", 30)
    run = agrees(folder, "tasks.py@gsm8k", "-T", "limit=20", args={"limit": 20})
    assert len(run.report.ids) == 20


def test_inspect_evals_with_data_in_a_folder_of_the_data_sets_name(tmp_path):
    write_sums(tmp_path / "openai/gsm8k/main/test.jsonl", 9)
    write_sums(tmp_path / "openai/gsm8k/main/train.jsonl", 12)
    run = agrees(tmp_path, "inspect_evals/gsm8k", also=EVALS)

    # Inspect's own cache then does without them, though the task pins a revision.
    script, cache = "from inspect_evals.gsm8k import gsm8k; gsm8k()", tmp_path / "cached/.cache"
    python_with(packages("inspect", EVALS), script, home=tmp_path, XDG_CACHE_HOME=str(cache))
    replayed(run, cache.parent, "inspect_evals/gsm8k", also=EVALS)


def test_inspect_evals_with_data_in_the_folders_cache(tmp_path):
    """The cache is as `datasets` leaves it after a download."""
    script = """
import datasets
from datasets.packaged_modules.parquet.parquet import Parquet
rows = [
    {
        "id": f"arc-{n}",
        "question": f"What is {n} + 1?",
        "choices": {"label": list("ABCD"), "text": [str(n + m) for m in range(4)]},
        "answerKey": "B",
    }
    for n in range(9)
]
datasets.Dataset.from_list(rows).to_parquet("test.parquet")
Parquet(
    dataset_name="ai2_arc", config_name="ARC-Easy", config_id="ARC-Easy", hash="0" * 40,
    data_files={"test": "test.parquet"},
).download_and_prepare()"""
    folder = tmp_path / "task"
    cache = {"XDG_CACHE_HOME": str(folder / ".cache")}
    python_with(packages("inspect", EVALS), script, home=tmp_path, **cache)
    built = folder / ".cache/huggingface/datasets/ai2_arc"
    built.rename(built.with_name("allenai___ai2_arc"))
    run = agrees(folder, "inspect_evals/arc_easy", also=EVALS)
    assert run.report.described[0].choices == ["0", "1", "2", "3"]


def test_a_data_set_that_is_not_there_is_a_download(tmp_path):
    outcome = Run(tmp_path, "inspect_evals/arc_easy", also=EVALS).outcome
    assert "tries to download" in outcome.cause
    assert "~/.cache" in explained(outcome, tmp_path).mend


def test_metrics_of_every_shape():
    found = Run("inspect_figures", "tasks.py@figures").report.figures
    direct = inspect_metrics(directly("inspect_figures", "tasks.py@figures"))
    expected = {
        ("exact", "accuracy"): ("stderr", 13),
        ("right", "mean"): ("stderr", 13),
        ("length", "mean"): ("bootstrap_stderr", 13),
        ("some", "accuracy"): ("stderr", 6),
        ("exact", "std"): (None, 0),
        ("exact", "all"): ("all_stderr", 13),
        ("exact", "common"): ("common_stderr", 6),
        ("exact", "usual"): ("usual_stderr", 5),
        ("exact", "share_common"): ("common_stderr", 6),
        ("exact", "share_usual"): ("usual_stderr", 5),
    }
    assert [
        (one.of[-1], one.name, one.value, one.stderr, len(one.samples))
        for one in found
        if one.value is not None
    ] == [
        (of, name, direct[of, None, name], direct.get((of, None, error)), count)
        for (of, name), (error, count) in expected.items()
    ]
    assert [(one.of, one.samples) for one in found if one.value is None] == [(["none"], {})]
    assert {one.of[-1]: one.unscored for one in found if one.unscored} == {"some": 7, "none": 13}


def test_every_grader_is_the_judge():
    run = Run("inspect_figures", "tasks.py@judges", has_judge=True, is_trial=True)
    parties = [query.party for query in run.queries]
    assert (parties.count("system"), parties.count("judge")) == (13, 13 * 6)
    assert [one.value for one in run.report.figures] == [10 / 13] * 4
    assert [line.removeprefix("The judge answers for the ") for line in run.report.told] == [
        "model anthropic/claude.",
        "model google/gemini.",
        "model mockllm/model.",
        "model openai/gpt-4o.",
        "role critic.",
        "role grader.",
    ]
    replayed(run, "inspect_figures", "tasks.py@judges", has_judge=True)


def test_neither_chance_nor_time_nor_a_cache_changes_the_requests():
    waits = iter([2.5] * 4)
    run = Run("inspect_chance", "tasks.py@chance", is_trial=True, wait=lambda _: next(waits, 0))
    assert (len(run.queries), run.most_open) == (6 * 2 * 6, 4)
    texts = {query.prompt.body["messages"][0]["content"] for query in run.queries}
    assert len({text.partition("Said")[0] for text in texts if "Drawn" in text}) == 6 * 2
    assert run.report.told[0].startswith("Time limits do not apply")
    replayed(run, "inspect_chance", "tasks.py@chance")


def test_prompts_that_quote_changing_output_replay():
    run = Run("inspect_chance", "tasks.py@quoting", has_judge=True)
    assert all("The clock says" in run.sent(party) for party in ("system", "judge"))
    replayed(run, "inspect_chance", "tasks.py@quoting", has_judge=True)


def test_a_right_answer_does_not_make_the_tasks_own_data_the_models_text():
    reply = {"choices": [{"index": 0, "message": {"role": "assistant", "content": "max(10, 20)"}}]}
    served = Served(200, json.dumps(reply | {"model": "m"}).encode())
    run = Run("inspect_chance", "tasks.py@formulas", reply=lambda _: served)
    assert run.report.figures[0].value == 1


def test_agents_that_hand_over():
    agrees("inspect_chance", "tasks.py@agents")


@pytest.mark.parametrize(
    ("entry", "job", "cause", "hint"),
    [
        ("no_grader", {}, "would be sent the gold", "--judge ROW"),
        ("swallowed", {"has_judge": True}, "sent the gold (tasks.py, line 22)", 'role="grader"'),
        ("scored_early", {}, "would be sent the gold", "--judge ROW"),
        ("scored_by_hand", {}, "would be sent the gold", "--judge ROW"),
        ("judged_early", {}, "would be sent the gold", "--judge ROW"),
        ("past_the_model", {}, "would be sent the gold", "--judge ROW"),
        ("own_client", {"is_trial": True}, "calls 127.0.0.2:443", "--judge"),
        ("own_model", {}, "names its own model", "Remove model="),
        ("other_model", {"has_judge": True}, "mockllm/model, which is not", "get_model()"),
        ("own_provider", {}, "Oracle, which is not", "get_model()"),
        ("one_fails", {}, "(tasks.py, line 84): ZeroDivisionError", ""),
        ("one_fails", {"args": {"levle": 1}}, "no argument levle", "spelling"),
        ("impatient", {"wait": lambda q: 2 * ("time" in str(q.prompt.body))}, "gave up", "timeout"),
        ("downloads", {}, "tries to download", ""),
        ("stops_early", {}, "has early_stopping", "Remove"),
        ("no_metric", {}, "has no metric", "scorer"),
        ("missing", {}, "missing", ""),
    ],
)
def test_what_gets_no_score(entry, job, cause, hint):
    run = Run("inspect_refused", f"tasks.py@{entry}", **job)
    assert run.outcome.report is None
    assert cause in run.outcome.cause
    assert hint in run.outcome.hint
    assert "zq-gold" not in run.sent("system")


def test_the_systems_failure_leaves_no_score():
    def reply(query):
        return Served(500, b'{"error": "out of order"}', False) if query.item == "tool-3" else None

    run = Run("inspect_tool", "tasks.py", reply=reply)
    assert run.outcome.report is None
    assert "500" in run.outcome.cause
