"""Real tasks, from `seal` to a stranger's recomputation, beside the harness run directly.

GSM8K's cases need GSM8K_DIR: a folder with its test set as gsm8k-test.jsonl, and the published
solutions as gsm8k-solutions.jsonl.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest
from huggingface_hub import snapshot_download

from sealrun.manifests.bundled.rows.demo_llama import chat
from tests.evidence.operator import commit, committed, killed
from tests.harness import exam_server, sums_server
from tests.harness.direct import TASKS, inspect_directly, lm_eval_directly
from tests.harness.parts import SHARED_CACHE, gsm8k, packages
from tests.harness.rows import answers_in
from tests.harness.test_inspect import EVALS, write_sums
from tests.lab import Lab, wait_for
from tests.marks import slow
from tests.parts.chat_api import chat_api
from tests.runners.sandboxes.test_endings import marked, status_of
from tests.runners.servers.test_chat import byte_llama

pytestmark = pytest.mark.timeout(1800)
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac"


class Case:
    def __init__(self, lab, name, entry):
        self.lab, self.entry, self.answers = lab, entry, {}
        self.harness = "lm-eval" if name.startswith("lm_") else "inspect"
        self.folder = lab.root.with_name("benchmark")
        shutil.copytree(TASKS / name, self.folder) if name != "empty" else self.folder.mkdir()
        self.also, self.tokenizer, self.judge_url, self.direct_options = (), None, None, ()
        lab.env |= SHARED_CACHE

    def seal(self, *options):
        packages(self.harness, self.also)
        entry = "--task", self.harness, "--entry", self.entry
        self.lab.run("seal", self.folder, "--pool", "task", *entry, *options)

    def exam_row(self, slowed=0):
        weights = '[[weights]]\nname = "base"\npath = "weights"' if self.tokenizer else ""
        row = self.lab.row("toy", str(slowed), top='protocol = "chat"', pool="task", tables=weights)
        if self.tokenizer:
            shutil.copytree(self.tokenizer, row / "weights")
        shutil.copy(exam_server.__file__, row / "server/server.py")
        shutil.copy(sums_server.__file__, row / "server")
        (row / "server/answers.json").write_text(json.dumps(self.answers))

    def directly(self, url=None):
        """The headline, its error, and the replies."""
        if url is None:
            with sums_server.serving(partial(exam_server.reply, answers=self.answers)) as own:
                self.judge_url = self.judge_url and f"{own}/judge/v1"
                return self.directly(own)
        place = packages(self.harness, self.also), self.folder, self.entry, f"{url}/v1"
        if self.harness == "inspect":
            log = inspect_directly(*place, *self.direct_options, judge_url=self.judge_url)
            first, error, *_ = log["results"]["scores"][0]["metrics"].values()
            return (
                first["value"],
                error["value"],
                [s["output"]["completion"] for s in log["samples"]],
            )
        found = lm_eval_directly(*place, *self.direct_options, tokenizer=self.tokenizer)
        ((figures),), (samples,) = found["results"].values(), found["samples"].values()
        name = next(key for key in figures if "," in key)
        replies = [sample["resps"][0][0] for sample in samples]
        return figures[name], figures[name.replace(",", "_stderr,", 1)], replies

    def through_a_kill_and_a_loss(self, node, lose):
        lab = self.lab
        killed(lab, "after:batch#2", "measure", "toy")
        lab.end_watchdogs()
        lab.reap()
        with ThreadPoolExecutor() as thread:
            lost = thread.submit(lambda: (wait_for(self._second_answers, "an answer", 600), lose()))
            second = lab.run("measure", "toy", "--resume", "--node", node, expect=None)
            lost.result()
        assert (second["fault"], second["score"]) == ("infrastructure", None)
        last = lab.run("measure", "toy", "--resume", "--node", "local")
        assert all(answers_in(lab.attempt(number)) for number in (1, 2, 3))
        assert last.attempt.receipt["stream"]["driven"]["unused"] == 0
        return last

    def _second_answers(self):
        return answers_in(self.lab.attempt(2))

    def check(self, ran, direct):
        """Gives the score, once it is the direct one, and a stranger has it too."""
        lab, headline = self.lab, ran["score"]["metrics"][0]
        assert headline["value"] == direct[0]
        assert ran["score"]["stderr"][headline["name"]] == pytest.approx(direct[1], abs=1e-12)
        bundle, revealed = lab.root.with_name("bundle"), lab.root.with_name("revealed")
        lab.run("export", ran.attempt.path, "--out", bundle)
        lab.run("reveal", "task", "--out", revealed)
        key = shutil.copy(lab.root / "keys/signing.pub", bundle.parent)
        shutil.rmtree(lab.root / "keys")
        stranger = Lab(lab.root.with_name("nowhere"), init=False)
        stranger.env |= SHARED_CACHE
        options = "--key", key, "--revealed", revealed, "--run-task"
        assert stranger.run("verify", bundle, *options)["score_recomputed"]
        return headline["value"]


def survives(case, ssh_host, *options, slowed=40):
    case.seal(*options)
    case.exam_row(slowed)
    host = ssh_host(settings={"reconnect_timeout": "1s"})
    return case.check(case.through_a_kill_and_a_loss("own", host.destroy), case.directly())


@pytest.mark.parametrize(
    ("name", "entry"), [("inspect_tool", "tasks.py@calculator"), slow("lm_few_shot", "sums.yaml")]
)
def test_a_task_leaves_its_items_nowhere_in_the_clear(lab, tmp_path, name, entry):
    case = Case(lab, name, entry)
    lab.env["HOME"] = str(home := tmp_path / "home")
    home.mkdir()
    case.seal("--concurrency", 4)
    case.exam_row()
    ran = lab.run("measure", "toy")
    lab.run("report")
    lab.run("audit")
    lines = (case.folder / "sums.jsonl").read_text().splitlines()
    questions = [next(v for v in json.loads(one).values() if "?" in v).encode() for one in lines]
    commit(lab)
    files = [path for path in (*lab.root.rglob("*"), *home.rglob("*")) if path.is_file()]
    everything = committed(lab) + b"".join(path.read_bytes() for path in files)
    assert [question for question in questions if question in everything] == []
    assert 0 < case.check(ran, case.directly()) < 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "entry"),
    [
        ("inspect_turns", "tasks.py"),
        ("inspect_tool", "tasks.py@calculator"),
        ("inspect_image", "tasks.py@colours"),
        ("inspect_code", "tasks.py@code"),
        ("inspect_epochs", "tasks.py@epochs"),
        ("lm_few_shot", "sums.yaml"),
    ],
)
def test_a_task_survives_and_is_recomputed(lab, ssh_host, name, entry):
    assert 0 < survives(Case(lab, name, entry), ssh_host) < 1


@pytest.mark.slow
def test_a_task_with_a_judge(lab, ssh_host, tmp_path):
    case = Case(lab, "inspect_judge", "tasks.py@judged")
    with chat_api(tmp_path / "api") as judge:

        def answer(request):
            party = "judge" if "GRADE" in json.dumps(request) else "system"
            return 200, {}, [exam_server.reply(party, request, {})]

        judge.answer, case.judge_url = answer, True
        (row := lab.root / "rows/grader").mkdir()
        shutil.copy(judge.certificate, row)
        (row / "row.toml").write_text(
            f'protocol = "chat"\n[api]\nurl = "{judge.url}/v1"\ncertificate = "api.pem"\n'
            '[waivers]\nuntrusted_host = "It is ours."\n'
        )
        assert 0 < survives(case, ssh_host, "--judge", "grader") < 1


@pytest.mark.slow
def test_log_likelihoods(lab, ssh_host, tmp_path):
    case = Case(lab, "lm_choices", "facts.yaml")
    case.also, case.tokenizer = ("transformers",), byte_llama(tmp_path / "model")
    assert 0 < survives(case, ssh_host) < 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gsm8k", "arc_easy"])
def test_a_task_of_inspect_evals(lab, ssh_host, name):
    case = Case(lab, "empty", f"inspect_evals/{name}")
    case.also = EVALS
    (case.folder / "requirements.txt").write_text(EVALS[0])
    write_sums(case.folder / "openai/gsm8k/main/test.jsonl", 9)
    write_sums(case.folder / "openai/gsm8k/main/train.jsonl", 12)
    (arc := case.folder / "allenai/ai2_arc").mkdir(parents=True)
    (arc / "README.md").write_text(
        "---\nconfigs: [{config_name: ARC-Easy, data_files: [{split: test, path: a.jsonl}]}]\n---\n"
    )
    with (arc / "a.jsonl").open("w") as file:
        for n in range(9):
            choices = {"label": list("ABCD"), "text": [str(n + m) for m in range(4)]}
            row = {"id": f"a{n}", "question": f"{n} + 1?", "choices": choices, "answerKey": "B"}
            print(json.dumps(row), file=file)
    assert 0 < survives(case, ssh_host) < 1


def gsm8k_case(lab, harness, count=None):
    name, entry, file = {
        "inspect": ("inspect_gsm8k", "tasks.py@gsm8k", "gsm8k.jsonl"),
        "lm-eval": ("lm_gsm8k", "gsm8k.yaml", "test.jsonl"),
    }[harness]
    case, lines = Case(lab, name, entry), (gsm8k() / "gsm8k-test.jsonl").read_bytes().splitlines()
    (case.folder / file).write_bytes(b"\n".join(lines[:count]))
    return case


@pytest.mark.slow
@pytest.mark.parametrize("harness", ["inspect", "lm-eval"])
def test_gsm8k_on_the_published_solutions(lab, ssh_host, harness):
    case = gsm8k_case(lab, harness)
    for line in map(json.loads, (gsm8k() / "gsm8k-solutions.jsonl").read_bytes().splitlines()):
        case.answers[line["question"]] = line["175b_verification"]["solution"]
    assert survives(case, ssh_host, "--concurrency", 16, slowed=200) == 742 / 1319


@contextmanager
def smol_lm():
    """The server of the row demo-chat, outside any sandbox. Gives its address and its files."""
    files = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    model = snapshot_download(SMOL[0], revision=SMOL[1], allow_patterns=files)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", chat.__name__, "--model", model, "--port", str(port)]
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(command, env=env) as server, socket.socket() as probe:
        try:
            wait_for(lambda: probe.connect_ex(("127.0.0.1", port)) == 0, "the model")
            probe.close()
            yield f"http://127.0.0.1:{port}", model
        finally:
            server.kill()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["inspect", "lm-eval", "log-likelihoods"])
def test_a_real_model(lab, kind):
    if kind == "log-likelihoods":
        case, args = Case(lab, "lm_choices", "facts.yaml"), {}
        case.also = ("transformers",)
    else:
        case = gsm8k_case(lab, kind, 20)
        args = {"max_tokens": 64} if kind == "inspect" else {"gen_kwargs": "max_gen_toks=64"}
        flags = ("-T", "max_tokens=64"), ("--gen_kwargs", "max_gen_toks=64")
        case.direct_options = flags[kind != "inspect"]
    case.seal("--option", f"args={json.dumps(args)}")
    lab.run("new", "toy", "--like", "demo-chat")
    mark, row = os.urandom(8).hex(), lab.root / "rows/toy/row.toml"
    marked_row = row.read_text().replace('"python3", ', f'"python3", "-X{mark}", ')
    row.write_text(marked_row.replace('pool = "demo-chat"', 'pool = "task"'))

    def lose():
        (first,) = (pid for pid in marked(mark) if status_of(pid)["NSpid"][-1] == "1")
        os.kill(first, signal.SIGKILL)

    ran = case.through_a_kill_and_a_loss("local", lose)
    with smol_lm() as (url, model):
        case.tokenizer = model if case.also else None
        direct = case.directly(url)
    if not case.also:
        results = (one for number in (1, 2, 3) for one in answers_in(lab.attempt(number)))
        replies = (json.loads(one["reply"]) for one in results if one["ok"])
        assert sorted(r["choices"][0]["message"]["content"] for r in replies) == sorted(direct[2])
    print("score:", case.check(ran, direct))
