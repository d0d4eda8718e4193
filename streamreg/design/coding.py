"""The named columns of a design, now that the levels in its rows are known."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from streamreg.design.contrasts import Block, Role
from streamreg.design.design import Design
from streamreg.design.expression import Expression
from streamreg.design.levels import Level, arrange, label_values
from streamreg.design.objections import level_objections
from streamreg.design.placement import Placement, Slots
from streamreg.design.terms import Term, Variable, term_name
from streamreg.design.text import lookalike_message, lookalikes
from streamreg.design.transforms.polynomials import multiplied
from streamreg.errors import StreamregError, listed
from streamreg.statistics.labels import LabelArray
from streamreg.statistics.moments import Key, Moments
from streamreg.statistics.state import State

#: Factors, each with the position of one of its levels.
Cell = tuple[tuple[int, int], ...]

#: An effect or a group with more levels is an identifier, in which case may well matter.
_MOST_NAMES = 10_000


@dataclass(frozen=True)
class Column:
    """A numeric column in the rows of one cell, and zero elsewhere."""

    name: str
    block: Block
    numeric: int
    cell: Cell
    #: The categories that are at their reference level here, as they keep all their levels.
    references: tuple[Variable, ...] = ()

    @property
    def term(self) -> Term:
        return self.block.term

    @property
    def key(self) -> Key:
        return tuple(sorted({factor for factor, _ in self.cell}))


_CONSTANT = Column("1", Block((), "constant", ()), 0, ())


@dataclass(frozen=True, eq=False)
class Coding:
    """Regressors, endogenous terms, instruments and responses, and last of all a constant."""

    design: Design
    blocks: tuple[Block, ...]
    columns: tuple[Column, ...]
    levels: Mapping[int, LabelArray]
    #: The origin about which the state sums each numeric column.
    stored_origin: np.ndarray
    #: The columns that a solve left out, and from which other levels of their terms are measured.
    baselines: tuple[int, ...] = ()

    @property
    def is_partial(self) -> bool:
        """Whether these are the columns of a sub-model."""
        return self.blocks != self.design.blocks

    def having(self, *roles: Role) -> np.ndarray:
        """The numbers of the columns in some roles."""
        return np.flatnonzero([column.block.role in roles for column in self.columns])

    def reordered(self, order: np.ndarray) -> Coding:
        return replace(self, columns=tuple(self.columns[number] for number in order))

    def names(self, columns: Sequence[int] | np.ndarray) -> list[str]:
        return [self.columns[number].name for number in columns]

    @cached_property
    def intercepts(self) -> list[list[int] | None]:
        """Each column's intercepts: earlier regressors that add up to the indicator of its cell.

        Shifting a column changes only the coefficients of its intercepts. The list is empty where
        absorbed effects do their work, and None for a column that has none and is not shifted.
        """
        absorbed = [set(self.design.key(term)) for term in self.design.formula.absorbed]
        indicators: dict[Cell, list[int]] = {}
        intercepts: list[list[int] | None] = []
        unseen = Counter(id(column.block) for column in self.columns if column.numeric == 0)
        for number, column in enumerate(self.columns):
            is_absorbed = any(set(column.key) <= key for key in absorbed)
            intercepts.append([] if is_absorbed else indicators.get(column.cell))
            if column.numeric == 0 and column.block.role == "regressor":
                indicators.setdefault(column.cell, [number])
                unseen[id(block := column.block)] -= 1
                if not unseen[id(block)] and not any(reduced for _, reduced in block.subterm):
                    indicators.setdefault(
                        (), [k for k, c in enumerate(self.columns) if c.block is block]
                    )
        return intercepts

    @cached_property
    def objections(self) -> list[str]:
        """Why the formula would not be fitted as it was meant, now that its levels are known."""
        design = self.design
        absorbed: dict[Variable, Any] = {
            v: self.levels[design.factor(v)] for t in design.formula.absorbed for v in t
        }
        coded = dict.fromkeys(v for block in self.blocks for v in design.categories(block.subterm))
        return [
            *(() if self.is_partial else design.objections),
            *level_objections(design.formula, absorbed),
            *(lookalike_message(v.name, v.code, alike) for v, alike in self._alike(coded)),
        ]

    @cached_property
    def caveats(self) -> list[str]:
        """Objections that were let pass, baselines that nobody chose, and labels in doubt."""
        design = self.design
        keys = dict.fromkeys([*design.groups, *(v for t in design.formula.absorbed for v in t)])
        named = [v for v in keys if len(self.levels[design.factor(v)]) <= _MOST_NAMES]
        doubts = [
            f"{v.name!r} has levels that are spelt almost alike: {listed(alike)}. They are kept "
            "apart. If they mean the same, correct the data"
            + ("." if v in design.groups else f", or write strip(lower({v.code})).")
            for v, alike in self._alike(named)
        ]
        return [*self.objections, *self._baseline_caveats(), *doubts]

    def _baseline_caveats(self) -> Iterator[str]:
        unnamed: dict[Term, list[str]] = defaultdict(list)
        for column in (self.columns[number] for number in self.baselines):
            if all(variable.reference is None for variable in column.references):
                unnamed[column.term].append(column.name)
        for term, names in unnamed.items():
            yield (
                f"The levels of {term_name(term)!r} are collinear with other terms or effects, so "
                f"their coefficients are measured from {listed(names)}, taken as zero."
            )

    def _alike(self, variables: Iterable[Variable]) -> Iterator[tuple[Variable, list[str]]]:
        """The bare text variables that have levels spelt almost alike, with those levels."""
        design = self.design
        for variable in variables:
            is_bare = not variable.marked and variable.expression.operation != "fold"
            is_text = is_bare and design.kind(variable).sort == "text"
            if is_text and (alike := lookalikes(self.levels[design.factor(variable)])):
                yield variable, alike

    @cached_property
    def placement(self) -> Placement:
        origin = self.stored_origin.copy()
        for column, intercepts in zip(self.columns, self.intercepts, strict=True):
            if intercepts is None:
                origin[column.numeric] = 0
        slots: dict[Key, dict[tuple[int, int, int], np.ndarray]] = defaultdict(dict)
        repeats: Counter[tuple[int, int, Cell]] = Counter()
        for number, column in enumerate(self.columns):
            key, cell, identity = column.key, dict(column.cell), id(column.block)
            repeats[identity, column.numeric, column.cell] += 1
            slot = column.numeric, identity, repeats[identity, column.numeric, column.cell]
            if slot not in slots[key]:
                slots[key][slot] = np.full([len(self.levels[factor]) for factor in key], -1)
            if len(cell) == len(column.cell):  # Else it asks two levels of one factor, and is zero.
                slots[key][slot][tuple(cell[factor] for factor in key)] = number
        stacked = {
            key: Slots(np.array([slot[0] for slot in grids]), np.stack([*grids.values()], axis=-1))
            for key, grids in slots.items()
        }
        grouped = self.design.key(self.design.groups)
        return Placement(len(self.columns), stacked, self.levels, origin, grouped)


def require_rows(state: State) -> Moments:
    """The moments of a state, which has them unless no row was usable."""
    if state.moments is None:
        lacking = ", ".join(f"{rows:,} lack {name!r}" for name, rows in state.missing.items())
        reason = f"Of its rows, {lacking}." if lacking else "Check the filter and the weights."
        raise StreamregError(f"The data has no usable rows. {reason}")
    return state.moments


def code_columns(design: Design, state: State, blocks: Sequence[Block] | None = None) -> Coding:
    """The columns of a design, or of other `blocks` whose products its state also has."""
    moments = require_rows(state)
    levels = {factor: moments.levels(factor) for factor in range(len(design.factors))}
    blocks = design.blocks if blocks is None else blocks
    arranged = {
        v: _arrange(design, v, label_values(design, v, levels[design.factor(v)], state.rounding))
        for v in dict.fromkeys(v for block in blocks for v in design.categories(block.subterm))
    }
    columns = [column for block in blocks for column in _expand(design, block, arranged)]
    if any(column.name == "Intercept" and column.term for column in columns):
        columns = [
            column if column.term else replace(column, name="(Intercept)") for column in columns
        ]
    counts = Counter(c.name for c in columns if c.block.role in ("regressor", "endogenous"))
    if clashes := [name for name, count in counts.items() if count > 1]:
        raise StreamregError(f"Two coefficients would be named {listed(clashes)}. Rename a column.")
    coding = Coding(design, tuple(blocks), (*columns, _CONSTANT), levels, moments.origin)
    if design.strict and coding.objections:
        raise StreamregError(coding.objections[0])
    return coding


class _Levels(NamedTuple):
    ordered: list[Level]
    references: set[Level]


class _Choice(NamedTuple):
    """What one variable gives to a column."""

    name: str
    #: A numeric column, or a factor with the position of a level.
    part: Expression | tuple[int, int]
    reference_of: Variable | None = None


def _arrange(design: Design, variable: Variable, values: list[object]) -> _Levels:
    ordered, reference = arrange(design, variable, values)
    others = [replace(variable, reference=label) for label in variable.more_references]
    return _Levels(ordered, {reference, *(arrange(design, v, values)[1] for v in others)})


def _expand(design: Design, block: Block, levels: Mapping[Variable, _Levels]) -> Iterator[Column]:
    """A block's columns under formulaic's names, and pyfixest's for ``i()``.

    The first operand changes fastest, but inside ``i()`` the second variable does.
    """
    operands: list[list[tuple[_Choice, ...]]] = []
    for variable, reduced in block.subterm:
        choices = list(_choices(design, variable, reduced, levels.get(variable)))
        firsts = operands.pop() if variable.is_second else [()]
        operands.append([(*first, choice) for first in firsts for choice in choices])
    for picked in product(*reversed(operands)):
        chosen = [choice for operand in reversed(picked) for choice in operand]
        numeric = multiplied(c.part for c in chosen if isinstance(c.part, Expression))
        yield Column(
            ":".join(choice.name for choice in chosen) or "Intercept",
            block,
            design.numbers[numeric],
            tuple(sorted({c.part for c in chosen if isinstance(c.part, tuple)})),
            tuple(c.reference_of for c in chosen if c.reference_of),
        )


def _choices(
    design: Design, variable: Variable, reduced: bool, levels: _Levels | None
) -> Iterator[_Choice]:
    if levels is None:
        yield from (_Choice(*column) for column in variable.numeric_columns)
        return
    factor, mark = design.factor(variable), "T." if reduced else ""
    for level in levels.ordered:
        is_reference = level in levels.references
        if not (reduced and is_reference):
            name = f"{variable.name}[{mark}{level.name}]"
            name = f"{variable.prefix}::{level.name}" if variable.prefix else name
            yield _Choice(name, (factor, level.position), variable if is_reference else None)
