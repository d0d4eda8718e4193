"""Find from a state what center, scale and poly are, and restate its sums in their columns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from math import fsum, prod, sqrt

import numpy as np

from streamreg.design.design import Design
from streamreg.design.expression import Expression
from streamreg.design.robust import cluster_layout
from streamreg.design.transform_options import Scaling
from streamreg.design.transforms.learned import Use, shifted
from streamreg.design.transforms.polynomials import combination, powers
from streamreg.errors import StreamregError
from streamreg.statistics.fourth import FourthMoments
from streamreg.statistics.moments import Key, Moments
from streamreg.statistics.recombining import Weights, recombined, recombined_fourth
from streamreg.statistics.state import Errors, State

#: A polynomial is only rounding if its norm is below this share of those of its terms.
_ROUNDING = 1e-13
#: This leaves seven digits of a column.
_MOST_CANCELLATION = 1e9


def standardised(design: Design, state: State) -> Design:
    """A provisional design with the polynomials that the rows of its state give."""
    if not (design.is_provisional and state.moments):
        return design
    key, weights = design.key(design.groups), design.definition.weights
    grams = {
        use: exact_products(state.moments, key, [design.numbers[x] for x in powers(use, weights)])
        for use in design.following
    }
    _require_digits(design, grams)
    found = {use: polynomials(design, use, gram) for use, gram in grams.items()}
    return replace(design, learned=replace(design.learned, polynomials=found))


def _require_digits(design: Design, grams: Mapping[Use, np.ndarray]) -> None:
    """Powers cancel in proportion to the shift's distance from the mean, in deviations."""
    distances = {}
    for use, ((rows, total, *_), (_, squares, *_), *_) in grams.items():
        spread = rows * squares - total**2
        varies = spread > _ROUNDING**2 * total**2
        distances[shifted(use.subject)] = sqrt(total**2 / spread) if varies else 0.0
    for monomial, name in design.numerics.items():
        factors = [max(distances[part], 1.0) for part in monomial.walk() if part in distances]
        if factors[1:] and prod(factors) > _MOST_CANCELLATION:
            raise StreamregError(
                f"{name!r} would lose its digits: the rows in the fit lie far from the model's "
                "first rows, for their spread. Fit them as a new model, or use a lower degree."
            )


def exact_products(moments: Moments, key: Key, columns: Sequence[int]) -> np.ndarray:
    """The cross products of some columns, unshifted and over a whole table, as fractions."""

    def total(i: int, j: int) -> Fraction:
        parts = moments.tables[key].sums[:, moments.layout.locate(key, i, j)].ravel().tolist()
        return Fraction(high := fsum(parts)) + Fraction(fsum([*parts, -high]))

    used = [0, *columns]
    unshift = np.eye(len(used), dtype=object)[1:]
    unshift[:, 0] = [Fraction(moments.origin[column]) if column else 0 for column in columns]
    return unshift @ np.array([[total(i, j) for j in used] for i in used]) @ unshift.T


def polynomials(design: Design, use: Use, gram: np.ndarray) -> tuple[tuple[float, ...], ...]:
    """From the cross products of the shifted variable's powers. One that is constant is zero."""
    sizes, transform = np.sqrt(np.abs(gram.diagonal().astype(float))), use.transform

    def squares(vector: np.ndarray) -> Fraction:
        total = vector @ gram @ vector
        return total * bool(total > (_ROUNDING * np.abs(vector).astype(float) @ sizes) ** 2)

    def over(vector: np.ndarray, size: float) -> tuple[float, ...]:
        return tuple(float(x / Fraction(size)) if size else 0.0 for x in vector)

    if isinstance(transform, Scaling):
        given = Fraction(transform.center) - Fraction(design.learned.shifts[use.subject])
        line = np.array([-(gram[0, 1] / gram[0, 0] if transform.center is True else given), 1])
        spread = float(transform.scale or 1)
        if transform.scale is True:
            rows = gram[0, 0] - Fraction(transform.ddof)
            spread = sqrt(squares(line) / rows) if rows > 0 else 0.0
        return (over(line, spread),)
    found: list[tuple[np.ndarray, Fraction]] = []
    for vector in np.eye(len(gram), dtype=object):  # Gram–Schmidt
        products = gram @ vector
        vector = vector - sum(other * (other @ products / norm) for other, norm in found if norm)
        found.append((vector, squares(vector)))
    return tuple(over(x[: k + 1], sqrt(norm)) for k, (x, norm) in enumerate(found))[1:]


def restated(state: State, design: Design, target: Design) -> State:
    """The state of a provisional design under other shifts, or under its polynomials."""
    if not (design.is_provisional and state.moments) or design.learned == target.learned:
        return state
    weights, robust = _weights(design, target), state.robust
    if isinstance(robust, FourthMoments):
        robust = recombined_fourth(robust, weights)
    elif robust:
        robust = recombined(robust, weights, cluster_layout(target))
    moments = recombined(state.moments, weights, target.layout)
    names, errors = list(design.numerics.values()), {}
    for name, row in zip(target.numerics.values(), weights, strict=True):
        known = [
            (x, state.errors[names[old]]) for old, x in row.items() if names[old] in state.errors
        ]
        if known:
            error = sum(abs(x) * sqrt(part.squares / part.weight) for x, part in known)
            errors[name] = Errors(weight := known[0][1].weight, weight * float(error) ** 2)
    return replace(state, moments=moments, robust=robust, errors=errors)


def _weights(design: Design, target: Design) -> Weights:
    """`design` and `target` have the same shifts, unless both are provisional."""

    def coefficients(part: Expression) -> Sequence[float | Fraction]:
        subject = part.operands[0]
        if part.operation == "learned":
            return target.learned.polynomials[Use(*part.operands[:2])][part.operands[2]]
        ours, theirs = (Fraction(x.learned.shifts[subject]) for x in (design, target))
        return ours - theirs, 1

    combinations = (combination(column, coefficients) for column in target.numerics)
    return [{design.numbers[x]: weight for x, weight in row.items()} for row in combinations]
