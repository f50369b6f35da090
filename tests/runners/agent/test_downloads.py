"""Downloads in pieces, and the rule that the hash is of the bytes on the disk."""

import os
import random

import pytest

from sealrun.manifests.io.digests import sha256
from sealrun.runners.agent.common import NodeLayout
from sealrun.runners.agent.staging import downloads, files
from sealrun.runners.agent.staging.connections import stated_wait_s
from sealrun.runners.agent.wire.staging import Downloaded
from tests.parts import mirror as mirrors

CONTENT = random.Random(0).randbytes(1_000_000)
NAME = "models/base/w"


@pytest.fixture
def mirror(monkeypatch):
    monkeypatch.setattr(downloads, "PIECE", 300_000)
    monkeypatch.setattr(downloads, "_RETRY_S", 0.01)
    with mirrors.HubMirror() as started:
        yield started


@pytest.fixture
def stage(tmp_path):
    return files.StagedFiles(NodeLayout(str(tmp_path)))


def fetch(stage, mirror, content=CONTENT, **options):
    mirror.add("o/m", "c" * 40, {"w": content}, lfs=lambda _: True)
    done = stage.download(NAME, f"{mirror.url}/o/m/resolve/main/w", len(CONTENT), **options)
    stage.mark_staged(NAME, "source", False)
    return done


def changed(stage, digest=None):
    pins = {"w": [len(CONTENT), digest or sha256(CONTENT)]}
    return stage.inventory({"models/base": pins})["models/base"].changed


def test_a_large_file_comes_in_pieces_and_is_hashed_once(stage, mirror, monkeypatch):
    mirror.break_once("w", 1000)
    assert fetch(stage, mirror) == Downloaded(None, len(CONTENT), resumed=1)
    assert len({r.headers["Range"] for r in mirror.requests if r.port == "cdn"}) == 5
    hashed, hash_files = [], files.hash_files
    monkeypatch.setattr(files, "hash_files", lambda f: hashed.append(len(f)) or hash_files(f))
    # The second inventory is that of a kept node's next attempt.
    assert (changed(stage), changed(stage), hashed) == ([], [], [0, 1])


def test_a_file_that_is_touched_after_its_download_is_hashed_again(stage, mirror):
    fetch(stage, mirror)
    os.chmod(stage._place(NAME), 0o644)
    with open(stage._place(NAME), "r+b") as file:
        file.write(b"x")
    assert changed(stage) == ["w"]


@pytest.mark.parametrize("served", [CONTENT[:-1], CONTENT + b"x", b"x" + CONTENT[1:]], ids=len)
def test_another_file_than_the_pinned_one_is_refused(stage, mirror, served):
    fetch(stage, mirror, served)
    assert changed(stage) == ["w"]


def test_a_server_without_ranges_cannot_swap_bytes_that_were_hashed(stage, mirror, monkeypatch):
    def send_file(self, file, _):
        second = bool(self.headers["Range"])
        body = bytes(500_000) + CONTENT[500_000:] if second else CONTENT
        self.reply(200, {}, body, None if second else 500_000)

    monkeypatch.setattr(mirrors._Handler, "send_file", send_file)
    monkeypatch.setattr(downloads, "PIECE", 2**30)
    assert fetch(stage, mirror) == Downloaded(None, len(CONTENT), resumed=1)
    assert (changed(stage), changed(stage)) == ([], [])


def test_a_server_without_ranges_sends_a_large_file_whole(stage, mirror, monkeypatch):
    monkeypatch.setattr(mirrors._Handler, "send_file", lambda s, *_: s.reply(200, {}, CONTENT))
    assert (fetch(stage, mirror).problem, changed(stage), changed(stage)) == (None, [], [])


def test_a_download_goes_on_under_a_new_address(stage, mirror, monkeypatch):
    def expires(self, file, headers, send_file=mirrors._Handler.send_file):
        expired = self.headers["Range"] == "bytes=900000-"
        return self.reply(403, {}) if expired else send_file(self, file, headers)

    mirror.add("o/m", "c" * 40, {"w": CONTENT})
    arguments = NAME, f"{mirror.url}/o/m/resolve/main/w", len(CONTENT)
    with monkeypatch.context() as patch:
        patch.setattr(mirrors._Handler, "send_file", expires)
        assert stage.download(*arguments, connections=1).fetched == 900_000
    mirror.requests.clear()
    assert stage.download(*arguments, goes_on=True).problem is None
    assert ([r.headers["Range"] for r in mirror.requests], changed(stage)) == (
        ["bytes=900000-"],
        [],
    )


def calls_to(mirror, port):
    return sum(request.port == port for request in mirror.requests)


@pytest.mark.parametrize("signs_ranges", [True, False])
def test_the_hub_is_asked_once_and_connections_are_kept(stage, mirror, monkeypatch, signs_ranges):
    mirror.signs_ranges = signs_ranges
    monkeypatch.setattr(downloads, "PIECE", 10_000)
    assert (fetch(stage, mirror).problem, changed(stage)) == (None, [])
    assert (calls_to(mirror, "hub"), calls_to(mirror, "cdn")) == (1, 100)
    assert mirror.connections <= 1 + downloads.CONNECTIONS


@pytest.mark.parametrize("status", [302, 307, 308])
@pytest.mark.parametrize(("path", "calls"), [("/o/m/resolve/main/w", 1), ("/files/w.whl", 2)])
def test_a_mirror_that_redirects_to_the_hub_adds_no_call_to_it(stage, mirror, status, path, calls):
    mirror.add("o/m", "c" * 40, {"w": CONTENT}, lfs=lambda _: True)
    with mirrors.HubMirror() as front:
        front.refusal = lambda _: (status, {"Location": f"{mirror.url}/o/m/resolve/main/w"})
        done = stage.download(NAME, front.url + path, len(CONTENT))
    assert (done.problem, changed(stage), len(front.requests)) == (None, [], calls)
    assert (calls_to(mirror, "hub"), calls_to(mirror, "cdn")) == (1, 4)


