"""Serves model files as the Hugging Face Hub does, with a second port in place of its CDN.

It has no Xet storage, so it leaves out the X-Xet-Hash header that would send a client there.
"""

import contextlib
import dataclasses
import email.message
import json
import re
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path, PurePosixPath
from urllib.parse import parse_qs, unquote, urlencode, urlsplit

from cryptography.hazmat.primitives import hashes

from sealrun.manifests.io.digests import sha256

REPO = r"(?P<repo>[^/]+(?:/[^/]+)?)"
ROUTES = {
    "info": re.compile(rf"/api/models/{REPO}(?:/revision/(?P<revision>[^/]+))?"),
    "tree": re.compile(rf"/api/models/{REPO}/tree/(?P<revision>[^/]+)(?:/(?P<path>.*))?"),
    "file": re.compile(rf"/{REPO}/resolve/(?P<revision>[^/]+)/(?P<path>.+)"),
    "cached": re.compile(rf"/api/resolve-cache/models/{REPO}/(?P<revision>[^/]+)/(?P<path>.+)"),
}
XET_FILE_INFO = "application/vnd.xet-fileinfo+json"


def git_blob_id(content):
    digest = hashes.Hash(hashes.SHA1())
    digest.update(b"blob %d\0" % len(content) + content)
    return digest.finalize().hex()


@dataclasses.dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: email.message.Message  # Names are matched in any case; a missing one gives None.
    client: str
    port: str  # "hub" or "cdn"


class _File:
    def __init__(self, path, content, in_lfs):
        self.path, self.in_lfs = path, in_lfs
        self.content = content.read_bytes() if isinstance(content, Path) else content
        self.entry = {"type": "file", "path": path, "size": len(self.content)}
        if in_lfs:
            # Git holds only a pointer to such a file, and the blob id is the pointer's.
            self.etag, size = sha256(self.content), len(self.content)
            version = "version https://git-lfs.github.com/spec/v1"
            pointer = f"{version}\noid sha256:{self.etag}\nsize {size}\n".encode()
            self.entry["oid"] = git_blob_id(pointer)
            self.entry["lfs"] = {"oid": self.etag, "size": size, "pointerSize": len(pointer)}
        else:
            self.etag = self.entry["oid"] = git_blob_id(self.content)


@dataclasses.dataclass
class _Repo:
    token: str | None = None
    gated: bool = False
    commits: dict = dataclasses.field(default_factory=dict)
    branches: dict = dataclasses.field(default_factory=dict)


class HubMirror:
    def __init__(self, address="127.0.0.1", *, connection_rate=None, handshake_s=0):
        """Like a CDN, it can limit each connection's bytes a second, and be slow to open one."""
        self.address = address
        self.connection_rate, self.handshake_s = connection_rate, handshake_s
        self.connections = 0
        # Given a request, it may return the status and headers with which to refuse it.
        self.refusal = lambda _: None
        # Raising it expires every address that the Hub has handed out.
        self.signature = 0
        # As on the Hub: a call with a Range gives an address that is good for no other.
        self.signs_ranges = True
        self.requests = []
        self.repos = {}
        self.cdn_files = {}
        self.breaks = {}

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.url = stack.enter_context(self._serving(_Hub))
            self.cdn_url = stack.enter_context(self._serving(_Cdn))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @contextlib.contextmanager
    def _serving(self, handler):
        with _Server((self.address, 0), handler) as server:
            server.mirror = self
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            try:
                yield f"http://{self.address}:{server.server_port}"
            finally:
                server.shutdown()

    def add(
        self,
        repo,
        commit,
        files,
        *,
        branches=("main",),
        token=None,
        gated=False,
        lfs=lambda _: False,
    ):
        """Adds or replaces a commit, and moves `branches` to it.

        With a token the repo is private. A `gated` one shows its listing and its card to anyone.
        """
        stored = {path: _File(path, content, lfs(path)) for path, content in files.items()}
        self.cdn_files |= {f"/{f.etag}/{path}": f for path, f in stored.items() if f.in_lfs}
        entry = self.repos.setdefault(repo, _Repo())
        entry.token, entry.gated = token, gated
        entry.commits[commit] = stored
        entry.branches |= dict.fromkeys(branches, commit)

    def signed_query(self, byte_range=None):
        terms = {"Signature": self.signature, "Range": self.signs_ranges and byte_range}
        return urlencode({name: value for name, value in terms.items() if value})

    def break_once(self, path, after_bytes):
        """Cuts the next download of `path`, as named in `add`, after that much of its body."""
        self.breaks[path] = after_bytes


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def server_bind(self):
        # The inherited one asks DNS for the address's name.
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.mirror = self.server.mirror
        self.mirror.connections += 1
        time.sleep(self.mirror.handshake_s)

    def do_GET(self):
        seen = Request(self.command, self.path, self.headers, self.client_address[0], self.port)
        self.mirror.requests.append(seen)
        if refusal := self.mirror.refusal(seen):
            return self.reply(*refusal)
        return self.answer(urlsplit(self.path))

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass

    def reply(self, status, headers, body=b"", cut_after=None):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.send_body(body[:cut_after])
        if cut_after is not None:
            self.close_connection = True

    def send_body(self, body):
        if not (rate := self.mirror.connection_rate):
            self.wfile.write(body)
            return
        started = time.monotonic()
        for start in range(0, len(body), 2**18):
            part = body[start : start + 2**18]
            time.sleep(max(0, started + (start + len(part)) / rate - time.monotonic()))
            self.wfile.write(part)

    def reply_json(self, value, status=200, headers=None):
        headers = {"Content-Type": "application/json", **(headers or {})}
        self.reply(status, headers, json.dumps(value).encode())

    def refuse(self, status, code):
        self.reply_json({"error": code}, status, {"X-Error-Code": code})

    def send_file(self, file, headers):
        status, body, size = 200, memoryview(file.content), len(file.content)
        headers = headers | {"ETag": f'"{file.etag}"', "Accept-Ranges": "bytes"}
        if asked := re.fullmatch(r"bytes=(\d+)-(\d*)|bytes=-(\d+)", self.headers["Range"] or ""):
            first = int(asked[1]) if asked[1] else max(size - int(asked[3]), 0)
            last = min(int(asked[2] or size), size - 1)
            if first > last:
                return self.reply(416, {"Content-Range": f"bytes */{size}"})
            status, body = 206, body[first : last + 1]
            headers["Content-Range"] = f"bytes {first}-{last}/{size}"
        cut_after = self.mirror.breaks.pop(file.path, None) if self.command == "GET" else None
        return self.reply(status, headers, body, cut_after)


