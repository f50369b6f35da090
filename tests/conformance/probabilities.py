"""The demo-lora row, measured in the real sandbox on each engine, against PEFT."""

import json
import os
import re
import shutil
import subprocess
import sys

from sealrun.manifests.inputs.row import ROW_FILE
from sealrun.orchestrator.plan.bundled import DEMO_ITEMS, ROWS
from sealrun.orchestrator.rows import read_row
from sealrun.tasks.jevbench.tables import DecisionTables
from tests.conformance import parts
from tests.lab import Attempt, read_lines, toml_table

TOLERANCE = 1e-4
ROW = "demo-lora"
_VLLM = {
    # The published AJev row's flags, but for the sizes, the type and those that a CPU needs.
    "command": """python3 -m vllm.entrypoints.openai.api_server --model /models/base
        --served-model-name base --host 127.0.0.1 --port 8000
        --enable-lora --max-lora-rank 8 --max-loras 1 --lora-modules demo-lora=/models/adapter
        --dtype float32 --enforce-eager --max-model-len 8192 --enable-prefix-caching
        --max-logprobs 512 --logprobs-mode processed_logprobs --generation-config vllm
        --max-num-seqs 16 --max-num-batched-tokens 4096""".split(),  # noqa: SIM905
    "port": 8000,
    "ready": "/health",
}
VLLM_ON_A_CPU = {
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_NUM_OF_RESERVED_CPU": "0",
    "TORCHDYNAMO_DISABLE": "1",
}


def _choice(name, state, criteria):
    question = {"type": "choice", "instructions": "Which one fits?", "criteria": criteria}
    return {"id": name, "state": state, "question": question, "labels": list(criteria)}


def items():
    """A third of the demo pool, with two-letter labels, structured text and Chinese added."""
    demo = [
        {key: item[key] for key in ("id", "state", "question", "labels")}
        for item in read_lines(DEMO_ITEMS)
    ]
    of_type = [[i for i in demo if i["question"]["type"] == t] for t in ("noul", "choice", "score")]
    return [
        *(item for group in of_type for item in group[::3]),
        _choice("wide", "Shelf 41 is empty.", {f"shelf {n}": None for n in range(60)}),
        _choice("json", {"sky": ["grey", 3], "é": None}, {"wet": {"mm": 4}, "dry": ["sun"]}),
        _choice("chinese", "火车在车站等了一个小时。", {"交通": "车辆", "天气": None}),
    ]


def run_sealrun(workspace, *arguments, env=None):
    command = [sys.executable, "-m", "sealrun", *map(str, arguments), "--json"]
    done = subprocess.run(
        [*command, f"--workspace={workspace}"], stdout=subprocess.PIPE, env=os.environ | (env or {})
    )
    if done.returncode:
        sys.exit(f"`sealrun {arguments[0]}` gave {done.returncode}. Its workspace is {workspace}")
    return json.loads(done.stdout)


def _on_vllm(folder):
    """The bundled row, with another engine under the same shim. Gives where its wheels are."""
    wheels = parts.engine_wheels()
    shutil.copytree(ROWS / ROW, folder)
    (folder / "requirements.lock").write_text(parts.lock_of(wheels))
    kept = re.sub(r"(?ms)^\[(serve|limits)\]\n.*?(?=^\[|\Z)", "", (folder / ROW_FILE).read_text())
    tables = {"serve": _VLLM, "serve.env": VLLM_ON_A_CPU, "limits": {"lease": "2h"}}
    (folder / ROW_FILE).write_text(kept + "".join(map(toml_table, tables, tables.values())))
    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}


def _reference(out):
    (layout,) = DecisionTables.of(read_row(ROWS / ROW / ROW_FILE)).shim.layouts
    task = {"system": layout.system, "user": layout.user, "items": items()}
    out.mkdir()
    (out / "task.json").write_text(json.dumps(task))
    mounts = parts.weights_of(ROW) | {"/packages": parts.reference_packages()}
    parts.run_cut_off("as_peft.py", [], mounts, out, {"PYTHONPATH": "/packages"})
    return json.loads((out / "reference.json").read_text())


def _gap(raw, reference, key):
    return max(
        abs(share - (result["probs"] or {}).get(label, 2))
        for result in raw
        for label, share in reference[result["task_id"]][key].items()
    )


def compare(scratch, engine):
    """Yields each finding: its name, whether it holds, and what was seen."""
    workspace = scratch / "workspace"
    run_sealrun(workspace, "init", workspace)
    (scratch / "items.jsonl").write_text("".join(json.dumps(item) + "\n" for item in items()))
    run_sealrun(workspace, "seal", scratch / "items.jsonl", "--pool", "conformance")
    row = f"{ROW}-vllm" if engine == "vllm" else ROW
    env = _on_vllm(workspace / "rows" / row) if engine == "vllm" else {}
    measured = run_sealrun(
        workspace, "measure", row, "--pool=conformance", "--sandbox=bubblewrap", env=env
    )
    attempt, reference = Attempt(workspace / measured["dir"]), _reference(scratch / "peft")
    raw, counts = attempt.raw, attempt.receipt["reconciliation"]

    answered = measured["items"]["answered"]
    yield "every item is answered", answered == len(reference), f"{answered} of {len(reference)}"
    gap = _gap(raw, reference, "probs")
    yield f"probabilities are within {TOLERANCE:g} of PEFT's", gap <= TOLERANCE, f"{gap:.1e}"
    gap = _gap(raw, reference, "without_adapter")
    yield "they are not the base model's", gap > 100 * TOLERANCE, f"up to {gap:.2f} apart"
    same = sum(
        (r["usage"] or {}).get("input_tokens") == reference[r["task_id"]]["tokens"] for r in raw
    )
    yield "token counts are transformers'", same == len(raw), f"{same} of {len(raw)}"
    yield "token counts reconcile", counts["agrees"], json.dumps(counts["input_tokens"])
