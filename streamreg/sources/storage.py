"""Where files live: their identity, and access to those on a local disk."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import pyarrow as pa

from streamreg.errors import StreamregError

Format = Literal["parquet", "text", "text.gz"]
Options = Mapping[str, Any] | None
#: Keys and values, outermost first. A missing value is None.
Partition = tuple[tuple[str, str | None], ...]


@dataclass(frozen=True, slots=True)
class DataFile:
    """A file as it was when listed."""

    #: Absolute with symbolic links resolved, or a URL without credentials.
    path: str
    size: int
    #: Changes whenever the file's size, times, inode or ETag do.
    stamp: str
    partition: Partition = ()
    format: Format = "parquet"
    #: The rows that a Delta table has deleted from it, as a compressed bitmap.
    deleted: bytes = field(default=b"", repr=False)


class Entry(NamedTuple):
    """A file or folder under its canonical path. A link to nothing has no stamp."""

    path: str
    is_folder: bool
    size: int = 0
    stamp: str = ""


class Storage(Protocol):
    """A file system. Failures are raised as OSError."""

    def entry(self, path: str) -> Entry | None:
        """What is at a path now, if anything."""

    def children(self, folder: str) -> Mapping[str, Entry]:
        """A folder's entries by name."""

    def list_ahead(self, parent: str, folders: Sequence[str]) -> None:
        """Prepare for a walk to any depth through some subfolders of `parent`."""

    def read(self, path: str, start: int, stop: int) -> bytes:
        """A range of a file's bytes."""

    def open(self, file: DataFile) -> AbstractContextManager[Any]:
        """A seekable binary file that pyarrow can read."""


class LocalStorage:
    def entry(self, path: str) -> Entry | None:
        try:
            return _entry(os.path.realpath(path), os.stat(path))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def children(self, folder: str) -> Mapping[str, Entry]:
        with os.scandir(folder) as found:
            return {child.name: self._child(child) for child in found}

    def list_ahead(self, parent: str, folders: Sequence[str]) -> None:
        """A disk answers at once."""

    def _child(self, child: os.DirEntry[str]) -> Entry:
        try:
            path = os.path.realpath(child.path) if child.is_symlink() else child.path
            return _entry(path, child.stat())
        except OSError:  # matters only if the name turns out to be one of data
            return Entry(child.path, is_folder=False)

    def read(self, path: str, start: int, stop: int) -> bytes:
        with open(path, "rb", buffering=0) as handle:
            if start:
                handle.seek(start)
            return handle.read(stop - start)

    def open(self, file: DataFile) -> AbstractContextManager[Any]:
        return pa.OSFile(file.path)


def _entry(path: str, status: os.stat_result) -> Entry:
    return Entry(path, stat.S_ISDIR(status.st_mode), status.st_size, _stamp(status))


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def is_url(path: str) -> bool:
    return "://" in path


def storage_for(path: str, options: Options) -> Storage:
    if not is_url(path):
        return LocalStorage()
    from streamreg.sources.remote import RemoteStorage

    return RemoteStorage(path, options)


def check_unchanged(file: DataFile, storage: Storage) -> None:
    """Refuse a file that is no longer the one listed."""
    try:
        if is_url(file.path):
            stamp = entry.stamp if (entry := storage.entry(file.path)) else None
        else:
            stamp = _stamp(os.stat(file.path))  # already resolved, and resolving is slow
    except FileNotFoundError:
        stamp = None
    except OSError as error:
        raise unreachable(file.path, error) from None
    # A Delta table appends the state of its deletions to the stamp.
    if stamp != file.stamp.partition("\n")[0]:
        what = "has changed since it was listed" if stamp else "was listed but cannot be found"
        raise StreamregError(
            f"{file.path} {what}. Run again once nothing is writing to it, "
            "and on a cluster check that every worker sees the same files."
        ) from None


@contextmanager
def unchanged(file: DataFile, storage: Storage) -> Iterator[None]:
    """Vouch that what was read inside came from the listed file, and blame a change first."""
    try:
        yield
    except Exception:
        check_unchanged(file, storage)
        raise
    check_unchanged(file, storage)


def unreachable(path: str, error: OSError) -> StreamregError:
    cause = str(error.strerror or error).rstrip(".")
    return StreamregError(f"Cannot read {path}: {cause}. Check the path and your access to it.")


def redacted(error: Exception, options: Options) -> str:
    """An error's first line, without anything that was passed in the storage options."""
    text = str(error)
    values = list((options or {}).values())
    for value in values:
        if isinstance(value, Mapping):
            values.extend(value.values())
        elif isinstance(value, str) and len(value) > 3:
            text = text.replace(value, "…")
    return text.strip().partition("\n")[0].rstrip(".") or type(error).__name__
