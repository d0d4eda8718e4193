"""The wild cluster bootstrap with the null imposed (Cameron, Gelbach and Miller, 2008).

A draw multiplies each cluster's restricted residuals by one weight. Its estimate and its clusters'
scores are linear in those weights and in the null value (Roodman, Nielsen, MacKinnon and Webb,
2019). So five numbers for each draw give its t under any null, and no row is read again.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Self

import numpy as np

from streamreg.errors import StreamregError, suggestion
from streamreg.postfit.covariances.by_cluster import ByCluster

#: The equally likely weights of each distribution. Webb's has more, for very few clusters.
DISTRIBUTIONS = {
    "rademacher": np.array([-1.0, 1.0]),
    "webb": np.sqrt([1.5, 1, 0.5, 0.5, 1, 1.5]) * [-1, -1, -1, 1, 1, 1],
}
MOST_REPS = 1_000_000
#: About how many weights are drawn at a time.
_CHUNK_VALUES = 1 << 19
#: Equal weights give the sample's own t, which rounding must not make smaller.
_TIE = 1e-9
#: Where the limits of an interval are sought, in standard errors from the estimate.
_REACH = np.append(0, np.geomspace(0.05, 1000, 150))


@dataclass(frozen=True)
class Draws:
    reps: int
    seed: int
    distribution: str

    def __post_init__(self) -> None:
        if not (isinstance(self.reps, Integral) and 1 <= self.reps <= MOST_REPS):
            raise StreamregError(f"reps is a whole number from 1 to {MOST_REPS:,}, such as 9999.")
        if not (isinstance(self.seed, Integral) and self.seed >= 0):
            raise StreamregError(f"seed is a whole number that is not negative, not {self.seed!r}.")
        if (name := str(self.distribution)) not in DISTRIBUTIONS:
            hint = suggestion(name, DISTRIBUTIONS)
            raise StreamregError(f"There is no distribution {name!r}. {hint}")

    def is_exhaustive(self, clusters: int) -> bool:
        """Whether there are so few possible draws that each is made once."""
        return len(DISTRIBUTIONS[self.distribution]) ** clusters <= self.reps

    def weights(self, clusters: int) -> Iterator[np.ndarray]:
        """In (draws, clusters) chunks."""
        values = DISTRIBUTIONS[self.distribution]
        if self.is_exhaustive(clusters):
            yield values[np.indices([len(values)] * clusters, np.int8).reshape(clusters, -1).T]
            return
        rng, step = np.random.default_rng(self.seed), max(_CHUNK_VALUES // clusters, 1)
        for start in range(0, self.reps, step):
            yield rng.choice(values, (min(step, self.reps - start), clusters))


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """A gap is the estimate less the null value, in the units of the combination that is tested."""

    #: Its standard error, without the small-sample factor, which all draws share.
    error: float
    #: For each draw, its estimate and its variance, as polynomials in the gap over `error`.
    estimates: np.ndarray
    variances: np.ndarray
    is_exhaustive: bool

    @classmethod
    def of(cls, sums: ByCluster, direction: np.ndarray, draws: Draws) -> Self:
        """`direction` is ``estimate.root @ restriction``."""
        count, size = sums.scores.shape
        length = np.linalg.norm(direction)
        unit = np.pad(direction / length, (0, size - len(direction)))
        spread, pulls = np.linalg.norm(sums.scores @ unit), sums.products @ unit
        # Under the null, the scores are the first of these plus the gap in errors times the second.
        parts = sums.scores / (spread or 1.0), pulls
        estimates, variances = [], []
        for weights in draws.weights(count):
            estimates.append([weights @ (part @ unit) for part in parts])
            a, b = (weights * (part @ unit) - weights @ part @ pulls.T for part in parts)
            variances.append([(a * a).sum(axis=1), 2 * (a * b).sum(axis=1), (b * b).sum(axis=1)])
        arrays = np.hstack(estimates), np.hstack(variances)
        return cls(float(length * spread), *arrays, draws.is_exhaustive(count))

    @property
    def reps(self) -> int:
        return self.estimates.shape[1]

    def pvalue(self, gap: float) -> float:
        """The share of draws whose t is as far from zero as the sample's, which counts as one."""
        t = gap / self.error
        squares, variances = ([1, t] @ self.estimates) ** 2, [1, t, t * t] @ self.variances
        extreme = np.count_nonzero(squares >= (1 - _TIE) * t * t * variances)
        sample = not self.is_exhaustive
        return float((extreme + sample) / (self.reps + sample))

    def farthest(self, alpha: float, sign: int) -> float:
        """The farthest gap of some sign that the test does not reject. It may be infinite."""
        gaps = sign * self.error * _REACH
        last = max(at for at, gap in enumerate(gaps) if self.pvalue(gap) > alpha or not at)
        if last == len(gaps) - 1:
            return sign * np.inf
        inside, outside = gaps[last : last + 2]
        while abs(outside - inside) > _TIE * self.error:
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if self.pvalue(middle) > alpha else (inside, middle)
        return float(inside)
