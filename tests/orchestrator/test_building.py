"""Authors' own packages, several services in one sandbox, and the mends for failed starts."""

import json
import ssl
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sealrun.manifests.inputs.row import Build
from sealrun.runners.agent.staging.proxy import is_own, is_public
from tests.lab import TOY_SERVER
from tests.marks import slow
from tests.parts.needs import need_program
from tests.parts.wheels import write_wheel

# A build back end of the package's own, so that its install script runs with nothing to fetch.
BACKEND = """
import json, os, socket, urllib.request, zipfile

def outcome(action, *arguments):
    try:
        action(*arguments)
        return "allowed"
    except OSError as error:
        return str(getattr(error, "code", "refused"))

def build_wheel(folder, *_, **__):
    targets = json.load(open("targets.json"))
    found = {
        "environment": dict(os.environ),
        "read": [p for p in targets["read"] if os.path.exists(p)],
        "write": [p for p in targets["write"] if outcome(open, p, "w") == "allowed"],
        "fetch": [outcome(urllib.request.urlopen, url) for url in targets["fetch"]],
        "connect": outcome(socket.create_connection, tuple(targets["connect"]), 2),
    }
    info = "hoppy-1.0.dist-info/"
    with zipfile.ZipFile(f"{folder}/hoppy-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("hoppy.py", open("hoppy.py").read())
        wheel.writestr("hoppy.json", json.dumps(found))
        named = "Metadata-Version: 2.1\\nName: hoppy\\nVersion: 1.0\\nRequires-Dist: helper\\n"
        wheel.writestr(info + "METADATA", named)
        wheel.writestr(info + "WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr(info + "entry_points.txt", "[console_scripts]\\nhoppy-serve = hoppy:main\\n")
        wheel.writestr(info + "RECORD", "")
    return "hoppy-1.0-py3-none-any.whl"
"""
PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
REPORT = "before=import helper, shutil; shutil.copy(__file__[:-2] + 'json', '/out/found.json')"


def system_python():
    ask = ["/usr/bin/python3", "-c", "import sys; print('%d.%d' % sys.version_info[:2])"]
    return subprocess.check_output(ask, text=True).strip()


