"""Remote nodes, on a machine of the user's own: the link, the downloads, the GPU and the lease."""

import json
import time

import pytest

from sealrun.manifests.io.digests import sha256
from tests.lab import SECRET, make_items, wait_for
from tests.marks import slow
from tests.nodes import add_ssh_node_behind_jump_host, files_holding
from tests.parts.hosts import Gpu
from tests.parts.mirror import HubMirror
from tests.parts.registry import Registry

COMMIT = "c0ffee" + "0" * 34
WEIGHTS = {"model.safetensors": bytes(range(256)) * 12_000, "config.json": b"{}"}
HUB_WEIGHTS = '[[weights]]\nname = "base"\nrepo = "org/model"\n'


@pytest.fixture
def mirror(lab, network, tmp_path):
    """The Hub's client reads its settings on import, so these tests run sealrun as a process."""
    with HubMirror(network.gateway) as started:
        lab.env |= {"HF_ENDPOINT": started.url, "HF_HOME": str(tmp_path / "hub")}
        yield started


def add_model(mirror, **options):
    mirror.add("org/model", COMMIT, WEIGHTS, lfs=lambda path: path.endswith("tensors"), **options)


def run(lab, *arguments, expect=0):
    return lab.finish(lab.start(*arguments), expect)


def engine_holdings(host):
    docker = ["/usr/bin/docker"]
    return [host.run([*docker, *listing]).stdout for listing in (["ps", "-aq"], ["images", "-aq"])]


@pytest.mark.parametrize(
    ("kind", "user"),
    [
        slow("docker", None),
        ("docker", "tester"),
        ("bubblewrap", None),
        slow("bubblewrap", "tester"),
    ],
)
def test_the_machine_is_left_as_it_was_found(lab, ssh_host, kind, user):
    host = ssh_host(user=user)
    (host.disk / "var/tmp/theirs").write_text("not ours")
    keys = (host.disk / "root/.ssh/authorized_keys").read_text()
    lab.row(weights=True)
    receipt = lab.run("measure", "toy", "--sandbox", kind).attempt.receipt
    assert receipt["hardware"]["agent_is_root"] == (user is None)
    assert receipt["host_key"] == {
        "fingerprint": host.host_key_fingerprint,
        "pinned_by": "first use",
    }
    # Without root or an engine there is no cgroup to be had, and the receipt says so.
    assert receipt["launch"]["limits"]["memory"]["enforced"] == (user is None or kind == "docker")
    assert files_holding(host.disk, SECRET) == []
    assert [path.name for path in (host.disk / "var/tmp").iterdir()] == ["theirs"]
    assert engine_holdings(host) == ["", ""]
    assert (host.disk / "root/.ssh/authorized_keys").read_text() == keys


def test_a_row_is_measured_through_a_jump_host_that_drops_the_link(lab, network):
    host, jump = add_ssh_node_behind_jump_host(lab, network, docker=False)
    lab.seal(make_items(300))
    lab.row("toy", "delay=0.005")
    process = lab.start("measure", "toy", "-v")
    wait_for(lambda: len(lab.attempt(1).raw) > 3, "the first results")
    jump.drop_connections()
    ran = lab.finish(process, 0)
    assert (ran["items"]["answered"], ran["teardown"]) == (300, "confirmed")
    assert "link-lost" in ran.stderr
    assert ran.attempt.receipt["host_key"]["fingerprint"] == host.host_key_fingerprint
    assert not ran.attempt.receipt["hardware"]["agent_is_root"]


def test_without_ssh_a_machine_of_ones_own_is_refused(lab, tmp_path):
    lab.add_node("own", {"kind": "ssh", "host": "127.0.0.1"})
    lab.row()
    lab.env["PATH"] = str(tmp_path)
    assert "ssh is not installed" in lab.run("smoke", "toy", "--node", "own", expect=2).stderr


def test_nothing_sealed_is_on_the_disk_even_in_the_middle_of_the_run(lab, ssh_host):
    host = ssh_host()
    lab.seal(make_items(12, {9: "!hang"}))
    lab.row()
    process = lab.start("measure", "toy")
    wait_for(lambda: len(lab.attempt(1).raw) == 8, "eight results")
    assert files_holding(host.disk, "def reply_to"), "the search would miss an item too"
    assert files_holding(host.disk, SECRET) == []
    process.terminate()
    lab.finish(process, 130)


def test_a_docker_log_file_would_be_found_by_the_search(lab, ssh_host, monkeypatch):
    from docker.types import LogConfig

    monkeypatch.setattr(
        "sealrun.runners.sandboxes.docker.LogConfig", lambda **_: LogConfig(type="json-file")
    )
    ssh_host()
    lab.row()
    traces = lab.run("measure", "toy", expect=1).attempt.receipt["shred"]["traces"]
    assert traces["found"] == {"/var/lib/docker/containers": 1}


