"""Evaluate expressions on a batch: arithmetic in NumPy, and logic, text and dates in Arrow.

Arithmetic is in float64 with NaN for null. Conditions follow SQL: a comparison with a null is
null, and so is any condition that it leaves undecided.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamreg.design import arrays
from streamreg.design.expression import (
    COMPARISONS,
    DATE_PARTS,
    FUNCTIONS,
    TEXT_FUNCTIONS,
    Expression,
)
from streamreg.design.kinds import BOOLEAN, NUMBER, TEXT, Kind
from streamreg.design.text import composed
from streamreg.errors import StreamregError, listed
from streamreg.statistics.labels import Labels

_TIMES = ("date", "timestamp")
#: Text is compared as UTF-8, which sorts as its characters do and suits binary columns too.
_BYTES = pa.large_binary()
_NANOSECOND_RANGE = datetime(1677, 9, 23), datetime(2262, 4, 10)


class Value(NamedTuple):
    kind: Kind
    #: An Arrow array or scalar, a NumPy array of float64, or a Python constant.
    data: Any

    @property
    def is_constant(self) -> bool:
        return not isinstance(self.data, pa.Array) and np.ndim(self.data) == 0

    def floats(self) -> Any:
        if self.kind.sort == "text":
            raise StreamregError("text cannot be used as a number.")
        if isinstance(self.data, pa.Scalar):
            return arrays.floats(pa.repeat(self.data, 1))[0]
        if isinstance(self.data, pa.Array):
            return arrays.floats(self.data)
        return np.asarray(self.data, np.float64)

    def whole(self) -> Any:
        """The values as integers, if their type is one. Those of nulls are arbitrary."""
        data = self.data
        if not isinstance(data, pa.Array):
            return data if type(data) is int else None
        if pa.types.is_decimal(data.type) and data.type.scale == 0:
            with suppress(pa.ArrowInvalid):
                data = data.cast(pa.int64())
        if pa.types.is_integer(data.type) or self.kind.sort == "numeric text":
            values = arrays.numbers(data)
            return values if values.dtype.kind in "iu" else None
        return None

    def present(self) -> Any:
        """Which whole numbers are not null."""
        mask = arrays.present(self.data) if isinstance(self.data, pa.Array) else None
        return np.True_ if mask is None else mask

    def labels(self) -> Labels:
        if isinstance(self.data, pa.Array):
            return arrays.labels(self.data)
        return arrays.number_labels(self.data)

    def condition(self) -> Any:
        if self.kind.sort not in ("boolean", "unknown"):
            raise StreamregError(
                f"a condition is needed where there are {self.kind}. Compare them with something, "
                "and put comparisons in parentheses beside & and |."
            )
        return pa.nulls(len(self.data), pa.bool_()) if self.kind.sort == "unknown" else self.data


def evaluate(
    expression: Expression, columns: Mapping[str, pa.Array], kinds: Mapping[str, Kind]
) -> Value:
    """The value of an expression in every row."""
    operation, operands = expression.operation, expression.operands
    if operation == "column":
        kind, data = kinds[operands[0]], columns[operands[0]]
        return Value(kind, arrays.composed_text(data) if kind.sort == "text" else data)
    if operation == "literal":
        return _constant(operands[0])
    if operation == "in":
        return Value(BOOLEAN, _is_in(evaluate(operands[0], columns, kinds), operands[1]))
    if operation in ("piecewise", "learned", "shifted"):
        values = evaluate(operands[0], columns, kinds).floats()
        # The last two come here only on no rows, to find their kind.
        return Value(NUMBER, operands[1](values) if operation == "piecewise" else values[:0])
    with np.errstate(all="ignore"):
        return _apply(operation, [evaluate(operand, columns, kinds) for operand in operands])


def _constant(value: object) -> Value:
    return Value({str: TEXT, bool: BOOLEAN}.get(type(value), NUMBER), value)


def _apply(operation: str, values: list[Value]) -> Value:
    first, sorts = values[0], {value.kind.sort for value in values}
    if "date" in sorts and sorts & {"timestamp", "duration"}:
        raise StreamregError("dates count days and other times seconds, so they cannot be mixed.")
    if len({v.kind.zone is None for v in values if v.kind.sort == "timestamp"}) > 1:
        raise StreamregError("only one of its timestamps has a time zone. Store both alike.")
    if operation in COMPARISONS.values():
        return Value(BOOLEAN, _compare(operation, *values))
    if operation in ("and", "or"):
        join = pc.and_kleene if operation == "and" else pc.or_kleene
        return Value(BOOLEAN, reduce(join, [value.condition() for value in values]))
    if operation == "not":
        return Value(BOOLEAN, pc.invert(first.condition()))
    if operation == "isna":
        return Value(BOOLEAN, pc.is_null(first.data, nan_is_null=True))
    if operation == "fillna":
        return _filled(*values)
    if operation in TEXT_FUNCTIONS:
        if first.is_constant or first.kind.sort not in ("text", "numeric text", "unknown"):
            raise StreamregError(f"{operation}() needs a column of text.")
        return Value(TEXT, arrays.changed_text(first.data, TEXT_FUNCTIONS[operation]))
    if operation == "where":
        chosen = Value(BOOLEAN, first.condition()).floats()
        result = np.where(chosen == 1, values[1].floats(), values[2].floats())
        return Value(NUMBER, np.where(np.isnan(chosen), np.nan, result))
    if operation == "round":
        if values[1].data.__class__ is not int or abs(values[1].data) > 300:
            raise StreamregError("round() takes a whole number of digits.")
        return Value(NUMBER, np.round(first.floats(), values[1].data))
    if operation in DATE_PARTS:
        return Value(NUMBER, _date_part(operation, first))
    if operation == "total_seconds":
        if first.kind.sort != "duration":
            raise StreamregError(f"total_seconds() needs durations, not {first.kind}.")
        return Value(NUMBER, first.floats())
    if operation == "subtract" and sorts == {"timestamp"}:
        return Value(Kind("duration"), pc.subtract(*(_in_utc(value.data) for value in values)))
    if operation in ("mod", "floor_divide") and (exact := _divide_whole(operation, *values)):
        return exact
    if operation == "power" and values[1].is_constant and values[1].data == 2:
        operation, values = "square", [first]
    return Value(NUMBER, FUNCTIONS[operation][0](*(value.floats() for value in values)))


def _filled(value: Value, other: Value) -> Value:
    sorts = {value.kind.sort, other.kind.sort} - {"unknown"}
    if value.is_constant or sorts & {*_TIMES, "duration"}:
        raise StreamregError("fillna() fills a column of numbers, booleans or text.")
    if "text" in sorts and sorts <= {"text", "numeric text"}:
        texts = (
            x.data if x.is_constant else x.data.cast(pa.large_string()) for x in (value, other)
        )
        kind = TEXT
        if levels := value.kind.levels:  # A declared order stays, and a new level comes last.
            fill = [other.data] if other.is_constant else other.kind.levels
            kind = replace(value.kind, levels=tuple(dict.fromkeys([*levels, *fill])))
        return Value(kind, pc.coalesce(*texts))
    if sorts == {"boolean"}:
        return Value(BOOLEAN, pc.coalesce(value.condition(), other.condition()))
    if "text" in sorts:
        raise StreamregError("text is filled with 'text', and numbers with a number.")
    if (whole := value.whole()) is not None and (fill := other.whole()) is not None:
        chosen = np.where(value.present(), whole.astype(np.int64), fill)
        if whole.dtype != np.uint64 and chosen.dtype == np.int64:  # Identifiers need every digit.
            return Value(NUMBER, _array(chosen, value.present() | other.present()))
    values = value.floats()
    return Value(NUMBER, np.where(np.isnan(values), other.floats(), values))


def _divide_whole(operation: str, left: Value, right: Value) -> Value | None:
    """``id % 10`` depends on digits of a 64-bit identifier that float64 does not hold."""
    values, divisor = left.whole(), right.data
    if np.ndim(values) and values.itemsize == 8 and type(divisor) is int and 0 < divisor < 2**63:
        return Value(NUMBER, _array(FUNCTIONS[operation][0](values, divisor), left.present()))
    return None


def _date_part(part: str, value: Value) -> pa.Array:
    if value.kind.sort == "unknown":
        return value.data
    if value.kind.sort not in _TIMES:
        raise StreamregError(f"{part} needs dates or timestamps, not {value.kind}.")
    if value.kind.sort == "date" and part in ("hour", "minute", "second"):
        raise StreamregError(f"dates have no {part}. Use a column of timestamps.")
    return pc.call_function(DATE_PARTS[part], [value.data])


def _compare(test: str, left: Value, right: Value) -> Any:
    for value in (left, right):
        if value.kind.sort == "unknown":
            return value.condition()
    if test not in ("equal", "not_equal") and (left.kind.is_ranked or right.kind.is_ranked):
        left, right = _as_ranks(left, right)
    if isinstance(left.data, pa.DictionaryArray) and right.is_constant:
        return _compare(test, Value(left.kind, left.data.dictionary), right).take(left.data.indices)
    if "text" in (left.kind.sort, right.kind.sort):
        return pc.call_function(test, [_beside_text(left, right), _beside_text(right, left)])
    if left.kind.sort == right.kind.sort == "timestamp":
        return pc.call_function(test, [_in_utc(left.data), _in_utc(right.data)])
    if {left.kind.sort, right.kind.sort} & {*_TIMES} and (left.is_constant or right.is_constant):
        raise StreamregError("write the time in quotes, as in '2024-01-31'.")
    if (a := left.whole()) is not None and (b := right.whole()) is not None:
        known = left.present() & right.present()
    else:
        a, b = _beside_number(left, right), _beside_number(right, left)
        known = (a == a) & (b == b)
    return _array(getattr(np, test)(a, b), known)


def _beside_number(value: Value, other: Value) -> Any:
    """One side of a comparison. Beside float32 values, 0.1 is the one that prints so."""
    is_single = isinstance(other.data, pa.Array) and pa.types.is_float32(other.data.type)
    if is_single and isinstance(value.data, float):
        return arrays.as_float32(value.data)
    return value.floats()


def _as_ranks(left: Value, right: Value) -> tuple[Value, Value]:
    """Both sides of a comparison with an ordered category, as places in its order."""
    levels, *others = {value.kind.levels for value in (left, right) if value.kind.ordered}
    if others or not levels:
        fault = (
            "its categories have two orders" if others else "the data has lost its levels' order"
        )
        raise StreamregError(f"{fault}. List the levels that you mean, as in g in ['a', 'b'].")
    levels = tuple(map(composed, levels))
    return Value(NUMBER, _ranks(left, levels)), Value(NUMBER, _ranks(right, levels))


def _ranks(value: Value, levels: tuple[str, ...]) -> Any:
    if value.kind.sort not in ("text", "numeric text"):
        raise StreamregError(f"{value.kind} cannot be compared with text. Check the quotes.")
    if value.is_constant:
        if value.data in levels:
            return levels.index(value.data)
        stranger = value.data
    else:
        text = value.data.cast(_BYTES)
        ranks = pc.index_in(text, pa.array(map(_encoded, levels), _BYTES))
        if ranks.null_count == text.null_count:
            return ranks
        stranger = text.filter(ranks.is_null()).drop_null()[0].as_py().decode(errors="replace")
    raise StreamregError(
        f"{stranger!r} has no place in the order {listed(levels)}. Check its spelling, or "
        "declare it among the categories."
    )


def _array(values: np.ndarray, known: Any) -> pa.Array:
    """``pa.array(values, mask=~known)``, which would import pandas."""

    def bits(flags: np.ndarray) -> pa.Buffer:
        return pa.py_buffer(np.packbits(flags, bitorder="little"))

    data = bits(values) if values.dtype == bool else pa.py_buffer(values)
    buffers = [None if np.all(known) else bits(np.broadcast_to(known, values.shape)), data]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def _beside_text(value: Value, other: Value) -> Any:
    """One side of a comparison with text, in a type that matches the other."""
    if value.kind.sort in _TIMES and other.is_constant:
        return _in_utc(value.data) if value.kind.zone else value.data
    if value.kind.sort not in ("text", "numeric text"):
        raise StreamregError(f"{value.kind} cannot be compared with text. Check the quotes.")
    if not value.is_constant:
        return value.data.cast(_BYTES)
    if other.kind.sort not in _TIMES:
        return _encoded(value.data)
    moment = _parse_time(value.data)
    if getattr(other.data.type, "unit", None) == "ns":  # Such as the '9999-12-31' of "no end".
        earliest, latest = (limit.replace(tzinfo=moment.tzinfo) for limit in _NANOSECOND_RANGE)
        moment = min(max(moment, earliest), latest)
    instant = pa.scalar(moment)
    if other.kind.zone is None and instant.type.tz is not None:
        raise StreamregError(f"{value.data!r} has a time zone and the column has none.")
    if other.kind.zone is not None and instant.type.tz is None:
        instant = pc.assume_timezone(instant, other.kind.zone)
    return _in_utc(instant)


def _in_utc(times: Any) -> Any:
    """Timestamps without their zone, since Arrow will not convert units between two zones."""
    return times.cast(pa.timestamp(times.type.unit))


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _parse_time(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise StreamregError(
            f"{text!r} is not a time. Write it as '2024-01-31' or '2024-01-31 18:30'."
        ) from None


def _is_in(subject: Value, choices: tuple[Any, ...]) -> Any:
    if isinstance(subject.data, pa.DictionaryArray):
        return _is_in(Value(subject.kind, subject.data.dictionary), choices).take(
            subject.data.indices
        )
    constants = [_constant(choice) for choice in choices]
    if not constants:
        raise StreamregError("the list after 'in' is empty.")
    if np.ndim(values := subject.whole()) and all(type(choice) is int for choice in choices):
        limits = np.iinfo(values.dtype)
        possible = np.array([c for c in choices if limits.min <= c <= limits.max], values.dtype)
        return _array(np.isin(values, possible), subject.present())
    if {subject.kind, *(value.kind for value in constants)} != {TEXT}:
        equalities = (_apply("equal", [subject, value]).data for value in constants)
        return reduce(pc.or_kleene, equalities)
    data, wanted = subject.data.cast(_BYTES), pa.array(map(_encoded, choices), _BYTES)
    return pc.if_else(data.is_valid(), pc.is_in(data, wanted), None)
