"""What every provider's client must do, against its stand-in."""

import logging
import re
import socket
import time
import traceback
from decimal import Decimal

import pytest

from sealrun.manifests.errors import BadInput, NodeFailed, ProviderFailed, ProviderRefused
from sealrun.manifests.evidence.rentals import MachineNeeds, Resource
from sealrun.runners.providers.api import TRIES
from sealrun.runners.providers.base import OutOfStock, SshAddress
from tests.runners.nodes.renting import H100, KINDS, Journal, new_tag, renting, states

# What is created before the instance, and the list that shows instances.
FIRST_CREATED = {"verda": "ssh-key", "lium": "template"}
INSTANCES = {"verda": "/instances", "lium": "/pods"}
SPOILT_REPLIES = [
    ("create_reply_lost", {}),
    ("create_reply_5xx", {}),
    ("create_reply_5xx", {"status": 503}),
    ("create_reply_html", {}),
    ("create_reply_html", {"status": 503}),
    ("create_reply_unreadable", {}),
]


@pytest.fixture(params=KINDS)
def rental(request, monkeypatch):
    with renting(request.param, monkeypatch) as rental:
        yield rental


@pytest.fixture
def pauses(monkeypatch):
    asked_for = []
    monkeypatch.setattr(time, "sleep", asked_for.append)
    monkeypatch.setattr("sealrun.runners.providers.pacing.RequestPace.pause", lambda *_: None)
    return asked_for


def test_a_rental_runs_and_leaves_nothing(rental):
    address = rental.start()
    (host,) = rental.standin.hosts
    assert address == SshAddress(host.address, host.port, "root")
    assert host.authorized_keys == ["ssh-ed25519 placeholder"]
    assert ("H100" in host.gpu.name, host.gpu.count) == (True, 1)
    assert {name for _, _, name in rental.standin.holdings()} == {str(rental.tag)}
    assert rental.provider.tags() == {rental.tag}
    assert rental.ends_clean()
    assert host.destroyed
    assert rental.provider.tags() == set()


def test_the_constructor_makes_no_request(rental):
    assert rental.standin.requests == []


def test_missing_credentials_are_named(rental):
    variables = list(rental.standin.environment())
    with pytest.raises(BadInput, match=" and ".join(variables)):
        rental.connect(dict.fromkeys(variables, " "))


def test_a_credential_that_cannot_be_a_header_is_refused_without_being_shown(rental):
    with pytest.raises(BadInput) as refused:
        rental.connect(dict.fromkeys(rental.standin.environment(), "first\nsecond"))
    assert "second" not in str(refused.value)


def test_rejected_credentials_are_refused_with_a_mend(rental):
    variables = list(rental.standin.environment())
    with pytest.raises(ProviderRefused, match="credentials were rejected") as refused:
        rental.connect(dict.fromkeys(variables, "not-the-right-one")).account()
    assert variables[0] in refused.value.mend
    assert len(rental.standin.requests) == 1


def test_the_account_has_a_stable_short_name(rental):
    name = rental.provider.account()
    assert re.fullmatch(rf"{rental.kind}-[0-9a-f]{{12}}", name)
    assert rental.connect().account() == name
    assert rental.connect(rental.standin.environment(other_account=True)).account() != name


