"""Checks the shim, chat and our servers against other people's programs: `make conformance`."""

import argparse
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.conformance import chat, families, parts, probabilities, protocol

SUBJECTS = {
    "vllm": partial(probabilities.compare, engine="vllm"),
    "numpy": partial(probabilities.compare, engine="numpy"),
    "shim": partial(protocol.examine, name="demo-lora"),
    "demo": partial(protocol.examine, name="demo"),
    "chat": partial(chat.compare, engine="ours"),
    "llama": partial(chat.compare, engine="llama"),
    "vllm-chat": partial(chat.compare, engine="vllm"),
    "vllm-rows": families.examine,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.conformance", description=__doc__)
    parser.add_argument("subjects", nargs="*", help=f"of {', '.join(SUBJECTS)}; all by default")
    chosen = parser.parse_args().subjects or list(SUBJECTS)
    if unknown := set(chosen) - SUBJECTS.keys():
        parser.error(f"there is no subject {min(unknown)!r}; choose from {', '.join(SUBJECTS)}")
    failed = False
    for subject in chosen:
        parts.say(f"Checking {subject}")
        scratch = Path(tempfile.mkdtemp(prefix=f"sealrun-conformance-{subject}-"))
        findings = list(SUBJECTS[subject](scratch))
        for name, holds, seen in findings:
            print(f"{'pass' if holds else 'FAIL'}  {subject:10}{name}: {seen}", flush=True)
        if all(holds for _, holds, _ in findings):
            shutil.rmtree(scratch)
        else:
            failed = True
            parts.say(f"Its files are kept in {scratch}")
    sys.exit(failed)


if __name__ == "__main__":
    main()
