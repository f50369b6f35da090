"""The bundled rows that the shim serves; demo-lora with its real model, in the real sandbox."""

import json
import subprocess
import sys

import pytest

from sealrun.orchestrator.plan.bundled import ROWS
from sealrun.orchestrator.rows import read_row
from sealrun.tasks.jevbench.shim.checks import rules
from sealrun.tasks.jevbench.shim.protocol import AUDIT_FILE
from sealrun.tasks.jevbench.tables import DecisionTables
from tests.lab import CHECKOUT, SECRET, make_items

ADAPTER = ROWS / "demo-lora" / "adapter"


def make_adapter(folder, *options):
    script = CHECKOUT / "scripts" / "make-demo-adapter"
    subprocess.run([sys.executable, script, folder, *options], check=True)


def test_the_committed_adapter_is_what_the_script_makes(tmp_path):
    make_adapter(tmp_path)
    made, committed = ({f.name: f.read_bytes() for f in d.iterdir()} for d in (tmp_path, ADAPTER))
    assert made == committed


@pytest.mark.slow
def test_demo_lora_answers_refuses_long_input_and_reconciles(lab):
    lab.seal(make_items(4, {3: "7 " * 60_000}))
    ran = lab.run("measure", "demo-lora", "--pool", "secret")
    attempt, receipt = ran.attempt, ran.attempt.receipt
    assert [result["status_code"] for result in attempt.raw] == [200, 200, 422, 200]
    assert ran["items"]["answered"] == 3 and not receipt["author_code_ran"]
    for name in rules(DecisionTables.of(read_row(ROWS / "demo-lora" / "row.toml")).shim):
        assert attempt.check(name)["passed"]
    tokens = sum(result["usage"]["input_tokens"] for result in attempt.raw if result["ok"])
    assert receipt["reconciliation"]["agrees"]
    assert receipt["reconciliation"]["input_tokens"]["engine_metrics"] == tokens
    audit = attempt.out(AUDIT_FILE)
    assert b'"over-limit"' in audit and SECRET.encode() not in audit
    assert lab.run("verify", ran["dir"])["verified"]


@pytest.mark.slow
def test_an_all_zero_adapter_is_refused_before_any_item(lab, crossed):
    lab.seal(make_items(3))
    lab.run("plan", "demo-lora")
    make_adapter(lab.root / "rows" / "demo-lora" / "adapter", "--zero")
    lab.run("pin", "demo-lora")
    ran = lab.run("measure", "demo-lora", "--pool", "secret", expect=3)
    assert (ran["failed_checks"], ran["items"]["released"]) == (["adapter-is-applied"], 0)
    assert b"/sealrun/trace" in crossed and SECRET.encode() not in crossed


def test_ajev_is_planned_without_the_hub_and_lists_its_wording_as_a_deviation(lab, monkeypatch):
    for name in ("pin", "fetch"):
        monkeypatch.setattr(
            f"sealrun.runners.staging.hub.{name}", lambda *_: pytest.fail("it asked the Hub")
        )
    plan = lab.run("plan", "ajev-lm6q")
    assert [service["name"] for service in plan["services"]] == ["serve", "shim"]
    assert sum("wording is not the author's" in text for text in plan["deviations"]) == 2
    assert "sealrun pin ajev-lm6q" in json.dumps(plan["still_needed"])
