"""Polars as a second decoder, for the columns of numbers that pyarrow is slow at.

Those are decimals stored as bytes, which pyarrow takes one at a time, and columns with many nulls.
pyarrow still reads the footer and all other columns, and says what type each must have. The batches
are the same with either decoder, so whatever Polars cannot do is left to pyarrow.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamreg.memory import available_memory
from streamreg.sources.formats.parquet_layout import Column, Layout, leaves_of
from streamreg.sources.formats.parquet_pages import has_plain_pages

#: Polars decodes whole row groups, so it gets no more columns than fit in this.
_MOST_BYTES = 1 << 27
#: No more than a batch takes, which is allowed for when tasks are started.
_MODEST_BYTES = 1 << 24
#: What Polars saves on each value, in nanoseconds.
_DECIMAL_SAVING, _NULLS_SAVING = 35, 2
#: What it costs for a call, with a share of its import, for a file, and for a byte of a footer.
_CALL_COST, _FILE_COST, _FOOTER_COST = 3_500_000, 300_000, 10
#: The most small files that share a call.
FILES_PER_CALL = 32
#: In shorter row groups, the time goes to each column chunk and not to its values.
_LEAST_ROWS = 2048
_NULL_SHARES = 0.08, 0.92
_PLAIN_TYPES = pa.float32(), pa.float64(), pa.int8(), pa.int16(), pa.int32(), pa.int64()

_IMPORTING_PROCESS = os.getpid()
#: Linux's mark on a process that was forked and has not started a program since.
_PF_FORKNOEXEC = 0x40


def may_be_slow(layout: Layout, rows: int, sharing: int) -> bool:
    """Whether a file has enough values for `slow_columns` to be worth asking."""
    saving = _DECIMAL_SAVING * layout.decimals + _NULLS_SAVING * len(layout.columns)
    return rows * saving >= _CALL_COST / sharing + _FILE_COST


def slow_columns(
    reader: Any, handle: Any, layout: Layout, groups: Sequence[pq.RowGroupMetaData], sharing: int
) -> list[Column]:
    """The columns of some row groups that Polars should decode, if so many files share a call."""
    columns, lengths = layout.columns, [group.num_rows for group in groups]
    if not may_be_slow(layout, sum(lengths), sharing) or sum(lengths) < _LEAST_ROWS * len(groups):
        return []
    cost = _CALL_COST / sharing + _FILE_COST + _FOOTER_COST * reader.metadata.serialized_size
    savings = {at: _saving(column, groups[0]) for at, column in enumerate(columns)}
    chosen, room = [], _MOST_BYTES // max(lengths)
    for at in sorted(filter(savings.__getitem__, savings), key=lambda at: -savings[at]):
        if (room := room - columns[at].field.type.byte_width) >= 0:
            chosen.append(at)
    if sum(savings[at] for at in chosen) * sum(lengths) < cost:
        return []
    # Files that share a layout may still declare different types, such as decimal64.
    schema = reader.schema_arrow
    chosen = [at for at in chosen if schema.field(columns[at].position) == columns[at].field]
    chunks = (group.column(columns[at].leaves[0]) for group in groups for at in chosen)
    if not all(has_plain_pages(handle, chunk) for chunk in chunks):
        return []
    return [columns[at] for at in sorted(chosen)]


def _saving(column: Column, group: pq.RowGroupMetaData) -> int:
    is_decimal = pa.types.is_decimal128(column.field.type)
    if not (is_decimal or column.field.type in _PLAIN_TYPES):
        return 0
    if (nulls := _nulls(column, group)) is None:
        return 0
    if is_decimal and group.column(column.leaves[0]).physical_type == "FIXED_LEN_BYTE_ARRAY":
        return _DECIMAL_SAVING
    low, high = _NULL_SHARES
    return _NULLS_SAVING if low < nulls / group.num_rows < high else 0


def _nulls(column: Column, group: pq.RowGroupMetaData) -> int | None:
    """How many nulls the footer declares, if it does."""
    if not column.field.nullable:
        return 0
    statistics = group.column(column.leaves[0]).statistics
    return None if statistics is None else statistics.null_count


def has_declared_nulls(
    decoded: pa.Table, columns: Sequence[Column], groups: Sequence[pq.RowGroupMetaData]
) -> bool:
    """Polars takes damaged marks of nulls as they are, and so moves values to other rows."""
    for column, values in zip(columns, decoded.columns, strict=True):
        counts = [_nulls(column, group) for group in groups]
        if None in counts or sum(filter(None, counts)) != values.null_count:
            return False
    return True


def completed(
    decoded: pa.Table,
    layout: Layout,
    slow: Sequence[Column],
    read: Callable[[list[int]], Iterable[pa.RecordBatch]],
    batch_rows: int,
) -> Iterator[pa.RecordBatch]:
    """``read(layout.leaves)``, given the slow columns of those rows."""
    rows = decoded.num_rows
    positions = {column.position for column in slow}
    places = [at for at, column in enumerate(layout.columns) if column.position in positions]
    if others := leaves_of(c for c in layout.columns if c.position not in positions):
        batches = read(others)
    else:  # Columns are added to batches that have only a length.
        whole = pa.RecordBatch.from_arrays([pa.nulls(rows)], [""]).select([])
        batches = (whole.slice(start, batch_rows) for start in range(0, rows, batch_rows))
    start, is_modest = 0, rows * row_bytes(slow) <= _MODEST_BYTES
    for batch in batches:
        part, start = decoded.slice(start, batch.num_rows), start + batch.num_rows
        for place, column, chunked in zip(places, slow, part.columns, strict=True):
            # The last batch is a copy, so that many rows are not kept while the next are read.
            is_view = chunked.num_chunks == 1 and (start < rows or is_modest)
            values = chunked.chunk(0) if is_view else pa.concat_arrays(chunked.chunks)
            batch = batch.add_column(place, column.field, values)
        yield batch


def decode(source: str | bytes, columns: Sequence[Column], rows: range) -> pa.Table | None:
    """Some rows of a local file or of a file's bytes, or None if pyarrow must decode them."""
    table = _scan(source, columns, rows)
    return table if table is not None and table.num_rows == len(rows) else None


