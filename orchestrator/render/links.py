"""Where things lie in a site or beside a board, and their addresses as seen from one page."""

from dataclasses import dataclass, replace
from typing import Self

from sealrun.manifests.inputs.settings import Settings
from sealrun.manifests.io.digests import sha256

EVALS = "every-eval-ever/"
PUBLIC_FILES = {
    "submit": "submit.html",
    "verify": "verify.html",
    "queue": "queue.html",
    "key": "signing.pub",
    "head": "ledger-head.txt",
    "evals": f"{EVALS}index.json",
}


def place_of(row: str, attempt: int) -> str:
    """Of a run's report, below the board."""
    return f"{row}/{attempt:03}"


def _slug(name: str) -> str:
    """Some hosts ignore letter case or a last dot. No name holds a tilde, so none is another's."""
    is_plain = name == name.lower() and not name.endswith(".")
    return name if is_plain else f"{name.lower()}~{sha256(name.encode())[:8]}"


@dataclass(frozen=True)
class Links:
    """An address is None where there is no such page."""

    title: str = "Leaderboard"
    url: str | None = None
    # The way to the board's folder. A bundle and a lone report have none.
    root: str | None = None
    is_public: bool = False

    @classmethod
    def of(cls, settings: Settings, root: str | None = None, *, is_public: bool = False) -> Self:
        return cls(settings.title or cls.title, settings.url, root, is_public)

    @property
    def from_a_row(self) -> Self:
        return replace(self, root="../../")

    def _to(self, file: str) -> str | None:
        return None if self.root is None else self.root + file

    def _public(self, file: str) -> str | None:
        return self._to(file) if self.is_public else None

    def __getitem__(self, name: str) -> str | None:
        """In a template, `site.submit` and the like."""
        if name in PUBLIC_FILES:
            return self._public(PUBLIC_FILES[name])
        board = "index.html" if self.is_public else "board.html"
        return self._to({"board": board, "csv": "board.csv", "json": "board.json"}[name])

    @staticmethod
    def run_folder(row: str, attempt: int) -> str:
        return f"rows/{_slug(row)}-{attempt:03}"

    @staticmethod
    def pool_file(name: str) -> str:
        return f"pools/{_slug(name)}/pool.json"

    @staticmethod
    def bundle_name(row: str, attempt: int) -> str:
        return f"{row}-{attempt:03}"

    def row(self, name: str, attempt: int) -> str | None:
        if self.is_public:
            return self._to(f"{self.run_folder(name, attempt)}/index.html")
        return self._to(f"{place_of(name, attempt)}/report.html")

    def bundle(self, name: str, attempt: int) -> str | None:
        folder = self.run_folder(name, attempt)
        return self._public(f"{folder}/{self.bundle_name(name, attempt)}.zip")

    def pool(self, name: str) -> str | None:
        return self._public(self.pool_file(name))