@pytest.mark.parametrize("outage", [slow("cut for ten seconds"), "dropped twice"])
def test_a_broken_link_loses_no_item_and_repeats_none(lab, ssh_host, outage):
    host = ssh_host()
    items = make_items(1500)
    lab.seal(items)
    lab.row("toy", "delay=0.002")
    process = lab.start("measure", "toy", "-v")
    wait_for(lambda: len(lab.attempt(1).raw) > 200, "the middle of the run")
    if outage == "dropped twice":
        host.drop_connections()
        reached = len(lab.attempt(1).raw)
        wait_for(lambda: len(lab.attempt(1).raw) > reached, "more results")
        host.drop_connections()
    else:
        host.cut_link()
        assert len(lab.attempt(1).raw) < 1500
        time.sleep(10)
        host.restore_link()
    ran = lab.finish(process, 0)
    texts = [item["state"] for item in items]
    assert ran.attempt.seen == texts + texts[:50]
    assert ran["items"]["answered"] == 1500
    assert outage != "dropped twice" or "link-lost" in ran.stderr


def test_a_changed_host_key_is_refused_before_anything_is_sent(lab, ssh_host):
    host = ssh_host()
    lab.row()
    lab.run("smoke", "toy")
    host.change_host_key()
    ran = lab.run("measure", "toy", expect=4)
    assert "host key" in ran["reason"]
    assert (ran["teardown"], "install" in ran.attempt.steps) == ("confirmed", False)


def test_a_machine_that_vanishes_stays_unconfirmed(lab, ssh_host, monkeypatch):
    monkeypatch.setattr("sealrun.runners.nodes.ssh.SshNode.release_timeout_s", 0.1)
    monkeypatch.setattr("sealrun.runners.transports.ssh_config.CONNECT_S", 1)
    host = ssh_host(settings={"reconnect_timeout": "1s"})
    lab.row()
    lab.run("smoke", "toy", "--keep", "5m")
    host.cut_link()
    assert lab.reap("--kept", expect=5)[0]["result"] == "unconfirmed"
    host.restore_link()
    monkeypatch.undo()
    lab.run("reap", "--kept")
    lab.run("audit", "--live")


def test_the_agent_wipes_the_items_by_itself_when_the_lease_ends(lab, ssh_host):
    host = ssh_host()
    lab.seal(make_items(12, {4: "!hang"}))
    lab.row()
    process = lab.start("measure", "toy", "--lease", "30s")
    wait_for(lambda: len(lab.attempt(1).raw) == 3, "three results")
    process.kill()
    assert engine_holdings(host) != ["", ""]
    wait_for(lambda: not list((host.disk / "var/tmp").iterdir()), "the agent's own wipe")
    assert engine_holdings(host) == ["", ""]
    lab.run("reap")
    stream = lab.attempt(1).receipt["stream"]
    assert not stream["exact"]
    assert stream["items"]["released"] >= 4


@pytest.mark.slow
def test_the_node_downloads_its_weights_and_resumes_a_broken_transfer(lab, ssh_host, mirror):
    add_model(mirror)
    host = ssh_host(settings={"downloads": "node"})
    lab.row(tables=HUB_WEIGHTS)
    pinned = run(lab, "pin", "toy")["snapshots"][0]
    assert pinned["commit"] == COMMIT
    assert {f["path"]: f["sha256"] for f in pinned["files"]} == {
        p: sha256(d) for p, d in WEIGHTS.items()
    }
    assert not [r for r in mirror.requests if r.port == "cdn"], "pinning fetched a large file"
    mirror.break_once("model.safetensors", 1_000_000)
    staging = run(lab, "smoke", "toy").attempt.receipt["staging"]
    assert staging["downloads_resumed"] == 1
    large = [r for r in mirror.requests if r.port == "cdn"]
    assert {r.client for r in large} == {host.address}
    assert [r.headers.get("Range") for r in large] == [None, "bytes=1000000-"]


def test_the_token_for_gated_weights_never_reaches_the_node(lab, ssh_host, mirror):
    token = "hf_" + "t" * 30
    add_model(mirror, token=token)
    host = ssh_host(settings={"downloads": "node"})
    lab.row(tables=HUB_WEIGHTS)
    assert "HF_TOKEN" in run(lab, "pin", "toy", expect=2).stderr
    lab.env["HF_TOKEN"] = token
    ran = run(lab, "smoke", "toy", "--keep", "5m", "-v")
    from_node = [request for request in mirror.requests if request.client == host.address]
    assert [(r.port, r.headers.get("Authorization")) for r in from_node] == [("cdn", None)]
    assert files_holding(host.disk, token) == files_holding(lab.root, token) == []
    assert token not in ran.text + json.dumps(ran.attempt.receipt)


