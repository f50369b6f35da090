"""Which keys of a row a stranger may set."""

import shlex
import tomllib

import pytest

from sealrun.manifests.inputs.row import Row
from sealrun.manifests.inputs.settings import Settings
from sealrun.orchestrator.commands.accept import keys
from sealrun.orchestrator.rows import read_row, row_schema
from sealrun.runners.staging.addresses import looks_public
from tests.orchestrator.intake.conftest import HOSTED, SERVE

pytestmark = pytest.mark.usefixtures("offline")
WEIGHTS = f'{SERVE}[[weights]]\nname = "base"\n'
BUILD = f'{SERVE}[build]\ninstall = ["pip install ."]\nref = "v1"\n'
PRICING = f'{SERVE}[pricing]\nbase_model = "org/model"\nreason = "Cheap."\n'
SHIM = f'{SERVE}[shim]\nmodel = "m"\ntokenizer = "base"\ncontext_limit = 99\n'
# They have no rule, and so are the operator's.
LOOSEN_A_CHECK = {"shim.tolerances.engine_noise", "shim.tolerances.adapter_distance"}


def unclassified(schema, part, path=""):
    if path in keys.rules():
        return set()
    inner = [*part.get("anyOf", ()), *([part["items"]] if "items" in part else ())]
    inner += [schema["$defs"][part["$ref"].split("/")[-1]]] if "$ref" in part else []
    found = [unclassified(schema, one, path) for one in inner if one != {"type": "null"}]
    for name, one in part.get("properties", {}).items():
        found.append(unclassified(schema, one, f"{path}.{name}".lstrip(".")))
    return set().union(*found) if found else {path}


def test_every_key_of_a_row_is_classified():
    schema = row_schema()
    assert unclassified(schema, schema) == LOOSEN_A_CHECK
    schema["$defs"]["Serve"]["properties"]["mount"] = {"type": "string"}
    assert unclassified(schema, schema) == LOOSEN_A_CHECK | {"serve.mount"}


def asked(tmp_path, text):
    (path := tmp_path / "row.toml").write_text(text)
    return [ask.key for ask in keys.asks_of(tomllib.loads(text), read_row(path), Settings())]


GREEDY = [
    *((f'{WEIGHTS}path = "{path}"', "weights[1].path") for path in ("/w", "~", "~a/w", "w/../..")),
    (SERVE.replace('"server"', '"../../keys"'), "serve.code"),
    (f'{SERVE}[environment]\nlock = "../other/requirements.lock"', "environment.lock"),
    (f'tokenizer = "base/../../t.json"\n{SERVE}', "tokenizer"),
    (
        f'{SERVE}[expected_refusals]\ntokenizer = "/t.json"\ncontext_limit = 9',
        "expected_refusals.tokenizer",
    ),
    (f'{HOSTED}certificate = "../../keys/signing.key"', "api.certificate"),
    (
        f'{SHIM}layouts = [{{name = "a", user = "{{w}}{{state}}{{instructions}}{{options}}"}}]\n'
        'words = {w = ""}\nsources = [{file = "../x.py", origin = "x", words = {w = "W"}}]',
        "shim.sources[1].file",
    ),
    (f"{SHIM}tolerances = {{engine_noise = 0.005}}", "shim.tolerances"),
    *(
        (f'{BUILD}git = "{url}"', "build.git")
        for url in ("file:///srv/a", "ssh://example.org/a", "http://example.org/a", "https://git/a")
    ),
    (f'{BUILD}git = "https://[1:2]/a"', "build.git"),
    *(
        (f'{SERVE}image = "{image}"', "serve.image")
        for image in (f"sha256:{'a' * 64}", "a" * 12, "localhost:5000/a", "127.0.0.1/a:1")
    ),
    *(
        (f'[api]\nurl = "https://{host}"', "api.url")
        for host in ("127.0.0.1:8443", "[::1]", "LOCALHOST.", "127.0.0.1%2e.example.org")
    ),
    (f'{SERVE}env = {{NVIDIA_VISIBLE_DEVICES = "all"}}', "serve.env"),
    *((f'{key} = "docker"\n{SERVE}', key) for key in ("node", "sandbox", "review", "variant_of")),
    (f'{SERVE}[waivers]\nswap = "Mine."', "waivers.swap"),
    (f'{SERVE}[waivers]\nanswers-every-type = "Mine."', "waivers.answers-every-type"),
    (f'{PRICING}reference = "org/tiny"', "pricing.reference"),
    (f"{PRICING}rates = {{input = 0.001, output = 0}}", "pricing.rates"),
    (f'{WEIGHTS}repo = "org/model"\nshared = true', "weights[1].shared"),
    (f'{HOSTED}provider = "Another"', "api.provider"),
    (f'{HOSTED}timed_from = "Next door"', "api.timed_from"),
    (
        f'{SERVE}[expected_refusals]\nitems = [{{id = "a", position = 1}}]',
        "expected_refusals.items",
    ),
    (f'{SERVE}[submission]\ngranted = ["node"]', "submission"),
    *(
        (f"{key} = {value}\n{SERVE}", key)
        for key, value in {
            "hardware.gpus": 2,
            "hardware.gpu_memory_gb": 640,
            "hardware.disk_gb": 501,
            "limits.budget_usd": '"10.01"',
            "limits.lease": '"4h1s"',
            "limits.request_timeout": 601,
            "limits.memory": '"1T"',
            "limits.processes": 10**6,
            "limits.tmp": '"65G"',
            "limits.shm": '"65G"',
            "limits.out": '"2G"',
        }.items()
    ),
]


