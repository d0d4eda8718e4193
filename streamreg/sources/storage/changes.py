"""Whether a file is still the one that was listed, as far as its stamp can tell.

A local stamp is ``size:mtime:ctime:mode:uid:gid``, and an object's is ``size:version``. Saved
models may also have local stamps of the form ``size:mtime:ctime:inode``. The inode is ignored:
a mounted bucket invents one on each machine. A table adds a line for its deleted rows.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal

from streamreg.errors import TemporaryError
from streamreg.sources.storage.base import DataFile, Storage, is_url, unreachable
from streamreg.sources.storage.local import stamp_of

#: "unsure" is for a file that shows no sign of a change, but whose stamps could hide one.
Verdict = Literal["same", "unsure", "changed"]


def compare(before: DataFile, now: DataFile) -> Verdict:
    """Compare two listings of one path."""
    old, _, old_rest = before.stamp.partition("\n")
    new, _, new_rest = now.stamp.partition("\n")
    if old_rest != new_rest or replace(before, stamp=now.stamp) != now:
        return "changed"
    return _compare_stamps(now.path, old, new)


def _compare_stamps(path: str, old: str, new: str) -> Verdict:
    if is_url(path):
        (old_size, _, old_version), (size, _, version) = old.partition(":"), new.partition(":")
        if old_size == size and not (old_version and version):
            return "unsure"
        return "same" if old == new else "changed"
    before, now = old.split(":"), new.split(":")
    if before[:3] == now[:3]:
        return "same"
    # Only the ctime shows a rewrite that restores the mtime. But chmod and chown move it too.
    has_new_access = len(before) == len(now) and before[3:] != now[3:]
    return "unsure" if before[:2] == now[:2] and has_new_access else "changed"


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
    listed = file.stamp.partition("\n")[0]
    if not stamp or _compare_stamps(file.path, listed, stamp) == "changed":
        what = "has changed since it was listed" if stamp else "was listed but cannot be found"
        raise TemporaryError(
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
