"""The queue's states, a campaign that works through it, and what that is said to cost."""

from decimal import Decimal

import pytest

from sealrun.manifests.errors import BadInput, looking_at_items
from sealrun.orchestrator.commands import campaign, forecast, submissions
from sealrun.orchestrator.commands import queue as reading
from sealrun.orchestrator.plan import next_step, plan
from tests.evidence.operator import killed
from tests.lab import SECRET, Lab, make_items, read_lines
from tests.queue.forge import queue, states, submit, toy, write


def files_of(lab):
    return {path: path.read_bytes() for path in lab.root.rglob("*") if path.is_file()}


def test_a_campaign_takes_the_queue_in_order_and_each_row_on_its_own_pool(lab):
    lab.seal(make_items(12, {5: "!die"}))
    lab.seal(make_items(9, text="other"), "other")
    lab.row("own")
    submit(lab, "z-first", toy(), "--pool", "other")
    submit(lab, "dies", toy("echo"), "--pool", "secret")
    assert list(states(lab).items()) == [("z-first", "waiting"), ("dies", "waiting")]
    assert [one["row"] for one in lab.run("campaign", "--dry-run", "--pool", "other")["rows"]] == [
        "z-first"
    ]
    ran = lab.run("campaign", expect=4)
    found = [(one["row"], one["pool"], one["status"]) for one in ran["rows"]]
    assert found == [("z-first", "other", "complete"), ("dies", "secret", "failed")]
    assert states(lab) == {"dies": "refused"} and "during the run" in queue(lab)["dies"]["reason"]
    assert SECRET not in lab.run("status").text and "dies" in lab.run("status", as_json=False).text
    assert lab.run("campaign", "--dry-run")["rows"][0]["status"] == "failed"


def test_an_empty_queue_is_no_failure(board):
    assert "No row is waiting" in board.run("campaign", as_json=False).stdout
    assert "No row would run" in board.run("campaign", "--dry-run", as_json=False).stdout
    assert "--pool" in board.run("campaign", "demo", expect=2).stderr


def test_a_row_that_cannot_be_planned_says_why_once_and_until_it_changes(forge):
    lab = forge.operator
    submit(lab, "mine", toy(tables="[hardware]\ngpus = 1"))
    assert lab.run("campaign", "--unattended", expect=2)["rows"][0]["status"] == "not started"
    one = queue(forge.reader())["mine"]
    assert one["state"] == "held" and "needs a GPU, and no node is named" in one["reason"]
    lines = read_lines(lab.root / "ledger.jsonl")
    lab.run("campaign", "--unattended")
    lab.run("campaign", expect=2)
    assert read_lines(lab.root / "ledger.jsonl") == lines
    submit(lab, "mine", toy())
    assert states(lab) == {"mine": "waiting"}


def test_a_withdrawn_row_is_in_no_queue_and_no_campaign(board):
    for name in ("stays", "goes"):
        submit(board, name, toy(name))
    board.run("withdraw", "goes", "--why", "Its author asked.")
    assert list(states(board)) == ["stays"]
    ran = board.run("campaign", "--all", "--pool", "secret", "--dry-run")
    assert [one["row"] for one in ran["rows"]] == ["stays"]
    changed = write(board.root.parent / "sent" / "goes", toy("echo"))
    assert "was withdrawn" in board.run("accept", changed, "--by", "author-1", expect=2).text
    for account in ("author-1", "author-2"):
        write(board.root / "submissions" / account / "goes", toy("echo"))
    _, other = board.run("status")["queue"]
    assert (other["by"], other["state"]) == ("author-2", "refused")


def test_a_row_that_waited_through_a_reveal_is_not_measured_on_public_items(board):
    def forecast(*options):
        return board.run("campaign", "--dry-run", *options)["rows"][0]["status"]

    submit(board, "mine", toy())
    board.run("reveal", "secret", "--out", board.root.parent / "revealed")
    assert states(board) == {"mine": "held"} and "is retired" in queue(board)["mine"]["reason"]
    assert not board.run("campaign", expect=2)["rows"][0]["attempts_made"]
    assert (forecast(), forecast("--retry")) == ("not started", "would measure")
    board.seal(make_items(text="fresh"), "fresh")
    file = board.root / "rows/mine/row.toml"
    file.write_text(file.read_text().replace('pool = "secret"', 'pool = "fresh"'))
    assert (states(board), forecast()) == ({"mine": "waiting"}, "would measure")


def test_a_demo_pool_that_is_not_sealed_yet_holds_no_row_up(tmp_path):
    lab = Lab(tmp_path / "new")
    assert submit(lab, "mine", toy(top='protocol = "chat"'))["pool"] == "demo-chat"
    assert states(lab) == {"mine": "waiting"}
    assert lab.run("campaign", "--dry-run")["rows"][0]["status"] == "would measure"


