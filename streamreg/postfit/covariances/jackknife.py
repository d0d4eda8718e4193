"""CRV3, the cluster jackknife (MacKinnon, Nielsen and Webb, 2023).

In an orthonormal basis, leaving out a cluster with cross products P and scores s moves the
coefficients by −(I − P)⁻¹ s.
"""

import numpy as np

from streamreg.errors import StreamregError
from streamreg.estimation.covariance import Covariance, Method
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.support import HIGH_LEVERAGE, Support
from streamreg.postfit.covariances.by_cluster import ByCluster

#: The other clusters say nothing of a direction in which they have less leverage than this.
_NO_LEVERAGE = 1e-9


def jackknife(estimate: Estimate, method: Method, sums: ByCluster) -> Covariance:
    count, rank = len(sums.scores), len(estimate.root)
    leverage, axes = np.linalg.eigh(sums.products)
    # A cluster may take some effects with it, which is no matter. It may not take a coefficient.
    is_lost = leverage > 1 - _NO_LEVERAGE
    for cluster in np.flatnonzero(is_lost.any(axis=1)).tolist():
        _require_estimable(estimate, sums, cluster, axes[cluster, :rank][:, is_lost[cluster]])
    along = np.einsum("gij,gi->gj", axes, sums.scores) / np.where(is_lost, np.inf, 1 - leverage)
    moves = np.einsum("gij,gj->gi", axes[:, :rank], along)
    correction = (count - 1) / count
    return Covariance(
        method,
        correction * moves.T @ moves,
        count - 1,
        (count,),
        correction=correction,
        support=(_support(sums.products[:, :rank, :rank], correction),),
    )


def _require_estimable(estimate: Estimate, sums: ByCluster, cluster: int, lost: np.ndarray) -> None:
    """Refuse a cluster whose `lost` directions have a part in some coefficient."""
    root = estimate.root[:, estimate.estimable]
    parts = np.square(lost.T @ root).sum(axis=0) / np.square(root).sum(axis=0)
    if parts.max(initial=0) > _NO_LEVERAGE:
        name = estimate.coding.names(estimate.columns[estimate.estimable])[parts.argmax()]
        raise StreamregError(
            f"CRV3 is undefined, as {name!r} is not estimable without the cluster "
            f"{sums.clusters.name(cluster, sums.design)}. If it is a cluster's own effect, absorb "
            "it, as in 'y ~ x | state'. Otherwise drop cov_type, for the usual clustered errors."
        )


def _support(products: np.ndarray, correction: float) -> Support:
    """The jackknife makes up for the variance that a cluster's leverage hides, and more."""
    leverage, axes = np.linalg.eigh(products)
    units, which = np.nonzero(leverage > HIGH_LEVERAGE)
    high = leverage[units, which]
    vectors = axes[units, :, which] * np.sqrt(high)[:, None]
    return Support(vectors, units, correction / (1 - high), 1.0, len(products)).trimmed()
