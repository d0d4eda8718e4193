"""Tables in memory, whatever library holds them, as Arrow. Only requested columns are converted."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.errors import StreamregError
from streamreg.sources.base import Batch, Request
from streamreg.sources.batching import fragment_size, joined, sliced
from streamreg.sources.categories import (
    Categories,
    declaring,
    from_dictionary,
    pandas_categories,
    pandas_columns,
    require_order,
)
from streamreg.sources.columns import INDEX, index_columns, is_unnamed_index, positions, respelled

#: What messages call rows that come from no file.
IN_MEMORY = "the data"
_LEAST_ROWS, _MOST_ROWS = 1 << 16, 1 << 21
_BLOCK_VALUES = 1 << 15
#: How many Python objects are looked at for the type of a column that the model may not use.
_SAMPLE_ROWS = 1000
#: The types of pandas whose values, as the levels of a category, go by the names that it prints.
_NAMED = ("pandas.interval", "pandas.period")
_ARROW_COLUMNS = pa.Array, pa.ChunkedArray


def is_a(data: object, library: str, name: str) -> bool:
    """`isinstance`, for a library that need not be imported or even installed."""
    return (library, name) in _ancestry(type(data))  # type: ignore[arg-type]


@lru_cache(maxsize=64)
def _ancestry(kind: type) -> set[tuple[str, str]]:
    return {(base.__module__.lstrip("_").partition(".")[0], base.__name__) for base in kind.__mro__}


@dataclass(frozen=True)
class TableFragment:
    """Rows that are already in memory."""

    table: pa.Table
    first_row: int

    @property
    def size(self) -> int:
        return self.table.num_rows

    def read(self, request: Request) -> Iterator[Batch]:
        table, names = self.table, self.table.schema.names
        if tuple(names) != request.columns:
            table = table.select(positions(request.columns, names, IN_MEMORY))
        return joined(sliced(table.to_batches(), IN_MEMORY, self.first_row, request), request)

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
    #: The columns whose dictionaries are in an order that was declared, though not as a ranking.
    listed: Collection[str] = ()
    name = IN_MEMORY
    repeatable = True

    def schema(self, needed: Collection[str] = ()) -> pa.Schema:
        names = respelled(self.names, needed)
        return pa.schema(self._field(at, name, name in needed) for at, name in enumerate(names))

    def _field(self, at: int, name: str, needed: bool) -> pa.Field:
        column, metadata = self.column(at), INDEX if self.names[at] in self.index else None
        try:
            sample = _arrow(column[:_SAMPLE_ROWS], name)
            if sample.type == pa.null() and self.size > _SAMPLE_ROWS:
                sample = _arrow(column, name)
        except StreamregError:
            if needed:
                raise
            return pa.field(name, pa.string(), True, metadata)  # refused only once it is read
        field = pa.field(name, sample.type, True, metadata)
        is_listed = self.names[at] in self.listed or is_a(
            getattr(column, "dtype", None), "pandas", "CategoricalDtype"
        )
        if not needed:
            return field
        categories = next(_categories(sample, is_listed), None)
        if not self.size and categories and not categories.levels:
            return field.with_type(pa.null())  # so that later rows are asked for the levels
        return declaring(field, categories)

    def select(self, columns: Sequence[str]) -> pa.Table:
        found = positions(columns, self.names, IN_MEMORY)
        if not found:  # a table of no columns still has a length
            return pa.table([pa.nulls(self.size)], [""]).select([])
        arrays = [_arrow(self.column(at), self.names[at]) for at in found]
        return pa.Table.from_arrays(arrays, list(columns))

    def requested(self, request: Request, source: str = IN_MEMORY) -> pa.Table:
        """The requested columns, once their categories are known to agree with the model's."""
        table = self.select(request.columns)
        for name in request.orders.keys() & request.columns:
            for found in _categories(table.column(name), False):
                require_order(name, found, request.orders[name], source)
        return table

    def fragments(self, request: Request) -> Iterator[TableFragment]:
        table = self.requested(request)
        rows = fragment_size(self.size, _LEAST_ROWS, _MOST_ROWS)
        for start in range(0, self.size, rows):
            length = min(rows, self.size - start)
            yield TableFragment(table if length == self.size else table.slice(start, length), start)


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
    schema = table.schema
    kept = {at: name for at, name in enumerate(schema.names) if not is_unnamed_index(name)}
    places, (index, listed) = list(kept), _pandas_notes((schema.metadata or {}).get(b"pandas"))
    return TableSource(
        list(kept.values()), lambda at: table.column(places[at]), table.num_rows, index, listed
    )


