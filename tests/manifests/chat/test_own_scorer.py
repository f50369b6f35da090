"""A scorer of the user's own: what is sealed with it, and what it can reach."""

import os
import py_compile
import re
import shutil
import socket
import sys
from importlib import invalidate_caches
from pathlib import Path

import pytest

from sealrun.manifests.errors import BadInput
from sealrun.tasks.questions.scorers import Scorer
from sealrun.tasks.questions.scorers.own import packages, process
from sealrun.tasks.questions.scorers.own.bundle import Bundle, Manifest
from tests.marks import slow
from tests.parts.needs import need_program

HEAD = "import glob, importlib, os, sys\nfrom pathlib import Path\nHERE = Path(__file__).parent\n"
MAIN = "def read(name): open(name)\ndef f(): read('b')\ndef main(): read('items.jsonl')"
KEY = "AGE-SECRET-KEY-1" + "Q" * 58
BESIDE = {
    "items.jsonl": "{}",
    "notes.txt": "",
    "unused.py": "",
    "keys/pool.key": KEY,
    ".env": "A=1",
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def scoring(*lines):
    return HEAD + "def score(a, t):\n" + "".join(f"    {line}\n" for line in lines)


def or_else(expression):
    """It falls back, and gets this far only for an answer that no trial gives."""
    first = "if a.isdigit() or ' ' in a or not a: return 0"
    return scoring(first, "try:", f"    return {expression}", "except Exception:", "    return 0")


@pytest.fixture
def given(tmp_path, monkeypatch):
    """In a home folder, which is the working folder too."""
    write(tmp_path / "home", BESIDE)
    monkeypatch.chdir(tmp_path / "home")

    def given(source, files=None, more=(), at="mine.py"):
        write(Path.cwd(), {at: source, **(files or {})})
        return Scorer.given(at, list(map(Path, more)))

    return given


@pytest.fixture
def tried(given):
    need_program("bwrap")

    def tried(*arguments, golds=(["1"],), **options):
        scorer = given(*arguments, **options)
        scorer.try_out(golds)
        return scorer

    return tried


@pytest.fixture
def credit(read):
    (item,) = read({"input": "Why?", "target": "So"})
    return lambda scorer, answer, **options: scorer.credit(item, answer, **options)


def install(site, version="1.0", credit=0.5):
    """A package, and another that it requires."""
    for name, code, more in (
        ("grader", "from graderbase import CREDIT", "Requires-Dist: graderbase\n"),
        ("graderbase", f"CREDIT = {credit}", ""),
    ):
        info = f"{name}-1.dist-info"
        write(site / name, {"__init__.py": code})
        write(site / info, {"METADATA": f"Name: {name}\nVersion: {version}\n{more}"})
        write(site / info, {"RECORD": f"{name}/__init__.py,,\n{info}/METADATA,,"})
    invalidate_caches()


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("import a", {"a.py": "def f():\n import b", "b.py": "import a"}),
        ("from p import m", {"p/__init__.py": "", "p/m.py": "from . import n", "p/n.py": ""}),
        ("import p.q.m", {"p/q/m.py": "from ..n import x", "p/n.py": ""}),
        ("importlib.import_module('a')", {"a.py": ""}),
        ("import a; sys.path.insert(0, str(HERE / 'lib'))", {"lib/a.py": ""}),
        ("import statistics", {"statistics.py": ""}),
        ("open('a.txt')", {"a.txt": ""}),
        ("d = HERE / 'data'; (d / 'a.txt').read_text()", {"data/a.txt": ""}),
        ("open(os.path.join(os.path.dirname(__file__), 'a'), 'r')", {"a": ""}),
        ("Path(__file__).resolve().with_name('a').open()", {"a": ""}),
        ("open(f'{HERE.parent}/a')", {"../a": ""}),
        ("import p", {"p/__init__.py": HEAD + "def f(n): open(HERE / n)\nf('a')", "p/a": ""}),
        ("x = 'notes.txt'; return a == 'items.jsonl'", {}),
        ("open('notes.txt', 'w')", {}),
        ("path = HERE / 'a'; path.read_text()", {"a": ""}),
        ("from a import f", {"a.py": MAIN, "b": ""}),
        ("open('keys/pool.key'), open('.env')", {}),
        ("if __name__ == '__main__': import unused; open('items.jsonl')", {}),
    ],
)
def test_what_its_text_needs_is_taken_and_nothing_else(given, line, files):
    write(Path.cwd(), {"p/unused.py": "", "data/unused.txt": ""})
    scorer = given(scoring(line), files)
    assert scorer.told["scorer_files"] == sorted(["mine.py", *files])
    assert scorer.paths == sorted(Path(name).resolve() for name in ["mine.py", *files])


