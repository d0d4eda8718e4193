"""The sums from which robust errors follow at any coefficients, so that no row is read again."""

from collections.abc import Sequence

from streamreg.statistics import fourth, moments, weighting
from streamreg.statistics.fourth import FourthMoments
from streamreg.statistics.moments import Moments

#: Cross products in which the columns of clusters are further factors, or fourth moments.
RobustSums = Moments | FourthMoments

#: The most sums that are kept. Beyond that, reading the rows again costs less than keeping them.
MOST_SUMS = 1 << 23


def count(sums: RobustSums) -> int:
    if isinstance(sums, FourthMoments):
        return sums.sums.size
    return sum(len(table) * sums.layout.pairs[key].shape[1] for key, table in sums.tables.items())


def merge(parts: Sequence[RobustSums | None]) -> RobustSums | None:
    """The sums of all the parts' rows, unless some part lacks them or they grow too many."""
    products = [part for part in parts if isinstance(part, Moments)]
    powers = [part for part in parts if isinstance(part, FourthMoments)]
    if not parts or len(parts) not in (len(products), len(powers)):
        return None
    if len(parts) == 1:
        return parts[0]
    total = moments.merge(products, products[0].layout) if products else fourth.merge(powers)
    return total if count(total) <= MOST_SUMS else None


def weighted(
    sums: RobustSums | None, factor: int, weights_of: weighting.WeightsOf
) -> RobustSums | None:
    """The sums if each row's weight were multiplied by that of its label in one factor."""
    if isinstance(sums, Moments):
        return weighting.weighted(sums, factor, weights_of)
    return sums.weighted(factor, weights_of) if sums else None
