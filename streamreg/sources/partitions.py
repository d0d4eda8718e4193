"""Partition folders, such as ``month=01``, as columns."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from itertools import takewhile
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from streamreg.sources.base import NUMERIC_TEXT, Bounds
from streamreg.sources.names import is_partition
from streamreg.sources.storage import DataFile, Partition

_TYPE = pa.dictionary(pa.int32(), pa.string())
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
    pairs = {pair for file in files for pair in file.partition}
    return frozenset(key for key, text in pairs if text is not None and not _NUMBER.fullmatch(text))


def partition_field(key: str, text: Collection[str]) -> pa.Field:
    return pa.field(key, _TYPE, metadata=None if key in text else NUMERIC_TEXT)


def partition_bounds(
    partition: Partition, keys: Collection[str], text: Collection[str]
) -> dict[str, Bounds]:
    values = {
        key: value if key in text else _number(value)
        for key, value in partition
        if key in keys and value is not None
    }
    return {key: Bounds(value, value) for key, value in values.items()}


def _number(text: str) -> int | float:
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def constant(value: str | None, rows: int) -> pa.Array:
    """A column of one value. It is built from buffers because `pa.array` imports pandas."""
    if value is None:
        return pa.nulls(rows, _TYPE)
    encoded = value.encode()
    offsets = pa.py_buffer(np.array([0, len(encoded)], np.int32))
    dictionary = pa.Array.from_buffers(pa.string(), 1, [None, offsets, pa.py_buffer(encoded)])
    zeros = pa.py_buffer(np.zeros(rows, np.int32))
    return pa.DictionaryArray.from_buffers(_TYPE, rows, [None, zeros], dictionary)
