"""A private Docker engine."""

import contextlib
import os
import shlex
import socket

from tests.parts.namespaces import TEST_RANGE, Bridge
from tests.parts.needs import need_program, need_root
from tests.parts.tether import Tether, new_folder, unique_name

CONTAINERD_CONFIG = """\
version = 2
root = "{state}/containerd"
state = "{run}/containerd"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
[grpc]
address = "{run}/containerd/containerd.sock"
"""


def engine_script(*, state, run, cgroup, bridge="none"):
    """Shell that starts containerd and dockerd, and stops them when its input ends.

    The socket is `run`/docker.sock, and the data root is `state`/docker.
    """
    containerd_socket = f"{run}/containerd/containerd.sock"
    dockerd = [
        need_program("dockerd"),
        f"--config-file={run}/daemon.json",
        f"--host=unix://{run}/docker.sock",
        f"--data-root={state}/docker",
        f"--exec-root={run}/docker",
        f"--pidfile={run}/docker.pid",
        f"--containerd={containerd_socket}",
        f"--cgroup-parent=/{cgroup}",
        "--exec-opt=native.cgroupdriver=cgroupfs",
        f"--insecure-registry={TEST_RANGE}",
        f"--bridge={bridge}",
        "--iptables=false",
        "--ip6tables=false",
        "--ip-forward=false",
        "--ip-masq=false",
    ]
    return f"""
        echo '{{}}' > {run}/daemon.json
        echo {shlex.quote(CONTAINERD_CONFIG.format(state=state, run=run))} > {run}/containerd.toml
        {need_program("containerd")} --config {run}/containerd.toml &
        containerd=$!
        while [ ! -S {containerd_socket} ] && kill -0 $containerd; do sleep 0.02; done
        {shlex.join(dockerd)} &
        dockerd=$!
        read _
        kill $dockerd; wait $dockerd
        kill $containerd; wait $containerd
    """


def engine_answers(socket_path):
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(5)
        try:
            client.connect(str(socket_path))
            client.sendall(b"GET /_ping HTTP/1.0\r\n\r\n")
            return b" 200 " in client.recv(64)
        except OSError:
            return False


class DockerEngine:
    """A dockerd in this machine's namespaces that shares nothing with any other engine."""

    def __enter__(self):
        need_root("start a Docker engine")
        need_program("dockerd")
        need_program("containerd")
        with contextlib.ExitStack() as stack:
            # Told to use no bridge, dockerd deletes docker0, even when another engine owns it.
            beside_another = "docker0" in dict(socket.if_nameindex()).values()
            bridge = stack.enter_context(Bridge()).name if beside_another else "none"
            folder, cgroup = new_folder("engine"), unique_name()
            folder.chmod(0o711)
            (folder / "run").mkdir(mode=0o711)
            self.socket = folder / "run/docker.sock"
            self.url = f"unix://{self.socket}"
            self.data_root = folder / "docker"
            script = engine_script(state=folder, run=folder / "run", cgroup=cgroup, bridge=bridge)
            tether = Tether(["sh", "-c", script], folder=folder, cgroup=cgroup)
            stack.callback(tether.cut)
            tether.wait_for("dockerd", lambda: engine_answers(self.socket))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def allow(self, gid):
        """Lets one group use the socket, as the docker group does on a real machine."""
        os.chown(self.socket, 0, gid)
