from contextlib import ExitStack

import pytest
from hypothesis import settings

from sealrun.orchestrator.attempt import retries
from sealrun.runners.client import conditions
from sealrun.runners.transports.base import Transport
from sealrun.runners.transports.local import LocalTransport
from tests.lab import CHECKOUT, Lab
from tests.nodes import add_ssh_node, provider_node
from tests.parts.engine import DockerEngine
from tests.parts.hosted import SHORT_WAITS
from tests.parts.hosts import Network
from tests.parts.needs import need_program

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

REAL_PARTS = {"lab", "engine", "network", "need_program", "need_root"}
# Their tests start real parts by other means, or wait on a provider's stand-in.
SLOW_FOLDERS = ("hostile", "parts", "runners/nodes", "soak", "standins", "vm")


def is_quick(test):
    """Neither the test nor any fixture of it asks for a real part."""
    fixtures = test.session._fixturemanager.getfixturedefs
    functions = [test.function]
    functions += [one.func for name in test.fixturenames for one in fixtures(name, test) or ()]
    named = {*test.fixturenames, *(name for one in functions for name in one.__code__.co_names)}
    slow = any(test.path.is_relative_to(CHECKOUT / "tests" / folder) for folder in SLOW_FOLDERS)
    return not (slow or named & REAL_PARTS or test.get_closest_marker("slow"))


# Before `-m` chooses.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for test in items:
        if is_quick(test):
            test.add_marker("quick")


@pytest.fixture(scope="session", autouse=True)
def quiet_node():
    """Other tests keep this machine busy, and that must cost no row its rank. Gives the limits."""
    limits = {name: getattr(conditions, name) for name in ("BUSY_SHARE", "STOLEN_SHARE")}
    with pytest.MonkeyPatch.context() as patch:
        for name in limits:
            patch.setattr(conditions, name, 1)
        yield limits


@pytest.fixture(scope="session", autouse=True)
def state_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture
def short_waits(monkeypatch):
    for name, seconds in SHORT_WAITS.items():
        monkeypatch.setattr(retries, name, seconds)


@pytest.fixture
def lab(tmp_path):
    need_program("bwrap")
    made = Lab(tmp_path / "workspace")
    yield made
    made.clean_up()


@pytest.fixture(scope="session")
def engine():
    with DockerEngine() as started:
        yield started


@pytest.fixture(params=["bubblewrap", "docker"])
def sandbox(request, lab):
    """Each kind in turn. With an engine that answers, Docker is the default."""
    if request.param == "docker":
        lab.env["DOCKER_HOST"] = request.getfixturevalue("engine").url
    return request.param


@pytest.fixture
def network():
    with Network() as made:
        yield made


@pytest.fixture
def ssh_host(lab, network):
    """Starts a test host, and names it `own` in the lab."""
    return lambda **options: add_ssh_node(lab, network, **options)


@pytest.fixture
def rent_from(lab, network):
    """Starts a provider's stand-in, whose machines are test hosts, and names it in the lab."""
    with ExitStack() as stack:
        yield lambda kind, **settings: stack.enter_context(
            provider_node(lab, network, kind, **settings)
        )


@pytest.fixture(params=["verda", "lium"])
def provider(request, lab, rent_from):
    """Each provider in turn, as the workspace's default node."""
    lab.configure(top=f'node = "{request.param}"')
    return rent_from(request.param)


class _Tapped:
    def __init__(self, stream, record):
        self._stream, self._record = stream, record

    def sendall(self, data):
        self._record += data
        self._stream.sendall(data)

    def __getattr__(self, name):
        return getattr(self._stream, name)


@pytest.fixture
def crossed(monkeypatch):
    """Every byte that the controller sends to an agent, taken at the socket."""
    record = bytearray()
    for transport in (LocalTransport, Transport):

        def tapped(self, path, original=transport.open):
            stream = original(self, path)
            return _Tapped(stream, record) if path.endswith("/control/s") else stream

        monkeypatch.setattr(transport, "open", tapped)
    return record
