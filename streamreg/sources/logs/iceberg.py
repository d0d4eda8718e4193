"""Iceberg tables, whose manifests pyiceberg reads. Only a table that needs it imports this."""

import io
import json
import logging
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io import FileIO, InputFile
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import FileFormat
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import DataScan
from pyiceberg.transforms import IdentityTransform

from streamreg.errors import StreamregError, printable
from streamreg.sources.deletions import packed, unpacked
from streamreg.sources.logs.snapshot import LoggedFile, Snapshot, plain_path, unreadable
from streamreg.sources.storage import Options, Storage, is_url, redacted
from streamreg.sources.table_schema import ALIASES, DEFAULT, FIELD_ID

#: ``v3.metadata.json`` without a catalog, and ``00003-<uuid>.metadata.json`` with one.
_VERSIONED = re.compile(r"v?(\d+)(-.*)?(\.gz)?\.metadata\.json")


def read_snapshot(root: str, storage: Storage, options: Options, version: str = "") -> Snapshot:
    """The current snapshot of a metadata file, by default the newest in the table's folder."""
    with _explained(root, options):
        metadata = _metadata(version or _newest_version(root, storage), storage)
        files = _Files(root, _written_at(metadata) or root, storage)
        tasks = list(DataScan(metadata, files).plan_files())
        if formats := {task.file.file_format.name for task in tasks} - {"PARQUET"}:
            raise unreadable(f"Iceberg table {root}", f"{' and '.join(sorted(formats))} files")
        schema, deleted = _schema(metadata), _deletions(tasks, files)
        keys = {number: _keys(spec, metadata, schema) for number, spec in metadata.specs().items()}
        logged = [
            LoggedFile(
                files.path(file.file_path),
                {key.name: _value(file.partition[at], key) for at, key in keys[file.spec_id]},
                deleted.get(file.file_path, b""),
            )
            for file in (task.file for task in tasks)
        ]
    return Snapshot(root, schema, logged)


def _newest_version(root: str, storage: Storage) -> str:
    """The path of a table's last metadata file. Where only its catalog can tell, it is refused."""
    versions: dict[int, list[str]] = {}
    for name in storage.children(f"{root}/metadata"):
        if match := _VERSIONED.fullmatch(name):
            versions.setdefault(int(match[1]), []).append(f"{root}/metadata/{name}")
    # Two commits that raced leave two files of one number, and so does a table created again.
    newest = versions[max(versions)] if versions else []
    rivals = [path for paths in versions.values() if len(paths) > 1 for path in paths]
    suspects = {*newest, *rivals, *versions[min(versions)]} if len(newest) == 1 else ()
    if len({_metadata(path, storage).table_uuid for path in suspects}) != 1:
        raise StreamregError(
            f"Only its catalog knows which metadata file of the Iceberg table {root} is current. "
            "Pass that file, or the table from pyiceberg's load_table."
        )
    # Without a catalog, to create the file is to commit. With one, that is a second step.
    if not posixpath.basename(newest[0]).startswith("v"):
        logging.getLogger("streamreg").warning(
            "Reading %s, the table's newest metadata file, which a failed commit may have left. "
            "To be sure, pass the table from pyiceberg's load_table, or its metadata_location.",
            printable(newest[0]),
        )
    return newest[0]


@contextmanager
def _explained(root: str, options: Options) -> Iterator[None]:
    try:
        yield
    except StreamregError, MemoryError:
        raise
    except Exception as error:  # pyiceberg's errors have no common base
        if "equality deletes" in str(error):
            raise unreadable(f"Iceberg table {root}", "equality deletes") from None
        raise StreamregError(
            f"Cannot read the Iceberg table {root}: {redacted(error, options)}. "
            "Check the table and your access to it."
        ) from None


def _metadata(path: str, storage: Storage) -> Any:
    return FromInputFile.table_metadata(_File(path, storage))


def _written_at(metadata: Any) -> str | None:
    """The folder above that of the metadata when it was written, unless the table set another."""
    is_apart = "write.metadata.path" in metadata.properties
    return None if is_apart else plain_path(metadata.location)


