"""Pinning from an author's `sha256sum` listing or OpenSSF model signature."""

import base64
import json
import subprocess

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.listings import check_against, read_checksums
from sealrun.manifests.inputs.row import WeightSource
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.io.trees import PinnedFile
from tests.lab import CHECKOUT
from tests.parts.mirror import HubMirror

FILES = {"model.bin": b"toy" * 1000, "part/caf\u00e9 1.json": b"{}"}
HASHES = {path: sha256(content) for path, content in FILES.items()}
PINS = [PinnedFile(path=path, size=len(FILES[path]), sha256=HASHES[path]) for path in FILES]


def listing(hashes=HASHES, form="{hash}  {path}\n"):
    return "".join(form.format(hash=digest, path=path) for path, digest in hashes.items())


def held(text, exclude=(), **options):
    weights = WeightSource(name="base", path="weights", exclude=exclude)
    return check_against(read_checksums(text, CHECKOUT / "SHA256SUMS"), weights, PINS, **options)


@pytest.mark.parametrize(
    "text",
    [
        listing(form="{hash} *./{path}\n"),
        listing(form="{hash}  /data/my model/{path}\n"),
        listing(form="SHA256 ({path}) = {hash}\n"),
        listing(form="SHA2-256({path})= {hash}\n"),
        listing(form="\\{hash}  model/{path}\n").replace("/", "\\\\"),
        listing({path: digest.upper() for path, digest in HASHES.items()}).replace("/", "\\"),
        listing().replace("\u00e9", "e\u0301"),
        "# release 2\n" + listing() * 2,
        listing(HASHES | {"SHA256SUMS": sha256(b""), ".git/HEAD": sha256(b"")}),
    ],
)
def test_a_listing_matches_as_any_tool_prints_it(text):
    agreement = held(text)
    assert (agreement.matched, agreement.unlisted) == (2, [])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            listing({"model.bin": "0" * 64, "b": "1" * 64}),
            "missing: b\n.*changed: model.bin\n.*not",
        ),
        (listing() + "0" * 32 + "  a", "line 3: the hash has 32 digits"),
        (listing() + "0" * 64 + "  ./model.bin", "line 3: .* listed twice"),
        ("<!DOCTYPE html>", "line 1: is not a SHA-256 hash"),
    ],
)
def test_all_that_is_at_odds_is_named(text, words):
    with pytest.raises(BadInput, match=words):
        held(text)


def test_files_on_one_side_only_pass_when_that_is_declared():
    assert held(listing(HASHES | {"a.md": "0" * 64}), ["*.md"]).left_out == ["a.md"]
    partial = listing({"model.bin": HASHES["model.bin"]})
    assert held(partial, allow_unlisted=True).unlisted == ["part/caf\u00e9 1.json"]
    with pytest.raises(BadInput, match=r"changed: model\.bin"):
        held(listing({"model.bin": "0" * 64}), allow_unlisted=True)
    with pytest.raises(BadInput, match="lists none of the files"):
        held(listing({"a.md": "0" * 64}), ["*.md"], allow_unlisted=True)


@pytest.fixture
def weights(lab):
    folder = lab.row(tables='[[weights]]\nname = "base"\npath = "weights"') / "weights"
    (folder / "part").mkdir(parents=True)
    for path, content in FILES.items():
        (folder / path).write_bytes(content)
    return folder


def test_a_listing_gives_the_manifest_that_pin_gives_or_none(lab, weights):
    sums, manifest = weights / "SHA256SUMS", weights.with_name("MODEL_MANIFEST.json")
    sums.write_bytes(subprocess.check_output(["sha256sum", *FILES], cwd=weights))
    assert lab.run("pin", "toy", "--from", sums)["imported"] == {
        "weights": "base",
        "format": "sha256sum",
        "signature": "none",
        "matched": 2,
        "unlisted": ["SHA256SUMS"],
        "left_out": [],
    }
    imported = manifest.read_bytes()
    lab.run("pin", "toy")
    assert manifest.read_bytes() == imported
    (weights / "model.bin").write_text("other")
    assert "changed: model.bin" in lab.run("pin", "toy", "--from", sums, expect=2).stderr
    assert "no signature" in lab.run("pin", "toy", "--from", sums, "--key", sums, expect=2).stderr
    assert "go with --from" in lab.run("pin", "toy", "--key", sums, expect=2).stderr
    assert manifest.read_bytes() == imported


