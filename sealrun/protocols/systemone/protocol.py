"""System One behind the protocol seam."""

import json
from functools import cached_property

from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.receipt import Check
from sealrun.manifests.inputs.items import Item
from sealrun.manifests.inputs.pools import PoolRecord, SizeBucket
from sealrun.orchestrator.contracts.protocol import Ask, Call, Protocol
from sealrun.orchestrator.gates.checks import Rules
from sealrun.protocols.systemone import smoke
from sealrun.protocols.systemone.convention import find_convention
from sealrun.protocols.systemone.parsing.parser import SystemOneParser
from sealrun.protocols.systemone.synthetic import Synthesizer
from sealrun.runners.agent.common import Json
from sealrun.runners.agent.parsing import ResponseParser
from sealrun.runners.client.requests import Request, Synthetic
from sealrun.tasks.jevbench.items import DecisionItem, request_body
from sealrun.tasks.jevbench.needs import Needs

_WARM_UP = 2


def _values(value: object) -> str:
    if isinstance(value, dict | list):
        return " ".join(map(_values, value.values() if isinstance(value, dict) else value))
    return "" if value is None else str(value)


class SystemOne(Protocol):
    @property
    def route(self) -> str:
        return self.row.mapping.route

    @cached_property
    def parser(self) -> ResponseParser:
        settings = self.row.model_dump(include={"mapping", "refusals"})
        return SystemOneParser(**settings, hosted=self.row.api is not None)

    def unfit_for(self, pool: PoolRecord) -> tuple[str, str] | None:
        hint = 'If the system speaks chat, put protocol = "chat" at the top of the row.'
        return ("holds chat items, and the row speaks System One", hint) if pool.chat else None

    def request(self, item: Item) -> Request:
        assert isinstance(item, DecisionItem)
        body = request_body(self.row.model, item.state, item.question, item.assets)
        return Request(body, item.question.shape)

    def shape_of(self, item: Item) -> Json:
        assert isinstance(item, DecisionItem)
        return item.question.shape

    def text_of(self, item: Item, *, state_only: bool) -> str:
        assert isinstance(item, DecisionItem)
        question = [] if state_only else [item.question.instructions, item.question.criteria or ""]
        return "\n".join(
            p if isinstance(p, str) else json.dumps(p, ensure_ascii=False, separators=(",", ":"))
            for p in (item.state, *question)
        )

    def words_of(self, item: Item) -> tuple[str, str]:
        """A system that embeds the state and each option has no use for the instructions."""
        assert isinstance(item, DecisionItem)
        options = item.question.criteria
        if item.question.type == "choice":
            options = [about or name.replace("_", " ") for name, about in options.items()]
        return _values([item.state, options]), _values(item.question.instructions)

    def synthetic(self, text: str, pool: PoolRecord | None = None, number: int = 0) -> Synthetic:
        made = Synthesizer(self.row, text, pool)
        kinds = [kind for kind in ("noul", "choice", "score") if kind in made.types]
        return made.request(text, made.question(kinds[number % len(kinds)]))

    def warm_up(self, pool: PoolRecord | None = None) -> list[Synthetic]:
        made = Synthesizer(self.row, "warm-up", pool)
        question = made.question(made.types[0], labels=4)
        return [made.short(question, made.usual_assets(n, _WARM_UP)) for n in range(_WARM_UP)]

    def timed_requests(
        self, pool: PoolRecord, bucket: SizeBucket, size: int, count: int
    ) -> list[Synthetic]:
        made = Synthesizer(self.row, f"time {bucket.up_to}", pool)
        questions = [
            made.question(kind, pool.described(Needs).labels_in(pool, bucket))
            for kind in made.types
        ]
        return [
            made.sized(questions[n % len(questions)], size, made.usual_assets(n, count))
            for n in range(count)
        ]

    def smoke_rules(self) -> Rules:
        return smoke.rules(self.row)

    def smoke_checks(self, ask: Ask, call: Call, pool: PoolRecord) -> list[Check]:
        return smoke.smoke_checks(ask, self, pool)

    def probe(self, ask: Ask, journal: Journal, pool: PoolRecord | None = None) -> list[Check]:
        convention, check = find_convention(ask, Synthesizer(self.row, "probe", pool))
        journal.record(steps.PROBED, convention)
        return [check]
