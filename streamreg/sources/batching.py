"""Bringing batches to the length that a pass asked for."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from streamreg.sources.base import Batch, Request, Span

#: Joining copies, so it stops while the values are still in cache.
_JOINED_VALUES = 1 << 19


def sliced(
    batches: Iterable[pa.RecordBatch], source: str, first_row: int, request: Request
) -> Iterator[Batch]:
    """Number consecutive rows, drop empty batches and cut long ones, without copying."""
    for batch in batches:
        rows = batch.num_rows
        for start in range(0, rows, request.batch_rows):
            data = batch if rows <= request.batch_rows else batch.slice(start, request.batch_rows)
            yield Batch(data, (Span(source, first_row + start, data.num_rows),))
        first_row += rows


def joined(batches: Iterable[Batch], request: Request) -> Iterator[Batch]:
    """Join short batches whose types agree, since every batch has a fixed cost downstream."""
    waiting: list[Batch] = []
    rows = 0
    most = min(request.batch_rows, max(_JOINED_VALUES // max(len(request.columns), 1), 8192))
    for batch in batches:
        length = batch.data.num_rows
        if waiting and (
            rows + length > most
            or not batch.data.schema.equals(waiting[0].data.schema)
            or (not request.mix_files and batch.spans[0].source != waiting[0].spans[0].source)
        ):
            yield from _concatenated(waiting)
            waiting, rows = [], 0
        if not waiting and 2 * length > most:
            yield batch
        else:
            waiting.append(batch)
            rows += length
    yield from _concatenated(waiting)


def _concatenated(batches: list[Batch]) -> list[Batch]:
    if len(batches) < 2:
        return batches
    try:
        data = pa.concat_batches([batch.data for batch in batches])
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        # The union of several dictionaries can outgrow their index type.
        return batches
    return [Batch(data, tuple(span for batch in batches for span in batch.spans))]


def fragment_size(total: int, least: int, most: int) -> int:
    """Enough fragments to keep a machine's cores even, each well worth the cost of a task.

    That cost is mostly Python's, which no other core can share. So little data gets fewer tasks.
    """
    count = 16 if total >= 24 * least else 8
    return min(max(total // count, least), most)
