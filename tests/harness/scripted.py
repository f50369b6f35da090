"""In place of a harness's process, for tests of `seal`. Those that measure use program.py."""

import json

from sealrun.protocols.openai.relayed import CHAT
from sealrun.tasks.harness import environment, trial
from sealrun.tasks.harness.inside.messages import ITEM_HEADER, Described, Figure, Report
from sealrun.tasks.harness.process import Outcome
from sealrun.tasks.harness.relay import query_of

QUESTIONS = [f"Which zq-sealed-text comes after the number {n} in the row?" for n in range(6)]
TASKS_PY = "from inspect_ai import task\n\n\n@task\ndef zq_hard():\n    ...\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def query(body, item="1", party="system", route=CHAT):
    return query_of(party, route, {ITEM_HEADER: item}, body)


def says(text):
    return {"model": "m", "messages": [{"role": "user", "content": text}]}


def report(figures=None, **more):
    described = [
        Described(f"zq-id-{n}", [q], None, f"zq-gold-{n}") for n, q in enumerate(QUESTIONS)
    ]
    figures = [Figure("accuracy", ["match"], 0.5)] if figures is None else figures
    return Report("1.0", figures, [one.id for one in described], described, **more)


def asks_each(job, ask, **more):
    for one in report().described:
        ask(query(says(one.texts[0]), one.id)).result()
    return report(**more)


def use_script(monkeypatch, script=asks_each):
    """`script(job, ask)` gives a Report or an Outcome."""

    class Process:
        def __init__(self, packages, folder_tar):
            self.is_stopped = False

        def stop(self):
            self.is_stopped = True

        def run(self, job, recording, row_files):
            def ask(query):
                if self.is_stopped:
                    raise InterruptedError
                return recording.reply_to(query)

            try:
                found = script(job, ask)
            except InterruptedError:
                return Outcome(None, "stopped", "", "", b"")
            return found if isinstance(found, Outcome) else Outcome(found, "", "", "", b"")

    monkeypatch.setattr(trial, "HarnessProcess", Process)
    monkeypatch.setattr(environment, "lock", lambda harness, folder, also=(): f"{harness}{also}\n")
    monkeypatch.setattr(environment, "installed", lambda lock: None)
