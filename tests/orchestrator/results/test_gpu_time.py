"""Which class and which throughput price a row, and that its own word gains it nothing."""

import json
import shutil

import pytest

from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.scores import PinnedConfig
from sealrun.manifests.inputs.prices import Pricing
from sealrun.orchestrator.results import gpu_time
from sealrun.orchestrator.results.cost import estimate_cost
from sealrun.orchestrator.results.gpu_time import GpuEvidence, gpu_time_of
from sealrun.orchestrator.weights import shape_of
from tests.formats.test_samples import SAMPLES, unpacked
from tests.orchestrator.results.made import CAPS, LISTED, PROFILE, TABLE, result
from tests.orchestrator.results.made_gpu import (
    CARD,
    MODELS,
    NEWEST,
    config,
    configs_of,
    made_pass,
    made_run,
    throughput,
)
from tests.orchestrator.throughput.test_attempts import short_steps, slotted_row  # noqa: F401
from tests.parts.gpu import Gpu

LARGE, SMALL = "Gemma 4 31B", "Gemma 4 E2B"
LLAMA = config("llama", 32, 4096, 14336, 32, 8, 128)


def priced(*passes, configs=None, price=LISTED, tokens=500, **run):
    results = [result(n, {"a": 1.0}, tokens=(tokens, 0)) for n in range(1, 11)]
    evidence = GpuEvidence.of(configs_of(LARGE) if configs is None else configs, passes)
    found = gpu_time_of(NEWEST.gpu_time, made_run(results, **run), evidence, price)
    return estimate_cost(results, (), price, CAPS, found)


def usd_at(requests_per_s):
    return pytest.approx(1.5235 * 1000 / (3600 * requests_per_s * 0.7))


def test_a_measured_cost_is_the_cards_time_whatever_the_system_counts():
    for scored, in_the_pass in ((500, 500), (500, 50_000), (500, None), (250, 500)):
        found = priced(made_pass(2, 50, reported=in_the_pass), tokens=scored)
        assert float(found.usd_per_1000) == usd_at(50)


def test_smaller_requests_than_the_items_gain_nothing():
    assert float(priced(made_pass(2, 200, size=100, reported=500)).usd_per_1000) == usd_at(50)
    assert float(priced(made_pass(2, 100, reported=250)).usd_per_1000) == usd_at(50)


def test_every_card_is_paid_for():
    assert float(priced(made_pass(2, 200, gpus=[CARD] * 4)).usd_per_1000) == usd_at(50)


def test_a_measured_throughput_is_capped():
    assert priced(made_pass(2, 10**6)).gpu_time.tokens_per_s == 100_000


def test_the_list_price_applies_where_it_is_lower():
    found = priced(made_pass(2, 1))
    assert (found.priced_by, float(found.usd_per_1000)) == ("list-price", 0.045)
    assert float(found.gpu_time.usd_per_1000) == usd_at(1)


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"gpus": ["NVIDIA H100 80GB HBM3"]}, "other-card"),
        ({"gpus": ["NVIDIA RTX 6000 Ada Generation"]}, "other-card"),
        ({"gpus": ["NVIDIA RTX PRO 6000 Blackwell Workstation Edition"]}, "other-card"),
        ({"gpus": [f"{CARD} X"]}, "other-card"),
        ({"gpus": [CARD, "NVIDIA B200"]}, "other-card"),
        ({"gpus": []}, "other-card"),
        ({"pins": {"manifest": "quantised"}}, "other-pins"),
        ({"pins": {"code": "other"}}, "other-pins"),
        ({"pins": {"image": "other"}}, "other-pins"),
        ({"row": {"serve": {"command": ["shorter", "context"], "port": 8000}}}, "other-pins"),
        ({"row": {"limits": {"concurrency": 1}}}, "other-pins"),
        ({"pins": {"pool": "the demo"}, "size": 100}, "other-size"),
        ({"pins": {"pool": "of long items"}, "size": 4000}, "other-size"),
        ({"stopped_by": "failures", "fault": "infrastructure"}, "unfinished"),
        ({"stopped_by": "failures", "answered": 0}, "unfinished"),
        ({"fault": "evidence"}, "unfinished"),
        ({"stopped_by": "lease"}, "unfinished"),
        ({"stopped_by": "broke-off"}, "unfinished"),
        ({"seconds": 0.002}, "unlike-the-run"),
    ],
)
def test_a_pass_that_does_not_count_leaves_the_class(options, why):
    found = priced(made_pass(2, 150, **options))
    assert (found.gpu_time.passes, found.usd_per_1000) == ({2: why}, priced().usd_per_1000)
    assert found.priced_by == "class-throughput"


def test_another_pool_title_machine_or_lease_is_the_same_system():
    row = {"title": "New", "hardware": {"gpu": "RTX PRO 6000"}, "limits": {"lease": "2h"}}
    other = made_pass(2, 50, pins={"pool": "last month's", "row": "y"}, row=row)
    assert priced(other).priced_by == "measured-throughput"


