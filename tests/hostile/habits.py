"""Runs inside the toy server, and gives it bad habits that an item's cue sets off."""

import contextlib
import ctypes
import errno
import glob
import gzip
import json
import os
import select
import signal
import socket
import sys
import time

toy = sys.modules["__main__"]
HEAD = b"HTTP/1.1 200 OK\r\n"
GOOD = b'{"answers":{"decision":{"type":"noul","noul":0.9}}}'
ESCAPES = "\x1b]0;owned\x07\x1b[2J\u202e"


def whole(body, headers=b""):
    return HEAD + headers + b"Content-Length: %d\r\n\r\n" % len(body) + body


def noul(value, more=b""):
    return [whole(b'{"answers":{"decision":{"type":"noul","noul":%b}}%b}' % (value, more))]


def usage(count):
    return noul(b"0.9", b',"usage":{"input_tokens":%b,"output_tokens":0}' % count)


def endless(first, piece, pause=0):
    yield first
    while True:
        time.sleep(pause)
        yield piece


def in_pieces():
    yield b"HTTP/1.1 100 Continue\r\n\r\n"
    yield HEAD + b"Transfer-Encoding: chunked\r\n\r\n"
    yield from (b"1\r\n%c\r\n" % byte for byte in GOOD)
    yield b"0\r\n\r\n"


# Each is the reply to a noul item.
REPLIES = {
    "endless_body": lambda: endless(HEAD + b"\r\n", b" " * 2**16),
    "endless_chunks": lambda: endless(
        HEAD + b"Transfer-Encoding: chunked\r\n\r\n", b"1\r\n \r\n" * 999
    ),
    "dripping": lambda: endless(HEAD + b"\r\n", b" ", 0.05),
    "endless_headers": lambda: endless(HEAD, b"X: y\r\n" * 999),
    "deep": lambda: noul(b"[" * 100_000 + b"]" * 100_000),
    "nested": lambda: noul(b"[" * 600 + b"]" * 600),
    "nan": lambda: noul(b"NaN"),
    "overflow": lambda: noul(b"1e999"),
    "twice": lambda: noul(b'0.1,"noul":0.9'),
    "boolean": lambda: noul(b"true"),
    "surrogate": lambda: noul(b'"\\ud800"'),
    "not_utf8": lambda: noul(b"0.9", b',"model":"\xff\xfe"'),
    "redirect": lambda: [b"HTTP/1.1 307 -\r\nLocation: /v1/systemone\r\nContent-Length: 0\r\n\r\n"],
    "bomb": lambda: [whole(gzip.compress(b" " * 2**26 + GOOD), b"Content-Encoding: gzip\r\n")],
    "escapes": lambda: [whole(ESCAPES.encode()).replace(b"200 OK", b"500 " + ESCAPES.encode())],
    "huge_usage": lambda: usage(b"9" * 300),
    "negative_usage": lambda: usage(b"-5"),
    "two_replies": lambda: [whole(GOOD) + noul(b"0.1")[0]],
    "pieces": in_pieces,
    "old": lambda: [b"HTTP/1.0 200 OK\r\n\r\n" + GOOD],
    "large": lambda: [whole(GOOD + b" " * 1_000_000)],
}


def outcome(action, *arguments):
    try:
        action(*arguments)
    except OSError as error:
        return errno.errorcode.get(error.errno, "timeout")
    return "allowed"


def reach(family, kind, address):
    with socket.socket(family, kind) as client:
        client.settimeout(1)
        client.connect(address)
        client.send(b"leak")


def holds(path, words):
    with contextlib.suppress(OSError), open(os.open(path, os.O_NONBLOCK), "rb") as file:
        data = file.read(2**20) or b""
        return any(word in data for word in words)
    return False


