"""Telling a host on the internet from one that only the controller can reach."""

import re
import socket
from contextlib import suppress

from sealrun.runners.agent.staging.proxy import is_public

_LOCAL_NAME = re.compile(
    r"(.*\.)?(localhost|localdomain|local|internal|intranet|lan|home|corp|arpa)"
)


def looks_public(host: str) -> bool:
    """By its name alone."""
    host = host.lower().rstrip(".")
    with suppress(ValueError):
        return is_public(host)
    # Resolvers take 127.1 and 0x7f.1 for addresses, and look for a single word nearby.
    return bool(re.fullmatch(r"([\w-]+\.)+[a-z][\w-]*", host)) and not _LOCAL_NAME.fullmatch(host)


def leads_to_public(host: str) -> bool:
    """A name that does not resolve here leads nowhere, or to a proxy, which then decides."""
    if not looks_public(host):
        return False
    with suppress(OSError, ValueError):
        return all(is_public(str(found[4][0])) for found in socket.getaddrinfo(host, None))
    return True
