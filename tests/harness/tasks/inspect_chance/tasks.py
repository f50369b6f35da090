"""All that could make one run's requests differ from another's."""

import random

import numpy as np
from inspect_ai import Task, task
from inspect_ai.agent import as_solver, handoff, react
from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.model import ChatMessageUser, GenerateConfig, get_model
from inspect_ai.scorer import Score, accuracy, choice, match, model_graded_qa, scorer
from inspect_ai.solver import multiple_choice, solver
from inspect_ai.util import collect, sandbox, time_limit

SHARED = random.Random()


@solver
def draws():
    async def solve(state, generate):
        with time_limit(1):
            # Equal requests, at once, whose replies differ.
            config = GenerateConfig(temperature=1, attempt_timeout=1, max_connections=1)
            model, question = get_model(role="helper"), state.input_text
            said = await collect(*(model.generate(question, config=config) for _ in range(3)))
        drawn = [random.random(), SHARED.random(), random.Random().random(), np.random.rand()]
        text = f"Drawn: {drawn}. Said: {[one.completion for one in said]}"
        for _ in range(2):
            await get_model().generate(text, cache=True)
        return state

    return solve


@task
def chance():
    samples = [
        Sample(f"What is {n} + 1?", choices=[str(n + m) for m in range(1, 5)], target="A")
        for n in random.sample(range(1000), 6)
    ]
    dataset = MemoryDataset(samples)
    dataset.shuffle()
    dataset.shuffle_choices()
    return Task(
        dataset=dataset,
        solver=[draws(), multiple_choice(shuffle=True)],
        scorer=choice(),
        epochs=2,
        config=GenerateConfig(max_connections=1, batch=True, cache=True, attempt_timeout=1),
        time_limit=1,
        working_limit=1,
    )


@solver
def with_feedback():
    async def solve(state, generate):
        state = await generate(state)
        clock = await sandbox().exec(["date", "+The clock says %N."])
        state.messages.append(ChatMessageUser(content=clock.stdout))
        return await generate(state)

    return solve


@task
def quoting():
    return Task(
        dataset=[Sample(f"What is {n} + 1?", target=str(n + 1)) for n in range(5)],
        solver=with_feedback(),
        scorer=model_graded_qa(include_history=True),
        sandbox="local",
    )


@task
def formulas():
    @scorer(metrics=[accuracy()])
    def worked_out():
        async def grade(state, target):
            return Score(value=str(eval(target.text)) in state.output.completion)

        return grade

    # As if from a compressed file: the folder does not hold the target letter for letter.
    return Task([Sample("Which is more?", target=f"max{10, 20}")], scorer=worked_out())


@task
def agents():
    helper = react(name="helper", description="Does sums.")
    return Task(
        dataset=[Sample(f"What is {n} + 1?", target=str(n + 1)) for n in range(5)],
        solver=as_solver(react(tools=[handoff(helper)], attempts=2)),
        scorer=match(numeric=True),
        message_limit=30,
    )
