"""A bundled row's server, as other people's clients find it."""

import json

from sealrun.manifests.inputs.row import ROW_FILE
from sealrun.manifests.io.files import write_file
from sealrun.orchestrator.plan import services
from sealrun.orchestrator.plan.bundled import ROWS
from sealrun.orchestrator.rows import read_row
from tests.conformance import parts


def examine(scratch, name):
    """Yields each finding: its name, whether it holds, and what was seen."""
    folder, out = ROWS / name, scratch / "out"
    row = read_row(folder / ROW_FILE)
    out.mkdir()
    mounts = parts.weights_of(name) | {
        "/code": parts.code_of(name),
        "/env/lib": parts.packages(folder / row.environment.lock),
        "/clients": parts.packages(parts.HERE / "clients.txt"),
    }
    for path, data in services.first_party_files(row, folder).items():
        write_file(scratch / "ours" / path, data)
        mounts["/sealrun"] = scratch / "ours"
    arguments = [str(services.services_of(row)[-1].port), *services.command_of(row)]
    env = row.serve.env | {"PYTHONPATH": "/clients"}
    parts.run_cut_off("as_client.py", arguments, mounts, out, env)

    report = json.loads((out / "jevcompat.json").read_text())
    must, should = (report["summary"][level] for level in ("MUST", "SHOULD"))
    seen = f"{must['passed']} of {must['tested']}; SHOULD {should['passed']} of {should['tested']}"
    holds = must["passed"] == must["tested"] > 0 and report["summary"]["conformant"]
    if not holds:
        parts.say((out / "log.txt").read_text())
    yield "jevcompat: every MUST passes", holds, seen
    parsed = json.loads((out / "sdk.json").read_text())
    holds = 0 <= parsed["noul"] <= 1 and parsed["choice"] in ("winter", "été")
    yield "typesafe-sdk parses each type", holds and 0 <= parsed["score"] <= 2, json.dumps(parsed)
