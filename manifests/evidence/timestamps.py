"""RFC 3161 timestamps: a third party's word that a document existed at a certain time."""

from datetime import datetime
from pathlib import Path
from typing import Literal

from asn1crypto import parser
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from rfc3161_client import (
    HashAlgorithm,
    TimestampRequestBuilder,
    TimeStampResponse,
    VerificationError,
    VerifierBuilder,
    decode_timestamp_response,
)

from sealrun.manifests.errors import BadEvidence, BadInput
from sealrun.manifests.fields import Signed
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.io.files import read_bytes

TOKEN_SUFFIX = ".tsr"

_GRANTED, _GRANTED_WITH_MODIFICATIONS = 0, 1
# Kinds of ASN.1 element, as class, method and tag.
_CONSTRUCTED = 1
_SEQUENCE, _STRING_IN_PARTS, _SETS = (0, 1, 16), (0, 1, 4), ((0, 1, 17), (2, 1, 0))
# Where a reply has its sets of algorithms, certificates and signers.
_DEPTH_OF_SETS = 4
_CERTIFICATE_HASHES = (hashes.SHA1(), hashes.SHA256(), hashes.SHA384(), hashes.SHA512())


class Timestamp(Signed):
    """Binds the authority's reply, which lies beside this record, to a receipt."""

    record_name = "timestamp"

    version: Literal[1] = 1
    at: datetime


def load_certificates(path: Path) -> list[x509.Certificate]:
    hint = "Give the timestamp authority's root certificate, in PEM."
    try:
        return x509.load_pem_x509_certificates(read_bytes(path, hint=hint))
    except ValueError as error:
        raise BadInput("holds no certificate", place=path, hint=hint) from error


def timestamp_request(document: bytes) -> bytes:
    builder = TimestampRequestBuilder().data(document).hash_algorithm(HashAlgorithm.SHA256)
    return builder.cert_request(cert_request=True).build().as_bytes()


def check_timestamp(
    token: bytes, document: bytes, roots: list[x509.Certificate], place: object
) -> datetime:
    """The time in the token. Without roots, only that it is about this document is checked."""
    try:
        strict_token, signed_attributes = _normalise(token)
        response = decode_timestamp_response(strict_token)
        if roots:
            VerifierBuilder(roots=roots).build().verify_message(response, document)
            _check_signing_certificate(response, signed_attributes)
        if response.tst_info.message_imprint.message.hex() != sha256(document):
            raise VerificationError("it is about another document")
        return response.tst_info.gen_time
    except (ValueError, x509.InvalidVersion, VerificationError) as error:
        raise BadEvidence(f"is not a valid timestamp: {error}", place=place) from error


def _check_signing_certificate(response: TimeStampResponse, signed_attributes: bytes) -> None:
    """RFC 3161 has the signature cover a hash of the signer's certificate. The library skips it."""
    (signer,) = response.signed_data.signer_infos
    for certificate in map(x509.load_der_x509_certificate, response.signed_data.certificates):
        if (certificate.issuer, certificate.serial_number) != (signer.issuer, signer.serial_number):
            continue
        if any(certificate.fingerprint(h) in signed_attributes for h in _CERTIFICATE_HASHES):
            return
    raise VerificationError("its signature does not cover the signer's certificate")


def _normalise(token: bytes) -> tuple[bytes, bytes]:
    """The reply as the library wants it, and its signed attributes.

    The library takes only DER and the status "granted". Authorities also send BER, such as unsorted
    certificates, and OpenSSL accepts that. The signature covers nothing that is changed here.
    """
    from asn1crypto import tsp  # Slow to import, and most workspaces have no authority.

    try:
        # By itself, since a refusal has no token and `TimeStampResp` requires one.
        status = int(tsp.PKIStatusInfo.load(parser.parse(token)[4])["status"])
        if status in (_GRANTED, _GRANTED_WITH_MODIFICATIONS):
            stamp = tsp.TimeStampResp.load(token)["time_stamp_token"]
            attributes = stamp["content"]["signer_infos"][0]["signed_attrs"].contents
            granted = tsp.PKIStatusInfo({"status": _GRANTED}).dump()
            contents = granted + parser.emit(*_SEQUENCE, stamp.contents)
            return _as_der(*_SEQUENCE, contents), attributes
    except (ValueError, LookupError, TypeError, RecursionError):
        raise ValueError("it is cut short, or not an RFC 3161 reply") from None
    raise ValueError(f"the authority refused, with status {status % 2**32}")


def _as_der(class_: int, method: int, tag: int, contents: bytes, depth: int = 0) -> bytes:
    """asn1crypto's own `dump` may also respell what is signed, such as a time or a certificate."""
    members = []
    while method == _CONSTRUCTED and contents:
        *kind, header, inner, trailer = parser.parse(contents)
        members.append(_as_der(kind[0], kind[1], kind[2], inner, depth + 1))
        contents = contents[len(header + inner + trailer) :]
    if (class_, method, tag) == _STRING_IN_PARTS:
        return bytes(parser.emit(0, 0, tag, b"".join(parser.parse(part)[4] for part in members)))
    if depth == _DEPTH_OF_SETS and (class_, method, tag) in _SETS:
        members.sort()
    return bytes(parser.emit(class_, method, tag, contents + b"".join(members)))
