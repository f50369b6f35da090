"""Rows for a harness's pool."""

import json
import shutil
from collections import Counter
from pathlib import Path

from tests.parts import chat_server


def watched_row(lab, *habits, name="toy", pool="task", answers=None, **more):
    folder = lab.row(name, *habits, top='protocol = "chat"', pool=pool, **more) / "server"
    shutil.copy(Path(__file__).with_name("watched_server.py"), folder / "server.py")
    shutil.copy(chat_server.__file__, folder)
    (folder / "answers.json").write_text(json.dumps(answers or {}))


def seen_in(attempt):
    return [json.loads(line) for line in attempt.out("seen.jsonl").splitlines()]


def last_turns(attempt):
    return Counter(request["messages"][-1]["content"] for request in seen_in(attempt))


def answers_in(attempt):
    return [line for line in attempt.raw if "note" not in line]
