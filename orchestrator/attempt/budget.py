"""An attempt's budget, on which a hosted system and a judge draw from their own threads."""

import threading
from decimal import Decimal


class Budget:
    def __init__(self, usd: Decimal, rental_usd: Decimal) -> None:
        """A rental counts at its worst case, since its bill grows until it is gone."""
        self.usd, self._lock = usd, threading.Lock()
        rental_usd = min(usd, rental_usd)  # A kept node was booked under another budget.
        # By target. What one holds is what it has spent, and the worst case of all in flight.
        self._spent, self._held = {"": rental_usd}, {"": rental_usd}

    @property
    def spent(self) -> Decimal:
        with self._lock:
            return sum(self._spent.values(), Decimal(0))

    def hold(
        self, target_id: str, spent: Decimal, in_flight: Decimal, more: Decimal = Decimal(0)
    ) -> bool:
        """Notes where the target stands. It gets `more` too, if that fits."""
        with self._lock:
            self._spent[target_id], self._held[target_id] = spent, spent + in_flight
            if fits := sum(self._held.values()) + more <= self.usd:
                self._held[target_id] += more
            return fits
