"""The script that an expert would write: pyarrow batches on threads, then BLAS or `bincount`."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from threadpoolctl import ThreadpoolController

from benchmarks.job import Job
from benchmarks.tools.algebra import Array, Cells, Pairs, evaluate, solve
from benchmarks.tools.decode import map_pieces

BLAS = ThreadpoolController()


def sums(job: Job, pairs: Pairs, weight: str | None, keys: Sequence[str]) -> Cells:
    """Cells are not merged across files, which suits factors but not clusters or groups."""
    numeric, size = job.numeric, len(job.terms) + 2
    codes = [compile(text, "<term>", "eval") for text in ["1.0", *job.expressions]]

    def prepare(batch: pa.RecordBatch) -> tuple[Array, Array, Array | slice]:
        """The columns as rows of a matrix, the same times the weight, and the rows kept."""
        columns = {name: _numbers(batch[name]) for name in numeric}
        x = np.empty((size, len(batch)))
        for row, code in zip(x, codes, strict=True):
            row[:] = evaluate(code, columns)
        keep: Array | slice = slice(None)
        if job.filter or any(column.null_count for column in batch.columns):
            mask = ~np.isnan(x.sum(axis=0)) & evaluate(job.filter or "True", columns)
            keep = np.flatnonzero(mask)
            x = x.take(keep, axis=1)
        return x, x * evaluate(weight, columns)[keep] if weight else x, keep

    def dense(batches: Iterator[pa.RecordBatch]) -> Cells:
        count, gram = 0, np.zeros((size, size))
        for x, weighted, _ in map(prepare, batches):
            count += x.shape[1]
            gram += weighted @ x.T
        return {}, np.append(count, gram[pairs])[None]

    def grouped(batches: Iterator[pa.RecordBatch]) -> Cells:
        totals: dict[tuple[tuple[object, ...], ...], Array] = {}
        levels: dict[str, dict[object, int]] = {key: {} for key in keys}
        for batch in batches:
            x, weighted, keep = prepare(batch)
            indices = [_encode(batch[key], levels[key])[keep] for key in keys]
            shape = tuple(len(levels[key]) for key in keys)
            cell = np.ravel_multi_index(indices, shape)
            products = (weighted[a] * x[b] for a, b in zip(*pairs, strict=True))
            part = np.array([np.bincount(cell, p, np.prod(shape)) for p in (None, *products)]).T
            seen = tuple(tuple(levels[key]) for key in keys)
            totals[seen] = totals.get(seen, 0) + part
        return _stack([(_grid(keys, seen), total) for seen, total in totals.items()])

    with BLAS.limit(limits=1):
        return _stack(map_pieces(job, grouped if keys else dense))


def _numbers(column: pa.Array) -> Array:
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.float64())
    return column.to_numpy(zero_copy_only=False) if column.null_count else np.from_dlpack(column)


def _encode(column: pa.Array, levels: dict[object, int]) -> Array:
    """Number the labels, adding new ones to `levels`."""
    column = column.dictionary_encode()
    codes = [levels.setdefault(label, len(levels)) for label in column.dictionary.to_pylist()]
    indices: Array = np.from_dlpack(column.indices)
    return np.array(codes).take(indices)


def _grid(keys: Sequence[str], levels: Sequence[Any]) -> dict[str, Array]:
    grids = np.meshgrid(*levels, indexing="ij")
    return {key: grid.ravel() for key, grid in zip(keys, grids, strict=True)}


def _stack(parts: list[Cells]) -> Cells:
    labels = {key: np.concatenate([part[key] for part, _ in parts]) for key in parts[0][0]}
    totals = np.concatenate([total for _, total in parts])
    return labels, totals if labels else totals.sum(axis=0, keepdims=True)


fit = partial(solve, sums)
