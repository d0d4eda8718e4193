"""A table of sums as arrays, in the form that takes least room. Every form keeps every bit."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from streamreg.kernels.counting import MOST_COUNT
from streamreg.kernels.grouping import group
from streamreg.kernels.low_parts import VERBATIM, join_sums, split_sums
from streamreg.statistics.labels import Labels, Vocabulary
from streamreg.statistics.tables import Grid, Table
from streamreg.store.codec import require
from streamreg.store.schema import Form

#: With fewer cells than this, or than pairs, an array for each pair would cost more than it saves.
_MANY_CELLS = 256
_MISFIT = "a table does not fit the formula"


def labels_of(table: Table | Grid) -> tuple[Labels, ...]:
    """The labels that are stored for each of a table's factors."""
    return table.axes if isinstance(table, Grid) else table.cells


def encode_sums(table: Table | Grid) -> tuple[Form, list[np.ndarray]]:
    """The arrays that follow a table's keys."""
    if isinstance(table, Grid):
        return "grid", [table.counts]
    cells, pairs, depth = table.sums.shape
    if depth == 1:  # Counts have no low parts.
        return "plain", [table.sums[..., 0], np.empty(0)]
    if cells < max(_MANY_CELLS, pairs):
        return "plain", [table.sums[..., 0], table.sums[..., 1]]
    highs, codes, verbatim = split_sums(table.sums)
    return "coded", [*highs, codes, verbatim]


def decode_table(
    form: Form, vocabularies: Sequence[Vocabulary], pairs: int, arrays: Iterator[np.ndarray]
) -> Table | Grid:
    """The table of some factors, from as many of the arrays as are its own."""
    labels = decode_labels(vocabularies, arrays)
    keys = [column.keys for column in labels]
    if form == "grid":
        require(len(keys) == 2 and pairs == 1, _MISFIT)
        return Grid(labels, _counts(keys, *take(arrays, 1)))
    cells = len(keys[0]) if keys else 1
    require(all(len(column) == cells for column in keys), _MISFIT)
    _check_distinct(keys)
    return Table(labels, (_plain if form == "plain" else _coded)(cells, pairs, arrays))


def decode_labels(
    vocabularies: Sequence[Vocabulary], arrays: Iterator[np.ndarray]
) -> tuple[Labels, ...]:
    keys = take(arrays, len(vocabularies))
    require(all(k.ndim == 1 and k.size and k.dtype.kind == "i" for k in keys), _MISFIT)
    keys = [column.astype(np.int64 if column.itemsize > 4 else np.int32) for column in keys]
    return tuple(map(Labels, keys, vocabularies, strict=True))


def take(arrays: Iterator[np.ndarray], count: int) -> list[np.ndarray]:
    taken = list(islice(arrays, count))
    require(len(taken) == count, "a state does not fit the formula")
    return taken


def _plain(cells: int, pairs: int, arrays: Iterator[np.ndarray]) -> np.ndarray:
    high, low = take(arrays, 2)
    only_counts = pairs == 1 and low.shape == (0,)
    require(high.shape == (cells, pairs) and (only_counts or low.shape == high.shape), _MISFIT)
    require(high[:, 0].min() > 0, "a cell has no rows")
    return np.stack([high] if only_counts else [high, low], axis=-1, dtype=np.float64)


def _coded(cells: int, pairs: int, arrays: Iterator[np.ndarray]) -> np.ndarray:
    *highs, codes, verbatim = take(arrays, pairs + 2)
    require(
        all(column.shape == (cells,) for column in highs)
        and codes.shape == (cells, pairs)
        and np.can_cast(codes.dtype, np.int16)
        and verbatim.shape == (np.count_nonzero(codes == VERBATIM),),
        _MISFIT,
    )
    require(highs[0].min() > 0, "a cell has no rows")
    return join_sums(highs, codes, verbatim)


def _counts(axes: Sequence[np.ndarray], counts: np.ndarray) -> np.ndarray:
    require(counts.shape == tuple(map(len, axes)) and counts.dtype.kind == "i", _MISFIT)
    require(0 <= int(counts.min()) <= int(counts.max()) <= MOST_COUNT, "a count is out of range")
    for axis in axes:
        _check_distinct([axis])
    # NumPy is slow to reduce along a short axis, and einsum is not.
    totals = (np.einsum(along, counts, dtype=np.int64) for along in ("ij->i", "ij->j"))
    require(all(total.all() for total in totals), "a table lacks a level")
    return counts.astype(np.uint16)


def _check_distinct(keys: Sequence[np.ndarray]) -> None:
    """Cells are usually in order, which shows that they differ without a sort."""
    if not keys:
        return
    ascends = keys[-1][1:] > keys[-1][:-1]
    for column in reversed(keys[:-1]):
        ascends = (column[1:] > column[:-1]) | (ascends & (column[1:] == column[:-1]))
    require(ascends.all() or group(keys).size == len(keys[0]), "a table repeats a cell")
