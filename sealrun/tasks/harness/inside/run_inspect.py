"""Runs an Inspect task."""

import math
import os

import inspect_ai
from inspect_ai.scorer import value_to_float

from .messages import LOGS, SYSTEM_URL, Described, Figure, Job, Refused, Report


def run(job: Job) -> Report:
    os.environ.update(SEALED_BASE_URL=SYSTEM_URL, SEALED_API_KEY="none")
    (log,) = inspect_ai.eval(
        job.entry,
        task_args=job.args,
        model="openai-api/sealed/model",
        log_dir=LOGS,
        display="none",
        max_connections=job.at_once,
        max_retries=0,
        fail_on_error=True,
    )
    if log.status != "success":
        raise Refused(f"the task failed: {log.error.message}")
    figures, number = [], value_to_float()
    for score, reduced in zip(log.results.scores, log.reductions, strict=False):
        samples = {str(sample.sample_id): number(sample.value) for sample in reduced.samples}
        values = {name: metric.value for name, metric in score.metrics.items()}
        stderr = values.pop("stderr", None)
        for name, value in values.items():
            is_mean = math.isclose(sum(samples.values()) / len(samples), value)
            figures.append(
                Figure(name, [score.name], value, stderr, samples=samples if is_mean else {})
            )
    described = [
        Described(str(sample.id), [str(sample.input)], sample.choices, str(sample.target))
        for sample in (log.samples if job.is_trial else ())
        if sample.epoch == 1
    ]
    ids = [str(one) for one in log.eval.dataset.sample_ids]
    return Report(inspect_ai.__version__, figures, ids, described)
