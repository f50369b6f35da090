"""The rows of `new --model`, put to vLLM's own argument parser and reasoning parsers."""

import json

from sealrun.manifests.inputs.row import ROW_FILE
from sealrun.orchestrator.commands.vllm.template import prompt_end
from sealrun.orchestrator.rows import read_row
from tests.conformance import parts
from tests.conformance.probabilities import run_sealrun
from tests.parts.mirror import HubMirror
from tests.parts.model_families import FAMILIES

_THOUGHTS = {"gemma4": "<|channel>thought\nHm.<channel|>", "mistral": "[THINK]Hm.[/THINK]"}


def examine(scratch):
    workspace, out, cases = scratch / "workspace", scratch / "out", {}
    run_sealrun(workspace, "init", workspace)
    with HubMirror() as mirror:
        env = {"HF_ENDPOINT": mirror.url, "HF_HOME": str(scratch / "hub")}
        for number, (name, (files, parser, _)) in enumerate(FAMILIES.items()):
            mirror.add(f"org/m{number}", "0" * 40, files)
            run_sealrun(workspace, "new", f"m{number}", f"--model=org/m{number}", env=env)
            template = files.get("chat_template.jinja", b"").decode()
            template = template or json.loads(files["tokenizer_config.json"])["chat_template"]
            opener = "" if prompt_end(str(template)).endswith("<think>") else "<think>"
            cases[name] = {
                "command": read_row(workspace / "rows" / f"m{number}" / ROW_FILE).serve.command,
                "reply": _THOUGHTS.get(parser, f"{opener}Hm.</think>") + "Yes",
            }
    out.mkdir()
    (out / "cases.json").write_text(json.dumps(cases))
    mounts = parts.weights_of("demo-chat") | {"/env/lib": parts.engine_packages()}
    parts.run_cut_off("as_vllm.py", [], mounts, out, {"PYTHONPATH": "/env/lib"})
    for name, split in json.loads((out / "found.json").read_text()).items():
        yield name, split in (None, ["Hm.", "Yes"]), f"the command parses; a reply gives {split}"
