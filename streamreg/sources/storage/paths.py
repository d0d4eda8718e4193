"""One spelling for each path and URL, with forward slashes on every system."""

import os
import re
import sys
from contextlib import suppress
from urllib.parse import unquote

from streamreg.errors import StreamregError
from streamreg.sources.storage.base import is_url


def absolute(path: str) -> str:
    """A spelling that holds in any working directory, and that messages and models may show."""
    if path.startswith("file:/"):
        path = _from_file_url(path)
    if not path:
        raise StreamregError("The path of the data is empty. Name a file, folder or glob.")
    if is_url(path):
        return _without_secrets(path)
    path = _slashed(os.path.expanduser(path))
    # Only the file system knows where ".." leads after a symbolic link.
    resolve = os.path.realpath if os.pardir in path.split("/") else os.path.abspath
    return _slashed(resolve(path))


def canonical(path: str) -> str:
    """The path that every spelling of a local file comes to, so that the file counts once."""
    path = os.path.realpath(path)
    if sys.platform == "darwin":  # Its disks ignore case, and its realpath keeps what was typed.
        import fcntl

        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                stored = fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024))
            finally:
                os.close(descriptor)
            stored_path = os.fsdecode(stored.partition(b"\0")[0])
            # For a file with hard links, the answer may be any of them.
            if stored_path.casefold() == path.casefold():
                return stored_path
    return _slashed(path)


def _slashed(path: str) -> str:
    return path.replace(os.sep, "/")


def _from_file_url(url: str) -> str:
    path = re.sub(r"^file:(//(localhost(?=/))?)?", "", url)
    if os.sep == "\\":
        has_host = re.match(r"[^/:]+/", path)
        path = f"//{path}" if has_host else re.sub(r"^/(?=[A-Za-z]:)", "", path)
    # Browsers and pathlib escape such a URL, and fsspec does not. Partition folders often hold %.
    before_glob = re.sub(r"[^/]*[*?[].*", "", path)
    is_literal = os.path.lexists(path) or ("%" in before_glob and os.path.lexists(before_glob))
    return path if is_literal else unquote(path, errors="surrogateescape")


def _without_secrets(url: str) -> str:
    scheme, _, rest = url.partition("://")
    if re.search(r"://[^/@]*:[^@]*@", url) or re.search(r"\?[^/]*=", rest):
        raise StreamregError(
            f"The {scheme} URL holds a password or a signature, which would show in messages and "
            "saved models. Pass credentials in storage_options."
        )
    return f"{scheme}://{rest.rstrip('/')}"
