"""All that a model keeps of its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import fsum, sqrt
from typing import NamedTuple

from streamreg.statistics import moments, robust
from streamreg.statistics.moments import Layout, Moments
from streamreg.statistics.robust import RobustSums


class Errors(NamedTuple):
    """What the rounding of stored values does to a column that is computed from them."""

    #: The weight of the rows in which it was measured, and the weighted sum of its squares there.
    weight: float
    squares: float


@dataclass(frozen=True, eq=False)
class State:
    """Sufficient statistics. ``State()`` is that of no rows, and changes nothing in a merge."""

    moments: Moments | None = None
    #: The rows in the fit, each counted as often as its frequency says.
    nobs: int = 0
    #: The sum of their weights' logarithms, for the likelihood.
    log_weights: float = 0.0
    #: The rows left out for a missing value, in all and by column.
    incomplete: int = 0
    missing: Mapping[str, int] = field(default_factory=dict)
    #: For each column with fractions, the relative rounding of the types it came in, as a root
    #: mean square over the rows.
    rounding: Mapping[str, float] = field(default_factory=dict)
    #: By name, for the numeric columns whose rounding does not follow from that.
    errors: Mapping[str, Errors] = field(default_factory=dict)
    #: What gives robust errors without the rows, if that has been kept of them all.
    robust: RobustSums | None = None

    @property
    def nbytes(self) -> int:
        return sum(sums.nbytes for sums in (self.moments, self.robust) if sums)

    @property
    def lacks_robust(self) -> bool:
        return self.nobs > 0 and self.robust is None


def merge(states: Sequence[State], layout: Layout) -> State:
    """The state of all the states' rows. Merging many at once is faster than two at a time."""
    parts = [state.moments for state in states if state.moments]
    if len(states) == 1 and parts and parts[0].layout == layout:
        return states[0]
    missing: dict[str, int] = {}
    for state in states:
        for name, count in state.missing.items():
            missing[name] = missing.get(name, 0) + count
    return State(
        moments.merge(parts, layout) if parts else None,
        sum(state.nobs for state in states),
        fsum(state.log_weights for state in states),
        sum(state.incomplete for state in states),
        missing,
        _merge_rounding(states),
        _merge_errors(states),
        robust=robust.merge([state.robust for state in states if state.nobs]),
    )


def _merge_rounding(states: Sequence[State]) -> dict[str, float]:
    counted = [state for state in states if state.nobs]
    if all(state.rounding == counted[0].rounding for state in counted):
        return dict(sorted(counted[0].rounding.items())) if counted else {}
    rows = sum(state.nobs for state in counted)
    return {
        name: sqrt(fsum(s.nobs * s.rounding.get(name, 0.0) ** 2 for s in counted) / rows)
        for name in sorted({name for state in counted for name in state.rounding})
    }


def _merge_errors(states: Sequence[State]) -> dict[str, Errors]:
    if not (names := sorted({name for state in states for name in state.errors})):
        return {}
    parts = {name: [s.errors[name] for s in states if name in s.errors] for name in names}
    return {name: Errors(*map(fsum, zip(*found, strict=True))) for name, found in parts.items()}
