"""sealrun, killed with SIGKILL just before or after one entry of a journal or the ledger.

KILL_AT is `before:WHICH` or `after:WHICH`, where WHICH is the entry's number in this process, or
its step, or `step#n` for that step's n-th time. Each batch of results is the step `batch`.
"""

import os
import signal
from collections import Counter

from sealrun.cli import main
from sealrun.manifests.evidence import result_log
from sealrun.manifests.evidence.chain import Chain

WHEN, WHICH = os.environ["KILL_AT"].split(":")
seen = Counter()


def guarded(step, write):
    seen[step] += 1
    number = "" if step == "batch" else str(seen.total() - seen["batch"])
    here = WHICH in (number, step, f"{step}#{seen[step]}")
    if here and WHEN == "before":
        os.kill(os.getpid(), signal.SIGKILL)
    entry = write()
    if here:
        os.kill(os.getpid(), signal.SIGKILL)
    return entry


append, add_batch = Chain.append, result_log.add_batch
Chain.append = lambda self, step, *rest: guarded(step, lambda: append(self, step, *rest))
result_log.add_batch = lambda *given: guarded("batch", lambda: add_batch(*given))
main()