@pytest.fixture
def index(network, tmp_path):
    """A package index on the test network, with `.publish(version)` for the package `helper`."""
    folder = tmp_path / "index" / "helper"

    def publish(version):
        write_wheel(folder, "helper", {"helper.py": ""}, version)

    handler = partial(SimpleHTTPRequestHandler, directory=folder.parent)
    with ThreadingHTTPServer((network.gateway, 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        server.url, server.publish = f"http://{network.gateway}:{server.server_port}/", publish
        publish("1.0")
        yield server
        server.shutdown()


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", "-C", folder, *identity, *arguments], text=True).strip()


def authors_row(lab, repository, targets, install=None):
    """A package with Hopper's habits: one thread, no health route, and it binds 0.0.0.0."""
    repository.mkdir()
    (repository / "backend.py").write_text(BACKEND)
    (repository / "pyproject.toml").write_text(PYPROJECT)
    (repository / "hoppy.py").write_text(TOY_SERVER.read_text())
    (repository / "targets.json").write_text(json.dumps(targets))
    git(repository, "init", "-q")
    git(repository, "add", ".")
    git(repository, "commit", "-qm", "first")
    git(repository, "tag", "-am", "release", "12b-1.1.1")
    folder = lab.row(weights=True)
    command = ["hoppy-serve", "one_thread", "bind=0.0.0.0", REPORT]
    install = install or [f'pip install "git+file://{repository}@12b-1.1.1"']
    (folder / "row.toml").write_text(
        f'pool = "secret"\n[[weights]]\nname = "base"\npath = "weights"\n'
        f'[build]\npython = "{system_python()}"\ngit = "file://{repository}"\nref = "12b-1.1.1"\n'
        f"install = {json.dumps(install)}\n[serve]\ncommand = {json.dumps(command)}\nport = 8000\n"
    )
    return folder


@pytest.mark.parametrize(("kind", "user"), [("docker", None), slow("bubblewrap", "tester")])
def test_an_authors_package_is_built_behind_the_fence_and_measured(
    lab, ssh_host, index, tmp_path, kind, user
):
    host = ssh_host(settings={"package_index": index.url}, user=user)
    lab.env["CLOUD_API_KEY"] = "controller-secret"
    repository = tmp_path / "hoppy"
    targets = {
        "read": [str(lab.root), "/models", "/var/tmp", "/var/run/docker.sock", "/root"],
        "write": ["/new", "/usr/new", "/build/new", "/etc/passwd", "/env/new"],
        # The mirror, then the node itself twice, then another port of the mirror's machine.
        "fetch": [index.url, f"http://{host.address}:22/", "http://localhost:22/", index.url[:-2]],
        "connect": index.server_address,
    }
    authors_row(lab, repository, targets)
    tagged = git(repository, "rev-parse", "HEAD")
    lab.run("pin", "toy")
    (repository / "hoppy.py").write_text("raise SystemExit('the tag was moved')")
    git(repository, "commit", "-qam", "second")
    git(repository, "tag", "-fam", "moved", "12b-1.1.1")

    ran = lab.run("measure", "toy", "--sandbox", kind)
    receipt, found = ran.attempt.receipt, json.loads(ran.attempt.out("found.json"))
    assert (ran["items"]["answered"], receipt["author_code_ran"]) == (12, True)
    assert (found["read"], found["write"]) == ([], ["/env/new"])
    assert (found["fetch"], found["connect"]) == (["allowed", "403", "403", "403"], "refused")
    assert "controller-secret" not in json.dumps(found)
    build = receipt["build"]
    assert (build["commit"], build["packages"]) == (tagged, ["helper==1.0", "hoppy==1.0"])
    assert (build["network_fenced"], len(build["traffic"]["refused"])) == (True, 3)
    assert "/env" in ran.attempt.check("read-only-files")["detail"]
    assert list((host.disk / "var/tmp").iterdir()) == []


@pytest.mark.slow
def test_the_first_builds_list_becomes_a_pin(lab, ssh_host, index, tmp_path):
    ssh_host(settings={"package_index": index.url})
    nothing = {"read": [], "write": [], "fetch": [], "connect": index.server_address}
    folder = authors_row(lab, tmp_path / "hoppy", nothing, ["pip install ."])
    row = (folder / "row.toml").read_text()
    lab.add_to_row("toy", '[mapping]\nnoul_field = "p_yes"')
    lab.run("smoke", "toy", "--keep", "5m", expect=3)
    assert not (folder / "PACKAGES.txt").exists()
    (folder / "row.toml").write_text(row)
    first = lab.run("retry", "toy", "--why", "it needs no mapping")
    assert (folder / "PACKAGES.txt").read_text() == "helper==1.0\nhoppy==1.0\n"
    assert lab.run("smoke", "toy").attempt.receipt["build"]["reused"]
    index.publish("2.0")
    assert "helper==1.0" in lab.run("reproduce", first["dir"]).attempt.receipt["build"]["packages"]

    (folder / "PACKAGES.txt").write_text("hoppy==1.0\n")
    assert "pins.packages" in lab.run("smoke", "toy", expect=2).stderr
    lab.run("amend", "toy", "--why", "let it move")
    assert "new: helper==2.0" in lab.run("smoke", "toy", expect=3).stderr
    lab.run("audit")


@pytest.mark.slow
def test_an_index_with_a_private_authority_needs_the_setting_that_the_mend_names(lab, tmp_path):
    pem, key = lab.root / "ca.pem", tmp_path / "key.pem"
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=index -addext"
    names = "subjectAltName=DNS:index.test,IP:127.0.0.2"
    openssl = [need_program("openssl"), *make.split(), names, "-out", pem, "-keyout", key]
    subprocess.run(openssl, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem, key)
    write_wheel(tmp_path / "index" / "helper", "helper", {"helper.py": ""})
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "index")
    with ThreadingHTTPServer(("127.0.0.2", 0), handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        lines = ["! grep -r 'PRIVATE KEY' /build/*.pem", "pip install --retries 0 helper"]
        lab.row(tables=f"[build]\ninstall = {json.dumps(lines)}")
        url = f"https://127.0.0.2:{server.server_port}/"
        lab.add_node("local", {"kind": "local", "package_index": url})
        assert "`package_index_ca`" in lab.run("smoke", "toy", expect=4)["mend"]
        lab.configure('package_index_ca = "sealrun.toml"')
        assert "holds no certificate" in lab.run("smoke", "toy", expect=2).stderr
        settings = lab.root / "sealrun.toml"
        settings.write_text(settings.read_text().replace('"sealrun.toml"', '"ca.pem"'))
        pem.write_text(key.read_text() + pem.read_text())
        assert lab.run("smoke", "toy").attempt.receipt["build"]["packages"] == ["helper==1.0"]
        server.shutdown()


def test_a_failed_build_shows_its_log_and_the_mend(lab, tmp_path):
    authors_row(lab, tmp_path / "hoppy", {}, ["echo it began", "touch /usr/lib/new"])
    ran = lab.run("measure", "toy", expect=4)
    assert (ran["reason"], ran["teardown"]) == ("the build failed", "confirmed")
    assert all(words in ran.stderr for words in ("| it began", "writes outside /env and /tmp"))


@pytest.mark.parametrize(
    ("line", "pinned"),
    [
        ('pip install "git+https://a.invalid/b@v1"', 'pip install "file:///src"'),
        (
            "pip install git+https://a.invalid/b.git#subdirectory=c",
            "pip install file:///src#subdirectory=c",
        ),
    ],
)
def test_an_install_line_gets_the_pinned_checkout(line, pinned):
    assert Build(python="3.12", git="https://a.invalid/b", ref="v1", install=[line]).lines(
        "/src"
    ) == [pinned]


def test_the_fence_knows_which_addresses_are_public():
    # Only judged, never connected to.
    closed = "10.0.0.1 172.16.0.1 192.168.0.1 169.254.1.1 127.0.0.1 100.64.0.1 0.0.0.0 224.0.0.1"
    closed += " ::1 fe80::1%eth0 fd00::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1::"
    assert [address for address in closed.split() if is_public(address)] == []
    assert is_public("93.184.216.34")
    assert is_own("127.0.0.1")


def service(name, port, code, ready=None):
    command = json.dumps(["python3", "-c", code])
    route = f'ready = "{ready}"\n' if ready else ""
    return f'[[services]]\nname = "{name}"\ncommand = {command}\nport = {port}\n{route}'


LISTENS = "import http.server as h, time; time.sleep(0.5); "
LISTENS += "h.HTTPServer(('', {0}), h.SimpleHTTPRequestHandler)"


@pytest.mark.parametrize("sandbox", [slow("bubblewrap"), "docker"], indirect=True)
def test_services_start_in_order_and_each_is_watched(lab, sandbox):
    needs = "import socket; socket.create_connection(('127.0.0.1', {0})).close(); "
    first = service("first", 9001, f"{LISTENS.format(9001)}.serve_forever()", ready="/")
    second = service("second", 9002, f"{needs.format(9001)}{LISTENS.format(9002)}.serve_forever()")
    lab.row("toy", f"before={needs.format(9002)}", tables=first + second)
    receipt = lab.run("smoke", "toy").attempt.receipt
    assert [s["name"] for s in receipt["launch"]["services"]] == ["first", "second", "serve"]
    assert receipt["pins"]["first_party"]

    quits = service("quitter", 9001, f"{LISTENS.format(9001)}.handle_request()")
    lab.row("other", "before=time.sleep(600)", tables=quits)
    assert "'quitter' exited" in lab.run("smoke", "other", expect=4).stderr


@pytest.mark.parametrize(
    ("start", "hint"),
    [
        ("open('/models/cache', 'w')", "writes to a read-only path"),
        slow("import urllib.request as u; u.urlopen('http://hub.invalid')", "download at start-up"),
        slow("b'x' * 2**30", "ran out of memory"),
    ],
)
def test_common_failures_at_start_up_come_with_their_mend(lab, ssh_host, start, hint):
    ssh_host()
    lab.row("toy", f"before={start}", tables='[limits]\nmemory = "100M"', weights=True)
    for kind in ("docker", "bubblewrap"):
        assert hint in lab.run("smoke", "toy", "--sandbox", kind, expect=4)["mend"]
