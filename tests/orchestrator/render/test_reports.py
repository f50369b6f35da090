"""What a row's report says, and what it rests on."""

import base64
import json
import re
from datetime import timedelta
from decimal import Decimal
from functools import reduce
from pathlib import Path
from xml.etree import ElementTree

from markdown_it import MarkdownIt

from sealrun.manifests.evidence.node import Built, Card
from sealrun.manifests.evidence.receipt import Cost
from sealrun.manifests.evidence.rentals import Offer
from sealrun.orchestrator.render.report import filled_in, outline
from sealrun.orchestrator.results.records import Rules
from sealrun.orchestrator.results.runs import Run
from tests.lab import CHECKOUT
from tests.orchestrator.render.conftest import HOSTILE


def said(claim):
    return " ".join(claim["lines"])


def test_it_discloses_every_attempt_amendment_mapping_and_refusal(measured, listed):
    claims = measured.run("report", listed)["claims"]
    assert "1: measure on secret, refused" in said(claims["attempts"])
    assert "score-keys-are-indices" in said(claims["attempts"])
    assert "mapping.score_keys" in said(claims["amendment_1"])
    assert "before the system first saw" in said(claims["amendment_1"])
    assert said(claims["mapping"]) == "score keys: one-based"
    refusals = said(claims["refusals"])
    assert "Actual: 2. Pre-registered or very long: 1, at 50." in refusals
    assert "Unexpected: none, and 1 withheld." in refusals
    assert "116 of 120 answered, 2 refused, 2 failed" in said(claims["items"])
    kinds = [claims[name]["kind"] for name in ("cost", "latency_adjustment", "notes", "teardown")]
    assert kinds == ["estimate", "assumption", "declared", "recorded"]
    assert measured.run("verify", listed)["verified"]


def test_every_claim_quotes_its_signed_evidence_truly(measured, listed):
    for claim in measured.run("report", listed)["claims"].values():
        for cited in claim["evidence"]:
            file = measured.attempt(cited["attempt"], "listed").path / cited["file"]
            assert file.is_file()
            if cited["at"] and not cited["file"].startswith("pins/"):
                signed = json.loads(base64.b64decode(json.loads(file.read_text())["payload"]))
                parts = [int(part) if part.isdigit() else part for part in cited["at"].split(".")]
                assert (
                    reduce(lambda value, part: value[part], parts, signed["predicate"])
                    == cited["value"]
                )


def test_a_report_survives_the_loss_of_another_attempt_and_says_so(measured, listed):
    (measured.attempt(1, "listed").path / "journal.jsonl").write_text("")
    attempts = measured.run("report", listed)["claims"]["attempts"]
    assert attempts["alarm"]
    assert attempts["lines"][0].startswith("1: runs/listed/001: does not verify")
    assert not Path(measured.run("export", listed)["dir"], "attempts").exists()


def test_markdown_keeps_names_and_notes_as_text_and_its_links_lead_somewhere(measured):
    measured.run("report")
    for page in measured.root.glob("reports/**/*.md"):
        blocks = MarkdownIt().enable("table").parse(page.read_text())
        tokens = [*blocks, *(child for block in blocks for child in block.children or ())]
        assert not [token for token in tokens if token.type.startswith("html")]
        assert sum(token.type == "heading_open" and token.tag == "h1" for token in tokens) == 1
        targets = [token.attrs.get("href") or token.attrs.get("src") for token in tokens]
        assert all((page.parent / target).is_file() for target in targets if target)
        if page.parent.name != "001" and page.stem in ("board", "report", "disclosure"):
            shown = ["".join(part.content for part in block.children or ()) for block in blocks]
            link = ": disclosure" if page.stem == "board" else ""
            assert HOSTILE.replace("\n", " ").replace("`", "") + link in shown
    pictures = [*measured.root.glob("reports/listed/002/pictures/*.svg")]
    assert [ElementTree.parse(picture).getroot().get("role") for picture in pictures] == ["img"] * 6


def test_a_report_is_never_written_among_the_evidence(measured, listed):
    for command in ("report", "export"):
        assert (
            "among the evidence"
            in measured.run(command, listed, "--out", listed / "x", expect=2).stderr
        )
    assert measured.run("verify", listed)["verified"]


def as_if_rented_and_built(measured, listed):
    run = Run.open(measured.workspace, listed)
    receipt, price = run.receipt, Decimal("2.549")
    offer = Offer(instance_type="1X", location="FIN-03", gpu="RTX", gpus=1, usd_per_hour=price)
    card = Card(
        index=0, name="RTX", uuid="u", memory_mib=97887, used_mib=0, driver="580.1", power_limit_w=1
    )
    run.verified.receipt = receipt.model_copy(
        update={
            "rental": receipt.rental.model_copy(update={"kind": "verda", "offer": offer}),
            "cost": Cost(usd_per_hour=price, seconds=1074, usd=Decimal("0.76")),
            "started_at": receipt.teardown.at - timedelta(seconds=1080),
            "hardware": receipt.hardware.replace(gpus=[card]),
            "build": Built.model_construct(
                install=["pip install ."], git=None, packages=["torch==2"], network_fenced=True
            ),
            "reconciliation": {"prompt_tokens": 1530069},
        }
    )
    ledger = measured.workspace.read_ledger()
    return {one.title: one for one in filled_in(outline(run, Rules(), ledger), ledger).sections}


def test_the_rentals_real_cost_stands_apart_with_its_billed_time(measured, listed):
    section = as_if_rented_and_built(measured, listed)["Hardware, time and spend"]
    assert "About USD 0.76, as 17.9 min held at USD 2.549" in section.claims["spend"].lines[0]
    assert section.claims["hardware"].lines[0] == "RTX, 97,887 MiB of memory, driver 580.1."
    assert "FIN-03" in section.claims["rental"].lines[0]
    assert ">billed<" in section.pictures[0].svg


def test_a_build_and_a_reconciliation_are_disclosed(measured, listed):
    claims = as_if_rented_and_built(measured, listed)["Model and serving"].claims
    assert claims["build"].lines == [
        "install: pip install .",
        "packages: torch==2",
        "network fenced: yes",
    ]
    assert claims["reconciliation"].lines == ["prompt tokens: 1,530,069"]


def test_the_docs_name_only_fields_that_a_report_has(measured, listed):
    pages = [Path(CHECKOUT, "docs", name).read_text() for name in ("publishing.md", "jevbench.md")]
    named = set(re.findall(r"`claims\.(\w+)`", "".join(pages)))
    only_some_rows = {
        "concurrency",
        "throughput",
        "variant",
        "build",
        "shim",
        "reconciliation",
        "convention",
        "replacement",
        "other_scores",
        "rescaled",
        "credits",
        "hosted",
        "not_promised",
        "generation",
        "later_notes",
        "score_notes",
    }
    claims = measured.run("report", listed)["claims"].keys()
    assert named - only_some_rows == claims - {"score_notes"}


def test_after_a_new_key_pages_name_the_key_that_signed(measured, listed):
    old = measured.workspace.public_key.id
    measured.run("rekey", "--why", "a test")
    measured.run("report")
    for name in ("board.html", "listed/002/report.html", "listed/002/report.md"):
        assert re.search(
            f"signed by `?{re.escape(old)}", (measured.root / "reports" / name).read_text()
        )
    assert "retired key" in measured.run("verify", listed)["checked"][0]
