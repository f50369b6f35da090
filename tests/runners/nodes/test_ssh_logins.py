"""Whatever `ssh HOST` reaches, the link reaches: configs, known_hosts, shells and keys."""

import getpass
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from sealrun.manifests.errors import BadInput, NodeFailed
from sealrun.manifests.io.digests import sha256_json
from sealrun.runners.providers.base import SshAddress
from sealrun.runners.transports.base import NodeUnreachable
from sealrun.runners.transports.rental import RentalTransport
from tests.lab import CHECKOUT, wait_for
from tests.marks import slow
from tests.parts.host_disk import HOST_KEY, new_key
from tests.parts.hosts import Network
from tests.parts.needs import need_program
from tests.runners.nodes.desk import KEY, PUBLIC_KEY, Desk, keygen

STRANGER = new_key()[1]


@pytest.fixture(scope="module")
def network():
    with Network() as made:
        yield made


@pytest.fixture(scope="module")
def host(network):
    """Shared, so a test that changes it uses `spare`."""
    started = network.start_host([PUBLIC_KEY], docker=False, user="tester")
    started.make_jump_host()
    return started


@pytest.fixture
def spare(network):
    started = network.start_host([PUBLIC_KEY], docker=False, user="tester", port=2222)
    yield started
    started.destroy()


