"""The cache of installed locks. A folder counts only while it matches the stamp beside it."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from sealrun.manifests.errors import BadInput, NotFetched
from sealrun.manifests.io.digests import sha256, sha256_file, sha256_json
from sealrun.manifests.io.files import locked, write_file
from sealrun.manifests.progress import waiting_for, warn
from sealrun.runners.staging.resolver import Resolver, Unsolvable
from sealrun.runners.staging.wheels import cache_folder
from sealrun.runners.threads import run_parallel
from sealrun.tasks.harness.environment.pins import WITHOUT_WHEELS, Pin, for_this_machine
from sealrun.tasks.harness.environment.sdists import built

_PACKAGES, _STAMP = "packages", "stamp"
# Half of all the code. Without bytecode a module still works.
_NEVER_IMPORTED = re.compile(r"/tests/|/transformers/models/\w+/(modeling|modular)_(?!auto)")
# A file that does not compile fails when it is imported.
_COMPILE = """
import contextlib, json, py_compile, sys
for path in json.load(sys.stdin):
    with contextlib.suppress(Exception):
        py_compile.compile(path, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
"""


def _home(lock: str) -> Path:
    key = sha256_json([lock, sysconfig.get_config_var("SOABI"), platform.libc_ver()])
    return cache_folder("harnesses").absolute() / key[:32]


def is_installed(lock: str) -> bool:
    return _is_whole(_home(lock))


def installed(lock: str) -> Path:
    """The folder for `sys.path`. Any number of processes may ask at once."""
    if not _is_whole(home := _home(lock)):
        pins = for_this_machine(lock)
        with (
            waiting_for(f"the harness's packages to be installed ({len(pins)})"),
            writing_in(home),
            locked(home),
        ):
            if not _is_whole(home):
                _replace(home, pins)
    return home / _PACKAGES


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise BadInput(
            f"the harness's packages cannot be kept in the cache: {error.strerror}",
            hint=f"They take about 1 GB in {cache_folder('harnesses')}. Make room, or name another "
            "cache with XDG_CACHE_HOME. What is there may be deleted: it is installed when needed.",
        ) from error


def _replace(home: Path, pins: list[Pin]) -> None:
    packages = home / _PACKAGES
    if (home / _STAMP).exists():
        warn(f"The harness's packages in {packages} were changed, and are installed again.")
    for left in home.glob("scratch-*"):
        shutil.rmtree(left, ignore_errors=True)
    # A new name, since a killed install's uv may still be writing. Its cache is in there too:
    # uv does not check what it has unpacked before.
    scratch = Path(tempfile.mkdtemp(prefix="scratch-", dir=home))
    try:
        _install(pins, Resolver(scratch), fresh := scratch / _PACKAGES)
        _compile(fresh)
        contents = _digest(fresh, _content)
        with suppress(FileNotFoundError):
            packages.rename(scratch / "old")
        fresh.rename(packages)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    # Not before: removing uv's links to the files changes their times.
    write_file(home / _STAMP, f"{_digest(packages, _status)} {contents}".encode())


def _install(pins: list[Pin], resolver: Resolver, target: Path) -> None:
    target.mkdir()
    to_build = set(WITHOUT_WHEELS)
    while True:
        try:
            resolver.install([pin for pin in pins if pin.name not in to_build], target)
            break
        except Unsolvable as error:
            if error.without_wheels <= to_build:
                raise NotFetched(
                    f"the harness's pinned packages cannot be had for Python "
                    f"{platform.python_version()} on {platform.machine()}",
                    hint="Use the Python that the pool was sealed with, and an index that has "
                    f"them and takes your login (PIP_INDEX_URL). uv said:\n{error.reason[:1200]}",
                ) from error
            to_build |= error.without_wheels
    if wheels := [built(pin, resolver) for pin in pins if pin.name in to_build]:
        resolver.run("install", "--no-deps", f"--target={target}", *wheels)


def _compile(folder: Path) -> None:
    """The sandbox cannot keep bytecode. compileall's own workers would outlive a stop."""
    paths = [str(path.relative_to(folder.parent)) for path in folder.rglob("*.py")]
    paths = [path for path in paths if not _NEVER_IMPORTED.search(path)]

    def compile_share(share: list[str]) -> None:
        command = [sys.executable, "-I", "-S", "-c", _COMPILE]
        if subprocess.run(
            command, cwd=folder.parent, input=json.dumps(share).encode(), capture_output=True
        ).returncode:
            raise NotFetched(
                "the install of the harness's packages was cut short", hint="Try again."
            )

    count = min(os.cpu_count() or 1, 8)
    run_parallel([partial(compile_share, paths[n::count]) for n in range(count)], workers=count)


def _is_whole(home: Path) -> bool:
    """Only if a file's times have changed, as in a copy of the cache, are the files read."""
    try:
        status, contents = (home / _STAMP).read_text().split()
        if (now := _digest(home / _PACKAGES, _status)) == status:
            return True
        if _digest(home / _PACKAGES, _content) != contents:
            return False
    except (OSError, ValueError):
        return False
    with suppress(OSError):
        write_file(home / _STAMP, f"{now} {contents}".encode())
    return True


def _status(file: os.DirEntry[str]) -> str:
    status = file.stat(follow_symlinks=False)
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _content(file: os.DirEntry[str]) -> str:
    if not file.is_file(follow_symlinks=False):
        return "no file"
    return f"{sha256_file(Path(file))} {file.stat().st_mode & 0o100}"


def _digest(folder: Path, describe: Callable[[os.DirEntry[str]], str]) -> str:
    lines, waiting, start = [], [str(folder)], len(str(folder))
    while waiting:
        with os.scandir(waiting.pop()) as entries:
            for entry in entries:
                if is_folder := entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
                lines.append(f"{entry.path[start:]}\0{'' if is_folder else describe(entry)}")
    return sha256(os.fsencode("\0".join(sorted(lines))))
