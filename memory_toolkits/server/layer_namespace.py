"""One namespace of a served layer: its turns, its build and its searches.

An add only stores turns. The first wait builds the memory as a run's own stage does, so it is the
same memory, and a build that was stopped goes on from its journal. A history's checkpoints are
namespaces of one family, which take each other's replies.
"""

import logging
import shutil
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, TypeVar

from memory_toolkits.core.errors import FatalError, ItemError, TransientError
from memory_toolkits.core.results import Usage
from memory_toolkits.core.storage import digest
from memory_toolkits.core.types import Memory, Trajectory
from memory_toolkits.inference_utils.accounting.usage import less
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.journal import JournalWriter, read_journal
from memory_toolkits.inference_utils.calls.lending import Lender, Shelf, Source
from memory_toolkits.inference_utils.calls.resources import Resources
from memory_toolkits.inference_utils.calls.scope import Scope
from memory_toolkits.inference_utils.secrets import redact
from memory_toolkits.layers.open_memory import OpenMemory, open_memory, plain_metadata
from memory_toolkits.layers.outside import protocol
from memory_toolkits.planning.plan import Build
from memory_toolkits.stages.construct import SavedMemory, constructing, read_construction
from memory_toolkits.stages.progress import Progress
from memory_toolkits.stages.runtime import Runtime, blamed_layer
from memory_toolkits.workspace.documents import Workspace
from memory_toolkits.workspace.generations import CONSTRUCTION_FILE
from memory_toolkits.workspace.outputs import ConstructionOutput

logger = logging.getLogger(__name__)

ResultT = TypeVar("ResultT")
WorkT = TypeVar("WorkT", bound=protocol.Work)

_JOURNAL = "journal/construction"


class NotReady(FatalError):
    def __init__(self) -> None:
        super().__init__("This namespace has no finished memory. Add turns, and wait until ready.")


class Namespace:
    """Thread-safe. Nothing is written before its first add."""

    def __init__(self, folder: Path, build: Build, resources: Resources, service: str) -> None:
        self._folder, self._build, self._resources = folder, build, resources
        self._service = service
        self._lock = threading.RLock()
        self._added = {each["key"]: len(each["turns"]) for each in read_journal(folder / "adds")}
        self._builder: _Builder | None = None
        self._reader: _Reader | None = None
        self._last: tuple[protocol.Request, Any] | None = None

    def add(self, request: protocol.Add) -> protocol.Added:
        with self._lock:
            if request.key not in self._added:
                self.close()
                (self._folder / CONSTRUCTION_FILE).unlink(missing_ok=True)
                with closing(JournalWriter(self._folder / "adds")) as writer:
                    writer.append(request.model_dump())
                    writer.sync()
                self._added[request.key] = len(request.turns)
            return protocol.Added(turns=sum(self._added.values()))

    def wait(self, request: protocol.Wait) -> protocol.State:
        with self._lock:
            if self._added and not self._builder and not read_construction(self._folder):
                self._builder = _Builder(self._gateway(), self._build, self._folder)
            builder = self._builder
        if builder:
            builder.thread.join(min(request.timeout, protocol.LONGEST_WAIT))
        with self._lock:
            turns = sum(self._added.values())
            state = protocol.State(status="pending", turns=turns, service=self._service)
            if self._builder and self._builder.thread.is_alive():
                state.turns_done = self._builder.turns_done()
                return state
            error, self._builder = self._builder and self._builder.error, None
            if isinstance(error, ItemError):
                state.status, state.detail = "failed", redact(str(error))
            elif error:
                raise error  # The next wait goes on from the journal.
            elif built := read_construction(self._folder):
                state.status, state.fallbacks = "ready", built.fallbacks
                state.usage = None if built.cost.unreported else _used(self._own_use(built))
                state.always_ranks = self._build.layer.always_ranks
                stored = self._with_memory(lambda memory: memory.layer.stored_source_ids())
                state.stored_ids = None if stored is None else sorted(stored)
            elif not turns:
                state.status = "ready"
            return state

    def search(self, request: protocol.Search) -> protocol.Found:
        def find(memory: OpenMemory) -> protocol.Found:
            memory.layer.prepare_queries([request.query])
            return protocol.Found(memories=[*map(_hit, memory.retrieve(request.query, request.k))])

        return self._work(request, find)

    def answer(self, request: protocol.Answer) -> protocol.Answered:
        if not self._build.answers_itself:
            raise FatalError(f"{self._build.name} gives no answers of its own.")
        return self._work(
            request, lambda memory: protocol.Answered(answer=memory.answer(request.query))
        )

    def delete(self, request: protocol.Delete) -> protocol.Reply:
        with self._lock:
            self.close()
            if self._folder.exists():  # Renamed first, so that half a deletion is no namespace.
                doomed = self._folder.with_suffix(".deleted")
                shutil.rmtree(doomed, ignore_errors=True)
                shutil.rmtree(self._folder.rename(doomed))
            self._added = {}
            return protocol.Reply()

    def close(self) -> None:
        """Stop any build, and let go of the memory. Both come back when they are needed."""
        with self._lock:
            if self._builder:
                self._builder.stop()
            self._builder = None
            self._unload()

    def unload_if_idle(self) -> None:
        if self._lock.acquire(blocking=False):
            try:
                self._unload()
            finally:
                self._lock.release()

    def _own_use(self, built: ConstructionOutput) -> list[Usage]:
        """Less what its family paid for, as which a checkpoint's vectors count."""
        journal = read_journal(self._folder / _JOURNAL)
        lent = {record["id"]: Usage(**record["usage"]) for record in journal if "lent" in record}
        is_checkpoint = next(iter(read_journal(self._folder / "adds"))).get("checkpoint")
        used = less(built.cost.usage, lent.values()) if lent else built.cost.usage
        return [each for each in used if each.calls or not is_checkpoint]

    def _unload(self) -> None:
        reader, self._reader, self._last = self._reader, None, None
        if reader:
            reader.close()

    def _gateway(self) -> Gateway:
        """A new one, since a gateway stops for good at a fault."""
        return Gateway(shared=self._resources)

    def _work(
        self, request: protocol.Search | protocol.Answer, do: Callable[[OpenMemory], WorkT]
    ) -> WorkT:
        def do_and_count(memory: OpenMemory) -> WorkT:
            reply, services = do(memory), memory.services
            used = _used(services.scope.tally.drain())
            reply.usage = None if services.scope.unreported else used
            reply.fallbacks, services.fallbacks = services.fallbacks, []
            return reply

        with self._lock:
            if not (request.key and self._last and self._last[0] == request):  # Else a retry.
                self._last = (request, self._with_memory(do_and_count))
            reply: WorkT = self._last[1]
            return reply

    def _with_memory(self, do: Callable[[OpenMemory], ResultT]) -> ResultT:
        if not self._reader:
            if not (built := read_construction(self._folder)):
                raise NotReady
            self._reader = _Reader(self._gateway(), self._build, self._folder, built)
        try:
            return self._reader.call(do)
        except (ItemError, TransientError):
            raise
        except Exception:
            self._unload()
            raise


