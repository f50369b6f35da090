"""lm-eval's own API models, with many requests open at once, each of them marked with its sample.

Each request takes lm-eval's serial path, in a thread of its own. Its concurrent path would leave
the tokenizer's end of text out of `stop`, and knows no sample.
"""

import json
import math
import random
import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from copy import deepcopy
from http.client import HTTPConnection
from typing import Any
from urllib.parse import quote, urlsplit

from lm_eval.models.openai_completions import LocalChatCompletion, LocalCompletionsAPI

from .messages import ITEM_HEADER, REPEAT_HEADER, SYSTEM_URL, Refused
from .network import asking

# By default lm-eval drops the start of a prompt of over 2,047 tokens, whatever the model can read.
NO_CUT = 1_000_000_000
_TOO_LONG = (
    "If the prompt is too long, serve a longer context. "
    "A prompt is cut only in a pool that was sealed with the argument max_length."
)


def sample_id(task: str, doc_id: int) -> str:
    return f"{task}/{doc_id}"


def _secret_order(requests: list[Any]) -> list[int]:
    """lm-eval's default seed is public, so a document's place would tell how its choices lie.

    What shares a prefix stays together, for the server's cache.
    """
    ranks = defaultdict[tuple[str, int], float](random.Random().random)
    keys = [(one.task_name, ranks[one.task_name, one.doc_id]) for one in requests]
    return sorted(range(len(requests)), key=keys.__getitem__)


def _has_echo(choice: dict[str, Any], prompt: list[int]) -> bool:
    """lm-eval sums a slice of these, and an empty slice would pass for certainty."""
    given = choice.get("logprobs") or {}
    numbers, tops = given.get("token_logprobs") or [], given.get("top_logprobs") or []
    return len(numbers) == len(tops) == len(prompt) + 1 and all(
        isinstance(number, int | float) and not math.isnan(number) for number in numbers[1:-1]
    )


def _lack(body: dict[str, Any], reply: Any) -> str:
    """lm-eval would score some of these as an empty answer."""
    choices = reply.get("choices") if isinstance(reply, dict) else None
    if not (choices and isinstance(choices, list) and isinstance(choices[0], dict)):
        return "a choice"
    if "index" not in choices[0]:
        return "its choice's index"
    if body.get("echo") and not _has_echo(choices[0], body["prompt"][0]):
        return "a log-probability for each token of the prompt, and for one more"
    if "messages" in body and not isinstance(choices[0].get("message"), dict):
        return "a message"
    return ""


class _Relayed(LocalCompletionsAPI):
    route: str

    def __init__(self, at_once: int, **settings: Any) -> None:
        # Another try would get the same reply.
        super().__init__(
            model="sealed", base_url=SYSTEM_URL + self.route, max_retries=1, **settings
        )
        self._at_once = at_once

    def _each(self, ask: Callable[..., list[Any]], requests: list[Any]) -> list[Any]:
        def one(request: Any, repeat: int) -> Any:
            asking.item = sample_id(request.task_name, request.doc_id)
            asking.repeat = f"{request.idx}.{repeat}"
            return ask([request], disable_tqdm=True)[0]

        threads, seen, replies = ThreadPoolExecutor(self._at_once), Counter[int](), {}
        try:
            for place in _secret_order(requests):
                seen[id(request := requests[place])] += 1
                replies[place] = threads.submit(one, request, seen[id(request)])
            for reply in as_completed(replies.values()):
                reply.result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
        return [replies[place].result() for place in range(len(requests))]

    def generate_until(self, requests: list[Any]) -> list[Any]:
        return self._each(super().generate_until, requests)

    def loglikelihood(self, requests: list[Any]) -> list[Any]:
        return self._each(super().loglikelihood, requests)

    def loglikelihood_rolling(self, requests: list[Any]) -> list[Any]:
        return self._each(super().loglikelihood_rolling, requests)

    def model_call(self, messages: Any, *, generate: bool = True, gen_kwargs: Any = None) -> Any:
        body = self._create_payload(
            self.create_message(messages),
            generate=generate,
            gen_kwargs=deepcopy(gen_kwargs),
            seed=self._seed,
            eos=self.eos_string,
        )
        item, address = asking.item, urlsplit(self.base_url)
        headers = {
            "Content-Type": "application/json",
            ITEM_HEADER: quote(item),
            REPEAT_HEADER: asking.repeat,
        }
        # No timeout: the first requests wait until a machine is rented and has passed its gates.
        connection = HTTPConnection(address.netloc, timeout=None)
        try:
            connection.request("POST", address.path, json.dumps(body).encode(), headers)
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
        finally:
            connection.close()
        if response.status != 200:
            is_uncut = response.status == 400 and self.max_length == NO_CUT - 1
            cause = f"sample {item} got HTTP {response.status}: {text[:500]}"
            raise Refused(cause, _TOO_LONG * is_uncut)
        try:
            reply = json.loads(text)
        except ValueError:
            reply = None
        if lack := _lack(body, reply):
            raise Refused(f"the reply to sample {item} lacks {lack}")
        return reply


class Chat(_Relayed, LocalChatCompletion):
    route = "/chat/completions"

    def __init__(self, at_once: int, **settings: Any) -> None:
        super().__init__(at_once, tokenizer_backend=None, **settings)


class Completions(_Relayed):
    route = "/completions"

    def __init__(self, at_once: int, tokenizer: Any, **settings: Any) -> None:
        super().__init__(at_once, tokenizer_backend=None, **{"max_length": NO_CUT, **settings})
        self.tokenizer, self.tokenizer_backend = tokenizer, "huggingface"
        self.tokenized_requests, self._encoding = True, threading.Lock()

    def tok_encode(self, *args: Any, **settings: Any) -> Any:
        # A tokenizer of transformers changes its own settings as it is called.
        with self._encoding:
            return super().tok_encode(*args, **settings)
