"""A harness behind the relay, with the node 50 ms away each way, beside the same one run directly.

- Directly: its whole command, on the same machine as its server.
- sealrun: the harness's start, up to its first request, and the stream stage, which ends when it
  has written its results. Between the two it waits for the node and the gates.
"""

import json
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx

from benchmarks.rig import HERE, Figure, stage_seconds
from benchmarks.timer import far_away
from tests.harness.direct import python_with
from tests.harness.parts import packages
from tests.lab import wait_for
from tests.nodes import add_ssh_node
from tests.parts.hosts import Network

SAMPLES, AT_ONCE, TOKENS = 1000, 64, 8
# With the first, the harness is the slower of the two. With the last, the server is.
REPLY_SECONDS = 0.25, 1, 4
INSPECT_TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.scorer import includes


@task
def bench():
    return Task(dataset=json_dataset("items.jsonl"), scorer=includes())
"""
LM_EVAL_TASK = {
    "task": "bench",
    "dataset_path": "json",
    "dataset_kwargs": {"data_files": {"test": "items.jsonl"}},
    "test_split": "test",
    "doc_to_text": "input",
    "doc_to_target": "target",
    "generation_kwargs": {"until": ["</s>"]},
    "metric_list": [{"metric": "exact_match"}],
}
ENTRIES = {"inspect": "bench.py", "lm-eval": "bench.yaml"}


def _folder(bench):
    (folder := bench.root.with_name("task")).mkdir()
    items = (
        {"input": f"Write {TOKENS} words on parcel {n}.", "target": "word"} for n in range(SAMPLES)
    )
    (folder / "items.jsonl").write_text("".join(json.dumps(item) + "\n" for item in items))
    (folder / "bench.py").write_text(INSPECT_TASK)
    (folder / "bench.yaml").write_text(json.dumps(LM_EVAL_TASK))
    return folder


@contextmanager
def _server(token_s):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, HERE / "system/slot_server.py", AT_ONCE, token_s, f"port={port}"]
    with subprocess.Popen(list(map(str, command))) as server, socket.socket() as probe:
        try:
            wait_for(lambda: probe.connect_ex(("127.0.0.1", port)) == 0, "the server")
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def _directly(name, folder, token_s, home):
    home.mkdir()
    with _server(token_s) as url:
        script, options = {
            "inspect": (
                "from inspect_ai._cli.main import main; main()",
                f"eval bench.py --model openai-api/local/bench --model-base-url {url} "
                f"--max-connections {AT_ONCE} --log-dir {home} --display none "
                "--env LOCAL_API_KEY=unused",
            ),
            "lm-eval": (
                "from lm_eval.__main__ import cli_evaluate; cli_evaluate()",
                "--model local-chat-completions --apply_chat_template --tasks bench.yaml "
                f"--model_args model=m,base_url={url}/chat/completions,num_concurrent={AT_ONCE} "
                f"--output_path {home} --log_samples",
            ),
        }[name]
        installed, started = packages(name), time.monotonic()
        python_with(installed, script, *options.split(), home=home, cwd=folder)
        seconds = time.monotonic() - started
        # Inspect exits with 0 when its task has failed.
        assert httpx.get(f"{url}/account", trust_env=False).json()["answered"] == SAMPLES
    return seconds


def harness(bench):
    folder = _folder(bench)
    with Network() as network, far_away(lambda: (host.address, 22), 0.05) as port:
        host = add_ssh_node(bench, network, settings={"host": "127.0.0.1", "port": port})
        for name, entry in ENTRIES.items():
            options = "--task", name, "--entry", entry, "--concurrency", AT_ONCE, "--public"
            bench.run("seal", folder, "--pool", name, *options)
            for reply_s in REPLY_SECONDS:
                row, token_s = f"{name}-{reply_s}", reply_s / TOKENS
                bench.chat_system(row, "slot_server.py", AT_ONCE, token_s, pool=name)
                direct = _directly(name, folder, token_s, bench.root.with_name(row))
                process = bench.start("measure", row, "--node=own", "--sandbox=bubblewrap")
                ran = bench.finish(process, 0)
                assert ran["score"]["items"]["answered"] == SAMPLES
                at = {
                    stage: float(s)
                    for s, stage in re.findall(r"\[ *([\d.]+) s\] (\S+)", ran.stderr)
                }
                start, stream = at["rent"] - at["harness"], stage_seconds(ran.attempt, "stream")
                yield Figure(
                    f"{name}: {SAMPLES:,} samples, {AT_ONCE} at once, {reply_s} s each",
                    f"{start + stream:.1f} s, of which {stream:.1f} on the node's time",
                    f"directly {direct:.1f} s",
                    (start + stream) / direct,
                    "1.1",
                    start + stream <= 1.1 * direct,
                )
