"""Sources that hand over one table after another, and are never in memory whole."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa

from streamreg.errors import StreamregError
from streamreg.sources.base import Fragment, Request, Source
from streamreg.sources.columns import positions, settled
from streamreg.sources.storage import DataFile
from streamreg.sources.tables import IN_MEMORY, TableFragment, TableSource, as_table

_CHUNK_ROWS, _CHUNK_BYTES = 1 << 18, 1 << 24
#: How far a stream is read ahead, and so kept in memory, in search of an all-null column's type.
_PEEK_ROWS = 1 << 20


@dataclass(frozen=True, repr=False)
class ChainSource:
    """Sources one after another."""

    parts: Sequence[Source]
    size = None

    @property
    def name(self) -> str:
        return self.parts[0].name

    @property
    def repeatable(self) -> bool:
        return all(part.repeatable for part in self.parts)

    @property
    def files(self) -> tuple[DataFile, ...]:
        return tuple(file for part in self.parts for file in getattr(part, "files", ()))

    def schema(self, needed: Collection[str] = ()) -> pa.Schema:
        return settled((part.schema(needed) for part in self.parts), needed)

    def fragments(self, request: Request) -> Iterator[Fragment]:
        return _chunked(piece for part in self.parts for piece in part.fragments(request))


@dataclass(frozen=True, repr=False)
class QuerySource:
    """Another engine's query, run afresh for each pass on just the requested columns."""

    empty: TableSource
    run: Callable[[list[str]], Iterable[Any]]
    name = IN_MEMORY
    size = None
    repeatable = True

    def schema(self, needed: Collection[str] = ()) -> pa.Schema:
        def tables() -> Iterator[TableSource]:
            yield self.empty
            # The levels of a category may come only with its rows.
            rows = map(_table, self.run(self._stored(needed)))
            yield from islice((table for table in rows if table.size), 1)

        return settled((table.schema(needed) for table in tables()), needed)

    def _stored(self, columns: Collection[str]) -> list[str]:
        """The query's own spelling of some columns."""
        return [self.empty.names[at] for at in positions(columns, self.empty.names, IN_MEMORY)]

    def fragments(self, request: Request) -> Iterator[Fragment]:
        tables = self.run(self._stored(request.columns) or list(self.empty.names[:1]))
        return _chunked(piece for table in tables for piece in _table(table).fragments(request))


class StreamSource:
    """Tables that come once. Those that `schema` looks at are kept for `fragments`."""

    name = IN_MEMORY
    size = None
    repeatable = False

    def __init__(self, tables: Iterable[Any]) -> None:
        self._rest = iter(tables)
        self._peeked: deque[Any] = deque()
        self._spent = False

    def schema(self, needed: Collection[str] = ()) -> pa.Schema:
        return settled((table.schema(needed) for table in self._peek()), needed)

    def _peek(self) -> Iterator[TableSource]:
        at = rows = 0
        while rows <= _PEEK_ROWS:
            if at == len(self._peeked):
                if self._peeked:  # a producer may refill the same arrays
                    self._peeked[-1] = deepcopy(self._peeked[-1])
                try:
                    self._peeked.append(next(self._rest))
                except StopIteration:
                    return
            table = _table(self._peeked[at])
            yield table
            at, rows = at + 1, rows + table.size

    def fragments(self, request: Request) -> Iterator[Fragment]:
        if self._spent:
            raise StreamregError(
                "The stream has been read already. To read rows twice, pass files or a list."
            )
        self._spent = True
        return _chunked(self._pieces(request))

    def _pieces(self, request: Request) -> Iterator[TableFragment]:
        while self._peeked:
            yield from map(_copied, _table(self._peeked.popleft()).fragments(request))
        for table in self._rest:
            yield from map(_copied, _table(table).fragments(request))


def openings(source: Source) -> Iterator[Source]:
    """A source if it can be read twice, or else its first parts, each of which can."""
    if isinstance(source, StreamSource):
        yield from (table for table in source._peek() if table.size)
    elif isinstance(source, ChainSource) and not source.repeatable:
        for part in source.parts:
            yield from openings(part)
    else:
        yield source


def _copied(piece: TableFragment) -> TableFragment:
    """Arrow shares NumPy's memory, which a producer may refill before these rows are read."""
    batches = [pa.concat_batches([batch]) for batch in piece.table.to_batches()]
    return TableFragment(pa.Table.from_batches(batches), piece.first_row)


def _table(data: Any) -> TableSource:
    if (table := as_table(data)) is None:
        raise StreamregError(
            f"The data holds an item of type {type(data).__name__}. "
            "Each must be a table, a frame or a dict of columns."
        )
    return table


def _chunked(pieces: Iterable[Fragment]) -> Iterator[Fragment]:
    """Gather small tables of one schema into chunks worth a task, and number their rows on."""
    waiting: list[pa.Table] = []
    first_row = rows = size = 0

    def flush() -> Iterator[TableFragment]:
        nonlocal first_row, rows, size
        if waiting:
            batches = [batch for table in waiting for batch in table.to_batches()]
            yield TableFragment(pa.Table.from_batches(batches), first_row)
        first_row, rows, size = first_row + rows, 0, 0
        waiting.clear()

    for piece in pieces:
        if not isinstance(piece, TableFragment):
            yield from flush()
            yield piece
            continue
        if waiting and not piece.table.schema.equals(waiting[0].schema):
            yield from flush()
        waiting.append(piece.table)
        rows, size = rows + piece.size, size + piece.table.nbytes
        if rows >= _CHUNK_ROWS or size >= _CHUNK_BYTES:
            yield from flush()
    yield from flush()
