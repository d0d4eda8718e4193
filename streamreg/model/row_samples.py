"""Hashes of a few rows of each file, by which those rows are known again in another file.

Sums cannot show that one file's rows are among another's. Only rows in the fit are hashed, and
only their first numeric columns, as float32, so that a rewrite in other types changes nothing.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamreg.design.design import Design
from streamreg.design.rows import naming_bad_values, select_rows
from streamreg.sources import Batch, Request

#: A sample has at most this many rows, spread over the first of its file. Fewer prove too little.
_MOST_ROWS, _FIRST_ROWS, _LEAST_ROWS = 16, 1024, 8
_COLUMNS = 8
#: 2⁶⁴ over the golden ratio, the multiplier of Fibonacci hashing.
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_HASH = np.dtype("<u4")


def sample_rows(design: Design, batch: Batch) -> bytes | None:
    """The sample of a file that starts with this batch, unless too few of its rows are usable."""
    hashes = _hash_rows(design, replace(batch, data=batch.data.slice(0, _FIRST_ROWS)))
    spread = hashes[:: max(len(hashes) // _MOST_ROWS, 1)][:_MOST_ROWS]
    return spread.tobytes() if len(spread) >= _LEAST_ROWS else None


def hashes_in(sample: bytes | None) -> list[int]:
    return np.frombuffer(sample, _HASH, len(sample) // _HASH.itemsize).tolist() if sample else []


def _hash_rows(design: Design, batch: Batch) -> np.ndarray:
    with naming_bad_values(batch), np.errstate(all="ignore"):
        rows = select_rows(design, batch)
        hashes = np.zeros(rows.kept.size, np.uint64)
        for expression in list(design.numerics)[1 : 1 + _COLUMNS]:
            values = rows.kept.take(rows.numbers(expression)).astype(np.float32)
            hashes = (hashes ^ (values + np.float32(0)).view(np.uint32)) * _MIXER  # -0 becomes 0.
            hashes ^= hashes >> np.uint64(32)
    return hashes.astype(_HASH)


@dataclass(frozen=True)
class CountRows:
    """The job that counts, in each file, the rows with each of some hashes."""

    design: Design
    wanted: np.ndarray

    @property
    def request(self) -> Request:
        return replace(self.design.request, mix_files=False)

    def scan(self, batches: Iterable[Batch]) -> Mapping[str, Counter[int]]:
        counts: dict[str, Counter[int]] = defaultdict(Counter)
        for batch in batches:
            hashes = _hash_rows(self.design, batch)
            found, times = np.unique(hashes[np.isin(hashes, self.wanted)], return_counts=True)
            counts[batch.spans[0].source].update(
                dict(zip(found.tolist(), times.tolist(), strict=True))
            )
        return counts

    def merge(self, parts: Sequence[Mapping[str, Counter[int]]]) -> Mapping[str, Counter[int]]:
        counts: dict[str, Counter[int]] = defaultdict(Counter)
        for part in parts:
            for path, found in part.items():
                counts[path].update(found)
        return counts
