"""A machine of the user's own, reached as the user's own `ssh` would reach it."""

from sealrun.manifests.errors import NodeFailed
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.inputs.settings import Login, SshSettings
from sealrun.manifests.io.digests import sha256_json
from sealrun.manifests.io.files import write_file
from sealrun.manifests.workspace import Workspace
from sealrun.runners.nodes.base import Access, awaits_host_key, pin_host_key
from sealrun.runners.nodes.owned import OwnedNode
from sealrun.runners.transports.base import Transport
from sealrun.runners.transports.ssh import SshTransport
from sealrun.runners.transports.ssh_config import own_target


class OwnLogin:
    """A transport to a host that the user can log in to. Its key stays pinned between uses."""

    def __init__(self, table: str, login: Login, workspace: Workspace) -> None:
        self._table, self._login = table, login
        target = own_target(login, table, workspace.root)
        self.name = sha256_json(["ssh", login.host, target.port, target.user])[:16]
        self._pin_file = workspace.root / "keys" / "hosts" / self.name
        self._journal: Journal | None = None
        self._fingerprint: str | None = None
        self.transport = SshTransport(target, self._pinned, self._check_host_key)

    def note_in(self, journal: Journal) -> None:
        """Records the host's key in the journal, now or at the first login."""
        self._journal = journal
        if self._fingerprint and awaits_host_key(journal):
            source = "settings" if self._login.host_key else "first use"
            pin_host_key(journal, self._fingerprint, source)

    def _pinned(self) -> str | None:
        if self._login.host_key or not self._pin_file.exists():
            return self._login.host_key
        return self._pin_file.read_text().strip() or "an empty file"

    def _check_host_key(self, fingerprint: str) -> None:
        if (pinned := self._pinned()) is None:
            write_file(self._pin_file, f"{fingerprint}\n".encode())
        elif fingerprint != pinned:
            raise NodeFailed(
                f"the node's host key is {fingerprint}, but {pinned} is pinned",
                hint=f"If you know why it changed, set `host_key` under [{self._table}].",
            )
        self._fingerprint = fingerprint
        if self._journal:
            self.note_in(self._journal)


class SshNode(OwnedNode):
    reserve_s = 15.0
    poll_s = 1.0

    def __init__(self, name: str, settings: SshSettings, workspace: Workspace) -> None:
        super().__init__(name, "ssh", settings)
        self._login = OwnLogin(f"nodes.{name}", settings, workspace)

    def account(self) -> str:
        return self._login.name

    @property
    def own_transport(self) -> Transport:
        return self._login.transport

    def transport(self, journal: Journal, access: Access) -> Transport:
        self._login.note_in(journal)
        return self.own_transport

    def close(self) -> None:
        self.own_transport.close()
