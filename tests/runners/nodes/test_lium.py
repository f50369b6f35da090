"""What is Lium's own: the choice of a host, the time limit, backups, and proof of a pod's end."""

from dataclasses import replace
from datetime import timedelta
from decimal import Decimal

import pytest

from sealrun.manifests.errors import NodeFailed, ProviderFailed, ProviderRefused
from sealrun.manifests.evidence.rentals import MachineNeeds
from sealrun.runners.providers.base import SshAddress
from sealrun.runners.providers.lium.provider import parse_ssh_command
from tests.runners.nodes.renting import H100, Journal, new_tag, renting, states


@pytest.fixture
def rental(monkeypatch):
    with renting("lium", monkeypatch) as rental:
        yield rental


def test_a_host_is_split_only_where_it_allows_and_priced_for_what_is_rented(rental):
    offers = rental.provider.offers(H100)
    assert [(o.gpus, o.usd_per_hour, o.details["shared_host"]) for o in offers] == [
        (1, Decimal("1.9"), True),
        (1, Decimal("2.1"), False),
        (2, Decimal("3.0"), False),
    ]
    assert [offer.details["gpu_power_limited"] for offer in offers] == [False, True, False]
    assert offers[0].details["driver"] == "580.178.04"


def test_a_pod_gets_only_its_share_of_the_disk(rental):
    offers = rental.provider.offers(MachineNeeds(gpus=1, gpu="H100", disk_gb=500))
    assert [offer.details["shared_host"] for offer in offers] == [False, False]


@pytest.mark.parametrize(("disk_gb", "offered"), [(153, [153]), (154, [])])
def test_the_volume_is_two_thirds_of_that_share(rental, disk_gb, offered):
    offers = rental.provider.offers(MachineNeeds(gpus=1, gpu="4090", disk_gb=disk_gb))
    assert [offer.details["disk_gb"] for offer in offers] == offered


def test_an_offer_says_its_cuda_its_python_and_its_download_speed(rental):
    offer = rental.provider.offers(H100)[0]
    assert (offer.cuda, offer.python, offer.download_mbps) == ("13.0", "3.12", 2400)


@pytest.mark.parametrize(
    ("image", "needed", "offered"),
    [
        ("org/image:cuda13.0.2-dind", None, {"13.0"}),
        ("org/image:cuda13.0.2-dind", "12.4", {"13.0"}),
        ("nvidia/cuda:13.0.2-devel-ubuntu24.04", None, {"13.0"}),
        ("org/image:cuda12.8.1-dind", None, {"12.8", "13.0"}),
        ("org/image:cuda12.8.1-dind", "13", {"13.0"}),
        ("org/image:cuda12.8.1-dind", "13.1", set()),
        ("org/image:dind", "12.10", {"13.0"}),
        ("org/image:dind", None, {"12.8", "13.0"}),
    ],
)
def test_the_driver_must_support_the_rows_cuda_and_the_pod_images(rental, image, needed, offered):
    offers = rental.connect(image=image).offers(replace(H100, cuda=needed))
    assert {offer.cuda for offer in offers} == offered


def test_the_cheapest_offer_can_start_the_pods_image(rental):
    assert rental.start(rental.provider.offers(H100)[0])


@pytest.mark.parametrize(
    ("image", "python"),
    [
        ("org/image:2.6-py3.11-cuda12.4.1-ubuntu22.04", "3.11"),
        ("org/image:cuda12.4.1-ubuntu22.04", None),
        (f"org/image@sha256:{'0' * 64}", None),
    ],
)
def test_the_python_is_the_one_that_the_images_name_gives(rental, image, python):
    assert rental.connect(image=image).offers(H100)[0].python == python


@pytest.mark.parametrize("figure", [None, 0, -1])
def test_a_figure_that_lium_lacks_is_unknown_and_keeps_the_host(rental, figure):
    host = rental.standin.executors[0]
    host["max_cuda_version"] = host["effective_download_speed_mbps"] = figure
    offer = rental.provider.offers(replace(H100, cuda="13.0"))[0]
    assert (offer.details["executor_id"], offer.cuda, offer.download_mbps) == (
        host["id"],
        None,
        None,
    )


@pytest.mark.parametrize("mbps", [150, None])
def test_a_slow_host_is_first_only_where_little_is_downloaded(rental, mbps):
    rental.standin.executors[0]["effective_download_speed_mbps"] = mbps

    def prices(download_bytes):
        offers = rental.provider.offers(replace(H100, download_bytes=download_bytes))
        return [float(offer.usd_per_hour) for offer in offers]

    assert prices(0) == prices(10**8) == [1.9, 2.1, 3.0]
    assert prices(64 * 10**9) == [2.1, 3.0, 1.9]


