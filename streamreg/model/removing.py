"""Take files and named rows out of a model, without their data."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase

from streamreg.errors import StreamregError
from streamreg.model.changes import Changes
from streamreg.model.committing import commit
from streamreg.model.fingerprints import fingerprints
from streamreg.model.patterns import file_matcher
from streamreg.sources import list_roots
from streamreg.sources.storage import absolute, is_url
from streamreg.store.ledger import Ledger
from streamreg.store.records import Part


def remove(ledger: Ledger, targets: Sequence[str]) -> Changes:
    """A file that goes is remembered, so that updates leave it out. A source is forgotten."""
    by_name = {part.key: part for part in ledger.parts}
    sources = dict.fromkeys(ledger.head.sources)
    chosen: dict[str, Part] = {}
    for target in targets:
        if named := by_name.get((True, target)):
            chosen[named.id] = named
            continue
        root = absolute(target)
        exact = by_name.get((False, root))
        parts = [exact] if exact else _matching(ledger.parts, target, root)
        if not parts and root not in ledger.head.sources:
            raise StreamregError(
                f"The model holds nothing that matches {root}. show --files lists what it holds."
            )
        sources.pop(root, None)
        chosen |= {part.id: part for part in parts if part.status != "removed"}

    files = [part for part in chosen.values() if part.file]
    marks = fingerprints(ledger, files, ledger.design)
    parts = [part for part in ledger.parts if part.id not in chosen]
    parts += [replace(part, status="removed", fingerprint=marks[part.id]) for part in files]
    changes = Changes(removed=sorted(part.name for part in chosen.values()))
    head = replace(ledger.head, sources=tuple(sources))
    return commit(ledger, head, ledger.bound, parts, {}, changes, None)


def _matching(parts: Sequence[Part], target: str, root: str) -> list[Part]:
    """The parts at or under a path or glob, whether or not their files still exist."""
    linked = set()
    if not is_url(root):
        with suppress(StreamregError):  # Only a listing tells where links among the files lead.
            linked = {file.path for listing in list_roots([root]) for file in listing.files}
    is_under = file_matcher(root)
    return [
        part
        for part in parts
        if (part.name in linked or is_under(part) if part.file else fnmatchcase(part.name, target))
    ]
