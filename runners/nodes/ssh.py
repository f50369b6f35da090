"""A machine of the user's own, reached with the user's own SSH key."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

import paramiko
from paramiko.pkey import UnknownKeyType

from manifests.digests import sha256_json
from manifests.errors import BadInput, NodeFailed
from manifests.files import write_file
from manifests.journal import Journal
from manifests.settings import SshSettings
from manifests.workspace import Workspace
from runners.links import Link
from runners.nodes.base import Access, pin_host_key
from runners.nodes.owned import OwnedNode
from runners.nodes.provider import SshAddress
from runners.ssh_link import SshLink

_USUAL_KEYS = ("id_ed25519", "id_ecdsa", "id_rsa")
_UNUSABLE_KEY = (OSError, ValueError, TypeError, paramiko.SSHException, UnknownKeyType)


class SshNode(OwnedNode):
    reserve_s = 15.0
    poll_s = 1.0
    settings: SshSettings

    def __init__(self, name: str, settings: SshSettings, workspace: Workspace) -> None:
        super().__init__(name, "ssh", settings)
        self._keys = _keys(settings, workspace.root)
        self._pin_file = workspace.root / "keys" / "hosts" / self.account()
        self._journal: Journal | None = None

    def account(self) -> str:
        return sha256_json(["ssh", self.settings.host, self.settings.port, self.settings.user])[:16]

    @cached_property
    def own_link(self) -> Link:
        address = SshAddress(self.settings.host, self.settings.port, self.settings.user)
        return SshLink(address, self._keys, self._check_host_key)

    def link(self, journal: Journal, access: Access) -> Link:
        self._journal = journal
        return self.own_link

    def _check_host_key(self, fingerprint: str) -> None:
        if self.settings.host_key is None and not self._pin_file.exists():
            write_file(self._pin_file, f"{fingerprint}\n".encode())
        pinned = self.settings.host_key or self._pin_file.read_text().strip()
        if fingerprint != pinned:
            raise NodeFailed(
                f"the node's host key is {fingerprint}, but {pinned} is pinned",
                mend=f"If you know why it changed, set `host_key` under [nodes.{self.name}].",
            )
        journal = self._journal
        if journal and not journal.all("host-key") and not journal.all("ended"):
            pin_host_key(
                journal, fingerprint, "settings" if self.settings.host_key else "first use"
            )

    def close(self) -> None:
        self.own_link.close()


def _keys(settings: SshSettings, root: Path) -> list[paramiko.PKey]:
    if settings.key_file:
        path = root / Path(settings.key_file).expanduser()
        try:
            return [paramiko.PKey.from_path(path)]
        except _UNUSABLE_KEY as error:
            mend = "For a key with a passphrase, add it to ssh-agent and leave `key_file` out."
            raise BadInput("is not a usable SSH private key", place=path, mend=mend) from error
    keys: list[paramiko.PKey] = list(paramiko.Agent().get_keys())
    for name in _USUAL_KEYS:
        with suppress(*_UNUSABLE_KEY):
            keys.append(paramiko.PKey.from_path(Path.home() / ".ssh" / name))
    if not keys:
        mend = "Set the node's `key_file` in sealrun.toml, or add a key to ssh-agent."
        raise BadInput("no SSH key was found in ssh-agent or ~/.ssh", mend=mend)
    return keys
