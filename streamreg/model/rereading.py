"""The way back from a saved model to its rows."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import cache
from typing import Any

from streamreg.api.options import open_runner
from streamreg.design.design import Design
from streamreg.errors import StreamregError
from streamreg.estimation.recency import rows_within
from streamreg.passes import Runner
from streamreg.sources import FileSource
from streamreg.sources.names import natural_key
from streamreg.sources.storage import LocalStorage, check_unchanged, is_url
from streamreg.statistics.state import State
from streamreg.store.ledger import Ledger
from streamreg.store.records import Part


def in_order(sources: Sequence[str], parts: Sequence[Part]) -> list[Part]:
    """Some parts, as a fresh fit of a model's sources would come to them."""
    places = {root: at for at, root in enumerate(sources)}
    rank = cache(natural_key)
    return sorted(
        parts, key=lambda p: (places.get(p.source, len(places)), *map(rank, p.name.split("/")))
    )


def parts_within(
    design: Design, rows: int, parts: Sequence[Part], ledger: Ledger, fresh: Mapping[str, State]
) -> list[Part]:
    """Those with the `rows` in a design's window. The search starts with the latest."""
    needed, lacking = set(), rows
    if lacking == sum(part.nobs for part in parts):
        return list(parts)
    latest_first = sorted(parts, key=lambda part: part.step)[::-1]
    with closing(ledger.states([p.id for p in latest_first], design, fresh)) as states:
        for part, state in zip(latest_first, states, strict=True):
            if count := rows_within(design, state):
                needed.add(part.id)
            if not (lacking := lacking - count):
                break
    return [part for part in parts if part.id in needed]


def rows_of(parts: Sequence[Part], options: Mapping[str, Any]) -> Runner | str:
    """A runner over the rows of some parts, or why there is none."""
    if obstacle := lasting_obstacle(parts):
        return obstacle
    for part in parts:
        if not (is_url(part.name) or is_unchanged(part)):  # An object is checked as it is read.
            return f"{part.name} has changed or is gone"
    files = filter(None, (part.file for part in parts))
    return open_runner(FileSource(files, options.get("storage_options")), options)


def lasting_obstacle(parts: Sequence[Part]) -> str | None:
    """Why some of the parts' rows can never be read again, if that is so."""
    for part in parts:
        if not part.file:
            return f"{part.name!r} came from memory"
        if part.status == "archived":
            return f"{part.name} was archived"
    return None


def is_unchanged(part: Part) -> bool:
    """Whether a part is a local file that is still as it was read."""
    if not part.file or is_url(part.name):
        return False
    try:
        check_unchanged(part.file, LocalStorage())
    except StreamregError:
        return False
    return True