class _Reader:
    """A loaded memory. It stays on one thread, since an SQLite connection is tied to its own."""

    def __init__(
        self, gateway: Gateway, build: Build, folder: Path, built: ConstructionOutput
    ) -> None:
        self._gateway, self._build, self._folder, self._built = gateway, build, folder, built
        self._thread, self._opened = ThreadPoolExecutor(1), ExitStack()
        self._memory: OpenMemory | None = None

    def call(self, do: Callable[[OpenMemory], ResultT]) -> ResultT:
        def checked() -> ResultT:
            with blamed_layer(f"{self._build.name} failed", self._gateway.check):
                self._memory = self._memory or self._load()
                result = do(self._memory)
            self._memory.scope.check()
            return result

        return self._thread.submit(checked).result()

    def close(self) -> None:
        with self._thread:
            self._thread.submit(self._opened.close).result()

    def _load(self) -> OpenMemory:
        build, built, folder = self._build, self._built, self._folder
        enter, embeddings = self._opened.enter_context, Workspace(folder).embeddings
        scope = enter(Scope(enter(self._gateway), embeddings=embeddings, stop_at_transient=False))
        memory = enter(
            open_memory(
                build.layer,
                build.config,
                scope,
                built.trajectory_id,
                home=folder,
                scratch=folder / "scratch",
                prefixes=built.prefixes,
            )
        )
        memory.load(SavedMemory(folder, built.prefixes, built).verified_folder())
        return memory


class _FamilyRuntime(Runtime):
    def __init__(self, gateway: Gateway, folder: Path, family: str | None) -> None:
        super().__init__(Workspace(folder), gateway, Progress())
        mark = folder / f"family-{digest(family or folder.name)}"
        mark.touch()
        others = sorted({*folder.parent.glob(f"*/{mark.name}")} - {mark})
        self._family = [Source(each.parent / _JOURNAL, same_layer=True) for each in others]

    def _new_scope(self, stage: str, **options: Any) -> Scope:
        options["lender"] = Lender(Shelf(), lambda: self._family)
        return Scope(self.gateway, **options)


class _Builder:
    def __init__(self, gateway: Gateway, build: Build, folder: Path) -> None:
        self._build, self._folder = build, folder
        adds = [protocol.Add(**record) for record in read_journal(folder / "adds")]
        self._runtime = _FamilyRuntime(gateway, folder, adds[0].family)
        self._is_checkpoint = adds[0].checkpoint
        self._history = Trajectory(adds[0].history, tuple(t for a in adds for t in a.turns), ())
        self._runtime.progress.expect(build.name, "construction", len(self._history.turns))
        self.error: Exception | None = None
        self.thread = threading.Thread(target=self._run, daemon=True)
        self.thread.start()

    def turns_done(self) -> int:
        return self._runtime.progress.snapshot()[self._build.name]["construction"][0]

    def stop(self) -> None:
        self._runtime.gateway.stop(FatalError("the build was stopped"))
        self.thread.join()

    def _run(self) -> None:
        try:
            with (
                self._runtime.gateway,
                constructing(
                    self._runtime,
                    self._build,
                    self._history,
                    self._folder,
                    at_checkpoint=self._is_checkpoint,
                ) as memory,
            ):
                memory.add(self._history.turns)
        except Exception as error:
            self.error = error
            logger.warning("%s is not built: %s", self._history.id, error)
        else:
            logger.info("Built %s from %s turns.", self._history.id, len(self._history.turns))


def _used(usage: Iterable[Usage]) -> list[protocol.Used]:
    return [protocol.Used(**each.model_dump()) for each in usage]


def _hit(memory: Memory) -> protocol.Hit:
    return protocol.Hit(
        text=memory.shown,
        content=memory.content,
        score=memory.score,
        source_ids=memory.source_ids,
        ranked=memory.ranked,
        metadata=plain_metadata(memory),
    )
