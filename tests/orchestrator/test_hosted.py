"""Rows that somebody else hosts."""

import shutil
from datetime import timedelta
from decimal import Decimal
from time import monotonic
from urllib.parse import urlsplit

import pytest

from sealrun.manifests.fields import now
from sealrun.manifests.inputs.api import Api
from sealrun.orchestrator.rows import read_row
from tests.lab import SECRET, Lab, make_items
from tests.parts.hosted import KEY, hosted_api

WAIVER = '[waivers]\nuntrusted_host = "They have signed not to keep requests."'
# USD 0.01 for each token read.
TARIFF = '[pricing]\nbase_model = "x"\nreason = "Their list."\nrates = {input = 10000, output = 0}'


@pytest.fixture
def api(tmp_path, short_waits):
    with hosted_api(tmp_path / "api") as server:
        yield server


@pytest.fixture
def lab(tmp_path):
    made = Lab(tmp_path / "workspace")
    made.env["THEIR_KEY"] = KEY
    return made


def hosted_row(lab, api, name="theirs", keys='certificate = "ca.pem"', tables=WAIVER):
    folder = lab.root / "rows" / name
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(api.certificate, folder / "ca.pem")
    table = f'url = "{api.url}/v1"\nmodel = "{name}"\nkey_env = "THEIR_KEY"\n{keys}'
    (folder / "row.toml").write_text(f'pool = "secret"\n[api]\n{table}\n{tables}\n')
    if not (lab.root / "pools" / "secret").exists():
        lab.seal()


def sealed_states(api):
    return [request["state"] for _, request in api.requests if SECRET in str(request["state"])]


def holds_the_key(lab):
    return [p for p in lab.root.rglob("*") if p.is_file() and KEY.encode() in p.read_bytes()]


def test_a_run_goes_on_through_a_429_and_a_reset_and_stores_no_key(lab, api):
    items = make_items(300, {100: "BUSY", 200: "CUT", 250: "BAD"})
    lab.seal(items)
    hosted_row(lab, api, keys='certificate = "ca.pem"\nextra = {seed = 7}')
    once = {b"BUSY": 429, b"CUT": "reset", b"BAD": 400}
    api.fault = lambda body: next((once.pop(cue) for cue in once if cue in body), None)
    ran = lab.run("measure", "theirs")
    twice = [item["state"] for n, item in enumerate(items, 1) for _ in range(1 + (n in (100, 200)))]
    assert sealed_states(api) == twice
    assert {(path, r["model"], r["seed"]) for path, r in api.requests} == {
        ("/v1/systemone", "theirs", 7)
    }
    assert (ran["items"]["answered"], ran["items"]["failed"]) == (299, 1)
    receipt = ran.attempt.receipt
    assert (receipt["status"], receipt["sandbox"]) == ("complete", "none")
    assert len(receipt["hosted"]["not_promised"]) == 4
    assert "[the key]" in ran.attempt.raw[249]["reply"]
    assert not holds_the_key(lab)
    assert KEY not in ran.text
    lab.run("verify", ran.attempt.path)
    lab.run("audit", "--live")


def test_a_sealed_pool_needs_the_waiver_and_a_provider_sees_it_once(lab, api):
    hosted_row(lab, api, tables="")
    assert "untrusted_host" in lab.run("measure", "theirs", expect=2).text
    assert not api.requests
    hosted_row(lab, api)
    lab.run("measure", "theirs")
    hosted_row(lab, api, "their-other", keys='certificate = "ca.pem"\nprovider = "A new name"')
    assert "provider has already seen" in lab.run("measure", "their-other", expect=2).text
    assert len(sealed_states(api)) == 12


def test_an_unknown_certificate_gets_no_request(lab, api):
    hosted_row(lab, api, keys="")
    assert "certificate is not trusted" in lab.run("measure", "theirs", expect=4).text
    assert not api.requests


@pytest.mark.parametrize(("status", "exit_status"), [(307, 3), (401, 4)])
def test_a_redirect_or_a_wrong_key_gets_no_item(lab, api, status, exit_status):
    hosted_row(lab, api)
    api.fault = lambda body: status
    ran = lab.run("measure", "theirs", expect=exit_status)
    assert {path for path, _ in api.requests} == {"/v1/systemone"}
    assert not sealed_states(api)
    assert not holds_the_key(lab)
    assert KEY not in ran.text
    api.fault = lambda body: None
    assert lab.run("retry", "theirs")["status"] == "complete"


def test_a_missing_key_costs_no_attempt(lab, api):
    hosted_row(lab, api)
    lab.env["THEIR_KEY"] = ""
    assert "THEIR_KEY is not set" in lab.run("measure", "theirs", expect=2).text
    assert not lab.workspace.attempts()


