"""Where the requested columns lie in a Parquet file, whatever names it has for them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from streamreg.sources.base import Request
from streamreg.sources.columns import positions, respelled
from streamreg.sources.storage import DataFile
from streamreg.sources.table_schema import current_names, with_unstored

#: A file's columns as text, its partition keys and the schema of its table.
Signature = tuple[str, tuple[str, ...], bytes]


class Column(NamedTuple):
    """One of a file's top-level columns."""

    position: int
    field: pa.Field
    leaves: list[int]
    is_flat: bool

    @property
    def stored_name(self) -> str:
        return self.field.name


@dataclass(frozen=True)
class Layout:
    """Where the requested columns lie in files of one schema."""

    signature: Signature
    columns: list[Column]
    #: The requested names of the columns that are read, if the file has others for them.
    renamed: list[str] | None
    dictionaries: list[int]
    #: By requested name.
    bounded: dict[str, Column]
    ordered: dict[str, Column]

    @cached_property
    def leaves(self) -> list[int]:
        return leaves_of(self.columns)

    @cached_property
    def decimals(self) -> int:
        return sum(pa.types.is_decimal(column.field.type) for column in self.columns)

    def named(self, batches: Iterable[pa.RecordBatch]) -> Iterable[pa.RecordBatch]:
        return (
            (batch.rename_columns(self.renamed) for batch in batches) if self.renamed else batches
        )


def leaves_of(columns: Iterable[Column]) -> list[int]:
    return [leaf for column in columns for leaf in column.leaves]


def signature_of(footer: pq.FileMetaData, file: DataFile) -> Signature:
    """All that a layout depends on, in a form that lets go of the footer.

    A wide file's footer takes tens of megabytes. ``footer.schema`` would tie it into a reference
    cycle, and the collector, which counts objects and not bytes, would let gigabytes pile up.
    """
    _, _, columns = repr(pq.ParquetSchema(footer)).partition("\n")  # after the object's address
    return columns, tuple(key for key, _ in file.partition), file.schema


def find_columns(reader: Any, file: DataFile, wanted: Collection[str]) -> dict[str, Column]:
    """The wanted columns that a file stores, by the names that they are wanted under."""
    stored = reader.schema_arrow
    current = {at: name for at, name in enumerate(current_names(stored, file)) if name is not None}
    names = respelled(with_unstored(list(current.values()), file), wanted)
    places = dict(zip(names, current, strict=False))
    leaves: dict[str, list[int]] = {}
    paths, stored_names = reader.column_paths, stored.names
    for leaf, path in enumerate(paths):
        leaves.setdefault(path[0], []).append(leaf)
    columns = {}
    for name in filter(places.__contains__, wanted):
        at = places[name]
        found = leaves[stored_names[at]]
        columns[name] = Column(at, stored.field(at), found, len(paths[found[0]]) == 1)
    return columns


def layout_of(reader: Any, file: DataFile, request: Request) -> Layout:
    names = [name for name in current_names(reader.schema_arrow, file) if name is not None]
    positions(request.columns, with_unstored(names, file), file.path)
    columns = find_columns(reader, file, request.columns)
    flat = {name: column for name, column in columns.items() if column.is_flat}
    is_renamed = any(name != column.stored_name for name, column in columns.items())
    return Layout(
        signature_of(reader.metadata, file),
        columns=list(columns.values()),
        renamed=list(columns) if is_renamed else None,
        dictionaries=[c.leaves[0] for name, c in flat.items() if name in request.dictionaries],
        bounded={name: flat[name] for name in request.bounded if name in flat},
        ordered={name: flat[name] for name in request.orders if name in flat},
    )
