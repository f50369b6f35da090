"""Submissions as they arrive: a function, a lock, or an image by its tag."""

import json
import shutil
from types import SimpleNamespace

import docker
import pytest

from sealrun.manifests.errors import NodeFailed
from sealrun.manifests.inputs.settings import LocalSettings
from sealrun.manifests.io.digests import sha256_file
from sealrun.orchestrator.plan.system import System
from sealrun.runners.staging.delivery import Delivery
from tests.lab import SECRET, Lab, make_items
from tests.marks import slow
from tests.orchestrator.test_building import system_python
from tests.parts.registry import Registry
from tests.parts.wheels import write_wheel

FUNCTION = """
import threading, urllib.request

def decide(state, question, labels):
    assert threading.current_thread() is threading.main_thread()
    urllib.request.urlopen("http://127.0.0.1:9000/").close()
    if "RAISE" in state:
        raise ValueError(state)
    return None if "REFUSE" in state else dict.fromkeys(labels, 1 / len(labels))
"""
SERVICE = """
[[services]]
name = "theirs"
command = ["python3", "-m", "http.server", "9000"]
port = 9000
"""


def function_row(lab, source=FUNCTION, serve="", tables=SERVICE):
    folder = lab.root / "rows" / "toy"
    (folder / "server").mkdir(parents=True, exist_ok=True)
    (folder / "server" / "mine.py").write_text(source)
    serve = f'[serve]\ncode = "server"\nfunction = "mine:decide"\n{serve}'
    (folder / "row.toml").write_text(f'pool = "secret"\n{serve}\n{tables}')
    return folder


def test_a_function_is_checked_by_its_submitter_and_then_measured(lab, tmp_path):
    lab.seal(make_items(cues={2: "RAISE", 5: "REFUSE"}))
    submitter = Lab(tmp_path / "submitter")
    (submitter.root / "pools" / "secret").mkdir()
    shutil.copy(lab.root / "pools/secret/pool.json", submitter.root / "pools/secret")
    folder = function_row(submitter)
    assert submitter.run("smoke", "toy")["status"] == "passed"

    shutil.copytree(folder, lab.root / "rows" / "toy")
    ran = lab.run("measure", "toy")
    assert [ran["items"][key] for key in ("answered", "refused", "failed")] == [10, 1, 1]
    assert {line["usage"] for line in ran.attempt.raw} == {None}
    quoting = [p for p in lab.root.rglob("*") if p.is_file() and SECRET.encode() in p.read_bytes()]
    assert quoting
    assert all(path.is_relative_to(ran.attempt.path / "private") for path in quoting)
    assert SECRET not in ran.text


LOOKS_AROUND = """
import json, os, subprocess, sys, tool

def output(*command):
    return subprocess.check_output(command, text=True).strip()

found = {
    "spawned": output("spawner"),
    "program": output("program"),
    "pth": [os.environ.get("FROM_PTH"), output("/usr/bin/python3", "-c", "import extra; print(1)")],
    "data": open(sys.prefix + "/share/tool.txt").read(),
    "short path": os.path.exists("/env/lib/more/extra.py"),
    "compiled": os.path.exists(tool.__cached__),
    "standard library first": not hasattr(json, "shadowed"),
}
json.dump(found, open("/out/found.json", "w"))

def decide(state, question, labels):
    return dict.fromkeys(labels, 1 / len(labels)), {"input_tokens": len(str(state))}
"""
TOOL = {
    "tool.py": "import multiprocessing as m\n"
    "def main():\n"
    "    child = m.get_context('spawn').Process(target=print, args=['once'])\n"
    "    child.start(); child.join()\n",
    "json.py": "shadowed = True",
    "more/extra.py": "",
    "tool.pth": "more\nimport os; os.environ['FROM_PTH'] = 'ran'\n",
    "tool-1.0.data/scripts/program": "#!/usr/bin/python3\nprint('ran')\n",
    "tool-1.0.data/data/share/tool.txt": "there",
    "tool-1.0.dist-info/entry_points.txt": "[console_scripts]\nspawner = tool:main\n",
}


