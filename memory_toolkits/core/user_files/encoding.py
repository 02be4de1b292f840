"""From a path to text: opening, encodings, and files that are not what they should be."""

import codecs
import functools
import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from memory_toolkits.core.errors import InputError, did_you_mean

HEAD_BYTES = 1024

_MARK = re.compile(rb"\xef\xbb\xbf|\xff\xfe(\0\0)?|(\0\0)?\xfe\xff|")
_ENCODINGS = ["utf_8", "cp1252", *(f"utf_{n}{end}" for n in (16, 32) for end in ("", "_le", "_be"))]
_MOST_CHAOS = 0.3  # Nearly any bytes decode as Windows-1252, but other alphabets then look chaotic.
_IMPOSTORS = (
    (
        rb"version https://git-lfs",
        "is a Git LFS pointer, not the data. Run `git lfs pull`, or download the file itself",
    ),
    (
        rb"(?i:\s*<(!doctype\s+html|html\b|head\b|\?xml\b))",
        "is a web page, probably an error or a preview saved by a download. Fetch the raw file",
    ),
    (rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd", "is compressed. Unpack it first"),
    (rb"PK\x03\x04", "is a ZIP archive or an Office file. Unpack it, or save it as plain text"),
    (rb"PAR1\x15", "is a Parquet file. Check --dataset-type, or export it as JSON Lines"),
    (rb"\x80[\x02-\x05]", "is a pickle, which could run any code, so it is never opened"),
    (rb"\{\\rtf", "is rich text. Save it as plain text"),
)


@dataclass(frozen=True, slots=True)
class Encoding:
    """How a JSON file's characters lie in its bytes, for reading a part of it."""

    name: str
    mark_bytes: int = 0

    @classmethod
    def of_json(cls, head: bytes) -> "Encoding":
        text = _MARK.sub(b"", head, count=1)
        return cls(json.detect_encoding(text), len(head) - len(text))

    @property
    def unit_bytes(self) -> int:
        return len(" ".encode(self.name))


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    """The file's bytes, with the system's errors put in the user's terms."""
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give the path of a file.")
        with path.open("rb") as stream:
            yield stream
    except FileNotFoundError:
        raise missing_file(path) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def missing_file(path: Path) -> InputError:
    neighbours = [neighbour.name for neighbour in path.parent.glob("*")]
    return InputError(f"{path} does not exist.{did_you_mean(path.name, neighbours)}")


def refuse_impostors(head: bytes, path: Path) -> None:
    for pattern, problem in _IMPOSTORS:
        if re.match(pattern, head.removeprefix(codecs.BOM_UTF8)):
            raise InputError(f"{path} {problem}.")


def decode(data: bytes, path: Path) -> str:
    from charset_normalizer import from_bytes

    # No threshold, since valid UTF-8 is UTF-8 however odd it looks.
    found = from_bytes(data, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False)
    texts = (reading for reading in found if "\0" not in str(reading))
    best = min(
        texts, key=lambda reading: "utf_8" not in reading.could_be_from_charset, default=None
    )
    is_guess = not (best and (best.bom or "utf_8" in best.could_be_from_charset))
    if best is None or (is_guess and best.chaos > _MOST_CHAOS):
        raise InputError(f"{path} is damaged, or not text in a known encoding: save it as UTF-8.")
    if is_guess:
        _warn_of_guess(path, "Windows-1252" if best.encoding == "cp1252" else best.encoding)
    return str(best)


@functools.cache
def _warn_of_guess(path: Path, encoding: str) -> None:
    logging.getLogger(__name__).warning("%s is not UTF-8; it was read as %s.", path, encoding)
