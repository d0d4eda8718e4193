"""CSV and its kin as a format."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import pyarrow as pa

from streamreg.sources.base import Batch, Request
from streamreg.sources.delimited import read_text, text_schema
from streamreg.sources.storage import DataFile, Storage

_SAMPLE_BYTES = 1 << 16


@dataclass(frozen=True)
class TextReader:
    """Reads delimited text, a whole file at a time."""

    request: Request

    def read(self, file: DataFile, storage: Storage, part: int, parts: int) -> Iterator[Batch]:
        return read_text(file, storage, self.request)

    @staticmethod
    def schema(file: DataFile, storage: Storage, needed: Collection[str]) -> pa.Schema:
        return text_schema(file, storage, needed)

    @staticmethod
    def sample(file: DataFile, storage: Storage) -> bytes:
        """The file's two ends."""
        length = min(file.size, _SAMPLE_BYTES)
        return b"".join(storage.read(file.path, at, at + length) for at in (0, file.size - length))
