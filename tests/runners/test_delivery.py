"""The controller's side of staging, against the agent's own methods and real servers."""

import dataclasses
import os
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from sealrun.manifests.errors import NodeFailed
from sealrun.manifests.inputs.locks import Lock
from sealrun.manifests.inputs.settings import SshSettings
from sealrun.manifests.io.digests import sha256, sha256_file
from sealrun.manifests.io.trees import PinnedFile
from sealrun.runners import stopping
from sealrun.runners.agent.common import AgentError, NodeLayout
from sealrun.runners.agent.staging import downloads
from sealrun.runners.agent.staging.cache import Cache
from sealrun.runners.agent.staging.files import StagedFiles
from sealrun.runners.staging import delivery, hub, indexes
from sealrun.runners.staging.wheels import Platform, fetch_wheels, gather_wheels
from tests.parts.mirror import HubMirror
from tests.parts.wheels import package_index, write_wheel

CONTENT = random.Random(0).randbytes(1_000_000)
PIN = PinnedFile(path="w", size=len(CONTENT), sha256=sha256(CONTENT))
SNAPSHOT = SimpleNamespace(name="base", repo="o/m", commit="c" * 40, files=[PIN])
LIMITED = 429, {"RateLimit": '"resolvers";r=0;t=55'}
PLATFORM = Platform("3.12", "x86_64", "2.28")


class Node:
    def __init__(self, folder, seconds_left=3600, **settings):
        self.files, self.seconds_left = StagedFiles(NodeLayout(str(folder))), seconds_left
        host = SimpleNamespace(agent=self, facts=SimpleNamespace(free_bytes=2**30))
        self.delivery = delivery.Delivery(host, SshSettings(host="node", **settings))

    def call(self, method, *arguments, **named):
        try:
            return method(self.files, *arguments, **named)
        except AgentError as error:
            raise NodeFailed(str(error)) from None

    def holds(self, tree, pin):
        report = self.files.inventory({tree: {pin.path: (pin.size, pin.sha256)}})[tree]
        return not (report.missing or report.changed or report.extra)


@pytest.fixture
def mirror(monkeypatch, tmp_path):
    """Its `waits` are those of the controller, and each one ends the refusals."""

    def pause(seconds):
        started.waits.append(seconds)
        started.refusal = started.after_a_wait

    (tmp_path / "w").write_bytes(CONTENT)
    monkeypatch.setattr(downloads, "PIECE", 100_000)
    monkeypatch.setattr(stopping, "pause", pause)
    monkeypatch.setattr(hub, "needs_token", lambda _: False)
    monkeypatch.setattr(hub, "fetch", lambda *_: tmp_path / "w")
    with HubMirror() as started:
        started.add("o/m", "c" * 40, {"w": CONTENT}, lfs=lambda _: True)
        started.waits, started.after_a_wait = [], lambda _: None
        yield started


def limit_the_last_piece(request):
    return LIMITED if request.headers["Range"] == "bytes=900000-" else None


def stage(tmp_path, mirror, **options):
    node = Node(tmp_path / "node", hub_url=mirror.url, **options)
    node.delivery.weights([SNAPSHOT], {})
    assert node.holds("models/base", PIN)
    return node.delivery.counts


def test_a_rate_limit_is_sat_out_and_no_byte_comes_twice(tmp_path, mirror):
    mirror.refusal = limit_the_last_piece
    counts = stage(tmp_path, mirror)
    assert (mirror.waits, counts["bytes_from_controller"]) == ([56], 0)
    ports = [request.port for request in mirror.requests]
    assert (ports.count("hub"), ports.count("cdn")) == (1, 10 + 1)


def test_if_the_lease_is_too_short_the_controller_sends_only_the_rest(
    tmp_path, mirror, monkeypatch
):
    monkeypatch.setattr(delivery, "CONNECTIONS", 1)
    monkeypatch.setattr(delivery, "_SHARED_CONNECTIONS", 1)
    mirror.refusal = limit_the_last_piece
    counts = stage(tmp_path, mirror, seconds_left=50)
    moved = counts["bytes_downloaded_by_node"], counts["bytes_from_controller"]
    assert (mirror.waits, moved) == ([], (900_000, 100_000))


def test_waits_that_lead_nowhere_end_before_the_lease_does(tmp_path, mirror):
    mirror.refusal = mirror.after_a_wait = lambda _: LIMITED
    with pytest.raises(NodeFailed, match="429, and a wait of 56 s more is too long") as raised:
        stage(tmp_path, mirror, downloads="node")
    assert (sum(mirror.waits), raised.value.node_at_fault) == (616, False)


