"""Attempts that follow from others: retries, kept nodes, exposures, resumes and reproductions."""

import shutil
import time
from decimal import Decimal

import pytest

from tests.lab import SECRET, make_items, wait_for
from tests.marks import slow
from tests.parts.mirror import HubMirror


def test_a_smoke_attempt_needs_no_pool_key_and_never_opens_the_pool(lab, crossed):
    lab.row()
    (lab.root / "keys" / "pool.key").unlink()
    (lab.root / "pools" / "secret" / "items.jsonl.age").unlink()
    ran = lab.run("smoke", "toy")
    assert (ran["status"], ran["items"]["released"]) == ("passed", 0)
    assert ran.attempt.receipt["gates"][-1]["name"] == "hold"
    assert SECRET.encode() not in crossed


def test_a_retry_is_a_new_linked_attempt_that_shows_what_changed(lab):
    lab.row("toy", "one_based")
    lab.run("retry", "toy", expect=2)
    lab.run("smoke", "toy", expect=3)
    lab.add_to_row("toy", '[mapping]\nscore_keys = "one-based"')
    lab.run("retry", "toy", expect=2)
    ran = lab.run("retry", "toy", "--why", "it counts from 1", as_json=False)
    assert 'row.mapping.score_keys: (unset) -> "one-based"' in ran.stdout
    first, second = lab.run("attempts")["attempts"]
    assert "score-keys-are-indices" in first["reason"]
    assert (second["mode"], second["status"], second["links"]["retry_of"]) == ("smoke", "passed", 1)
    assert second["minutes"] >= 0
    assert "no failed attempt" in lab.run("retry", "toy", expect=2).stderr


@pytest.mark.slow
def test_twelve_smoke_attempts_on_a_kept_node_rent_once_and_download_once(lab, network, rent_from):
    with HubMirror(network.gateway) as mirror:
        mirror.add("org/model", "a" * 40, {"model.safetensors": b"w" * 5000}, lfs=lambda _: True)
        verda = rent_from("verda", downloads="node")
        lab.env |= {"HF_ENDPOINT": mirror.url, "HF_HOME": str(lab.root.parent / "hub")}

        def try_noul(value, *command, expect):
            weights = '[[weights]]\nname = "base"\nrepo = "org/model"'
            lab.row("toy", f"noul={value}", top='node = "verda"', tables=weights)
            return lab.finish(lab.start(*command), expect)

        assert try_noul(12, "smoke", "toy", "--keep", "10m", expect=3)["teardown"] == "kept"
        for value in range(11, 0, -1):
            try_noul(value, "retry", "toy", "--why", f"try {value}", expect=3 * (value > 1))
        assert lab.run("audit", "--live")["rentals"][0]["teardown"] == "kept"
        assert lab.reap()[0]["result"] == "left alone"
        final = try_noul(1, "measure", "toy", expect=0).attempt.receipt
    assert [kind for kind, _ in verda.creates].count("instance") == 1
    assert len([request for request in mirror.requests if request.port == "cdn"]) == 1
    earlier = final["earlier_attempts"]
    assert [attempt["status"] for attempt in earlier] == ["refused"] * 11 + ["passed"]
    assert all(Decimal(attempt["usd"]) > 0 for attempt in earlier)
    total = sum(Decimal(attempt["usd"]) for attempt in earlier) + Decimal(final["cost"]["usd"])
    assert Decimal(final["cost"]["rental_usd"]) == total
    assert [gate["name"] for gate in final["gates"]] == [
        "inventory",
        "isolation",
        "smoke",
        "time-gate",
        "hold",
    ]
    assert verda.holdings() == []
    (rental,) = lab.run("audit", "--live")["rentals"]
    assert (rental["attempts"], Decimal(rental["usd"])) == (list(range(1, 14)), total)


@pytest.mark.parametrize("sandbox", [slow("bubblewrap"), "docker"], indirect=True)
def test_a_kept_node_is_checked_again_and_never_goes_to_another_row(lab, sandbox):
    folder = lab.row(weights=True)
    lab.row("other")
    kept = lab.run("smoke", "toy", "--keep", "5m").attempt.receipt["rental"]["tag"]
    assert lab.run("smoke", "other").attempt.receipt["rental"]["tag"] != kept
    (folder / "weights" / "model.bin").write_bytes(b"TOY" * 1000)
    ran = lab.run("measure", "toy", expect=3)
    assert (ran["links"]["node_kept_by"], ran["failed_checks"]) == (1, ["weights-match-manifest"])
    assert ran["teardown"] == "confirmed"
    lab.run("audit", "--live")


def test_a_node_that_is_kept_too_long_is_red_until_it_is_reaped(lab, rent_from):
    verda = rent_from("verda")
    lab.row(top='node = "verda"')
    lab.run("smoke", "toy", "--keep", "1s")
    lab.end_watchdogs()
    time.sleep(1)
    assert "kept too long" in lab.run("audit", expect=5).stdout
    lab.run("reap")
    assert verda.holdings() == []
    assert lab.run("audit", "--live")["rentals"][0]["shred"]["done"]


