"""Conversations over chat: their requests, and the smoke gate that learns how to ask them."""

import statistics
from dataclasses import replace
from functools import cached_property

from sealrun.manifests.evidence.receipt import Check, Habits
from sealrun.manifests.inputs.pools import SizeBucket
from sealrun.manifests.inputs.prices import written_tokens
from sealrun.manifests.io.json_text import as_typed
from sealrun.orchestrator.contracts.protocol import (
    Ask,
    Call,
    LoadRequest,
    Sample,
    sample,
)
from sealrun.orchestrator.gates.checks import Fix, Rules, check, how_to_waive, rule, toml
from sealrun.protocols import gates
from sealrun.protocols.gates import Filler
from sealrun.protocols.openai import smoke
from sealrun.protocols.openai.habits import largest_limit, limit_for, with_reasoning
from sealrun.protocols.openai.prompts import (
    FORMS,
    MOST_ANSWER_TOKENS,
    ChatNeeds,
    Conversation,
    Messages,
    Sampling,
)
from sealrun.protocols.openai.tables import ChatTables
from sealrun.protocols.openai.wire import ChatGates, ChatWire, tokens_written
from sealrun.runners.agent.common import Json
from sealrun.runners.client.requests import Request, Synthetic

# Enough to show a pace, and cheap.
SHORT, TIMED = 16, 64
# The same for every row, so that their throughputs can be compared.
_UNDER_LOAD = 128
GO_ON = "\n\nNow write a long story about this, of at least a thousand words."
# For a request with the pool's own limit, which it should not use up.
_BE_BRIEF = "\n\nNow write two short sentences about this, and then stop."
# Their answers show how long an item's is likely to be.
QUESTIONS = (
    "A crate holds 24 bottles. How many are left of 7 crates after 59 are sold?",
    "Which is the larger planet, Neptune or Mars?",
)
_TRIVIAL, _ROOM_TO_THINK = "Reply with the one word: ready", 2**13


class OpenAIChat(ChatWire[Conversation]):
    takes, tables = Conversation, ChatTables

    @cached_property
    def needs(self) -> ChatNeeds:
        return ChatNeeds.model_validate(self.pool.needs)

    def request(self, prompt: Conversation) -> Request:
        return Request(*self.limited(prompt.messages, prompt.sampling))

    def most_tokens(self) -> int:
        return self.room(self.needs.chat).max_tokens

    def tokens_when_cut_off(self, written: str) -> int:
        # Without a limit of the pool's, the context may have ended it.
        return 0 if written and self.needs.chat.max_tokens is None else self.most_tokens()

    def room(self, sampling: Sampling) -> Habits:
        return self.habits or Habits(max_tokens=sampling.max_tokens or MOST_ANSWER_TOKENS)

    def limited(
        self, messages: Messages, sampling: Sampling, limit: int | None = None
    ) -> tuple[bytes, Json]:
        """Without a `limit`, it is an item's."""
        room = self.room(sampling)
        limit = limit or limit_for(room, len(as_typed(messages)) if room.shares_context else 0)
        body = self.body(messages, ({"max_tokens": limit} if limit else {}) | sampling.generation)
        return body, {"most_tokens": limit or room.max_tokens}

    @cached_property
    def gates(self) -> "ConversationGates":
        return ConversationGates(self)


