"""`new --package`, on real wheels and a real repository that hold code which must never run."""

import io
import json
import os
import subprocess
import tarfile
import tomllib
from pathlib import Path

import pytest

from sealrun._api.rows import new_from_package
from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.locks import Lock
from sealrun.orchestrator.rows import read_row
from sealrun.runners.staging import hub, indexes
from tests.lab import Lab
from tests.marks import slow
from tests.parts import toy_server
from tests.parts.needs import need_program
from tests.parts.wheels import write_wheel

METADATA = """\
Author-email: Author One <one@example.org>
License-Expression: MIT
Project-URL: Source, https://example.org/theirs
Project-URL: Plain, http://example.org
Provides-Extra: serve
Requires-Dist: frame; extra == "serve"
Provides-Extra: dev
Requires-Dist: helper<2; extra == "dev"
"""
FILES = {
    "theirs/__init__.py": "raise SystemExit('It ran.')\n",
    "theirs/cli.py": "from . import app\ndef main(): parser.add_argument('--port', default=9123)\n",
    "theirs/app.py": "import os, httpx, helper, frame, odd\n"
    "try: import torch\nexcept ImportError: pass\n"
    "ROUTE, DEFAULT_MODEL = '/v1/chat/completions', None\nMODEL = 'org/tuned'\n",
    "theirs/training.py": "import peft\n",
}
SCRIPTS = "[console_scripts]\ntheirs-serve = theirs.cli:main\n"


def wheel(folder, version, files=FILES, metadata=METADATA):
    scripts = {f"theirs-{version}.dist-info/entry_points.txt": SCRIPTS}
    write_wheel(folder, "theirs", files | scripts, version, metadata=metadata)


@pytest.fixture
def new(tmp_path, monkeypatch):
    """Gives the row and the warnings, as an author without a workspace gets them."""
    for version in ("1.0", "1.1", "2.0rc1"):
        wheel(tmp_path / "index", version)
    for name, version in (("httpx", "1"), ("frame", "1"), ("helper", "1"), ("helper", "2")):
        write_wheel(tmp_path / "index", name, {}, version)
    settings = {"no-index": "1", "find-links": str(tmp_path / "index")}
    monkeypatch.setattr(indexes, "pip_settings", lambda _: settings)
    monkeypatch.chdir(tmp_path)

    def made(serve="theirs-serve", package="theirs", workspace=None, **options):
        found = new_from_package(
            "mine", workspace=workspace, out=None, package=package, serve=serve, **options
        )
        return read_row(Path(found["path"])), "\n".join(found["warnings"])

    return made


def locked(folder="mine"):
    return [str(one.requirement) for one in Lock.load(Path(folder, "requirements.lock")).packages]


def test_a_name_and_a_command_are_enough(new):
    row, warnings = new()
    assert (row.title, row.author, row.licence) == ("theirs 1.1", "Author One", "MIT")
    assert row.links == {"source": "https://example.org/theirs"}
    assert (row.protocol, row.server.command, row.port) == ("chat", ["theirs-serve"], 9123)
    assert locked() == ["frame==1", "helper==1", "httpx==1", "theirs==1.1"]
    assert "needs helper<2, httpx" in warnings and "imports odd." in warnings
    assert "may load org/tuned" in warnings
    with pytest.raises(BadInput, match="already"):
        new()


@pytest.mark.parametrize(
    ("serve", "command", "port", "env"),
    [
        (
            "A='b c' theirs-serve \\\n  --port=8100",
            ["theirs-serve", "--port=8100"],
            8100,
            {"A": "b c"},
        ),
        (
            "uv run python -m x -b 0.0.0.0:8101",
            ["python", "-m", "x", "-b", "0.0.0.0:8101"],
            8101,
            {},
        ),
        ("A='b c' B=$A x -p 8103 >&2", ["sh", "-c", "B=$A x -p 8103 >&2"], 8103, {"A": "b c"}),
        ("A=b && x -p 8104", ["sh", "-c", "A=b && x -p 8104"], 8104, {}),
        ("MY_PORT=8102 x '$a'", ["x", "$a"], 8102, {"MY_PORT": "8102"}),
        (
            "cd /tmp && x --port $PORT",
            ["sh", "-c", "cd /tmp && x --port $PORT"],
            8000,
            {"PORT": "8000"},
        ),
    ],
)
def test_the_command_is_read_as_a_shell_would(new, serve, command, port, env):
    row, _ = new(serve, "theirs==1.0")
    assert (row.server.command, row.port, row.server.env) == (command, port, env)
    assert "theirs==1.0" in locked()


def test_a_key_before_a_shells_line_is_refused_as_any_variable_is(new):
    with pytest.raises(BadInput, match="OPENAI_API_KEY"):
        new("OPENAI_API_KEY=sk-abcdef theirs-serve > /tmp/log")


def test_an_import_that_the_lock_has_under_another_spelling_gets_no_warning(new, tmp_path):
    files = {"theirs/cli.py": "import jsonlogger\nport: int = Field(default=8200)\n"}
    wheel(tmp_path / "index", "1.2", files, "Requires-Dist: json-logger\n")
    write_wheel(tmp_path / "index", "json_logger", {}, "1")
    row, warnings = new(protocol="chat")
    assert (row.port, warnings) == (8200, "")


