"""Tables in memory, whatever library holds them, as Arrow. Only requested columns are converted."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.errors import StreamregError
from streamreg.sources.base import Batch, Request
from streamreg.sources.batching import fragment_size, joined, sliced
from streamreg.sources.columns import INDEX, positions, without_index

#: What messages call rows that come from no file.
IN_MEMORY = "the data"
_LEAST_ROWS, _MOST_ROWS = 1 << 16, 1 << 21
#: How many Python objects are looked at for the type of a column that the model may not use.
_SAMPLE_ROWS = 1000


def is_a(data: object, library: str, name: str) -> bool:
    """`isinstance`, for a library that need not be imported or even installed."""
    return any(
        kind.__name__ == name and kind.__module__.lstrip("_").partition(".")[0] == library
        for kind in type(data).__mro__
    )


@dataclass(frozen=True)
class TableFragment:
    """Rows that are already in memory."""

    table: pa.Table
    first_row: int

    @property
    def size(self) -> int:
        return self.table.num_rows

    def read(self, request: Request) -> Iterator[Batch]:
        names = self.table.schema.names
        batches = self.table.select(positions(request.columns, names, IN_MEMORY)).to_batches()
        return joined(sliced(batches, IN_MEMORY, self.first_row, request), request)

    def __reduce__(self) -> tuple[Callable[..., TableFragment], tuple[pa.Buffer, int]]:
        # Pickling a slice would copy the whole of the buffers behind it.
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self.table.schema) as writer:
            writer.write_table(self.table)
        return _unpickled, (sink.getvalue(), self.first_row)


def _unpickled(stream: pa.Buffer, first_row: int) -> TableFragment:
    return TableFragment(pa.ipc.open_stream(stream).read_all(), first_row)


@dataclass(frozen=True, repr=False)
class TableSource:
    """Columns of equal length, each in its library's own form."""

    names: Sequence[str]
    column: Callable[[int], Any]
    size: int
    index: Collection[str] = ()
    name = IN_MEMORY
    repeatable = True

    def schema(self, needed: Collection[str] = ()) -> pa.Schema:
        return pa.schema(
            pa.field(
                name, self._type(at, name in needed), True, INDEX if name in self.index else None
            )
            for at, name in enumerate(self.names)
        )

    def _type(self, at: int, needed: bool) -> pa.DataType:
        column = self.column(at)
        try:
            kind = _arrow(column[:_SAMPLE_ROWS], self.names[at]).type
            if kind == pa.null() and self.size > _SAMPLE_ROWS:
                return _arrow(column, self.names[at]).type
        except StreamregError:
            if needed:
                raise
            return pa.string()  # an odd column is refused only once it is read
        return kind

    def select(self, columns: Sequence[str]) -> pa.Table:
        found = positions(columns, self.names, IN_MEMORY)
        if not found:  # a table of no columns still has a length
            return pa.table([pa.nulls(self.size)], [""]).select([])
        return pa.table([_arrow(self.column(at), self.names[at]) for at in found], list(columns))

    def fragments(self, request: Request) -> Iterator[TableFragment]:
        table = self.select(request.columns)
        rows = fragment_size(self.size, _LEAST_ROWS, _MOST_ROWS)
        for start in range(0, self.size, rows):
            yield TableFragment(table.slice(start, min(rows, self.size - start)), start)


def as_table(data: Any) -> TableSource | None:
    """The source for a table, frame, dict of columns or structured array; else None."""
    if isinstance(data, pa.Table | pa.RecordBatch):
        return arrow_table(data)
    if is_a(data, "pandas", "DataFrame"):
        return pandas_table(data)
    if is_a(data, "polars", "DataFrame"):
        return polars_table(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _mapping({name: data[name] for name in data.dtype.names})
    if isinstance(data, Mapping):
        return _mapping(data)
    return None


def arrow_table(table: pa.Table | pa.RecordBatch) -> TableSource:
    schema = without_index(table.schema)
    names = set(schema.names)
    kept = [at for at, name in enumerate(table.schema.names) if name in names]
    index = [field.name for field in schema if field.metadata == INDEX]
    return TableSource(schema.names, lambda at: table.column(kept[at]), table.num_rows, index)


def polars_table(frame: Any) -> TableSource:
    return TableSource(frame.columns, frame.to_series, frame.height)


def pandas_table(frame: Any) -> TableSource:
    columns = [str(name) for name in frame.columns]
    levels = [name for name in frame.index.names if name is not None and str(name) not in columns]

    def column(at: int) -> Any:
        if at < len(columns):
            return frame.iloc[:, at].reset_index(drop=True)
        return frame.index.get_level_values(levels[at - len(columns)])

    index = [str(name) for name in levels]
    return TableSource(columns + index, column, len(frame), index)


def _mapping(data: Mapping[Any, Any]) -> TableSource:
    names, columns = [str(name) for name in data], list(data.values())
    for name, column in zip(names, columns, strict=True):
        is_sequence = hasattr(column, "__len__") and not isinstance(column, str | bytes | Mapping)
        if not is_sequence or getattr(column, "ndim", 1) != 1:
            raise StreamregError(
                f"Column {name!r} is not one-dimensional. Give a list or array, one value a row."
            )
        if len(column) != len(columns[0]):
            raise StreamregError(
                f"Column {name!r} has {len(column):,} rows but {names[0]!r} has "
                f"{len(columns[0]):,}. Give columns of equal length."
            )
    return TableSource(names, columns.__getitem__, len(columns[0]) if columns else 0)


def _arrow(column: Any, name: str) -> pa.Array | pa.ChunkedArray:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if isinstance(column, np.ndarray) and not column.dtype.isnative:
        column = column.astype(column.dtype.newbyteorder("="))
    try:
        if is_a(column, "polars", "Series"):
            return pa.chunked_array(column)
        # Among Python objects NaN stands for a missing value. Among floats it needs no mask.
        floats = getattr(getattr(column, "dtype", None), "kind", "") == "f"
        return pa.array(column, from_pandas=not floats)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise StreamregError(
            f"Column {name!r} cannot be read ({error}). "
            "Convert it to one type: numbers, text, booleans or times."
        ) from None
