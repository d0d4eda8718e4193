"""What a fit says of new rows: predictions, their intervals, and its error on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from streamreg.design.definition import Definition, FamilyOptions
from streamreg.design.design import Design
from streamreg.design.kinds import kind_of, rounding
from streamreg.design.levels import label_values
from streamreg.design.matrix import Matrix
from streamreg.design.rounding import measure_errors
from streamreg.design.rows import Rows, naming_bad_values, select_rows
from streamreg.design.terms import Formula, Term, Variable, term_name
from streamreg.errors import StreamregError, absent_column
from streamreg.estimation.estimate import Coefficients
from streamreg.estimation.gram import Gram
from streamreg.irls.estimate import GLMEstimate
from streamreg.sources.base import Batch, Source

#: A new row keeps to a relation among the fitted columns if it is off by no more than this
#: multiple of its stored values' rounding, plus this share of their spread.
_ROUNDING_MULTIPLE, _SPREAD_SHARE = 16.0, 1e-7


def design_for(
    fit: Coefficients,
    source: Source,
    *,
    inputs: bool = False,
    response: bool = False,
    weights: str | None = None,
    frequency: str | None = None,
    filter: str | None = None,
) -> Design:
    """A design that reads from new rows only the named parts of a fit, or of its sub-model."""
    fitted, blocks = fit.coding.design, fit.coding.blocks

    def terms(role: str) -> tuple[Term, ...]:
        return tuple(dict.fromkeys(block.term for block in blocks if block.role == role))

    formula = Formula(fit.coding.columns[fit.response].term if response else (), ())
    if inputs:
        formula = replace(formula, terms=terms("regressor"), endogenous=terms("endogenous"))
        formula = replace(formula, absorbed=fitted.formula.absorbed, slopes=fitted.formula.slopes)
    if not isinstance(filter, str | None):
        raise StreamregError("filter takes a condition as text, such as 'x > 0'.")
    definition = Definition(fitted.definition.formula, weights, frequency, filter or None)
    if inputs:
        link = {name: getattr(fitted.definition, name) for name in FamilyOptions.__annotations__}
        definition = replace(definition, **link)
    design = replace(fitted, definition=definition, formula=formula, recent=None)
    names = [*design.required, *(design.filter.columns if design.filter else ())]
    kinds = {
        field.name: fitted.kinds.get(field.name) or kind_of(field, source.name)
        for field in fields_of(source, names)
    }
    design = replace(design, kinds=kinds)
    design.check()
    return design


def fields_of(source: Source, names: Sequence[str]) -> list[pa.Field]:
    found = {field.name: field for field in source.schema(names)}
    for name in names:
        if name not in found:
            raise absent_column(name, source.name, found)
    return [found[name] for name in names]


def usable_rows(design: Design, batch: Batch) -> Rows:
    """`select_rows` for rows that no fit has vetted."""
    with naming_bad_values(batch):
        rows = select_rows(design, batch)
        if rows.kept.size:
            rows.require_finite()
    return rows


@dataclass(frozen=True, eq=False)
class Predictor:
    """Gives the matrix of new rows, once sure that the fit determines their predictions."""

    fit: Coefficients
    #: For each column of the matrix: its shift, its typical distance from that, and its rounding.
    shift: np.ndarray
    spread: np.ndarray
    rounding: np.ndarray

    @classmethod
    def of(cls, fit: Coefficients, gram: Gram) -> Predictor:
        return cls(fit, gram.shift, gram.spreads[0], gram.rounding)

    def matrix(self, rows: Rows) -> Matrix:
        fit = self.fit
        plain = Matrix.of(fit.coding, rows)
        self._require_known_levels(rows, plain)
        self._require_known_slopes(rows, plain)
        if not (linked := rows.kept.take(fit.effects.identified(plain))).all():
            row = int(linked.argmin())
            raise StreamregError(
                f"Cannot predict {rows.place(row)}: no rows of the fit link its absorbed levels, "
                "so the sum of their effects is unknown. Leave such rows out with a filter."
            )
        matrix = fit.effects.remove(plain)
        self._require_estimable(rows, plain, matrix)
        return matrix

    def _require_known_levels(self, rows: Rows, matrix: Matrix) -> None:
        design = self.fit.coding.design
        for variable in rows.design.factors:
            factor = design.factor(variable)
            if (unseen := rows.kept.take(matrix.levels(factor)) < 0).any():
                row = int(unseen.argmax())
                keys, vocabulary = matrix.sample.factors[factor]
                key = int(rows.kept.take(keys)[row])
                label = np.array([key if vocabulary is None else vocabulary[key]], object)
                fractional = {c: 1.0 for c in rows.columns if rounding(rows.columns[c].type)}
                (value,) = label_values(design, variable, label, fractional)
                raise StreamregError(
                    f"Cannot predict {rows.place(row)}: {variable.name!r} has the level "
                    f"{str(value)!r}, which no row of the fit has. Leave such rows out with a "
                    "filter, or fit on data that has the level."
                )

    def _require_known_slopes(self, rows: Rows, matrix: Matrix) -> None:
        for slope, unknown in self.fit.effects.unknown_slopes(matrix).items():
            if (needs := rows.kept.take(unknown)).any():
                raise StreamregError(
                    f"Cannot predict {rows.place(int(needs.argmax()))}: it needs the slope on "
                    f"{slope.variable.name!r} of a level of {term_name(slope.effect)!r} that "
                    "varied too little in the fit to have one. Leave such rows out with a filter."
                )

    def _require_estimable(self, rows: Rows, plain: Matrix, matrix: Matrix) -> None:
        """Refuse a row that breaks a relation for which a coefficient was left out."""
        fit = self.fit
        if not len(fit.aliases):
            return
        errors = _ROUNDING_MULTIPLE * np.maximum(self.rounding, self._rounding_in(rows))
        typical = errors * (np.abs(self.shift) + self.spread) + _SPREAD_SHARE * self.spread
        for name, alias in fit.relations.items():
            excess = np.abs(rows.kept.take(matrix @ alias)) - np.abs(alias) @ typical
            if (excess > 0).any():  # Rows with unusually large values have more rounding.
                values, columns = plain.entries()
                allowance = np.append(np.abs(alias) * (errors + _SPREAD_SHARE), 0.0)
                excess -= rows.kept.take((allowance[columns] * np.abs(values)).sum(axis=0))
            if (broken := excess > 0).any():
                row = int(broken.argmax())
                raise StreamregError(
                    f"Cannot predict {rows.place(row)}: it needs a coefficient that is not "
                    f"estimable, such as that of {name!r}, as the fit's notes explain. "
                    "Leave such rows out with a filter, or drop the term."
                )

    def _rounding_in(self, rows: Rows) -> np.ndarray:
        """The rounding of each column of the matrix, in the types that new rows come in."""
        coding, measured = self.fit.coding, measure_errors(rows)
        relative, absolute = np.zeros((2, len(coding.design.numerics)))
        for expression, name in rows.design.numerics.items():
            if (number := coding.design.numbers.get(expression)) is None:
                continue
            if name in measured:
                absolute[number] = np.sqrt(measured[name].squares / measured[name].weight)
            else:
                stored = (rounding(rows.columns[c].type) for c in expression.columns)
                relative[number] = max(stored, default=0.0)
        numerics, sizes = [c.numeric for c in coding.columns], np.abs(self.shift) + self.spread
        return relative[numerics] + absolute[numerics] / np.where(sizes > 0, sizes, np.inf)


def linear_predictor(fit: GLMEstimate, rows: Rows) -> np.ndarray:
    """η, with the offset, in rows that `Predictor.matrix` has accepted."""
    if rows.design.offset is None:
        return fit.linear(rows)
    offset = np.asarray(rows.numbers(rows.design.offset), float)
    rows.require_finite_values(str(rows.design.definition.offset), offset)
    return fit.linear(rows) + offset


def values_of(variable: Variable, rows: Rows) -> np.ndarray:
    values = rows.sample.numbers[rows.design.numbers[variable.expression] - 1]
    return values.astype(np.float64, copy=False)
