"""What still holds when a submission is pinned and measured, in whichever clone."""

import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sealrun.manifests.errors import BadInput
from sealrun.runners.staging import addresses, git, registry
from tests.orchestrator.intake.conftest import SERVE, Desk
from tests.parts.hosted import KEY, hosted_api
from tests.parts.mirror import HubMirror
from tests.parts.needs import need_program
from tests.parts.registry import Registry

BY = ("--by", "author-1")
TOKEN = "zq-operators-token"


@pytest.fixture
def all_is_public(monkeypatch):
    """So that a server on loopback can stand for one on the internet."""
    monkeypatch.setattr(addresses, "is_public", lambda _: True)


class Files(SimpleHTTPRequestHandler):
    """Notes each request. Below /private it wants a login, and /v2 leads to `server.elsewhere`."""

    def do_GET(self):
        self.server.heard.append(f"{self.path} {self.headers}")
        if self.path.startswith("/v2"):
            self.send_response(307)
            self.send_header("Location", self.server.elsewhere)
        elif self.path.startswith("/private") and not self.headers["Authorization"]:
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
        else:
            return super().do_GET()
        self.send_header("Content-Length", "0")
        return self.end_headers()

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=folder)) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        server.heard = []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_git_gets_none_of_the_operators_logins(desk, tmp_path, monkeypatch, all_is_public):
    def run(*words):
        me = ("-c", "user.name=author-1", "-c", "user.email=a@example.org")
        subprocess.run([need_program("git"), *me, *words], cwd=tmp_path, check=True)

    run("init", "-q", "source")
    run("-C", "source", "commit", "-q", "--allow-empty", "-m", "First")
    run("-C", "source", "tag", "v1")
    for name in ("public", "private"):
        run("clone", "-q", "--bare", "source", name)
        run("-C", name, "update-server-info")
    with hosted_api(tmp_path / "tls") as api:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(api.certificate, api.certificate.with_suffix(".key"))
    (tmp_path / ".netrc").write_text(f"default login operator password {TOKEN}\n")
    (tmp_path / ".gitconfig").write_text(f"[http]\nextraHeader = X-Home: {TOKEN}\n")
    run("init", "-q", desk.root)
    run("-C", desk.root, "config", "http.extraHeader", f"X-Checkout: {TOKEN}")
    monkeypatch.chdir(desk.root)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_SSL_CAINFO", str(api.certificate))
    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", f"'http.extraHeader=X-Variable: {TOKEN}'")
    with serving(tmp_path, tls) as server:
        url = f"https://127.0.0.1:{server.server_port}"
        for name in ("public", "private"):
            build = f'[build]\ninstall = ["true"]\ngit = "{url}/{name}"\nref = "v1"'
            desk.run("accept", folder := desk.submit(SERVE + build, name))
        commit = desk.run("pin", "public")["package"]["commit"]
        git.archive(f"{url}/public", commit, tmp_path / "source.tar", anonymous=True)
        assert "cannot be fetched" in desk.run("pin", "private", expect=2).text
        server.elsewhere = f"{url}/public/info/refs?service=git-upload-pack"
        with pytest.raises(BadInput, match="cannot be fetched"):
            git.resolve(f"{url}/v2", "v1", anonymous=True)
        assert not [one for one in server.heard if TOKEN in one or "Authorization" in one]
        desk.run("accept", folder, "--grant", "credentials")
        assert desk.run("pin", "private")["package"]["commit"] == commit
        assert TOKEN in server.heard[-1]
        assert git.resolve(f"{url}/v2", "v1") == commit


@pytest.mark.parametrize(
    ("text", "command"),
    [
        (f'{SERVE}[build]\ninstall = ["true"]\ngit = "https://a.example.org"\nref = "v1"', "pin"),
        (f'{SERVE}image = "a.example.org/image:1"', "pin"),
        ('[api]\nurl = "https://a.example.org"', "smoke"),
    ],
)
def test_a_public_name_that_leads_to_the_controller(desk, offline, monkeypatch, text, command):
    desk.run("accept", desk.submit(text), "--pool", "demo")
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: [(0, 0, 0, "", ("127.0.0.1", 0))])
    assert "controller's own machine" in desk.run(command, "mine", expect=2).text
    with pytest.raises(BadInput, match="controller's own machine"):
        git.prefetch("https://a.example.org", "a" * 40, anonymous=True)


