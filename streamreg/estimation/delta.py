"""Functions of coefficients, such as ``-a / (2 * b)``, made linear for the delta method."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.design.derivative import derivative, jumps
from streamreg.design.evaluate import evaluate
from streamreg.design.expression import ZERO, Expression, column, parse_expression
from streamreg.design.kinds import NUMBER
from streamreg.errors import StreamregError, listed, suggestion
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.restrictions import (
    Restrictions,
    is_arithmetic,
    name_pattern,
    spellings_of,
)

_EXAMPLE = "Write a function of coefficients, as in 'a / b' or 'exp(a) = 1'."


@dataclass(frozen=True, eq=False)
class Tangents(Restrictions):
    """Restrictions on functions, whose `weights` are their gradients at the estimate."""

    texts: Sequence[str]
    estimates: np.ndarray

    @property
    def labels(self) -> list[str]:
        return list(self.texts)

    def values(self, estimate: Estimate) -> np.ndarray:
        return self.estimates


def parse_functions(text: str | Sequence[str], estimate: Estimate) -> Tangents:
    """Read functions of coefficients. Each is compared with zero, or with a number after ``=``."""
    texts: Sequence[Any] = text if isinstance(text, list | tuple) else [text]
    if not texts or not all(isinstance(part, str) for part in texts):
        raise StreamregError(f"A function is text, or a list of texts. {_EXAMPLE}")
    values, gradients, targets = zip(*(_tangent(part, estimate) for part in texts), strict=True)
    return Tangents(estimate.names, np.array(gradients), np.array(targets), texts, np.array(values))


def _tangent(text: str, estimate: Estimate) -> tuple[float, np.ndarray, float]:
    """A function's value and gradient, and what it is compared with."""
    function, target = parse_expression(_quoted(text, estimate.names)), ZERO
    if function.operation == "equal":
        function, target = function.operands
    places = {_quotable(name): at for at, name in enumerate(estimate.names)}
    if unknown := [name for name in function.columns if name not in places]:
        raise _unknown(text, unknown[0], estimate.names)
    if target.columns or not function.columns:
        raise _refusal(text, f"coefficients belong on the left of any '='. {_EXAMPLE}")
    params = {name: estimate.params[places[name]] for name in function.columns}
    if lost := [name for name, value in params.items() if np.isnan(value)]:
        raise _refusal(
            text, f"{listed(lost)} is constant, collinear or separated, and so not estimable."
        )
    if any(jumps(function, column(name)) for name in params):
        raise _refusal(text, "it changes in steps, and the delta method needs a smooth function.")
    columns = {name: pa.array([value]) for name, value in params.items()}

    def value(expression: Expression) -> float:
        return evaluate(expression, columns, dict.fromkeys(columns, NUMBER)).floats().item()

    gradient = np.zeros(len(estimate.names))
    for name in params:
        gradient[places[name]] = value(derivative(function, column(name)))
    if not np.isfinite([value(function), value(target), *gradient]).all():
        raise _refusal(text, "it has no finite value or slope at the estimated coefficients.")
    if not gradient.any():
        raise _refusal(text, "it is flat at the estimate, where the delta method gives no error.")
    return value(function), gradient, value(target)


def _quoted(text: str, names: Sequence[str]) -> str:
    """The text as an expression in which each coefficient is a column."""
    places = spellings_of(names)

    def quote(found: re.Match[str]) -> str:
        if found[1] is None:
            return "=="
        if is_arithmetic(found[1], names):
            remedy = "Put the names that you mean in `backticks`."
            raise _refusal(text, f"{found[1]!r} is both a coefficient and arithmetic. {remedy}")
        return f"`{_quotable(names[places[found[1]]])}`"

    quoted = re.sub(rf"(?<![\w.`]){name_pattern(places)}|(?<![<>!])==?", quote, text.strip())
    if stray := re.search(r"[^\s`]*[\[:][^\s`]*", re.sub("`[^`]*`", "`", quoted)):
        raise _unknown(text, stray[0], names)
    return quoted


def _quotable(name: str) -> str:
    return name.replace("`", "'")


def _unknown(text: str, name: str, names: Sequence[str]) -> StreamregError:
    return _refusal(text, f"there is no coefficient {name!r}. {suggestion(name, names)}")


def _refusal(text: str, reason: str) -> StreamregError:
    return StreamregError(f"Cannot estimate {text[:200]!r}: {reason}")
