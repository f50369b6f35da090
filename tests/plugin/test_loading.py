"""Finding and pinning another package's task, sealing its items, and its table in a row."""

import json
import sys
from importlib import invalidate_caches

import pyarrow
import pyarrow.parquet
import pytest

import sealrun
from sealrun import BadInput
from sealrun.manifests.evidence.scores import TaskPin
from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator import tasks
from sealrun.orchestrator.pool_history import fingerprints
from sealrun.orchestrator.pools import open_pool, open_to_measure
from sealrun.orchestrator.prompting import prompter
from sealrun.orchestrator.rows import read_row, row_schema
from tests.lab import SECRET

SPELLING = """
from pydantic import BaseModel, field_validator
from sealrun.tasks import Grader, Item, Metric, Task

class Line(Item):
    public_keys, gold_keys = ("level",), ("rule",)
    text: str
    hints: list[str] = []
    level: str | None = None
    rule: str | None = None
    family: str | None = None
    expected: str | None = None

    @field_validator("text")
    @classmethod
    def checked(cls, text):
        return text

class Errors(Grader):
    metrics = (Metric(name="errors", unit="share", better="lower", ranks=True),)

    def grade(self, item, reply):
        return {"errors": reply.text != item.expected}

    def compute(self, grades):
        return {"errors": grades.mean("errors")}

class Options(BaseModel):
    language: str = "English"
    max_tokens: int = 5

class Table(BaseModel):
    verb: str = "Correct"

class Spelling(Task):
    item, grader, options, row_table = Line, Errors, Options, Table

    def prompt(self, item):
        return f"{self.table.verb} this {item.pool_options.language}: {item.text}"
"""
ITEMS = [
    {"text": f"{SECRET} {n}", "expected": f"gold {n}", "level": "ab"[n % 2], "source": "web"}
    for n in range(6)
]


class Site:
    """A folder on sys.path, with packages laid out as an installer leaves them."""

    def __init__(self, path):
        self.path = path

    def install(self, code=SPELLING, name="spelling", package="speller", listed=True):
        """`code` is one module's text, or the texts of files of which the first has the task."""
        files = {"zq_speller.py": code} if isinstance(code, str) else code
        module = next(iter(files)).removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        info = {
            "METADATA": f"Name: {package}\nVersion: 1.0\n",
            "entry_points.txt": f"[sealrun.tasks]\n{name} = {module}:Spelling\n",
            "RECORD": "".join(f"{file},,\n" for file in files if listed),
        }
        self.write(files | {f"{package}-1.0.dist-info/{key}": info[key] for key in info})

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text)
        self.forget()

    def forget(self):
        """As a new process would."""
        for module in [name for name in sys.modules if name.startswith("zq_")]:
            del sys.modules[module]
        tasks._load.cache_clear()
        invalidate_caches()


@pytest.fixture
def site(tmp_path, monkeypatch):
    (made := Site(tmp_path / "site")).path.mkdir()
    monkeypatch.syspath_prepend(made.path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield made
    made.forget()


def refusal(call, *arguments, **options):
    with pytest.raises(BadInput) as caught:
        call(*arguments, **options)
    return f"{caught.value} {caught.value.mend}"


def seal(lab, items=ITEMS, name="lines", *options):
    return lab.seal(items, name, "--task=spelling", *options)


def opened(lab, name="lines"):
    return open_pool(lab.workspace, lab.workspace.pool(name))


def seal_refusal(lab, tmp_path, items, **options):
    (path := tmp_path / "items").write_text("\n".join(map(json.dumps, items)))
    options = {"pool": "lines", "workspace": lab.root, "task": "spelling"} | options
    return refusal(sealrun.seal, path, **options)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import zq_absent", "No module named 'zq_absent'"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(3)", "zq_speller.py, line 1"),
        ("class Spelling: pass", "is no subclass of sealrun.tasks.Task"),
        (SPELLING.replace("def prompt", "def promt"), "does not define `prompt`"),
        (SPELLING.replace("= Line, Errors", "= dict, Errors"), "`item` must be a subclass"),
        (SPELLING.replace('("rule",)', '("rules",)'), "its item's fields, not 'rules'"),
        (SPELLING.replace("hints:", "tier:"), "changes the type of `tier`"),
        (SPELLING.replace("hints:", "content:"), 'Field(alias="content")'),
        (SPELLING.replace("hints: list", "hints: set"), "a set, which has no order"),
        (SPELLING.replace("def grade", "def mark"), "does not define `grade`"),
        (SPELLING.replace("ranks=True),)", "ranks=True))"), "must be a list of Metric"),
        (SPELLING.replace(", ranks=True", ""), "needs ranks=True"),
        (SPELLING.replace('name="errors"', 'name="items"'), "the name 'items' is taken"),
        (SPELLING.replace('verb: str = "Correct"', "verb: str"), "`verb` of its `row_table`"),
    ],
)
@pytest.mark.filterwarnings("ignore:Field name")
def test_a_broken_plugin_is_explained_and_breaks_no_other_task(lab, site, code, words):
    site.install(code)
    said = refusal(tasks.load_task, "spelling")
    assert words in said and "speller 1.0" in said
    assert lab.seal()["task"]["name"] == "jevbench"
    assert read_row(lab.row() / "row.toml").tables == {}
    assert "shim" in row_schema()["properties"]


