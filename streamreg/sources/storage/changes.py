"""Refuse a file that changes between its listing and the end of its reading."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from streamreg.errors import StreamregError
from streamreg.sources.storage.base import DataFile, Storage, is_url, unreachable
from streamreg.sources.storage.local import stamp_of


def check_unchanged(file: DataFile, storage: Storage) -> None:
    """Refuse a file that is no longer the one listed."""
    try:
        if is_url(file.path):
            stamp = entry.stamp if (entry := storage.entry(file.path)) else None
        else:
            stamp = stamp_of(os.stat(file.path))  # already resolved, and resolving is slow
    except FileNotFoundError:
        stamp = None
    except OSError as error:
        raise unreachable(file.path, error) from None
    # A Delta table appends the state of its deletions to the stamp.
    if stamp != file.stamp.partition("\n")[0]:
        what = "has changed since it was listed" if stamp else "was listed but cannot be found"
        raise StreamregError(
            f"{file.path} {what}. Run again once nothing is writing to it, "
            "and on a cluster check that every worker sees the same files."
        ) from None


@contextmanager
def unchanged(file: DataFile, storage: Storage) -> Iterator[None]:
    """Vouch that what was read inside came from the listed file, and blame a change first."""
    try:
        yield
    except Exception:
        check_unchanged(file, storage)
        raise
    check_unchanged(file, storage)
