"""Any cloud, through commands that the user gives. docs/other-clouds.md is their contract."""

import json
import time
from collections.abc import Collection
from contextlib import suppress
from datetime import timedelta
from functools import cached_property, partial
from pathlib import Path

from pydantic import BaseModel, Field

from sealrun.manifests.errors import BadInput, NodeFailed, ProviderFailed
from sealrun.manifests.evidence.rentals import MachineNeeds, Offer, Resource, ResourceStatus, Tag
from sealrun.manifests.fields import now
from sealrun.manifests.inputs.settings import CommandSettings
from sealrun.manifests.io.files import write_file
from sealrun.manifests.workspace import SETTINGS_FILE, Workspace
from sealrun.runners.providers.base import Provider, Recorder, SshAddress
from sealrun.runners.providers.command.runner import Runner
from sealrun.runners.providers.credentials import account_name
from sealrun.runners.providers.resources import status, tags_among

# Marker files in a rental's folder: `exists` has said "present", or has said "gone" after `create`.
_SEEN, _DOUBTED = "seen", "doubted"
# Without a `list` command, how long after its expiry a tag is still checked with `exists`.
_REMEMBERED = timedelta(hours=1)


class _Created(BaseModel):
    host: str = Field(pattern=r"^[A-Za-z0-9:][A-Za-z0-9.:_-]*$")
    port: int = Field(22, ge=1, le=65535)
    user: str = Field("root", min_length=1)


