"""A card that is unused, shared or too old, the wrong Python, and the trial of a provider."""

import json
import os
import pty
import subprocess
import sys

import httpx
import pytest

from sealrun.manifests.errors import NodeFailed
from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.plan.needs import check_python, needs_of
from sealrun.orchestrator.render import wording
from sealrun.runners.staging import registry
from tests.nodes import WAIVER, provider_node
from tests.parts.gpu import Gpu, change_gpu
from tests.parts.needs import need_program
from tests.parts.nvidia_tools import HOLDER_MIB
from tests.parts.registry import Registry
from tests.standins.machines import NoMachines

ONE_CARD = "[hardware]\ngpus = 1\n"
REQUIRES = "cuda>={} brand=tesla,driver>=535,driver<536 brand=nvidia,driver>=550,driver<551"
OLD_PYTHON = '[build]\npython = "3.4"\ninstall = ["true"]\n'


def row_with(command="python3", env=None, **tables):
    return Row(serve={"command": [command], "port": 8000, "env": env or {}}, **tables)


def ending(ran):
    return ran["fault"], ran["failed_checks"], ran["items"]["released"]


@pytest.mark.parametrize(
    ("hardware", "env", "cuda"),
    [
        ({"gpus": 1}, {}, "12.9"),
        ({"gpus": 1, "cuda": "12.10"}, {}, "12.10"),
        ({"gpus": 1, "cuda": "12"}, {}, "12.9"),
        ({"gpus": 1, "cuda": "12"}, {"NVIDIA_DISABLE_REQUIRE": "true"}, "12"),
        ({}, {}, None),
    ],
)
def test_the_higher_of_the_rows_cuda_and_the_images_counts(hardware, env, cuda):
    image = {"NVIDIA_REQUIRE_CUDA": REQUIRES.format("12.9")}
    assert needs_of(row_with(env=env, hardware=hardware), image).cuda == cuda


def test_a_second_python_serves_a_build_and_a_command_that_names_it():
    environment = {"lock": "lock", "python": "3.12"}
    check_python(row_with(build={"python": "3.12", "install": ["true"]}), "3.14.1", ["3.12"])
    check_python(row_with("python3.12", environment=environment), "3.14.1", ["3.12"])
    with pytest.raises(NodeFailed, match=r"asks for Python 3\.12, but the node's python3 is 3\.14"):
        check_python(row_with(environment=environment), "3.14.1", ["3.12"])


def test_a_public_registry_is_read_through_its_token_and_its_index(monkeypatch):
    stored = {}

    def put(document):
        body = json.dumps(document).encode()
        stored[digest := f"sha256:{registry.sha256(body)}"] = body
        return {"digest": digest}

    def for_(architecture):
        config = put({"config": {"Env": [f"FOR={architecture}"]}, "rootfs": {"diff_ids": []}})
        manifest = put({"config": config, "layers": []})
        return manifest | {"platform": {"os": "linux", "architecture": architecture}}

    def answer(request):
        if request.url.path == "/token":
            return httpx.Response(200, json={"token": request.url.params["scope"]})
        if request.url.host == "blobs.invalid":
            assert not {"Authorization", "Range"} & set(map(str.title, request.headers))
            return httpx.Response(200, content=stored[request.url.path[1:]])
        if request.headers.get("Authorization") != "Bearer a:pull":
            challenge = 'Bearer realm="https://auth.invalid/token",service="r",scope="a:pull"'
            return httpx.Response(401, headers={"WWW-Authenticate": challenge})
        assert request.url.path.startswith("/v2/org/a/")
        kind, digest = request.url.path.split("/")[-2:]
        if kind == "blobs":
            return httpx.Response(307, headers={"Location": f"https://blobs.invalid/{digest}"})
        return httpx.Response(200, content=stored[digest])

    client, transport = httpx.Client, httpx.MockTransport(answer)
    monkeypatch.setattr(httpx, "Client", lambda **options: client(transport=transport, **options))
    monkeypatch.setattr(registry, "_leads_to_public", lambda _: True)
    index = put({"manifests": [for_("arm64"), for_("amd64")]})["digest"]
    assert registry.registry_variables(f"registry.invalid/org/a:tag@{index}") == {"FOR": "amd64"}
    stored[index] += b" "
    assert registry.registry_variables(f"registry.invalid/org/a@{index}") is None


def test_the_plan_knows_the_python_of_this_machine_and_of_an_offer(lab):
    lab.row(tables=OLD_PYTHON + WAIVER)
    assert "asks for Python 3.4" in lab.run("measure", "toy", expect=2).stderr
    with provider_node(lab, NoMachines(), "lium") as lium:
        assert "offers 3.12" in lab.run("plan", "toy", "--node", "lium")["still_needed"][0]
        assert lium.creates == []


def test_the_size_of_the_weights_decides_between_a_fast_host_and_a_cheap_one(lab):
    weights = '[[weights]]\nname = "w"\nrepo = "a/b"\ntotal_bytes = {}\n'
    with provider_node(lab, NoMachines(), "lium") as lium:
        for executor in lium.executors:
            if executor["price_per_gpu"] < 2:
                executor["effective_download_speed_mbps"] = 150
        for size, price in ((1, 1.9), (64 * 10**9, 2.1)):
            lab.row(tables=f'[hardware]\ngpu = "H100"\n{WAIVER}{weights.format(size)}')
            assert float(lab.run("plan", "toy", "--node", "lium")["offer"]["usd_per_hour"]) == price


