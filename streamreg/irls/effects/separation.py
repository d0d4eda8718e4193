"""Find the rows whose response, such as a count of 0, one or two effects can predict perfectly.

The likelihood then rises for ever as some effects go to infinity, and those rows say nothing about
any coefficient. Let one effect rise by a and the other fall by b. A row above the least possible
response objects unless a ≥ b, and one below the greatest unless a ≤ b. With an arc for each such
objection, a = b is forced just within the strongly connected components of the levels. So the rows
between components are the separated ones. Among them are those of a level whose responses are all
0 or all 1, and of any level that becomes so as others go.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from streamreg.design.design import Design
from streamreg.design.left_out import LeftOut, LevelSet
from streamreg.design.rows import naming_bad_values, select_rows
from streamreg.errors import StreamregError
from streamreg.estimation.absorption.counting import count_levels
from streamreg.estimation.absorption.levels import Levels
from streamreg.irls.effects.pattern import Pattern, added
from streamreg.passes import Runner
from streamreg.passes.blas import single_threaded
from streamreg.sources.base import Batch, Request


def without_separated(design: Design, runner: Runner) -> Design:
    """The design of a generalised linear model that leaves those rows out, and counts them."""
    levels = count_levels(design, runner)
    pattern = Pattern.of(levels)
    marks = every = runner.run(_Mark(design, pattern))
    # With more than two effects, the rows that one pair separates may free another's.
    while marks.nobs and (found := _separated(levels, pattern, marks.sides)):
        design = replace(design, left_out=design.left_out + LeftOut(found))
        marks = runner.run(_Mark(design, pattern))
    if not marks.nobs:
        raise StreamregError(
            f"The absorbed effects predict {design.formula.responses[0].name!r} perfectly in "
            "every row, as when it is constant within their levels. Absorb fewer effects."
        )
    return replace(design, left_out=design.left_out + LeftOut(separated=every.nobs - marks.nobs))


class _Marks(NamedTuple):
    #: For each crossing, or for a lone effect, whether each entry has a response above the least
    #: possible, and whether it has one below the greatest.
    sides: list[np.ndarray]
    nobs: int


@dataclass(frozen=True, eq=False)
class _Mark:
    """The job that marks each pair of levels, or each level of a lone effect."""

    design: Design
    pattern: Pattern
    bulky = True
    uses_blas = False

    @property
    def request(self) -> Request:
        return self.design.request

    def scan(self, batches: Iterable[Batch]) -> _Marks:
        design, pattern, nobs = self.design, self.pattern, 0
        sizes = [pairs.size for pairs in pattern.pairs] or [pattern.effects[0].size]
        marks = [np.zeros((2, size), bool) for size in sizes]
        for batch in batches:
            with naming_bad_values(batch):
                rows = select_rows(design, batch)
                if not rows.kept.size:
                    continue
                y = rows.kept.take(rows.numbers(design.formula.responses[0].expression))
            # A response out of range is on neither side, so it stays to be refused.
            side, levels = design.family.sides(y), pattern.levels(rows)
            chosen = np.flatnonzero(side >= 0), np.flatnonzero(side <= 0)
            places = [pairs.places(levels) for pairs in pattern.pairs] or levels
            for both, at in zip(marks, places, strict=True):
                for marked, some in zip(both, chosen, strict=True):
                    marked[at.take(some)] = True
            nobs += rows.count
        return _Marks(marks, nobs)

    def merge(self, parts: Sequence[_Marks]) -> _Marks:
        return _Marks(added([part.sides for part in parts]), sum(part.nobs for part in parts))


@single_threaded()
def _separated(levels: Levels, pattern: Pattern, marks: Sequence[np.ndarray]) -> list[LevelSet]:
    """The levels whose rows are all separated, and then the separated pairs of other levels."""
    effects = pattern.effects
    emptied = [np.zeros(effect.size, bool) for effect in effects]
    if not pattern.pairs:
        emptied[0][:] = marks[0][0] != marks[0][1]
    between = []
    for pairs, (above, below) in zip(pattern.pairs, marks, strict=False):
        rows, columns = _components(pairs.matrix(above), pairs.matrix(below))
        sizes = np.bincount(np.concatenate([rows, columns]))
        first, second = pairs.matrix(above != below).nonzero()
        is_between = rows[first] != columns[second]
        first, second = first[is_between], second[is_between]
        emptied[pairs.a][first[sizes[rows[first]] == 1]] = True
        emptied[pairs.b][second[sizes[columns[second]] == 1]] = True
        between.append((pairs.a, first, pairs.b, second))
    found = [{effect: mask} for effect, mask in zip(effects, emptied, strict=True) if mask.any()]
    for a, first, b, second in between:
        if (stays := ~(emptied[a][first] | emptied[b][second])).any():
            found.append({effects[a]: first[stays], effects[b]: second[stays]})
    return list(map(levels.labelled, found))


def _components(above: Any, below: Any) -> list[np.ndarray]:
    """The strongly connected component of each row and of each column of two matrices of marks."""
    if isinstance(above, np.ndarray):
        return _components_of_few(above.astype(np.float32), below.astype(np.float32))
    graph = sparse.block_array([[None, above], [below.T, None]], format="csr")
    graph.eliminate_zeros()  # The search takes any stored entry for an arc.
    return np.split(connected_components(graph, connection="strong")[1], [above.shape[0]])


def _components_of_few(above: np.ndarray, below: np.ndarray) -> list[np.ndarray]:
    """A row is only a path between the few columns, and joins a set that it leaves and enters."""
    count, columns = connected_components(below.T @ above, connection="strong")
    members = np.eye(count, dtype=np.float32)[columns]
    inside = (above @ members > 0) & (below @ members > 0)
    alone = count + np.arange(len(inside))
    return [np.where(inside.any(axis=1), inside.argmax(axis=1), alone), columns]
