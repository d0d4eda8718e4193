"""Files on a disk, or on whatever is mounted as one."""

import os
import stat
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import pyarrow as pa

from streamreg.sources.storage.base import DataFile, Entry
from streamreg.sources.storage.paths import canonical

#: What Windows says of a path that has * or ? in it.
_INVALID_NAME = 123


class LocalStorage:
    has_folders = True

    def entry(self, path: str) -> Entry | None:
        try:
            status = os.stat(path)  # First, as most paths that are asked about do not exist.
            return _entry(canonical(path), status)
        except FileNotFoundError, NotADirectoryError:
            return None
        except OSError as error:
            if getattr(error, "winerror", None) == _INVALID_NAME:
                return None
            raise

    def children(self, folder: str) -> Mapping[str, Entry]:
        with os.scandir(folder) as found:
            return {child.name: self._child(folder, child) for child in found}

    def list_ahead(self, parent: str, folders: Sequence[str]) -> None:
        """A disk answers at once."""

    def _child(self, folder: str, child: os.DirEntry[str]) -> Entry:
        path = f"{folder.rstrip('/')}/{child.name}"
        try:
            # On Windows a folder may be a junction, and `child.stat()` may be out of date.
            may_be_link = child.is_symlink() or child.is_dir()
            return _entry(canonical(path) if may_be_link else path, os.stat(path))
        except OSError:  # matters only if the name turns out to be one of data
            return Entry(path, is_folder=False)

    def read(self, path: str, start: int, stop: int) -> bytes:
        with open(path, "rb", buffering=0) as handle:
            if start:
                handle.seek(start)
            return handle.read(stop - start)

    def open(self, file: DataFile) -> AbstractContextManager[Any]:
        return pa.OSFile(file.path)


def _entry(path: str, status: os.stat_result) -> Entry:
    return Entry(path, stat.S_ISDIR(status.st_mode), status.st_size, stamp_of(status))


def stamp_of(status: os.stat_result) -> str:
    access = f"{status.st_mode:o}:{status.st_uid}:{status.st_gid}"
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{access}"