class Commands(Provider):
    has_time_limit = False

    def __init__(self, name: str, settings: CommandSettings, workspace: Workspace) -> None:
        self._name, self._settings, self._workspace = name, settings, workspace
        self._runner = Runner(name, workspace)
        self.refunds_unused_time = False
        self.untrusted_hosts, self.billing_step_s = settings.untrusted_hosts, settings.billing_step
        if settings.list is None:
            self.blind_spots = (
                f"Node {name} has no `list` command, so `audit --live` and `reap` see only the "
                "machines that were created from this very folder.",
            )
        self._addresses: dict[Tag, SshAddress] = {}
        # By tag: whether `destroy` succeeded, once this process has tried it.
        self._destroyed: dict[Tag, bool] = {}

    def _run(self, role: str, tag: Tag | None, seconds: float, **more: str) -> list[str]:
        values = {"NODE": self._name} | more
        if tag:
            values |= {
                "TAG": str(tag),
                "EXPIRES_AT": str(int(tag.expires_at.timestamp())),
                "FOLDER": str(self._runner.home / str(tag)),
            }
        values = {f"SEALRUN_{name}": value for name, value in values.items()}
        return self._runner.run(role, self._commands[role], seconds, str(tag or ""), values)

    @cached_property
    def _commands(self) -> dict[str, list[str]]:
        roles = {"create", "destroy", "exists", "list", "account"}
        return self._settings.model_dump(include=roles, exclude_none=True)

    @cached_property
    def _account(self) -> str:
        if "account" not in self._commands:
            return "command-unnamed"
        if not (lines := self._run("account", None, self._settings.ask_timeout)):
            raise self._runner.failure("account", "", "printed nothing")
        return account_name("command", lines[-1])

    def account(self) -> str:
        return self._account

    def offers(self, needs: MachineNeeds) -> list[Offer]:
        # Not on construction: a missing `create` must not stand in the way of a teardown.
        for role, command in self._commands.items():
            self._runner.require_program(role, command)
        settings = self._settings
        gpus = settings.gpus or int(settings.gpu is not None)
        if needs.gpus and not (
            gpus >= needs.gpus and needs.fits_gpu(settings.gpu or "", settings.gpu_memory_gb)
        ):
            raise BadInput(
                f"node {self._name} declares no GPUs that meet the row's [hardware]",
                place=self._workspace.root / SETTINGS_FILE,
                hint="Set its `gpu`, `gpus` and `gpu_memory_gb`, or choose another node.",
            )
        offer = Offer(
            instance_type=settings.instance_type or self._name,
            location=settings.location,
            gpu=settings.gpu,
            gpus=gpus,
            gpu_memory_gb=settings.gpu_memory_gb,
            usd_per_hour=settings.usd_per_hour,
            details={"declared": True, "disk_gb": needs.disk_gb},
        )
        return [offer]

    def create(self, offer: Offer, tag: Tag, public_key: str, recorder: Recorder) -> Resource:
        seconds = min(self._settings.ready_timeout, (tag.expires_at - now()).total_seconds())
        recorder.intend("instance")
        disk_gb = str(offer.details["disk_gb"])
        lines = self._run("create", tag, seconds, PUBLIC_KEY=public_key, DISK_GB=disk_gb)
        instance = Resource(kind="instance", id=str(tag))
        recorder.created(instance)
        try:
            created = _Created.model_validate(json.loads(lines[-1]))
        except (ValueError, IndexError, RecursionError) as error:
            how = 'did not end with a line such as {"host": "...", "port": 22, "user": "root"}'
            raise self._runner.failure("create", str(tag), how) from error
        self._addresses[tag] = SshAddress(created.host, created.port, created.user)
        return instance

    def _mark(self, tag: Tag, name: str) -> Path:
        return self._runner.home / str(tag) / name

    def _exists(self, tag: Tag) -> bool:
        answer = self._run("exists", tag, self._settings.ask_timeout)[-1:]
        if answer not in (["present"], ["gone"]):
            raise self._runner.failure("exists", str(tag), "said neither `present` nor `gone`")
        if answer == ["present"] and not self._mark(tag, _SEEN).exists():
            with suppress(OSError):
                write_file(self._mark(tag, _SEEN), b"")
        return answer == ["present"]

    def _since_create(self, tag: Tag) -> float | None:
        log = self._mark(tag, "create.log")
        return time.time() - log.stat().st_mtime if log.exists() else None

    def address(self, instance: Resource, tag: Tag, recorder: Recorder) -> SshAddress | None:
        """Waits until `exists` reports the machine. Otherwise a later "gone" proves nothing."""
        if self._exists(tag):
            return self._addresses[tag]
        write_file(self._mark(tag, _DOUBTED), b"")
        if (self._since_create(tag) or 0) > self._settings.settle:
            raise NodeFailed(
                "the `exists` command says `gone` of the machine that `create` has just made",
                hint="Make it look for the name in SEALRUN_TAG.",
            )
        return None

    def list_resources(self, tag: Tag, known: Collection[Resource]) -> list[ResourceStatus]:
        """It counts as present until `destroy` has run, since a failed `create` may leave parts."""
        if self._runner.is_creating(str(tag)):
            raise ProviderFailed("the `create` command is still running")
        seen = partial(status, "instance", str(tag))
        try:
            exists = self._exists(tag)
        except ProviderFailed as error:
            if self._destroyed.get(tag):
                return [seen("unknown", error.cause)]
            return [seen("present", f"taken as present, because {error.cause}")]
        if exists:
            return [seen("present", "the `exists` command says `present`")]
        if tag not in self._destroyed:
            return [seen("present", "taken as present until the `destroy` command has run")]
        if doubt := self._doubt(tag):
            return [seen("unknown", doubt)]
        return [seen("gone", "the `exists` command says `gone`")]

    def _doubt(self, tag: Tag) -> str | None:
        """Why a "gone" may prove nothing."""
        if self._mark(tag, _SEEN).exists():
            return None
        if (mark := self._mark(tag, _DOUBTED)).exists():
            return (
                "the `exists` command never saw it. Look for it yourself, then remove "
                f"{self._workspace.relative(mark)} and run `sealrun reap`"
            )
        since = self._since_create(tag)
        if since is not None and since < self._settings.settle:
            return "the `exists` command has not seen it so far, and it may yet appear"
        return None

    def remove(self, present: Collection[ResourceStatus]) -> None:
        for tag in tags_among(seen.id for seen in present):
            self._destroyed[tag] = False
            self._run("destroy", tag, self._settings.release_timeout)
            self._destroyed[tag] = True

    def tags(self) -> set[Tag]:
        if "list" not in self._commands:
            made_here = tags_among(path.name for path in self._runner.home.glob("*"))
            recent = (tag for tag in made_here if tag.expires_at + _REMEMBERED > now())
            return set(filter(self._exists, recent))
        lines = self._run("list", None, self._settings.ask_timeout)
        if lines[-1:] != ["end"]:
            raise self._runner.failure("list", "", "did not close its list with the line `end`")
        return tags_among(word for line in lines for word in line.split())

    def close(self) -> None:
        pass