def test_hub_weights_get_their_commit_and_the_other_weights_stay_pinned(lab, weights, tmp_path):
    lab.add_to_row("toy", '[[weights]]\nname = "hub"\nrepo = "org/model"')
    (sums := tmp_path / "sums").write_text(listing())
    assert "one of: base, hub" in lab.run("pin", "toy", "--from", sums, expect=2).stderr
    with HubMirror() as hub:
        hub.add("org/model", "a" * 40, FILES, lfs=lambda _: True)
        env = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "hf")}
        first = lab.finish(lab.start("pin", "toy", "--from", sums, "--weights", "hub", env=env), 0)
        assert [request for request in hub.requests if "/resolve/" in request.path] == []
    assert (first["snapshots"][1]["commit"], first["imported"]["matched"]) == ("a" * 40, 2)
    # Only the commit that was pinned is known here: the Hub is not asked again.
    second = lab.finish(lab.start("pin", "toy", "--from", sums, "--weights", "base", env=env), 0)
    assert second["snapshots"] == first["snapshots"]


def statement(files=HASHES, **serialization):
    """In the shape that model-signing 1.1 writes."""
    resources = [{"name": n, "algorithm": "sha256", "digest": d} for n, d in files.items()]
    whole = sha256(bytes.fromhex("".join(files.values())))
    how = {"method": "files", "hash_type": "sha256", "ignore_paths": [".github", "model.sig"]}
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": "model.bin", "digest": {"sha256": whole}}],
        "predicateType": "https://model_signing/signature/v1.0",
        "predicate": {"serialization": how | serialization, "resources": resources},
    }


def bundle(payload, signature=b"unsigned"):
    envelope = {
        "payload": base64.b64encode(payload).decode(),
        "payloadType": "application/vnd.in-toto+json",
        "signatures": [{"sig": base64.b64encode(signature).decode(), "keyid": ""}],
    }
    media_type = "application/vnd.dev.sigstore.bundle.v0.3+json"
    return json.dumps({"mediaType": media_type, "dsseEnvelope": envelope})


@pytest.mark.parametrize(
    ("curve", "digest"),
    [
        (ec.SECP256R1(), hashes.SHA256()),
        (ec.SECP384R1(), hashes.SHA384()),
        (ec.SECP521R1(), hashes.SHA512()),
    ],
)
def test_a_signature_counts_as_verified_only_with_its_key(lab, weights, tmp_path, curve, digest):
    key, payload = ec.generate_private_key(curve), json.dumps(statement()).encode()
    signed = b"DSSEv1 28 application/vnd.in-toto+json %d %b" % (len(payload), payload)
    signature, public = key.sign(signed, ec.ECDSA(digest)), tmp_path / "author.pub"
    pem = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    public.write_bytes(key.public_key().public_bytes(*pem))
    (weights / ".github").mkdir()
    (weights / ".github" / "notes").touch()
    (weights / "model.sig").write_text(bundle(payload, signature))
    pin = "pin", "toy", "--from", weights / "model.sig"
    assert "The signature was NOT verified" in lab.run(*pin, as_json=False).stdout
    imported = lab.run(*pin, "--key", public)["imported"]
    assert imported["signature"] == "verified"
    assert imported["unlisted"] == [".github/notes", "model.sig"]
    assert "was not signed by" in lab.run(*pin, "--key", lab.workspace.signing_pub, expect=1).stderr
    (weights / "model.sig").write_text(bundle(payload + b" ", signature))
    lab.run(*pin, "--key", public, expect=1)


def test_a_key_on_another_curve_is_called_that(lab, weights, tmp_path):
    key, public = ec.generate_private_key(ec.SECP256K1()), tmp_path / "author.pub"
    pem = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    public.write_bytes(key.public_key().public_bytes(*pem))
    (path := tmp_path / "model.sig").write_text(bundle(json.dumps(statement()).encode()))
    refused = lab.run("pin", "toy", "--from", path, "--key", public, expect=2)
    assert "is not a key that signs models" in refused.stderr


def test_signatures_of_other_shapes(lab, weights, tmp_path):
    def pin(statement, expect):
        (path := tmp_path / "model.sig").write_text(bundle(json.dumps(statement).encode()))
        return lab.run("pin", "toy", "--from", path, "--allow-unlisted", expect=expect)

    assert pin(statement({".": HASHES["model.bin"]}), 0)["imported"]["matched"] == 1
    assert "method: should be 'files'" in pin(statement(method="shards"), 2).stderr
    assert "hash_type: should be 'sha256'" in pin(statement(hash_type="blake2b"), 2).stderr
    shortened = statement()
    shortened["predicate"]["resources"].pop()
    assert "do not add up" in pin(shortened, 2).stderr
