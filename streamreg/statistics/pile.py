"""Merge a stream of parts in memory and time that follow the size of the result."""

from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

#: Parts are merged once they are this many, or are this large and outweigh the total so far.
_MOST_PARTS = 64
_LEAST_BYTES = 8 << 20


class _Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


T = TypeVar("T", bound=_Sized)


class Pile(Generic[T]):
    def __init__(self, merge: Callable[[Sequence[T]], T]) -> None:
        self._merge = merge
        self._parts: list[T] = []
        self._bytes = 0

    def __bool__(self) -> bool:
        return bool(self._parts)

    def add(self, part: T) -> None:
        self._parts.append(part)
        self._bytes += part.nbytes
        is_heavy = self._bytes > max(_LEAST_BYTES, 1.8 * self._parts[0].nbytes)
        if is_heavy or len(self._parts) > _MOST_PARTS:
            self._parts = [self.total()]
            self._bytes = self._parts[0].nbytes

    def total(self) -> T:
        return self._merge(self._parts)
