"""The cross products of a design's columns, with what is needed to judge their rank."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from streamreg.errors import StreamregError
from streamreg.estimation.coding import Coding, require_rows
from streamreg.statistics.extended import add
from streamreg.statistics.state import State

FLOAT64_ROUNDING = 2.0**-53


@dataclass(frozen=True, eq=False)
class Gram:
    """AᵀWA for each group, where A holds the columns less their `shift`."""

    #: Double-doubles, as a (groups, 2, columns, columns) array.
    products: np.ndarray
    #: Each column's sum of squares about its shift, and the weight of its rows, by group. They
    #: keep these values when `products` is replaced by what a projection leaves.
    squares: np.ndarray
    weights: np.ndarray
    shift: np.ndarray
    #: The earlier columns that add up to each shifted column's indicator.
    anchors: Sequence[Sequence[int]]
    #: The relative rounding of each column's stored values.
    rounding: np.ndarray
    #: Columns computed from one stored column share a number here, as they share its rounding.
    family: np.ndarray

    def take(self, columns: Sequence[int] | np.ndarray) -> "Gram":
        """Some columns, in a new order. Anchors that are left out are forgotten."""
        columns = np.asarray(columns, np.intp)
        moved = {old: new for new, old in enumerate(columns.tolist())}
        return Gram(
            np.ascontiguousarray(self.products[:, :, columns[:, None], columns]),
            self.squares[:, columns],
            self.weights[:, columns],
            self.shift[columns],
            [[moved[a] for a in self.anchors[column] if a in moved] for column in columns],
            self.rounding[columns],
            self.family[columns],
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
    for column in np.flatnonzero(extreme.any(axis=0))[:1]:
        raise StreamregError(
            f"The values of {coding.columns[column].name!r} are too large or too small to square. "
            "Rescale them, as in I(x * 1e100)."
        )
    expressions = list(coding.design.numerics)
    families: dict[tuple[str, ...], int] = {}
    rounding = [
        state.rounding.get(x.columns[0], 0.0) if x.operation == "column" else 0.0
        for x in expressions
    ]
    family = [families.setdefault(x.columns, len(families)) for x in expressions]
    numerics = np.array([column.numeric for column in coding.columns])
    return Gram(
        products,
        squares,
        weights,
        placement.origin[numerics],
        [anchors or () for anchors in coding.anchors],
        np.where(numerics, np.maximum(rounding, FLOAT64_ROUNDING)[numerics], 0.0),
        np.array(family)[numerics],
    )
