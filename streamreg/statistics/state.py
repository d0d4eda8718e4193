"""All that a model keeps of its rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import fsum

from streamreg.statistics import moments
from streamreg.statistics.moments import Layout, Moments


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
    #: For each column with fractions, the relative rounding of the coarsest type it came in.
    rounding: Mapping[str, float] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        return self.moments.nbytes if self.moments else 0


def merge(states: Sequence[State], layout: Layout) -> State:
    """The state of all the states' rows. Merging many at once is faster than two at a time."""
    parts = [state.moments for state in states if state.moments]
    missing: Counter[str] = Counter()
    for state in states:
        missing.update(state.missing)
    roundings = {entry for state in states for entry in state.rounding.items()}
    return State(
        moments.merge(parts, layout) if parts else None,
        sum(state.nobs for state in states),
        fsum(state.log_weights for state in states),
        sum(state.incomplete for state in states),
        dict(missing),
        dict(sorted(roundings)),  # The coarsest of each column's comes last.
    )
