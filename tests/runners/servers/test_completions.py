"""The numpy engine on a tiny made-up Llama. `make conformance` holds the real one to PEFT."""

import json
import math

import numpy as np
import pytest

from sealrun.manifests.bundled.rows.demo_llama import _llama
from sealrun.manifests.bundled.rows.demo_llama.completions import Engine, EngineError, load_models
from tests.runners.servers.shim_rig import top_logprobs, write_tokenizer

WIDTH, HEAD, VOCABULARY = 16, 4, 300
SHAPES = {
    "self_attn.q_proj": (WIDTH, WIDTH),
    "self_attn.k_proj": (2 * HEAD, WIDTH),
    "self_attn.v_proj": (2 * HEAD, WIDTH),
    "self_attn.o_proj": (WIDTH, WIDTH),
    "mlp.gate_proj": (24, WIDTH),
    "mlp.up_proj": (24, WIDTH),
    "mlp.down_proj": (WIDTH, 24),
    "input_layernorm": (WIDTH,),
    "post_attention_layernorm": (WIDTH,),
}
CONFIG = {"model_type": "llama", "num_attention_heads": 4, "num_key_value_heads": 2}
CONFIG |= {"num_hidden_layers": 2, "rms_norm_eps": 1e-5, "rope_theta": 100}
LORA = {"peft_type": "LORA", "r": 2, "lora_alpha": 6}
IDS = [5, 9, 200, 9, 31, 7, 120]


def drawn(shapes):
    draw = np.random.default_rng(0)
    return {name: draw.normal(0, 0.4, shape).astype("<f4") for name, shape in shapes.items()}


PROJECTIONS = {f"model.layers.{n}.{m}": shape for n in range(2) for m, shape in SHAPES.items()}
WEIGHTS = drawn(
    {f"{module}.weight": shape for module, shape in PROJECTIONS.items()}
    | {"model.embed_tokens.weight": (VOCABULARY, WIDTH), "model.norm.weight": (WIDTH,)}
)
FACTORS = drawn(
    {
        f"base_model.model.{module}.lora_{side}.weight": size
        for module, shape in PROJECTIONS.items()
        if len(shape) == 2
        for side, size in (("A", (2, shape[1])), ("B", (shape[0], 2)))
    }
)


def write_tensors(path, tensors, dtype="F32"):
    header, data = {"__metadata__": {}}, b""
    for name, values in tensors.items():
        offsets = [len(data), len(data) + values.nbytes]
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": offsets}
        data += values.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def models_in(folder, factors=FACTORS, lora=LORA, config=CONFIG):
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "adapter_config.json").write_text(json.dumps(lora))
    write_tensors(folder / "model.safetensors", WEIGHTS)
    write_tensors(folder / "adapter_model.safetensors", factors)
    return load_models(folder, "base", [f"tuned={folder}"])


def by_the_book(weights, ids):
    """One position and one head at a time, with complex numbers for the rotation."""

    def norm(x, name):
        return x / math.sqrt(x @ x / WIDTH + 1e-5) * weights[f"{name}.weight"]

    def turned(x, position):
        return (x[:2] + 1j * x[2:]) * np.exp(1j * position * np.array([1, 0.1]))

    past = {0: [], 1: []}
    for position, token in enumerate(ids):
        x = weights["model.embed_tokens.weight"][token].astype(float)
        for n, seen in past.items():
            w = {m.split(".")[-1]: weights[f"model.layers.{n}.{m}.weight"] for m in SHAPES}
            y = norm(x, f"model.layers.{n}.input_layernorm")
            q, k, v = ((w[f"{part}_proj"] @ y).reshape(-1, HEAD) for part in "qkv")
            seen.append(([turned(one, position) for one in k], v))
            heads = []
            for h, query in enumerate(q):
                scores = [np.vdot(turned(query, position), ks[h // 2]).real / 2 for ks, _ in seen]
                heads.append(np.average([vs[h // 2] for _, vs in seen], 0, np.exp(scores)))
            x = x + w["o_proj"] @ np.concatenate(heads)
            y = norm(x, f"model.layers.{n}.post_attention_layernorm")
            gate = w["gate_proj"] @ y
            x = x + w["down_proj"] @ (gate / (1 + np.exp(-gate)) * (w["up_proj"] @ y))
    return weights["model.embed_tokens.weight"] @ norm(x, "model.norm")


@pytest.mark.parametrize("block", [3, 256])
def test_the_forward_pass_and_the_unmerged_adapter_equal_the_plain_sums(
    tmp_path, monkeypatch, block
):
    monkeypatch.setattr(_llama, "_QUERIES_AT_ONCE", block)
    models, merged = models_in(tmp_path), dict(WEIGHTS)
    for module in (module for module, shape in PROJECTIONS.items() if len(shape) == 2):
        down, up = (FACTORS[f"base_model.model.{module}.lora_{side}.weight"] for side in "AB")
        merged[f"{module}.weight"] = WEIGHTS[f"{module}.weight"] + 3 * up @ down
    assert models["tuned"](IDS) == pytest.approx(by_the_book(merged, IDS), abs=1e-4)
    assert models["base"](IDS) == pytest.approx(by_the_book(WEIGHTS, IDS), abs=1e-4)


def test_bfloat16_is_widened_exactly(tmp_path):
    write_tensors(tmp_path / "t", {"x": np.array([0x3F80, 0xC020], "<u2")}, "BF16")
    assert _llama.read_safetensors(tmp_path / "t")["x"].tolist() == [1, -2.5]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"lora": LORA | {"use_dora": True}}, "use_dora"),
        ({"config": CONFIG | {"model_type": "gemma"}}, "not llama"),
        ({"factors": FACTORS | drawn({"lm_head.weight": (2, 2)})}, "not a LoRA factor"),
        ({"factors": dict(list(FACTORS.items())[1:])}, "do not fit"),
    ],
)
def test_what_it_would_serve_wrongly_it_does_not_load(tmp_path, change, cause):
    with pytest.raises(_llama.Unsupported, match=cause):
        models_in(tmp_path, **change)


@pytest.fixture
def complete(tmp_path):
    write_tokenizer(tmp_path)
    engine = Engine(models_in(tmp_path), tmp_path / "tokenizer.json", len(IDS) + 1)
    request = {"model": "tuned", "prompt": IDS, "max_tokens": 1, "temperature": 0, "logprobs": 3}
    request["return_tokens_as_token_ids"] = True
    return lambda **changes: engine.complete(json.dumps(request | changes).encode())


def test_logprobs_are_those_left_after_the_mask(complete):
    masked = top_logprobs(complete(allowed_token_ids=[1, 2, 3]))
    assert masked.keys() == {"token_id:1", "token_id:2", "token_id:3"}
    assert sum(map(math.exp, masked.values())) == pytest.approx(1)
    assert sum(map(math.exp, top_logprobs(complete()).values())) < 0.9


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        ({"prompt": [*IDS, 1]}, 400, "maximum context length"),
        ({"prompt": [-1]}, 400, "not a token id"),
        ({"prompt": "text"}, 400, "list of token ids"),
        ({"max_tokens": 2}, 400, "only requests"),
        ({"logprobs": 513}, 400, "1 to 512"),
        ({"model": "other"}, 404, "base, tuned"),
    ],
)
def test_what_it_cannot_do_it_refuses(complete, change, status, cause):
    with pytest.raises(EngineError, match=cause) as refused:
        complete(**change)
    assert refused.value.status == status