def test_a_name_belongs_to_one_package(site):
    site.install()
    assert "Did you mean 'spelling'?" in refusal(tasks.load_task, "speling")
    site.install(package="other")
    assert "other 1.0 and speller 1.0 each have" in refusal(tasks.load_task, "spelling")
    site.install(name="questions", package="other")
    assert tasks.installed_pin("questions") == TaskPin(name="questions")


def test_a_pool_says_what_to_install(site):
    pin = TaskPin(name="spelling", package="speller 0.9")
    said = refusal(tasks.task_of, pin)
    assert "Install the package speller 0.9" in said and "lm-eval, questions" in said
    site.install(SPELLING + "    version = 2\n")
    assert "of version 1 of the task 'spelling', but speller 1.0 has" in refusal(tasks.task_of, pin)


LAYOUTS = {
    "modules": {"zq_speller.py": "import zq_words" + SPELLING, "zq_words.py": ""},
    "package": {"zq_speller/__init__.py": SPELLING, "zq_speller/data/words.txt": ""},
    "namespace": {"zq_firm/speller.py": "from . import words" + SPELLING, "zq_firm/words.py": ""},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_pin_covers_its_own_code_however_it_is_installed(site, layout):
    site.install(files := LAYOUTS[layout])
    pin = tasks.installed_pin("spelling")
    site.install(files, listed=False)
    site.write({"zq_other.py": "", "zq_firm/other.py": "", "zq_speller/__pycache__/a.pyc": ""})
    assert tasks.installed_pin("spelling") == pin
    for name, text in files.items():
        site.write(files | {name: f"{text}\n# Changed"})
        assert tasks.installed_pin("spelling").sha256 != pin.sha256


def test_changed_code_opens_the_pool_but_measures_nothing_on_it(lab, site):
    site.install()
    sealed = seal(lab)
    site.install(SPELLING.replace("this", "that"))
    assert len(opened(lab)) == 6
    said = refusal(open_to_measure, lab.workspace, lab.workspace.pool("lines"))
    assert f"it was sealed with speller 1.0 (sha256 {sealed['task']['sha256'][:12]})" in said
    assert seal(lab, ITEMS, "again")["sha256"] != sealed["sha256"]


def test_options_are_sealed_with_the_items_and_not_published(lab, site, tmp_path):
    site.install()
    plain = seal(lab, ITEMS, "plain")
    sealed = seal(lab, ITEMS, "lines", "--option", "language=zq-Welsh", "--max-tokens", "9")
    assert sealed["sha256"] != plain["sha256"]
    assert dict(opened(lab)[0].pool_options) == {"language": "zq-Welsh", "max_tokens": 9}
    assert "zq-Welsh" not in (lab.root / "pools/lines/pool.json").read_text()
    for options, words in [
        ({"options": {"langauge": "x"}}, "has no option 'langauge'. Did you mean 'language'?"),
        ({"options": {"max_tokens": "many"}}, "max_tokens: should be a valid integer"),
        ({"options": {"max_tokens": 1}, "max_tokens": 2}, "is given twice"),
        ({"options": {"language": "x"}, "task": None}, "Name the task with --task"),
        ({"scorer": "exact", "task": "jevbench"}, "the task takes none"),
    ]:
        assert words in seal_refusal(lab, tmp_path, ITEMS, **options)


def test_every_file_format_seals_the_same_pool(lab, site, tmp_path):
    site.install()
    items = [{"id": n, "text": f"a, {n}", "hints": ["x", "y"], "expected": n} for n in (1, 2)]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(items), tmp_path / "items.parquet")
    (tmp_path / "items.csv").write_text(
        "Sentence;hints;split\n" + "".join(f"a, {n};['x', 'y'];test\n" for n in (1, 2))
    )
    (tmp_path / "gold.csv").write_text("id,expected\n2,2\n1,1\n")
    expected = seal(lab, items)["sha256"]
    for arguments in (
        [tmp_path / "items.parquet"],
        [tmp_path / "items.csv", "--gold", tmp_path / "gold.csv", "--field", "text=sentence"],
    ):
        assert lab.run("seal", *arguments, "--task=spelling", "--pool=lines")["sha256"] == expected
    lab.run("reveal", "lines", "--out", out := tmp_path / "out")
    again = lab.run("seal", out / "items.jsonl", "--task=spelling", "--pool=again")
    assert again["sha256"] == expected


