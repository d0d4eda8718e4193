"""The columns that a table's log declares, which outrank those that its files were written with."""

import json
import zlib
from collections.abc import Iterable
from functools import lru_cache

import pyarrow as pa
from pyarrow import types

from streamreg.errors import StreamregError
from streamreg.sources.storage import DataFile

#: Field metadata: the number by which files know a column, whatever it is called.
FIELD_ID = b"PARQUET:field_id"
#: Field metadata: a JSON list of the names by which files without such numbers know it.
ALIASES = b"aliases"
#: Field metadata: the text of its value in files that were written before it was added.
DEFAULT = b"default"


def encoded(schema: pa.Schema) -> bytes:
    """A schema as `DataFile.schema` has it."""
    return zlib.compress(schema.serialize().to_pybytes())


def table_schema(file: DataFile) -> pa.Schema | None:
    """The columns of the table that a file belongs to, if it belongs to one."""
    try:
        return _decoded(file.schema) if file.schema else None
    except zlib.error, pa.ArrowException, OSError:
        raise StreamregError(
            f"The saved columns of {file.path} are damaged. Restore the model, or fit it again."
        ) from None


@lru_cache(16)
def _decoded(schema: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(zlib.decompress(schema)))


def tag(field: pa.Field, key: bytes) -> str | None:
    """An item of a field's metadata."""
    value = (field.metadata or {}).get(key)
    return None if value is None else value.decode()


def current_names(stored: pa.Schema, file: DataFile) -> list[str | None]:
    """What each of a file's columns is called now. None for one that its table has dropped."""
    declared = table_schema(file)
    if declared is None:
        return stored.names
    by_id = {number: field.name for field in declared if (number := tag(field, FIELD_ID))}
    if not by_id:  # Delta goes by name, and disregards case
        folded = {name.casefold(): name for name in declared.names}
        return [folded.get(name.casefold()) for name in stored.names]
    if any(tag(field, FIELD_ID) for field in stored):
        return [by_id.get(tag(field, FIELD_ID) or "") for field in stored]
    aliases = {
        alias: field.name for field in declared for alias in json.loads(tag(field, ALIASES) or "[]")
    }
    if not aliases:
        raise StreamregError(
            f"{file.path} has no field ids, and its table no name mapping, so its columns are "
            "unknown. Set the table's property schema.name-mapping.default, or rewrite the file."
        )
    return [aliases.get(name) for name in stored.names]


def with_unstored(names: list[str], file: DataFile) -> list[str]:
    """The names of a file's columns, and then of those that its table or its folders add."""
    declared, stored = table_schema(file), set(names)
    others = [key for key, _ in file.partition] if declared is None else declared.names
    return names + [name for name in others if name not in stored]


def same_columns(old: DataFile, new: DataFile, names: Iterable[str]) -> bool:
    """Whether some names stand for the same stored columns under two versions of a schema."""

    def ids(file: DataFile) -> dict[str, str | None]:
        fields = table_schema(file) or ()
        return {field.name: tag(field, FIELD_ID) for field in fields if is_used(field)}

    def is_used(field: pa.Field) -> bool:
        return field.name.casefold() in used

    used = {name.casefold() for name in names}
    # Models of format version 1 recorded no schema, and knew only tables that go by name.
    return not old.schema or old.schema == new.schema or ids(old) == ids(new)


def widened(data: pa.RecordBatch, at: int, declared: pa.DataType) -> pa.RecordBatch:
    """With a column in the type that its table has now, if that changes what its values mean."""
    column, stored = data.column(at), data.column(at).type
    is_fractional = types.is_floating(declared) or types.is_decimal(declared)
    if types.is_timestamp(declared) and types.is_timestamp(stored):
        column = column.view(pa.timestamp(stored.unit, declared.tz))  # INT96 records no zone
    elif types.is_timestamp(declared) and types.is_date(stored):
        column = column.cast(declared)
    elif types.is_integer(stored) and is_fractional:
        column = column.cast(declared, safe=False)
    return data if column.type == stored else data.set_column(at, data.field(at).name, column)