def test_a_public_registry_cannot_point_at_the_controller(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_leads_to_public", "localhost".__eq__)
    with serving(tmp_path) as theirs, serving(tmp_path) as ours:
        theirs.elsewhere = f"http://127.0.0.1:{ours.server_port}/"
        with pytest.raises(ValueError, match="private address"):
            registry.digest_of(f"localhost:{theirs.server_port}/image", "1")
    assert (len(theirs.heard), ours.heard) == (1, [])


@pytest.mark.slow
def test_an_image_must_be_open_to_anybody(desk, all_is_public, monkeypatch):
    monkeypatch.setattr("sealrun.runners.staging.images.connect", lambda *_: pytest.fail("Docker"))
    with Registry() as served:
        name, digest = (pinned := served.push_python_image(tag="1")).split("@")
        images = {
            "a": f"{name}:1",
            "b": pinned,
            "c": f"{name}:2",
            "d": f"{name}@{digest[:-8]}{'0' * 8}",
        }
        for row, image in images.items():
            desk.run("accept", desk.submit(f'{SERVE}image = "{image}"', row))
        assert desk.run("pin", "a")["image"]["resolved"] == pinned
        desk.run("pin", "b")
        for row in "cd":
            assert "--grant credentials" in desk.run("pin", row, expect=2).text


@pytest.mark.slow
def test_the_operators_token_opens_no_repository_for_a_stranger(desk, tmp_path):
    def pin(name, expect):
        """As a process, because the Hub's client reads its settings on import."""
        return desk.finish(desk.start("pin", name), expect).text

    files = {"README.md": b"A model.", "config.json": b'{"a": "longer than the card"}'}
    with HubMirror() as hub:
        desk.env |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "hub"), "HF_TOKEN": TOKEN}
        hub.add("org/public", "a" * 40, files)
        hub.add("org/gated", "b" * 40, files, token=TOKEN, gated=True)
        hub.add("org/private", "c" * 40, files, token=TOKEN)
        for name in ("public", "gated", "missing", "private"):
            folder = desk.submit(f'{SERVE}[[weights]]\nname = "w"\nrepo = "org/{name}"', name)
            desk.run("accept", folder)
        said = {pin(name, 2).replace(name, "NAME", 2) for name in ("gated", "missing", "private")}
        assert all("does not exist, or is private or gated" in text for text in said)
        assert not list(tmp_path.glob("hub/**/config.json"))
        pin("public", 0)
        desk.run("accept", folder, "--grant", "credentials")
        pin("private", 0)
        desk.configure('[intake]\nrepos = ["org/g*"]')
        pin("gated", 0)


def test_weights_on_the_hub_must_fit_the_limit(desk, offline, monkeypatch):
    monkeypatch.setattr("sealrun.runners.staging.hub.public_size", lambda _: 300 * 10**9)
    weights = "".join(f'[[weights]]\nname = "{name}"\nrepo = "org/{name}"\n' for name in "ab")
    desk.run("accept", desk.submit(SERVE + weights))
    assert "take 600 GB, and the limit is 500" in desk.run("pin", "mine", expect=2).text


@pytest.mark.slow
def test_a_mended_submission_is_taken_up_and_then_stays(lab):
    def campaign(expect):
        return lab.run("campaign", "mine", "--pool", "secret", expect=expect)["rows"][0]["status"]

    lab.seal()
    lab.configure("[intake]\nper_author = 1")
    desk = Desk(lab.root, init=False)
    desk.run("accept", desk.submit(SERVE.replace('.py"]', '.py", "sum=2"]')), *BY)
    assert campaign(3) == "refused"
    assert desk.run("accept", desk.submit(), *BY)["outcome"] == "replaced"
    assert campaign(0) == "complete"
    (amendment,) = lab.root.glob("registrations/mine/secret/AMENDMENT-*.md")
    assert "accepted again before the row was sent any item" in amendment.read_text()

    folder = desk.submit(f'title = "Better"\n{SERVE}')
    assert "submit it under a new name" in desk.refused(folder, *BY).text
    assert "too late" in desk.refused(desk.submit(), "--grant", "credentials").text
    shutil.rmtree(lab.root / "rows" / "mine")
    assert desk.asks(folder, *BY) == ["name"]
    assert desk.asks(desk.submit(name="next"), *BY) == ["per_author"]


@pytest.mark.slow
def test_a_hosted_one_is_measured_after_one_grant(desk, tmp_path):
    desk.env |= {"OURS": KEY}
    with hosted_api(tmp_path / "api") as api:
        text = f'[api]\nurl = "{api.url}"\ncertificate = "ca.pem"\nkey_env = "THEIRS"'
        folder = desk.submit(text, files={"ca.pem": api.certificate.read_text()})
        grants = ["api.url", "api.certificate", "api.key_env=OURS", "waivers.untrusted_host=Ours."]
        desk.run("accept", folder, *(f"--grant={grant}" for grant in grants))
        assert desk.run("measure", "mine")["status"] == "complete"
