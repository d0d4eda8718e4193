"""How the rounding of stored values carries into the columns that are computed from them.

A product, quotient or power keeps the relative error of its operands, so its type says all. Any
other expression may magnify it, as ``a - 5`` does near 5. That is measured on the rows, by moving
each input by its rounding and computing the expression again.
"""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import pyarrow as pa

from streamreg.design import arrays
from streamreg.design.expression import COMPARISONS, DATE_PARTS, Expression, column
from streamreg.design.kinds import NUMBER, rounding
from streamreg.design.rows import Rows
from streamreg.kernels.columns import Selection
from streamreg.statistics.state import Errors

FLOAT64_ROUNDING = 2.0**-53

_PRODUCTS = {"column", "literal", "multiply", "divide", "square", "sqrt", "cbrt", "reciprocal"}
_PRODUCTS |= {"negative", "abs", "absolute", "fabs", "float"}
#: Operations that are flat between jumps, or wrap around. Their results count as exact.
_STEPS = {*COMPARISONS.values(), *DATE_PARTS, "in", "and", "or", "not", "sign", "mod"}
_STEPS |= {"floor", "ceil", "trunc", "rint", "round", "floor_divide", "isna"}

#: No column has a backtick in its name.
_MOVED = "`moved`"
#: A smaller relative move would drown in the rounding of float64's arithmetic.
_LEAST_MOVE = 2.0**-44
#: The rank rule allows for 180 times float64's rounding anyway, so a sample of a batch suffices.
_FLOAT64_ROWS = 1024


def keeps_relative_error(expression: Expression) -> bool:
    return all(
        part.operation in _PRODUCTS
        or (part.operation in ("power", "pow") and part.operands[1].operation == "literal")
        for part in expression.walk()
    )


def measure_errors(rows: Rows) -> dict[str, Errors]:
    """The errors of a batch's numeric columns that do not keep their inputs' relative error."""
    return {
        name: _errors(rows, expression)
        for expression, name in rows.design.numerics.items()
        if rows.kept.size
        and expression.operation != "column"
        and not keeps_relative_error(expression)
    }


def _errors(rows: Rows, expression: Expression) -> Errors:
    from streamreg.design.evaluate import Value, evaluate  # Arrow's functions are slow to import.

    sample, length = rows.sample, rows.batch.data.num_rows
    weights = np.ones(1) if sample.weights is None else rows.kept.take(sample.weights)
    weight = float(weights.mean()) * rows.kept.size
    concrete = rows.design.learned.concrete(expression)
    stored = {name: rounding(rows.columns[name].type) for name in expression.columns}
    moves = [(name, moved) for name, moved in _moves(concrete) if stored[name]]
    if not moves:
        return Errors(weight, 0.0)
    used: Mapping[str, pa.Array] = {name: rows.columns[name] for name in stored}
    values, kept = sample.numbers[rows.design.numbers[expression] - 1], rows.kept
    if max(stored.values()) == FLOAT64_ROUNDING and length > _FLOAT64_ROWS:
        step, positions = rows.kept.size // _FLOAT64_ROWS + 1, rows.kept.positions
        picked = positions[::step] if len(positions) else np.arange(0, rows.kept.size, step)
        indices = arrays.from_numpy(picked.astype(np.int64))
        used = {name: array.take(indices) for name, array in used.items()}
        values, weights, kept = values[picked], weights[::step], Selection(len(picked))
    kinds, squares = {**rows.design.kinds, _MOVED: NUMBER}, 0.0
    with np.errstate(all="ignore"):
        for name, moved in moves:
            move = max(stored[name], _LEAST_MOVE)
            inputs = {**used, _MOVED: Value(NUMBER, used[name]).floats() * (1 - move)}
            change = kept.take(evaluate(moved, inputs, kinds).floats() - values)
            change *= stored[name] / move
            # A move may leave the expression's domain.
            squares += np.mean(weights * np.where(np.isfinite(change), change, 0.0) ** 2)
    return Errors(weight, float(squares) * rows.kept.size if np.isfinite(squares) else 0.0)


@lru_cache(maxsize=1024)
def _moves(expression: Expression) -> list[tuple[str, Expression]]:
    """For each column whose rounding reaches the result, the expression with that one moved."""

    def moved(part: Expression, name: str) -> Expression:
        if part == column(name):
            return column(_MOVED)
        is_step = part.operation in _STEPS
        return part if is_step else part.mapped(lambda operand: moved(operand, name))

    found = [(name, moved(expression, name)) for name in expression.columns]
    return [(name, changed) for name, changed in found if changed != expression]
