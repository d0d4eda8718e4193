"""Arrow arrays as NumPy numbers, masks and labels, without a copy where the type allows.

These read Arrow's buffers directly, because ``Array.to_numpy`` imports pandas and copies whenever
there is a null. The value in a null's place is arbitrary unless a function says otherwise.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from streamreg.design.kinds import is_text
from streamreg.design.text import are_composed, composed
from streamreg.kernels.columns import Decimals
from streamreg.kernels.dictionary import TextNumbering
from streamreg.kernels.grouping import take_codes
from streamreg.sources.base import PER_SECOND
from streamreg.statistics.labels import Codes, Labels
from streamreg.statistics.texts import MANY_TEXTS, Texts

_DTYPES = {
    pa.from_numpy_dtype(dtype).id: dtype
    for dtype in map(np.dtype, "f2 f4 f8 i1 i2 i4 i8 u1 u2 u4 u8".split())  # noqa: SIM905
}
_MILLISECONDS_PER_DAY = 86_400_000
#: In UTF-8, U+0300 starts with this. Text of earlier characters has only one form.
_FIRST_COMBINING_BYTE = 0xCC
_FIRST_BEYOND_ASCII = 0x80


def is_plain_number(stored: pa.DataType) -> bool:
    return stored.id in _DTYPES


def numbers(array: pa.Array) -> np.ndarray:
    """Values in their stored width. Dates are days, and other times seconds."""
    stored = array.type
    if stored.id in _DTYPES:
        return _view(array, _DTYPES[stored.id])
    if types.is_boolean(stored):
        return _bits(array, 1)
    if types.is_decimal(stored):
        found = _decimals(array)
        return found.floats() if found else numbers(array.cast(pa.string()).cast(pa.float64()))
    if types.is_dictionary(stored) or is_text(stored):
        return numbers(parse_numeric_text(array))
    ticks = _view(array, np.dtype(f"i{stored.byte_width}"))
    if types.is_date(stored):
        return ticks if types.is_date32(stored) else ticks // _MILLISECONDS_PER_DAY
    if stored.unit != "ns":
        return ticks / PER_SECOND[stored.unit]
    seconds = ticks // 10**9  # Nanoseconds since 1970 do not fit a float64.
    return seconds + (ticks - seconds * 10**9) / 1e9


def for_kernels(array: pa.Array) -> np.ndarray | Decimals:
    """`numbers`, but decimals are left for a kernel to convert."""
    stored = array.type
    if stored.id in _DTYPES:
        return _view(array, _DTYPES[stored.id])
    return (types.is_decimal(stored) and _decimals(array)) or numbers(array)


def floats(array: pa.Array) -> np.ndarray:
    """`numbers` as float64, with NaN for null."""
    values = numbers(array).astype(np.float64, copy=False)
    return np.where(_bits(array, 0), values, np.nan) if array.null_count else values


def as_float32(constant: float) -> float:
    """The float32 that prints as a constant, if there is one: 0.10000000149 for 0.1."""
    with np.errstate(over="ignore"):
        single = np.float32(constant)
    return float(single) if float(str(single)) == constant else constant


def present(array: pa.Array) -> np.ndarray | None:
    """Which values are neither null nor NaN, or None if all are there."""
    mask = _bits(array, 0) if array.null_count else None
    if types.is_floating(array.type):
        values = numbers(array)
        if np.isnan(values.min()):
            return values == values if mask is None else mask & (values == values)
    return mask


def truth(array: pa.Array) -> np.ndarray:
    """Which booleans are true, and so not null."""
    return _bits(array, 1) & _bits(array, 0) if array.null_count else _bits(array, 1)


def parse_numeric_text(array: pa.Array) -> pa.Array:
    """Text as int64 where that is exact, and otherwise as float64."""
    if types.is_dictionary(array.type):
        return parse_numeric_text(array.dictionary).take(array.indices)
    try:
        return array.cast(pa.int64())
    except pa.ArrowInvalid:
        return array.cast(pa.float64())


def labels(array: pa.Array) -> Labels:
    """Values as categories. Dates are days, and other times microseconds."""
    stored = array.type
    if types.is_dictionary(stored) or is_text(stored):
        return _text_labels(array)
    if types.is_decimal(stored) and stored.scale == 0:
        if (whole := _unscaled(array)) is not None:
            return Labels(whole)
        keys, digits = _text_labels(array.cast(pa.string()))
        return Labels(keys, [int(str(label)) for label in digits or ()])
    if hasattr(stored, "unit"):
        ticks = array.view(pa.int64() if stored.byte_width == 8 else pa.int32()).cast(pa.int64())
        return Labels(_view(ticks.cast(pa.duration(stored.unit)).cast("duration[us]"), np.int64))
    values = numbers(array)
    if values.dtype.kind == "f":
        return number_labels(floats(array))
    return number_labels(values)


def number_labels(values: np.ndarray) -> Labels:
    """Numbers as categories. Whole numbers are their own keys, whatever their type."""
    if values.dtype.kind == "f":
        values = np.where(values == values, values, 0.0)
    if values.dtype.kind == "f" or values.dtype == np.uint64:
        if np.abs(values).max() < 2**63 and np.array_equal(whole := values.astype("i8"), values):
            return Labels(whole)
        distinct, keys = np.unique(values, return_inverse=True)
        return Labels(keys, distinct.tolist())
    return Labels(values)


def _text_labels(array: pa.Array) -> Labels:
    """Labels in one Unicode form."""
    if len(array) >= MANY_TEXTS and (found := _many_labels(array)):
        return found
    array, vocabulary = _distinct(array)
    if vocabulary and isinstance(vocabulary[0], bytes):
        vocabulary = [label.decode(errors="backslashreplace") for label in vocabulary]
    return composed_labels(Labels(numbers(array.indices), vocabulary))


def _many_labels(array: pa.Array) -> Labels | None:
    """Labels that never become Python strings, unless they are few or need to be respelled."""
    keys = None
    if types.is_dictionary(array.type):
        if len(array.dictionary) < MANY_TEXTS:
            return None
        if len(array.dictionary) > len(array):
            array = array.dictionary_decode()
        else:
            keys, array = numbers(array.indices), array.dictionary
    _, offsets, data = (stored := array.cast(pa.large_binary())).buffers()
    bounds = np.frombuffer(offsets, np.int64, len(stored) + 1, 8 * stored.offset)
    numbering = TextNumbering()
    ids = numbering.number(bounds, np.frombuffer(data or b"", np.uint8))
    texts = Texts(*numbering.texts)
    if not _is_composed_utf8(texts):
        return None
    keys = ids if keys is None else take_codes(keys, 0, ids)
    return Labels(keys, texts if len(texts) >= MANY_TEXTS else texts.tolist())


def _is_composed_utf8(texts: Texts) -> bool:
    """Any stretch of composed text is composed too (Unicode's annex 15), so one test will do."""
    if texts.data.max(initial=0) < _FIRST_BEYOND_ASCII:
        return True
    buffers = [None, pa.py_buffer(texts.bounds), pa.py_buffer(texts.data)]
    try:
        pa.Array.from_buffers(pa.large_string(), len(texts), buffers).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return are_composed([texts.data.tobytes().decode()])


def composed_labels(labels: Labels) -> Labels:
    return labels if are_composed(labels.vocabulary) else _respelled(labels, composed)


def _distinct(array: pa.Array) -> tuple[pa.DictionaryArray, list[Any]]:
    """Text on a dictionary without repeats, and that dictionary."""
    if not types.is_dictionary(array.type):
        array = array.dictionary_encode()
    if len(array.dictionary) <= len(array):
        vocabulary = array.dictionary.to_pylist()
        if len(set(vocabulary)) == len(vocabulary):
            return array, vocabulary
    # Arrow allows a dictionary to repeat itself, and to hold far more than a batch uses.
    return _distinct(array.dictionary_decode())


def _respelled(labels: Labels, change: Callable[[str], str]) -> Labels:
    """Text labels after a change, which may make several of them one."""
    codes = Codes()
    changed = [change(str(label)) for label in labels.vocabulary or ()]
    return Labels(codes.encode(Labels(labels.keys, changed)), codes.vocabulary)


def changed_text(array: pa.Array, change: Callable[[str], str]) -> pa.Array:
    """Apply a function to each distinct text, in its composed form."""
    if array.null_count == len(array):
        return pa.nulls(len(array), pa.string())
    keys, vocabulary = _respelled(_text_labels(array), lambda label: composed(change(label)))
    indices = pa.array(keys, mask=~_bits(array, 0) if array.null_count else None)
    return pa.DictionaryArray.from_arrays(indices, pa.array(vocabulary, pa.string()))


def composed_text(array: pa.Array) -> pa.Array:
    """Text in its composed form. Most has no byte that could start a combining character."""
    stored = array.dictionary if types.is_dictionary(array.type) else array
    data = stored.cast(pa.large_binary()).buffers()[2]
    if not data or np.frombuffer(data, np.uint8).max() < _FIRST_COMBINING_BYTE:
        return array
    return changed_text(array, str)


def from_numpy(values: np.ndarray) -> pa.Array:
    """``pa.array(values)`` for numbers, which would import pandas."""
    stored = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(stored, len(values), [None, pa.py_buffer(values)])


def _view(array: pa.Array, dtype: np.typing.DTypeLike, per_value: int = 1) -> np.ndarray:
    start = array.offset * per_value
    values = np.frombuffer(array.buffers()[1], dtype, start + len(array) * per_value)
    return values[start:] if start else values


def _bits(array: pa.Array, buffer: int) -> np.ndarray:
    skipped, extra = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8, offset=skipped)
    return np.unpackbits(packed, count=extra + len(array), bitorder="little")[extra:].view(bool)


def _decimals(array: pa.Array) -> Decimals | None:
    scale = array.type.scale
    unscaled = _unscaled(array) if 0 <= scale <= 22 else None  # 10²² is the last exact power.
    return None if unscaled is None else Decimals(unscaled, scale)


def _unscaled(array: pa.Array) -> np.ndarray | None:
    """A decimal's digits as integers, or None if some need more than 64 bits."""
    width = array.type.byte_width
    if width <= 8:
        return _view(array, np.dtype(f"i{width}"))
    words = _view(array, np.int64, width // 8).reshape(-1, width // 8)
    fits = array.type.precision <= 18 or (words[:, 1:] == words[:, :1] >> 63).all()
    return words[:, 0] if fits else None
