"""Which marginal effects a column has in a fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from streamreg.design.derivative import derivative, jumps
from streamreg.design.expression import ZERO, Expression, column
from streamreg.design.levels import arrange, label_values
from streamreg.design.terms import Variable
from streamreg.errors import StreamregError, suggestion
from streamreg.estimation.estimate import Estimate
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
        raise refusal(name, "it is among the absorbed effects too, which have no errors")
    if absorbed and not any(
        {c for v in t for c in v.expression.columns} == {name} for t in fit.terms
    ):
        raise refusal(name, "the effects may absorb part of it. Add it as a term of its own")
    used = {v: None for term in fit.terms for v in term if name in v.expression.columns}
    if categories := [v for v in used if design.is_categorical(v)]:
        expressions = {v.expression for v in used}
        if len(categories) < len(used) or len(expressions) > 1 or expressions.pop().columns[1:]:
            raise refusal(name, "it is in a category together with other terms or columns")
        return list(_contrasts(fit, state, categories[0]))
    numbers = {fit.coding.columns[at].numeric for at in fit.columns}
    concrete = [
        design.learned.concrete(x) if at in numbers else ZERO for x, at in design.numbers.items()
    ]
    if any(jumps(x, by) for x in concrete) or design.kinds[name].sort == "text":
        remedy = "Write a hinge as np.maximum(x - 5, 0), and a step alone as C(x > 5)"
        raise refusal(name, f"a term changes with it in steps. {remedy}")
    offset = derivative(design.offset or ZERO, by)
    if set(derivatives := [derivative(x, by) for x in concrete[1:]]) == {ZERO}:
        raise refusal(name, "only its gaps are in the model. Name the other columns")
    return [Slope(name, derivatives, offset)]


def _contrasts(fit: Estimate, state: State, variable: Variable) -> Iterator[Contrast]:
    design = fit.coding.design
    factor = design.factor(variable)
    labels = label_values(design, variable, fit.coding.levels[factor], state.rounding)
    if len(labels) > MOST_LEVELS:
        raise refusal(variable.name, f"it has more than {MOST_LEVELS} levels")
    ordered, reference = arrange(design, variable, labels)
    for level in ordered:
        if level != reference:
            name = f"{variable.prefix or variable.name}[T.{level.name}]"
            yield Contrast(name, factor, level.position, reference.position)


def refusal(name: str, reason: str) -> StreamregError:
    return StreamregError(f"{name!r} has no marginal effect here, as {reason}.")
