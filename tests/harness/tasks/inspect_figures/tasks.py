"""Metrics of every shape, and judges that are asked for in every way."""

from statistics import fmean

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.log import HeadlineMetric
from inspect_ai.model import get_model
from inspect_ai.scorer import (
    SampleScore,
    Score,
    accuracy,
    bootstrap_stderr,
    grouped,
    match,
    mean,
    metric,
    model_graded_fact,
    model_graded_qa,
    scorer,
    std,
    stderr,
)

SUMS = [
    Sample(f"What is {n} + 1?", target=str(n + 1), metadata={"topic": topic})
    for n, topic in enumerate(["common"] * 6 + ["usual"] * 5 + ["rare"] * 2)
]


@metric
def by_topic():
    def compute(scores: list[SampleScore]):
        topics = {}
        for one in scores:
            right = one.score.value in ("C", 1)
            topics.setdefault(one.sample_metadata["topic"], []).append(right)
        return {f"share_{topic}": fmean(rights) for topic, rights in topics.items()}

    return compute


@scorer(metrics={"right": [mean(), stderr()], "length": [mean(), bootstrap_stderr(seed=1)]})
def parts():
    async def score(state, target):
        said = state.output.completion
        return Score(value={"right": int(said == target.text), "length": len(said)})

    return score


@scorer(metrics=[accuracy(), stderr()])
def some():
    async def score(state, target):
        return Score.unscored() if state.sample_id % 2 else Score(value=state.sample_id > 6)

    return score


@scorer(metrics=[accuracy()])
def none():
    async def score(state, target):
        return Score.unscored()

    return score


@scorer(
    metrics=[
        std(),
        accuracy(),
        stderr(),
        grouped(accuracy(), "topic"),
        grouped(stderr(), "topic", name_template="{group_name}_stderr", all_label="all_stderr"),
        by_topic(),
    ]
)
def exact():
    return match(numeric=True)


@task
def figures():
    return Task(
        dataset=SUMS,
        scorer=[parts(), some(), none(), exact()],
        headline_metric=HeadlineMetric(scorer="exact", metric="accuracy"),
    )


@scorer(metrics=[accuracy()])
def critic():
    model = get_model(role="critic")

    async def score(state, target):
        said = await model.generate(f"Is {state.output.completion} {target.text}?")
        return Score(value="GRADE: C" in said.completion)

    return score


@task
def judges():
    own = "{grader_nonce}: is {answer} {criterion}? {instructions}"
    return Task(
        dataset=SUMS,
        scorer=[
            model_graded_qa(model=["openai/gpt-4o", "anthropic/claude", "mockllm/model"]),
            model_graded_fact(model=get_model("google/gemini"), include_history=True),
            model_graded_qa(template=own),
            critic(),
        ],
    )
