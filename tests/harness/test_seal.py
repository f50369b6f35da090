"""`seal FOLDER`, with a script in place of the harness. test_seal_for_real.py has the harnesses."""

import io
import itertools
import json
import subprocess
import sys
import tarfile
from datetime import UTC, datetime

import pytest

import sealrun
from sealrun.manifests.errors import BadEvidence
from sealrun.manifests.inputs.pools import Pool
from sealrun.manifests.io.digests import sha256
from sealrun.orchestrator.pools import driver_of, open_pool
from sealrun.orchestrator.secret_files import leaks
from sealrun.protocols.openai.relayed import COMPLETIONS
from sealrun.tasks.harness import metrics
from sealrun.tasks.harness.formats import LOCK_FILE
from sealrun.tasks.harness.inside.messages import MARKER, Figure
from sealrun.tasks.harness.process import Outcome
from tests.harness.scripted import (
    QUESTIONS,
    TASKS_PY,
    asks_each,
    jsonl,
    query,
    report,
    says,
    use_script,
    write,
)
from tests.lab import Lab, read_lines


@pytest.fixture
def lab(tmp_path, monkeypatch):
    use_script(monkeypatch)
    made = Lab(tmp_path / "workspace")
    files = {"zq_tasks.py": TASKS_PY, "zq_data.jsonl": jsonl({"q": one} for one in QUESTIONS)}
    made.folder = write(made.root / "benchmark", files)
    return made


def seal(lab, *flags, **how):
    return lab.run("seal", lab.folder, "--pool", "p", "--task", "inspect", *flags, **how)


def refusal(ran):
    assert not any(word in ran.text for word in ("Traceback", "/sealrun/inside"))
    return " ".join(ran["error"].values())


def git(lab, *arguments):
    return subprocess.run(["git", *arguments], cwd=lab.root, capture_output=True, check=True).stdout


def test_the_pool_is_driven_and_holds_nothing_in_the_clear(lab):
    git(lab, "init")
    flags = "--concurrency", 8, "--throughput", "--max-tokens", 99, "--option", 'args={"zq": 1}'
    said = seal(lab, *flags, as_json=False).stdout
    assert "zq_tasks.py@zq_hard" in said
    assert "accuracy (accuracy, match)" in said
    pool = lab.workspace.pool("p")
    record = pool.record
    assert (record.driven, record.items, record.requests, record.concurrency) == (True, 6, 6, 8)
    assert record.throughput
    assert record.description["chat"]["max_tokens"] == 99
    terms = json.loads(pool.plaintext(lab.workspace.pool_key).splitlines()[0])["sealrun"]
    assert (terms["entry"], terms["args"]) == ("zq_tasks.py@zq_hard", {"zq": 1})

    write(lab.folder, {"logs/later.json": QUESTIONS[0]})
    git(lab, "add", "-A")
    taken = git(lab, "ls-files").decode().split()
    assert {"pools/p/task.tar.age", "pools/p/requirements.lock.age"} <= {*taken}
    for name in taken:
        assert b"zq-" not in (data := name.encode() + (lab.root / name).read_bytes())
        assert b"zq_" not in data or name.endswith(".age")
    assert not leaks(lab.workspace)
    (lab.root / "copy.txt").write_bytes((lab.folder / "zq_tasks.py").read_bytes())
    assert [leak.paths for leak in leaks(lab.workspace)] == [["copy.txt"]]


def test_sealing_again_changes_nothing_and_an_edited_folder_needs_another_name(lab):
    def stored():
        paths = [*(lab.root / "pools/p").iterdir(), lab.root / "ledger.jsonl"]
        return {path: path.read_bytes() for path in paths}

    first, before = seal(lab), stored()
    assert (seal(lab)["sha256"], stored()) == (first["sha256"], before)
    write(lab.folder, {"zq_tasks.py": TASKS_PY + "# A comment.\n"})
    assert "a different pool has this name" in refusal(seal(lab, expect=2))
    assert stored() == before


@pytest.mark.parametrize("changed", ["file", "pool.json", "file and pool.json"])
def test_the_driver_takes_only_the_lock_that_the_items_and_the_record_both_pin(lab, changed):
    seal(lab)
    folder, other = lab.root / "pools/p", b"other==1.0\n"
    record = json.loads((folder / "pool.json").read_text())
    if "pool.json" in changed:
        record["description"]["harness"]["lock_sha256"] = sha256(other)
        (folder / "pool.json").write_text(json.dumps(record))
    pool = Pool.load(folder)

    def read(name):
        is_other = "file" in changed and name == LOCK_FILE
        return other if is_other else pool.sealed_file(name, lab.workspace.pool_key)

    driver = driver_of(pool.record, open_pool(lab.workspace, pool), read)
    with pytest.raises(BadEvidence, match=f"{LOCK_FILE} is not the file that the pool"):
        driver.is_installed()


