"""A record and some arrays as one value. Each array takes the narrowest type that is exact."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Literal, TypeVar

import numpy as np

from streamreg.store.codec import dumps, loads, require

T = TypeVar("T")


@dataclass(frozen=True)
class _Array:
    type: Literal["|i1", "<i2", "<i4", "<i8", "<f8"]
    shape: tuple[int, ...]


def pack(record: object, arrays: Sequence[np.ndarray]) -> bytes:
    """A line of JSON for the record, one for the arrays' types and shapes, then their bytes."""
    narrow = list(map(_narrowed, arrays))
    described = [{"type": array.dtype.str, "shape": array.shape} for array in narrow]
    return b"".join([dumps(record), b"\n", dumps(described), b"\n", *(a.data for a in narrow)])


def unpack(kind: type[T], data: bytes) -> tuple[T, list[np.ndarray]]:
    """The record, and read-only views of the arrays in their stored types."""
    first = data.find(b"\n")
    second = data.find(b"\n", first + 1)
    require(second > 0, "a value is cut short")
    described = loads(tuple[_Array, ...], data[first + 1 : second])
    return loads(kind, data[:first]), list(_arrays(described, data, second + 1))


def _arrays(described: Sequence[_Array], data: bytes, start: int) -> Iterator[np.ndarray]:
    for array in described:
        require(
            len(array.shape) <= 2 and max((0, *array.shape)) <= len(data), "an array is too big"
        )
        count = prod(array.shape)
        end = start + count * np.dtype(array.type).itemsize
        require(end <= len(data), "an array is cut short")
        values = np.frombuffer(data, array.type, count, start).reshape(array.shape)
        require(np.isfinite(values).all(), "an array is not finite")
        yield values
        start = end
    require(start == len(data), "a value is too long")


def _narrowed(array: np.ndarray) -> np.ndarray:
    is_integer = array.dtype.kind != "f"
    stored = "<i8" if is_integer else "<f8"
    # Most arrays of fractions give themselves away at their last value.
    if array.size and float(array.flat[-1]).is_integer():
        largest = max(-float(array.min()), float(array.max()))
        fitting = [f"<i{size}" for size in (1, 2, 4) if largest < 1 << (8 * size - 1)]
        if fitting and (is_integer or np.array_equal(array, np.rint(array))):
            stored = fitting[0]
    return array.astype(stored, order="C", copy=False)
