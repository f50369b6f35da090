"""Pre-registration, amendments, mappings, and what keeps their history whole."""

import json
import shutil
import subprocess

import pytest

from sealrun.orchestrator.plan import bundled
from tests.evidence.operator import forget
from tests.lab import make_items, toml_table
from tests.marks import slow
from tests.parts.authority import authority

ONE_BASED = '[mapping]\nscore_keys = "one-based"'


def documents(lab, pool="secret", row="toy"):
    return sorted(path.name for path in (lab.root / "registrations" / row / pool).iterdir())


def test_the_first_attempt_freezes_json_markdown_and_a_checksum(lab):
    lab.row(weights=True)
    pins = lab.run("smoke", "toy").attempt.receipt["pins"]
    assert documents(lab) == ["PREREG.json", "PREREG.md", "PREREG.sha256"]
    folder = lab.root / "registrations" / "toy" / "secret"
    subprocess.run(
        ["sha256sum", "--strict", "--quiet", "-c", "PREREG.sha256"], cwd=folder, check=True
    )
    markdown = (folder / "PREREG.md").read_text()
    assert all(pins[name] in markdown for name in ("manifest", "code", "pool"))
    assert "score-keys-are-indices" in markdown


@pytest.mark.parametrize("change", ["row", slow("code"), "weights"])
def test_any_change_stops_the_next_attempt_until_it_is_amended(lab, change):
    folder = lab.row(weights=True)
    lab.run("smoke", "toy")
    if change == "row":
        lab.add_to_row("toy", '[limits]\nrequest_timeout = "5m"')
    elif change == "code":
        (folder / "server" / "helper.py").write_text("")
    else:
        (folder / "weights" / "model.bin").write_text("new")
        lab.run("pin", "toy")
    named = {"row": "request_timeout", "code": "helper.py", "weights": "pins.manifest"}[change]
    assert named in lab.run("measure", "toy", expect=2).stderr
    assert not lab.attempt(2).path.exists()
    amendment = lab.run("amend", "toy", "--why", "a `reason` <b>")
    assert (amendment["amendment"], amendment["after_exposure"]) == (1, False)
    assert len(lab.run("measure", "toy").attempt.receipt["preregistration"]) == 2
    assert (
        "`` a `reason` <b> ``" in (lab.root / "registrations/toy/secret/AMENDMENT-1.md").read_text()
    )


def test_comments_and_line_endings_are_no_change(lab):
    row = lab.row() / "row.toml"
    lab.run("smoke", "toy")
    row.write_bytes(b"\xef\xbb\xbf# a note\r\n" + row.read_bytes().replace(b"\n", b"\r\n"))
    assert "still matches" in lab.run("amend", "toy", "--why", "nothing", expect=2).stderr


def test_an_amendment_says_if_it_came_after_the_system_saw_an_item(lab):
    lab.row()
    lab.run("measure", "toy")
    lab.add_to_row("toy", '[[refusals]]\nstatus = 400\ntext = "long"')
    assert "empty" in lab.run("amend", "toy", "--why", " ", expect=2).stderr
    amendment = lab.run("amend", "toy", "--why", "late")
    assert (amendment["after_exposure"], amendment["checks_changed"]) == (
        True,
        ["survives-long-input"],
    )


def test_a_new_pool_gets_its_own_but_a_new_name_for_the_old_one_does_not(lab):
    lab.row()
    first = lab.run("smoke", "toy").attempt.receipt["preregistration"]
    lab.add_to_row("toy", '[limits]\nlease = "2h"')
    lab.seal(make_items(), "renamed")
    lab.run("smoke", "toy", "--pool", "renamed", expect=2)
    lab.seal(make_items(9), "next")
    lab.run("smoke", "toy", "--pool", "next")
    assert first[0] in (lab.root / "registrations/toy/next/PREREG.md").read_text()


def test_a_bundled_row_follows_an_upgrade_until_somebody_changes_it(lab, tmp_path, monkeypatch):
    shipped = tmp_path / "shipped"
    lab.seal(make_items(), "open", "--public")
    shipped.mkdir()
    shutil.move(lab.row(pool="open"), shipped)
    (shipped / "toy" / "MODEL_MANIFEST.json").write_text('{"snapshots": []}')
    monkeypatch.setattr(bundled, "ROWS", shipped)
    lab.run("smoke", "toy")
    with (shipped / "toy" / "server" / "server.py").open("a") as server:
        server.write("# upgraded\n")
    lab.run("smoke", "toy")
    assert "bundled row changed" in (lab.root / "registrations/toy/open/AMENDMENT-1.md").read_text()
    lab.add_to_row("toy", '[limits]\nlease = "2h"')
    lab.run("smoke", "toy", expect=2)


