"""Merge a stream of parts in memory and time that follow the size of the result."""

from collections.abc import Callable, Sequence
from typing import Protocol

from streamreg.kernels.memory import release_free_memory

#: Small parts are merged once they are this many, and large ones once they outweigh the total.
_MOST_PARTS = 64
_LEAST_BYTES = 8 << 20


class _Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


def stacked[P](
    parts: Sequence[P], size: Callable[[P], int], merge: Callable[[Sequence[P]], P]
) -> tuple[P, ...]:
    """Merge the last parts for as long as they weigh half as much as the one before them.

    If that follows every new part, there are few, and each value is merged a logarithmic number
    of times (Bentley and Saxe, 1980). No part is changed, so earlier stacks stay valid.
    """
    first, weight = len(parts) - 1, size(parts[-1]) if parts else 0
    while first > 0 and (earlier := size(parts[first - 1])) <= 2 * weight:
        first, weight = first - 1, weight + earlier
    return (*parts[:first], merge(parts[first:])) if parts[first + 1 :] else tuple(parts)


class Merger[T: _Sized]:
    def __init__(self, merge: Callable[[Sequence[T]], T]) -> None:
        self._merge = merge
        self._parts: list[T] = []
        self._bytes = 0

    def __bool__(self) -> bool:
        return bool(self._parts)

    @property
    def parts(self) -> Sequence[T]:
        return self._parts

    def add(self, part: T) -> None:
        self._parts.append(part)
        self._bytes += part.nbytes
        is_heavy = self._bytes > max(_LEAST_BYTES, 4 * self._parts[0].nbytes)
        if is_heavy or (len(self._parts) > _MOST_PARTS and self._bytes < _LEAST_BYTES):
            self.total()

    def total(self) -> T:
        total, freed = self._merge(self._parts), self._bytes
        self._parts, self._bytes = [total], total.nbytes
        if freed > 4 * _LEAST_BYTES:
            release_free_memory()
        return total