def test_weights_are_found_where_the_command_or_a_variable_names_them(new, monkeypatch):
    monkeypatch.setattr(hub, "listing", lambda source: ("c" * 40, []))
    Path("runs/best").mkdir(parents=True)
    serve = "theirs-serve --model org/base --log runs/best.log"
    row, _ = new(serve, env=["ADAPTER_PATH=./runs/best"], gpu_memory=24)
    base, adapter = row.weights
    assert (base.repo, base.revision, base.hub_cache) == ("org/base", "c" * 40, True)
    assert (adapter.path, row.server.env) == ("../runs/best", {"ADAPTER_PATH": "/models/weights-2"})
    assert (row.server.command, row.model) == (serve.split(), "org/base")
    assert row.hardware.needs.gpus == 1


@pytest.mark.parametrize("by_file", [False, True])
def test_the_pool_says_which_protocol(new, tmp_path, by_file):
    root = Lab(tmp_path / "w").root
    options = (
        {"pool": f"{root}/pools/demo/pool.json"} if by_file else {"pool": "demo", "workspace": root}
    )
    row, _ = new(**options)
    assert (row.protocol, row.pool) == ("systemone", None if by_file else "demo")
    assert (root / "rows/mine").exists() is not by_file


def test_a_newer_python_is_asked_for(new, tmp_path):
    wheel(tmp_path / "index", "1.2", metadata="Requires-Python: >=3.15\n", files={})
    row, _ = new(port=8000)
    assert (row.environment.python, row.image) == ("3.15", "python:3.15")


def test_a_package_without_a_wheel_is_built_on_the_node(new, tmp_path):
    files = {"PKG-INFO": "Metadata-Version: 2.1\nName: bare\nVersion: 3\n", "setup.py": "1/0"}
    with tarfile.open(tmp_path / "index/bare-3.tar.gz", "w:gz") as tar:
        for name, text in files.items():
            (entry := tarfile.TarInfo(f"bare-3/{name}")).size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
    row, _ = new("bare --port 8000", "bare", also=["httpx"])
    assert row.build.install == ["pip install bare==3 httpx"]


@pytest.mark.parametrize("spec", ["git+{}@v1", "{}", "theirs[dev] @ git+{}@v1"])
def test_a_repository_is_pinned_by_commit(new, tmp_path, spec):
    project = (
        '[project]\nname = "theirs"\nversion = "4"\nauthors = [{name = "A \\"1\\"\\n[x]"}]\n'
        'license = {text = "MIT"}\nscripts = {theirs-serve = "theirs.cli:main"}\n'
    )
    for name, text in (
        {f"src/{n}": t for n, t in FILES.items()} | {"pyproject.toml": project}
    ).items():
        (path := tmp_path / "repo" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    git = "git -c user.name=author-1 -c user.email=a@example.org"
    steps = f"git init -q; git add .; {git} commit -qm A; git tag v1; git rev-parse HEAD"
    commit = subprocess.check_output(steps, shell=True, cwd="repo", text=True).strip()
    row, _ = new(package=spec.format((tmp_path / "repo").as_uri()))
    assert (row.build.ref, row.port, row.author) == (commit, 9123, 'A "1"\n[x]')
    name = "theirs[dev]" if "[" in spec else "theirs"
    assert row.build.lines("/src") == [f"pip install '{name} @ file:///src' httpx"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"package": "nobodys"}, "no package index has nobodys"),
        ({"package": "theirs>5"}, "no package index has theirs>5"),
        ({"package": "-r x"}, "names no package"),
        ({"package": "https://me:pw@example.org/a"}, "leave the login out"),
        ({"also": ["helper>3"]}, "no versions of the packages fit"),
        ({"serve": "x"}, "which port"),
        ({"serve": "x 'y"}, "no closing quotation"),
        ({"serve": "x --port 8001", "port": 8002}, "the command says 8001"),
        ({"serve": "x --port 80"}, "1024"),
        ({"env": ["A"]}, "has no value"),
        ({"env": ["HF_TOKEN=x"]}, "credential"),
        ({"weights": ["nowhere"]}, "neither a folder nor"),
        ({"protocol": "grpc"}, "protocol"),
        ({"pool": "none.json"}, "none.json"),
    ],
)
def test_a_slip_is_explained_and_leaves_nothing(new, options, words):
    with pytest.raises(BadInput, match=words):
        new(**options)
    assert not Path("mine").exists()


@slow
def test_the_row_passes_smoke_as_it_was_written(tmp_path, monkeypatch):
    need_program("bwrap")
    files = {"theirs/__init__.py": "", "theirs/cli.py": Path(toy_server.__file__).read_text()}
    wheel(tmp_path / "index", "1.0", files, "")
    for name, value in {"NO_INDEX": "1", "FIND_LINKS": tmp_path / "index"}.items():
        monkeypatch.setenv(f"PIP_{name}", os.fspath(value))
    lab = Lab(tmp_path / "w")
    try:
        serve = "python -m theirs.cli"
        made = lab.run(
            "new", "mine", "--package=theirs", "--serve", serve, "--port=8000", "--pool=demo"
        )
        assert tomllib.loads(Path(made["path"]).read_text())["title"] == "theirs 1.0"
        ran = lab.run("smoke", "mine", "--sandbox=bubblewrap")
        assert "theirs==1.0" in json.dumps(
            lab.run("report", ran.attempt.path)["claims"]["packages"]
        )
    finally:
        lab.clean_up()
