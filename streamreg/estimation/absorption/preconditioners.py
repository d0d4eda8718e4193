"""Preconditioners for the reduced equations.

Its diagonal is enough where levels are well mixed. Where they are linked only to their neighbours,
iterations grow with the length of the chain. But with one effect's sign turned, DᵀD for two effects
is a graph's Laplacian, whose approximate Cholesky factor (Gao, Kyng and Spielman, 2023) takes near
linear time whatever the graph and its weights. The factors of all such pairs are added up.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from streamreg.estimation.absorption.crossing import FEW_LEVELS, Crossing
from streamreg.estimation.absorption.reduced import Attempt, Operator, Reduced, dots

#: The most iterations for which the diagonal is tried. They cost about as much as a factor does.
PATIENCE = 40
_TRIAL_TOLERANCE = 1e-10
#: Eliminating a level links all its neighbours, so one with more than this stays in the graph.
_MOST_NEIGHBOURS = 12


def try_diagonal(reduced: Reduced, right: np.ndarray, goals: np.ndarray) -> Attempt:
    return reduced.solve(right, goals, lambda r: reduced.jacobi * r, PATIENCE, is_trial=True)


def factored(reduced: Reduced) -> Operator:
    """A factor for each pair of effects that is slow on its own, and else the diagonal."""
    jacobi, factors = reduced.jacobi.copy(), []
    for crossing in reduced.crossings:
        if _is_slow(reduced, crossing):
            factors.append(_Factor.of(reduced, crossing))
            if crossing.a == reduced.largest:
                jacobi[reduced.places[crossing.b]] = 0

    def precondition(residual: np.ndarray) -> np.ndarray:
        descent = jacobi * residual
        for factor in factors:
            factor.add_solution(residual, descent)
        return descent

    return precondition


def _is_slow(reduced: Reduced, crossing: Crossing) -> bool:
    if crossing.weights.shape[1] <= FEW_LEVELS:  # It costs at most an iteration for each.
        return len(reduced.weights) == 2
    if sum(len(weights) > FEW_LEVELS for weights in reduced.weights.values()) == 2:
        return True
    pair = Reduced({at: reduced.weights[at] for at in (crossing.a, crossing.b)}, [crossing])
    start = np.random.default_rng(0).standard_normal((crossing.weights.shape[1], 1))
    goals = _TRIAL_TOLERANCE**2 * dots(start, reduced.weights[crossing.b][:, None] * start)
    return not try_diagonal(pair, pair.times(start), goals).converged


@dataclass(frozen=True)
class _Factor:
    cholesky: Any
    #: The places in a reduced vector of the graph's first nodes, and their signs.
    places: np.ndarray
    signs: np.ndarray

    @classmethod
    def of(cls, reduced: Reduced, crossing: Crossing) -> _Factor:
        import approx_chol

        links, effects = sparse.csr_array(crossing.weights), [crossing.b, crossing.a]
        direct = None
        if crossing.a == reduced.largest:
            effects.pop()
            stays = np.diff(links.indptr) > _MOST_NEIGHBOURS
            paths = sparse.diags_array(np.sqrt(reduced.inverse[~stays])) @ links[~stays]
            links, direct = links[stays], sparse.triu(paths.T @ paths, k=1)
        nothing = [sparse.coo_array((size, size)) for size in links.shape]
        upper = sparse.block_array(
            [[nothing[1] if direct is None else direct, links.T], [None, nothing[0]]], format="csr"
        )
        edges = upper + upper.T
        laplacian = sparse.csr_array(sparse.diags_array(edges.sum(axis=1)) - edges)
        config = approx_chol.Config(seed=0, backend=approx_chol.Backend.Approximate())
        places = np.r_[tuple(reduced.places[effect] for effect in effects)]
        signs = np.where(np.arange(len(places)) < links.shape[1], 1.0, -1.0)
        return cls(approx_chol.factorize(laplacian, config), places, signs)

    def add_solution(self, residual: np.ndarray, descent: np.ndarray) -> None:
        right, count = np.zeros(self.cholesky.shape[0]), len(self.places)
        for column in range(residual.shape[1]):
            right[:count] = self.signs * residual[self.places, column]
            descent[self.places, column] += self.signs * self.cholesky.solve(right)[:count]
