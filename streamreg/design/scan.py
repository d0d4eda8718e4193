"""The first pass: from batches of rows to the state of a model."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from math import prod

import numpy as np
import pyarrow as pa

from streamreg.design.design import Design
from streamreg.design.formula import MAX_COLUMNS
from streamreg.design.kinds import rounding
from streamreg.design.rows import Rows, select_rows
from streamreg.design.terms import Variable, term_name
from streamreg.errors import StreamregError
from streamreg.sources.base import Batch, Request
from streamreg.statistics import state
from streamreg.statistics.grouping import group
from streamreg.statistics.measure import measure
from streamreg.statistics.pile import Pile
from streamreg.statistics.running import Running
from streamreg.statistics.state import State

_MODEST_SUMS = 1 << 22
_LARGE_STATE = 1 << 20


@dataclass(frozen=True)
class Summarise:
    """The job that finds a design's state."""

    design: Design

    @property
    def request(self) -> Request:
        return self.design.long_request

    @property
    def bulky(self) -> bool:
        return self.design.many_levels

    def scan(self, batches: Iterable[Batch]) -> State:
        return self.fold(self._states(iter(batches)))

    def _states(self, batches: Iterator[Batch]) -> Iterator[State]:
        for batch in batches:
            part = self._summarise(batch)
            if self.design.factors and part.nbytes > _LARGE_STATE:
                running = Running(self.design.layout)
                yield from (self._summarise(batch, running) for batch in chain([batch], batches))
                yield from map(State, running.close())
            else:
                yield part

    def fold(self, states: Iterable[State]) -> State:
        """Merge a stream of states, in memory that follows the size of the result."""
        pile = Pile(self.merge)
        for part in states:
            pile.add(part)
        return pile.total()

    def merge(self, parts: Sequence[State]) -> State:
        merged = state.merge(parts, self.design.layout)
        if (moments := merged.moments) and len(moments.tables) == len(moments.layout.pairs):
            _check_size(self.design, lambda v: len(moments.levels(self.design.factor(v))))
        return merged

    def _summarise(self, batch: Batch, running: Running | None = None) -> State:
        """The state of one batch, less what goes to `running`. It is whole only after a merge."""
        try:
            for expect_nan in (True,) if running else (False, True):
                rows = select_rows(self.design, batch, expect_nan)
                if (result := _state_of(rows, running)) is not None:
                    return result
        except pa.ArrowInvalid as error:
            raise StreamregError(
                f"Cannot use a value in {batch.spans[0].source}: {error}"
            ) from None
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

    def levels(variable: Variable) -> int:
        keys, vocabulary = sample.factors[design.factor(variable)]
        most = len(vocabulary) if vocabulary else int(keys.max()) - int(keys.min()) + 1
        return most if most <= 16 else group([keys], kept).size

    # Tables that could be large are checked before they are built, and others when they merge.
    if running or kept.size * design.layout.sums_per_row > _MODEST_SUMS:
        _check_size(design, levels)
    if running:
        rows.require_finite()  # since what is added in place cannot be taken back
    moments = running.add(sample) if running else measure(sample, design.layout)
    if not all(np.isfinite(table.sums).all() for table in moments.tables.values()):
        return None
    repeats = None if rows.frequency is None else kept.take(rows.frequency)
    logs = np.zeros(0) if rows.weights is None else np.log(kept.take(rows.weights))
    return State(
        moments,
        rows.count,
        float((logs if repeats is None or not logs.size else logs * repeats).sum()),
        rows.incomplete,
        rows.missing,
        _roundings(rows.columns),
    )


def _roundings(columns: Mapping[str, pa.Array]) -> dict[str, float]:
    return {name: error for name, array in columns.items() if (error := rounding(array.type))}


def _check_size(design: Design, levels: Callable[[Variable], int]) -> None:
    """Refuse a design whose levels give too many coefficients, before its tables are built."""
    if not design.factors:
        return
    counts = {variable: levels(variable) for variable in design.coded}
    if prod(counts.values()) * design.layout.width <= MAX_COLUMNS:
        return
    sizes = {
        block: prod(
            counts[v] - reduced if v in counts else v.degree or 1 for v, reduced in block.piece
        )
        for block in design.blocks
        if block.role != "response"
    }
    if sum(sizes.values()) > MAX_COLUMNS:
        name = term_name(max(sizes, key=sizes.__getitem__).term)
        raise StreamregError(
            f"{name!r} has so many levels that the model passes the limit of {MAX_COLUMNS:,} "
            f"coefficients. If it is an identifier, leave it out or absorb it: 'y ~ x | {name}'. "
            "If it holds numbers as text, store them as numbers."
        )
