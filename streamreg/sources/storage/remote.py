"""Object storage and other file systems, through fsspec."""

from __future__ import annotations

import errno
import io
import re
import time
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any, TypeVar

import fsspec

from streamreg.errors import StreamregError
from streamreg.sources.names import is_litter
from streamreg.sources.storage.base import DataFile, Entry, Options, redacted

T = TypeVar("T")

_ATTEMPTS = 4
_LASTING: dict[type, int] = {FileNotFoundError: errno.ENOENT, PermissionError: errno.EACCES}
#: Fetching this many unwanted bytes is quicker than making another request.
_GAP_BYTES = 1 << 16
_REQUEST_BYTES = 1 << 25
_CONCURRENT_REQUESTS = 8
#: How many listings run at once, and how many objects one request lists.
_LISTINGS, _PAGE = 16, 1000
#: What each file system calls a file's version, best first.
_VERSIONS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "created")


def canonical_url(url: str) -> str:
    """A URL as saved models and messages may show it. One that holds a secret is refused."""
    scheme, _, rest = url.partition("://")
    if re.search(r"://[^/@]*:[^@]*@", url) or re.search(r"\?[^/]*=", rest):
        raise StreamregError(
            f"The {scheme} URL holds a password or a signature, which would show in messages and "
            "saved models. Pass credentials in storage_options."
        )
    return f"{scheme}://{rest.rstrip('/')}"


class RemoteStorage:
    """The file system of one URL. It keeps listings only as long as it lives: for one walk."""

    def __init__(self, url: str, options: Options) -> None:
        self.options = options
        self._tree: dict[str, dict[str, Entry]] = {}
        try:
            settings = {**(options or {}), "use_listings_cache": False}
            self.filesystem, inner = fsspec.url_to_fs(url, **settings)
        except (ImportError, ValueError, TypeError, OSError) as error:
            remedy = "Check the URL and storage_options."
            if isinstance(error, ImportError) and url.startswith("s3"):
                remedy = 'In your clone of streamreg, run: pip install ".[s3]"'
            raise StreamregError(
                f"Cannot open {url}: {redacted(error, options)}. {remedy}"
            ) from None
        # The part of a URL that the file system leaves out of the names it lists.
        self._prefix = url.removesuffix(inner.strip("/"))

    def _call(self, action: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """Retry passing errors, unless the file system does so itself, and hide credentials."""
        attempt = 1
        while True:
            try:
                return action(*arguments, **options)
            except Exception as error:  # every file system has exceptions of its own
                code = _LASTING.get(type(error), errno.EIO)
                if code != errno.EIO or attempt == _ATTEMPTS or hasattr(self.filesystem, "retries"):
                    raise OSError(code, redacted(error, self.options)) from None
            time.sleep(0.05 * 2**attempt)
            attempt += 1

    def entry(self, path: str) -> Entry | None:
        try:
            return _entry(path, self._call(self.filesystem.info, path))
        except FileNotFoundError:
            return None

    def children(self, folder: str) -> Mapping[str, Entry]:
        if folder not in self._tree:
            found = self._call(self.filesystem.ls, folder, detail=True)
            # Keys with a doubled slash show only as a subfolder that has no name.
            if any(i["type"] == "directory" and self._url(i) == f"{folder}/" for i in found):
                self._list_tree(folder)
            else:
                self._remember(folder, found)
        return self._tree[folder]

    def list_ahead(self, parent: str, folders: Sequence[str]) -> None:
        """A listing comes a page at a time, so only different prefixes can be listed at once."""
        level = [folder for folder in folders if folder not in self._tree]
        is_most = 2 * len(level) > len(_subfolders(self.children(parent)))
        # Other file systems may have one connection, which threads cannot share.
        each = side_by_side if self.filesystem.async_impl else map
        while 0 < len(level) < _LISTINGS:
            level = [sub for found in each(self.children, level) for sub in _subfolders(found)]
        first, rest = level[:_LISTINGS], level[_LISTINGS:]
        if sum(each(self._list_tree, first)) < _PAGE and rest and is_most:
            self._list_tree(parent)  # One page covers more of these than a round of requests.
        else:
            list(each(self._list_tree, rest))

    def _list_tree(self, folder: str) -> int:
        """List everything under a folder, and count the files."""
        found = self._call(self.filesystem.find, folder, detail=True)
        self._remember(folder, found.values())
        return len(found)

    def _remember(self, folder: str, found: Iterable[Mapping[str, Any]]) -> None:
        tree: dict[str, dict[str, Entry]] = {folder: {}}
        for info in found:
            path = self._url(info)
            entry = _entry(path.rstrip("/"), info, is_folder=path.endswith("/"))
            while entry.path.startswith(f"{folder}/"):
                parent, _, name = entry.path.rpartition("/")
                siblings = tree.setdefault(parent, {})
                if entry.is_folder or name not in siblings:  # a marker can share a folder's name
                    siblings[name] = entry
                entry = Entry(parent, is_folder=True)
        self._tree.update(tree)

    def _url(self, info: Mapping[str, Any]) -> str:
        return self._prefix + info["name"].removeprefix(self._prefix).lstrip("/")

    def read(self, path: str, start: int, stop: int) -> bytes:
        if start == stop:
            return b""
        return self._call(self.filesystem.cat_file, path, start=start, end=stop)

    def open(self, file: DataFile) -> RemoteFile:
        return RemoteFile(self, file)


def side_by_side(action: Callable[[str], T], paths: Iterable[str]) -> Iterator[T]:
    """Like `map`, for actions that wait on a network."""
    with ThreadPoolExecutor(_LISTINGS) as pool:
        yield from pool.map(action, paths)


def _subfolders(children: Mapping[str, Entry]) -> list[str]:
    return [sub.path for name, sub in children.items() if sub.is_folder and not is_litter(name)]


def _entry(path: str, info: Mapping[str, Any], is_folder: bool = False) -> Entry:
    if is_folder or info["type"] == "directory":
        return Entry(path, is_folder=True)
    found = next((info[key] for key in _VERSIONS if info.get(key)), "")
    # Some file systems give a time as a number in listings, and as a datetime elsewhere.
    found = found.timestamp() if isinstance(found, datetime) else found
    version = f"{found:.5f}" if isinstance(found, float) else str(found).strip('"')
    return Entry(path, False, info["size"], f"{info['size']}:{version}")


class RemoteFile(io.RawIOBase):
    """A file whose reads are served from ranges fetched ahead, or else by a request each."""

    def __init__(self, storage: RemoteStorage, file: DataFile) -> None:
        self._storage, self._file = storage, file
        self._position = 0
        self._ranges: list[range] = []
        self._blocks: list[bytes] = []

    def prefetch(self, ranges: Iterable[range]) -> None:
        """Fetch these ranges side by side, in place of those fetched before."""
        self._ranges, self._blocks = _coalesced(ranges), []
        with ThreadPoolExecutor(_CONCURRENT_REQUESTS) as pool:
            self._blocks = list(pool.map(self._fetch, self._ranges))

    def _fetch(self, wanted: range) -> bytes:
        return self._storage.read(self._file.path, wanted.start, wanted.stop)

    def read(self, size: int = -1) -> bytes:
        start, end = self._position, self._file.size
        self._position = stop = end if size < 0 else min(start + size, end)
        at = bisect_right(self._ranges, start, key=lambda fetched: fetched.start) - 1
        if at < 0 or stop > self._ranges[at].stop:
            return self._fetch(range(start, stop))
        offset = self._ranges[at].start
        return self._blocks[at][start - offset : stop - offset]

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
