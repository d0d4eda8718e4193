"""Object storage and other file systems, through fsspec."""

import errno
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

import fsspec

from streamreg.errors import StreamregError
from streamreg.sources.names import is_litter
from streamreg.sources.storage.base import DataFile, Entry, Options, redacted
from streamreg.sources.storage.remote_file import RemoteFile
from streamreg.sources.storage.waiting import within

Info = Mapping[str, Any]

_EXTRAS = {"s3": "s3", "s3a": "s3", "http": "http", "https": "http"}
_ATTEMPTS = 4
#: The seconds allowed for a request and its retries, and for a listing, which has many pages.
PATIENCE, _LISTING_PATIENCE = 60.0, 3600.0
#: A read is allowed a second more for each of this many bytes.
_SLOWEST_RATE = 1 << 15
_CONCURRENT_REQUESTS = 8
#: How many listings run at once, and how many objects one request lists.
_LISTINGS, _PAGE = 16, 1000
#: Their `find` lists a prefix in pages. fsspec's general one skips the folders that fail.
_OBJECT_STORES = {"s3", "s3a", "gs", "gcs", "abfs", "abfss", "az"}
#: Threads can share these, and all asynchronous file systems. Others may have one connection.
_THREAD_SAFE = {"hdfs", "webhdfs", "hf"}
#: What file systems call a file's version. Saved models store the first that a file has.
_VERSIONS = (
    "ETag",  # S3, HTTP
    "etag",  # Azure, Google Cloud
    "generation",
    "mtime",  # SFTP, SMB, HDFS, tar
    "LastModified",
    "last_modified",  # Jupyter
    "created",  # memory
    "Content-MD5",  # HTTP
    "Digest",
    "Last-Modified",
    "modify",  # FTP
    "modificationTime",  # WebHDFS
    "sha",  # GitHub
    "blob_id",  # Hugging Face
    "CRC",  # zip
)


