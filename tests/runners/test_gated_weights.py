"""Gated weights go from the Hub to the node. Only the files that have no signed address do not."""

import pytest

from sealrun.runners.agent.wire.staging import LARGEST_PLAIN_FILE
from tests.marks import slow
from tests.parts.mirror import HubMirror

COMMIT = "c0ffee" + "0" * 34
TOKEN = "hf_" + "t" * 30
LARGE = bytes(LARGEST_PLAIN_FILE + 1)
# The card sorts first, and anyone may read it.
FILES = {"README.md": b"A model.", "config.json": b"{}", "model.safetensors": LARGE}


@pytest.fixture
def mirror(lab, network, tmp_path):
    with HubMirror(network.gateway) as started:
        lab.env |= {"HF_ENDPOINT": started.url, "HF_HOME": str(tmp_path / "hub")}
        # With Xet switched off, the Hub's client would ask for a redirect by itself.
        lab.env |= {"HF_TOKEN": TOKEN, "HF_HUB_DISABLE_XET": "0"}
        lab.row(tables='[[weights]]\nname = "base"\nrepo = "org/model"\n')
        yield started


def smoke(lab, expect=0):
    """As a process, because the Hub's client reads its settings on import."""
    return lab.finish(lab.start("smoke", "toy", "-v"), expect)


@pytest.mark.parametrize("downloads", ["node", slow("auto")])
def test_the_node_downloads_the_large_files_itself(lab, ssh_host, mirror, downloads):
    mirror.add("org/model", COMMIT, FILES, token=TOKEN, gated=True, lfs=lambda p: "tensors" in p)
    host = ssh_host(settings={"downloads": downloads})
    staging = smoke(lab).attempt.receipt["staging"]
    assert staging["bytes_downloaded_by_node"] == len(LARGE) > staging["bytes_from_controller"]
    assert {r.client for r in mirror.requests if r.port == "cdn"} == {host.address}
    from_node = [r for r in mirror.requests if r.client == host.address]
    assert {(r.port, r.headers["Authorization"]) for r in from_node} == {("cdn", None)}


def test_with_downloads_on_the_node_a_large_file_never_goes_by_the_controller(
    lab, ssh_host, mirror
):
    """A Hub that serves everything itself, as a caching proxy does, has no address to hand on."""
    mirror.add("org/model", COMMIT, FILES, token=TOKEN, gated=True)
    ssh_host(settings={"downloads": "node"})
    ran = smoke(lab, expect=4)
    assert "model.safetensors" in ran.text
    assert 'downloads = "auto"' in ran.text.replace('\\"', '"')
    assert ran.attempt.receipt["items"]["released"] == 0


def test_with_auto_the_controller_sends_such_a_file_and_says_so(lab, ssh_host, mirror):
    mirror.add("org/model", COMMIT, FILES, token=TOKEN, gated=True)
    ssh_host(settings={"downloads": "auto"})
    ran = smoke(lab)
    assert ran.attempt.receipt["staging"]["bytes_from_controller"] > len(LARGE)
    assert "node-cannot-download" in ran.stderr
