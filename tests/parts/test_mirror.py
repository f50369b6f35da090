"""The mirror satisfies the Hub's own client."""

from pathlib import Path

import httpx
import pytest
from huggingface_hub import HfApi, hf_hub_download

from sealrun.manifests.io.digests import sha256
from tests.parts.mirror import XET_FILE_INFO, HubMirror

COMMIT = "c" * 40
WEIGHTS = bytes(range(256)) * 100
FILES = {"hello.txt": b"hello\n", "onnx/a model.onnx": WEIGHTS}


@pytest.fixture
def mirror():
    with HubMirror() as mirror:
        mirror.add("org/model", COMMIT, FILES, lfs=lambda path: path.endswith(".onnx"))
        yield mirror


def test_the_client_lists_a_repo_with_true_hashes(mirror):
    api = HfApi(endpoint=mirror.url, token=False)
    assert api.model_info("org/model", revision="main").sha == COMMIT
    tree = {entry.path: entry for entry in api.list_repo_tree("org/model", recursive=True)}
    assert tree.keys() == {"onnx", *FILES}
    assert tree["hello.txt"].blob_id == "ce013625030ba8dba906f756967f9e9ca394464a"
    assert tree["onnx/a model.onnx"].lfs.sha256 == sha256(WEIGHTS)


def test_the_client_downloads_large_files_from_the_second_port(mirror, tmp_path):
    for name, content in FILES.items():
        options = {"endpoint": mirror.url, "cache_dir": tmp_path, "token": False}
        assert Path(hf_hub_download("org/model", name, **options)).read_bytes() == content
    from_cdn = {Path(seen.path).suffix for seen in mirror.requests if seen.port == "cdn"}
    assert from_cdn == {".onnx"}


def test_a_private_repo_needs_its_token(mirror):
    mirror.add("org/private", COMMIT, FILES, token="made-up")
    with httpx.Client(base_url=mirror.url, trust_env=False) as client:
        path = "/org/private/resolve/main/hello.txt"
        assert client.get(path).status_code == 401
        assert client.get(path, headers={"Authorization": "Bearer made-up"}).text == "hello\n"


def test_a_client_that_asks_for_xet_information_gets_no_redirect(mirror):
    with httpx.Client(base_url=mirror.url, trust_env=False) as client:
        path = f"/org/model/resolve/{COMMIT}/onnx/a model.onnx"
        assert client.head(path).headers["Location"].startswith(mirror.cdn_url)
        info = client.head(path, headers={"Accept": XET_FILE_INFO})
    assert (info.status_code, info.headers.get("Location")) == (200, None)


def test_a_small_public_file_is_redirected_within_the_hub(mirror, tmp_path):
    options = {"endpoint": mirror.url, "cache_dir": tmp_path, "token": False, "revision": COMMIT}
    assert Path(hf_hub_download("org/model", "hello.txt", **options)).read_bytes() == b"hello\n"
    assert mirror.requests[-1].path.startswith("/api/resolve-cache/")


def test_an_address_is_signed_for_the_range_that_was_asked_for(mirror):
    url = f"{mirror.url}/org/model/resolve/{COMMIT}/onnx/a model.onnx"
    ranges = [{}, {"Range": "bytes=0-9"}, {"Range": "bytes=10-"}]
    with httpx.Client(trust_env=False) as client:
        addresses = [client.get(url, headers=asked).headers["Location"] for asked in ranges[:2]]
        statuses = [[client.get(a, headers=r).status_code for r in ranges] for a in addresses]
    assert statuses == [[200, 206, 206], [403, 206, 403]]


def test_a_broken_download_can_be_resumed(mirror):
    mirror.break_once("onnx/a model.onnx", 1000)
    with httpx.Client(base_url=mirror.url, trust_env=False, follow_redirects=True) as client:
        path = f"/org/model/resolve/{COMMIT}/onnx/a model.onnx"
        with pytest.raises(httpx.RemoteProtocolError, match="1000 bytes"):
            client.get(path)
        rest = client.get(path, headers={"Range": "bytes=1000-"})
    assert (rest.status_code, rest.content) == (206, WEIGHTS[1000:])