@pytest.mark.parametrize("in_image", [False, slow(True)])
def test_a_lock_is_installed_as_pip_would(lab, tmp_path, request, in_image):
    wheel = write_wheel(tmp_path / "wheels", "tool", TOOL)
    lab.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheel.parent)}
    lab.env["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    lab.seal()
    serve, environment = "", '[environment]\nlock = "lock"\n'
    if in_image:
        lab.env["DOCKER_HOST"] = request.getfixturevalue("engine").url
        serve = f'image = "{request.getfixturevalue("registry").push_python_image()}"'
        environment += f'python = "{system_python()}"'
    folder = function_row(lab, LOOKS_AROUND, serve, environment)
    (folder / "lock").write_text(f"tool==1.0 --hash=sha256:{sha256_file(wheel)}\n")
    assert json.loads(lab.run("smoke", "toy").attempt.out("found.json")) == {
        "spawned": "once",
        "program": "ran",
        "pth": ["ran", "1"],
        "data": "there",
        "short path": True,
        "compiled": True,
        "standard library first": True,
    }


@pytest.fixture(scope="module")
def registry():
    with Registry() as started:
        yield started


@pytest.mark.parametrize("has_docker", [False, True])
def test_a_tag_stays_what_it_was_when_it_was_pinned(lab, registry, engine, has_docker):
    if has_docker:
        lab.env["DOCKER_HOST"] = engine.url
    first = registry.push_python_image(tag="v1")
    lab.row(serve=f'image = "{registry.host}/python:v1"')
    assert "sealrun pin toy" in lab.run("plan", "toy")["still_needed"][0]
    assert lab.run("pin", "toy")["image"]["resolved"] == first
    moved = registry.push_python_image(tag="v1", env=["MOVED=1"])
    assert lab.run("plan", "toy")["pins"]["image"] == first
    assert lab.run("pin", "toy")["image"]["resolved"] == moved
    lab.row(serve=f'image = "{registry.host}/python:none"')
    assert "another `image`" in lab.run("plan", "toy", expect=2).stderr
    assert "registry" in lab.run("pin", "toy", expect=2).stderr


@pytest.mark.slow
def test_an_image_that_was_built_here_goes_to_the_node_by_its_id(lab, registry, engine, ssh_host):
    ssh_host()
    lab.env["DOCKER_HOST"] = engine.url
    with docker.APIClient(engine.url) as api:
        api.pull(base := registry.push_python_image())
        container = api.create_container(base)
        built = api.commit(container, "built.invalid/here", changes=["ENV BUILT=1"])["Id"]
        api.remove_container(container)
    for name in (built[7:19], "built.invalid/here"):
        lab.row(serve=f'image = "{name}"')
        assert lab.run("pin", "toy")["image"]["resolved"] == built
    ran = lab.run("smoke", "toy")
    receipt = ran.attempt.receipt
    assert (receipt["pins"]["image"], receipt["staging"]["image"]["id"]) == (built, built)
    assert receipt["staging"]["image"]["source"] == "sent by the controller"
    assert (
        System.stored_with(lab.workspace.attempt("toy", 1), lab.workspace, "toy").row.serve.image
        == built
    )


@pytest.mark.slow
def test_names_do_not_depend_on_the_controllers_locale(lab):
    folder = lab.row("toy", "before=open(b'/models/base/caf\\xc3\\xa9')", weights=True)
    for tree in ("weights", "server"):
        (folder / tree / "caf\u00e9").write_text("x")
    in_ascii = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    ran = lab.finish(lab.start("smoke", "toy", env=in_ascii), 0)
    (folder / "MODEL_MANIFEST.json").unlink()
    assert ran.attempt.receipt["pins"] == lab.run("plan", "toy")["pins"]


def test_a_small_disk_is_reported_in_true_sizes(tmp_path):
    (tmp_path / "a").write_bytes(bytes(3000))
    agent = SimpleNamespace(call=lambda _, area, sources, folders: list(sources))
    host = SimpleNamespace(agent=agent, facts=SimpleNamespace(free_bytes=2000))
    with pytest.raises(NodeFailed, match=r"3,000 bytes.*`work_dir` has 2,000 free"):
        Delivery(host, LocalSettings()).folder("code", {"a": tmp_path / "a"})
