"""A real Slurm cluster of one node: munged, slurmctld and slurmd on a test host."""

import os
import secrets
import subprocess
import time

from tests.parts.needs import need_program

# Nothing here uses cgroups, which the host shares with this machine.
SETTINGS = """\
ClusterName=test
SlurmctldHost=testhost({address})
SlurmUser=root
AuthInfo=socket={munge}
StateSaveLocation=/var/spool/slurmctld
SlurmdSpoolDir=/var/spool/slurmd
SlurmctldLogFile=/var/log/slurmctld.log
SlurmdLogFile=/var/log/slurmd.log
MailProg=/usr/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
MessageTimeout={message_timeout}
ReturnToService=2
GresTypes=gpu
NodeName=testhost NodeAddr={address} CPUs=2 RealMemory=1000 {gres}
PartitionName=main Nodes=testhost Default=YES MaxTime=120
PartitionName=hidden Nodes=testhost Hidden=YES MaxTime=120
PartitionName=crowded Nodes=testhost OverSubscribe=FORCE
"""
MUNGE_SOCKET = "/var/spool/munge/socket"


def need_slurm():
    for program in ("munged", "slurmctld", "slurmd", "sbatch"):
        need_program(program)


class Cluster:
    """Its daemons end with the host. `cards` are the numbers of the GPUs that Slurm hands out."""

    def __init__(self, host, *, gpus=0, cards=None, message_timeout=20):
        self.host = host
        cards = list(range(gpus)) if cards is None else cards
        self._values = {
            "address": host.address,
            "gres": f"Gres=gpu:{len(cards)}" if cards else "",
            "message_timeout": message_timeout,
        }
        for folder in ("etc/slurm", "var/spool", "var/spool/munge", "var/spool/slurmd"):
            (host.disk / folder).mkdir()
            (host.disk / folder).chmod(0o755)
        self._write("etc/slurm/slurm.conf", SETTINGS.format(munge=MUNGE_SOCKET, **self._values))
        self._write(
            "etc/slurm/gres.conf", "".join(f"Name=gpu File=/dev/nvidia{n}\n" for n in cards)
        )
        self._write("etc/slurm/munge.key", secrets.token_hex(64), 0o400)
        self._daemon(
            "munged",
            "--force",
            f"--socket={MUNGE_SOCKET}",
            "--key-file=/etc/slurm/munge.key",
            *(f"--{kind}-file=/var/spool/munge/{kind}" for kind in ("log", "pid", "seed")),
        )
        self._start_controller()
        self._daemon("slurmd")
        self._wait_for("an idle node", lambda: self.run("sinfo", "-hp", "main", "-o%T") == "idle")

    def _write(self, path, text, mode=0o644):
        (self.host.disk / path).write_text(text)
        (self.host.disk / path).chmod(mode)

    def _daemon(self, *command):
        self.host.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)

    def _wait_for(self, what, condition):
        deadline = time.monotonic() + 60
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"gave up waiting for {what}:\n{self.log()[-4000:]}")
            time.sleep(0.02)

    def _listens(self):
        return ":1AA1 00000000:0000 0A" in self.host.run(["cat", "/proc/net/tcp"]).stdout  # 6817

    def resume_controller(self):
        self._start_controller()
        # Otherwise no step starts until slurmctld gets round to asking after the node.
        self.run("sh", "-c", "kill -HUP $(cat /run/slurmd.pid)")

    def _start_controller(self):
        self._daemon("slurmctld")
        self._wait_for("slurmctld", self._listens)

    def stop_controller(self):
        self.run("scontrol", "shutdown", "slurmctld")
        pid_file = ["test", "-e", "/run/slurmctld.pid"]
        self._wait_for("slurmctld to end", lambda: self.host.run(pid_file).returncode)

    def log(self):
        return "".join(path.read_text() for path in self.host.disk.glob("var/log/slurm*.log"))

    def run(self, *command, user=None):
        as_user = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        done = self.host.run([*as_user * bool(user), *command])
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def submit(self, name, *options, user="tester"):
        """A job that only waits."""
        plain = ["--parsable", "--output=/dev/null", "--chdir=/", "--wrap=sleep 600"]
        return self.run("sbatch", f"--job-name={name}", *plain, *options, user=user)

    def states(self):
        """By job number, ended ones included."""
        lines = self.run("/usr/bin/squeue", "--all", "-h", "--states=all", "-o%i %T").splitlines()
        return dict(line.split() for line in lines)

    def wrap(self, program, script):
        """Puts a script before one of Slurm's programs. It finds the real one in $real."""
        text = f"#!/bin/sh\nreal=/usr/bin/{program}\n{script}\n"
        self._write(f"usr/local/bin/{program}", text, 0o755)

    def unwrap(self, program):
        os.unlink(self.host.disk / "usr/local/bin" / program)

    def settings_from_outside(self):
        """A slurm.conf with which this machine is one of the cluster's submit hosts."""
        path = self.host.disk.with_name("slurm.conf")
        munge = f"{self.host.disk}{MUNGE_SOCKET}"
        path.write_text(SETTINGS.format(munge=munge, **self._values))
        return path
