"""How absorbed effects overlap, which decides their rank and which of their sums are known.

Rows link the levels of two effects into connected sets (Abowd, Creecy and Kramarz, 2002). Any
amount can move from one effect to the other within a set, so each set costs a unit of rank, and
for two effects nothing else does. With more, the same holds along every branch of a tree that
joins them all. The tree with the most sets gives the best bound, and null vectors found by the
solver supply what it misses, such as the trend that age, period and cohort share, or the
one that year effects share with a slope on the year for each unit.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Self

import numpy as np

#: Null vectors are drawn at unit scale. A norm, or a sum in a row, below these is error.
_LEAST_NORM, _LEAST_SUM = 1e-3, 1e-5
#: One random vector may add next to nothing by chance, but hardly this many.
_SPARE = 2


@dataclass(frozen=True, eq=False)
class Sets:
    """The connected sets of two effects."""

    count: int
    #: For each of the two, by its number, the set of each level.
    labels: Mapping[int, np.ndarray]


@dataclass(frozen=True, eq=False)
class Overlap:
    #: The number of levels of each effect, and the sets of every two.
    sizes: Sequence[int] = ()
    sets: Mapping[frozenset[int], Sets] = field(default_factory=dict)
    #: For an effect that has any, the number of its varying slopes.
    slopes: Mapping[int, int] = field(default_factory=dict)
    #: How many more null vectors are known than the sets account for, and whether that is all.
    hidden: int = 0
    is_exact: bool = True
    #: If there are any, a random combination of them, by effect and level, and then any slopes.
    witness: Sequence[np.ndarray] = ()

    def between(self, a: int, b: int) -> Sets:
        return self.sets[frozenset((a, b))]

    def tree(self, roots: Collection[int]) -> list[tuple[int, int]]:
        """The (parent, child) branches that join all effects to `roots` with the most sets."""
        joined, branches = list(roots), []
        while others := [b for b in range(len(self.sizes)) if b not in joined]:
            choices = [(a, b) for a in joined for b in others]
            branches.append(max(choices, key=lambda pair: self.between(*pair).count))
            joined.append(branches[-1][1])
        return branches

    @property
    def spanned(self) -> dict[int, int]:
        """Each effect without slopes whose levels are unions of another's, with that other."""
        order = sorted(range(len(self.sizes)), key=lambda effect: -self.sizes[effect])
        pairs = reversed(list(combinations(order, 2)))
        spanned = {b: a for a, b in pairs if self.between(a, b).count == self.sizes[b]}
        return {b: a for b, a in spanned.items() if b not in self.slopes}

    def _added(self, roots: Collection[int]) -> int:
        """The most that the other effects can add to the rank of `roots`."""
        return sum(self._alone(b) - self.between(a, b).count for a, b in self.tree(roots))

    def _alone(self, effect: int) -> int:
        """The rank of one effect."""
        return self.sizes[effect] + self.slopes.get(effect, 0)

    @property
    def rank(self) -> int:
        """The rank of the effects' indicators or, unless `is_exact`, an upper bound."""
        return self._alone(0) + self._added([0]) - self.hidden if self.sizes else 0

    def rank_beyond(self, some: Collection[int]) -> int:
        """What the other effects add to the rank of `some`.

        Where three or more are given, or two with slopes, it is an upper bound, as their own rank
        is not known.
        """
        least = {a: max(self.sizes[a], self._alone(a) - self.hidden) for a in some}
        ranks = [self._alone(a) for a in some] + [
            least[a] + least[b] - self.between(a, b).count for a, b in combinations(some, 2)
        ]
        return min(self.rank - max(ranks), self._added(some))

    def normalise(self, values: Sequence[np.ndarray], root: int) -> None:
        """Move amounts towards `root` until each other effect is 0 at the start of each set."""
        for parent, child in reversed(self.tree([root])):
            labels = self.between(parent, child).labels
            amounts = values[child][np.unique(labels[child], return_index=True)[1]]
            values[child][...] -= amounts[labels[child]]
            values[parent][...] += amounts[labels[parent]]

    def identifies(
        self, levels: Sequence[np.ndarray], total: Callable[[Sequence[np.ndarray]], np.ndarray]
    ) -> np.ndarray:
        """Which rows have levels whose effects are known in sum: null vectors `total` 0 there."""
        known = np.min(levels, axis=0) >= 0
        for a, b in self.tree([0]):
            labels = self.between(a, b).labels
            known &= labels[a][levels[a]] == labels[b][levels[b]]
        if self.witness:
            known &= np.abs(total(self.witness)) < _LEAST_SUM
        return known

    def completed(self, draw: Callable[[int], list[np.ndarray]], most: int) -> Self:
        """With the null vectors that the sets miss, from at most `most` random ones.

        `draw` gives a number of them, as (levels, number) for each effect. Random vectors stay
        independent until they span their space, so the search ends when they add nothing.
        """
        if len(self.sizes) - len(self.spanned) <= (1 if self.slopes else 2):
            return self
        skipped: Collection[int]
        if self.slopes:  # The other effects decide that one's part of a null vector.
            (root,) = skipped = self.slopes.keys()
        else:
            # On any one branch the sets are the whole story. The largest has most of the error too.
            root = int(np.argmax(self.sizes))
            skipped = max(self.tree([root]), key=lambda pair: sum(self.sizes[a] for a in pair))
        compared = [a for a in range(len(self.sizes)) if a not in skipped]
        drawn, found, witness = 0, 0, list[np.ndarray]()
        columns = []
        while drawn < min(found + _SPARE, most):
            vectors = draw(min(max(_SPARE, drawn), most - drawn))
            self.normalise(vectors, root)
            witness = witness or [values[:, 0].copy() for values in vectors]
            columns.append(np.vstack([vectors[a] for a in compared]))
            drawn += vectors[0].shape[1]
            found = int(np.linalg.matrix_rank(np.hstack(columns), tol=_LEAST_NORM))
        is_exact = drawn >= found + _SPARE
        return replace(self, hidden=found, is_exact=is_exact, witness=witness if found else ())