def test_gated_weights_wait_for_the_hub_and_renew_only_an_expired_address(
    tmp_path, mirror, monkeypatch
):
    def limit_and_expire(request):
        if request.port == "cdn":
            mirror.signature = 1
        return LIMITED if request.port == "cdn" else None

    address = f"{mirror.url}/o/m/resolve/main/w"
    monkeypatch.setattr(hub, "needs_token", lambda _: True)
    monkeypatch.setattr(hub, "public_address", lambda *_: address)
    monkeypatch.setattr(hub, "is_fetched", lambda *_: False)
    mirror.refusal, mirror.after_a_wait = lambda _: LIMITED, limit_and_expire
    real_pause = stopping.pause

    def pause(seconds):
        real_pause(seconds)
        mirror.after_a_wait = lambda _: None

    monkeypatch.setattr(stopping, "pause", pause)
    assert stage(tmp_path, mirror, downloads="node")["bytes_downloaded_by_node"] == len(CONTENT)
    assert (mirror.waits, sum(r.port == "hub" for r in mirror.requests)) == ([56, 56], 3)


def test_the_controller_resumes_its_own_download_without_another_call(tmp_path, monkeypatch):
    content = CONTENT * 12
    with HubMirror() as mirror:
        mirror.add("o/m", "c" * 40, {"w": content}, lfs=lambda _: True)
        mirror.break_once("w", 11_000_000)
        options = {"endpoint": mirror.url, "cache_dir": tmp_path, "token": False}
        monkeypatch.setattr(hub.hub, "hf_hub_download", partial(hub.hub.hf_hub_download, **options))
        assert hub.fetch("o/m", "c" * 40, "w").read_bytes() == content
    asked = [(request.port, bool(request.headers["Range"])) for request in mirror.requests]
    assert asked == [("hub", False), ("cdn", False), ("cdn", True)]


@pytest.mark.parametrize("content", [b"", CONTENT], ids=len)
def test_a_file_that_is_sent_in_parts_arrives_whole(tmp_path, monkeypatch, content):
    monkeypatch.setattr(delivery, "_CHUNK", 7_001)
    node, file = Node(tmp_path / "node"), tmp_path / "w"
    for version in (CONTENT * 2, content):
        file.write_bytes(version)
        node.delivery.folder("code", {"w": file})
    assert node.holds("code", PinnedFile(path="w", size=len(content), sha256=sha256(content)))


@pytest.fixture
def cached(tmp_path, mirror, monkeypatch):
    """Stages the weights in a new folder each time, with one cache."""
    monkeypatch.setattr(hub, "public_address", lambda *_: f"{mirror.url}/o/m/resolve/main/w")

    def run(name, **settings):
        return stage(tmp_path / name, mirror, cache_dir=str(tmp_path / "cache"), **settings)

    return run


def entries(tmp_path):
    return [path for path in tmp_path.glob("cache/*/*") if path.name != "lock"]


@pytest.mark.parametrize("who", ["node", "controller"])
def test_cached_weights_do_not_move_again(cached, mirror, who):
    assert cached("first", downloads=who)["bytes_from_cache"] == 0
    mirror.requests.clear()
    assert (+cached("second", downloads=who), mirror.requests) == (
        {"bytes_from_cache": len(CONTENT)},
        [],
    )


@pytest.mark.parametrize("harm", ["changed", "writable", "link"])
def test_an_entry_that_cannot_be_trusted_is_replaced(cached, tmp_path, harm):
    cached("first")
    (entry,) = entries(tmp_path)
    entry.unlink()
    if harm == "link":
        entry.symlink_to(tmp_path / "w")
    else:
        entry.write_bytes(CONTENT[::-1] if harm == "changed" else CONTENT)
        entry.chmod(0o444 if harm == "changed" else 0o666)
    assert cached("second")["bytes_downloaded_by_node"] == len(CONTENT)
    assert cached("third")["bytes_from_cache"] == len(CONTENT)


def test_gated_weights_and_wrong_bytes_are_not_cached(cached, tmp_path, mirror):
    mirror.add("o/m", "c" * 40, {"w": CONTENT}, token="hf_t", gated=True)
    cached("gated", downloads="controller")
    mirror.add("o/m", "c" * 40, {"w": CONTENT[::-1]})
    with pytest.raises(AssertionError):
        cached("wrong")
    assert entries(tmp_path) == []


