"""DSSE envelopes around in-toto statements, signed with ECDSA P-256."""

import base64
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Generic, Self, TypeVar

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import Field, TypeAdapter

from sealrun.manifests.errors import BadEvidence, BadInput
from sealrun.manifests.fields import Sha256, Signed
from sealrun.manifests.git import line_ends
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.io.files import pretty_json, read_bytes

PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
_PEM_BLOCK = re.compile(rb"-----BEGIN .*?-----END [^-]*-----", re.S)
_ECDSA = ec.ECDSA(hashes.SHA256())
_SUBJECTS = TypeAdapter(dict[Annotated[str, Field(pattern=r"^[^\x00]+$")], Sha256])

Predicate = TypeVar("Predicate", bound=Signed)


@dataclass(frozen=True)
class Statement(Generic[Predicate]):
    subjects: dict[str, str]
    predicate: Predicate
    key_id: str


def predicate_type(model: type[Signed]) -> str:
    return f"urn:sealrun:{model.record_name}:v1"


def preauthenticated(payload_type: str, payload: bytes) -> bytes:
    return b"DSSEv1 %d %b %d %b" % (len(payload_type), payload_type.encode(), len(payload), payload)


def _envelope(payload: bytes, key_id: str, signature: str) -> bytes:
    return pretty_json(
        {
            "payloadType": PAYLOAD_TYPE,
            "payload": base64.b64encode(payload).decode(),
            "signatures": [{"keyid": key_id, "sig": signature}],
        }
    )


@dataclass(frozen=True)
class PublicKey:
    """A workspace's key. Its file also holds the keys that it replaced, the newest first."""

    key: ec.EllipticCurvePublicKey
    retired: tuple["PublicKey", ...] = ()

    @classmethod
    def load(cls, path: Path) -> Self:
        hint = "Give the signer's keys/signing.pub."
        keys = []
        for block in _PEM_BLOCK.findall(read_bytes(path, hint=hint)) or [b""]:
            try:
                key = serialization.load_pem_public_key(block)
            except (ValueError, UnsupportedAlgorithm) as error:
                raise BadInput("is not a public key in PEM", place=path, hint=hint) from error
            if not isinstance(key, ec.EllipticCurvePublicKey) or key.curve.name != "secp256r1":
                raise BadInput("is not an ECDSA P-256 key", place=path, hint=hint)
            keys.append(key)
        return cls(keys[0], tuple(map(cls, keys[1:])))

    @property
    def every(self) -> tuple["PublicKey", ...]:
        return (self, *self.retired)

    @cached_property
    def id(self) -> str:
        """The OpenSSH fingerprint."""
        line = self.key.public_bytes(
            serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
        )
        digest = bytes.fromhex(sha256(base64.b64decode(line.split()[1])))
        return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")

    def pem(self) -> bytes:
        form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        return b"".join(one.key.public_bytes(*form) for one in self.every)

    def signed(self, payload_type: str, payload: bytes, signature: str) -> bool:
        try:
            raw = base64.b64decode(signature, validate=True)
            self.key.verify(raw, preauthenticated(payload_type, payload), _ECDSA)
        except (InvalidSignature, ValueError):
            return False
        # Base64 has spare bits in its last character; no byte may change unnoticed.
        return base64.b64encode(raw).decode() == signature

    def open(self, envelope: bytes, model: type[Predicate], place: object) -> Statement[Predicate]:
        """What the envelope says, if one of these keys signed it and not one byte has changed."""
        try:
            outer = json.loads(envelope)
            payload = base64.b64decode(outer["payload"], validate=True)
            key_id, signature = (str(outer["signatures"][0][key]) for key in ("keyid", "sig"))
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise BadEvidence("is not a DSSE envelope", place=place) from error
        signer = next((one for one in self.every if one.id == key_id), self)
        if not signer.signed(PAYLOAD_TYPE, payload, signature):
            cause = "was changed after it was signed"
            if key_id != signer.id:
                cause = f"names the signer {key_id[:60]!r}, but the trusted key is {self.id}"
            raise BadEvidence(cause, place=place)
        if envelope != _envelope(payload, signer.id, signature):
            raise BadEvidence(
                "was changed outside its signed part", place=place, hint=line_ends(envelope)
            )
        try:
            statement = json.loads(payload)
            if statement["predicateType"] != predicate_type(model):
                cause = f"holds {statement['predicateType']}, not {predicate_type(model)}"
                raise BadEvidence(cause, place=place, hint="A newer sealrun may read it.")
            subjects = _SUBJECTS.validate_python(
                {s["name"]: s["digest"]["sha256"] for s in statement["subject"]}
            )
            predicate = model.model_validate(statement["predicate"])
            predicate.model_dump(mode="json")  # What could not have been written is not read.
            return Statement(subjects, predicate, signer.id)
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise BadEvidence("is signed, but not in a known format", place=place) from error


@dataclass(frozen=True)
class Signer:
    key: ec.EllipticCurvePrivateKey
    retired: tuple[PublicKey, ...] = ()

    @classmethod
    def generate(cls) -> Self:
        return cls(ec.generate_private_key(ec.SECP256R1()))

    @classmethod
    def load(cls, path: Path) -> Self:
        hint = "Restore it from your backup. If it is lost, run `sealrun rekey`."
        try:
            key = serialization.load_pem_private_key(read_bytes(path, hint=hint), None)
        except (ValueError, TypeError, UnsupportedAlgorithm) as error:
            raise BadInput("is not a private key in PEM", place=path, hint=hint) from error
        if not isinstance(key, ec.EllipticCurvePrivateKey) or key.curve.name != "secp256r1":
            raise BadInput("is not an ECDSA P-256 key", place=path, hint=hint)
        return cls(key)

    @cached_property
    def public(self) -> PublicKey:
        return PublicKey(self.key.public_key(), self.retired)

    def pem(self) -> bytes:
        return self.key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )

    def sign(self, payload_type: str, payload: bytes, *, repeatably: bool = False) -> str:
        """`repeatably` is by RFC 6979, if this OpenSSL has it."""
        algorithm = _ECDSA
        if repeatably:
            with suppress(UnsupportedAlgorithm):
                algorithm = ec.ECDSA(hashes.SHA256(), deterministic_signing=True)
        signature = self.key.sign(preauthenticated(payload_type, payload), algorithm)
        return base64.b64encode(signature).decode()

    def envelope(
        self, subjects: Mapping[str, str], predicate: Signed, *, repeatably: bool = False
    ) -> bytes:
        statement = {
            "_type": STATEMENT_TYPE,
            "subject": [{"name": n, "digest": {"sha256": subjects[n]}} for n in sorted(subjects)],
            "predicateType": predicate_type(type(predicate)),
            "predicate": predicate.model_dump(mode="json"),
        }
        payload = json.dumps(statement, separators=(",", ":")).encode()
        signature = self.sign(PAYLOAD_TYPE, payload, repeatably=repeatably)
        return _envelope(payload, self.public.id, signature)
