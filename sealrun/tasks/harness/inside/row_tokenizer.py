"""The tokenizer that turns a harness's prompts into token ids."""

import re
import zlib
from types import SimpleNamespace
from typing import Any


class TrialTokenizer:
    """For a trial, which has no row. It cuts a text about as finely as real ones do."""

    bos_token_id, eos_token_id, eos_token = 1, 2, "</s>"
    _TOKEN = re.compile(r" ?[A-Za-z]{1,7}|\s{1,4}|.", re.DOTALL)

    def _ids(self, text: str) -> list[int]:
        tokens = self._TOKEN.findall(text)
        return [1000 + zlib.crc32(token.encode(errors="replace")) % 29_000 for token in tokens]

    def __call__(self, text: str | tuple[str, ...], **_: Any) -> SimpleNamespace:
        ids = self._ids(text) if isinstance(text, str) else list(map(self._ids, text))
        return SimpleNamespace(input_ids=ids)
