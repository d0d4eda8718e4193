"""The derivative of an expression, as another expression."""

from collections.abc import Mapping
from functools import reduce

from streamreg.design.expression import ONE, ZERO, Expression, column, parse_expression

#: For each function of a, or of a and b, its derivative by each. At a kink it is the mean of the
#: slopes on both sides.
_PARTIALS = {
    "float total_seconds": "1",
    "negative": "-1",
    "abs absolute fabs": "sign(a)",
    "reciprocal": "-1 / a**2",
    "square": "2 * a",
    "sqrt": "0.5 / sqrt(a)",
    "cbrt": "1 / (3 * cbrt(a)**2)",
    "exp expm1": "exp(a)",
    "exp2": "exp2(a) * log(2)",
    "exp10": "exp10(a) * log(10)",
    "log": "1 / a",
    "log2": "1 / (a * log(2))",
    "log10": "1 / (a * log(10))",
    "log1p": "1 / (1 + a)",
    "sin": "cos(a)",
    "cos": "-sin(a)",
    "tan": "1 / cos(a)**2",
    "arcsin asin": "1 / sqrt(1 - a**2)",
    "arccos acos": "-1 / sqrt(1 - a**2)",
    "arctan atan": "1 / (1 + a**2)",
    "sinh": "cosh(a)",
    "cosh": "sinh(a)",
    "tanh": "1 / cosh(a)**2",
    "arcsinh asinh": "1 / hypot(a, 1)",
    "arccosh acosh": "1 / sqrt(a**2 - 1)",
    "arctanh atanh": "1 / (1 - a**2)",
    "deg2rad radians": "np.pi / 180",
    "rad2deg degrees": "180 / np.pi",
    "add": "1; 1",
    "subtract": "1; -1",
    "multiply": "b; a",
    "divide": "1 / b; -a / b**2",
    "mod": "1; -floor(a / b)",
    "power pow": "b * a**(b - 1); a**b * log(a)",
    "minimum": "(1 - sign(a - b)) / 2; (1 + sign(a - b)) / 2",
    "maximum": "(1 + sign(a - b)) / 2; (1 - sign(a - b)) / 2",
    "hypot": "a / hypot(a, b); b / hypot(a, b)",
    "arctan2 atan2": "b / (a**2 + b**2); -a / (a**2 + b**2)",
}
PARTIALS = {name: text.split("; ") for names, text in _PARTIALS.items() for name in names.split()}


def derivative(expression: Expression, by: Expression) -> Expression:
    """The derivative by a column, or by any other part. Jumps, as of ``floor``, count as flat."""
    if expression == by:
        return ONE
    if not contains(expression, by):
        return ZERO
    operation, operands = expression.operation, expression.operands
    if operation == "where":  # The branch that is not taken may have no value.
        branches = [derivative(branch, by) for branch in operands[1:]]
        return ZERO if branches == [ZERO, ZERO] else Expression("where", (operands[0], *branches))
    if operation == "fillna":
        chosen = Expression("where", (Expression("isna", operands[:1]), *operands[::-1]))
        return derivative(chosen, by)
    if operation == "piecewise":
        outer = Expression(operation, (operands[0], operands[1].derivative()))
        inner, is_flat = derivative(operands[0], by), operands[1].coefficients.shape[1] == 1
        return ZERO if is_flat or inner == ZERO else _times(outer, inner)
    if operation == "clip":
        raised = Expression("maximum", operands[:2])
        return derivative(Expression("minimum", (raised, operands[2])), by)
    arguments = dict(zip(map(column, "ab"), operands, strict=False))
    terms = [
        _times(substituted(parse_expression(partial), arguments), inner)
        for partial, operand in zip(PARTIALS.get(operation, ()), operands, strict=False)
        if (inner := derivative(operand, by)) != ZERO
    ]
    return reduce(lambda a, b: Expression("add", (a, b)), terms) if terms else ZERO


def jumps(expression: Expression, by: Expression) -> bool:
    """Whether an expression changes with one of its parts in steps, which no derivative shows."""
    return any(
        part.operation == "mod" or (part.operation != "isna" and derivative(part, by) == ZERO)
        for part in expression.walk()
        if part != by and contains(part, by)
    )


def contains(expression: Expression, part: Expression) -> bool:
    return part in expression.walk()


def substituted(expression: Expression, changes: Mapping[Expression, Expression]) -> Expression:
    """An expression with some of its parts replaced."""
    if expression in changes:
        return changes[expression]
    return expression.mapped(lambda operand: substituted(operand, changes))


def _times(a: Expression, b: Expression) -> Expression:
    return b if a == ONE else a if b == ONE else Expression("multiply", (a, b))