class RemoteStorage:
    """The file system of one URL. It keeps listings only as long as it lives: for one walk."""

    has_folders = True

    def __init__(self, url: str, options: Options) -> None:
        self.options = options
        self._scheme = url.partition("://")[0]
        self._tree: dict[str, dict[str, Entry]] = {}
        self._timeout: TimeoutError | None = None
        try:
            settings = {**(options or {}), "use_listings_cache": False}
            self.filesystem = fsspec.url_to_fs(url, **settings)[0]
        except Exception as error:  # some connect here, and each has its exceptions
            remedy = "Check the URL and storage_options."
            if isinstance(error, ImportError) and (extra := _EXTRAS.get(self._scheme)):
                remedy = f'In your clone of streamreg, run: pip install ".[{extra}]"'
            raise StreamregError(
                f"Cannot open {url}: {redacted(error, options)}. {remedy}"
            ) from None

    def entry(self, path: str) -> Entry | None:
        if "?" in path and "?" not in self._inner(path):
            return None  # This is a glob, which the file system would cut short as a query.
        try:
            entry = _entry(path, self._call(self._info, path, PATIENCE))
        except FileNotFoundError:
            return None
        if self._scheme in _OBJECT_STORES and not (entry.is_folder or entry.size):
            with suppress(FileNotFoundError, PermissionError):
                if self.children(path):  # Some tools mark a folder with an empty object.
                    return Entry(path, is_folder=True)
        return entry

    def children(self, folder: str) -> Mapping[str, Entry]:
        if folder not in self._tree:
            found = self._call(self._ls, folder, _LISTING_PATIENCE)
            # Keys with a doubled slash show only as a subfolder that has no name.
            subfolders = (self._url(folder, i) for i in found if i["type"] == "directory")
            if self._scheme in _OBJECT_STORES and f"{folder}/" in subfolders:
                self._list_tree(folder)
            else:
                self._remember(folder, found)
        return self._tree[folder]

    def list_ahead(self, parent: str, folders: Sequence[str]) -> None:
        """A listing comes a page at a time, so only different prefixes can be listed at once."""
        if self._scheme not in _OBJECT_STORES:
            return
        level = [folder for folder in folders if folder not in self._tree]
        is_most = 2 * len(level) > len(_subfolders(self.children(parent)))
        while 0 < len(level) < _LISTINGS:
            listings = side_by_side(self.children, level)
            level = [sub for found in listings for sub in _subfolders(found)]
        first, rest = level[:_LISTINGS], level[_LISTINGS:]
        if sum(side_by_side(self._list_tree, first)) < _PAGE and rest and is_most:
            self._list_tree(parent)  # One page covers more of these than a round of requests.
        else:
            list(side_by_side(self._list_tree, rest))

    def read(self, path: str, start: int, stop: int) -> bytes:
        if start == stop:
            return b""
        fetch = partial(self._fetch, start=start, stop=stop)
        return self._call(fetch, path, PATIENCE + (stop - start) / _SLOWEST_RATE)

    def open(self, file: DataFile) -> RemoteFile:
        is_shared = self.filesystem.async_impl or self._scheme in _THREAD_SAFE
        return RemoteFile(self, file, _CONCURRENT_REQUESTS if is_shared else 1)

    def _inner(self, url: str) -> str:
        """The path that `fsspec.url_to_fs` gives. Not every method of a file system takes a URL."""
        return self.filesystem._strip_protocol(url)

    def _info(self, path: str) -> Info:
        return self.filesystem.info(path)

    def _ls(self, folder: str) -> Sequence[Info]:
        return self.filesystem.ls(folder, detail=True)

    def _fetch(self, path: str, start: int, stop: int) -> bytes:
        return self.filesystem.cat_file(path, start=start, end=stop)

    def _call[T](self, request: Callable[[str], T], path: str, seconds: float) -> T:
        """Make a request in bounded time. A server that has stalled is not waited for again."""
        if self._timeout is None:
            try:
                return within(seconds, path, partial(self._retried, request, path))
            except TimeoutError as error:
                self._timeout = error
        raise self._timeout

    def _retried[T](self, request: Callable[[str], T], path: str) -> T:
        """Retry passing errors, unless the file system does so itself, and hide credentials."""
        attempt = 1
        while True:
            try:
                return request(self._inner(path))
            except StreamregError:
                raise
            except Exception as error:  # each file system has its exceptions
                code = _error_number(error)
                is_last = attempt == _ATTEMPTS or hasattr(self.filesystem, "retries")
                if code != errno.EIO or is_last or self._timeout:
                    raise OSError(code, redacted(error, self.options)) from None
            time.sleep(0.05 * 2**attempt)
            attempt += 1

    def _list_tree(self, folder: str) -> int:
        """List everything under a folder, and count the files."""
        found = self._call(partial(self.filesystem.find, detail=True), folder, _LISTING_PATIENCE)
        self._remember(folder, found.values())
        return len(found)

    def _remember(self, folder: str, found: Iterable[Info]) -> None:
        tree: dict[str, dict[str, Entry]] = {folder: {}}
        for info in found:
            path = self._url(folder, info)
            entry = _entry(path.rstrip("/"), info, is_folder=path.endswith("/"))
            while entry.path.startswith(f"{folder}/"):
                parent, _, name = entry.path.rpartition("/")
                siblings = tree.setdefault(parent, {})
                if entry.is_folder or name not in siblings:  # a marker can share a folder's name
                    siblings[name] = entry
                entry = Entry(parent, is_folder=True)
        self._tree.update(tree)

    def _url(self, folder: str, info: Info) -> str:
        """The URL of something listed in a folder. Most file systems leave out scheme and host."""
        name = "/" + info["name"].lstrip("/")
        for spelling in (folder, self._inner(folder)):
            start = f"/{spelling.strip('/')}".rstrip("/")
            if f"{name}/".startswith(f"{start}/"):
                return folder + name.removeprefix(start)
        raise OSError(errno.EIO, f"its listing has {info['name']}, which is not in it")


def side_by_side[T](action: Callable[[str], T], paths: Iterable[str]) -> Iterator[T]:
    """Like `map`, for actions that wait on a network."""
    with ThreadPoolExecutor(_LISTINGS) as pool:
        yield from pool.map(action, paths)


def _error_number(error: Exception) -> int:
    """EIO for an error that may pass. Some errors have only a class, and SMB's only a number."""
    number = getattr(error, "errno", None)
    if isinstance(error, FileNotFoundError) or number in (errno.ENOENT, errno.ENOTDIR):
        return errno.ENOENT
    if isinstance(error, PermissionError) or number == errno.EACCES:
        return errno.EACCES
    return errno.EIO


def _subfolders(children: Mapping[str, Entry]) -> list[str]:
    folders = {name: entry.path for name, entry in children.items() if entry.is_folder}
    return [path for name, path in folders.items() if not is_litter(name, is_folder=True)]


def _entry(path: str, info: Info, is_folder: bool = False) -> Entry:
    if is_folder or info["type"] == "directory":
        return Entry(path, is_folder=True)
    if info["type"] == "link":  # SFTP lists the link itself, and not where it leads.
        return Entry(path, is_folder=False)
    found = next((info[key] for key in _VERSIONS if info.get(key)), "")
    # Some file systems give a time as a number in listings, and as a datetime elsewhere.
    found = found.timestamp() if isinstance(found, datetime) else found
    version = f"{found:.5f}" if isinstance(found, float) else str(found).strip('"')
    return Entry(path, False, info["size"], f"{info['size']}:{version}")
