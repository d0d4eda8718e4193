"""The lasso by an active set, after Osborne, Presnell and Turlach (2000).

Once the signs of the coefficients are known, they solve a triangular system. So signs are corrected
one at a time, each step lowering the objective, and Givens rotations keep the active columns
triangular. Unlike coordinate descent, this ends at the optimum itself, and takes no longer when
columns are nearly collinear.
"""

import numpy as np

from streamreg.errors import StreamregError
from streamreg.kernels.arrays import Floats, Floats2D, Ints
from streamreg.kernels.compiled import kernel, subroutine

#: A column stays out unless its gradient passes the penalty by this share of ‖column‖‖residual‖.
_TOLERANCE = 1e-13
_EPSILON = 2.0**-52
#: A solve takes about one step for each column.
STEPS_PER_COLUMN = 100


def lasso_path(system: np.ndarray, penalties: np.ndarray, start: np.ndarray) -> np.ndarray:
    """For each penalty λ, the w that minimises ``‖b - A w‖² / 2 + λ ‖w‖₁``.

    `system` is ``[A b]`` for a square A, which may be singular. The search begins at `start`.
    """
    path, steps = np.zeros((len(penalties), len(start))), STEPS_PER_COLUMN * len(start) + 1
    scratch = np.zeros((5, len(start))), np.zeros(len(start), np.int64)
    system, penalties = np.array(system, order="C"), np.ascontiguousarray(penalties)
    if not _follow(system, penalties, start.copy(), steps, *scratch, path):
        raise StreamregError(
            f"The penalised fit did not converge in {steps:,} steps. "
            "Use a larger alpha, or leave out terms that repeat others."
        )
    return path


@kernel
def _follow(
    system: Floats2D,
    penalties: Floats,
    w: Floats,
    steps: int,
    zeros: Floats2D,
    active: Ints,
    path: Floats2D,
) -> bool:
    size, count = len(w), 0
    norms, signs, target, residual, gradient = zeros[0], zeros[1], zeros[2], zeros[3], zeros[4]
    for column in range(size):
        for row in range(size):
            norms[column] = np.hypot(norms[column], system[row, column])
        if w[column]:
            signs[column], active[count] = np.sign(w[column]), column
            _make_pivot(system, count, column, norms[column])
            count += 1
    for at in range(len(penalties)):
        for step in range(steps + 1):
            if step == steps:
                return False
            _solve_signed(system, active[:count], signs, penalties[at], target, residual)
            leaving = _advance(w, target, active[:count], signs)
            if leaving >= 0:
                w[active[leaving]] = signs[active[leaving]] = 0.0
                count -= 1
                for row in range(leaving, count):
                    active[row] = active[row + 1]
                    _make_pivot(system, row, active[row], norms[active[row]])
                continue
            column, sign = _most_wanted(system, residual, signs, norms, penalties[at], gradient)
            if column < 0:
                break
            signs[column], active[count] = sign, column
            _make_pivot(system, count, column, norms[column])
            count += 1
        for column in range(size):
            path[at, column] = w[column]
    return True


@subroutine
def _make_pivot(system: np.ndarray, row: int, column: int, norm: float) -> None:
    """Rotate rows until a column is zero below `row`."""
    upper = system[row]
    for other in range(row + 1, len(system)):
        lower = system[other]
        if lower[column]:
            length = np.hypot(upper[column], lower[column])
            cos, sin = upper[column] / length, lower[column] / length
            for k in range(len(upper)):
                upper[k], lower[k] = (
                    cos * upper[k] + sin * lower[k],
                    cos * lower[k] - sin * upper[k],
                )
            lower[column] = 0.0
    # A column that the active ones span gets a pivot of the size of its rounding. The next step
    # then runs along the direction that leaves the fit alone, until another column drops out.
    if abs(upper[column]) < _EPSILON * norm:
        upper[column] = _EPSILON * norm


@subroutine
def _solve_signed(
    system: np.ndarray,
    active: np.ndarray,
    signs: np.ndarray,
    penalty: float,
    target: np.ndarray,
    residual: np.ndarray,
) -> None:
    """The optimum of the active coefficients if they keep their signs, and its residual."""
    count = len(active)
    for i in range(len(system)):
        residual[i] = penalty * signs[active[i]] if i < count else system[i, -1]
    for i in range(count):
        residual[i] /= system[i, active[i]]
        for k in range(i + 1, count):
            residual[k] -= system[i, active[k]] * residual[i]
    for i in range(count - 1, -1, -1):
        rest = system[i, -1] - residual[i]
        for k in range(i + 1, count):
            rest -= system[i, active[k]] * target[k]
        target[i] = rest / system[i, active[i]]


@subroutine
def _advance(w: np.ndarray, target: np.ndarray, active: np.ndarray, signs: np.ndarray) -> int:
    """Move towards `target`. If an active coefficient reaches zero first, stop and say which."""
    share, leaving = 1.0, -1
    for i, column in enumerate(active):
        if target[i] * signs[column] < 0:
            reach = abs(w[column]) / (abs(w[column]) + abs(target[i]))
            if reach <= share:
                share, leaving = reach, i
    for i, column in enumerate(active):
        w[column] = (1 - share) * w[column] + share * target[i]
    return leaving


@subroutine
def _most_wanted(
    system: np.ndarray,
    residual: np.ndarray,
    signs: np.ndarray,
    norms: np.ndarray,
    penalty: float,
    gradient: np.ndarray,
) -> tuple[int, float]:
    """The inactive column that most lowers the objective, and its sign; or -1 at the optimum."""
    length = 0.0
    for column in range(len(signs)):
        gradient[column] = 0.0
    for row in range(len(system)):
        length = np.hypot(length, residual[row])
        for column in range(len(signs)):
            gradient[column] += system[row, column] * residual[row]
    best, sign, most = -1, 0.0, _TOLERANCE * length
    for column in range(len(signs)):
        excess = abs(gradient[column]) - penalty
        if not signs[column] and excess > most * norms[column]:
            best, sign, most = column, np.sign(gradient[column]), excess / norms[column]
    return best, sign
