"""Chat items behind the protocol seam."""

import statistics

from sealrun.manifests.evidence.hosted import written_tokens
from sealrun.manifests.evidence.receipt import Check, Habits
from sealrun.manifests.inputs.items import Item
from sealrun.manifests.inputs.pools import PoolRecord, SizeBucket
from sealrun.manifests.io.json_text import as_typed
from sealrun.orchestrator.contracts.protocol import (
    Ask,
    Call,
    Sample,
    sample,
)
from sealrun.orchestrator.gates.checks import Rules, check, rule
from sealrun.protocols import rejections
from sealrun.protocols.openai import smoke
from sealrun.protocols.openai.habits import with_reasoning
from sealrun.protocols.openai.room import largest_limit, limit_for
from sealrun.protocols.openai.speaking import SpeaksChat, tokens_written
from sealrun.protocols.systemone.synthetic import Synthesizer
from sealrun.runners.agent.common import Json
from sealrun.runners.client.requests import Request, Synthetic
from sealrun.tasks.questions.items import ChatItem, Messages
from sealrun.tasks.questions.settings import MOST_ANSWER_TOKENS, ChatSettings, PublicSettings

# Enough to show a pace, and cheap.
_SHORT, _TIMED = 16, 64
_GO_ON = "\n\nNow write a long story about this, of at least a thousand words."
# For a request with the pool's own limit, which it should not use up.
_BE_BRIEF = "\n\nNow write two short sentences about this, and then stop."
# Their answers show how long an item's is likely to be.
_QUESTIONS = (
    "A crate holds 24 bottles. How many are left of 7 crates after 59 are sold?",
    "Which is the larger planet, Neptune or Mars?",
)
_TRIVIAL, _ROOM_TO_THINK = "Reply with the one word: ready", 2**13
_BEFORE_THE_QUESTION = {
    "system-message": ["system"],
    "several-system-messages": ["system", "system"],
    "developer-message": ["developer"],
    "several-turns": ["user", "assistant"],
}


def _settings(pool: PoolRecord | None) -> PublicSettings:
    return pool.chat if pool and pool.chat else PublicSettings(scorer="none", max_tokens=None)


