"""Where files live: a disk, or any file system that fsspec can reach by a URL."""

from streamreg.sources.storage.base import (
    DataFile,
    Entry,
    Options,
    Partition,
    Storage,
    is_url,
    redacted,
    unreachable,
)
from streamreg.sources.storage.changes import check_unchanged, unchanged
from streamreg.sources.storage.local import LocalStorage

__all__ = [
    "DataFile",
    "Entry",
    "LocalStorage",
    "Options",
    "Partition",
    "Storage",
    "check_unchanged",
    "is_url",
    "redacted",
    "storage_for",
    "unchanged",
    "unreachable",
]


def storage_for(path: str, options: Options) -> Storage:
    if not is_url(path):
        return LocalStorage()
    from streamreg.sources.storage.remote import RemoteStorage

    return RemoteStorage(path, options)
