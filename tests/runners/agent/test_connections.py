"""Downloads over TLS, directly and through a proxy's tunnel."""

import select
import socket
import socketserver
import ssl
import subprocess
import threading
import urllib.error
from contextlib import closing

import pytest

from sealrun.runners.agent.staging import connections
from tests.parts import mirror as mirrors
from tests.parts.needs import need_program


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    def bind(server, bind=mirrors._Server.server_bind):
        server.socket = context.wrap_socket(server.socket, server_side=True)
        bind(server)

    pem = tmp_path / "pem"
    make = [need_program("openssl"), "req", "-x509", "-newkey", "ed25519", "-nodes"]
    make += ["-subj", "/CN=mirror", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "-"]
    pem.write_bytes(subprocess.run(make, check=True, capture_output=True).stdout)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    monkeypatch.setattr(mirrors._Server, "server_bind", bind)
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    monkeypatch.setenv("https_proxy", "")
    monkeypatch.setenv("no_proxy", "")
    connections._tls.cache_clear()
    with mirrors.HubMirror() as started:
        started.add("o/m", "c" * 40, {"w": b"weights"})
        started.file_url = started.url.replace("http", "https") + "/o/m/resolve/main/w"
        yield started
    connections._tls.cache_clear()


class Tunnel(socketserver.StreamRequestHandler):
    def handle(self):
        head = list(iter(self.rfile.readline, b"\r\n"))
        self.server.heads.append(b"".join(head))
        port = int(head[0].split()[1].split(b":")[1])
        with socket.create_connection(("127.0.0.1", port)) as far:
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            other = {far: self.request, self.request: far}
            while data := (ready := select.select(other, [], [])[0][0]).recv(2**16):
                other[ready].sendall(data)


def test_a_tunnel_is_kept_and_its_login_goes_no_further(mirror, monkeypatch):
    with socketserver.TCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.heads = []
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        monkeypatch.setenv("https_proxy", f"http://me:word@127.0.0.1:{proxy.server_address[1]}")
        with closing(connections.DownloadSession()) as session:
            assert [session.get(mirror.file_url, {}).read() for _ in "12"] == [b"weights"] * 2
    assert [b"Basic bWU6d29yZA==" in head for head in proxy.heads] == [True]
    assert [request.headers["Proxy-Authorization"] for request in mirror.requests] == [None, None]


def test_a_certificate_is_checked(mirror, monkeypatch):
    with closing(connections.DownloadSession()) as session:
        assert session.get(mirror.file_url, {}).read() == b"weights"
    monkeypatch.delenv("SSL_CERT_FILE")
    connections._tls.cache_clear()
    refused = pytest.raises(urllib.error.URLError, match="CERTIFICATE_VERIFY_FAILED")
    with closing(connections.DownloadSession()) as session, refused:
        session.get(mirror.file_url, {})
