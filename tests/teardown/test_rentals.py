"""Whole attempts on rented machines, while the provider or the machine misbehaves."""

import csv
import io
import json
from datetime import timedelta
from decimal import Decimal

import pytest

from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.evidence.rentals import Tag
from sealrun.manifests.evidence.stages import seconds_by_phase
from sealrun.manifests.fields import now
from tests.lab import Lab, make_items, wait_for
from tests.marks import slow
from tests.nodes import WAIVER, files_holding
from tests.parts.nvidia_tools import HOLDER_MIB
from tests.rehearse import KINDS, rehearsal

H100 = '[hardware]\ngpu = "H100"\n'


def instances_made(standin):
    return [name for kind, name in standin.creates if kind == "instance"]


# The node contract covers each kind at every change.
@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_the_rehearsal(lab, kind):
    with rehearsal(lab, kind):
        ran = lab.run("measure", "demo")
        assert lab.run("audit", "--live")["clean"]
    receipt = ran.attempt.receipt
    assert ran["items"]["answered"] == 60
    source = "the node's own system" if kind == "slurm" else "pulled by the node"
    assert receipt["staging"]["image"]["source"] == source
    assert receipt["staging"]["bytes_downloaded_by_node"] > receipt["pins"]["weights"][0]["bytes"]
    # That is pip, which installs the wheels. They would be over 40 MB.
    assert receipt["staging"]["bytes_from_controller"] < 15e6
    assert "H100" in receipt["hardware"]["gpus"][0]["name"]
    assert receipt["hardware"]["gpus"][0]["driver"]
    assert receipt["shred"]["gpu_free"]
    assert [use["memory_mib"] for use in receipt["launch"]["gpu_use"]] == [HOLDER_MIB]
    paid = seconds_by_phase(Receipt.model_validate(receipt), paid_only=True)
    assert sum(paid.values()) == pytest.approx(receipt["cost"]["seconds"], abs=0.01)
    said = lab.run("report", ran["dir"]).stdout
    assert ("Starting the system: " in said) == bool(receipt["cost"]["seconds"])


def test_a_plan_shows_the_offer_and_the_worst_case_and_creates_nothing(lab, provider):
    lab.row(tables=H100 + WAIVER)
    shown = lab.run("plan", "toy").json
    assert "H100" in shown["offer"]["gpu"]
    assert Decimal(shown["worst_case_usd"]) > Decimal(shown["offer"]["usd_per_hour"])
    likely = shown["estimate"]
    hours = Decimal(likely["usd"]) / Decimal(shown["offer"]["usd_per_hour"])
    assert 0 <= float(hours) * 60 - likely["minutes"] <= 10
    assert f"about USD {Decimal(likely['usd']):.2f}" in lab.run("plan", "toy", as_json=False).stdout
    assert ("no time limit" in str(shown["warnings"])) == (provider.kind == "verda")
    assert ("stays on" in shown["worst_case_assumes"]) == (provider.kind == "verda")
    assert shown["worst_case_assumes"] in lab.run("plan", "toy", as_json=False).stdout
    assert (provider.creates, list((lab.root / "runs").iterdir())) == ([], [])
    lab.configure(top="reap_scheduled = true")
    assert "no time limit" not in str(lab.run("plan", "toy")["warnings"])


def test_without_credentials_a_plan_says_so_and_a_measurement_does_not_start(lab, provider):
    lab.row(tables=WAIVER)
    lab.env |= dict.fromkeys(provider.environment(), "")
    assert next(iter(provider.environment())) in lab.run("plan", "toy")["still_needed"][0]
    lab.run("measure", "toy", expect=2)
    assert provider.requests == []


def test_the_worst_case_must_fit_the_attempts_cap_and_the_workspaces(lab, rent_from):
    verda = rent_from("verda")
    lab.configure(top='node = "verda"')
    lab.row(tables=H100)
    lab.row("other", tables=H100)
    assert "over the budget" in lab.run("measure", "toy", "--budget", "0.5", expect=2).stderr
    worst = Decimal(lab.run("plan", "toy")["worst_case_usd"])
    path = lab.root / "sealrun.toml"
    path.write_text(path.read_text().replace("total_usd = 100", f"total_usd = {worst * 3 / 2}"))
    lab.run("smoke", "toy", "--keep", "5m")
    assert "workspace's cap" in lab.run("smoke", "other", expect=2).stderr
    assert lab.run("measure", "toy", "--budget", "0.0001", expect=3)["failed_checks"] == [
        "fits-budget"
    ]
    assert len(instances_made(verda)) == 1
    lab.run("smoke", "other")


