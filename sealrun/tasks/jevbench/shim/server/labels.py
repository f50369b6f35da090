"""The labels that options get: those that the model can give as one token."""

from __future__ import annotations

from collections.abc import Callable
from itertools import product
from string import ascii_uppercase
from typing import NamedTuple

from sealrun.protocols.systemone.servers._systemone import MAX_OPTIONS


class Label(NamedTuple):
    text: str
    forms: list[int]  # The token of "X", of " X", or both.


def find_labels(encode: Callable[[str], list[int]], prompt: str) -> list[Label]:
    """A to Z, then AA, AB and on. `prompt` is any rendered prompt, up to where the answer goes."""
    labels: list[Label] = []
    taken: set[int] = set()
    before = encode(prompt)
    for text in (*ascii_uppercase, *map("".join, product(ascii_uppercase, repeat=2))):
        encodings = (encode(text), encode(f" {text}"))
        forms = list(dict.fromkeys(ids[0] for ids in encodings if len(ids) == 1))
        if not forms or forms[0] in taken:
            continue
        if len(text) > 1 and encode(prompt + text) != [*before, forms[0]]:
            continue
        labels.append(Label(text, forms))
        taken.update(forms)
        if len(labels) == MAX_OPTIONS:
            break
    return labels
