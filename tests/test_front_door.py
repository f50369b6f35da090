"""The command line and the API agree, and the command line adds only parsing and printing."""

import pickle
import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import sealrun
from sealrun.cli import app
from tests.lab import CHECKOUT, Lab

COMMANDS = [command.callback.__name__.replace("_", "-") for command in app.registered_commands]
HELP_AND_THEN_MODULES = """
import sys
from sealrun.cli import app
app(["--help"], standalone_mode=False)
print(*sys.modules, file=sys.stderr)
"""


@pytest.fixture
def office(tmp_path):
    return Lab(tmp_path / "workspace")


def as_json(error):
    return {"error": {"place": error.place, "cause": error.cause, "mend": error.mend}}


def test_a_path_that_cannot_be_written_is_bad_input_in_both(office, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(sealrun.BadInput) as caught:
        sealrun.init(tmp_path / "file" / "board")
    assert as_json(caught.value) == office.run("init", tmp_path / "file" / "board", expect=2).json


def test_broken_settings_come_first_in_both(office):
    office.configure("[unknown]")
    with pytest.raises(sealrun.BadInput, match=r"sealrun\.toml") as caught:
        sealrun.score("no-such-attempt", workspace=office.root)
    assert as_json(caught.value) == office.run("score", "no-such-attempt", expect=2).json


def test_a_result_is_its_data_and_status_alone(office):
    result = sealrun.audit(workspace=office.root)
    assert pickle.loads(pickle.dumps(result)) == result == sealrun.Result(result.data, 0)
    assert result.text() + "\n" == office.run("audit", as_json=False).stdout


def test_the_common_options_may_stand_before_the_command(office, tmp_path):
    def run(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)))

    expected = office.run("attempts").stdout
    assert run("--workspace", office.root, "--json", "attempts").stdout == expected
    assert run("--workspace", tmp_path, "attempts", "--workspace", office.root).stdout == (
        "No attempts yet.\n"
    )


@pytest.mark.parametrize("command", ["", *sorted({*COMMANDS} - {"gap", "probe"})])
def test_the_help_names_a_benchmark_only_in_its_own_section(command):
    shown = CliRunner().invoke(app, [*command.split(), "--help"]).stdout
    general = shown.partition("\nFor ")[0]
    assert "--workspace DIR" in general
    assert not re.search(r"(?i)noul|calibration|\bgap\b|profile|score levels|--scorer", general)


def test_the_help_loads_nothing_heavy():
    command = [sys.executable, "-c", HELP_AND_THEN_MODULES]
    loaded = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=True)
    heavy = r"(pydantic|rich|jinja2|numpy|sealrun\.(orchestrator|runners|teardown|tasks))\b"
    assert "sealrun.cli" in loaded.stderr.split()
    assert [name for name in loaded.stderr.split() if re.match(heavy, name)] == []
