"""An ordinary Inspect task: `inspect eval tasks.py` runs it too."""

from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.model import GenerateConfig
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, system_message


@task
def everyday():
    return Task(
        dataset=json_dataset("questions.jsonl"),
        solver=[system_message("Answer in one short sentence."), generate()],
        scorer=includes(),
        config=GenerateConfig(temperature=0, max_tokens=48),
    )
