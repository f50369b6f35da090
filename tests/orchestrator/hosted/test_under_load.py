"""A latency under load is labelled so, is never set beside a serial one, and decides no rank."""

import csv
import json
import shutil
import time

import pytest

from sealrun.tasks.jevbench.profile import JevBenchProfile
from tests.lab import Lab, make_items
from tests.parts.hosted import KEY, hosted_api


def test_the_same_items_at_two_concurrencies_are_two_rankings(theirs):
    lab, items = theirs.lab, [{"input": f"say:{n}", "target": str(n)} for n in range(1, 13)]
    lab.seal(items, "chat", "--scorer=number", "--public")
    lab.seal(items, "many", "--scorer=number", "--public", "--concurrency=4")
    theirs.row(name="modest", tables="[limits]\nconcurrency = 2")
    serial = theirs.measure()
    lab.run("campaign", "theirs", "modest", "--pool", "many")
    loaded = lab.root / "runs/theirs/002"

    one, many = lab.run("report")["rankings"]
    assert one["pool_sha256"] == many["pool_sha256"]
    assert (one["concurrency"], [row["frontiers"] for row in one["rows"]]) == (1, [["latency"]])
    found = {r["row"]: (r["rank"], r["at_once"], r["frontiers"]) for r in many["rows"]}
    assert (many["concurrency"], found) == (4, {"modest": (1, 2, []), "theirs": (1, 4, [])})
    marks = {row["row"]: row["marks"] for row in many["rows"]}
    assert [name for name in marks if "fewer-at-once" in marks[name]] == ["modest"]
    reports = lab.root / "reports"
    lines = csv.DictReader((reports / "board.csv").read_text().splitlines())
    assert [line["concurrency"] for line in lines] == ["1", "4", "4"]
    for name in ("board.md", "board.html"):
        before, _, after = (reports / name).read_text().partition("many: hosted APIs, 4 at once")
        assert "under load" not in before and "First token p50 under load" in after
    for name in ("disclosure.md", "report.md", "report.html"):
        assert "under load" not in (reports / "theirs/001" / name).read_text()
        text = (reports / "theirs/002" / name).read_text()
        assert "under load, with up to 4 requests at once" in text and " at a time" not in text
    assert "4 items at once" in (lab.root / "registrations/theirs/many/PREREG.md").read_text()

    compared = lab.run("compare", serial["dir"], loaded)
    assert (compared["at_once"], compared["latency_comparable"]) == ([1, 4], False)
    assert "concurrency: 1 -> 4" in compared["differences"]
    assert "p50" not in lab.run("compare", serial["dir"], loaded, as_json=False).text
    assert "latency under load" in lab.run("compare", loaded, loaded, as_json=False).text
    lab.run("audit")

    shutil.rmtree(lab.root / "pools/many")
    assert "--concurrency 4" in lab.run("reproduce", loaded, expect=2).text


def test_another_concurrency_is_no_way_to_see_a_sealed_pool_again(theirs):
    lab, items = theirs.lab, [{"input": f"say:{n}", "target": str(n)} for n in range(1, 13)]
    lab.seal(items, "chat", "--scorer=number")
    lab.seal(items, "many", "--scorer=number", "--concurrency=4")
    theirs.row(tables='[waivers]\nuntrusted_host = "They have signed."')
    theirs.measure()
    assert "already seen" in theirs.measure("--pool", "many", expect=2).text
    theirs.measure("--pool", "many", "--again", "Faster.")
    assert "**after**" in (lab.root / "registrations/theirs/many/PREREG.md").read_text()
    first, second = (ranking["rows"][0] for ranking in lab.run("report")["rankings"])
    assert (first["attempt"], second["attempt"]) == (1, 2) and "seen-before" in second["marks"]


@pytest.mark.parametrize("concurrency", [1, 8])
def test_the_time_limit_and_speed_hold_only_for_one_at_a_time(tmp_path, short_waits, concurrency):
    lab = Lab(tmp_path / "workspace")
    lab.env["THEIR_KEY"] = KEY
    lab.seal(make_items(24), "secret", "--public", f"--concurrency={concurrency}")
    usual = JevBenchProfile.editions()[0].read_text()
    (lab.root / "hasty.toml").write_text(usual.replace("time_limit_s = 10", "time_limit_s = 0.01"))
    settings = lab.root / "sealrun.toml"
    settings.write_text(f'profile = "hasty.toml"\n{settings.read_text()}')
    with hosted_api(tmp_path / "api") as api:
        api.fault = lambda _: time.sleep(0.02)
        (folder := lab.root / "rows/theirs").mkdir()
        shutil.copy(api.certificate, folder)
        (folder / "row.toml").write_text(
            f'pool = "secret"\n[api]\nurl = "{api.url}"\nkey_env = "THEIR_KEY"\n'
            'certificate = "api.pem"\n[pricing]\nbase_model = "x"\nreason = "Their list."\n'
            "rates = {input = 0.01, output = 0}"
        )
        ran = lab.run("measure", "theirs")
    score, (row,) = ran["score"], lab.run("report")["rankings"][0]["rows"]
    (site,) = json.loads((lab.root / "reports/site/secret-hosted-results.json").read_text())[
        "systems"
    ]
    if concurrency == 1:
        assert (score["accuracy"], score["latency"]["over_limit"]) == (0, 24)
        assert score["speed"] and site["speed"]
        return
    assert score["accuracy"] > 0 and score["calibration"] > 0 and score["cost"] > 0
    assert (score["speed"], score["composite"], site["speed"]) == (None, None, None)
    assert not any(score["composites"].values())
    assert [score["latency"][key] for key in ("adjusted", "over_limit", "times_cap")] == [None] * 3
    assert (row["rank"], row["capability_rank"], row["within_caps"]) == (1, 1, True)
    assert "several items at once" in site["not_ranked_because"] and "composite" in ran.stderr
    assert "both caps" not in (lab.root / "reports/board.html").read_text()
