"""Web servers, which have no folders, and need not tell a file's size or serve part of it."""

import errno
from threading import Lock

from fsspec.asyn import sync

from streamreg.errors import StreamregError
from streamreg.sources.storage.base import Options
from streamreg.sources.storage.remote import PATIENCE, Info, RemoteStorage

#: The largest file that is fetched whole, from a server that offers nothing else.
_WHOLE_BYTES = 1 << 26
_PARTIAL_CONTENT = 206
_LASTING = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}


class HttpStorage(RemoteStorage):
    has_folders = False

    def __init__(self, url: str, options: Options) -> None:
        super().__init__(url, options)
        #: The last file that came whole, by its URL.
        self._whole: dict[str, bytes] = {}
        self._first_read = Lock()
        self._serves_ranges = False

    def _info(self, path: str) -> Info:
        try:
            info = self.filesystem.info(path)
        except FileNotFoundError as error:  # which is what fsspec calls every failure
            cause = error.__cause__ or error
            if status := getattr(cause, "status", None):
                raise _failure(status) from None
            raise OSError(str(cause) or type(cause).__name__) from None
        if info.get("mimetype") == "text/html" and self._fetch(path, 0, 64).lstrip()[:1] == b"<":
            raise StreamregError(
                f"{path} is a web page, not data. Give the URL that downloads the file, or a list "
                "of such URLs: a web server's folders cannot be listed."
            )
        if info["size"] is None:
            info["size"] = len(sync(self.filesystem.loop, self._get, path, None))
        return info

    def _fetch(self, path: str, start: int, stop: int) -> bytes:
        if self._serves_ranges:
            return sync(self.filesystem.loop, self._get, path, slice(start, stop))
        with self._first_read:  # or several threads might each be sent the whole file
            if path in self._whole:
                return self._whole[path][start:stop]
            if not self._serves_ranges:
                return sync(self.filesystem.loop, self._get, path, slice(start, stop))
        return self._fetch(path, start, stop)

    async def _get(self, url: str, wanted: slice | None) -> bytes:
        """fsspec's `cat_file` would return a whole file, however large, as if it were the part."""
        from aiohttp import ClientTimeout

        # aiohttp's default limits the whole download, however well it is going.
        settings = {"timeout": ClientTimeout(sock_read=PATIENCE), **self.filesystem.kwargs}
        headers = {**settings.pop("headers", {}), "Accept-Encoding": "identity"}
        if wanted:
            headers["Range"] = f"bytes={wanted.start}-{wanted.stop - 1}"
        session = await self.filesystem.set_session()
        address = self.filesystem.encode_url(url)
        async with session.get(address, headers=headers, **settings) as response:
            if not response.ok:
                raise _failure(response.status)
            if response.status == _PARTIAL_CONTENT:
                self._serves_ranges = True
                return await response.read()
            body = bytearray()
            async for piece in response.content.iter_any():
                body += piece
                if max(len(body), response.content_length or 0) > _WHOLE_BYTES:
                    raise StreamregError(
                        f"The server of {url} ignores requests for a Range of it, or does not "
                        f"tell its size, and it is over {_WHOLE_BYTES >> 20} MiB. Download it."
                    )
        self._whole = {url: (whole := bytes(body))}
        return whole[wanted] if wanted else whole


def _failure(status: int) -> OSError:
    """aiohttp's message would show where a redirect led, which may be a signed URL."""
    return OSError(_LASTING.get(status, errno.EIO), f"the server answered with status {status}")
