"""The fixed effects that a fit absorbs, and how they are taken out of rows."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from streamreg.design.coding import Coding
from streamreg.design.expression import column
from streamreg.design.levels import label_values
from streamreg.design.matrix import Matrix
from streamreg.design.placement import Placement
from streamreg.design.terms import Slope, Term, term_name
from streamreg.errors import StreamregError, listed
from streamreg.estimation.elimination import eliminate
from streamreg.estimation.gram import Gram
from streamreg.estimation.overlap import Overlap
from streamreg.estimation.slopes import Basis
from streamreg.kernels.effects import subtract_rows
from streamreg.statistics.labels import Index, Labels
from streamreg.statistics.moments import Key

if TYPE_CHECKING:
    import pandas as pd

NO_EFFECTS = "The model absorbs no effects. Name them after |: 'y ~ x | firm'."


@dataclass(frozen=True, eq=False)
class Effect:
    """One absorbed term. Its levels are the combinations of its factors' levels that occur."""

    term: Term
    key: Key
    grid: tuple[int, ...]
    #: For an interaction, each level's place in the flattened grid, in ascending order.
    places: Index | None = None

    @property
    def size(self) -> int:
        return self.grid[0] if self.places is None else len(self.places.known)

    def level(self, positions: Sequence[np.ndarray]) -> np.ndarray:
        """The level with each combination of its factors' levels, or -1."""
        if self.places is None:
            return positions[0]
        places = positions[0].astype(np.int64)
        for at, size in zip(positions[1:], self.grid[1:], strict=True):
            places *= size
            places += at
        places[reduce(np.minimum, positions) < 0] = -1
        return self.places.find(Labels(places))

    def in_rows(self, matrix: Matrix) -> np.ndarray:
        """Each row's level, or -1."""
        return self.level([matrix.levels(factor) for factor in self.key])

    @property
    def positions(self) -> tuple[np.ndarray, ...]:
        """The inverse of `level`."""
        places = np.arange(self.size) if self.places is None else self.places.known
        return np.unravel_index(places, self.grid)


