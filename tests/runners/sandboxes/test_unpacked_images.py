"""Images in bubblewrap, from a real registry."""

import dataclasses
import json
import os
import platform
import tarfile
import threading
import time
from contextlib import contextmanager
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import docker
import httpx
import pytest

from sealrun.manifests.errors import NotFetched
from sealrun.manifests.io.digests import sha256, sha256_file
from sealrun.runners.sandboxes.bubblewrap import Bubblewrap
from sealrun.runners.staging import layers
from sealrun.runners.staging.registry import OtherPlatform, address_for_node
from tests.lab import SECRET
from tests.nodes import add_slurm_node, files_holding
from tests.orchestrator.test_building import system_python
from tests.parts.gpu import Gpu
from tests.parts.layers import entry, file, folder, hardlink, layer, symlink, zstd
from tests.parts.needs import need_program
from tests.parts.python_layer import python_layer
from tests.parts.registry import Registry
from tests.parts.wheels import write_wheel

LOOK = """\
import ctypes, json, os, sys
found = {
    "env": dict(os.environ), "cwd": os.getcwd(), "app": sorted(os.listdir("/app")),
    "arguments": sys.argv[1:], "volume": os.listdir("/data"), "tools": os.listdir("/usr/bin"),
    "cuda": ctypes.CDLL("libcuda.so.1").cuInit(0),
}
open("/data/scratch", "w").close()
json.dump(found, open("/out/found.json", "w"))
os.execv(sys.executable, [sys.executable, "/code/server.py"])
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")


@pytest.fixture(scope="module")
def registry():
    with Registry() as started:
        yield started


@pytest.mark.slow
def test_an_image_row_is_measured_on_the_cluster_by_an_ordinary_user(lab, network, registry):
    need_program("cc")
    settings = {"downloads": "auto", "cache_dir": "/home/tester/cache"}
    cluster = add_slurm_node(lab, network, gpu=Gpu(), settings=settings)
    lower = layer(
        folder("app", 0o500),
        file("app/old"),
        file("store/baked"),
        symlink("data", "/store"),
        symlink("code", "/oldroot/home/tester/made"),
        entry("app/disk", tarfile.BLKTYPE, devmajor=8),
    )
    upper = layer(
        file("app/.wh..wh..opq"),
        file("app/look.py", LOOK, mode=0o4700),
        hardlink("app/start.py", "app/look.py"),
        pack=zstd,
    )
    image = registry.push_python_image(
        env=["MODEL=theirs", "HF_TOKEN=x", "LD_LIBRARY_PATH=/app/lib"],
        volumes=["/data", "/code/below"],
        entrypoint=["python3", "start.py"],
        folder="/app",
        above=[lower, upper],
        index=True,
    )
    row = lab.row(serve=f'image = "{image}"', tables="[hardware]\ngpus = 1", weights=True)
    lines = (row / "row.toml").read_text().splitlines()
    (row / "row.toml").write_text("\n".join(s for s in lines if not s.startswith("command")))

    attempt = lab.run("measure", "toy").attempt
    receipt, found = attempt.receipt, json.loads(attempt.out("found.json"))
    assert (receipt["status"], len(attempt.raw)) == ("complete", 12)
    assert (receipt["launch"]["sandbox"], receipt["hardware"]["agent_is_root"]) == (
        "bubblewrap",
        False,
    )
    began, ends = (receipt["rental"][key] for key in ("started_at", "lease_ends_at"))
    held = datetime.fromisoformat(ends) - datetime.fromisoformat(began)
    assert round(held / timedelta(minutes=1)) == 55, "the rest of the hour is for the wipe"
    env = found.pop("env")
    assert (env["MODEL"], "HF_TOKEN" in env) == ("theirs", False)
    assert env["LD_LIBRARY_PATH"] == "/usr/local/nvidia/lib64:/app/lib"
    assert sorted(found.pop("tools")) == ["nvidia-smi", "python3"]
    assert found == {
        "cwd": "/app",
        "app": ["look.py", "start.py"],
        "arguments": ["python3"],
        "volume": [],
        "cuda": 0,
    }
    staging, blobs = receipt["staging"], [python_layer(), lower, upper]
    assert staging["image"]["layers"] == [f"sha256:{plain}" for _, plain in blobs]
    assert "/usr/local/nvidia/lib64/libcuda.so.1" in staging["image"]["driver_files"]
    # The node cannot reach this machine's loopback.
    size = sum(len(blob) for blob, _ in blobs)
    assert (staging["bytes_from_controller"] > size, staging["bytes_from_cache"]) == (True, 0)
    lab.run("report", attempt.path)
    assert "It ran without Docker" in next(lab.root.rglob("disclosure.md")).read_text()
    lab.run("verify", attempt.path)

    assert lab.run("smoke", "toy").attempt.receipt["staging"]["bytes_from_cache"] == size
    disk = cluster.host.disk
    assert (list((disk / "var/tmp").iterdir()), files_holding(disk, SECRET)) == ([], [])
    assert sorted(path.name for path in (disk / "home/tester").iterdir()) == [".ssh", "cache"]


@pytest.mark.slow
def test_a_node_without_docker_downloads_the_layers_and_builds_on_them(
    lab, network, ssh_host, tmp_path
):
    ssh_host(docker=False, user="tester", settings={"downloads": "node"})
    shell = entry("bin/sh", data=Path(need_program("dash")).read_bytes(), mode=0o755)
    made = "import sysconfig; open(sysconfig.get_path('purelib') + '/made.py', 'w')"
    install = json.dumps([f'python -c "{made}"'])
    wheel = write_wheel(tmp_path / "wheels", "made", {"made.py": ""})
    lab.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheel.parent)}
    with Registry(network.gateway) as served:
        serve = f'image = "{served.push_python_image(above=[layer(shell)])}"'
        lab.row("toy", "before=import made", serve=serve, tables=f"[build]\ninstall = {install}")
        first = lab.run("smoke", "toy", "--keep", "10m").attempt.receipt["staging"]
        assert first["bytes_downloaded_by_node"] > len(python_layer()[0])
        assert not any((tmp_path / "cache").glob("sealrun/layers/*"))

        locked = f'[environment]\nlock = "lock"\npython = "{system_python()}"'
        row = lab.row("toy", "before=import made", serve=serve, tables=locked)
        (row / "lock").write_text(f"made==1.0 --hash=sha256:{sha256_file(wheel)}\n")
        lab.run("amend", "toy", "--why", "a lock")
        second = lab.run("smoke", "toy").attempt.receipt["staging"]
        assert second["image"] == first["image"] | {"source": "already on the node"}

        lab.row("old", serve=serve, tables='[build]\npython = "3.4"\ninstall = ["true"]')
        assert "but the image's python3 is" in lab.run("smoke", "old", expect=4)["reason"]


@pytest.mark.slow
def test_an_image_that_no_registry_has_comes_from_this_machines_docker(lab, registry, engine):
    lab.env["DOCKER_HOST"] = engine.url
    with docker.APIClient(engine.url) as api:
        api.pull(base := registry.push_python_image(above=[layer(file("mark"))]))
        container = api.create_container(base)
        built = api.commit(container, changes=["ENV BUILT=2"])["Id"]
        api.remove_container(container)
    lab.row("toy", "before=open('/mark')", serve=f'image = "{built}"')
    receipt = lab.run("smoke", "toy", "--sandbox", "bubblewrap").attempt.receipt
    assert (receipt["staging"]["image"]["id"], receipt["launch"]["sandbox"]) == (
        built,
        "bubblewrap",
    )


@pytest.mark.slow
def test_another_root_than_the_unpacked_one_fails_the_gate(lab, registry, monkeypatch):
    original = Bubblewrap._arguments

    def with_the_nodes_system(self, spec):
        plain = spec.row.model_copy(
            update={"serve": spec.row.serve.model_copy(update={"image": None})}
        )
        return original(self, dataclasses.replace(spec, row=plain))

    monkeypatch.setattr(Bubblewrap, "_arguments", with_the_nodes_system)
    lab.row(serve=f'image = "{registry.push_python_image()}"')
    attempt = lab.run("smoke", "toy", expect=3).attempt
    assert "/ is not the tree that was checked" in attempt.check("read-only-files")["detail"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("above", "said"),
    [
        ((layer(file("a", "changed"))[0], layer(file("a"))[1]), "not the one that the image pins"),
        (layer(file("zeros", "0" * 10**8)), "unpacks to more than `image_gb`"),
    ],
    ids=["changed", "large"],
)
def test_a_bad_layer_ends_the_attempt_before_anything_runs(lab, registry, above, said):
    lab.add_node("local", {"kind": "local", "image_gb": 0.1})
    lab.row(serve=f'image = "{registry.push_python_image(above=[above])}"')
    ran = lab.run("smoke", "toy", expect=4)
    assert said in ran["reason"] and not ran.attempt.receipt["node_at_fault"]
    assert ("launch" in ran.attempt.steps, ran["teardown"]) == (False, "confirmed")


@contextmanager
def behind_a_token(registry):
    """As public registries are: anybody gets a token, and a layer may lie at a signed address."""
    front = SimpleNamespace(redirects=True, change=lambda body: body, cuts=0, ranges=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path.startswith("/token"):
                return self.answer(200, {}, b'{"token": "t"}')
            path = self.path.removeprefix("/signed")
            if path == self.path and self.headers["Authorization"] != "Bearer t":
                challenge = f'Bearer realm="http://{front.host}/token",service="s"'
                return self.answer(401, {"WWW-Authenticate": challenge}, b"")
            if path == self.path and front.redirects and "/blobs/" in path:
                return self.answer(307, {"Location": f"/signed{path}"}, b"")
            headers = {
                name: self.headers[name] for name in ("Accept", "Range") if self.headers[name]
            }
            real = httpx.get(registry.url + path, headers=headers, trust_env=False)
            if "/blobs/" not in path:
                return self.answer(real.status_code, {}, real.content)
            front.ranges.append(self.headers["Range"])
            front.cuts -= 1
            body = front.change(real.content)
            return self.answer(real.status_code, {}, body, 50 if front.cuts >= 0 else None)

        def do_HEAD(self):
            self.do_GET()

        def answer(self, status, headers, body, cut=None):
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body[:cut] if self.command == "GET" else b"")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        front.host = f"127.0.0.1:{server.server_port}"
        try:
            yield front
        finally:
            server.shutdown()


def test_a_node_gets_no_token_and_the_controller_takes_only_the_pinned_bytes(registry):
    blob, _ = small = layer(file("a", "text"), pack=bytes)
    with behind_a_token(registry) as front:
        name = registry.push_python_image(above=[small]).replace(registry.host, front.host)
        image = layers.find_image(name, platform.machine(), 10**9)
        last = image.layers[-1]
        assert httpx.get(address_for_node(image, last), trust_env=False).content == blob
        front.redirects = False
        assert address_for_node(image, last) is None

        front.change = lambda body: body.replace(b"text", b"evil")
        with pytest.raises(NotFetched, match="does not have its pinned hash"):
            layers.fetch(image, last)
        front.change, front.cuts, front.ranges = lambda body: body + b"more", 2, []
        assert sha256_file(layers.fetch(image, last)) == sha256(blob)
        assert front.ranges == [None, "bytes=50-", "bytes=100-"]
        with pytest.raises(NotFetched, match="no registry gives a sound image"):
            layers.find_image(name, platform.machine(), 10**9)


def test_what_cannot_run_is_refused_before_a_layer_moves(registry):
    here = platform.machine()
    for index in (True, False):
        with pytest.raises(OtherPlatform, match="linux/riscv64"):
            layers.find_image(name := registry.push_python_image(index=index), "riscv64", 10**9)
    with pytest.raises(NotFetched, match="more than `image_gb`"):
        layers.find_image(name, here, 1000)
    with pytest.raises(NotFetched, match="its registry answered 404"):
        layers.find_image(f"{name[:-64]}{'0' * 64}", here, 10**9)


def test_the_controllers_cache_drops_the_layers_unused_the_longest(registry, monkeypatch):
    name = registry.push_python_image(above=[layer(file("a"))])
    image = layers.find_image(name, platform.machine(), 10**9)
    wanted = layers.fetch(image, image.layers[-1])
    (wanted.parent / "draft").mkdir()
    for other in ("old", "recent", "in-use"):
        (wanted.parent / other).write_bytes(bytes(10**5))
    for other, days in {wanted.name: 9, "draft": 8, "old": 7, "recent": 2}.items():
        os.utime(wanted.parent / other, (time.time() - days * 86400,) * 2)
    for most_bytes, kept in ((250_000, {"recent", "in-use"}), (0, {"in-use"})):
        monkeypatch.setattr(layers, "_CACHE_BYTES", most_bytes)
        layers.find_image(name, platform.machine(), 10**9)
        assert set(os.listdir(wanted.parent)) == kept | {wanted.name}
