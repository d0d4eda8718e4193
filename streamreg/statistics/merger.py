"""Merge a stream of parts in memory and time that follow the size of the result."""

from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

from streamreg.kernels.memory import release_free_memory

#: Small parts are merged once they are this many, and large ones once they outweigh the total.
_MOST_PARTS = 64
_LEAST_BYTES = 8 << 20


class _Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


T = TypeVar("T", bound=_Sized)


class Merger(Generic[T]):
    def __init__(self, merge: Callable[[Sequence[T]], T]) -> None:
        self._merge = merge
        self._parts: list[T] = []
        self._bytes = 0

    def __bool__(self) -> bool:
        return bool(self._parts)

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
