"""Which recorded replies a stage may take: those for the same history, stage and repeat.

Each memory lends from its current generation and take. Work that `--rerun` or `--redo` began takes
nothing, since other journals may hold copies of the very replies that it replaces.
"""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from weakref import WeakValueDictionary

from memory_toolkits.core.errors import InputError, WorkspaceError
from memory_toolkits.core.storage import digest, safe_name
from memory_toolkits.inference_utils.calls.lending import Lender, Shelf, Source
from memory_toolkits.workspace.documents import Document, Workspace, read_document, write_document
from memory_toolkits.workspace.generations import CONSTRUCTION_FILE, current_generation, is_rerun
from memory_toolkits.workspace.outputs import ConstructionOutput
from memory_toolkits.workspace.redo import journal_name, stored_takes, take_key
from memory_toolkits.workspace.run_index import stored_rows

_ORIGIN_FILE = "origin.json"


class Origin(Document):
    """What a memory's folder is for. It is written before any reply is."""

    build_id: str | None = None
    repeat: int | None = 1  # None: it cannot be told.
    settings: str | None = None  # A digest of those that shape the memory.
    is_outside: bool = False


def read_origin(memory: Path) -> Origin | None:
    return read_document(memory / _ORIGIN_FILE, Origin)


def note_origin(memory: Path, origin: Origin) -> None:
    if read_origin(memory) != origin:
        write_document(memory / _ORIGIN_FILE, origin)


def memories_of(workspace: Workspace, history_id: str, layer: str | None = None) -> Iterator[Path]:
    """The folders of one history's memories, of one layer or of all."""
    start = f"{safe_name(history_id)[:40]}-"
    for folder in workspace.memories.glob(f"{safe_name(layer) if layer else '*'}/"):
        for name in os.listdir(folder):
            if name.startswith(start) and "-" not in name[len(start) :]:
                yield folder / name


def reused_workspaces(folders: Sequence[Path]) -> list[Workspace]:
    workspaces = [Workspace(folder, create=False) for folder in folders]
    for each in workspaces:
        if not each.root.is_dir():
            raise InputError(
                f"--reuse: {each.output_dir} has no .memtk folder. Give the --output-dir of an "
                "earlier run."
            )
    return workspaces


class Recorded:
    """The replies and vectors in a workspace, and in `others`, which are only read."""

    def __init__(self, workspace: Workspace, others: Sequence[Workspace] = ()) -> None:
        self.others = others
        self._workspace = workspace
        self._shelves: WeakValueDictionary[tuple[object, ...], Shelf] = WeakValueDictionary()
        self._unmarked_repeats = cache(_unmarked_repeats)
        self._lock = threading.Lock()

    def lender(self, home: Path, history_id: str, stage: str, model: str | None) -> Lender | None:
        """For the journal of `stage` in `home`, a generation or a checkpoint's folder in one."""
        root = self._workspace.root
        if not home.is_relative_to(root):  # A served memory keeps to itself.
            return None
        generation = home.parents[1] if home.parent.name == "checkpoints" else home
        if is_rerun(generation) or take_key(stage, model) in stored_takes(generation):
            return None
        memory, inner = generation.parent, home.relative_to(generation)
        own = read_origin(memory) or self._older_origin(self._workspace, memory)
        with self._lock:
            shelf = self._shelves.setdefault((history_id, stage, inner, own.repeat), Shelf())
        return Lender(shelf, partial(self._sources, memory, own, history_id, inner, stage, model))

    def elsewhere(self, journal: Path) -> Lender:
        """For calls that belong to no memory: the same journal in the other workspaces."""
        place = self._workspace.reference(journal)
        return Lender(Shelf(), lambda: [Source(each.root / place, True) for each in self.others])

    def _sources(
        self, memory: Path, own: Origin, history_id: str, inner: Path, stage: str, model: str | None
    ) -> list[Source]:
        """The nearest relative first, so that an edit keeps its row's replies; then the newest."""
        ranked = []
        place = self._workspace.reference(memory)
        for workspace in (self._workspace, *self.others):
            for other in {*memories_of(workspace, history_id), workspace.root / place}:
                with suppress(WorkspaceError):  # Its own commands name the damage.
                    generation = current_generation(other)
                    name = journal_name(stored_takes(generation), stage, model)
                    journal = generation / inner / "journal" / name
                    if not (begun := min((p.name for p in journal.glob("*.log")), default="")):
                        continue
                    origin = read_origin(other) or self._older_origin(workspace, other)
                    if origin.repeat == own.repeat and own.repeat:
                        same_layer = other.parent.name == memory.parent.name
                        alike = same_layer and origin.settings == own.settings
                        rank = other.name == memory.name, alike, same_layer, begun
                        ranked.append((rank, Source(journal, same_layer)))
        return [source for _, source in sorted(ranked, key=lambda each: each[0], reverse=True)]

    def _older_origin(self, workspace: Workspace, memory: Path) -> Origin:
        """Earlier releases wrote none. Their rows tell which memories are repeats."""
        repeats = self._unmarked_repeats(workspace).get(memory.parent.name)
        built = read_document(current_generation(memory) / CONSTRUCTION_FILE, ConstructionOutput)
        return Origin(
            repeat=1 if repeats is None else repeats.get(memory.name),
            settings=digest(built.settings) if built else None,
        )


def _unmarked_repeats(workspace: Workspace) -> dict[str, dict[str, int]]:
    """By layer and memory, for the layers that have been run with repeats."""
    rows = stored_rows(workspace)
    repeats: dict[str, dict[str, int]] = {
        safe_name(row.run.layer): {} for row in rows if "repeat" in row.run.provenance
    }
    for row in rows:
        if (known := repeats.get(safe_name(row.run.layer))) is not None:
            known |= {each.name: row.run.provenance.get("repeat", 1) for each in row.memories()}
    return repeats
