"""Columns as polynomials in the shifted variables of center, scale and poly."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import reduce
from itertools import product

from streamreg.design.expression import ONE, Expression
from streamreg.design.transform_options import MAX_DEGREE, Spline
from streamreg.design.transforms.learned import Use, shifted, uses_in
from streamreg.errors import StreamregError

_MOST_MONOMIALS = 1000

#: The coefficient of each product. Those of zero stay, so the products depend on no value.
type Polynomial = dict[tuple[Expression, ...], Fraction]
#: For a part that is "learned" or "shifted", its coefficients on the shifted variable's powers.
type Coefficients = Callable[[Expression], Sequence[float | Fraction]]


def multiplied(expressions: Iterable[Expression]) -> Expression:
    """A product, spelled the same in whichever order its parts are given."""
    parts = sorted(expressions, key=repr)
    return reduce(lambda a, b: Expression("multiply", (a, b)), parts) if parts else ONE


def follows_rows(expression: Expression) -> bool:
    """Whether it has a part that changes as rows come."""
    is_shifted = any(part.operation == "shifted" for part in expression.walk())
    return is_shifted or has_learned(expression)


def combination(expression: Expression, coefficients: Coefficients) -> dict[Expression, Fraction]:
    """The weight of each of the `monomials` that add up to an expression."""
    if not follows_rows(expression):
        return {expression: Fraction(1)}
    terms = _expanded(expression, coefficients)
    return {multiplied(parts): terms[parts] for parts in sorted(terms, key=len)}


def monomials(expression: Expression) -> list[Expression]:
    """From the lowest degree up. One of them `has_learned` if it is no polynomial."""

    def any_values(part: Expression) -> list[float]:
        return [1.0] * (2 if part.operation == "shifted" else part.operands[2] + 2)

    return list(combination(expression, any_values))


def has_learned(monomial: Expression) -> bool:
    return any(not isinstance(use.transform, Spline) for use in uses_in(monomial))


def powers(use: Use, weights: str | None) -> list[Expression]:
    """Columns whose weighted cross products are the plain ones of the shifted variable's powers."""
    root = Expression("sqrt", (Expression("column", (weights,)),))
    scale = [Expression("reciprocal", (root,))] if weights else []
    return [multiplied([shifted(use.subject)] * k + scale) for k in range(use.transform.degree + 1)]


def _expanded(expression: Expression, coefficients: Coefficients) -> Polynomial:
    def expand(operand: Expression) -> Polynomial:
        return _expanded(operand, coefficients)

    follows = follows_rows(expression)
    match expression.operation, expression.operands:
        case "literal", (int() | float() as value,) if abs(value) < float("inf"):
            return {(): Fraction(value)}
        case "multiply", (a, b):
            return _times(expand(a), expand(b))
        case "learned" | "shifted", (subject, *_) if follows:
            values = coefficients(expression)
            return {(shifted(subject),) * k: Fraction(value) for k, value in enumerate(values)}
        case "add" | "subtract" as operation, (a, b) if follows:
            total, sign = defaultdict(Fraction, expand(a)), 1 if operation == "add" else -1
            for parts, weight in expand(b).items():
                total[parts] += sign * weight
            return total
        case "negative" | "float" as operation, (a,) if follows:
            return _times({(): Fraction(1 if operation == "float" else -1)}, expand(a))
        case "square", (a,) if follows:
            return _times(expand(a), expand(a))
        case "power" | "pow", (a, Expression("literal", (int() as k,))) if (
            follows and 0 < k <= MAX_DEGREE
        ):
            return reduce(_times, [expand(a)] * k)
        case "divide", (a, b) if follows and not follows_rows(b):
            if b.operation == "literal" and b.operands[0]:
                return _times(expand(a), {(): 1 / Fraction(b.operands[0])})
            return _times(expand(a), {(Expression("reciprocal", (b,)),): Fraction(1)})
    return {(expression,): Fraction(1)}


def _times(a: Polynomial, b: Polynomial) -> Polynomial:
    total: Polynomial = defaultdict(Fraction)
    for (left, x), (right, y) in product(a.items(), b.items()):
        total[tuple(sorted([*left, *right], key=repr))] += x * y
    if len(total) > _MOST_MONOMIALS or max(map(len, total)) > 4 * MAX_DEGREE:
        raise StreamregError(
            "A term multiplies out to too many powers of centred variables. Use lower powers, or "
            "give the numbers yourself, as in I((x - 12.5)**9)."
        )
    return total
