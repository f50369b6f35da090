"""A chat server that batches: slot_server.py SLOTS SECONDS_PER_TOKEN [whole] [uneven] [core=N]
[port=N].

It writes as many tokens as the prompt names, one to an event, for up to SLOTS requests at once.
The rest wait in line. Its clock is a schedule, so a late wake-up delays no later token or request,
and its plateau is exactly SLOTS / SECONDS_PER_TOKEN. With `whole` it never streams. If the prompt
names no number it writes 8 tokens, or with `uneven` 8 on average.
GET /account says what it did since the last such call.
"""

import asyncio
import json
import os
import random
import re
import sys
import time
from collections import deque

SLOTS, TOKEN_S = int(sys.argv[1]), float(sys.argv[2])
HABITS = dict(argument.partition("=")[::2] for argument in sys.argv[3:])
PORT = int(HABITS.get("port", 8000))
USUAL_TOKENS, WORD = 8, "word "
LENGTH, WANTED = re.compile(rb"ength: (\d+)", re.I), re.compile(rb"Write (\d+) words")
STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
WHOLE = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"


def completion(kind, choices, **rest):
    head = {"id": "chatcmpl-" + "0" * 32, "object": kind, "created": 1790000000, "model": "bench"}
    return json.dumps(head | {"choices": choices} | rest, separators=(",", ":")).encode()


def chunk(data):
    return b"%x\r\ndata: %b\n\n\r\n" % (len(data) + 8, data)


def event(delta, finish=None, **rest):
    """Of about 220 bytes, like vLLM's."""
    choices = [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}]
    return chunk(completion("chat.completion.chunk", choices, **rest))


def whole(body):
    return WHOLE % (len(body), body)


ROLE, TOKEN = STREAM + event({"role": "assistant", "content": ""}), event({"content": WORD})
loop, line, working, account = asyncio.new_event_loop(), deque(), set(), {}


class Reply:
    def __init__(self, transport, body):
        asked, wanted = json.loads(body), WANTED.search(body)
        self.transport, self.arrived = transport, time.monotonic()
        self.streams = asked.get("stream") and "whole" not in HABITS
        usual = random.randrange(1, 2 * USUAL_TOKENS) if "uneven" in HABITS else USUAL_TOKENS
        tokens = int(wanted[1]) if wanted else usual
        self.left = min(tokens, asked.get("max_tokens") or tokens)
        finish, read = "length" if self.left < tokens else "stop", len(body) // 4
        usage = {"prompt_tokens": read, "completion_tokens": self.left}
        usage["total_tokens"] = read + self.left
        if self.streams:
            self.end = TOKEN + event({}, finish, usage=usage) + chunk(b"[DONE]") + b"0\r\n\r\n"
        else:
            message = {"role": "assistant", "content": WORD * self.left}
            choices = [{"index": 0, "message": message, "finish_reason": finish}]
            self.end = whole(completion("chat.completion", choices, usage=usage))
        account.setdefault("first", self.arrived)

    def begin(self, at):
        working.add(self)
        self.due = max(at, self.arrived)
        if self.streams:
            self.transport.write(ROLE)
        self.wait(1 if self.streams else self.left)

    def wait(self, tokens):
        self.left -= tokens
        self.due += tokens * TOKEN_S
        loop.call_at(self.due, self.write)

    def write(self):
        if not self.transport.is_closing():
            self.transport.write(TOKEN if self.left else self.end)
            if self.left:
                self.wait(1)
                return
            account.update(last=time.monotonic(), answered=account.get("answered", 0) + 1)
        working.remove(self)
        if line:
            line.popleft().begin(self.due)


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.data = transport, b""

    def data_received(self, data):
        self.data += data
        head, blank, body = self.data.partition(b"\r\n\r\n")
        if not blank or len(body) < int((LENGTH.search(head) or [0, 0])[1]):
            return
        self.data = b""
        if head.startswith(b"GET"):
            self.transport.write(whole(json.dumps(account).encode()))
            account.clear()
        elif len(working) < SLOTS:
            Reply(self.transport, body).begin(0)
        else:
            line.append(Reply(self.transport, body))


if "core" in HABITS:
    os.sched_setaffinity(0, {int(HABITS["core"])})
loop.run_until_complete(loop.create_server(Connection, "127.0.0.1", PORT, backlog=4096))
loop.run_forever()