def test_the_budget_stops_a_run_that_is_dearer_than_its_gates(lab, api):
    cheap = TARIFF.replace("10000", "1")
    hosted_row(lab, api, tables=f"{WAIVER}\n{cheap}")
    answer = api.reply_to

    def dear(body):
        status, reply = answer(body)
        tokens = 10**6 if SECRET.encode() in body else 1
        return status, reply | {"usage": {"input_tokens": tokens, "output_tokens": 0}}

    api.reply_to = dear
    ran = lab.run("measure", "theirs", "--budget", "3.5", expect=4)
    assert "could pass the budget" in ran.text
    assert len(sealed_states(api)) == ran["items"]["answered"] == 3
    assert 3 <= Decimal(ran.attempt.receipt["cost"]["usd"]) < Decimal("3.01")
    lab.run("measure", "theirs", "--resume", "--budget", "11")
    assert len(set(sealed_states(api))) == len(sealed_states(api)) == 12


def test_the_gates_stay_within_the_budget_too(lab, api):
    hosted_row(lab, api, tables=f"{WAIVER}\n{TARIFF}")
    ran = lab.run("measure", "theirs", "--budget", "1", expect=3)
    assert Decimal(ran.attempt.receipt["cost"]["usd"]) <= 1
    assert not sealed_states(api)


def test_a_plan_names_the_api_in_place_of_a_node_and_books_the_budget(lab, api):
    hosted_row(lab, api)
    plan = lab.run("plan", "theirs", "--node", "no-such-node", "--budget", "3").json
    assert plan["node"] == {"name": f"api:{urlsplit(api.url).hostname}", "kind": "api"}
    assert (plan["sandbox"], plan["services"], plan["worst_case_usd"]) == ("none", [], "3")
    assert read_row(lab.root / "rows/theirs/row.toml").serve is None
    assert "no sandbox and no node" in lab.run("smoke", "theirs", "--keep", "1m", expect=2).text


def test_a_row_with_neither_table_is_told_to_add_serve(lab, api):
    hosted_row(lab, api)
    (lab.root / "rows/theirs/row.toml").write_text('pool = "secret"')
    assert "serve: is missing" in lab.run("plan", "theirs", expect=2).text


def test_a_dead_attempt_is_reaped_without_a_node_but_only_by_its_own_clone(
    lab, api, tmp_path, monkeypatch
):
    hosted_row(lab, api)
    kill = {"KILL_AT": "after:hold"}
    lab.finish(lab.start("measure", "theirs", module="tests.crashing", env=kill), -9)
    clone = Lab(shutil.copytree(lab.root, tmp_path / "clone"), init=False)
    shutil.rmtree(clone.root / "runs/theirs/001/private")
    monkeypatch.setattr("sealrun.teardown.reap.now", lambda: now() + timedelta(days=1))
    (found,) = clone.reap(expect=None)
    assert (found["result"], "no machine" in found["detail"]) == ("left alone", True)
    (found,) = lab.reap()
    assert (found["result"], found["detail"]) == ("confirmed", "nothing was created")
    assert lab.run("audit", "--live")["clean"]


def test_requests_are_paced(lab, api):
    hosted_row(lab, api, keys='certificate = "ca.pem"\nrequests_per_minute = 2400')
    times = []
    api.fault = lambda body: times.append(monotonic())
    lab.run("smoke", "theirs")
    assert times[-1] - times[0] >= 0.025 * (len(times) - 5)


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("https://a.example", "/v1/systemone"),
        ("https://a.example/v1/", "/v1/systemone"),
        ("https://a.example/api/v1/systemone", "/api/v1/systemone"),
        ("https://a.example/env1", "/env1/v1/systemone"),
    ],
)
def test_an_address_may_hold_a_part_of_the_route(url, path):
    assert Api(url=url).path("/v1/systemone") == path


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[api]\nurl = "http://a.example"', "must be an https address"),
        ('[api]\nurl = "https://me:pw@a.example"', "takes no login"),
        ('[api]\nurl = "https://a.example"\nextra = {state = 1}', "take it out of `extra`"),
        ('[api]\nurl = "https://a.example"\n[serve]\nport = 8000', "cannot go with `serve`"),
    ],
)
def test_a_bad_table_is_explained(lab, text, said):
    (lab.root / "rows" / "theirs").mkdir(parents=True)
    (lab.root / "rows" / "theirs" / "row.toml").write_text(text)
    assert said in lab.run("plan", "theirs", expect=2).text
