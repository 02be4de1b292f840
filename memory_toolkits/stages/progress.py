"""How far a run has come. The stages count; whoever draws a display reads."""

import threading
from collections import Counter

from memory_toolkits.inference_utils.accounting.ledger import Ledger
from memory_toolkits.inference_utils.accounting.prices import PriceTable
from memory_toolkits.inference_utils.accounting.usage import Tally


class Progress:
    """Construction counts turns, and the other stages count questions."""

    def __init__(self) -> None:
        self.spent = Tally()  # By this invocation.
        self.prices = PriceTable()
        self.ledger: Ledger | None = None  # With what earlier invocations spent.
        self.has_unreported = False  # An outside system did work that `spent` leaves out.
        self._totals: dict[str, Counter[str]] = {}
        self._done: Counter[tuple[str, str]] = Counter()
        self._lock = threading.Lock()

    def expect(self, layer: str, stage: str, units: int) -> None:
        with self._lock:
            self._totals.setdefault(layer, Counter())[stage] += units

    def advance(self, layer: str, stage: str, units: int = 1) -> None:
        with self._lock:
            self._done[layer, stage] += units

    def drain(self) -> Counter[tuple[str, str]]:
        """What is done by layer and stage, for a worker to hand over. The counts start again."""
        with self._lock:
            done, self._done = self._done, Counter()
        return done

    def snapshot(self) -> dict[str, dict[str, tuple[int, int]]]:
        """Done and total, by layer and stage."""
        with self._lock:
            return {
                layer: {
                    stage: (min(total, self._done[layer, stage]), total)
                    for stage, total in totals.items()
                }
                for layer, totals in self._totals.items()
            }
