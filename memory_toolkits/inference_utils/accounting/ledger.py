"""The ledger of paid calls, and the cap on it.

The ledger lives in the workspace, so the cap holds across invocations, processes and machines.
"""

import re
import threading
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from memory_toolkits.core.errors import InputError, LocalLimitError, WorkspaceError
from memory_toolkits.core.results import Usage
from memory_toolkits.core.storage import safe_name
from memory_toolkits.inference_utils.accounting.prices import PriceTable
from memory_toolkits.inference_utils.backend import Json
from memory_toolkits.inference_utils.calls.journal import JournalWriter, decode_line

# As a writer leaves it that is still at work, or was killed.
_UNFINISHED_LINE = re.compile(rb"[0-9a-f]{1,8}( [^\0\n]*)?")


def account_of(name: str, work_id: str) -> str:
    """Accounts of one name share a cap, whatever code or settings their work had."""
    return f"{safe_name(name)}@{work_id}"


def require_price(prices: PriceTable, usage: Usage, why: str = "") -> None:
    if prices.price(usage) is None:
        model = usage.name
        raise InputError(
            f"--max-cost needs a price for '{model}'{why}. Pass --prices with a TOML file "
            f'holding [models] and "{model}" = {{ input = ..., output = ... }} in dollars per '
            "million tokens (0 for a model that you host)."
        )


class Ledger:
    """Spending by account. The cap covers `accounts`, and all others that have their names."""

    def __init__(
        self, folder: Path, accounts: Collection[str], prices: PriceTable, cap: float | None
    ) -> None:
        self._folder = folder
        self._writers = {each.rpartition("@")[2]: JournalWriter(folder / each) for each in accounts}
        self.names = {each.partition("@")[0] for each in accounts if "@" in each}
        self._covered = {*self._writers, *(f"{name}@*" for name in self.names)}
        self._prices = prices
        self._cap = cap
        self._read_up_to: dict[Path, int] = {}
        self._paid = 0.0
        self._unreported = 0.0  # The bounds of attempts whose usage nobody has told us.
        # A hold that a dead process never settled stays: that call may well have been billed.
        self._holds: dict[str, float] = {}
        self._own_holds = 0
        self._changed = threading.Condition()

    def cover(self, accounts: Collection[str]) -> None:
        """Count these towards the cap too."""
        self._covered |= set(accounts)

    @contextmanager
    def paying(self, work_id: str | None, most: Usage) -> Iterator[Callable[[Usage | None], None]]:
        """Hold the most that one attempt can cost. If it may be billed, report its usage or None.

        Others wait for the hold, so the block must not wait for anything but the provider.
        """
        writer = self._writer(work_id)
        hold = None if self._cap is None else self._hold(writer, most, self._cap)
        billed: list[Usage | None] = []
        try:
            yield billed.append
        finally:
            try:
                if hold or billed:
                    record: Json = {"settles": hold}
                    for usage in billed:
                        stored = (usage or most).model_dump(exclude_defaults=True)
                        record.setdefault("usage" if usage else "bounds", []).append(stored)
                    writer.append(record)
            finally:
                if hold:
                    with self._changed:
                        self._own_holds -= 1
                        self._changed.notify_all()

    def require_room(self) -> None:
        """Before work whose cost has no known bound, and is booked once it is reported."""
        with self._changed:
            self.check()
            spent = self._paid + self._unsure()
        if self._cap is not None and spent and spent >= self._cap:
            raise LocalLimitError(
                f"The spend cap of ${self._cap:g} is reached: {self._used()}. "
                "Raise --max-cost to go on."
            )

    def book(self, work_id: str | None, usage: Usage) -> None:
        self._writer(work_id).append({"usage": [usage.model_dump(exclude_defaults=True)]})

    def check(self) -> None:
        """Name any damage now, if a cap depends on the ledger."""
        if self._cap is not None:
            with self._changed:
                self._catch_up()

    def standing(self) -> str | None:
        """How much of the cap is spent, if there is one."""
        self.check()
        return None if self._cap is None else f"Of the cap of ${self._cap:g}, {self._used()}."

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()

    def _writer(self, work_id: str | None) -> JournalWriter:
        return self._writers[work_id or next(iter(self._writers))]

    def _hold(self, writer: JournalWriter, most: Usage, cap: float) -> str:
        require_price(self._prices, most)
        dollars, hold = self._at_most(most), uuid.uuid4().hex
        self._folder.mkdir(parents=True, exist_ok=True)
        with self._changed:
            while True:
                with FileLock(self._folder / "lock", poll_interval=0.002):
                    self._catch_up()
                    if not dollars or self._paid + self._unsure() + dollars <= cap:
                        writer.append({"hold": hold, "dollars": dollars})
                        self._own_holds += 1
                        return hold
                if not self._own_holds:
                    raise LocalLimitError(
                        f"The spend cap of ${cap:g} is reached: {self._used()}. The next call "
                        f"could cost ${dollars:.4f}. Raise --max-cost to go on."
                    )
                self._changed.wait()  # Calls under way will cost less than is held for them.

    def _at_most(self, usage: Usage) -> float:
        """Any of a prompt may be written to the provider's cache, which can cost more."""
        cached = usage.model_copy(update={"cache_write_tokens": usage.input_tokens})
        return max(self._dollars(usage), self._dollars(cached))

    def _dollars(self, usage: Usage) -> float:
        if (dollars := self._prices.dollars(usage)) is None:
            require_price(self._prices, usage, ", which earlier work in this folder used")
        return dollars or 0.0

    def _unsure(self) -> float:
        return self._unreported + sum(self._holds.values())

    def _used(self) -> str:
        text = f"${self._paid + self._unsure():.4f} is spent, with earlier commands"
        if unsure := self._unsure():
            text += f" (${unsure:.4f} of it is the most that calls with no known usage can cost)"
        return text

    def _catch_up(self) -> None:
        for account in self._covered:
            for path in self._folder.glob(f"{account}/*.log"):
                with path.open("rb") as stream:
                    stream.seek(self._read_up_to.setdefault(path, 0))
                    for line in stream:
                        if not _UNFINISHED_LINE.fullmatch(line):
                            self._enter(decode_line(line), path)
                            self._read_up_to[path] += len(line)

    def _enter(self, record: Json | None, path: Path) -> None:
        if record is None:
            raise WorkspaceError(
                f"The spend ledger is damaged: {path} cannot be read, so --max-cost cannot know "
                "what has been spent. Restore the file, or delete it to leave its calls uncounted."
            )
        paid = sum(self._dollars(Usage(**each)) for each in record.get("usage", ()))
        self._unreported += sum(self._at_most(Usage(**each)) for each in record.get("bounds", ()))
        self._paid += paid
        if "hold" in record:
            self._holds[record["hold"]] = record["dollars"]
        self._holds.pop(record.get("settles", ""), None)
