"""Choosing the source for whatever a user passes as data."""

from __future__ import annotations

import os
from typing import Any

from streamreg.sources.base import Source
from streamreg.sources.files import FileSource
from streamreg.sources.listing import list_files
from streamreg.sources.storage import Options
from streamreg.sources.tables import as_table


def open_source(data: Any, storage_options: Options = None) -> Source:
    if hasattr(type(data), "fragments"):
        return data
    if isinstance(data, str | os.PathLike):
        data = [data]
    if table := as_table(data):
        return table
    return FileSource(list_files(data, storage_options), storage_options)


def held_files(source: Source) -> tuple[str, ...]:
    return tuple(file.path for file in getattr(source, "files", ()))
