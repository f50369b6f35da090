"""The site's folder, its cache, and what it says has changed."""

import json
import multiprocessing
import os
import re
import shutil
import signal
import zipfile
from dataclasses import replace
from datetime import UTC, datetime
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest

from benchmarks import leaderboard
from benchmarks.rig import Bench
from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.publications import Publication, Published
from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.evidence.signing import Signer
from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.render import site_rows, workers
from sealrun.orchestrator.render.board import Board
from sealrun.orchestrator.render.changes import Changes, _snapshot
from sealrun.orchestrator.render.links import Links
from sealrun.orchestrator.render.queue import Waiting
from sealrun.orchestrator.render.ranking import Ranking
from sealrun.orchestrator.render.site import write_site
from sealrun.orchestrator.results import kept_spreads
from sealrun.orchestrator.results.spread import Sampled
from tests.evidence.operator import clone, commit, pull
from tests.formats.test_samples import SAMPLES, unpacked
from tests.lab import wait_for
from tests.orchestrator.render.conftest import HOSTILE
from tests.orchestrator.render.many import made_up, model_report
from tests.parts.needs import need_program


@pytest.fixture(scope="module")
def two_draws(tmp_path_factory):
    """Three rows ran on both, and Row-3 on the second alone."""
    need_program("bwrap")
    bench = Bench(tmp_path_factory.mktemp("two-draws") / "workspace")
    leaderboard.make(bench, rows=3, draws=2, items=40, equated=False)
    leaderboard.measure(bench, "Row-3", 2)
    return bench.root.parent


@pytest.fixture
def board(two_draws, tmp_path):
    shutil.copy(two_draws / "recording", tmp_path)
    return Bench(shutil.copytree(two_draws / "workspace", tmp_path / "workspace"), init=False)


def files_in(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def publications(lab):
    return lab.workspace.read_ledger().facts(Published)


def links_in(page):
    text, found = page.read_text(), []
    if page.suffix == ".md":
        return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"(`+).*?\1", "", text))
    parser = HTMLParser()
    parser.handle_starttag = lambda _, pairs: found.extend(
        v for k, v in pairs if k in ("href", "src")
    )
    parser.feed(text)
    return found


def assert_links_stay_inside(folder):
    pages = [*folder.rglob("*.html"), *folder.glob("*/*/*.md")]
    links = [(page, urlsplit(link)) for page in pages for link in links_in(page)]
    targets = {(p.parent / unquote(u.path)).resolve() for p, u in links if u.path and not u.scheme}
    assert len(targets) > 3
    assert [path for path in targets if not (path.is_file() and path.is_relative_to(folder))] == []
    assert [path for path in targets if path.name.startswith(".")] == []


def test_a_fresh_clone_makes_a_whole_site_and_grades_nothing_again(board, monkeypatch, tmp_path):
    board.configure('[intake]\npool = "draw-2"\nper_author = 7\nurl = "https://example.org/in"')
    commit(board)
    fresh = clone(board, "fresh")
    monkeypatch.setattr(kept_spreads, "graded", None)
    site = Path(fresh.run("site")["dir"])
    files = files_in(site)
    assert site == fresh.root / "site"
    assert_links_stay_inside(site)
    assert len({name.lower() for name in files}) == len(files)
    assert files["signing.pub"] == fresh.workspace.signing_pub.read_bytes()
    assert files["pools/draw-2/pool.json"] == (fresh.root / "pools/draw-2/pool.json").read_bytes()
    fresh.run("audit", "--head", files["ledger-head.txt"].decode().strip())
    data = json.loads(files["board.json"])
    assert data["ledger_head"] == fresh.workspace.read_ledger().head
    assert None not in [pair["tied"] for one in data["rankings"] for pair in one["neighbours"]]
    records = json.loads(files["every-eval-ever/index.json"])["records"]
    assert len([json.loads(files[f"every-eval-ever/{name}"]) for name in records]) == 7
    for said in ("sealrun check FOLDER --pool pool.json", "https://example.org/in", "<td>7</td>"):
        assert said in files["submit.html"].decode()
    assert "rank" not in files["rows/row-0-001/disclosure.md"].decode()

    bundles = list(site.glob("rows/*/*.zip"))
    assert len(bundles) == 7
    for bundle in bundles:
        assert fresh.run("verify", bundle, "--key", site / "signing.pub")["bundle"]
        zipfile.ZipFile(bundle).extractall(tmp_path / "unpacked")
    assert fresh.run("verify", tmp_path / "unpacked" / "Row-3-001")["bundle"]
    assert_links_stay_inside(tmp_path / "unpacked")
    public = files | files_in(tmp_path / "unpacked") | files_in(fresh.workspace.reports)
    for private in (b"of the parcels", b"zq-id-", b"SECRET-KEY", b"PRIVATE KEY", bytes(tmp_path)):
        assert [name for name, data in public.items() if private in data] == []


