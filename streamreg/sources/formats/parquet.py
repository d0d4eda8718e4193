"""Reading Parquet files, one thread each, in bounded memory."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamreg.errors import StreamregError
from streamreg.sources.base import Batch, Bounds, Request
from streamreg.sources.batching import sliced
from streamreg.sources.categories import Categories, declaring, require_order
from streamreg.sources.columns import without_index
from streamreg.sources.formats.parquet_bounds import is_trusted, stored_bounds
from streamreg.sources.formats.parquet_categories import stored_categories
from streamreg.sources.formats.parquet_layout import (
    Column,
    Layout,
    find_columns,
    layout_of,
    signature_of,
)
from streamreg.sources.formats.parquet_pages import has_plain_pages
from streamreg.sources.formats.parquet_polars import (
    FILES_PER_CALL,
    ReadAhead,
    completed,
    decode,
    has_declared_nulls,
    may_be_slow,
    row_bytes,
    slow_columns,
)
from streamreg.sources.names import unread_format
from streamreg.sources.storage import DataFile, Storage, is_url, storage_for, unchanged, unreachable

#: A file up to this size is fetched with one read, which beats one read for each column.
_WHOLE_BYTES = 1 << 20
#: Each column is streamed through a buffer, so memory does not grow with the row group.
_LOCAL_BUFFER, _REMOTE_BUFFER = 1 << 14, 1 << 21
#: The most that is fetched ahead from object storage.
_PREFETCH_BYTES = 1 << 27
#: Polars decodes as many row groups at a time as make this.
_DECODED_BYTES = 1 << 25
_DOMINANT_PARTS = 10

#: The footers of the last files read in parts, which their other parts need not parse again.
_footers: dict[DataFile, pq.FileMetaData] = {}


class ParquetReader:
    """Reads files in turn, finding the columns again only when the schema changes."""

    def __init__(self, request: Request, files: Sequence[DataFile] = ()) -> None:
        self._request = request
        self._layout: Layout | None = None
        # A filter may skip row groups, which it would be a waste to decode ahead.
        self._small = {f.path: f for f in files if f.size <= _WHOLE_BYTES and not is_url(f.path)}
        self._ahead = ReadAhead([] if request.bounded else list(self._small))

    def read(self, file: DataFile, storage: Storage, part: int, parts: int) -> Iterator[Batch]:
        """The requested columns that a file stores, from one of its equal parts."""
        request = self._request
        with _opened(file, storage) as handle:
            reader = self._open(handle, file, parts)
            footer = reader.metadata
            if parts > footer.num_row_groups > 0 and not _share(footer, file, part, parts)[2]:
                return  # before the columns are looked for, which is slow in a wide file
            reader, layout = self._with_layout(reader, handle, file)
            for name, found in _categories(reader, handle, file, layout.ordered).items():
                require_order(name, found, request.orders[name], file.path)
            is_whole = file.size <= _WHOLE_BYTES and parts == 1 and not layout.bounded
            if is_whole and not may_be_slow(layout, footer.num_rows, self._sharing(file)):
                table = reader.read_all(layout.leaves, use_threads=False)
                yield from sliced(layout.named(table.to_batches()), file.path, 0, request)
            else:
                yield from self._read_groups(reader, handle, file, layout, part, parts)

    def _sharing(self, file: DataFile) -> int:
        """How many files would share a call of Polars with this one."""
        places = self._ahead.places
        return min(len(places), FILES_PER_CALL) if file.path in places else 1

    def _read_groups(
        self, reader: Any, handle: Any, file: DataFile, layout: Layout, part: int, parts: int
    ) -> Iterator[Batch]:
        request, footer = self._request, reader.metadata
        groups, starts, chosen = _share(footer, file, part, parts)
        if request.may_match and layout.bounded and is_trusted(footer):
            schema = reader.schema_arrow
            chosen = [at for at in chosen if request.may_match(_bounds(groups[at], layout, schema))]
        # A row group cannot be split, so one that is most of a pass is decoded by column.
        dominant = parts >= _DOMINANT_PARTS * len(groups)
        remote = is_url(file.path) and file.size > _WHOLE_BYTES
        wanted = [groups[at] for at in chosen]
        slow = [] if remote else slow_columns(reader, handle, layout, wanted, self._sharing(file))
        lengths = {at: starts[at + 1] - starts[at] for at in chosen}
        if remote:
            sizes = {at: sum(map(len, _extents(groups[at], layout))) for at in chosen}
            runs = _runs(sizes, _PREFETCH_BYTES)
        elif slow:
            runs = _runs(lengths, _DECODED_BYTES // row_bytes(slow))
        else:  # pyarrow would cut a batch again at each new dictionary.
            runs = _runs(lengths, request.batch_rows // 2 if layout.dictionaries else starts[-1])
        for run in runs:
            if remote:
                fitting = (groups[at] for at in run if sizes[at] <= _PREFETCH_BYTES)
                handle.prefetch([extent for group in fitting for extent in _extents(group, layout)])
            rows = range(starts[run[0]], starts[run[-1] + 1])
            read = partial(reader.iter_batches, request.batch_rows, run, use_threads=dominant)
            decoded = self._decode(handle, file, slow, rows, starts[-1]) if slow else None
            if decoded is not None and has_declared_nulls(decoded, slow, [groups[a] for a in run]):
                batches = completed(decoded, layout, slow, read, request.batch_rows)
            else:
                batches = read(layout.leaves)
            del decoded  # before the next run is decoded
            yield from sliced(layout.named(batches), file.path, rows.start, request)

    def _decode(
        self, handle: Any, file: DataFile, slow: Sequence[Column], rows: range, total: int
    ) -> pa.Table | None:
        if len(rows) == total and file.path in self._ahead.places:
            return self._ahead.decode(file.path, slow, total, partial(self._is_fit, slow))
        return decode(handle.read_at(file.size, 0) if is_url(file.path) else file.path, slow, rows)

    def _is_fit(self, slow: Sequence[Column], path: str) -> bool:
        """Whether Polars may decode a later file. One that is refused will be so in its turn."""
        file = self._small[path]
        with suppress(StreamregError), _opened(file, storage_for(path, None)) as handle:
            footer = _reader(handle, file).metadata
            if self._layout and self._layout.signature == signature_of(footer, file):
                chunks = (chunk for column in slow for chunk in _chunks(footer, column.leaves[0]))
                return all(has_plain_pages(handle, chunk) for chunk in chunks)
        return False

    @staticmethod
    def schema(file: DataFile, storage: Storage, needed: Collection[str]) -> pa.Schema:
        """A needed column without values has no type yet, since writers only guess at one."""
        with _opened(file, storage) as handle:
            reader = _reader(handle, file)
            schema = reader.schema_arrow
            columns = find_columns(reader, file, needed)
            flat = {name: c for name, c in columns.items() if name in needed and c.is_flat}
            categories, fields = _categories(reader, handle, file, flat), list(schema)
            for name, column in flat.items():
                field = fields[column.position]
                is_empty = _is_empty(reader.metadata, column.leaves[0])
                fields[column.position] = (
                    field.with_type(pa.null())
                    if is_empty
                    else declaring(field, categories.get(name))
                )
            return without_index(pa.schema(fields, schema.metadata))

    @staticmethod
    def sample(file: DataFile, storage: Storage) -> bytes:
        """The footer, unparsed. It holds the place, size and statistics of every column chunk."""
        tail = storage.read(file.path, max(file.size - (1 << 16), 0), file.size)
        length = int.from_bytes(tail[-8:-4], "little") + 8
        if not tail.endswith(b"PAR1") or length > file.size:
            raise _corrupt(file, "it has no footer")
        if length > len(tail):
            return storage.read(file.path, file.size - length, file.size)
        return tail[-length:]

    def _open(self, handle: Any, file: DataFile, parts: int) -> Any:
        """A reader that assumes the layout of the file before."""
        assumed = self._layout.dictionaries if self._layout else []
        reader = _reader(handle, file, _footers.get(file) if parts > 1 else None, assumed)
        if parts > 1:
            for old in list(_footers)[:-1]:
                _footers.pop(old, None)
            _footers[file] = reader.metadata
        return reader

    def _with_layout(self, reader: Any, handle: Any, file: DataFile) -> tuple[Any, Layout]:
        """The file's layout, and a new reader if that calls for one."""
        layout, footer = self._layout, reader.metadata
        assumed = layout.dictionaries if layout else []
        if not (layout and layout.signature == signature_of(footer, file)):
            layout = self._layout = layout_of(reader, file, self._request)
        dictionaries = [leaf for leaf in layout.dictionaries if not _has_deltas(footer, leaf)]
        is_fine_grained = not is_url(file.path) and _has_small_groups(footer, file)
        if dictionaries != assumed or is_fine_grained:
            reader = _reader(handle, file, footer, dictionaries, buffered=not is_fine_grained)
        return reader, layout


