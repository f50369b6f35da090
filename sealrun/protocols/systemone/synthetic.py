"""Made-up requests. They follow a pool's record in size and shape, and know none of its text."""

import base64
import itertools
import math
from collections.abc import Callable

from sealrun.manifests.inputs.pools import SizeBucket
from sealrun.orchestrator.contracts.protocol import LoadRequest, Protocol, ProtocolGates, Tried
from sealrun.protocols.gates import WORDS, Filler, nonce, png
from sealrun.protocols.systemone.needs import MOST_LEVELS, DecisionNeeds
from sealrun.protocols.systemone.prompts import Decision, Question
from sealrun.protocols.systemone.tables import SystemOneTables
from sealrun.runners.client.requests import Synthetic

_MOODS = "dreadful bad poor weak plain fair decent good great superb".split()  # noqa: SIM905
_BEYOND_ASCII = ("café", "駅", "Río")
_SMALL_IMAGE, _WARM_UP, _ROUND = 2**14, 2, 20
_ANY_POOL = DecisionNeeds(types={"choice": 1, "noul": 1, "score": 1}, option_counts=[4], forms=[])


def noul(sides: int = 0) -> Question:
    described = dict([("true", "It mentions a place"), ("false", "It mentions none")][:sides])
    asked = "Does the text mention a place?"
    return Question(type="noul", instructions=asked, criteria=described or None)


def choice(options: int) -> Question:
    criteria = {f"topic_{n}": f"About {WORDS[2 + n % 13]} {n}" for n in range(1, options + 1)}
    return Question(type="choice", instructions="What is the text about?", criteria=criteria)


def choice_beyond_ascii(options: int) -> Question:
    names = [*_BEYOND_ASCII, *(f"lieu_{n}" for n in range(options))][:options]
    criteria = {name: f"The place {name}" for name in names}
    return Question(type="choice", instructions="Which place is named?", criteria=criteria)


def score(levels: int) -> Question:
    rubric = [_MOODS[round(n * (MOST_LEVELS - 1) / (levels - 1))] for n in range(levels)]
    return Question(type="score", instructions="How good was the day?", criteria=rubric)


QUESTIONS: dict[str, Callable[[int], Question]] = {"noul": noul, "choice": choice, "score": score}


def _described(question: Question, text: Callable[[object], object]) -> Question:
    criteria = question.criteria
    if isinstance(criteria, dict):
        criteria = {name: text(value) for name, value in criteria.items()}
    elif criteria:
        criteria = [text(level) for level in criteria]
    return question.model_copy(update={"criteria": criteria})


