"""From branches of a bare repository to a site, by the workflows' own lines."""

import json
import re
import shlex
import zipfile

import pytest

from tests.evidence.operator import committed, git
from tests.lab import SECRET, make_items
from tests.queue.forge import PULLS, Forge, queue, states, toy

HOSTED = '[api]\nurl = "https://api.example.org"\nkey_env = "VERDA_CLIENT_SECRET"\n'
GREEDY = '[limits]\nlease = "5h"\n[waivers]\nswap = "It is fine."'
# By name: the account, the files, whether the check passes, and what the reply must say.
SUBMISSIONS = {
    "good": ("author-1", toy("delay=0.02"), True, ["passed every gate"]),
    "better": ("author-2", toy("noul=0.85"), True, ["passed every gate"]),
    "one-based": ("author-3", toy("one_based"), False, ["Came back", 'score_keys = "one-based"']),
    "not-toml": ("author-4", {"row.toml": "[serve\n"}, False, ["row.toml", "line 1"]),
    "crashes": ("author-5", toy("before=import nowhere"), False, ["did not start", "'nowhere'"]),
    "reads-keys": (
        "author-6",
        toy(tables='[[weights]]\nname = "more"\npath = "../../keys"'),
        False,
        ["../../keys", "outside"],
    ),
    "wants-a-key": ("author-7", {"row.toml": HOSTED}, False, ["api.key_env", "untrusted_host"]),
    "wants-more": ("author-8", toy("noul=0.95", tables=GREEDY), False, ["lease", "waivers.swap"]),
    "own-rules": (
        "author-9",
        toy("noul=0.81") | {"/sealrun.toml": "[intake]\nlease = '99h'\n"},
        False,
        ["sealrun.toml, which is outside"],
    ),
    "second": ("author-1", toy("noul=0.99"), False, ["per_author"]),
}


def published(forge):
    job = forge.scheduled("publish")
    assert job.passed, job.log
    site = job.clone / "site"
    board = json.loads((site / "board.json").read_text())
    return site, board, {row["row"]: row for r in board["rankings"] for row in r["rows"]}


def measured(forge):
    job = forge.scheduled("measure")
    assert job.passed, job.log


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_ten_submissions_reach_the_site_although_the_measuring_job_is_killed(lab, rent_from):
    verda = rent_from("verda", reconnect_timeout="1s")
    lab.seal(make_items(60))
    lab.configure('[intake]\npool = "secret"\nper_author = 1', top='node = "verda"\ntitle = "Ten"')
    forge = Forge(lab)
    for name, (account, files, passes, words) in SUBMISSIONS.items():
        job = forge.review(branch := forge.propose(account, name, files))
        assert job.passed == passes, job.log
        assert not list(job.clone.glob("keys/*.key"))
        assert name in job.summary or name == "own-rules"
        assert all(word in job.summary for word in words), job.summary
        assert str(forge.home) not in job.summary and "/tmp/" not in job.summary
        # A careless operator merges all that the job could still refuse.
        if name != "own-rules":
            forge.merge(branch)

    site, _, rows = published(forge)
    assert not rows and len(json.loads(read(site / "queue.json"))["queue"]) == 9

    assert forge.scheduled("measure", kill_at="after:batch#3").passed is None
    assert verda.holdings(), "the lost job left its machine running"
    reader = forge.reader()
    assert states(reader)["good"] == "measuring"
    assert [one["row"] for one in reader.run("exposures")["exposures"]] == ["good"]

    measured(forge)
    assert verda.holdings() == []
    site, _, rows = published(forge)
    assert sorted(rows) == ["better", "good"] and "resumed" in rows["good"]["marks"]
    assert [row["answered"] for row in rows.values()] == [60, 60]
    waiting = queue(reader := forge.reader())
    assert {row: one["state"] for row, one in waiting.items()} == {
        **dict.fromkeys(["one-based", "not-toml", "crashes"], "refused"),
        **dict.fromkeys(["reads-keys", "wants-a-key", "wants-more", "second"], "needs a grant"),
    }
    pages = "".join(read(path) for path in site.rglob("*") if path.suffix in (".md", ".txt"))
    for name, one in waiting.items():
        account, _, _, words = SUBMISSIONS[name]
        number = [*SUBMISSIONS].index(name) + 1
        assert (one["by"], one["url"]) == (account, f"{PULLS}/{number}")
        assert all(word in one["reply"] for word in words), one["reply"]
        assert one["reply"] in pages and str(forge.home) not in one["reply"]

    # One author adds the lines from the reply, and the operator runs the command from another.
    (fix,) = re.findall(r"```toml\n(.*?)```", waiting["one-based"]["reply"], re.S)
    branch = forge.propose("author-3", "one-based", toy("one_based", tables=fix))
    assert forge.review(branch).passed
    forge.merge(branch)
    (command,) = re.findall(r"`sealrun (accept .*?)`", waiting["wants-more"]["reply"])
    lab.run("sync")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(lab.root)
        lab.run(*shlex.split(command))
    lab.run("sync")
    planned = {one["row"]: one["status"] for one in lab.run("campaign", "--dry-run")["rows"]}
    assert (planned["wants-more"], planned["crashes"]) == ("would measure", "failed")
    measured(forge)
    site, board, rows = published(forge)
    assert sorted(rows) == ["better", "good", "one-based", "wants-more"]

    bundles = list(site.rglob("*.zip"))
    assert len(bundles) == 4
    for bundle in bundles:
        lab.run("verify", bundle, "--key", site / "signing.pub")

    # A job with nothing to do changes nothing.
    head = git(forge.remote, "rev-parse", "main")
    measured(forge)
    published(forge)
    assert git(forge.remote, "rev-parse", "main") == head

    reader = forge.reader()
    assert reader.run("audit", "--live", "--head", board["ledger_head"])["attempts"] == 7
    assert verda.holdings() == []
    secrets = [SECRET, "zq-id-", *filter(None, forge.secrets.values())]
    public = committed(reader) + b"".join(
        contents(path) for path in site.rglob("*") if path.is_file()
    )
    assert [secret for secret in secrets if secret.strip().encode() in public] == []


def read(path):
    return path.read_text()


def contents(path):
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return b"".join(map(archive.read, archive.namelist()))
    return path.read_bytes()
