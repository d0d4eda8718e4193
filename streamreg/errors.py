"""The exceptions that streamreg raises, and the wording that their messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class StreamregError(Exception):
    """A refusal. The message names the file, column or term at fault, and the remedy."""


class TemporaryError(StreamregError):
    """A fault that running again may cure, such as another writer or an outage."""


def listed(names: Iterable[object], most: int = 8) -> str:
    """Quote the first few names, and count the rest."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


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