def test_report_has_the_same_board_and_its_links_stay_in_its_folder(board):
    board.run("site")
    board.run("withdraw", "Row-3", "--why", "asked for")
    head, made = board.workspace.read_ledger().head, board.run("report")
    assert [note["row"] for note in made["changes"]["withdrawn"]] == ["Row-3"]
    assert board.workspace.read_ledger().head == head
    assert_links_stay_inside(board.workspace.reports)
    board.run("site", "--preview")
    assert board.workspace.read_ledger().head == head
    for name in ("board.json", "board.csv", "site/draw-1-results.json"):
        assert (board.root / "site" / name).read_text() == (
            board.root / "reports" / name
        ).read_text()


def _amend(lab):
    path = lab.root / "rows/row-1/row.toml"
    path.write_text(path.read_text().replace("Model row-1", "A better name"))
    lab.run("amend", "row-1", "--why", "renamed")


def _reprice(lab):
    table = lab.root.parent / "table.toml"
    table.write_text(lab.run("prices", as_json=False).stdout.replace("0.09", "0.1"))
    lab.run("prices", "--freeze", table)


def _edit(path):
    """Its size and date stay as they were."""
    data, stat = path.read_bytes(), path.stat()
    path.write_bytes(data[:-2] + bytes([data[-2] ^ 1]) + data[-1:])
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


# Each with the rows that it may have written again, and the exit status.
STEPS = {
    "nothing": (lambda lab: None, 0, 0),
    "a new row": (lambda lab: leaderboard.measure(lab, "row-4", 1), 1, 0),
    "an amendment": (_amend, 1, 0),
    "an equating": (lambda lab: lab.run("equate", "draw-2", "--to", "draw-1", "--freeze"), 5, 0),
    "a withdrawal": (lambda lab: lab.run("withdraw", "row-4", "--why", "asked for"), 1, 0),
    "new prices": (_reprice, 5, 0),
    "a rekey": (lambda lab: lab.run("rekey", "--why", "routine"), 5, 0),
    "a title": (lambda lab: lab.configure(top='title = "Parcels"'), 5, 0),
    "an edited page": (lambda lab: _edit(lab.root / "site/rows/row-0-001/index.html"), 1, 0),
    "damaged spreads": (lambda lab: [*map(_edit, lab.root.glob("spreads/row-2/*"))], 0, 0),
    "a damaged cache": (lambda lab: [*map(_edit, lab.root.glob("reports/.*/row-2.*"))], 1, 0),
    "a damaged run": (lambda lab: _edit(lab.root / "runs/Row-3/001/gates/smoke.json"), 0, 1),
}


def _assert_as_from_nothing(lab, steps):
    lab.run("site")
    cache = lab.workspace.reports / ".site-cache"
    for name in steps:
        change, written, status = STEPS[name]
        change(lab)
        assert lab.run("site", expect=status)["rows_written"] == written, name
        kept = cache.rename(lab.root.parent / "cache")
        lab.run("site", "--out", whole := lab.root.parent / name, expect=status)
        ours, theirs = files_in(lab.root / "site"), files_in(whole)
        assert [file for file in ours | theirs if ours.get(file) != theirs.get(file)] == [], name
        shutil.rmtree(cache)
        kept.rename(cache)
    assert not list(lab.root.glob("site/rows/row-3*"))
    assert "does not verify" in (lab.root / "site/index.html").read_text()


