"""From the values of each earlier format version to those of the next.

Values are upgraded as they are read, so an old model opens without being written. Its first write
stores them upgraded, in the same transaction.
"""

import json
from collections.abc import Callable
from typing import Any

from streamreg.store.codec import Damaged, loads
from streamreg.store.records import Part

FORMAT_VERSION = 3


def _rename_numerals(head: dict[str, Any]) -> None:
    for kind in head["binding"]["kinds"].values() if head["binding"] else ():
        if kind["sort"] == "numeral":
            kind["sort"] = "numeric text"


def _settle_archived(part: dict[str, Any]) -> None:
    """The user has answered for an archived file, so its rows are not sought in other files."""
    if part["status"] == "archived":
        part["sample"] = ""


#: The version that each step starts from, its table, and what it does to a value's parsed JSON.
#: The JSON of a packed value is its first line. Version 3 only adds fields, so a file of version 2
#: needs no more than the new number.
_STEPS: list[tuple[int, str, Callable[[Any], None]]] = [
    (1, "head", _rename_numerals),
    (1, "parts", _settle_archived),
]


def changed_tables(version: int) -> set[str]:
    """The tables whose values have changed their form since a version."""
    return {table for start, table, _ in _STEPS if start >= version}


def current_key(table: str, key: str, value: bytes) -> str:
    """Where an upgraded value belongs. Version 1 kept each part under its id."""
    return loads(Part, value).stored_key if table == "parts" else key


def upgraded(version: int, table: str, value: bytes) -> bytes:
    """A value of some version, as the current one would have written it."""
    steps = [step for start, target, step in _STEPS if start >= version and target == table]
    if not steps:
        return value
    line, newline, rest = value.partition(b"\n")
    try:
        record = json.loads(line)
        for step in steps:
            step(record)
    except ValueError, LookupError, TypeError, AttributeError, RecursionError:
        raise Damaged("a record is malformed") from None
    return json.dumps(record, separators=(",", ":")).encode() + newline + rest
