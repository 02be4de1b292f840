"""Downloads an official file. It gets its name only once it is whole and verified.

It is our own because huggingface_hub reaches only the Hub, and pooch cannot resume gigabytes.
"""

import hashlib
import itertools
import os
import ssl
import subprocess
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.error import HTTPError
from urllib.parse import urlsplit

import certifi
import tenacity
from filelock import FileLock, Timeout

from memory_toolkits.core.errors import FatalError, InputError
from memory_toolkits.datasets.official import OfficialFile

_ATTEMPTS = 4  # In a row that bring nothing new.
_FIRST_PAUSE_S = 1.0
_TIMEOUT_S = 30.0

Progress = Callable[[int], None]  # Takes the number of bytes on disk.


@dataclass(frozen=True, slots=True)
class Fetched:
    path: Path
    downloaded: bool
    displaced: Path | None = None  # Where another file of the same name was moved.


class _SourceError(Exception):
    """The address does not give the file."""


def fetch(
    file: OfficialFile,
    folder: Path,
    base_url: str | None,
    progress: Progress,
    remedy: str = "name a mirror with --base-url",
) -> Fetched:
    if file.commit:
        return _check_out(file, folder, _checked_url(base_url) if base_url else file.base_url)
    url = f"{_checked_url(base_url or file.base_url).rstrip('/')}/{file.file_name}"
    path = folder / file.file_name
    partial = folder / f"{file.file_name}.part"
    try:
        if _is_official(path, file):
            return Fetched(path, downloaded=False)
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / f".{file.file_name}.lock", timeout=0):
            _download(url, partial, file, progress)
            displaced = _move_aside(path) if path.exists() else None
            partial.replace(path)
    except _SourceError as error:
        raise FatalError(f"{error} You can {remedy}.") from None
    except Timeout:
        raise FatalError(f"Another process is downloading {path}.") from None
    except (FileExistsError, NotADirectoryError):
        raise InputError(f"{folder} is not a folder.") from None
    except OSError as error:
        raise FatalError(f"Cannot write {path}: {error.strerror}.") from None
    return Fetched(path, downloaded=True, displaced=displaced)


def _check_out(file: OfficialFile, folder: Path, url: str) -> Fetched:
    """git fetches only that folder's files, and verifies them against the commit."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".download-", dir=folder.parent) as clone:
            for command in (
                ["init"],
                ["remote", "add", "origin", url],
                ["fetch", "--depth=1", "--filter=blob:none", "origin", file.commit],
                ["sparse-checkout", "set", file.file_name],
                ["-c", "core.autocrlf=false", "checkout", file.commit],
            ):
                subprocess.run(["git", *command], cwd=clone, check=True, capture_output=True)
            official = Path(clone, file.file_name)
            if _contents(official) == _contents(folder):
                return Fetched(folder, downloaded=False)
            displaced = _move_aside(folder) if folder.exists() else None
            return Fetched(official.rename(folder), downloaded=True, displaced=displaced)
    except subprocess.CalledProcessError as error:
        cause = error.stderr.decode(errors="replace").strip()
        raise FatalError(f"Cannot download {url} at {file.commit}: {cause}") from None
    except OSError as error:
        raise FatalError(f"Cannot download {folder}, which needs git: {error}") from None


def _contents(folder: Path) -> dict[Path, bytes]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): hashlib.sha256(path.read_bytes()).digest() for path in files}


def _checked_url(base_url: str) -> str:
    try:
        parts = urlsplit(base_url)
        is_plain = parts.hostname and parts.port != 0 and not (parts.username or parts.query)
        if parts.scheme in ("http", "https") and is_plain and base_url.isascii():
            return base_url.strip()
    except ValueError:
        pass
    raise InputError("--base-url should look like https://HOST/FOLDER, with no password or query.")


def _download(url: str, partial: Path, file: OfficialFile, progress: Progress) -> None:
    if _size(partial):
        _complete(url, partial, file.size, progress)
        if _is_official(partial, file):
            return
        partial.unlink()  # The part kept from before may be what is wrong.
    _complete(url, partial, file.size, progress)
    if not _is_official(partial, file):
        partial.unlink()
        raise _not_official(url, f"its SHA-256 is not {file.sha256}")


def _complete(url: str, partial: Path, size: int, progress: Progress) -> None:
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(_NetworkError),
        wait=tenacity.wait_exponential(_FIRST_PAUSE_S),
        stop=tenacity.stop_after_attempt(_ATTEMPTS),
        reraise=True,
    )

    def get_beyond(furthest: int) -> None:
        problem = _NetworkError("the connection closed early")
        try:
            _receive(url, partial, size, progress)
        except _NetworkError as error:
            problem = error
        if _size(partial) <= furthest:
            raise problem

    try:
        while _size(partial) < size:
            retrying(get_beyond, _size(partial))
    except _NetworkError as error:
        raise _SourceError(
            f"Cannot download {url}: {error}. Run the command again to go on from "
            f"{_size(partial):,} bytes."
        ) from None


class _NetworkError(Exception):
    """Worth another attempt, unlike the OSError of a full disk."""


def _receive(url: str, partial: Path, size: int, progress: Progress) -> None:
    """Append what one request brings."""
    have = _size(partial)
    headers = {"User-Agent": "memory-toolkits"} | ({"Range": f"bytes={have}-"} if have else {})
    tls = ssl.create_default_context()
    tls.load_verify_locations(certifi.where())  # Some Python builds have no certificates.
    try:
        request = urllib.request.Request(url, headers=headers)
        response = urllib.request.urlopen(request, timeout=_TIMEOUT_S, context=tls)
    except HTTPError as error:
        if error.code in (408, 429) or error.code >= 500:
            raise _NetworkError(f"HTTP {error.code}") from None
        raise _SourceError(f"Cannot download {url}: HTTP {error.code} {error.reason}.") from None
    except (OSError, HTTPException) as error:
        raise _NetworkError(getattr(error, "reason", error)) from None
    with response:
        if response.status != 206:
            have = 0  # The server ignored the range.
        if response.headers.get_content_type() == "text/html":
            raise _not_official(url, "it is a web page, perhaps a proxy's or a login form")
        if response.length is not None and response.status != 206 and response.length != size:
            raise _not_official(url, f"it has {response.length:,} bytes, not {size:,}")
        with partial.open("ab" if have else "wb") as stream:
            while have <= size:
                try:
                    chunk = response.read1(2**20)
                except (OSError, HTTPException) as error:
                    raise _NetworkError(error) from None
                if not chunk:
                    break
                have += stream.write(chunk)
                progress(have)
            stream.flush()
            os.fsync(stream.fileno())


def _not_official(url: str, why: str) -> _SourceError:
    return _SourceError(f"{url} is not the official file: {why}.")


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def _is_official(path: Path, file: OfficialFile) -> bool:
    if _size(path) != file.size:
        return False
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest() == file.sha256


def _move_aside(path: Path) -> Path:
    """The file may be the user's own edit, so it is kept."""
    names = (path.with_name(f"{path.name}.old{number or ''}") for number in itertools.count())
    return path.rename(next(name for name in names if not name.exists()))
