"""Tasks that run a model's code."""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import CORRECT, INCORRECT, Score, accuracy, match, scorer, stderr
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import python, text_editor, web_search
from inspect_ai.util import sandbox
from inspect_ai.util._sandbox import self_check

SUMS = [(n, 2 * n + 1) for n in range(8)]
CHECK = 'from answer import total; assert total() == int(open("data/expected").read())'


@scorer(metrics=[accuracy(), stderr()])
def passes(program="python3"):
    async def score(state, target):
        await sandbox().write_file(
            "answer.py", f"def total():\n    return {state.output.completion}"
        )
        try:
            result = await sandbox().exec([program, "-"], input=CHECK, timeout=5)
        except Exception:
            return Score(value=INCORRECT)
        return Score(value=CORRECT if result.success else INCORRECT)

    return score


@task
def code(kind="local", program="python3", own=None):
    samples = [
        Sample(
            f"Write {x} + {y} in Python.",
            files={"data/x": str(x)},
            setup=f"echo $(($(cat data/x) + {y})) > data/expected",
            sandbox=own,
        )
        for x, y in SUMS
    ]
    return Task(samples, scorer=passes(program), sandbox=kind)


@task
def riddles():
    samples = [Sample(f"Which word is number {n}?", target=f"gold-{n}-7f3a") for n in (1, 2)]
    return Task(samples, solver=[use_tools(python()), generate()], scorer=match(), sandbox="local")


@task
def searching():
    return Task([Sample("1 + 1")], solver=use_tools(web_search("tavily")), scorer=match())


@scorer(metrics=[accuracy()])
def runs_it_here():
    async def score(state, target):
        try:
            exec(state.output.completion)
        except BaseException:
            return Score(value=INCORRECT)
        return Score(value=CORRECT)

    return score


@task
def careless():
    return Task([Sample("1 + 1")], scorer=runs_it_here())


@solver
def checks():
    async def solve(state, generate):
        for name, check in vars(self_check).items():
            if name.startswith("test_"):
                try:
                    await check(sandbox())
                except Exception:
                    print("failed:", name)
        await text_editor()(command="create", path="/work/edited", file_text="2")
        state.output.completion = await sandbox().read_file("edited")
        return state

    return solve


@task
def conformance():
    return Task([Sample("1 + 1", target="2")], solver=checks(), scorer=match(), sandbox="docker")
