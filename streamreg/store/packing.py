"""A record and some arrays as one value. Each array takes the narrowest type that is exact."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Literal

import numpy as np

from streamreg.store.codec import dumps, loads, require
from streamreg.store.compression import Encoding, best_encoding, compress, decompress


@dataclass(frozen=True)
class _Array:
    type: Literal["|i1", "<i2", "<i4", "<i8", "<f8"]
    shape: tuple[int, ...]
    #: If it is compressed, how, and to how many bytes.
    encoding: Encoding | None = None
    size: int = 0


def pack(record: object, arrays: Sequence[np.ndarray]) -> bytes:
    """A line of JSON for the record, one for the arrays' types and shapes, then their bytes."""
    stored = [_stored(_narrowed(array)) for array in arrays]
    described = dumps([array for array, _ in stored])
    return b"".join([dumps(record), b"\n", described, b"\n", *(data for _, data in stored)])


def _stored(array: np.ndarray) -> tuple[_Array, bytes | memoryview]:
    kind: Any = array.dtype.str
    if encoding := best_encoding(array):
        data = compress(array, encoding)
        return _Array(kind, array.shape, encoding, len(data)), data
    return _Array(kind, array.shape), array.data


def unpack[T](kind: type[T], data: bytes) -> tuple[T, list[np.ndarray]]:
    """The record, and the arrays in their stored types. They may be read-only."""
    first = data.find(b"\n")
    second = data.find(b"\n", first + 1)
    require(second > 0, "a value is cut short")
    described = loads(tuple[_Array, ...], data[first + 1 : second])
    return loads(kind, data[:first]), list(_arrays(described, data, second + 1))


def _arrays(described: Sequence[_Array], data: bytes, start: int) -> Iterator[np.ndarray]:
    for array in described:
        dtype, count = np.dtype(array.type), prod(array.shape)
        require(len(array.shape) <= 2 and max((0, *array.shape)) < 1 << 48, "an array is too big")
        end = start + (array.size if array.encoding else count * dtype.itemsize)
        require(end <= len(data), "an array is cut short")
        if array.encoding:
            values = decompress(memoryview(data)[start:end], array.encoding, dtype, array.shape)
        else:
            values = np.frombuffer(data, dtype, count, start).reshape(array.shape)
        require(dtype.kind == "i" or np.isfinite(values).all(), "an array is not finite")
        yield values
        start = end
    require(start == len(data), "a value is too long")


def _narrowed(array: np.ndarray) -> np.ndarray:
    is_integer = array.dtype.kind != "f"
    stored = "<i8" if is_integer else "<f8"
    # Most arrays of fractions give themselves away at their last value.
    if array.size and float(array.flat[-1]).is_integer():
        largest = max(-float(array.min()) - 1, float(array.max()))
        fitting = [f"<i{size}" for size in (1, 2, 4) if largest < 1 << (8 * size - 1)]
        if fitting and (is_integer or np.array_equal(array, np.rint(array))):
            stored = fitting[0]
    return array.astype(stored, order="C", copy=False)
