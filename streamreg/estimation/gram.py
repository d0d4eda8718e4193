"""The Gram matrix AᵀWA of a design's columns, with what is needed to judge its rank.

A column's *shift* is a number subtracted from it, in the rows of its cell, before products are
formed, so that a large mean costs no digits. Its *intercepts* are the earlier columns that add up
to that cell's indicator: their coefficients take the shift back after the solve. A *double-double*
is a number kept as the sum of a high and a low float64, which gives about 32 digits.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from streamreg.design.coding import Coding, require_rows
from streamreg.design.expression import Expression
from streamreg.design.rounding import FLOAT64_ROUNDING, keeps_relative_error
from streamreg.errors import StreamregError
from streamreg.kernels.extended import add
from streamreg.statistics.state import State

_LOGARITHMS = ("log", "log2", "log10")
#: In a group or cell whose values are smaller than the rest, so are their errors. This is the most
#: by which their relative error is taken to pass that of all the rows.
_MOST_EXCESS = 1000.0


@dataclass(frozen=True, eq=False)
class Gram:
    """AᵀWA for each group, where A is the columns less their `shift`."""

    #: Double-doubles, as a (groups, 2, columns, columns) array.
    products: np.ndarray
    #: Each column's sum of squares about its shift, and the weight of its rows, by group. They
    #: keep these values when `products` is replaced by what a projection leaves.
    squares: np.ndarray
    weights: np.ndarray
    shift: np.ndarray
    #: The intercepts of each column.
    intercepts: Sequence[Sequence[int]]
    #: Each column's error from the rounding of stored values, relative to its size.
    rounding: np.ndarray
    #: For each column, numbers for the stored columns whose rounding gives it more error than
    #: float64 has, padded with 0. Columns computed from the same values share that rounding.
    inputs: np.ndarray
    #: The typical error in a row, for a column such as ``a - 5`` where it does not scale with the
    #: value. Zero for the others.
    absolute_error: np.ndarray
    #: The norm of the error that each column took on when varying slopes were removed from it.
    slope_noise: np.ndarray

    @property
    def noise(self) -> np.ndarray:
        """The norm of each column's error, by group."""
        relative = self.rounding * self.magnitudes
        if not self.absolute_error.any():
            return relative
        absolute = np.minimum(self.absolute_error * np.sqrt(self.weights), _MOST_EXCESS * relative)
        least = np.minimum(relative, FLOAT64_ROUNDING * self.magnitudes)
        return np.where(self.absolute_error > 0, np.maximum(absolute, least), relative)

    @property
    def magnitudes(self) -> np.ndarray:
        """A bound on each column's norm before it was shifted, by group."""
        return np.sqrt(np.abs(self.squares)) + np.abs(self.shift) * np.sqrt(self.weights)

    @property
    def spreads(self) -> np.ndarray:
        """Each column's typical distance from its shift in its own rows, by group."""
        return np.sqrt(np.abs(self.squares) / np.where(self.weights > 0, self.weights, 1.0))

    def take(self, columns: Sequence[int] | np.ndarray) -> Gram:
        """Some columns, in a new order. Intercepts that are left out are forgotten."""
        columns = np.asarray(columns, np.intp)
        moved = {old: new for new, old in enumerate(columns.tolist())}
        return Gram(
            np.ascontiguousarray(self.products[:, :, columns[:, None], columns]),
            self.squares[:, columns],
            self.weights[:, columns],
            self.shift[columns],
            [[moved[a] for a in self.intercepts[column] if a in moved] for column in columns],
            self.rounding[columns],
            self.inputs[columns],
            self.absolute_error[columns],
            self.slope_noise[columns],
        )

    def __len__(self) -> int:
        return len(self.products)

    def __getitem__(self, groups: slice | np.ndarray) -> Gram:
        """Some of the groups."""
        parts = self.products[groups], self.squares[groups], self.weights[groups]
        return replace(self, products=parts[0], squares=parts[1], weights=parts[2])

    def __add__(self, other: Gram) -> Gram:
        """Group by group, the products over the rows of both."""
        ours, theirs = self.products, other.products
        total = add((ours[:, 0], ours[:, 1]), (theirs[:, 0], theirs[:, 1]))
        return replace(
            self,
            products=np.stack(total, axis=1),
            squares=self.squares + other.squares,
            weights=self.weights + other.weights,
        )

    def pooled(self) -> Gram:
        """All groups as one."""
        gram, rest = self, []
        while len(gram) > 1:
            half = len(gram) // 2
            if len(gram) % 2:
                rest.append(gram[-1:])
            gram = gram[:half] + gram[half : 2 * half]
        return reduce(Gram.__add__, rest, gram)


