"""The exceptions that streamreg raises, and the wording that their messages share."""

import sys
import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import takewhile
from traceback import walk_stack


class StreamregError(Exception):
    """A refusal. The message names the file, column or term at fault, and the remedy."""


class TemporaryError(StreamregError):
    """A fault that running again may cure, such as another writer or an outage."""


class StreamregWarning(UserWarning):
    """A result's caveat that bears on its validity. The result's `notes` have it too."""


class Caveat(str):
    """A note that is also given as a `StreamregWarning`."""


def warn(notes: Iterable[str]) -> None:
    """Give the caveats among some notes as warnings, from the line that called the package."""
    frames = (frame.f_globals.get("__package__") or "" for frame, _ in walk_stack(sys._getframe()))
    depth = sum(1 for _ in takewhile(lambda name: name.partition(".")[0] == __package__, frames))
    for note in notes:
        if isinstance(note, Caveat):
            warnings.warn(printable(str(note)), StreamregWarning, stacklevel=depth + 1)


def listed(names: Iterable[object], most: int = 8) -> str:
    """Quote the first few names, and count the rest."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def changed_data(detail: str = "") -> TemporaryError:
    return TemporaryError(
        f"The data has changed between two passes over it{detail and f': {detail}'}. "
        "Fit it again, from a copy if it is still being written."
    )


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    known = list(known)
    folded = {other.casefold(): other for other in known}
    if near := get_close_matches(name.casefold(), folded, n=1):
        return f"Did you mean {folded[near[0]]!r}?"
    return f"Choose from {listed(known, most=20)}." if known else "There are none."


def absent_column(name: str, source: str, present: Iterable[str]) -> StreamregError:
    return StreamregError(f"{source} has no column {name!r}. {suggestion(name, present)}")


def printable(text: str) -> str:
    """Text with its control characters spelled out, so that a terminal cannot act on them."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    )
