"""Campaigns: many rows under one budget, whatever goes wrong on the way."""

import os
import pty
import signal
import subprocess
import sys
from collections import Counter
from decimal import Decimal
from itertools import accumulate

import pytest

from tests.lab import CHECKOUT, make_items, read_lines, wait_for

PRICED = '[pricing]\nbase_model = "google/gemma-4-31B-it"\n'


def rows(lab, count, *habits, **options):
    names = [f"row-{number}" for number in range(count)]
    for name in names:
        lab.row(name, *habits, weights=True, **{"tables": PRICED} | options)
    return names


def statuses(ran):
    return {row["row"]: row["status"] for row in ran["rows"]}


def most_at_once(lab, weight):
    """The peak, over the ledger's order, of what the open attempts add up to."""
    open_now, changes = {}, [0]
    for entry in read_lines(lab.root / "ledger.jsonl"):
        key = entry["data"].get("row"), entry["data"].get("attempt")
        if entry["step"] == "opened":
            open_now[key] = weight(entry["data"])
            changes.append(open_now[key])
        elif entry["step"] == "closed":
            changes.append(-open_now.pop(key))
    return max(accumulate(changes))


@pytest.mark.slow
def test_twelve_rows_survive_a_bad_row_a_lost_node_and_a_killed_controller(lab, rent_from):
    verda = rent_from("verda", reconnect_timeout="1s")
    lab.seal(make_items(90))
    names = rows(lab, 12, "delay=0.04")
    lab.row("row-5", "one_based", weights=True)
    campaign = ["campaign", "--all", "--pool", "secret", "--node", "verda", "--parallel", 4]
    campaign += ["--budget", "0.5"]
    process = lab.start(*campaign)
    wait_for(lambda: lab.attempt(1, "row-0").raw, "the first results")
    verda.evict(
        read_lines(lab.attempt(1, "row-0").path / "journal.jsonl")[0]["data"]["rental"]["tag"]
    )
    wait_for(lambda: lab.attempt(1, "row-6").raw, "the second half", 200)
    process.kill()
    lab.finish(process, -9)
    assert verda.holdings()

    ran = lab.run(*campaign, expect=3)
    assert statuses(ran) == dict.fromkeys(names, "complete") | {"row-5": "refused"}
    assert ran["ranked"] == 11
    assert lab.attempt(1, "row-0").receipt["fault"] == "infrastructure"
    for name in set(names) - {"row-5"}:
        raw = [
            line
            for path in lab.root.glob(f"runs/{name}/*/*/raw.jsonl")
            for line in read_lines(path)
        ]
        assert sorted(line["position"] for line in raw) == list(range(1, 91)), name
    attempts = lab.run("attempts")["attempts"]
    assert Counter(a["row"] for a in attempts if a["status"] == "refused") == {"row-5": 1}
    assert 0 < Decimal(ran["usd"]) == sum(Decimal(a["usd"]) for a in attempts) <= Decimal("0.5")
    assert most_at_once(lab, lambda _: 1) == 4
    assert verda.holdings() == [] and set(Counter(verda.creates).values()) == {1}
    lab.run("audit", "--live")
    assert not any(row["attempts_made"] for row in lab.run(*campaign, expect=3)["rows"])


def test_the_budget_holds_across_rows_in_flight_and_across_runs(lab, rent_from):
    rent_from("verda")
    names = rows(lab, 3, top='node = "verda"')
    worst = Decimal(lab.run("plan", names[0])["worst_case_usd"])
    campaign = ["campaign", "--pool", "secret", "--parallel", 3, "--budget", worst * Decimal("1.5")]
    assert lab.run(*campaign, *names[:2])["ranked"] == 2
    assert most_at_once(lab, lambda opened: Decimal(opened["worst_case_usd"])) == worst
    # This would fit, had the first run cost nothing.
    ran = lab.run(*campaign, *names, "--budget", worst, expect=2)
    assert list(statuses(ran).values()) == ["complete", "complete", "over budget"]


def test_the_infrastructure_gets_another_offer_and_three_tries(lab, rent_from):
    verda = rent_from("verda", ready_timeout="200ms")
    verda.fault("never_running")
    ran = lab.run("campaign", *rows(lab, 1), "--pool", "secret", "--node", "verda", expect=4)
    assert ran["rows"][0]["attempts_made"] == [1, 2, 3]
    offers = [lab.attempt(number, "row-0").receipt["rental"]["offer"] for number in (1, 2, 3)]
    assert len({(offer["instance_type"], offer["location"]) for offer in offers}) == 3
    assert verda.holdings() == []


