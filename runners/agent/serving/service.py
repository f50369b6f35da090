"""The agent as a whole: its lease and the shred.

Each public method of AgentService, and of the parts that it lists, is one call.
"""

from __future__ import annotations

import math
import os
import shutil
import threading
import time
from collections.abc import Callable

from sealrun.runners.agent.common import AgentError, NodeLayout
from sealrun.runners.agent.images.unpack import UnpackCalls
from sealrun.runners.agent.linux import KillTimer
from sealrun.runners.agent.probes import machine, traces
from sealrun.runners.agent.sandbox import cleanup
from sealrun.runners.agent.sandbox.bubblewrap import bubblewrap_options
from sealrun.runners.agent.serving.gpu_calls import GpuCalls
from sealrun.runners.agent.serving.pass_calls import PassCalls
from sealrun.runners.agent.serving.sandbox_calls import SandboxCalls
from sealrun.runners.agent.staging.cache import ImageCalls
from sealrun.runners.agent.staging.files import StagedFiles
from sealrun.runners.agent.staging.hashing import hash_command, hash_files
from sealrun.runners.agent.wire.node import Hello, SearchReport, Stopped, Wiped

_OVERDUE_S = 5


class AgentService:
    def __init__(self, layout: NodeLayout, deadline: float) -> None:
        self.layout = layout
        self.deadline = deadline
        self.finished = threading.Event()
        # An agent that is stopped or stuck cannot wipe, but its death takes the sandbox along.
        self.kill_timer: KillTimer | None = None
        self.sandboxes = SandboxCalls(layout)
        self._passes = PassCalls(self.sandboxes)
        self._out = memoryview(b"")
        parts = StagedFiles(layout), ImageCalls(layout), GpuCalls(), self.sandboxes, self._passes
        images = UnpackCalls(layout)
        self.calls: dict[str, Callable[..., object]] = {
            name: getattr(part, name)
            for part in (self, *parts, images)
            for name in vars(type(part))
            if not name.startswith("_")
        }

    def hello(self) -> Hello:
        owner = os.stat(self.layout.root)
        return Hello(
            hardware=machine.describe(),
            sha256=hash_files({self.layout.program: 0})[self.layout.program],
            has_sandbox=self.sandboxes.id is not None,
            hasher=os.path.basename(hash_command()[0]),
            uid=os.geteuid() or owner.st_gid,
            gid=os.getegid() if os.geteuid() else owner.st_gid,
            bubblewrap=bubblewrap_options(),
            system_tree=machine.system_tree(),
            free_bytes=shutil.disk_usage(self.layout.root).free,
        )

    def lease(self, seconds: float) -> None:
        """Wipe everything after this long, whether or not the controller comes back."""
        self.deadline = time.monotonic() + seconds
        if self.kill_timer:
            self.kill_timer.set(max(0, math.ceil(seconds)) + _OVERDUE_S)

    def stop_sandbox(self, out_limit: int) -> Stopped:
        for running in self._passes.by_name.values():
            running.close()
        stopped = self.sandboxes.running.stop()
        self._out = self.sandboxes.running.out_archive(out_limit)
        return Stopped(self.sandboxes.id is not None, stopped, len(self._out))

    def out(self, offset: int, size: int) -> bytes:
        return bytes(self._out[offset : offset + size])

    def search(
        self, canary: str | None, since: float, places: list[str], spared: list[str]
    ) -> SearchReport | None:
        """`canary` and `since` serve an agent that was started anew, and has forgotten both."""
        if not (canary := self.sandboxes.canary or canary):
            return None
        places = [self.layout.root, *traces.USUAL_PLACES, *places]
        if self.sandboxes.launched_at:
            # If the node's clock was set back, newer files bear earlier times.
            by_the_wall, steadily = self.sandboxes.launched_at
            since = min(by_the_wall, time.time() - (time.monotonic() - steadily))
        report = traces.Search(canary, since, spared).run(places)
        for part in (self._search_engine(canary, since), self._search_kernel_log()):
            report = traces.joined(report, part)
        return report

    def _search_engine(self, canary: str, since: float) -> SearchReport:
        if (engine := self.sandboxes.engine) is None:
            return SearchReport()
        try:
            places = traces.places_of(engine, self.layout.tag)
            if os.geteuid() == 0:
                report = traces.Search(canary, since, []).run(places)
            else:
                report = traces.search_as_root(engine, self.layout, canary, since, places)
            # An engine in another mount namespace names folders that are not here.
            if places[0] in report.places or os.path.realpath(places[0]) in report.places:
                return report
        except (AgentError, LookupError, TypeError, ValueError, OSError):
            report = SearchReport()
        return traces.joined(report, traces.gap("could not search Docker's folders"))

    def _search_kernel_log(self) -> SearchReport:
        log = self.sandboxes.kernel_log
        lines = log.lines_naming_a_process() if log else None
        if lines is None:
            return traces.gap("could not read the kernel's log")
        if lines:
            return traces.gap("the kernel logged a process's name, which a system can choose")
        return SearchReport()

    def drop_sandbox(self) -> None:
        """Forget the items, the results and the log. Staged files stay."""
        self.sandboxes.running.stop()
        self.sandboxes.running.forget()
        if self.sandboxes.proxy:
            self.sandboxes.proxy.close()
            self.sandboxes.proxy = None
        self._passes.by_name.clear()
        self.sandboxes.id, self.sandboxes.client, self._out = None, None, memoryview(b"")
        cleanup.remove_sandboxes(self.layout, self.sandboxes.engine)

    def wipe(self) -> Wiped:
        self.sandboxes.running.kill()
        if self.kill_timer:
            self.kill_timer.set(0)  # Removing large files may take long.
        self.sandboxes.running.stop()
        try:
            return cleanup.wipe(self.layout, self.sandboxes.engine)
        finally:
            self.finished.set()
