"""A server that answers as llama.cpp and vLLM do, with habits as `name` or `name=value`.

It answers from /code/answers.json, by the last message or the prompt. Otherwise it says what
follows `say:`, and a cue such as `!endless` gets that treatment. Given tools, it calls one after
`call:NAME {arguments}` or when forced, and repeats a tool's result.

`refuses=a,b` answers those of FEATURES with an error, and `ignores=a,b` acts as if they had not
been asked for. `token_s` is the time for each word of a reply that is not streamed.
"""

import json
import re
import sys
import time
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
# With vLLM's status and words, where it has any. A model's `calls` are only ever ignored: it
# then writes them as text, as when no parser reads them.
FEATURES = {
    "chat": (400, "you must provide a chat template if the tokenizer does not define one"),
    "completions": (404, "Not Found"),
    "stream": (400, "streaming is not supported"),
    "tools": (400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser'),
    "tool_choice": (400, "tool_choice must be auto or none"),
    "tool_results": (400, "Only user and assistant roles are supported!"),
    "images": (400, "base is not a multimodal model"),
    "n": (400, "Only one completion choice is allowed"),
    "logprobs": (400, "logprobs are not supported"),
    "response_format": (400, "response_format is not supported"),
    "echo": (400, "Only no echo is supported"),
    "token_ids": (422, "prompt: invalid type: integer, expected a string"),
}
IMAGE_TOKENS = 85


def event(delta=None, finish=None, **rest):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    return b"data: %b\n\n" % json.dumps({"choices": choices, **rest}).encode()


def parts_of(message):
    content = message.get("content") or ""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def prompts_of(request):
    prompt = request["prompt"]
    return prompt if isinstance(prompt, list) and not isinstance(prompt[0], int) else [prompt]


def split(text):
    return re.findall(r"\S+\s*|\s+", text) if isinstance(text, str) else text


def prompt_tokens(request):
    if "prompt" in request:
        return sum(len(split(prompt)) for prompt in prompts_of(request))
    shown, images = re.subn(r"data:image/[^']*", "", str(request.get("messages")))
    return len(shown + str(request.get("tools", ""))) // 4 + IMAGE_TOKENS * images + 24


def usage_of(request, written, habits):
    usage = {"prompt_tokens": prompt_tokens(request), "completion_tokens": written}
    usage["total_tokens"] = sum(usage.values())
    if "cached" in habits:
        usage["prompt_tokens_details"] = {"cached_tokens": 2}
    return None if "no_usage" in habits else usage


def words_of(request, text, cue, habits):
    """Those that the limit allows, and why they end."""
    words = ["and "] * {"long": 9000, "trickles": 20}.get(cue, 0) + split(text)
    default = int(habits["default"]) if "default" in habits else len(words)
    most = len(words) if "unlimited" in habits else request.get("max_tokens", default)
    return words[:most], "length" if len(words) > most else "stop"


def events(request, text, cue="", habits=()):
    head = {"id": "cmpl-0", "object": "chat.completion.chunk", "created": 0, "model": "base"}
    yield event({"role": "assistant", "content": None}, **head)
    while cue in ("endless", "drips"):
        yield event({"content": "more " * 9000}) if cue == "endless" else b": wait\n\n"
        time.sleep(0.05 if cue == "drips" else 0)
    time.sleep(0.3 if cue == "slow" else 0)
    if cue == "thinks":
        yield event({"reasoning_content": "It may be 99."})
    words, finish = words_of(request, text, cue, habits)
    for word in words:
        time.sleep(0.08 if cue == "trickles" else 0)
        yield event({"content": word}, padding="x" * 120, **head)
    time.sleep(0.3 if cue == "slow" else 0)
    if cue == "malformed":
        yield b'data: {"choices": [{"del\n\n'
    if cue != "unfinished":
        yield event({}, finish, **head)
        yield event(usage=usage_of(request, len(words), habits), **head) + b"data: [DONE]\n\n"


def features_of(path, request):
    messages = request.get("messages", ())
    found = {
        "chat": path == CHAT,
        "completions": path == COMPLETIONS,
        "tool_choice": request.get("tool_choice", "auto") not in ("auto", "none"),
        "tool_results": any(message["role"] == "tool" for message in messages),
        "images": any("image_url" in part for one in messages for part in parts_of(one)),
        "n": request.get("n", 1) > 1,
        "token_ids": path == COMPLETIONS and isinstance(prompts_of(request)[0], list),
    }
    return [name for name in FEATURES if found.get(name, request.get(name))]


def without(request, ignored):
    request = {key: value for key, value in request.items() if key not in ignored}
    if "images" in ignored and "messages" in request:
        request["messages"] = [
            one | {"content": [part for part in parts_of(one) if "text" in part]}
            for one in request["messages"]
        ]
    return request


def call_in(request, asked):
    """The name and the arguments of the tool that it calls, if any."""
    choice = request.get("tool_choice", "auto")
    if not request.get("tools") or choice == "none":
        return None
    cued = re.search(r"call:(\w+) ?(\{.*\})?", asked)
    arguments = (cued and cued[2]) or "{}"
    if isinstance(choice, dict):
        return choice["function"]["name"], arguments
    if cued:
        return cued[1], arguments
    return (request["tools"][0]["function"]["name"], "{}") if choice == "required" else None


def logprob(before, token):
    return -(zlib.crc32(f"{before} {token}".encode()) % 1000 + 1) / 100


def chat_logprobs(request, words):
    entries = [{"token": word, "logprob": logprob("", word), "bytes": None} for word in words]
    count = request.get("top_logprobs", 0)
    return {"content": [entry | {"top_logprobs": [entry] * count} for entry in entries]}


def chat_choice(request, words, finish, call, ignored):
    message = {"role": "assistant", "content": "".join(words)}
    if call and "calls" in ignored:
        message["content"] = f'<tool_call>{{"name": "{call[0]}", "arguments": {call[1]}}}'
    elif call:
        function = {"name": call[0], "arguments": call[1]}
        made = {
            "id": f"call{len(request['messages']):05}",
            "type": "function",
            "function": function,
        }
        message, finish = message | {"content": None, "tool_calls": [made]}, "tool_calls"
    logprobs = chat_logprobs(request, words) if request.get("logprobs") else None
    return {"message": message, "logprobs": logprobs, "finish_reason": finish}


def text_choice(request, prompt, words, finish, ignored):
    echoed = split(prompt) if request.get("echo") else []
    tokens = [token if isinstance(token, str) else f"<{token}>" for token in (*echoed, *words)]
    values = [logprob(*pair) for pair in zip(["", *tokens], tokens, strict=False)]
    tops = [{token: value, "the": -2.0} for token, value in zip(tokens, values, strict=True)]
    if echoed:
        values[0] = tops[0] = None
    logprobs = {"tokens": tokens, "token_logprobs": values, "top_logprobs": tops}
    if "echo" in ignored:  # As llama.cpp does.
        logprobs = chat_logprobs(request, words)
    if request.get("logprobs") is None:
        logprobs = None
    return {"text": "".join(tokens), "logprobs": logprobs, "finish_reason": finish}


def as_events(whole):
    head = whole | {"object": "chat.completion.chunk", "usage": None}
    for choice in whole["choices"]:
        if message := choice.pop("message", None):
            for call in message.get("tool_calls", ()):
                call["index"] = 0
            choice["delta"] = message
        yield b"data: %b\n\n" % json.dumps(head | {"choices": [choice]}).encode()
    yield event(**head | {"choices": [], "usage": whole["usage"]}) + b"data: [DONE]\n\n"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        habits = self.server.habits
        if self.path not in (CHAT, COMPLETIONS):
            return self.send_json(404, {})
        for name in features_of(self.path, request):
            if name in habits.get("refuses", "").split(","):
                status, words = FEATURES[name]
                return self.send_json(status, {"error": {"message": words, "code": status}})
        ignored = habits.get("ignores", "").split(",")
        request = without(request, ignored)
        if self.path == COMPLETIONS:
            asked = str(prompts_of(request)[0])
        else:
            asked = "".join(part.get("text", "") for part in parts_of(request["messages"][-1]))
        cue = (re.findall(r"!(\w+)", asked) or [""])[0]
        if request.get("max_tokens", 0) + len(asked) // 4 > int(habits.get("context", 10**9)):
            cue = "toolong"
        if cue == "toolong":
            return self.send_json(400, {"error": {"type": "exceed_context_size_error"}})
        is_plain = features_of(self.path, request) == ["chat", "stream"]
        if is_plain:
            return self.send_events(events(request, self.text_for(asked), cue, habits), cue)
        if cue == "fails":
            return self.send_json(500, {"error": {"message": "Internal Server Error"}})
        whole = self.whole(request, asked, cue, ignored)
        if request.get("stream"):
            return self.send_events(as_events(whole), cue)
        return self.send_json(200, whole)

    def text_for(self, asked):
        text = self.server.answers.get(asked) or "".join(re.findall("say:(.*)", asked))
        return text or self.server.habits.get("says", "A tale.")

    def whole(self, request, asked, cue, ignored):
        habits, choices, written = self.server.habits, [], 0
        for prompt in prompts_of(request) if self.path == COMPLETIONS else [asked]:
            text = self.text_for(str(prompt))
            if self.path == CHAT and request["messages"][-1]["role"] == "tool":
                text = self.server.answers.get(asked, asked)
            if request.get("response_format"):
                text = text if text.startswith("{") else json.dumps({"answer": text})
            words, finish = words_of(request, text, cue, habits)
            for _ in range(request.get("n", 1)):
                if self.path == CHAT:
                    choice = chat_choice(request, words, finish, call_in(request, asked), ignored)
                else:
                    choice = text_choice(request, prompt, words, finish, ignored)
                choices.append({"index": len(choices)} | choice)
                written += len(words)
        time.sleep(len(words) * float(habits.get("token_s", 0)) + 0.6 * (cue == "slow"))
        return {
            "id": "cmpl-0",
            "object": "chat.completion" if self.path == CHAT else "text_completion",
            "created": 0,
            "model": request.get("model"),
            "choices": choices,
            "usage": usage_of(request, written, habits),
        }

    def send_json(self, status, reply):
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        with suppress(OSError):
            self.end_headers()
            self.wfile.write(body)

    def send_events(self, pieces, cue):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        with suppress(OSError):
            for piece in pieces:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
                if cue == "hangsup":
                    self.close_connection = True
                    return
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256


def serve(port, habits, answers):
    server = Server(("127.0.0.1", port), Handler)
    server.habits, server.answers = habits, answers
    return server


if __name__ == "__main__":
    known = Path("/code/answers.json")
    given = dict(argument.partition("=")[::2] for argument in sys.argv[1:])
    serve(8000, given, json.loads(known.read_text()) if known.exists() else {}).serve_forever()
