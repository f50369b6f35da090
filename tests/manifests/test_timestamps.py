"""Each timestamp is judged by `openssl ts -verify` too, and both verdicts must agree."""

import subprocess
from datetime import timedelta

import httpx
import pytest
from cryptography.hazmat.primitives.serialization import Encoding

from sealrun.manifests.errors import BadEvidence
from sealrun.manifests.evidence.timestamps import (
    check_timestamp,
    load_certificates,
    timestamp_request,
)
from sealrun.manifests.fields import now
from tests.parts.authority import authority

DOCUMENT = b"the terms"
GRANTED = bytes.fromhex("3003020100")
TST_INFO = "1.2.840.113549.1.9.16.1.4"


@pytest.fixture(scope="module")
def tsa(tmp_path_factory):
    with authority(tmp_path_factory.mktemp("tsa") / "ours") as server:
        server.folder = server.certificate.parent
        yield server


@pytest.fixture(scope="module")
def reply(tsa):
    return httpx.post(tsa.url, content=timestamp_request(DOCUMENT), trust_env=False).content


def is_accepted(tsa, reply, document=DOCUMENT, root=None):
    root = root or tsa.certificate
    (tsa.folder / "reply").write_bytes(reply)
    (tsa.folder / "document").write_bytes(document)
    try:
        by_openssl = b"OK" in tsa.openssl(f"ts -verify -in reply -data document -CAfile {root}")
    except subprocess.CalledProcessError:
        by_openssl = False
    try:
        at = check_timestamp(reply, document, load_certificates(root), "the reply")
    except BadEvidence:
        assert not by_openssl
        return False
    assert by_openssl
    assert abs(at - now()) < timedelta(minutes=10)
    return True


def certificate(tsa, name):
    return load_certificates(tsa.folder / f"{name}.pem")[0].public_bytes(Encoding.DER)


def with_status(reply, status):
    return reply.replace(GRANTED, GRANTED[:-1] + bytes([status]), 1)


def signed_again(tsa, reply, options, signer="signer", issuer="intermediate"):
    """The same statement, in an envelope that `openssl cms` makes."""
    token = tsa.openssl("ts -reply -in /dev/stdin -token_out", reply)
    statement = tsa.openssl("cms -verify -noverify -binary -inform DER", token)
    sign = f"cms -sign -binary -nodetach -outform DER -econtent_type {TST_INFO} -nosmimecap"
    keys = f"-signer {signer}.pem -inkey {signer}.key -certfile {issuer}.pem"
    body = GRANTED + tsa.openssl(f"{sign} {keys} {options}", statement)
    return b"\x30\x82" + len(body).to_bytes(2) + body


def test_certificates_may_come_in_either_order(tsa, reply):
    signer, issuer = certificate(tsa, "signer"), certificate(tsa, "intermediate")
    assert signer > issuer
    assert signer + issuer in reply
    assert is_accepted(tsa, reply)
    assert is_accepted(tsa, reply.replace(signer + issuer, issuer + signer))
    assert check_timestamp(reply, DOCUMENT, [], "the reply")


@pytest.mark.parametrize("options", ["-cades", "-cades -stream", "-cades -md sha384"])
def test_other_encodings_of_the_envelope_are_accepted(tsa, reply, options):
    assert is_accepted(tsa, signed_again(tsa, reply, options))


def test_bytes_after_the_reply_are_ignored(tsa, reply):
    assert is_accepted(tsa, reply + b"\r\n")


@pytest.mark.parametrize("status", range(6))
def test_only_granted_and_granted_with_modifications_count(tsa, reply, status):
    assert is_accepted(tsa, with_status(reply, status)) == (status < 2)


def test_a_rejection_is_refused_even_without_roots(reply):
    with pytest.raises(BadEvidence, match="status 2"):
        check_timestamp(with_status(reply, 2), DOCUMENT, [], "the reply")


def test_a_rejection_without_a_token_gives_its_status():
    with pytest.raises(BadEvidence, match="the authority refused, with status 2"):
        check_timestamp(with_status(b"\x30\x05" + GRANTED, 2), DOCUMENT, [], "the reply")


def test_another_document_or_authority_is_refused(tsa, reply, tmp_path):
    assert not is_accepted(tsa, reply, document=b"other terms")
    with authority(tmp_path / "other") as other:
        assert not is_accepted(tsa, reply, root=other.certificate)


def test_a_signature_that_does_not_name_its_certificate_is_refused(tsa, reply):
    assert not is_accepted(tsa, signed_again(tsa, reply, ""))


def test_a_certificate_that_is_not_for_timestamps_is_refused(tsa, reply):
    assert not is_accepted(tsa, signed_again(tsa, reply, "-cades", "intermediate", "root"))


def test_a_changed_time_certificate_or_signature_is_refused(tsa, reply):
    chain = [certificate(tsa, name) for name in ("signer", "intermediate")]
    ends = [reply.index(der) + len(der) for der in chain]
    last_digit_of_the_time = reply.index(b"\x18\x0f20") + 15
    for at in (last_digit_of_the_time, ends[0] - 1, ends[1] - 1, len(reply) - 1):
        assert not is_accepted(tsa, reply[:at] + bytes([reply[at] ^ 1]) + reply[at + 1 :])


@pytest.mark.parametrize(
    "junk",
    [b"", b"<html>", b"\x30\x00", b"\x30\x05" + GRANTED, b"\x30\x80" * 5000, b"\x30\x84\xff\xff"],
    ids=["empty", "page", "no-status", "no-token", "nested", "length"],
)
def test_what_is_no_reply_is_refused(tsa, junk):
    assert not is_accepted(tsa, junk)


def test_only_a_constructed_element_may_have_an_indefinite_length(tsa, reply):
    sha256_and_null = bytes.fromhex("6086480165030402010500")
    assert not is_accepted(tsa, reply.replace(sha256_and_null, sha256_and_null[:-1] + b"\x80", 1))


def test_a_reply_that_is_cut_short_is_refused(tsa, reply):
    assert not is_accepted(tsa, reply[:-1])
    with pytest.raises(BadEvidence, match=r"it is cut short, or not an RFC 3161 reply$"):
        check_timestamp(reply[:-1], DOCUMENT, [], "the reply")