class _Cdn(_Handler):
    port = "cdn"

    def answer(self, url):
        if url.query not in map(self.mirror.signed_query, (None, self.headers["Range"])):
            return self.reply(403, {})
        if file := self.mirror.cdn_files.get(unquote(url.path)):
            return self.send_file(file, {})
        return self.reply(404, {})


class _Hub(_Handler):
    port = "hub"

    def answer(self, url):
        for route, pattern in ROUTES.items():
            if asked := pattern.fullmatch(url.path):
                return self.answer_route(route, asked.groupdict(""), parse_qs(url.query))
        return self.reply(404, {})

    def answer_route(self, route, asked, query):
        repo = self.mirror.repos.get(asked["repo"])
        # The Hub does not tell a stranger whether a repo is private or missing.
        stranger = repo and repo.token and self.headers["Authorization"] != f"Bearer {repo.token}"
        if not repo or (stranger and not repo.gated):
            return self.refuse(401, "RepoNotFound")
        revision = unquote(asked["revision"]) or "main"
        commit = repo.branches.get(revision, revision)
        if (files := repo.commits.get(commit)) is None:
            return self.refuse(404, "RevisionNotFound")
        if route == "info":
            siblings = [{"rfilename": path} for path in files]
            info = {
                "id": asked["repo"],
                "sha": commit,
                "private": bool(repo.token) and not repo.gated,
            }
            return self.reply_json(info | {"siblings": siblings})
        if route == "tree":
            recursive = query.get("recursive", [""])[0].lower() in ("true", "1")
            return self.reply_json(_tree(files, PurePosixPath(unquote(asked["path"])), recursive))
        if stranger and asked["path"] != "README.md":
            return self.refuse(401, "GatedRepo")
        # The Hub does so for branches too, but sealrun downloads only by commit.
        through_cache = route == "file" and not repo.token and revision == commit
        return self.resolve(files.get(unquote(asked["path"])), commit, asked, through_cache)

    def resolve(self, file, commit, asked, through_cache):
        if file is None:
            return self.refuse(404, "EntryNotFound")
        headers = {"X-Repo-Commit": commit}
        if not file.in_lfs and not through_cache:
            return self.send_file(file, headers)
        headers["X-Linked-Etag"] = f'"{file.etag}"'
        if not file.in_lfs:
            cached = f"/api/resolve-cache/models/{asked['repo']}/{commit}/{asked['path']}"
            return self.reply(307, headers | {"Location": cached})
        headers["X-Linked-Size"] = len(file.content)
        if XET_FILE_INFO in self.headers.get("Accept", ""):
            info = {"size": len(file.content), "etag": file.etag}
            return self.reply_json(info, headers=headers | {"Content-Type": XET_FILE_INFO})
        headers["Location"] = f"{self.mirror.cdn_url}/{file.etag}/{asked['path']}"
        if query := self.mirror.signed_query(self.headers["Range"]):
            headers["Location"] += f"?{query}"
        return self.reply(302, headers)


def _tree(files, top, recursive):
    folders = sorted({str(up) for path in files for up in PurePosixPath(path).parents[:-1]})
    entries = [
        {"type": "directory", "path": path, "size": 0, "oid": git_blob_id(path.encode())}
        for path in folders
    ]
    entries += [file.entry for file in files.values()]
    depth = None if recursive else 1
    return [entry for entry in entries if top in PurePosixPath(entry["path"]).parents[:depth]]
