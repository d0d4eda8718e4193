"""Solve DᵀD α = B for the indicators D of several effects, and for all columns of B at once.

An effect's own block of DᵀD is diagonal, so the largest is eliminated exactly. SciPy's conjugate
gradients solve what remains, which is singular but consistent. Residuals are found in
double-double, so that solving again for them reaches the limit of float64.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from streamreg.errors import StreamregError
from streamreg.kernels.effects import subtract_weighted

TOLERANCE = 1e-12
MOST_REFINEMENTS = 3
#: A solve that takes more iterations than this is ill-conditioned enough to be worth repeating.
_FEW_ITERATIONS = 200
#: An effect of at most this many levels is kept dense, if that takes little more room.
_FEW_LEVELS = 64


@dataclass(frozen=True)
class Crossing:
    """The block of DᵀD between effects `a` and `b`, as the weights of their pairs of levels."""

    a: int
    b: int
    a_levels: np.ndarray
    b_levels: np.ndarray
    #: As in a table of moments: (pairs of levels, any, 1 or 2), with the weight first.
    weights: np.ndarray


@dataclass(frozen=True)
class LevelEquations:
    #: The diagonal of DᵀD for each effect, as (levels, 1, 2) double-doubles.
    weights: Sequence[np.ndarray]
    crossings: Sequence[Crossing]

    def residuals(
        self, sums: Sequence[np.ndarray], solution: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """B - DᵀD α, rounded only at the end. B is (levels, columns, 2) for each effect."""
        residuals = []
        for effect, (right, values) in enumerate(zip(sums, solution, strict=True)):
            total, every = right.copy(), np.arange(len(right), dtype=np.int32)
            subtract_weighted(total, every, every, self.weights[effect], 0, values)
            for c in self.crossings:
                if effect == c.a:
                    subtract_weighted(total, c.a_levels, c.b_levels, c.weights, 0, solution[c.b])
                elif effect == c.b:
                    subtract_weighted(total, c.b_levels, c.a_levels, c.weights, 0, solution[c.a])
            residuals.append(total[:, :, 0].copy())
        return residuals

    def null_vectors(self, random: np.random.Generator, count: int) -> list[np.ndarray]:
        """Random solutions for B = 0: a start keeps its part in each direction that is free."""
        solution = [random.standard_normal((len(weights), count)) for weights in self.weights]
        zeros = [np.zeros((*values.shape, 2)) for values in solution]
        for _ in range(MOST_REFINEMENTS):
            if self.improve(solution, self.residuals(zeros, solution)):
                break
        return solution

    def improve(self, solution: Sequence[np.ndarray], residuals: Sequence[np.ndarray]) -> bool:
        """Add to a solution what its residuals call for, and say whether that was easy."""
        largest, rest = self._largest, self._rest
        direct, iterations = residuals[largest] * self._inverse, 0
        if rest:
            right = np.vstack([residuals[a] - self._blocks[a, largest] @ direct for a in rest])
            sizes = np.sqrt(sum(np.einsum("ij,ij->j", part, part) for part in residuals))
            sizes[sizes == 0] = 1
            steps, iterations = self._solve(right / sizes)
            for a, step in zip(rest, self._split(steps * sizes), strict=True):
                solution[a][...] += step
                pull = self._blocks[largest, a] @ step
                pull *= self._inverse
                direct -= pull
        solution[largest][...] += direct
        return iterations <= _FEW_ITERATIONS

    @cached_property
    def _largest(self) -> int:
        return int(np.argmax([len(sums) for sums in self.weights]))

    @cached_property
    def _rest(self) -> list[int]:
        return [effect for effect in range(len(self.weights)) if effect != self._largest]

    @cached_property
    def _inverse(self) -> np.ndarray:
        return 1 / self.weights[self._largest][:, -1, :1]

    @cached_property
    def _blocks(self) -> dict[tuple[int, int], Any]:
        """DᵀD in float64."""
        blocks = {(a, a): sparse.diags_array(sums[:, -1, 0]) for a, sums in enumerate(self.weights)}
        for c in self.crossings:
            shape = len(self.weights[c.a]), len(self.weights[c.b])
            block = sparse.coo_array((c.weights[:, 0, 0], (c.a_levels, c.b_levels)), shape)
            if min(shape) <= _FEW_LEVELS and shape[0] * shape[1] <= 4 * block.nnz:
                blocks[c.a, c.b] = block.toarray()
                blocks[c.b, c.a] = blocks[c.a, c.b].T
            else:  # Compressed along the longer side, so that products run through it in order.
                blocks[c.a, c.b] = block.tocsr() if shape[0] > shape[1] else block.tocsc()
                blocks[c.b, c.a] = blocks[c.a, c.b].T
        return blocks

    @cached_property
    def _explicit(self) -> dict[tuple[int, int], np.ndarray]:
        """Those products Dₐᵀ D (DᵀD)⁻¹ Dᵀ D_b through the largest effect that are small."""
        largest, explicit = self._largest, {}
        for b in self._rest:
            if isinstance(self._blocks[largest, b], np.ndarray):
                scaled = self._blocks[largest, b] * self._inverse
                for a in self._rest:
                    explicit[a, b] = self._blocks[a, largest] @ scaled
                    explicit[b, a] = explicit[a, b].T
        return explicit

    def _split(self, stacked: np.ndarray) -> list[np.ndarray]:
        return np.split(
            stacked, np.cumsum([len(self.weights[a]) for a in self._rest[:-1]], dtype=int)
        )

    def _reduced(self, stacked: np.ndarray) -> np.ndarray:
        """Multiply by what is left of DᵀD once the largest effect is eliminated."""
        largest, parts = self._largest, dict(zip(self._rest, self._split(stacked), strict=True))
        results = {a: sum(self._blocks[a, b] @ parts[b] for b in parts) for a in parts}
        for (a, b), block in self._explicit.items():
            results[a] -= block @ parts[b]
        if implicit := [a for a in parts if (a, a) not in self._explicit]:
            pull = self._blocks[largest, implicit[0]] @ parts[implicit[0]]
            for b in implicit[1:]:
                pull += self._blocks[largest, b] @ parts[b]
            pull *= self._inverse
            for a in implicit:
                results[a] -= self._blocks[a, largest] @ pull
        return np.vstack(list(results.values()))

    @cached_property
    def _preconditioner(self) -> np.ndarray:
        """The inverse of the reduced diagonal, or 0 for a level that the largest effect spans."""
        inverses = []
        for a in self._rest:
            weights, block = self.weights[a][:, -1, :1], self._blocks[a, self._largest]
            diagonal = weights - block**2 @ self._inverse
            inverses.append((diagonal > 1e-13 * weights) / np.maximum(diagonal, 1e-13 * weights))
        return np.vstack(inverses)

    def _solve(self, right: np.ndarray) -> tuple[np.ndarray, int]:
        """All columns share one spectrum, so they are solved as one long vector."""
        shape, iterations = right.shape, list[None]()

        def operator(function: Any) -> LinearOperator:
            return LinearOperator(
                (right.size,) * 2, lambda v: function(v.reshape(shape)).ravel(), dtype=float
            )

        steps, failed = cg(
            operator(self._reduced),
            (right * (self._preconditioner > 0)).ravel(),
            rtol=0,
            atol=TOLERANCE,
            maxiter=min(1_000 + 10 * len(right), 100_000),
            M=operator(lambda v: v * self._preconditioner),
            callback=lambda _: iterations.append(None),
        )
        if failed:
            raise StreamregError(
                f"The absorbed effects did not converge in {len(iterations):,} iterations. Their "
                "levels are too weakly connected, or the weights too uneven. Absorb fewer effects."
            )
        return steps.reshape(shape), len(iterations)
