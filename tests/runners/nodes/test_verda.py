"""What is Verda's own: tokens, images, and volumes that outlive their instance."""

from dataclasses import replace
from decimal import Decimal

import pytest

from sealrun.manifests.errors import BadInput, NodeFailed, ProviderFailed, ProviderRefused
from sealrun.manifests.evidence.rentals import MachineNeeds, Resource
from tests.runners.nodes.renting import H100, Journal, renting, states
from tests.standins import catalogues


@pytest.fixture
def rental(monkeypatch):
    with renting("verda", monkeypatch) as rental:
        yield rental


def test_the_price_is_the_locations_and_includes_the_disk(rental):
    offers = rental.provider.offers(MachineNeeds(gpus=1, gpu="H100", disk_gb=360))
    assert [(offer.location, offer.usd_per_hour) for offer in offers[:2]] == [
        ("FIN-03", Decimal("2.39")),
        ("FIN-02", Decimal("2.49")),
    ]
    rental.create(offers[0])
    assert rental.orders()[0].body["os_volume"]["size"] == 360


def test_the_spot_price_is_the_locations(rental):
    offers = rental.connect(spot=True, instance_type="1H100.80S.30V").offers(
        MachineNeeds(disk_gb=360)
    )
    assert [(offer.location, offer.usd_per_hour) for offer in offers if offer.spot] == [
        ("FIN-03", Decimal("0.90")),
        ("FIN-02", Decimal("1.05")),
    ]


def test_a_location_without_a_spot_price_takes_the_types(rental, monkeypatch):
    monkeypatch.setitem(catalogues.VERDA_LOCATION_PRICES, "1A6000.10V", {"FIN-01": ("0.5", None)})
    offers = rental.connect(spot=True, instance_type="1A6000.10V").offers(MachineNeeds(disk_gb=360))
    assert [offer.usd_per_hour for offer in offers] == [Decimal("0.27"), Decimal("0.6")]


def test_a_small_disk_is_raised_to_verdas_least_and_priced_so(rental):
    offer = rental.provider.offers(replace(H100, disk_gb=10))[0]
    assert offer == rental.provider.offers(replace(H100, disk_gb=50))[0]
    assert rental.start(offer)


def test_memory_is_counted_for_one_card(rental):
    assert [offer.gpu_memory_gb for offer in rental.provider.offers(MachineNeeds(gpus=2))] == [80]


def test_a_gpu_name_never_matches_a_machine_without_one(rental):
    assert rental.provider.offers(MachineNeeds(gpu="AMD")) == []


def test_a_project_in_euros_is_not_priced_in_dollars(rental):
    rental.standin.fault("eur_account")
    with pytest.raises(ProviderRefused, match="EUR"):
        rental.provider.offers(H100)


def test_ubuntu_24_04_is_chosen_and_types_without_docker_are_not_offered(rental):
    offers = rental.provider.offers(H100)
    assert {offer.details["image"] for offer in offers} == {"24.04.cuda13.2.docker"}
    assert not any(offer.instance_type.endswith(".CC") for offer in offers)
    rental.create(offers[0])
    assert rental.orders()[0].body["image"] == offers[0].details["image_id"]


@pytest.fixture
def more_images(monkeypatch):
    names = ["26.04.cuda14.0.docker", "ubuntu-22.04-cuda-12.4-docker", "24.04.docker"]
    for name in [*names, "24.04.cuda12.9.docker", "28.04.cuda14.1.docker"]:
        monkeypatch.setitem(catalogues.VERDA_IMAGES, name, "docker")


def test_the_image_follows_each_rows_cuda_and_python(rental, more_images):
    def chosen(**needs):
        offer = rental.provider.offers(replace(H100, **needs))[0]
        return offer.details["image"], offer.cuda, offer.python

    assert chosen() == chosen(python="3.12", cuda="13") == ("24.04.cuda13.2.docker", "13.2", "3.12")
    assert chosen(python="3.14") == ("26.04.cuda13.2.docker", "13.2", "3.14")
    assert chosen(python="3.10") == ("ubuntu-22.04-cuda-12.4-docker", "12.4", "3.10")
    assert chosen(python="3.14", cuda="13.3") == ("26.04.cuda14.0.docker", "14.0", "3.14")
    assert chosen(python="3.16") == ("28.04.cuda14.1.docker", "14.1", None)
    assert rental.provider.offers(replace(H100, cuda="15.0")) == []


