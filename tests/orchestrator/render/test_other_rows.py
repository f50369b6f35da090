"""Rows of questions; and hosted rows and drafts, as measured runs changed while they are read."""

import html
import json
import re
from decimal import Decimal

import pytest

from sealrun.manifests.evidence.hosted import Hosted, not_promised
from sealrun.manifests.evidence.receipt import Cost
from sealrun.manifests.inputs.prices import Rates
from sealrun.orchestrator.results import chains
from tests.orchestrator.test_chat import chat_items, chat_row


def change_receipts(monkeypatch, row, attempt, **values):
    verify = chains.verify

    def changed(*arguments):
        verified = verify(*arguments)
        if (verified.receipt.row, verified.receipt.attempt) == (row, attempt):
            verified.receipt = verified.receipt.model_copy(update=values)
            if not verified.receipt.preregistration:
                verified.registrations = []
        return verified

    monkeypatch.setattr(chains, "verify", changed)


def test_a_hosted_row_is_unadjusted_priced_by_tariff_and_ranked_apart(measured, monkeypatch):
    hosted = Hosted(
        url="https://api.example.org",
        model="dear-1",
        provider="Example",
        timed_from="Helsinki",
        requests_per_minute=None,
        tariff=Rates(input=1, output=1),
        not_promised=not_promised(1),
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
    assert (len(own["rows"]), apart["not_promised"]) == (2, not_promised(1))
    assert apart["rows"][0]["rank"] == 1
    assert "own-estimate" not in apart["rows"][0]["marks"]
    reports = measured.root / "reports"
    for name in ("board.html", "dear/001/disclosure.md", "dear/001/report.md"):
        text = html.unescape((reports / name).read_text())
        assert "Helsinki" in text
        assert all(line in text for line in not_promised(1))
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


def test_rows_of_questions_are_ranked_by_accuracy_and_show_no_axes(lab):
    lab.seal(items := chat_items({}), "chat", "--scorer=number")
    wrong = {item["input"]: "0" for item in items}
    for name, answers in (("one", {}), ("same", {"never asked": "0"}), ("wrong", wrong)):
        chat_row(lab, name=name, answers=answers)
        lab.run("measure", name, *["--again", "the same server"] * bool(answers))
    first, other = (lab.attempt(1, name).path for name in ("one", "wrong"))
    assert lab.run("score", first)["intervals"].keys() == {"accuracy"}
    (ranking,) = lab.run("report")["rankings"]
    assert [row["rank"] for row in ranking["rows"]] == [1, 1, 3]
    assert [pair["tied"] for pair in ranking["neighbours"]] == [True, False]
    assert all(0 < row["first_token_p50_s"] <= row["raw_p50_s"] for row in ranking["rows"])
    assert lab.run("compare", first, other)["paired"]["figures"].keys() == {"accuracy"}
    reports = lab.root / "reports"
    texts = [lab.run(*c, as_json=False).stdout for c in (["score", first], ["report"])]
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
