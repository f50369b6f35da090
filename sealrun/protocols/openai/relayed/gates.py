"""The gates for a harness's requests: those for conversations, in the pool's form, and more."""

import json
import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.receipt import Check
from sealrun.manifests.inputs.pools import SizeBucket
from sealrun.orchestrator.contracts.protocol import Ask, Call, Sample, sample
from sealrun.orchestrator.gates.checks import Rules, check, how_to_waive, rule
from sealrun.protocols.gates import Filler
from sealrun.protocols.openai import smoke
from sealrun.protocols.openai.parsing.completions import is_stream
from sealrun.protocols.openai.prompts import Sampling
from sealrun.protocols.openai.protocol import GO_ON, QUESTIONS, SHORT, TIMED, ConversationGates
from sealrun.protocols.openai.relayed import readable, synthetic
from sealrun.protocols.openai.relayed.features import FEATURES, Prober
from sealrun.protocols.openai.relayed.prompts import CHAT
from sealrun.protocols.openai.wire import Pace
from sealrun.runners.agent.timing.client import Exchange
from sealrun.runners.client.requests import Synthetic

if TYPE_CHECKING:
    from sealrun.protocols.openai.relayed.protocol import RelayedChat

# A token comes this much more slowly, at worst, at the end of a long context.
_SLOWDOWN = 4
# Enough for a model to think before it calls a tool.
_ROOM_FOR_A_FEATURE = 2**10
_EARLY_STOPS = [" ", "\n"]
_READABLE = "replies-are-readable"


