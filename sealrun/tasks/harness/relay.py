"""The one address that a harness sees. Each request becomes a query, and waits for its reply."""

import asyncio
import json
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import unquote

from aiohttp import web

from sealrun.manifests.evidence.results import Party
from sealrun.manifests.inputs.item_format import LARGEST_REQUEST
from sealrun.manifests.io.digests import sha256
from sealrun.orchestrator.contracts.recording import Query, Recording, Served
from sealrun.protocols.openai.relayed import CHAT, COMPLETIONS, Relayed
from sealrun.tasks.harness.inside.messages import (
    ITEM_HEADER,
    OUTPUT_HEADER,
    REPEAT_HEADER,
    TOKENS_HEADER,
)

_ROUTES: dict[str, tuple[Party, str]] = {
    CHAT: ("system", CHAT),
    COMPLETIONS: ("system", COMPLETIONS),
    f"/judge{CHAT}": ("judge", CHAT),
}
# OpenAI's client obeys it. Another try would get the same reply.
_FINAL = {"x-should-retry": "false"}


def _key(about: list[str], body: Mapping[str, Any]) -> str:
    """In the body's own order: that of a tool's parameters is part of the prompt."""
    return sha256(json.dumps([about, body]).encode())[:32]


def _without_tool_output(body: dict[str, Any]) -> dict[str, Any]:
    """What a model's code prints may hold a time or a process id."""
    messages = body.get("messages") or ()
    kept = [m for m in messages if not (isinstance(m, dict) and m.get("role") == "tool")]
    return body if len(kept) == len(messages) else body | {"messages": kept}


def _without_quotes(party: Party, body: dict[str, Any]) -> dict[str, Any]:
    """A task may quote such output anywhere to the judge, and in its answers to the system."""
    kept, may_quote = [], party == "judge"
    for message in body.get("messages") or ():
        is_reply = message["role"] == "assistant"
        kept.append(message["role"] if may_quote and not is_reply else message)
        may_quote |= is_reply
    return body | {"messages": kept}


def _without_tokens(body: dict[str, Any], tokens: list[str]) -> dict[str, Any]:
    """Each grading prompt has a new one, so that an answer cannot forge the prompt's markers."""
    text = json.dumps(body)
    for token in tokens:
        text = text.replace(token, r"\u0000")
    return dict(json.loads(text))


def query_of(party: Party, route: str, headers: Mapping[str, str], body: dict[str, Any]) -> Query:
    item = unquote(headers.get(ITEM_HEADER, ""))
    about = [party, route, item, headers.get(REPEAT_HEADER, "")]
    tokens = headers.get(TOKENS_HEADER, "").split() if party == "judge" else []
    steady = _without_tokens(body, tokens) if tokens else body
    key = _key(about, steady)
    # Without an id, it might be another item's.
    loose = _without_tool_output(steady) if item else steady
    if OUTPUT_HEADER in headers:
        loose = _without_quotes(party, loose)
    loose_key = key if loose is steady else _key(about, loose)
    return Query(party, item, key, loose_key, Relayed(route, body))


def _error(status: int, message: str) -> web.Response:
    error = {"error": {"message": f"sealrun: {message}", "type": "sealrun"}}
    return web.json_response(error, status=status, headers=_FINAL)


def _response(served: Served, *, streams: bool) -> web.Response:
    if served.status is None:
        return _error(502, f"the system gave no reply: {served.body.decode(errors='replace')}")
    if served.status == 200 and not served.is_answer:
        # Half a stream, or a body without a choice, might pass for an answer.
        return _error(502, "the system's reply is not valid")
    is_events = streams and served.is_answer and not served.body.lstrip().startswith(b"{")
    kind = "text/event-stream" if is_events else "application/json"
    return web.Response(status=served.status, body=served.body, content_type=kind, headers=_FINAL)


async def _handle(
    recording: Recording, on_reply: Callable[[bytes], None], request: web.BaseRequest
) -> web.Response:
    if request.method != "POST" or request.path not in _ROUTES:
        return _error(404, f"only POST {CHAT} and {COMPLETIONS} are relayed, not {request.path}")
    try:
        body = json.loads(await request.clone(client_max_size=LARGEST_REQUEST).read())
        query = query_of(*_ROUTES[request.path], request.headers, dict(body))
    except web.HTTPRequestEntityTooLarge:
        return _error(413, f"a request may have at most {LARGEST_REQUEST >> 20} MiB")
    except (ValueError, TypeError):
        return _error(400, "the request is not a JSON object")
    reply = recording.reply_to(query)
    try:
        served = await asyncio.wrap_future(reply)
    except asyncio.CancelledError:
        recording.give_back(query, reply)
        raise
    on_reply(served.body)
    return _response(served, streams=bool(body.get("stream")))


@contextmanager
def relay(
    listener: socket.socket,
    recording: Recording,
    on_reply: Callable[[bytes], None] = lambda _: None,
) -> Iterator[None]:
    """Serves in a thread of its own. The listener is on the loopback of the harness's sandbox."""
    loop, done = asyncio.new_event_loop(), asyncio.Event()

    async def serve() -> None:
        handler = partial(_handle, recording, on_reply)
        server = web.Server(handler, handler_cancellation=True, access_log=None)
        with_port = await loop.create_server(server, sock=listener, backlog=4096)
        await done.wait()
        with_port.close()
        await server.shutdown(0.01)

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(serve())

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(done.set)
        thread.join()
