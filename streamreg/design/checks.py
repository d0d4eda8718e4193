"""Whether a model's terms and options suit the kinds of its columns. No row is needed for this."""

from collections.abc import Callable, Mapping

import pyarrow as pa

from streamreg.design.definition import Definition
from streamreg.design.expression import Expression
from streamreg.design.kinds import Kind
from streamreg.design.terms import Formula, Variable
from streamreg.design.transforms.learned import fills_around_learning
from streamreg.errors import StreamregError


def infer_kind(
    name: str, expression: Expression, kinds: Mapping[str, Kind], condition: bool = False
) -> Kind:
    """The kind of an expression, found by evaluating it on no rows."""
    if expression.operation == "column" and not condition:
        return kinds[expression.operands[0]]
    from streamreg.design.evaluate import evaluate  # Arrow's functions are slow to import.

    if not expression.columns:
        raise StreamregError(f"Cannot use {name!r}: it names no column.")
    empty = {c: pa.nulls(0, kinds[c].arrow_type) for c in expression.columns}
    try:
        value = evaluate(expression, empty, kinds)
        if condition:
            value.condition()
    except (StreamregError, pa.ArrowException, TypeError) as error:
        strays = (f" In {c!r}, {kinds[c].stray}." for c in expression.columns if kinds[c].stray)
        raise StreamregError(f"Cannot use {name!r}: {error}{''.join(strays)}") from None
    return value.kind


def check_terms(formula: Formula, kind: Callable[[Variable], Kind]) -> None:
    for variable in formula.variables:
        if kind(variable).sort == "text" and variable.degree:
            raise StreamregError(f"Cannot use {variable.name!r}: text has no powers.")
        if fills_around_learning(variable.expression):
            raise StreamregError(
                f"Cannot use {variable.name!r}: fill gaps before centring, as in "
                "center(x.fillna(0)). Beside x.isna(), the value that fills them changes no slope."
            )
    for y in formula.responses:
        if y.marked or y.degree or kind(y).sort == "text":
            cause = f": {kind(y).stray}" if kind(y).stray else ""
            raise StreamregError(
                f"The response {y.name!r} is not one column of numbers{cause}. Store it as "
                "numbers, or model one category, as in I(y == 'yes')."
            )


def check_time(name: str | None, kinds: Mapping[str, Kind]) -> None:
    if name and kinds[name].sort == "text":
        raise StreamregError(f"{name!r} is text. Store it as dates, timestamps or numbers.")


def check_slopes(formula: Formula, kind: Callable[[Variable], Kind]) -> None:
    for x in (slope.variable for slope in formula.slopes):
        if x.marked or x.degree or kind(x).sort == "text":
            cause = f": {kind(x).stray}" if kind(x).stray else ""
            raise StreamregError(
                f"A slope needs one column of numbers, and {x.name!r} is not one{cause}. For a "
                "category, write unit^g. For powers, write unit[x, I(x**2)]."
            )
        if kind(x).categorical:
            raise StreamregError(
                f"A slope needs numbers, and {x.name!r} is stored as a category. To use its "
                f"values, write I({x.code} + 0)."
            )


def check_weights(definition: Definition, kinds: Mapping[str, Kind]) -> None:
    for option in ("weights", "frequency"):
        name = getattr(definition, option)
        if name and kinds[name].sort not in ("number", "numeric text", "boolean", "unknown"):
            raise StreamregError(f"{option} needs numbers, but {name!r} is {kinds[name]}.")


def check_generalised(
    definition: Definition, formula: Formula, offset: Expression | None, kinds: Mapping[str, Kind]
) -> None:
    """A working response takes the response's place in the sums, so no term may be made of it."""
    if not formula.responses:  # Rows to predict have only what the fit has vetted.
        return
    y, numbers = formula.responses[0], ("number", "numeric text", "boolean", "unknown")
    if any(variable.expression == y.expression for term in formula.terms for variable in term):
        raise StreamregError(f"{y.name!r} is the response, so it cannot also be in a term.")
    roles = {"response": (y.name, y.expression), "offset": (definition.offset, offset)}
    for role, (code, expression) in roles.items():
        if expression and (kind := infer_kind(str(code), expression, kinds)).sort not in numbers:
            raise StreamregError(f"The {role} needs numbers, but {code!r} is {kind}.")
