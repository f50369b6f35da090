"""A whole node of the user's own Slurm cluster, held by one job for one attempt."""

import time
from collections.abc import Collection
from datetime import timedelta
from functools import partial
from pathlib import Path

from sealrun.manifests.errors import NodeFailed, ProviderFailed, SealrunError
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.node import Allocation
from sealrun.manifests.evidence.rentals import MachineNeeds, Offer, Resource, ResourceStatus, Tag
from sealrun.manifests.fields import now
from sealrun.manifests.inputs.settings import SlurmSettings
from sealrun.manifests.logs import log
from sealrun.manifests.workspace import Workspace
from sealrun.runners import stopping
from sealrun.runners.agent import main
from sealrun.runners.agent.serving.slurm_job import LOCAL_FILE_SYSTEMS
from sealrun.runners.nodes.base import Access, Node
from sealrun.runners.nodes.slurm.cluster import ENDED, Cluster, Grant, Job
from sealrun.runners.nodes.ssh import OwnLogin
from sealrun.runners.providers.resources import ids_of, remove_each, status, tags_among
from sealrun.runners.transports.base import NodeUnreachable, Transport
from sealrun.runners.transports.local import LocalTransport
from sealrun.runners.transports.slurm import CLUSTER_VARIABLES, SlurmTransport, SubmitHost

_CHECK_PYTHON = "Check that the node's `python` is Python 3.10 or newer on the compute nodes."
# An unpacked image is very many files, and Slurm would kill the wipe at the time limit.
_IMAGE_WIPE_S = 300


