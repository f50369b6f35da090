import json
from types import SimpleNamespace

import pytest

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.pools import PoolRecord
from sealrun.tasks.harness.driver import HarnessDriver
from sealrun.tasks.harness.formats import Terms
from sealrun.tasks.harness.inside import row_tokenizer
from sealrun.tasks.harness.inside.messages import Refused

BASE = ["base/config.json", "base/tokenizer.json", "base/tokenizer_config.json"]
OTHERS = ["base/chat_template.jinja", "base/own.py", "lora/special_tokens_map.json"]


def row_files(pinned, needs_tokenizer=True):
    terms = Terms.model_construct(needs_tokenizer=needs_tokenizer)
    pool = PoolRecord.model_construct(name="p")
    return sorted(HarnessDriver(pool, [SimpleNamespace(sealrun=terms)], bytes).row_files(pinned))


def test_a_harness_gets_one_tokenizer_with_its_settings():
    assert row_files([*BASE, *OTHERS, "lora/tokenizer.json"]) == BASE
    assert row_files([*BASE[::-1], *OTHERS]) == BASE
    assert row_files(BASE, needs_tokenizer=False) == []


@pytest.mark.parametrize("named", ["lora/tokenizer.json", "lora/tok-v2.json"])
def test_the_one_that_the_row_names_wins(named):
    assert row_files([named, *BASE, *OTHERS]) == ["lora/special_tokens_map.json", named]


def test_a_row_without_one_is_told_the_fix():
    with pytest.raises(BadInput, match=r"pins no tokenizer\.json") as raised:
        row_files(["base/tokenizer_config.json", "base/tokenizer.model"])
    assert "[[weights]]" in raised.value.mend


def test_settings_lose_all_that_names_code_a_template_or_a_file():
    kept = {"eos_token": "</s>", "legacy": False, "tokenizer_class": "LlamaTokenizerFast"}
    lost = ("auto_map", "chat_template", "vocab_file", "vocab", "init_inputs", "gguf_file")
    assert row_tokenizer.data_only(kept | dict.fromkeys(lost, "/task/gold")) == kept
    for name in ("AutoModel", "AutoTokenizer", "own.OwnTokenizer"):
        assert row_tokenizer.data_only({"tokenizer_class": name}) == {}


def test_a_vocabulary_that_is_a_path_is_refused(tmp_path, monkeypatch):
    (tmp_path / "tokenizer.json").write_text(json.dumps({"model": {"vocab": "/task/gold"}}))
    monkeypatch.setattr(row_tokenizer, "ROW_FILES", str(tmp_path))
    with pytest.raises(Refused, match="does not hold its vocabulary"):
        row_tokenizer.row_tokenizer()
