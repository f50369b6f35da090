"""The link to a rented machine, against a real sshd. test_ssh_logins.py tries its login shells."""

import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest
from cryptography.hazmat.primitives import hashes

from sealrun.manifests.errors import NodeFailed
from sealrun.runners import stopping
from sealrun.runners.providers.base import SshAddress
from sealrun.runners.transports.base import NodeUnreachable
from sealrun.runners.transports.rental import RentalTransport
from tests.lab import CHECKOUT, make_items, wait_for
from tests.nodes import files_holding
from tests.parts.host_disk import new_key
from tests.parts.hosts import Network
from tests.runners.nodes.desk import KEY, PUBLIC_KEY, keygen

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
MIB = 2**20


@pytest.fixture(scope="module")
def network():
    with Network() as made:
        yield made


@pytest.fixture
def host(network):
    started = network.start_host([PUBLIC_KEY], docker=False)
    yield started
    started.destroy()


@pytest.fixture
def pins():
    return []


@pytest.fixture
def transport_to(pins):
    def check(fingerprint):
        if pins and fingerprint != pins[0]:
            raise NodeFailed(f"changed to {fingerprint}")
        pins.append(fingerprint)

    def make(host, port=22, key=KEY):
        address = SshAddress(getattr(host, "address", host), port, "root")
        transport = RentalTransport(address, key, lambda: pins[0] if pins else None, check)
        return stack.enter_context(closing(transport))

    with ExitStack() as stack:
        yield make


def logins(host):
    return host.log().count("Accepted publickey")


def key_exchanges(host):
    """As sshd counts them, under LogLevel DEBUG1."""
    return host.log().count("SSH2_MSG_NEWKEYS received")


def assert_arrives_intact(transport, mebibytes):
    digest, block = hashes.Hash(hashes.SHA256()), os.urandom(MIB - 8)
    with transport.relay(["openssl", "dgst", "-sha256", "-binary"]) as stream:
        stream.settimeout(20)
        for number in range(mebibytes):
            digest.update(part := number.to_bytes(8) + block)
            stream.sendall(part)
        stream.shutdown(socket.SHUT_WR)
        assert stream.recv(32, socket.MSG_WAITALL) == digest.finalize()


def test_a_transfer_past_512_mib_rekeys_and_arrives_intact(host, transport_to):
    host.configure_sshd("LogLevel DEBUG1\n")
    assert_arrives_intact(transport_to(host), 600)
    assert (logins(host), key_exchanges(host)) == (1, 2)


