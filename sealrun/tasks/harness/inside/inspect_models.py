"""Who gets each request of an Inspect task: the system, the judge, or no one.

Inspect's hooks can neither stop nor redirect a request, so `get_model` and `Model.generate` are
wrapped. Both models are its own `openai-api` provider, and write what that writes.
"""

import re
import secrets
import sys
import time
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from inspect import unwrap
from traceback import format_stack, walk_stack
from types import CodeType
from typing import Any
from urllib.parse import quote

import anyio
from inspect_ai._sentinel._scope import current_origin
from inspect_ai.log._samples import sample_active
from inspect_ai.model import GenerateConfig, Model, get_model, model_roles
from inspect_ai.scorer import _scorer

from .failures import place
from .messages import (
    ITEM_HEADER,
    JUDGE_URL,
    OUTPUT_HEADER,
    REPEAT_HEADER,
    SYSTEM_URL,
    TOKENS_HEADER,
    Job,
    Refused,
)
from .seeding import Scope

GRADER = "grader"
# A role of such a name may be shown the gold, even by a solver or a tool.
_GRADES = re.compile("grade|grading|judg|scor", re.IGNORECASE)
_SYSTEM, _JUDGE = "openai-api/sealed/model", "openai-api/judge/model"
_YEAR_S = 365 * 86400
# A sample that is cancelled for another's sake gives up a request sooner than any timeout would.
_SHORTEST_TIMEOUT_S = 0.5
_MOST_REQUESTS = 1000
_JUDGE_HINT = "Name a hosted row as its judge, with --judge ROW."
# Nothing may hide or hold back a request, and a wait at the relay is not the model's.
_FORCED = {
    "adaptive_connections": False,
    "attempt_timeout": None,
    "batch": None,
    "cache": None,
    "stream_idle_timeout": None,
    "timeout": None,
}
_headers = ContextVar[dict[str, str] | None]("headers", default=None)
_scorers = set[CodeType | None]()


@dataclass(eq=False)
class _Sample(Scope):
    item: str = ""
    epoch: int = 0
    has_limit: bool = False
    has_output: bool = False
    requests: int = 0
    # Random ones, such as that of each grading prompt.
    tokens: list[str] = field(default_factory=list)
    # One request at a time, so that equal ones get their replies in the same order in a replay.
    turn: Any = field(default_factory=lambda: anyio.Lock(fast_acquire=True))


def current_sample() -> _Sample | None:
    if (active := sample_active()) is None:
        return None
    if "sealrun" not in vars(active):
        item, limit = str(active.sample.id), active.message_limit or active.token_limit
        active.sealrun = _Sample(
            f"{item}/{active.epoch}", item=item, epoch=active.epoch, has_limit=bool(limit)
        )
    sample: _Sample = active.sealrun
    return sample


def _is_scoring() -> bool:
    """Inspect does not mark a scorer that a solver calls itself, or within another mark."""
    return current_origin() == "scorer" or any(
        frame.f_globals.get("__name__", "").startswith("inspect_ai.scorer.")
        or frame.f_code in _scorers
        for frame, _ in walk_stack(sys._getframe())
    )


def _note_scorers() -> None:
    tag = _scorer.registry_tag

    def noted(maker: Any, made: Any, /, *args: Any, **options: Any) -> None:
        _scorers.add(getattr(unwrap(made), "__code__", None))
        tag(maker, made, *args, **options)

    _scorer.registry_tag = noted


def _relayed(name: str, url: str) -> Model:
    async def stay_open() -> None:
        """Many models share the client, and a task may close any of them."""

    model = get_model(name, base_url=url, api_key="none", client_timeout=_YEAR_S)
    model.api.aclose = stay_open
    # Another try would get the same reply.
    model.api.should_retry = lambda error: False
    return model


