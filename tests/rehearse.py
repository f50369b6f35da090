"""`make rehearse PROVIDER=...`: the demo row on a test host, from renting to a live audit.

The provider's API and the GPU are stand-ins. SSH, Docker, Slurm, the registry and the model are
real.
"""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sealrun.manifests.inputs.locks import Lock
from sealrun.runners.staging import hub
from sealrun.runners.staging.wheels import IMAGE_GLIBC, Platform, fetch_wheels
from tests.lab import Lab
from tests.nodes import add_slurm_node, add_ssh_node, provider_node
from tests.parts.hosts import Gpu, Network
from tests.parts.mirror import HubMirror
from tests.parts.registry import Registry
from tests.parts.wheels import package_index

KINDS = ("verda", "lium", "ssh", "slurm", "command")
RENTED = ("verda", "lium", "command")
# The demo computes on the CPU. To the stand-in GPU, holding its device open is using it.
ON_THE_GPU = (
    "import os, sys; os.set_inheritable(os.open('/dev/nvidia0', 0), True); "
    "os.execvp('python3', ['python3', *sys.argv[1:]])"
)


def _wheels(row, python):
    """The folder in which the controller keeps the wheels of the row's lock."""
    lock, machine = Lock.load(row / "requirements.lock"), platform.machine()
    packages = lock.packages_for(python, machine)
    wheels = fetch_wheels(lock, packages, Platform(python, machine, IMAGE_GLIBC))
    return next(iter(wheels.values())).parent


@contextmanager
def rehearsal(lab, kind):
    """Sets the lab's demo row up for a node that fetches its image, wheels and weights itself."""
    with ExitStack() as stack:
        network = stack.enter_context(Network())
        mirror = stack.enter_context(HubMirror(network.gateway))
        folder = lab.root / "rows" / "demo"
        for pinned in json.loads((folder / "MODEL_MANIFEST.json").read_text())["snapshots"]:
            source = pinned["repo"], pinned["commit"]
            mirror.add(*source, {f["path"]: hub.fetch(*source, f["path"]) for f in pinned["files"]})
        ask = ["/usr/bin/python3", "-c", "import sys; print('%d.%d' % sys.version_info[:2])"]
        python = subprocess.run(ask, capture_output=True, text=True, check=True).stdout.strip()
        index = stack.enter_context(package_index(_wheels(folder, python), network.gateway))
        lab.env |= {name: v for name, v in index.variables.items() if name.startswith("PIP_")}
        row = (folder / "row.toml").read_text()
        if kind != "slurm":  # It has bubblewrap only.
            image = stack.enter_context(Registry(network.gateway)).push_python_image()
            row = row.replace("[serve]\n", f'[serve]\nimage = "{image}"\n')
        row = row.replace("[environment]\n", f'[environment]\npython = "{python}"\n')
        row = row.replace('["python3", ', f'["python3", "-c", "{ON_THE_GPU}", ')
        (folder / "row.toml").write_text(f'{row}\n[hardware]\ngpu = "H100"\n')
        settings = {"downloads": "node", "hub_url": mirror.url}
        if kind == "ssh":
            add_ssh_node(lab, network, settings=settings, gpu=Gpu())
        elif kind == "slurm":
            add_slurm_node(lab, network, settings=settings, gpu=Gpu())
        else:
            stack.enter_context(provider_node(lab, network, kind, **settings))
            lab.configure(top=f'node = "{kind}"')
        yield


def main(kind):
    if kind not in KINDS:
        sys.exit(f"PROVIDER is one of: {', '.join(KINDS)}")
    if os.geteuid() != 0 or not shutil.which("dockerd", path="/usr/sbin:/usr/bin"):
        sys.exit("A rehearsal makes network namespaces and starts Docker in them: run it as root.")
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder) / "workspace")
        with rehearsal(lab, kind):
            trial = [["doctor", "--rent", kind, "--yes"]] if kind in RENTED else []
            for command in (*trial, ["plan", "demo"], ["measure", "demo"], ["audit", "--live"]):
                print(f"\n$ sealrun {' '.join(command)}", flush=True)
                sealrun = [Path(sys.executable).with_name("sealrun"), *command]
                if status := subprocess.run(
                    sealrun, cwd=lab.root, env=os.environ | lab.env
                ).returncode:
                    sys.exit(status)


if __name__ == "__main__":
    main(sys.argv[1])