def _share(
    footer: pq.FileMetaData, file: DataFile, part: int, parts: int
) -> tuple[list[pq.RowGroupMetaData], list[int], list[int]]:
    """A file's row groups, the first row of each, and those of them that are in one part."""
    groups = [footer.row_group(at) for at in range(footer.num_row_groups)]
    starts = [0, *accumulate(group.num_rows for group in groups)]
    if starts[-1] < footer.num_rows or starts != sorted(starts):
        raise _corrupt(file, "its row groups do not add up to its rows")
    # A row group belongs to the part that holds its middle row.
    chosen = [
        at
        for at, (start, stop) in enumerate(pairwise(starts))
        if start < stop and (start + stop) * parts // (2 * starts[-1]) == part
    ]
    return groups, starts, chosen


def _chunks(footer: pq.FileMetaData, leaf: int) -> Iterator[pq.ColumnChunkMetaData]:
    return (footer.row_group(at).column(leaf) for at in range(footer.num_row_groups))


def _is_empty(footer: pq.FileMetaData, leaf: int) -> bool:
    return all(
        not chunk.num_values
        or (chunk.is_stats_set and chunk.statistics.null_count == chunk.num_values)
        for chunk in _chunks(footer, leaf)
    )


def _has_small_groups(footer: pq.FileMetaData, file: DataFile) -> bool:
    """Their column chunks are best read whole, with no buffer to allocate and copy from."""
    groups = map(footer.row_group, range(footer.num_row_groups))
    return _WHOLE_BYTES < file.size <= _WHOLE_BYTES * footer.num_row_groups and all(
        group.total_byte_size <= 4 * _WHOLE_BYTES for group in groups
    )


