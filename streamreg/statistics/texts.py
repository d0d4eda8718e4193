"""Many text labels in one buffer. As Python strings, identifiers would cost more than a fit."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamreg.kernels.dictionary import sort_order, take_texts

#: Fewer labels than this are cheaper as Python strings, which also need no compiled code.
MANY_TEXTS = 4096
#: UTF-8 never has this byte. Decoding makes a lone surrogate of it, which no label has either.
_SEPARATOR, _DECODED_SEPARATOR = 0xFF, "\udcff"


@dataclass(frozen=True, eq=False)
class Texts(Sequence[str]):
    """Label i is the UTF-8 in ``data[bounds[i] : bounds[i + 1]]``, and `bounds` starts at 0."""

    bounds: np.ndarray
    data: np.ndarray
    #: It stands in for an array of Python strings, and NumPy can make one of it.
    dtype = np.dtype(object)

    @staticmethod
    def of(labels: Iterable[Any]) -> Texts:
        if isinstance(labels, Texts):
            return labels
        encoded = list(map(str.encode, labels))
        bounds = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
        return Texts(bounds, np.frombuffer(b"".join(encoded), np.uint8))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, at: Any) -> Any:
        """One label, or those at a slice or an array of places."""
        if isinstance(at, slice):
            at = np.arange(*at.indices(len(self)))
        if np.ndim(at):
            return Texts(*take_texts(self.bounds, self.data, at))
        return self.data[self.bounds[:-1][at] : self.bounds[1:][at]].tobytes().decode()

    def __iter__(self) -> Iterator[str]:
        return iter(self.tolist())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.tolist(), dtype or object)

    def tolist(self) -> list[str]:
        ended = np.insert(self.data, self.bounds[1:], _SEPARATOR).tobytes()
        return ended.decode(errors="surrogateescape").split(_DECODED_SEPARATOR)[:-1]

    def sorted(self, places: np.ndarray) -> SortedTexts:
        """The labels at some distinct places, in ascending order."""
        order = sort_order(self.bounds, self.data, places)
        positions = np.full(len(self), -1, np.int32)
        positions[order] = np.arange(len(order), dtype=np.int32)
        return SortedTexts(*take_texts(self.bounds, self.data, order), self, positions)


@dataclass(frozen=True, eq=False)
class SortedTexts(Texts):
    """Some labels of a `source`, with the position here of each of its labels, or -1."""

    source: Texts
    positions: np.ndarray

    def __reduce__(self) -> tuple[Any, ...]:
        return Texts, (self.bounds, self.data)
