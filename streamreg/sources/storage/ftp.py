"""FTP, where fsspec reports a listing that failed as an empty one."""

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from ftplib import error_perm

from streamreg.sources.storage.remote import Info, RemoteStorage


class FtpStorage(RemoteStorage):
    def _info(self, path: str) -> Info:
        try:
            return super()._info(path)
        except FileNotFoundError:
            folder, name = posixpath.split(path)
            with suppress(error_perm):  # The folder is gone too.
                if name in self._names(folder):
                    raise OSError("the server failed to list its folder") from None
            raise

    def _ls(self, folder: str) -> Sequence[Info]:
        found = super()._ls(folder)
        if not found and self._names(folder):
            raise OSError("the server failed to list it")
        return found

    def _names(self, folder: str) -> set[str]:
        """What the server itself says is in a folder."""
        return set(map(posixpath.basename, self.filesystem.ftp.nlst(folder))) - {".", ".."}