def test_the_cache_hides_no_amendment_and_no_damage(board):
    _assert_as_from_nothing(board, ["an amendment", "a damaged run"])


@pytest.mark.slow
def test_a_rebuild_gives_the_site_that_a_build_from_nothing_gives(board):
    _assert_as_from_nothing(board, STEPS)


def test_a_withdrawn_row_loses_its_page_to_damage_even_behind_a_link(board, tmp_path):
    folder = board.attempt(1, "Row-3").path
    folder.symlink_to(moved := folder.rename(tmp_path / "moved"))
    board.run("withdraw", "Row-3", "--why", "asked for")
    board.run("site")
    assert list(board.root.glob("site/rows/row-3*/Row-3-001.zip"))
    _edit(moved / "gates/smoke.json")
    assert "Row-3, which is in no ranking, has no page" in board.run("site").stderr
    assert not list(board.root.glob("site/rows/row-3*"))


def test_every_kind_of_spread_is_kept_exactly():
    values = np.array([0.1, np.nan, -np.inf])
    given = {"a": values, "b": Sampled(values[:2], None), "c": Sampled(None, 0.3), "d": values[:0]}
    found = kept_spreads._unpacked(kept_spreads._packed(given))
    np.testing.assert_equal(
        *({k: getattr(v, "__dict__", v) for k, v in d.items()} for d in (found, given))
    )


def test_it_says_what_changed_and_records_only_news(board):
    def ranks():
        rankings = json.loads((board.root / "site/board.json").read_text())["rankings"]
        ranking = next(one for one in rankings if one["pool"] == "draw-1")
        return {row["row"]: row["page_rank"] for row in ranking["rows"]}

    first = board.run("site")
    assert (first["recorded"], first["changes"]) == (True, None)
    before, since = ranks(), board.workspace.read_ledger().entries[-1].at
    best = min(before, key=before.get)
    board.run("equate", "draw-2", "--to", "draw-1", "--freeze")
    board.run("withdraw", best, "--why", "a bug", "--superseded-by", "Row-3")
    leaderboard.measure(board, "row-4", 1)
    said = board.run("site", as_json=False).stdout
    for line in (
        "1 new row: Model row-4",
        f"{best} was superseded by Row-3: a bug",
        "draw-2 is now",
    ):
        assert line in said
        assert line in (board.root / "site/index.html").read_text()
    again, now = board.run("site"), ranks()
    assert (again["recorded"], len(publications(board))) == (False, 2)
    changes = again["changes"]
    assert changes == json.loads((board.root / "site/board.json").read_text())["changes"]
    assert changes["since"] == since.isoformat(timespec="seconds")
    assert [(one["row"], one["rank"]) for one in changes["new"]] == [("row-4", now["row-4"])]
    moved = {row: rank - now[row] for row, rank in before.items() if now.get(row, rank) != rank}
    assert {one["row"]: one["places"] for one in changes["moved"]} == moved != {}
    assert "moved" not in said  # They only made way.
    assert changes["equated"] == [{"ranking": "draw-1", "pool": "draw-2", "to": "draw-1"}]
    assert (changes["figures"], changes["removed"]) == ([], [])
    assert publications(board)[-1].rankings["draw-1"].rows.keys() == {best, "Row-3", "row-4"}
    assert "a bug" in (board.root / f"site/rows/{best}-001/index.html").read_text()
    board.run("equate", "draw-2", "--undo")
    said = board.run("site", "--preview", as_json=False).stdout
    assert ("draw-2 is no longer equated" in said, "new row" in said) == (True, False)


