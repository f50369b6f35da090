"""Tasks that must get no score."""

import asyncio
import socket
from contextlib import suppress

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import Model, ModelAPI, ModelOutput, get_model, model_origin
from inspect_ai.scorer import Score, accuracy, match, model_graded_qa, score, scorer
from inspect_ai.solver import generate, solver

SUMS = [Sample(f"What is {n} + 1?", target=f"zq-gold {n + 1}") for n in range(6)]


@scorer(metrics=[accuracy()])
def forgiving():
    model = get_model()

    async def grade(state, target):
        with suppress(Exception):
            await model.generate(target.text)
        return Score(value=1)

    return grade


@solver
def step(act):
    async def solve(state, generate):
        with suppress(TimeoutError):
            await act(state)
        return state

    return solve


def acting(act, scorer=None, **options):
    return Task(SUMS, solver=[generate(), step(act)], scorer=scorer or match(), **options)


@task
def no_grader():
    return Task(SUMS, scorer=model_graded_qa())


@task
def swallowed():
    return Task(SUMS, scorer=forgiving())


@task
def scored_early():
    async def act(state):
        with model_origin("helper"):
            await score(state)

    return acting(act, forgiving())


@task
def own_model():
    return Task(SUMS, scorer=match(), model="mockllm/model")


@task
def other_model():
    return acting(lambda state: get_model("mockllm/model").generate(state.messages))


class Oracle(ModelAPI):
    async def generate(self, *_, **__):
        return ModelOutput.from_content("oracle", "1")


@task
def own_provider():
    return acting(lambda state: Model(Oracle("oracle"), get_model().config).generate("Well?"))


@task
def one_fails():
    async def act(state):
        return 1 / (state.sample_id - 4)

    return acting(act, fail_on_error=False)


@task
def impatient():
    return acting(lambda state: asyncio.wait_for(get_model().generate("Take your time."), 1))


@task
def downloads():
    # As a name's look-up fails in the sandbox.
    raise socket.gaierror(-3, "Temporary failure in name resolution")


@task
def stops_early():
    return Task(SUMS, scorer=match(), early_stopping=object())


@task
def scored_by_hand():
    return acting(lambda state: forgiving()(state, state.target))


@task
def judged_early():
    return acting(lambda state: get_model(role="judge").generate(state.target.text))


@task
def past_the_model():
    @scorer(metrics=[accuracy()])
    def raw():
        async def grade(state, target):
            model, gold = get_model(), state.messages[0].model_copy(update={"content": target.text})
            await model.api.generate([gold], [], "none", model.config)

        return grade

    return Task(SUMS, scorer=raw())


@task
def own_client():
    async def act(state):
        with suppress(OSError):
            await asyncio.open_connection("127.0.0.2", 443)

    return acting(act)


@task
def no_metric():
    return Task(SUMS)