def test_a_python_that_no_image_has_shows_in_the_offers(rental):
    assert {offer.python for offer in rental.provider.offers(replace(H100, python="3.9"))} == {
        "3.12"
    }


def test_a_type_without_the_python_gives_way_to_one_with_it(rental, monkeypatch):
    def images(instance_type=None, every=catalogues.verda_images):
        older = instance_type == "1A6000.10V"
        return [i for i in every(instance_type) if not (older and "26.04" in i["image_type"])]

    monkeypatch.setattr(catalogues, "verda_images", images)
    assert rental.provider.offers(MachineNeeds(gpus=1))[0].instance_type == "1A6000.10V"
    assert {offer.python for offer in rental.provider.offers(MachineNeeds(1, python="3.14"))} == {
        "3.14"
    }


def test_a_machine_without_a_gpu_claims_no_cuda(rental):
    offer = rental.provider.offers(MachineNeeds())[0]
    assert (offer.gpus, offer.cuda, offer.python) == (0, None, "3.12")


def test_a_fixed_image_with_too_old_a_cuda_is_named(rental):
    with pytest.raises(BadInput, match=r"cuda13\.0\.docker' with CUDA 13\.2 or newer"):
        rental.connect(image="24.04.cuda13.0.docker").offers(replace(H100, cuda="13.2"))


def test_the_settings_can_fix_the_type_and_the_image(rental):
    rental.connect(instance_type="1A6000.10V", image="24.04.cuda13.0.docker")
    (offer,) = rental.provider.offers(MachineNeeds())
    assert (offer.instance_type, offer.details["image"]) == ("1A6000.10V", "24.04.cuda13.0.docker")


@pytest.mark.parametrize("setting", ["instance_type", "image"])
def test_a_name_that_verda_does_not_have_is_bad_input(rental, setting):
    with pytest.raises(BadInput, match="retired"):
        rental.connect(**{setting: "retired"}).offers(H100)


def test_the_order_is_on_demand_and_tagged(rental):
    rental.create()
    order = rental.orders()[0].body
    assert (order["is_spot"], order["contract"]) == (False, "PAY_AS_YOU_GO")
    tags = [{"key": "sealrun", "value": str(rental.tag)}]
    assert order["tags"] == order["os_volume"]["tags"] == tags


@pytest.mark.parametrize("fault", ["quoted_id", "id_in_object"])
def test_the_id_is_read_in_each_spelling(rental, fault):
    rental.standin.fault(fault)
    rental.standin.fault("late_listing", polls=10**6)
    assert ("instance", rental.create().id, str(rental.tag)) in rental.standin.holdings()


def test_the_volume_is_recorded_as_soon_as_it_shows(rental):
    rental.create()
    while "volume" not in rental.held():
        assert rental.look() is None
    assert rental.journal.entries[-1] == ("created", "volume")


@pytest.mark.parametrize("status", ["no_capacity", "installation_failed", "error"])
def test_a_failure_after_the_202_is_not_waited_for(rental, status):
    rental.standin.fault("no_capacity", status=status)
    rental.create()
    assert rental.look() is None
    with pytest.raises(NodeFailed):
        rental.look()
    assert rental.ends_clean()


def test_a_token_is_kept_while_it_lasts(rental):
    rental.start()
    assert len(rental.sent("POST", "/oauth2/token")) == 1


def test_a_token_is_renewed_when_its_time_is_up(rental):
    rental.standin.fault("short_tokens")
    rental.provider.tags()
    assert len(rental.sent("POST", "/oauth2/token")) == len(rental.sent("GET"))


def test_a_token_that_ends_early_does_not_stop_teardown(rental):
    rental.start()
    present = rental.list_resources()
    rental.standin.fault("token_expired")
    rental.provider.remove(present)
    assert rental.ends_clean()


def test_a_passing_404_from_the_token_endpoint_is_outlasted(rental):
    rental.standin.fault("html_502", status=404, path="/oauth2/token")
    assert rental.provider.tags() == set()


