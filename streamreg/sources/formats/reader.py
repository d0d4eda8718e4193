"""What the reader of a file format offers."""

from collections.abc import Collection, Iterator, Sequence
from typing import Protocol

import pyarrow as pa

from streamreg.sources.base import Batch, Request
from streamreg.sources.storage import DataFile, Storage


class Reader(Protocol):
    """Reads the files of one fragment in turn, on one thread.

    It may carry what it learnt from one file to the next, so that small files cost little. It
    deals in the columns that a file stores: partition keys and deleted rows are not its concern.
    """

    def __init__(self, request: Request, files: Sequence[DataFile] = ()) -> None:
        """`files` are those that will be read, in order, for a reader that works ahead."""

    def read(self, file: DataFile, storage: Storage, part: int, parts: int) -> Iterator[Batch]:
        """The requested columns that a file stores, from one of its equal parts.

        They have the requested names: see `columns.respelled`. Each batch has one span.
        `parts` is 1 unless the format is divisible.
        """

    @staticmethod
    def schema(file: DataFile, storage: Storage, needed: Collection[str]) -> pa.Schema:
        """A file's columns. A needed one without values has the null type."""

    @staticmethod
    def sample(file: DataFile, storage: Storage) -> bytes:
        """A few of a file's bytes that are likely to differ from those of any other."""
