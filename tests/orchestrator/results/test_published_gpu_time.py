"""Cost by GPU time against the figures that JevBench published for v1.8.

They are from fstandhartinger/model-market-comparison: the v1.8.0 proof file at 1d9e1114 and, for
the rows of 1,500 items at the end of the list, the usage of v1.8.22 at f9eb1b3d.
"""

import json

import pytest

from sealrun.manifests.inputs.prices import Price, Rates
from sealrun.orchestrator.results.cost import estimate_cost
from sealrun.orchestrator.results.gpu_time import GpuEvidence, gpu_time_of
from sealrun.orchestrator.weights import shape_of
from sealrun.tasks.jevbench import formulas
from tests.orchestrator.results.made import CAPS, result
from tests.orchestrator.results.made_gpu import (
    MODELS,
    NEWEST,
    configs_of,
    made_pass,
    made_run,
)

G31, G12, GE, GMOE = (0.09, 0.34), (0.05, 0.15), (0.02, 0.1), (0.09, 0.3)
Q27, Q9, Q4, Q2, Q1 = (0.42, 3.0), (0.1, 0.15), (0.03, 0.15), (0.02, 0.1), (0.01, 0.05)
# The model, its list rates, the items, their input and output tokens, and USD for 1,000.
BY_CLASS = {
    "aleria-judge-1.1.1": ("Gemma 4 31B", G31, 1485, 2273730, 0, 0.09159101728590062),
    "arcbright-elf-1-31b": ("Gemma 4 31B", G31, 1485, 777809, 1485, 0.031391735265312345),
    "bobcat-1.3": ("Gemma 4 31B", G31, 1485, 773587, 0, 0.031161844321510472),
    "hopper-12b-trained": ("Gemma 4 12B", G12, 1477, 854727, 0, 0.01302422373612839),
    "chon-1.0-12b": ("Gemma 4 12B", G12, 1485, 714121, 258678, 0.014743533541759862),
    "arcbright-elf-1-12b-r2": ("Gemma 4 12B", G12, 1489, 577488, 1489, 0.008751279087675506),
    "chon-1.0-e4b": ("Gemma 4 E4B", GE, 1485, 701161, 0, 0.003542215374287284),
    "classone-gemma4-e4b": ("Gemma 4 E4B", GE, 1500, 792614, 0, 0.003964187114954465),
    "classone-gemma4-e2b": ("Gemma 4 E2B", GE, 1477, 727075, 0, 0.002976052816466239),
    "amazon-strands-decider": ("Gemma 4 26B-A4B", GMOE, 1485, 734625, 1485, 0.008645662921176805),
    "bobcat-flash-1.2": ("Gemma 4 26B-A4B", GMOE, 1477, 780331, 0, 0.009214683018211383),
    "gev-26b-decide": ("Gemma 4 26B-A4B", GMOE, 1477, 694051, 1477, 0.008213271099431558),
    "diffusion-jev": ("DiffusionGemma 26B-A4B", GMOE, 1477, 763351, 7370, 0.00910120155482596),
    "eikos-27b": ("Qwen3.5 27B", Q27, 1624, 921181, 0, 0.029152967442296302),
    "clef": ("Qwen3.5 27B", Q27, 1624, 963677, 0, 0.030497854608258067),
    "elephant-1": ("Qwen3.5 9B", Q9, 1485, 777323, 1485, 0.011595160482360806),
    "imajev-9b": ("Qwen3.5 9B", Q9, 1485, 3010517, 0, 0.044821609112740766),
    "clm-8b": ("Qwen3 8B", (0.117, 0.455), 1624, 619933, 0, 0.007502033882766164),
    "h2o-lightning-4b": ("Qwen3.5 4B", Q4, 1624, 854867, 0, 0.005172527675780014),
    "decisor_4b": ("Qwen3.5 4B", Q4, 1479, 771182, 1479, 0.00513347100326989),
    "imajev-2b": ("Qwen3.5 2B", Q2, 1485, 3010517, 0, 0.012256220002939449),
    "classone-qwen3.5-2b": ("Qwen3.5 2B", Q2, 1500, 735765, 0, 0.0029654443849206355),
    "gutsy-0.8b-v0.3": ("Qwen3.5 0.8B", Q1, 1500, 789980, 0, 0.0031839537830687836),
    "reflex-instinct-0.6b": ("Qwen3 0.6B", Q1, 1485, 699758, 0, 0.002848809024103469),
    "jpt-35b-a3b": ("Qwen3.5 35B-A3B", (0.3125, 1.25), 1477, 764897, 1477, 0.008255101128320605),
    "clef-omni": ("Qwen3 30B-A3B", (0.15, 0.6), 1500, 2755730, 0, 0.02922856782926389),
    "synaps-decision-1.0-27b": ("Qwen3.5 27B", Q27, 1500, 991442, 1500, 0.03402173385114387),
    "turion-jev-4b": ("Qwen3.5 4B", Q4, 1500, 1749384, 0, 0.011459988622511174),
    "decibel-30b-a3b-v0": ("Qwen3 30B-A3B", None, 1500, 583676, 0, 0.006190742037976662),
}
# Tokens a second, and then as above.
MEASURED = {
    "ajev": (8583.039751789394, "Gemma 4 31B", G31, 1485, 1530069, 0, 0.0725747179002238),
    "dopest": (8752.365660747415, "Gemma 4 31B", G31, 1485, 814647, 0, 0.03789304216462614),
    "h2o-31b": (10147.213034593255, "Gemma 4 31B", G31, 1485, 727319, 1485, 0.02924013904463419),
    "glide-1.2": (11861.338264532813, "Qwen3.5 27B", Q27, 1482, 724641, 0, 0.024922001934719162),
}


