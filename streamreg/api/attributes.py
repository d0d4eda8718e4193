"""Read-only attributes of a result, whose values are kept under the same names further down."""

from typing import Any, Protocol, cast


class _Forwarding(Protocol):
    def _attribute(self, name: str) -> Any: ...


class Forwarded[T]:
    """The value of the owner's ``_attribute(name)``. `help` shows `doc`."""

    def __init__(self, doc: str | None = None) -> None:
        self.__doc__ = doc

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, result: _Forwarding | None, owner: type) -> T:
        return cast(T, self) if result is None else result._attribute(self._name)
