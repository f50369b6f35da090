"""The tokenizer that turns a harness's prompts into token ids."""

import json
import re
import tempfile
import zlib
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from .messages import ROW_FILES, TOKENIZER_SETTINGS, Refused

# Any other setting may name code, a template or a file.
_KEPT = re.compile(
    r"\w+_token|(additional|extra)_special_tokens|added_tokens_decoder|add_prefix_space|legacy"
    r"|do_lower_case|split_special_tokens|strip_accents|tokenize_chinese_chars|fix_mistral_regex"
)
_CLASS = re.compile(r"(?!Auto|Rag)[A-Za-z0-9]+Tokenizer(Fast)?|TokenizersBackend")
_NAMES = {
    "tokenizer_class": _CLASS,
    "model_type": re.compile(r"[\w-]+"),
    "model_name": re.compile(r"[\w-]+"),
    "transformers_version": re.compile(r"\w+(\.\w+)*"),
}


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


def data_only(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in settings.items()
        if _KEPT.fullmatch(key) or (key in _NAMES and _NAMES[key].fullmatch(str(value)))
    }


def _copy(file: Path, folder: Path) -> None:
    given = json.loads(data := file.read_bytes())
    if file.name in TOKENIZER_SETTINGS:
        (folder / file.name).write_text(json.dumps(data_only(given)))
        return
    # transformers would take a text here for a path.
    if any(isinstance(given["model"].get(key), str) for key in ("vocab", "merges")):
        raise ValueError(f"{file.name} does not hold its vocabulary itself")
    (folder / "tokenizer.json").write_bytes(data)


def row_tokenizer() -> Any:
    """From a copy that is data alone: a stranger wrote these files, and the gold lies near."""
    files = [path for path in sorted(Path(ROW_FILES).rglob("*")) if path.is_file()]
    with tempfile.TemporaryDirectory() as folder:
        try:
            for file in files:
                _copy(file, Path(folder))
            return import_module("transformers").AutoTokenizer.from_pretrained(
                folder, trust_remote_code=False
            )
        except Exception as error:
            names = ", ".join(str(file.relative_to(ROW_FILES)) for file in files)
            cause = f"the row's tokenizer ({names}) does not load: {type(error).__name__}: {error}"
            hint = "Pin a tokenizer.json that transformers reads without the model's own code."
            raise Refused(cause, hint) from error
