"""Hosted rows, rows without axes, and drafts: measured runs, changed as they are read."""

import html
import json
import re
from dataclasses import replace
from decimal import Decimal

import pytest

from sealrun.manifests.evidence.hosted import NOT_PROMISED, Hosted
from sealrun.manifests.evidence.receipt import Cost
from sealrun.manifests.inputs.prices import Rates
from sealrun.orchestrator.results import runs
from sealrun.orchestrator.results.runs import BaseRun
from sealrun.protocols.systemone.protocol import SystemOne


def change_receipts(monkeypatch, row, attempt, **values):
    verify = runs.verify

    def changed(*arguments):
        verified = verify(*arguments)
        if (verified.receipt.row, verified.receipt.attempt) == (row, attempt):
            verified.receipt = verified.receipt.model_copy(update=values)
            if not verified.receipt.preregistration:
                verified.registrations = []
        return verified

    monkeypatch.setattr(runs, "verify", changed)


def test_a_hosted_row_is_unadjusted_priced_by_tariff_and_ranked_apart(measured, monkeypatch):
    hosted = Hosted(
        url="https://api.example.org",
        model="dear-1",
        provider="Example",
        timed_from="Helsinki",
        requests_per_minute=None,
        tariff=Rates(input=1, output=1),
        not_promised=list(NOT_PROMISED),
    )
    lacking = dict.fromkeys(("hardware", "launch", "staging", "triage", "determinism"))
    spent = Cost(usd=Decimal("0.004"))
    change_receipts(monkeypatch, "dear", 1, hosted=hosted, cost=spent, gates=[], **lacking)
    attempt = measured.attempt(1, "dear").path
    score = measured.run("score", attempt)
    assert score["latency"]["adjusted"] == score["latency"]["raw"]
    assert score["speed"] > 99
    tokens = score["estimate"]["common"]["input_tokens"]
    assert float(score["estimate"]["usd_per_1000"]) == pytest.approx(tokens / 1000 / 119)
    own, apart = measured.run("report")["rankings"]
    assert (len(own["rows"]), apart["not_promised"]) == (2, list(NOT_PROMISED))
    assert apart["rows"][0]["rank"] == 1
    assert "own-estimate" not in apart["rows"][0]["marks"]
    reports = measured.root / "reports"
    for name in ("board.html", "dear/001/disclosure.md", "dear/001/report.md"):
        text = html.unescape((reports / name).read_text())
        assert "Helsinki" in text
        assert all(line in text for line in NOT_PROMISED)
    text = (reports / "dear/001/report.md").read_text() + (
        reports / "dear/001/disclosure.md"
    ).read_text()
    assert not re.search(
        "loopback|0.15 s|not reached|not charged|publishable|Teardown|teardown conf", text
    )
    assert "USD 0.004000, by the tariff" in text
    (system,) = json.loads((reports / "site" / "secret-hosted-results.json").read_text())["systems"]
    assert (system["api_flag"], system["cost"]["kind"]) == (True, "tariff")
    assert "dear" not in measured.run("gap", "secret")["gaps"]


@pytest.fixture
def without_axes(measured, monkeypatch):
    mark = SystemOne.mark

    def as_chat(*arguments):
        marked = mark(*arguments)
        return replace(marked, type="chat", loss=float(not marked.correct), base=1, valid=False)

    def streamed(*arguments, judged=BaseRun._judged):
        result = judged(*arguments)
        ending = "cut-off" if result.position <= 3 else None
        return result.replace(first_token_s=result.latency_s / 2, ending=ending)

    monkeypatch.setattr(SystemOne, "has_axes", False)
    monkeypatch.setattr(SystemOne, "mark", as_chat)
    monkeypatch.setattr(BaseRun, "_judged", streamed)
    for row, number in (("listed", 2), ("dear", 1), ("unpriced", 1)):
        measured.run("score", measured.attempt(number, row).path)


def test_a_row_without_axes_is_ranked_by_accuracy_and_shows_none(measured, listed, without_axes):
    score = measured.run("score", listed)
    assert (score["intervals"].keys(), score["generation"]["cut_off"]) == ({"accuracy"}, 3)
    assert score["generation"]["first_token"]["p50_s"] == score["latency"]["raw"]["p50_s"] / 2
    (ranking,) = measured.run("report")["rankings"]
    assert [row["rank"] for row in ranking["rows"]] == [1, 1, 3]
    assert [pair["tied"] for pair in ranking["neighbours"]] == [True, False]
    other, reports = measured.attempt(1, "unpriced").path, measured.root / "reports"
    assert measured.run("compare", listed, other)["paired"]["figures"].keys() == {"accuracy"}
    texts = [measured.run(*c, as_json=False).stdout for c in (["score", listed], ["report"])]
    texts += [path.read_text() for path in (*reports.rglob("*.md"), reports / "board.csv")]
    texts.append(
        re.sub("<(style|script)>.*?</\\1>", "", (reports / "board.html").read_text(), flags=re.S)
    )
    axes = r"composite|capability|intelligence|calibration|competence|\bcaps?\b|adjust|10 s"
    assert [found for text in texts for found in re.findall(axes, text, re.I)] == []


def test_drafts_are_counted_and_go_into_the_bundle(measured, listed, monkeypatch):
    change_receipts(monkeypatch, "listed", 1, mode="smoke", preregistration=[])
    lines = measured.run("report", listed)["claims"]["attempts"]["lines"]
    assert lines[0].startswith("1: draft on secret")
    measured.run("export", listed)
    bundle = measured.root / "exports" / "listed-002"
    assert "2 attempts on record: 1 draft, 1 measurement" in (bundle / "disclosure.md").read_text()
    assert (bundle / "attempts" / "001" / "receipt.json").is_file()
