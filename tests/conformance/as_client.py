"""Starts a server, and has jevcompat and typesafe-sdk talk to it: as_client.py PORT COMMAND..."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from jevcompat.cli import main as jevcompat
from typesafe_sdk import Choice, Noul, Score, TypeSafeClient

PATIENCE_S = 600


def wait_for(server, port):
    deadline = time.monotonic() + PATIENCE_S
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    sys.exit("the server did not start")


def parsed_by_the_sdk(url):
    questions = {
        "noul": Noul(instructions="Is it about the weather?"),
        "choice": Choice(instructions="Which season?", criteria={"winter": "Cold", "été": None}),
        "score": Score(instructions="How cold is it?", criteria=["mild", "chilly", "freezing"]),
    }
    with TypeSafeClient(api_key="unused", base_url=url, timeout=PATIENCE_S) as client:
        reply = client.system_one(state="Snow fell all night.", questions=questions)
    return {
        "noul": reply.nouls["noul"].noul,
        "choice": reply.choices["choice"].choice,
        "score": reply.scores["score"].score,
    }


def main():
    port, *command = sys.argv[1:]
    url = f"http://127.0.0.1:{port}"
    # It ends with the process namespace.
    server = subprocess.Popen(command, env=os.environ | {"PYTHONPATH": "/env/lib"})
    wait_for(server, int(port))
    jevcompat(["test", url, "--timeout", str(PATIENCE_S), "--json", "/out/jevcompat.json"])
    Path("/out/sdk.json").write_text(json.dumps(parsed_by_the_sdk(url)))


if __name__ == "__main__":
    main()
