"""Models' sizes, throughput passes and runs made directly, for the rules of GPU time."""

import json
from types import SimpleNamespace

from sealrun.manifests.evidence.receipt import Pins
from sealrun.manifests.evidence.scores import PinnedConfig
from sealrun.manifests.evidence.throughput import LoadStep, MeanRequest, Throughput
from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.weights import shape_of
from sealrun.tasks.jevbench.profile import JevBenchProfile

NEWEST = JevBenchProfile.load(JevBenchProfile.editions()[1])
CARD = "NVIDIA RTX PRO 6000 Blackwell Server Edition"


def config(kind, layers, width, inner, heads, shared_heads, head_width, **more):
    sizes = {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": inner}
    sizes |= {"num_attention_heads": heads, "num_key_value_heads": shared_heads}
    sizes |= {"head_dim": head_width, **more}
    is_flat = kind in ("qwen3", "qwen3_moe", "llama")
    return {"model_type": kind} | (sizes if is_flat else {"text_config": sizes})


_GEMMA_EXPERTS = {"top_k_experts": 8, "moe_intermediate_size": 704}
_QWEN_EXPERTS = {"num_experts_per_tok": 8, "moe_intermediate_size": 768}
_QWEN_NEWER_EXPERTS = _QWEN_EXPERTS | {"moe_intermediate_size": 512}
# Each with its gigabytes at two bytes a parameter.
MODELS = {
    "Gemma 4 31B": (config("gemma4", 60, 5376, 21504, 32, 16, 256, top_k_experts=None), 62.6),
    "Gemma 4 12B": (config("gemma4_unified", 48, 3840, 15360, 16, 8, 256), 24),
    "Gemma 4 E4B": (config("gemma4", 42, 2560, 10240, 8, 2, 256), 16),
    "Gemma 4 E2B": (config("gemma4", 35, 1536, 6144, 8, 1, 256), 10.3),
    "Gemma 4 26B-A4B": (config("gemma4", 30, 2816, 2112, 16, 8, 256, **_GEMMA_EXPERTS), 51.7),
    "DiffusionGemma 26B-A4B": (
        config("diffusion_gemma", 30, 2816, 2112, 16, 8, 256, **_GEMMA_EXPERTS),
        51.7,
    ),
    "Qwen3.5 27B": (config("qwen3_5", 64, 5120, 17408, 24, 4, 256), 55.6),
    "Qwen3.5 9B": (config("qwen3_5", 32, 4096, 12288, 16, 4, 256), 19.3),
    "Qwen3.5 4B": (config("qwen3_5", 32, 2560, 9216, 16, 4, 256), 9.3),
    "Qwen3.5 2B": (config("qwen3_5", 24, 2048, 6144, 8, 2, 256), 4.6),
    "Qwen3.5 0.8B": (config("qwen3_5", 24, 1024, 3584, 8, 2, 256), 1.8),
    "Qwen3.5 35B-A3B": (
        config("qwen3_5_moe", 40, 2048, None, 16, 2, 256, **_QWEN_NEWER_EXPERTS),
        72,
    ),
    "Qwen3 8B": (config("qwen3", 36, 4096, 12288, 32, 8, 128), 16.4),
    "Qwen3 0.6B": (config("qwen3", 28, 1024, 3072, 16, 8, 128), 1.5),
    "Qwen3 30B-A3B": (config("qwen3_moe", 48, 2048, 6144, 32, 4, 128, **_QWEN_EXPERTS), 61.1),
}


def configs_of(*models):
    """Each is a name from MODELS, or a config."""
    given = (MODELS[one][0] if isinstance(one, str) else one for one in models)
    shapes = (shape_of(json.dumps(one).encode()) for one in given)
    return {
        f"{n}/config.json": PinnedConfig(sha256=f"{n:064}", was_read=True, shape=shape)
        for n, shape in enumerate(shapes)
    }


def throughput(
    requests_per_s, *, reported=None, size=400, gpus=(CARD,), seconds=0.1, answered=9, **more
):
    # No price may go by these rates of tokens, which rest on the system's word.
    rates = dict.fromkeys(("tokens_per_s", "input_tokens_per_s", "output_tokens_per_s"), 9e9)
    rates |= {"at_once": 1, "requests_per_s": requests_per_s}
    spans = dict.fromkeys(("latency_p50_ns", "latency_p95_ns"), str(int(seconds * 1e9)))
    step = LoadStep(**rates, **spans, sent=9, answered=answered, refused=0, failed=0, steady_s=1)
    counts = {"reported_input_tokens": reported, "reported_output_tokens": reported and 0}
    request = MeanRequest(bytes=size, input_tokens=9e9, output_tokens=0, **counts)
    found = {"plateau": True, "stopped_by": "plateau", "token_basis": "reported"}
    found |= {"sized_like": None, "joules_per_1000_items": None, "gpus": list(gpus)}
    return Throughput(**rates, **found | more, steps=[step], request=request)


def _pins(gb=0, **changes):
    weights = {"name": "w", "repo": None, "commit": None, "files": 1, "sha256": "w"}
    named = dict.fromkeys(Pins.model_fields, "x") | {"weights": [weights | {"bytes": gb * 10**9}]}
    return Pins(**named | changes)


def _row(**keys):
    return Row(**{"serve": {"command": ["as", "ever"], "port": 8000}} | keys)


def made_pass(number, requests_per_s, *, pins=None, row=None, fault=None, **options):
    found, own = throughput(requests_per_s, **options), _pins(**pins or {})
    receipt = SimpleNamespace(attempt=number, throughput=found, pins=own, pins_as_built=own)
    receipt.fault = fault
    return SimpleNamespace(receipt=receipt, folder=SimpleNamespace(row=lambda: _row(**row or {})))


def made_run(results, model=None, *, gb=None, card=CARD, at_once=1):
    gb = gb or (MODELS[model][1] if model else 0)
    receipt = SimpleNamespace(
        pins=SimpleNamespace(weights=[SimpleNamespace(bytes=gb * 1e9)], pool="x"),
        pins_as_built=_pins(),
        launch=SimpleNamespace(gpus=["u"]),
        hardware=SimpleNamespace(gpus=[SimpleNamespace(name=card, uuid="u")]),
        stream=SimpleNamespace(latency_answered=SimpleNamespace(p50_ns=str(10**8))),
        items=SimpleNamespace(answered=len(results)),
    )
    pool = SimpleNamespace(long_positions=[])
    return SimpleNamespace(
        results=results,
        receipt=receipt,
        receipts=[receipt],
        pool=pool,
        row=_row(),
        at_once=at_once,
        samples=None,
    )
