"""Which rows are one system, which may be, and which are not."""

import pytest

from sealrun.manifests.inputs.model_manifest import ModelManifest, PinnedPackage, Snapshot
from sealrun.manifests.inputs.row import Row
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.io.trees import PinnedFile
from sealrun.orchestrator.plan.identity import Pinned, text_hashes

SAME, VARIANT, OTHER = "the same", "a variant, if declared", "another system"


def pinned(weights=(), code=(), shared=(), packages=None, commit=None, serve=(), **keys):
    """`weights` has each snapshot's files, and `code` the code's, as names and contents."""
    weights = dict(weights)
    row = Row(
        serve={"command": ["python3", "/code/server.py"], "port": 8000} | dict(serve),
        weights=[{"name": name, "path": name, "shared": name in shared} for name in weights],
        **keys,
    )
    snapshots = [
        Snapshot.of(
            source,
            [
                PinnedFile(path=p, size=len(text), sha256=sha256(text.encode()))
                for p, text in files.items()
            ],
        )
        for source, files in zip(row.weights, weights.values(), strict=True)
    ]
    package = commit and PinnedPackage(git=row.build.git, ref=row.build.ref, commit=commit * 40)
    return Pinned(row, ModelManifest(snapshots=snapshots, package=package), dict(code), packages)


def relation(one, other):
    if set(one.identities()).isdisjoint(other.identities()):
        return OTHER
    assert one.differences(other) == other.differences(one)
    return VARIANT if one.differences(other) else SAME


def identity(weights, code=None, shared=()):
    return set(pinned(weights, code or {"server.py": "1"}, shared).identities())


BASE = {"model.safetensors": "tensors", "config.json": "{}"}


@pytest.mark.parametrize(
    "name",
    ["README", "LICENSE.txt", "docs/a.txt", ".gitattributes", "card.PNG", "Notice.md", "CHANGELOG"],
)
def test_documents_are_no_part_of_a_system(name):
    assert identity({"a": BASE}) & identity({"a": BASE | {name: "new"}})
    assert identity({"a": {"w.dat": "1"}}) & identity({"a": {"w.dat": "1", name: "new"}})
    assert identity({}, {"a.py": "1"}) & identity({}, {"a.py": "1", name: "2"})


@pytest.mark.parametrize("name", ["a.py~", "test_a.py", "tests/b.py", "requirements.txt", "a.bak"])
def test_a_stray_file_makes_no_new_system(name):
    assert relation(pinned(code={"a.py": "1"}), pinned(code={"a.py": "1", name: "2"})) == VARIANT


@pytest.mark.parametrize("name", ["paper.pdf", "demo.gif", "optimizer.pt", "rng_state_0.pth"])
def test_large_documents_and_a_trainers_state_are_no_weights(name):
    large = "x" * 2**24
    assert identity({"a": BASE}) & identity({"a": BASE | {name: large}})
    assert not identity({"a": BASE}) & identity({"a": BASE | {"more.dat": large}})


@pytest.mark.parametrize("name", ["a.ggml", "a.pb", "a.onnx_data", "A.GGUF"])
def test_a_small_file_counts_as_tensors_by_its_suffix(name):
    assert not identity({"a": BASE}) & identity({"a": BASE | {name: "small"}})


def test_other_tensors_or_other_code_on_a_shared_base_are_another_system():
    assert identity({"a": BASE}) & identity({"a": BASE | {"config.json": "{ }"}}, {"b.py": "2"})
    assert not identity({"a": BASE}) & identity({"a": BASE | {"model.safetensors": "more"}})
    assert not identity({"a": BASE}) & identity({"a": BASE, "head": {"head.json": "[1]"}})
    assert not identity({"a": BASE}) & identity({"a": BASE}, {"b.py": "2"}, shared=["a"])
    assert identity({"a": BASE}) & identity({"a": BASE}, shared=["a"]), "only the flag changed"


def package(*install, command="app-serve --port 8000", port=8000, env=(), **keys):
    return pinned(
        build={"install": list(install or ["pip install my-app numpy"])},
        serve={"command": command.split(), "port": port, "env": dict(env)},
        **keys,
    )


@pytest.mark.parametrize(
    "install",
    [
        ["pip install -q my-app numpy"],
        ["pip install numpy", "pip3  install 'My_App'"],
        ["python3 -m pip install -U pip && python -m pip --quiet install numpy \\\n my.app"],
        ["uv pip install --no-cache-dir numpy my-app"],
    ],
)
def test_install_lines_count_by_what_they_ask_for(install):
    assert relation(package(), package(*install)) == SAME
    assert relation(package(), package(*install, command="python3 -m other")) == VARIANT