class Models:
    def __init__(self, job: Job) -> None:
        self._job = job
        # The first. It stands even if the task catches it.
        self.refusal: Refused | None = None
        # This counts only if nothing else has gone wrong, since an error cancels all that waits.
        self.gave_up: Refused | None = None
        self.told: set[str] = set()
        self.has_lifted_time_limit = False
        self.system, self._judge = _relayed(_SYSTEM, SYSTEM_URL), _relayed(_JUDGE, JUDGE_URL)
        self.roles = {GRADER: self._judge} if job.has_judge else None
        self._get_model = get_model
        self._wrap()
        _note_scorers()

    def _wrap(self) -> None:
        generate, resolve, token_hex = Model.generate, Model._resolve_config, secrets.token_hex
        provider = self.system.api.generate

        async def directly(*args: Any, **options: Any) -> Any:
            if _headers.get() is None:
                self._route(self.system)
            return await provider(*args, **options)

        async def routed(
            model: Model,
            input: Any,  # noqa: A002
            tools: Any = (),
            tool_choice: Any = None,
            config: Any = None,
            cache: Any = None,
            **more: Any,
        ) -> Any:
            sample, model = self._asker(), self._route(model)
            is_nested = _headers.get() is not None
            reset = _headers.set(_headers_of(sample, input))
            sample.has_waited, began = True, float("inf")
            sample.has_output |= bool(tools)
            try:
                async with nullcontext() if is_nested else sample.turn:
                    began = time.monotonic()
                    config = config or GenerateConfig()
                    return await generate(model, input, tools, tool_choice, config, False, **more)
            except anyio.get_cancelled_exc_class():
                if time.monotonic() - began > _SHORTEST_TIMEOUT_S:
                    cause = "the task gave up on a request, but a wait here is not the model's"
                    self.gave_up = Refused(cause, "Remove its own timeout around the request.")
                raise
            finally:
                _headers.reset(reset)

        def forced(model: Model, config: Any) -> Any:
            ours = {"max_connections": self._job.at_once, "extra_headers": _headers.get()}
            return resolve(model, config).model_copy(update=_FORCED | ours)

        def noted(nbytes: int | None = None) -> str:
            token = token_hex(nbytes)
            # A shorter one might be in the text by chance.
            if len(token) >= 8 and (sample := current_sample()):
                sample.tokens.append(token)
            return token

        Model.generate, Model._resolve_config, secrets.token_hex = routed, forced, noted
        self.system.api.generate = directly
        for name, module in list(sys.modules.items()):
            if name.startswith("inspect_") and vars(module).get("get_model") is self._get_model:
                vars(module)["get_model"] = self._model_for

    def _model_for(
        self,
        model: Any = None,
        *,
        role: str | None = None,
        default: Any = None,
        config: Any = None,
        **_: Any,
    ) -> Model:
        """No other provider is ever made. Each request decides whether the judge stands in."""
        if isinstance(model, Model) or role in model_roles():
            return self._get_model(model, role=role, config=config)
        wanted = model or default
        if wanted == _SYSTEM:
            wanted = Model(self.system.api, config) if config else self.system
        if role is None and not isinstance(wanted, str):
            return wanted or self._get_model()
        stand_in = Model(self._judge.api, config or GenerateConfig())
        stand_in.stands_for = wanted
        if role:
            stand_in._set_role(role)
        return stand_in

    def _refused(self, cause: str, hint: str) -> Refused:
        self.refusal = self.refusal or Refused(cause + place("".join(format_stack())), hint)
        return self.refusal

    def _asker(self) -> _Sample:
        if self.refusal:
            raise Refused(self.refusal.cause, self.refusal.hint)
        if (sample := current_sample()) is None:
            hint = "Ask only in a solver, a tool or a scorer. Put the task's data in its folder."
            raise self._refused("the task asks a model outside any sample", hint)
        sample.requests += 1
        if self.has_lifted_time_limit and not sample.has_limit and sample.requests > _MOST_REQUESTS:
            cause = (
                f"a sample has made {_MOST_REQUESTS:,} requests, and only a time limit would end it"
            )
            raise self._refused(
                cause, "Time limits do not apply here. Give the task a message_limit."
            )
        return sample

    def _route(self, model: Model) -> Model:
        if model.api is self.system.api:
            if _is_scoring():
                cause = "a scorer asks the model under test, which would be sent the gold"
                hint = f'Let the scorer ask get_model(role="{GRADER}"), or name its grader model.'
                raise self._refused(cause, hint if self._job.has_judge else f"{hint} {_JUDGE_HINT}")
            return model
        wanted = getattr(model, "stands_for", None)
        if model.api is not self._judge.api:
            wanted = f"of the class {type(model.api).__name__}"
        elif _GRADES.search(model.role or "") or _is_scoring():
            is_named = isinstance(wanted, str)
            who = f"the model {wanted}" if is_named else f"the role {model.role}"
            if not self._job.has_judge:
                risk = "" if is_named else ": the model under test would be sent the gold"
                raise self._refused(
                    f"the task grades with {who}, and has no judge{risk}", _JUDGE_HINT
                )
            self.told.add(f"The judge answers for {who}.")
            return model
        elif not isinstance(wanted, str):
            return self._route(wanted or self._get_model())
        hint = "Use get_model() for the model under test. Only a scorer may ask another, the judge."
        raise self._refused(
            f"the task asks the model {wanted}, which is not the one under test", hint
        )


def _headers_of(sample: _Sample, messages: Any) -> dict[str, str]:
    headers = {ITEM_HEADER: quote(sample.item), REPEAT_HEADER: str(sample.epoch)}
    if sample.has_output:
        headers[OUTPUT_HEADER] = "1"
    if sample.tokens:
        text = messages if isinstance(messages, str) else " ".join(m.text for m in messages)
        headers[TOKENS_HEADER] = " ".join(token for token in sample.tokens if token in text)
    return headers