def spread(total, items):
    each, rest = divmod(total, items)
    return [each + (n < rest) for n in range(items)]


def estimated(model, rates, items, read, written, tokens_per_s=None):
    counts = zip(spread(read, items), spread(written, items), strict=True)
    run = made_run([result(n, {"a": 1.0}, tokens=t) for n, t in enumerate(counts, 1)], model)
    each = (read + written) / items
    passes = [made_pass(2, tokens_per_s / each, reported=each)] if tokens_per_s else []
    listed = rates and Rates(input=str(rates[0]), output=str(rates[1]))
    price = Price(base_model="a/b", outcome="listed" if rates else "unlisted", rates=listed)
    found = gpu_time_of(NEWEST.gpu_time, run, GpuEvidence.of(configs_of(model), passes), price)
    assert found.model == model
    return estimate_cost(run.results, (), price, CAPS, found)


@pytest.mark.parametrize("row", BY_CLASS)
def test_a_row_that_is_priced_by_its_class_comes_out(row):
    *given, published = BY_CLASS[row]
    found = estimated(*given)
    assert float(found.usd_per_1000) == pytest.approx(published, rel=1e-12)
    assert found.priced_by == "class-throughput"


@pytest.mark.parametrize("row", MEASURED)
def test_a_measured_row_comes_out_even_if_its_class_is_cheaper(row):
    tokens_per_s, *given, published = MEASURED[row]
    found = estimated(*given, tokens_per_s)
    assert float(found.usd_per_1000) == pytest.approx(published, rel=1e-12)
    assert found.priced_by == "measured-throughput"


def test_ajev_has_its_published_list_price_and_cost_axis_and_stays_over_the_cap():
    tokens_per_s, *given, _ = MEASURED["ajev"]
    found = estimated(*given, tokens_per_s)
    assert float(found.gpu_time.list_usd_per_1000) == pytest.approx(0.09273145454545455)
    assert formulas.cost(float(found.usd_per_1000), NEWEST) == pytest.approx(44.17643930820148)
    assert found.times_cap > 1


@pytest.mark.parametrize("model", MODELS)
def test_the_count_from_a_config_is_below_the_nominal_size_but_not_far(model):
    nominal = NEWEST.gpu_time.models[model].active_b
    assert 0.45 * nominal < shape_of(json.dumps(MODELS[model][0]).encode()).active_b <= nominal
