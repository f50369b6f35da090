"""A user's home, with the ssh config, keys and agent from which a test logs in."""

import subprocess
from contextlib import closing
from types import SimpleNamespace

from sealrun.manifests.inputs.settings import Login
from sealrun.runners.nodes.ssh import OwnLogin
from tests.lab import wait_for
from tests.nodes import NOTHING_OF_THE_USERS
from tests.parts.host_disk import new_key
from tests.parts.needs import need_program

KEY, PUBLIC_KEY = new_key()


def keygen(*arguments):
    command = [need_program("ssh-keygen"), "-q", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


class Desk:
    """The user's side: a home with an ssh config, and a workspace in the same folder."""

    def __init__(self, home, stack):
        self.home, self._stack = home, stack
        (home / ".ssh").mkdir()
        self.key, self.known_hosts = self.write("key", KEY), self.write("known hosts", "")
        self.configure("")

    def write(self, name, text):
        (self.home / name).touch(0o600)
        (self.home / name).write_text(text)
        return self.home / name

    def configure(self, text, key=True):
        own = f'UserKnownHostsFile "{self.known_hosts}"\n' + f"IdentityFile {self.key}\n" * key
        self.write(".ssh/config", f"{own}{text}\n{NOTHING_OF_THE_USERS}")

    def login(self, host, **settings):
        if not isinstance(host, str):
            host, settings = host.address, {"port": host.port} | settings
        made = OwnLogin("nodes.own", Login(host=host, **settings), SimpleNamespace(root=self.home))
        self._stack.enter_context(closing(made.transport))
        return made

    def says(self, host, script="id -un", **settings):
        status, output, errors = self.login(host, **settings).transport.run(["sh", "-c", script])
        assert (status, errors) == (0, b"")
        return output.decode().strip()

    def pins(self):
        return {path.name: path.read_text().strip() for path in self.home.glob("keys/hosts/*")}

    def new_key(self, name, *options):
        keygen("-t", "ed25519", "-N", "", *options, "-f", self.home / name)
        return self.home / name

    def start_agent(self, *keys, passphrase=""):
        path = self.home / "agent"
        command = [need_program("ssh-agent"), "-D", "-a", path]
        agent = self._stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
        self._stack.callback(agent.kill)
        wait_for(path.exists, "ssh-agent")
        asker = self.write("ask", f"#!/bin/sh\necho {passphrase}")
        asker.chmod(0o700)
        env = {"SSH_AUTH_SOCK": path, "SSH_ASKPASS": asker, "SSH_ASKPASS_REQUIRE": "force"}
        subprocess.run([need_program("ssh-add"), "-q", *keys], env=env, check=True)
        return f"IdentityAgent {path}\n"
