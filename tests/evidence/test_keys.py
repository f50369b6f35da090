"""`audit` says that a key was endorsed only if the key before it signed."""

from dataclasses import replace

import pytest

from sealrun.manifests.evidence.facts import KeyReplaced
from sealrun.manifests.evidence.signing import PublicKey, Signer
from tests.lab import Lab

NEXT_KEY = "application/vnd.sealrun.next-key+pem"


@pytest.fixture
def home(tmp_path):
    return Lab(tmp_path / "workspace")


def put_in(home, new):
    """As far as a `rekey` gets before it writes to the ledger."""
    workspace = home.workspace
    new = replace(new, retired=tuple(PublicKey(old.key) for old in workspace.public_key.every))
    workspace.signing_pub.write_bytes(new.public.pem())
    workspace.signing_key.write_bytes(new.pem())
    return new


def enter(home, new, endorsement):
    new = put_in(home, new)
    retired = [old.id for old in new.retired]
    fact = KeyReplaced(key_id=new.public.id, retired=retired, why="why", endorsement=endorsement)
    home.workspace.read_ledger().add(fact, new)


FORGERIES = {
    "no signature": lambda old, new: "not a signature",
    "empty": lambda old, new: "",
    "its own": lambda old, new: new.sign(NEXT_KEY, new.public.pem()),
    "of another key": lambda old, new: old.sign(NEXT_KEY, Signer.generate().public.pem()),
    "of another kind": lambda old, new: old.sign("text/plain", new.public.pem()),
}


@pytest.mark.parametrize("forge", FORGERIES.values(), ids=FORGERIES)
def test_a_forged_endorsement_fails_the_audit_even_after_an_honest_one(home, forge):
    new = Signer.generate()
    enter(home, new, forge(home.workspace.signer, new))
    home.run("rekey", "--why", "a test")
    found = home.run("audit", expect=1)
    assert new.public.id in found["problems"][0]["detail"]
    assert ["which endorsed it" in note for note in found["notes"]] == [False, True]


def test_a_key_that_was_never_on_record_endorses_nothing(home):
    put_in(home, Signer.generate())
    assert home.run("rekey", "--why", "a test")["endorsement"] is None
    between, new = put_in(home, Signer.generate()), Signer.generate()
    enter(home, new, between.sign(NEXT_KEY, new.public.pem()))
    assert ["LOST" in note for note in home.run("audit")["notes"]] == [True, True]
