"""A wheel for a package that has none. Its setup.py runs in a sandbox, with setuptools alone."""

import base64
import re
from pathlib import Path

from sealrun.manifests.errors import BadInput, NotFetched
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.sandboxed_python import sandboxed_python
from sealrun.runners.staging.resolver import INDEX_HINT, Resolver
from sealrun.tasks.harness.environment.pins import TESTED, Pin, for_this_machine

_BUILD_SECONDS = 300
_BUILD = """
import base64, glob, json, os, shutil, site
name, reply = json.loads(input()), open(os.dup(1), "w")
os.dup2(2, 1)
os.environ.update(HOME="/tmp", SOURCE_DATE_EPOCH="315532800")
site.addsitedir("/tools")
try:
    shutil.unpack_archive("/sdist", "/tmp/source", "zip" if name.endswith(".zip") else "tar")
    os.chdir(glob.glob("/tmp/source/*/")[0])
    from setuptools.build_meta import __legacy__ as backend
    name = backend.build_wheel("/tmp/built")
    with open(f"/tmp/built/{name}", "rb") as wheel:
        said = [name, base64.b64encode(wheel.read()).decode()]
except BaseException as error:
    said = ["", f"{type(error).__name__}: {error}"]
print(json.dumps(said), file=reply, flush=True)
"""


def _source(pin: Pin, resolver: Resolver) -> tuple[str, bytes]:
    for name, data in resolver.sources.files_of(pin.name, f"=={pin.version}", wheels=False):
        if sha256(data) in pin.hashes:
            return name, data
    cause = "no index has a package's wheel for this machine, or its pinned source"
    raise NotFetched(cause, hint=f"It is {pin.name} {pin.version}. {INDEX_HINT}")


def built(pin: Pin, resolver: Resolver) -> Path:
    """In the resolver's scratch folder."""
    if not (tools := resolver.scratch / "tools").exists():
        resolver.install(for_this_machine((TESTED / "build.lock").read_text()), tools)
    name, source = _source(pin, resolver)
    files: dict[str, bytes | Path] = {"/tools": tools, "/sdist": source}
    try:
        with sandboxed_python(_BUILD, files, folder="/", scratch=["/tmp"]) as python:
            name, content = python.ask(name, _BUILD_SECONDS)
        if not name:
            raise ValueError(content)
        if not (tags := re.fullmatch(r"[\w.]+-[\w.!+]+((-[\w.]+){3}\.whl)", name, re.ASCII)):
            raise ValueError("it made no wheel")
        # uv refuses it if what is inside has another name or version.
        wheel = resolver.scratch / f"{pin.name.replace('-', '_')}-{pin.version}{tags[1]}"
        wheel.write_bytes(base64.b64decode(content))
    except (EOFError, TimeoutError, ValueError, TypeError) as error:
        raise BadInput(
            "a package has no wheel for this machine, and could not be built",
            hint=f"It is {pin.name} {pin.version}, and setuptools has no network or compiler here. "
            "Name a version that has a wheel in requirements.txt, or use a Python for which this "
            f"one has. The build said: {str(error)[:300] or 'nothing in time'!r}",
        ) from error
    return wheel