class Synthesizer(Filler):
    """Asks only what the pool does, of any protocol that takes a Decision."""

    def __init__(self, protocol: Protocol[Decision], seed: str) -> None:
        super().__init__(seed)
        self._protocol, row, needs = protocol, protocol.row, protocol.pool.needs
        self.needs = DecisionNeeds.model_validate(needs) if needs else _ANY_POOL
        # The commonest first.
        self.types = sorted(self.needs.types, key=lambda kind: -self.needs.types[kind])
        self.forms = [
            form for form in self.needs.forms if form not in SystemOneTables.of(row).refused_forms
        ]
        self._always = [form for form in self.forms if form in self.needs.forms_of_every_item]

    def counts(self, kind: str) -> list[int]:
        """Of the pool's options, levels or described sides."""
        needs = self.needs
        sides = [n for n in needs.noul_sides if n != 1 or "one-sided-noul" in self.forms] or [0]
        counts = {"choice": needs.option_counts, "score": needs.level_counts, "noul": sides}
        return counts[kind] if kind in self.types else []

    def question(self, kind: str | None = None, labels: int = 0) -> Question:
        """With the pool's nearest number of labels. By default, of the pool's simplest type."""
        kind = kind or self._first_of("noul", "choice", "score")
        labels = 0 if kind == "noul" else labels
        count = min(self.counts(kind), key=lambda count: (abs(count - labels), -count))
        return QUESTIONS[kind](count)

    def _first_of(self, *kinds: str) -> str:
        return next(kind for kind in kinds if kind in self.types)

    def assets(self, size: int = _SMALL_IMAGE) -> object:
        """One image that takes about this much of a request: a pixel is four bytes of base64."""
        side = max(32, math.isqrt(size // 4) - 1)
        data = base64.b64encode(png(side, self._random)).decode()
        return {"photo": {"type": "image", "format": "png", "data_base64": data}}

    def usual_assets(self, number: int, count: int) -> object:
        """For as many of `count` requests as the pool's share of items with assets, rounded up."""
        sizes, items = self.needs.asset_sizes, sum(self.needs.types.values())
        if sizes and "assets" in self.forms and number * items < count * sizes.items:
            return self.assets(sizes.mean)
        return None

    def request(
        self, text: str, question: Question, assets: object = None, form: str | None = None
    ) -> Synthetic:
        return self.made_up(self.decision(text, question, assets, form))

    def decision(
        self, text: str, question: Question, assets: object = None, form: str | None = None
    ) -> Decision:
        """In that form, and in those that every item has."""
        forms = [*self._always, form]
        state: object = text
        if "array-state" in forms:
            state = [text, "It is late."]
        elif "object-state" in forms:
            state = {"note": text, "day": 3}
        if "assets" in forms:
            assets = assets or self.assets()
        return Decision(state, question, assets)

    def made_up(self, prompt: Decision) -> Synthetic:
        request = self._protocol.request(prompt)
        return Synthetic(request.body, request.shape)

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
        empty = Decision("", question).size
        return self.request(self.text(max(20, size - empty)), question, assets)


class DecisionGates(ProtocolGates[Tried]):
    """The synthetic requests of any protocol that takes a Decision."""

    def synthetic(self, text: str, number: int = 0) -> Synthetic:
        made = Synthesizer(self.protocol, text)
        kinds = [kind for kind in ("noul", "choice", "score") if kind in made.types]
        return made.request(text, made.question(kinds[number % len(kinds)]))

    def warm_up(self) -> list[Synthetic]:
        made = Synthesizer(self.protocol, "warm-up")
        question = made.question(made.types[0], labels=4)
        return [made.short(question, made.usual_assets(n, _WARM_UP)) for n in range(_WARM_UP)]

    def timed_requests(self, bucket: SizeBucket, size: int, count: int) -> list[Synthetic]:
        made = Synthesizer(self.protocol, f"time {bucket.up_to}")
        pairs = zip(self.pool.sizes, made.needs.mean_labels, strict=False)
        labels = next((mean for one, mean in pairs if one == bucket), 2)
        questions = [made.question(kind, labels) for kind in made.types]
        return [
            made.sized(questions[n % len(questions)], size, made.usual_assets(n, count))
            for n in range(count)
        ]

    def load_requests(self, size: int, count: int) -> list[LoadRequest]:
        made = Synthesizer(self.protocol, nonce())
        pairs = zip(self.pool.sizes, made.needs.mean_labels, strict=False)
        labels = next((mean for bucket, mean in pairs if bucket.up_to >= size), 2)
        questions, requests = [made.question(kind, labels) for kind in made.types], []
        for number in range(count):
            # A system may put the question before the state.
            question = questions[number % len(questions)]
            question = question.model_copy(
                update={"instructions": f"{nonce()}: {question.instructions}"}
            )
            text = f"{nonce()} {made.text(max(20, size - Decision('', question).size))}"
            # Images are spread evenly, so that any stretch of requests has its share.
            assets = made.usual_assets(number * 7 % _ROUND, _ROUND)
            prompt = made.decision(text, question, assets)
            requests.append(LoadRequest(made.made_up(prompt), prompt.text()))
        return requests
