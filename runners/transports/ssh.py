"""A link through the user's own OpenSSH, to a host whose key is pinned."""

from collections.abc import Callable

from sealrun.runners.transports.shell import ShellTransport
from sealrun.runners.transports.ssh_config import SshTarget
from sealrun.runners.transports.ssh_connection import SshConnection

# The algorithms for each type of host key, by a word in the type's name.
_KEY_TYPES = {
    "ed25519": "ssh-ed25519",
    "ecdsa": "ecdsa-sha2-nistp256,ecdsa-sha2-nistp384,ecdsa-sha2-nistp521",
    "rsa": "rsa-sha2-512,rsa-sha2-256",
}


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

    def _connect(self) -> SshConnection:
        """ssh asks for the type of key that known_hosts has, and the pin may be of another."""
        pin, untried, wrong_key = self._pinned(), dict(_KEY_TYPES), None
        while True:
            self.close()
            by_pin = wrong_key or self._target.pin_is_trusted
            algorithms = ",".join(untried.values()) if by_pin else None
            connection = self._connection = SshConnection(self._target, pin, algorithms)
            is_up = connection.wait_for_login()
            kind, fingerprint = connection.offered_key() or ("", None)
            if is_up and fingerprint:
                self._check_host_key(fingerprint)
                return connection
            if pin and fingerprint and fingerprint != pin:
                wrong_key = wrong_key or fingerprint
                others = {word: names for word, names in untried.items() if word not in kind}
                if others and others != untried:
                    untried = others
                    continue
            if wrong_key and fingerprint != pin:
                self._check_host_key(wrong_key)
            raise connection.failure("the login did not complete")
