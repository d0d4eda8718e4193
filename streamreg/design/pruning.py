"""Decide from the bounds of some rows whether any of them can pass a filter."""

from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from unicodedata import normalize

from streamreg.design.arrays import as_float32
from streamreg.design.expression import Expression
from streamreg.design.text import composed
from streamreg.sources.base import Bounds

_MIRRORED = {
    "equal": "equal",
    "not_equal": "not_equal",
    "less": "greater",
    "less_equal": "greater_equal",
    "greater": "less",
    "greater_equal": "less_equal",
}


def may_match(condition: Expression, bounds: Mapping[str, Bounds]) -> bool:
    """False only if no row within the bounds satisfies the condition."""
    match condition:
        case Expression("and", parts):
            return all(may_match(part, bounds) for part in parts)
        case Expression("or", parts):
            return any(may_match(part, bounds) for part in parts)
        case Expression("not", (Expression("in", (Expression("column", (name,)), choices)),)):
            return all(_may_hold("not_equal", bounds.get(name), choice) for choice in choices)
        case Expression("in", (Expression("column", (name,)), choices)):
            return any(_may_hold("equal", bounds.get(name), choice) for choice in choices)
        case Expression(test, (Expression("column", (name,)), Expression("literal", (value,)))):
            return _may_hold(test, bounds.get(name), value)
        case Expression(test, (Expression("literal", (value,)), Expression("column", (name,)))):
            return _may_hold(_MIRRORED.get(test, ""), bounds.get(name), value)
    return True


def _may_hold(test: str, bounds: Bounds | None, value: Any) -> bool:
    """Bounds do not say whether they are of float32 values, beside which a constant is one too."""
    values = (value, as_float32(value)) if isinstance(value, float) else (value,)
    return bounds is None or any(_may_pass(test, bounds, value) for value in values)


def _may_pass(test: str, bounds: Bounds, value: Any) -> bool:
    try:
        low, high, value = _comparable(*bounds, value)
        if isinstance(low, str) and low == high:
            low = high = composed(low)
        elif isinstance(low, str) and _may_change_with_form(test, value):
            return True
        return {
            "equal": low <= value <= high,
            "not_equal": not low == value == high,
            "less": low < value,
            "less_equal": low <= value,
            "greater": high > value,
            "greater_equal": high >= value,
        }.get(test, True)
    except TypeError, ValueError, OverflowError:  # They do not compare, so the rows will decide.
        return True


def _may_change_with_form(test: str, value: str) -> bool:
    """Bounds are of text as it is stored, but a filter sees its composed Unicode form.

    Composing turns a letter and its accent into a character that sorts after all of ASCII.
    """
    if test in ("greater", "greater_equal"):
        return max(value, default="") >= "<"  # Nothing before this takes an accent.
    return normalize("NFD", value) != value if test == "equal" else not value.isascii()


def _comparable(low: Any, high: Any, value: Any) -> tuple[Any, Any, Any]:
    """Bounds and a constant in the types in which the filter itself compares them."""
    if isinstance(low, date) and isinstance(value, str):
        if not isinstance(low, datetime):
            low, high = datetime.combine(low, time()), datetime.combine(high, time())
        instant = datetime.fromisoformat(value)
        if low.tzinfo and not instant.tzinfo:
            # Bounds are in UTC, and the constant in the column's zone, which is within a day of it.
            day = timedelta(days=1)
            return low.replace(tzinfo=None) - day, high.replace(tzinfo=None) + day, instant
        return low, high, instant
    if isinstance(low, int | float | Decimal) and not isinstance(value, str):
        if abs(value) >= 2**53:
            raise TypeError("such values are compared exactly in some types and rounded in others")
        return float(low), float(high), value
    return low, high, value
