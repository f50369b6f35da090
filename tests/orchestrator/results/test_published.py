"""The formulas against the figures that JevBench published."""

import json
from pathlib import Path

import pytest

from sealrun.orchestrator.plan import bundled
from sealrun.orchestrator.results.cost import estimate_cost
from sealrun.orchestrator.rows import read_row
from sealrun.tasks.jevbench import formulas
from tests.orchestrator.results.made import CAPS, PROFILE, TABLE, result

ROWS = {
    r["key"]: r for r in json.loads(Path(__file__).with_name("published.json").read_text())["rows"]
}
TYPES = ("choice", "noul", "score")


def price_of(row):
    return TABLE.look_up(read_row(bundled.ROWS / row / "row.toml").pricing)


def worked_out(row, usd_per_1000):
    given = row["calibration_inputs"]
    by_split = {
        split: formulas.mean_of(
            formulas.over_tiers({"hard": row["cc"][f"{split}|{kind}"]}, PROFILE) for kind in TYPES
        )
        for split in ("open", "sealed")
    }
    parts = {
        "choice": formulas.calibration_part(given["choice_ece_hard"], None, PROFILE),
        "noul": formulas.calibration_part(given["noul_ece"], None, PROFILE),
        "score": formulas.calibration_part(given["score_top_ece"], given["score_nrps"], PROFILE),
    }
    spans = [row["p50_s_raw"], row["p95_s_raw"]]
    if row["self_hosted"]:
        spans = [formulas.adjusted(span, PROFILE) for span in spans]
    axes = {
        "intelligence": formulas.intelligence(by_split, row["g_med"], PROFILE),
        "calibration": formulas.calibration(parts, row["over_limit_share"]),
        "speed": formulas.speed(spans, PROFILE),
        "cost": formulas.cost(usd_per_1000, PROFILE),
    }
    return axes | {n: formulas.composite(axes, r, PROFILE) for n, r in PROFILE.composites.items()}


@pytest.mark.parametrize("row", ROWS.values(), ids=list(ROWS))
def test_every_published_figure_comes_out(row):
    published = {name: value for name, value in row["published"].items() if value is not None}
    found = worked_out(row, row["usd_per_1000"])
    assert {name: found[name] for name in published} == pytest.approx(published, rel=0, abs=1e-9)


def test_ajev_is_listed_and_over_the_cap():
    each, rest = divmod(1_530_069, 1485)
    answered = [result(n, {"a": 1.0}, tokens=(each + (n <= rest), 0)) for n in range(1, 1486)]
    refused = [result(n, tokens=None, status=422) for n in range(1486, 1501)]
    estimate = estimate_cost(answered + refused, range(1486, 1501), price_of("ajev-lm6q"), CAPS)
    assert (estimate.price.outcome, estimate.flags) == ("listed", [])
    assert (
        f"{estimate.usd_per_1000:.6f} {estimate.usd_per_1000_all_items:.6f}" == "0.092731 0.091804"
    )
    assert f"{estimate.times_cap:.3f}" == "1.436"
    found = worked_out(ROWS["ajev-gemma4-31b-lm6q"], float(estimate.usd_per_1000))
    assert f"{found['A']:.1f}" == "43.7"


def test_hopper_is_unlisted_and_takes_its_siblings_rates():
    price = price_of("hopper-12b")
    assert (price.outcome, str(price.rates.input), str(price.rates.output)) == (
        "unlisted",
        "0.05",
        "0.15",
    )
    assert not price.is_own_estimate
    assert f"{formulas.adjusted(0.163815, PROFILE):.1f}" == "0.5"


def test_classone_is_unknown_and_not_publishable_yet():
    price, row = price_of("classone-e2b"), ROWS["classone-gemma4-e2b"]
    assert (price.outcome, price.is_own_estimate) == ("unknown", True)
    assert "not publishable" in price.warning
    assert f"{formulas.adjusted(0.029479, PROFILE):.1f}" == "0.2"
    assert f"{worked_out(row, row['usd_per_1000'])['A']:.1f}" == "0.5"