def test_each_merged_folder_is_shown_as_what_it_is(board):
    merged = board.root / "submissions"
    write(merged / "author-1" / "mine", toy())
    write(merged / "author-2" / "mine", toy())
    write(merged / "author-2" / "long", toy() | {"/".join(["d" * 250] * 5): ""})
    write(merged / "no-account", toy("echo"))
    (merged / "author-2" / "link").symlink_to("a" * 300)
    board.run("collect")
    found = [(one["by"], one["row"], one["state"]) for one in board.run("status")["queue"]]
    assert found == [
        ("author-1", "mine", "waiting"),
        ("author-2", "long", "refused"),
        ("author-2", "mine", "refused"),
        (None, "no-account", "refused"),
    ]
    board.run("accept", merged / "no-account")
    assert states(board)["no-account"] == "waiting"


def test_a_pool_that_is_gone_is_not_the_authors_fault(board):
    board.configure('[intake]\npool = "gone"')
    write(board.root / "submissions" / "author-1" / "mine", toy())
    assert states(board) == {"mine": "held"} and "nothing against" in queue(board)["mine"]["reply"]


def test_an_unforeseen_error_holds_only_its_own_row(board, monkeypatch):
    def fail_for_odd(module, name):
        real = getattr(module, name)

        def failing(workspace, what, *arguments, **options):
            if (getattr(what, "row", None) or what.name) == "odd":
                raise OverflowError(SECRET)
            return real(workspace, what, *arguments, **options)

        monkeypatch.setattr(module, name, failing)

    for name in ("odd", "plain"):
        write(board.root / "submissions" / "author-1" / name, toy(name))
    fail_for_odd(submissions, "accept")
    board.run("collect")
    assert states(board) == {"plain": "waiting", "odd": "held"}
    board.run("accept", board.root / "submissions" / "author-1" / "odd")
    fail_for_odd(reading, "next_step")
    fail_for_odd(forecast, "next_step")
    assert states(board) == {"plain": "waiting", "odd": "held"}
    ran = board.run("campaign", "--dry-run")
    assert [one["status"] for one in ran["rows"]] == ["would measure", "failed"]
    assert SECRET not in ran.text + board.run("status").text


def test_a_dry_run_adds_up_the_plans_and_stops_at_the_budget(lab, rent_from):
    verda = rent_from("verda")
    lab.seal()
    lab.configure(top='node = "verda"')
    for name in ("one", "two", "three"):
        submit(lab, name, toy(name))
    before, plan = files_of(lab), lab.run("plan", "one")
    likely, worst = Decimal(plan["estimate"]["usd"]), Decimal(plan["worst_case_usd"])
    ran = lab.run("campaign", "--dry-run")
    assert (Decimal(ran["estimate_usd"]), Decimal(ran["worst_case_usd"])) == (3 * likely, 3 * worst)
    assert 0 < likely < worst
    ran = lab.run("campaign", "--dry-run", "--budget", worst + likely)
    assert [one["status"] for one in ran["rows"]] == ["would measure"] * 2 + ["over budget"]
    assert "3 rows would run" in lab.run("campaign", "--dry-run", as_json=False).stdout
    assert files_of(lab) == before and not verda.creates
    lab.run("campaign", "--budget", 0, expect=2)
    assert "budget" in queue(lab)["one"]["reason"] and not verda.creates


@pytest.mark.slow
def test_a_submission_that_keeps_losing_its_machine_waits_for_the_operator(lab, monkeypatch):
    monkeypatch.setattr(next_step, "MOST_FAILURES", 2)
    lab.seal()
    submit(lab, "mine", toy())
    for _ in range(2):
        killed(lab, "after:rent", "campaign")
        assert "cut off" in queue(lab)["mine"]["reason"]
        assert lab.run("campaign", "--dry-run")["rows"][0]["status"] == "would resume"
    assert not lab.run("campaign", expect=130)["rows"][0]["attempts_made"]
    assert states(lab) == {"mine": "held"}
    lab.run("campaign", "--retry")
    assert states(lab) == {}


@pytest.mark.parametrize("module", [campaign, plan])
def test_an_unattended_campaign_prints_no_error_that_may_quote_an_item(forge, monkeypatch, module):
    @looking_at_items()
    def fail(*_):
        raise BadInput(f"cannot read {SECRET}")

    submit(lab := forge.operator, "mine", toy())
    monkeypatch.setattr(module, "open_pool" if module is campaign else "open_to_measure", fail)
    assert SECRET not in lab.run("campaign", "--unattended", expect=2).text
    assert SECRET in lab.run("campaign", expect=2).text
    assert SECRET not in (lab.root / "ledger.jsonl").read_text()
