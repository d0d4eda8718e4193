"""Delta tables: the log says which files, and which of their rows, are live."""

from __future__ import annotations

import hashlib
import os
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from streamreg.errors import StreamregError
from streamreg.sources.base import Batch, Span
from streamreg.sources.names import natural_key
from streamreg.sources.storage import DataFile, Options, Storage, is_url, redacted

#: Features that leave a file's flat columns as they are stored, and deletion vectors.
_READABLE = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
}
#: deltalake's names for the options of s3fs.
_S3_OPTIONS = {
    "key": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "token": "aws_session_token",
    "endpoint_url": "aws_endpoint_url",
    "region_name": "aws_region",
    "anon": "aws_skip_signature",
}


def live_files(root: str, storage: Storage, options: Options) -> dict[str, DataFile]:
    """The live files in natural order, by their paths under the table's folder."""
    actions, deleted = _read_log(root, options)
    tops = {f"{root}/{name.partition('/')[0]}" for name in actions if "/" in name}
    storage.list_ahead(root, sorted(tops))
    folders: dict[str, Any] = {}
    files = {}
    for name, partition in sorted(actions.items(), key=lambda action: natural_key(action[0])):
        path = f"{root}/{name}"
        folder, base = os.path.split(path)
        if folder not in folders:
            folders[folder] = storage.children(folder)
        if (entry := folders[folder].get(base)) is None:
            raise StreamregError(f"The Delta log lists {path}, which is missing. Restore the file.")
        values = tuple((key, None if v is None else str(v)) for key, v in partition.items())
        file = DataFile(entry.path, entry.size, entry.stamp, values)
        if bitmap := deleted.pop(base, None):
            stamp = f"{file.stamp}\n{hashlib.sha256(bitmap).hexdigest()}"
            file = replace(file, stamp=stamp, deleted=bitmap)
        files[path] = file
    return files


def _read_log(root: str, options: Options) -> tuple[dict[str, dict[str, Any]], dict[str, bytes]]:
    """Partition values by relative path, and bitmaps of deleted rows by file name."""
    try:
        import deltalake
    except ImportError:
        raise StreamregError(
            f"{root} is a Delta table, and only its log knows which rows are live. "
            'In your clone of streamreg, run: pip install ".[delta]"'
        ) from None
    try:
        table = deltalake.DeltaTable(root, storage_options=_options(options))
        features = set(table.protocol().reader_features or ())
        unreadable = features - _READABLE
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            unreadable.add("column mapping")
        added = pa.table(table.get_add_actions(flatten=False))
        used = [name for name in ("path", "partition") if name in added.schema.names]
        actions = {
            unquote(row["path"]): row.get("partition") or {}
            for row in added.select(used).to_pylist()
        }
        if any(is_url(name) or name.startswith("/") for name in actions):
            unreadable.add("files outside its folder")
        deleted = dict(_deletions(table)) if "deletionVectors" in features else {}
        if deleted and len({os.path.basename(name) for name in actions}) < len(actions):
            unreadable.add("deletion vectors on files of one name")
    except (deltalake.exceptions.DeltaError, OSError) as error:
        raise StreamregError(
            f"Cannot read the Delta log of {root}: {redacted(error, options)}. "
            "Check the table and your access to it."
        ) from None
    if unreadable:
        raise StreamregError(
            f"The Delta table {root} uses {', '.join(sorted(unreadable))}, which streamreg cannot "
            "read. Pass it as a Polars lazy frame or a DuckDB relation."
        )
    return actions, deleted


def _options(options: Options) -> dict[str, str]:
    flat = {**(options or {}), **(options or {}).get("client_kwargs", {})}
    settings = {
        _S3_OPTIONS.get(name, name): str(value)
        for name, value in flat.items()
        if isinstance(value, str | bool)
    }
    if settings.get("aws_endpoint_url", "").startswith("http://"):
        settings["aws_allow_http"] = "true"
    return settings


def _deletions(table: Any) -> Iterator[tuple[str, bytes]]:
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for uri, kept in zip(batch["filepath"], batch["selection_vector"], strict=True):
            bits = np.packbits(~kept.values.to_numpy(zero_copy_only=False))
            yield os.path.basename(unquote(uri.as_py())), zlib.compress(bits.tobytes())


def without_deleted(batches: Iterable[Batch], file: DataFile) -> Iterator[Batch]:
    """Drop a file's deleted rows. The others keep their numbers in the file."""
    bits = np.unpackbits(np.frombuffer(zlib.decompress(file.deleted), np.uint8))
    for batch in batches:
        ((source, first, rows),) = batch.spans
        kept = np.ones(rows, bool)
        covered = bits[first : first + rows]  # the bitmap may end at the last deleted row
        kept[: len(covered)] = covered == 0
        edges = np.flatnonzero(np.diff(kept, prepend=False, append=False)).reshape(-1, 2)
        spans = tuple(Span(source, first + start, stop - start) for start, stop in edges.tolist())
        if spans:
            yield Batch(batch.data.filter(pa.array(kept)), spans)
