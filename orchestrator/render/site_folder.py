"""A site's folder. A list names each file before it is written, and only those are removed."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from sealrun.manifests.errors import BadInput
from sealrun.manifests.io.files import whole_lines, writing_to
from sealrun.orchestrator.render.files import Files

_LIST, _DRAFT = ".sealrun-site", ".sealrun-site.partial"
# The host's, or the file manager's.
_LEFT_ALONE = {".git", "CNAME", ".DS_Store"}


def _stamp(stat: os.stat_result) -> str:
    """No write leaves it the same, not even one that puts the file's date back."""
    return f"{stat.st_ino} {stat.st_mode} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def stamps(
    folder: str | Path, below: str = "", *, follow: bool = False, without: str = ""
) -> Iterator[tuple[str, str]]:
    """Of all in a folder but its folders, by relative name.

    `follow` is for links at its top. Folders of the name `without` are passed over.
    """
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir(follow_symlinks=follow):
                with suppress(FileNotFoundError):
                    yield below + entry.name, _stamp(entry.stat(follow_symlinks=follow))
            elif entry.name != without:
                yield from stamps(entry.path, f"{below}{entry.name}/", without=without)


class SiteFolder:
    def __init__(self, path: Path, owner: str) -> None:
        self.path, self._heading = path, f"Written by `sealrun site` for {owner}".encode()
        # Each file that was there at first, with its stamp.
        found = stamps(path, without=".git")
        self.found = {name: one for name, one in found if name.split("/")[-1] not in _LEFT_ALONE}
        lines = whole_lines(path / _LIST)
        self._listed = set(map(os.fsdecode, lines[1:])) if lines[:1] == [self._heading] else set()
        links = {name for name, stamp in self.found.items() if int(stamp.split()[1]) >> 12 != 8}
        if others := sorted(
            self.found.keys() - self._listed - {".nojekyll", _LIST, _DRAFT} | links
        ):
            more = f" and {len(others) - 1:,} more" if others[1:] else ""
            cause = f"holds files that are no part of this workspace's site: {others[0]}{more}"
            raise BadInput(cause, place=path, hint="Move them away, or give another --out.")
        # A list that came from elsewhere may name anything.
        self._listed &= self.found.keys() - {_LIST, _DRAFT}
        self._list(self._listed)

    def _list(self, names: Collection[str]) -> None:
        lines = [self._heading, *map(os.fsencode, sorted(names))]
        with writing_to(draft := self.path / _DRAFT):
            draft.write_bytes(b"".join(line + b"\n" for line in lines))
        draft.replace(self.path / _LIST)

    def write(self, files: Files) -> dict[str, str]:
        """Gives their stamps. Several processes may write at once, each its own files."""
        if new := files.keys() - self._listed:
            with open(self.path / _LIST, "ab", buffering=0) as listing:
                listing.write(b"".join(os.fsencode(name) + b"\n" for name in new))
        for folder in {os.path.dirname(name) for name in files}:
            os.makedirs(self.path / folder, exist_ok=True)
        written = {}
        for name, data in files.items():
            path = self.path / name
            if not (name in self.found and path.read_bytes() == data):
                with writing_to(path):
                    if name in self.found:
                        path.unlink()  # A backup may be a hard link to it.
                    path.write_bytes(data)
            written[name] = _stamp(path.stat())
        return written

    def keep_only(self, names: Collection[str]) -> None:
        for name in set(map(os.fsdecode, whole_lines(self.path / _LIST)[1:])).difference(names):
            (self.path / name).unlink(missing_ok=True)
            with suppress(OSError):
                os.removedirs((self.path / name).parent)
        self._list(names)
