"""Small real wheels, and an index for them."""

import html
import os
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from types import SimpleNamespace

from sealrun.manifests.io.digests import sha256_file


def write_wheel(folder, name, files, version="1.0", tag="py3-none-any", metadata=""):
    """A file whose text starts with `#!` is executable."""
    info = f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/RECORD": "",
    }
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in files.items():
            entry = zipfile.ZipInfo(member)
            entry.external_attr = (0o100755 if text.startswith("#!") else 0o100644) << 16
            wheel.writestr(entry, text)
    return path


@contextmanager
def package_index(folder, address):
    """Serves the folder's wheels as a simple index. `refuses(client, path)` makes it answer 403."""
    index = SimpleNamespace(requests=[], moved={}, python=">=3", refuses=lambda *_: False)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            client, name = self.client_address[0], self.path.strip("/").rpartition("/")[2]
            index.requests.append((client, self.command, name))
            if index.refuses(client, name):
                return self.send_error(403)
            if name in index.moved:
                self.send_response(302)
                self.send_header("Location", index.moved[name])
                return self.end_headers()
            if name.endswith(".whl"):
                kind, body = "application/zip", (folder / name).read_bytes()
            else:
                links = [
                    f'<a href="../../files/{w.name}#sha256={sha256_file(w)}" '
                    f'data-requires-python="{html.escape(index.python)}">{w.name}</a>'
                    for w in sorted(folder.glob(f"{name.replace('-', '_')}-*.whl"))
                ]
                kind, body = "text/html", "\n".join(["<!DOCTYPE html>", *links]).encode()
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return self.wfile.write(body if self.command == "GET" else b"")

        def do_HEAD(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingTCPServer((address, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        index.url = f"http://{address}:{server.server_address[1]}/simple"
        # pip is to look here, and nowhere else.
        index.variables = {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": index.url,
            "PIP_EXTRA_INDEX_URL": index.url,
            "PIP_NO_INDEX": "0",
            "PIP_TRUSTED_HOST": address,
            "PIP_NO_CACHE_DIR": "1",
            "XDG_CACHE_HOME": str(folder.parent / "cache"),
        }
        index.downloads = lambda: sorted(
            (client, name)
            for client, method, name in index.requests
            if method == "GET" and name.endswith(".whl")
        )
        try:
            yield index
        finally:
            server.shutdown()
