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
from streamreg.errors import StreamregError
from streamreg.kernels.extended import add
from streamreg.statistics.state import State

FLOAT64_ROUNDING = 2.0**-53

#: The operations whose results have about the relative error of their operands.
_SCALING = {"column", "literal", "multiply", "divide", "power", "square", "sqrt", "reciprocal"}
_SCALING |= {"negative", "abs", "absolute", "float", "log", "log2", "log10"}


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
    #: The relative rounding of each column's stored values.
    rounding: np.ndarray
    #: For each column, numbers for the stored columns coarser than float64 that it is computed
    #: from, padded with 0. Columns computed from the same values share their rounding.
    inputs: np.ndarray

    @property
    def magnitudes(self) -> np.ndarray:
        """A bound on each column's norm before it was shifted, by group."""
        return np.sqrt(np.abs(self.squares)) + np.abs(self.shift) * np.sqrt(self.weights)

    def take(self, columns: Sequence[int] | np.ndarray) -> "Gram":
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
        )

    def __len__(self) -> int:
        return len(self.products)

    def __getitem__(self, groups: slice | np.ndarray) -> "Gram":
        """Some of the groups."""
        parts = self.products[groups], self.squares[groups], self.weights[groups]
        return replace(self, products=parts[0], squares=parts[1], weights=parts[2])

    def __add__(self, other: "Gram") -> "Gram":
        """Group by group, the products over the rows of both."""
        ours, theirs = self.products, other.products
        total = add((ours[:, 0], ours[:, 1]), (theirs[:, 0], theirs[:, 1]))
        return replace(
            self,
            products=np.stack(total, axis=1),
            squares=self.squares + other.squares,
            weights=self.weights + other.weights,
        )

    def pooled(self) -> "Gram":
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
    rounding, inputs = _roundings(list(coding.design.numerics), state.rounding)
    numerics = np.array([column.numeric for column in coding.columns])
    return Gram(
        products,
        squares,
        weights,
        placement.origin[numerics],
        [intercepts or () for intercepts in coding.intercepts],
        rounding[numerics],
        inputs[numerics],
    )


def _roundings(
    expressions: Sequence[Expression], stored: Mapping[str, float]
) -> tuple[np.ndarray, np.ndarray]:
    """`Gram.rounding` and `Gram.inputs` for the numeric columns, the first being the constant."""
    names = [name for name, error in stored.items() if error > FLOAT64_ROUNDING]
    numbers = {name: number for number, name in enumerate(names, 1)}
    coarse = [[name for name in x.columns if name in numbers] for x in expressions]
    rounding = np.full(len(expressions), FLOAT64_ROUNDING)
    inputs = np.zeros((len(expressions), max(map(len, coarse))), np.int64)
    for at, (expression, used) in enumerate(zip(expressions, coarse, strict=True)):
        inputs[at, : len(used)] = [numbers[name] for name in used]
        if used and all(part.operation in _SCALING for part in expression.walk()):
            rounding[at] = max(stored[name] for name in used)
    rounding[0] = 0
    return rounding, inputs
