from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.scorer import match
from inspect_ai.solver import generate, system_message, user_message


@task
def turns():
    return Task(
        dataset=json_dataset("sums.jsonl"),
        solver=[system_message("Be brief."), generate(), user_message("Double it."), generate()],
        scorer=match(numeric=True),
    )
