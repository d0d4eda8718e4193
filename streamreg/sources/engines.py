"""The lazy tables of other engines. None of those is imported unless the user already has."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from streamreg.sources.base import Batch, Fragment, Request, Source
from streamreg.sources.batching import joined, sliced
from streamreg.sources.columns import respelled, settled
from streamreg.sources.streams import QuerySource
from streamreg.sources.tables import IN_MEMORY, arrow_table, is_a, pandas_table, polars_table

_BATCH_ROWS = 1 << 16
#: The one level of a Dask category whose levels are not known until it is computed.
_UNKNOWN = "__UNKNOWN_CATEGORIES__"


def as_lazy(data: Any) -> Source | None:
    """The source for a pyarrow dataset, Polars lazy frame, DuckDB relation or Dask frame."""
    if is_a(data, "pyarrow", "Dataset"):
        empty = arrow_table(data.schema.empty_table())
        return QuerySource(empty, lambda names: _scan(data, names))
    if is_a(data, "polars", "LazyFrame"):
        return QuerySource(polars_table(data.clear().collect()), lambda names: _sink(data, names))
    if is_a(data, "duckdb", "DuckDBPyRelation"):
        return QuerySource(arrow_table(_empty(data)), lambda names: _fetch(data, names))
    if hasattr(type(data), "to_delayed") and hasattr(type(data), "columns"):
        return DaskSource(data)
    return None


def _scan(dataset: Any, names: list[str]) -> Iterable[pa.RecordBatch]:
    from pyarrow.dataset import ParquetFileFormat, ParquetFragmentScanOptions

    # With its defaults the scanner reads far ahead, and keeps what it has read.
    options = ParquetFragmentScanOptions(
        pre_buffer=False, use_buffered_stream=True, page_checksum_verification=True
    )
    is_parquet = isinstance(getattr(dataset, "format", None), ParquetFileFormat)
    return dataset.to_batches(
        columns=names,
        batch_size=_BATCH_ROWS,
        batch_readahead=0,
        fragment_readahead=0,
        fragment_scan_options=options if is_parquet else None,
        use_threads=False,
        cache_metadata=False,
    )


def _sink(frame: Any, names: list[str]) -> Iterable[Any]:
    from polars import nth

    order = frame.collect_schema().names()  # by position, since Polars reads ^a$ as a pattern
    return frame.select(nth(*map(order.index, names))).collect_batches(chunk_size=_BATCH_ROWS)


def _empty(relation: Any) -> pa.Table:
    """A relation's columns. DuckDB ranks the values of an enum, but does not tell Arrow so."""
    table = pa.table(relation.limit(0))
    for at, kind in enumerate(relation.types):
        if kind.id == "enum":
            levels = pa.array(dict(kind.children)["values"], pa.string())
            column = pa.DictionaryArray.from_arrays(pa.nulls(0, pa.int32()), levels, ordered=True)
            table = table.set_column(at, table.field(at).name, column)
    return table


def _fetch(relation: Any, names: list[str]) -> Iterable[pa.RecordBatch]:
    quoted = ('"' + name.replace('"', '""') + '"' for name in names)
    return relation.project(", ".join(quoted)).to_arrow_reader(_BATCH_ROWS)


@dataclass(frozen=True, repr=False)
class DaskSource:
    """A Dask DataFrame. Its partitions are computed inside the pass's own graph."""

    frame: Any
    name = IN_MEMORY
    repeatable = True

    @property
    def size(self) -> int:
        return self.frame.npartitions

    def schema(self, needed: Collection[str] = ()) -> pa.Schema:
        def frames() -> Iterator[Any]:
            meta = self.frame._meta
            names = respelled(list(map(str, meta.columns)), needed)
            kinds = (kind for name, kind in zip(names, meta.dtypes, strict=True) if name in needed)
            if not any(_UNKNOWN in getattr(kind, "categories", ()) for kind in kinds):
                yield meta
            # Only values reveal the type of a column of Python objects, or unknown categories.
            yield from (partition.compute() for partition in self.frame.partitions)

        return settled((pandas_table(frame).schema(needed) for frame in frames()), needed)

    def fragments(self, request: Request) -> Iterator[Fragment]:
        columns = self.frame.columns
        names = respelled(list(map(str, columns)), request.columns)
        used = [key for key, name in zip(columns, names, strict=True) if name in request.columns]
        for number, partition in enumerate(self.frame[used].to_delayed()):
            yield DaskFragment(partition, number)


@dataclass(frozen=True)
class DaskFragment:
    """A partition that is still to be computed. A pass hands the result to `loaded`."""

    partition: Any
    number: int
    size = 1

    def loaded(self, frame: Any) -> Fragment:
        return _Partition(frame, self.number)

    def read(self, request: Request) -> Iterator[Batch]:
        return self.loaded(self.partition.compute()).read(request)

    def __reduce__(self) -> tuple[type, tuple[None, int]]:
        # The graph brings the partition to the worker. Pickled here, it would travel twice.
        return DaskFragment, (None, self.number)


@dataclass(frozen=True, repr=False)
class _Partition:
    frame: Any
    number: int
    size = 1

    def read(self, request: Request) -> Iterator[Batch]:
        source = f"partition {self.number}"
        batches = pandas_table(self.frame).requested(request, source).to_batches()
        return joined(sliced(batches, source, 0, request), request)