def test_a_run_on_another_card_says_nothing_against_a_quick_pass():
    assert priced(made_pass(2, 50, seconds=0.002), card="NVIDIA L4").gpu_time.measured_in == 2


def test_a_latency_under_load_is_not_held_against_a_serial_one():
    assert priced(made_pass(2, 50, seconds=0.01), at_once=8).gpu_time.measured_in == 2
    for seconds, at_once in ((0.01, 1), (0.002, 8)):
        found = priced(made_pass(2, 50, seconds=seconds), at_once=at_once)
        assert found.gpu_time.passes == {2: "unlike-the-run"}


def test_a_resume_of_a_few_slow_items_says_nothing_against_a_pass():
    results = [result(n, {"a": 1.0}, tokens=(500, 0)) for n in range(1, 11)]
    run, last = made_run(results), made_run(results[:1]).receipt
    last.stream.latency_answered.p50_ns = str(10**10)
    run.receipt, run.receipts = last, [*run.receipts, last]
    evidence = GpuEvidence.of(configs_of(LARGE), [made_pass(2, 50)])
    assert gpu_time_of(NEWEST.gpu_time, run, evidence, LISTED).measured_in == 2


def test_the_first_pass_that_counts_is_final():
    found = priced(made_pass(4, 150), made_pass(3, 50), made_pass(2, 90, gpus=["Other"]))
    assert found.gpu_time.passes == {2: "other-card", 3: None, 4: "not-the-first"}
    assert float(found.usd_per_1000) == usd_at(50)


@pytest.mark.parametrize("other", [LLAMA, config("bert", 6, 384, 1536, 12, 12, 32)])
def test_another_architecture_keeps_the_list_price_whatever_its_row_declares(other):
    found = priced(made_pass(2, 150), configs=configs_of(other))
    assert (found.priced_by, found.gpu_time.passes) == ("list-price", {2: "no-class"})


def test_without_a_config_only_a_measurement_of_a_base_that_the_table_knows_counts():
    assert priced(configs={}).priced_by == "list-price"
    assert priced(made_pass(2, 50), configs={}).priced_by == "measured-throughput"
    unknown = TABLE.look_up(Pricing(base_model="me/gemma-like"))
    assert priced(made_pass(2, 50), configs={}, price=unknown).priced_by is None


def test_a_small_config_beside_a_large_model_gains_nothing():
    assert priced(configs=configs_of(SMALL, LARGE)).gpu_time.model == LARGE
    assert priced(configs=configs_of(SMALL), gb=62).gpu_time.model == LARGE
    assert priced(configs=configs_of(SMALL), gb=200).gpu_time.model is None
    assert priced(configs=configs_of(SMALL, LLAMA)).gpu_time.model is None
    unread = configs_of(SMALL) | {"large/config.json": PinnedConfig(sha256="f" * 64)}
    assert priced(made_pass(2, 150), configs=unread).priced_by == "list-price"


@pytest.mark.parametrize(
    ("pricing", "set_aside"),
    [
        ({"base_model": "me/mine"}, None),
        ({"base_model": "google/gemma-4-12B-it"}, None),
        ({"base_model": "me/mine", "rates": {"input": 1e-6, "output": 0}}, "own-estimate"),
        ({"base_model": "google/gemma-4-E4B-it"}, "smaller-model"),
    ],
)
def test_gpu_time_stands_alone_where_there_is_no_list_price_to_go_by(pricing, set_aside):
    found = priced(price=TABLE.look_up(Pricing(**pricing, reason="So.")))
    assert (found.usd_per_1000, found.price.warning) == (priced().usd_per_1000, None)
    assert found.gpu_time.list_set_aside == set_aside


@pytest.mark.parametrize(
    "text",
    [b"", b"[]", b"\xff", b"[" * 10**5, b'{"model_type": "a", "text_config": 3}']
    + [json.dumps(LLAMA | odd).encode() for odd in ({"model_type": "a\n"}, {"hidden_size": -1})],
    ids=range(7),
)
def test_an_odd_config_shows_no_model(text):
    assert shape_of(text) is None


def test_the_bundled_profiles_keep_the_hashes_that_were_registered():
    assert (PROFILE.sha256[:16], NEWEST.sha256[:16]) == ("146ee324260adb50", "616619035b686b99")


def test_an_older_workspace_keeps_its_profile_until_it_asks_for_the_new_one(tmp_path):
    lab = unpacked(SAMPLES[1], tmp_path, "workspace")
    lab.run("rekey", "--why", "The sample has no signing key.")
    lab.run("init", lab.root)
    assert lab.workspace.settings.profile_edition == 1
    before = lab.run("score", lab.attempt(3).path)
    assert (before["terms"]["profile"], before["estimate"]["gpu_time"]) == (PROFILE.sha256, None)
    lab.configure(top="profile_edition = 2")
    assert lab.run("score", lab.attempt(3).path).json == before.json
    moved = lab.run("score", lab.attempt(3).path, "--profile", "jevbench-v1.8")
    assert (moved["terms"]["profile"], moved["preregistered"]) == (NEWEST.sha256, False)


