"""Records as JSON. Reading holds every value to the type that its dataclass declares."""

import json
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from datetime import datetime
from functools import cache, partial
from math import isfinite
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

T = TypeVar("T")
Reader = Callable[[Any], Any]


class Damaged(Exception):
    """What was read is nothing that streamreg writes."""


def require(condition: object, fault: str) -> None:
    if not condition:
        raise Damaged(fault)


def dumps(record: object) -> bytes:
    return json.dumps(record, default=_plain, separators=(",", ":")).encode()


def loads(kind: type[T], data: bytes) -> T:
    try:
        return _reader(kind)(json.loads(data))  # type: ignore[arg-type]
    except (ValueError, RecursionError):
        raise Damaged("a record is malformed") from None


def _plain(value: Any) -> object:
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, datetime):
        return value.isoformat()
    return {field.name: getattr(value, field.name) for field in fields(value)}


@cache
def _reader(hint: Any) -> Reader:
    """From parsed JSON to a value of a type, raising ValueError for anything else."""
    origin, arguments = get_origin(hint), get_args(hint)
    if is_dataclass(hint):
        readers = {name: _reader(own) for name, own in get_type_hints(hint).items()}
        return partial(_record, hint, readers)
    if origin is Literal:
        return lambda value: arguments[arguments.index(value)]
    if origin in (Union, UnionType):
        return partial(_either, list(map(_reader, arguments)))
    if origin is dict:
        item = _reader(arguments[1])
        return lambda value: {key: item(own) for key, own in _a(dict, value).items()}
    if origin is tuple and arguments[-1] is ...:
        item = _reader(arguments[0])
        return lambda value: tuple(map(item, _a(list, value)))
    if origin is tuple:
        items = list(map(_reader, arguments))
        return lambda value: tuple(f(own) for f, own in zip(items, _a(list, value), strict=True))
    return _SCALARS.get(hint) or partial(_a, origin or hint)


def _a(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise ValueError
    return value


def _record(kind: Any, readers: dict[str, Reader], value: Any) -> Any:
    if _a(dict, value).keys() != readers.keys():
        raise ValueError
    return kind(**{name: read(value[name]) for name, read in readers.items()})


def _either(readers: list[Reader], value: Any) -> Any:
    for read in readers:
        try:
            return read(value)
        except ValueError:
            continue
    raise ValueError


def _count(value: Any) -> int:
    if not 0 <= _a(int, value) < 1 << 63:
        raise ValueError
    return value


def _finite(value: Any) -> float:
    if not isfinite(_a(float, value)):
        raise ValueError
    return value


_SCALARS: dict[type, Reader] = {
    int: _count,
    float: _finite,
    bytes: lambda value: bytes.fromhex(_a(str, value)),
    datetime: lambda value: datetime.fromisoformat(_a(str, value)),
}
