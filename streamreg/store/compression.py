"""Long arrays under Zstandard, after whichever rearrangement suits their values."""

from math import prod
from typing import Literal

import numpy as np
import pyarrow as pa

from streamreg.store.codec import Damaged, require

#: What is compressed: the values' bytes; the first byte of every value, then the second and so on,
#: as in Parquet's BYTE_STREAM_SPLIT; or those planes of each value less the one before it.
Encoding = Literal["values", "planes", "differences"]

_FEWEST_VALUES, _TRIAL_VALUES = 256, 4096
#: Shrinking to more than this share is not worth the time that it adds to every reading.
_LARGEST_SHARE = 0.8
#: A block of Zstandard gives at most 128 KiB for 4 bytes (RFC 8878).
_LARGEST_RATIO = 1 << 15


def best_encoding(array: np.ndarray) -> Encoding | None:
    """That which does most for a run of the values, or None if none does enough."""
    if array.size < _FEWEST_VALUES:
        return None
    start = max(array.size - _TRIAL_VALUES, 0) // 2
    trial = array.reshape(-1)[start : start + _TRIAL_VALUES]
    encodings: list[Encoding] = ["values"]
    if array.itemsize > 1:
        encodings.append("planes")
    if array.dtype.kind == "i":
        encodings.append("differences")
    sizes = {encoding: len(compress(trial, encoding)) for encoding in encodings}
    best = min(encodings, key=sizes.__getitem__)
    return best if sizes[best] <= _LARGEST_SHARE * trial.nbytes else None


def compress(array: np.ndarray, encoding: Encoding) -> bytes:
    values = array.reshape(-1)
    if encoding == "differences":  # They wrap around, and so do their sums.
        values = np.ediff1d(values, to_begin=values[:1]).astype(array.dtype, copy=False)
    data = values.view(np.uint8)
    if encoding != "values":
        data = np.ascontiguousarray(data.reshape(-1, array.itemsize).T)
    return pa.compress(data.reshape(-1), "zstd", asbytes=True)


def decompress(
    data: memoryview, encoding: Encoding, dtype: np.dtype, shape: tuple[int, ...]
) -> np.ndarray:
    size = prod(shape) * dtype.itemsize
    require(0 < size <= _LARGEST_RATIO * len(data), "an array is too big")
    try:
        found = np.frombuffer(pa.decompress(data, size, "zstd"), np.uint8)
    except OSError:
        raise Damaged("an array is malformed") from None
    if encoding != "values" and dtype.itemsize > 1:
        found = np.stack(list(found.reshape(dtype.itemsize, -1)), axis=1)
    values = found.view(dtype).reshape(-1)
    if encoding == "differences":
        values = np.cumsum(values, dtype=dtype.type)
    return values.reshape(shape)