@pytest.mark.slow
def test_clones_publish_side_by_side_and_new_prices_are_changed_figures(board):
    board.run("site")
    commit(board)
    other = clone(board, "other")
    other.run("withdraw", "row-0", "--why", "one")
    board.run("withdraw", "row-1", "--why", "two")
    for lab in (other, board):
        lab.run("site")
        commit(lab)
    pull(other, board)
    assert [note["row"] for note in other.run("site")["changes"]["withdrawn"]] == ["row-0"]
    _reprice(other)
    shutil.rmtree(other.root / "runs/Row-3/001/gates")
    changes = other.run("site", expect=1)["changes"]
    assert ({one["row"] for one in changes["figures"]}, changes["removed"]) == (
        {"row-2"},
        ["Row-3"],
    )
    assert all(
        float(c["usd_per_1000"]) > float(c["usd_per_1000_before"]) for c in changes["figures"]
    )
    page = (other.root / "site/index.html").read_text()
    assert "USD per 1,000 from" in page
    assert "No longer on the board: Row-3." in page


@pytest.mark.parametrize("line", [3, -1])
def test_a_forged_line_of_the_ledger_stops_the_build(board, line):
    path = board.root / "ledger.jsonl"
    lines = path.read_bytes().splitlines(keepends=True)
    lines[line] = lines[line].replace(b'"at":"2', b'"at":"3')
    path.write_bytes(b"".join(lines))
    assert f"line {line % len(lines) + 1}: is not signed" in board.run("site", expect=1).stderr


def test_only_its_own_files_are_touched(tmp_path):
    lab, site = Bench(tmp_path / "workspace"), tmp_path / "site"
    theirs = {".git/HEAD": b"ref", "CNAME": b"example.org"}
    (site / ".git").mkdir(parents=True)
    for name, data in theirs.items():
        (site / name).write_bytes(data)
    assert lab.run("site", "--out", site)["recorded"] is False
    assert_links_stay_inside(site)
    # A list that names what lies elsewhere, or is the host's.
    (outside := tmp_path / "outside").write_text("kept")
    with (site / ".sealrun-site").open("a") as listing:
        listing.write(f"../outside\n{outside}\nCNAME\n.git/HEAD\n")
    lab.run("site", "--out", site)
    assert outside.exists()
    assert theirs.items() <= (before := files_in(site)).items()

    assert (
        "no part of this" in Bench(tmp_path / "other").run("site", "--out", site, expect=2).stderr
    )
    (site / "pools/demo/notes.txt").write_text("mine")
    assert "pools/demo/notes.txt" in lab.run("site", "--out", site, expect=2).stderr
    (site / "pools/demo/notes.txt").unlink()
    assert files_in(site) == before
    (site / "index.html").unlink()
    (site / "index.html").symlink_to(outside)
    lab.run("site", "--out", site, expect=2)
    assert outside.read_text() == "kept"
    for place in (tmp_path, lab.root, lab.root / "runs/x", lab.root / "keys/x", outside):
        lab.run("site", "--out", place, expect=2)


def test_the_queue_is_text_and_its_replies_have_names_of_ours(tmp_path):
    lab, since = Bench(tmp_path / "workspace"), datetime(2026, 1, 2, tzinfo=UTC)
    one = Waiting(
        "../x", HOSTILE, HOSTILE, "demo", "refused", HOSTILE, since, "javascript:b", "# A"
    )
    queue = [one, Waiting("../x", "second", None, None, "waiting", "its turn", reply="# B")]
    site = write_site(lab.workspace, None, lambda: queue).folder
    page = (site / "queue.html").read_text()
    assert not re.search("<script>window|<img|href=.javascript", page)
    assert sorted(path.read_text().strip() for path in site.glob("queue/*")) == ["# A", "# B"]
    assert json.loads((site / "queue.json").read_text())["queue"][0]["title"] == HOSTILE
    assert_links_stay_inside(site)
    write_site(lab.workspace, None, list)
    assert not (site / "queue").exists()


def test_no_two_names_share_a_place_whatever_their_letter_case():
    names = ["a", "A", "a.", "a-001", "index.html", "aB", "Ab"]
    for places in ([Links.run_folder(n, 1) for n in names], [*map(Links.pool_file, names)]):
        assert len({place.lower().replace("./", "/") for place in places}) == len(names)


