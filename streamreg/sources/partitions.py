"""Partition folders, such as ``month=01``, as columns."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from datetime import UTC
from itertools import accumulate, takewhile
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from streamreg.errors import StreamregError
from streamreg.sources.base import NUMERIC_TEXT, Bounds, Request
from streamreg.sources.categories import declaring, pandas_categories
from streamreg.sources.columns import respelled
from streamreg.sources.names import is_partition
from streamreg.sources.storage import DataFile, Partition
from streamreg.sources.table_schema import DEFAULT, table_schema, tag

#: The type that the values of each key suggest.
KeyTypes = Mapping[str, pa.DataType]

_CODED = pa.dictionary(pa.int32(), pa.string())
#: The guess for numbers. They are delivered as text, so that a category keeps its spelling.
_NUMERAL = pa.float64()
_TIME = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?", re.ASCII)
_TIME_TYPES = [
    pa.date32(),
    *(pa.timestamp(u, zone) for u in ("us", "ns") for zone in (None, "UTC")),
]
#: pandas' names for its own types of text.
_STRINGS = ("str", "string")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
#: How Hive and its followers, and some versions of DuckDB, spell a missing value.
_MISSING = ("__HIVE_DEFAULT_PARTITION__", "NULL", "")


def partition_of(folders: Iterable[str]) -> Partition:
    """The keys and values that these folder names spell."""
    pairs = (folder.split("=", 1) for folder in folders if is_partition(folder))
    values = {unquote(key): None if text in _MISSING else unquote(text) for key, text in pairs}
    return tuple(values.items())


def trailing_partitions(folder: str) -> list[str]:
    """The partition folders that a path ends in. One further up belongs to something else."""
    return list(takewhile(is_partition, reversed(folder.split("/"))))[::-1]


def text_keys(files: Iterable[DataFile]) -> frozenset[str]:
    """The keys with a value that is not a number."""
    return frozenset(key for key, guess in key_types(files).items() if guess != _NUMERAL)


def key_types(files: Iterable[DataFile]) -> KeyTypes:
    """What all the values of each key spell: numbers, ISO dates or timestamps, or else text."""
    values: dict[str, set[str]] = {}
    for key, text in {pair for file in files for pair in file.partition}:
        values.setdefault(key, set()).update(() if text is None else [text])
    return {key: _spelt_type(texts) for key, texts in values.items()}


def _spelt_type(texts: Collection[str]) -> pa.DataType:
    if all(map(_NUMBER.fullmatch, texts)):
        return _NUMERAL
    if all(map(_TIME.fullmatch, texts)):
        for candidate in _TIME_TYPES:
            with suppress(pa.ArrowInvalid):
                _text_array(texts).cast(candidate)
                return candidate
    return pa.string()


def key_field(key: str, guess: pa.DataType, pandas: Mapping[str, Any] | None = None) -> pa.Field:
    """A key as a column. What `pandas` recorded of it outranks a guess from its values."""
    if categories := pandas_categories(pandas):
        return declaring(_text_field(key, guess), categories)
    if pandas and (pandas.get("pandas_type") == "unicode" or pandas.get("numpy_type") in _STRINGS):
        return _text_field(key, pa.string())
    if pa.types.is_timestamp(guess) and guess.tz and pandas:
        guess = pa.timestamp(guess.unit, (pandas.get("metadata") or {}).get("timezone", guess.tz))
    return pa.field(key, guess) if pa.types.is_temporal(guess) else _text_field(key, guess)


def _text_field(key: str, guess: pa.DataType) -> pa.Field:
    return pa.field(key, _CODED, metadata=NUMERIC_TEXT if guess == _NUMERAL else None)


class Constant(NamedTuple):
    """A column that has one value throughout a file, which does not store it."""

    field: pa.Field
    text: str | None

    def column(self, rows: int) -> pa.Array:
        if self.text is None:
            return pa.nulls(rows, self.field.type)
        if self.field.type != _CODED:
            return pa.repeat(self._value(), rows)
        zeros = pa.py_buffer(np.zeros(rows, np.int32))
        return pa.DictionaryArray.from_buffers(
            _CODED, rows, [None, zeros], _text_array([self.text])
        )

    def bounds(self) -> Bounds | None:
        kind = self.field.type
        # A filter rounds decimals to float64, and pyiceberg a partition's doubles to float32.
        if self.text is None or pa.types.is_decimal(kind) or pa.types.is_floating(kind):
            return None
        if kind != _CODED:
            value = self._value().as_py()
            value = value.astimezone(UTC) if getattr(kind, "tz", None) else value
        elif self.field.metadata == NUMERIC_TEXT:
            value = int(self.text) if self.text.lstrip("+-").isdigit() else float(self.text)
        else:
            value = self.text
        return Bounds(value, value)

    def _value(self) -> pa.Scalar:
        try:
            return _text_array([str(self.text)]).cast(self.field.type)[0]
        except pa.ArrowInvalid, pa.ArrowNotImplementedError:
            raise StreamregError(
                f"The table gives {self.field.name!r} the value {self.text!r}, which cannot be "
                f"read as {self.field.type}. Pass it as a Polars lazy frame or a DuckDB relation."
            ) from None


def constants(file: DataFile, guesses: KeyTypes, request: Request) -> dict[str, Constant]:
    """What each requested column is if a file does not store it, where there is an answer.

    That is its partition value, or in a table the default of a column that was added later.
    """
    values, table = dict(file.partition), table_schema(file)
    present = list(values) if table is None else table.names
    found, requested = {}, set(request.columns)
    for at, (key, name) in enumerate(
        zip(present, respelled(present, request.columns), strict=True)
    ):
        if name not in requested:
            continue
        guess, wanted = guesses.get(key, pa.string()), request.types.get(name)
        if wanted == pa.string():
            field = _text_field(name, guess)
        elif table is None:
            field = key_field(name, _as_wanted(guess, wanted))
        elif table.field(at).type in (pa.string(), pa.large_string()):
            field = _text_field(name, pa.string())
        else:
            field = pa.field(name, table.field(at).type)
        text = values[key] if table is None or key in values else tag(table.field(at), DEFAULT)
        found[name] = Constant(field, text)
    return found


def _as_wanted(guess: pa.DataType, wanted: pa.DataType | None) -> pa.DataType:
    """Dates may be midnights, and times with an offset suit any zone."""
    if wanted is None or not pa.types.is_timestamp(wanted):
        return guess
    if pa.types.is_timestamp(guess) and guess.tz and wanted.tz:
        return pa.timestamp(guess.unit, wanted.tz)
    return wanted if guess == pa.date32() and not wanted.tz else guess


def _text_array(texts: Collection[str]) -> pa.Array:
    """It is built from buffers because `pa.array` imports pandas."""
    encoded = [text.encode() for text in texts]
    offsets = np.array([0, *accumulate(map(len, encoded))], np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)