def _has_deltas(footer: pq.FileMetaData, leaf: int) -> bool:
    """Arrow cannot read text in Parquet's delta encodings as a dictionary."""
    return any("DELTA" in name for chunk in _chunks(footer, leaf) for name in chunk.encodings)


def _reader(
    handle: Any,
    file: DataFile,
    footer: pq.FileMetaData | None = None,
    dictionaries: Sequence[int] = (),
    buffered: bool = True,
) -> Any:
    # ParquetFile wraps this class, at a cost in Python that would dominate on small files.
    reader = pq.ParquetReader()
    buffer = _REMOTE_BUFFER if is_url(file.path) else _LOCAL_BUFFER
    reader.open(
        handle,
        metadata=footer,
        read_dictionary=dictionaries,
        buffer_size=buffer if buffered and file.size > _WHOLE_BYTES else 0,
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",  # nanoseconds wrap outside 1677 to 2262
    )
    return reader


def _categories(
    reader: Any, handle: Any, file: DataFile, columns: Mapping[str, Column]
) -> dict[str, Categories]:
    if not columns:
        return {}
    leaves = {column.stored_name: column.leaves[0] for column in columns.values()}
    found = stored_categories(
        reader, leaves, lambda leaf: _reader(handle, file, reader.metadata, [leaf])
    )
    return {name: found[c.leaves[0]] for name, c in columns.items() if c.leaves[0] in found}


def _bounds(group: pq.RowGroupMetaData, layout: Layout, schema: pa.Schema) -> dict[str, Bounds]:
    return {
        name: bounds
        for name, c in layout.bounded.items()
        if (bounds := stored_bounds(group.column(c.leaves[0]), schema.field(c.position).type))
    }


def _extents(group: pq.RowGroupMetaData, layout: Layout) -> list[range]:
    """The bytes that the requested columns of a row group take up."""
    extents = []
    for chunk in map(group.column, layout.leaves):
        start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
        extents.append(range(start, start + chunk.total_compressed_size))
    return extents


def _runs(sizes: Mapping[int, int], most: int) -> Iterator[list[int]]:
    """Runs of adjacent row groups whose sizes add up to at most so much, or of one that is more."""
    run: list[int] = []
    total = 0
    for group, size in sizes.items():
        if run and (group != run[-1] + 1 or total + size > most):
            yield run
            run, total = [], 0
        run.append(group)
        total += size
    if run:
        yield run


@contextmanager
def _opened(file: DataFile, storage: Storage) -> Iterator[Any]:
    """Open a file, and turn whatever goes wrong in reading it into a refusal that names it."""
    with unchanged(file, storage):
        try:
            if file.size <= _WHOLE_BYTES and is_url(file.path):
                yield pa.BufferReader(storage.read(file.path, 0, file.size))
            else:
                with storage.open(file) as handle:
                    # Arrow's pool reuses memory, where fresh bytes would fault on every page.
                    is_small = file.size <= _WHOLE_BYTES
                    yield pa.BufferReader(handle.read_buffer(file.size)) if is_small else handle
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            # Arrow reports bad bytes as an OSError too, but with no error number.
            if isinstance(error, OSError) and error.errno:
                raise unreachable(file.path, error) from None
            raise _corrupt(file, " ".join(str(error).split()).rstrip(".")) from None


def _corrupt(file: DataFile, cause: str) -> StreamregError:
    if refusal := unread_format(file.path):
        return refusal
    return StreamregError(
        f"{file.path} is truncated, corrupt or not Parquet ({cause}). "
        "Write it again, or leave it out."
    )