def test_a_sealed_pool_goes_to_strangers_only_with_a_waiver(lab, rent_from):
    lium = rent_from("lium")
    lab.row(top='node = "lium"')
    assert "untrusted_host" in lab.run("measure", "toy", expect=2).stderr
    assert lium.creates == []
    lab.run("smoke", "toy")
    lab.add_to_row("toy", WAIVER)
    lab.run("amend", "toy", "--why", "no other host has this card")
    assert "untrusted_host" in lab.run("measure", "toy").attempt.receipt["waivers"]


def test_credentials_reach_no_node_log_or_receipt(lab, provider, crossed):
    lab.row()
    provider.fault("echo_secrets", times=1)
    first = lab.run("smoke", "toy", "-v", expect=None)
    ran = lab.run("smoke", "toy", "--keep", "5m", "-v")
    (host,) = provider.hosts
    environments = host.run(["sh", "-c", "cat /proc/[0-9]*/environ"], errors="replace").stdout
    for secret in provider.environment().values():
        assert secret not in first.text + ran.text + json.dumps(ran.attempt.receipt) + environments
        assert secret.encode() not in crossed
        assert files_holding(lab.root, secret) == files_holding(host.disk, secret) == []


@pytest.mark.parametrize(
    ("provider", "fault"),
    [
        ("verda", "create_reply_lost"),
        slow("verda", "running_before_sshd"),
        slow("lium", "create_reply_lost"),
        ("lium", "running_before_sshd"),
    ],
    indirect=["provider"],
)
def test_a_rough_start_still_gives_one_machine(lab, provider, fault):
    lab.row()
    provider.fault(fault)
    assert lab.run("smoke", "toy")["teardown"] == "confirmed"
    assert (len(instances_made(provider)), provider.holdings()) == (1, [])


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("never_running", "not up after"), ("no_docker", "docker.sock"), ("wrong_gpu", "nvidia-smi")],
)
def test_a_machine_that_is_not_ready_is_given_back(lab, rent_from, fault, reason):
    verda = rent_from("verda", ready_timeout="5s")
    lab.row(top='node = "verda"', tables=H100)
    verda.fault(fault)
    ran = lab.run("measure", "toy", expect=4)
    assert (ran["fault"], ran["teardown"], ran["items"]["released"]) == (
        "infrastructure",
        "confirmed",
        0,
    )
    assert reason in ran["reason"]
    assert verda.holdings() == []


@pytest.mark.parametrize("provider", ["verda", slow("lium")], indirect=True)
def test_a_host_key_that_changes_is_never_logged_in_to_again(lab, provider):
    lab.row(tables=WAIVER)
    lab.run("smoke", "toy", "--keep", "5m")
    provider.fault("changed_host_key")
    ran = lab.run("measure", "toy", expect=4)
    assert "host key changed" in ran["reason"]
    assert (ran["items"]["released"], ran.attempt.receipt["shred"]["done"]) == (0, False)
    assert provider.holdings() == []


@pytest.mark.parametrize("provider", ["verda", slow("lium")], indirect=True)
def test_with_the_api_down_at_teardown_audit_stays_red_until_reap_confirms(lab, provider):
    lab.row(tables=WAIVER)

    def go_down(*_):
        provider.down = "release" in lab.attempt(1).steps

    provider.on_request = go_down
    ran = lab.run("measure", "toy", expect=5)
    assert (ran["status"], ran["teardown"]) == ("complete", "unconfirmed")
    lab.end_watchdogs()
    instance = next(id_ for kind, id_, _ in provider.holdings() if kind == "instance")
    assert all(words in ran.stderr for words in (instance, "an hour", "sealrun reap"))
    first_receipt = (ran.attempt.path / "receipt.json").read_bytes()
    lab.run("reap", expect=5)
    assert instance in lab.run("audit", expect=5)["problems"][0]["detail"]

    provider.on_request, provider.down = None, False
    lab.env |= provider.environment(other_account=True)
    assert "another account" in lab.run("reap", expect=5).stdout
    lab.env |= provider.environment(rotated=True)
    lab.run("audit", expect=5)
    lab.run("reap")
    assert provider.holdings() == []
    assert lab.run("audit", "--live")["rentals"][0]["teardown"] == "confirmed"
    assert (ran.attempt.path / "receipt.json").read_bytes() == first_receipt
    verified = lab.run("verify", ran["dir"])
    assert (verified["receipt"]["teardown"]["status"], verified["teardown"]) == (
        "unconfirmed",
        "confirmed",
    )

    next((ran.attempt.path / "later").glob("*confirmation.json")).unlink()
    lab.run("audit", expect=5)


