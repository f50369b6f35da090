"""What runs in the scorer's sandbox. It needs only the standard library.

Each reply says what the scorer has reached for since the last, whether or not it caught the error.
The sandbox, and not this watch, is what confines it.
"""

import functools
import glob
import json
import os
import pathlib
import random
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

TOP, PACKAGES = "/scorer/", "/packages"
# They look through sys.path, or for source lines or settings, on their own account.
_BYSTANDERS = ("linecache", "inspect", "importlib.metadata", "pkg_resources", "mimetypes")
_SYSTEM = ("/proc/", "/sys/", "/dev/", f"{PACKAGES}/")
_BY_NAME = {"exists", "isfile", "isdir", "is_file", "is_dir", "is_symlink", "resolve"}
_NETWORK = ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto")
# As it is before it is watched.
_exists = os.access


def _frames() -> Iterator[types.FrameType]:
    frame: types.FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back


def _is_a_file(opened: object) -> bool:
    return not isinstance(opened, int) and not str(opened).startswith("/dev/")


class Watch:
    def __init__(self, entry: str, code: str) -> None:
        self.entry, self._folder, self._code = entry, os.path.dirname(entry), code
        self.needs: list[tuple[str, str, str]] = []
        self._seen = set[tuple[str, str]]()
        self._globbing = 0

    def line(self, places: Sequence[tuple[str, int | None]]) -> str:
        """Of the first of these that is in the scorer."""
        for file, number in places:
            if file.startswith(TOP):
                of = "" if file == self.entry else f" of {os.path.relpath(file, self._folder)}"
                return f"in line {number}{of}"
        return "when it was called"

    def _note(self, kind: str, what: str) -> None:
        if (kind, what) not in self._seen:
            self._seen.add((kind, what))
            line = self.line([(f.f_code.co_filename, f.f_lineno) for f in _frames()])
            self.needs.append((kind, what, line))

    def _caller(self) -> str | None:
        """The file of the scorer or of a package that is at work. None for a bystander."""
        for frame in _frames():
            if str(frame.f_globals.get("__name__")).startswith(_BYSTANDERS):
                return None
            if frame.f_code.co_filename.startswith((TOP, PACKAGES)):
                return frame.f_code.co_filename
        return ""

    def path(self, kind: str, given: object, pattern: str = "") -> None:
        if self._globbing or not isinstance(given, str | bytes | os.PathLike):
            return
        path, caller = os.fsdecode(given), self._caller()
        whole = os.path.abspath(path)
        is_no_file = path.startswith(("<", ":memory:")) or "__pycache__" in path or "\0" in path
        if caller is None or is_no_file or not (path or pattern):
            return
        if not f"{whole}/".startswith(TOP) or path.startswith("~"):
            is_its_own = caller.startswith(TOP) or path in self._code
            if not is_its_own or whole.startswith(_SYSTEM) or _exists(whole, os.F_OK):
                return
        elif not os.path.isabs(path) and os.getcwd() != self._folder:
            path = whole
        self._note(kind, os.path.join(glob.escape(path), pattern) if pattern else path)

    def audit(self, event: str, given: tuple[Any, ...]) -> None:
        if event == "open":
            if str(given[0]).startswith(PACKAGES) and "/__pycache__/" in str(given[0]):
                raise FileNotFoundError  # The pin covers the sources alone.
            if not given[2] & (os.O_WRONLY | os.O_CREAT):
                self.path("open", given[0])
            elif str(self._caller()).startswith(TOP) and _is_a_file(given[0]):
                self._note("denied", "a file to write")
        elif event == "sqlite3.connect":
            self.path("open", os.fsdecode(given[0]).removeprefix("file:").partition("?")[0])
        elif event in _NETWORK:
            self._note("denied", "the network")
        elif event == "os.system" or (event == "subprocess.Popen" and given[0] != sys.executable):
            files = (frame.f_code.co_filename for frame in _frames())
            asking = next(f for f in files if not f.endswith(("subprocess.py", "<sandboxed>")))
            if asking.startswith(TOP):
                self._note("denied", "another program")

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        """Last on sys.meta_path, so only asked for what is not there."""
        if path is not None:
            if any(folder.startswith(TOP) for folder in path):
                self._note("import", name)
        elif name not in sys.stdlib_module_names:
            files = (frame.f_code.co_filename for frame in _frames())
            asking = (f for f in files if not f.startswith("<") and "/importlib/" not in f)
            is_its_own = next(asking, TOP).startswith(TOP)
            for folder in sys.path if is_its_own else ():
                self._note("root", str(folder))
            self._note("import" if is_its_own else "optional", name)

    def start(self) -> None:
        """Looking for a file, or for those that match, raises no audit event of use."""

        def watch(owner: object, name: str, note: Callable[..., None]) -> None:
            original = getattr(owner, name)

            @functools.wraps(original)
            def watched(*given: Any, **named: Any) -> Any:
                note(*given, **named)
                if "glob" not in name:
                    return original(*given, **named)
                self._globbing += 1
                try:
                    return iter(list(original(*given, **named)))
                finally:
                    self._globbing -= 1

            setattr(owner, name, watched)

        def in_folder(prefix: str) -> Callable[..., None]:
            return lambda folder, pattern, **_: self.path("glob", folder, f"{prefix}{pattern}")

        def matching(pathname: Any, root_dir: Any = None, **_: Any) -> None:
            self.path("glob", os.path.join(os.fsdecode(root_dir or ""), os.fsdecode(pathname)))

        def status(path: object, *_: Any, **__: Any) -> None:
            # Its size or its mode would tell a name alone from the file.
            asking = {frame.f_code.co_name for frame in _frames()}
            self.path("stat" if asking & _BY_NAME else "open", path)

        watch(os, "stat", status)
        watch(os, "access", status)
        for name in ("lstat", "chdir"):
            watch(os, name, lambda path, *_, **__: self.path("stat", path))
        for name in ("listdir", "scandir"):
            watch(os, name, lambda path=".": self.path("glob", path, "*"))
        watch(glob, "iglob", matching)
        watch(pathlib.Path, "glob", in_folder(""))
        watch(pathlib.Path, "rglob", in_folder("**/"))
        sys.meta_path.append(self)
        sys.addaudithook(self.audit)


