"""The deviance at many points along a step, in one pass."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from streamreg.design.design import Design
from streamreg.design.rows import naming_bad_values
from streamreg.irls.linear import Linear
from streamreg.irls.working import Working, WorkingRows
from streamreg.sources.base import Batch, Request


@dataclass(frozen=True, eq=False)
class Deviances:
    """The job that finds them at some `shares` of the way from a `start` to a `target`."""

    design: Design
    start: Working
    target: Linear
    shares: np.ndarray
    uses_blas = False

    @property
    def request(self) -> Request:
        return self.design.request

    def scan(self, batches: Iterable[Batch]) -> np.ndarray:
        total = self.merge([])
        for batch in batches:
            with naming_bad_values(batch), np.errstate(all="ignore"):
                if isinstance(rows := self.start.rows(self.design, batch), WorkingRows):
                    step, terms = self.target(rows.observed) - rows.linear, self.design.family.terms
                    total += [
                        rows.total(terms(rows.y, rows.eta + x * step).deviance) for x in self.shares
                    ]
        return total

    def merge(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        return sum(parts, np.zeros(len(self.shares)))
