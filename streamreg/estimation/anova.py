"""Analysis of variance by term.

A term's sum of squares is the response's length within some directions: those that the term adds
to the terms it is adjusted for. In the orthonormal basis of the fit, these take no refit to find.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from streamreg.design.compatibility import Feature, require_compatible
from streamreg.design.terms import term_name
from streamreg.estimation.collinearity import dependencies, elimination
from streamreg.estimation.covariance import Covariance
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.gram import Gram
from streamreg.estimation.inference import FTest, wald_test


class AnovaTerm(NamedTuple):
    """One line of the table."""

    term: str
    sum_sq: float
    test: FTest


def analyse(estimate: Estimate, covariance: Covariance, gram: Gram, typ: int) -> list[AnovaTerm]:
    """Type 1 adjusts a term for those before it, and type 2 for all that do not contain it."""
    require_compatible(estimate.features, Feature.ANOVA)
    kept, terms = ~np.isnan(estimate.params), estimate.terms
    solved = elimination(estimate, gram)
    response = (solved.rows[0, 0, :-1, -1] * solved.scales[0])[kept]
    relations = dependencies(estimate, solved)

    def beyond_others(mask: np.ndarray) -> np.ndarray:
        """A basis of the directions that only the columns `mask` reach."""
        # Shifted columns are far better conditioned, and reach the same directions unless the
        # shift of some other column falls on these.
        moved = {a for c in estimate.columns[~mask] if gram.shift[c] for a in gram.intercepts[c]}
        if kept.all() and moved.isdisjoint(estimate.columns[mask]):
            return np.linalg.qr(estimate.whitener[:, estimate.columns[mask]]).Q
        directions = estimate.root[:, mask & kept]
        # A column that was left out may stand in for some of these once they are gone.
        ties = relations[~mask[~kept]][:, mask & kept]
        if ties.any():
            ties = ties[ties.any(axis=1)]
            sizes = np.where(ties.any(axis=0), np.abs(ties).max(axis=0), 1.0)
            ties = ties / sizes
            free = null_space(ties / np.linalg.norm(ties, axis=1, keepdims=True), rcond=1e-6)
            directions = (directions / sizes) @ free
        return np.linalg.qr(directions).Q

    lines = []
    identity = np.eye(len(response))
    for term, mask in terms.items():
        if not term:
            continue
        if typ == 1:
            basis = identity[:, mask[kept]]
        else:
            above = np.zeros_like(mask)
            for other in terms:
                if len(other) > len(term) and set(term) <= set(other):
                    above |= terms[other]
            whole, taken = beyond_others(mask | above), beyond_others(above)
            basis = whole @ np.linalg.qr(whole.T @ taken, mode="complete").Q[:, taken.shape[1] :]
        parts = response @ basis
        lines.append(
            AnovaTerm(term_name(term), float(parts @ parts), wald_test(covariance, basis, parts))
        )
    return lines
