"""A factor's labels, as a list in a state's first line or, if they are many texts, as arrays."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.kernels.grouping import group
from streamreg.statistics.labels import Codes, Labels, Vocabulary, unite
from streamreg.statistics.texts import MANY_TEXTS, Texts
from streamreg.store.codec import Damaged, require
from streamreg.store.tables import take

#: Fewer texts than this gain little from being compressed.
_MOST_LISTED = 256
#: The days from 1970 to the years 1 and 9999, and the microseconds in a day.
_FIRST_DAY, _LAST_DAY, _DAY = -719_162, 2_932_896, 86_400_000_000
_TICKS = {"date": 1, "timestamp": _DAY, "duration": _DAY}
_MISFIT = "a factor's labels are not of its kind"


def shared_vocabulary(columns: Sequence[Labels]) -> tuple[Vocabulary, list[np.ndarray]]:
    """One vocabulary for a factor's labels in several tables, and their keys in it.

    It has only those in use, since others may be the labels of rows that were left out.
    """
    if all(column.vocabulary is None for column in columns):
        return None, [column.keys for column in columns]
    labels = unite(columns)
    if isinstance(labels.vocabulary, Texts):
        keys, (used,) = group([labels.keys])
        return labels.vocabulary[used], _split(keys, columns)
    keys, vocabulary = labels.spelled()
    return vocabulary, _split(keys, columns)


def encode_vocabulary(vocabulary: Vocabulary) -> tuple[list[Any] | None, list[np.ndarray]]:
    """An empty list stands for two arrays: the texts' lengths, and their UTF-8."""
    if vocabulary is None:
        return None, []
    if len(vocabulary) <= _MOST_LISTED or not isinstance(vocabulary[0], str):
        return list(vocabulary), []
    texts = Texts.of(vocabulary)
    return [], [np.diff(texts.bounds), texts.data.view(np.int8)]


def decode_vocabulary(listed: list[Any] | None, arrays: Iterator[np.ndarray]) -> Vocabulary:
    if listed != []:
        return listed
    lengths, data = take(arrays, 2)
    sound = lengths.ndim == data.ndim == 1 and lengths.dtype.kind == "i" and data.dtype == np.int8
    require(sound, _MISFIT)
    texts = Texts(np.append(0, np.cumsum(lengths, dtype=np.int64)), data.view(np.uint8).copy())
    require(texts.bounds[-1] == len(data), _MISFIT)
    try:
        buffers = [None, pa.py_buffer(texts.bounds), pa.py_buffer(texts.data)]
        pa.Array.from_buffers(pa.large_string(), len(texts), buffers).validate(full=True)
    except pa.ArrowException:
        raise Damaged("a label is malformed") from None
    return texts if len(texts) >= MANY_TEXTS else texts.tolist()


def check_labels(columns: Sequence[Labels], sort: str) -> None:
    """Every table of a factor must have the same levels, of the factor's kind."""
    keys = np.concatenate([column.keys for column in columns])
    least, most = int(keys.min()), int(keys.max())
    if (vocabulary := columns[0].vocabulary) is not None:
        sound = _suits(vocabulary, sort) and 0 <= least <= most < len(vocabulary)
    elif sort in _TICKS:
        sound = _FIRST_DAY <= least // _TICKS[sort] <= most // _TICKS[sort] <= _LAST_DAY
    else:
        sound = sort not in ("text", "numeric text")
    require(sound, _MISFIT)
    if len(columns) > 1:
        levels = group([keys])
        for ids in _split(levels.ids, columns):
            seen = np.zeros(levels.size, bool)
            seen[ids] = True
            require(seen.all(), "a table lacks a level")


def _suits(vocabulary: Sequence[Any], sort: str) -> bool:
    """Whether labels are distinct, and of a factor's sort."""
    is_text = sort in ("text", "numeric text")
    if isinstance(vocabulary, Texts):
        return is_text and len(Codes.of(vocabulary).vocabulary) == len(vocabulary)
    return (
        (is_text or sort == "number")
        and set(map(type, vocabulary)) <= ({str} if is_text else {int, float})
        and (is_text or all(abs(x) < 2**64 or isinstance(x, float) for x in vocabulary))
        and len({label for label in vocabulary if label == label}) == len(vocabulary)
    )


def _split(joined: np.ndarray, columns: Sequence[Labels]) -> list[np.ndarray]:
    return np.split(joined, np.cumsum([len(column.keys) for column in columns[:-1]], dtype=np.intp))
