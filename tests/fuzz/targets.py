"""All fuzz targets by name, for atheris and for the seeded tests alike."""

import socket
from contextlib import contextmanager

from tests.fuzz.evidence import Forger
from tests.fuzz.parsers import parser_targets


@contextmanager
def all_targets(scratch):
    """The targets, and the forger that those on evidence share."""
    forger = Forger(scratch / "workspace")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield parser_targets(scratch, listener) | forger.targets(), forger
