"""The categories that a Parquet file declares.

Parquet has no such type. Its footer may say that a column was one, and then the dictionary page
holds the levels in their order, if they are text and the writer copied its dictionary there.
"""

from base64 import b64decode
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamreg.sources.categories import (
    Categories,
    from_dictionary,
    pandas_categories,
    pandas_columns,
)


def stored_categories(
    reader: Any, leaves: Mapping[str, int], as_dictionary: Callable[[int], Any]
) -> dict[int, Categories]:
    """By leaf, the categories among some flat columns, which `leaves` has by their stored names.

    `as_dictionary` opens the file again, to read one leaf dictionary-encoded.
    """
    footer, notes = reader.metadata, reader.metadata.metadata or {}
    pandas = pandas_columns(reader.schema_arrow)
    if arrow := notes.get(b"ARROW:schema"):  # it outranks pandas' notes, which outlive a cast
        fields = pa.ipc.read_schema(pa.py_buffer(b64decode(arrow)))
        ordered = {f.name: f.type.ordered for f in fields if pa.types.is_dictionary(f.type)}
    elif footer.created_by.startswith("fastparquet"):
        ordered = {name: c.ordered for name in leaves if (c := pandas_categories(pandas.get(name)))}
    else:
        return {}
    found = {}
    for name in leaves.keys() & ordered.keys():
        leaf, is_ordered = leaves[name], ordered[name]
        # Any other dictionary is only an encoding, in the order in which values first appear.
        is_listed = is_ordered or pandas_categories(pandas.get(name)) or b"r" in notes
        if is_listed and (group := _with_levels(footer, leaf)) is not None:
            batch = next(as_dictionary(leaf).iter_batches(1, [group], [leaf], False))
            found[leaf] = from_dictionary(batch.column(0).dictionary, is_ordered)
        else:
            found[leaf] = Categories(is_ordered)
    return found


def _with_levels(footer: pq.FileMetaData, leaf: int) -> int | None:
    """The first row group that has a dictionary page of text."""
    for at in range(footer.num_row_groups):
        chunk = footer.row_group(at).column(leaf)
        if chunk.num_values and chunk.has_dictionary_page and chunk.physical_type == "BYTE_ARRAY":
            return at
    return None
