"""Which offer is rented: a card that the row's build can use, on a sound host."""

import json
import re
import sys
from datetime import timedelta
from decimal import Decimal
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from pydantic import ValidationError

from sealrun.manifests.cards import capability_of
from sealrun.manifests.errors import BadInput, NodeFailed, ProviderRefused
from sealrun.manifests.evidence.rentals import MachineNeeds, Offer
from sealrun.manifests.fields import now
from sealrun.manifests.inputs.row import Hardware, Row
from sealrun.manifests.inputs.settings import SshSettings
from sealrun.orchestrator.plan.needs import is_short_of_disk, needs_of
from sealrun.orchestrator.plan.offers import affordable, failed_machines, usable_offers
from sealrun.runners.agent.probes import gpus
from sealrun.runners.agent.wire.node import Gpu
from sealrun.runners.client.host import choose_cards
from sealrun.runners.sandboxes import docker_images
from sealrun.runners.staging.delivery import Delivery
from tests.nodes import WAIVER, provider_node
from tests.parts import nvidia_tools
from tests.standins import catalogues
from tests.standins.machines import NoMachines

NAMES = {
    "3.7": "Tesla K80",
    "5.2": "NVIDIA Tesla M40;Quadro M6000 24GB;GeForce GTX TITAN X",
    "6.0": "Tesla P100-PCIE-16GB;Quadro GP100",
    "6.1": "NVIDIA Tesla P40;Tesla P4;Quadro P4000;NVIDIA TITAN Xp;NVIDIA GeForce GTX 1080 Ti",
    "7.0": "NVIDIA Tesla V100 Tensor Core GPU;Tesla V100S-PCIE-32GB;NVIDIA TITAN V;v100",
    "7.5": "Tesla T4;Quadro RTX 6000;Quadro RTX 4000;NVIDIA TITAN RTX;GeForce GTX 1660 Ti",
    "8.0": "A100 SXM4 80GB;NVIDIA A800 80GB PCIe;NVIDIA A30",
    "8.6": "NVIDIA A10G;NVIDIA A40;RTX A6000 48GB;NVIDIA RTX A4500;NVIDIA GeForce RTX 3090 Ti",
    "8.9": "NVIDIA L4;L40S 48GB;RTX6000Ada;NVIDIA RTX 2000 Ada Generation;RTX 4090 D",
    "9.0": "NVIDIA H100 80GB HBM3;H200 SXM5 141GB;NVIDIA GH200 480GB;NVIDIA H20",
    "10.0": "NVIDIA B200;GB200",
    "10.3": "NVIDIA B300 SXM6 AC",
    "12.0": "NVIDIA GeForce RTX 5090;RTX PRO 6000;NVIDIA RTX PRO 4000 Blackwell",
    None: "NVIDIA Graphics Device;RTX 6000;NVIDIA R100;",
}
STOCK = ["AMD Instinct MI300X", "P40", "V100", "T4", "RTX 5090", "A100", "H100", "Z1"]
CURRENT = STOCK[3:]
CUDA_12_4 = ["nvidia-cuda-runtime-cu12==12.4.127", "torch==2.6.0"]
CUDA_12_8 = ["nvidia-cuda-runtime-cu12==12.8.90", "torch==2.8.0"]
SMALL = f"[hardware]\ngpu_memory_gb = 16\n{WAIVER}"


def row_with(**hardware):
    return Row(serve={"command": ["python3"], "port": 8000}, hardware={"gpus": 1} | hardware)


def offer(name, price=1, **details):
    return Offer(instance_type=name, location="FI", gpu=name, usd_per_hour=price, details=details)


def node_with(*offers):
    return SimpleNamespace(name="gpu", offers=lambda _: list(offers))


@pytest.mark.parametrize(("capability", "names"), NAMES.items())
def test_a_cards_generation_is_told_from_its_name(capability, names):
    assert {name: capability_of(name) for name in names.split(";")} == dict.fromkeys(
        names.split(";"), capability
    )


