"""What a file's keys seem to be, and whether the model would miss one that is not sent."""

import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.item_format import value_at
from sealrun.manifests.io.parsing import did_you_mean
from sealrun.manifests.io.records import Record
from sealrun.tasks.questions.items import ChatItem
from sealrun.tasks.questions.scorers.choice import options_in
from sealrun.tasks.questions.template import unsent

NEEDS_A_HARNESS = (
    "A chat pool is one question and one answer. Judges, tools, code tests, images and several "
    "turns need a harness such as Inspect or lm-eval: see docs/questions.md#beyond-one-question."
)
UNUSED_CHOICES = "unused_choices"
# Other people's names for ours, the likeliest first.
USUAL_NAMES = {
    "input": (
        *("question.stem", "question", "question_stem", "problem", "prompt", "query"),
        *("instruction", "goal", "ctx", "sentence"),
    ),
    "choices": (
        *("question.choices", "options", "endings", "candidates", "answer_choices"),
        *("target_scores", "mc1_targets"),
    ),
    "target": (
        *("answer", "answerkey", "answer_key", "final_answer", "correct_answer", "answers"),
        *("label", "gold", "expected", "ground_truth", "correct", "cop", "output", "solution"),
    ),
}
_ONE_OPTION = re.compile(
    r"(?:(?:option|opt|op|choice|answer|ans|ending|sol|distractor|incorrect_answer|mc_answer)_?"
    r"(?:[a-j]|\d{1,2})|[a-j])"
)
_FOR_A_HARNESS = re.compile(
    r"tools?|functions?|turns|tests?|test_(?:list|cases|code)|entry_point|rubrics?|criteria"
    r"|(?:image|img|audio|video|picture|figure)s?(?:_?(?:\d+|url|path|file))?"
)
_PART_OF_THE_QUESTION = re.compile(
    r"(?:\w+_)?(?:passage|context|ctx|paragraph|article|story|document|premise|hypothesis|claim"
    r"|sentence|stem|question|problem|prompt|query|instruction|input|text|body|table|scenario"
    r"|background|dialog(?:ue)?|conversation|messages|history|system|prefix|choice|option|ending"
    r"|candidate|code|few_?shot|endings)s?(?:_?(?:\d|[ab]|text))?"
)
# Long, but written for those who read the answer or keep the books.
_BOOKKEEPING = re.compile(
    r"solution|expla|rational|reason|cot|answer|target|gold|reference|correct|label|step|equation"
    r"|formula|note|comment|source|src|url|link|licen|canary|citation|author|topic|subject|categor"
    r"|^exp$|support|tag|meta|provenance|title|(?:^|_)u?id|famil|skill|type"
)
_FEWEST_WORDS, _FEWEST_CHARACTERS = 8, 60


def _folded(key: str) -> str:
    return re.sub(r"[\s-]+", "_", key.strip().lower())


def _flag(name: str, value: str) -> str:
    return f"{name} {shlex.quote(value)}"


def is_an_option(key: str) -> bool:
    name = _folded(key.rpartition(".")[2] if key.startswith("question.") else key.partition(".")[0])
    return bool(_ONE_OPTION.fullmatch(name)) or name in ("choices", *USUAL_NAMES["choices"])


def usual_fields(record: Record) -> dict[str, str]:
    """For each of our keys that it lacks, the one that it seems to have instead."""
    own, found = {_folded(key): key for key in record}, dict[str, str]()
    for ours, names in USUAL_NAMES.items():
        for outer, dot, inner in (name.partition(".") for name in names):
            path = own.get(outer, "") + dot + inner
            if ours not in record and outer in own and value_at(record, path) is not None:
                found.setdefault(ours, path)
    columns = [key for key in record if _ONE_OPTION.fullmatch(_folded(key))]
    if len(columns) > 1 and "choices" not in record:
        found.setdefault("choices", ",".join(columns))
    return found


def flags_for(record: Record) -> str:
    return " ".join(_flag("--field", "=".join(pair)) for pair in usual_fields(record).items())


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)
    elif value is not None and str(value).strip():
        yield str(value).strip()


def _is_long(text: str) -> bool:
    """Some scripts have no spaces."""
    is_dense = len(text.encode(errors="replace")) > max(2 * len(text), _FEWEST_CHARACTERS)
    return is_dense or len(text.split(maxsplit=_FEWEST_WORDS)) >= _FEWEST_WORDS


