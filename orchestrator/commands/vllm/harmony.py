"""gpt-oss's vocabulary, which vLLM's harmony library would download from OpenAI at the start.

The model's own tokenizer.json holds the same tokens, so the file is made from that.
"""

from base64 import b64encode
from contextlib import suppress
from typing import Any

from sealrun.manifests.io.digests import sha256

FILE = "o200k_base.tiktoken"
ADDRESS = f"https://openaipublic.blob.core.windows.net/encodings/{FILE}"
# The library refuses a file with any other hash.
SHA256 = "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d"
BYTES, _TOKENS = 3_613_922, 199_998


def vocabulary(tokenizer: dict[str, Any]) -> bytes | None:
    """None if the tokenizer has other tokens."""
    # Byte-level BPE spells a visible byte as itself, and the rest in order from U+0100.
    visible = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    hidden = [byte for byte in range(0x100) if byte not in visible]
    byte_of = {chr(b): b for b in visible} | {chr(0x100 + n): b for n, b in enumerate(hidden)}
    with suppress(KeyError, TypeError, AttributeError):
        ranked = sorted((rank, token) for token, rank in tokenizer["model"]["vocab"].items())
        made = b"".join(
            b"%s %d\n" % (b64encode(bytes(byte_of[letter] for letter in token)), rank)
            for rank, token in ranked[:_TOKENS]
        )
        return made if sha256(made) == SHA256 else None
    return None
