"""Output that appears whole or not at all, and replaces nothing unasked."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from streamreg.errors import StreamregError
from streamreg.sources.storage import is_url


@contextmanager
def staged(
    out: str | os.PathLike[str], overwrite: bool, is_replaceable: Callable[[Path], bool]
) -> Iterator[Path]:
    """Give a path in a scratch folder beside `out`. What is put there becomes `out` at the end."""
    target = require_room(out, overwrite, is_replaceable)
    # The dot hides the folder from readers of the data around it.
    scratch = target.parent / f".streamreg-{uuid4().hex}"
    try:
        with _naming_failures(out):
            scratch.mkdir(parents=True)
            yield scratch / "new"
            require_room(out, overwrite, is_replaceable)
            _replace(scratch / "new", target, scratch / "old")
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def require_room(
    out: str | os.PathLike[str], overwrite: bool, is_replaceable: Callable[[Path], bool]
) -> Path:
    """The full path of `out`, unless something there is in the way.

    Even with `overwrite`, only earlier output is replaced, so a slip cannot cost data or a model.
    """
    if is_url(name := os.fspath(out)):
        raise StreamregError(
            "Output goes to a local or mounted path, not a URL. Copy it from there."
        )
    target = Path(name).expanduser().resolve()
    with _naming_failures(out):
        if not target.exists() or (target.is_dir() and not any(target.iterdir())):
            return target
        if not is_replaceable(target):
            raise StreamregError(
                f"{name} exists and is not earlier output of this kind, so it is never replaced. "
                "Choose another path."
            )
    if not overwrite:
        raise StreamregError(f"{name} exists. Choose another path, or ask to overwrite it.")
    return target


@contextmanager
def _naming_failures(out: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error).rstrip(".")
        raise StreamregError(
            f"Cannot write {os.fspath(out)}: {cause}. Check the path and the free space, "
            "and on a cluster that every worker can write there."
        ) from None


def _replace(new: Path, target: Path, aside: Path) -> None:
    """A rename cannot replace a folder that has files, so that is first moved aside."""
    try:
        if new.is_dir() and target.is_dir():
            target.rename(aside)
        new.replace(target)
    finally:
        if aside.exists() and not target.exists():
            aside.rename(target)
