"""What OpenSSH's client is told, to reach a machine of the user's own."""

import os
import pwd
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from sealrun.manifests.errors import BadInput, StillNeeded
from sealrun.manifests.inputs.settings import Login
from sealrun.runners.transports.shell import CONNECT_S

_READ_CONFIG_S = 60
_INSTALL_IT = "Install OpenSSH 8.7 or newer: `openssh-client` on Debian, `openssh` on conda-forge."
# ssh keeps the first value that it reads, so these lines win over the user's. They are in a file
# and not on the command line, because only a file is passed on to the ssh of each jump host.
_OVERRIDES = """\
BatchMode yes
ClearAllForwardings yes
ControlMaster no
ControlPersist no
ForkAfterAuthentication no
ForwardAgent no
ForwardX11 no
GSSAPIDelegateCredentials no
LogLevel INFO
PermitLocalCommand no
RemoteCommand none
RequestTTY no
SetEnv SEALRUN=1
StdinNull no
Tunnel no
UpdateHostKeys no
"""


@dataclass(frozen=True)
class SshTarget:
    host: str
    # The address that `host` stands for, if it is an alias.
    address: str
    port: int
    user: str
    config: str
    # For the node alone, not for its jump hosts.
    options: dict[str, str]
    private_key: str = field(repr=False)
    # What to do about a refused login.
    login_hint: str
    # The pinned host key counts even where known_hosts has another or none.
    pin_is_trusted: bool = False
    # The user's KnownHostsCommand, which ours calls.
    known_hosts_command: str = ""


def ssh_program() -> str:
    if not (program := shutil.which("ssh")):
        raise StillNeeded("ssh is not installed on this machine", hint=_INSTALL_IT)
    return program


def own_target(login: Login, table: str, root: Path) -> SshTarget:
    """What `ssh HOST` would reach. The keys of `login` win over the user's config."""
    config = _config(_config_files(login, root))
    options = {"User": _quoted(login.user)} if login.user else {}
    options |= {"Port": str(login.port)} if login.port else {}
    arguments = [*as_arguments(options), "--", login.host]
    found = _resolve(config, arguments)
    key_options, private_key = _key(login.key_file, root) if login.key_file else ({}, "")
    return SshTarget(
        login.host,
        found["hostname"],
        int(found["port"]),
        found["user"],
        config,
        options | key_options | _known_hosts_options(found),
        private_key,
        f"Check `user` (now {found['user']}) and `key_file` under [{table}]. "
        "sealrun cannot ask for a passphrase or password: load such a key with `ssh-add`.",
        pin_is_trusted=login.host_key is not None,
        known_hosts_command=found.get("knownhostscommand", ""),
    )


def as_arguments(options: dict[str, str]) -> list[str]:
    return [f"-o{name}={value}" for name, value in options.items()]


def _quoted(word: object) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", str(word)) + '"'


def _config(included: Sequence[Path]) -> str:
    # Include takes a pattern, so a path's own [, * and ? are escaped.
    patterns = (re.sub(r"([\[*?])", r"[\1]", str(path)) for path in included)
    includes = "".join(f"Include {_quoted(pattern)}\n" for pattern in patterns)
    return f"{_OVERRIDES}{includes}ConnectTimeout {CONNECT_S}\n"


def _config_files(login: Login, root: Path) -> list[Path]:
    if login.ssh_config:
        path = (root / Path(login.ssh_config).expanduser()).absolute()
        if not os.path.isfile(path):
            raise BadInput("is not a file", place=path, hint="Correct the node's `ssh_config`.")
        return [path]
    homes = [Path(os.path.expanduser("~"))]
    with suppress(KeyError):  # ssh itself goes by the account's home, whatever $HOME says.
        homes.append(Path(pwd.getpwuid(os.getuid()).pw_dir))
    own = [path for home in homes if os.path.isfile(path := home / ".ssh" / "config")]
    return [*own[:1], Path("/etc/ssh/ssh_config")]


def _resolve(config: str, arguments: list[str]) -> dict[str, str]:
    """The settings that ssh would use, by their lower-case names. It connects to nothing."""
    # Not a pipe: ssh reads the config a second time after `Match final`.
    with tempfile.TemporaryFile() as file:
        file.write(os.fsencode(config))
        file.flush()
        try:
            done = subprocess.run(
                [ssh_program(), "-G", "-F", "/dev/stdin", *arguments],
                stdin=file,
                capture_output=True,
                timeout=_READ_CONFIG_S,
                start_new_session=True,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            hint = "Check that `ssh -G HOST` ends."
            raise BadInput(f"ssh did not run: {type(error).__name__}", hint=hint) from error
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())
        if re.search(r"/dev/stdin: line \d+: Bad configuration option", said):
            raise StillNeeded("this machine's ssh is too old", hint=_INSTALL_IT)
        raise BadInput("ssh cannot use its settings", hint=f"It said: {said[:300]}")
    lines = (line.partition(" ") for line in os.fsdecode(done.stdout).splitlines())
    return {name: value for name, _, value in lines}


def _known_hosts_options(found: dict[str, str]) -> dict[str, str]:
    """known_hosts is read and never written: a new host's key goes to the first file named."""
    files = re.split(r" (?=[/~])", found.get("userknownhostsfile", "none"))
    is_strict = found["stricthostkeychecking"] in ("true", "yes")
    options = {
        "UserKnownHostsFile": " ".join(["/dev/null", *(_quoted(f) for f in files if f != "none")]),
        "StrictHostKeyChecking": "yes" if is_strict else "accept-new",
    }
    # Only some builds know this option. With it, a host shows no key that could be pinned.
    if found.get("gssapikeyexchange") == "yes":
        options["GSSAPIKeyExchange"] = "no"
    return options


def _key(key_file: str, root: Path) -> tuple[dict[str, str], str]:
    """The options for `key_file`, and a copy of the key if ssh would refuse the file itself."""
    path = (root / Path(key_file.removesuffix("-cert.pub")).expanduser()).absolute()
    hint = "Set the node's `key_file` to a key in OpenSSH, PEM or PKCS#8 form."
    try:
        data, others_may_read = path.read_bytes(), path.stat().st_mode & 0o077
    except OSError as error:
        raise BadInput(f"cannot be read: {error.strerror}", place=path, hint=hint) from error
    is_private = b"PRIVATE KEY-----" in data
    # A public key names the one of ssh-agent's keys that is to be used.
    if not is_private and not data.startswith((b"ssh-", b"ecdsa-", b"sk-")):
        raise BadInput("is not a usable SSH private key", place=path, hint=hint)
    copy = data if is_private and others_may_read else b""
    # Most versions of ssh cannot read an Ed25519 key in PKCS#8.
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        copy = serialization.load_pem_private_key(data, None).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.OpenSSH,
            serialization.NoEncryption(),
        )
    options, name = {"IdentitiesOnly": "yes"}, str(path).replace("%", "%%")
    if not copy:
        options["IdentityFile"] = _quoted(name)
    elif os.path.exists(f"{path}-cert.pub"):
        options["CertificateFile"] = _quoted(f"{name}-cert.pub")
    return options, copy.decode(errors="replace")