@pytest.mark.parametrize("begun_by", ["us", "sshd"])
def test_commands_that_end_during_a_rekey_do_not_cost_the_connection(
    host, transport_to, monkeypatch, begun_by
):
    host.configure_sshd("LogLevel DEBUG1\n" + "RekeyLimit 256K\n" * (begun_by == "sshd"))
    if begun_by == "us":
        monkeypatch.setattr("paramiko.Packetizer.REKEY_BYTES", MIB // 4)
    transport, data = transport_to(host), os.urandom(MIB)

    def short(_):
        # It ends while we are still sending to it.
        return transport.run(["head", "-c", "300000"], data) == (0, data[:300000], b"")

    with ThreadPoolExecutor(4) as threads:
        long = threads.submit(assert_arrives_intact, transport, 16)
        assert all(threads.map(short, range(24)))
        long.result()
    assert (logins(host), key_exchanges(host) > 5) == (1, True)


def test_a_socket_is_reached_where_sshd_forwards_nothing_and_has_no_gcm(host, transport_to):
    host.configure_sshd("DisableForwarding yes\nPermitTTY no\nMaxSessions 2\nCiphers aes256-ctr\n")
    transport = transport_to(host)
    with socket.socket(socket.AF_UNIX) as listener:
        # By way of the folder, whose own path is too long for a socket.
        folder = os.open(host.disk / "var/tmp", os.O_PATH)
        listener.bind(f"/proc/self/fd/{folder}/s")
        os.close(folder)
        listener.listen()
        # More than sshd allows at once, so each must be given back.
        for _ in range(4):
            with transport.open("/var/tmp/s") as stream, listener.accept()[0] as theirs:
                theirs.sendall(b"hello")
                assert stream.recv(5) == b"hello"
                stream.shutdown(socket.SHUT_WR)
                assert stream.recv(1) == b""
    with pytest.raises(NodeFailed, match="nothing answers at"):
        transport.open("/var/tmp/s")
    assert logins(host) == 1


def test_the_key_is_pinned_at_the_first_login_and_no_login_is_tried_at_another(
    host, transport_to, pins
):
    with pytest.raises(NodeUnreachable, match="accepted none"):
        transport_to(host, key=new_key()[0]).run(["true"])
    assert pins == []
    transport_to(host).run(["true"])
    assert pins == [host.host_key_fingerprint]
    host.change_host_key()
    with pytest.raises(NodeFailed, match="changed to") as refusal:
        transport_to(host).run(["true"])
    assert host.host_key_fingerprint in refusal.value.cause
    assert logins(host) == 1


@pytest.mark.parametrize("kind", ["ecdsa", "rsa"])
def test_a_pin_holds_when_the_host_gains_a_key_that_we_would_prefer(host, transport_to, pins, kind):
    first = host.disk / "etc/ssh/first"
    keygen("-t", kind, "-b", "2048" if kind == "rsa" else "256", "-N", "", "-f", first)
    host.configure_sshd("HostKey /etc/ssh/first\n")
    pins.append(keygen("-l", "-f", first).split()[1])
    assert (transport_to(host).run(["true"])[0], logins(host)) == (0, 1)


def test_an_sshd_with_only_weak_ciphers_is_not_waited_for(host, transport_to):
    host.configure_sshd("Ciphers 3des-cbc,aes128-cbc\n")
    with pytest.raises(NodeFailed, match="none of our algorithms") as refusal:
        transport_to(host).run(["true"])
    assert not isinstance(refusal.value, NodeUnreachable)


@pytest.mark.parametrize(
    ("says", "cause"),
    [
        (None, "Connection refused"),
        (b"", "no SSH server answered"),
        (b"HTTP/1.1 400 \x1b[2J\xff\r\n", "no SSH server answered"),
        (b"SSH-2.0-x\r\n", "the connection was lost"),
        (b"SSH-2.0-x\r\n" + bytes(64), "the connection was lost"),
    ],
)
def test_a_port_without_a_working_sshd_is_explained_and_nothing_is_logged(
    transport_to, caplog, says, cause
):
    def answer():
        with listener.accept()[0] as client, suppress(OSError):
            client.sendall(says)
            client.shutdown(socket.SHUT_WR)
            while client.recv(2**16):
                pass

    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        if says is not None:
            listener.listen()
            threading.Thread(target=answer, daemon=True).start()
        with pytest.raises(NodeUnreachable) as failure:
            transport_to(*listener.getsockname()).run(["true"])
    assert failure.value.cause == f"SSH to the node failed: {cause}"
    assert (failure.value.mend.isprintable(), caplog.records) == (True, [])


def test_a_stop_ends_the_wait_for_a_login(transport_to, monkeypatch):
    monkeypatch.setattr("sealrun.runners.transports.rental.CONNECT_S", 600)
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor(1) as threads:
        stop, transport = threading.Event(), transport_to(*silent.getsockname())

        def log_in():
            with stopping.stopped_by(stop), pytest.raises(KeyboardInterrupt):
                transport.run(["true"])

        waiting = threads.submit(log_in)
        with silent.accept()[0] as client, client.makefile("rb") as heard:
            assert heard.readline().startswith(b"SSH-2.0-")
            stop.set()
            waiting.result()
            assert heard.read() == b""


def test_a_quiet_link_stays_up_and_a_dead_one_is_noticed_and_made_anew(
    host, transport_to, monkeypatch
):
    monkeypatch.setattr("sealrun.runners.transports.rental.KEEPALIVE_S", 0.25)
    before = set(threading.enumerate())
    transport = transport_to(host)
    assert transport.run(["sleep", "1.6"])[0] == 0
    with transport.relay(["cat"]) as stream:
        host.cut_link()
        with pytest.raises(NodeUnreachable, match="it stopped answering"):
            transport.run(["true"])
        assert stream.recv(1) == b""
    host.restore_link()
    assert (transport.run(["true"])[0], logins(host)) == (0, 2)
    transport.close()
    wait_for(lambda: set(threading.enumerate()) <= before, "the link's threads to end")


@pytest.mark.slow
def test_a_rental_needs_no_ssh_keeps_its_key_private_and_outlasts_a_dropped_link(
    lab, rent_from, tmp_path
):
    verda = rent_from("verda")
    (temporary := tmp_path / "t").mkdir()
    lab.env |= {"PATH": str(temporary), "TMPDIR": str(temporary)}
    lab.seal(make_items(200))
    lab.row("toy", "delay=0.005")
    process = lab.start("measure", "toy", "--node", "verda", "--sandbox", "bubblewrap", "-v")
    wait_for(lambda: len(lab.attempt(1).raw) > 3, "the first results")
    (host,) = verda.hosts
    host.drop_connections()
    assert files_holding(temporary, "PRIVATE KEY") == []
    ran = lab.finish(process, 0)
    assert (ran["items"]["answered"], ran["teardown"]) == (200, "confirmed")
    assert "link-lost" in ran.stderr
    assert ("Traceback" in ran.stderr, "Socket exception" in ran.stderr) == (False, False)
    pinned = {"fingerprint": host.host_key_fingerprint, "pinned_by": "first use"}
    assert ran.attempt.receipt["host_key"] == pinned


@pytest.mark.slow
def test_a_shell_runs_on_a_rented_machine(lab, rent_from):
    rent_from("verda")
    lab.row(top='node = "verda"')
    command = [sys.executable, "-m", "sealrun", "--workspace", lab.root, "shell", "toy"]
    done = subprocess.run(
        [*command, "--", "sh", "-c", "cat; exit 7"],
        input=(given := os.urandom(MIB)),
        capture_output=True,
        env=os.environ | lab.env,
        cwd=CHECKOUT,
    )
    assert (done.returncode, done.stdout == given, b"Traceback" in done.stderr) == (7, True, False)


def test_asking_a_provider_does_not_load_paramiko():
    script = "import sys, sealrun.runners.nodes.rented; print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", script], cwd=CHECKOUT, text=True
    ).split()
    assert ("sealrun.runners.nodes.rented" in loaded, "paramiko" in loaded) == (True, False)