class ChatProtocol(SpeaksChat):
    # Set by the smoke gate, for a model that says nothing within a small limit, or refuses one.
    _needs_room = False

    def unfit_for(self, pool: PoolRecord) -> tuple[str, str] | None:
        if pool.chat:
            return None
        hint = "Choose a chat pool, or say under [decisions] how to ask these (docs/chat.md)."
        return "holds System One items, and the row speaks chat", hint

    def request(self, item: Item) -> Request:
        assert isinstance(item, ChatItem)
        settings = item.sealrun
        return Request(*self._request(item.messages, settings))

    def shape_of(self, item: Item) -> Json:
        return {}

    def text_of(self, item: Item, *, state_only: bool) -> str:
        assert isinstance(item, ChatItem)
        return item.sent_text

    def words_of(self, item: Item) -> tuple[str, str]:
        return self.text_of(item, state_only=False), ""

    def most_tokens(self, pool: PoolRecord) -> int:
        return self._room(_settings(pool)).max_tokens

    def _room(self, settings: ChatSettings | PublicSettings) -> Habits:
        return self.habits or Habits(max_tokens=settings.max_tokens or MOST_ANSWER_TOKENS)

    def _request(
        self, messages: Messages, settings: ChatSettings | PublicSettings, limit: int | None = None
    ) -> tuple[bytes, Json]:
        """Without a `limit`, it is an item's."""
        room = self._room(settings)
        limit = limit or limit_for(room, len(as_typed(messages)) if room.shares_context else 0)
        body = self.body(messages, ({"max_tokens": limit} if limit else {}) | settings.generation)
        return body, {"most_tokens": limit or room.max_tokens}

    def _with(
        self, text: str, settings: PublicSettings, limit: int | None = None, form: str = ""
    ) -> Synthetic:
        """With the pool's settings, so that a server which refuses one does so before any item."""
        roles = _BEFORE_THE_QUESTION.get(form, [])
        messages: Messages = [{"role": role, "content": "Stories are welcome."} for role in roles]
        messages.append({"role": "user", "content": text})
        return Synthetic(*self._request(messages, settings, limit))

    def _asking(
        self, text: str, pool: PoolRecord | None, tokens: int | None = _SHORT, form: str = ""
    ) -> Synthetic:
        """Without `tokens`, the limit is an item's."""
        settings = _settings(pool)
        if tokens is None or self._needs_room:
            return self._with(text + _BE_BRIEF, settings, form=form)
        return self._with(
            text + _GO_ON, settings, min(tokens, self._room(settings).max_tokens), form
        )

    def synthetic(self, text: str, pool: PoolRecord | None = None, number: int = 0) -> Synthetic:
        return self._asking(text, pool)

    def warm_up(self, pool: PoolRecord | None = None) -> list[Synthetic]:
        made = Synthesizer(self.row, "warm-up")
        return [self._asking(made.text(80), pool) for _ in range(2)]

    def timed_requests(
        self, pool: PoolRecord, bucket: SizeBucket, size: int, count: int
    ) -> list[Synthetic]:
        made = Synthesizer(self.row, f"time {bucket.up_to}")
        return [self._asking(made.text(size), pool, _TIMED) for _ in range(count)]

    def smoke_rules(self) -> Rules:
        return smoke.rules(self) | {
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

    def smoke_checks(self, ask: Ask, call: Call, pool: PoolRecord) -> list[Check]:
        made, parser = Synthesizer(self.row, "smoke"), self.parser
        bucket = statistics.median_low(b.up_to for b in pool.sizes for _ in range(b.count))
        # At least half of the items are no longer than this.
        usual_size = min(pool.longest, bucket)
        self.habits = Habits(max_tokens=self.most_tokens(pool))
        (small,) = sample(ask, [self._asking(made.text(80), pool)])
        if not _settings(pool).max_tokens:
            self._learn_room(ask, pool, made)
        (usual,) = sample(ask, [self._asking(made.text(usual_size), pool, None)])
        self._needs_room = not small.parsed(parser).text.strip() and smoke.is_completed(
            usual, parser
        )
        forms = sample(ask, [self._asking(made.text(80), pool, form=form) for form in pool.forms])
        checks = smoke.reply_checks([usual if self._needs_room else small, *forms], self)
        if not checks[0].passed and len(checks) == 1:
            return checks
        text, whole = made.text(pool.longest), [usual]
        long, shorter, short = (
            self._asking(part, pool) for part in (text, text[len(text) // 10 :], made.text(80))
        )
        long_input, answered = smoke.long_input_checks(ask, self, long, shorter, short)
        if answered and not self._needs_room and pool.longest > usual_size + _TIMED:
            whole += sample(ask, [self._asking(text, pool, None)])
        plain = sample(ask, [self._with(question, _settings(pool)) for question in _QUESTIONS])
        self._learn_habits(ask, _settings(pool), [usual, *plain])
        limit = self.most_tokens(pool)
        return [
            *checks,
            self._keeps_to_max_tokens(small, min(_SHORT, limit)),
            self._takes_max_tokens(whole, limit),
            *long_input,
        ]

    def _learn_room(self, ask: Ask, pool: PoolRecord, made: Synthesizer) -> None:
        settings, parser = _settings(pool), self.parser

        def under(limit: int | None, text: str = _TRIVIAL) -> Sample:
            return sample(ask, [self._with(text, settings, limit)])[0]

        limit, reply = largest_limit(under, parser, MOST_ANSWER_TOKENS)
        self.habits = Habits(max_tokens=limit)
        if not smoke.is_completed(reply, parser):
            return
        # An item may have three times the tokens of a synthetic text of its size.
        size = min(3 * pool.longest, pool.longest + MOST_ANSWER_TOKENS)
        if "survives-long-input" not in self.row.waivers.of_checks and smoke.is_completed(
            under(limit, f"{made.text(size)}\n\n{_TRIVIAL}"), parser
        ):
            return
        # Without a limit, a server may stop at a small default of its own.
        story = [{"role": "user", "content": made.text(80) + _GO_ON}]
        request = Synthetic(self.body(story, settings.generation), {"most_tokens": limit})
        told = smoke.completion_of(sample(ask, [request])[0], parser)
        is_free = told and not (told.finish == "length" and tokens_written(told) < limit * 3 // 4)
        self.habits = Habits(max_tokens=limit, shares_context=True, takes_no_limit=bool(is_free))

    def _learn_habits(self, ask: Ask, settings: PublicSettings, asked: list[Sample]) -> None:
        replies = [made for one in asked if (made := smoke.completion_of(one, self.parser))]
        habits = with_reasoning(self._room(settings), replies)
        # The limit or a stop text may have kept a thought from ending.
        is_stopped = settings.stop and habits.reasoning == "none"
        if replies and (habits.reasoning == "unknown" or is_stopped):

            def under(limit: int) -> Sample:
                return sample(ask, [self._with(_TRIVIAL, settings.replace(stop=None), limit)])[0]

            room, first = largest_limit(under, self.parser, _ROOM_TO_THINK)
            freely = (smoke.completion_of(one, self.parser) for one in (first, under(room)))
            habits = with_reasoning(habits, [made for made in freely if made])
        lengths = [max(m.pieces, written_tokens(m.usage) if m.usage else 0) for m in replies]
        self.habits = habits.replace(likely_tokens=statistics.median_low(lengths or [0]) or None)

    def _keeps_to_max_tokens(self, small: Sample, allowed: int) -> Check:
        name, made = "keeps-to-max-tokens", smoke.completion_of(small, self.parser)
        if made is None:
            return check(name, [], f"not tried: it took no limit of {allowed}", tried=False)
        seen = f"it wrote {tokens_written(made):,} tokens, where {allowed} were allowed"
        hint = "If it knows the limit by the other name, set `max_tokens_field` under [chat]."
        return check(name, [seen] if tokens_written(made) > allowed else [], seen, hint)

    def _takes_max_tokens(self, samples: list[Sample], limit: int) -> Check:
        name = "takes-max-tokens"
        failed = next((one for one in samples if not smoke.is_completed(one, self.parser)), None)
        if failed is None:
            return check(name, [], f"it answered with a limit of {limit:,} tokens")
        problem = (
            f"with a limit of {limit:,} tokens, {len(failed.request.body):,} bytes to "
            f"POST {self.path} got no answer: {failed.parsed(self.parser).error}"
        )
        hint = (
            "The model's context must hold an item and `max_tokens`. Give the server a longer one, "
            f"or seal the items with a lower --max-tokens. {rejections.how_to_waive(name)}"
        )
        return check(name, [problem], "", hint, exchange=smoke.shown(failed))
