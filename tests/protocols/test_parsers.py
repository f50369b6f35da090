"""What the two parsers share, and that they travel to the node."""

import json
import subprocess
import sys

import pytest

from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.prompting import protocol_of
from sealrun.orchestrator.results.runs import Run
from sealrun.runners.agent import parsing
from sealrun.runners.transports.base import agent_archive
from tests.lab import make_items
from tests.orchestrator.test_chat import DECISIONS, chat_row

SERVE = {"command": ["x"], "port": 8000}
ASKED = {"probabilities": "json", "user": "{state} {instructions} {options}"}
ROWS = {"systemone": Row(serve=SERVE), "chat": Row(protocol="chat", serve=SERVE, decisions=ASKED)}
SHAPE = {"kind": "choice", "labels": ["a", "b"]}
ON_THE_NODE = """
import json, sys
sys.path.insert(0, sys.argv[1])
from sealrun.runners.agent.parsing import parser_for
settings, body, shape = json.load(sys.stdin)
print(parser_for(settings).parse(200, body.encode(), shape).prediction)
"""


def reply(name, given):
    if name == "chat":
        return json.dumps({"choices": [{"message": {"content": json.dumps(given)}}]})
    answer = {"type": "choice", "choice": "a", "probabilities": given}
    return json.dumps({"answers": {"decision": answer}})


@pytest.mark.parametrize("name", ROWS)
@pytest.mark.parametrize(("b", "total"), [(0.499, 1), (0.501, 1), (0.4989, 0.9989), (0.48, 0.98)])
def test_only_a_sum_more_than_a_thousandth_from_1_is_rescaled(name, b, total):
    body = reply(name, {"a": 0.5, "b": b}).encode()
    parsed = protocol_of(ROWS[name]).parser.parse(200, body, SHAPE)
    assert parsed.rescaled == (total != 1)
    assert parsed.probabilities == pytest.approx({"a": 0.5 / total, "b": b / total}, abs=1e-12)


@pytest.mark.parametrize("name", ROWS)
def test_the_agent_makes_the_parser_from_its_own_archive(name, tmp_path):
    (archive := tmp_path / "agent.pyz").write_bytes(agent_archive())
    settings = protocol_of(ROWS[name]).parser.as_settings()
    given = json.dumps([settings, reply(name, {"a": 0.2, "b": 0.8}), SHAPE])
    command = [sys.executable, "-I", "-S", "-c", ON_THE_NODE, archive]
    assert subprocess.check_output(command, input=given, text=True) == "b\n"


def test_a_result_that_an_earlier_release_rescaled_is_read_as_it_was_signed(lab, monkeypatch):
    lab.seal([item for item in make_items(12) if item["question"]["type"] == "noul"], "decide")
    chat_row(lab, 'says={"yes": 0.5, "no": 0.499}', pool="decide", tables=DECISIONS)
    with monkeypatch.context() as earlier:
        earlier.setattr(parsing, "_SLACK", 0)
        attempt = lab.run("measure", "toy").attempt
    results = Run.open(lab.workspace, attempt.path).results
    assert [result.probs for result in results] == [stored["probs"] for stored in attempt.raw]
    assert results[0].probs["yes"] == 0.5 / 0.999