@pytest.mark.parametrize(
    ("hardware", "image", "packages", "usable"),
    [
        ({}, {}, [], CURRENT),
        ({"compute_capability": "7.0"}, {}, [], STOCK[2:]),
        ({"compute_capability": 9}, {}, [], ["RTX 5090", "H100", "Z1"]),
        ({"gpu": "V100"}, {}, [], STOCK[2:]),
        ({"gpu": "V100", "cuda": "13.0"}, {}, [], CURRENT),
        ({"gpu": "V100"}, {}, ["nvidia-cuda-runtime==13.0.96"], CURRENT),
        ({}, {"TORCH_CUDA_ARCH_LIST": "8.0;9.0 12.0+PTX"}, [], STOCK[4:]),
        ({}, {"TORCH_CUDA_ARCH_LIST": "6.0 7.0"}, [], CURRENT),
        ({}, {}, CUDA_12_4, ["T4", "A100", "H100", "Z1"]),
        ({}, {"CUDA_VERSION": "11.7.1"}, [], ["T4", "A100", "Z1"]),
        ({}, {"CUDA_VERSION": "12.4.1"}, ["nvidia-cuda-runtime-cu12==12.8.90"], CURRENT),
        ({"compute_capability": "12.0"}, {}, CUDA_12_4, ["RTX 5090", "Z1"]),
        ({"gpu": "RTX 5090"}, {}, CUDA_12_4, CURRENT),
        ({"gpus": 0}, {}, [], STOCK),
    ],
)
def test_offers_that_the_rows_build_cannot_use_are_passed_over(hardware, image, packages, usable):
    needs = needs_of(row_with(**hardware), image, packages, rented=True)
    assert [one.gpu for one in usable_offers(node_with(*map(offer, STOCK)), needs)] == usable


@pytest.mark.parametrize(("declared", "error"), [(False, ProviderRefused), (True, BadInput)])
def test_with_only_old_cards_the_plan_is_refused(declared, error):
    with pytest.raises(error, match=r"capability 7\.5 and up, but node gpu has only V100 \(7\.0\)"):
        usable_offers(
            node_with(offer("V100", declared=declared)), needs_of(row_with(), rented=True)
        )


@pytest.mark.parametrize(
    ("hardware", "image", "packages", "expected"),
    [
        ({}, {}, [], (None, None, None)),
        ({}, {"CUDA_VERSION": "12.4.1"}, [], (None, None, None)),
        ({}, {"TORCH_CUDA_ARCH_LIST": "7.0 8.0"}, [], (None, "7.0", None)),
        ({}, {}, CUDA_12_4, ("12.0", None, "10.0")),
        ({}, {}, CUDA_12_8, ("12.0", "7.0", None)),
        ({}, {}, CUDA_12_8[:1], ("12.0", None, None)),
        ({"gpu": "P40"}, {}, CUDA_12_8, ("12.0", "6.1", None)),
        ({}, {}, ["nvidia-cuda-runtime==13.1.80"], ("13.0", "7.5", None)),
        ({"cuda": "13"}, {}, [], ("13", "7.5", None)),
        ({"compute_capability": "6.1", "cuda": "13"}, {}, [], ("13", "6.1", None)),
    ],
)
def test_your_own_card_is_refused_only_for_what_is_known(hardware, image, packages, expected):
    needs = needs_of(row_with(**hardware), image, packages)
    assert (needs.cuda, needs.least_capability, needs.too_new_capability) == expected


@pytest.mark.parametrize("written", ["sm_80", 80, "8.0.1", True, ">=8.0"])
def test_a_capability_in_another_form_is_refused(written):
    with pytest.raises(ValidationError, match=r'such as "8\.0"'):
        Hardware(compute_capability=written)


@pytest.mark.parametrize(("weights_gb", "disk_gb"), [(1, 100), (60, 100), (140, 180)])
def test_the_rented_disk_holds_the_weights(weights_gb, disk_gb):
    assert needs_of(row_with(), download_bytes=weights_gb * 10**9).disk_gb == disk_gb


@pytest.mark.parametrize(
    ("offered", "free_gb", "is_short"),
    [(offer("T4", disk_gb=100), 70, False), (offer("T4", disk_gb=400), 70, True), (None, 1, False)],
)
def test_a_full_disk_counts_against_a_host_that_gave_too_little(offered, free_gb, is_short):
    assert is_short_of_disk(offered, free_gb * 10**9) == is_short


