from inspect_ai import Epochs, Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.model import GenerateConfig
from inspect_ai.scorer import match


@task
def epochs():
    return Task(
        dataset=json_dataset("sums.jsonl"),
        scorer=match(numeric=True),
        epochs=Epochs(4, ["mean", "pass_at_2"]),
        config=GenerateConfig(temperature=1),
    )
