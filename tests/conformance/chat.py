"""The demo-chat pool, measured in the real sandbox on each chat server, against Inspect AI."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

from sealrun.manifests.inputs.row import ROW_FILE
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.plan.bundled import DEMO_ITEMS, ROWS
from sealrun.orchestrator.results.grading import graded
from sealrun.orchestrator.results.records import Rules
from sealrun.orchestrator.results.runs import Run
from sealrun.orchestrator.rows import read_row
from tests.conformance import parts
from tests.conformance.probabilities import VLLM_ON_A_CPU, run_sealrun
from tests.lab import Attempt, toml_table

ROW = "demo-chat"
_LLAMA = """/lib64/ld-linux-x86-64.so.2 --library-path /models/llama /models/llama/llama-server
    --model /models/gguf/model.gguf --port 8000 --ctx-size {} --parallel {} --threads 1"""
_VLLM = """python3 -m vllm.entrypoints.openai.api_server --model /models/base
    --served-model-name base --host 127.0.0.1 --port 8000 --dtype float32 --enforce-eager
    --max-model-len 2048 --generation-config vllm --enable-prompt-tokens-details"""


def _clients():
    return parts.packages(parts.HERE / "chat-clients.txt")


def _write_row(folder, kept, command, env):
    serve = {"command": command.split(), "model": "base", "port": 8000, "ready": "/health"}
    tables = {"serve": serve, "serve.env": env, "limits": {"lease": "2h"}}
    (folder / ROW_FILE).write_text(kept + "".join(map(toml_table, tables, tables.values())))


def on_llama(folder, slots=1):
    """Each of these writes a row, and gives its mounts, and the variables that `measure` needs."""
    if not (found := shutil.which("llama-server")):
        sys.exit("Put llama-server on PATH; conda-forge has it as llama.cpp.")
    program = Path(found).resolve()
    listed = subprocess.run(["ldd", program], capture_output=True, text=True, check=True).stdout
    libraries = [Path(path) for path in re.findall(r"=> (/(?!lib(?:64)?/)\S+)", listed)]
    # MKL, which conda-forge's build uses, loads these later.
    for part in ("core", "intel_lp64", "sequential", "def", "avx2", "avx512"):
        libraries += program.parent.parent.glob(f"lib/libmkl_{part}.so.*")
    mounts = {f"/models/{name}": folder / name for name in ("llama", "gguf")}
    for path in mounts.values():
        path.mkdir(parents=True)
    for path in (program, *libraries):
        shutil.copy(path, folder / "llama")
    sources = parts.weights_of(ROW) | {"/clients": _clients(), "/code": parts.code_of(ROW)}
    parts.run_cut_off("as_gguf.py", [], sources, folder / "gguf", {"PYTHONPATH": "/clients"})
    weights = "".join(
        f'[[weights]]\nname = "{p.name}"\npath = "{p.name}"\n' for p in mounts.values()
    )
    command, env = _LLAMA.format(2048 * slots, slots), {"MKL_THREADING_LAYER": "SEQUENTIAL"}
    _write_row(folder, f'protocol = "chat"\n{weights}', command, env)
    return mounts, {}


def _on_vllm(folder):
    wheels = parts.engine_wheels()
    shutil.copytree(ROWS / ROW, folder)
    (folder / "requirements.lock").write_text(parts.lock_of(wheels))
    _write_row(
        folder, (folder / ROW_FILE).read_text().partition("[serve]")[0], _VLLM, VLLM_ON_A_CPU
    )
    mounts = parts.weights_of(ROW) | {"/env/lib": parts.engine_packages()}
    return mounts, {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}


def _on_ours(folder):
    shutil.copytree(ROWS / ROW, folder)
    packages = parts.packages(folder / "requirements.lock")
    return parts.weights_of(ROW) | {"/code": parts.code_of(ROW), "/env/lib": packages}, {}


def compare(scratch, engine):
    """Yields each finding: its name, whether it holds, and what was seen."""
    workspace, out = scratch / "workspace", scratch / "out"
    run_sealrun(workspace, "init", workspace)
    folder = workspace / "rows" / engine
    mounts, env = {"llama": on_llama, "vllm": _on_vllm, "ours": _on_ours}[engine](folder)
    options = f"--pool={ROW}", "--sandbox=bubblewrap"
    attempt = Attempt(
        workspace / run_sealrun(workspace, "measure", engine, *options, env=env)["dir"]
    )
    run, raw, generation = (
        Run.open(Workspace(workspace), attempt.path),
        attempt.raw,
        attempt.receipt["stream"]["generation"],
    )
    timed = sum(0 < (r["first_token_s"] or 0) <= r["latency_s"] for r in raw if r["ok"])
    yield "every item is answered and timed", timed == len(run.items), f"{timed}; {generation}"

    out.mkdir()
    (out / "settings.json").write_text(run.items[0].sealrun.model_dump_json())
    serve = read_row(folder / ROW_FILE).serve
    mounts |= {"/clients": _clients(), "/items.jsonl": DEMO_ITEMS.with_stem(ROW)}
    env = serve.env | {"PYTHONPATH": "/clients", "VLLM_HOST_IP": "127.0.0.1"}
    parts.run_cut_off("as_chat_client.py", serve.command, mounts, out, env)
    found = json.loads((out / "found.json").read_text())
    verdicts, texts = zip(*(found["inspect"][item.id] for item in run.items), strict=True)
    # Inspect also scores what a reply that was cut off says in passing.
    earned = graded(run, Rules().for_run(run)).table.numbers["accuracy"]
    triples = zip(run.results, earned, verdicts, strict=True)
    agree = [ours == theirs for result, ours, theirs in triples if result.ending != "cut-off"]
    answers = (json.loads(r["reply"])["choices"][0]["message"]["content"] for r in raw)
    alike = sum(ours.strip() == theirs.strip() for ours, theirs in zip(answers, texts, strict=True))
    seen = f"{sum(agree)} of {len(agree)}, with {sum(verdicts)} right; {alike} texts are the same"
    yield "verdicts are Inspect's", all(agree) and 0 < sum(verdicts) < len(raw), seen
    whole, streamed = found["openai"]["whole"], found["openai"]["streamed"]
    yield "openai parses it, whole and streamed", whole == streamed and all(whole), str(whole)