def _schema(metadata: Any) -> pa.Schema:
    mapping = {entry.field_id: entry.names for entry in metadata.name_mapping() or ()}
    fields = []
    for column in metadata.schema().fields:
        tags = {FIELD_ID: str(column.field_id)}
        field = pa.field(column.name, schema_to_pyarrow(column.field_type))
        if column.field_id in mapping:
            tags[ALIASES] = json.dumps(mapping[column.field_id])
        if column.initial_default is not None:
            tags[DEFAULT] = str(_value(column.initial_default, field))
        fields.append(field.with_metadata(tags))
    return pa.schema(fields)


def _keys(spec: Any, metadata: Any, schema: pa.Schema) -> list[tuple[int, pa.Field]]:
    """The columns whose very values a partition holds, with their places in it."""
    columns = dict(
        zip((column.field_id for column in metadata.schema().fields), schema, strict=True)
    )
    return [
        (at, columns[key.source_id])
        for at, key in enumerate(spec.fields)
        if isinstance(key.transform, IdentityTransform) and key.source_id in columns
    ]


def _value(stored: object, field: pa.Field) -> object:
    """Manifests hold dates and times as counts from 1970."""
    return pa.scalar(stored, field.type).as_py() if pa.types.is_temporal(field.type) else stored


def _deletions(tasks: Iterable[Any], files: _Files) -> dict[str, bytes]:
    """The bitmap of each data file to which some files of deleted positions apply."""
    targets: dict[str, dict[str, int]] = {}
    for task in tasks:
        for deletes in task.delete_files:
            if deletes.file_format != FileFormat.PARQUET:
                feature = f"{deletes.file_format.name} delete files"
                raise unreadable(f"Iceberg table {files.root}", feature)
            targets.setdefault(deletes.file_path, {})[task.file.file_path] = task.file.record_count
    bitmaps: dict[str, bytes] = {}
    for location, lengths in targets.items():
        rows = pq.ParquetFile(files.new_input(location).open()).read(["file_path", "pos"])
        groups = rows.group_by("file_path").aggregate([("pos", "list")])
        for name, positions in zip(
            groups["file_path"].to_pylist(), groups["pos_list"], strict=True
        ):
            if name in lengths:
                mask = unpacked(bitmaps[name]) if name in bitmaps else np.zeros(lengths[name], bool)
                mask[positions.values.to_numpy()] = True
                bitmaps[name] = packed(mask)
    return bitmaps


@dataclass
class _Files(FileIO):
    """Lets pyiceberg read through our storage, and so with the same settings as the data files."""

    root: str
    #: Where `root` was when the table was written. A copy is read where it lies.
    written_at: str
    storage: Storage

    def path(self, location: str) -> str:
        path = plain_path(location)
        if path.startswith(prefix := f"{self.written_at.rstrip('/')}/"):
            return posixpath.join(self.root, path.removeprefix(prefix))
        # The user's credentials are for the table's own bucket or host.
        if _authority(path) != _authority(self.root):
            raise unreadable(f"Iceberg table {self.root}", "files in other storage")
        return path

    def new_input(self, location: str) -> _File:
        return _File(self.path(location), self.storage)

    def new_output(self, location: Any) -> NoReturn:
        raise PermissionError("streamreg only reads tables")

    delete = new_output


def _authority(path: str) -> list[str]:
    return path.split("/")[:3] if is_url(path) else []


class _File(InputFile):
    def __init__(self, path: str, storage: Storage) -> None:
        super().__init__(path)
        self._storage = storage

    def __len__(self) -> int:
        if (entry := self._storage.entry(self.location)) is None:
            raise FileNotFoundError(f"{self.location} is missing")
        return entry.size

    def exists(self) -> bool:
        return self._storage.entry(self.location) is not None

    def open(self, seekable: bool = True) -> Any:
        return io.BytesIO(self._storage.read(self.location, 0, len(self)))