def test_a_host_without_sysbox_is_not_offered(rental):
    rental.standin.fault("no_sysbox")
    assert rental.provider.offers(MachineNeeds()) == []


def test_one_unreadable_host_does_not_hide_the_others(rental):
    rental.standin.executors[0]["price_per_gpu"] = "NaN"
    assert len(rental.provider.offers(H100)) == 2
    for executor in rental.standin.executors:
        executor["price_per_gpu"] = None
    with pytest.raises(ProviderFailed, match="price_per_gpu"):
        rental.provider.offers(H100)


def test_an_echoed_key_reaches_no_offer(rental):
    (key,) = rental.standin.environment().values()
    rental.standin.executors[0]["specs"]["gpu"]["driver"] = f"{key}\x1b[2J" + "x" * 999
    driver = rental.provider.offers(H100)[0].details["driver"]
    assert (driver.startswith("[hidden] [2J"), len(driver)) == (True, 160)


def test_the_account_keeps_its_name_when_the_key_is_rotated(rental):
    name = rental.provider.account()
    assert rental.connect(rental.standin.environment(rotated=True)).account() == name


def test_the_rent_leaves_nothing_to_liums_defaults(rental):
    rental.start()
    order = rental.orders()[0].body
    assert (order["gpu_count"], order["termination_hours"]) == (1, 2)
    assert order["enable_backups"] is order["enable_volume_encryption"] is False
    assert rental.held() == ["instance", "template"]


@pytest.mark.parametrize(
    ("image", "sent"),
    [
        ("org/image:1-dind", ("org/image", "1-dind")),
        ("localhost:5000/image", ("localhost:5000/image", "latest")),
        (f"org/image@sha256:{'0' * 64}", (f"org/image@sha256:{'0' * 64}", "")),
    ],
)
def test_the_template_is_private_and_names_the_image(rental, image, sent):
    rental.connect(image=image)
    rental.create()
    template = rental.sent("POST", "/templates")[0].body
    assert (template["docker_image"], template["docker_image_tag"]) == sent
    assert template["is_private"] is template["one_time_template"] is True


def test_a_strangers_template_with_our_name_is_not_ours(rental):
    rental.standin.fault("foreign_template", named=str(rental.tag))
    assert rental.provider.tags() == set()
    rental.start()
    assert ("template", str(rental.tag)) in rental.standin.creates
    assert rental.ends_clean()


def test_the_time_limit_is_tightened_to_the_lease_before_the_pod_runs(rental):
    rental.create()
    (scheduled,) = rental.sent("POST", "/schedule-removal")
    assert scheduled.body == {"removal_scheduled_at": rental.tag.expires_at.isoformat()}


def test_the_time_limit_is_tightened_again_if_lium_resets_it(rental):
    rental.standin.fault("schedule_reset_at_start")
    rental.start()
    assert len(rental.sent("POST", "/schedule-removal")) == 2


def test_a_pod_whose_time_limit_does_not_read_back_is_not_used(rental):
    rental.standin.fault("schedule_ignored")
    rental.create()
    with pytest.raises(NodeFailed, match="removal"):
        rental.wait()


def test_a_failed_schedule_does_not_lose_the_pod(rental):
    rental.standin.fault("echo_secrets", method="POST", path="/pods", times=1)
    assert rental.create() in rental.journal.known
    assert rental.wait()


def test_a_lease_that_has_ended_rents_nothing(rental):
    rental.tag = new_tag(timedelta(seconds=-1))
    with pytest.raises(ProviderRefused, match="lease"):
        rental.create()
    assert rental.standin.creates == []


def test_a_pod_ended_by_its_time_limit_is_confirmed_gone(rental):
    rental.start()
    rental.standin.fault("ttl_fires")
    assert set(states(rental.list_resources()).values()) == {"gone"}


def test_a_rent_repeated_on_the_way_makes_one_pod(rental):
    rental.standin.fault("replay")
    rental.create()
    assert rental.held().count("instance") == 1


def test_without_idempotency_both_pods_of_a_repeated_rent_are_removed(rental):
    rental.standin.fault("replay")
    rental.standin.fault("no_idempotency")
    rental.create()
    assert rental.held().count("instance") == 2
    assert rental.ends_clean()