@lru_cache(maxsize=8)
def _pandas_notes(notes: bytes | None) -> tuple[list[str], list[str]]:
    """The columns that pandas recorded as its index, and as categories."""
    schema = pa.schema([], notes and {b"pandas": notes})
    listed = [name for name, notes in pandas_columns(schema).items() if pandas_categories(notes)]
    return index_columns(schema), listed


def polars_table(frame: Any) -> TableSource:
    return TableSource(frame.columns, frame.to_series, frame.height)


def pandas_table(frame: Any) -> TableSource:
    labels = frame.columns.tolist()
    columns = list(map(str, labels))
    # Finding a column by its label is twice as fast, where that finds nothing else.
    by_label = labels == columns and len(set(labels)) == len(labels)
    levels = [name for name in frame.index.names if name is not None and str(name) not in columns]

    block = _as_block(frame)

    def column(at: int) -> Any:
        if at >= len(columns):
            return frame.index.get_level_values(levels[at - len(columns)])
        if block is not None:
            return block[:, at]
        series = frame[labels[at]] if by_label else frame.iloc[:, at]
        if isinstance(stored := series.dtype, np.dtype) and stored.kind in "fiub":
            return series.to_numpy()
        return series.reset_index(drop=True)

    index = [str(name) for name in levels]
    return TableSource(columns + index, column, len(frame), index)


def _as_block(frame: Any) -> np.ndarray | None:
    """A small frame of float64 as one array. Taking its columns singly costs more than a fit."""
    if 0 < frame.size <= _BLOCK_VALUES and set(frame.dtypes.tolist()) == {np.dtype(float)}:
        return frame.to_numpy()
    return None


def _mapping(data: Mapping[Any, Any]) -> TableSource:
    names, columns = [str(name) for name in data], list(data.values())
    for name, column in zip(names, columns, strict=True):
        is_sequence = isinstance(column, np.ndarray) or (
            hasattr(column, "__len__") and not isinstance(column, str | bytes | Mapping)
        )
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


def _categories(column: pa.Array | pa.ChunkedArray, is_listed: bool) -> Iterator[Categories]:
    """What each chunk declares. Any other dictionary is only an encoding, in no special order."""
    if pa.types.is_dictionary(column.type) and (column.type.ordered or is_listed):
        for chunk in getattr(column, "chunks", [column]):
            yield from_dictionary(chunk.dictionary, column.type.ordered)


def _arrow(column: Any, name: str) -> pa.Array | pa.ChunkedArray:
    array = _converted(column, name)
    if not isinstance(array.type, pa.DictionaryType):
        return array
    values = array.type.value_type
    if values != pa.string_view() and getattr(values, "extension_name", "") not in _NAMED:
        return array
    chunks = (
        pa.DictionaryArray.from_arrays(
            chunk.indices, _plain_text(chunk.dictionary), ordered=array.type.ordered, safe=False
        )
        for chunk in getattr(array, "chunks", [array])
    )
    kind = pa.dictionary(array.type.index_type, pa.string(), array.type.ordered)
    return pa.chunked_array(chunks, kind)


def _plain_text(levels: pa.Array) -> pa.Array:
    """Polars' string views, which Arrow cannot decode, or pandas' intervals and periods."""
    if levels.type == pa.string_view():
        return levels.cast(pa.string())
    return pa.array(map(str, levels.type.to_pandas_dtype().__from_arrow__(levels)), pa.string())


def _converted(column: Any, name: str) -> pa.Array | pa.ChunkedArray:
    if isinstance(column, _ARROW_COLUMNS):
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
