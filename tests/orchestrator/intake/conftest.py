import shutil
import socket

import pytest

from tests.lab import TOY_SERVER, Lab

SERVE = '[serve]\ncode = "server"\ncommand = ["python3", "/code/server.py"]\nport = 8000\n'
HOSTED = '[api]\nurl = "https://api.example.org"\n'


class Desk(Lab):
    """A workspace that takes submissions, and measures nothing."""

    def submit(self, text=SERVE, name="mine", files=None):
        folder = self.root / "submissions" / name
        shutil.rmtree(folder, ignore_errors=True)
        (folder / "server").mkdir(parents=True)
        shutil.copy(TOY_SERVER, folder / "server" / "server.py")
        for path, content in ({"row.toml": text} | (files or {})).items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(content)
        return folder

    def files(self):
        paths = self.root.rglob("*")
        return {
            path: path.is_file() and not path.is_symlink() and path.read_bytes() for path in paths
        }

    def refused(self, folder, *options):
        """The refusal, which must have changed nothing."""
        before = self.files()
        ran = self.run("accept", folder, *options, expect=2)
        assert self.files() == before
        return ran

    def asks(self, folder, *options):
        return [ask["key"] for ask in self.refused(folder, *options)["asks"]]


@pytest.fixture(scope="session")
def sealed(tmp_path_factory):
    made = Desk(tmp_path_factory.mktemp("sealed") / "workspace")
    made.seal()
    return made.root


@pytest.fixture
def desk(sealed, tmp_path):
    return Desk(shutil.copytree(sealed, tmp_path / "workspace"), init=False)


@pytest.fixture
def offline(monkeypatch):
    for owner, name in ((socket, "getaddrinfo"), (socket.socket, "connect")):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("it used the network"))
