"""What is left of DᵀD once the largest effect, whose block is diagonal, is eliminated exactly.

This Schur complement is singular, but the equations with it are consistent. Its vectors are the
levels of the other effects, end to end.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from streamreg.estimation.absorption.crossing import Crossing, in_strips
from streamreg.kernels.effects import subtract_means

#: The iterations over which the pace of a solve is measured.
_PACE_SPAN = 5

#: Takes a (levels, columns) array to another.
Operator = Callable[[np.ndarray], np.ndarray]


class Attempt(NamedTuple):
    solution: np.ndarray
    iterations: int
    converged: bool


@dataclass(frozen=True, eq=False)
class Reduced:
    #: The diagonal of DᵀD for each effect, by its number.
    weights: dict[int, np.ndarray]
    crossings: Sequence[Crossing]

    @cached_property
    def largest(self) -> int:
        """The effect that the crossings start with. One with slopes counts as the largest."""
        return self.crossings[0].a if self.crossings else 0

    @cached_property
    def inverse(self) -> np.ndarray:
        return 1 / self.weights[self.largest]

    @cached_property
    def links(self) -> dict[int, Crossing]:
        """The crossing of the largest effect with each other. Those kept sparse come first."""
        crossings = sorted(self.crossings, key=lambda crossing: crossing.is_dense)
        return {crossing.b: crossing for crossing in crossings if crossing.a == self.largest}

    @cached_property
    def places(self) -> dict[int, slice]:
        """Where each other effect is in a vector."""
        ends = np.cumsum([0, *(len(self.weights[effect]) for effect in self.links)]).tolist()
        return dict(zip(self.links, map(slice, ends, ends[1:], strict=False), strict=True))

    @cached_property
    def _explicit(self) -> Any:
        """The matrix, short of what goes through the largest effect between two sparse links."""
        blocks = {(a, a): sparse.diags_array(self.weights[a]) for a in self.links}
        for crossing in self.crossings:
            if crossing.a != self.largest:
                blocks[crossing.a, crossing.b] = crossing.weights
                blocks[crossing.b, crossing.a] = crossing.weights.T
        for b, dense in self.links.items():
            if dense.is_dense:
                for a, link in self.links.items():
                    if a <= b or not link.is_dense:
                        blocks[a, b] = blocks[a, b] - self._through_largest(link, dense)
                        blocks[b, a] = blocks[a, b].T
        rows = [[sparse.coo_array(blocks[a, b]) for b in self.links] for a in self.links]
        return sparse.block_array(rows, format="csr")

    def _through_largest(self, link: Crossing, dense: Crossing) -> Any:
        """``link.T @ (inverse[:, None] * dense)``"""
        if not link.is_dense:
            scaled = link.weights.multiply(self.inverse[:, None])
            return scaled.T @ dense.weights
        return sum(
            (link.weights[rows].T * self.inverse[rows] @ dense.weights[rows])
            for rows in in_strips(len(self.inverse))
        )

    @cached_property
    def _implicit(self) -> tuple[Any, np.ndarray] | None:
        """The sparse links side by side, whose product could fill in without limit, and `inverse`.

        Rows are put in order of length, so that the processor foresees where each one ends.
        """
        if not (parts := [link.weights for link in self.links.values() if not link.is_dense]):
            return None
        links = sparse.hstack(parts, format="csr") if parts[1:] else parts[0]
        order = np.argsort(np.diff(links.indptr).clip(max=255).astype(np.uint8), kind="stable")
        return links[order], self.inverse[order]

    def times(self, vectors: np.ndarray) -> np.ndarray:
        product = self._explicit @ vectors
        if self._implicit:
            links, inverse = self._implicit
            subtract_means(links, inverse, vectors[: links.shape[1]], product[: links.shape[1]])
        return product

    @cached_property
    def jacobi(self) -> np.ndarray:
        """The inverse of the diagonal as a column, with 0 for levels that the largest spans."""
        diagonal = self._explicit.diagonal()
        if self._implicit:
            links, inverse = self._implicit
            diagonal[: links.shape[1]] -= links.power(2).T @ inverse
        noise = 1e-13 * np.concatenate([self.weights[effect] for effect in self.links])
        return ((diagonal > noise) / np.maximum(diagonal, noise))[:, None]

    def solve(
        self,
        right: np.ndarray,
        goals: np.ndarray,
        precondition: Operator,
        most: int,
        is_trial: bool = False,
    ) -> Attempt:
        """Conjugate gradients for each column, until its squared error is within its goal.

        SciPy's takes one column at a time and stops on the plain residual, whose meaning changes
        with the weights. This stops on the preconditioned one, which estimates the error in Dα.
        A trial also ends once its pace shows that `most` iterations will not be nearly enough.
        """
        solution, active = np.zeros_like(right), np.arange(right.shape[1])
        values, direction, residual = solution.copy(), solution.copy(), right.copy()
        error, least = np.ones(len(active)), np.full(len(active), np.inf)
        gaps = []
        for iteration in range(most + 1):
            descent = precondition(residual)
            previous, error = error, dots(residual, descent)
            direction = descent + error / previous * direction
            # Near the limit of float64 the error can rise again, so the best values are kept.
            is_best = error < least[active]
            solution[:, active[is_best]], least[active[is_best]] = (
                values[:, is_best],
                error[is_best],
            )
            if not (is_open := error > goals[active]).all():
                active, error, values, direction, residual = (
                    array.compress(is_open, axis=-1)
                    for array in (active, error, values, direction, residual)
                )
            if not len(active) or iteration == most:
                break
            if is_trial:
                gaps.append(np.log(least[active] / goals[active]).max())
                if _is_hopeless(gaps, 2 * most):
                    break
            image = self.times(direction)
            step = error / dots(direction, image)
            values += step * direction
            residual -= step * image
        return Attempt(solution, iteration, converged=bool((least <= goals).all()))


def _is_hopeless(gaps: Sequence[float], most: int) -> bool:
    """Whether `gaps` to a goal, closing at their latest pace, would outlast `most` iterations."""
    if len(gaps) <= _PACE_SPAN:
        return False
    pace = (gaps[-1 - _PACE_SPAN] - gaps[-1]) / _PACE_SPAN
    return gaps[-1] > pace * (most - len(gaps))


def dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The inner product of each column with its counterpart."""
    return np.einsum("ij,ij->j", left, right)
