"""Sandwich covariances, each from one more pass over the rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import fsum

import numpy as np

from streamreg.design.checks import check_time
from streamreg.design.design import Design
from streamreg.errors import StreamregError
from streamreg.estimation.covariance import Covariance, Method
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.support import Support
from streamreg.passes import Runner
from streamreg.passes.blas import single_threaded
from streamreg.postfit.covariances.absorbed import allowing_for_effects
from streamreg.postfit.covariances.by_cluster import ByCluster
from streamreg.postfit.covariances.clustered import ClusterSums
from streamreg.postfit.covariances.heteroskedastic import RowSums
from streamreg.postfit.covariances.jackknife import jackknife
from streamreg.postfit.covariances.leverage import principal_rows
from streamreg.postfit.covariances.scores import Scores, ScoreSums
from streamreg.postfit.quadratic import QuadraticForm
from streamreg.postfit.rereading import matrix_of, require_same_rows
from streamreg.sources.base import Batch, Request

_EmptySums = Callable[[Estimate, Method], ScoreSums]


def robust_covariance(estimate: Estimate, method: Method, runner: Runner) -> Covariance:
    """The covariance of an estimate and of its auxiliary regressions."""
    if method.cov_type == "CRV3":
        return estimate.vetted(jackknife(estimate, method, by_cluster(estimate, method, runner)))
    design, sums = _sum_scores(estimate, method, runner)
    estimates = estimate, *estimate.auxiliary
    found = [total.covariance(e) for e, total in zip(estimates, sums, strict=True)]
    return assembled(estimate, found, lambda at: _support(estimates[at], sums[at], runner, design))


def assembled(
    estimate: Estimate, found: Sequence[Covariance], support: Callable[[int], tuple[Support, ...]]
) -> Covariance:
    """One covariance from those of an estimate and its auxiliary regressions, in that order."""
    pairs = zip((estimate, *estimate.auxiliary), found, strict=True)
    main, *auxiliary = (each.vetted(covariance) for each, covariance in pairs)
    if auxiliary:  # They have the same columns, and so the same support.
        shared = support(1)
        auxiliary = [replace(covariance, support=shared) for covariance in auxiliary]
    return replace(main, support=support(0), auxiliary=tuple(auxiliary))


def _support(
    estimate: Estimate, sums: ScoreSums, runner: Runner, design: Design
) -> tuple[Support, ...]:
    with single_threaded():  # Its matrices are many and small.
        ways = sums.support(estimate, partial(principal_rows, runner, design, estimate))
    if isinstance(sums, RowSums):
        return (allowing_for_effects(ways[0], estimate, runner, design),)
    if isinstance(sums, ClusterSums) and len(ways) == 1:
        cluster = sums.ways[0], sums.nested(estimate)
        return (allowing_for_effects(ways[0], estimate, runner, design, *cluster),)
    return tuple(ways)


def by_cluster(estimate: Estimate, method: Method, runner: Runner) -> ByCluster:
    """The sums of every cluster. A first pass finds the clusters, and which effects they hold."""
    design, (sums,) = _sum_scores(estimate, method, runner)
    assert isinstance(sums, ClusterSums)
    return ByCluster.of(runner, design, estimate, sums)


def _sum_scores(
    estimate: Estimate, method: Method, runner: Runner
) -> tuple[Design, list[ScoreSums]]:
    """The design that reads the method's columns too, and the sums of each regression."""
    fitted, estimates = estimate.coding.design, (estimate, *estimate.auxiliary)
    design = fitted.also_reading(method.columns(fitted), runner.source)
    check_time(method.time, design.kinds)
    empty_sums = _kind_of_sums(design, method, runner, estimate)
    found = runner.run(_SumScores(design, method, estimates, empty_sums))
    if found.nobs < estimate.nobs and (lacking := found.lacking - set(fitted.required)):
        raise StreamregError(
            f"Some rows of the fit have no {min(lacking)!r}. Fit again with "
            "this covariance given, which leaves them out."
        )
    require_same_rows(estimate, found.nobs, found.ssr)
    return design, found.sums


def _kind_of_sums(design: Design, method: Method, runner: Runner, estimate: Estimate) -> _EmptySums:
    if method.cluster:
        return ClusterSums.empty
    if not method.time:
        return RowSums.empty
    # These import scipy.sparse, which is slow.
    from streamreg.postfit.covariances.autocorrelated import WindowSums
    from streamreg.postfit.covariances.periods import PeriodSums
    from streamreg.postfit.covariances.within_units import Census, UnitSums

    if method.unit:
        return partial(UnitSums.empty, Census.take(runner, design, method, estimate))
    return WindowSums.empty if method.is_one_series else PeriodSums.empty


@dataclass(frozen=True)
class _Found:
    #: Those of each estimate.
    sums: list[ScoreSums]
    nobs: int
    ssr: float
    #: The columns that some row lacked.
    lacking: frozenset[str]


@dataclass(frozen=True)
class _SumScores:
    """The job that sums the scores of some estimates, which share a matrix."""

    design: Design
    method: Method
    estimates: Sequence[Estimate]
    empty_sums: _EmptySums

    @property
    def request(self) -> Request:
        if self.method.time:
            return replace(self.design.request, mix_files=not self.method.is_one_series)
        is_sparse = self.estimates[0].effects.placement.is_sparse
        return self.design.request if is_sparse else self.design.long_request

    @property
    def bulky(self) -> bool:
        return bool(self.method.cluster or (self.method.time and not self.method.is_one_series))

    @cached_property
    def _hats(self) -> list[QuadraticForm | None]:
        """What gives the leverage in each estimate. The first auxiliary one stands for them all."""
        return [
            QuadraticForm(e.whitener) if at < 2 else None for at, e in enumerate(self.estimates)
        ]

    def scan(self, batches: Iterable[Batch]) -> _Found:
        main, sums = self.estimates[0], [self.empty_sums(e, self.method) for e in self.estimates]
        nobs, squares, lacking = 0, [], set[str]()
        for batch in batches:
            rows = main.rows(self.design, batch, expect_nan=main.incomplete > 0)
            lacking.update(rows.missing)
            if not rows.kept.size:
                continue
            matrix = matrix_of(main, rows)
            with np.errstate(all="ignore"):  # Rows that are left out hold anything.
                for estimate, hat, total in zip(self.estimates, self._hats, sums, strict=True):
                    if hat:
                        residuals, forms = hat.beside(estimate.residual, matrix)
                    else:
                        residuals, forms = matrix @ estimate.residual, np.zeros(matrix.length)
                    factors = residuals if rows.weights is None else residuals * rows.weights
                    total.add(scores := Scores(estimate, forms, rows, matrix, factors))
                    if estimate is main:
                        squares.append(rows.kept.take(scores.totals * residuals).sum())
            nobs += rows.count
        return _Found(sums, nobs, fsum(squares), frozenset(lacking))

    def merge(self, parts: Sequence[_Found]) -> _Found:
        return _Found(
            [sums[0].merged(sums) for sums in zip(*(part.sums for part in parts), strict=True)],
            sum(part.nobs for part in parts),
            fsum(part.ssr for part in parts),
            frozenset[str]().union(*(part.lacking for part in parts)),
        )
