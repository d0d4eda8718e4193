"""The named columns of a design, now that the levels in its rows are known."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from streamreg.design.contrasts import Block, Role
from streamreg.design.design import Design, multiplied
from streamreg.design.expression import Expression
from streamreg.design.levels import Level, arrange, label_values, spelt_alike
from streamreg.design.placement import Placement, Slots
from streamreg.design.terms import Term, Variable
from streamreg.errors import StreamregError, listed
from streamreg.statistics.moments import Key, Moments
from streamreg.statistics.state import State

#: Factors, each with the position of one of its levels.
Cell = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Column:
    """A numeric column in the rows of one cell, and zero elsewhere."""

    name: str
    block: Block
    numeric: int
    cell: Cell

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
    levels: Mapping[int, np.ndarray]
    #: The origin about which the state sums each numeric column.
    stored_origin: np.ndarray

    @property
    def is_partial(self) -> bool:
        """Whether these are the columns of a sub-model."""
        return self.blocks != self.design.blocks

    def having(self, *roles: Role) -> np.ndarray:
        """The numbers of the columns in some roles."""
        return np.flatnonzero([column.block.role in roles for column in self.columns])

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
        for number, column in enumerate(self.columns):
            is_absorbed = any(set(column.key) <= key for key in absorbed)
            intercepts.append([] if is_absorbed else indicators.get(column.cell))
            if column.numeric == 0 and column.block.role == "regressor":
                indicators.setdefault(column.cell, [number])
                if column.cell and not any(reduced for _, reduced in column.block.subterm):
                    whole = indicators.setdefault((), [])
                    if not whole or self.columns[whole[0]].block == column.block:
                        whole.append(number)
        return intercepts

    @property
    def lookalikes(self) -> dict[str, list[str]]:
        """For each text category that has such, some levels that may be one, typed in two ways."""
        design = self.design
        texts = [variable for variable in design.coded if design.kind(variable).sort == "text"]
        found = {v.name: spelt_alike(self.levels[design.factor(v)]) for v in texts}
        return {name: labels for name, labels in found.items() if labels}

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
        v: arrange(design, v, label_values(design, v, levels[design.factor(v)], state.rounding))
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
    return Coding(design, tuple(blocks), (*columns, _CONSTANT), levels, moments.origin)


def _expand(
    design: Design, block: Block, arranged: Mapping[Variable, tuple[list[Level], Level]]
) -> Iterator[Column]:
    """A block's columns under formulaic's names. The first variable changes fastest."""
    choices: list[list[tuple[str, object]]] = []
    for variable, reduced in block.subterm:
        if design.is_categorical(variable):
            (levels, reference), factor = arranged[variable], design.factor(variable)
            prefix = f"{variable.name}[{'T.' if reduced else ''}"
            used = [level for level in levels if not (reduced and level == reference)]
            choices.append([(f"{prefix}{name}]", (factor, position)) for position, name in used])
        else:
            choices.append(list(variable.numeric_columns))
    for chosen in product(*reversed(choices)):
        name = ":".join(name for name, _ in reversed(chosen)) or "Intercept"
        numeric = multiplied(part for _, part in chosen if isinstance(part, Expression))
        cell = sorted({part for _, part in chosen if isinstance(part, tuple)})
        yield Column(name, block, design.numbers[numeric], tuple(cell))