@pytest.fixture
def measured(lab, monkeypatch):
    """A row with a model's config.json, and a way to give it an attempt with a pass on a card."""
    folder = lab.row(weights=True)
    (folder / "weights" / "config.json").write_text(json.dumps(MODELS["Qwen3.5 27B"][0]))

    def add_pass(*arguments, **options):
        made, found = Journal.receipt, throughput(*arguments, **options)
        with monkeypatch.context() as patch:
            patch.setattr(Journal, "receipt", lambda *a: made(*a).replace(throughput=found))
            lab.run("smoke", "toy")

    return lab.run("measure", "toy"), add_pass


def verified(lab, tmp_path, expect=0):
    lab.run("export", lab.attempt(1).path, "--out", tmp_path / "bundle")
    lab.run("reveal", "secret", "--out", tmp_path / "revealed")
    key = lab.workspace.signing_pub
    options = "--key", key, "--revealed", tmp_path / "revealed"
    return lab.run("verify", tmp_path / "bundle", *options, expect=expect)


@pytest.mark.slow
def test_every_page_and_a_stranger_say_what_priced_the_row(lab, measured, tmp_path):
    first, add_pass = measured
    assert first["score"]["terms"]["profile"] == NEWEST.sha256
    (row,) = lab.run("report")["rankings"][0]["rows"]
    assert (row["priced_by"], row["rank"]) == ("class-throughput", 1)
    add_pass(20)
    add_pass(90)
    shutil.rmtree(lab.root / "rows" / "toy" / "weights")
    assert "measured throughput" in lab.run("report", as_json=False).stdout
    reports = lab.workspace.reports
    (system,) = json.loads((reports / "site" / "secret-results.json").read_text())["systems"]
    assert (system["method"], system["cost"]["priced_by"]) == ("v1.8", "measured-throughput")
    assert "measured in attempt 2" in system["cost"]["basis"]
    assert system["axes"]["cost"] != first["score"]["cost"]
    claim = lab.run("report", lab.attempt(1).path)["claims"]["gpu_time"]
    assert "attempt 3 does not count: an earlier one does" in " ".join(claim["lines"])
    assert "priced by measured throughput" in verified(lab, tmp_path).text


@pytest.mark.slow
def test_a_stranger_notices_a_score_that_skips_a_slower_pass(lab, measured, tmp_path, monkeypatch):
    _, add_pass = measured
    add_pass(20)
    add_pass(90)

    def without_the_first(run, ledger):
        found = gathered(run, ledger)
        return GpuEvidence.of(found.configs, found.passes[1:])

    gathered = GpuEvidence.gathered
    monkeypatch.setattr(gpu_time.GpuEvidence, "gathered", without_the_first)
    assert "gpu_time (passes, configs)" in verified(lab, tmp_path, expect=1).text


@pytest.mark.slow
@pytest.mark.usefixtures("short_steps")
@pytest.mark.parametrize("within_measure", [True, False])
def test_a_real_pass_on_the_profiles_card_prices_the_row(lab, ssh_host, tmp_path, within_measure):
    ssh_host(gpu=Gpu(name=CARD), docker=False)
    lab.seal(None, "secret", *["--throughput"] * within_measure)
    folder = slotted_row(lab, tables="[hardware]\ngpus = 1", weights=True)
    (folder / "weights" / "config.json").write_text(json.dumps(MODELS["Qwen3.5 27B"][0]))
    ran = lab.run("measure", "toy")
    found = (ran if within_measure else lab.run("throughput", "toy"))["throughput"]
    estimate = lab.run("score", lab.attempt(1).path)["estimate"]
    assert estimate["gpu_time"]["passes"] == {"1" if within_measure else "2": None}
    # The toy counts honestly, so its own rate of tokens is ours.
    assert estimate["gpu_time"]["tokens_per_s"] == pytest.approx(found["tokens_per_s"], rel=0.03)
    assert "priced by measured throughput" in verified(lab, tmp_path).text


@pytest.mark.slow
@pytest.mark.usefixtures("short_steps")
def test_a_pass_that_was_removed_lets_no_other_price_move_up_unnoticed(lab):
    slotted_row(lab)
    lab.run("measure", "toy")
    shutil.rmtree(lab.run("throughput", "toy")["dir"])
    board = lab.run("report", expect=1)
    assert not board["rankings"] and "may price the row" in board["left_out"][0]["why"]
    lab.run("reap", "--lost", "A disk failed.")
    assert lab.run("report")["rankings"]