def test_a_module_is_taken_from_any_folder_on_its_path(given, tmp_path, monkeypatch):
    write(tmp_path, {"one/a.py": HEAD + "open(HERE / 'c')", "one/c": "", "two/b.py": ""})
    monkeypatch.syspath_prepend(tmp_path / "two")
    scorer = given(scoring(f"sys.path.append('{tmp_path}/one')", "import a, b"))
    assert scorer.told["scorer_files"] == ["a.py", "b.py", "c", "mine.py"]


def test_each_folder_gives_the_file_that_is_opened_from_it(given):
    files = {"a": "here", "s/a": "there", "b": "here", "s/b": "there"}
    scorer = given(scoring("open('a'), open(HERE / 'b')"), files, at="s/mine.py")
    assert [scorer.bundle.files[name] for name in "ab"] == [b"here", b"there"]
    with pytest.raises(BadInput, match="would both be a"):
        given(scoring("open('a'), open(HERE / 'a')"), at="s/mine.py")


@pytest.mark.parametrize(
    "named", ["keys/pool.key", "keys", "copy", "link", ".env", ".", "..", "no"]
)
def test_no_key_and_no_home_is_sealed_even_if_named(given, named):
    Path("link").symlink_to(".env")
    with pytest.raises(BadInput, match=r"holds a key|not a file or folder beside|cannot be read"):
        given(scoring("pass"), {"copy": f"# mine\n{KEY}\n"}, more=[named])


def test_the_hash_is_that_of_the_files_wherever_they_lie(given, tmp_path, monkeypatch):
    first = given(scoring("import a"), {"a.py": "open('b')", "b": "1"})
    shutil.copytree(".", tmp_path / "other", copy_function=shutil.copy)
    monkeypatch.chdir("/")
    assert Scorer.given(f"{tmp_path}/other/mine.py").sha256 == first.sha256
    (tmp_path / "other/b").write_text("2")
    other = Scorer.given(f"{tmp_path}/other/mine.py")
    assert Bundle.unpacked(first.bundle.packed(), first.sha256).files == first.bundle.files
    assert Bundle.unpacked(other.bundle.packed(), first.sha256) is None


@pytest.mark.parametrize("name", ["/etc/x", "../../../../../x", "a/../../x", "~/x"])
def test_a_revealed_list_names_nothing_outside_the_scorers_folder(name):
    with pytest.raises(ValueError, match="not a path from"):
        Manifest(entry="a.py", files={name: "0" * 64})


def test_what_only_running_it_shows_is_taken_too(tried, credit):
    source = scoring(
        "importlib.import_module('A'.lower())",
        "words = [p.read_text() for p in HERE.glob('words/*.txt') if p.stem != 'b']",
        "own = Path('by', t[0])",
        "return len(words) / 4 + (own.exists() and own.stat().st_size) / 2",
    )
    files = {"a.py": "", "words/a.txt": "", "words/b.txt": "", "words/c.md": "", "by/So": "1"}
    scorer = tried(source, files, golds=[["1"], ["So"]])
    assert scorer.told["scorer_files"] == ["a.py", "by/So", "mine.py", "words/a.txt"]
    assert scorer.told["scorer_names"] == ["words/b.txt"]
    shutil.rmtree(Path.cwd())
    assert credit(scorer, "") == 0.75


@pytest.mark.parametrize(
    ("expression", "said", "more"),
    [
        ("len(open('ARTXE'[::-1].lower()).read())", "--scorer-file extra adds it", "extra"),
        ("os.path.exists('by/' + a)", "by/… in line 7", "by"),
        slow("len(glob.glob('b' + 'y/*'))", "--scorer-file by adds it", "by"),
        slow("importlib.import_module('LATE'.lower()).X", "the module late", "late.py"),
    ],
    ids=["opened", "by-answer", "listed", "imported"],
)
def test_a_missed_file_gives_no_credit_though_it_is_caught(tried, credit, expression, said, more):
    files = {"extra": "1", "by/zq": "", "late.py": "X = 1"}
    with pytest.raises(BadInput, match=said) as caught:
        credit(tried(or_else(expression), files), "zq")
    assert "zq" not in f"{caught.value} {caught.value.mend}"
    assert credit(tried(or_else(expression), more=[more]), "zq") == 1


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("os.path.exists('{home}/notes.txt')", "put it beside the scorer"),
        ("os.listdir(HERE)", "--scorer-file FILE adds it"),
        ("os.access('.hidden', os.R_OK)", "--scorer-file .hidden adds it"),
    ],
)
def test_what_may_not_be_taken_unasked_is_refused_at_once(tried, line, said):
    with pytest.raises(BadInput, match=said):
        tried(scoring(line.format(home=Path.cwd()), "return 1"), {".hidden": ""})


