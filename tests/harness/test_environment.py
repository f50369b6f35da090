"""Locks and installs, with small packages in place of the harnesses, from an index on loopback."""

import io
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from sealrun.manifests import sandboxed_python as sandboxing
from sealrun.manifests.errors import BadInput, NotFetched
from sealrun.manifests.inputs.locks import Lock
from sealrun.manifests.io.digests import sha256_file
from sealrun.manifests.progress import WaitingFor, Warned, listening
from sealrun.manifests.sandboxed_python import sandboxed_python
from sealrun.runners.staging import indexes
from sealrun.runners.staging.wheels import Platform, fetch_wheels
from sealrun.tasks.harness import environment
from sealrun.tasks.harness.environment import installing, locking
from sealrun.tasks.harness.environment.pins import TESTED, parse
from sealrun.tasks.harness.environment.requirements import Wanted
from tests.harness.parts import packages
from tests.harness.scripted import QUESTIONS, TASKS_PY, jsonl, use_script, write
from tests.marks import slow
from tests.parts.needs import lacking, need_program, need_root
from tests.parts.wheels import package_index, write_wheel

DIGEST = "0" * 64


def line(path):
    name, version = re.match(r"(\w+)-([\d.]+\d)", path.name).groups()
    return f"{name}=={version} --hash=sha256:{sha256_file(path)}\n"


def versions(lock):
    return {pin.name: pin.version for pin in parse(lock)}


@pytest.fixture
def folder(tmp_path):
    (made := tmp_path / "task").mkdir()
    return made


def locked(folder, text):
    (folder / "requirements.txt").write_bytes(text.encode())
    return environment.lock("inspect", folder)


@pytest.fixture
def index(tmp_path, monkeypatch):
    """Of each package 2.0 is the tested version, and 3.0 came later."""
    wheels, tested = tmp_path / "wheels", tmp_path / "tested"
    made = {
        (name, version): write_wheel(wheels, name, {f"{name}/__init__.py": "A = 1\n"}, version)
        for name in ("inspect_ai", "openai", "tool")
        for version in ("1.0", "2.0", "3.0")
    }
    tested.mkdir()
    lock = line(made["inspect_ai", "2.0"]) + line(made["openai", "2.0"])
    (tested / "inspect.lock").write_text(lock)
    monkeypatch.setattr(locking, "TESTED", tested)
    with package_index(wheels, "127.0.0.1") as served:
        for name, value in (served.variables | {"PIP_FIND_LINKS": "", "PIP_RETRIES": "0"}).items():
            monkeypatch.setenv(name, value)
        served.wheels, served.lock, served.made = wheels, lock, made
        yield served


