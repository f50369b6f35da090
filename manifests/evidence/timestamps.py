"""RFC 3161 timestamps: a third party's word that a document existed at a certain time."""

from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal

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

# ASN.1 tags. Bit 0x20 marks an element that holds other elements.
_CONSTRUCTED, _OCTET_STRING, _SET, _FIELD_0 = 0x20, 0x04, 0x31, 0xA0
_GRANTED, _GRANTED_WITH_MODIFICATIONS = b"\0", b"\1"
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


@dataclass
class _Element:
    tag: int
    value: bytes = b""
    children: list["_Element"] = field(default_factory=list)

    def der(self) -> bytes:
        body = self.value + b"".join(child.der() for child in self.children)
        size = len(body).to_bytes((len(body).bit_length() + 7) // 8 or 1)
        length = size if len(body) < 0x80 else bytes([0x80 + len(size)]) + size
        return bytes([self.tag]) + length + body


def _normalise(token: bytes) -> tuple[bytes, bytes]:
    """The reply as the library wants it, and its signed attributes.

    The library takes only DER and the status "granted". Authorities also send BER, such as unsorted
    certificates, and OpenSSL accepts that. The signature covers nothing that is changed here.
    """
    try:
        reply, _ = _read_ber(token, 0)
        status = reply.children[0].children[0]
        if status.value not in (_GRANTED, _GRANTED_WITH_MODIFICATIONS):
            raise ValueError(
                f"the authority refused, with status {int.from_bytes(status.value[:4])}"
            )
        status.value = _GRANTED
        signed_data = reply.children[1].children[1].children[0]
        for member in signed_data.children:
            if member.tag in (_SET, _FIELD_0):
                member.children.sort(key=_Element.der)
        signer = signed_data.children[-1].children[0]
        return reply.der(), signer.children[3].der()
    except (IndexError, RecursionError):
        raise ValueError("it is cut short, or not an RFC 3161 reply") from None


def _read_ber(data: bytes, at: int) -> tuple[_Element, int]:
    """The element that starts at `at`, and where it ends."""
    element, length, at = _Element(data[at]), data[at + 1], at + 2
    is_indefinite = length == 0x80
    if length >= 0x80:
        length, at = int.from_bytes(data[at : at + length - 0x80]), at + length - 0x80
    end = at + length
    if end > len(data) or (is_indefinite and not element.tag & _CONSTRUCTED):
        raise IndexError
    if not element.tag & _CONSTRUCTED:
        element.value = data[at:end]
        return element, end
    while data[at : at + 2] != b"\0\0" if is_indefinite else at < end:
        child, at = _read_ber(data, at)
        element.children.append(child)
    if at > end and not is_indefinite:
        raise IndexError
    if element.tag == _OCTET_STRING | _CONSTRUCTED:
        element = _Element(_OCTET_STRING, b"".join(child.value for child in element.children))
    return element, at + 2 if is_indefinite else at
