"""What every source offers: fragments of work, each of which streams batches of rows."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

#: Field metadata of a text column whose every value spells a number, such as the partition key
#: ``month=01``. It is a number in arithmetic, and keeps its text as a category.
NUMERIC_TEXT = {b"streamreg": b"numeral"}
#: The key of field metadata that says what makes text of a column that is mostly numbers.
STRAY = b"streamreg.stray"
#: The ticks in a second, for each of Arrow's units of time.
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class Bounds(NamedTuple):
    """The least and greatest value of a column in some rows, as Python objects."""

    low: Any
    high: Any


@dataclass(frozen=True)
class Request:
    """What a pass wants read."""

    columns: tuple[str, ...]
    #: Columns used as labels. A format without types must keep their values exact.
    labels: frozenset[str] = frozenset()
    #: Those labels that are matched as numbers, so that 0110 would be one with 110.
    numbered: frozenset[str] = frozenset()
    #: Text columns with few distinct values, which are best delivered dictionary-encoded.
    dictionaries: frozenset[str] = frozenset()
    #: The types in which the model first saw its columns of text and times. A partition key or a
    #: table's column may have been given another since, and is delivered in this one if it can be.
    types: Mapping[str, pa.DataType] = field(default_factory=dict)
    #: The levels of ordered categories. Data that declares a conflicting order is refused.
    orders: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    #: The batch length to aim for. Shorter runs of rows are joined until they reach it.
    batch_rows: int = 32_768
    #: Whether one batch may hold rows of several files.
    mix_files: bool = True
    #: The columns whose bounds `may_match` can use.
    bounded: tuple[str, ...] = ()
    #: False for bounds that rule out every row. A column with unknown bounds is left out.
    may_match: Callable[[Mapping[str, Bounds]], bool] | None = None


class Span(NamedTuple):
    """Consecutive rows of one file or in-memory object. Rows count from 0."""

    source: str
    first_row: int
    rows: int


@dataclass(frozen=True)
class Batch:
    """The requested columns, in the requested order, and where their rows came from."""

    data: pa.RecordBatch
    spans: tuple[Span, ...]

    def locate(self, row: int) -> tuple[str, int]:
        """The source of one of this batch's rows, and its number there."""
        for span in self.spans:
            if row < span.rows:
                return span.source, span.first_row + row
            row -= span.rows
        raise IndexError(row)

    def head(self, rows: int) -> Batch:
        """The first rows, in memory of their own."""
        rows, spans, start = min(rows, self.data.num_rows), [], 0
        for span in self.spans:
            if start < rows:
                spans.append(span._replace(rows=min(span.rows, rows - start)))
            start += span.rows
        return Batch(pa.concat_batches([self.data.slice(0, rows)]), tuple(spans))

    def row_numbers(self) -> np.ndarray:
        """Each row's number within its source."""
        return np.concatenate([np.arange(s.first_row, s.first_row + s.rows) for s in self.spans])


class Fragment(Protocol):
    """One task's share of a source. It pickles small, and may be read twice."""

    @property
    def size(self) -> int:
        """Its share of the work, in the unit of `Source.size`."""

    def read(self, request: Request) -> Iterator[Batch]:
        """Stream its rows in order. No batch is empty."""


class Source(Protocol):
    """Rows in a fixed order, cut into fragments by a rule that depends on the data alone."""

    @property
    def name(self) -> str:
        """What messages call the data that `schema` describes."""

    @property
    def size(self) -> int | None:
        """The sum of its fragments' sizes. None for a stream, whose fragments carry their rows."""

    @property
    def repeatable(self) -> bool:
        """Whether `fragments` may be called again."""

    def schema(self, needed: Collection[str] = ()) -> pa.Schema:
        """The first data's columns, looking further for the type of needed all-null ones.

        A needed column is spelt as it was asked for, and carries any categories that it declares.
        """

    def fragments(self, request: Request) -> Iterator[Fragment]:
        """The fragments, in row order."""
