"""A receipt and its folder, against changes and against other people's tools."""

import json
import os
import shutil
import subprocess

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from securesystemslib.dsse import Envelope
from securesystemslib.signer import SSlibKey

from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.evidence.scores import Export
from sealrun.manifests.evidence.timestamps import Timestamp
from sealrun.manifests.evidence.verify import NotVerified, verify
from sealrun.manifests.fields import now
from sealrun.manifests.io.digests import sha256_file
from sealrun.manifests.io.trees import checksum_listing
from tests.evidence.operator import cut_lines
from tests.lab import Lab
from tests.parts.needs import need_program


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    need_program("bwrap")
    lab = Lab(tmp_path_factory.mktemp("verified") / "workspace")
    lab.row(weights=True)
    lab.run("measure", "toy")
    yield lab
    lab.clean_up()


@pytest.fixture
def folder(measured, tmp_path):
    return shutil.copytree(measured.attempt(1).path, tmp_path / "attempt")


def test_changing_any_byte_of_any_file_is_noticed(measured, folder):
    key = measured.workspace.public_key
    named = measured.attempt(1).receipt["private"]
    files = [p for p in folder.rglob("*") if p.is_file() and "private" not in p.parts[-3:]]
    assert len(files) > 12
    for path in files + [folder / name for name in named]:
        whole = path.read_bytes()
        # An envelope's frame is covered by no signature, so there every byte is tried.
        frame = [*range(80), *range(len(whole) - 240, len(whole))] * (
            whole[5:12] == b"payload" and path.parent.name != "registration"
        )
        for offset in {0, len(whole) // 2, len(whole) - 1, *frame}:
            path.write_bytes(whole[:offset] + bytes([whole[offset] ^ 1]) + whole[offset + 1 :])
            with pytest.raises(NotVerified, match=path.name):
                verify(folder, key, [])
        path.write_bytes(whole + b"\n")
        with pytest.raises(NotVerified):
            verify(folder, key, [])
        path.write_bytes(whole)
    assert verify(folder, key, []).private_files == len(named)


def test_all_that_is_wrong_is_named_at_once(measured, folder):
    (folder / "gates" / "smoke.json").unlink()
    (folder / "pins" / "row.json").write_text("{}")
    (folder / "notes.txt").write_text("trust me")
    (folder / "gates" / "hold.json").unlink()
    os.mkfifo(folder / "gates" / "hold.json")
    assert set(measured.run("verify", folder, expect=1)["problems"]) == {
        "gates/smoke.json: is missing",
        "gates/hold.json: is not a regular file",
        "pins/row.json: was changed",
        "notes.txt: is named by no signed record",
    }


def test_it_verifies_without_its_private_files(measured, folder):
    shutil.rmtree(folder / "private")
    assert measured.run("verify", folder, "--key", measured.workspace.signing_pub)["verified"]


@pytest.mark.parametrize("content", [b"", b"[]", b"\xff", b'{"payload": 1}', b"[" * 10**5])
def test_an_unreadable_receipt_exits_1(measured, folder, content):
    (folder / "receipt.json").write_bytes(content)
    assert "not a DSSE envelope" in measured.run("verify", folder, expect=1)["problems"][0]


def test_another_key_is_never_trusted_for_being_named(measured, folder, lab):
    assert "trusted key is" in lab.run("verify", folder, expect=1)["problems"][0]
    lab.run("verify", folder, "--key", measured.workspace.signing_pub)
    lab.run("verify", folder, "--key", lab.workspace.pool_pub, expect=2)


def test_a_signed_journal_that_skips_a_gate_does_not_verify(measured, folder):
    entries = Journal(folder).entries
    shutil.rmtree(folder / "later", ignore_errors=True)
    for name in ("journal.jsonl", "receipt.json"):
        (folder / name).unlink()
    signer = measured.workspace.signer
    forged = Journal(folder, signer)
    for entry in entries:
        if entry.data.get("name") != "smoke":
            forged.append(entry.step, entry.data, signer)
    AttemptFolder(folder).close(forged, signer)
    assert "before these gates passed: smoke" in measured.run("verify", folder, expect=1).stdout


def signed_again(lab, folder, **values):
    """With other values in its receipt, as whoever holds the key could write them."""
    shutil.rmtree(folder / "later", ignore_errors=True)
    signer, file = lab.workspace.signer, folder / "receipt.json"
    said = signer.public.open(file.read_bytes(), Receipt, file)
    file.write_bytes(signer.envelope(said.subjects, said.predicate.replace(**values)))
    sums = said.subjects | {"receipt.json": sha256_file(file)}
    (folder / "SHA256SUMS").write_bytes(checksum_listing(sums))


@pytest.mark.parametrize(
    ("values", "problem"),
    [
        ({"preregistration": []}, "does not pin what the receipt says"),
        ({"preregistration": [], "mode": "smoke"}, "does not pin what the receipt says"),
        ({"preregistration": ["0" * 64]}, "is not the document that the receipt names"),
        ({"timestamped": True}, "has no timestamp"),
        ({"marker_sha256": "0" * 64}, "NOT-A-BUNDLE: was changed"),
    ],
)
def test_a_signed_receipt_that_its_folder_belies_does_not_verify(measured, folder, values, problem):
    signed_again(measured, folder)
    measured.run("verify", folder)
    signed_again(measured, folder, **values)
    assert problem in measured.run("verify", folder, expect=1)["problems"][0]


def test_a_signed_file_must_be_a_receipt_and_name_nothing_outside(measured, folder):
    signer, file = measured.workspace.signer, folder / "receipt.json"
    said = signer.public.open(file.read_bytes(), Receipt, file)
    for subjects, predicate, problem in (
        ({"../other": "0" * 64}, said.predicate, "is not a path inside"),
        ({"journal.jsonl": "no hash"}, said.predicate, "not in a known format"),
        (said.subjects, Timestamp(at=now()), "not urn:sealrun:receipt"),
    ):
        file.write_bytes(signer.envelope(subjects, predicate))
        assert problem in measured.run("verify", folder, expect=1)["problems"][0]


def test_a_registration_of_other_pins_does_not_verify(measured, folder):
    signed_again(measured, folder, pins=measured.attempt(1).receipt["pins"] | {"code": "0" * 64})
    assert "does not pin" in measured.run("verify", folder, expect=1)["problems"][0]


def test_a_later_record_must_be_this_receipts_and_in_its_place(measured, folder, tmp_path):
    (record,) = folder.glob("later/*.json")
    moved = record.rename(record.with_stem("002-score"))
    assert "out of sequence" in measured.run("verify", folder, expect=1)["problems"][0]
    kept = moved.rename(tmp_path / record.name)
    signed_again(measured, folder, reason="another")
    os.renames(kept, record)
    assert "belongs to another receipt" in measured.run("verify", folder, expect=1)["problems"][0]


def test_a_timestamp_that_is_none_does_not_verify(measured, folder):
    record = Timestamp(at=now())
    AttemptFolder(folder).add_later(record, measured.workspace.signer, {".tsr": b"trust me"})
    assert "not a valid timestamp" in measured.run("verify", folder, expect=1)["problems"][0]


def test_a_bundles_list_must_be_of_its_files(measured, folder):
    shutil.rmtree(folder / "private")
    (folder / "NOT-A-BUNDLE").unlink()
    assert "so is the export record" in measured.run("verify", folder, expect=1)["problems"][0]
    (folder / "BUNDLE.sha256").write_text("")
    record = Export(row="toy", attempt=1, ledger_head="", not_shown={})
    AttemptFolder(folder).add_later(record, measured.workspace.signer, covering=["BUNDLE.sha256"])
    assert "lists other files" in measured.run("verify", folder, expect=1)["problems"][0]


RUN, PREREG = "runs/toy/001", "registrations/toy/secret/PREREG"
DAMAGES = {
    "is in the ledger, but is missing": lambda root: shutil.rmtree(root / RUN),
    "is not in the ledger": lambda root: shutil.copytree(root / RUN, root / "runs/toy/002"),
    "lacks the receipt that": lambda root: signed_again(Lab(root, init=False), root / RUN),
    "was never closed": lambda root: cut_lines(root / "ledger.jsonl", '"step":"closed"'),
    "does not verify": lambda root: (root / RUN / "pins/row.json").write_text("{}"),
    "PREREG.json: was changed": lambda root: (root / f"{PREREG}.json").write_text("{}"),
    "PREREG.md: is missing or": lambda root: (root / f"{PREREG}.md").write_text("Other terms."),
    "2.json: is not in the": lambda root: (root / f"{PREREG}2.json").write_text("{}"),
}


@pytest.mark.parametrize("problem", DAMAGES)
def test_each_comparison_of_the_audit_can_fail(measured, tmp_path, problem):
    root = shutil.copytree(measured.root, tmp_path / "copy")
    DAMAGES[problem](root)
    found = Lab(root, init=False).run("audit", expect=None)["problems"]
    assert any(problem in f"{one['what']}: {one['detail']}" for one in found)


def test_only_what_was_checked_is_listed(measured, folder):
    def said(folder, key="checked"):
        return " ".join(measured.run("verify", folder)[key])

    steps = ("pre-registration", "every gate passed", "Later records", "Private files")
    assert all(words in said(folder) for words in steps)
    assert not any(words in said(folder) for words in ("amendments", "timestamp", "bundle"))
    (folder / "later/.1.partial").touch()
    assert "but for what a crash left" in said(folder)

    measured.row("draft")
    draft = measured.run("smoke", "draft", "--draft").attempt.path
    shutil.rmtree(draft / "private")
    assert not any(words in said(draft) for words in steps)
    assert "shows no item released" in said(draft)
    assert not any(words in said(draft, "signers_word") for words in ("frozen", "replies"))


def test_a_report_names_only_the_files_that_were_hashed(measured):
    measured.run("report", measured.attempt(1).path)
    text = (measured.root / "reports/toy/001/disclosure.md").read_text()
    assert "Checked by hash on the node: the weights, the code." in text


def test_securesystemslib_verifies_the_envelope(measured, folder):
    public = measured.workspace.signing_pub
    openssh = subprocess.check_output(
        [need_program("ssh-keygen"), "-i", "-m", "PKCS8", "-f", public]
    )
    fingerprint = subprocess.check_output(["ssh-keygen", "-lf", "-"], input=openssh).split()[1]
    key = SSlibKey.from_crypto(load_pem_public_key(public.read_bytes()), keyid=fingerprint.decode())
    envelope = Envelope.from_dict(json.loads((folder / "receipt.json").read_bytes()))
    assert list(envelope.verify([key], 1)) == [key.keyid]
    assert json.loads(envelope.payload)["_type"] == "https://in-toto.io/Statement/v1"