class ReadAhead:
    """Decodes small local files several at a time, since a call costs more than one of them.

    Their rows come as one table, which is cut by the counts in their footers. A file that changes
    in between would shift the rows, but is refused when its own reading ends.
    """

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = list(paths)
        self.places = {path: at for at, path in enumerate(paths)}
        self._files = FILES_PER_CALL
        #: The rows that are left, and the file and columns with which they start.
        self._left: pa.Table | None = None
        self._start: tuple[int, Sequence[Column]] | None = None

    def decode(
        self, path: str, columns: Sequence[Column], rows: int, is_fit: Callable[[str], bool]
    ) -> pa.Table | None:
        """As `decode`, for all the rows of a file. Later files are read only if they are fit to."""
        at, left = self.places[path], self._left
        if left is None or self._start != (at, columns) or left.num_rows < rows:
            if self._start:  # After files that were decoded in vain, look less far ahead.
                is_used = left is not None and left.num_rows < rows
                self._files = min(2 * self._files, FILES_PER_CALL) if is_used else 1
            most = max(_MODEST_BYTES // row_bytes(columns), rows)
            files = min(self._files, most // rows)
            later = takewhile(is_fit, self._paths[at + 1 : at + files])
            left = _scan([path, *later], columns, range(most))
        self._start = at + 1, columns
        if left is None or left.num_rows < rows:
            self._left = None
            return None
        self._left = left.slice(rows)
        return left.slice(0, rows)


def row_bytes(columns: Sequence[Column]) -> int:
    return sum(column.field.type.byte_width for column in columns)


def _scan(
    source: str | bytes | list[str], columns: Sequence[Column], rows: range
) -> pa.Table | None:
    if _is_forked(os.getpid()):
        return None
    import polars as pl

    # Every task may be doing the same, and holds the pages beside their values.
    size = len(rows) * row_bytes(columns)
    if size > _MODEST_BYTES and 2 * size * pl.thread_pool_size() > available_memory():
        return None
    try:
        frame = pl.scan_parquet(source, glob=False, hive_partitioning=False)
        frame = frame.slice(rows.start, len(rows)).select(pl.nth([c.position for c in columns]))
        table = frame.collect(engine="in-memory").to_arrow()
    except Exception, pl.exceptions.PanicException:
        return None  # pyarrow reads what Polars does not support, and explains what is corrupt.
    expected = [(column.stored_name, column.field.type) for column in columns]
    return table if [(f.name, f.type) for f in table.schema] == expected else None


@cache
def _is_forked(process: int) -> bool:
    """A fork has none of its parent's threads, and Polars would wait for them for ever."""
    with suppress(OSError):  # Linux also knows of a fork before this module was imported.
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
        return bool(int(flags) & _PF_FORKNOEXEC)
    return process != _IMPORTING_PROCESS
