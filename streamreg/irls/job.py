"""One step's pass: the scan of least squares over the working rows, and a few more sums."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import fsum

import numpy as np

from streamreg.design.design import Design
from streamreg.design.rows import Rows
from streamreg.design.scan import Summarise
from streamreg.irls.linear import Point
from streamreg.irls.totals import Move, Null, ResponseSums
from streamreg.irls.working import Working, WorkingRows, are_faint
from streamreg.sources.base import Batch, Request, Span
from streamreg.statistics.measure import measure
from streamreg.statistics.merger import Merger
from streamreg.statistics.state import State


@dataclass(frozen=True)
class Sums:
    """What a pass found at a point."""

    state: State = field(default_factory=State)
    deviance: float = 0.0
    move: Move = field(default_factory=Move)
    null: Null = field(default_factory=Null)
    responses: ResponseSums = field(default_factory=ResponseSums)
    #: Where the link is not canonical: Pearson's χ², and the products under the expected weights.
    pearson: float = 0.0
    expected: State = field(default_factory=State)
    #: The rows, separated or not, and the weighted sum of their responses. A change shows in them.
    rows: int = 0
    checksum: float = 0.0

    @property
    def nbytes(self) -> int:
        return self.state.nbytes + self.expected.nbytes


@dataclass(frozen=True, eq=False)
class Reweigh:
    """The job of one step. What is None or False is not summed."""

    design: Design
    working: Working
    #: The point from which the `Move` is wanted.
    base: Point | None = None
    #: The constant at which to sum the null model.
    constant: float | None = None
    sums_responses: bool = False
    faintness: float = 0.0
    uses_blas = False

    @cached_property
    def _summarise(self) -> Summarise:
        return Summarise(self.design)

    @property
    def request(self) -> Request:
        """Its batches are read twice, so half the usual length keeps more of them in cache."""
        long, short = self._summarise.request, self.design.request
        return replace(long, batch_rows=max(long.batch_rows // 2, short.batch_rows))

    @property
    def bulky(self) -> bool:
        return self._summarise.bulky

    def scan(self, batches: Iterable[Batch]) -> Sums:
        others = Merger(self.merge)
        latest: tuple[tuple[Span, ...], Sums] = (), Sums()

        def select(design: Design, batch: Batch, expect_nan: bool) -> Rows:
            nonlocal latest
            rows = self.working.rows(design, batch, expect_nan)
            if batch.spans is not latest[0]:  # The scan may take a batch's rows twice.
                others.add(latest[1])
            latest = batch.spans, self.besides_products(rows)
            return rows

        state = Summarise(self.design, select).scan(batches)
        others.add(latest[1])
        return replace(others.total(), state=state)

    def besides_products(self, rows: Rows) -> Sums:
        """All the sums of some rows from `Working.rows`, but for their state."""
        if not isinstance(rows, WorkingRows):
            return Sums()
        family, take = self.design.family, rows.kept.take
        with np.errstate(all="ignore"):  # Rows that are left out hold anything.
            sums = Sums(
                deviance=rows.total(rows.terms.deviance),
                rows=rows.observed.count,
                checksum=rows.total(rows.y),
                responses=ResponseSums.of(rows) if self.sums_responses else ResponseSums(),
                null=Null() if self.constant is None else Null.of(rows, self.constant),
            )
            if self.base:
                change = take(rows.linear - self.base(rows.observed))
                sides = family.sides(take(rows.y))
                faint = are_faint(sides, take(rows.terms.score), self.faintness)
                sums = replace(sums, move=Move.of(change, sides, faint))
            if not family.information:
                return sums
            information, given = family.information(rows.eta), rows.observed.sample.weights
            weights = information if given is None else information * given
            moments = measure(replace(rows.sample, weights=weights), self.design.layout)
            pearson = rows.total(rows.terms.score**2 / information)
            return replace(sums, pearson=pearson, expected=State(moments))

    def merge(self, parts: Sequence[Sums]) -> Sums:
        return Sums(
            self._summarise.merge([part.state for part in parts]),
            fsum(part.deviance for part in parts),
            Move.merged([part.move for part in parts]),
            Null.merged([part.null for part in parts]),
            ResponseSums.merged([part.responses for part in parts]),
            fsum(part.pearson for part in parts),
            self._summarise.merge([part.expected for part in parts]),
            rows=sum(part.rows for part in parts),
            checksum=fsum(part.checksum for part in parts),
        )
