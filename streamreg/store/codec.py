"""Records as JSON. Reading holds every value to the type that `schema` declares."""

import json
from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from datetime import datetime
from functools import cache, partial
from math import isfinite
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from streamreg.store.schema import RECORDS, TRANSIENT

Reader = Callable[[Any], Any]


class Damaged(Exception):
    """What was read is nothing that streamreg writes."""


def require(condition: object, fault: str) -> None:
    if not condition:
        raise Damaged(fault)


def dumps(record: object) -> bytes:
    return json.dumps(record, default=_plain, separators=(",", ":")).encode()


def loads[T](kind: type[T], data: bytes) -> T:
    try:
        return _reader(kind)(json.loads(data))  # type: ignore[arg-type]
    except ValueError, RecursionError:
        raise Damaged("a record is malformed") from None


def _plain(value: Any) -> object:
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, datetime):
        return value.isoformat()
    kind: type = type(value)
    for name, default in _unstored(kind).items():
        if getattr(value, name) != default:
            raise TypeError(f"{kind.__name__}.{name} would be lost. Add it to store/schema.py.")
    stored = _defaults(RECORDS.get(kind, kind)).items()
    return {name: item for name, default in stored if (item := getattr(value, name)) != default}


@cache
def _defaults(kind: type) -> dict[str, Any]:
    """Every field of a dataclass, with its default or MISSING."""
    return {
        field.name: field.default if field.default_factory is MISSING else field.default_factory()
        for field in fields(kind)
    }


@cache
def _unstored(kind: type) -> dict[str, Any]:
    """The fields of a class that its record has overlooked, with their defaults."""
    known = {*_defaults(RECORDS.get(kind, kind)), *TRANSIENT.get(kind, ())}
    return {name: default for name, default in _defaults(kind).items() if name not in known}


@cache
def _reader(hint: Any) -> Reader:
    """From parsed JSON to a value of a type, raising ValueError for anything else."""
    origin, arguments = get_origin(hint), get_args(hint)
    if is_dataclass(hint):
        record = RECORDS.get(hint, hint)  # type: ignore[arg-type]
        readers = {name: _reader(item) for name, item in get_type_hints(record).items()}
        defaults = {name: item for name, item in _defaults(record).items() if item is not MISSING}
        return partial(_record, hint, readers, defaults)
    if origin is Literal:
        return lambda value: arguments[arguments.index(value)]
    if origin in (Union, UnionType):
        return partial(_either, list(map(_reader, arguments)))
    if origin is dict:
        item = _reader(arguments[1])
        return lambda value: {key: item(entry) for key, entry in _exactly(dict, value).items()}
    if origin is tuple and arguments[-1] is ...:
        item = _reader(arguments[0])
        return lambda value: tuple(map(item, _exactly(list, value)))
    if origin is tuple:
        items = list(map(_reader, arguments))
        return lambda value: tuple(f(x) for f, x in zip(items, _exactly(list, value), strict=True))
    return _SCALARS.get(hint) or partial(_exactly, origin or hint)


def _exactly(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise ValueError
    return value


def _record(kind: Any, readers: dict[str, Reader], defaults: dict[str, Any], value: Any) -> Any:
    if _exactly(dict, value).keys() | defaults.keys() != readers.keys():
        raise ValueError
    return kind(**defaults | {name: readers[name](item) for name, item in value.items()})


def _either(readers: list[Reader], value: Any) -> Any:
    for read in readers:
        try:
            return read(value)
        except ValueError:
            continue
    raise ValueError


def _count(value: Any) -> int:
    if not 0 <= _exactly(int, value) < 1 << 63:
        raise ValueError
    return value


def _finite(value: Any) -> float:
    if not isfinite(_exactly(float, value)):
        raise ValueError
    return value


_SCALARS: dict[type, Reader] = {
    int: _count,
    float: _finite,
    bytes: lambda value: bytes.fromhex(_exactly(str, value)),
    datetime: lambda value: datetime.fromisoformat(_exactly(str, value)),
}
