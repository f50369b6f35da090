from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.scorer import model_graded_qa


@task
def judged():
    return Task(dataset=json_dataset("sums.jsonl"), scorer=model_graded_qa())