def test_attempts_at_once_share_a_cache(cached, tmp_path):
    with ThreadPoolExecutor() as attempts:
        list(attempts.map(cached, "abcd"))
    assert [sha256_file(entry) for entry in entries(tmp_path)] == [PIN.sha256]


def test_the_cache_keeps_to_its_limit_and_drops_the_least_used(tmp_path):
    cache = Cache(str(tmp_path / "cache"))
    cache.make()
    for age, (name, size) in enumerate({"a": 10, "b": 10, "c": 10, "d": 26}.items()):
        (tmp_path / name).write_bytes(bytes(size))
        os.utime(tmp_path / name, (age, age))
        cache.take("a" * 64, str(tmp_path / f"taken-{name}"))
        cache.add(name * 64, str(tmp_path / name), 25)
    assert sorted(cache.entries()) == ["a" * 64, "c" * 64]


def test_a_cache_dir_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(NodeFailed, match="`cache_dir` cannot be used") as raised:
        Node(tmp_path / "node", cache_dir=f"{tmp_path}/file/cache")
    assert f"{tmp_path}/file/cache" in raised.value.mend


@pytest.mark.slow
def test_the_receipt_and_the_shred_say_what_stayed(lab, tmp_path, mirror):
    lab.env |= {"HF_ENDPOINT": mirror.url, "HF_HOME": str(tmp_path / "hub")}
    lab.add_node("here", {"kind": "local", "cache_dir": str(tmp_path / "cache")})
    lab.row(tables='[[weights]]\nname = "base"\nrepo = "o/m"\n')
    for taken in (0, len(CONTENT)):
        receipt = lab.finish(lab.start("smoke", "toy", "--node", "here"), 0).attempt.receipt
        assert receipt["staging"]["bytes_from_cache"] == taken
        assert receipt["staging"]["cached"] == {"models/base/w": PIN.sha256}
        assert receipt["shred"]["cache"] == {"files": 1, "bytes": len(CONTENT)}
        assert "cache_dir" in receipt["shred"]["detail"]


@pytest.fixture
def index(tmp_path, monkeypatch):
    with package_index(tmp_path / "wheels", "127.0.0.1") as started:
        for name, value in started.variables.items():
            monkeypatch.setenv(name, value)
        yield started


def lock_of(tmp_path, *wheels):
    hashes = {}
    for wheel in wheels:
        hashes.setdefault(wheel.name.split("-")[0], []).append(sha256_file(wheel))
    lines = [" --hash=sha256:".join([f"{name}==1.0", *digests]) for name, digests in hashes.items()]
    (tmp_path / "lock").write_text("\n".join(lines))
    return Lock.load(tmp_path / "lock")


def test_the_wheel_for_the_node_is_the_one_that_pip_would_take(tmp_path, index, monkeypatch):
    monkeypatch.setattr(indexes, "_is_for_a_node", lambda _: True)
    tags = ["cp312-cp312-manylinux_2_34_x86_64", "cp311-cp311-manylinux_2_28_x86_64"]
    tags += ["cp312-cp312-manylinux2014_x86_64", "cp39-abi3-manylinux_2_28_x86_64", "py3-none-any"]
    lock = lock_of(tmp_path, *(write_wheel(tmp_path / "wheels", "a", {}, tag=t) for t in tags))
    write_wheel(
        tmp_path / "wheels", "a", {}, tag="cp312-cp312-manylinux_2_28_x86_64"
    )  # Not locked.
    (listed,), files = gather_wheels(lock, PLATFORM, node_downloads=True)
    assert (files, index.downloads()) == ({}, [])
    assert [listed.pin.path] == list(fetch_wheels(lock, lock.packages, PLATFORM))


@pytest.mark.parametrize("proxy", ["socks://127.0.0.1:{port}", "socks5://127.0.0.1:{port}"])
def test_a_proxy_that_only_pip_can_use_leaves_the_wheels_to_pip(
    tmp_path, index, monkeypatch, proxy
):
    monkeypatch.setattr(indexes, "_is_for_a_node", lambda _: True)
    monkeypatch.setenv("ALL_PROXY", proxy.format(port=urlsplit(index.url).port))
    lock = lock_of(tmp_path, write_wheel(tmp_path / "wheels", "a", {}))
    assert indexes.list_wheels(lock.packages, PLATFORM) == []


