"""Fourth moments, which give HC0 and HC1 at any coefficients.

A squared residual times two columns is a polynomial of degree four in a row. In the columns as
they come its terms would cancel, and rounding would grow with the fourth power of the condition
number. So each cell's rows are factored as QR, and the moments are those of Q's rows. Cells merge
as in a tall and skinny QR: their R are stacked and factored again, which only rotates the moments.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations_with_replacement
from math import comb
from typing import NamedTuple

import numpy as np

from streamreg.kernels.columns import Selection
from streamreg.kernels.grouping import group
from streamreg.kernels.products import choose_origin
from streamreg.statistics.labels import Labels, unite
from streamreg.statistics.measure import Sample
from streamreg.statistics.moments import common_origin

#: Rows are kept from this leverage on, which is safely below any that a test takes into account.
LEAST_LEVERAGE = 0.06
#: Rows are factored in runs of this length, and arrays have about this many values, for the cache.
_RUN, _VALUES = 2048, 1 << 17


class Heavy(NamedTuple):
    """The rows of high leverage within their cells. Further rows can only lower it."""

    cells: np.ndarray
    repeats: np.ndarray
    #: Those of one repeat in Q, as far as the terms' columns go. The responses are not kept.
    coordinates: np.ndarray

    def take(self, which: np.ndarray) -> Heavy:
        return Heavy(*(values[which] for values in self))

    def pruned(self) -> Heavy:
        return self.take(np.square(self.coordinates).sum(axis=1) > LEAST_LEVERAGE)


@dataclass(frozen=True, eq=False)
class FourthMoments:
    """Of rows ``(z - origin) * (weight**2 * frequency) ** 0.25``, by the cells of all factors."""

    origin: np.ndarray
    cells: tuple[Labels, ...]
    #: Each cell's R, and its sums of ``q[i] * q[j] * q[k] * q[l]`` for i ≤ j ≤ k ≤ l.
    roots: np.ndarray
    sums: np.ndarray
    heavy: Heavy

    @property
    def nbytes(self) -> int:
        return self.roots.nbytes + self.sums.nbytes

    def about(self, origin: np.ndarray) -> FourthMoments:
        """The same rows less another origin. The constant is column 0, so Q stays as it is."""
        roots = self.roots.copy()
        roots[:, 0] += roots[:, 0, :1] * (self.origin - origin)
        return replace(self, origin=origin, roots=roots)

    def weighted(self, factor: int, weigh: Callable[[Labels], np.ndarray]) -> FourthMoments:
        """With the weights in each level of a factor multiplied. Those of zero are left out."""
        weights = weigh(self.cells[factor])
        kept = weights > 0
        heavy = self.heavy.take(kept[self.heavy.cells])
        return FourthMoments(
            self.origin,
            tuple(Labels(keys[kept], vocabulary) for keys, vocabulary in self.cells),
            self.roots[kept] * np.sqrt(weights[kept, None, None]),
            self.sums[kept],
            heavy._replace(cells=(np.cumsum(kept) - 1)[heavy.cells]),
        )

    def squares(self, cells: slice, vectors: np.ndarray) -> np.ndarray:
        """``(q.T * (q @ vector) ** 2) @ q`` in some cells, each of which has its own vector."""
        index = _index(self.roots.shape[1])
        pairs = vectors[:, index.left] * vectors[:, index.right] * index.orders
        return (self.sums[cells][:, index.unpack] @ pairs[:, :, None])[:, index.pair, 0]


def sums_in_cell(width: int) -> int:
    return comb(width + 3, 4)


def measure(sample: Sample, frequency: np.ndarray | None, terms: int) -> FourthMoments:
    """The moments of some rows. Only the first `terms` numeric columns count for leverage."""
    kept, width = sample.rows, len(sample.stored) + 1
    origin = choose_origin(sample.columns, width, kept)
    ids, cells = group([labels.keys for labels in sample.factors], kept)
    repeats = np.ones(kept.size) if frequency is None else kept.take(frequency)
    scales = np.ones(kept.size) if sample.weights is None else np.sqrt(kept.take(sample.weights))
    if frequency is not None:  # The sample's weights include it.
        scales *= repeats**-0.25
    columns = list(map(kept.take, sample.numbers))
    owners, roots, sums, heavy, count = [], [], [], [], 0
    for places in _runs(ids, width * (width + 1) // 2, least=width, most=_RUN):
        is_row = places >= 0
        rows = np.ones((len(places), width, places.shape[1]))
        for at, values in enumerate(columns, 1):
            np.subtract(values.take(places), origin[at], rows[:, at])
        rows *= (scales.take(places) * is_row)[:, None]
        basis, root = np.linalg.qr(rows.swapaxes(1, 2))
        basis = np.multiply(basis.swapaxes(1, 2), is_row[:, None], order="C")
        leverage = np.einsum("rjn,rjn->rn", basis[:, :terms], basis[:, :terms])
        runs, at_rows = np.nonzero(leverage > LEAST_LEVERAGE)
        times = repeats[places[runs, at_rows]]
        heavy.append(
            Heavy(count + runs, times, basis[runs, :terms, at_rows] / times[:, None] ** 0.25)
        )
        owners.append(ids[places[:, 0]])
        roots.append(root)
        sums.append(_fourth_powers(basis))
        count += len(places)
    keys = cells[:, np.concatenate(owners)]
    labels = tuple(map(Labels, keys, (factor.vocabulary for factor in sample.factors), strict=True))
    return _collapsed(
        FourthMoments(origin, labels, np.concatenate(roots), np.concatenate(sums), _joined(heavy))
    )


def merge(parts: Sequence[FourthMoments]) -> FourthMoments:
    origin = common_origin([part.origin for part in parts])
    starts = np.cumsum([0, *(len(part.sums) for part in parts)])
    heavy = [
        p.heavy._replace(cells=p.heavy.cells + at) for p, at in zip(parts, starts, strict=False)
    ]
    return _collapsed(
        FourthMoments(
            origin,
            tuple(map(unite, zip(*(part.cells for part in parts), strict=True))),
            np.concatenate([part.about(origin).roots for part in parts]),
            np.concatenate([part.sums for part in parts]),
            _joined(heavy),
        )
    )


def _joined(parts: Sequence[Heavy]) -> Heavy:
    return Heavy(*map(np.concatenate, zip(*parts, strict=True)))


def _collapsed(moments: FourthMoments) -> FourthMoments:
    """With the cells that have the same labels made one."""
    count, width = moments.roots.shape[:2]
    ids, cells = group([labels.keys for labels in moments.cells], Selection(count))
    sizes = np.bincount(ids)
    roots, sums = np.empty((len(sizes), width, width)), np.zeros((len(sizes), sums_in_cell(width)))
    rotations = np.tile(np.eye(width), (count, 1, 1))
    is_alone = sizes[ids] == 1
    roots[ids[is_alone]], sums[ids[is_alone]] = moments.roots[is_alone], moments.sums[is_alone]
    shared = np.flatnonzero(~is_alone)
    for places in _runs(ids[shared], width**2, least=1, most=count):
        is_part, parts = places >= 0, shared[places]
        stacked = moments.roots[parts] * is_part[:, :, None, None]
        basis, roots[ids[parts[:, 0]]] = np.linalg.qr(stacked.reshape(len(parts), -1, width))
        rotations[parts[is_part]] = basis.reshape(stacked.shape)[is_part]
    for some in chunks(len(shared), _index(width).unpack.size):
        parts = shared[some]
        np.add.at(sums, ids[parts], _rotated(moments.sums[parts], rotations[parts]))
    owners, repeats, coordinates = moments.heavy
    terms = coordinates.shape[1]  # Rotations are triangular, so the other columns play no part.
    coordinates = np.einsum("ni,nij->nj", coordinates, rotations[owners, :terms, :terms])
    labels = tuple(map(Labels, cells, (factor.vocabulary for factor in moments.cells), strict=True))
    heavy = Heavy(ids[owners], repeats, coordinates).pruned()
    return FourthMoments(moments.origin, labels, roots, sums, heavy)


def chunks(count: int, values_each: int) -> Iterator[slice]:
    """Some items, as many at a time as stay in cache."""
    step = max(_VALUES // max(values_each, 1), 1)
    return (slice(start, start + step) for start in range(0, count, step))


def _runs(ids: np.ndarray, values_each: int, least: int, most: int) -> Iterator[np.ndarray]:
    """The places of each id, in runs of at `most` some length, as the rows of a few arrays.

    Runs of similar length go together, so that NumPy loops over them. They are padded with -1.
    """
    sizes = np.bincount(ids)
    # NumPy sorts short integers by radix.
    order = np.argsort(ids.astype(np.min_scalar_type(len(sizes))), kind="stable")
    counts = -(-sizes // most)
    within = most * (np.arange(counts.sum()) - (np.cumsum(counts) - counts).repeat(counts))
    starts = (np.cumsum(sizes) - sizes).repeat(counts) + within
    lengths = np.minimum(sizes.repeat(counts) - within, most)
    classes = np.frexp(np.maximum(lengths, least) - 1)[1]
    for similar in (np.flatnonzero(classes == value) for value in np.unique(classes)):
        steps = np.arange(max(lengths[similar].max(), least))
        for some in chunks(len(similar), len(steps) * values_each):
            runs = similar[some, None]
            yield np.where(steps < lengths[runs], order.take(starts[runs] + steps, mode="clip"), -1)


class _Index(NamedTuple):
    """Fourth moments are the cross products of pairs of columns, where each occurs repeatedly."""

    #: The columns i ≤ j of each pair, in how many orders they can come, and the pair of any two.
    left: np.ndarray
    right: np.ndarray
    orders: np.ndarray
    pair: np.ndarray
    #: The two pairs of each moment, and the moment of any two pairs.
    first: np.ndarray
    second: np.ndarray
    unpack: np.ndarray


@cache
def _index(width: int) -> _Index:
    left, right = np.triu_indices(width)
    pair = np.empty((width, width), np.intp)
    pair[left, right] = pair[right, left] = np.arange(len(left))
    fours = np.array(list(combinations_with_replacement(range(width), 4))).T
    crossed = np.sort(np.broadcast_arrays(left[:, None], right[:, None], left, right), axis=0)
    known, wanted = (np.ravel_multi_index(tuple(x), (width,) * 4) for x in (fours, crossed))
    first, second = pair[fours[0], fours[1]], pair[fours[2], fours[3]]
    orders = 1.0 + (left < right)
    return _Index(left, right, orders, pair, first, second, np.searchsorted(known, wanted))


def _fourth_powers(columns: np.ndarray) -> np.ndarray:
    """The moments of each of a stack of (columns, rows) arrays."""
    count, width, length = columns.shape
    index = _index(width)
    pairs = np.empty((count, len(index.left), length))
    for at, start in enumerate(index.pair.diagonal()):
        np.multiply(columns[:, at, None], columns[:, at:], pairs[:, start : start + width - at])
    return (pairs @ pairs.swapaxes(1, 2))[:, index.first, index.second]


def _rotated(sums: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    """The moments of ``q @ rotation``, for a stack of each."""
    index = _index(rotations.shape[1])
    i, j = rotations[:, index.left], rotations[:, index.right]
    change = i[:, :, index.left] * j[:, :, index.right] + j[:, :, index.left] * i[:, :, index.right]
    change *= index.orders[:, None] / 2
    return (change.swapaxes(1, 2) @ sums[:, index.unpack] @ change)[:, index.first, index.second]
