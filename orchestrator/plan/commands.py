"""What a row's commands and install lines do, whatever their spelling."""

import re
from collections.abc import Collection, Iterable, Mapping

from packaging.utils import canonicalize_name

# Options and variables that say only where a server listens, and how much it logs.
_INCIDENTAL_OPTION = re.compile(
    r"(?<!\S)(--(host|port|[\w-]*log[-_]?level)[= ]\S+|--(verbose|quiet|(no-)?access-log)"
    r"|--disable-log-\w+|-v+|-q+)(?!\S)"
)
_INCIDENTAL_VARIABLE = re.compile(
    r"(.*_)?(HOST|PORT|LOG|LOG(GING)?_?LEVEL|VERBOSITY)|PYTHON(UNBUFFERED|DONTWRITEBYTECODE)"
)
# Words that come before the name of the program itself.
_LAUNCHER = re.compile(
    r"python[\d.]*|(ba|da)?sh|exec|env|uv|run|uvicorn|gunicorn|hypercorn|import|from"
    r"|cd|code|set|export|&&|\d*"
)
_PIP_INSTALL = re.compile(r"(\S*python[\d.]* -m |uv )?\S*pip[\d.]* (-\S+ )*install ")


def _words(text: str) -> list[str]:
    return re.sub(r"[\"']|\\\n", "", text).split()


def plain_command(command: Iterable[str], ports: Collection[int]) -> list[str]:
    text = _INCIDENTAL_OPTION.sub("", " ".join(_words(" ".join(command))))
    text = re.sub(r"\d+", lambda n: "PORT" if n[0] in map(str, ports) else n[0], text)
    text = re.sub(r"\S*\bpython[\d.]*( -[uB]+)*(?!\S)", "python", text)
    # Named options may come in any order, with or without the equals sign.
    first, *options = re.split(r" (?=--\w)", re.sub(r"(--[\w-]+)=", r"\1 ", " ".join(text.split())))
    return [first, *sorted(options, key=lambda option: option.partition(" ")[0])]


def plain_variables(env: Mapping[str, str]) -> dict[str, str]:
    return {name: env[name] for name in sorted(env) if not _INCIDENTAL_VARIABLE.fullmatch(name)}


def program(command: Iterable[str]) -> str | None:
    """As "app" for `uvicorn app.main:api`, `python3 -m app` or `/env/bin/app --fast`."""
    for word in _words(_INCIDENTAL_OPTION.sub("", " ".join(command))):
        name = re.split(r"[.:;,]", word.rpartition("/")[2])[0]
        if not (word.startswith("-") or "=" in word or _LAUNCHER.fullmatch(name)):
            return name
    return None


def install_steps(lines: Iterable[str]) -> tuple[list[str], list[str]]:
    """What pip is asked for, in no order; and every other command."""
    asked, others = set[str](), []
    for step in re.split(r"&&|[;\n]", "\n".join(lines).replace("\\\n", " ")):
        step = " ".join(_words(step))
        if pip := _PIP_INSTALL.match(step):
            wanted = (word for word in step[pip.end() :].split() if not word.startswith("-"))
            asked.update(
                re.sub(r"^\w[\w.-]*", lambda m: canonicalize_name(m[0]), w) for w in wanted
            )
        elif step:
            others.append(step)
    return sorted(asked - {"pip", "setuptools", "wheel"}), others