def test_a_wheel_may_need_a_later_patch_of_the_nodes_python(tmp_path, index, monkeypatch):
    monkeypatch.setattr(indexes, "_is_for_a_node", lambda _: True)
    index.python = f">={PLATFORM.python}.1"
    wheel = write_wheel(tmp_path / "wheels", "a", {})
    (listed,) = indexes.list_wheels(lock_of(tmp_path, wheel).packages, PLATFORM)
    assert listed.pin.path == wheel.name


def test_an_index_cannot_redirect_to_a_file_of_the_controller(tmp_path, index, monkeypatch):
    monkeypatch.setattr(indexes, "_is_for_a_node", lambda _: True)
    wheel = write_wheel(tmp_path / "wheels", "a", {})
    page = tmp_path / "page.html"
    page.write_text(f'<a href="{index.url}/{wheel.name}#sha256={sha256_file(wheel)}">a</a>')
    index.moved["a"] = f"file://localhost{page}"
    assert indexes.list_wheels(lock_of(tmp_path, wheel).packages, PLATFORM) == []


def test_pips_settings_add_up_as_they_do_for_pip(tmp_path, monkeypatch):
    files = {
        "z-system/pip": "[global]\nindex-url = system\ncert = ca.pem\nquiet = 1\nno-index = yes\n",
        "a-user/pip": "[download]\nno-index = no\n[install]\ncert = other\n"
        "[global]\nindex_url = user\nextra-index-url =\n  http://one\n  http://two\n",
    }
    for folder, text in files.items():
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "pip.conf").write_text(text)
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "z-system"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "a-user"))
    monkeypatch.setenv("PIP_CERT", "variable.pem")
    monkeypatch.setenv("PIP_INDEX_URL", "")
    settings = indexes.pip_settings()
    assert settings["extra-index-url"].split() == ["http://one", "http://two"]
    assert [settings[key] for key in ("index-url", "no-index", "cert")] == [
        "user",
        "no",
        "variable.pem",
    ]


def test_no_index_is_asked_where_pip_would_ask_none(tmp_path, index, monkeypatch):
    monkeypatch.setattr(indexes, "_is_for_a_node", lambda _: True)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    lock = lock_of(tmp_path, write_wheel(tmp_path / "wheels", "a", {}))
    assert (indexes.list_wheels(lock.packages, PLATFORM), index.requests) == ([], [])


@pytest.mark.parametrize(
    "url",
    [
        "https://me:word@index.invalid/simple",
        "https://index.invalid/a.whl?token=t",
        "http://127.0.0.1:3141/simple",
        "http://[::1]/simple",
        "file:///wheels",
    ],
)
def test_an_address_with_a_login_or_of_this_machine_is_not_given_to_a_node(url):
    assert not indexes._is_for_a_node(url)


def test_wheels_fetched_for_a_guessed_platform_are_kept_where_they_fit(tmp_path, index):
    pure = write_wheel(tmp_path / "wheels", "a", {})
    old, new = (
        write_wheel(tmp_path / "wheels", "b", {}, tag=f"{python}-{python}-manylinux2014_x86_64")
        for python in ("cp311", "cp312")
    )
    lock = lock_of(tmp_path, pure, old, new)
    fetch_wheels(lock, lock.packages, dataclasses.replace(PLATFORM, python="3.11"))
    index.requests.clear()
    assert list(fetch_wheels(lock, lock.packages, PLATFORM)) == [pure.name, new.name]
    assert index.downloads() == [("127.0.0.1", new.name)]


def test_a_node_downloads_its_wheels_and_is_sent_those_that_it_cannot(
    lab, network, ssh_host, tmp_path
):
    host = ssh_host(settings={"downloads": "node"})
    wheels = [write_wheel(tmp_path / "wheels", name, {f"{name}.py": ""}) for name in "ab"]
    lock = lock_of(tmp_path, *wheels)
    lab.row("toy", "before=import a, b", tables='[environment]\nlock = "lock"\n')
    (lab.root / "rows/toy/lock").write_text(lock.text)
    with package_index(tmp_path / "wheels", network.gateway) as index:
        lab.env |= index.variables
        index.refuses = lambda client, name: (client, name) == (host.address, wheels[1].name)
        staging = lab.run("smoke", "toy").attempt.receipt["staging"]
    assert staging["wheels"] == {wheel.name: sha256_file(wheel) for wheel in wheels}
    assert staging["bytes_downloaded_by_node"] == wheels[0].stat().st_size
    assert [name for client, name in index.downloads() if client != host.address] == [
        wheels[1].name
    ]
