"""One version of a table whose log lists its files, whichever format the log has."""

import hashlib
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from streamreg.errors import StreamregError
from streamreg.sources.names import natural_key
from streamreg.sources.storage import DataFile, Entry, Storage
from streamreg.sources.table_schema import encoded


class LoggedFile(NamedTuple):
    path: str
    #: The values of the partition columns, as Python objects.
    partition: Mapping[str, object]
    #: The bitmap of its deleted rows, if it has any.
    deleted: bytes = b""


@dataclass(frozen=True)
class Snapshot:
    #: The table's folder.
    root: str
    schema: pa.Schema
    files: Sequence[LoggedFile]

    def live_files(self, storage: Storage) -> dict[str, DataFile]:
        """The files as they are now, in natural order, by their paths in the log."""
        prefix, schema = f"{self.root}/", encoded(self.schema)
        inside = (file.path[len(prefix) :] for file in self.files if file.path.startswith(prefix))
        tops = {prefix + name.partition("/")[0] for name in inside if "/" in name}
        storage.list_ahead(self.root, sorted(tops))
        folders: dict[str, Mapping[str, Entry]] = {}
        files = {}
        for path, partition, deleted in sorted(self.files, key=lambda f: natural_key(f.path)):
            folder, name = posixpath.split(path)
            if folder not in folders:
                folders[folder] = storage.children(folder)
            if (entry := folders[folder].get(name)) is None:
                raise StreamregError(
                    f"The table's log lists {path}, which is missing. Restore the file."
                )
            values = tuple((key, _text(value)) for key, value in partition.items())
            stamp = entry.stamp + (f"\n{hashlib.sha256(deleted).hexdigest()}" if deleted else "")
            files[path] = DataFile(
                entry.path, entry.size, stamp, values, "parquet", deleted, schema
            )
        return files


def _text(value: object) -> str | None:
    if isinstance(value, bytes):  # as a level is named
        return value.decode(errors="backslashreplace")
    return None if value is None else str(value)


def plain_path(location: str) -> str:
    """A location as a path or URL. Iceberg's are not percent-encoded, and may be Hadoop's."""
    return re.sub(r"^file:(//)?(/(?=[A-Za-z]:))?", "", re.sub("^s3[an]:", "s3:", location))


def missing_extra(root: str, kind: str, extra: str) -> StreamregError:
    return StreamregError(
        f"{root} is {kind} table, and only its log knows which rows are live. "
        f'In your clone of streamreg, run: pip install ".[{extra}]"'
    )


def unreadable(table: str, features: str) -> StreamregError:
    return StreamregError(
        f"The {table} uses {features}, which streamreg cannot read. "
        "Pass it as a Polars lazy frame or a DuckDB relation."
    )