def _load(entry: str, function: str) -> Any:
    folder, file = os.path.split(entry)
    sys.path[:] = [folder, *sys.path, PACKAGES]
    random.seed(0)  # A signed score must come out the same again.
    name = file.removesuffix(".py")
    module = types.ModuleType("scorer" if name in sys.stdlib_module_names else name)
    module.__file__ = entry
    sys.modules[module.__name__] = module  # Dataclasses look their module up.
    exec(compile(pathlib.Path(entry).read_bytes(), entry, "exec"), module.__dict__)
    return getattr(module, function)


def _credit(given: Any) -> dict[str, Any]:
    if not hasattr(given, "__float__"):
        return {"problem": f"gave a {type(given).__name__}"}
    if 0 <= (credit := float(given)) <= 1:
        return {"credit": credit}
    return {"problem": "gave a number outside 0 to 1"}


def _raised(error: BaseException, watch: Watch) -> str:
    """Without its message, which could quote the answer or the target."""
    frames = traceback.walk_tb(error.__traceback__)
    places: list[tuple[str, int | None]] = [(f.f_code.co_filename, line) for f, line in frames]
    if isinstance(error, SyntaxError):
        places.append((str(error.filename), error.lineno))
    return f"raised {type(error).__name__} {watch.line(places[::-1])}"


def _serve() -> None:
    requests, replies = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    dumps, loads, process, function = json.dumps, json.loads, os.getpid(), None
    for line in requests:
        request, reply = loads(line), {}
        try:
            if function is None:
                watch = Watch(request["entry"], request["code"])
                watch.start()
                function = _load(request["entry"], request["function"])
            else:
                reply = _credit(function(*request))
        except BaseException as error:
            reply = {"problem": _raised(error, watch)}
        if os.getpid() != process:  # A second reply would be taken for the next answer's.
            os._exit(0)
        needs, watch.needs = watch.needs, []
        replies.write(dumps(reply | {"needs": needs}).encode() + b"\n")
        replies.flush()


if __name__ == "__main__":
    _serve()
