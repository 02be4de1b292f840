"""The one way in which a live memory writes differently: its messages may come out of order."""

from dataclasses import replace

from memory_toolkits.layers.atommem.storage.records import Fact
from memory_toolkits.layers.atommem.writing.writer import Writer


class LiveWriter(Writer):
    @staticmethod
    def corrected(stored: Fact, new: Fact) -> Fact:
        """What was said on an earlier day is history, even if it arrives later."""
        if new.recorded >= stored.recorded:
            return Writer.corrected(stored, new)
        history = (*stored.superseded, *Writer.corrected(new, stored).superseded)
        return replace(stored, superseded=tuple(sorted(history, key=lambda old: old.recorded)))
