"""HTTP to a provider: timeouts, retries where they are safe, and replies free of credentials."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar
from urllib.parse import quote, urlsplit

import httpx
from pydantic import BaseModel, ConfigDict, ValidationError
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt

from sealrun.manifests.errors import ProviderFailed, ProviderRefused
from sealrun.manifests.inputs.settings import ProviderSettings
from sealrun.runners.providers.credentials import Scrubber, read_credentials
from sealrun.runners.providers.pacing import pace_for

TRIES = 4
LONGEST_RETRY_AFTER_S = 65
MOST_PAGES = 200
LONGEST_QUOTE = 160
_TIMEOUT = httpx.Timeout(30, connect=10)

Params = Mapping[str, str | int]


class Answer(BaseModel):
    """A provider's response model. Providers may add fields and statuses at any time."""

    model_config = ConfigDict(extra="ignore", frozen=True, allow_inf_nan=False)


AnswerT = TypeVar("AnswerT", bound=Answer)


@dataclass(frozen=True)
class ApiResponse:
    """`body` is the JSON, or else the text. `code` and `message` are the provider's own error."""

    request: str
    status: int
    body: Any
    headers: httpx.Headers
    code: str = ""
    message: str = ""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def not_found(self) -> bool:
        """A gateway's error page must not be read as the API's own answer."""
        return self.status == 404 and isinstance(self.body, dict)

    def __str__(self) -> str:
        said = shorten(f"{self.code} {self.message}")
        return f"{self.request} answered {self.status}" + (f" ({said})" if said else "")


class _TryAgain(Exception):
    def __init__(self, failure: ProviderFailed, after_s: float = 0) -> None:
        self.failure = failure
        self.after_s = after_s


