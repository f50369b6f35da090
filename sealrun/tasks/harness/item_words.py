"""A sample's own words, by which its exposure is tracked.

A task often formats a template, or examples, into what its harness calls the input. So each input
is traced to a record in the folder's data, and that record's strings stand for it.
"""

import ast
import csv
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, takewhile
from pathlib import Path
from string import ascii_uppercase

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.items import own_words
from sealrun.manifests.io.records import read_records
from sealrun.manifests.progress import counted
from sealrun.tasks.harness.inside.messages import Described, Harness

_DATA = re.compile(r"\.(json|jsonl|ndjson)(\.gz)?$|\.(parquet|arrow)$")
# Some scripts have no spaces.
_WORD = re.compile(r"[0-9A-Za-z]+|[^\x00-\x7f]")
_IMAGE_HASH = re.compile(r"\S*[0-9a-f]{32,}")
_SHORTEST = 5
# A value with more strings holds many items.
_LARGEST_RECORD = 200
# An item may be shown to this many others as an example, or be asked in this many ways.
_MOST_USES = 8


def _spaced(text: str) -> str:
    return " ".join(text.split())


def _is_distinct(string: str) -> bool:
    """Others are met by chance."""
    return len(string) >= _SHORTEST and not string.isdigit()


def _parts(value: object) -> list[object]:
    return list(value.values()) if isinstance(value, dict) else value if type(value) is list else []


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield _spaced(value)
    for part in _parts(value):
        yield from _strings(part)


def _lists(value: object) -> Iterator[list[str]]:
    """Those that could be an item's choices."""
    listed = value
    if isinstance(value, dict):
        listed = [value[key] for key in takewhile(value.__contains__, ascii_uppercase)]
    if isinstance(listed, list) and listed[1:] and all(type(x) in (str, int) for x in listed):
        yield [_spaced(str(choice)) for choice in listed]
    for part in _parts(value):
        yield from _lists(part)


def _split(value: object) -> Iterator[object]:
    if next(islice(_strings(value), _LARGEST_RECORD, None), None) is None:
        yield value
    else:
        for part in _parts(value):
            yield from _split(part)


def _data_records(path: Path) -> Iterator[object]:
    if _DATA.search(path.name):
        for _, record in read_records(path, ())[0]:
            yield from _split(record)
    elif path.suffix in (".csv", ".tsv"):
        with path.open(encoding="utf-8-sig", newline="") as file:
            separator = max(",\t;", key=file.readline().count)
            file.seek(0)
            rows = csv.reader(file, delimiter=separator)
            # It may be no header.
            yield dict(enumerate(header := next(rows, [])))
            named = [name if header.count(name) == 1 else n for n, name in enumerate(header)]
            yield from (dict(zip(named, row, strict=False)) for row in rows)
    elif path.suffix in (".txt", ".md"):
        yield (text := path.read_text(encoding="utf-8-sig"))
        yield from text.splitlines()


def _code_records(path: Path) -> Iterator[object]:
    if path.suffix == ".py":
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        # Those of an f-string are a template's.
        pieces = {part for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
        yield from (n.value for n in nodes if isinstance(n, ast.Constant) and n not in pieces)


def _records(paths: Sequence[Path], *, of_code: bool) -> Iterator[object]:
    for path in paths:
        with suppress(BadInput, ValueError, SyntaxError, RecursionError, csv.Error):
            yield from _code_records(path) if of_code else _data_records(path)


def _occurs(part: str, text: str) -> bool:
    """As whole words, so that 4 is not in 42."""
    start = text.find(part) if part else -1
    while start >= 0:
        ends = text[max(start - 1, 0) : start] + part[0], part[-1] + text[start + len(part) :][:1]
        if not any(len(two) == 2 and two.isascii() and two.isalnum() for two in ends):
            return True
        start = text.find(part, start + 1)
    return False


class _Search:
    """Which strings of the records occur in which inputs."""

    def __init__(self, inputs: Iterable[str], records: Iterable[object]) -> None:
        self._inputs, by_word = set(inputs), defaultdict[str, list[str]](list)
        for text in self._inputs:
            for word in set(_WORD.findall(text)):
                by_word[word].append(text)
        self._found = defaultdict[str, list[str]](list)
        self._uses, self._holders = dict[str, int](), defaultdict[str, list[object]](list)
        for record in counted("tracing samples to their data", records):
            for string in {s for s in _strings(record) if _is_distinct(s)}:
                if string not in self._uses:
                    words = (word[0] for word in islice(_WORD.finditer(string), 40))
                    rarest = min((by_word.get(word, []) for word in words), key=len, default=[])
                    if not (within := [text for text in rarest if string in text]):
                        continue
                    self._uses[string] = len(within)
                    for text in within:
                        self._found[text].append(string)
                self._holders[string].append(record)

    def telling(self, text: str) -> list[str]:
        """Not those of a template, which many inputs share. In the order of the text."""
        found = [
            s for s in _outermost(self._found[text]) if self._uses[s] < max(len(self._inputs), 2)
        ]
        most = _MOST_USES * min((self._uses[string] for string in found), default=0)
        return sorted((string for string in found if self._uses[string] <= most), key=text.rfind)

    def record(self, text: str) -> object:
        """Examples come before the item itself."""
        if not (telling := self.telling(text)):
            return None

        def weight(record: object) -> float:
            return sum(len(s) / self._uses[s] for s in {*_strings(record)} & {*telling})

        return max(self._holders[telling[-1]], key=weight)


def _outermost(strings: Sequence[str]) -> list[str]:
    return [one for one in strings if not any(one in other != one for other in strings)]


def _written_choices(paths: Sequence[Path]) -> dict[tuple[str, ...], list[str]]:
    """The lists of strings in the code, by their sorted form."""
    found = {}
    for path in (path for path in paths if path.suffix == ".py"):
        with suppress(ValueError, SyntaxError, RecursionError):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.List | ast.Tuple):
                    one = [str(part.value) for part in node.elts if isinstance(part, ast.Constant)]
                    found[tuple(sorted(one))] = one
    return found


