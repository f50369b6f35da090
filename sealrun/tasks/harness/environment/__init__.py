"""A harness's packages: pinned by hash at `seal`, and installed in a folder of their own.

No package's code runs on the controller: wheels are only unpacked, and the rest built in a sandbox.
The lock is sealed, and a cause can reach a receipt, so an install names packages only in hints.
"""

from sealrun.tasks.harness.environment.installing import installed, is_installed
from sealrun.tasks.harness.environment.locking import lock

__all__ = ["installed", "is_installed", "lock"]
