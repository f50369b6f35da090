"""One model for every task in tasks/. A reply depends on its request alone.

It answers from answers.json beside it, else as sums_server does. As a program it takes a third of
a second over each of the first answers, so that a test can break in.
"""

import json
import re
import sys
import time
import zlib
from itertools import count
from pathlib import Path

try:
    from sums_server import Sums, serving
except ImportError:
    from tests.harness.sums_server import Sums, serving

_SYNTHETIC = "I cannot say."


def _echo(body):
    prompt = body["prompt"]
    ids = prompt[0] if isinstance(prompt[0], list) else prompt
    tokens = [*map(str, ids if body.get("echo") else ()), "x"]
    values = [-zlib.crc32(repr(tokens[: n + 1]).encode()) / 2**30 for n in range(len(tokens))]
    top = [{token: value} for token, value in zip(tokens, values, strict=True)]
    if body.get("echo"):
        values[0] = top[0] = None
    logprobs = {"tokens": tokens, "token_logprobs": values, "top_logprobs": top}
    return {"choices": [{"index": 0, "text": "x", "logprobs": logprobs, "finish_reason": "length"}]}


def reply(party, body, answers):
    if "prompt" in body:
        found, size = _echo(body), len(re.findall(r"\w+", json.dumps(body["prompt"])))
    else:
        asked = json.dumps(body["messages"]).replace(" plus ", " + ")
        found = json.loads(
            Sums()(party, {"messages": json.loads(asked), "tools": body.get("tools", ())})
        )
        if known := answers.get(str(body["messages"][-1]["content"])):
            found["choices"][0]["message"]["content"] = known
        size = len(asked + json.dumps(body.get("tools"))) // 4
    usage = {"prompt_tokens": size, "completion_tokens": 1, "total_tokens": size + 1}
    return json.dumps(found | {"usage": usage}).encode()


if __name__ == "__main__":
    answers, slowed = json.loads(Path("/code/answers.json").read_text()), count()

    def slowly(party, body):
        said = reply(party, body, answers)
        if _SYNTHETIC.encode() not in said and next(slowed) < int(sys.argv[1]):
            time.sleep(0.3)
        return said

    with serving(slowly, 8000):
        time.sleep(3600)