def test_loopback_is_reached_without_the_proxy(rental, monkeypatch):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{not_listening.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        assert rental.connect().tags() == set()


def test_offers_meet_the_needs_cheapest_first(rental):
    offers = rental.provider.offers(H100)
    prices = [offer.usd_per_hour for offer in offers]
    assert len(offers) > 1
    assert prices == sorted(prices)
    assert all("H100" in offer.gpu and offer.gpu_memory_gb > 79 for offer in offers)
    assert {offer.gpus for offer in rental.provider.offers(MachineNeeds(gpus=2))} == {2}
    assert rental.provider.offers(MachineNeeds(gpus=1, gpu_memory_gb=100)) == []


def test_a_row_without_a_gpu_gets_the_cheapest_machine(rental):
    cheapest = rental.provider.offers(MachineNeeds())[0]
    assert cheapest.usd_per_hour < Decimal("0.3")
    assert rental.start(cheapest)


def test_offers_keep_to_the_locations_and_the_ceiling(rental):
    dearest = rental.provider.offers(H100)[-1]
    near = rental.connect(locations=[dearest.location.lower()]).offers(MachineNeeds())
    assert {offer.location for offer in near} == {dearest.location}
    assert dearest in rental.connect(max_usd_per_hour=dearest.usd_per_hour).offers(H100)
    below = dearest.usd_per_hour - Decimal("0.0001")
    assert dearest not in rental.connect(max_usd_per_hour=below).offers(H100)


def test_no_spot_unless_asked(rental):
    assert not any(offer.spot for offer in rental.provider.offers(MachineNeeds()))
    assert rental.connect(spot=True).offers(H100)[0].spot


def test_each_create_is_intended_first_and_recorded_before_the_next_request(rental):
    offer = rental.provider.offers(H100)[0]
    timeline = rental.journal.entries
    rental.standin.on_request = lambda method, path: timeline.append((method, "request"))
    rental.create(offer)
    for kind in (FIRST_CREATED[rental.kind], "instance"):
        start = timeline.index(("intend", kind))
        assert timeline[start + 1 : start + 3] == [("POST", "request"), ("created", kind)]
    assert rental.standin.hosts == []


@pytest.mark.parametrize(("fault", "options"), SPOILT_REPLIES)
def test_a_spoilt_reply_is_settled_by_the_tag_and_not_by_asking_again(rental, fault, options):
    rental.standin.fault(fault, **options)
    rental.standin.fault("late_listing")
    instance = rental.create()
    assert ("instance", instance.id, str(rental.tag)) in rental.standin.holdings()
    assert instance in rental.journal.known
    assert len(rental.orders()) == 1


def test_a_lost_reply_does_not_make_a_second_key_or_template(rental):
    kind = FIRST_CREATED[rental.kind]
    rental.standin.fault("create_reply_lost", kind=kind)
    rental.start()
    assert rental.standin.creates.count((kind, str(rental.tag))) == 1
    assert rental.ends_clean()


def test_a_create_that_cannot_be_settled_is_not_a_refusal_and_adopts_nothing(rental):
    for name in (str(new_tag()), f"{rental.tag}-2", str(rental.tag)[:-1]):
        rental.standin.plant(name)
    rental.connect(settle="20ms")
    rental.standin.fault("create_request_lost")
    with pytest.raises(ProviderFailed, match="may or may not") as failed:
        rental.create()
    assert not isinstance(failed.value, ProviderRefused)
    assert rental.journal.entries[-1] == ("intend", "instance")
    assert len(rental.orders()) == 1


def test_an_outage_after_a_lost_reply_is_not_a_refusal(rental):
    def fail_after_the_order(method, path):
        rental.standin.down = bool(rental.orders())

    rental.connect(settle="20ms")
    rental.standin.fault("create_reply_lost")
    rental.standin.on_request = fail_after_the_order
    with pytest.raises(ProviderFailed, match="may or may not") as failed:
        rental.create()
    assert not isinstance(failed.value, ProviderRefused)
    rental.standin.on_request, rental.standin.down = None, False
    assert "instance" in rental.held()
    assert rental.ends_clean()


def test_a_tag_never_gets_a_second_instance(rental):
    assert rental.create() == rental.create(rental.provider.offers(H100)[1])
    assert len(rental.orders()) == 1


def test_no_stock_is_a_refusal_and_the_next_offer_reuses_what_the_tag_has(rental):
    first, second, *_ = rental.provider.offers(H100)
    rental.standin.fault("no_stock")
    with pytest.raises(OutOfStock) as refused:
        rental.create(first)
    assert refused.value.mend
    assert rental.journal.entries[-1] == ("refused", "instance")
    rental.create(second)
    assert [kind for kind, _ in rental.standin.creates] == [FIRST_CREATED[rental.kind], "instance"]


def test_no_money_is_a_refusal_that_leaves_nothing(rental):
    rental.standin.fault("no_money")
    with pytest.raises(ProviderRefused, match="balance") as refused:
        rental.create()
    assert "funds" in refused.value.mend
    assert not isinstance(refused.value, OutOfStock)
    assert rental.held() == [FIRST_CREATED[rental.kind]]
    assert rental.ends_clean()


def test_a_rate_limited_create_is_refused_and_not_sent_again(rental):
    path = {"verda": "/instances", "lium": "/executors"}[rental.kind]
    rental.standin.fault("rate_limited", method="POST", path=path)
    with pytest.raises(ProviderRefused, match="429"):
        rental.create()
    assert len(rental.orders()) == 1


def test_a_read_waits_as_long_as_it_is_told(rental, pauses):
    rental.standin.fault("rate_limited", method="GET", retry_after=7)
    assert rental.provider.tags() == set()
    assert pauses == [7, 7]


def test_a_read_gives_up_rather_than_wait_an_hour(rental, pauses):
    rental.standin.fault("rate_limited", method="GET", retry_after=3600)
    with pytest.raises(ProviderFailed, match="429"):
        rental.provider.tags()
    assert pauses == []


def test_a_read_outlasts_a_gateway_error_with_waits_that_follow_the_poll(rental, pauses):
    rental.standin.fault("html_502", times=3)
    assert rental.connect(poll="4s").tags() == set()
    assert pauses == [1, 2, 4]


def test_could_not_ask_is_never_gone(rental):
    rental.start()
    rental.standin.down = True
    rental.standin.requests.clear()
    with pytest.raises(ProviderFailed, match="502") as failed:
        rental.list_resources()
    assert "<" not in str(failed.value)
    assert len(rental.standin.requests) == TRIES


def test_a_gateways_404_is_not_gone(rental):
    rental.start()
    rental.standin.fault("html_502", status=404, times=None)
    with pytest.raises(ProviderFailed, match="404"):
        rental.list_resources()


@pytest.mark.parametrize("method", ["tags", "list_resources", "offers"])
def test_a_200_that_is_not_a_list_is_not_an_empty_list(rental, method):
    rental.standin.fault("not_a_list")
    arguments = {"tags": (), "list_resources": (rental.tag, []), "offers": (H100,)}[method]
    with pytest.raises(ProviderFailed, match="not a list"):
        getattr(rental.provider, method)(*arguments)


def test_gone_needs_a_valid_list_as_well_as_the_id(rental):
    rental.start()
    assert rental.ends_clean()
    rental.standin.fault("not_a_list", path=INSTANCES[rental.kind])
    with pytest.raises(ProviderFailed):
        rental.list_resources()


def test_a_broken_list_does_not_keep_the_instance_billing(rental):
    rental.start()
    rental.standin.fault("not_a_list")
    assert states(rental.list_resources())[FIRST_CREATED[rental.kind]] == "unknown"
    assert not rental.release(forgiving=True)
    assert "instance" not in rental.held()


def test_an_instance_that_is_not_listed_yet_is_present(rental):
    rental.standin.fault("late_listing", polls=99)
    rental.create()
    assert states(rental.list_resources())["instance"] == "present"


def test_an_unknown_status_is_neither_ready_nor_dead_nor_repeated(rental):
    rental.standin.fault("unknown_status", polls=99)
    rental.create()
    assert rental.wait() is None
    (instance,) = [seen for seen in rental.list_resources() if seen.kind == "instance"]
    assert (instance.state, instance.seen) == ("present", "in a state that is new to sealrun")
    assert rental.ends_clean()


def test_a_machine_that_never_starts_can_be_released(rental):
    rental.standin.fault("never_running")
    rental.create()
    assert rental.wait() is None
    assert rental.ends_clean()


def test_the_api_says_running_whatever_state_the_host_is_in(rental):
    for fault in ("running_before_sshd", "no_docker", "wrong_gpu"):
        rental.standin.fault(fault)
    address = rental.start()
    rental.standin.fault("changed_host_key")
    (host,) = rental.standin.hosts
    assert (host.sshd_delay, host.docker, host.host_keys) == (2, False, 2)
    assert "H100" not in host.gpu.name
    assert rental.look() == address


def test_an_evicted_machine_fails_at_once_and_is_confirmed_gone(rental):
    rental.start()
    rental.standin.evict()
    with pytest.raises(NodeFailed):
        rental.look()
    assert rental.ends_clean()


def test_an_accepted_delete_is_not_taken_for_gone(rental):
    rental.start()
    rental.standin.fault("delete_ignored")
    assert not rental.release()
    assert states(rental.list_resources())["instance"] == "present"


@pytest.mark.parametrize("looks", [0, 1, 2, 5])
def test_the_tag_alone_finds_everything_whenever_the_controller_died(rental, looks):
    rental.create()
    for _ in range(looks):
        rental.look()
    rental.journal = Journal()
    assert rental.connect().tags() == {rental.tag}
    assert rental.ends_clean()


def test_other_peoples_machines_are_left_alone(rental):
    neighbour = new_tag()
    for name in (str(neighbour), f"{rental.tag}-2", "training"):
        rental.standin.plant(name)
    planted = rental.standin.holdings()
    rental.start()
    assert rental.release()
    assert rental.standin.holdings() == planted
    assert rental.provider.tags() == {neighbour}


def test_not_found_in_another_account_is_not_gone(rental):
    rental.start()
    rental.connect(rental.standin.environment(other_account=True))
    assert states(rental.list_resources())["instance"] == "unknown"
    assert not rental.provider.recognises(rental.instance)


def test_a_survey_changes_nothing_and_covers_each_known_resource_once(rental):
    rental.start()
    rental.journal.known.append(Resource(kind="files", id="/var/tmp/x"))
    rental.standin.requests.clear()
    statuses = rental.provider.list_resources(rental.tag, rental.journal.known * 2)
    assert sorted(seen.id for seen in statuses) == sorted(r.id for r in rental.journal.known)
    assert states(statuses)["files"] == "unknown"
    assert {request.method for request in rental.standin.requests} == {"GET"}


def test_removing_what_is_already_gone_is_harmless(rental):
    rental.start()
    stale = rental.list_resources()
    assert rental.ends_clean()
    rental.provider.remove(stale)
    assert rental.ends_clean()


def test_one_failed_deletion_does_not_stop_the_others(rental):
    rental.start()
    present = rental.list_resources()
    rental.standin.fault("html_502", path=INSTANCES[rental.kind], times=None)
    with pytest.raises(ProviderFailed, match="502"):
        rental.provider.remove(present)
    (first,) = [seen for seen in present if seen.kind == FIRST_CREATED[rental.kind]]
    assert rental.sent("DELETE", first.id)


@pytest.mark.parametrize("logged_in", [False, True])
def test_an_echoed_secret_reaches_no_message_or_log(rental, caplog, logged_in):
    caplog.set_level(logging.DEBUG)
    if logged_in:
        rental.start()
    rental.standin.fault("echo_secrets")
    with pytest.raises(ProviderFailed, match="hidden") as failed:
        rental.list_resources()
    written = "".join(traceback.format_exception(failed.value)) + failed.value.mend + caplog.text
    token = rental.standin.requests[-1].headers.get("authorization", "").removeprefix("Bearer ")
    secrets = [*rental.standin.environment().values(), token]
    secrets.append(getattr(rental.standin, "jupyter_token", ""))
    assert [secret for secret in secrets if secret and secret[:12] in written] == []
    assert len(str(failed.value)) < 300


def test_a_stand_in_refuses_a_fault_that_it_does_not_have(rental):
    with pytest.raises(ValueError, match="no fault"):
        rental.standin.fault("meteor")
    with pytest.raises(ValueError, match="no option"):
        rental.standin.fault("late_listing", pols=2)