@pytest.fixture
def quick_settings(monkeypatch):
    """Starting pip takes most of a test's time."""

    def settings(_):
        named = {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
        return {name[4:].lower().replace("_", "-"): value for name, value in named.items() if value}

    monkeypatch.setattr(indexes, "pip_settings", settings)


class TestReading:
    def test_a_list_is_read_as_users_write_it(self, folder):
        (folder / "more").mkdir()
        (folder / "more/a.txt").write_text("-c b.txt\n-r ../requirements.txt\nthird\n")
        (folder / "more/b.txt").write_text("limited<2\n")
        (folder / "pyproject.toml").write_text(
            "[project]\ndependencies = ['own']\noptional-dependencies = {x = ['more'], y = ['no']}"
        )
        (folder / "requirements.txt").write_text(
            "# Ours\r\n\r\nFirst_One[a] >= 1  # why\r\n--require-hashes\r\n"
            f"second==1 ; os_name == 'posix' \\\r\n  --hash=sha256:{DIGEST}\r\n"
            "--requirement=more/a.txt\r\n-e .[x]",
            encoding="utf-8-sig",
        )
        wanted = Wanted(folder)
        assert [str(one) for one, _ in wanted.requirements] == [
            "first-one[a]>=1",
            'second==1; os_name == "posix"',
            "third",
            "own",
            "more",
        ]
        assert [str(one) for one, _ in wanted.constraints] == ["limited<2"]
        assert [found[1:] for found in wanted.hashes] == [({DIGEST}, f"{wanted.file}, line 5")]

    @pytest.mark.parametrize(
        ("text", "cause"),
        [
            ("git+https://example.org/a.git", "an address or a path"),
            ("a @ git+ssh://git@example.org/a.git", "an address or a path"),
            ("-e git+https://example.org/a.git#egg=a", "an address or a path"),
            ("-e ../other", "an address or a path"),
            ("a-1.0-py3-none-any.whl", "an address or a path"),
            ("./vendor/a.tar.gz", "an address or a path"),
            ("..", "an address or a path"),
            ("-e .", "no pyproject.toml"),
            ("-r lost.txt", "not there"),
            ("--index-url https://me:secret@example.org/simple", "not set to use"),
            ("-f wheels", "not set to use"),
            ("--no-binary :all:", "not supported"),
            ("numpy=1.26", "no requirement"),
            ("pip install numpy", "no requirement"),
        ],
    )
    def test_a_line_that_cannot_be_pinned_is_named(self, folder, quick_settings, text, cause):
        with pytest.raises(BadInput, match=cause) as refused:
            locked(folder, f"openai\n{text}\n")
        assert refused.value.place == f"{folder}/requirements.txt, line 2"
        assert refused.value.mend
        assert "secret" not in f"{refused.value} {refused.value.mend}"

    def test_an_index_that_pip_uses_anyway_may_be_named(self, folder, index, quick_settings):
        assert locked(folder, f"-i {index.url}/\n") == index.lock

    def test_a_project_file_counts_only_without_a_list(self, folder):
        (folder / "pyproject.toml").write_text("[project]\ndependencies = ['own>1']")
        assert [str(one) for one, _ in Wanted(folder).all] == ["own>1"]
        (folder / "requirements.txt").touch()
        assert Wanted(folder).all == []

    @pytest.mark.parametrize(
        "text",
        [
            "[project",
            "project = 1",
            "[project]\ndependencies = 'abc'",
            "[project]\ndynamic = ['dependencies']",
            "[tool.poetry.dependencies]\na = '^1'",
            "[project]\ndependencies = ['A']\n[tool.uv.sources]\na = {path = '../a'}",
        ],
    )
    def test_a_project_file_that_does_not_say_is_refused(self, folder, text):
        (folder / "pyproject.toml").write_text(text)
        with pytest.raises(BadInput, match=r"pyproject\.toml: its dependencies cannot be taken"):
            Wanted(folder)


@pytest.mark.usefixtures("quick_settings")
class TestLocking:
    @pytest.mark.parametrize(
        ("harness", "also", "text"),
        [
            ("inspect", (), ""),
            ("inspect", (), "Inspect_AI>=0.3\nopenai\nnumpy"),
            ("lm-eval", (), "lm_eval[api]"),
            ("lm-eval", ("transformers",), "lm-eval==0.4.13"),
        ],
    )
    def test_the_tested_versions_need_no_index(self, folder, monkeypatch, harness, also, text):
        monkeypatch.setattr(locking, "Resolver", None)
        (folder / "requirements.txt").write_text(text)
        lock = environment.lock(harness, folder, also)
        tested = {"inspect": ("inspect-ai", "0.3.299"), "lm-eval": ("lm-eval", "0.4.13")}
        assert tested[harness] in versions(lock).items()
        assert versions(lock).keys() >= set(also)
        assert "/" not in lock

    @pytest.mark.parametrize(
        ("text", "chosen"),
        [
            ("tool", {"inspect-ai": "2.0", "openai": "2.0", "tool": "3.0"}),
            ("inspect-ai>=1\ntool<3", {"inspect-ai": "2.0", "openai": "2.0", "tool": "2.0"}),
            ("inspect_ai==1.0", {"inspect-ai": "1.0", "openai": "2.0"}),
            ("inspect-ai>2\nopenai<2", {"inspect-ai": "3.0", "openai": "1.0"}),
        ],
    )
    def test_the_tested_versions_stay_where_they_fit(self, folder, index, text, chosen):
        assert versions(locked(folder, text)) == chosen

    def test_every_machine_s_file_is_pinned(self, folder, index, tmp_path, monkeypatch):
        tags = "py3-none-any", "cp313-cp313-manylinux2014_aarch64"
        wheels = [write_wheel(index.wheels, "fast", {}, tag=tag) for tag in tags]
        hashes = sorted(map(sha256_file, wheels))
        shutil.copytree(index.wheels, part := tmp_path / "part", ignore=lambda *_: [wheels[1].name])
        with package_index(part, "127.0.0.1") as extra:
            monkeypatch.setenv("PIP_EXTRA_INDEX_URL", extra.url)
            assert list(parse(locked(folder, "fast"))[0].hashes) == hashes
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "")
        given = locked(folder, f"fast==1.0 --hash=sha256:{hashes[0]}")
        assert list(parse(given)[0].hashes) == hashes[:1]

    @pytest.mark.parametrize(
        ("text", "cause"),
        [
            ("absent", "no versions of the packages fit.*absent"),
            ("tool==9", "no versions of the packages fit.*tool==9"),
            ("openai<2", "no versions of the packages fit.*openai<2"),
            (f"tool==1.0 --hash=sha256:{DIGEST}", "no file of tool 1.0"),
        ],
    )
    def test_what_cannot_be_had_is_named(self, folder, index, text, cause):
        with pytest.raises(BadInput, match=f"requirements.txt, line 2: {cause}"):
            locked(folder, f"openai>1\n{text}")

    def test_a_package_may_need_this_very_python(self, folder, index):
        index.python = f">={platform.python_version()}"
        assert versions(locked(folder, "tool"))["tool"] == "3.0"

    def test_a_refusing_index_is_not_the_list_s_fault(self, folder, index):
        index.refuses = lambda *_: True
        with pytest.raises(NotFetched, match="no package index gave inspect-ai"):
            locked(folder, "tool")


