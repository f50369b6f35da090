import json
from base64 import b64encode
from types import SimpleNamespace

import pytest
from huggingface_hub import constants
from tokenizers.pre_tokenizers import ByteLevel

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.node import Triage
from sealrun.manifests.inputs.model_manifest import MANIFEST_FILE, ModelManifest
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.commands import new
from sealrun.orchestrator.commands.vllm import harmony
from sealrun.orchestrator.commands.vllm.hardware import hardware_for
from sealrun.orchestrator.commands.vllm.template import prompt_end
from sealrun.orchestrator.gates.inventory import triage_checks
from sealrun.orchestrator.plan.pin import pin
from sealrun.orchestrator.rows import read_row
from sealrun.runners.agent.staging.triage import look_through
from tests.parts.mirror import HubMirror
from tests.parts.model_families import FAMILIES, PLAIN, TENSORS, repository

COMMIT = "c0ffee" + "0" * 34
WORDS = ["!", " the", "\n\n", "é", "\x7f\xad"]
VOCABULARY = b"".join(b"%s %d\n" % (b64encode(w.encode()), n) for n, w in enumerate(WORDS))


@pytest.fixture(scope="module")
def mirror():
    with HubMirror() as mirror:
        yield mirror


@pytest.fixture
def write(mirror, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "ENDPOINT", mirror.url)
    address = mirror.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(harmony, "SHA256", sha256(VOCABULARY))
    monkeypatch.setattr(harmony, "BYTES", len(VOCABULARY))
    warnings, workspace = [], Workspace(tmp_path)

    def write(files):
        # Nothing can be told from this name.
        mirror.add("org/tuned", COMMIT, files)
        path = new.new_row(workspace, "mine", None, "org/tuned", warnings.append)
        row, pins = read_row(path), path.with_name(MANIFEST_FILE)
        snapshots = ModelManifest.load(pins, row).snapshots if pins.exists() else []
        pinned = {s.name: {file.path: file.sha256 for file in s.files} for s in snapshots}
        words = row.serve.command
        flags = dict(zip(words, [*words[1:], None], strict=True))
        return SimpleNamespace(
            row=row, flags=flags, pinned=pinned, warnings=warnings, workspace=workspace
        )

    return write


@pytest.mark.parametrize(
    ("call", "parser"),
    [
        (r"""{{ "<tool_call>\n{\"name\": NAME, \"arguments\": {}}" }}""", "hermes"),
        ("<tool_call><function=NAME><parameter=KEY>", "qwen3_coder"),
        ("<tool_call>NAME(KEY=VALUE)", None),
        ("[TOOL_CALLS] that is no token", None),
    ],
)
def test_tool_calls_are_parsed_as_the_template_writes_them(write, call, parser):
    flags = write(repository("qwen2", call + PLAIN)).flags
    assert flags.get("--tool-call-parser") == parser
    assert ("--enable-auto-tool-choice" in flags) == bool(parser)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_gets_a_row_that_can_start(write, tmp_path, name):
    files, parser, is_invariant = FAMILIES[name]
    if name == "gpt-oss":
        files = with_vocabulary(files)
    made = write(files)
    assert made.row.serve.command[:3] == ["vllm", "serve", "/models/base"]
    assert (made.flags.get("--reasoning-parser"), made.warnings) == (parser, [])
    assert made.row.serve.env.get("VLLM_BATCH_INVARIANT") == ("1" if is_invariant else None)
    assert made.row.hardware.compute_capability == "8.0"
    assert (made.flags["--max-num-seqs"], made.flags["--max-model-len"]) == ("256", "32768")
    pinned = made.pinned["base"]
    assert len([path for path in pinned if files[path] in (TENSORS, b"x")]) == 1
    assert ("configuration.py" in pinned) == ("--trust-remote-code" in made.flags)
    # The inventory gate would refuse a false claim, after the weights had been paid for.
    (staged := tmp_path / "staged").mkdir()
    for path in pinned:
        (staged / path).write_bytes(files[path])
    checks = triage_checks(made.row, {"base": Triage(**look_through(str(staged)))})
    assert all(check.passed for check in checks)
    assert made.row.author_code == ("--trust-remote-code" in made.flags)


def with_vocabulary(files):
    spell = ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str
    vocab = {spell(word)[0][0]: rank for rank, word in reversed(list(enumerate(WORDS)))}
    return files | {"tokenizer.json": json.dumps({"model": {"vocab": vocab}}).encode()}


