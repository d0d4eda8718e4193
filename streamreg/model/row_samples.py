"""Hashes of a few rows of each file, by which those rows are known again in another file.

Sums cannot show that one file's rows are among another's. Only rows in the fit are hashed, and
only their first numeric columns, as float32, so that a rewrite in other types changes nothing.
A hash of numbers that could be guessed would give its row away, so such rows have no sample.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamreg.design.design import Design
from streamreg.design.expression import Expression, column
from streamreg.design.rows import Rows, naming_bad_values, select_rows
from streamreg.sources import Batch, Request

#: A sample has at most this many rows, spread over the first of its file. Fewer prove too little.
_MOST_ROWS, _FIRST_ROWS, _LEAST_ROWS = 16, 1024, 8
_COLUMNS = 8
#: With this many bits to guess, hundreds of plausible rows share each 32-bit hash.
_LEAST_BITS = 40
#: The bits of a float32 that has no pattern.
_FLOAT_BITS = 22
#: 2⁶⁴ over the golden ratio, the multiplier of Fibonacci hashing.
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_HASH = np.dtype("<u4")


def sample_rows(design: Design, batch: Batch) -> bytes | None:
    """The sample of a file that starts with this batch, if its rows are enough and unguessable."""
    first = replace(batch, data=batch.data.slice(0, _FIRST_ROWS))
    with naming_bad_values(batch):
        rows = select_rows(design, first)
        if rows.kept.size < _LEAST_ROWS or not _is_unguessable(rows):
            return None
        hashes = _hash_rows(rows)
    spread = hashes[:: max(len(hashes) // _MOST_ROWS, 1)][:_MOST_ROWS]
    return spread.tobytes()


def hashes_in(sample: bytes | None) -> list[int]:
    return np.frombuffer(sample, _HASH, len(sample) // _HASH.itemsize).tolist() if sample else []


def _hashed(design: Design) -> list[Expression]:
    return list(design.numerics)[1 : 1 + _COLUMNS]


def _is_unguessable(rows: Rows) -> bool:
    """Whether enough bits tell the hashed numbers of a row, judged by their range and decimals."""
    design, total = rows.design, 0.0
    hashed = _hashed(design)
    # A term has no more bits than its column, as in np.log(age), and may have fewer, as in x > 0.
    for name in {x.columns[0] for x in hashed if len(x.columns) == 1}:
        terms = [x for x in hashed if x.columns == (name,)]
        if design.kinds[name].sort != "text":
            bits = {x: _bits(rows, x) for x in {column(name), *terms}}
            total += min(bits[column(name)], max(bits[x] for x in terms))
        if total >= _LEAST_BITS:
            return True
    return False


def _bits(rows: Rows, expression: Expression) -> float:
    with np.errstate(all="ignore"):
        values = np.unique(rows.kept.take(rows.numbers(expression)).astype(np.float64))
        if 2 * len(values) <= rows.kept.size:
            return np.log2(len(values))
        scaled = values * 10.0 ** np.arange(5)[:, None]
        is_whole = (np.abs(scaled - np.rint(scaled)) <= 1e-7 * np.abs(scaled)).all(axis=1)
        return np.log2(np.ptp(scaled[is_whole], axis=1) + 1).min(initial=_FLOAT_BITS)


def _hash_rows(rows: Rows) -> np.ndarray:
    with np.errstate(all="ignore"):
        hashes = np.zeros(rows.kept.size, np.uint64)
        for expression in _hashed(rows.design):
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
            with naming_bad_values(batch):
                hashes = _hash_rows(select_rows(self.design, batch))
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
