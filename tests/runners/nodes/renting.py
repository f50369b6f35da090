"""A provider's client connected to its stand-in, with minimal wait and release loops."""

from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from datetime import timedelta

from sealrun.manifests.errors import ProviderFailed
from sealrun.manifests.evidence.rentals import MachineNeeds, Resource, Tag
from sealrun.manifests.fields import now
from sealrun.manifests.inputs.settings import LiumSettings, VerdaSettings
from sealrun.runners.providers.lium.provider import Lium
from sealrun.runners.providers.verda.provider import Verda
from tests.standins import LiumStandIn, NoMachines, VerdaStandIn

PUBLIC_KEY = "ssh-ed25519 placeholder"
H100 = MachineNeeds(gpus=1, gpu="H100", gpu_memory_gb=80)
KINDS = {
    "verda": (VerdaStandIn, VerdaSettings, Verda),
    "lium": (LiumStandIn, LiumSettings, Lium),
}
ROUNDS = 20


def new_tag(lease=timedelta(minutes=90)):
    return Tag.new("0123abcd", now() + lease)


def states(statuses):
    return {seen.kind: seen.state for seen in statuses}


class Journal:
    def __init__(self):
        self.entries = []
        self.known = []

    def intend(self, kind):
        self.entries.append(("intend", kind))

    def created(self, resource):
        if resource not in self.known:
            self.known.append(resource)
            self.entries.append(("created", resource.kind))

    def refused(self, kind):
        self.entries.append(("refused", kind))


class Rental:
    def __init__(self, kind, standin, monkeypatch, stack):
        self.kind, self.standin = kind, standin
        self._monkeypatch, self._stack = monkeypatch, stack
        self.tag = new_tag()
        self.journal = Journal()
        self.connect()

    def connect(self, environment=None, **settings):
        """A new client, which the other methods use from now on."""
        for name, value in (environment or self.standin.environment()).items():
            self._monkeypatch.setenv(name, value)
        _, model, client = KINDS[self.kind]
        settings = model(**self.standin.settings() | {"poll": "1ms", "settle": "20s"} | settings)
        self.provider = self._stack.enter_context(closing(client(settings)))
        return self.provider

    def create(self, offer=None):
        offer = offer or self.provider.offers(H100)[0]
        self.instance = self.provider.create(offer, self.tag, PUBLIC_KEY, self.journal)
        return self.instance

    def look(self):
        return self.provider.address(self.instance, self.tag, self.journal)

    def wait(self):
        return next(filter(None, (self.look() for _ in range(ROUNDS))), None)

    def start(self, offer=None):
        self.create(offer)
        address = self.wait()
        assert address
        return address

    def list_resources(self):
        statuses = self.provider.list_resources(self.tag, self.journal.known)
        for seen in statuses:
            self.journal.created(Resource(kind=seen.kind, id=seen.id))
        return statuses

    def remove(self):
        self.provider.remove([seen for seen in self.list_resources() if seen.state == "present"])

    def release(self, forgiving=False):
        """Whether everything was read back as gone."""
        for _ in range(ROUNDS):
            with suppress(ProviderFailed) if forgiving else nullcontext():
                statuses = self.list_resources()
                if all(seen.state == "gone" for seen in statuses):
                    return True
                self.provider.remove([seen for seen in statuses if seen.state == "present"])
        return False

    def ends_clean(self):
        return self.release() and self.standin.holdings() == []

    def held(self):
        return [kind for kind, _, _ in self.standin.holdings()]

    def sent(self, method, path_end=""):
        requests = self.standin.requests
        return [sent for sent in requests if sent.method == method and sent.path.endswith(path_end)]

    def orders(self):
        return self.sent("POST", "/instances") + self.sent("POST", "/rent")


@contextmanager
def renting(kind, monkeypatch):
    with KINDS[kind][0](NoMachines()) as standin, ExitStack() as stack:
        yield Rental(kind, standin, monkeypatch, stack)
