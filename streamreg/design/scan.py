"""The first pass: from batches of rows to the state of a model."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from math import isfinite, prod

import numpy as np
import pyarrow as pa

from streamreg.design.design import Design
from streamreg.design.kinds import rounding
from streamreg.design.limits import Cells, check_limits, may_pass_limits
from streamreg.design.robust import Keeps, measure_robust
from streamreg.design.rounding import measure_errors
from streamreg.design.rows import Rows, naming_bad_values, select_rows
from streamreg.errors import StreamregError
from streamreg.kernels.grouping import group
from streamreg.kernels.memory import release_free_memory
from streamreg.kernels.products import sum_logs
from streamreg.sources.base import Batch, Request
from streamreg.statistics import robust, state
from streamreg.statistics.labels import Labels, unite
from streamreg.statistics.measure import Sample, measure
from streamreg.statistics.merger import Merger, stacked
from streamreg.statistics.moments import Key, Layout
from streamreg.statistics.running import Running
from streamreg.statistics.state import State

#: A batch that can add at most this many sums is measured before its limits are checked.
_MODEST_SUMS = 1 << 22
#: Once a batch's state takes more bytes than this, the task keeps its sums in place.
_LARGE_STATE = 1 << 20
#: Merging a task's state of more bytes than this needs the room that reading has freed.
_HUGE_STATE = 1 << 26

#: `select_rows`, or something in its place that gives the rows other values and weights.
Select = Callable[[Design, Batch, bool], Rows]


@dataclass(frozen=True)
class Summarise:
    """The job that finds a design's state."""

    design: Design
    select: Select = select_rows
    #: The sums for robust errors, which are given up if they grow too many.
    keeps: Keeps | None = None
    #: The refusal for that case, if the rows cannot be read again.
    refusal: str | None = None

    @property
    def uses_blas(self) -> bool:
        return self.keeps == "fourth moments"

    @property
    def request(self) -> Request:
        return self.design.long_request

    @property
    def bulky(self) -> bool:
        return self.design.many_levels or self.keeps == "sums by cluster"

    def scan(self, batches: Iterable[Batch]) -> State:
        merger = Merger(self.merge)
        for part in self._states(iter(batches), merger):
            merger.add(self._checked(part))
        total = merger.total()
        if total.nbytes > _HUGE_STATE:
            pa.default_memory_pool().release_unused()
            release_free_memory()
        return total

    def _states(self, batches: Iterator[Batch], earlier: Merger[State]) -> Iterator[State]:
        def summarise(batch: Batch, running: Running | None = None) -> State:
            is_lost = not self.keeps or any(part.lacks_robust for part in earlier.parts)
            return self._summarise(batch, running, None if is_lost else self.keeps)

        for batch in batches:
            part = summarise(batch)
            if self.design.factors and part.moments and part.moments.nbytes > _LARGE_STATE:
                del part  # Its rows are summed again, in place.
                running = Running(self.design.layout)
                yield from (summarise(batch, running) for batch in chain([batch], batches))
                yield from map(State, running.close())
            else:
                yield part

    def fold(self, states: Iterable[State]) -> State:
        """Merge a stream of states, in memory that follows the size of the result."""
        merger = Merger(self.merge)
        for part in states:
            merger.add(part)
        return merger.total()

    def merge(self, parts: Sequence[State]) -> State:
        if self.design.factors:
            check_limits(self.design, *_cells_in(parts))
        return self._checked(state.merge(parts, self.design.layout))

    def _checked(self, part: State) -> State:
        if self.refusal and part.lacks_robust:
            raise StreamregError(self.refusal)
        return part

    def stack(self, parts: Sequence[State]) -> tuple[State, ...]:
        """A few states whose merge is that of these, and within the limits.

        The time follows the size of the last, unless the limits are near.
        """
        parts = stacked(parts, lambda part: part.nbytes, self.merge)
        kept = sum(robust.count(part.robust) for part in parts if part.robust)
        if parts[1:] and (
            kept > robust.MOST_SUMS or may_pass_limits(self.design, *_cells_in(parts))
        ):
            return (self.merge(parts),)
        return parts

    def _summarise(self, batch: Batch, running: Running | None, keeps: Keeps | None) -> State:
        """The state of one batch, less what goes to `running`. It is whole only after a merge."""
        with naming_bad_values(batch):
            for expect_nan in (True,) if running else (False, True):
                rows = self.select(self.design, batch, expect_nan)
                if (result := _state_of(rows, running)) is not None:
                    if keeps and result.nobs:
                        return replace(result, robust=measure_robust(rows, keeps))
                    return result
        rows.require_finite()
        sizes = [np.abs(rows.kept.take(values)).max() for values in rows.sample.numbers]
        name = list(self.design.numerics.values())[1 + int(np.argmax(sizes))]
        raise StreamregError(
            f"The squares of {name!r} overflow in {batch.spans[0].source}. Rescale it or its "
            "weights, or leave out its extreme values with a filter."
        )


