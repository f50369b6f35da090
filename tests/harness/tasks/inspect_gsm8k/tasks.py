"""Put GSM8K's test set beside this, as gsm8k.jsonl."""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample, json_dataset
from inspect_ai.model import GenerateConfig
from inspect_ai.scorer import match


def sample(record):
    return Sample(input=record["question"], target=record["answer"].split("####")[-1].strip())


@task
def gsm8k(limit=None, max_tokens=256):
    return Task(
        dataset=json_dataset("gsm8k.jsonl", sample, limit=limit),
        scorer=match(numeric=True),
        config=GenerateConfig(temperature=0, max_tokens=max_tokens),
    )
