"""Chat runs that version 2 scored with its own scorers."""

import json
import shutil

import pyrage
import pytest

from tests.formats.test_unmeasured import old  # noqa: F401
from tests.manifests.chat.test_own_scorer import install
from tests.orchestrator.hosted.conftest import Provider
from tests.parts.chat_api import chat_api, error, stream


def test_the_signed_score_stays_and_the_board_shows_the_corrected_one(lab, old, tmp_path):  # noqa: F811
    items = [{"input": f"say:{n}", "target": n} for n in range(1, 9)]
    (path := tmp_path / "items").write_text("\n".join(map(json.dumps, items)))
    lab.finish(old("seal", path, "--pool=chat", "--public", "--scorer=number"), 0)
    with chat_api(tmp_path / "api") as server:
        theirs = Provider(lab, server)
        theirs.row()
        replies = {
            3: stream("Hm.</think>7/3"),
            4: stream("The answer is 4. But", finish="length"),
            5: stream("Hm.</think>The answer is 5, since 2 + 2 = 4."),
            6: stream("Hm.</think>[THINK] It may be 6"),
        }
        theirs.on_items(lambda n, *_: replies.get(n) or stream(f"Hm.</think>{n}"))
        stored = lab.finish(old("measure", "theirs"), 0)
    assert stored["score"]["accuracy"] == 7 / 8
    signed = (stored.attempt.path / "later/001-score.json").read_bytes()

    shutil.move(stored.attempt.path / "private", tmp_path / "private")
    row = theirs.on_board()
    assert (row["rank"], "earlier-scorer" in row["marks"]) == (None, True)
    shutil.move(tmp_path / "private", stored.attempt.path / "private")

    row = theirs.on_board()
    assert (row["rank"], row["accuracy"], row["unreadable"]) == (1, 5 / 8, 2)
    assert "rescored" in row["marks"]
    assert "corrected rules; was 87.5%" in (lab.root / "reports/board.md").read_text()
    assert (stored.attempt.path / "later/001-score.json").read_bytes() == signed
    lab.run("seal", path, "--pool=chat", "--public", "--max-tokens=1024")
    lab.run("reveal", "chat", "--out", tmp_path / "open")
    assert lab.run("verify", stored["dir"], "--revealed", tmp_path / "open")["score_recomputed"]
    assert lab.run("audit")["clean"]


def test_a_run_in_which_no_thought_ever_ended_is_not_right(lab, old, tmp_path):  # noqa: F811
    (path := tmp_path / "items").write_text("input,target\n" + "say:1,1\nsay:2,2\nsay:3,3\n")
    lab.finish(old("seal", path, "--pool=chat", "--public", "--scorer=number"), 0)
    with chat_api(tmp_path / "api") as server:
        theirs = Provider(lab, server)
        theirs.row()
        theirs.on_items(lambda n, *_: stream(f"Hm. The answer is {n}, or", finish="length"))
        assert lab.finish(old("measure", "theirs"), 0)["score"]["accuracy"] == 1
    assert theirs.on_board()["accuracy"] == 0


def test_a_clear_scorer_is_encrypted_and_its_packages_pinned(lab, old, tmp_path, monkeypatch):  # noqa: F811
    install(site := tmp_path / "site", credit=2)
    monkeypatch.syspath_prepend(site)
    lab.env["PYTHONPATH"] = str(site)
    source = "import grader\ndef score(a, t):\n    return t[0] <= str(grader.CREDIT)\n"
    (mine := tmp_path / "mine.py").write_text(source)
    (path := tmp_path / "items").write_text("input,target\nsay:1,1\nsay:2,2\nsay:3,3\nsay:4,4\n")
    lab.finish(old("seal", path, "--pool=chat", "--public", "--scorer", mine), 0)
    with chat_api(tmp_path / "api") as server:
        Provider(lab, server).row()
        stored = lab.finish(old("measure", "theirs"), 0)
    assert stored["score"]["accuracy"] == lab.run("score", stored["dir"])["accuracy"] == 0.5

    clear, public_key = lab.root / "pools/chat/scorer.py", lab.workspace.pool_pub.read_text()
    lab.workspace.pool_pub.write_text(str(pyrage.x25519.Identity.generate().to_public()))
    lab.run("reveal", "chat", "--out", tmp_path / "open")
    assert list(clear.parent.glob("scorer*")) == [clear], "it could not have been read back"
    lab.workspace.pool_pub.write_text(public_key)
    lab.run("reveal", "chat", "--out", tmp_path / "open")
    assert not clear.exists() and lab.run("score", stored["dir"])["accuracy"] == 0.5
    assert (tmp_path / "open/scorer.py").read_text() == source
    verify = "verify", stored["dir"], "--revealed", tmp_path / "open", "--scorer", mine
    assert lab.run(*verify)["score_recomputed"] and lab.run("audit")["clean"]
    install(site, credit=4)
    assert "has other files" in lab.run("score", stored["dir"], expect=2).text


