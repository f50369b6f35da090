"""The cards' energy counters. nvidia-smi does not show them, so they are read from NVML."""

from __future__ import annotations

import ctypes
import threading
import time
from collections import deque
from contextlib import suppress

# Kubernetes and some pods mount the driver where the loader does not look.
_LIBRARIES = ("libnvidia-ml.so.1", "/usr/local/nvidia/lib64/libnvidia-ml.so.1")
_SUCCESS = 0
_EVERY_S = 0.1
_MOST_READINGS = 36_000
_PATIENCE_S = 5


class EnergyMeter:
    """Reads in a thread of its own, since a driver can hang."""

    def __init__(self, uuids: list[str]) -> None:
        self._uuids, self._stop, self._has_begun = uuids, threading.Event(), threading.Event()
        self._readings: deque[tuple[int, int]] = deque(maxlen=_MOST_READINGS)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        self._has_begun.wait(_PATIENCE_S)

    def stop(self) -> list[tuple[int, int]]:
        """The monotonic clock, and all the cards' millijoules. Empty if any has no counter."""
        self._stop.set()
        self._thread.join(_PATIENCE_S)
        return [] if self._thread.is_alive() else list(self._readings)

    def _run(self) -> None:
        for name in _LIBRARIES:
            # A driver may be too old to have a function.
            with suppress(OSError, AttributeError):
                nvml = ctypes.CDLL(name)
                if nvml.nvmlInit_v2() == _SUCCESS:
                    try:
                        self._read_until_stopped(nvml)
                    finally:
                        nvml.nvmlShutdown()
                    break
        self._has_begun.set()

    def _read_until_stopped(self, nvml: ctypes.CDLL) -> None:
        cards, count = [ctypes.c_void_p() for _ in self._uuids], ctypes.c_uint64()
        for uuid, card in zip(self._uuids, cards, strict=True):
            if nvml.nvmlDeviceGetHandleByUUID(uuid.encode(), ctypes.byref(card)) != _SUCCESS:
                return
        while True:
            is_last, total = self._stop.is_set(), 0
            for card in cards:
                if nvml.nvmlDeviceGetTotalEnergyConsumption(card, ctypes.byref(count)) != _SUCCESS:
                    self._readings.clear()
                    return
                total += count.value
            self._readings.append((time.monotonic_ns(), total))
            self._has_begun.set()
            if is_last:
                return
            self._stop.wait(_EVERY_S)