def test_a_field_may_have_another_name_than_its_column(lab, site):
    code = SPELLING.replace("import BaseModel,", "import BaseModel, Field,")
    site.install(code.replace("text: str", 'text: str = Field(alias="content")'))
    assert seal(lab, [{"content": "a", "expected": "b"}])["unsent"] == []
    assert prompter("spelling")(opened(lab)[0]).text() == "Correct this English: a"


def test_a_dry_run_shows_the_first_request(lab, site):
    site.install()
    tried = seal(lab, ITEMS, "lines", "--dry-run", "--by=source")
    assert tried["request"]["messages"][0]["content"] == f"Correct this English: {SECRET} 0"
    assert (tried["first_target"], tried["unsent"]) == ("gold 0", ["source"])
    assert not (lab.root / "pools" / "lines").exists()


@pytest.mark.parametrize(
    ("item", "words"),
    [
        ({"text": "a", "answer": "b"}, "give --field expected=answer"),
        ({"txet": "a", "id": 1}, "give --field text=txet"),
        ({"level": "a"}, "line 1: text: is missing"),
        ({"text": ["a"]}, "text: should be a valid string"),
    ],
)
def test_a_bad_item_is_refused_with_its_place(lab, site, tmp_path, item, words):
    site.install()
    assert words in seal_refusal(lab, tmp_path, [item])


def test_no_field_names_a_group_unless_the_task_allows_it(lab, site, tmp_path):
    site.install()
    items = [item | {"family": "zq-family " * 3, "rule": "one"} for item in ITEMS]
    assert "that is secret" in seal_refusal(lab, tmp_path, items, by="rule")
    groups = seal(lab, items, "lines", "--by=level", "--by=source")["groups"]
    assert groups == {"level": {"a": 3, "b": 3}, "source": {"web": 6}}


def test_an_item_is_known_again_by_what_a_system_is_shown(lab, site):
    site.install()
    seal(lab)
    other = {"expected": "x", "rule": "y", "level": "c", "source": "z", "tier": "hard"}
    seal(lab, [item | other | {"id": item["text"]} for item in ITEMS], "relabelled")
    assert fingerprints(opened(lab, "relabelled")) == fingerprints(opened(lab))
    assert len(set(fingerprints(opened(lab)))) == 6


@pytest.mark.parametrize("key", ["expected", "rule", "id", "split"])
def test_a_prompt_is_not_given_what_no_system_may_see(lab, site, tmp_path, key):
    site.install(SPELLING.replace("{item.text}", f"{{item.{key}}}"))
    assert f"`prompt` is not given the item's `{key}`" in seal_refusal(lab, tmp_path, ITEMS)


def test_a_prompt_that_dumps_the_item_holds_no_gold(lab, site):
    site.install(SPELLING.replace("{item.text}", "{item} {item.model_dump_json()}"))
    body = seal(lab, ITEMS, "lines", "--dry-run")["body"]
    assert SECRET in body and "gold" not in body and "web" not in body