@pytest.fixture
def desk(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    with ExitStack() as stack:
        yield Desk(home, stack)


def public(key):
    return Path(f"{key}.pub").read_text()


def logins(host):
    return host.log().count("Accepted publickey")


def processes_with(variable):
    found = []
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if variable.encode() in environment.read_bytes().split(b"\0"):
                found.append(environment.parent)
    return found


def test_an_alias_is_read_with_include_and_match(desk, spare):
    more = desk.write("more", f"Host gpu\nHostName {spare.address}\nPort 2222\n")
    desk.configure(f"Include {more}\nMatch final host {spare.address}\nUser tester")
    assert desk.says("gpu") == "tester"
    assert desk.says("gpu", user="root") == "root"
    assert desk.login("gpu").transport.names == ("gpu", spare.address)


def test_the_user_is_the_one_that_ssh_would_take(desk, host):
    desk.configure("User tester")
    assert desk.says(host.address) == "tester"
    desk.configure("")
    assert desk.says(host.address) == getpass.getuser()


def test_a_login_that_names_its_user_and_port_keeps_the_name_that_receipts_have(desk, host):
    name = sha256_json(["ssh", host.address, 22, "root"])[:16]
    desk.configure("User tester\nPort 2222")
    assert desk.login(host.address, user="root", port=22).name == name
    assert desk.says(host.address, user="root", port=22) == "root"
    assert list(desk.pins()) == [name]


@pytest.mark.parametrize("way", ["ProxyJump gate,second", "ProxyCommand ssh -F {} -W %h:%p gate"])
def test_the_node_is_reached_by_way_of_other_hosts(desk, host, spare, way):
    way = way.format(desk.home / ".ssh/config")
    desk.configure(
        f"Host gpu\nHostName {spare.address}\nPort 2222\n{way}\n"
        f"Host gate second\nHostName {host.address}\nBatchMode yes\nHost *\nUser tester"
    )
    with pytest.raises(NodeFailed, match="host key of a jump host"):
        desk.says("gpu")
    desk.known_hosts.write_text(host.known_hosts_line())
    assert desk.says("gpu", "echo $SSH_CLIENT").split()[0] == host.address
    assert list(desk.pins().values()) == [spare.host_key_fingerprint]


def test_options_for_interactive_use_do_not_apply_and_no_credential_arrives(
    desk, host, spare, monkeypatch
):
    spare.configure_sshd("AcceptEnv *\n")
    monkeypatch.setenv("HF_TOKEN", "zq-credential")
    desk.known_hosts.write_text(host.known_hosts_line())
    desk.configure(
        desk.start_agent(desk.key) + "RemoteCommand tmux attach\nRequestTTY force\n"
        "ForwardAgent yes\nSendEnv *\nSetEnv OTHER_TOKEN=zq-credential\nStdinNull yes\n"
        f"LocalForward {desk.home}/left-forward /run/x\nRemoteForward /tmp/back {desk.home}/agent\n"
        f"ControlMaster auto\nControlPersist 5s\nControlPath {desk.home}/left-%p\n"
        f"PermitLocalCommand yes\nLocalCommand touch {desk.home}/left-command\n"
        f"ForkAfterAuthentication yes\nHost {spare.address}\nProxyJump root@{host.address}"
    )
    seen = desk.says(spare, "env; tty; find /tmp -type s; cat")
    assert seen.endswith("not a tty")
    assert ("zq-credential" in seen, "SSH_AUTH_SOCK" in seen) == (False, False)
    assert list(desk.home.glob("left-*")) == []


def test_a_jump_host_is_reached_over_the_users_open_connection(desk, host, spare):
    desk.known_hosts.write_text(host.known_hosts_line())
    shared = f"User root\nControlMaster auto\nControlPath {desk.home}/open\n"
    desk.configure(shared)
    command = [need_program("ssh"), "-F", desk.home / ".ssh/config", "-N", host.address]
    with subprocess.Popen(command) as by_hand:
        try:
            wait_for((desk.home / "open").exists, "the user's login")
            desk.configure(f"{shared}Host {spare.address}\nProxyJump {host.address}", key=False)
            assert desk.says(spare, key_file="key") == "root"
            assert by_hand.poll() is None
        finally:
            by_hand.kill()


def test_nothing_of_the_users_applies_to_a_rented_machine(desk, host, monkeypatch):
    desk.start_agent(desk.key)
    monkeypatch.setenv("SSH_AUTH_SOCK", str(desk.home / "agent"))
    desk.configure("ProxyCommand false")
    address = SshAddress(host.address, host.port, "root")
    transport = RentalTransport(address, new_key()[0], lambda: None, pytest.fail)
    with closing(transport), pytest.raises(NodeUnreachable, match="the node accepted none"):
        transport.run(["true"])


def test_a_config_that_ssh_refuses_is_named(desk):
    desk.configure("NoSuchOption 1")
    with pytest.raises(BadInput) as refusal:
        desk.login("gpu")
    assert f"{desk.home}/.ssh/config: line 3" in refusal.value.mend


@pytest.mark.parametrize("entry", ["hashed", "alias", "command", "authority"])
def test_known_hosts_can_vouch_for_the_node(desk, spare, entry):
    strict = "StrictHostKeyChecking yes\n"
    desk.configure(strict)
    with pytest.raises(NodeFailed, match="known_hosts"):
        desk.says(spare)
    if entry == "hashed":
        desk.known_hosts.write_text(spare.known_hosts_line())
        keygen("-H", "-f", desk.known_hosts)
    elif entry == "alias":
        desk.known_hosts.write_text(spare.known_hosts_line("pool"))
        desk.configure(f"{strict}HostKeyAlias pool")
    elif entry == "command":
        listed = desk.write("listed", spare.known_hosts_line())
        desk.configure(f"{strict}KnownHostsCommand /bin/grep -F %H {listed}")
    else:
        authority = desk.new_key("authority")
        keygen("-s", authority, "-h", "-I", "node", spare.disk / f"{HOST_KEY}.pub")
        spare.configure_sshd(f"HostCertificate /{HOST_KEY}-cert.pub\n")
        desk.known_hosts.write_text(f"@cert-authority * {public(authority)}")
    # The second login meets the first one's pin.
    assert desk.says(spare) == desk.says(spare) == "root"
    assert list(desk.pins().values()) == [spare.host_key_fingerprint]


@pytest.mark.parametrize("entry", ["changed", "revoked"])
def test_known_hosts_can_refuse_the_node_before_any_login(desk, host, entry):
    revoked = f"@revoked {host.known_hosts_line()}"
    desk.known_hosts.write_text(revoked if entry == "revoked" else f"{host.address} {STRANGER}\n")
    desk.configure("StrictHostKeyChecking no")
    before = logins(host)
    with pytest.raises(NodeFailed, match="host key of the node") as refusal:
        desk.says(host)
    assert not isinstance(refusal.value, NodeUnreachable)
    assert (logins(host), desk.pins()) == (before, {})
    if entry == "revoked":
        with pytest.raises(NodeFailed, match="revoked"):
            desk.says(host, host_key=host.host_key_fingerprint)
    else:
        assert desk.says(host, host_key=host.host_key_fingerprint) == "root"


def test_the_pin_holds_even_when_known_hosts_agrees_with_a_new_key(desk, spare):
    desk.says(spare)
    assert desk.known_hosts.read_text() == ""
    spare.change_host_key()
    desk.known_hosts.write_text(spare.known_hosts_line())
    with pytest.raises(NodeFailed, match=r"is SHA256:\S+, but SHA256:\S+ is pinned"):
        desk.says(spare)
    assert logins(spare) == 1


def test_the_pin_and_known_hosts_may_hold_keys_of_different_types(desk, spare):
    second = spare.disk / "etc/ssh/second"
    keygen("-t", "ecdsa", "-N", "", "-f", second)
    spare.configure_sshd("HostKey /etc/ssh/second\n")
    desk.says(spare)
    desk.known_hosts.write_text(f"[{spare.address}]:2222 {public(second)}")
    assert desk.says(spare) == "root"
    assert list(desk.pins().values()) == [spare.host_key_fingerprint]
    assert desk.says(spare, host_key=keygen("-l", "-f", second).split()[1]) == "root"


NOISE = "printf hello; sh -c 'printf warning >&2; head -n 2 >/dev/null'\n"
LOGIN_SCRIPTS = {
    "bash": ".bashrc",
    "dash": ".profile",  # Which it does not read for a command.
    "zsh": ".zshenv",
    "tcsh": ".cshrc",
    "bsd-csh": ".cshrc",
    "fish": ".config/fish/config.fish",
}


def set_login(host, shell, script):
    passwd = host.disk / "etc/passwd"
    passwd.write_text(passwd.read_text().replace(":/bin/bash", f":{need_program(shell)}"))
    path = host.disk / "root" / LOGIN_SCRIPTS[shell]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(script)


@pytest.fixture(params=["own", "rented"])
def transport(request, desk, spare):
    if request.param == "own":
        yield desk.login(spare).transport
        return
    address = SshAddress(spare.address, spare.port, "root")
    with closing(RentalTransport(address, KEY, lambda: None, lambda _: None)) as made:
        yield made


@pytest.mark.parametrize(
    ("transport", "shell"),
    [
        *(("own", shell) for shell in LOGIN_SCRIPTS),
        ("rented", "tcsh"),
        *(slow("rented", shell) for shell in LOGIN_SCRIPTS if shell != "tcsh"),
    ],
    indirect=["transport"],
)
def test_any_login_shell_and_its_scripts_leave_commands_intact(transport, spare, shell):
    set_login(spare, shell, NOISE)
    word, data = 'it\'s "a" \\ \\\\ !x $HOME `y` {a,b} * é\n\n', os.urandom(2**20)
    script = 'printf %s "$1" >&2; cat; exit 3'
    assert transport.run(["sh", "-c", script, "sh", word], data) == (3, data, word.encode())
    with transport.relay(["head", "-c", "4"]) as stream:
        stream.sendall(b"ping")
        assert stream.makefile("rb").read() == b"ping"


def test_a_login_that_runs_nothing_is_explained(transport, spare, monkeypatch):
    set_login(spare, "bash", "echo Please log in as ubuntu; exit 1")
    with pytest.raises(NodeUnreachable, match="without running our command") as refusal:
        transport.run(["true"])
    assert "log in as ubuntu" in refusal.value.mend
    set_login(spare, "bash", "cat >/dev/null")
    monkeypatch.setattr("sealrun.runners.transports.shell._LOGIN_SCRIPTS_S", 1)
    with pytest.raises(NodeUnreachable, match="login scripts did not end"):
        transport.run(["true"])


def test_a_failed_command_is_not_taken_for_a_lost_link(transport, spare):
    assert transport.run(["sh", "-c", "exit 255"], bytes(2**23))[0] == 254
    assert transport.run(["no-such-program"])[0] == 127
    assert logins(spare) == 1
    spare.drop_connections()
    with suppress(NodeUnreachable):  # It may not have noticed yet.
        transport.run(["true"])
    assert (transport.run(["true"])[0], logins(spare)) == (0, 2)


@pytest.mark.parametrize(
    ("make", "form"),
    [
        (lambda: rsa.generate_private_key(65537, 2048), "TraditionalOpenSSL"),
        (lambda: ec.generate_private_key(ec.SECP256R1()), "PKCS8"),
        (ed25519.Ed25519PrivateKey.generate, "PKCS8"),
        (ed25519.Ed25519PrivateKey.generate, "OpenSSH"),
    ],
)
def test_a_key_file_of_any_form_and_mode_logs_in(desk, host, make, form):
    key, forms = make(), serialization.PrivateFormat
    text = key.private_bytes(
        serialization.Encoding.PEM, getattr(forms, form), serialization.NoEncryption()
    )
    desk.write("my key", text.decode()).chmod(0o644)
    as_line = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    host.authorize(key.public_key().public_bytes(*as_line).decode())
    desk.configure("", key=False)
    assert desk.says(host, key_file="my key") == "root"


@pytest.mark.parametrize("mode", [0o600, 0o644])
def test_a_certificate_beside_the_key_logs_in(desk, host, mode):
    authority, key = desk.new_key("authority"), desk.new_key("100% mine")
    keygen("-s", authority, "-I", "me", "-n", "root", f"{key}.pub")
    key.chmod(mode)
    host.authorize(f"cert-authority {public(authority)}")
    desk.configure("", key=False)
    assert desk.says(host, key_file=str(key)) == "root"


def test_a_key_with_a_passphrase_is_picked_from_a_crowded_agent(desk, host):
    locked = desk.new_key("locked", "-N", "sesame")
    host.authorize(public(locked))
    desk.configure("", key=False)
    with pytest.raises(NodeUnreachable, match="accepted none") as refusal:
        desk.says(host, key_file="locked")
    assert "ssh-add" in refusal.value.mend
    others = [desk.new_key(f"other-{number}") for number in range(7)]
    desk.configure(desk.start_agent(*others, locked, passphrase="sesame"), key=False)
    with pytest.raises(NodeUnreachable, match="too many SSH keys"):
        desk.says(host)
    assert desk.says(host, key_file="locked") == desk.says(host, key_file="locked.pub") == "root"


CONTROLLER = """if True:
    import signal, sys
    from pathlib import Path
    from types import SimpleNamespace
    from sealrun.manifests.inputs.settings import Login
    from sealrun.runners.nodes.ssh import OwnLogin
    signal.signal(signal.SIGINT, lambda *_: None)
    login = Login(host="gpu", key_file="open key")
    stream = OwnLogin("", login, SimpleNamespace(root=Path.home())).transport.relay(["cat"])
    for line in sys.stdin.buffer:
        stream.sendall(line)
        print(stream.recv(99).decode(), end="", flush=True)
"""


def test_the_link_survives_ctrl_c_and_nothing_of_it_survives_the_controller(desk, host):
    desk.known_hosts.write_text(host.known_hosts_line())
    desk.write("open key", KEY).chmod(0o644)
    desk.configure(
        f"User root\nHostName {host.address}\nControlMaster auto\nControlPersist 5m\n"
        f"ControlPath {desk.home}/left\nHost gpu\nProxyJump gate"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    command = [sys.executable, "-c", CONTROLLER]
    env = os.environ | {"MARK": str(desk.home)}
    with subprocess.Popen(command, cwd=CHECKOUT, env=env, process_group=0, **pipes) as controller:
        for _ in range(2):
            controller.stdin.write(b"ping\n")
            assert controller.stdout.readline() == b"ping\n"
            os.killpg(controller.pid, signal.SIGINT)
        children = Path(f"/proc/{controller.pid}/task/{controller.pid}/children").read_text()
        started = {
            *processes_with(f"MARK={desk.home}"),
            *(Path("/proc", pid) for pid in children.split()),
        }
        words = b"\0".join((path / "cmdline").read_bytes() for path in started).split(b"\0")
        folder = Path(os.fsdecode(words[words.index(b"-S") + 1])).parent
        assert ((folder / "key").read_text(), b"-W" in words) == (KEY, True)
        controller.kill()
    wait_for(lambda: not any(map(is_running, started)), "every ssh to end")
    assert not folder.exists()


def is_running(process):
    try:
        return bool((process / "cmdline").read_bytes())
    except OSError:
        return False
