"""A transport through the user's OpenSSH: one `ssh` carries every command, and dies with us."""

import os
import re
import secrets
import shlex
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from sealrun.manifests.errors import NodeFailed
from sealrun.runners.transports.base import NodeUnreachable
from sealrun.runners.transports.shell import (
    KEEPALIVE_S,
    KEEPALIVES,
    LOGIN_S,
    SSH_FAILED,
    Connection,
    RemoteCommand,
    ShellTransport,
    Tail,
    last_words,
)
from sealrun.runners.transports.ssh_config import SshTarget, as_arguments, ssh_program

# Makes the private folder and becomes ssh. A watcher stays behind. When its input ends, as it does
# however the controller dies, it removes the folder and ends ssh with any jump or proxy command.
_SUPERVISED = """\
umask 077
command -p mkdir "$SEALRUN_FOLDER" || exit
printf %s "$SEALRUN_CONFIG" > "$SEALRUN_FOLDER/config"
printf %s "$SEALRUN_KEY" > "$SEALRUN_FOLDER/key"
unset SEALRUN_CONFIG SEALRUN_KEY
exec 3<&0
{
    trap '' TERM
    read -r _ <&3
    kill -TERM 0
    command -p rm -rf "$SEALRUN_FOLDER"
    kill -KILL 0
} 2>/dev/null &
exec "$@" </dev/null >/dev/null 3<&-
"""
# ssh runs this when it has the host's key, before any login, and gives up if it fails. It prints
# extra known_hosts lines. Arguments: why it is run, the host, and the key's type, text and
# fingerprint; then the user's own KnownHostsCommand, if any.
_CHECK_PIN = """\
if [ "$1" != ORDER ]; then
    echo "$3 $5" > "$SEALRUN_FOLDER/host-key"
    [ -z "$SEALRUN_PIN" ] || [ "$5" = "$SEALRUN_PIN" ] || exit 1
    [ -z "$SEALRUN_PIN_IS_TRUSTED" ] || echo "$2 $3 $4"
fi
shift 5
exec "$@"
"""
_OPTIONS = {
    "ControlMaster": "yes",
    "FingerprintHash": "sha256",
    # Either of these could let ssh skip the check of the pin.
    "NoHostAuthenticationForLocalhost": "no",
    "VerifyHostKeyDNS": "no",
    "CheckHostIP": "no",
    "ServerAliveInterval": str(KEEPALIVE_S),
    "ServerAliveCountMax": str(KEEPALIVES),
}
# The algorithms for each type of host key, by a word in the type's name.
_KEY_TYPES = {
    "ed25519": "ssh-ed25519",
    "ecdsa": "ecdsa-sha2-nistp256,ecdsa-sha2-nistp384,ecdsa-sha2-nistp521",
    "rsa": "rsa-sha2-512,rsa-sha2-256",
}
# ssh ends with 255 for every failure, so only its words tell them apart. They name hosts and
# users, so they go into the hint, which is never published; the cause gets only one of these.
_NETWORK_FAULT = re.compile(
    "Could not resolve hostname|Connection refused|Connection timed out|No route to host|"
    "Network is unreachable|Connection reset|Connection closed|not responding"
)


class SshTransport(ShellTransport):
    def __init__(
        self,
        target: SshTarget,
        pinned: Callable[[], str | None],
        check_host_key: Callable[[str], None],
    ) -> None:
        super().__init__(pinned, check_host_key)
        self._target = target
        self.names = tuple(dict.fromkeys((target.host, target.address)))

    def _new_connection(self, pin: str | None, tried: list[str]) -> Connection:
        """Left alone, ssh asks for the type of key that known_hosts has."""
        untried = [names for word, names in _KEY_TYPES.items() if word not in " ".join(tried)]
        by_pin = tried or self._target.pin_is_trusted
        return SshConnection(self._target, pin, ",".join(untried) if by_pin else None)


def _tail(pipe: IO[bytes] | None) -> Tail:
    def read() -> bytes:
        assert pipe
        if not (more := os.read(pipe.fileno(), 2**20)):
            pipe.close()
        return more

    return Tail(read)


class _SshProcess(RemoteCommand):
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._process, self._errors = process, _tail(process.stderr)
        threading.Thread(target=process.wait, daemon=True).start()

    def wait(self, seconds: float) -> int:
        try:
            status = self._process.wait(seconds)
        except subprocess.TimeoutExpired as error:
            raise TimeoutError from error
        return SSH_FAILED if status < 0 else status

    def errors(self) -> bytes:
        return self._errors.result()

    def abandon(self) -> None:
        self._process.kill()


