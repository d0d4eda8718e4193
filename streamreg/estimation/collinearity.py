"""How the columns of a fit depend on one another. All of it follows from the state."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from streamreg.design.terms import term_name
from streamreg.estimation.elimination import Elimination, eliminate
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.gram import Gram


@dataclass(frozen=True)
class Collinearity:
    #: The variance inflation factor of each estimable coefficient, bar those of the constant.
    vif: dict[str, float]
    #: That of each term: its generalised VIF (Fox and Monette, 1992) to the power of 1 / columns.
    #: Unlike the VIFs of a category's levels, it does not depend on the reference level.
    term_vif: dict[str, float]
    #: Of the design as it is, and with its columns centred and brought to one length.
    condition_number: float
    scaled_condition_number: float
    #: For each coefficient that is not estimable, the terms whose columns add up to it.
    explained_by: dict[str, list[str]]


def collinearity(estimate: Estimate, gram: Gram) -> Collinearity:
    kept = ~np.isnan(estimate.params)
    terms = estimate.terms
    explained_by = {
        name: [term_name(term) for term, mask in terms.items() if (weights[mask] != 0).any()]
        for name, weights in zip(
            estimate.not_estimable, dependencies(estimate, elimination(estimate, gram)), strict=True
        )
    }
    if not kept.any():
        return Collinearity({}, {}, np.nan, np.nan, explained_by)

    # Row j holds column j of the design in the orthonormal basis of the root.
    root = estimate.root
    columns = np.zeros(root.T.shape)
    columns[kept] = solve_triangular(root[:, kept], np.eye(len(root)), lower=True)
    condition_number = float(np.linalg.norm(root, 2) * np.linalg.norm(columns, 2))
    varying = kept.copy()
    if estimate.constant is not None:
        shares = np.abs(estimate.constant) * np.linalg.norm(columns, axis=1)
        varying &= shares < 1e-6 * shares.max()
        constant = estimate.constant[~varying] @ columns[~varying]
        columns -= np.outer(columns @ constant, constant) / (constant @ constant)
    lengths = np.linalg.norm(columns, axis=1)
    vif = (lengths * np.linalg.norm(root, axis=0)) ** 2
    term_vif = {
        term_name(term): float((_mean_length(columns[mask].T) * _mean_length(root[:, mask])) ** 2)
        for term, whole in terms.items()
        if (mask := whole & varying).any()
    }
    scaled = columns[varying] / lengths[varying, None]
    return Collinearity(
        dict(
            zip(
                estimate.coding.names(estimate.columns[varying]), vif[varying].tolist(), strict=True
            )
        ),
        term_vif,
        condition_number,
        float(np.linalg.cond(scaled)) if varying.any() else np.nan,
        explained_by,
    )


def _mean_length(vectors: np.ndarray) -> float:
    """The side of a cube with the volume that some columns enclose."""
    return float(np.exp(np.log(np.abs(np.diagonal(np.linalg.qr(vectors, "r")))).mean()))


def elimination(estimate: Estimate, gram: Gram) -> Elimination:
    """The solve behind an estimate without instruments: its columns, then its response."""
    order, count = np.append(estimate.columns, estimate.response), len(estimate.columns)
    return eliminate(estimate.effects.within(gram).take(order), count)


def dependencies(estimate: Estimate, solved: Elimination) -> np.ndarray:
    """For each column that is not estimable, the weights of the others that add up to it.

    A weight is zero if the sum is as good without it, for then it only fits the rounding.
    """
    kept = ~np.isnan(estimate.params)
    lost = np.flatnonzero(~kept)
    weights = -solved.unshifted[0][lost, : len(kept)] * kept
    rounding = np.abs(solved.remainders[0, 0, lost]) + 1e-18 * solved.gram.squares[0, lost]
    variances = np.cumsum(np.pad(estimate.root**2, [(1, 0), (0, 0)]), axis=0)[np.cumsum(kept)[lost]]
    return np.where(weights**2 > 4 * rounding[:, None] * variances, weights, 0.0)
