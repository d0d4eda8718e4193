"""Average marginal effects, with their gradients for the delta method.

That of a number is the mean slope of the fitted mean. That of a category's level is the mean change
from putting every row at the reference level to putting it at that one.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streamreg.design.derivative import ZERO, derivative, jumps
from streamreg.design.expression import Expression, column
from streamreg.design.levels import arrange, label_values
from streamreg.design.matrix import Matrix
from streamreg.design.placement import Placement
from streamreg.design.rows import Rows
from streamreg.design.terms import Variable
from streamreg.errors import StreamregError, suggestion
from streamreg.estimation.collinearity import dependencies, elimination
from streamreg.estimation.delta import Tangents
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.gram import Gram
from streamreg.irls.estimate import GLMEstimate
from streamreg.irls.working import WorkingRows
from streamreg.passes import Runner
from streamreg.sources.base import Batch, Request
from streamreg.statistics.labels import Labels
from streamreg.statistics.state import State

MOST_LEVELS = 200


@dataclass(frozen=True)
class Slope:
    name: str
    #: The derivative of each numeric column after the constant, and that of the offset.
    derivatives: Sequence[Expression]
    offset: Expression


@dataclass(frozen=True)
class Contrast:
    name: str
    factor: int
    #: Positions among the factor's levels.
    level: int
    reference: int


def variables_of(fit: Estimate) -> list[str]:
    """The columns that the fit's terms are made of."""
    return list(dict.fromkeys(c for term in fit.terms for v in term for c in v.expression.columns))


def margins_of(fit: Estimate, state: State, name: str) -> list[Slope | Contrast]:
    design, by = fit.coding.design, column(name)
    if name not in (known := variables_of(fit)):
        raise StreamregError(f"No term has the column {name!r}. {suggestion(str(name), known)}")
    absorbed = [v for term in (*design.formula.absorbed, *design.formula.slope_terms) for v in term]
    if any(name in variable.expression.columns for variable in absorbed):
        raise _refusal(name, "it is among the absorbed effects too, which have no errors")
    if absorbed and not any(
        {c for v in t for c in v.expression.columns} == {name} for t in fit.terms
    ):
        raise _refusal(name, "the effects may absorb part of it. Add it as a term of its own")
    used = {v: None for term in fit.terms for v in term if name in v.expression.columns}
    if categories := [v for v in used if design.is_categorical(v)]:
        expressions = {v.expression for v in used}
        if len(categories) < len(used) or len(expressions) > 1 or expressions.pop().columns[1:]:
            raise _refusal(name, "it is in a category together with other terms or columns")
        return list(_contrasts(fit, state, categories[0]))
    numbers = {fit.coding.columns[at].numeric for at in fit.columns}
    concrete = [
        design.learned.concrete(x) if at in numbers else ZERO for x, at in design.numbers.items()
    ]
    if any(jumps(x, by) for x in concrete) or design.kinds[name].sort == "text":
        remedy = "Write a hinge as np.maximum(x - 5, 0), and a step alone as C(x > 5)"
        raise _refusal(name, f"a term changes with it in steps. {remedy}")
    offset = derivative(design.offset or ZERO, by)
    if set(derivatives := [derivative(x, by) for x in concrete[1:]]) == {ZERO}:
        raise _refusal(name, "only its gaps are in the model. Name the other columns")
    return [Slope(name, derivatives, offset)]


def _contrasts(fit: Estimate, state: State, variable: Variable) -> Iterator[Contrast]:
    design = fit.coding.design
    factor = design.factor(variable)
    labels = label_values(design, variable, fit.coding.levels[factor], state.rounding)
    if len(labels) > MOST_LEVELS:
        raise _refusal(variable.name, f"it has more than {MOST_LEVELS} levels")
    ordered, reference = arrange(design, variable, labels)
    for level in ordered:
        if level != reference:
            name = f"{variable.prefix or variable.name}[T.{level.name}]"
            yield Contrast(name, factor, level.position, reference.position)


def _refusal(name: str, reason: str) -> StreamregError:
    return StreamregError(f"{name!r} has no marginal effect here, as {reason}.")


def average_margins(
    fit: Estimate, gram: Gram, margins: Sequence[Slope | Contrast], runner: Runner
) -> Tangents:
    """One that depends on a coefficient without an estimate is NaN."""
    solved = fit.last if isinstance(fit, GLMEstimate) else fit
    sums = runner.run(_SumMargins(fit, solved, margins))
    if sums[-1, 1] != fit.nobs:
        raise StreamregError("The data has changed since the fit. Fit it again.")
    means = sums[:-1] / sums[-1, 0]
    if not (is_finite := np.isfinite(means).all(axis=1)).all():
        raise _refusal(margins[int(is_finite.argmin())].name, "some row has no finite slope")
    gradients, lost = means[:, fit.columns], ~solved.estimable
    relations = dependencies(solved, elimination(solved, gram))
    gaps = np.abs(gradients[:, lost] - gradients @ relations.T)
    is_known = (gaps <= 1e-7 * (np.abs(gradients) @ np.abs(relations.T))).all(axis=1)
    values, names = np.where(is_known, means[:, -1], np.nan), [margin.name for margin in margins]
    return Tangents(fit.names, gradients, np.zeros(len(names)), names, values)


