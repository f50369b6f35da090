"""Other clients, each asking /out/items.jsonl of the slot server: slot_peers.py SETTINGS_AS_JSON.

`seconds` is a harness's whole command. `span_s` is from its first request to its last reply, by the
server's clock, so it has neither the start-up nor the scoring and the log.
"""

import asyncio
import json
import os
import re
import resource
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

GIVEN, URL, ITEMS = json.loads(sys.argv[1]), "http://127.0.0.1:8000", Path("/out/items.jsonl")
AT_ONCE, MOST_TOKENS, STREAMS = GIVEN["at_once"], GIVEN["most_tokens"], GIVEN["streams"]
PROMPTS = [json.loads(line)["input"] for line in ITEMS.read_text().splitlines()]
INSPECT_TASK = f"""
from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.scorer import includes

@task
def bench():
    return Task(dataset=json_dataset("{ITEMS}"), scorer=includes())
"""
LM_EVAL_TASK = {
    "task": "bench",
    "dataset_path": "json",
    "dataset_kwargs": {"data_files": {"test": str(ITEMS)}},
    "test_split": "test",
    "output_type": "generate_until",
    "doc_to_text": "input",
    "doc_to_target": "target",
    "generation_kwargs": {"until": ["</s>"], "max_gen_toks": MOST_TOKENS},
    "metric_list": [{"metric": "exact_match"}],
}


def account():
    with urllib.request.urlopen(f"{URL}/account") as reply:
        return json.load(reply)


async def ask_in_turn(prompts):
    """It only finds each reply's end, and neither parses nor keeps it."""
    reader, writer = await asyncio.open_connection("127.0.0.1", 8000)
    for prompt in prompts:
        messages = [{"role": "user", "content": prompt}]
        body = json.dumps({"messages": messages, "stream": STREAMS}).encode()
        head = b"POST /v1/chat/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(body)
        writer.write(head + body)
        if length := re.search(rb"ength: (\d+)", await reader.readuntil(b"\r\n\r\n")):
            await reader.readexactly(int(length[1]))
            continue
        tail = b""
        while not tail.endswith(b"\r\n0\r\n\r\n"):
            tail = tail[-6:] + await reader.read(2**16)
            assert not reader.at_eof()
    writer.close()


async def bare():
    prompts, started, cpu = iter(PROMPTS), time.monotonic(), time.process_time()
    await asyncio.gather(*(ask_in_turn(prompts) for _ in range(AT_ONCE)))
    return {
        "seconds": time.monotonic() - started,
        "cpu_s": time.process_time() - cpu,
        "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
    }


def harness(name, options):
    """One that is far behind is stopped, and the server says how far it got."""
    account()
    started, seen = time.monotonic(), {}
    env = os.environ | {"PYTHONPATH": f"/clients/{name}"}
    with subprocess.Popen([sys.executable, "-m", *options.split()], cwd="/tmp", env=env) as process:
        while process.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
            ended, new = time.monotonic(), account()
            answered = seen.get("answered", 0) + new.get("answered", 0)
            seen = new | seen | {"answered": answered, "last": new.get("last", seen.get("last"))}
            if answered < len(PROMPTS) and ended - seen.get("first", ended) > GIVEN["patience_s"]:
                process.kill()
                process.wait()
                seen["last"] = ended
                time.sleep(1)  # The slots empty.
                break
        else:
            # Inspect exits with 0 when its task has failed.
            assert (process.returncode, seen["answered"]) == (0, len(PROMPTS)), seen
    span_s = seen["last"] - seen["first"]
    return {"seconds": ended - started, "span_s": span_s, "answered": seen["answered"]}


def with_inspect():
    Path("/tmp/bench.py").write_text(INSPECT_TASK)
    return harness(
        "Inspect",
        f"""inspect_ai eval bench.py --model openai-api/local/bench --model-base-url {URL}/v1
        --max-connections {AT_ONCE} --max-tokens {MOST_TOKENS} -M stream={json.dumps(STREAMS)}
        --display none --log-dir /tmp/logs --env LOCAL_API_KEY=unused""",
    )


def with_lm_eval():
    Path("/tmp/tasks").mkdir()
    Path("/tmp/tasks/bench.yaml").write_text(json.dumps(LM_EVAL_TASK))
    return harness(
        "lm-eval",
        f"""lm_eval --model local-chat-completions --apply_chat_template --tasks bench
        --model_args model=bench,base_url={URL}/v1/chat/completions,num_concurrent={AT_ONCE}
        --include_path /tmp/tasks --output_path /tmp/results --log_samples""",
    )


PEERS = {"bare": lambda: asyncio.run(bare()), "Inspect": with_inspect, "lm-eval": with_lm_eval}
# It ends with the process namespace.
server = subprocess.Popen([sys.executable, "/code/slot_server.py", *GIVEN["server"]])
while server.poll() is None:
    with suppress(OSError):
        account()
        break
    time.sleep(0.05)
Path("/out/peers.json").write_text(json.dumps({name: PEERS[name]() for name in GIVEN["peers"]}))