@pytest.mark.parametrize("line", ["return text", 'return f"{self'])
def test_an_exception_names_its_line_and_quotes_no_item(lab, site, tmp_path, line):
    raising = "raise KeyError(text if 'text' in dir() else item.text)"
    site.install(code := SPELLING.replace(line, f"{raising}\n        {line}"))
    said, number = seal_refusal(lab, tmp_path, ITEMS), code[: code.index(raising)].count("\n") + 1
    assert f"zq_speller.py, line {number}: the task 'spelling' raised KeyError" in said
    assert SECRET not in said


def test_a_dry_run_tries_every_item_and_quotes_the_exception(lab, site, tmp_path):
    site.install(SPELLING.replace("{item.text}", "{int(item.text)}"))
    items = [{"text": "1"}] * 30 + [{"text": "many"}]
    assert "'many'" in seal_refusal(lab, tmp_path, items, dry_run=True)
    assert "'many'" not in seal_refusal(lab, tmp_path, items)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("return text", 'return text + "?"', "`text` would not be the same when the pool is"),
        ("return text", "return str(int(text[-1])) + '.'", "`text` would not be the same"),
        ("{item.text}", "{__import__('random').random()}", "is not the same on every call"),
        ("{item.text}", "{item.hints.append('a')}", "`prompt` changes item 1"),
    ],
)
def test_a_task_that_would_ask_or_grade_other_items_is_refused(
    lab, site, tmp_path, old, new, words
):
    site.install(SPELLING.replace(old, new))
    assert words in seal_refusal(lab, tmp_path, ITEMS)


def test_gold_in_a_private_attribute_reaches_no_prompt(lab, site, tmp_path):
    keeps = "_gold = None\n    def model_post_init(self, _): self._gold = self.expected\n    text:"
    site.install(SPELLING.replace("text:", keeps, 1).replace("{item.text}", "{item._gold}"))
    assert "raised AttributeError" in seal_refusal(lab, tmp_path, ITEMS)


def test_a_file_of_gold_gives_the_gold_keys_too(lab, site, tmp_path):
    site.install()
    (gold := tmp_path / "gold.csv").write_text("id,expected,rule\n1,a,strict\n")
    seal(lab, [{"text": "a"}], "lines", f"--gold={gold}")
    assert opened(lab)[0].rule == "strict"
    items = [{"text": "a", "rule": "lax"}]
    assert "`rule` differs" in seal_refusal(lab, tmp_path, items, gold=gold)


def test_items_that_were_asked_as_questions_are_not_new_to_another_task(lab, site):
    site.install(SPELLING.replace("    text: str", "    text: str\n    topic: str"))
    shared = {"topic": "birds", "hints": ["x", "y"], "expected": "x"}
    items = [shared | {"text": f"{'Which is it? ' * 4}{n}"} for n in range(3)]
    seal(lab, items)
    flags = "--template={topic}: {text}", "--field=choices=hints", "--field=target=expected"
    lab.seal(items, "asked", *flags)
    assert fingerprints(opened(lab, "asked")) == fingerprints(opened(lab))
    assert len(set(fingerprints(opened(lab)))) == 3


def test_items_that_changed_code_refuses_are_not_quoted(lab, site):
    site.install()
    seal(lab)
    site.install(SPELLING.replace("return text", "raise ValueError(text)"))
    said = refusal(opened, lab)
    assert "no longer takes `text`" in said and SECRET not in said


@pytest.mark.parametrize("name", ["spelling", "code"])
def test_a_row_has_a_table_of_the_tasks_name(lab, site, name):
    site.install(name=name)
    lab.seal(ITEMS, "lines", f"--task={name}")

    def row(table):
        return read_row(lab.row(pool="lines", tables=table) / "row.toml")

    own = row(f'[{name}]\nverb = "Fix"')
    assert prompter(name, own)(opened(lab)[0]).text().startswith("Fix this English")
    assert (own.published()[name], own.code) == ({"verb": "Fix"}, "server")
    assert row(f'[{name}]\nverb = "Correct"').published() == row("").published()
    assert "Did you mean 'verb'?" in refusal(row, f'[{name}]\nverv = "Fix"')
    assert f"Did you mean {name!r}?" in refusal(row, f'[{name}x]\nverb = "Fix"')
    assert name in row_schema()["properties"]

    site.install(name="gone")
    assert Row.model_validate(own.published()).published() == own.published()
    assert "install the task's package" in refusal(row, f'[{name}]\nverb = "Fix"')
