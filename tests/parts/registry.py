"""A real image registry, over plain HTTP."""

import json
import platform
import re

import httpx

from sealrun.manifests.io.digests import sha256
from tests.parts.needs import need_program
from tests.parts.python_layer import python_layer
from tests.parts.tether import Tether, new_folder, until_input_ends

MANIFEST_TYPE = "application/vnd.docker.distribution.manifest.v2+json"
INDEX_TYPE = "application/vnd.docker.distribution.manifest.list.v2+json"
CONFIG_TYPE = "application/vnd.docker.container.image.v1+json"
LAYER_TYPE = "application/vnd.docker.image.rootfs.diff.tar.gzip"
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class Registry:
    """Listens on `address`, at a free port. `host` is the start of its images' names."""

    def __init__(self, address="127.0.0.1"):
        self.address = address

    def __enter__(self):
        program = need_program("docker-registry")
        folder = new_folder("registry")
        settings = {
            "version": 0.1,
            "log": {"accesslog": {"disabled": True}},
            "storage": {"filesystem": {"rootdirectory": str(folder / "blobs")}},
            "http": {"addr": f"{self.address}:0"},
        }
        (folder / "config.yml").write_text(json.dumps(settings))
        command = until_input_ends([program, "serve", folder / "config.yml"])
        self._tether = Tether(command, folder=folder)
        try:
            self.host = self._tether.wait_for("the registry", self._announced_host)
        except BaseException:
            self._tether.cut()
            raise
        self.url = f"http://{self.host}"
        return self

    def __exit__(self, *_):
        self._tether.cut()

    def _announced_host(self):
        found = re.search(r'listening on ([\d.]+:\d+)"', self._tether.output())
        return found and found[1]

    def push_python_image(
        self, *, env=(), volumes=(), entrypoint=None, tag="latest", above=(), folder="", index=False
    ):
        """Returns its name by digest. `env` holds NAME=VALUE strings. The image has no shell.

        `above` are more layers, each with the hash of its plain tar.
        """
        layers = [python_layer(), *above]
        config = {
            "architecture": ARCHITECTURES[platform.machine()],
            "os": "linux",
            "config": {
                "Env": ["PATH=/usr/local/bin:/usr/bin:/bin", *env],
                "Entrypoint": entrypoint,
                "Cmd": ["python3"],
                "WorkingDir": folder,
                "Volumes": {path: {} for path in volumes} or None,
            },
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{plain}" for _, plain in layers]},
        }
        with httpx.Client(base_url=f"{self.url}/v2/python/", timeout=120, trust_env=False) as api:
            manifest = {
                "schemaVersion": 2,
                "mediaType": MANIFEST_TYPE,
                "config": _push_blob(api, CONFIG_TYPE, json.dumps(config).encode()),
                "layers": [_push_blob(api, LAYER_TYPE, layer) for layer, _ in layers],
            }
            body = json.dumps(manifest).encode()
            headers = {"Content-Type": MANIFEST_TYPE}
            api.put(f"manifests/{tag}", content=body, headers=headers).raise_for_status()
            if index:
                other = {"mediaType": MANIFEST_TYPE, "schemaVersion": 2, "layers": []}
                other["config"] = _push_blob(api, CONFIG_TYPE, b"{}")
                decoy = json.dumps(other).encode()
                api.put("manifests/decoy", content=decoy, headers=headers).raise_for_status()
                body = _index({"s390x": decoy, config["architecture"]: body, "unknown": decoy})
                headers = {"Content-Type": INDEX_TYPE}
                api.put(f"manifests/{tag}", content=body, headers=headers).raise_for_status()
        return f"{self.host}/python@sha256:{sha256(body)}"


def _index(manifests):
    listed = [
        {"mediaType": MANIFEST_TYPE, "size": len(body), "digest": f"sha256:{sha256(body)}"}
        | {"platform": {"os": "linux", "architecture": architecture}}
        for architecture, body in manifests.items()
    ]
    return json.dumps({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": listed}).encode()


def _push_blob(api, media_type, blob):
    digest = f"sha256:{sha256(blob)}"
    if api.head(f"blobs/{digest}").status_code != 200:
        upload = httpx.URL(api.post("blobs/uploads/").raise_for_status().headers["Location"])
        api.put(upload.copy_add_param("digest", digest), content=blob).raise_for_status()
    return {"mediaType": media_type, "size": len(blob), "digest": digest}