@pytest.mark.parametrize(
    ("habit", "declared", "check"),
    [
        ("one_based", 'score_keys = "one-based"', "score-keys-are-indices"),
        slow("list", 'score_probabilities = "list"', "score-keys-are-indices"),
        slow("noul_field=p_yes", 'noul_field = "p_yes"', "noul-in-range"),
        slow("no_usage", 'usage = "absent"', "usage-is-reported"),
        ("route=/decide", 'route = "/decide"', "answers-every-type"),
    ],
)
def test_a_mapping_changes_one_check_and_makes_it_exact(lab, habit, declared, check):
    lab.row()
    plain = lab.run("measure", "toy").attempt.raw
    lab.add_to_row("toy", f"[mapping]\n{declared}")
    assert lab.run("amend", "toy", "--why", "mapped")["checks_changed"] == [check]
    assert check in lab.run("smoke", "toy", expect=3)["failed_checks"]
    lab.row("toy", habit, tables=f"[mapping]\n{declared}")
    lab.run("amend", "toy", "--why", "the server that needs it")
    mapped = lab.run("measure", "toy", "--again", "to compare").attempt.raw
    assert [line["probs"] for line in mapped] == [line["probs"] for line in plain]
    if habit == "one_based":
        assert list(mapped[1]["probs_as_returned"]) == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("habits", "keys", "base"),
    [([], "zero-based", 0), (["one_based"], "one-based", 1), (["list"], "list", 0)],
)
def test_probe_finds_the_score_convention(lab, habits, keys, base):
    lab.row("toy", *habits)
    (lab.root / "keys" / "pool.key").unlink()
    found = lab.run("probe", "toy")["convention"]
    assert (found["score_keys"], found["score_is_mean_from"]) == (keys, base)
    assert [rubric["levels"] for rubric in found["rubrics"]] == [3]
    assert found["reversed_rubric"] == {"moved the mass": 1}


def test_probe_refuses_to_guess(lab):
    lab.row("toy", "fails_on=score")
    assert lab.run("probe", "toy", expect=3)["convention"]["score_keys"] is None


@pytest.mark.parametrize(
    ("expectation", "status"),
    [
        ('prediction = "yes"', 0),
        ('prediction = "no"', 3),
        ("probabilities = { yes = 0.88 }\ntolerance = 0.03", 0),
        ("probabilities = { yes = 0.88 }", 3),
        ("refused = true", 3),
    ],
)
def test_a_rows_own_probes_join_the_smoke_gate(lab, expectation, status):
    question = 'question = { type = "noul", instructions = "Is it?" }'
    lab.row(tables=f'[[probes]]\nname = "mine"\nstate = "text"\n{question}\n{expectation}')
    assert lab.run("smoke", "toy", expect=status)["failed_checks"] == ["probe:mine"] * bool(status)


def test_listed_refusals_are_compared_and_published_by_position_only(lab):
    lab.seal(make_items(12, {2: "!422", 7: "!422"}))
    listed = 'items = [{ id = "zq-id-2", position = 2 }, { id = "zq-id-5", position = POSITION }]'
    lab.row(tables="[expected_refusals]\n" + listed.replace("POSITION", "4"))
    assert "position 4 is not 'zq-id-5'" in lab.run("measure", "toy", expect=2).stderr
    lab.row(tables="[expected_refusals]\n" + listed.replace("POSITION", "5"))
    ran = lab.run("measure", "toy")
    assert ran["refusals"] == {"actual": [2], "unexpected": [], "missing": [5]}
    assert ran["unnamed_refusals"] == 1
    public = [p for p in ran.attempt.path.rglob("*") if p.is_file() and "private" not in p.parts]
    assert "zq-id" not in json.dumps(ran.attempt.receipt) + "".join(p.read_text() for p in public)


def test_refusals_are_worked_out_from_a_pinned_tokenizer_that_would_truncate(lab):
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.enable_truncation(8)
    lab.seal(make_items(12, {3: "word " * 98, 6: "word " * 99}))
    rule = {"tokenizer": "base/tokenizer.json", "context_limit": 100, "count": "state"}
    folder = lab.row(weights=True, tables=toml_table("expected_refusals", rule))
    tokenizer.save(str(folder / "weights" / "tokenizer.json"))
    assert lab.run("plan", "toy")["expected_refusals"] == [6]


