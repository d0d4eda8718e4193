"""What can be wrong with a test, and the caveat that says so."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from streamreg.errors import Caveat, listed


class Doubt(IntEnum):
    """In ascending order of gravity."""

    NONE = 0
    UNRELIABLE = 1
    CORRECTED = 2
    # From here on there is no test.
    TOO_FEW = 3
    CANCELLED = 4
    VANISHED = 5
    OUTDATED = 6
    EXACT = 7


_WORDING = {
    Doubt.UNRELIABLE: (
        "Few {units} decide {what}, so its test is unreliable: on pure noise, a test at 5% would "
        "reject more than 10% of the time."
    ),
    Doubt.CORRECTED: (
        "So few {units} decide {what} that the usual test is unreliable. Its p-value and interval "
        "are corrected for the effective number of {units}, and the standard error is not."
    ),
    Doubt.TOO_FEW: (
        "The {units} cannot support a test of {what}: one or two of them decide it, and robust "
        "errors miss most of its variance. There is no p-value or interval."
    ),
    Doubt.CANCELLED: (
        "There is no test of {what}: the parts of its multiway variance nearly cancel, as they "
        "can with few clusters. Cluster in one way, by the column with fewer clusters."
    ),
    Doubt.VANISHED: (
        "There is no test of {what}: its variance is zero, negative or only rounding. The {units} "
        "cannot support one, as when there are fewer {units} than it needs."
    ),
    Doubt.OUTDATED: (
        "There is no test of {what}: its variance was kept by an earlier release, which found it "
        "in another way. Make the model's files available to compute it again."
    ),
    Doubt.EXACT: (
        "The fit is exact: its residuals are only the rounding of the stored values. So there "
        "are no tests or intervals."
    ),
}


def caveats(names: Sequence[str], doubts: np.ndarray, units: str) -> list[str]:
    """A caveat for each doubt about some tests. `units` is "rows" or "clusters"."""
    return [
        caveat(doubt, listed(names[at] for at in np.flatnonzero(doubts == doubt).tolist()), units)
        for doubt in reversed(_WORDING)
        if (doubts == doubt).any()
    ]


def caveat(doubt: Doubt, what: str, units: str) -> str:
    return Caveat(_WORDING[doubt].format(what=what, units=units))


#: What helps where the usual clustered test is unreliable, though not where it is worse than that.
FOR_FEW_CLUSTERS = (
    "With few clusters, cov_type 'CRV3' and the wild bootstrap hold their level better."
)
