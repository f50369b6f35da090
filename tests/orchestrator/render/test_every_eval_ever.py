"""Our records against the schema and the datastore's checks in Every Eval Ever's own package."""

import json
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import jsonschema
import pytest

from sealrun.manifests.evidence.hosted import Hosted
from sealrun.manifests.evidence.scores import Metric
from sealrun.orchestrator.render.every_eval_ever import record
from sealrun.orchestrator.render.report import outline
from sealrun.orchestrator.render.summary import summary_of
from sealrun.orchestrator.results.doubts import Doubt
from sealrun.orchestrator.results.records import Rules
from sealrun.orchestrator.results.runs import Run
from tests.formats.test_samples import SAMPLES, unpacked
from tests.harness.program import scripted, seal  # noqa: F401
from tests.harness.rows import watched_row
from tests.orchestrator.render.test_templates import HOSTED
from tests.parts.needs import lacking

THEIRS = Path(sys.prefix, "every-eval-ever")


def summary_in(lab, number):
    run = Run.open(lab.workspace, lab.attempt(number).path)
    report = outline(run, Rules(), lab.workspace.read_ledger(), sign=False)
    return summary_of(report, report.score), run.receipt.ended_at


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    places = {"jevbench": ("workspace", 2), "questions": ("chat", 1)}
    return {
        task: summary_in(unpacked(SAMPLES[-1], tmp_path_factory.mktemp(task), place), number)
        for task, (place, number) in places.items()
    }


@pytest.fixture
def valid(monkeypatch, tmp_path):
    if not THEIRS.is_dir():
        lacking("every-eval-ever is not installed; run scripts/set-up dev")
    monkeypatch.syspath_prepend(THEIRS)
    schema = json.loads((THEIRS / "every_eval_ever/schemas/eval.schema.json").read_text())
    gate = import_module("every_eval_ever.validator.validation_core").validate_aggregate

    def checked(summary, at, title="The Board"):
        path, data = record(summary, at, title, "https://example.org/board")
        jsonschema.Draft7Validator(schema).validate(found := json.loads(data))
        (file := tmp_path / "record.json").write_bytes(data)
        report = gate(file, repo_path=path, run_semantic_checks=True)
        assert (report.errors, report.warnings) == ([], [])
        assert found["schema_version"] == schema["version"]
        return found

    return checked


def results(found):
    return {one["evaluation_result_id"]: one for one in found["evaluation_results"]}


def require_the_signed_figures(found, score):
    shown = {name: one["score_details"]["score"] for name, one in results(found).items()}
    assert shown == {m.name: m.value for m in score.metrics if m.value is not None} != {}


@pytest.mark.parametrize("task", ["jevbench", "questions"])
def test_a_record_holds_the_signed_figures(stored, valid, task):
    summary, at = stored[task]
    found = valid(summary, at)
    require_the_signed_figures(found, summary.score)
    accuracy = results(found)["accuracy"]
    interval = accuracy["score_details"]["uncertainty"]["confidence_interval"]
    assert (interval["lower"], interval["upper"]) == summary.score.metric("accuracy").interval
    assert accuracy["metric_config"]["metric_unit"] == "proportion"
    assert record(summary, at, "A", None) == record(summary, at, "A", None)


@pytest.mark.usefixtures("scripted")
def test_so_does_that_of_a_harness(lab, valid):
    """Inspect and lm-eval give their scores through the same code."""
    seal(lab)
    watched_row(lab)
    lab.run("measure", "toy")
    summary, at = summary_in(lab, 1)
    found = valid(summary, at)
    require_the_signed_figures(found, summary.score)
    assert "rests on the task" in found["source_metadata"]["additional_details"]["not_promised"]


def test_odd_metrics_and_doubts(stored, valid):
    summary, at = stored["questions"]
    metrics = [
        Metric(name="error", value=-3e4, better="lower"),
        Metric(name="wait", value=0, better="lower", bounds=(0, None), rests_on=("latency",)),
        Metric(name="gone", better="higher"),
    ]
    score, doubts = summary.score.replace(metrics=metrics), [Doubt("t", "busy", ("latency",))]
    error, wait = results(valid(replace(summary, score=score, doubts=doubts), at)).values()
    assert error["metric_config"]["lower_is_better"] and error["score_details"] == {"score": -3e4}
    assert wait["score_details"] == {"score": 0, "details": {"in_doubt": "busy"}}
    assert wait["metric_config"]["min_score"] == 0 and "max_score" not in wait["metric_config"]
    found = valid(replace(summary, score=score, doubts=[Doubt("r", "seen", ("results",))]), at)
    assert all(one["score_details"]["details"] for one in results(found).values())
    partial = results(valid(replace(summary, score=score.replace(complete=False)), at))
    assert partial["error"]["score_details"]["details"] == {"in_doubt": "the run is partial"}
    assert not results(valid(replace(summary, score=score.replace(metrics=metrics[2:])), at))


def test_a_row_has_a_models_id_only_if_it_is_that_model(stored, valid):
    summary, at = stored["questions"]

    def info(**keys):
        row = type(summary.row)(serve={"command": ["x"], "port": 8000}, **keys)
        return valid(replace(summary, row=row), at)["model_info"]

    weights = [{"name": "base", "repo": "org/model-1.0"}]
    assert info(weights=weights, author_code=False)["id"] == "org/model-1.0"
    assert info(weights=weights, author="Author 1")["id"] == "Author-1/toy"
    hosted = replace(summary, score=summary.score.replace(hosted=Hosted(**HOSTED)))
    found = valid(hosted, at)["model_info"]
    assert found["id"] == "Example/m-1"
    assert found["additional_details"]["deployment_type"] == "externally_managed"


@pytest.mark.parametrize("name", ["../..", "data", "NUL.x", "Unknown", "日本", "a/b\n", "x" * 999])
def test_any_name_gives_a_path_that_they_take(stored, valid, name):
    summary, at = stored["questions"]
    valid(replace(summary, row=summary.row.model_copy(update={"author": name})), at, title=name)