def test_what_a_dead_worker_leaves_is_done_by_its_parent(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr(workers.threading, "active_count", lambda: 1)
    parent = os.getpid()

    def job(number):
        if number == 3 and os.getpid() != parent:
            os.kill(os.getpid(), signal.SIGKILL)
        return os.getpid()

    pool = workers.Workers(job)
    done = dict(pool.run(job, {str(n): (n,) for n in range(12)}))
    pool.close()
    assert (len(done), done["3"]) == (12, os.getpid())
    assert len(set(done.values())) == 3


@pytest.mark.slow
def test_a_killed_build_is_mended_by_the_next_and_workers_make_the_same_site(board, monkeypatch):
    for number in range(4, 12):
        leaderboard.measure(board, f"row-{number}", 1)
    process, site = board.start("site"), board.root / "site"
    wait_for(lambda: any(site.glob("rows/*/*.zip")), "the first bundle")
    process.kill()
    board.finish(process, -9)
    assert not (site / "index.html").exists()
    board.finish(board.start("site"), 0)
    shutil.rmtree(board.workspace.reports)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    board.run("site", "--out", board.root.parent / "whole")
    assert files_in(site) == files_in(board.root.parent / "whole")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sample", "name"),
    [
        *((one, "workspace") for one in SAMPLES),
        *((SAMPLES[2], n) for n in ("chat", "crowd", "harness")),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_what_each_release_stored_makes_a_site(sample, name, tmp_path):
    lab = unpacked(sample, tmp_path, name)
    lab.run("rekey", "--why", "the sample has no private key")
    site = Path(lab.run("site")["dir"])
    assert (
        json.loads((site / "board.json").read_text())["rankings"] == lab.run("report")["rankings"]
    )
    assert_links_stay_inside(site)
    (bundle,) = site.glob("rows/*/*.zip")
    assert lab.run("verify", bundle, "--key", site / "signing.pub")["bundle"]


@pytest.mark.parametrize(
    "names",
    [["a/x", "b/x"], ["a/x", "a/x"], ["a/../a/x"], ["/a/x"], ["a/x", "a/x/y"], ["a\\x"], ["x"], []],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_verify_refuses_a_zip_that_tools_would_unpack_differently(names, tmp_path):
    lab = Bench(tmp_path / "workspace")
    with zipfile.ZipFile(path := tmp_path / "bundle.zip", "w") as archive:
        for name in names:
            archive.writestr(name, "x")
    assert "is not the zip of a bundle" in lab.run("verify", path, expect=1).text


def test_verify_names_the_changed_file_of_a_zip(board, tmp_path):
    board.run("site")
    bundle, changed = board.root / "site/rows/row-0-001/row-0-001.zip", tmp_path / "changed.zip"
    with zipfile.ZipFile(bundle) as source, zipfile.ZipFile(changed, "w") as archive:
        for name in source.namelist():
            archive.writestr(name, source.read(name) + b" " * name.endswith("/report.md"))
    assert board.run("verify", changed, expect=1)["problems"] == ["report.md: was changed"]
    changed.write_bytes(bundle.read_bytes()[:-100])
    assert "Download it again" in board.run("verify", changed, expect=1).text


@pytest.mark.parametrize("name", [".git/x", os.fsdecode(b"caf\xe9")], ids=ascii)
def test_a_file_of_any_name_added_to_a_run_leaves_only_that_run_out(board, name):
    board.run("site")
    (added := board.attempt(1, "Row-3").path / name).parent.mkdir(exist_ok=True)
    added.touch()
    assert [one["row"] for one in board.run("site", expect=1)["left_out"]] == ["Row-3"]


def test_ties_that_could_not_be_worked_out_once_are_not_cached_as_unknown(board, monkeypatch):
    def ties():
        board.run("site")
        rankings = json.loads((board.root / "site/board.json").read_text())["rankings"]
        return {pair["tied"] for one in rankings for pair in one["neighbours"]}

    def lacking(*_):
        raise BadInput("needs a package that is not installed")

    shutil.rmtree(board.root / "spreads")
    with monkeypatch.context() as patch:
        patch.setattr(kept_spreads, "graded", lacking)
        assert ties() == {None}
    assert None not in ties()


def test_a_copy_by_hard_links_keeps_its_bytes(tmp_path):
    lab = Bench(tmp_path / "workspace")
    lab.run("site")
    before = files_in(shutil.copytree(lab.root / "site", tmp_path / "old", copy_function=os.link))
    lab.configure(top='title = "Parcels"')
    lab.run("site")
    assert files_in(tmp_path / "old") == before != files_in(lab.root / "site")


def test_a_build_that_fails_on_the_queue_records_no_publication(board):
    with pytest.raises(ZeroDivisionError):
        write_site(board.workspace, None, lambda: 1 / 0)
    assert publications(board) == []


@pytest.mark.parametrize("why", ["daemon", "no room"])
def test_a_caller_that_can_have_no_children_does_the_work_itself(monkeypatch, why):
    def fork():
        raise BlockingIOError

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr(workers.threading, "active_count", lambda: 1)
    if why == "daemon":  # As in a multiprocessing.Pool.
        monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    else:
        monkeypatch.setattr(os, "fork", fork)
    with workers.meanwhile(os.getpid, is_long=True) as result:
        assert result() == os.getpid()


def _board_of(report, **capabilities):
    entries = [made_up(report, name, value, 0.001, 0.01) for name, value in capabilities.items()]
    for entry in entries:
        entry.receipt_sha256 = entry.score.row
    return Board("", "", [Ranking(entries)])


def test_only_a_row_that_passes_others_is_said_to_have_moved(board):
    def since(before, now):
        earlier = Publication("", datetime(2026, 1, 2, tzinfo=UTC), _snapshot(before))
        return Changes(now, _snapshot(now), earlier)

    report = model_report(board.workspace, board.attempt(1, "row-0").path)
    before = _board_of(report, a=80, b=70, c=60, d=50, e=40)
    changes = since(before, _board_of(report, b=70, c=60, d=75, e=41))
    assert "1 row moved: Made-up d from 4 to 1." in changes.lines
    assert {one["row"]: one["places"] for one in changes.data()["moved"]} == {"d": 3, "e": 1}
    close = _board_of(report, a=60.0, b=60.0 + 1e-13)
    assert [entry.rank for entry in close.rankings[0].entries] == [1, 2]
    assert since(close, close).is_empty


def test_half_a_surrogate_pair_in_a_receipt_stops_no_site(board, monkeypatch):
    signed = Signer.envelope

    def envelope(self, subjects, record, **more):
        if isinstance(record, Receipt):
            record.gates[-1].checks[-1].evidence["reply"] = "\ud83d"
        return signed(self, subjects, record, **more)

    monkeypatch.setattr(Signer, "envelope", envelope)
    leaderboard.measure(board, "row-4", 1)
    assert board.run("site")["rows"] == 8


def test_hosted_rows_functions_and_images_reach_the_site(board, monkeypatch):
    api = {"url": "https://example.org", "model": "m", "provider": "P", "timed_from": "Oslo"}
    kinds = {
        "row-0": {"api": api},
        "row-1": {"serve": {"function": "mine:decide", "code": "server"}},
        "row-2": {
            "serve": {"image": "mine:1", "port": 8000},
            "weights": [{"name": "w", "repo": "a/b"}],
        },
        "Row-3": {"api": api, "submission": {"at": "2026-01-02"}, "self_reported": {"x": 1}},
    }
    rows, entry_for = {name: Row(**keys) for name, keys in kinds.items()}, site_rows.entry_for
    monkeypatch.setattr(
        site_rows, "entry_for", lambda one: replace(entry_for(one), row=rows[one.score.row])
    )
    made = write_site(board.workspace, None, list).board
    shown = {e.score.row: e.row for ranking in made.rankings for e in ranking.entries}
    assert shown == rows
