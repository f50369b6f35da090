"""A build sandbox's only way out: an HTTP proxy that reaches public addresses alone.

The sandbox has no network. The proxy listens on its loopback, through the socket broker, and
connects from outside. So it needs no firewall rule on the node, and no root.
"""

from __future__ import annotations

import ipaddress
import re
import socket
import threading
from collections import Counter
from contextlib import suppress

from sealrun.runners.agent.sandbox.sockets import SocketBroker
from sealrun.runners.agent.wire.staging import ProxyTraffic

_REQUEST = re.compile(
    rb"(?:CONNECT |(?P<method>[A-Z]+) http://)(?P<host>[\w.-]{1,253}|\[[0-9a-fA-F:.]+\])"
    rb"(?::(?P<port>\d{1,5}))?(?P<rest>[/ ][^\r\n]*)\r\n"
)
_LARGEST_HEAD = 2**16
_MOST_CONNECTIONS = 64
_MOST_HOSTS_NAMED = 50
_IDLE_S = 600
# No network uses this range for machines, so package caches give it to the hosts they stand for.
_STAND_IN_ADDRESSES = ipaddress.ip_network("203.0.113.0/24")
# A public address that Azure routes to the virtual machine's host.
_AZURE_HOST = ipaddress.ip_address("168.63.129.16")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


def is_own(address: str) -> bool:
    """Only the node's own addresses can be bound, and a rented node's is a public one."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with suppress(OSError), socket.socket(family) as probe:
        probe.bind((address, 0))
        return True
    return False


def is_public(address: str) -> bool:
    parsed = ipaddress.ip_address(address.partition("%")[0])
    if isinstance(parsed, ipaddress.IPv6Address):
        # Each of these carries an IPv4 address, which is where the packet ends up.
        inner = ipaddress.IPv4Address(parsed.packed[-4:]) if parsed in _NAT64 else None
        parsed = parsed.ipv4_mapped or parsed.sixtofour or inner or parsed
    reachable = parsed.is_global or parsed in _STAND_IN_ADDRESSES
    return reachable and not parsed.is_multicast and parsed != _AZURE_HOST


class Proxy:
    def __init__(self, broker: SocketBroker, port: int, mirrors: list[str], own: list[str]) -> None:
        """`mirrors` are HOST:PORT. `own` are names by which the node is reached from outside."""
        self._mirrors, self._own = mirrors, {a for name in own for a in _addresses(name, 0)}
        self._reached: Counter[str] = Counter()
        self._refused: Counter[str] = Counter()
        self._slots = threading.Semaphore(_MOST_CONNECTIONS)
        self._listener = broker.socket(socket.AF_INET, socket.SOCK_STREAM)
        self._listener.bind(("127.0.0.1", port))
        self._listener.listen(_MOST_CONNECTIONS)
        threading.Thread(target=self._accept, daemon=True).start()

    def traffic(self) -> ProxyTraffic:
        return ProxyTraffic(dict(self._reached), dict(self._refused))

    def close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while self._slots.acquire():
                client = self._listener.accept()[0]
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, suppress(OSError, ValueError, OverflowError):
            client.settimeout(_IDLE_S)
            head = b""
            while b"\r\n\r\n" not in head and len(head) < _LARGEST_HEAD:
                head += (more := client.recv(4096))
                if not more:
                    break
            if request := _REQUEST.match(head):
                self._relay(client, request, head[request.end() :])
        self._slots.release()

    def _relay(self, client: socket.socket, request: re.Match[bytes], headers: bytes) -> None:
        host = request["host"].decode().strip("[]").lower()
        port = int(request["port"] or (80 if request["method"] else 443))
        server = self._connect(host, port)
        if server is None:
            client.sendall(b"HTTP/1.1 403 Refused by sealrun\r\nContent-Length: 0\r\n\r\n")
            return
        with server:
            if request["method"]:
                # One request a connection, or the next might be meant for another host.
                headers = re.sub(rb"(?im)^(proxy-)?connection:.*\n", b"", headers)
                line = request["method"] + b" " + re.sub(rb"^ ", b"/ ", request["rest"])
                server.sendall(line + b"\r\nConnection: close\r\n" + headers)
            else:
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=_pump, args=(client, server), daemon=True).start()
            _pump(server, client)

    def _connect(self, host: str, port: int) -> socket.socket | None:
        """It connects to the address that was checked, so a second DNS answer is no use."""
        target = f"{host}:{port}"
        allowed = [
            address
            for address in _addresses(host, port)
            if target in self._mirrors
            or (is_public(address) and address not in self._own and not is_own(address))
        ]
        counts = self._reached if allowed else self._refused
        counts[target if target in counts or len(counts) < _MOST_HOSTS_NAMED else "others"] += 1
        for address in allowed:
            with suppress(OSError):
                server = socket.create_connection((address, port), 30)
                server.settimeout(_IDLE_S)
                return server
        return None


def _addresses(host: str, port: int) -> list[str]:
    with suppress(OSError, UnicodeError):
        return [
            str(found[4][0]) for found in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        ]
    return []


def _pump(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(2**18):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