def test_new_credentials_recognise_the_projects_old_instances(rental):
    rental.start()
    assert rental.ends_clean()
    assert rental.connect(rental.standin.environment(rotated=True)).recognises(rental.instance)


def test_a_delete_refused_while_provisioning_is_asked_again(rental):
    rental.standin.fault("delete_refused_while_provisioning")
    rental.create()
    assert rental.ends_clean()
    assert len(rental.sent("PUT", "/instances")) > 1


def test_an_eviction_just_before_the_delete_does_not_block_teardown(rental):
    rental.start()
    rental.standin.fault("repeat_delete_forbidden")
    rental.standin.on_request = lambda method, _: method == "PUT" and rental.standin.evict()
    assert rental.ends_clean()


def test_an_error_inside_a_207_is_a_failure(rental):
    rental.start()
    rental.standin.fault("delete_207")
    with pytest.raises(ProviderFailed, match="207"):
        rental.remove()
    assert rental.ends_clean()


def test_each_volume_is_named_once_and_deleted_permanently(rental):
    rental.standin.fault("duplicate_volume_id")
    rental.start()
    assert rental.ends_clean()
    (deletion,) = rental.sent("PUT", "/instances")
    assert (len(deletion.body["volume_ids"]), deletion.body["delete_permanently"]) == (1, True)
    assert not any(sent.path.startswith("/volumes") for sent in rental.sent("DELETE"))


def test_a_delete_never_sends_the_empty_list_that_keeps_the_disk(rental):
    rental.standin.fault("no_capacity")
    rental.create()
    assert rental.ends_clean()
    assert {"volume_ids" in sent.body for sent in rental.sent("PUT", "/instances")} == {False}


def test_a_volume_left_behind_by_a_404_is_swept(rental):
    rental.start()
    rental.standin.fault("volume_404")
    assert rental.ends_clean()


def test_an_instance_that_survives_a_volume_404_is_deleted_without_the_list(rental):
    rental.start()
    rental.standin.fault("volume_404", instance_lives=True)
    rental.remove()
    assert ["volume_ids" in sent.body for sent in rental.sent("PUT", "/instances")] == [True, False]
    assert rental.ends_clean()


def test_a_volume_trashed_despite_the_flag_is_purged(rental):
    rental.start()
    rental.standin.fault("volume_trashed")
    assert rental.ends_clean()


@pytest.mark.parametrize("from_the_tag_alone", [False, True])
def test_a_volume_in_the_trash_is_present(rental, from_the_tag_alone):
    rental.start()
    rental.standin.fault("volume_trashed")
    rental.standin.fault("trash_not_purged")
    assert not rental.release()
    if from_the_tag_alone:
        rental.journal = Journal()
    (left,) = [seen for seen in rental.list_resources() if seen.state != "gone"]
    assert (left.kind, left.state, "trash" in left.seen) == ("volume", "present", True)
    assert rental.provider.tags() == {rental.tag}


def test_a_volume_that_somebody_else_attached_is_not_deleted(rental):
    rental.standin.fault("foreign_volume")
    rental.start()
    assert rental.release()
    assert [name for _, _, name in rental.standin.holdings()] == ["somebody's data"]


@pytest.mark.parametrize(("spot", "left"), [(False, ["volume", "ssh-key"]), (True, ["ssh-key"])])
def test_an_eviction_leaves_no_disk_behind(rental, spot, left):
    rental.connect(spot=spot)
    rental.start()
    rental.standin.fault("eviction")
    assert rental.held() == left
    assert rental.ends_clean()


def test_a_script_is_found_beyond_the_first_page(rental):
    rental.standin.fault("many_scripts", oldest=str(rental.tag))
    assert rental.provider.tags() == {rental.tag}
    assert states(rental.list_resources()) == {"script": "present"}
    assert rental.ends_clean()
    assert len(rental.sent("DELETE")) == 1


def test_an_id_stays_inside_its_segment_of_the_path(rental):
    (seen,) = rental.provider.list_resources(
        rental.tag, [Resource(kind="instance", id="../balance")]
    )
    assert seen.state == "unknown"
    assert rental.sent("GET", "/balance") == []