def _temporary_folder() -> str:
    """A socket's path must be short, and ssh gives a meaning to spaces, % and $ in it."""
    usual = tempfile.gettempdir()
    return usual if re.fullmatch(r"[\w/.-]{1,50}", usual, re.ASCII) else "/tmp"


class SshConnection(Connection):
    def __init__(self, target: SshTarget, pin: str | None, algorithms: str | None) -> None:
        """With `algorithms`, only such host keys are taken, and the pin outranks known_hosts."""
        self._target, self._program = target, ssh_program()
        self._folder = folder = Path(_temporary_folder(), f"sealrun-ssh-{secrets.token_hex(8)}")
        self._closing = threading.Lock()
        self._offered: tuple[str, str] | None = None
        check = f"/bin/sh -c {shlex.quote(_CHECK_PIN)} sh %I %H %t %K %f"
        options = _OPTIONS | target.options | {"ControlPath": f"{folder}/socket"}
        options["KnownHostsCommand"] = f"{check} {target.known_hosts_command}"
        options |= {"HostKeyAlgorithms": algorithms} if algorithms else {}
        key = [f"-oIdentityFile={folder}/key"] if target.private_key else []
        ssh = [self._program, "-N", "-F", f"{folder}/config", *key, *as_arguments(options)]
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _SUPERVISED, "sh", *ssh, "--", target.host],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            # ssh-agent and a ProxyCommand need the user's variables. None is sent to the node.
            env=os.environ
            | {
                "SEALRUN_FOLDER": str(folder),
                "SEALRUN_CONFIG": target.config,
                "SEALRUN_KEY": target.private_key,
                "SEALRUN_PIN": pin or "",
                "SEALRUN_PIN_IS_TRUSTED": "yes" if pin and algorithms else "",
            },
            # Ctrl-C at the terminal must not end the link that the teardown needs.
            start_new_session=True,
        )
        self._log = _tail(self._process.stderr)
        self._watcher = _tail(self._process.stdout)

    @property
    def is_up(self) -> bool:
        """ssh makes its socket once it has logged in."""
        return self._process.poll() is None and (self._folder / "socket").exists()

    def wait_for_login(self) -> bool:
        deadline = time.monotonic() + LOGIN_S
        while not self.is_up:
            if self._process.poll() is not None or time.monotonic() > deadline:
                return False
            time.sleep(0.005)
        return True

    def offered_key(self) -> tuple[str, str] | None:
        with suppress(OSError, ValueError):
            kind, fingerprint = (self._folder / "host-key").read_text().split()
            self._offered = kind, fingerprint
        return self._offered

    def start(self, line: str, stream: socket.socket) -> RemoteCommand:
        # Without the ProxyCommand, ssh would make an unchecked connection if ours is gone.
        shared = ["-F", "none", "-S", f"{self._folder}/socket", "-oProxyCommand=/bin/false"]
        process = subprocess.Popen(
            [self._program, *shared, "-T", "node", line],
            stdin=stream.fileno(),
            stdout=stream.fileno(),
            stderr=subprocess.PIPE,
            env={name: os.environ[name] for name in os.environ.keys() & {"LD_LIBRARY_PATH"}},
            start_new_session=True,
        )
        return _SshProcess(process)

    def failure(self, otherwise: str) -> NodeFailed:
        reached_node = self.offered_key() is not None
        self.close()
        log = self._log.result()
        text, said = log.decode(errors="replace"), last_words(log)
        said = f"ssh said: {said}" if said else ""
        who = "the node" if reached_node else "a jump host"
        try_it = f"Check that `ssh {self._target.host}` logs in without asking anything."
        if "Host key verification failed" in text:
            cause = f"the host key of {who} is unknown, changed or revoked in known_hosts"
            return NodeFailed(cause, hint=f"{try_it} {said}")
        if "Too many authentication failures" in text:
            hint = f"Name the right one, with `key_file` or IdentitiesOnly. {said}"
            return NodeUnreachable(f"{who} hung up after too many SSH keys were tried", hint=hint)
        if "Permission denied (" in text:
            hint = self._target.login_hint if reached_node else try_it
            return NodeUnreachable(f"{who} accepted none of our SSH keys", hint=f"{hint} {said}")
        fault = _NETWORK_FAULT.search(text)
        return NodeUnreachable(
            f"SSH to the node failed: {fault[0] if fault else otherwise}", hint=said
        )

    def close(self) -> None:
        with self._closing:
            if (pipe := self._process.stdin) and not pipe.closed:
                # A line as well as the end, in case a forked child of ours holds the pipe too.
                with suppress(OSError), pipe:
                    pipe.write(b"\n")
            self._watcher.result(30)
            self._process.kill()
            self._process.wait()
