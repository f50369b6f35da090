"""The sandbox that needs neither root nor a daemon."""

from sealrun.manifests.errors import NodeFailed
from sealrun.manifests.evidence.node import StagedImage
from sealrun.manifests.inputs.row import Row
from sealrun.runners.agent.serving.sandbox_calls import SandboxCalls
from sealrun.runners.agent.wire.node import Confinement
from sealrun.runners.client.host import Host
from sealrun.runners.sandboxes.base import HOSTNAME, Sandbox, SandboxSpec, check_work_dir

INSTALL_IT = "Install it (`sudo apt-get install bubblewrap`), or start a Docker engine."
NO_NAMESPACES = (
    "This machine may forbid user namespaces. On Ubuntu 24.04 and later, allow them with "
    "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`; or use --sandbox docker."
)
# Each is asked for by name: the `-try` forms would go on without it.
NAMESPACES = ("user", "pid", "net", "ipc", "uts")


class Bubblewrap(Sandbox):
    kind = "bubblewrap"

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        if host.facts.bubblewrap is None:
            raise NodeFailed("bubblewrap is not installed on the node", hint=INSTALL_IT)
        self._options = host.facts.bubblewrap
        check_work_dir(host, None)

    def deliver_image(self, row: Row) -> StagedImage:
        return StagedImage(source="the node's own system")

    def _start(self, spec: SandboxSpec) -> None:
        confinement = Confinement(
            uid=spec.uid,
            gid=spec.gid,
            groups=spec.groups,
            memory=spec.memory,
            processes=spec.row.limits.processes,
        )
        try:
            self.host.agent.call(SandboxCalls.start_bubblewrap, self._arguments(spec), confinement)
        except NodeFailed as error:
            if any(word in error.cause for word in ("namespace", "uid map", "not permitted")):
                raise NodeFailed(error.cause, hint=NO_NAMESPACES) from error
            raise

    def _arguments(self, spec: SandboxSpec) -> list[str]:
        arguments = [f"--unshare-{namespace}" for namespace in NAMESPACES]
        arguments += ["--unshare-cgroup-try", "--hostname", HOSTNAME, "--cap-drop", "ALL"]
        # A system must not outlive the agent, nor share a terminal or process group with it.
        arguments += ["--die-with-parent", "--new-session"]
        if "--disable-userns" in self._options:
            # In a user namespace of its own it would hold capabilities again.
            arguments.append("--disable-userns")
        system = self.host.facts.system_tree
        for path, target in system.links.items():
            arguments += ["--symlink", target, path]
        read_only = {path: path for path in (*system.mounts, "/sys")} | spec.etc | spec.pinned
        for target, source in read_only.items():
            arguments += ["--ro-bind", source, target]
        for target, source in spec.writable.items():
            arguments += ["--bind", source, target]
        arguments += ["--proc", "/proc", "--dev", "/dev"]
        for device in spec.devices:
            arguments += ["--dev-bind", device, device]
        for path, size in spec.scratch.items():
            arguments += ["--size", str(size)] if "--size" in self._options else []
            arguments += ["--tmpfs", path]
        # Both are memory without a size, which the system could otherwise fill.
        arguments += ["--remount-ro", "/dev", "--remount-ro", "/"]
        for name, value in spec.environment(system.search_paths).items():
            arguments += ["--setenv", name, value]
        return [*arguments, "--chdir", spec.working_folder or "/", "--", *spec.command]
