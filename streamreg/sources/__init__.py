"""Where rows come from: files, tables in memory and streams, all as batches of Arrow columns."""

from streamreg.sources.base import NUMERIC_TEXT, Batch, Bounds, Fragment, Request, Source, Span
from streamreg.sources.columns import data_columns
from streamreg.sources.files import FileSource, footer_digest
from streamreg.sources.listing import Listing, list_roots
from streamreg.sources.opening import file_paths, open_source
from streamreg.sources.storage import DataFile

__all__ = [
    "NUMERIC_TEXT",
    "Batch",
    "Bounds",
    "DataFile",
    "FileSource",
    "Fragment",
    "Listing",
    "Request",
    "Source",
    "Span",
    "data_columns",
    "file_paths",
    "footer_digest",
    "list_roots",
    "open_source",
]
