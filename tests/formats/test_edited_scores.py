"""A key holder who signs an edited score is caught by `verify --revealed`, whichever key it is."""

import copy
import math
import shutil

import pytest
from pydantic import ConfigDict

from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.scores import Score
from sealrun.manifests.evidence.verify import verify
from sealrun.manifests.fields import Signed
from sealrun.orchestrator.results.recompute import differ
from tests.formats.test_samples import SAMPLES, unpacked

OTHER_CODE = {"package": "other 1.0", "sha256": "0" * 64}


class Unchecked(Signed):
    model_config = ConfigDict(extra="allow")
    record_name = "score"


def as_of_an_older_release(score):
    del score["task"]
    score["metrics"][0]["value"] = 99.0


def with_other_code_as_excuse(score):
    score["task"] |= OTHER_CODE
    score["metrics"][0]["value"] = 99.0


EDITS = {
    "value": lambda s: s["metrics"][0].update(value=99.0),
    "direction": lambda s: s["metrics"][0].update(better="lower"),
    "no interval": lambda s: s["metrics"][0].pop("interval"),
    "rests on less": lambda s: s["metrics"][1].pop("rests_on"),
    "fewer metrics": lambda s: s["metrics"].pop(),
    "no metrics of groups": lambda s: s["group_metrics"].clear(),
    "half an interval": lambda s: s["intervals"]["accuracy"].pop(),
    "a figure with the name of a text": lambda s: s["groups"][0].update(flags=1.0),
    "level": lambda s: s["bootstrap"].update(level=0.99),
    "no caps": lambda s: s.update(caps=None),
    "another task": lambda s: s["task"].update(name="questions"),
    "another version": lambda s: s["task"].update(version=2),
    "another package": lambda s: s["task"].update(package="other 1.0"),
    "no task": as_of_an_older_release,
    "other code": with_other_code_as_excuse,
    "no profile": lambda s: s.update(profile={}),
}


@pytest.fixture(scope="module")
def signed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    lab = unpacked(SAMPLES[-1], folder, "workspace")
    shutil.rmtree(lab.root / "pools" / "demo")  # From `init`, and not the sample's.
    lab.run("rekey", "--why", "The sample has no signing key.")
    lab.run("reveal", "sample", "--out", folder / "open")
    found = verify(lab.attempt(3).path, lab.workspace.public_key, [])
    return lab, folder / "open", [*found.records(Score).values()][-1].model_dump(mode="json")


@pytest.mark.parametrize("edit", [None, *EDITS])
def test_an_edit_is_found(signed, edit, tmp_path):
    lab, revealed, score = signed
    folder = shutil.copytree(lab.workspace.runs / "toy", tmp_path / "toy") / "003"
    EDITS.get(edit, id)(score := copy.deepcopy(score))
    AttemptFolder(folder).add_later(Unchecked(**score), lab.workspace.signer)
    found = lab.run("verify", folder, "--revealed", revealed, expect=1 if edit else 0)
    assert not edit or all("score" in problem for problem in found["problems"])


@pytest.mark.parametrize(
    ("signed", "ours", "differs"),
    [
        (0.1 + 0.2, 0.3, False),
        (0.123456789, 0.123456790, False),
        (0.123456789, 0.123456791, True),
        (1e12, math.nextafter(1e12, 0), False),
        (1e12, 1e12 + 1, True),
        (10**15, 10**15 + 1, True),
    ],
)
def test_only_a_nanosecond_or_a_last_bit_passes_for_the_same_figure(signed, ours, differs):
    assert differ(signed, ours) is differs
