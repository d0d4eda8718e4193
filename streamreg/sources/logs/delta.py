"""Delta tables: the log says which files, and which of their rows, are live."""

import os
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from streamreg.errors import StreamregError
from streamreg.sources.deletions import packed
from streamreg.sources.logs.snapshot import LoggedFile, Snapshot, missing_extra, unreadable
from streamreg.sources.storage import Options, is_url, redacted
from streamreg.sources.storage.credentials import object_store_options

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


def read_snapshot(root: str, options: Options) -> Snapshot:
    """The table's current version."""
    try:
        import deltalake
    except ImportError:
        raise missing_extra(root, "a Delta", "delta") from None
    try:
        table = deltalake.DeltaTable(root, storage_options=object_store_options(root, options))
        features = set(table.protocol().reader_features or ())
        unread = features - _READABLE
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            unread.add("column mapping")
        schema = pa.schema(f.remove_metadata() for f in pa.schema(table.schema().to_arrow()))
        added = pa.table(table.get_add_actions(flatten=False))
        used = [name for name in ("path", "partition") if name in added.schema.names]
        actions = {
            unquote(row["path"]): row.get("partition") or {}
            for row in added.select(used).to_pylist()
        }
        if any(is_url(name) or name.startswith("/") for name in actions):
            unread.add("files outside its folder")
        deleted = dict(_deletions(table)) if "deletionVectors" in features else {}
        if deleted and len({os.path.basename(name) for name in actions}) < len(actions):
            unread.add("deletion vectors on files of one name")
    except (deltalake.exceptions.DeltaError, OSError) as error:
        raise StreamregError(
            f"Cannot read the Delta log of {root}: {redacted(error, options)}. "
            "Check the table and your access to it."
        ) from None
    if unread:
        raise unreadable(f"Delta table {root}", ", ".join(sorted(unread)))
    files = [
        LoggedFile(f"{root}/{name}", partition, deleted.get(os.path.basename(name), b""))
        for name, partition in actions.items()
    ]
    return Snapshot(root, schema, files)


def _deletions(table: Any) -> Iterator[tuple[str, bytes]]:
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for uri, kept in zip(batch["filepath"], batch["selection_vector"], strict=True):
            bitmap = packed(~kept.values.to_numpy(zero_copy_only=False))
            yield os.path.basename(unquote(uri.as_py())), bitmap