def _is_sent(text: str, sent: str) -> bool:
    """A short text could be there by chance."""
    return text in sent if len(text) > 20 else len(text) > 1 and sent.endswith(f" {text}")


def refuse_unused_gold(record: Record, place: str, unused: Collection[str]) -> None:
    for key in record:
        if key not in (*unused, "target") and re.search("answer|target|label|gold", key, re.I):
            hint = f"If {key[:80]!r} holds it, give --field target=KEY. If not, give --scorer none."
            raise BadInput("no item has a target", place=place, hint=hint)


def _would_be_missed(key: str, value: Any, *, has_options: bool) -> bool:
    name, texts = _folded(key.rpartition(".")[2]), list(_texts(value))
    if _FOR_A_HARNESS.fullmatch(name) or (isinstance(value, dict) and "binary_bytes" in str(value)):
        return not isinstance(value, int)
    if is_an_option(name):
        return not has_options or name == "choices"
    if isinstance(value, bool | int | float):
        return False
    if _PART_OF_THE_QUESTION.fullmatch(name) or key.startswith("turns."):
        return True
    return not _BOOKKEEPING.search(_folded(key)) and any(map(_is_long, texts))


class UnsentKeys:
    """`used` are the keys that are sent, and `unused` those that are meant not to be."""

    def __init__(self, used: Sequence[str], unused: Collection[str]) -> None:
        self._used, self._unused = used, {*unused, UNUSED_CHOICES}
        self._known = {"choices", UNUSED_CHOICES}
        # Each key's first place, and the first item that has any.
        self._missed: dict[str, str] = {}
        self._first: Record = {}

    def see(self, item: ChatItem, place: str) -> None:
        record = {**(item.model_extra or {}), "target": None}
        record |= {"choices": item.choices} if item.choices else {}
        record["input"] = item.input[-1].content if item.input else None
        self._known.update(record)
        sent = ""
        for key, value in _opened(unsent(record, self._used)):
            self._known.add(key)
            if self._unused & {key, key.partition(".")[0]} or key in self._missed:
                continue
            if _would_be_missed(key, value, has_options=bool(item.choices)):
                sent = sent or item.sent_text
                # A copy of what is sent anyway.
                if not all(_is_sent(text, sent) for text in _texts(value)) and not (
                    is_an_option(key) and set(_texts(value)) <= {*options_in(sent).values()}
                ):
                    self._missed[key], self._first = place, self._first or record

    def refuse_missed(self) -> None:
        if unknown := sorted(self._unused - self._known):
            hint = did_you_mean(unknown[0], self._known)
            cause = f"--unused {unknown[0][:80]}: no item has that key.{hint}"
            raise BadInput(cause, hint="Correct it, or drop it.")
        if keys := [key[:80] for key in self._missed][:30]:
            cause = (
                f"the model would not see what looks like part of the question: {', '.join(keys)}"
            )
            place = next(iter(self._missed.values()))
            raise BadInput(cause, place=place, hint=_how_to_use(keys, self._first))


def _opened(values: Record) -> Iterator[tuple[str, Any]]:
    """Inspect keeps anything under `metadata`."""
    for key, value in values.items():
        if isinstance(value, dict) and not (is_an_option(key) or _FOR_A_HARNESS.fullmatch(key)):
            yield from ((f"{key}.{inner}", part) for inner, part in value.items())
        else:
            yield key, value


def _how_to_use(keys: list[str], record: Record) -> str:
    names = {key: _folded(key.rpartition(".")[2]) for key in keys}
    for_harness = [k for k, n in names.items() if _FOR_A_HARNESS.fullmatch(n) or "turns." in k]
    options = usual_fields(record).get("choices")
    inner = (key for key, name in names.items() if key != "choices" and is_an_option(name))
    options = options or next(inner, None)
    texts = [
        key for key in keys if key not in (*for_harness, "input") and not is_an_option(names[key])
    ]
    flags = [_flag("--field", f"choices={options}")] if options else []
    if texts or (not flags and not for_harness):
        before = [f"{{{key}}}" for key in texts]
        after = ["{choices}"] if "choices" in keys else []
        flags.append(_flag("--template", "\\n\\n".join([*before, "{input}", *after])))
    ways = [f"If it is, give {' '.join(flags)}."] if flags else []
    ways.append(f"If it is not to be sent, give {_flag('--unused', ','.join(keys))}.")
    return " ".join([*ways, *([NEEDS_A_HARNESS] if for_harness else [])])
