"""The rows that a table has deleted from a file, which it keeps as a compressed bitmap."""

import zlib
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from streamreg.sources.base import Batch, Span


def packed(deleted: np.ndarray) -> bytes:
    """The bitmap of a mask. It may end at the last deleted row."""
    return zlib.compress(np.packbits(deleted).tobytes())


def unpacked(bitmap: bytes) -> np.ndarray:
    return np.unpackbits(np.frombuffer(zlib.decompress(bitmap), np.uint8)).view(bool)


def without_deleted(batches: Iterable[Batch], bitmap: bytes) -> Iterator[Batch]:
    """Drop a file's deleted rows. The others keep their numbers in the file."""
    deleted = unpacked(bitmap)
    for batch in batches:
        ((source, first, rows),) = batch.spans
        kept = np.ones(rows, bool)
        covered = deleted[first : first + rows]
        kept[: len(covered)] = ~covered
        edges = np.flatnonzero(np.diff(kept, prepend=False, append=False)).reshape(-1, 2)
        spans = tuple(Span(source, first + start, stop - start) for start, stop in edges.tolist())
        if spans:
            yield Batch(batch.data.filter(pa.array(kept)), spans)