def shorten(text: str, limit: int = LONGEST_QUOTE) -> str:
    """A provider's text as one short, printable line."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return line if len(line) <= limit else line[: limit - 3] + "..."


def segment(value: str) -> str:
    """An id as exactly one segment of a path."""
    if not value.strip("."):
        raise ProviderFailed(f"{value!r} is not an id")
    return quote(value, safe="")


class ProviderApi(ABC):
    """One provider's API. A subclass says how to log in and where its errors keep their code."""

    name: ClassVar[str]

    def __init__(self, settings: ProviderSettings, *variables: str) -> None:
        self.settings = settings
        self.credentials = read_credentials(self.name, *variables)
        self._variables = " and ".join(variables)
        self._scrubber = Scrubber(self.credentials)
        self._pace = pace_for(settings.api_url, settings.requests_per_minute)
        on_loopback = urlsplit(settings.api_url).hostname in ("127.0.0.1", "localhost", "::1")
        self._client = httpx.Client(
            base_url=settings.api_url,
            headers={"User-Agent": "sealrun", "Accept": "application/json"},
            timeout=_TIMEOUT,
            trust_env=not on_loopback,
        )

    @abstractmethod
    def authorization(self) -> dict[str, str]:
        """The authentication headers."""

    @abstractmethod
    def _error_in(self, body: dict[str, Any]) -> tuple[object, object]:
        """The error code and message in a response body."""

    def close(self) -> None:
        self._client.close()

    def post_once(self, path: str, headers: Mapping[str, str], json: object) -> ApiResponse:
        return self._read(f"POST {path}", self._exchange("POST", path, headers, json, None))

    def ask(
        self, method: str, path: str, json: object = None, params: Params | None = None
    ) -> ApiResponse:
        """Send an idempotent request, and retry it until the API itself answers."""
        headers = self.authorization()
        response = self._persist(method, path, headers, json, params)
        reply = self._read(f"{method} {path}", response)
        if reply.status == 401:
            raise self.failure(reply)
        return reply

    def get(self, model: type[AnswerT], path: str) -> AnswerT:
        return self.parse(model, self.ask("GET", path))

    def get_if_found(self, model: type[AnswerT], path: str) -> AnswerT | None:
        reply = self.ask("GET", path)
        return None if reply.not_found else self.parse(model, reply)

    def get_list(
        self, model: type[AnswerT], path: str, params: Params | None = None
    ) -> list[AnswerT]:
        return self.parse_list(model, self.ask("GET", path, params=params))

    def get_catalogue(self, model: type[AnswerT], path: str, params: Params) -> list[AnswerT]:
        """Skips rows that do not parse. That is safe for offers, but not for owned resources."""
        reply = self.ask("GET", path, params=params)
        readable = []
        for row in self._rows(reply):
            with suppress(ValidationError):
                readable.append(model.model_validate(row))
        return readable or self.parse_list(model, reply)

    def parse(self, model: type[AnswerT], reply: ApiResponse) -> AnswerT:
        if not reply.ok:
            raise self.failure(reply)
        return self._validate(model, reply.body, reply.request)

    def parse_list(self, model: type[AnswerT], reply: ApiResponse) -> list[AnswerT]:
        return [self._validate(model, row, reply.request) for row in self._rows(reply)]

    def failure(self, reply: ApiResponse) -> ProviderFailed:
        if reply.status == 401:
            return self.rejected_credentials(reply)
        if reply.status == 403 and isinstance(reply.body, dict):
            hint = f"Check that the credentials in {self._variables} have the right to do this."
            return ProviderRefused(str(reply), place=self.name, hint=hint)
        return self.unsettled(str(reply))

    def rejected_credentials(self, reply: ApiResponse) -> ProviderRefused:
        return ProviderRefused(
            f"the credentials were rejected: {reply}",
            place=self.name,
            hint=f"Check {self._variables} against {self.name}'s console.",
        )

    def unsettled(self, cause: str) -> ProviderFailed:
        hint = f"Check the network and {self.name}'s status, then try again."
        return ProviderFailed(cause, place=self.name, hint=hint)

    def _rows(self, reply: ApiResponse) -> list[Any]:
        if not reply.ok:
            raise self.failure(reply)
        if not isinstance(reply.body, list):
            raise self.unsettled(f"{reply.request} answered with something that is not a list")
        return reply.body

    def _validate(self, model: type[AnswerT], value: object, request: str) -> AnswerT:
        try:
            return model.model_validate(value)
        except ValidationError as error:
            field = shorten(".".join(map(str, error.errors()[0]["loc"]))) or "object"
        # Raised out here, because the validation error quotes the reply.
        raise self.unsettled(f"{request} answered without a readable {field}")

    def _exchange(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str],
        json: object,
        params: Params | None,
    ) -> httpx.Response:
        # The rate limit is per route, whatever id is in the path.
        self._pace.await_turn(f"{method} {re.sub(r'/[^/]*[0-9][^/]*', '/id', path)}")
        try:
            response = self._client.request(method, path, headers=headers, json=json, params=params)
            if response.status_code == 429 and _retry_after_s(response) <= LONGEST_RETRY_AFTER_S:
                self._pace.pause(_retry_after_s(response))
            return response
        except httpx.HTTPError as error:
            kind = type(error).__name__
        # Raised out here, because httpx's error holds the request and its headers.
        raise self.unsettled(f"{method} {path} got no answer ({kind})")

    def _persist(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str],
        json: object = None,
        params: Params | None = None,
        also_on: int | None = None,
    ) -> httpx.Response:
        def attempt() -> httpx.Response:
            try:
                response = self._exchange(method, path, headers, json, params)
            except ProviderFailed as failure:
                raise _TryAgain(failure) from None
            if response.status_code < 500 and response.status_code not in (408, 429, also_on):
                return response
            busy = self.unsettled(str(self._read(f"{method} {path}", response)))
            after_s = _retry_after_s(response)
            raise busy if after_s > LONGEST_RETRY_AFTER_S else _TryAgain(busy, after_s)

        retrying = Retrying(
            retry=retry_if_exception_type(_TryAgain),
            stop=stop_after_attempt(TRIES),
            wait=self._pause_s,
            sleep=time.sleep,
            reraise=True,
        )
        try:
            return retrying(attempt)
        except _TryAgain as last:
            raise last.failure from None

    def _pause_s(self, state: RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        asked_for = error.after_s if isinstance(error, _TryAgain) else 0
        return max(asked_for, self.settings.poll * 2.0 ** (state.attempt_number - 3))

    def _read(self, request: str, response: httpx.Response) -> ApiResponse:
        try:
            body = self._scrubber.data(response.json())
        except (ValueError, RecursionError):
            body = self._scrubber.data(response.text)
        said = self._error_in(body) if isinstance(body, dict) else (None, None)
        code, message = (self._scrubber.message(str(part or "")) for part in said)
        return ApiResponse(request, response.status_code, body, response.headers, code, message)


def _retry_after_s(response: httpx.Response) -> float:
    header = response.headers.get("Retry-After", "")
    return float(header) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header) else 0
