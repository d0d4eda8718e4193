"""What every file system offers, and the identity of a file in one."""

import errno
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from streamreg.errors import StreamregError, TemporaryError
from streamreg.sources.names import Format

Options = Mapping[str, Any] | None
#: Keys and values, outermost first. A missing value is None.
Partition = tuple[tuple[str, str | None], ...]


@dataclass(frozen=True, slots=True)
class DataFile:
    """A file as it was when listed."""

    #: Absolute with symbolic links resolved, or a URL without credentials.
    path: str
    size: int
    #: Its size, and its times or version. `compare` tells what two stamps mean.
    stamp: str
    partition: Partition = ()
    format: Format = "parquet"
    #: The rows that its table has deleted from it, as a compressed bitmap.
    deleted: bytes = field(default=b"", repr=False)
    #: The columns that its table declares, which `table_schema` decodes.
    schema: bytes = field(default=b"", repr=False)


class Entry(NamedTuple):
    """A file or folder under its canonical path. A link to nothing has no stamp."""

    path: str
    is_folder: bool
    size: int = 0
    stamp: str = ""


class Storage(Protocol):
    """A file system. Failures are raised as OSError."""

    #: False where only files exist, so that no table's log can be looked for.
    has_folders: bool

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


def is_url(path: str) -> bool:
    return "://" in path


#: The errors of an outage. A remote file system reports all that may pass as EIO.
_PASSING = {errno.EIO, errno.ETIMEDOUT, errno.ESTALE, errno.ENOTCONN, errno.EHOSTDOWN}


def unreachable(path: str, error: OSError) -> StreamregError:
    cause = str(error.strerror or error).rstrip(".")
    kind = TemporaryError if error.errno in _PASSING else StreamregError
    return kind(f"Cannot read {path}: {cause}. Check the path and your access to it.")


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
