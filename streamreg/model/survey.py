"""What a model's sources hold now, beside what the model holds. No file is opened."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from streamreg.sources import DataFile, Listing, list_roots
from streamreg.sources.listing import PathLike, list_files
from streamreg.sources.logs import pinned_log
from streamreg.sources.storage import Options, compare, storage_for
from streamreg.sources.table_schema import same_columns
from streamreg.store.ledger import Ledger
from streamreg.store.records import Part


@dataclass(frozen=True)
class Survey:
    listings: Mapping[str, Listing]
    #: The parts that need no reading, and how many of them are listed files that were removed.
    standing: list[Part]
    left_out: int
    #: The files to read, each with its source.
    unread: dict[DataFile, str]
    #: By path, the parts that some of those will replace.
    outdated: dict[str, Part]
    #: The files that no source lists any more.
    vanished: list[Part]
    #: The paths that may come back though they were removed.
    restored: set[str]

    def table_of(self, part: Part) -> str | None:
        """The table that a file lies in, if any. Its log decides what becomes of the file."""
        listing = self.listings.get(part.source)
        tables = listing.tables if listing else ()
        return next((t for t in tables if t == part.source or part.name.startswith(f"{t}/")), None)

    def silent_sources(self, vanished: Iterable[Part], options: Options) -> Iterator[str]:
        """The sources of vanished files that show nothing at all, like a disk not mounted."""

        @cache
        def is_inhabited(folder: str) -> bool:
            try:
                return bool(storage_for(folder, options).children(folder))
            except OSError:
                return False

        for part in vanished:
            listing, (folder, name) = self.listings.get(part.source), os.path.split(part.source)
            # A file that was a source by itself is judged by its folder.
            alone = name == os.path.basename(part.name)
            if not ((listing and listing.files) or (alone and is_inhabited(folder))):
                yield part.source


def survey(ledger: Ledger, paths: Sequence[PathLike], restore: bool, options: Options) -> Survey:
    """List the model's sources and `paths`. With `restore`, removed files in `paths` are new."""
    given = {listing.root: listing for listing in map(_followed, list_roots(paths, options))}
    for listing in given.values():
        if not listing.files and listing.root not in ledger.head.sources:
            list_files([listing.root], options)  # to refuse it as a fit does
    others = [root for root in ledger.head.sources if root not in given]
    found = given | dict(zip(others, list_roots(others, options), strict=True))
    listings = {root: found[root] for root in (*ledger.head.sources, *given)}
    restored = {file.path for listing in given.values() for file in listing.files if restore}

    known = {part.name: part for part in ledger.parts if part.file}
    standing = [part for part in ledger.parts if not part.file]
    columns = ledger.design.kinds if ledger.design else ()
    unread, outdated, seen, left_out = {}, {}, set(), 0
    for root, listing in listings.items():
        for file in listing.files:
            if file.path in seen:
                continue
            seen.add(file.path)
            part = known.pop(file.path, None)
            if part and part.status == "removed":
                if file.path not in restored:
                    standing.append(part)
                    left_out += 1
                    continue
            elif part and part.file and _has_same_rows(part.file, file, columns):
                is_current = (part.file, part.source, part.status) == (file, root, "held")
                standing.append(
                    part if is_current else replace(part, origin=file, source=root, status="held")
                )
                continue
            unread[file] = root
            if part:
                outdated[file.path] = part
    return Survey(listings, standing, left_out, unread, outdated, list(known.values()), restored)


def _followed(listing: Listing) -> Listing:
    """An Iceberg metadata file says what its table holds now. Later updates list the folder."""
    is_pinned = listing.tables and pinned_log(listing.root)
    return replace(listing, root=listing.tables[0]) if is_pinned else listing


def _has_same_rows(old: DataFile, new: DataFile, columns: Iterable[str]) -> bool:
    """A file need not be read again when its table gains or renames some other column."""
    if old.schema != new.schema and not same_columns(old, new, columns):
        return False
    return compare(replace(old, schema=new.schema), new) == "same"
