"""The shim's audit log and running totals. They hold counts and fixed words, never text."""

from __future__ import annotations

import json
import threading
from pathlib import Path

from sealrun.runners.servers._http import Json

COUNTS = ("engine_calls", "input_tokens", "engine_prompt_tokens", "engine_completion_tokens")


class Audit:
    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._totals = dict.fromkeys(("requests", "audit_lines_lost", *COUNTS), 0)
        path.touch()

    def record(self, outcome: str, decisions: list[Json]) -> None:
        with self._lock:
            self._totals["requests"] += 1
            for name in COUNTS:
                self._totals[name] += sum(decision.get(name, 0) for decision in decisions)
            line = {"request": self._totals["requests"], "outcome": outcome, "decisions": decisions}
            try:
                with self._path.open("a") as file:
                    file.write(json.dumps(line) + "\n")
            except OSError:  # A full /out must not cost an answer. The receipt shows the loss.
                self._totals["audit_lines_lost"] += 1

    def totals(self) -> Json:
        with self._lock:
            return dict(self._totals)