def test_reveal_writes_the_folder_and_the_lock_that_the_pool_pins(lab, monkeypatch):
    use_script(monkeypatch, lambda job, ask: asks_each(job, ask, needs_tokenizer=True))
    seal(lab)
    tar, lock = (lab.root / f"pools/p/{name}.age" for name in ("task.tar", "requirements.lock"))
    kept = tar.read_bytes()
    tar.write_bytes(lock.read_bytes())
    out = lab.root.parent / "out"
    assert "not the file that the pool pins" in lab.run("reveal", "p", "--out", out, expect=1).text
    tar.write_bytes(kept)
    lab.run("reveal", "p", "--out", out)
    assert "transformers" in (out / "requirements.lock").read_text()
    assert read_lines(out / "items.jsonl")[0]["sealrun"]["needs_tokenizer"]
    with tarfile.open(fileobj=io.BytesIO((out / "task.tar").read_bytes())) as archive:
        assert archive.getnames() == ["zq_data.jsonl", "zq_tasks.py"]


def test_a_dry_run_shows_the_first_request_and_seals_nothing(lab):
    write(lab.folder, {".env": "KEY=1"})
    with pytest.warns(UserWarning, match=r"not sealed, as a key or secret .*: \.env"):
        tried = sealrun.seal(lab.folder, task="inspect", dry_run=True, workspace=lab.root)
    assert tried["request"] == says(QUESTIONS[0])
    assert f"[user]\n{QUESTIONS[0]}" in tried.text()
    assert [path.name for path in lab.workspace.pools.glob("*/")] == ["demo"]


@pytest.mark.parametrize(
    "flags",
    [
        ("--gold", "gold.csv"),
        ("--by", "subject"),
        ("--skip", "1"),
        ("--long-ids", "ids.txt"),
        ("--long-over", "5"),
        ("--gap", "1"),
        ("--field", "input=q"),
        ("--columns", "a,b"),
        ("--temperature", "0"),
        ("--scorer", "exact"),
        ("--option", "k=1"),
    ],
)
def test_a_flag_for_files_is_refused(lab, flags):
    said = refusal(seal(lab, *flags, expect=2))
    assert "does not apply to a task's folder" in said
    assert flags[0][2:] in said


@pytest.mark.parametrize(
    ("given", "flags", "said"),
    [
        ("", (), "is a folder Give --task inspect or --task lm-eval"),
        ("", ("--entry", "zq_tasks.py"), "is a folder Give --task inspect"),
        ("", ("--task", "questions"), "is a folder"),
        ("zq_tasks.py", ("--task", "inspect"), "is not a folder"),
        ("absent", ("--task", "lm-eval"), "does not exist"),
        ("", ("more", "--task", "inspect"), "is one too many"),
        ("zq_data.jsonl", ("--entry", "a.py"), "--entry is only for a task's folder"),
        ("zq_data.jsonl", ("--judge", "row"), "--judge is only for a task's folder"),
        ("", ("--task", "inspect", "--option", "args=[1]"), "args"),
        ("..", ("--task", "inspect"), "is a workspace"),
    ],
)
def test_files_and_folders_are_told_apart(lab, given, flags, said):
    assert said in refusal(lab.run("seal", lab.folder / given, "--pool", "p", *flags, expect=2))


def asks_nothing(job, ask):
    ask(query(says("Right?"), party="judge")).result()
    return report()


def uses_two_routes(job, ask):
    ask(query({"prompt": "a"}, route=COMPLETIONS)).result()
    return asks_each(job, ask)


def counts_its_runs(job, ask, count=itertools.count()):  # noqa: B008
    ask(query(says(f"{next(count)}"), "zq-id-3")).result()
    return asks_each(job, ask)


def follows_the_order_of_replies(job, ask):
    ended = []
    replies = [ask(query(says(f"{n}"))) for n in range(50)]
    for n, reply in enumerate(replies):
        reply.add_done_callback(lambda _, n=n: ended.append(n))
    for reply in replies:
        reply.result()
    ask(query(says(f"{ended[:10]}"))).result()
    return report()


def tells_the_date(job, ask):
    ask(query(says(f"It is {datetime.now(UTC):%B %d, %Y}."))).result()
    return report()


def never_ends(job, ask):
    for turns in itertools.count():
        ask(query({"messages": says("Go on.")["messages"] * turns}, "zq-id-2")).result()


def with_figures(make):
    return lambda job, ask: asks_each(job, ask, figures=make(job))