def test_gpt_oss_gets_its_vocabulary_from_its_tokenizer(write):
    made = write(with_vocabulary(FAMILIES["gpt-oss"][0]))
    assert made.row.serve.env["TIKTOKEN_ENCODINGS_BASE"] == "/models/harmony"
    assert made.pinned["harmony"] == {"o200k_base.tiktoken": sha256(VOCABULARY)}
    assert made.row.weights[1].shared


def test_with_another_tokenizer_the_row_waits_for_the_vocabulary(write):
    made = write(repository("gpt_oss", more={"tokenizer.json": {"model": {"vocab": {"a": 0}}}}))
    file = made.workspace.rows / "mine" / "harmony" / harmony.FILE
    assert not made.pinned and f"{harmony.ADDRESS} as {file}" in made.warnings[0]
    with pytest.raises(BadInput, match="have no files"):
        pin(made.workspace, "mine")
    file.write_bytes(VOCABULARY)
    assert pin(made.workspace, "mine").snapshots[1].files[0].sha256 == sha256(VOCABULARY)


@pytest.mark.parametrize(
    ("name", "is_own"),
    [
        ("mistral", False),
        ("mistral-without-a-template", True),
        ("magistral-in-its-own-format", True),
    ],
)
def test_mistrals_format_is_used_where_the_other_cannot_chat(write, name, is_own):
    made = write(FAMILIES[name][0])
    assert ("consolidated.safetensors" in made.pinned["base"]) == is_own
    for flag in ("--load-format", "--config-format", "--tokenizer-mode"):
        assert made.flags.get(flag) == ("mistral" if is_own else None)


@pytest.mark.parametrize(
    ("name", "runs"),
    [("r1", False), ("phi4-mini", False), ("nemotron3", True), ("kimi-thinking", True)],
)
def test_an_authors_code_runs_only_where_it_is_needed(write, name, runs):
    assert ("--trust-remote-code" in write(FAMILIES[name][0]).flags) == runs


def test_code_in_another_repository_is_pinned_and_found_offline(write, mirror):
    mirror.add("org/first", "1" * 40, repository("novel"))
    made = write(repository("novel", config={"auto_map": {"AutoConfig": "org/first--a.B"}}))
    code = made.row.weights[1]
    assert (code.repo, code.revision, code.hub_cache) == ("org/first", "1" * 40, True)
    assert list(made.pinned[code.name]) == ["configuration.py"]


def test_a_model_that_cannot_chat_is_named(write):
    assert "has no chat template" in write(repository("gpt2", None)).warnings[0]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (
            repository("mllama", config={"architectures": ["MllamaForConditionalGeneration"]}),
            "no longer",
        ),
        (repository("llama", more={"model.safetensors": None}), "no config.json with safetensors"),
        (repository("llama", more={"tokenizer_config.json": b"["}), "is no JSON object"),
        (repository("new", config={"auto_map": {"AutoConfig": '"\n--a.B'}}), "repo"),
    ],
)
def test_a_model_that_cannot_be_served_leaves_no_row(write, tmp_path, files, cause):
    with pytest.raises(BadInput, match=cause):
        write(files)
    assert not (tmp_path / "rows" / "mine").exists()


@pytest.mark.parametrize(
    "template",
    [
        "{% if %}<think>",
        "{{ " + "(" * 5000 + ")" * 5000 + " }}<think>",
        "{% set a = 'aa' %}" + "{% set a = a + a %}" * 99 + "{{ a }}{{ 9 ** (9 ** 99) }}",
        "{% for _ in range(10 ** 99) %}<think>{% endfor %}",
    ],
    ids=["broken", "deep", "huge", "endless"],
)
def test_a_template_is_never_run(template):
    assert not prompt_end(template).endswith("<think>")


@pytest.mark.parametrize(
    ("config", "context"),
    [
        ({"n_positions": 1024}, 1024),
        ({"max_position_embeddings": 2**17, "seq_length": 8192}, 8192),
        ({"text_config": {"model_type": "gemma3_text"}}, 2**15),
    ],
)
def test_the_context_is_one_that_vllm_takes(config, context):
    assert hardware_for(1, config)[0] == context


def test_a_hybrid_model_has_room_for_the_state_of_every_slot():
    config = {"num_hidden_layers": 32, "num_key_value_heads": 2, "max_position_embeddings": 2**15}
    state = {"mamba_num_heads": 128, "mamba_head_dim": 80, "ssm_state_size": 128}
    hybrid = config | state | {"hybrid_override_pattern": "MMMMMM-*" * 4}
    assert (hardware_for(17, config)[2], hardware_for(17, hybrid)[2]) == (24, 48)