@pytest.fixture
def history(lab):
    """Three attempts and two amendments."""
    lab.row("toy", "one_based")
    lab.run("smoke", "toy", expect=3)
    lab.add_to_row("toy", '[limits]\nlease = "2h"')
    lab.run("retry", "toy", "--why", "first", expect=3)
    lab.add_to_row("toy", ONE_BASED)
    lab.run("retry", "toy", "--why", "second")
    return lab.run("audit")["head"]


def swap(first, second):
    spare = first.with_name("spare")
    first.rename(spare)
    second.rename(first)
    spare.rename(second)


def test_removing_or_reordering_anything_turns_audit_red(lab, history, tmp_path):
    runs, registered = lab.root / "runs/toy", lab.root / "registrations/toy/secret"
    ledger = lab.root / "ledger.jsonl"
    lines = ledger.read_bytes().splitlines(keepends=True)
    tamperings = [
        *(lambda n=n: shutil.rmtree(runs / n) for n in ("001", "002", "003")),
        *(lambda n=n: (registered / n).unlink() for n in documents(lab) if "sha256" not in n),
        lambda: (runs / "003" / "receipt.json").unlink(),
        lambda: swap(runs / "001", runs / "002"),
        lambda: (runs / "003").rename(runs / "004"),
        lambda: swap(registered / "AMENDMENT-1.json", registered / "AMENDMENT-2.json"),
        lambda: ledger.write_bytes(b"".join(lines[:-1])),
        lambda: ledger.write_bytes(b"".join(lines[:2] + lines[3:])),
        lambda: ledger.write_bytes(b"".join([lines[1], lines[0], *lines[2:]])),
        lambda: ledger.write_bytes(
            b"".join([*lines[:-1], lines[-1].replace(b"passed", b"failed")])
        ),
        ledger.unlink,
    ]
    shutil.copytree(lab.root, tmp_path / "whole")
    for number, tamper in enumerate(tamperings):
        tamper()
        assert lab.run("audit", expect=None).status in (1, 5), f"tampering {number} went unnoticed"
        shutil.rmtree(lab.root)
        shutil.copytree(tmp_path / "whole", lab.root)
    assert lab.run("audit", "--head", history)["clean"]


def test_a_history_that_was_cut_short_consistently_shows_against_a_published_head(lab, history):
    ledger = lab.root / "ledger.jsonl"
    ledger.write_bytes(b"".join(ledger.read_bytes().splitlines(keepends=True)[:-2]))
    shutil.rmtree(lab.attempt(3).path)
    forget(lab)
    earlier = lab.run("audit")["head"]
    assert "does not contain the head" in lab.run("audit", "--head", history, expect=1).stdout
    lab.run("smoke", "toy")
    lab.run("audit", "--head", earlier)
    lab.run("audit", "--head", history, expect=1)


def test_a_removed_attempt_keeps_its_number_and_reap_does_not_paper_over_it(lab, history):
    shutil.rmtree(lab.attempt(3).path)
    assert lab.run("smoke", "toy")["attempt"] == 4
    statuses = [listing["status"] for listing in lab.run("attempts", "toy")["attempts"]]
    assert statuses == ["refused", "refused", "missing", "passed"]
    (lab.attempt(2).path / "receipt.json").unlink()
    assert lab.reap(expect=1)[0]["result"] == "damaged"


def test_timestamps_are_asked_for_and_checked(lab, tmp_path):
    lab.row()
    with authority(tmp_path / "ours") as ours, authority(tmp_path / "other") as other:
        lab.configure(
            toml_table("timestamps", {"url": ours.url, "certificate": str(ours.certificate)})
        )
        ours.down = True
        assert "timestamp authority" in lab.run("smoke", "toy", expect=4).stderr
        assert not lab.attempt(1).path.exists()
        ours.down = False
        path = lab.run("smoke", "toy").attempt.path
        assert lab.run("verify", path)["timestamp"]["authority_checked"]
        for options, vouched in (([], 2), (["--key", lab.workspace.signing_pub], 0)):
            checked = lab.run("verify", path, *options)["checked"]
            assert sum("authority vouches" in line for line in checked) == vouched
        assert (
            "PREREG.tsr"
            in lab.run("verify", path, "--authority", other.certificate, expect=1).stdout
        )
        check = ["openssl", "ts", "-verify", "-CAfile", ours.certificate, "-data", "receipt.json"]
        subprocess.run([*check, "-in", "later/001-timestamp.tsr"], cwd=path, check=True)

        ours.down = True
        ran = lab.run("smoke", "toy")
        assert "no timestamp yet" in ran.stderr
        lab.run("verify", ran["dir"], expect=1)
        ours.down = False
        lab.run("reap")
        lab.run("audit")
