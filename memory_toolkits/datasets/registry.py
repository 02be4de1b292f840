"""Datasets by name."""

import functools
import stat
import threading
from pathlib import Path

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.plugins import resolve_plugin
from memory_toolkits.datasets.base import Dataset

ENTRY_POINT_GROUP = "memory_toolkits.datasets"

BUILT_IN = {
    "LoCoMo": "memory_toolkits.datasets.locomo:LoCoMo",
    "LongMemEval": "memory_toolkits.datasets.longmemeval:LongMemEval",
    "BEAM": "memory_toolkits.datasets.beam:BEAM",
    "PersonaMem": "memory_toolkits.datasets.personamem:PersonaMem",
    "DialSim": "memory_toolkits.datasets.dialsim:DialSim",
    "DialSimOpen": "memory_toolkits.datasets.dialsim:DialSimOpen",
    "REALTALK": "memory_toolkits.datasets.realtalk:REALTALK",
    "Memora": "memory_toolkits.datasets.memora:Memora",
    "JSONL": "memory_toolkits.datasets.jsonl:JSONL",
}
_opening = threading.Lock()


def find_dataset(name: str) -> type[Dataset]:
    """The class of a built-in dataset, an entry point or `module:Class`."""
    _, found = resolve_plugin(name, "dataset type", BUILT_IN, ENTRY_POINT_GROUP)
    if not (isinstance(found, type) and issubclass(found, Dataset)):
        raise InputError(f"'{name}' is not a subclass of memory_toolkits.Dataset.")
    if missing := sorted(found.__abstractmethods__):
        raise InputError(f"Dataset '{name}' does not implement {', '.join(missing)}.")
    return found


def sample_path(dataset_type: str) -> Path:
    """The small, model-written sample that ships in this dataset's format."""
    sample = find_dataset(dataset_type).sample
    if sample is None:
        raise InputError(f"Dataset '{dataset_type}' has no sample. Give --dataset-path.")
    return sample


def open_dataset(dataset_type: str, path: str | Path | None = None) -> Dataset:
    """The dataset in `path`, or the bundled sample. A process scans an unchanged file once."""
    dataset_class = find_dataset(dataset_type)
    path = sample_path(dataset_type) if path is None else Path(path).expanduser()
    try:
        statuses = [file.stat() for file in dataset_class.files(path)]
    except OSError:
        return dataset_class(path)  # Reading it gives the better message.
    if not all(stat.S_ISREG(status.st_mode) for status in statuses):
        return dataset_class(path)
    version = (path.resolve(), *((s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in statuses))
    with _opening:
        return _open_once(dataset_class, path, version)


@functools.lru_cache(maxsize=8)
def _open_once(dataset_class: type[Dataset], path: Path, version: object) -> Dataset:
    return dataset_class(path)