def test_on_the_node_the_drivers_word_counts_before_the_name():
    def card(index, name, capability):
        return Gpu(index, name, f"GPU-{index}", 24576, 0, "580.1", 250, [], capability)

    cards = [card(0, "RTX 4090", "6.1"), card(1, "Tesla P40", None), card(2, "Z1", None)]
    assert choose_cards(cards, MachineNeeds(1)) == cards[2:]
    for old in cards[:2]:
        with pytest.raises(NodeFailed, match=rf"7\.5 and up, but the node's {old.name} has 6\.1"):
            choose_cards([old], MachineNeeds(1, least_capability="7.5"))


@pytest.mark.parametrize(("said", "seen"), [("8.6", "8.6"), ("[N/A]", None), (None, None)])
def test_the_capability_is_only_what_the_driver_says(tmp_path, monkeypatch, said, seen):
    state = {"name": "NVIDIA A40", "memory_mib": 46068, "driver": "580.1", "uuids": ["GPU-0"]}
    state |= {"gives_memory": True, "pids": "own", "busy": False, "lost": False}
    state |= {"throttled_us": {}, "compute_capability": said}
    smi = tmp_path / "nvidia-smi"
    smi.write_text(
        f"#!{sys.executable}\nimport json, runpy, sys\n"
        f"smi = runpy.run_path({nvidia_tools.__file__!r})['nvidia_smi']\n"
        f"sys.exit(smi(json.loads({json.dumps(state)!r}), sys.argv[1:]))"
    )
    smi.chmod(0o755)
    monkeypatch.setattr(gpus, "program", lambda _: str(smi))
    assert [(card.memory_mib, card.compute_capability) for card in gpus.gpus()] == [(46068, seen)]


def closed(machine, hours_ago=0, row="toy", status="failed", node_at_fault=True):
    fact = SimpleNamespace(machine=machine, row=row, status=status, node_at_fault=node_at_fault)
    return "", now() - timedelta(hours=hours_ago), fact


HOST, TYPE = offer("1x A100", executor_id="a").machine, offer("1A100").machine


@pytest.mark.parametrize(
    ("history", "avoided"),
    [
        ([closed(HOST, 23, "other"), closed(TYPE, 23)], [HOST, TYPE]),
        ([closed(HOST, 25), closed(TYPE, 2, "other"), closed(None)], []),
        ([closed(HOST), closed(TYPE, row="other"), closed(HOST)], [TYPE, HOST]),
        ([closed(HOST, node_at_fault=False)], []),
        ([closed(HOST), closed(HOST, node_at_fault=False)], [HOST]),
        ([closed(HOST), closed(HOST, status="passed", node_at_fault=False)], []),
    ],
)
def test_which_machines_are_avoided(history, avoided):
    assert list(failed_machines(SimpleNamespace(dated=lambda _: history), "toy")) == avoided


@pytest.mark.parametrize(
    ("failed", "tried"), [("", "ab"), ("a", "b"), ("b", "a"), ("ab", "ab"), ("ba", "ba")]
)
def test_a_host_that_failed_is_taken_only_if_no_other_fits(failed, tried):
    offers = [
        offer("2x", Decimal(p), executor_id=h) for h, p in zip("abc", (10, 11, 99), strict=True)
    ]
    machines = dict.fromkeys(offer("1x", executor_id=host).machine for host in failed)
    chosen = affordable(offers, 3600, Decimal(20), machines)
    assert "".join(one.details["executor_id"] for one in chosen) == tried


def test_the_cheapest_card_is_not_planned_if_it_is_too_old(lab, monkeypatch):
    v100 = catalogues.VERDA_TYPES["1V100.6V"]
    monkeypatch.setitem(catalogues.VERDA_TYPES, "1V100.6V", (*v100[:4], ["FIN-01"]))
    lab.row(tables=SMALL)
    lab.row("old", tables=SMALL.replace("\n", '\ncompute_capability = "7.0"\n', 1))
    with (
        provider_node(lab, NoMachines(), "lium") as lium,
        provider_node(lab, NoMachines(), "verda"),
    ):
        lium.executors += catalogues.old_lium_executors()
        for node, current in (("lium", "4090"), ("verda", "A6000")):
            assert current in lab.run("plan", "toy", "--node", node)["offer"]["gpu"]
            assert "V100" in lab.run("plan", "old", "--node", node)["offer"]["gpu"]