class ConversationGates(ChatGates[OpenAIChat]):
    # Set by the smoke gate, for a model that says nothing within a small limit, or refuses one.
    _needs_room = False

    @property
    def _sampling(self) -> Sampling:
        return self.protocol.needs.chat

    def _with(
        self, text: str, sampling: Sampling, limit: int | None = None, form: str = ""
    ) -> Synthetic:
        """With the pool's settings, so that a server which refuses one does so before any item."""
        roles = FORMS.get(form, [])
        messages: Messages = [{"role": role, "content": "Stories are welcome."} for role in roles]
        messages.append({"role": "user", "content": text})
        return Synthetic(*self.protocol.limited(messages, sampling, limit))

    def _asking(self, text: str, tokens: int | None = SHORT, form: str = "") -> Synthetic:
        """Without `tokens`, the limit is an item's."""
        sampling = self._sampling
        if tokens is None or self._needs_room:
            return self._with(text + _BE_BRIEF, sampling, form=form)
        return self._with(
            text + GO_ON, sampling, min(tokens, self.protocol.room(sampling).max_tokens), form
        )

    def synthetic(self, text: str, number: int = 0) -> Synthetic:
        return self._asking(text)

    def warm_up(self) -> list[Synthetic]:
        made = Filler("warm-up")
        return [self._asking(made.text(80)) for _ in range(2)]

    def timed_requests(self, bucket: SizeBucket, size: int, count: int) -> list[Synthetic]:
        made = Filler(f"time {bucket.up_to}")
        return [self._asking(made.text(size), TIMED) for _ in range(count)]

    def load_requests(self, size: int, count: int) -> list[LoadRequest]:
        made, ending = Filler(gates.nonce()), _BE_BRIEF if self._needs_room else GO_ON
        texts = [f"{gates.nonce()} {made.text(max(20, size - len(ending)))}" for _ in range(count)]
        return [LoadRequest(self._asking(text, _UNDER_LOAD), text + ending) for text in texts]

    def smoke_rules(self) -> Rules:
        return smoke.rules(self.protocol) | {
            "keeps-to-max-tokens": rule(
                "asked for a long text, it writes no more tokens than the request allows, by its "
                "count and by ours",
                version=2,
            ),
            "takes-max-tokens": rule(
                "with the pool's max_tokens, it answers an input as long as most items, and the "
                "longest if it answers that at all"
            ),
        }

    def smoke_checks(self, ask: Ask, call: Call | None) -> list[Check]:
        protocol = self.protocol
        made, parser, pool = Filler("smoke"), protocol.parser, self.pool
        bucket = statistics.median_low([b.up_to for b in pool.sizes for _ in range(b.count)] or [0])
        # At least half of the items are no longer than this.
        usual_size = min(pool.longest, bucket)
        protocol.habits = Habits(max_tokens=protocol.most_tokens())
        (small,) = sample(ask, [self._asking(made.text(80))])
        if not self._sampling.max_tokens:
            self._learn_room(ask, made)
        (usual,) = sample(ask, [self._asking(made.text(usual_size), None)])
        self._needs_room = not small.parsed(parser).text.strip() and smoke.is_completed(
            usual, parser
        )
        forms = sample(
            ask, [self._asking(made.text(80), form=form) for form in protocol.needs.forms]
        )
        checks = smoke.reply_checks([usual if self._needs_room else small, *forms], protocol)
        if not checks[0].passed and len(checks) == 1:
            # The row declares chat's route, from which that of plain completions follows.
            is_declared = protocol.route == protocol.declared_route
            return gates.with_what_it_serves(checks, protocol, call if is_declared else None)
        text, whole = made.text(pool.longest), [usual]
        long, shorter, short = (
            self._asking(part) for part in (text, text[len(text) // 10 :], made.text(80))
        )
        long_input, answered = smoke.long_input_checks(ask, protocol, long, shorter, short)
        if answered and not self._needs_room and pool.longest > usual_size + TIMED:
            whole += sample(ask, [self._asking(text, None)])
        self._learn_habits(ask, usual)
        limit = protocol.most_tokens()
        return [
            *checks,
            self._keeps_to_max_tokens(small, min(SHORT, limit)),
            self._takes_max_tokens(whole, limit),
            *long_input,
        ]

    def _learn_room(self, ask: Ask, made: Filler) -> None:
        protocol = self.protocol
        sampling, parser, pool = self._sampling, protocol.parser, self.pool

        def under(limit: int | None, text: str = _TRIVIAL) -> Sample:
            return sample(ask, [self._with(text, sampling, limit)])[0]

        limit, reply = largest_limit(under, parser, MOST_ANSWER_TOKENS)
        protocol.habits = Habits(max_tokens=limit)
        if not smoke.is_completed(reply, parser):
            return
        # An item may have three times the tokens of a synthetic text of its size.
        size = min(3 * pool.longest, pool.longest + MOST_ANSWER_TOKENS)
        if "survives-long-input" not in self.row.waivers.of_checks and smoke.is_completed(
            under(limit, f"{made.text(size)}\n\n{_TRIVIAL}"), parser
        ):
            return
        # Without a limit, a server may stop at a small default of its own.
        story = [{"role": "user", "content": made.text(80) + GO_ON}]
        request = Synthetic(protocol.body(story, sampling.generation), {"most_tokens": limit})
        told = smoke.completion_of(sample(ask, [request])[0], parser)
        is_free = told and not (told.finish == "length" and tokens_written(told) < limit * 3 // 4)
        protocol.habits = Habits(
            max_tokens=limit, shares_context=True, takes_no_limit=bool(is_free)
        )

    def _learn_habits(self, ask: Ask, usual: Sample) -> None:
        protocol, sampling = self.protocol, self._sampling
        asked = [usual, *sample(ask, [self._with(question, sampling) for question in QUESTIONS])]
        replies = [made for one in asked if (made := smoke.completion_of(one, protocol.parser))]
        habits = with_reasoning(protocol.room(sampling), replies)
        # The limit or a stop text may have kept a thought from ending.
        is_stopped = sampling.stop and habits.reasoning == "none"
        if replies and (habits.reasoning == "unknown" or is_stopped):

            def under(limit: int) -> Sample:
                return sample(ask, [self._with(_TRIVIAL, replace(sampling, stop=None), limit)])[0]

            room, first = largest_limit(under, protocol.parser, _ROOM_TO_THINK)
            freely = (smoke.completion_of(one, protocol.parser) for one in (first, under(room)))
            habits = with_reasoning(habits, [made for made in freely if made])
        lengths = [max(m.pieces, written_tokens(m.usage) if m.usage else 0) for m in replies]
        protocol.habits = habits.replace(
            likely_tokens=statistics.median_low(lengths or [0]) or None
        )

    def _keeps_to_max_tokens(self, small: Sample, allowed: int) -> Check:
        name, made = "keeps-to-max-tokens", smoke.completion_of(small, self.protocol.parser)
        if made is None:
            return check(name, [], f"not tried: it took no limit of {allowed}", tried=False)
        seen = f"it wrote {tokens_written(made):,} tokens, where {allowed} were allowed"
        hint = "If it knows the limit by the other name, set `max_tokens_field` under [chat]. "
        other = "max_completion_tokens" if b'"max_tokens"' in small.request.body else "max_tokens"
        fix = Fix(hint + how_to_waive(name), toml("[chat]", max_tokens_field=other))
        is_over = tokens_written(made) > allowed
        return check(name, [seen] * is_over, seen, fix, **smoke.first_shown([small] * is_over))

    def _takes_max_tokens(self, samples: list[Sample], limit: int) -> Check:
        protocol = self.protocol
        name = "takes-max-tokens"
        failed = next(
            (one for one in samples if not smoke.is_completed(one, protocol.parser)), None
        )
        if failed is None:
            return check(name, [], f"it answered with a limit of {limit:,} tokens")
        problem = (
            f"with a limit of {limit:,} tokens, {len(failed.request.body):,} bytes to "
            f"POST {protocol.path} got no answer: {failed.parsed(protocol.parser).error}"
        )
        hint = (
            "The model's context must hold an item and `max_tokens`. Give the server a longer one, "
            f"or seal the items with a lower --max-tokens. {how_to_waive(name)}"
        )
        advice = f"Give the server a context that holds such an input and {limit:,} tokens more."
        fix = Fix(hint, advice=advice)
        return check(name, [problem], "", fix, exchange=smoke.shown(failed))