@pytest.mark.usefixtures("quick_settings")
class TestInstalling:
    def test_many_callers_make_one_install_and_later_ones_need_no_index(self, index):
        assert not environment.is_installed(index.lock)
        with ThreadPoolExecutor() as workers:
            [folder] = set(workers.map(environment.installed, [index.lock] * 4))
        assert list(folder.glob("openai/__pycache__/__init__.*.pyc"))
        first = len(index.downloads())
        index.refuses = lambda *_: True
        assert environment.installed(index.lock) == folder
        index.refuses = lambda *_: False
        shutil.rmtree(folder.parent)
        environment.installed(index.lock)
        assert len(index.downloads()) == 2 * first

    def test_a_changed_missing_or_extra_file_is_mended(self, index):
        folder = environment.installed(index.lock)
        module = folder / "openai/__init__.py"

        def whole():
            return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}

        def edit_and_keep_size_and_time():
            before = module.stat()
            module.write_text("A = 2\n")
            os.utime(module, ns=(before.st_atime_ns, before.st_mtime_ns))

        pinned = whole()
        for change in (edit_and_keep_size_and_time, module.unlink, (folder / "a.pth").touch):
            change()
            assert not environment.is_installed(index.lock)
            with listening((events := []).append):
                environment.installed(index.lock)
            assert whole() == pinned
            assert Warned in map(type, events)
            assert "to be installed" in events[0].what
            assert events[-1] == WaitingFor("")

    def test_a_copy_of_the_cache_needs_no_index(self, index, tmp_path, monkeypatch):
        environment.installed(index.lock)
        shutil.copytree(os.environ["XDG_CACHE_HOME"], tmp_path / "copy", copy_function=shutil.copy)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "copy"))
        assert environment.is_installed(index.lock)

    @pytest.mark.parametrize("step", ["_compile", "write_file"])
    def test_a_killed_install_is_not_taken_as_whole(self, index, step):
        script = f"""import os, sys, {installing.__name__} as module
module.{step} = lambda *_: os._exit(9)
module.installed(sys.argv[1])"""
        assert subprocess.run([sys.executable, "-c", script, index.lock]).returncode == 9
        assert not environment.is_installed(index.lock)
        home = environment.installed(index.lock).parent
        assert sorted(os.listdir(home)) == ["packages", "stamp"]

    def test_another_file_than_the_pinned_one_is_refused(self, index, monkeypatch):
        monkeypatch.setenv("UV_NO_VERIFY_HASHES", "1")
        write_wheel(index.wheels, "openai", {"openai/__init__.py": "A = 2\n"}, "2.0")
        with pytest.raises(NotFetched, match="not the one that is pinned"):
            environment.installed(index.lock)
        assert not environment.is_installed(index.lock)

    def test_no_package_s_code_runs_here(self, index, tmp_path):
        code = f"import os; os.mkdir({str(tmp_path / 'ran')!r})\n"
        names = "a.pth", "sitecustomize.py", "compileall.py", "py_compile.py", "struct.py"
        wheel = write_wheel(index.wheels, "eager", dict.fromkeys(names, code))
        absent = f"absent==1 ; sys_platform == 'win32' --hash=sha256:{DIGEST}\n"
        assert (environment.installed(line(wheel) + absent) / "a.pth").exists()
        assert not (tmp_path / "ran").exists()

    @pytest.mark.parametrize(
        "text",
        [
            "--index-url http://127.0.0.1:1/simple",
            "-r other.txt",
            "-e .",
            f"a @ http://127.0.0.1:1/a.tar.gz --hash=sha256:{DIGEST}",
            f"./a.tar.gz --hash=sha256:{DIGEST}",
            f"a===../a.tar.gz --hash=sha256:{DIGEST}",
            f"a>=1 --hash=sha256:{DIGEST}",
            f"a==1 --hash=sha256:{DIGEST} --no-binary=a",
            "a==1",
        ],
    )
    def test_a_lock_holds_only_pins(self, index, text):
        with pytest.raises(BadInput, match="line 3"):
            environment.installed(index.lock + text)
        assert not index.requests

    def test_an_index_that_does_not_answer_is_said(self, index, monkeypatch):
        monkeypatch.setenv("PIP_INDEX_URL", "http://me:secret@127.0.0.1:1/simple")
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "")
        with pytest.raises(NotFetched, match="could not be fetched") as refused:
            environment.installed(index.lock)
        assert "PIP_INDEX_URL" in refused.value.mend
        assert "secret" not in refused.value.mend

    def test_a_full_disk_is_said(self, index, tmp_path):
        need_root("mount a small disk")
        wheel = write_wheel(index.wheels, "large", {"large.txt": "x" * 2**22})
        script = f"""import sys, {environment.__name__} as module
try: module.installed(sys.argv[1])
except Exception as error: print(repr(error), error.mend)"""
        (cache := tmp_path / "cache").mkdir()
        small = [need_program("bwrap"), "--dev-bind", "/", "/", "--size", "1000000", "--tmpfs"]
        command = [*small, cache, sys.executable, "-c", script, line(wheel)]
        said = subprocess.run(command, capture_output=True, text=True).stdout
        assert re.match(r"BadInput.*No space left on device.*XDG_CACHE_HOME", said)