def test_a_node_with_no_way_out_gets_weights_and_image_from_the_controller(
    lab, network, ssh_host, mirror, engine
):
    add_model(mirror)
    host = ssh_host(settings={"downloads": "auto", "hub_url": f"http://{network.gateway}:9"})
    lab.env["DOCKER_HOST"] = engine.url
    # On loopback, this registry exists for the controller's engine alone.
    with Registry("127.0.0.1") as registry:
        lab.row(tables=HUB_WEIGHTS, serve=f'image = "{registry.push_python_image()}"')
        staging = run(lab, "measure", "toy").attempt.receipt["staging"]
    assert staging["image"]["source"] == "sent by the controller"
    assert staging["bytes_from_controller"] > len(WEIGHTS["model.safetensors"])
    assert engine_holdings(host) == ["", ""]


def test_an_images_variables_volumes_and_entry_point_do_not_apply(lab, network, ssh_host):
    host = ssh_host(settings={"downloads": "node"})
    report = "before=json.dump(dict(os.environ), open('/out/env.json', 'w')); open('/data/x', 'w')"
    with Registry(network.gateway) as registry:
        image = registry.push_python_image(
            env=["BAKED_TOKEN=x", "LD_LIBRARY_PATH=/opt/lib"], volumes=["/data"], entrypoint=["/no"]
        )
        lab.row("toy", report, serve=f'image = "{image}"')
        attempt = lab.run("measure", "toy").attempt
    environment = json.loads(attempt.out("env.json"))
    assert ("BAKED_TOKEN" in environment, environment["LD_LIBRARY_PATH"]) == (False, "/opt/lib")
    assert attempt.check("read-only-files")["evidence"]["writable"]["/data"] == "tmpfs"
    assert attempt.receipt["staging"]["image"]["source"] == "pulled by the node"
    assert engine_holdings(host) == ["", ""]


@pytest.mark.slow
def test_a_public_image_is_pulled_once_and_checked_each_time(lab, network, ssh_host):
    host = ssh_host(settings={"downloads": "node", "cache_dir": "/var/tmp/cache"})

    def smoke():
        receipt = lab.run("smoke", "toy").attempt.receipt
        assert receipt["staging"]["cached"] == {"image": image.rpartition(":")[2]}
        assert (receipt["shred"]["cache"]["files"], engine_holdings(host)) == (1, ["", ""])
        return receipt["staging"]["image"]["source"]

    with Registry(network.gateway) as registry:
        image = registry.push_python_image()
        lab.row(serve=f'image = "{image}"')
        assert [smoke(), smoke()] == ["pulled by the node", "from the node's cache"]
        (entry,) = (host.disk / "var/tmp/cache").glob("*/" + "?" * 64)
        archive = bytearray(entry.read_bytes())
        archive[archive.index(b"\x7fELF") + 1] ^= 1
        entry.write_bytes(archive)
        assert smoke() == "pulled by the node"


def test_weights_can_appear_as_an_offline_hub_cache(lab, ssh_host, mirror):
    add_model(mirror)
    ssh_host()
    by_repo_id = (
        "repo = os.environ['HF_HUB_CACHE'] + '/models--org--model/';"
        "commit = open(repo + 'refs/main').read();"
        "json.dump([commit, sorted(os.listdir(repo + 'snapshots/' + commit))], open('/out/f', 'w'))"
    )
    lab.row("toy", f"before={by_repo_id}", tables=HUB_WEIGHTS + "hub_cache = true")
    assert json.loads(run(lab, "smoke", "toy").attempt.out("f")) == [COMMIT, sorted(WEIGHTS)]


@pytest.mark.parametrize(
    ("gpus", "kind"), [slow(0, "docker"), (0, "bubblewrap"), (1, "docker"), slow(1, "bubblewrap")]
)
def test_only_the_gpus_that_the_row_asks_for_are_passed_through(lab, ssh_host, kind, gpus):
    ssh_host(gpu=Gpu(count=2))
    report = (
        "before=json.dump([d for d in os.listdir('/dev') if 'nvidia' in d], open('/out/d', 'w'))"
    )
    lab.row("toy", report, tables=f"[hardware]\ngpus = {gpus}")
    attempt = lab.run("smoke", "toy", "--sandbox", kind).attempt
    assert sorted(json.loads(attempt.out("d"))) == ["nvidia-uvm", "nvidia0", "nvidiactl"] * gpus
    assert attempt.receipt["shred"]["gpu_free"] == (True if gpus else None)


@pytest.mark.parametrize("mishap", ["busy", slow("lost")])
def test_the_gpu_is_checked_again_afterwards(lab, ssh_host, mishap):
    host = ssh_host(gpu=Gpu())
    lab.seal(make_items(12, {4: "!hang"}))
    lab.row(tables="[hardware]\ngpus = 1")
    process = lab.start("measure", "toy")
    wait_for(lambda: len(lab.attempt(1).raw) == 3, "three results")
    host.gpu_busy(True) if mishap == "busy" else host.lose_gpu()
    process.terminate()
    ran = lab.finish(process, 130 if mishap == "busy" else 4)
    if mishap == "busy":
        assert ran.attempt.receipt["shred"]["gpu_free"] is False
        assert "GPU STILL BUSY" in ran.stderr
    else:
        assert (ran["fault"], "lost its GPU" in ran["reason"]) == ("infrastructure", True)
