"""Starts a chat server and loads it with aiperf: load_peer.py AT_ONCE IN OUT COMMAND..."""

import json
import os
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress

URL, (AT_ONCE, TOKENS_IN, TOKENS_OUT) = "http://127.0.0.1:8000", map(int, sys.argv[1:4])


def tokens_of_the_template(server):
    """aiperf sizes the text alone, and the server counts the chat template too."""
    asked = {"messages": [{"role": "user", "content": "a"}], "max_tokens": 1}
    while server.poll() is None:
        with (
            suppress(OSError),
            urllib.request.urlopen(f"{URL}/v1/chat/completions", json.dumps(asked).encode()) as got,
        ):
            return json.load(got)["usage"]["prompt_tokens"] - 1
        time.sleep(0.5)
    sys.exit("the server did not start")


# It ends with the process namespace.
text = TOKENS_IN - tokens_of_the_template(subprocess.Popen(sys.argv[4:]))
# aiperf's rate includes the ramp up and the drain, so it needs many rounds. No prompt repeats.
count = AT_ONCE * max(6, 64 // AT_ONCE)
options = f"""profile --model base --url {URL} --endpoint-type chat --streaming
    --concurrency {AT_ONCE} --request-count {count} --warmup-request-count {AT_ONCE}
    --num-dataset-entries {count + AT_ONCE} --isl {text} --osl {TOKENS_OUT}
    --use-legacy-max-tokens --extra-inputs ignore_eos:true --extra-inputs temperature:0
    --tokenizer /models/base --use-server-token-count --ui-type none --artifact-dir /out/aiperf"""
# Told that it is offline, aiperf takes the tokenizer's folder for the name of a repository.
env = {name: value for name, value in os.environ.items() if not name.endswith("_OFFLINE")}
command = [sys.executable, "-m", "aiperf", *options.split()]
subprocess.run(command, env=env | {"PYTHONPATH": "/clients"}, cwd="/tmp", check=True)