def test_pip_s_own_file_names_the_index(index, tmp_path, monkeypatch):
    settings = f"[global]\nindex-url = http://127.0.0.1:1\n[install]\nindex-url = {index.url}\n"
    (tmp_path / "pip.conf").write_text(settings + f"extra-index-url = {index.url}\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.delenv("PIP_EXTRA_INDEX_URL")
    assert (environment.installed(index.lock) / "openai").exists()


def test_doctor_says_whether_a_pool_s_packages_are_installed(lab, index, monkeypatch):
    install = environment.installed
    use_script(monkeypatch)
    monkeypatch.setattr(environment, "lock", lambda *_, **__: index.lock)
    files = {"zq_tasks.py": TASKS_PY, "zq_data.jsonl": jsonl({"q": one} for one in QUESTIONS)}
    lab.run("seal", write(lab.root / "benchmark", files), "--pool", "p", "--task", "inspect")

    def states():
        found = lab.run("doctor")["findings"]
        return [(one["subject"], one["state"]) for one in found if "environment" in one["subject"]]

    assert states() == [("pool p environment", "warning")]
    assert not index.requests
    install(index.lock)
    assert states() == [("pool p environment", "ok")]


def test_the_sandbox_works_with_a_python_that_lacks_memfd(monkeypatch):
    need_program("bwrap")
    lacks = "import os; vars(os).pop('memfd_create', None)"
    monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.setattr(sandboxing, "_START", lacks + sandboxing._START)
    script = "import os; input(); print(os.write(os.memfd_create('a'), b'abc'), flush=True)"
    with sandboxed_python(script, {}, folder="/") as python:
        assert python.ask(None, 60) == 3


@pytest.fixture(scope="module")
def setuptools_wheel():
    need_program("bwrap")
    lock = Lock.load(TESTED / "build.lock")
    try:
        [wheel] = fetch_wheels(lock, lock.packages, Platform("3.11", "x86_64", "")).values()
    except NotFetched as error:
        lacking(f"no package index gives setuptools: {error}")
    return wheel


@pytest.mark.slow
def test_a_package_without_a_wheel_is_built_in_the_sandbox(
    setuptools_wheel, folder, index, quick_settings, tmp_path, monkeypatch
):
    (links := tmp_path / "links").mkdir()
    shutil.copy(setuptools_wheel, links)
    monkeypatch.setenv("PIP_FIND_LINKS", str(links))

    def write_source(name, setup):
        with tarfile.open(links / f"{name}-1.0.tar.gz", "w:gz") as archive:
            for path, text in {"setup.py": setup, f"{name}.py": ""}.items():
                (entry := tarfile.TarInfo(f"{name}-1.0/{path}")).size = len(text)
                archive.addfile(entry, io.BytesIO(text.encode()))

    setup = f"""import contextlib, os, setuptools, urllib.request
with contextlib.suppress(OSError): os.mkdir({str(tmp_path / "ran")!r})
with contextlib.suppress(OSError): urllib.request.urlopen("{index.url}/called")
setuptools.setup(name="old", version="1.0", py_modules=["old"], install_requires=["tool<2"])"""
    write_source("old", setup)
    lock = locked(folder, "old")
    assert versions(lock).items() >= {("old", "1.0"), ("tool", "1.0")}
    assert (environment.installed(lock) / "old.py").exists()
    assert not (tmp_path / "ran").exists()
    assert "called" not in [name for *_, name in index.requests]

    write_source("old", setup + "\n# Changed.")
    with pytest.raises(NotFetched, match="pinned source") as refused:
        environment.installed(lock + "\n")
    assert "old 1.0" in refused.value.mend
    assert "old" not in str(refused.value)
    write_source("broken", "raise SystemExit('no compiler')")
    with pytest.raises(BadInput, match="could not be built") as refused:
        locked(folder, "broken")
    assert re.search(r"broken 1\.0.*SystemExit: no compiler", refused.value.mend)


@pytest.mark.parametrize(
    ("harness", "modules"),
    [slow("inspect", "inspect_ai, openai"), slow("lm-eval", "lm_eval, rouge_score, sqlitedict")],
)
def test_a_real_harness_is_installed_with_its_bytecode(harness, modules):
    script = f"""import json, os, site, sys
input()
site.addsitedir("/packages")
import {modules}
cached = [vars(module).get("__cached__") for module in list(sys.modules.values())]
ours = [path for path in cached if path and path.startswith("/packages/")]
print(json.dumps([len(ours), [path for path in ours if not os.path.exists(path)]]), flush=True)"""
    files = {"/packages": packages(harness)}
    with sandboxed_python(script, files, folder="/", scratch=["/tmp"]) as python:
        count, uncompiled = python.ask(None, 120)
    assert count > 2
    assert uncompiled == []
