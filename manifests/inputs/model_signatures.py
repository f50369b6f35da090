"""OpenSSF model signatures: a Sigstore bundle around an in-toto statement of file hashes.

model-signing verifies only against files on disk, and a Hub's weights are pinned without any. So
the statement is read here, and securesystemslib checks the envelope's signature.
"""

import base64
from pathlib import Path
from typing import Annotated, Literal

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from pydantic import BeforeValidator, Field
from securesystemslib import dsse
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import Signature, SSlibKey

from sealrun.manifests.errors import BadEvidence, BadInput
from sealrun.manifests.fields import Sha256, StoredModel
from sealrun.manifests.inputs.listings import Listing, hashes_by_path
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.io.files import read_text
from sealrun.manifests.io.parsing import parse_json

_CURVES = ("secp256r1", "secp384r1", "secp521r1")
_HINT = "Give the model.sig that `model_signing sign` 1.0 or newer writes, over whole files."


def _from_base64(text: object) -> bytes:
    if not isinstance(text, str):
        raise ValueError("must be a string in Base64")
    return base64.b64decode(text, validate=True)


_Base64 = Annotated[bytes, BeforeValidator(_from_base64)]


class _EnvelopeSignature(StoredModel):
    sig: _Base64


class _ModelEnvelope(StoredModel):
    payload_type: Literal["application/vnd.in-toto+json"] = Field(alias="payloadType")
    payload: _Base64
    signatures: list[_EnvelopeSignature] = Field(min_length=1, max_length=16)


class _Bundle(StoredModel):
    envelope: _ModelEnvelope = Field(alias="dsseEnvelope")


class _Subject(StoredModel):
    name: str
    digest: dict[str, str]


class _Serialization(StoredModel):
    # Hashes of shards, or by BLAKE, cannot be held against a whole file's SHA-256.
    method: Literal["files"]
    hash_type: Literal["sha256"]
    ignore_paths: list[str] = Field(default_factory=list, max_length=1000)


class _SignedFile(StoredModel):
    name: str
    digest: Sha256


class _Predicate(StoredModel):
    serialization: _Serialization
    resources: list[_SignedFile]


class _ModelStatement(StoredModel):
    predicate_type: Literal["https://model_signing/signature/v1.0"] = Field(alias="predicateType")
    subject: list[_Subject] = Field(min_length=1, max_length=1)
    predicate: _Predicate


def read_model_signature(text: str, path: Path, key: Path | None = None) -> Listing:
    """The signature is verified only with `key`, never with what the bundle itself brings."""
    envelope = parse_json(text, _Bundle, path, hint=_HINT).envelope
    if key:
        _verify(envelope, key, path)
    statement = parse_json(
        envelope.payload.decode(errors="replace"), _ModelStatement, path, hint=_HINT
    )
    (model,), resources = statement.subject, statement.predicate.resources
    if model.digest.get("sha256") != sha256(bytes.fromhex("".join(r.digest for r in resources))):
        cause = "the hashes of its files do not add up to the hash of its model"
        raise BadInput(cause, place=path, hint="Fetch it again from its author.")
    # A model that is one file is listed as ".".
    entries = [(str(path), model.name if r.name == "." else r.name, r.digest) for r in resources]
    return Listing(
        path,
        "openssf",
        hashes_by_path(entries, path),
        statement.predicate.serialization.ignore_paths,
        "verified" if key else "not verified",
    )


def _verify(envelope: _ModelEnvelope, key_file: Path, path: Path) -> None:
    hint = "Give the author's public key: ECDSA on P-256, P-384 or P-521, in PEM."
    try:
        public = load_pem_public_key(read_text(key_file, hint=hint).encode())
    except (ValueError, UnsupportedAlgorithm) as error:
        raise BadInput("is not a public key in PEM", place=key_file, hint=hint) from error
    if not (isinstance(public, EllipticCurvePublicKey) and public.curve.name in _CURVES):
        raise BadInput("is not a key that signs models", place=key_file, hint=hint)
    key = SSlibKey.from_crypto(public)
    # A model's signature does not name its key.
    signatures = {one.sig.hex(): Signature(key.keyid, one.sig.hex()) for one in envelope.signatures}
    try:
        dsse.Envelope(envelope.payload, envelope.payload_type, signatures).verify([key], 1)
    except VerificationError:
        hint = "Do not rely on it. Check that the key is the author's, and fetch both again."
        cause = f"was not signed by {key_file}, or was changed since"
        raise BadEvidence(cause, place=path, hint=hint) from None