def gram_of(coding: Coding, state: State) -> Gram:
    placement = coding.placement
    products, weights = placement.products(require_rows(state))
    squares = np.diagonal(products[:, 0], axis1=1, axis2=2).copy()
    # Beyond these bounds the high or low parts of the squares leave the range of float64.
    extreme = ~(squares < 1e290) | ((squares < 1e-270) & (products[:, 0, -1] != 0))
    if extreme.any():
        column = extreme.any(axis=0).argmax()
        raise StreamregError(
            f"The values of {coding.columns[column].name!r} are too large or too small to square. "
            "Rescale them, as in I(x * 1e100)."
        )
    numerics = np.array([column.numeric for column in coding.columns])
    shift = placement.origin[numerics]
    total = weights.sum(axis=0)
    magnitudes = np.sqrt(np.abs(squares.sum(axis=0))) + np.abs(shift) * np.sqrt(total)
    count = len(coding.design.numerics)
    sums = [np.bincount(numerics, values, count) for values in (magnitudes**2, total)]
    sizes = np.sqrt(sums[0] / np.where(sums[1] > 0, sums[1], 1.0))
    rounding, inputs, absolute = _roundings(coding.design.numerics, state, sizes)
    intercepts = [intercepts or () for intercepts in coding.intercepts]
    errors = rounding[numerics], inputs[numerics], absolute[numerics]
    return Gram(products, squares, weights, shift, intercepts, *errors, np.zeros(len(shift)))


def pooled_gram(coding: Coding, state: State) -> Gram:
    return gram_of(coding, state).pooled()


def _roundings(
    numerics: Mapping[Expression, str], state: State, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The last three fields of `Gram` for the numeric columns, which have some typical `sizes`."""
    rounding, absolute = np.zeros((2, len(numerics)))
    inexact: dict[str, None] = {}
    for at, (expression, name) in enumerate(numerics.items()):
        stored = {c: state.rounding[c] for c in expression.columns if c in state.rounding}
        inexact |= {c: None for c, error in stored.items() if error > FLOAT64_ROUNDING}
        if keeps_relative_error(expression):
            rounding[at] = max(stored.values(), default=0.0)
        elif name in state.errors:
            weight, squares = state.errors[name]
            if squares and sizes[at]:
                absolute[at] = np.sqrt(squares / weight)
                rounding[at] = absolute[at] / sizes[at]
                inexact |= dict.fromkeys(stored)
        elif keeps_relative_error(_without_logarithms(expression)):
            # Format version 1 measured no errors, and took a logarithm for a power.
            rounding[at] = max(stored.values(), default=0.0)
    rounding[1:] = rounding[1:].clip(min=FLOAT64_ROUNDING)  # The first is the constant.
    numbers = {name: number for number, name in enumerate(inexact, 1)}
    used = [[numbers[name] for name in x.columns if name in numbers] for x in numerics]
    inputs = np.zeros((len(numerics), max(map(len, used))), np.int64)
    for at, found in enumerate(used):
        inputs[at, : len(found)] = found
    return rounding, inputs, absolute


def _without_logarithms(expression: Expression) -> Expression:
    operation = "float" if expression.operation in _LOGARITHMS else expression.operation
    return Expression(operation, expression.mapped(_without_logarithms).operands)
