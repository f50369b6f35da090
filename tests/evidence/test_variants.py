"""A row that may be a system that has seen the pool, from its refusal to the board."""

import json
import re
import shutil
import subprocess

import pytest

from tests.evidence.operator import UNSEEN, exposure_claim
from tests.formats.released import seal_with_second_release, second_release
from tests.formats.test_samples import SAMPLES, unpacked
from tests.lab import TOY_SERVER, make_items
from tests.parts.wheels import package_index, write_wheel


def test_a_declared_variant_is_measured_and_linked_to_its_sibling(lab):
    lab.row("first")
    lab.run("measure", "first")
    lab.row("second", "noul=0.7")
    refused = lab.run("measure", "second", expect=2).stderr
    (line,) = re.findall(r'variant_of = "\w+"', refused)
    assert "differ in: command" in refused
    lab.row("second", "noul=0.7", top='variant_of = "frist"')
    assert "'first'" in lab.run("measure", "second", expect=2).stderr
    lab.row("second", "noul=0.7", top=line)
    ran = lab.run("measure", "second")
    assert ran["exposure"]["siblings"] == {"first": ["command"]}
    assert exposure_claim(lab, ran["dir"]) == [
        "Its declared siblings (first) had been sent 10 of these 10 items before."
    ]

    rows = lab.run("report")["rankings"][0]["rows"]
    assert {row["row"]: (row["variant_of"], row["siblings"]) for row in rows} == {
        "first": (None, ["second"]),
        "second": ("first", ["first"]),
    }
    reports = lab.root / "reports"
    for own, other in (("first", "second"), ("second", "first")):
        assert f'Siblings: <a href="{other}/001/' in (reports / "board.html").read_text()
        assert f'"../../{other}/001/report.html"' in (reports / own / "001/report.html").read_text()
        assert f"on the board: {other}." in (reports / own / "001/disclosure.md").read_text()

    # A declaration frees neither the variant itself, nor a copy of either, nor a third row.
    assert "system has already seen" in lab.run("measure", "second", expect=2).stderr
    for habits in ([], ["noul=0.7"]):
        lab.row("third", *habits, top=line, serve="env = {LOG_LEVEL = 'debug'}")
        assert "It is no variant" in lab.run("measure", "third", expect=2).stderr
    lab.row("unrelated", weights=True)
    for top in ("", 'variant_of = "unrelated"'):
        lab.row("third", "noul=0.6", top=top)
        assert "may be the system" in lab.run("measure", "third", expect=2).stderr


@pytest.mark.slow
def test_the_first_of_a_family_may_follow_its_variant(lab):
    lab.row("first")
    lab.row("second", "noul=0.7", top='variant_of = "first"')
    assert exposure_claim(lab, lab.run("measure", "second")["dir"]) == [UNSEEN]
    assert lab.run("measure", "first")["exposure"]["seen_by_siblings"] == 10
    lab.seal(make_items(12, text="fresh"), "fresh")
    ran = lab.run("measure", "second", "--pool", "fresh")
    assert exposure_claim(lab, ran["dir"]) == [UNSEEN]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_a_stored_exposure_is_recognised(sample, tmp_path):
    lab = unpacked(sample, tmp_path, "workspace")
    lab.run("rekey", "--why", "A sample has no private key.")
    row = shutil.copytree(lab.root / "rows/toy", lab.root / "rows/copy") / "row.toml"
    row.write_text(row.read_text().replace("[serve]", "[serve]\nenv = {LOG_LEVEL = 'debug'}"))
    assert "system has already seen" in lab.run("plan", "copy", expect=2).stderr
    row.write_text(row.read_text().replace("LOG_LEVEL", "BACKEND"))
    assert 'variant_of = "toy"' in lab.run("plan", "copy", expect=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("first_by", ["this release", "version 2"])
def test_respelled_install_lines_make_no_new_system(lab, network, tmp_path, first_by):
    def row(name, install, module="toy"):
        (lab.root / "rows" / name).mkdir(parents=True)
        (lab.root / "rows" / name / "row.toml").write_text(
            f'pool = "secret"\n[build]\ninstall = {json.dumps([install])}\n'
            f'[serve]\ncommand = ["python3", "-m", "{module}"]\nport = 8000\n'
        )

    source = TOY_SERVER.read_text()
    write_wheel(tmp_path / "wheels", "toy", {"toy.py": source, "alias.py": source})
    with package_index(tmp_path / "wheels", network.gateway) as index:
        lab.add_node("local", {"kind": "local", "package_index": index.url})
        row("first", "pip install toy")
        if first_by == "version 2":
            line = [
                *second_release(lab, tmp_path / "old"),
                "measure",
                "first",
                "--workspace",
                lab.root,
            ]
            seal_with_second_release(lab, tmp_path / "old", make_items())
            subprocess.run(line, cwd=tmp_path / "old", check=True)
        else:
            lab.seal()
            lab.run("measure", "first")
        row("quiet", "pip install -q toy")
        assert "system has already seen" in lab.run("measure", "quiet", expect=2).stderr
        # Only its build shows that it has the same packages.
        row("hidden", "sh -c 'pip install toy==1.0'", "alias")
        assert 'variant_of = "first"' in lab.run("measure", "hidden", expect=4)["mend"]
        assert lab.attempt(1, "hidden").receipt["items"]["released"] == 0
