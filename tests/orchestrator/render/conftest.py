"""Three measured rows, made once. A test gets a copy of their workspace to do with as it likes."""

import json
import secrets
import shutil

import pytest

from tests.lab import Lab, make_items
from tests.parts.needs import need_program

HOSTILE = '=1+1 <script>window.ran=1</script><img src=x> [a](javascript:b) | **c** `d` "e"\n# f'
LONG_POSITION = 50


def _items():
    cues = {4: "!500", 9: "!422", 14: "!invalid", LONG_POSITION: "x" * 70_000}
    items = make_items(120, cues)
    for position, item in enumerate(items, 1):
        item["family"] = "early" if position <= 70 else "late"
        if item["question"]["type"] == "noul" and position % 7 == 0:
            item["expected"] = "no"
    return items


def _measure_three_rows(lab):
    lab.seal(_items(), "secret", "--gap", "2.5")
    said = json.dumps(HOSTILE)
    lab.row(
        "listed",
        "echo",
        "one_based",
        weights=True,
        top=f"title = {said}\nnotes = [{said}]\ndeviations = [{said}]",
        tables='[pricing]\nbase_model = "google/gemma-4-31B-it"\n'
        f"[expected_refusals]\n"
        f"items = [{{id = 'zq-id-{LONG_POSITION}', position = {LONG_POSITION}}}]",
    )
    lab.run("measure", "listed", expect=3)
    lab.add_to_row("listed", '[mapping]\nscore_keys = "one-based"')
    lab.run("retry", "listed", "--why", HOSTILE)
    pricing = '[pricing]\nbase_model = "org/dear"\nrates = {input = 2, output = 2}\nreason = '
    lab.row("dear", "noul=0.85", weights=True, tables=pricing + said)
    lab.row("unpriced", "noul=0.5", weights=True)
    for row in ("dear", "unpriced"):
        lab.run("measure", row)


@pytest.fixture(scope="session")
def three_rows(tmp_path_factory):
    need_program("bwrap")
    lab = Lab(tmp_path_factory.mktemp("three-rows") / "workspace")
    try:
        _measure_three_rows(lab)
    finally:
        lab.clean_up()
    return lab.root


@pytest.fixture
def measured(three_rows, tmp_path):
    lab = Lab(shutil.copytree(three_rows, tmp_path / "workspace"))
    # An id of its own, so that cleaning up cannot touch what another copy runs.
    settings, name = lab.root / "sealrun.toml", secrets.token_hex(4)
    settings.write_text(settings.read_text().replace(lab.workspace.id, name))
    yield lab
    lab.clean_up()


@pytest.fixture
def listed(measured):
    return measured.attempt(2, "listed").path
