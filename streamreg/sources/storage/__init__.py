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
from streamreg.sources.storage.changes import check_unchanged, compare, unchanged
from streamreg.sources.storage.local import LocalStorage
from streamreg.sources.storage.paths import absolute, canonical

__all__ = [
    "DataFile",
    "Entry",
    "LocalStorage",
    "Options",
    "Partition",
    "Storage",
    "absolute",
    "canonical",
    "check_unchanged",
    "compare",
    "is_url",
    "redacted",
    "storage_for",
    "unchanged",
    "unreachable",
]


def storage_for(path: str, options: Options) -> Storage:
    """fsspec is imported only for a URL."""
    if not is_url(path):
        return LocalStorage()
    if path.startswith(("http://", "https://")):
        from streamreg.sources.storage.http import HttpStorage

        return HttpStorage(path, options)
    if path.startswith("ftp://"):
        from streamreg.sources.storage.ftp import FtpStorage

        return FtpStorage(path, options)
    from streamreg.sources.storage.remote import RemoteStorage

    return RemoteStorage(path, options)
