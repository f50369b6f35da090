"""The test hosts are what the other tests take them for."""

import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from sealrun.runners.providers.base import SshAddress
from sealrun.runners.transports.base import NodeUnreachable
from sealrun.runners.transports.rental import RentalTransport
from tests.parts.host_disk import new_key
from tests.parts.hosts import Gpu, Network
from tests.parts.needs import need_program

CHECKOUT = Path(__file__).parents[2]
KEY, PUBLIC_KEY = new_key()
CSV = "--format=csv,noheader,nounits"


@pytest.fixture(scope="module")
def network():
    with Network() as network:
        yield network


@pytest.fixture
def host(network):
    host = network.start_host([PUBLIC_KEY], docker=False, user="tester", gpu=Gpu(count=2))
    yield host
    host.destroy()


@contextmanager
def log_in(host, user="root", key=KEY):
    """Only to a host that shows the key which it claims to have."""

    def check(fingerprint):
        assert fingerprint == host.host_key_fingerprint

    address = SshAddress(host.address, host.port, user)
    with closing(RentalTransport(address, key, lambda: None, check)) as link:
        link.run(["true"])
        yield link


def output_of(link, command):
    return link.run(["sh", "-c", command])[1].decode().strip()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def test_a_host_has_its_own_disk_and_no_way_out(network, host):
    with log_in(host) as link:
        assert output_of(link, "command -v python3") == "/usr/bin/python3"
        assert output_of(link, "find /tmp /var/tmp /var/log /workspace -mindepth 1") == ""
        output_of(link, "echo written > /workspace/note")
    assert (host.disk / "workspace/note").read_text() == "written\n"
    assert host.run(["test", "-e", CHECKOUT / "pyproject.toml"]).returncode == 1
    assert host.run(["test", "-w", "/usr/bin"]).returncode == 1
    routes = host.run(["ip", "route"]).stdout.splitlines()
    assert [route.split()[0] for route in routes] == [str(network.subnet)]


def test_only_authorized_keys_log_in(host):
    other, public = new_key()
    with pytest.raises(NodeUnreachable, match="accepted none"), log_in(host, key=other):
        pass
    host.authorize(public)
    with log_in(host, key=other) as link:
        assert output_of(link, "id -un") == "root"


def test_an_ordinary_user_can_use_bubblewrap(host):
    need_program("bwrap")
    with log_in(host, "tester") as link:
        assert output_of(link, "id -Gn") == "tester docker"
        command = "bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev id -u"
        assert output_of(link, command) == "1000"


def test_a_cut_link_is_silent_and_can_be_restored(host):
    with log_in(host) as link:
        host.cut_link()
        with pytest.raises(TimeoutError):
            socket.create_connection((host.address, host.port), timeout=0.3)
        host.restore_link()
        assert output_of(link, "echo back") == "back"


def test_dropped_connections_spare_the_listener_and_detached_work(host):
    with log_in(host) as root, log_in(host, "tester") as tester:
        pid = output_of(root, "setsid sleep 600 >/dev/null 2>&1 & echo $!")
        streams = [link.relay(["cat"]) for link in (root, tester)]
        host.drop_connections()
        assert [stream.recv(1) for stream in streams] == [b"", b""]
    with log_in(host) as link:
        assert output_of(link, f"cat /proc/{pid}/comm") == "sleep"


def test_the_host_key_can_change(host):
    before = host.host_key_fingerprint
    host.change_host_key()
    with log_in(host):
        assert host.host_key_fingerprint != before


def test_sshd_can_be_late(network):
    host = network.start_host([], docker=False, port=2222, sshd_delay=600)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((host.address, host.port), timeout=30)


def test_the_gpu_can_be_busy_or_lost(host):
    with log_in(host) as link:
        listed = output_of(link, f"nvidia-smi --query-gpu=index,memory.total,memory.used {CSV}")
    assert listed == "0, 81559, 0\n1, 81559, 0"
    assert host.run(["test", "-c", "/dev/nvidia1"]).returncode == 0
    users = ["nvidia-smi", "--query-compute-apps=pid", CSV]
    assert host.run(users).stdout == ""
    host.gpu_busy(True)
    assert host.run(users).stdout.strip().isdigit()
    host.lose_gpu()
    assert host.run(users).returncode != 0


def test_hosts_start_side_by_side_and_go_one_at_a_time(network):
    with ThreadPoolExecutor() as pool:
        gone, *others = pool.map(lambda _: network.start_host([], docker=False), range(3))
    gone.destroy()
    gone.destroy()
    assert not gone.alive
    assert not gone.disk.exists()
    assert len({host.address for host in others if host.alive}) == 2


def test_nothing_outlives_a_killed_test_process(network):
    script = """if True:
        import sys
        from tests.parts.hosts import Network
        with Network() as network:
            host = network.start_host([])
            print(host.disk, f"/proc/{host._pid}", flush=True)
            sys.stdin.read()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], cwd=CHECKOUT, **pipes) as owner:
        disk, first_process = map(Path, owner.stdout.readline().split())
        assert disk.exists()
        assert first_process.exists()
        owner.send_signal(signal.SIGKILL)
    assert eventually(lambda: not disk.exists() and not first_process.exists())