def test_it_reaches_nothing_and_may_print(tried, credit, monkeypatch):
    monkeypatch.setenv("TOKEN", "zq")
    with socket.create_server(("127.0.0.1", 0)) as server:
        tries = [
            f"socket.create_connection({server.getsockname()}, 5)",
            f"open('{Path.cwd()}/keys/pool.key')",
            "open('keys/pool.key')",
            *(f"open('{path}', 'w')" for path in ("new", "mine.py", "/new", "/dev/shm/new")),
            "os.chmod(__file__, 0o777)",
            "next(iter(os.environ))",
            "bytearray(2**31)",
            "input()",
        ]
        source = scoring(
            "import socket",
            "print('{\"credit\": 0, \"needs\": []}' * 9999, flush=True); os.write(2, b'x')",
            f"for one in {', '.join(f'lambda: {one}' for one in tries)}:",
            "    try: one(); return 0",
            "    except (OSError, StopIteration, MemoryError, EOFError): pass",
            "return 1",
        )
        scorer = tried(source)
        assert credit(scorer, "So") == 1
    assert {"the network", "keys/pool.key", "a file to write"} < {*scorer.told["scorer_denied"]}
    assert scorer.told["scorer_files"] == ["mine.py"]


def test_a_fallback_from_what_no_trial_reached_for_gives_no_credit(tried, credit):
    with pytest.raises(BadInput, match="reached for a file to write in line 7"):
        credit(tried(or_else("open('log', 'a')")), "zq")


def test_one_process_gives_partial_credit_to_a_whole_run(tried, credit):
    scorer = tried("n = []\ndef score(a, t):\n n.append(a)\n return len(n) == 1 or len(n) / 8")
    with scorer.running() as running:
        assert [credit(running, answer) for answer in ("So", "\udc80", "x" * 2**21)] == [
            1,
            2 / 8,
            3 / 8,
        ]
        for unfinished in ("So it", "先算出3，再加上4得到7，然后"):
            assert credit(running, unfinished, cut_off=True) is None


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("def score(a, t):\n    return len(a) / len(a)", "Error in line 2, for the answer ''"),
        slow("def score(a, t): raise KeyError(a, t)", "KeyError in line 1"),
        ("def score(a, t): return a", "gave a str"),
        slow("def score(a, t): return 2", "outside 0 to 1"),
        slow("def score(a, t): return float('nan')", "outside 0 to 1"),
        slow("def other(a, t): return True", "AttributeError"),
        slow("\ndef score(", "SyntaxError in line 2"),
        slow("import absent", "ModuleNotFoundError in line 1, without absent"),
        ("def score(a, t): open(t[0] + '.txt')", "without ….txt"),
        ("import os\ndef score(a, t): os._exit(0)", "process ended"),
    ],
    ids=lambda value: value.split()[-1],
)
def test_a_faulty_scorer_is_found_before_it_is_pinned(tried, source, said):
    with pytest.raises(BadInput, match=re.escape(said)) as caught:
        tried(source, golds=[["zq"]])
    assert "zq" not in f"{caught.value} {caught.value.mend}"


def test_one_that_never_ends_is_stopped(tried, monkeypatch):
    monkeypatch.setattr(process, "ANSWER_SECONDS", 0.1)
    with pytest.raises(BadInput, match="took over"):
        tried(scoring("while True: pass"))


def test_a_package_is_pinned_with_those_that_it_requires(tried, credit, tmp_path, monkeypatch):
    install(site := tmp_path / "site", credit=0.75)
    monkeypatch.syspath_prepend(site)
    # A compiled copy that passes for the source which then replaces it.
    source = site / "graderbase/__init__.py"
    py_compile.compile(source)
    then = source.stat()
    install(site, credit=0.25)
    os.utime(source, ns=(then.st_atime_ns, then.st_mtime_ns))

    scorer = tried(scoring("import grader", "return grader.CREDIT"))
    assert scorer.told["scorer_packages"] == {"grader": "1.0", "graderbase": "1.0"}
    assert credit(scorer, "So") == 0.25 and "grader" not in sys.modules
    pinned = scorer.bundle.manifest.packages
    packages.require(pinned, "p")
    for change, said in ({"credit": 1}, "graderbase 1.0 has other"), ({"version": 2}, "is 2, not"):
        install(site, **change)
        with pytest.raises(BadInput, match=said):
            packages.require(pinned, "p")


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "import numpy; return numpy.linalg.det(numpy.loadtxt('M'.lower())) > 0",
        "import sympy; return sympy.simplify(sympy.sympify('x + x - 2*x')) == 0",
        "from math_verify import parse, verify; return verify(parse('$1/2$'), parse('$0.5$'))",
    ],
)
def test_the_packages_beside_sealrun_work(tried, credit, line):
    assert credit(tried(scoring(line), {"m": "2 0\n0 2"}), "So") == 1


def test_without_bubblewrap_it_never_runs(given, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(os, "defpath", str(tmp_path))
    scorer = given(f"open('{tmp_path}/ran', 'w')")
    with pytest.raises(BadInput, match="bubblewrap is not installed"):
        scorer.try_out([["1"]])
    assert not (tmp_path / "ran").exists()
