"""Providers' APIs on loopback, for tests and rehearsals."""

from tests.standins.lium import LiumStandIn
from tests.standins.machines import NoMachines
from tests.standins.verda import VerdaStandIn

__all__ = ["LiumStandIn", "NoMachines", "VerdaStandIn"]