@dataclass(frozen=True, eq=False)
class Effects:
    """Without `terms` it absorbs nothing, and leaves products and rows as they are."""

    coding: Coding
    terms: Sequence[Effect] = ()
    #: For each term, the (levels, columns) effects in every shifted column of the design.
    #: Then the same for the slopes on each remainder of the `basis`.
    solution: Sequence[np.ndarray] = ()
    #: The products of the columns less their effects.
    remainder: Gram | None = None
    overlap: Overlap = field(default_factory=Overlap)
    #: How many of the fit's rows are singletons, or None if weights hide that.
    singletons: int | None = None
    #: The number of cells in each of the state's tables, and its `rounding`.
    cells: Mapping[Key, int] = field(default_factory=dict)
    rounding: Mapping[str, float] = field(default_factory=dict)
    #: For each term, the weight of the rows in each level.
    weights: Sequence[np.ndarray] = ()
    #: That of the effect with varying slopes, if there is one.
    basis: Basis | None = None

    def __bool__(self) -> bool:
        return bool(self.terms)

    @property
    def names(self) -> list[str]:
        return [term_name(effect.term) for effect in self.terms]

    @property
    def slopes(self) -> Sequence[Slope]:
        return self.coding.design.formula.slopes

    @property
    def sizes(self) -> dict[str, int]:
        return {term_name(effect.term): effect.size for effect in self.terms}

    @property
    def rank(self) -> int:
        """The degrees of freedom that the effects use, with the constant."""
        return self.overlap.rank

    def rank_beyond(self, nested: Collection[int]) -> int:
        """The rank if the `nested` effects count only as a constant, as under fixest's clusters."""
        return 1 + self.overlap.rank_beyond(nested) if nested else self.rank

    @property
    def extras(self) -> dict[str, Any]:
        """What a result says of its effects."""
        if not self:
            return {}
        design = self.coding.design
        return {
            "absorbed": self.sizes,
            "df_absorbed": self.rank,
            "df_absorbed_is_exact": self.overlap.is_exact,
            "n_singletons": design.left_out.singletons or self.singletons,
            **({"n_uninformative": design.left_out.separated} if design.definition.family else {}),
        }

    def within(self, gram: Gram) -> Gram:
        """What the effects leave of the design's products."""
        return self.remainder or gram

    def within_squares(self, column: int) -> float:
        """What the effects leave of a column's sum of squares, or NaN if there are none."""
        return float(self.remainder.products[0, 0, column, column]) if self.remainder else np.nan

    def absorbed(self, columns: np.ndarray) -> list[str]:
        """The names of those columns that the effects span."""
        if (gram := self.remainder) is None:
            return []
        return self.coding.names(
            [c for c in columns if not eliminate(gram.take([c]), 1).independent[0, 0]]
        )

    def notes(self, columns: np.ndarray) -> list[str]:
        if not self:
            return []
        overlap, names = self.overlap, self.names
        levels = ", ".join(f"{name} ({count:,} levels)" for name, count in self.sizes.items())
        notes = [f"Absorbed effects: {levels}.", *self._slope_notes()]
        notes += [
            f"{names[effect]} adds nothing to {names[finer]}, and uses no degrees of freedom."
            for effect, finer in sorted(overlap.spanned.items())
        ]
        notes += [
            f"{names[a]} and {names[b]} fall into {count:,} unconnected sets. Their effects can be "
            "compared only within a set."
            for a, b in combinations(range(len(names)), 2)
            if (count := overlap.between(a, b).count) > 1 and not {a, b} & overlap.spanned.keys()
        ]
        if separated := self.coding.design.left_out.separated:
            notes.append(
                "Rows left out because the effects predict them perfectly, as in a level whose "
                f"responses are all 0: {separated:,}."
            )
        if left_out := self.coding.design.left_out.singletons:
            notes.append(f"Rows left out as singletons: {left_out:,}.")
        elif self.singletons:
            notes.append(
                f"Rows kept as singletons, which the effects fit exactly: {self.singletons:,}."
            )
        if not overlap.is_exact:
            notes.append(
                f"The effects use at most {self.rank:,} degrees of freedom. That bound is counted, "
                "so standard errors may be a little too large."
            )
        elif overlap.hidden and overlap.slopes:
            notes.append(
                f"The slopes and effects overlap in {overlap.hidden:,} "
                f"{'way' if overlap.hidden == 1 else 'ways'}, as by a trend that both can fit, "
                "which leaves their separate values arbitrary."
            )
        elif overlap.hidden:
            notes.append(
                f"Taken together the effects overlap in {overlap.hidden:,} more "
                f"{'way' if overlap.hidden == 1 else 'ways'} than in pairs, which leaves their "
                "separate values arbitrary."
            )
        if absorbed := self.absorbed(columns):
            notes.append(f"Not estimable, being absorbed by the effects: {listed(absorbed)}.")
        return notes

    def _slope_notes(self) -> list[str]:
        if not (basis := self.basis):
            return []
        return [
            f"Slopes on {slope.variable.name}: {exists.sum():,} levels of "
            f"{term_name(slope.effect)} have one"
            + ("." if exists.all() else f", and {(~exists).sum():,} vary too little to have one.")
            for slope, exists in zip(self.slopes, basis.exists[1:], strict=True)
        ]

    def is_nested(self, effect: int, name: str) -> bool | None:
        """Whether each level has one value of a column, or None if the state does not show it."""
        key, factors = self.terms[effect].key, [v.expression for v in self.coding.design.factors]
        if column(name) not in factors:
            return None
        joint = tuple(sorted({*key, factors.index(column(name))}))
        return self.cells[joint] == self.cells[key] if joint in self.cells else None

    def levels(self, matrix: Matrix) -> list[np.ndarray]:
        """Each row's level of each effect, or -1."""
        return [effect.in_rows(matrix) for effect in self.terms]

    @property
    def placement(self) -> Placement:
        """The placement of what `remove` returns."""
        placement = self.coding.placement
        return Placement.dense(placement.size) if self else replace(placement, grouped=())

    def remove(self, matrix: Matrix) -> Matrix:
        """A batch's matrix less its effects."""
        if not self:
            return matrix
        columns, levels = matrix.dense(), self.levels(matrix)
        for at, solution in zip(levels, self.solution[: len(levels)], strict=True):
            subtract_rows(columns, solution, at.clip(min=0))  # Rows left out may have none.
        with np.errstate(all="ignore"):  # Rows that are left out may hold anything.
            for part in self._sloping(self.solution, matrix, levels):
                columns -= part
        sample = replace(matrix.sample, stored=list(columns), factors=())
        return Matrix(Placement.dense(len(columns)), sample, matrix.length)

    def identified(self, matrix: Matrix) -> np.ndarray:
        """Which rows have levels whose effects the fit knows in sum."""
        if not self:
            return np.ones(matrix.length, bool)
        levels = self.levels(matrix)

        def total(values: Sequence[np.ndarray]) -> np.ndarray:
            effects = (values[effect][at] for effect, at in enumerate(levels))
            with np.errstate(all="ignore"):
                return np.sum([*effects, *self._sloping(values, matrix, levels)], axis=0)

        return self.overlap.identifies(levels, total)

    def unknown_slopes(self, matrix: Matrix) -> dict[Slope, np.ndarray]:
        """For each slope, which rows need it in a level that does not have it."""
        if not (basis := self.basis):
            return {}
        unknown = basis.unknown(matrix, self.levels(matrix)[basis.effect])
        return dict(zip(self.slopes, unknown, strict=True))

    def _sloping(
        self, values: Sequence[np.ndarray], matrix: Matrix, levels: Sequence[np.ndarray]
    ) -> Iterator[np.ndarray]:
        """What each of the slopes among `values` adds in some rows, which are its last axis."""
        if basis := self.basis:
            at = levels[basis.effect]
            for slopes, left in zip(
                values[len(levels) :], basis.remainders(matrix, at), strict=True
            ):
                yield slopes[at].T * left

    def by_level(self, residual: np.ndarray) -> dict[str, pd.Series]:
        """The effects in a fit's `residual`, and then its slopes.

        The first effect takes all that others leave free.
        """
        import pandas as pd

        if self.remainder is None:
            raise StreamregError(NO_EFFECTS)
        values = [solution @ residual for solution in self.solution]
        shifts = self.remainder.shift * residual
        for number in np.flatnonzero(shifts):
            if self.coding.intercepts[number] == []:
                self._add_to_cell(values, dict(self.coding.columns[number].cell), shifts[number])
        names, indexes = self.names, list(map(self._index, self.terms))
        if basis := self.basis:
            at_zero, slopes = basis.lines(values[len(names) :])
            values[basis.effect] += at_zero
            values[len(names) :] = slopes
            names += [slope.name for slope in self.slopes]
            indexes += [indexes[basis.effect]] * len(slopes)
        self.overlap.normalise(values, root=0)
        return dict(zip(names, map(pd.Series, values, indexes, strict=True), strict=True))

    def connected_sets(self, names: Sequence[str] = ()) -> dict[str, pd.Series]:
        """The set of each level of two effects: those named, or the two with most levels.

        Sets are numbered from 0, in descending order of their number of levels.
        """
        import pandas as pd

        if len(self.terms) < 2:
            raise StreamregError(
                "Connected sets need two absorbed effects, as in 'y ~ x | worker + firm'."
            )
        sizes = self.sizes
        given = [name if name in sizes else name.replace("^", ":") for name in names]
        chosen = set(given or sorted(sizes, key=lambda name: (-sizes[name], name))[:2])
        if len(chosen) != 2 or not chosen <= sizes.keys():
            raise StreamregError(f"Name two of the absorbed effects {listed(self.names)}, or none.")
        pair = sorted(map(self.names.index, chosen))
        labels = self.overlap.between(*pair).labels
        order = np.argsort(-sum(np.bincount(labels[effect]) for effect in pair), kind="stable")
        numbers = np.argsort(order)
        return {
            self.names[at]: pd.Series(numbers[labels[at]], self._index(self.terms[at]), name="set")
            for at in pair
        }

    def _index(self, effect: Effect) -> pd.Index:
        """The labels of an effect's levels."""
        import pandas as pd

        design, indexes = self.coding.design, []
        positions = dict(zip(effect.key, effect.positions, strict=True))
        for variable in effect.term:
            factor = design.factor(variable)
            labels = label_values(design, variable, self.coding.levels[factor], self.rounding)
            indexes.append(pd.Index(labels, name=variable.name)[positions[factor]])
        return indexes[0] if len(indexes) == 1 else pd.MultiIndex.from_arrays(indexes)

    def _add_to_cell(self, values: list[np.ndarray], cell: dict[int, int], amount: float) -> None:
        """Add to the rows of a cell, through the first effect whose levels tell them apart."""
        at = next(at for at, effect in enumerate(self.terms) if cell.keys() <= set(effect.key))
        effect = self.terms[at]
        inside = np.ones(effect.size, bool)
        for factor, positions in zip(effect.key, effect.positions, strict=True):
            inside &= positions == cell.get(factor, positions)
        values[at][inside] += amount