@pytest.mark.slow
def test_rows_take_turns_on_your_own_machine_and_an_amended_row_is_tried_again(lab):
    lab.row("careful", top="require_smoke = true", weights=True)
    lab.row("odd", "one_based", weights=True)
    lab.row("broken", top="no_such_key = 1")
    campaign = ["campaign", "--all", "--pool", "secret", "--parallel", 3]
    ran = lab.run(*campaign, expect=3)
    assert statuses(ran) == {"broken": "not started", "careful": "complete", "odd": "refused"}
    assert "careful 2: stream" in ran.stderr and "no_such_key" in ran.stderr
    assert most_at_once(lab, lambda _: 1) == 1
    lab.add_to_row("odd", '[mapping]\nscore_keys = "one-based"')
    lab.run("amend", "odd", "--why", "it counts from 1")
    made = {row["row"]: row["attempts_made"] for row in lab.run(*campaign, expect=2)["rows"]}
    assert made == {"broken": [], "careful": [], "odd": [2]}


@pytest.mark.slow
def test_retry_and_again_take_up_rows_that_were_left(lab):
    lab.seal(make_items(12, dict.fromkeys((4, 5, 6), "!400")))
    lab.row("stopped", weights=True)
    lab.row("slow", "delay=0.05", weights=True, tables="[limits]\ntime_margin = 300")
    campaign = ["campaign", "--all", "--pool", "secret"]

    def made(*options, expect):
        ran = lab.run(*campaign, *options, expect=expect)
        return {row["row"]: (row["status"], row["attempts_made"]) for row in ran["rows"]}

    assert made("--lease", "2m", expect=4) == {"slow": ("refused", [1]), "stopped": ("failed", [1])}
    assert made(expect=4) == {"slow": ("refused", []), "stopped": ("failed", [])}
    assert made("--retry", expect=4) == {"slow": ("failed", [2]), "stopped": ("failed", [])}
    lab.add_to_row("stopped", '[[refusals]]\nstatus = 400\ntext = "cannot do"')
    lab.run("amend", "stopped", "--why", "that is its refusal")
    assert made("--again", "amended", expect=4)["stopped"] == ("complete", [2])


def test_no_second_machine_is_rented_while_the_first_is_unconfirmed(lab, rent_from):
    verda = rent_from("verda", ready_timeout="200ms", release_timeout="200ms")
    verda.fault("never_running")
    verda.fault("delete_ignored")
    campaign = ["campaign", *rows(lab, 1), "--pool", "secret", "--node", "verda"]
    assert [lab.run(*campaign, expect=5)["rows"][0]["attempts_made"] for _ in "12"] == [[1], []]


@pytest.mark.slow
def test_a_build_without_packages_needs_one_smoke_attempt(lab):
    rows(lab, 1, top="require_smoke = true", tables='[build]\ninstall = ["true"]')
    (row,) = lab.run("campaign", "row-0", "--pool", "secret")["rows"]
    assert (row["status"], row["attempts_made"]) == ("complete", [1, 2])


def test_ctrl_c_tears_down_every_row_and_a_second_campaign_is_refused(lab, rent_from):
    verda = rent_from("verda")
    verda.fault("never_running", times=1)
    lab.seal(make_items(12, {3: "!hang"}))
    campaign = ["campaign", *rows(lab, 3), "--pool", "secret", "--node", "verda", "--parallel", 2]
    process = lab.start(*campaign)
    wait_for(lambda: list(lab.root.glob("runs/*/*/private/raw.jsonl")), "results")
    assert "has a campaign running" in lab.run(*campaign, expect=2).stderr
    process.send_signal(signal.SIGINT)
    ran = lab.finish(process, 130)
    assert list(statuses(ran).values()) == ["interrupted", "interrupted", "not started"]
    assert ran["audit"]["clean"] and verda.holdings() == []


def test_a_terminal_gets_a_live_table(lab):
    reader, terminal = pty.openpty()
    command = ["-m", "sealrun", "campaign", *rows(lab, 1), "--pool", "secret"]
    process = subprocess.Popen(
        [sys.executable, *command, "--workspace", lab.root],
        env=os.environ | lab.env | {"TERM": "xterm"},
        cwd=CHECKOUT,
        stdout=terminal,
        stderr=terminal,
    )
    shown = b""
    while b"Board:" not in shown and b"Error" not in shown:
        shown += os.read(reader, 4096)
    assert process.wait() == 0
    assert b"attempt  stage" in shown and b"1 running; about USD 0.00" in shown
    os.close(reader), os.close(terminal)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [([], "rows or --all"), (["--all"], "no row of your own"), (["dmeo"], "Did you mean")],
)
def test_bad_input_starts_nothing(lab, arguments, said):
    assert said in lab.run("campaign", *arguments, "--pool", "demo", expect=2).stderr
    assert lab.run("attempts")["attempts"] == []