@dataclass(frozen=True, eq=False)
class _SumMargins:
    """The job whose result has a row for each margin: its gradient over the matrix, then its value.

    A last row has the total weight and the count of the rows.
    """

    fit: Estimate
    #: With a finite value for every coefficient that the solve gave one.
    solved: Estimate
    margins: Sequence[Slope | Contrast]

    @property
    def request(self) -> Request:
        return self.fit.coding.design.request

    @cached_property
    def _placement(self) -> Placement:
        """Coefficients belong to the columns as they are, and not less their origin."""
        placement = self.fit.coding.placement
        return replace(placement, origin=np.zeros_like(placement.origin))

    @cached_property
    def _params(self) -> np.ndarray:
        params = np.zeros(self._placement.size)
        params[self.fit.columns] = np.nan_to_num(self.solved.params)
        return params

    @cached_property
    def _varies(self) -> np.ndarray:
        """Which columns of the matrix have a derivative: all but the plain indicators."""
        return np.array([entry.numeric > 0 for entry in self.fit.coding.columns])

    def scan(self, batches: Iterable[Batch]) -> np.ndarray:
        total = self.merge([])
        for batch in batches:
            rows = self.fit.rows(self.fit.coding.design, batch)
            if rows.kept.size:
                with np.errstate(all="ignore"):  # Rows that are left out hold anything.
                    total += self._sums(rows)
        return total

    def merge(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        return sum(parts, np.zeros((len(self.margins) + 1, self._placement.size + 1)))

    def _sums(self, rows: Rows) -> np.ndarray:
        eta = rows.eta if isinstance(rows, WorkingRows) else None
        observed = rows.observed if isinstance(rows, WorkingRows) else rows
        length = rows.batch.data.num_rows
        weights = np.ones(length) if observed.sample.weights is None else observed.sample.weights
        sample = replace(observed.sample, rows=rows.kept, weights=weights)
        matrix, sums = Matrix(self._placement, sample, length), self.merge([])
        rest = None if eta is None else eta - matrix @ self._params
        at_level: dict[tuple[int, int], np.ndarray] = {}
        for total, margin in zip(sums, self.margins, strict=False):
            if isinstance(margin, Slope):
                total += self._slope(margin, rows, matrix, eta)
                continue
            for level, sign in (margin.level, 1), (margin.reference, -1):
                if (key := (margin.factor, level)) not in at_level:
                    at_level[key] = self._at_level(*key, matrix, rest)
                total += sign * at_level[key]
        sums[-1, :2] = rows.kept.take(weights).sum(), rows.count
        return sums

    def _slope(
        self, slope: Slope, rows: Rows, matrix: Matrix, eta: np.ndarray | None
    ) -> np.ndarray:
        def values(expression: Expression) -> np.ndarray:
            return np.broadcast_to(rows.numbers(expression), matrix.length)

        changes = replace(
            matrix, sample=replace(matrix.sample, stored=[*map(values, slope.derivatives)])
        )
        rate = changes @ (self._params * self._varies) + values(slope.offset)
        steepness = np.ones(1) if eta is None else rows.design.family.mean_slope(eta)
        total = _summed(changes, steepness, steepness * rate) * np.append(self._varies, True)
        if eta is not None:
            total += _summed(matrix, rows.design.family.mean_bend(eta) * rate, np.zeros(1))
        return total

    def _at_level(
        self, factor: int, level: int, matrix: Matrix, rest: np.ndarray | None
    ) -> np.ndarray:
        """The sums with every row at one level. A GLM's η has the `rest` besides its terms."""
        factors, label = (
            list(matrix.sample.factors),
            self._placement.levels[factor][level : level + 1],
        )
        factors[factor] = Labels(np.zeros(matrix.length, np.int32), label.tolist())
        moved = replace(matrix, sample=replace(matrix.sample, factors=factors))
        if rest is None:
            sums = _summed(moved, np.ones(1), np.zeros(1))[:-1]
            return np.append(sums, sums @ self._params)
        family, eta = self.fit.coding.design.family, rest + moved @ self._params
        return _summed(moved, family.mean_slope(eta), family.mean(eta))


def _summed(matrix: Matrix, factors: np.ndarray, last: np.ndarray) -> np.ndarray:
    """The weighted sum of the kept rows of ``np.c_[matrix * factors[:, None], last]``."""
    sums, sample = np.zeros((1, matrix.placement.size + 1)), matrix.sample
    ids = np.zeros(sample.rows.size, np.int32)
    matrix.add_rows(sums, ids, sample.weights * factors, sample.weights * last)
    return sums[0]
