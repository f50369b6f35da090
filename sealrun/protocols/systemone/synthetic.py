"""Made-up requests. They follow a pool's record in size and shape, and know none of its text."""

import base64
import itertools
import math
import random
import struct
import zlib
from collections.abc import Callable

from sealrun.manifests.inputs.pools import PoolRecord
from sealrun.manifests.inputs.row import Row
from sealrun.runners.client.requests import Synthetic
from sealrun.tasks.jevbench.items import MOST_LEVELS, Question, request_body
from sealrun.tasks.jevbench.needs import Needs

_WORDS = """
    the a parcel ticket garden winter market window river morning letter station bridge
    kitchen harbour was is left near under after before opens closed waits carries small quiet
    late bright heavy and but then while with from friend driver teacher coffee paper road
""".split()  # noqa: SIM905
_MOODS = "dreadful bad poor weak plain fair decent good great superb".split()  # noqa: SIM905
_BEYOND_ASCII = ("café", "駅", "Río")
_SMALL_IMAGE = 2**14
_ANY_POOL = Needs(types={"choice": 1, "noul": 1, "score": 1}, option_counts=[4], forms=[])


def noul(sides: int = 0) -> Question:
    described = dict([("true", "It mentions a place"), ("false", "It mentions none")][:sides])
    asked = "Does the text mention a place?"
    return Question(type="noul", instructions=asked, criteria=described or None)


def choice(options: int) -> Question:
    criteria = {f"topic_{n}": f"About {_WORDS[2 + n % 13]} {n}" for n in range(1, options + 1)}
    return Question(type="choice", instructions="What is the text about?", criteria=criteria)


def choice_beyond_ascii(options: int) -> Question:
    names = [*_BEYOND_ASCII, *(f"lieu_{n}" for n in range(options))][:options]
    criteria = {name: f"The place {name}" for name in names}
    return Question(type="choice", instructions="Which place is named?", criteria=criteria)


def score(levels: int) -> Question:
    rubric = [_MOODS[round(n * (MOST_LEVELS - 1) / (levels - 1))] for n in range(levels)]
    return Question(type="score", instructions="How good was the day?", criteria=rubric)


QUESTIONS: dict[str, Callable[[int], Question]] = {"noul": noul, "choice": choice, "score": score}


def request(row: Row, state: object, question: Question, assets: object = None) -> Synthetic:
    return Synthetic(request_body(row.model, state, question, assets), question.shape)


def _described(question: Question, text: Callable[[object], object]) -> Question:
    criteria = question.criteria
    if isinstance(criteria, dict):
        criteria = {name: text(value) for name, value in criteria.items()}
    elif criteria:
        criteria = [text(level) for level in criteria]
    return question.model_copy(update={"criteria": criteria})


def _png(side: int, source: random.Random) -> bytes:
    """Noise, which keeps its size when it is compressed."""
    rows = b"".join(b"\0" + source.randbytes(3 * side) for _ in range(side))
    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows, 0), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


class Synthesizer:
    """Asks only what the pool does. No two texts are alike, so a cache cannot help a system."""

    def __init__(self, row: Row, seed: str, pool: PoolRecord | None = None) -> None:
        self._row, self._random, self._pool = (
            row,
            random.Random(seed),
            pool.described(Needs) if pool else _ANY_POOL,
        )
        # The commonest first.
        self.types = sorted(self._pool.types, key=lambda kind: -self._pool.types[kind])
        self.forms = [form for form in self._pool.forms if form not in row.refused_forms]
        self._always = [form for form in self.forms if form in self._pool.forms_of_every_item]

    def counts(self, kind: str) -> list[int]:
        """Of the pool's options, levels or described sides."""
        pool = self._pool
        sides = [n for n in pool.noul_sides if n != 1 or "one-sided-noul" in self.forms] or [0]
        counts = {"choice": pool.option_counts, "score": pool.level_counts, "noul": sides}
        return counts[kind] if kind in self.types else []

    def question(self, kind: str | None = None, labels: int = 0) -> Question:
        """With the pool's nearest number of labels. By default, of the pool's simplest type."""
        kind = kind or self._first_of("noul", "choice", "score")
        labels = 0 if kind == "noul" else labels
        count = min(self.counts(kind), key=lambda count: (abs(count - labels), -count))
        return QUESTIONS[kind](count)

    def _first_of(self, *kinds: str) -> str:
        return next(kind for kind in kinds if kind in self.types)

    def text(self, size: int) -> str:
        return " ".join(self._random.choices(_WORDS, k=size // 2 + 1))[:size]

    def assets(self, size: int = _SMALL_IMAGE) -> object:
        """One image that takes about this much of a request: a pixel is four bytes of base64."""
        side = max(32, math.isqrt(size // 4) - 1)
        data = base64.b64encode(_png(side, self._random)).decode()
        return {"photo": {"type": "image", "format": "png", "data_base64": data}}

    def usual_assets(self, number: int, count: int) -> object:
        """For as many of `count` requests as the pool's share of items with assets, rounded up."""
        sizes, items = self._pool.asset_sizes, sum(self._pool.types.values())
        if sizes and "assets" in self.forms and number * items < count * sizes.items:
            return self.assets(sizes.mean)
        return None

    def request(
        self, text: str, question: Question, assets: object = None, form: str | None = None
    ) -> Synthetic:
        """In that form, and in those that every item has."""
        forms = [*self._always, form]
        state: object = text
        if "array-state" in forms:
            state = [text, "It is late."]
        elif "object-state" in forms:
            state = {"note": text, "day": 3}
        if "assets" in forms:
            assets = assets or self.assets()
        return request(self._row, state, question, assets)

    def in_form(self, form: str) -> Synthetic:
        question = self.question()
        if form == "one-sided-noul":
            question = noul(1)
        elif form in ("structured-text", "null-description"):
            kind = self._first_of("choice", "score", "noul")
            question = QUESTIONS[kind](self.counts(kind)[-1 if kind == "noul" else 0])
        if form == "structured-text":
            as_array = itertools.cycle((False, True))
            question = _described(question, lambda text: [text] if next(as_array) else {"is": text})
            question = question.model_copy(update={"instructions": {"task": question.instructions}})
        elif form == "null-description":
            question = _described(question, lambda _: None)
        return self.request("The parcel waits at the station.", question, form=form)

    def short(self, question: Question, assets: object = None) -> Synthetic:
        return self.request(self.text(80), question, assets)

    def sized(self, question: Question, size: int, assets: object = None) -> Synthetic:
        """A request of this size without its assets, as far as the question leaves room."""
        empty = len(request_body("", "", question))
        return self.request(self.text(max(20, size - empty)), question, assets)
