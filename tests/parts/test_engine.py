"""Images from the test registry really run, in a private engine and in a test host."""

import contextlib

import docker
import pytest

from tests.parts.engine import DockerEngine
from tests.parts.hosts import Gpu, Network
from tests.parts.registry import Registry

FIFTY_FORKS = """
import os, time
for started in range(50):
    try:
        if os.fork() == 0:
            time.sleep(60)
    except BlockingIOError:
        print("stopped")
        break
"""


@pytest.mark.slow
def test_an_engine_pulls_by_digest_and_leaves_nothing():
    with Registry() as registry, DockerEngine() as engine:
        image = registry.push_python_image(env=["GREETING=hello"], volumes=["/data"])
        with contextlib.closing(docker.DockerClient(engine.url)) as client:
            script = "import ctypes, os, ssl; print(os.environ['GREETING'], os.listdir('/data'))"
            options = {"network_mode": "none"}
            said = client.containers.run(image, ["python3", "-c", script], **options)
            command = ["python3", "-c", "import time; time.sleep(600)"]
            client.containers.run(image, command, detach=True, **options)
    assert said == b"hello []\n"
    assert not engine.data_root.parent.exists()


def test_a_host_runs_containers_with_limits_and_a_gpu():
    with Network() as network, Registry(network.gateway) as registry:
        host = network.start_host([], gpu=Gpu())
        image = registry.push_python_image(entrypoint=["python3", "-c"])
        host.wait_for_docker()

        def run(option, script):
            return host.run(["docker", "run", "--rm", "--network=none", option, image, script])

        assert run("--memory=64m", "b'x' * 2**30").returncode == 137
        assert run("--pids-limit=20", FIFTY_FORKS).stdout == "stopped\n"
        look = "import os; print(os.path.exists('/dev/nvidia0'))"
        assert run("--gpus=all", look).stdout == "True\n"
        assert run("--read-only", look).stdout == "False\n"
