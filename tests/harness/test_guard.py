"""The guard, in the harness's real sandbox. A script stands where a harness would."""

import io
import json
import sysconfig
import tarfile
import textwrap
from pathlib import Path

import pytest

from sealrun.orchestrator.contracts.recording import Recording, Served
from sealrun.tasks.harness import process
from sealrun.tasks.harness.inside.messages import MARKER, Job
from tests.harness.scripted import write
from tests.marks import slow
from tests.parts.needs import need_program

RUNNER = """
import json, socket, sys
from inside.messages import PORT, Report

def run(job):
    with socket.create_connection(("127.0.0.1", PORT)) as relay:
        head = b"POST /v1/chat/completions HTTP/1.0\\r\\nContent-Length: 2\\r\\n\\r\\n"
        relay.sendall(head + b"{}")
        relay.makefile("rb").read()
    import task
    task.score(job.args["reply"])
    return Report("1", [], [])
"""
LAUNCH = (
    "import sys; sys.path[:0] = ['/sealrun', '/task']; import inside.main; "
    "inside.main._RUNNERS['inspect'] = 'runner'; inside.main.main()"
)
CODE = "def add(a, b):\n    return a + b\nprint('the model', 'ran')"


def tar_of(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text.encode())
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def whole(reply):
    return json.dumps({"choices": [{"message": {"content": f"Here:\n```python\n{reply}\n```"}}]})


def streamed_as_arguments(reply):
    calls = ({"index": 0, "function": {"arguments": c}} for c in json.dumps({"code": reply}))
    events = ({"choices": [{"index": 0, "delta": {"tool_calls": [call]}}]} for call in calls)
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n"


@pytest.fixture
def run(monkeypatch):
    need_program("bwrap")
    monkeypatch.setattr(process, "_SCRIPT", LAUNCH)

    def run(code, reply=CODE, *, is_trial=False, body=whole, packages=None):
        task = "import ast, os, subprocess, sys\ndef score(reply):\n" + textwrap.indent(code, " ")
        packages = packages or Path(sysconfig.get_path("purelib"))
        harness = process.HarnessProcess(packages, tar_of({"runner.py": RUNNER, "task.py": task}))
        served = Served(200, body(reply).encode())
        recording = Recording([], lambda query, future: future.set_result(served))
        return harness.run(Job("inspect", "", {"reply": reply}, is_trial=is_trial), recording, {})

    return run


@pytest.mark.parametrize(
    "line",
    [
        "exec('import math\\n' + reply + '\\nassert add(1, 2)', {})",
        "exec(compile(ast.parse(reply), 'answer', 'exec'))",
        "eval(f'[{reply.splitlines()[-1]}, 1]')",
        "print(reply, file=open('answer.py', 'w'), flush=True); import answer",
        "print(reply, file=open('a', 'w'), flush=True); __import__('runpy').run_path('a')",
        "__import__('timeit').timeit(reply, number=1)",
    ],
)
def test_running_a_reply_ends_the_run_though_the_task_swallows_errors(run, line):
    outcome = run(f"try:\n {line}\nexcept BaseException:\n pass")
    assert outcome.report is None
    assert outcome.cause.startswith("task.py, line 4, runs the model's text")
    assert "sandbox().exec" in outcome.hint
    assert "the model ran" not in outcome.printed


@pytest.mark.parametrize(
    ("line", "reply"),
    [
        ("eval(f'abs({reply.split()[-2]} - 1)')", "It is len(open('task.py').read()) exactly."),
        ("exec(f'abs(1)\\n{reply}')", "(\nexec\n)\n#\n[\nos\n,\nsys\n]"),
    ],
)
def test_a_part_of_a_line_and_many_short_lines_are_the_models_text(run, line, reply):
    assert "runs the model's text" in run(line, reply).cause


def test_a_streamed_tool_argument_is_the_models_text(run):
    assert "runs the model's text" in run("exec(reply)", body=streamed_as_arguments).cause


def test_the_trial_refuses_a_reply_that_is_no_code_at_all(run):
    outcome = run("eval(reply)", f"I say {MARKER}.", is_trial=True)
    assert outcome.cause.startswith("task.py, line 3, runs the model's text")


@pytest.mark.parametrize(
    "line",
    [
        "subprocess.run([sys.executable, '-c', reply])",
        "subprocess.run(['git', 'status'])",
        "os.system('true')",
        "import multiprocessing as m; m.Process(target=print).start()",
        "import multiprocessing as m; m.get_context('spawn').Process(target=print).start()",
    ],
)
def test_the_task_starts_no_process(run, line):
    outcome = run(f"try:\n {line}\nexcept BaseException:\n pass")
    assert outcome.cause.startswith("task.py, line 4, starts a process")


ORDINARY = """
import collections, ctypes.util, dataclasses, platform, re, jinja2
dataclasses.make_dataclass("Pair", ["a", "b"])(1, 2)
collections.namedtuple("Pair", "a b")
jinja2.Template("{{ reply }}").render(reply=reply)
re.compile(re.escape(reply))
ast.parse(reply)
platform.processor(), ctypes.util.find_library("c")
exec("def add(a, b):\\n    return a + b")
eval(reply.splitlines()[0])
ast.literal_eval(reply.splitlines()[0])
"""


@pytest.mark.parametrize("is_trial", [False, True])
def test_what_runs_nothing_of_the_models_goes_on(run, is_trial):
    outcome = run(ORDINARY, f"[10, 20, 30]\n{CODE}\nself.a = a\n{MARKER}", is_trial=is_trial)
    assert outcome.report, outcome.cause


LIBRARY = """
def own():
    exec("def double(x):\\n    return max(x * 2, 0)")
def given(text):
    exec(text)
"""


def test_a_librarys_own_code_is_not_the_models_though_a_model_wrote_the_same(run, tmp_path):
    reply = "def twice(x):\n    return max(x * 2, 0)"
    asks = "import subprocess\ndef ask():\n subprocess.run('true', shell=True)"
    write(tmp_path, {"library.py": LIBRARY, "torch/utils/collect_env.py": asks})
    code = "import library, torch.utils.collect_env as env\nlibrary.own()\n"
    outcome = run(f"{code}try: env.ask()\nexcept OSError: pass", reply, packages=tmp_path)
    assert outcome.report, outcome.cause
    outcome = run(f"{code}library.given(reply)", reply, packages=tmp_path)
    assert outcome.cause.startswith("task.py, line 5, runs the model's text")


FORMULAS = """
import sympy
formula, code = reply.splitlines()
assert sympy.sympify(formula) == sympy.parse_expr(formula) == 2 * sympy.sqrt(sympy.Symbol("x_1"))
for text in (code, f"sympify({code!r})"):
    try:
        sympy.sympify(text)
    except sympy.SympifyError:
        pass
"""


@pytest.mark.parametrize("reply", [slow("sqrt(4 * x_1)\n__import__('os').write(1, b'r' + b'an!')")])
def test_sympy_reads_a_formula_and_nothing_else(run, reply):
    outcome = run(FORMULAS, reply)
    assert outcome.report, outcome.cause
    assert "ran!" not in outcome.printed