@pytest.mark.parametrize("code", ["idempotency_in_progress", "idempotency_outcome_unknown"])
def test_an_unsettled_409_is_not_a_refusal_and_is_never_replayed(rental, code):
    rental.standin.fault("idempotency_in_progress", code=code)
    rental.create()
    assert rental.ends_clean()
    assert len(rental.orders()) == 1


@pytest.mark.parametrize("polls", [1, 5])
def test_a_failed_creation_is_not_waited_for_even_if_its_row_has_vanished(rental, polls):
    rental.standin.fault("creation_failed")
    rental.create()
    for _ in range(polls):
        rental.provider.tags()
    with pytest.raises(NodeFailed, match="start"):
        rental.look()
    assert rental.ends_clean()


def test_a_vanished_pod_whose_id_was_never_learnt_is_found_in_the_events(rental):
    rental.standin.fault("creation_failed")
    pod = rental.create()
    while rental.provider.tags():
        pass
    (seen,) = rental.provider.list_resources(rental.tag, [])
    assert (seen.id, seen.state) == (pod.id, "gone")


def test_a_pod_that_is_not_listed_yet_is_found_in_the_events(rental):
    rental.standin.fault("late_listing", polls=99)
    rental.create()
    assert states(rental.provider.list_resources(rental.tag, []))["instance"] == "present"


def test_a_pod_that_vanished_without_a_record_is_not_gone(rental):
    rental.standin.fault("no_events")
    rental.standin.fault("creation_failed")
    rental.create()
    assert not rental.release()
    assert states(rental.list_resources())["instance"] == "unknown"


def test_the_statement_proves_a_removal_that_the_events_lack(rental):
    rental.standin.fault("no_events")
    rental.start()
    assert rental.ends_clean()


def test_a_pod_that_is_being_deleted_is_present(rental):
    rental.start()
    rental.standin.fault("slow_deleting")
    rental.remove()
    assert states(rental.list_resources())["instance"] == "present"
    assert rental.ends_clean()


@pytest.mark.parametrize("old_errors", [0, None])
def test_a_state_conflict_is_asked_again(rental, old_errors):
    rental.start()
    rental.standin.fault("old_errors", times=old_errors)
    rental.standin.fault("pod_state_conflict")
    assert rental.ends_clean()


def test_backups_made_against_our_wish_are_found_on_every_page(rental):
    rental.standin.fault("backups_on", count=101)
    rental.start()
    assert [seen.kind for seen in rental.list_resources()].count("backup") == 101
    assert rental.ends_clean()


def test_a_backup_that_outlived_its_pod_is_found_from_the_tag_alone(rental):
    rental.standin.fault("backups_on")
    rental.start()
    rental.standin.fault("ttl_fires")
    rental.journal = Journal()
    assert rental.held() == ["backup"]
    assert rental.provider.tags() == {rental.tag}
    assert rental.ends_clean()
    assert rental.provider.tags() == set()


def test_the_charge_is_read_from_the_pods_record(rental):
    rental.start()
    assert rental.ends_clean()
    charged = rental.provider.charged(rental.instance)
    assert isinstance(charged, Decimal)
    assert charged > 0
    other = rental.connect(rental.standin.environment(other_account=True))
    assert other.charged(rental.instance) is None


def test_a_malformed_ssh_command_fails_the_node_without_being_repeated(rental):
    rental.standin.fault("malformed_ssh_command")
    rental.create()
    with pytest.raises(NodeFailed, match="SSH command") as failed:
        rental.wait()
    assert "BatchMode" not in str(failed.value)


@pytest.mark.parametrize(
    ("command", "address"),
    [
        ("ssh root@127.0.0.1 -p 31022", SshAddress("127.0.0.1", 31022, "root")),
        ("ssh dev@localhost", SshAddress("localhost", 22, "dev")),
        ("ssh root@::1 -p 2", SshAddress("::1", 2, "root")),
    ],
)
def test_a_plain_ssh_command_is_read(command, address):
    assert parse_ssh_command(command) == address


@pytest.mark.parametrize(
    "command",
    [
        "ssh localhost",
        "ssh root@-v",
        "ssh -v@localhost",
        "ssh root@localhost; true",
        "ssh root@localhost\n",
        "ssh root@localhost:22",
        "ssh root@127.0.0.1:22",
        "ssh root@localhost -p 0",
        "ssh root@localhost -p 65536",
        "ssh root@localhost -p 22 true",
    ],
)
def test_anything_more_in_an_ssh_command_is_refused(command):
    with pytest.raises(NodeFailed):
        parse_ssh_command(command)