def test_other_rows_avoid_a_failed_host_for_as_long_as_the_budget_allows(lab):
    def planned():
        return lab.run("plan", "other", "--node", "lium")

    lab.row(tables=SMALL)
    lab.row("other", tables=SMALL)
    with provider_node(lab, NoMachines(), "lium") as lium:
        first = planned()
        lium.fault("creation_failed")
        lab.run("smoke", "toy", "--node", "lium", expect=4)
        second = planned()
        assert "A6000" in second["offer"]["gpu"]
        assert "failed in attempt 1 of toy" in " ".join(second["warnings"])
        cap = (float(first["worst_case_usd"]) + float(second["worst_case_usd"])) / 2
        path = lab.root / "sealrun.toml"
        path.write_text(re.sub("total_usd = .*", f"total_usd = {cap:.2f}", path.read_text()))
        assert planned()["offer"] == first["offer"]


@pytest.mark.slow
def test_an_old_card_under_an_unknown_name_gets_no_weights_and_no_retry(lab, rent_from):
    lium = rent_from("lium")
    old = catalogues.old_lium_executors()[0]
    old["specs"]["gpu"]["details"] = [{"name": "NVIDIA Graphics Device", "capacity": 24576}]
    lium.executors.append(old)
    lab.row("toy", "on_cpu", tables=SMALL, weights=True)
    ran = lab.run("smoke", "toy", "--node", "lium", expect=4)
    assert "the node's NVIDIA Graphics Device has 6.1" in ran["reason"]
    assert ran.attempt.receipt["hardware"]["gpus"][0]["compute_capability"] == "6.1"
    assert "stage" not in ran.attempt.steps
    # The next host is sound, and the row's own failure on it does not count against it.
    receipt = lab.run("retry", "toy", expect=3).attempt.receipt
    assert (receipt["fault"], receipt["hardware"]["gpus"][0]["compute_capability"]) == (
        "system",
        "8.9",
    )
    assert lab.run("plan", "toy", "--node", "lium")["offer"] == receipt["rental"]["offer"]


def test_a_row_that_is_too_large_for_the_disk_is_no_fault_of_the_node(lab, monkeypatch):
    made = Delivery.__init__

    def on_a_full_disk(delivery, *arguments):
        made(delivery, *arguments)
        delivery._free_bytes = 0

    monkeypatch.setattr(Delivery, "__init__", on_a_full_disk)
    lab.row()
    receipt = lab.run("smoke", "toy", expect=4).attempt.receipt
    assert ("has 0 free" in receipt["reason"], receipt["node_at_fault"]) == (True, False)


@pytest.mark.parametrize(
    ("downloads", "said", "is_public", "at_fault", "sent"),
    [
        ("node", "no matching manifest", False, False, False),
        ("auto", "no matching manifest", False, False, True),
        ("auto", "i/o timeout", True, True, True),
        ("auto", "no space left on device", True, True, False),
        ("controller", "", True, False, True),
    ],
)
def test_a_failed_pull_counts_only_if_another_node_could_pull(
    monkeypatch, downloads, said, is_public, at_fault, sent
):
    pull, connect = Mock(side_effect=NodeFailed(said)), Mock(side_effect=NodeFailed("no engine"))
    monkeypatch.setattr(docker_images, "_pull", pull)
    monkeypatch.setattr(docker_images, "connect", connect)
    monkeypatch.setattr(docker_images, "public_image", lambda *_: Mock() if is_public else None)
    with pytest.raises(NodeFailed) as raised:
        docker_images._fetch(None, Mock(), SshSettings(host="n", downloads=downloads), "a@b")
    assert (raised.value.node_at_fault, connect.called) == (at_fault, sent)
