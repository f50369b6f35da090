"""A small program in a harness's place, for tests of all that lies behind the relay.

It needs no install and no sandbox. Its folder has one file, task.json. As a module, this is
tests/crashing.py with that program.
"""

import io
import json
import os
import socket
import statistics
import tarfile
from concurrent.futures import ThreadPoolExecutor, wait
from http.client import HTTPConnection
from pathlib import Path

import pytest

from sealrun.protocols.openai.parsing.completions import read_completion
from sealrun.tasks.harness import environment, process
from sealrun.tasks.harness.inside.messages import (
    ITEM_HEADER,
    REPEAT_HEADER,
    Described,
    Figure,
    Report,
)
from sealrun.tasks.harness.relay import relay
from tests.lab import SECRET

GOLD = "zq-gold"
# The statuses that each run of the program got, in this process.
SHOWN = []


class Failed(Exception):
    pass


def _ask(port, route, headers, messages, tries):
    body = json.dumps({"model": "model", "messages": messages})
    for _ in range(tries):
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("POST", f"{route}/v1/chat/completions", body, headers)
        reply = connection.getresponse()
        SHOWN.append(reply.status)
        said = reply.read()
        connection.close()
        if reply.status == 200:
            return read_completion(said).answer
    raise Failed(f"{reply.status} {said} for {body}")


def _credit(port, task, sample, epoch):
    headers, messages = {ITEM_HEADER: sample["id"], REPEAT_HEADER: str(epoch)}, []
    try:
        for turn in sample["turns"]:
            messages.append({"role": "user", "content": turn})
            answer = _ask(port, "", headers, messages, task["tries"])
            messages.append({"role": "assistant", "content": answer})
    except Failed:
        if task["forgives"]:
            return 0.0
        raise
    is_right = answer.strip() == sample["answer"]
    if not task["judge"]:
        return float(is_right)
    text = f"{GOLD} is {sample['answer']}. say:GRADE: {'C' if is_right else 'I'}"
    return float(
        "GRADE: C" in _ask(port, "/judge", headers, [{"role": "user", "content": text}], 1)
    )


def _report(job, task, earned):
    ids, epochs = [sample["id"] for sample in task["samples"]], task["epochs"]
    means = [statistics.fmean(earned[n : n + epochs]) for n in range(0, len(earned), epochs)]
    stderr = statistics.stdev(means) / len(means) ** 0.5
    by_id = dict(zip(ids, means, strict=True))
    figure = Figure("accuracy", ["match"], statistics.fmean(means), stderr, samples=by_id)
    described = [
        Described(one["id"], one["turns"], None, f"{GOLD} {one['answer']}")
        for one in (task["samples"] if job.is_trial else ())
    ]
    return Report("0.0", [figure], ids, described)


def _run(self, job, recording, row_files, *_, **__):
    with tarfile.open(fileobj=io.BytesIO(self._folder_tar)) as folder:
        task = json.load(folder.extractfile("task.json"))
    listener, workers = socket.create_server(("127.0.0.1", 0)), ThreadPoolExecutor(job.at_once)
    port, report, cause = listener.getsockname()[1], None, "it was stopped"
    with listener, relay(listener, recording):
        jobs = [
            workers.submit(_credit, port, task, sample, epoch)
            for sample in task["samples"]
            for epoch in range(task["epochs"])
        ]
        while (waited := wait(jobs, 0.02)).not_done and not self._stop.is_set():
            if any(done.exception() for done in waited.done):
                break
        if errors := [done.exception() for done in waited.done if done.exception()]:
            cause = repr(errors[0])
        elif not waited.not_done:
            report, cause = _report(job, task, [done.result() for done in jobs]), ""
        workers.shutdown(wait=False, cancel_futures=True)
    return process.Outcome(
        report, cause, "", cause, process.with_file(b"", "printed.txt", cause.encode())
    )


def use(patch):
    SHOWN.clear()
    patch.setattr(environment, "lock", lambda *_, **__: "nothing==0\n")
    patch.setattr(environment, "installed", lambda _: Path(os.devnull))
    patch.setattr(process.HarnessProcess, "run", _run)


@pytest.fixture
def scripted(monkeypatch):
    use(monkeypatch)


def seal(lab, *options, count=12, cues=None, turns=1, pool="task", expect=0, **task):
    """A server that says what follows `say:` gets every fourth sample wrong.

    `cues` go into the last turn of the samples with those numbers. A task that `forgives` counts
    a failed request as wrong.
    """
    samples = [
        {
            "id": f"zq-id-{n}",
            "turns": [
                *(f"{SECRET} {n}, turn {turn} say:Go on." for turn in range(1, turns)),
                f"{SECRET} {n} {(cues or {}).get(n, '')} say:{n + (n % 4 == 0)}",
            ],
            "answer": str(n),
        }
        for n in range(1, count + 1)
    ]
    folder = lab.root.parent / f"{pool}-folder"
    folder.mkdir(exist_ok=True)
    task = {"epochs": 1, "tries": 3, "judge": False, "forgives": False} | task
    (folder / "task.json").write_text(json.dumps(task | {"samples": samples}))
    (folder / "tasks.py").write_text("# Its place is taken.\n")
    entry = "--task", "inspect", "--entry", "tasks.py@scripted"
    return lab.run("seal", folder, "--pool", pool, *entry, *options, expect=expect)


if __name__ == "__main__":
    use(pytest.MonkeyPatch())
    import tests.crashing  # noqa: F401