class RelayedGates(ConversationGates):
    protocol: "RelayedChat"
    # Set by the smoke gate: a token's time after a short input, and the checks that failed.
    _token_s: float | None = None
    _lacks: frozenset[str] = frozenset()
    # While a request is only to show that its limit is taken.
    _stops_at_once = False

    @property
    def _answers(self) -> str:
        return "answers-chat" if self.protocol.asked.route == CHAT else "answers-completions"

    def smoke_rules(self) -> Rules:
        """Without a pool, those for any."""
        asked, route, rules = self.protocol.asked, self.protocol.route, super().smoke_rules()
        del rules["streams-events"]
        plain = {"answers-completions": rule(f"POST {route} gives a completion", route=route)}
        if asked.route != CHAT:
            del rules["answers-chat"]
        features = {
            name: rule(feature.rule)
            for name, feature in FEATURES.items()
            if not self.pool.needs or feature.is_needed(asked)
        }
        rules[_READABLE] = rule("each reply has the fields that the harness's client needs")
        return ({} if self.pool.needs and asked.route == CHAT else plain) | rules | features

    def probe(self, ask: Ask, journal: Journal) -> list[Check]:
        return self._in_our_terms(super().probe(ask, journal))

    def smoke_checks(self, ask: Ask, call: Call | None) -> list[Check]:
        protocol, seen = self.protocol, list[Sample]()

        def noting(requests: Sequence[Synthetic]) -> list[Exchange]:
            seen.extend(samples := sample(ask, requests))
            return [one.exchange for one in samples]

        if not protocol.asked.only_streams and protocol.asked.log_likelihood_share < 1:
            self._prepare_for_silence(ask)
        checks = self._in_our_terms(super().smoke_checks(noting, call))
        self._stops_at_once = False
        if len(checks) > 1:
            limit = min(_ROOM_FOR_A_FEATURE, protocol.most_tokens(), self._affordable)
            checks += Prober(protocol, noting, limit).checks()
            # A reply of the other form has a check of its own.
            checks.append(self._are_readable([one for one in seen if _has_its_form(one)]))
        self._lacks = frozenset(one.name for one in checks if not one.passed)
        return checks

    def _are_readable(self, samples: list[Sample]) -> Check:
        for one in samples:
            if problem := self.unreadable(one):
                hint = "The server must give that field as OpenAI's API does."
                return check(_READABLE, [problem], "", hint, exchange=smoke.shown(one))
        return check(_READABLE, [], "held")

    def unreadable(self, answered: Sample) -> str:
        if not answered.parsed(self.protocol.parser).is_completion:
            return ""
        lack = readable.lack_of(answered.exchange.body, self.protocol.asked)
        lack = lack if _has_its_form(answered) else "it does not follow the request's `stream`"
        return lack and f"the harness could not read a reply: {lack}"

    def _in_our_terms(self, checks: list[Check]) -> list[Check]:
        first, *rest = (one for one in checks if one.name != "streams-events")
        hint = first.mend.replace("stream chat completions", "answer")
        hint = hint.replace(how_to_waive(first.name), how_to_waive(self._answers))
        if hint and self.protocol.asked.route != CHAT:
            hint = f"The task needs plain completions, which vLLM serves. {hint}"
        if hint and not rest:
            hint += " It must answer any made-up text: that tells an outage from its own failure."
        return [first.replace(name=self._answers, mend=hint), *rest]

    def _prepare_for_silence(self, ask: Ask) -> None:
        """No answer that the gate asks for may outlast the timeout, which no text now extends."""
        made, parser = Filler("pace"), self.protocol.parser
        stopped = self._with(made.text(80) + GO_ON, replace(self._sampling, stop=_EARLY_STOPS), 1)
        (first,) = sample(ask, [stopped])
        if first.exchange.status is None:
            return
        paces = map(self._pace, sample(ask, [self._generating(made, 80) for _ in range(2)]))
        self._token_s = min((pace.token_s for pace in paces if pace), default=None)
        self._stops_at_once = smoke.is_completed(first, parser)

    @property
    def _affordable(self) -> int:
        """The tokens that surely come within the timeout."""
        token_s = self._token_s or 1e-9
        return max(TIMED, int(self.row.limits.request_timeout / _SLOWDOWN / token_s))

    def _with(
        self, text: str, sampling: Sampling, limit: int | None = None, form: str = ""
    ) -> Synthetic:
        if self._stops_at_once and (limit or self.protocol.most_tokens()) > self._affordable:
            sampling = replace(sampling, stop=_EARLY_STOPS)
        return super()._with(text, sampling, limit, form)

    def _asking(self, text: str, tokens: int | None = SHORT, form: str = "") -> Synthetic:
        # A base model that says nothing has ended its text, and is not thinking.
        self._needs_room &= self.protocol.asked.route == CHAT
        return super()._asking(text, tokens and min(tokens, self.protocol.most_tokens()), form)

    def _learn_room(self, ask: Ask, made: Filler) -> None:
        # A later turn of a conversation may lack the limit that the trial's requests had.
        if self.protocol.asked.route == CHAT or self.protocol.asked.some_have_no_limit:
            super()._learn_room(ask, made)

    def _learn_habits(self, ask: Ask, usual: Sample) -> None:
        """Only the length of an answer: the harness tells reasoning from it."""
        protocol = self.protocol
        limit = self._affordable if self._affordable < protocol.most_tokens() else None
        asked = sample(ask, [self._with(question, self._sampling, limit) for question in QUESTIONS])
        lengths = [pace.tokens for one in asked if (pace := self._pace(one))]
        likely = statistics.median_low(lengths) if lengths else None
        protocol.habits = protocol.room(self._sampling).replace(likely_tokens=likely)

    def timed_requests(self, bucket: SizeBucket, size: int, count: int) -> list[Synthetic]:
        made, asked = Filler(f"time {bucket.up_to}"), self.protocol.asked
        share = asked.log_likelihood_share
        return [
            synthetic.log_likelihood(self.protocol, self._texts(made, size))
            if share == 1 or (share and number % 2 == 0)
            else self._generating(made, size, with_image="takes-images" not in self._lacks)
            for number in range(count)
        ]

    def _texts(self, made: Filler, size: int) -> list[str]:
        count = self.protocol.asked.prompts
        return [made.text(max(8, size // count)) for _ in range(count)]

    def _generating(self, made: Filler, size: int, *, with_image: bool = False) -> Synthetic:
        protocol, asked = self.protocol, self.protocol.asked
        if self._needs_room:
            return self._asking(made.text(size))
        texts = [text + GO_ON for text in self._texts(made, size)]
        body = protocol.in_pools_form([{"role": "user", "content": texts[0]}])
        if with_image and (formats := asked.image_formats):
            image = synthetic.image(formats[0], asked.image_bytes)
            body["messages"] = [synthetic.with_images(texts[0], [image])]
        if "gives-choices" not in self._lacks:
            body |= synthetic.several(asked, texts)
        return synthetic.request(protocol, body, TIMED)

    def _pace(self, one: Sample) -> Pace | None:
        """Without a first token's time, it has the reading of the input in it."""
        pace = super()._pace(one)
        if pace and pace.is_hidden and self._token_s:
            return pace._replace(token_s=min(pace.token_s, self._token_s))
        return pace

    @property
    def _sequences(self) -> int:
        return self.protocol.asked.choices * self.protocol.asked.prompts

    def likely_tokens(self) -> int:
        share = self.protocol.asked.log_likelihood_share
        return math.ceil((super().likely_tokens() * (1 - share) + share) * self._sequences)

    def item_seconds(self, samples: Sequence[Sample]) -> float:
        share = self.protocol.asked.log_likelihood_share
        scored = [_seconds(one) for one in samples if one.request.shape.get("echo")]
        scoring_s = statistics.fmean(scored or [0])
        tokens = super().likely_tokens() * self._sequences
        if generated := [one for one in samples if not one.request.shape.get("echo")]:
            generating_s = self._seconds_for(tokens, generated)
        else:
            generating_s = scoring_s + tokens * (self._token_s or 0)
        return share * scoring_s + (1 - share) * generating_s

    def silent_seconds(self, samples: Sequence[Sample]) -> float:
        asked = self.protocol.asked
        # A server may hold a tool call back until it is whole.
        if asked.only_streams and "tools" not in asked.forms:
            return super().silent_seconds(samples)
        generated = (one for one in samples if not one.request.shape.get("echo"))
        paces = [pace.token_s for one in generated if (pace := self._pace(one))]
        token_s = self._token_s or min(paces, default=0)
        tokens = self.protocol.most_tokens() * self._sequences
        return max(map(_seconds, samples)) + tokens * token_s * _SLOWDOWN


def _has_its_form(one: Sample) -> bool:
    return is_stream(one.exchange.body) == bool(json.loads(one.request.body).get("stream"))


def _seconds(one: Sample) -> float:
    return (one.exchange.latency_ns or 0) / 1e9
