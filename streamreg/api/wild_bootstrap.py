"""The wild cluster bootstrap of one restriction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streamreg.design.compatibility import Feature, Features, require_compatible
from streamreg.errors import Caveat, StreamregError, warn
from streamreg.estimation.covariance import Covariance
from streamreg.estimation.doubts import Doubt, caveat
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.inference import require_level
from streamreg.estimation.restrictions import parse_restrictions
from streamreg.postfit.covariances.by_cluster import ByCluster
from streamreg.postfit.wild_bootstrap import Bootstrap, Draws
from streamreg.presentation.shown import Shown
from streamreg.presentation.summary import Summary, number, probability

#: With fewer clusters, two weights give too few distinct draws for fine p-values.
_FEW_FOR_RADEMACHER = 10


def require_bootstrap(features: Features, cluster: Sequence[str]) -> None:
    require_compatible(features, Feature.WILD_BOOTSTRAP)
    if len(cluster) != 1:
        raise StreamregError(
            "The wild bootstrap needs errors that are clustered in one way. Name that with cluster."
        )


@dataclass(frozen=True, eq=False, repr=False)
class WildBootstrap(Shown):
    """A test and interval for few clusters. Both are NaN where those support no test."""

    restriction: str
    #: The estimate of its left side, and the right side.
    effect: float
    _target: float
    _draws: Draws
    _covariance: Covariance
    #: What stands against the usual test, and the draws unless that rules out any test.
    _doubt: Doubt
    _bootstrap: Bootstrap | None

    @classmethod
    def of(
        cls,
        hypothesis: str | Sequence[str],
        draws: Draws,
        estimate: Estimate,
        covariance: Covariance,
        by_cluster: Callable[[], ByCluster],
    ) -> Self:
        require_bootstrap(estimate.features, covariance.method.cluster)
        restrictions = parse_restrictions(hypothesis, estimate)
        if (count := len(restrictions.targets)) > 1:
            raise StreamregError(
                f"The wild bootstrap tests one restriction at a time, not {count}."
            )
        doubt = Doubt(restrictions.t_tests(estimate, covariance).doubts.item())
        direction = estimate.root @ restrictions.weights[0]
        result = cls(
            restrictions.labels[0],
            restrictions.values(estimate).item(),
            restrictions.targets.item(),
            draws,
            covariance,
            doubt,
            None if doubt >= Doubt.TOO_FEW else Bootstrap.of(by_cluster(), direction, draws),
        )
        warn(result._notes)
        return result

    @property
    def pvalue(self) -> float:
        found = self._bootstrap
        return found.pvalue(self.effect - self._target) if found else np.nan

    @property
    def reps(self) -> int:
        """The number of draws, which is less than was asked for if no more are possible."""
        return self._bootstrap.reps if self._bootstrap else 0

    def conf_int(self, alpha: float = 0.05) -> np.ndarray:
        """The least and greatest value of the left side that the test does not reject."""
        require_level(alpha)
        if not (found := self._bootstrap):
            return np.full(2, np.nan)
        return self.effect - np.array([found.farthest(alpha, sign) for sign in (1, -1)])

    def summary(self, alpha: float = 0.05) -> Summary:
        head = ["", "estimate", "p", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
        row = [number(self.effect), probability(self.pvalue), *map(number, self.conf_int(alpha))]
        table = [head, [self.restriction, *row]]
        return Summary("Wild cluster bootstrap, with the null imposed", (), table, self._notes)

    def to_dict(self) -> dict[str, Any]:
        names = "restriction", "effect", "pvalue", "reps"
        return {name: getattr(self, name) for name in names} | {
            "conf_int": self.conf_int().tolist(),
            "seed": int(self._draws.seed),
            "distribution": self._draws.distribution,
            "notes": self.notes,
        }

    @property
    def _notes(self) -> list[str]:
        method, (count,) = self._covariance.method, self._covariance.clusters
        if not (found := self._bootstrap):
            return [caveat(self._doubt, repr(self.restriction), method.units)]
        name = self._draws.distribution.capitalize()
        made = (
            f"All {found.reps:,} possible draws of {name} weights"
            if found.is_exhaustive
            else f"{found.reps:,} draws of {name} weights from seed {self._draws.seed}"
        )
        notes = [f"{made}, for {count:,} clusters by {method.cluster[0]}."]
        if self._doubt == Doubt.CORRECTED:
            notes.append(
                Caveat(
                    f"So few clusters decide {self.restriction!r} that the bootstrap is unreliable "
                    "too. With two or three treated clusters it seldom rejects."
                )
            )
        if self._draws.distribution == "rademacher" and count < _FEW_FOR_RADEMACHER:
            notes.append(
                Caveat(
                    f"With {count} clusters these weights give no p-value below "
                    f"{2 ** (1 - count):.2g}. The distribution 'webb' has finer steps."
                )
            )
        return notes
