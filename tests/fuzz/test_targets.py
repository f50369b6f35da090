"""The fuzz targets on seeded inputs, and on those that once ended in a traceback."""

from functools import reduce
from operator import getitem

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fuzz import BYTE_TARGETS, EDIT_TARGETS
from tests.fuzz.edits import ACTIONS, AWKWARD, REMOVE, edit, places
from tests.fuzz.targets import all_targets
from tests.parts.needs import need_program

TOKENS = [b"", b"\r\n", b'"', b"[", b"{", b"-", b"0", b".0", b"e999", b"null", b"\\ud800", b"\xff"]
SPLICES = st.lists(
    st.tuples(st.integers(0, 999), st.integers(0, 3), st.sampled_from(TOKENS) | st.binary()),
    min_size=1,
    max_size=3,
)
NAIVE, ENDLESS = "2020-01-01T00:00:00", "1e999999"


@pytest.fixture(scope="module")
def fuzzing(tmp_path_factory):
    need_program("bwrap")
    with all_targets(tmp_path_factory.mktemp("fuzz")) as made:
        yield made


def test_unedited_evidence_passes_so_edits_get_past_the_signatures(fuzzing):
    targets, _ = fuzzing
    assert set(targets) == {*BYTE_TARGETS, *EDIT_TARGETS}
    assert targets["journal"].run(b"") == {"verify": 0, "audit": 0, "attempts": 0, "reap": 0}
    assert targets["dead-journal"].run(b"") == {"verify": 1, "audit": 5, "attempts": 0, "reap": 0}


@pytest.mark.parametrize("name", BYTE_TARGETS)
@settings(max_examples=30)
@given(which=st.integers(0, 9), splices=SPLICES)
def test_spliced_seeds(fuzzing, name, which, splices):
    target = fuzzing[0][name]
    data = target.seeds[which % len(target.seeds)]
    for thousandths, removed, inserted in splices:
        at = len(data) * thousandths // 1000
        data = data[:at] + inserted + data[at + removed :]
    target.run(data)


@pytest.mark.parametrize("name", EDIT_TARGETS)
@settings(max_examples=8)
@given(place=st.integers(0, 999), action=st.integers(0, ACTIONS - 1))
def test_edited_evidence(fuzzing, name, place, action):
    fuzzing[0][name].run(edit(place, action))


@pytest.mark.parametrize(
    ("name", "path", "value", "command"),
    [
        ("journal", ["gate", "data", "checks"], None, "verify"),
        ("journal", ["gate", "at"], NAIVE, "verify"),
        ("dead-journal", ["plan", "data", "row"], "\0", "reap"),
        ("dead-journal", ["plan", "data", "rental", "lease_ends_at"], NAIVE, "reap"),
        ("dead-journal", ["offer", "data", "usd_per_hour"], ENDLESS, "audit"),
        ("dead-journal", ["create", "data", "kind"], REMOVE, "audit"),
        ("dead-journal", ["ready", "data"], {"\ud800": "\0"}, "reap"),
        ("receipt", ["predicate", "ended_at"], NAIVE, "verify"),
        ("receipt", ["predicate", "private"], {"..": "x"}, "verify"),
        ("receipt", ["subject", 0, "name"], 2, "verify"),
        ("ledger", ["filed", "data", "path"], "/", "audit"),
        ("ledger", ["opened", "data", "attempt"], "x", "attempts"),
    ],
)
def test_signed_nonsense_is_reported(fuzzing, name, path, value, command):
    targets, forger = fuzzing
    document = {"receipt": forger.statement, "ledger": forger.ledger}.get(name, forger.journal)
    if name != "receipt":
        path = [[entry["step"] for entry in document].index(path[0]), *path[1:]]
    parent = reduce(getitem, path[:-1], document)
    place = [part is parent and key == path[-1] for part, key in places(document)].index(True)
    action = REMOVE if value == REMOVE else AWKWARD.index(value)
    assert targets[name].run(edit(place, action))[command] in (1, 5)
