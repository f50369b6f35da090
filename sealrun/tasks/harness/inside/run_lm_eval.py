"""Runs an lm-eval task as its command line does, with the relay as the model."""

import os
import random
import sys
import traceback
from argparse import Namespace
from dataclasses import replace
from importlib.metadata import version
from typing import Any

# Each request would draw its own bars. tqdm reads this as it is imported.
os.environ.update(TQDM_DISABLE="1", TOKENIZERS_PARALLELISM="false")

import numpy as np
from jinja2 import UndefinedError
from lm_eval import simple_evaluate
from lm_eval.api.task import ConfigurableTask
from lm_eval.config.evaluate_config import EvaluatorConfig
from lm_eval.loggers import EvaluationTracker
from lm_eval.utils import set_torch_seed

from .failures import DOWNLOAD, failure
from .guard import Guard
from .lm_eval_figures import figures, sample_ids
from .lm_eval_models import Chat, Completions
from .lm_eval_samples import described, told
from .lm_eval_tasks import check, find
from .messages import FOLDER, LOGS, Job, Refused, Report
from .network import block_connections, is_scoring
from .row_tokenizer import TrialTokenizer, row_tokenizer
from .seeding import make_repeatable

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


def _model(job: Job, tasks: dict[str, Any], model_args: dict[str, Any]) -> Chat | Completions:
    has_likelihoods = any(map(_has_likelihoods, tasks.values()))
    if job.args.get("apply_chat_template", not has_likelihoods):
        if has_likelihoods:
            cause = "with log-likelihoods, apply_chat_template would run the row's own template"
            raise Refused(f"{cause} beside the gold", "Leave that argument out.")
        return Chat(job.at_once, **model_args)
    if shown := [name for name, task in tasks.items() if task.config.doc_to_image]:
        cause = f"the task {shown[0]} has images, which plain completions cannot carry"
        raise Refused(cause, "Seal it as a generate_until task, apart from any log-likelihood.")
    tokenizer = TrialTokenizer() if job.is_trial else row_tokenizer()
    return Completions(job.at_once, tokenizer, **model_args)


def _evaluate(model: Any, manager: Any, top: list[Any], settings: Any, tracker: Any) -> Any:
    is_chat = isinstance(model, Chat)
    results = simple_evaluate(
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
    return results


def _save(results: dict[str, Any], tracker: Any) -> None:
    """Last of all, since it turns the samples' values into text."""
    samples = results.pop("samples")
    tracker.save_results_aggregated(results=results, samples=samples)
    for name, rows in samples.items():
        tracker.save_results_samples(task_name=name, samples=rows)


def _run(job: Job) -> Report:
    settings, tracker = _settings(job.args), EvaluationTracker(output_path=LOGS)
    manager, name = find(job.entry, settings.metadata)
    _seed(*settings.seed[:3])
    loaded = manager.load([name])
    tasks = loaded["tasks"]
    for each in tasks.items():
        check(*each)
    model = _model(job, tasks, settings.model_args)
    top = [loaded["groups"][name]] if name in loaded["groups"] else list(tasks.values())
    Guard.installed.said.data = lambda: (doc for task in tasks.values() for doc in task.eval_docs)
    is_scoring.set()
    results = _evaluate(model, manager, top, settings, tracker)
    try:
        ids = sample_ids(results)
        report = Report(version("lm_eval"), figures(name, loaded, results), ids)
    finally:
        _save(results, tracker)
    if not job.is_trial:
        return report
    return replace(
        report,
        described=[one for each in tasks.items() for one in described(*each)],
        needs_tokenizer=isinstance(model, Completions),
        told=list(told(tasks, report.figures[0], is_cut="max_length" in job.args)),
    )


def _explained(entry: str, error: Exception) -> Refused:
    text = "".join(traceback.format_exception(error))
    print(text, file=sys.stderr)
    found = failure(f"lm-eval failed on {entry}", f"{type(error).__name__}: {error}", text)
    if DOWNLOAD.search(text) or "No module named" in found.cause:
        return found
    if isinstance(error, FileNotFoundError):
        hint = "Put the file in the folder, and give its path from the folder's top."
    elif isinstance(error, UndefinedError | KeyError):
        hint = "Make each split, field and function that the task's YAML names match its data."
    else:
        hint = "Correct the task until `lm_eval --include_path .` runs it, in its folder."
    return Refused(found.cause, hint)


def run(job: Job) -> Report:
    # As under `python -m lm_eval`, but behind the pinned packages.
    sys.path.append(FOLDER)
    make_repeatable(job.salt)
    block_connections()
    try:
        return _run(job)
    except Refused:
        raise
    except Exception as error:
        raise _explained(job.entry, error) from error
