"""Sandwich covariances, each from one more pass over the rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import fsum

import numpy as np

from streamreg.design.design import Design
from streamreg.design.rows import select_rows
from streamreg.errors import StreamregError
from streamreg.estimation.covariance import Covariance, Method
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.least_squares import LeastSquares
from streamreg.passes import Runner
from streamreg.postfit.covariances.clustered import ClusterSums
from streamreg.postfit.covariances.heteroskedastic import RowSums, row_support
from streamreg.postfit.covariances.leverage import ClusterProducts, heavy_rows
from streamreg.postfit.covariances.scores import Scores, ScoreSums
from streamreg.postfit.quadratic import QuadraticForm
from streamreg.postfit.rereading import matrix_of, require_same_rows
from streamreg.sources.base import Batch, Request


def robust_covariance(estimate: LeastSquares, method: Method, runner: Runner) -> Covariance:
    """The covariance of an estimate and of its auxiliary regressions."""
    fitted, estimates = estimate.coding.design, (estimate, *estimate.auxiliary)
    design = fitted.also_reading(method.cluster, method.time, runner.source)
    if method.time and design.kinds[method.time].sort == "text":
        raise StreamregError(f"{method.time!r} is text. Store it as dates, timestamps or numbers.")
    found = runner.run(_SumScores(design, method, estimates))
    if found.nobs < estimate.nobs and (lacking := found.lacking - set(fitted.required)):
        raise StreamregError(
            f"Some rows of the fit have no {min(lacking)!r}. Fit again with "
            f"{'cluster' if method.cluster else 'time'} given, which leaves them out."
        )
    require_same_rows(estimate, found.nobs, found.ssr)
    main, *auxiliary = (
        e.vetted(sums.covariance(e)) for e, sums in zip(estimates, found.sums, strict=True)
    )
    if isinstance(sums := found.sums[0], ClusterSums):
        job = ClusterProducts(design, estimate, sums.heavy_clusters(estimate.effects.placement))
        products = runner.run(job) if any(len(way.known) for way in job.heavy.values()) else {}
        # The effects' leverage is not counted, and so neither is their part of the correction.
        correction = (estimate.nobs - 1) / (estimate.nobs - len(estimate.root)) * (1 + 1 / main.df)
        support = [job.support(products, *way, correction) for way in enumerate(main.clusters)]
    else:
        support = [row_support(estimate, method, found.heavy)]
    return replace(main, support=tuple(support), auxiliary=tuple(auxiliary))


def _empty_sums(estimate: Estimate, method: Method) -> ScoreSums:
    if method.cluster:
        return ClusterSums.empty(estimate, method)
    if method.time:
        # This imports scipy.sparse, which is slow.
        from streamreg.postfit.covariances.autocorrelated import WindowSums

        return WindowSums.empty(estimate, method)
    return RowSums.empty(estimate, method)


@dataclass(frozen=True)
class _Found:
    #: Those of each estimate.
    sums: list[ScoreSums]
    #: The rows of high leverage, unless errors are clustered.
    heavy: np.ndarray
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

    @property
    def request(self) -> Request:
        if self.method.time:
            return replace(self.design.request, mix_files=False)
        is_sparse = self.estimates[0].effects.placement.is_sparse
        return self.design.request if is_sparse else self.design.long_request

    @property
    def bulky(self) -> bool:
        return bool(self.method.cluster)

    @cached_property
    def _hat(self) -> QuadraticForm:
        return QuadraticForm(self.estimates[0].whitener)

    def scan(self, batches: Iterable[Batch]) -> _Found:
        main, sums = self.estimates[0], [_empty_sums(e, self.method) for e in self.estimates]
        nobs, squares, lacking, heavy = 0, [], set[str](), [np.empty((0, len(main.root)))]
        for batch in batches:
            rows = select_rows(self.design, batch, expect_nan=main.incomplete > 0)
            lacking.update(rows.missing)
            if not rows.kept.size:
                continue
            matrix = matrix_of(main, rows)
            with np.errstate(all="ignore"):  # Rows that are left out hold anything.
                for estimate, total in zip(self.estimates, sums, strict=True):
                    residuals = matrix @ estimate.residual
                    factors = residuals if rows.weights is None else residuals * rows.weights
                    hat = self._hat if estimate is main else None
                    total.add(scores := Scores(estimate, hat, rows, matrix, factors))
                    if estimate is main:
                        squares.append(rows.kept.take(scores.totals * residuals).sum())
                        heavy += [] if self.method.cluster else [heavy_rows(scores)]
            nobs += rows.count
        return _Found(sums, np.vstack(heavy), nobs, fsum(squares), frozenset(lacking))

    def merge(self, parts: Sequence[_Found]) -> _Found:
        return _Found(
            [sums[0].merged(sums) for sums in zip(*(part.sums for part in parts), strict=True)],
            np.vstack([part.heavy for part in parts]),
            sum(part.nobs for part in parts),
            fsum(part.ssr for part in parts),
            frozenset[str]().union(*(part.lacking for part in parts)),
        )
