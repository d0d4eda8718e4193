"""The order, reference and names of a category's levels, which are settled only at the solve."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamreg.design.design import Design
from streamreg.design.expression import COMPARISONS, DATE_PARTS, Expression
from streamreg.design.kinds import Kind
from streamreg.design.terms import Variable
from streamreg.design.text import composed
from streamreg.errors import StreamregError, listed, suggestion
from streamreg.sources.categories import is_sorted
from streamreg.statistics.labels import LabelArray

_KEEP_WHOLE = {"add", "subtract", "multiply", "floor_divide", "mod", "negative", "abs"}
_KEEP_WHOLE |= {"absolute", "power", "square", "sign", "minimum", "maximum", "clip", "round"}
_KEEP_WHOLE |= {"floor", "ceil", "trunc"}
_CONDITIONS = (*COMPARISONS.values(), "in", "and", "or", "not")


class Level(NamedTuple):
    #: Its place among the factor's sorted labels.
    position: int
    name: str


def label_values(
    design: Design, variable: Variable, labels: LabelArray, rounding: Mapping[str, float]
) -> list[Any]:
    """Labels as the values that pandas would hold, given which columns had fractional types."""
    values: list[Any] = labels.tolist()
    if variable.expression.operation == "fold":
        return values
    kind = design.kind(variable)
    if kind.sort == "number":
        whole = _is_whole(variable.expression, rounding) and all(v % 1 == 0 for v in values)
        return list(map(int if whole else _real, values))
    if kind.sort == "boolean":
        return list(map(bool, values))
    if kind.sort == "date":
        return np.array(values, "datetime64[D]").tolist()
    if kind.sort in ("timestamp", "duration"):
        import pandas as pd

        if kind.sort == "duration":
            return list(pd.to_timedelta(values, unit="us"))
        return list(pd.to_datetime(values, unit="us", utc=True).tz_convert(kind.zone))
    return values


def _real(value: float) -> float:
    return float(value) if float(value) == value else value


def _is_whole(expression: Expression, rounding: Mapping[str, float]) -> bool:
    """Whether pandas would give the expression an integer type."""
    operation, operands = expression.operation, expression.operands
    if operation == "literal":
        return isinstance(operands[0], int)
    if operation == "column":
        return operands[0] not in rounding
    if operation == "power" and not (
        operands[1].operation == "literal" and operands[1].operands[0] >= 0
    ):
        return False
    if operation in _KEEP_WHOLE or operation == "where":
        return all(_is_whole(operand, rounding) for operand in operands[operation == "where" :])
    return operation in (*DATE_PARTS, *_CONDITIONS)


def level_order(kind: Kind, values: Sequence[Any]) -> list[int] | None:
    """The positions of some sorted labels in their proper order, if that may be another."""
    positions = range(len(values))
    if kind.levels and not (kind.sort == "text" and is_sorted(kind.levels)):
        # Levels that only later data has come last.
        ranks = {composed(level): rank for rank, level in enumerate(kind.levels)}
        return sorted(positions, key=lambda at: ranks.get(str(values[at]), len(ranks)))
    if kind.sort == "numeric text" and all(map(_is_number, values)):  # month=9 before month=10
        return sorted(positions, key=lambda at: float(values[at]))
    return None


def arrange(design: Design, variable: Variable, values: list[Any]) -> tuple[list[Level], Level]:
    """A variable's levels in the order of their columns, and the reference among them."""
    levels = [Level(position, str(value)) for position, value in enumerate(values)]
    sort = design.kind(variable).sort
    if sort == "text" and not variable.marked:
        _refuse_numbers_as_text(variable, values)
    if (order := level_order(design.kind(variable), values)) is not None:
        levels = [levels[position] for position in order]
    by_name = {level.name: level for level in levels}
    by_value = {values[level.position]: level for level in levels}

    def find(label: object) -> Level | None:
        return by_value.get(label) or by_name.get(str(label))

    if variable.order is not None:
        ordered = list(dict.fromkeys(filter(None, map(find, variable.order))))
        if unlisted := [level.name for level in levels if level not in ordered]:
            raise StreamregError(
                f"The data has levels that {variable.name!r} does not list: {listed(unlisted)}. "
                "List them, or leave their rows out with a filter."
            )
        levels = ordered
    reference = levels[0] if variable.reference is None else find(variable.reference)
    if reference is None:
        raise StreamregError(
            f"No row in the fit has the reference level of {variable.name!r}. "
            + suggestion(str(variable.reference), by_name)
        )
    return levels, reference


def _is_number(text: str) -> bool:
    try:
        return bool(np.isfinite(float(text)))
    except ValueError:
        return False


def _refuse_numbers_as_text(variable: Variable, labels: list[str]) -> None:
    words = [label for label in labels if not _is_number(label.replace(",", ""))]
    if 2 * len(words) < len(labels):
        odd = next(iter(words or [label for label in labels if not _is_number(label)]), None)
        detail = "" if odd is None else f", but {odd!r} is not one"
        raise StreamregError(
            f"{variable.name!r} is text that holds mostly numbers{detail}. Store it as numbers, "
            f"with null for missing values, or write C({variable.code}) for a category."
        )
