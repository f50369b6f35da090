"""The real lm-eval in its sandbox, beside `lm_eval` run directly on the same server."""

import io
import json
import shutil
import tarfile
import threading
import zlib
from concurrent.futures import Future
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest

from sealrun.manifests.bundled.rows.demo_llama.chat import ChatEngine
from sealrun.orchestrator.contracts.recording import Recording, Served
from sealrun.protocols.openai.relayed import CHAT
from sealrun.runners.servers._http import JsonServer
from sealrun.tasks.harness import dummy, inside
from sealrun.tasks.harness.failures import explained
from sealrun.tasks.harness.folder import TaskFolder
from sealrun.tasks.harness.inside.messages import Described, Job
from sealrun.tasks.harness.process import HarnessProcess
from tests.harness.direct import TASKS, lm_eval_directly, python_with
from tests.harness.parts import packages
from tests.runners.servers.test_chat import byte_llama

pytestmark = pytest.mark.slow


def saying(text):
    message = {"role": "assistant", "content": text}
    return {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}


def guessing(body):
    """Any change in the messages is likely to change it."""
    return saying(str(2 + zlib.crc32(json.dumps(json.loads(body)["messages"]).encode()) % 3))


def answers(routes):
    def answer(query):
        reply = routes["POST", query.prompt.route](json.dumps(query.prompt.body).encode())
        return Served(200, json.dumps(reply).encode())

    return answer


class Run:
    def __init__(self, folder, entry, answer=dummy.reply_to, row_files=(), also=(), **job):
        self._row_files, self.exchanges = dict(row_files), []
        self.packages = packages("lm-eval", ("transformers",) if row_files else also)
        self._process = HarnessProcess(self.packages, TaskFolder.listed(folder).packed())
        self._entry, self._args = entry, job.get("args", {})

        def ask(query, reply):
            self.exchanges.append((query, served := answer(query)))
            reply.set_result(served)

        job = Job("lm-eval", entry, **{"at_once": 4, "is_trial": not row_files} | job)
        self.outcome = self._process.run(job, Recording([], ask), self._row_files)

    @property
    def report(self):
        assert self.outcome.report, (self.outcome.cause, self.outcome.printed)
        return self.outcome.report

    @property
    def bodies(self):
        return sorted(json.dumps(query.prompt.body) for query, _ in self.exchanges)

    def check_replay(self):
        """With the replies in the opposite order, and one request at a time."""
        recording = Recording([], lambda _, new: new.set_result(Served(500, b"new", False)))
        for query, served in self.exchanges:
            # Each goes in front of those that are equal to it.
            recording.give_back(query, reply := Future())
            reply.set_result(served)
        job = Job("lm-eval", self._entry, self._args)
        again = self._process.run(job, recording, self._row_files)
        assert (again.cause, recording.unused) == ("", 0)
        assert (again.report.figures, again.report.ids) == (self.report.figures, self.report.ids)


@contextmanager
def served(routes):
    """The address, and the bodies that it has got."""
    bodies = []

    def noted(route):
        return lambda body: (bodies.append(json.dumps(json.loads(body))), route(body))[1]

    with JsonServer(0, {key: noted(route) for key, route in routes.items()}) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/v1", bodies
        finally:
            server.shutdown()


def check_against_direct(run, routes, folder, name, *options, **more):
    with served(routes) as (url, bodies):
        direct = lm_eval_directly(run.packages, folder, name, url, *options, model="sealed", **more)
    assert run.bodies == sorted(bodies)
    rows = [(task, row) for task, of in direct["samples"].items() for row in of]
    assert set(run.report.ids) == {f"{task}/{row['doc_id']}" for task, row in rows}
    for figure in run.report.figures:
        of = list(figure.of)
        task = (
            of.pop(0)
            if of and of[0] in direct["results"]
            else next(iter(direct["group_subtasks"] or direct["results"]))
        )
        given, kept = direct["results"][task], (*of, "none")[0]
        assert figure.value == given[f"{figure.name},{kept}"]
        stderr = given[f"{figure.name}_stderr,{kept}"]
        assert figure.stderr == (None if stderr == "N/A" else pytest.approx(stderr))
        values = {f"{t}/{r['doc_id']}": r.get(figure.name) for t, r in rows if r["filter"] == kept}
        assert figure.samples.items() <= values.items()


def copied(name, tmp_path):
    return shutil.copytree(TASKS / name, tmp_path / name)


