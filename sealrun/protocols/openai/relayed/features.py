"""The smoke checks for what a task needs beyond conversation. None may blame a weak model."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from sealrun.manifests.evidence.receipt import Check
from sealrun.orchestrator.contracts.protocol import Ask, Sample, sample
from sealrun.orchestrator.gates.checks import check, how_to_waive
from sealrun.protocols.gates import Filler
from sealrun.protocols.openai import smoke
from sealrun.protocols.openai.parsing.relayed import Choice, Choices
from sealrun.protocols.openai.relayed import synthetic
from sealrun.protocols.openai.relayed.prompts import CHAT, RelayedNeeds
from sealrun.protocols.openai.relayed.synthetic import CITY, TOOL
from sealrun.protocols.openai.tables import ChatTables
from sealrun.runners.agent.common import Json
from sealrun.runners.client.requests import Synthetic

if TYPE_CHECKING:
    from sealrun.protocols.openai.relayed.protocol import RelayedChat

_HELLO, _WEATHER = "Say hello.", "What is the weather in Oslo? Use the tool."
_FEW = 16
_ONLY_THE_COUNT = 'If only its count is at fault, declare usage = "absent" under [mapping].'
_CALL_AS_TEXT = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)


class _Lacking(Exception):
    """What was seen in the last exchange, and any further hint. It never quotes a model."""


class _NotTried(Exception):
    """Reasoning used up the limit, and the API gave an error for that."""


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise _Lacking(otherwise)


def _is_json(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(text), dict)
    return False


@dataclass
class Prober:
    protocol: "RelayedChat"
    ask: Ask
    # For a request whose answer should end by itself.
    room: int
    _last: Sample | None = None

    @property
    def _asked(self) -> RelayedNeeds:
        return self.protocol.asked

    def checks(self) -> list[Check]:
        needed = (pair for pair in FEATURES.items() if pair[1].is_needed(self._asked))
        return [self._check(*pair) for pair in needed]

    def _check(self, name: str, feature: "Feature") -> Check:
        try:
            feature.attempt(self)
        except _NotTried:
            return check(name, [], "not tried: reasoning used up the limit", tried=False)
        except _Lacking as lacking:
            assert self._last
            seen, *more = lacking.args
            hint = " ".join([feature.hint, *more, how_to_waive(name)])
            return check(name, [seen], "", hint, exchange=smoke.shown(self._last))
        return check(name, [], "held")

    def _reply_to(self, what: str, request: Synthetic) -> Choices:
        parser = self.protocol.parser
        (self._last,) = sample(self.ask, [request])
        if (parsed := self._last.parsed(parser)).is_completion:
            return parser.read(self._last.exchange.body)
        if parsed.ending == "cut-off":
            raise _NotTried
        raise _Lacking(f"a request with {what} got no answer: {parsed.error}")

    def _reply(self, what: str, fields: Json, text: str = _HELLO, limit: int = _FEW) -> Choices:
        body = self.protocol.in_pools_form([{"role": "user", "content": text}]) | fields
        return self._reply_to(what, synthetic.request(self.protocol, body, limit))

    def _reads(self, what: str, without: Json, fields: Json, text: str = _HELLO) -> None:
        before, after = (self._reply(what, one, text).usage for one in (without, fields))
        if before and after and after["input_tokens"] <= (tokens := before["input_tokens"]):
            seen = f"it reports {tokens:,} prompt tokens without {what}, and no more with"
            self._blame_its_count(f"{seen}, so the model seems not to be shown that")

    def _blame_its_count(self, seen: str) -> None:
        """A count that does not follow the text shows nothing."""
        if ChatTables.of(self.protocol.row).mapping.usage == "absent":
            return
        last, texts = self._last, (_HELLO, Filler("count").text(200))
        short, long = (self._reply("text", {}, text).usage for text in texts)
        self._last = last
        if short and long and long["input_tokens"] > short["input_tokens"]:
            raise _Lacking(seen, _ONLY_THE_COUNT)

    def streams(self) -> None:
        reply = self._reply("`stream`", {"stream": True})
        _require(reply.streamed, "the reply came as one JSON object")

    def replies_whole(self) -> None:
        _require(not self._reply("no `stream`", {}).streamed, "the reply came as a stream")

    def message_forms(self) -> None:
        if "text-parts" in self._asked.forms:
            parts = [synthetic.with_images(_HELLO, [])]
            self._reply("a list of parts as its content", {"messages": parts})
        if "assistant-last" in self._asked.forms:
            turns = [{"role": "user", "content": _HELLO}, {"role": "assistant", "content": "Well,"}]
            self._reply("the assistant's turn last", {"messages": turns})

    def _tools(self, choice: object = "auto") -> Json:
        given = {k: v for k, v in self._asked.settings.items() if k == "parallel_tool_calls"}
        return {"tools": synthetic.tools(self._asked), "tool_choice": choice} | given

    def _choices_of_tool(self) -> dict[str, object]:
        named = {"type": "function", "function": {"name": TOOL}}
        return {k: named if k == "named" else k for k in self._asked.kinds("tool-choice-")}

    def tools(self) -> None:
        choices = self._choices_of_tool()
        # A call that is forced may be cut off, and an engine may drop tools that are forbidden.
        if "auto" in choices:
            (one, *_) = self._reply("tools", self._tools(), _WEATHER, self.room).each
            calls = [text for text in _CALL_AS_TEXT.findall(one.answer) if _is_json(text)]
            is_unread = not one.calls_a_tool and any(
                json.loads(c).get("name") == TOOL for c in calls
            )
            _require(not is_unread, "the model called a tool, and the server gave that as text")
            if not one.calls_a_tool:
                self._reads("tools", {}, self._tools())
        tools = self._tools("auto" if "auto" in choices else "none")
        short, long = (synthetic.tool_turns("Rain. " * count) for count in (1, 20))
        self._reads("a tool's result", tools | {"messages": short}, tools | {"messages": long})

    def tool_choice(self) -> None:
        for kind, choice in self._choices_of_tool().items():
            what, is_forced = f"a `tool_choice` that is {kind}", kind != "none"
            if kind != "auto":
                # A model that is left to itself would do the opposite.
                text = _HELLO if is_forced else _WEATHER
                (one, *_) = self._reply(what, self._tools(choice), text, self.room).each
                is_obeyed = one.calls_a_tool == is_forced or (is_forced and one.finish == "length")
                _require(is_obeyed, f"{what} gave {'no' if is_forced else 'a'} call")

    def images(self) -> None:
        def message(urls: list[str]) -> Json:
            return {"messages": [synthetic.with_images(_HELLO, urls)]}

        asked = self._asked
        for kind in asked.image_formats:
            image = synthetic.image(kind, asked.image_bytes if len(asked.image_formats) == 1 else 0)
            self._reads(f"a {kind.upper()} image", message([]), message([image]))
        if asked.images > 1:
            images = [synthetic.image(asked.image_formats[0])] * asked.images
            self._reads(f"the last of {asked.images} images", message(images[1:]), message(images))

    def choices(self) -> None:
        asked = self._asked
        wanted, fields = (
            asked.choices * asked.prompts,
            synthetic.several(asked, [_HELLO] * asked.prompts),
        )
        given = len(self._reply(f"{wanted} answers", fields).each)
        _require(given == wanted, f"it gave {given} choices, where {wanted} were asked for")

    def logprobs(self) -> None:
        top = self._asked.top_logprobs
        fields: Json = {"logprobs": True} | ({"top_logprobs": top} if top else {})
        fields = fields if self._asked.route == CHAT else {"logprobs": top}
        (one, *_) = self._reply("`logprobs`", fields, limit=self.room).each
        if one.answer:
            _require(one.logprobs, "the answer has no logprobs")
            _require(not top or any(one.likeliest), "the answer has no top logprobs")

    def response_format(self) -> None:
        for kind in self._asked.kinds("response-format-"):
            schema = {kind: {"name": "city", "schema": CITY}} if kind == "json_schema" else {}
            # OpenAI wants the word. A model that is left to itself would write a sentence.
            text = "Say in one sentence who invented JSON."
            fields = {"response_format": {"type": kind} | schema}
            (one, *_) = self._reply(f"a {kind} format", fields, text, self.room).each
            is_json = _is_json(one.answer.strip().removeprefix("```json").strip("`"))
            _require(
                one.finish != "stop" or is_json, f"with a {kind} format, the answer is no JSON"
            )

    def token_ids(self) -> None:
        ids = synthetic.ids_for(Filler("ids").text(80))
        usage = self._reply("token ids", {"prompt": [ids]}).usage
        read = usage["input_tokens"] if usage else 0
        # It may put a token of its own first.
        if read > len(ids) + 1:
            self._blame_its_count(f"it read {len(ids)} token ids as {read} tokens")

    def log_likelihoods(self) -> None:
        made, asked = Filler("echo"), self._asked
        for size in (40, 100):
            texts = [made.text(size + 4 * number) for number in range(asked.prompts)]
            reply = self._reply_to("`echo`", synthetic.log_likelihood(self.protocol, texts))
            _require(len(reply.each) == len(texts), "it gave no choice for each prompt")
            for text, one in zip(texts, reply.each, strict=True):
                if "token-ids" in asked.forms:
                    _require_aligned(one, len(synthetic.ids_for(text)))
                elif reply.usage and len(texts) == 1:
                    _require_aligned(one, reply.usage["input_tokens"])
                else:
                    _require_aligned(one, max(len(text.split()), len(one.logprobs) - 1))


def _require_aligned(one: Choice, tokens: int) -> None:
    """lm-eval counts from the prompt's start, and drops the last entry as the generated token's."""
    seen = f"for {tokens} prompt tokens and one more, it gave"
    _require(len(one.logprobs) == tokens + 1, f"{seen} {len(one.logprobs)} logprobs")
    has_tops = len(one.likeliest) == tokens + 1 and all(one.likeliest[1:])
    _require(has_tops, f"{seen} no `top_logprobs` for each")
    pairs = list(zip(one.logprobs, one.likeliest, strict=True))[1:]
    _require(any(own for own, _ in pairs[:-1]), "every logprob of the prompt is 0")
    is_among = all((own or 0) <= max(top) + 0.01 for own, top in pairs)
    _require(is_among, "a token is likelier than the likeliest in its place, so they are shifted")


class Feature(NamedTuple):
    is_needed: Callable[[RelayedNeeds], object]
    attempt: Callable[[Prober], None]
    rule: str
    hint: str


_TOOL_FLAGS = (
    "Start vLLM with --enable-auto-tool-choice and the model's --tool-call-parser, or llama.cpp "
    "with --jinja. The model's chat template must have a place for tools."
)
FEATURES = {
    "streams-events": Feature(
        lambda asked: "streamed" in asked.forms,
        Prober.streams,
        "the reply is a stream of server-sent events",
        'The task asks for streams, so the server must honour "stream": true.',
    ),
    "replies-whole": Feature(
        lambda asked: not asked.only_streams,
        Prober.replies_whole,
        "a request that asks for no stream gets one JSON object",
        'The server must stream only for "stream": true.',
    ),
    "takes-message-forms": Feature(
        lambda asked: {"text-parts", "assistant-last"} & {*asked.forms},
        Prober.message_forms,
        "it answers content in parts, and a conversation that the assistant ends, as the pool has",
        "Use a server and a chat template that take such messages.",
    ),
    "takes-tools": Feature(
        lambda asked: "tools" in asked.forms,
        Prober.tools,
        "it answers with tools and their results, calls one or reports more prompt tokens for "
        "them, reports more for a result, and leaves no well-formed call as text",
        _TOOL_FLAGS,
    ),
    "obeys-tool-choice": Feature(
        lambda asked: {*asked.kinds("tool-choice-")} - {"auto"},
        Prober.tool_choice,
        "a `tool_choice` that forces a call gets one, and one that forbids it gets none",
        f"The server must enforce `tool_choice`. {_TOOL_FLAGS}",
    ),
    "takes-images": Feature(
        lambda asked: asked.image_formats,
        Prober.images,
        "it answers with images of the pool's formats and number, and reports more prompt tokens",
        "Serve a model that sees images: llama.cpp needs its --mmproj, and vLLM may need a higher "
        "--limit-mm-per-prompt.",
    ),
    "gives-choices": Feature(
        lambda asked: asked.choices * asked.prompts > 1,
        Prober.choices,
        "it gives `n` choices for each prompt",
        "The server must honour `n` and a list of prompts, as vLLM does.",
    ),
    "gives-logprobs": Feature(
        lambda asked: asked.top_logprobs is not None,
        Prober.logprobs,
        "an answer has logprobs, and top logprobs if they are asked for",
        "The server must honour `logprobs`. vLLM gives as many as its --max-logprobs.",
    ),
    "obeys-response-format": Feature(
        lambda asked: asked.kinds("response-format-"),
        Prober.response_format,
        "with a `response_format`, an answer that ends by itself is JSON",
        "The server must enforce `response_format`, as vLLM does.",
    ),
    "takes-token-ids": Feature(
        lambda asked: "token-ids" in asked.forms,
        Prober.token_ids,
        "it answers a prompt of token ids, and reads each as one token",
        "The server must take token ids as a `prompt`, as vLLM does.",
    ),
    "gives-log-likelihoods": Feature(
        lambda asked: asked.log_likelihood_share,
        Prober.log_likelihoods,
        "with `echo`, each token of a prompt and the one after it has its logprob and top logprobs",
        "The server must honour `echo` with `logprobs`, or the score would be that of chance. "
        "vLLM does, and llama.cpp does not.",
    ),
}
