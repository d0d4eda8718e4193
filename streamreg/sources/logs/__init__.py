"""Folders in which not every file is live, because a log says which are."""

import os
import posixpath
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from threading import Lock
from types import ModuleType
from typing import Any, Literal, NamedTuple

from streamreg.sources.logs import commits, delta
from streamreg.sources.logs.snapshot import missing_extra
from streamreg.sources.storage import DataFile, Entry, Options, Storage, is_url

_MARKERS = ("_delta_log", ".hoodie", "metadata", "_spark_metadata")


class Log(NamedTuple):
    """A table's log also declares its columns. A stream's only names its finished files."""

    root: str
    format: Literal["delta", "iceberg", "stream"]
    #: The metadata file that fixes an Iceberg table's snapshot. Without one, it is the newest.
    version: str = ""


def log_of(folder: str, children: Mapping[str, Entry], storage: Storage) -> Log | None:
    """The log that a folder holds. One that cannot be followed is refused."""
    if "_delta_log" in children:
        return Log(folder, "delta")
    if ".hoodie" in children:
        raise commits.unread_log(f"{folder} is a Hudi table")
    metadata = children.get("metadata")
    inner = storage.children(metadata.path) if metadata and metadata.is_folder else ()
    if any(".metadata.json" in name for name in inner):
        return Log(folder, "iceberg")
    return Log(folder, "stream") if "_spark_metadata" in children else None


def pinned_log(path: str) -> Log | None:
    """The Iceberg table, at one of its versions, that a path names if it is a metadata file."""
    if not path.endswith(".metadata.json"):
        return None
    return Log(posixpath.dirname(posixpath.dirname(path)), "iceberg", path)


def iceberg_module(root: str) -> ModuleType:
    """The module that reads Iceberg tables, which cannot be imported without its extra."""
    if find_spec("pyiceberg") is None:
        raise missing_extra(root, "an Iceberg", "iceberg")
    from streamreg.sources.logs import iceberg

    return iceberg


@dataclass
class Logs:
    """Looks up logs for one listing, each only once, though its roots are listed side by side."""

    options: Options = field(repr=False)
    _answers: dict[object, Any] = field(default_factory=dict)
    _locks: dict[object, Lock] = field(default_factory=dict)

    def enclosing(self, folder: str, storage: Storage) -> Log | None:
        """The log of a folder, or of one that it lies in."""
        if not storage.has_folders:
            return None
        return self._once(folder, lambda: self._look_up(folder, storage))

    def live(self, table: Log, storage: Storage) -> Mapping[str, DataFile]:
        """The live files of a table, by their paths in its log."""

        def read() -> Mapping[str, DataFile]:
            root, options = table.root, self.options
            if table.format == "delta":
                return delta.read_snapshot(root, options).live_files(storage)
            snapshot = iceberg_module(root).read_snapshot(root, storage, options, table.version)
            return snapshot.live_files(storage)

        return self._once(table, read)

    def is_streamed(self, path: str, stream: Log, storage: Storage) -> bool:
        """Whether a stream has committed a file that lies in its folder."""
        names = self._once(stream, lambda: commits.streamed_names(stream.root, storage))
        return posixpath.basename(path) in names

    def is_committed(self, path: str, storage: Storage) -> bool:
        """For a file named alone, as by a shell's glob. Its folder is listed only at need."""
        folder, name = posixpath.split(path)
        commits.refuse_catalogued(name, path)
        if not (storage.has_folders and commits.TRANSACTION.search(name)):
            return True
        return name not in self._once(
            (folder,), lambda: commits.uncommitted(storage.children(folder), storage)
        )

    def _once[T](self, question: object, answer: Callable[[], T]) -> T:
        with self._locks.setdefault(question, Lock()):
            if question not in self._answers:
                self._answers[question] = answer()
        return self._answers[question]

    def _look_up(self, folder: str, storage: Storage) -> Log | None:
        with suppress(PermissionError):  # access is often granted to one prefix only
            entries = {name: storage.entry(f"{folder.rstrip('/')}/{name}") for name in _MARKERS}
            markers = {name: entry for name, entry in entries.items() if entry}
            if log := log_of(folder, markers, storage):
                return log
        parent = os.path.dirname(folder)  # which on Windows stops at a drive or share
        is_top = parent == folder or is_url(parent) != is_url(folder)
        return None if is_top else self.enclosing(parent, storage)