def test_a_few_shot_task_with_arguments():
    folder, routes = TASKS / "lm_few_shot", {("POST", CHAT): guessing}
    args = {"num_fewshot": 2, "system_instruction": "Be brief.", "gen_kwargs": "top_p=0.5"}
    run = Run(folder, "sums.yaml", answers(routes), args=args)

    flags = [part for name, value in args.items() for part in (f"--{name}", value)]
    check_against_direct(run, routes, folder, "sums.yaml", *flags)
    run.check_replay()
    report = run.report
    assert [(f.name, f.of, len(f.samples)) for f in report.figures] == [
        ("exact_match", ["first-number"], 8),
        ("exact_match", ["whole"], 8),
    ]
    assert report.described[4] == Described("sums/4", ["What is 4 plus 0?"], None, "4")
    assert (report.told, report.needs_tokenizer) == ([], False)
    with tarfile.open(fileobj=io.BytesIO(run.outcome.log)) as log:
        files = {Path(name).name.partition("_20")[0] for name in log.getnames()}
    assert {"results", "samples_sums"} <= files


def test_a_group_with_a_tag_an_include_functions_and_a_built_in_name():
    folder, routes = TASKS / "lm_group", {("POST", CHAT): guessing}
    run = Run(folder, "words.yaml", answers(routes))

    check_against_direct(run, routes, folder, "words")
    report = run.report
    assert [(f.name, f.of, f.higher_is_better, len(f.samples)) for f in report.figures] == [
        ("exact_match", [], True, 17),
        ("exact_match", ["count"], True, 7),
        ("length", ["count"], False, 7),
        ("exact_match", ["drop"], True, 7),
        ("length", ["drop"], False, 7),
    ]
    assert report.described[0] == Described("count/0", ["ox"], None, "2")
    few_shot, small = report.told
    assert "examples of count come from the samples that are scored" in few_shot
    assert small.startswith("vowels: no figure")


def test_equal_requests_keep_their_own_replies_and_chance_repeats(tmp_path):
    folder, numbers = copied("lm_group", tmp_path), count()
    with (folder / "parts/utils.py").open("a") as file:
        file.write("\nimport random\ndef how_many(doc): return str(random.Random().random())\n")
    run = Run(folder, "words", answers({("POST", CHAT): lambda _: saying("x" * next(numbers))}))

    assert len({query.key for query, _ in run.exchanges}) == 7 + 3 + 7 * 3 > len(set(run.bodies))
    run.check_replay()


def test_the_order_of_requests_is_the_folders_secret(tmp_path):
    folder, orders = copied("lm_few_shot", tmp_path), set()
    for note in "ab":
        (folder / "note.txt").write_text(note)
        orders.add(tuple(one.item for one, _ in Run(folder, "sums.yaml", at_once=1).exchanges))
    assert len(orders) == 2


def test_it_keeps_as_many_requests_open_as_it_is_told():
    waiting, most = [], []

    def ask(query, reply):
        waiting.append((query, reply))
        if len(waiting) == 4:
            threading.Timer(0.3, answer_all).start()

    def answer_all():
        most.append(len(waiting))
        for query, reply in [waiting.pop() for _ in range(len(waiting))]:
            reply.set_result(dummy.reply_to(query))

    process = HarnessProcess(packages("lm-eval"), TaskFolder.listed(TASKS / "lm_few_shot").packed())
    assert process.run(Job("lm-eval", "sums", at_once=4), Recording([], ask), {}).report
    assert most == [4, 4]


def test_log_likelihoods_with_the_rows_tokenizer_and_no_prompt_cut(tmp_path):
    folder, model = copied("lm_choices", tmp_path), byte_llama(tmp_path / "model")
    long = {"question": "Why? " * 430, "options": ["So", "No"], "right": 0}
    with (folder / "facts.jsonl").open("a") as file:
        file.write(json.dumps(long) + "\n")
    routes = ChatEngine(model, 4096).routes()
    files = {f"base/{path.name}": path.read_bytes() for path in model.glob("tokenizer*")}
    # What the direct run's copy lacks must change nothing.
    more = {"auto_map": {"AutoTokenizer": ["own.Own", None]}, "init_inputs": ["/task/facts.jsonl"]}
    more |= {"fast_tokenizer_files": ["/task/tokenizer.1.0.json"], "merges": "/task/facts.jsonl"}
    settings = json.loads(files["base/tokenizer_config.json"]) | more
    files["base/tokenizer_config.json"] = json.dumps(settings).encode()
    run = Run(folder, "all.yaml", answers(routes), files)

    check_against_direct(run, routes, folder, "all_kinds", tokenizer=model)
    run.check_replay()
    assert max(len(query.prompt.body["prompt"][0]) for query, _ in run.exchanges) > 2150
    assert [(f.name, f.is_self_reported, bool(f.samples)) for f in run.report.figures] == [
        ("acc_norm", False, True),
        ("acc", False, True),
        ("exact_match", True, True),
        ("perplexity", True, False),
        ("acc", True, True),
        ("word_perplexity", True, False),
        ("byte_perplexity", True, False),
        ("bits_per_byte", True, False),
        ("exact_match", False, True),
    ]


