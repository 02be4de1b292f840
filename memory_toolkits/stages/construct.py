"""Stage one: a trajectory's turns become a saved memory."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from memory_toolkits.core.types import Trajectory
from memory_toolkits.inference_utils.model_spec import Prefixes
from memory_toolkits.layers.interface.config import Affects
from memory_toolkits.layers.open_memory import OpenMemory
from memory_toolkits.planning.plan import Build
from memory_toolkits.stages.runtime import Runtime
from memory_toolkits.workspace.documents import damaged, read_document, write_document
from memory_toolkits.workspace.generations import CONSTRUCTION_FILE
from memory_toolkits.workspace.outputs import ConstructionOutput


@dataclass(frozen=True)
class SavedMemory:
    generation: Path
    prefixes: Prefixes | None
    record: ConstructionOutput | None = None  # A checkpoint's copy has none.
    lent: OpenMemory | None = None  # At a checkpoint, in place of the files.

    def load_into(self, memory: OpenMemory) -> None:
        if self.lent:
            memory.borrow(self.lent)
        else:
            memory.load(self.verified_folder())

    def verified_folder(self) -> Path:
        """The memory's folder, once its files are known to be as they were saved."""
        folder = self.generation / "memory"
        for name, expected in self.record.files.items() if self.record else ():
            if not (folder / name).is_file() or _sha256(folder / name) != expected:
                remedy = f"Delete {self.generation / CONSTRUCTION_FILE}"
                raise damaged(folder / name, "is missing or has changed", remedy)
        return folder


def read_construction(generation: Path) -> ConstructionOutput | None:
    return read_document(generation / CONSTRUCTION_FILE, ConstructionOutput)


@contextmanager
def constructing(
    runtime: Runtime,
    build: Build,
    trajectory: Trajectory,
    generation: Path,
    *,
    at_checkpoint: bool = False,
) -> Iterator[OpenMemory]:
    """An empty memory to add the turns to. When the block ends, it is saved and recorded.

    An unfinished memory is built from its first turn, with the journal giving the replies.
    """
    uncounted = len(trajectory.turns)

    def advance(turns: int) -> None:
        nonlocal uncounted
        uncounted -= turns
        runtime.progress.advance(build.name, "construction", turns)

    with runtime.memory(
        build, trajectory, generation, "construction", on_advance=advance
    ) as memory:
        yield memory
        memory.save(generation / "memory", at_checkpoint=at_checkpoint)
    output = ConstructionOutput(
        layer=build.name,
        trajectory_id=trajectory.id,
        label_free_id=trajectory.label_free_id,
        dataset_turn_ids=dict(trajectory.dataset_turn_ids),
        settings=build.config.settings_for(Affects.CONSTRUCTION),
        created=datetime.now(UTC),
        addresses=runtime.addresses(build.models(searching=False), memory.scope),
        cost=memory.cost(),
        fallbacks=sorted(memory.services.fallbacks),
        prefixes=memory.services.prefixes,
        files=_seal(generation / "memory"),
    )
    write_document(generation / CONSTRUCTION_FILE, output)
    advance(uncounted)


def _seal(folder: Path) -> dict[str, str]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    for path in files:
        with path.open("r+b") as stream:
            os.fsync(stream.fileno())
    return {path.relative_to(folder).as_posix(): _sha256(path) for path in files}


def _sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