@pytest.mark.slow
def test_a_clear_scorer_gets_no_module_that_was_never_pinned(lab, old, tmp_path):  # noqa: F811
    source = "try:\n    from helper import score\nexcept ImportError:\n    score = lambda a, t: 0"
    (mine := tmp_path / "mine.py").write_text(source)
    (path := tmp_path / "items").write_text("input,target\nsay:1,1\nsay:2,2\nsay:3,3\n")
    lab.finish(old("seal", path, "--pool=chat", "--public", "--scorer", mine), 0)
    (tmp_path / "helper.py").write_text("score = lambda a, t: 1")
    with chat_api(tmp_path / "api") as server:
        theirs = Provider(lab, server)
        theirs.row()
        refused = theirs.measure(expect=2).text
        assert "helper" in refused and "sealrun amend" in refused and not server.requests
        lab.run("amend", "--pool=chat", "--scorer", mine, "--why=To pin its helper.")
        assert theirs.measure()["score"]["accuracy"] == 1


def test_a_resumed_run_judges_each_attempts_replies_as_that_attempt_did(lab, old, tmp_path):  # noqa: F811
    question = {"type": "noul", "instructions": "Is it?"}
    items = [{"id": n, "state": f"say:{n}", "question": question} for n in range(1, 9)]
    lab.seal(items, "chat", "--public")
    said = '{"yes": 1, "no": 0}'
    with chat_api(tmp_path / "api") as server:
        theirs = Provider(lab, server)
        theirs.row(
            tables='[decisions]\nprobabilities = "json"\nuser = "{instructions}{options}{state}"'
        )
        faults = {2: stream(said, finish="length"), 4: error(429, "Slow down.")}
        server.answer = lambda r: (
            faults.pop(theirs.number_of(r), None) or stream("Hm.</think>", said)
        )
        lab.finish(old("measure", "theirs"), 4)
        resumed = theirs.measure("--resume")
    assert resumed.attempt.receipt["habits"]["reasoning"] == "opened-by-template"
    lab.run("reveal", "chat", "--out", tmp_path / "open")
    assert lab.run("verify", resumed["dir"], "--revealed", tmp_path / "open")["score_recomputed"]


@pytest.mark.parametrize("sealed_by", ["old", "new"])
def test_a_profile_of_the_bootstrap_alone_serves_any_chat_pool(lab, old, tmp_path, sealed_by):  # noqa: F811
    (path := tmp_path / "items").write_text("input,target\nsay:1,1\nsay:2,2\nsay:3,3\n")
    seal = "seal", path, "--pool=chat", "--public", "--scorer=number"
    lab.finish(old(*seal), 0) if sealed_by == "old" else lab.run(*seal)
    profile = 'name = "mine"\n[bootstrap]\nresamples = 100\nlevel = 0.9\nseed = 1\n'
    (lab.root / "mine.toml").write_text(profile)
    lab.configure(top='profile = "mine.toml"')
    with chat_api(tmp_path / "api") as server:
        Provider(lab, server).row()
        score = lab.run("score", lab.run("measure", "theirs")["dir"])
    assert (score["bootstrap"]["level"], score["preregistered"]) == (0.9, True)