def test_once_packages_are_known_they_decide():
    built = ["my-app==1.0", "numpy==2.0"]
    first = package(packages=built)
    assert relation(first, package("pip install my-app==1.0", packages=built[::-1])) == SAME
    assert relation(first, package("make", command="run.sh", packages=built)) == VARIANT
    assert relation(first, package(packages=["my-app==2.0", "numpy==2.0"])) == VARIANT
    assert relation(first, package("pip install my-app numpy rich")) == VARIANT
    locked = pinned(
        environment={"lock": "a.lock"}, serve={"command": ["app-serve"]}, packages=built
    )
    assert relation(first, locked) == SAME
    other = package("pip install yours numpy", command="yours", packages=["yours==1", built[1]])
    assert relation(first, other) == OTHER


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"command": "app-serve --port=9000 --host 0.0.0.0", "port": 9000}, SAME),
        ({"command": "app-serve --log-level debug -v --port 8000"}, SAME),
        ({"env": {"LOG_LEVEL": "debug", "PYTHONUNBUFFERED": "1"}}, SAME),
        ({"limits": {"lease": "5m"}, "title": "New", "variant_of": "a"}, SAME),
        ({"command": "app-serve --backend onnx"}, VARIANT),
        ({"command": "sh -c exec /env/bin/app-serve"}, VARIANT),
        ({"env": {"BACKEND": "onnx"}}, VARIANT),
        ({"code": {"unused.py": "1"}}, VARIANT),
    ],
)
def test_a_package_is_no_new_system_for_how_it_is_started(change, expected):
    assert relation(package(), package(**change)) == expected


def test_options_may_come_in_any_order_and_a_port_may_be_bare():
    one, other = "app 8000 --a 1 --b=2", "app 9000 --b 2 --a 1"
    assert relation(package(command=one), package(command=other, port=9000)) == SAME
    assert relation(package(command=one), package(command="app 8000 --a 2 --b 1")) == VARIANT


def test_an_image_counts_by_its_digest():
    def image(name, digit, *command, **keys):
        serve = {"image": f"{name}sha256:{digit * 64}", "command": list(command)}
        return pinned(serve=serve, **keys)

    first = image("ada/app@", "1")
    for name in ("docker.io/ada/app:1.2@", "mirror.example/app@", ""):
        assert relation(first, image(name, "1")) == SAME
    assert relation(first, image("ada/app@", "1", "serve", "--large")) == VARIANT
    assert relation(first, image("docker.io/ada/app@", "2")) == VARIANT
    assert relation(first, image("ada/app@", "1", build={"install": ["true"]})) == VARIANT
    assert relation(first, image("bob/app@", "2")) == OTHER


def test_another_commit_of_a_repository_may_be_the_same_system():
    def source(git, commit):
        return pinned(build={"install": ["pip install ."], "git": git, "ref": "a"}, commit=commit)

    first = source("https://example.org/ada/app", "1")
    assert relation(first, source("https://example.org/fork/app", "1")) == SAME
    assert relation(first, source("ssh://git@example.org/Ada/app.git", "2")) == VARIANT
    assert relation(first, source("https://example.org/bob/app", "2")) == OTHER


def on_a_base(code=(), files=(), shared=("a",), **keys):
    return pinned({"a": BASE | dict(files)}, {"server.py": "1"} | dict(code), shared, **keys)


def asked(words, **keys):
    decisions = {"probabilities": "json", "user": words + "{state}{instructions}{options}"}
    return on_a_base(protocol="chat", decisions=decisions, **keys)


def shimmed(words, name="a", **shim):
    layouts = [{"name": name, "user": words + "{state}{instructions}{options}"}]
    table = {"model": "m", "tokenizer": "a", "context_limit": 99, "layouts": layouts}
    return on_a_base(shim=table | shim)


def test_two_prompts_on_a_shared_base_are_two_systems():
    for prompted in (asked, shimmed):
        assert relation(prompted("Be brief."), prompted("Think.")) == OTHER
        assert relation(prompted("Be brief."), prompted("Be  brief. ")) == VARIANT
    assert relation(shimmed("A"), shimmed("A", name="renamed")) == VARIANT
    assert relation(shimmed("A"), shimmed("A", model="other")) == VARIANT
    assert relation(shimmed("A"), shimmed("A", port=8200)) == SAME
    assert relation(asked("Be brief.", shared=()), asked("Think.", shared=())) == VARIANT


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"code": {"README.md": "2"}, "files": {"LICENSE": "3"}}, SAME),
        ({"shared": ()}, SAME),
        ({"code": {"prompt.md": "2"}}, VARIANT),
        ({"files": {"chat_template.jinja": "2"}}, VARIANT),
        ({"serve": {"command": ["python3", "/code/server.py", "--prompt", "Think."]}}, VARIANT),
        ({"serve": {"env": {"PROMPT": "Think."}}}, VARIANT),
        ({"serve": {"model": "large"}}, VARIANT),
        ({"code": {"prompt.txt": "2"}}, OTHER),
    ],
)
def test_a_prompt_elsewhere_can_be_declared(change, expected):
    assert relation(on_a_base(), on_a_base(**change)) == expected


def test_comments_line_ends_and_empty_files_make_no_new_system(tmp_path):
    def written(**files):
        paths = {f"{name}.py": tmp_path / name for name in files}
        for name, text in files.items():
            (tmp_path / name).write_bytes(text)
        hashes = {name: sha256(path.read_bytes()) for name, path in paths.items()}
        plain = pinned(code=hashes)
        return Pinned(plain.row, plain.manifest, hashes, texts=text_hashes(paths, hashes))

    first = written(server=b"a = 1\n")
    assert relation(first, written(server=b"# Mine.\r\na=1  # One.\r\n", init=b"")) == VARIANT
    assert relation(first, written(server=b"a = 2\n")) == OTHER