def _state_of(rows: Rows, running: Running | None) -> State | None:
    """The state of some rows, or None if their products are not all finite."""
    design, kept = rows.design, rows.kept
    if not kept.size:
        return State(incomplete=rows.incomplete, missing=rows.missing)
    sample = rows.sample
    if running:
        if not _is_bounded(sample):  # What is added in place cannot be taken back.
            return None
        moments = running.add(sample, partial(_check_sample, design, sample))
    else:
        # Tables that could be large are checked before they are built, and others as they merge.
        if not _is_modest(sample, design.layout):
            _check_sample(design, sample, {})
        moments = measure(sample, design.layout)
    if not all(np.isfinite(table.sums).all() for table in moments.tables.values()):
        return None
    logs, roundings = _log_weights(rows), _roundings(rows.columns)
    return State(
        moments, rows.count, logs, rows.incomplete, rows.missing, roundings, measure_errors(rows)
    )


def _is_modest(sample: Sample, layout: Layout) -> bool:
    return (
        sample.rows.size * layout.sums_per_row <= _MODEST_SUMS
        or sample.packed(layout.factors).most_cells * layout.sums_per_row <= _MODEST_SUMS
    )


def _log_weights(rows: Rows) -> float:
    if rows.weights is None or rows.design.definition.family:  # A GLM has another likelihood.
        return 0.0
    weights = rows.kept.take(rows.weights)
    if rows.frequency is None:
        return sum_logs(weights)
    return float((np.log(weights) * rows.kept.take(rows.frequency)).sum())


def _is_bounded(sample: Sample) -> bool:
    """Whether every sum of products will be finite."""

    def largest(values: np.ndarray) -> float:
        kept = sample.rows.take(values)
        return max(float(kept.max()), -float(kept.min()))

    weight = sample.rows.size * (1.0 if sample.weights is None else largest(sample.weights))
    return all(isfinite(weight * size * size) for size in map(largest, sample.numbers))


def _roundings(columns: Mapping[str, pa.Array]) -> dict[str, float]:
    return {name: error for name, array in columns.items() if (error := rounding(array.type))}


def _cells_in(states: Sequence[State]) -> tuple[Cells, Cells]:
    """A bound on the cells of some states together, and their count, neither from a merge."""
    parts = [part.moments for part in states if part.moments]

    def labels_in(key: Key) -> Iterator[list[Labels]]:
        """The labels of some factors, from each part's smallest table that has them all."""
        for part in parts:
            tables = [(len(t), k) for k, t in part.tables.items() if set(key) <= set(k)]
            if tables:
                _, factors = min(tables)
                yield [part.tables[factors].cells[factors.index(factor)] for factor in key]

    def bound(key: Key) -> int:
        return sum(len(cells[0].keys) for cells in labels_in(key)) or 1

    def count(key: Key) -> int:
        keys = [unite(labels).keys for labels in zip(*labels_in(key), strict=True)]
        return group(keys).size if keys else 1

    return bound, count


def _check_sample(design: Design, sample: Sample, known: Mapping[Key, int]) -> None:
    """Refuse a sample that passes a limit. Some tables' cells are `known`, with earlier rows'."""

    def span(factor: int) -> int:
        keys, vocabulary = sample.factors[factor]
        return len(vocabulary) if vocabulary else int(keys.max()) - int(keys.min()) + 1

    def bound(key: Key) -> int:
        return known.get(key) or min(prod(map(span, key)), sample.rows.size)

    def count(key: Key) -> int:
        return known.get(key) or group([sample.factors[f].keys for f in key], sample.rows).size

    check_limits(design, bound, count)