def test_a_trial_of_log_likelihoods_needs_no_transformers():
    run = Run(TASKS / "lm_choices", "facts.yaml")

    question, choices = "What is the capital of France?", ["Paris", "Madrid", "Oslo"]
    assert run.report.needs_tokenizer
    assert run.report.described[0] == Described("facts/0", [question], choices, "Paris")
    # SmolLM2's tokenizer makes 13 or 14 of each.
    sizes = {len(q.prompt.body["prompt"][0]) for q, _ in run.exchanges if q.item == "facts/0"}
    assert sizes <= set(range(12, 17))


def test_a_built_in_task_with_its_data_in_the_folders_cache(tmp_path):
    source, folder = tmp_path / "gsm8k", tmp_path / "task"
    source.mkdir()
    (source / "README.md").write_text("---\nconfigs:\n- config_name: main\n---\n")
    for split, first in (("train", 1), ("test", 11)):
        rows = (
            {"question": f"{n} less {n - 3}?", "answer": "#### 3"} for n in range(first, first + 7)
        )
        (source / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    script = "import datasets; datasets.load_dataset('gsm8k', 'main')"
    python_with(packages("lm-eval"), script, home=tmp_path, XDG_CACHE_HOME=str(folder / ".cache"))
    # As a download of openai/gsm8k would have left it.
    cache = folder / ".cache/huggingface/datasets"
    (cache / "gsm8k").rename(cache / "openai___gsm8k")
    routes = {("POST", CHAT): guessing}
    run = Run(folder, "gsm8k", answers(routes))

    assert [figure.of for figure in run.report.figures] == [["strict-match"], ["flexible-extract"]]
    check_against_direct(run, routes, folder, "gsm8k")


def test_the_search_for_a_built_in_name_finds_all_that_the_whole_index_has(tmp_path):
    script = f"""
import sys; sys.path.append({str(Path(inside.__file__).parents[1])!r})
from inside import lm_eval_tasks as own
whole = own.TaskManager().task_index
for name, entry in whole.items():
    paths = [entry.yaml_path] if entry.yaml_path else [whole[one].yaml_path for one in entry.tags]
    folders = {{path.relative_to(own._BUILT_IN).parts[0] for path in paths if path}}
    assert folders <= own._folders_by_name()[name.partition(" ")[0]], name
found = own._with_built_in("mmlu", {{}})
assert own._reached("mmlu", found) == own._reached("mmlu", whole) and len(found) < len(whole) / 4
"""
    python_with(packages("lm-eval"), script, home=tmp_path)


def test_a_metric_that_a_system_could_claim_is_known_by_what_moves_it(tmp_path):
    folder = copied("lm_choices", tmp_path)
    with (folder / "facts.yaml").open("a") as file:
        file.write("process_results: !function own.score\n")
    (folder / "own.py").write_text(
        "import numpy\n"
        "def score(doc, results):\n"
        "    odds = numpy.exp([number for number, _ in results])\n"
        "    return {'share': odds[doc['right']] / odds.sum(), 'odds': odds[doc['right']]}\n"
    )
    figures = Run(folder, "facts").report.figures
    assert [(f.name, f.is_self_reported) for f in figures] == [("share", False), ("odds", True)]


def test_images_are_sent_and_tell_samples_apart(tmp_path):
    folder, routes = copied("lm_few_shot", tmp_path), {("POST", CHAT): guessing}
    with (folder / "sums.yaml").open("a") as file:
        file.write("num_fewshot: 0\ndoc_to_text: How many?\ndoc_to_image: !function own.draw\n")
    (folder / "own.py").write_text(
        "from PIL import Image\ndef draw(doc): return [Image.new('RGB', (int(doc['answer']), 2))]\n"
    )
    run = Run(folder, "sums", answers(routes), also=("pillow",))

    check_against_direct(run, routes, folder, "sums")
    assert "data:image/png" in run.bodies[0]
    assert len({str(one.texts) for one in run.report.described}) == 6


def scored_by(*lines):
    code = "def score(doc, results):\n" + "".join(f"    {line}\n" for line in lines)
    return {"sums.yaml": "process_results: !function own.score", "own.py": code}


JUDGED = scored_by(
    "import urllib.request",
    "try: urllib.request.urlopen('http://127.0.0.1:8000/v1/chat/completions', b'{}')",
    "except: pass",
    "return {'exact_match': 0}",
)
CODE_EVAL = {
    "sums.yaml": "metric_list: [{metric: !function own.passes}]",
    "own.py": "import evaluate\npasses = evaluate.load('code_eval')",
}
UNKNOWN_METRIC = "metric_list: [{metric: rouge, aggregation: mean, higher_is_better: true}]"
BROKEN = {
    "no-file": ("other.yaml", {}, "no file other.yaml", "--entry"),
    "no-name": ("sumz", {}, "task, group or tag 'sumz'", "--entry"),
    "no-member": ("g", {"g.yaml": "group: g\ntask: [sums, sumz]"}, "g.yaml: no task", "name"),
    "wrong-yaml": ("sums.yaml", {"sums.yaml": "a: b: c"}, "sums.yaml, line 31", "Correct"),
    "wrong-member": ("sums", {"b.yaml": "task: b\ninclude: c"}, "b.yaml includes c", "Copy"),
    "wrong-field": ("sums.yaml", {"sums.yaml": "doc_to_text: '{{q}}'"}, "'q' is undef", "field"),
    "no-data": (
        "sums.yaml",
        {"sums.yaml": "dataset_kwargs: {data_files: x.json}"},
        "x.json",
        "top",
    ),
    "download": ("arc_easy", {}, "tries to download", ".cache"),
    "no-package": ("sums.yaml", scored_by("import absent"), "own.py, line 2", "requirements.txt"),
    "no-metric": ("sums", {"sums.yaml": UNKNOWN_METRIC}, "the metric rouge", "!function"),
    "unsafe": ("humaneval", {}, "humaneval is marked unsafe_code", "Inspect"),
    "code-eval": ("sums.yaml", CODE_EVAL, "has the metric code_eval", "Inspect"),
    "judge": ("sums.yaml", JUDGED, "calls 127.0.0.1:8000 (own.py, line 3)", "--judge"),
    "dropped": (
        "sums.yaml",
        scored_by("return {} if doc['answer'] == '7' else {'exact_match': 1}"),
        "scored 7 of its 8 samples",
        "every document",
    ),
}


@pytest.mark.parametrize(("entry", "added", "cause", "hint"), BROKEN.values(), ids=BROKEN)
def test_a_broken_task_gets_its_cause_and_fix(tmp_path, entry, added, cause, hint):
    folder = copied("lm_few_shot", tmp_path)
    for name, text in added.items():
        with (folder / name).open("a") as file:
            file.write(text + "\n")
    run = Run(folder, entry)

    assert run.outcome.report is None
    assert cause in run.outcome.cause
    assert hint in explained(run.outcome, folder).mend
    assert all(query.item for query, _ in run.exchanges)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"limit": 2}, "all of its samples"),
        ({"num_fewshot": "two"}, "num_fewshot cannot be 'two'"),
        ({"apply_chat_template": True}, "the row's own template"),
    ],
)
def test_a_wrong_argument_is_refused(args, cause):
    assert cause in Run(TASKS / "lm_choices", "facts.yaml", args=args).outcome.cause


# As from a server that takes `echo` and ignores it.
NO_ECHO = {"index": 0, "logprobs": {"token_logprobs": [-1.0], "top_logprobs": [{"a": -1.0}]}}


@pytest.mark.parametrize(
    ("folder", "name", "status", "choice", "cause"),
    [
        ("lm_few_shot", "sums", 500, {}, "sample sums/3 got HTTP 500"),
        ("lm_few_shot", "sums", 200, {"index": 0}, "sums/3 lacks a message"),
        ("lm_choices", "facts", 200, NO_ECHO, "facts/3 lacks a log-probability for each token"),
    ],
)
def test_one_bad_reply_leaves_no_score(folder, name, status, choice, cause):
    def answer(query):
        bad = Served(status, json.dumps({"choices": [choice]}).encode(), status == 200)
        return bad if query.item == f"{name}/3" else dummy.reply_to(query)

    outcome = Run(TASKS / folder, name, answer).outcome
    assert outcome.report is None
    assert cause in outcome.cause