def test_an_unused_a_shared_and_an_old_card_each_get_no_item(lab, ssh_host):
    host = ssh_host(gpu=Gpu(driver="570.195.03", count=2), docker=False)
    lab.row("old", tables=f'{ONE_CARD}cuda = "13.0"', weights=True)
    ran = lab.run("measure", "old", expect=4)
    assert ending(ran) == ("infrastructure", [], 0)
    assert "needs CUDA 13.0, but the node's driver supports only 12.8" in ran["reason"]
    assert "staged" not in ran.attempt.steps

    lab.row("toy", "on_cpu", tables=ONE_CARD)
    assert ending(lab.run("measure", "toy", expect=3)) == ("system", ["gpu-is-used"], 0)

    change_gpu(host.disk, busy=True, pids="none")
    lab.row("shared", tables=f'{ONE_CARD}cuda = "13.3"')
    change_gpu(host.disk, driver="610.43.02")
    ran = lab.run("measure", "shared", expect=3)
    assert ending(ran) == ("infrastructure", ["gpu-is-idle"], 0)
    assert "launch" not in ran.attempt.steps

    change_gpu(host.disk, busy=[0], pids="foreign")
    receipt = lab.run("retry", "shared").attempt.receipt
    idle = receipt["hardware"]["gpus"][1]["uuid"]
    assert receipt["launch"]["gpu_use"] == [{"uuid": idle, "used": True, "memory_mib": HOLDER_MIB}]
    assert receipt["shred"]["gpu_free"]


def test_a_waived_run_on_the_cpu_is_not_shown_under_the_cards_name(lab, ssh_host):
    change_gpu(ssh_host(gpu=Gpu(), docker=False).disk, busy=True)
    lab.row("toy", "on_cpu", tables=f'{ONE_CARD}[waivers]\ngpu_idle = "a"\ngpu_used = "b"')
    assert "allowed: the row has" in lab.run("smoke", "toy").attempt.check("gpu-is-used")["detail"]
    receipt = lab.workspace.attempt("toy", 1).receipt(lab.workspace.public_key)
    assert "H100" not in wording.hardware_words(receipt)
    assert wording.gpu_use_words(receipt) == "not used"


def test_an_images_cuda_and_python_are_checked_before_any_weights_move(
    lab, network, ssh_host, crossed
):
    ssh_host(gpu=Gpu(), settings={"downloads": "node"})
    with Registry(network.gateway) as served:
        image = served.push_python_image(env=[f"NVIDIA_REQUIRE_CUDA={REQUIRES.format('13.2')}"])
        for name, tables, said in (
            ("cuda", ONE_CARD, "image (NVIDIA_REQUIRE_CUDA) needs CUDA 13.2"),
            ("python", OLD_PYTHON, "asks for Python 3.4, but the image's python3"),
        ):
            lab.row(name, serve=f'image = "{image}"', tables=tables + WAIVER, weights=True)
            ran = lab.run("measure", name, expect=4)
            assert said in ran["reason"]
            assert ran.attempt.receipt["node_at_fault"] == (name == "cuda")
            assert name.encode() * 1000 not in crossed
            assert ("staged" in ran.attempt.steps, ran["teardown"]) == (False, "confirmed")
        with provider_node(lab, NoMachines(), "lium"):
            assert (
                "CUDA 13.2 or newer" in lab.run("plan", "cuda", "--node", "lium", expect=4).stderr
            )


def test_nothing_is_rented_for_a_trial_without_a_yes(lab):
    with provider_node(lab, NoMachines(), "verda") as verda:
        ran = lab.run("doctor", "--rent", "verda", expect=2)
        assert "USD 0.5" in ran.stderr
        assert "--yes" in ran["error"]["mend"]
        keyboard, terminal = pty.openpty()
        os.write(keyboard, b"\n")
        command = [sys.executable, "-m", "sealrun", "doctor", "--rent", "verda"]
        options = {"cwd": lab.root, "env": os.environ | lab.env, "capture_output": True}
        asked = subprocess.run(command, stdin=terminal, text=True, **options)
        os.close(keyboard), os.close(terminal)
        assert (asked.returncode, "Rent it?" in asked.stderr) == (2, True)
        assert verda.creates == []
    assert "not one that is rented" in lab.run("doctor", "--rent", "local", expect=2).stderr
    assert [path.name for path in (lab.root / "rows").iterdir()] == ["demo"]


def test_a_trial_under_sysbox_goes_through_every_stage(lab, rent_from):
    need_program("cc")
    rent_from("lium")
    ran = lab.run("doctor", "--rent", "lium", "--yes")
    assert (ran["status"], ran["teardown"]) == ("complete", "confirmed")
    assert ran.attempt.check("read-only-files")["evidence"]["writable"]["/proc/swaps"] == "fuse"
    found = {one["assumption"]: one for one in ran["assumptions"]}
    assert f"{HOLDER_MIB} MiB" in found["The sandbox can use the GPU, and we see it"]["found"]
    python = found["Its Python is 3.12"]
    assert python["state"] == ("holds" if python["found"].startswith("3.12.") else "wrong")
    assert lab.run("audit", "--live")["clean"]
