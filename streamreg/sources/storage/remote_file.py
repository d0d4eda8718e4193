"""A remote file, read in few and large requests."""

import io
from bisect import bisect_right
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from streamreg.sources.storage.base import DataFile, Storage

#: Fetching this many unwanted bytes is quicker than making another request.
_GAP_BYTES = 1 << 16
_REQUEST_BYTES = 1 << 25


class RemoteFile(io.RawIOBase):
    """A file whose reads are served from ranges fetched ahead, or else by a request each."""

    def __init__(self, storage: Storage, file: DataFile, requests: int) -> None:
        self._storage, self._file, self._requests = storage, file, requests
        self._position = 0
        self._ranges: list[range] = []
        self._blocks: list[bytes] = []

    def prefetch(self, ranges: Iterable[range]) -> None:
        """Fetch these ranges side by side, in place of those fetched before."""
        self._ranges, self._blocks = _coalesced(ranges), []
        with ThreadPoolExecutor(self._requests) as pool:
            self._blocks = list(pool.map(self._fetch, self._ranges))

    def _fetch(self, wanted: range) -> bytes:
        return self._storage.read(self._file.path, wanted.start, wanted.stop)

    def read(self, size: int = -1) -> bytes:
        start, end = self._position, self._file.size
        self._position = stop = max(start, end if size < 0 else min(start + size, end))
        at = bisect_right(self._ranges, start, key=lambda fetched: fetched.start) - 1
        if at < 0 or stop > self._ranges[at].stop:
            return self._fetch(range(start, stop))
        offset = self._ranges[at].start
        return self._blocks[at][start - offset : stop - offset]

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


def _coalesced(ranges: Iterable[range]) -> list[range]:
    merged: list[range] = []
    for wanted in sorted(ranges, key=lambda wanted: wanted.start):
        if (
            merged
            and wanted.start - merged[-1].stop <= _GAP_BYTES
            and wanted.stop - merged[-1].start <= _REQUEST_BYTES
        ):
            merged[-1] = range(merged[-1].start, max(wanted.stop, merged[-1].stop))
        else:
            merged.append(wanted)
    return merged
