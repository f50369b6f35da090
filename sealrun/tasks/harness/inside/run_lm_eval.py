"""Runs an lm-eval task as its command line does, with the relay as the model."""

import os
import random
from argparse import Namespace
from importlib.metadata import version
from typing import Any

# Each request would draw its own bars. tqdm reads this as it is imported.
os.environ.update(TQDM_DISABLE="1", TOKENIZERS_PARALLELISM="false")

import numpy as np
from lm_eval import simple_evaluate
from lm_eval.api.task import ConfigurableTask
from lm_eval.config.evaluate_config import EvaluatorConfig
from lm_eval.loggers import EvaluationTracker
from lm_eval.utils import set_torch_seed

from . import lm_eval_samples
from .lm_eval_figures import figures, sample_ids
from .lm_eval_models import Chat, Completions
from .lm_eval_tasks import find
from .messages import LOGS, Job, Refused, Report
from .row_tokenizer import TrialTokenizer

# What the command line would set: by a flag of that name, or in --model_args.
_FLAGS: dict[str, tuple[type, ...]] = {
    "num_fewshot": (int,),
    "system_instruction": (str,),
    "gen_kwargs": (dict, str),
    "fewshot_as_multiturn": (bool,),
    "apply_chat_template": (bool,),
    "seed": (int, list),
    "metadata": (dict,),
}
_MODEL_ARGS: dict[str, tuple[type, ...]] = {
    "max_length": (int,),
    "max_gen_toks": (int,),
    "eos_string": (str,),
    "add_bos_token": (bool,),
    "think_end_token": (str,),
}


def _settings(args: dict[str, Any]) -> Any:
    known = _FLAGS | _MODEL_ARGS
    for name, value in args.items():
        if name in ("limit", "samples"):
            cause = f"{name} is not an argument here: a pool is scored on all of its samples"
            raise Refused(cause, "Leave the others out of the task's data.")
        if name not in known:
            hint = f"Use one of {', '.join(known)}. A task's own arguments go in metadata."
            raise Refused(f"an lm-eval task has no argument {name!r}", hint)
        if type(value) not in known[name] or (type(value) is int and value < 0):
            kinds = " or ".join(kind.__name__ for kind in known[name])
            raise Refused(f"the argument {name} cannot be {value!r}", f"Give it as {kinds}.")
    flags = {name: args[name] for name in args if name in _FLAGS} | {"apply_chat_template": True}
    model_args = {name: args[name] for name in args if name in _MODEL_ARGS}
    return EvaluatorConfig.from_cli(Namespace(**flags, model_args=model_args))


def _seed(python: int | None, numpy: int | None, torch: int | None) -> None:
    """As `simple_evaluate` does before it loads the tasks. Here they decide which model it gets."""
    for seed, use in ((python, random.seed), (numpy, np.random.seed), (torch, set_torch_seed)):
        if seed is not None:
            use(seed)


def _has_likelihoods(task: Any) -> bool:
    if type(task).construct_requests is ConfigurableTask.construct_requests:
        return bool(task.OUTPUT_TYPE != "generate_until")
    # A class of its own may ask for anything.
    state = random.getstate()
    asked = task.construct_requests(
        doc=task.eval_docs[0],
        ctx="?",
        metadata=(task.task_name, 0, 1),
        apply_chat_template=False,
        chat_template=None,
    )
    random.setstate(state)
    requests = asked if isinstance(asked, list) else [asked]
    return any(request.request_type != "generate_until" for request in requests)


def _evaluate(model: Any, manager: Any, top: list[Any], settings: Any) -> dict[str, Any]:
    is_chat, tracker = isinstance(model, Chat), EvaluationTracker(output_path=LOGS)
    results: dict[str, Any] = simple_evaluate(
        model=model,
        model_args={"model": model.model, **settings.model_args},
        tasks=top,
        task_manager=manager,
        evaluation_tracker=tracker,
        num_fewshot=settings.num_fewshot,
        system_instruction=settings.system_instruction,
        gen_kwargs=settings.gen_kwargs,
        apply_chat_template=is_chat,
        fewshot_as_multiturn=is_chat and settings.fewshot_as_multiturn,
        random_seed=None,
        numpy_random_seed=None,
        torch_random_seed=None,
        fewshot_random_seed=settings.seed[3],
    )
    seeds = ("random_seed", "numpy_seed", "torch_seed", "fewshot_seed")
    results["config"].update(zip(seeds, settings.seed, strict=True))
    return results | {"tracker": tracker}


def _save(results: dict[str, Any]) -> None:
    """Last of all, since it turns the samples' values into text."""
    tracker, samples = results.pop("tracker"), results.pop("samples")
    tracker.save_results_aggregated(results=results, samples=samples)
    for name, rows in samples.items():
        tracker.save_results_samples(task_name=name, samples=rows)


def run(job: Job) -> Report:
    settings = _settings(job.args)
    manager, name = find(job.entry, settings.metadata)
    _seed(*settings.seed[:3])
    loaded = manager.load([name])
    tasks = loaded["tasks"]
    has_likelihoods = any(map(_has_likelihoods, tasks.values()))
    is_chat = job.args.get("apply_chat_template", not has_likelihoods)
    model = (
        Chat(job.at_once, **settings.model_args)
        if is_chat
        else Completions(job.at_once, TrialTokenizer(), **settings.model_args)
    )
    top = [loaded["groups"][name]] if name in loaded["groups"] else list(tasks.values())
    results = _evaluate(model, manager, top, settings)
    ids, found = sample_ids(results), figures(name, loaded, results)
    _save(results)
    if not job.is_trial:
        return Report(version("lm_eval"), found, ids)
    described = [one for each in tasks.items() for one in lm_eval_samples.described(*each)]
    return Report(version("lm_eval"), found, ids, described, needs_tokenizer=not is_chat)
