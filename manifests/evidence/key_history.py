"""The workspace's signing keys, one after another, and whether each endorsed the next."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from sealrun.manifests.evidence.facts import KeyReplaced
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.signing import PublicKey, Signer

_ENDORSEMENT_TYPE = "application/vnd.sealrun.next-key+pem"


def endorse(old: Signer, new: PublicKey) -> str:
    return old.sign(_ENDORSEMENT_TYPE, PublicKey(new.key).pem())


def key_on_record(ledger: Ledger, keys: PublicKey) -> str:
    """The id of the newest key that the ledger knows. A `rekey` that was killed leaves others."""
    facts = ledger.facts(KeyReplaced)
    return facts[-1].key_id if facts else keys.every[-1].id


@dataclass(frozen=True)
class KeyChange:
    at: datetime
    fact: KeyReplaced
    endorsement: Literal["verified", "absent", "invalid"]

    @property
    def words(self) -> str:
        how = {
            "verified": "which endorsed it",
            "absent": "which was LOST",
            "invalid": "which did NOT endorse it",
        }[self.endorsement]
        return f"On {self.at:%Y-%m-%d}, {self.fact.key_id} replaced a key {how}: {self.fact.why}"


def key_changes(ledger: Ledger, keys: PublicKey) -> Iterator[KeyChange]:
    """An endorsement counts only if it is by the key that was on record before."""
    held, before = {key.id: PublicKey(key.key) for key in keys.every}, keys.every[-1].id
    for _, at, fact in ledger.dated(KeyReplaced):
        if fact.endorsement is None:
            yield KeyChange(at, fact, "absent")
        else:
            new = held.get(fact.key_id)
            signers = [
                name
                for name in fact.retired
                if new
                and name != fact.key_id
                and name in held
                and held[name].signed(_ENDORSEMENT_TYPE, new.pem(), fact.endorsement)
            ]
            if before in signers:
                yield KeyChange(at, fact, "verified")
            else:
                # The key of a killed `rekey` was never on record, so its word proves nothing.
                yield KeyChange(at, fact, "absent" if signers else "invalid")
        before = fact.key_id


def key_problems(ledger: Ledger, keys: PublicKey) -> Iterator[str]:
    """What is wrong with signing.pub, given the ledger."""
    held = [key.id for key in keys.every]
    recorded = [[fact.key_id, *fact.retired] for fact in ledger.facts(KeyReplaced)]
    if held != (recorded[-1] if recorded else held[:1]):
        yield "does not hold the keys that the ledger names; restore it, or run `sealrun rekey`"
    for change in key_changes(ledger, keys):
        if change.endorsement == "invalid":
            yield (
                f"holds no key that signed the ledger's endorsement of {change.fact.key_id}; "
                "trust nothing from that key, and restore the ledger and the keys from before it"
            )