@pytest.mark.parametrize("fault", ["delete_ignored", "trash_not_purged"])
def test_what_the_provider_keeps_is_never_called_gone(lab, rent_from, fault):
    verda = rent_from("verda", release_timeout="1s")
    verda.fault("volume_trashed")
    verda.fault(fault)
    lab.row(top='node = "verda"')
    left = lab.run("smoke", "toy", expect=5).attempt.receipt["teardown"]["resources"]
    assert "volume" in {status["kind"] for status in left if status["state"] == "present"}


@pytest.mark.slow
def test_a_lost_machine_is_the_infrastructures_fault_and_the_run_can_go_on(lab, rent_from):
    verda = rent_from("verda", reconnect_timeout="1s")
    lab.seal(make_items(70, {52: "!stalls"}))
    lab.row("toy", "delay=0.1", top='node = "verda"')
    process = lab.start("measure", "toy")
    wait_for(lambda: len(lab.attempt(1).raw) == 51, "the item that hangs")
    verda.evict()
    ran = lab.finish(process, 4)
    assert (ran["fault"], ran["teardown"]) == ("infrastructure", "confirmed")
    stream = ran.attempt.receipt["stream"]
    assert (stream["exact"], ran.attempt.receipt["shred"]["done"]) == (False, False)
    assert 1 <= stream["unmeasured"] <= 10
    resumed = lab.run("measure", "toy", "--resume").attempt
    assert [r["position"] for r in ran.attempt.raw + resumed.raw if r["ok"]] == list(range(1, 71))


def test_a_full_disk_does_not_stop_the_release(lab, rent_from, monkeypatch):
    from sealrun.manifests.evidence import chain
    from sealrun.manifests.io import files

    verda = rent_from("verda")
    lab.row(top='node = "verda"')

    def append_until_full(path, lines, **options):
        if "smoke" in lab.attempt(1).steps:
            raise OSError(28, "No space left on device")
        files.append_lines(path, lines, **options)

    with monkeypatch.context() as patch:
        patch.setattr(chain, "append_lines", append_until_full)
        ran = lab.run("measure", "toy", expect=4)
    assert "teardown is confirmed" in ran.stderr
    assert verda.holdings() == []
    lab.run("reap")
    lab.run("audit", "--live")


def test_from_tags_alone_only_our_expired_machines_are_released(lab, provider, tmp_path):
    hour, ours = timedelta(hours=1), lab.workspace.id
    expired, current = Tag.new(ours, now() - hour), Tag.new(ours, now() + hour)
    foreign = Tag.new("0badc0de", now() - hour)
    for name in (expired, current, foreign, "somebody-elses"):
        provider.plant(str(name))
    assert {p["what"] for p in lab.run("audit", "--live", expect=5)["problems"]} == {
        str(expired),
        str(current),
    }

    elsewhere = Lab(tmp_path / "another-machine")
    elsewhere.env = lab.env
    (elsewhere.root / "sealrun.toml").write_text((lab.root / "sealrun.toml").read_text())
    before = provider.holdings()
    elsewhere.run("reap", "--dry-run")
    assert provider.holdings() == before
    results = {one["what"]: one["result"] for one in elsewhere.reap()}
    assert results == {
        str(expired): "confirmed",
        str(current): "left alone",
        str(foreign): "left alone",
    }
    assert provider.holdings() == [held for held in before if str(expired) not in held[2]]
    (rental,) = elsewhere.run("audit")["rentals"]
    assert (rental["teardown"], rental["shred"]["done"]) == ("confirmed", False)


def test_a_live_audit_needs_the_same_account_and_an_answer(lab, provider):
    lab.row()
    lab.run("smoke", "toy")
    rows = list(csv.DictReader(io.StringIO(lab.run("audit", "--csv", as_json=False).stdout)))
    assert [(row["row"], row["teardown"]) for row in rows] == [("toy", "confirmed")]
    provider.down = True
    assert "could not be asked" in lab.run("audit", "--live", expect=5).stdout
    provider.down = False
    lab.env |= provider.environment(other_account=True)
    assert "account" in lab.run("audit", "--live", expect=5).stdout
