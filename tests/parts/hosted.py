"""A hosted API on loopback: the toy server's answers, behind TLS and a key."""

import json
import socket
import ssl
import struct
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.parts import toy_server
from tests.parts.needs import need_program

KEY = "sk-zq-not-a-real-key"
# For sealrun's retries, so that a test need not wait as long as a user would.
SHORT_WAITS = {
    "PATIENCE_S": 4,
    "FIRST_CONNECTION_S": 0.5,
    "FIRST_WAIT_S": 0.001,
    "LONGEST_WAIT_S": 0.1,
    "LONGEST_WAIT_WHILE_UP_S": 0.01,
}
_NEW_CERTIFICATE = (
    "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=api "
    "-addext subjectAltName=IP:127.0.0.1 -keyout api.key -out api.pem"
)


def reset(handler):
    handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    handler.close_connection = True


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((self.path, json.loads(body)))
        given, fault = self.headers["Authorization"], self.server.fault(body)
        if fault == "reset":
            reset(self)
            return
        if isinstance(fault, tuple):
            status, reply = fault
        elif given != f"Bearer {KEY}" or fault:
            status, reply = fault or 401, {"error": f"not for {given}"}
        else:
            status, reply = self.server.reply_to(body)
        data = json.dumps(reply).encode()
        with suppress(OSError):  # After a stall, the client has gone.
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextmanager
def hosted_api(folder, reply_to=toy_server.reply_to):
    """Yields the server. `.fault(body)` may give a status, one with a reply, or "reset".

    `.requests` has them all.
    """
    folder.mkdir()
    command = [need_program("openssl"), *_NEW_CERTIFICATE.split()]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "api.pem", folder / "api.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.socket.listen(1024)
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"https://127.0.0.1:{server.server_port}"
        server.certificate, server.reply_to = folder / "api.pem", reply_to
        server.requests, server.fault = [], lambda body: None
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
