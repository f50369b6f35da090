"""What a clone of a workspace must not forget, kept in the user's state folder, out of git's reach.

It holds every ledger line that the clone has had, the attempts that were made in it, and git's
hashes of the files that it sealed. A failure to write it must not stop a teardown, so only
`check_writable` raises.
"""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.signing import PublicKey
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.io.files import append_lines, locked, whole_lines, write_file

# For the lines of an attempt.
_ROOM = 2**16


class CloneState:
    def __init__(self, root: Path, key_file: Path, key: PublicKey, home: str = "") -> None:
        home = home or os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        # By the workspace's first key, so that a new workspace in an old place starts afresh.
        above = Path(home, "sealrun", sha256(key.every[-1].id.encode())[:16])
        # The path outlasts cloning again. The rest outlasts a rename, and no copy shares it.
        path, files = sha256(os.fsencode(root.resolve()))[:16], key_file.stat()
        place = f"{root.stat().st_ino}.{files.st_ino}.{files.st_ctime_ns}"
        self.folder = above / f"{path}-{place}"
        with suppress(OSError):
            if not self.folder.exists():
                for earlier in [*above.glob(f"*-{place}"), *above.glob(f"{path}-*")][:1]:
                    earlier.rename(self.folder)

    def check_writable(self) -> None:
        try:
            write_file(self.folder / "room", os.urandom(_ROOM))
            (self.folder / "room").unlink(missing_ok=True)
        except OSError as error:
            raise BadInput(
                f"cannot be written, so a rollback would go unnoticed: {error.strerror}",
                place=self.folder.parent.parent,
                hint="Set XDG_STATE_HOME to a folder of yours outside the workspace.",
            ) from error

    def _read(self, name: str) -> list[bytes]:
        with suppress(OSError):
            return list(dict.fromkeys(whole_lines(self.folder / name)))
        return []

    def _add(self, name: str, lines: Iterable[bytes]) -> None:
        if data := b"".join(line + b"\n" for line in lines):
            with suppress(OSError):
                self.folder.mkdir(parents=True, exist_ok=True)
                with locked(self.folder):
                    append_lines(self.folder / name, data, mode=0o600)

    def ledger_lines(self) -> list[bytes]:
        return self._read("ledger.jsonl")

    def add_ledger_lines(self, lines: Iterable[bytes]) -> None:
        self._add("ledger.jsonl", lines)

    def has_attempt(self, row: str, number: int) -> bool:
        return f"{row} {number}".encode() in self._read("attempts")

    def add_attempt(self, row: str, number: int) -> None:
        self._add("attempts", [f"{row} {number}".encode()])

    def files_of(self, pool: str) -> dict[str, int]:
        """The size of each file that was sealed into it, by git's hash."""
        found = (re.fullmatch(rb"(\w+) ([0-9]+) (.*)", line) for line in self._read("sealed"))
        return {one[1].decode(): int(one[2]) for one in found if one and one[3] == pool.encode()}

    def add_files(self, pool: str, sizes: Mapping[str, int]) -> None:
        self._add("sealed", (f"{digest} {size} {pool}".encode() for digest, size in sizes.items()))
