"""Starts the shim: python3 /sealrun --settings /sealrun/shim.json --audit /out/shim-audit.jsonl"""

import argparse
import json
import sys
from pathlib import Path

from sealrun.runners.servers._http import JsonServer
from sealrun.tasks.jevbench.shim.server.chat import UnusableTokenizer
from sealrun.tasks.jevbench.shim.server.decider import Decider


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve System One from a completions engine.")
    parser.add_argument("--settings", type=Path, required=True)
    parser.add_argument("--audit", type=Path, required=True)
    arguments = parser.parse_args()
    settings = json.loads(arguments.settings.read_bytes())
    try:
        decider = Decider(settings, arguments.audit)
    except UnusableTokenizer as error:
        sys.exit(f"shim: {error}")
    with JsonServer(settings["port"], decider.routes()) as server:
        server.serve_forever()


if __name__ == "__main__":
    main()
