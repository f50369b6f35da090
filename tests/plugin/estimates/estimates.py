"""Asks for estimates, and ranks by how far off they are."""

import re

import numpy as np
from pydantic import PositiveFloat

from sealrun.tasks import Grader, Item, Metric, Task


class Quantity(Item):
    question: str
    expected: PositiveFloat | None = None


class Errors(Grader):
    metrics = (
        Metric(name="mean_error", unit="share", better="lower", ranks=True, bounds=(0, 1)),
        Metric(name="median_error", unit="share", better="lower", bounds=(0, 1)),
    )

    def grade(self, item, reply):
        numbers = re.findall(r"[0-9]+(?:\.[0-9]+)?", reply.text.replace(",", ""))
        if not numbers:
            return {"error": 1}  # The worst, so that refusing an item never pays.
        return {"error": min(1, abs(float(numbers[-1]) / item.expected - 1))}

    def compute(self, grades):
        return {
            "mean_error": grades.mean("error"),
            "median_error": np.nanmedian(grades.values("error"), axis=1),
        }


class Estimates(Task):
    item, grader = Quantity, Errors

    def prompt(self, item):
        return f"{item.question}\nEnd with your best estimate, as a number."
