"""What a trial says of lm-eval's documents."""

from collections.abc import Callable, Iterator
from typing import Any

from lm_eval.utils import hash_dict_images

from .lm_eval_figures import FEWEST
from .lm_eval_models import sample_id
from .messages import Described, Figure

# How many of a task's documents are probed for the fields that its prompts read.
_PROBED = 20


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _leaves(part)
    elif isinstance(value, str | int | float) and str(value).strip():
        yield str(value)


def _shown(task: Any, doc: dict[str, Any]) -> str:
    """Without few-shot examples."""
    description = task.resolve_field(doc, task.config.description) or ""
    return f"{description}{task.doc_to_text(doc)}"


def _fields_read(task: Any, docs: list[dict[str, Any]]) -> set[str]:
    """A search of the prompt would also find a gold answer that is there by chance."""
    found = set[str]()
    for doc in docs[:: max(1, len(docs) // _PROBED)]:
        whole = _shown(task, doc)
        for key in doc.keys() - found:
            try:
                is_read = _shown(task, {k: v for k, v in doc.items() if k != key}) != whole
            except Exception:
                is_read = True
            if is_read:
                found.add(key)
    return found


def _texts(task: Any, doc: dict[str, Any], fields: set[str]) -> Iterator[str]:
    prompt = _shown(task, doc)
    for key, value in doc.items():
        if key in fields:
            leaves = list(_leaves(value))
            # None is there letter for letter if the task's own function rewrites them.
            yield from [leaf for leaf in leaves if leaf.strip() in prompt] or leaves


def described(name: str, task: Any) -> Iterator[Described]:
    docs = {request.doc_id: request.doc for request in task.instances}
    fields = _fields_read(task, list(docs.values()))
    for doc_id, doc in docs.items():
        target, choices = task.doc_to_target(doc), None
        if task.config.doc_to_choice is not None:
            choices = [str(choice) for choice in task.doc_to_choice(doc)]
        if getattr(task, "multiple_input", 0):
            # The choices are contexts, the "text" picks one, and the "target" follows each.
            texts, target = [str(target)], task.doc_to_text(doc)
        elif task.OUTPUT_TYPE == "loglikelihood_rolling":
            texts, target = [str(target)], ""
        else:
            texts = [text for text in _texts(task, doc, fields) if text not in (choices or ())]
        if task.config.doc_to_image:
            texts += _leaves(hash_dict_images({"images": task.doc_to_image(doc)}))
        if choices and isinstance(target, int) and 0 <= target < len(choices):
            target = choices[target]
        yield Described(sample_id(name, doc_id), texts or [_shown(task, doc)], choices, str(target))


def _shows_others_gold(task: Any) -> bool:
    """Whether the few-shot examples are drawn from the documents that are scored."""
    if not task.config.num_fewshot:
        return False
    split = getattr(getattr(task, "fewshot_cfg", None), "split", None)
    if split and split == (task.config.test_split or task.config.validation_split):
        return True
    scored = {repr(request.doc) for request in task.instances}
    return any(repr(doc) in scored for doc in getattr(getattr(task, "sampler", None), "df", ()))


def told(tasks: dict[str, Any], headline: Figure, *, is_cut: bool) -> Iterator[str]:
    def those(test: Callable[[Any], bool]) -> str:
        names = [name for name, task in tasks.items() if test(task)]
        return ", ".join(names[:3]) + f" and {len(names) - 3:,} more" * (len(names) > 3)

    if names := those(_shows_others_gold):
        yield (
            f"The few-shot examples of {names} come from the samples that are scored, so prompts "
            "carry other items' gold. Give them a split of their own, as fewshot_split."
        )
    if names := those(lambda task: task.OUTPUT_TYPE in ("loglikelihood", "loglikelihood_rolling")):
        yield (
            f"The system is sent the targets of {names}, and says itself how likely they are. "
            "Those figures are self-reported."
        )
    if not is_cut and (names := those(lambda task: task.OUTPUT_TYPE == "loglikelihood_rolling")):
        yield f"Each text of {names} is sent whole. The argument max_length cuts it into windows."
    if len(tasks) == 1:
        return
    if names := those(lambda task: len(task.eval_docs) < FEWEST):
        yield f"{names}: no figure is given, as one of under {FEWEST} samples may betray an item."
    if headline.of and headline.of[0] in tasks:
        yield (
            f"The headline is that of {headline.of[0]} alone. "
            "For one over all the tasks, name a group that has an aggregate_metric_list."
        )
