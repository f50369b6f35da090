"""What `plan` expects a measurement to take. It lives here for the three measured rows."""

import pytest

from tests.lab import make_items


def phases(lab, *arguments):
    return lab.run("plan", *arguments)["estimate"]["phases"]


def test_an_estimate_goes_by_the_rows_own_run(measured):
    receipt = measured.attempt(1, "dear").receipt
    stream, stages = receipt["stream"], {s["stage"]: s["seconds"] for s in receipt["stages"]}
    found = phases(measured, "dear", "--pool=demo")
    assert found["start"] == {"seconds": pytest.approx(stages["launch"]), "source": "this row"}
    assert found["answers"]["seconds"] == pytest.approx(stream["seconds"] / 120 * (60 + 6))


def test_a_new_row_gets_the_nodes_times_and_stated_assumptions(measured):
    stated = '[[weights]]\nname = "base"\nrepo = "org/m"\ntotal_bytes = 62_500_000_000\n'
    measured.row("new", tables=stated)
    shown = measured.run("plan", "new", "--lease=5m").json
    found = shown["estimate"]["phases"]
    assert (found["boot"]["source"], shown["estimate"]["usd"]) == ("this node", None)
    assert found["files"] == {"seconds": 500, "source": "assumed"}
    assert found["answers"] == {"seconds": 33, "source": "assumed"}
    assert "longer than the lease" in str(shown["warnings"])


def test_a_run_at_another_concurrency_is_scaled_to_the_pools(measured):
    measured.seal(make_items(60), "many", "--public", "--concurrency=16")
    seconds = measured.attempt(1, "dear").receipt["stream"]["seconds"]
    found = phases(measured, "dear", "--pool=many")
    assert found["answers"]["seconds"] == pytest.approx(seconds / 120 * (60 + 6) / 4)
