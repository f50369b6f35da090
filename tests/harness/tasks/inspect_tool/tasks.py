from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.scorer import match
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import tool


@tool
def add():
    async def execute(x: int, y: int):
        """Add two numbers.

        Args:
            x: The first.
            y: The second.
        """
        return x + y

    return execute


@task
def calculator():
    return Task(
        dataset=json_dataset("sums.jsonl"),
        solver=[use_tools(add()), generate()],
        scorer=match(numeric=True),
        message_limit=10,
    )
