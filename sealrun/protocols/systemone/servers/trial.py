"""The system that `doctor --rent` runs. It takes some GPU memory, and answers at chance."""

from __future__ import annotations

import ctypes
import glob
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING or __package__:
    from sealrun.protocols.systemone.servers import _systemone
    from sealrun.runners.servers import _http
else:  # In a sandbox, the files lie side by side.
    import _http
    import _systemone

PORT = 8000
_TAKEN_BYTES = 256 * 2**20


def take_gpu_memory() -> None:
    """Through the driver's own library, so that no toolkit is needed. It is held until we end."""
    cuda = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: object) -> None:
        if status := getattr(cuda, name)(*arguments):
            sys.exit(f"{name} failed with CUDA error {status}")

    device, context, memory = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_uint64()
    size = ctypes.c_size_t(_TAKEN_BYTES)
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuMemAlloc_v2", ctypes.byref(memory), size)
    call("cuMemsetD8_v2", memory, ctypes.c_ubyte(1), size)
    call("cuCtxSynchronize")


def _answer(question: _http.Json) -> _http.Json:
    if question["type"] == "noul":
        return _systemone.noul_answer(0.5)
    criteria = list(question["criteria"])
    shares = [1 / len(criteria)] * len(criteria)
    if question["type"] == "choice":
        return _systemone.choice_answer(criteria, shares)
    return _systemone.score_answer(criteria, shares)


def decide(body: bytes) -> _http.Json:
    questions = _systemone.parse_request(body)[1]
    return {"model": "trial", "answers": {name: _answer(q) for name, q in questions.items()}}


if __name__ == "__main__":
    if glob.glob("/dev/nvidia[0-9]*"):
        take_gpu_memory()
    routes = {("GET", "/health"): _http.health, ("POST", "/v1/systemone"): decide}
    _http.JsonServer(PORT, routes).serve_forever()