def fails(cause, printed=""):
    return lambda job, ask: Outcome(None, cause, "", printed, b"")


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (asks_nothing, "asks the model under test nothing"),
        (uses_two_routes, "A pool has one route"),
        (counts_its_runs, "different things, first in the sample 'zq-id-3'"),
        (follows_the_order_of_replies, "seed"),
        (tells_the_date, "today's date"),
        (never_ends, "'zq-id-2' had not ended after 300 turns"),
        (with_figures(lambda job: [Figure("a", [], None)]), "no metric that is a number"),
        (with_figures(lambda job: [Figure("a", [], job.at_once)]), "different values of 'a'"),
        (with_figures(lambda job: [Figure("zq-id-1", [], 1)]), "named after a sample"),
        (fails("ModuleNotFoundError: No module named 'nltk.x'"), "has nltk to"),
        (fails("ConnectionError: Couldn't reach 'a/b' on the Hub"), "XDG_CACHE_HOME="),
        (
            fails(
                "KeyError: 'q'", 'File "/task/zq_tasks.py", line 7\nFile "/packages/a.py", line 9'
            ),
            "benchmark/zq_tasks.py, line 7 KeyError: 'q' Correct the task",
        ),
    ],
)
def test_a_task_that_could_not_be_measured_is_refused(lab, monkeypatch, script, said):
    use_script(monkeypatch, script)
    assert said in refusal(seal(lab, expect=2))
    assert [path.name for path in lab.workspace.pools.glob("*/")] == ["demo"]
    assert "/benchmark\n" in (lab.root / ".gitignore").read_text()


def test_a_metric_that_is_unsteady_or_tells_of_an_item_is_left_out(lab, monkeypatch):
    def figures(job):
        named = [Figure(name, ["s"], 1) for name in ("mean", "zq-id-1", "zq-gold-2", MARKER, "std")]
        return [*named, Figure("seconds", ["s"], job.at_once)]

    use_script(monkeypatch, with_figures(figures))
    trial = seal(lab)["trial"]
    assert [one["name"] for one in trial["metrics"]] == ["mean", "std"]
    assert len(trial["notes"]) == 2
    assert "zq" not in (lab.root / "pools/p/pool.json").read_text()


@pytest.mark.parametrize("is_asked", [False, True])
def test_a_judge_that_is_never_asked_is_said_so(lab, monkeypatch, is_asked):
    def script(job, ask):
        if is_asked and job.has_judge:
            ask(query(says("Right?"), party="judge")).result()
        return asks_each(job, ask)

    use_script(monkeypatch, script)
    row = 'protocol = "chat"\n[api]\nurl = "https://127.0.0.1:1/v1"\nmodel = "big"\n'
    write(lab.root, {"rows/grader/row.toml": row})
    said = seal(lab, "--judge", "grader", "--public", as_json=False).stdout
    assert ("never asked the judge" not in said) == ("and 1 to the judge" in said) == is_asked
    assert lab.workspace.pool("p").record.requests == 6


def test_metrics_get_the_plainest_names_that_tell_them_apart():
    given = {
        "exact_match": Figure("exact_match", ["strict-match"], 0.5),
        "exact_match_flexible": Figure("exact_match", ["flexible"], 0.5),
        "exact_match_law": Figure("exact_match", ["law", "strict-match"], 0.5),
        "exact_match_2": Figure("Exact Match", ["strict-match"], 0.5),
        "pass_at_1": Figure("pass@1", [], 0.5),
        "metric_1st": Figure("1st", [], 0.5),
        "metric": Figure("准确", [], 0.5),
        "items_2": Figure("items", [], 3),
        "wide_interval_2": Figure("wide_interval", [], 3),
        "a" * 40: Figure("a" * 50, [], 3),
        "a" * 38 + "_2": Figure("a" * 51, [], 3, higher_is_better=False),
        "accuracy": Figure("accuracy", ["points"], 0.5),
        "accuracy_match": Figure("accuracy", ["match"], 0.5),
    }
    named = [one.metric for one in metrics.named(report(list(given.values())), "")[0]]
    assert [one.name for one in named] == list(given)
    assert [one.name for one in named if one.ranks] == ["exact_match"]
    assert [one.name for one in named if one.better == "lower"] == ["a" * 38 + "_2"]
    shares = {one.name for one in named if (one.unit, one.bounds) == ("share", (0, 1))}
    assert shares == {"exact_match", "exact_match_flexible", "exact_match_law", "accuracy_match"}


def test_loading_the_tasks_brings_in_nothing_that_runs_a_harness():
    script = "import sys, sealrun.tasks.harness.task; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"aiohttp", "sealrun.tasks.harness.environment"} & {*loaded}