def test_a_row_can_require_a_passed_smoke_on_the_same_pins(lab):
    lab.row(top="require_smoke = true")
    assert "sealrun smoke toy" in lab.run("measure", "toy", expect=2).stderr
    lab.run("smoke", "toy")
    lab.add_to_row("toy", '[limits]\nlease = "2h"')
    lab.run("amend", "toy", "--why", "longer")
    lab.run("measure", "toy", expect=2)
    lab.run("smoke", "toy")
    lab.run("measure", "toy")


def test_a_system_is_shown_a_pool_once_whatever_its_row_is_called(lab):
    lab.seal(make_items(12, {2: "!die"}))
    folder = lab.row(weights=True)
    lab.run("measure", "toy", expect=4)
    alias = shutil.copytree(folder, folder.with_name("alias"))
    (alias / "server" / "other.py").write_text("")
    (alias / "weights" / "model.bin").rename(alias / "weights" / "renamed.bin")
    lab.run("pin", "alias")
    for command in (["measure", "toy"], ["retry", "toy"], ["measure", "alias"]):
        assert "already seen" in lab.run(*command, expect=2).stderr
    assert "ended by the system" in lab.run("measure", "toy", "--resume", expect=2).stderr
    assert len(lab.run("attempts")["attempts"]) == 1
    again = lab.run("measure", "alias", "--again", "a fix", expect=4).attempt.receipt
    assert again["again"] == "a fix"
    seen = lab.run("exposures")["exposures"]
    assert [(s["row"], s["node"], s["again"]) for s in seen] == [
        ("toy", "local", None),
        ("alias", "local", "a fix"),
    ]


def test_a_refused_attempt_is_no_exposure_and_a_public_pool_is_exempt(lab):
    lab.seal(make_items(3), "open", "--public")
    lab.row("toy", "one_based")
    lab.run("measure", "toy", expect=3)
    lab.add_to_row("toy", '[mapping]\nscore_keys = "one-based"')
    lab.run("retry", "toy", "--why", "mapped")
    assert [lab.run("measure", "toy", "--pool", "open")["attempt"] for _ in range(2)] == [3, 4]


def test_an_interrupted_run_goes_on_from_its_first_unmeasured_item(lab):
    items = make_items(12, {5: "!stalls"})
    lab.seal(items)
    lab.row(tables='[limits]\nrequest_timeout = "8s"')
    process = lab.start("measure", "toy")
    wait_for(lambda: len(lab.attempt(1).raw) == 4, "four results")
    process.kill()
    process.wait()
    assert "sealrun reap" in lab.run("measure", "toy", "--resume", expect=2).stderr
    lab.run("reap")
    row = lab.root / "rows" / "toy" / "row.toml"
    pinned = row.read_text()
    row.write_text(pinned.replace("8s", "9s"))
    assert "no longer those" in lab.run("measure", "toy", "--resume", expect=2).stderr
    row.write_text(pinned)
    ran = lab.run("measure", "toy", "--resume")
    texts = [item["state"] for item in items]
    assert (lab.attempt(1).seen, ran.attempt.seen[:8]) == (texts[:5], texts[4:])
    assert (ran["links"]["resumes"], ran["items"]["answered"]) == (1, 8)
    assert (ran["score"]["items"]["failed"], ran["score"]["sent_again"]) == (0, 1)
    assert ran["determinism"]["compared"] == 1
    lab.run("measure", "toy", "--resume", expect=2)


def test_reproduce_uses_the_stored_pins_whatever_the_row_says_now(lab):
    folder = lab.row(weights=True)
    first = lab.run("measure", "toy")["dir"]
    lab.row("toy", "noul=0.2", weights=True)
    lab.run("amend", "toy", "--why", "another threshold")
    changed = lab.run("measure", "toy", "--again", "changed")["dir"]
    shutil.rmtree(folder / "server")
    (folder / "row.toml").write_text("broken")
    lab.run("reproduce", first, expect=2)
    again = lab.run("reproduce", first, "--again", "a sceptic asked")
    assert again["links"]["reproduces"] == 1
    same, other = (lab.run("compare", first, second) for second in (again["dir"], changed))
    assert (same["same_pins"], same["compared"], same["flipped"]) == (True, 12, 0)
    assert (other["same_pins"], other["flipped_positions"]) == (False, [1, 4, 7, 10])
    assert abs(other["largest_probability_difference"] - 0.7) < 1e-9
    assert any("noul=0.2" in line for line in other["differences"])
    lab.run("audit")


def test_the_repeat_reports_a_system_that_is_not_deterministic(lab):
    drifts = (
        "D, n = decide, iter(range(10**6)); decide = lambda q, t: D(q, t) | "
        "({'noul': 0.9 if next(n) < 40 else 0.1} if 'zq-' in t and q['type'] == 'noul' else {})"
    )
    lab.seal(make_items(120))
    lab.row("toy", f"before={drifts}")
    found = lab.run("measure", "toy")["determinism"]
    assert (found["asked"], found["bit_identical"], found["flipped"]) == (12, 8, 4)
    assert abs(found["largest_difference"] - 0.8) < 1e-9