class SlurmNode(Node):
    on_demand = True
    only_sandbox = "bubblewrap"
    reserve_s = 30.0
    # How long a job is given to wipe and end by itself, before it is cancelled.
    gentle_s = 30.0
    settings: SlurmSettings

    def __init__(self, name: str, settings: SlurmSettings, workspace: Workspace) -> None:
        super().__init__(name, "slurm", settings)
        login = settings.login
        self._login = OwnLogin(f"nodes.{name}.login", login, workspace) if login else None
        transport = self._login.transport if self._login else LocalTransport(also=CLUSTER_VARIABLES)
        self._host = SubmitHost(transport, settings.programs)
        self._cluster = Cluster(self._host, settings)
        self._told_to_end: dict[str, float] = {}
        self.queue_s = settings.queue_timeout
        self.poll_s, self.settle_s = settings.poll, settings.settle
        self.release_timeout_s = settings.release_timeout

    def account(self) -> str:
        return self._cluster.account

    def check_request(self, needs: MachineNeeds, lease_s: float) -> None:
        self._cluster.try_out(needs, lease_s)

    def rent(
        self, needs: MachineNeeds, offers: list[Offer], journal: Journal, access: Access, path: Path
    ) -> Access:
        rental, tag = journal.config.rental, journal.tag
        lease_s = (rental.lease_ends_at - rental.started_at).total_seconds() - self.queue_s
        if self._login:
            self._login.note_in(journal)
        journal.intend("job")
        job_id = self._submit(tag, needs, lease_s)
        journal.created(Resource(kind="job", id=job_id))
        queued_at = now()
        job = self._await_start(job_id, tag)
        started_at, grant = now(), self._cluster.grant_of(job)
        seconds_left = self._require_terms(job, grant)
        usable_s = min(lease_s, seconds_left)
        if journal.config.pins.image:
            usable_s -= min(_IMAGE_WIPE_S, usable_s / 5)
        ends_at = started_at + timedelta(seconds=usable_s)
        journal.record(
            steps.GRANTED,
            Allocation(
                lease_ends_at=min(ends_at, rental.lease_ends_at),
                queued_s=(started_at - queued_at).total_seconds(),
                partition=job.partition,
                node=job.node,
                oversubscribe=job.oversubscribe,
                time_left_s=seconds_left,
                gpus=grant.gpus,
                exclusive=grant.exclusive,
            ),
        )
        self._require_own_disk(self.transport(journal, access))
        return access

    def _submit(self, tag: Tag, needs: MachineNeeds, lease_s: float) -> str:
        """A failed sbatch may have queued the job, so it is looked for and never sent again."""
        try:
            return self._cluster.submit(tag, self.folder(tag), needs, lease_s)
        except SealrunError as error:
            doubt = error
        deadline = time.monotonic() + self.settle_s
        while True:
            try:
                if jobs := self._cluster.own_jobs(tag):
                    return jobs[0].id
                since = "none with its tag has been listed since"
            except SealrunError as error:
                since = f"then {error.cause}"
            if time.monotonic() > deadline:
                cause = f"the job may or may not have been queued: {doubt.cause}, and {since}"
                raise ProviderFailed(cause, hint=doubt.mend)
            stopping.pause(self.poll_s)

    def _living(self, job_id: str, tag: Tag) -> Job:
        job = next((job for job in self._cluster.own_jobs(tag) if job.id == job_id), None)
        if job is None:
            raise NodeFailed(f"job {job_id} has ended: Slurm no longer lists it")
        if job.has_ended or job.state == "COMPLETING":
            hint = _CHECK_PYTHON if job.state == "FAILED" else ""
            raise NodeFailed(f"job {job_id} has ended: Slurm shows it as {job.state}", hint=hint)
        return job

    def _await_start(self, job_id: str, tag: Tag) -> Job:
        deadline, pause = time.monotonic() + self.queue_s, min(0.25, self.poll_s)
        while True:
            try:
                job = self._living(job_id, tag)
                if job.state == "RUNNING":
                    return job
                hint = f"Slurm's reason was: {job.reason}."
                log.info("queued", job=job_id, reason=job.reason)
            except (ProviderFailed, NodeUnreachable) as error:
                hint = f"At last, {error.cause}."
            if time.monotonic() > deadline:
                raise NodeFailed(
                    f"job {job_id} had not started after {self.queue_s:g} s in the queue",
                    hint=f"{hint} Try later, or raise the node's `queue_timeout`.",
                )
            stopping.pause(pause)
            pause = min(pause * 2, self.poll_s)

    def _require_terms(self, job: Job, grant: Grant) -> int:
        """A cluster may rewrite what was asked for. Returns the seconds that the job has left."""
        is_whole = grant.is_whole_node(job.oversubscribe)
        if is_whole is None:
            raise NodeFailed(
                f"Slurm does not show whether job {job.id} has its node to itself",
                hint="From Slurm 26.05 on, `scontrol show job` must say Exclusive=NODE. "
                "Check that `scontrol --version` names the release.",
            )
        if not is_whole or self._cluster.neighbours(job):
            hint = "Choose a `partition` that honours --exclusive."
            raise NodeFailed(f"job {job.id} does not have its node to itself", hint=hint)
        if job.seconds_left is None:
            hint = "Choose a `partition` that honours --time."
            raise NodeFailed(f"job {job.id} has no time limit", hint=hint)
        return job.seconds_left

    def _require_own_disk(self, transport: Transport) -> None:
        kind = transport.agent_command(main.file_system, self.settings.work_dir)
        if kind not in LOCAL_FILE_SYSTEMS:
            raise NodeFailed(
                f"`work_dir` lies on a file system of type {kind}, which may be shared",
                hint=f"Set `work_dir` under [nodes.{self.name}] to a disk of the compute node.",
            )

    def transport(self, journal: Journal, access: Access) -> Transport:
        if not (jobs := ids_of(journal.resources, "job")):
            raise NodeFailed("the attempt has no job")
        check = partial(self._require_running, jobs[0], journal.tag)
        return SlurmTransport(self._host, jobs[0], self.settings.python, check)

    def _require_running(self, job_id: str, tag: Tag) -> None:
        try:
            self._living(job_id, tag)
        except ProviderFailed as error:
            raise NodeUnreachable(error.cause, hint=error.mend) from error

    def list_resources(self, tag: Tag, known: Collection[Resource]) -> list[ResourceStatus]:
        jobs = {job.id: job for job in self._cluster.own_jobs()}
        tagged = [job.id for job in jobs.values() if job.name == str(tag)]
        wanted = dict.fromkeys(ids_of(known, "job") + tagged)
        return [_status(job_id, jobs.get(job_id), tag) for job_id in wanted]

    def remove(self, tag: Tag, present: Collection[ResourceStatus]) -> None:
        states = {job.id: job.state for job in self._cluster.own_jobs(tag) if not job.has_ended}

        def end(seen: ResourceStatus) -> None:
            waited = time.monotonic() - self._told_to_end.setdefault(seen.id, time.monotonic())
            if states.get(seen.id, "COMPLETING") != "COMPLETING":
                gently = states[seen.id] == "RUNNING" and waited < self.gentle_s
                self._cluster.cancel(seen.id, tag, gently=gently)

        remove_each(present, end)

    def tags(self) -> set[Tag]:
        return tags_among(job.name for job in self._cluster.own_jobs() if not job.has_ended)

    def close(self) -> None:
        self._host.transport.close()


def _status(job_id: str, job: Job | None, tag: Tag) -> ResourceStatus:
    unseen = "its folder was not read back"
    if job is None:
        return status("job", job_id, "gone", f"Slurm answered, and lists it no more; {unseen}")
    if job.name != str(tag) and not job.has_ended:
        # Renamed, or its number was used again. We cannot tell which, so it is not touched.
        return status("job", job_id, "unknown", "a job of this number runs under another name")
    if not job.has_ended:
        return status("job", job_id, "present", "Slurm shows that it has not ended")
    if job.name != str(tag):
        return status("job", job_id, "gone", f"the job of this number has ended; {unseen}")
    caveat = "" if job.state == "COMPLETED" else f"; {unseen}"
    return status("job", job_id, "gone", f"Slurm shows it as {ENDED[job.state]}{caveat}")
