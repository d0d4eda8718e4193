"""Sandwich covariances from the sums that a state keeps, with no pass over the rows."""

import numpy as np

from streamreg.design.robust import cluster_factors, term_columns
from streamreg.estimation.covariance import Covariance, Method
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.support import Support
from streamreg.passes.blas import single_threaded
from streamreg.postfit.covariances.by_cluster import ByCluster, require_room
from streamreg.postfit.covariances.clusters import Clusters
from streamreg.postfit.covariances.jackknife import jackknife
from streamreg.postfit.covariances.kept_clusters import KeptClusters
from streamreg.postfit.covariances.kept_rows import KeptRows
from streamreg.postfit.covariances.robust import assembled
from streamreg.postfit.covariances.scores import Reread
from streamreg.statistics.fourth import FourthMoments
from streamreg.statistics.moments import Moments
from streamreg.statistics.robust import RobustSums


def kept_covariance(estimate: Estimate, method: Method, sums: RobustSums) -> Covariance | None:
    """The covariance that `robust_covariance` would find, if the sums determine it."""
    estimates = estimate, *estimate.auxiliary
    with single_threaded():  # The bits must not depend on the machine's cores.
        if isinstance(sums, FourthMoments) and _has_rows(estimate, method):
            rows = [KeptRows.of(each, sums) for each in estimates]
            covariances = [each.covariance(method) for each in rows]
            return assembled(estimate, covariances, lambda at: (rows[at].support(method),))
        if not (isinstance(sums, Moments) and _has_clusters(estimate, method)):
            return None
        if method.cov_type == "CRV3":
            return estimate.vetted(jackknife(estimate, method, _by_cluster(estimate, method, sums)))
        kept = [KeptClusters.of(each, sums) for each in estimates]
        totals = [each.sums(method) for each in kept]

        def support(at: int) -> tuple[Support, ...]:
            reread: Reread = kept[at].principal_rows
            return tuple(totals[at].support(estimates[at], reread))

        covariances = [total.covariance(e) for total, e in zip(totals, estimates, strict=True)]
        return assembled(estimate, covariances, support)


def kept_by_cluster(
    estimate: Estimate, method: Method, sums: RobustSums | None
) -> ByCluster | None:
    """What `by_cluster` would find, if the sums determine it."""
    if not (isinstance(sums, Moments) and _has_clusters(estimate, method)):
        return None
    with single_threaded():
        return _by_cluster(estimate, method, sums)


def _has_clusters(estimate: Estimate, method: Method) -> bool:
    design = estimate.coding.design
    return bool(method.cluster) and set(method.columns(design)) <= cluster_factors(design).keys()


def _has_rows(estimate: Estimate, method: Method) -> bool:
    """Leverage is not known for a sub-model that makes a term of a response."""
    coding, terms = estimate.coding, term_columns(estimate.coding.design)
    used = coding.having("regressor", "endogenous", "instrument")
    return method.keeps == "fourth moments" and all(coding.columns[c].numeric < terms for c in used)


def _by_cluster(estimate: Estimate, method: Method, moments: Moments) -> ByCluster:
    kept = KeptClusters.of(estimate, moments)
    sums = kept.sums(method)
    (summed,), (way,) = sums.by_way, sums.ways
    require_room(estimate, summed.count)
    clusters = Clusters.of(sorted(way), summed.labels, np.arange(summed.count))
    scores = np.empty((summed.count, len(estimate.root)))
    scores[clusters.among(summed.labels)] = summed.sums[:, :-1] @ estimate.whitener.T
    return ByCluster(estimate.coding.design, clusters, kept.products(clusters), scores)
