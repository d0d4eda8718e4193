"""Find the rows whose response, such as a count of 0, one or two effects can predict perfectly.

The likelihood then rises for ever as some effects go to infinity, and those rows say nothing about
any coefficient. Let one effect rise by a and the other fall by b. A row above the least possible
response objects unless a ≥ b, and one below the greatest unless a ≤ b. With an arc for each such
objection, a = b is forced just within the strongly connected components of the levels. So the rows
between components are the separated ones. Among them are those of a level whose responses are all
0 or all 1, and of any level that becomes so as others go.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from streamreg.design.coding import Coding
from streamreg.design.design import Design
from streamreg.design.left_out import LeftOut, LevelSet
from streamreg.design.matrix import Matrix
from streamreg.design.rows import select_rows
from streamreg.estimation.absorption.levels import level_set
from streamreg.estimation.absorption.pattern import Pattern, added
from streamreg.passes import Runner
from streamreg.passes.blas import single_threaded
from streamreg.sources.base import Batch, Request


def without_separated(
    coding: Coding, pattern: Pattern, bounds: tuple[float, float], runner: Runner
) -> Design:
    """The design that leaves those rows out, for a response that lies within some `bounds`."""
    design = coding.design
    while True:
        marks = runner.run(_Mark(design, coding, pattern, bounds))
        with single_threaded():
            found = list(_separated(coding, pattern, marks))
        design = replace(design, left_out=design.left_out + LeftOut(found))
        # With more than two effects, the rows that one pair separates may free another's.
        if not found or len(pattern.effects) <= 2:
            return design


@dataclass(frozen=True, eq=False)
class _Mark:
    """The job that marks each pair of levels, or each level of a lone effect, twice over.

    The marks say whether it has a response above the lower bound, and one below the upper.
    """

    design: Design
    coding: Coding
    pattern: Pattern
    bounds: tuple[float, float]
    bulky = True
    uses_blas = False

    @property
    def request(self) -> Request:
        return self.design.request

    def scan(self, batches: Iterable[Batch]) -> list[np.ndarray]:
        pattern, (response,) = self.pattern, self.design.formula.responses
        sizes = [pairs.size for pairs in pattern.pairs] or [pattern.effects[0].size]
        marks = [np.zeros((2, size), bool) for size in sizes]
        for batch in batches:
            rows = select_rows(self.design, batch)
            if not rows.kept.size:
                continue
            levels = pattern.levels(Matrix.of(self.coding, rows))
            values = rows.kept.take(rows.numbers(response.expression))
            sides = np.flatnonzero(values > self.bounds[0]), np.flatnonzero(values < self.bounds[1])
            places = [pairs.places(levels) for pairs in pattern.pairs] or levels
            for both, at in zip(marks, places, strict=True):
                for marked, side in zip(both, sides, strict=True):
                    marked[at.take(side)] = True
        return marks

    def merge(self, parts: Sequence[list[np.ndarray]]) -> list[np.ndarray]:
        return added(parts)


def _separated(coding: Coding, pattern: Pattern, marks: Sequence[np.ndarray]) -> Iterator[LevelSet]:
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
    for effect, is_emptied in zip(effects, emptied, strict=True):
        if is_emptied.any():
            yield level_set(coding.design, coding.levels, {effect: is_emptied})
    for a, first, b, second in between:
        if (stays := ~(emptied[a][first] | emptied[b][second])).any():
            levels = {effects[a]: first[stays], effects[b]: second[stays]}
            yield level_set(coding.design, coding.levels, levels)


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
