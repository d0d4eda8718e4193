"""Text as codes into a dictionary of its distinct values."""

import numpy as np
import pyarrow as pa

from streamreg.kernels.text import number_labels


def encoded(text: pa.StringArray) -> pa.DictionaryArray:
    """``text.dictionary_encode()``, which takes five times as long on a few short labels."""
    _, offsets, data = text.buffers()
    starts = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)
    if text.null_count or not (found := number_labels(starts, np.frombuffer(data, np.uint8))):
        return text.dictionary_encode()
    # Unlike pa.array, this does not import pandas.
    codes, firsts = (
        pa.Array.from_buffers(pa.int32(), len(numbers), [None, pa.py_buffer(numbers)])
        for numbers in found
    )
    return pa.DictionaryArray.from_arrays(codes, text.take(firsts), safe=False)
