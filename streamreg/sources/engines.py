"""The lazy tables of other engines. None of those is imported unless the user already has."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from streamreg.sources.base import Batch, Fragment, Request, Source
from streamreg.sources.batching import joined, sliced
from streamreg.sources.columns import settled
from streamreg.sources.streams import QuerySource
from streamreg.sources.tables import IN_MEMORY, arrow_table, is_a, pandas_table, polars_table

_BATCH_ROWS = 1 << 16


def as_lazy(data: Any) -> Source | None:
    """The source for a pyarrow dataset, Polars lazy frame, DuckDB relation or Dask frame."""
    if is_a(data, "pyarrow", "Dataset"):
        return QuerySource(arrow_table(data.schema.empty_table()), lambda names: _scan(data, names))
    if is_a(data, "polars", "LazyFrame"):
        return QuerySource(polars_table(data.clear().collect()), lambda names: _sink(data, names))
    if is_a(data, "duckdb", "DuckDBPyRelation"):
        return QuerySource(arrow_table(pa.table(data.limit(0))), lambda names: _fetch(data, names))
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
            yield self.frame._meta
            # Only values reveal the type of a column of Python objects.
            yield from (partition.compute() for partition in self.frame.partitions)

        return settled((pandas_table(frame).schema(needed) for frame in frames()), needed)

    def fragments(self, request: Request) -> Iterator[Fragment]:
        used = [name for name in self.frame.columns if str(name) in request.columns]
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
        batches = pandas_table(self.frame).select(request.columns).to_batches()
        return joined(sliced(batches, f"partition {self.number}", 0, request), request)
