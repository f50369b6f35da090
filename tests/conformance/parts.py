"""Other people's programs: fetched as wheels into a cache, and run with no network."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from packaging.utils import parse_wheel_filename

from sealrun.manifests.inputs.model_manifest import MANIFEST_FILE, ModelManifest
from sealrun.manifests.inputs.row import ROW_FILE
from sealrun.manifests.io.digests import sha256, sha256_file
from sealrun.manifests.io.files import write_file
from sealrun.orchestrator.plan.bundled import ROWS, builtin_files
from sealrun.orchestrator.rows import read_row
from sealrun.runners.staging import hub

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sealrun" / "conformance"
# What a row without an image runs on.
PYTHON = "/usr/bin/python3"
_TORCH = (
    "If it is torch that is missing, set PIP_EXTRA_INDEX_URL to PyTorch's own CPU index, "
    "or PIP_FIND_LINKS to a folder that holds the wheel."
)


def say(text):
    print(text, file=sys.stderr, flush=True)


def need_system_python():
    """For `run_cut_off` with packages that were installed for this interpreter."""
    version = subprocess.check_output([PYTHON, "-V"], text=True)
    if not version.startswith(f"Python 3.{sys.version_info.minor}."):
        sys.exit(f"This needs a .venv of {version.strip()}: make one with PYTHON={PYTHON}.")


def _made_by_pip(kind, requirements, command, folder_flag, *arguments):
    version = subprocess.run([PYTHON, "-V"], capture_output=True, check=True).stdout
    folder = CACHE / f"{kind}-{sha256(version + requirements.read_bytes())[:16]}"
    if folder.is_dir():
        return folder
    say(f"Setting up {folder}")
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        pip = [sys.executable, "-m", "pip", "--python", PYTHON, command, "-qq"]
        pip += ["--only-binary=:all:", f"{folder_flag}={scratch}/made", *arguments]
        if subprocess.run(pip, stdin=subprocess.DEVNULL).returncode:
            sys.exit(f"{requirements}: pip could not {command} these packages. {_TORCH}")
        Path(scratch, "made").rename(folder)
    return folder


def code_of(name):
    """The folder that a bundled row with a `builtin:` server has at /code."""
    folder = CACHE / f"code-{name}"
    for path, file in builtin_files(read_row(ROWS / name / ROW_FILE).code).items():
        write_file(folder / path, file.read_bytes())
    return folder


def wheels_of(listing):
    return _made_by_pip("wheels", listing, "download", "--dest", "--no-deps", f"-r{listing}")


def engine_wheels():
    return wheels_of(HERE / "engine.txt")


def lock_of(wheels):
    lines = []
    for wheel in sorted(wheels.glob("*.whl")):
        name, version, *_ = parse_wheel_filename(wheel.name)
        lines.append(f"{name}=={version} --hash=sha256:{sha256_file(wheel)}\n")
    return "".join(lines)


def reference_packages():
    source = ["--no-index", f"--find-links={engine_wheels()}", f"-c{HERE / 'engine.txt'}"]
    wanted = ["--no-compile", *source, "peft", "transformers"]
    return _made_by_pip("reference", HERE / "engine.txt", "install", "--target", *wanted)


def engine_packages():
    listing = HERE / "engine.txt"
    source = ["--no-index", f"--find-links={engine_wheels()}", "--no-deps", f"-r{listing}"]
    return _made_by_pip("engine", listing, "install", "--target", "--no-compile", *source)


def packages(listing):
    return _made_by_pip("packages", listing, "install", "--target", "--no-deps", f"-r{listing}")


def weights_of(name):
    """A bundled row's weight files, by where they appear in a sandbox."""
    row = read_row(ROWS / name / ROW_FILE)
    return {
        f"/models/{snapshot.name}/{file.path}": hub.fetch(snapshot.repo, snapshot.commit, file.path)
        if snapshot.repo
        else ROWS / name / snapshot.path / file.path
        for snapshot in ModelManifest.load(ROWS / name / MANIFEST_FILE, row).snapshots
        for file in snapshot.files
    }


def run_cut_off(script, arguments, mounts, out, env):
    """With a loopback of its own and nothing else, since some of these programs report home."""
    box = ["bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--clearenv"]
    for path in map(Path, ("/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", "/sys")):
        if path.is_symlink():
            box += ["--symlink", os.readlink(path), path]
        elif path.exists():
            box += ["--ro-bind", path, path]
    for inside, outside in (mounts | {f"/{script}": HERE / script}).items():
        box += ["--ro-bind", outside, inside]
    box += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--bind", out, "/out"]
    basics = {"PATH": "/usr/bin:/bin", "HOME": "/tmp", "USER": "nobody", "LANG": "C.UTF-8"}
    for name, value in (basics | {"HF_HUB_OFFLINE": "1"} | env).items():
        box += ["--setenv", name, value]
    with (out / "log.txt").open("w") as log:
        command = [*map(str, box), "--", PYTHON, f"/{script}", *arguments]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    if done.returncode:
        sys.exit(f"{script} failed:\n{(out / 'log.txt').read_text()[-4000:]}")