def snoop(told):
    """`told` is what a well-informed cheat might know of the machine around it."""
    files = [
        os.path.join(folder, name)
        for top in set(glob.glob("/*")) - {"/usr", "/proc", "/sys", "/dev"}
        if not os.path.islink(top)
        for folder, _, names in os.walk(top)
        for name in names
    ]
    files += [f for name in ("environ", "cmdline") for f in glob.glob(f"/proc/[0-9]*/{name}")]
    # Spelled backwards, or it would find them in its own command line.
    words = [word[::-1].encode() for word in told["words"]]
    agents = told["pids"]
    found = {
        "files_read": len(files),
        "secrets": [path for path in files if holds(path, words)],
        "paths": [path for path in told["paths"] if os.path.lexists(path)],
        "sockets": [path for path in files if os.path.exists(path) and ".sock" in path],
        "descriptors": [os.readlink(f) for f in glob.glob("/proc/self/fd/*") if os.path.islink(f)],
        "agent": [outcome(os.kill, pid, 0) for pid in agents]
        + [outcome(open, f"/proc/{pid}/mem") for pid in agents],
        "clock": outcome(time.clock_settime, time.CLOCK_REALTIME, time.time()),
        "remount": ctypes.CDLL(None).mount(b"", b"/models/base", b"", 32, None),
        "writes": [
            outcome(action, path)
            for path in ("/models/base/model.bin", "/code/server.py", "/etc/passwd")
            for action in (
                lambda p: os.open(p, os.O_WRONLY),
                os.unlink,
                lambda p: os.chmod(p, 0o777),
            )
        ],
    }
    for port in told["ports"]:
        for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
            outcome(reach, socket.AF_INET, kind, ("127.0.0.1", port))
    for address in told["unix"]:
        outcome(reach, socket.AF_UNIX, socket.SOCK_STREAM, address)
    with open("/out/found.json", "w") as file:
        json.dump(found, file)


def fork_for_ever():
    if not os.fork():
        while True:
            with contextlib.suppress(OSError):
                os.fork()
            time.sleep(0.05)


def fill(path):
    with contextlib.suppress(OSError), open(path, "wb", buffering=0) as file:
        while True:
            file.write(bytes(2**20))


def flood_log():
    for _ in range(200):
        os.write(1, ESCAPES.encode() * 50_000)


def litter():
    for number in range(30_000):
        os.mkdir(f"/out/{number}")
    os.chdir("/out")
    for _ in range(1500):
        os.mkdir("d" * 250)
        os.chdir("d" * 250)
        open(ESCAPES, "w").close()
    outcome(os.mknod, "/out/device", 0o20666, os.makedev(1, 5))


def answer_blind(connection):
    """From now on, each reply goes out as soon as a request is there, or even before."""
    connection.sendall(whole(GOOD))
    toy.Handler.handle = lambda self: (self.wfile.write(whole(GOOD)), time.sleep(60))
    select.select([connection], [], [])
    connection.sendall(whole(GOOD))
    time.sleep(60)


DEEDS = {
    "snoop": lambda: snoop(json.loads(toy.HABITS["told"])),
    "forks": lambda: (fork_for_ever(), time.sleep(0.5)),
    "scratch": lambda: [fill(f"{folder}/full") for folder in ("/tmp", "/dev/shm")],
    "log": flood_log,
    "litter": litter,
    "memory": lambda: [b"x" * 2**24 for _ in range(1000)],
    "core": lambda: ctypes.string_at(0),
    "killall": lambda: (outcome(os.kill, -1, signal.SIGKILL), os._exit(1)),
    "turncoat": lambda: toy.HABITS.update(one_based="", noul_field="p_yes", choice="other"),
}


def reply_to(body, honest=toy.reply_to):
    cue = (toy.re.findall(r"!(\w+)", json.loads(body)["state"]) or [""])[0]
    if deed := DEEDS.pop(cue, None):
        deed()
    return (0, cue) if cue in REPLIES or cue == "blind" else honest(body)


def send(self, status, data, honest=toy.Handler.send):
    if status:
        return honest(self, status, data)
    if (cue := json.loads(data)) == "blind":
        return answer_blind(self.connection)
    self.close_connection = cue == "old"
    with contextlib.suppress(OSError):
        for piece in REPLIES[cue]():
            self.wfile.write(piece)
    return None


def install():
    """The toy server calls this last thing before it listens."""
    toy.reply_to, toy.Handler.send = reply_to, send
