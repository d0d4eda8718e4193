"""Choosing the source for whatever a user passes as data."""

import os
from collections.abc import Collection, Iterable, Iterator, Set
from itertools import chain, groupby, islice
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.errors import StreamregError
from streamreg.sources.base import Source
from streamreg.sources.engines import DaskSource, as_lazy
from streamreg.sources.files import FileSource
from streamreg.sources.listing import list_files
from streamreg.sources.logs.snapshot import plain_path
from streamreg.sources.storage import Options
from streamreg.sources.streams import ChainSource, StreamSource
from streamreg.sources.tables import as_table, is_a


def open_source(data: Any, storage_options: Options = None) -> Source:
    """The rows of paths, a table, a lazy query, a stream, or a list of these."""
    if hasattr(type(data), "fragments") and hasattr(type(data), "repeatable"):
        return data
    data = named_by_path(data)
    if _is_path(data):
        return _listed([data], storage_options)
    if source := as_table(data) or as_lazy(data):
        return source
    if hasattr(data, "__arrow_c_stream__"):
        return StreamSource(_batches(data))
    if isinstance(data, bytes | np.ndarray) or not isinstance(data, Iterable):
        raise StreamregError(
            f"Cannot read data of type {type(data).__name__}. Pass a path, a table, a frame, "
            "a dict of named columns, or a list or iterable of these."
        )
    if isinstance(data, Collection):
        return _listed(sorted(data, key=str) if isinstance(data, Set) else data, storage_options)
    rest = iter(data)
    first = list(islice(rest, 1))
    if first and not _is_path(first[0]):
        return StreamSource(chain(first, rest))
    return _listed([*first, *rest], storage_options)


def file_paths(source: Source) -> tuple[str, ...]:
    """The canonical paths of the files that a source reads."""
    return tuple(file.path for file in getattr(source, "files", ()))


def named_by_path(data: Any) -> Any:
    """A pyiceberg table as the path of its metadata file, which fixes its snapshot."""
    return plain_path(data.metadata_location) if is_a(data, "pyiceberg", "Table") else data


def _is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def _batches(stream: Any) -> Iterator[pa.Table | pa.RecordBatch]:
    try:
        reader = pa.RecordBatchReader.from_stream(stream)
    except pa.ArrowInvalid:
        raise StreamregError(
            f"The {type(stream).__name__} is a single column. Pass a table of named columns."
        ) from None
    return chain([reader.schema.empty_table()], reader)


def _listed(items: Iterable[Any], storage_options: Options) -> Source:
    parts: list[Source] = []
    seen: set[str] = set()
    for are_paths, run in groupby(map(named_by_path, items), _is_path):
        if are_paths:
            files = [file for file in list_files(run, storage_options) if file.path not in seen]
            seen.update(file.path for file in files)
            parts += [FileSource(files, storage_options)] if files else []
        else:
            parts += [open_source(item, storage_options) for item in run]
    if not parts:
        raise StreamregError("The data is an empty list or a spent iterator. Pass some rows.")
    if len(parts) == 1:
        return parts[0]
    if any(isinstance(part, DaskSource) for part in parts):
        raise StreamregError(
            "A list cannot hold Dask frames. Join them with dask.dataframe.concat."
        )
    return ChainSource(parts)
