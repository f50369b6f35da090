"""A task's folder as a tar file, which is the same wherever and whenever it is made."""

import io
import os
import re
import stat
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from sealrun.manifests.errors import BadInput
from sealrun.manifests.io.files import LARGEST_FILE, MIB
from sealrun.manifests.progress import counted
from sealrun.manifests.workspace import SETTINGS_FILE

# Each run holds it in memory several times, and age adds to its size.
LARGEST_FOLDER, MOST_FILES = LARGEST_FILE // 2, 50_000

# All three are matched against the end of a path.
_CLUTTER = re.compile(
    r"/(\.(git|hg|svn|idea|vscode|tox|ipynb_checkpoints|DS_Store|(mypy|pytest|ruff)_cache)"
    r"|__pycache__|\.[^/]+\.sw[op])$"
    r"|^/\.cache/(pip|uv|huggingface/(xet|hub/\.locks|(datasets|modules)/.*\.lock))$"
)
_RESULTS = re.compile(
    r"/(\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d[^/]*_[^/]+\.(eval|json)"
    r"|(results|samples_[^/]+)_\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d[\d.]*\.jsonl?)$"
    r"|^/\.cache/inspect_ai/generate$"
)
_SECRETS = re.compile(
    r"/(\.env(rc|\.[^/]+)?|[^/]+\.env|\.(netrc|pypirc|git-credentials|ssh|aws|gnupg)"
    r"|huggingface/(token|stored_tokens))$"
)
_PRIVATE_KEY = re.compile(
    rb"^(-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----|AGE-SECRET-KEY-1)"
    rb'|^\s*"private_key": *"-----BEGIN',
    re.MULTILINE,
)
_MAY_BE_SECRET = "a key or secret that `reveal` would publish"


@dataclass
class TaskFolder:
    root: Path
    # By their names in the tar file, in its order.
    members: dict[str, os.stat_result] = field(default_factory=dict)
    # By name, with the reason. What no task could need is not listed.
    left_out: dict[str, str] = field(default_factory=dict)

    @classmethod
    def listed(cls, root: Path) -> "TaskFolder":
        """It reads only the start of each file, so a refusal is quick."""
        folder = cls(root)
        for name, status in counted("listing files", folder._walk("")):
            folder.members[name] = status
            if len(folder.members) > MOST_FILES:
                hint = "Leave only what the task reads, or put its many files into one archive."
                raise BadInput(f"has more than {MOST_FILES:,} files", place=root, hint=hint)
        if not folder.files:
            raise BadInput("has no file to seal", place=root, hint="Give the task's own folder.")
        return folder

    @property
    def files(self) -> dict[str, int]:
        """With their sizes."""
        return {name: of.st_size for name, of in self.members.items() if stat.S_ISREG(of.st_mode)}

    def _walk(self, within: str) -> Iterator[tuple[str, os.stat_result]]:
        names = sorted(os.listdir(here := self.root / within))
        if SETTINGS_FILE in names:
            hint = "Give the task a folder of its own, with only its code and data, and seal that."
            raise BadInput("is a workspace, whose keys must not be sealed", place=here, hint=hint)
        if within and not names:
            yield within.rstrip("/"), here.stat()
        for name in (within + name for name in names):
            if _CLUTTER.search(f"/{name}"):
                continue
            status = (self.root / name).lstat()
            if why := self._why_left_out(name, status):
                self.left_out[name] = why
            elif stat.S_ISDIR(status.st_mode):
                yield from self._walk(f"{name}/")
            else:
                yield name, status

    def _why_left_out(self, name: str, status: os.stat_result) -> str | None:
        path = self.root / name
        if any(os.path.lexists(path / mark) for mark in ("pyvenv.cfg", "conda-meta")):
            return "a virtual environment"
        if _SECRETS.search(f"/{name}"):
            return _MAY_BE_SECRET
        if _RESULTS.search(f"/{name}"):
            return "the results of an earlier run"
        if stat.S_ISREG(status.st_mode):
            with path.open("rb") as file:
                return _MAY_BE_SECRET if _PRIVATE_KEY.search(file.read(1024)) else None
        is_usual = stat.S_ISDIR(status.st_mode) or stat.S_ISLNK(status.st_mode)
        return None if is_usual else "a socket, pipe or device"

    def packed(self) -> bytes:
        if (size := sum((files := self.files).values())) > LARGEST_FOLDER:
            cause = f"has {size // MIB:,} MiB, and at most {LARGEST_FOLDER // MIB} can be sealed"
            largest = max(files, key=files.__getitem__)
            hint = f"Leave only what the task reads. The largest file is {largest}."
            raise BadInput(cause, place=self.root, hint=hint)
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w", format=tarfile.PAX_FORMAT) as archive:
            for name, status in counted("packing files", self.members.items()):
                # It starts without a time or an owner.
                entry, data = tarfile.TarInfo(name), b""
                if stat.S_ISLNK(status.st_mode):
                    entry.type, entry.linkname = tarfile.SYMTYPE, self._target(name)
                elif stat.S_ISDIR(status.st_mode):
                    entry.type, entry.mode = tarfile.DIRTYPE, 0o755
                else:
                    data = (self.root / name).read_bytes()
                    entry.size = len(data)
                    entry.mode = 0o755 if status.st_mode & stat.S_IXUSR else 0o644
                archive.addfile(entry, io.BytesIO(data))
        return packed.getvalue()

    def _target(self, link: str) -> str:
        """Relative, so that it holds wherever the folder is unpacked."""
        root = self.root.resolve()
        if not (target := Path(os.path.realpath(root / link))).is_relative_to(root):
            hint = "Put a copy in its place: the task will see nothing outside its folder."
            raise BadInput(f"is a link to {target}", place=self.root / link, hint=hint)
        return os.path.relpath(target, (root / link).parent)