def test_a_download_that_goes_on_after_its_address_expired_asks_the_hub_once(stage, mirror):
    mirror.refusal = lambda request: request.headers["Range"] == "bytes=300000-599999" and (400, {})
    assert fetch(stage, mirror, connections=1).fetched == 300_000
    mirror.refusal, mirror.signature = lambda _: None, 1
    mirror.requests.clear()
    done = stage.download(NAME, f"{mirror.url}/o/m/resolve/main/w", len(CONTENT), goes_on=True)
    assert (done, changed(stage)) == (Downloaded(None, len(CONTENT), resumed=0), [])
    assert (calls_to(mirror, "hub"), calls_to(mirror, "cdn")) == (1, 3)


def test_where_no_address_takes_every_range_each_piece_gets_its_own(stage, mirror):
    mirror.refusal = lambda r: r.port == "cdn" and "Range=" not in r.path and (403, {})
    assert (fetch(stage, mirror).problem, changed(stage)) == (None, [])
    assert calls_to(mirror, "hub") == 1 + 4


@pytest.mark.parametrize("location", ["/o/m/resolve/main/w", "file:///dev/zero", "http://[", ""])
def test_a_redirect_that_leads_nowhere_fails_the_download(stage, mirror, location):
    mirror.refusal = lambda _: (302, {"Location": location})
    done = fetch(stage, mirror)
    assert (bool(done.problem), done.fetched) == (True, 0)


@pytest.mark.parametrize(("worth", "most"), [(0, 64), (1e9, 32)])
def test_connections_double_until_that_no_longer_pays(stage, mirror, monkeypatch, worth, most):
    for name, value in {"PIECE": 2_000, "_TRIAL_S": 0.01, "_WORTH_DOUBLING": worth}.items():
        monkeypatch.setattr(downloads, name, value)
    mirror.connection_rate = 40_000
    assert (fetch(stage, mirror, connections=64).problem, changed(stage)) == (None, [])
    assert most // 2 < mirror.connections - 1 <= most


def test_the_hub_is_asked_once_more_when_the_address_expires(stage, mirror, monkeypatch):
    def expire(request):
        if request.headers["Range"] == "bytes=500000-509999":
            mirror.signature = 1

    monkeypatch.setattr(downloads, "PIECE", 10_000)
    mirror.refusal = expire
    assert (fetch(stage, mirror).problem, changed(stage), calls_to(mirror, "hub")) == (None, [], 2)


@pytest.mark.parametrize(
    ("refusal", "calls", "wait_s"),
    [
        ((429, {"RateLimit": '"resolvers";r=0;t=55'}), 1, 56),
        ((503, {"Retry-After": "7"}), 1, 8),
        ((429, {}), 4, downloads.USUAL_WAIT_S),
        ((500, {}), 4, None),
        ((403, {}), 1, None),
    ],
)
def test_a_refusal_is_not_multiplied_by_the_connections(stage, mirror, refusal, calls, wait_s):
    mirror.refusal = lambda _: refusal
    done = fetch(stage, mirror)
    assert (done.problem, done.wait_s) == (f"the server answered {refusal[0]}", wait_s)
    assert len(mirror.requests) == calls


@pytest.mark.parametrize(
    ("headers", "wait_s"),
    [
        ({"RateLimit": '"api"; r=0; t=3, "resolvers";r=0;t=9', "Retry-After": "1"}, 10),
        # The Hub sends the header with every reply, also when something else is the cause.
        ({"RateLimit": '"resolvers";r=20;t=55'}, None),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, 1),
        ({"Retry-After": "-5", "RateLimit": "r=0;t=soon"}, None),
        ({"Retry-After": "9" * 5000}, None),
    ],
)
def test_the_wait_that_a_reply_asks_for(headers, wait_s):
    assert stated_wait_s(headers.get) == wait_s


def test_a_server_that_closes_each_connection_unannounced_costs_no_retry(
    stage, mirror, monkeypatch
):
    def closes(self, file, headers, send_file=mirrors._Handler.send_file):
        send_file(self, file, headers)
        self.close_connection = True

    monkeypatch.setattr(mirrors._Handler, "send_file", closes)
    monkeypatch.setattr(downloads, "_TRIES_WITHOUT_PROGRESS", 1)
    assert (fetch(stage, mirror, connections=1).problem, changed(stage)) == (None, [])


def test_the_nodes_proxy_is_used(stage, mirror, monkeypatch):
    mirror.add("o/m", "c" * 40, {"w": CONTENT})
    monkeypatch.setenv("http_proxy", mirror.url.replace("//", "//me:word@"))
    monkeypatch.setenv("no_proxy", "")
    done = stage.download(NAME, "http://127.0.0.1:9/o/m/resolve/main/w", len(CONTENT))
    assert (done.problem, changed(stage)) == (None, [])
    assert {r.headers["Proxy-Authorization"] for r in mirror.requests} == {"Basic bWU6d29yZA=="}


def test_an_inventory_of_another_tree_leaves_a_downloads_hash(stage, mirror, monkeypatch):
    fetch(stage, mirror)
    stage.inventory({"wheels": {}})
    hashed = []
    monkeypatch.setattr(files, "hash_files", lambda sizes: hashed.extend(sizes) or {})
    assert (changed(stage), hashed) == ([], [])