@pytest.mark.parametrize(("text", "key"), GREEDY, ids=[key for _, key in GREEDY])
def test_what_is_the_operators_is_asked_for(tmp_path, text, key):
    assert asked(tmp_path, text) == [key]


@pytest.mark.parametrize(
    "text",
    [
        f'{SERVE}[hardware]\ngpu = "H200"\ngpu_memory_gb = 141\ndisk_gb = 500\n'
        '[limits]\nlease = "4h"\nbudget_usd = 10\nmemory = "128G"',
        f'{WEIGHTS}path = "./a..b/~"\nshared = false\n[waivers]',
        f'{BUILD}git = "https://example.org/a.git"',
        f'{SERVE}image = "python:3.12"\nenv = {{A = "$HOME"}}',
        f'{SERVE}image = "registry.example.org:5000/a@sha256:{"a" * 64}"',
        PRICING,
        HOSTED,
    ],
)
def test_a_usual_submission_asks_for_nothing(tmp_path, text):
    assert asked(tmp_path, text) == []


def test_a_plug_ins_table_is_not_known_to_be_safe():
    data = tomllib.loads(f'{SERVE}[essays]\nrubric = "mine.txt"')
    (ask,) = keys.asks_of(data, Row.model_validate(data), Settings())
    assert (ask.key, ask.value) == ("essays", {"rubric": "mine.txt"})


@pytest.mark.parametrize(
    "host", ["127.1", "0x7f.1", "2130706433", "::ffff:127.0.0.1", "a.localhost", "a.internal", ""]
)
def test_other_spellings_of_a_nearby_host(host):
    assert not looks_public(host)


def test_a_refusal_lists_everything_and_its_command_grants_it(desk):
    text = f'node = "local"\n{PRICING}reference = "org/tiny"\n[limits]\nlease = "9h"\n'
    folder = desk.submit(f'{text}[[weights]]\nname = "w"\npath = "/srv/it\'s"')
    ran = desk.refused(folder, "--by", "author 1")
    assert {ask["key"]: ask["value"] for ask in ran["asks"]} == {
        "node": "local",
        "pricing.reference": "org/tiny",
        "limits.lease": "9h",
        "weights[1].path": "/srv/it's",
    }
    assert 'limits.lease = "9h": the workspace\'s limit is 240 minutes' in ran.stderr
    plain = desk.run("accept", folder, "--by", "author 1", expect=2, as_json=False)
    assert ran["command"] in plain.stderr
    assert not plain.stdout
    assert len(desk.asks(*shlex.split(ran["asks"][0]["command"])[2:])) == 3
    desk.run(*shlex.split(ran["command"])[1:])
    row = read_row(desk.root / "rows/mine/row.toml")
    assert (row.node, row.limits.lease, row.submission.by) == ("local", 9 * 3600, "author 1")
    assert row.submission.granted == sorted(ask["key"] for ask in ran["asks"])


def test_its_own_submission_table_cannot_be_granted(desk):
    ran = desk.refused(desk.submit(f'{SERVE}[submission]\nby = "a"'), "--grant", "submission")
    assert [(ask["key"], ask["command"]) for ask in ran["asks"]] == [("submission", None)]


def test_a_row_that_says_nothing_stays_within_the_limits_too(desk):
    desk.configure('[intake]\nlease = "20m"\nmemory = "8G"\ndisk_gb = 50\ngpus = 0')
    assert desk.asks(desk.submit(f'{SERVE}[hardware]\ngpu = "H100"')) == ["hardware.gpus"]
    desk.run("accept", desk.submit())
    row = read_row(desk.root / "rows/mine/row.toml")
    assert (row.limits.lease, row.limits.memory, row.hardware.disk_gb) == (1200, 8 * 2**30, 50)


def test_that_no_code_of_the_author_runs_is_the_operators_to_say(desk):
    folder, path = desk.submit(f"author_code = false\n{SERVE}"), desk.root / "rows/mine/row.toml"
    assert "--grant author_code" in desk.run("accept", folder, "--by", "a", as_json=False).text
    assert read_row(path).author_code
    path.write_text(f'review = "Read."\n{path.read_text()}')
    desk.run("accept", folder, "--grant", "author_code")
    assert (read_row(path).author_code, read_row(path).review) == (False, "Read.")
    assert desk.run("accept", folder, "--grant", "author_code")["outcome"] == "unchanged"
    (folder / "server" / "more.py").write_text("")
    desk.run("accept", folder, "--by", "a")
    assert (read_row(path).author_code, read_row(path).review) == (True, None)
