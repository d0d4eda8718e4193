"""Files on a disk, or on whatever is mounted as one."""

import os
import stat
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import pyarrow as pa

from streamreg.sources.storage.base import DataFile, Entry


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
    return Entry(path, stat.S_ISDIR(status.st_mode), status.st_size, stamp_of(status))


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"