def _of_record(sample: Described, record: object, *, has_fixed_choices: bool) -> Described:
    """In the form that the task `questions` would make of the record."""
    text, strings = _input(sample), list(dict.fromkeys(_strings(record)))
    given = sorted(map(_spaced, sample.choices or ()))
    shown = _outermost([string for string in strings if _occurs(string, text)])
    rest = text.replace(max(shown, key=len), " ", 1) if shown else text
    lists = [
        one
        for one in _lists(record)
        if sorted(one) == given or all(_occurs(c, rest) or c in shown for c in one)
    ]
    choices = max(lists, key=lambda one: len("".join(one)), default=None)
    if choices is None and not has_fixed_choices and sample.choices:
        places = {string: place for place, string in enumerate(strings)}
        choices = sorted(sample.choices, key=lambda one: places.get(_spaced(one), len(places)))
    # The gold and the id may be in the template by chance.
    apart = [_spaced(sample.target), sample.id, *(c for one in lists for c in one), *given]
    images = [one for one in sample.texts if _IMAGE_HASH.fullmatch(one)]
    texts = [string for string in shown if _is_distinct(string) and string not in apart] or shown
    return replace(sample, texts=own_words([*texts, *images], choices), choices=choices)


def _input(sample: Described) -> str:
    return _spaced(" ".join(sample.texts))


def _is_conversation(sample: Described, record: object) -> bool:
    strings = set(_strings(record))
    return "user" in strings and strings.issuperset(map(_spaced, sample.texts))


def in_own_words(harness: Harness, samples: list[Described], files: list[Path]) -> list[Described]:
    """lm-eval's texts are fields of a document. Inspect's are messages, whose order counts."""
    # A task may shuffle choices, and its seed changes with every edit of the folder.
    written = _written_choices(files) if any(sample.choices for sample in samples) else {}
    samples = [
        replace(s, choices=written.get(tuple(sorted(s.choices)), sorted(s.choices)))
        if s.choices
        else s
        for s in samples
    ]
    inputs = [_input(sample) for sample in samples]
    data = _Search(inputs, _records(files, of_code=False))
    code = _Search(inputs, _records(files if harness == "inspect" else [], of_code=True))
    has_fixed_choices = len(samples) > 1 and all(s.choices == samples[0].choices for s in samples)
    plain, traced = list[Described](), list[Described]()
    for sample, text in zip(samples, inputs, strict=True):
        found = sample
        if harness == "lm-eval":
            found = replace(sample, texts=own_words(sample.texts, sample.choices))
        plain.append(found)
        if (record := data.record(text)) is not None:
            if harness == "lm-eval" or not _is_conversation(sample, record):
                found = _of_record(sample, record, has_fixed_choices=has_fixed_choices)
        elif len(sample.texts) == 1 and (telling := code.telling(text)):
            found = replace(sample, texts=own_words(telling, sample.choices))
        traced.append(found)
    # Words that many different inputs come to are a part that the task builds its items from.
    keys = [repr((one.texts, one.choices)) for one in traced]
    uses = Counter(key for key, _ in set(zip(keys, inputs, strict=True)))
    most = max(1, min(_MOST_USES, len(samples) // 2))
    return [
        one if one.texts and uses[key] <= most else whole
        for one, key, whole in zip(traced, keys, plain, strict=True)
    ]
