"""From the paths that a user names to the data files that they stand for."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from streamreg.errors import StreamregError
from streamreg.sources import names
from streamreg.sources.logs import Log, Logs, commits, log_of, pinned_log
from streamreg.sources.partitions import partition_of, trailing_partitions
from streamreg.sources.storage import (
    DataFile,
    Entry,
    Options,
    Storage,
    absolute,
    is_url,
    storage_for,
    unreachable,
)

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Listing:
    """What one file, folder or glob holds now."""

    #: Its spelling that holds in any working directory.
    root: str
    files: tuple[DataFile, ...] = ()
    #: False when the path, or the folder that a glob starts in, does not exist.
    found: bool = True
    #: The folders of the tables whose logs chose among the files.
    tables: tuple[str, ...] = ()
    #: Whether it names only files that their writer has not committed, or has since replaced.
    uncommitted: bool = False


def list_files(paths: Iterable[PathLike], storage_options: Options = None) -> tuple[DataFile, ...]:
    """The data files of all the paths, each once. A path that gives none is refused."""
    files: dict[str, DataFile] = {}
    for listing in list_roots(paths, storage_options):
        if not listing.found:
            raise StreamregError(f"Nothing was found at {listing.root}. Check the path.")
        if listing.uncommitted:
            raise StreamregError(
                f"{listing.root} is not among the files that its writer has committed. "
                "Name the whole folder, which leaves such files out."
            )
        if not listing.files:
            kind = "live file of its table" if listing.tables else "Parquet or CSV file"
            raise StreamregError(f"{listing.root} matches no {kind}. Check the path.")
        for file in listing.files:
            files.setdefault(file.path, file)
    return tuple(files.values())


def list_roots(paths: Iterable[PathLike], storage_options: Options = None) -> Iterator[Listing]:
    """List each path afresh. One that is there but cannot be listed is refused."""
    logs = Logs(storage_options)

    def list_root(root: str) -> Listing:
        try:
            return _list(root, storage_for(root, storage_options), logs)
        except OSError as error:
            raise unreachable(error.filename or root, error) from None

    roots = [absolute(os.fspath(path)) for path in paths]
    if sum(map(is_url, roots)) < 2:
        return map(list_root, roots)
    from streamreg.sources.storage.remote import side_by_side

    return side_by_side(list_root, roots)


def _list(root: str, storage: Storage, logs: Logs) -> Listing:
    base, pattern = root, list[str]()
    while (entry := storage.entry(base)) is None and names.is_glob(base):
        base, last = os.path.split(base)
        pattern.insert(0, last)
    if entry is None or (pattern and not entry.is_folder):
        return Listing(root, found=False)

    folders = [path if entry.is_folder else os.path.dirname(path) for path in (entry.path, base)]
    above = [name for folder in folders for name in trailing_partitions(folder)]
    walk = _Walk(storage, logs, tuple(pattern), above)
    log = pinned_log(entry.path) or logs.enclosing(folders[0], storage)
    if log and log.format == "stream":
        walk.streams.append(log)
    if log and log.format != "stream":
        files = list(walk.live(log, log.root if log.version else entry.path, ()))
    elif entry.is_folder:
        files = list(walk.folder(entry.path, ()))
    else:
        kind = names.format_of(os.path.basename(base), chosen=True) or "parquet"
        files = [DataFile(entry.path, entry.size, entry.stamp, partition_of(above), kind)]
        if not logs.is_committed(entry.path, storage):
            return Listing(root, uncommitted=True)
    if files and not (files := list(filter(walk.is_streamed, files))):
        return Listing(root, uncommitted=True)

    samples = {file.format == "parquet": file.path for file in files}
    if len(samples) > 1:
        raise StreamregError(
            f"{root} holds both Parquet ({samples[True]}) and CSV ({samples[False]}), which may be "
            "the same rows. Choose with a glob such as *.parquet, or give a glob for each."
        )
    unique = {file.path: file for file in files}
    return Listing(root, tuple(unique.values()), tables=tuple(walk.tables))


@dataclass
class _Walk:
    """One descent from a folder. `parts` are the names on the way down from there."""

    storage: Storage
    logs: Logs
    pattern: tuple[str, ...]
    above: list[str]
    tables: list[str] = field(default_factory=list)
    streams: list[Log] = field(default_factory=list)
    _visited: set[str] = field(default_factory=set)

    def folder(self, path: str, parts: tuple[str, ...]) -> Iterator[DataFile]:
        if path in self._visited:  # symbolic links can form a loop
            return
        self._visited.add(path)
        children = self.storage.children(path)
        if log := log_of(path, children, self.storage):
            if log.format != "stream":
                yield from self.live(log, path, parts)
                return
            self.streams.append(log)
        dead = commits.uncommitted(children, self.storage)
        partition = partition_of([*self.above, *parts])
        wanted = {
            name: entry
            for name, entry in children.items()
            if not (names.is_litter(name, entry.is_folder) or name in dead)
            and names.matches((*parts, name), self.pattern, entry.is_folder)
        }
        self.storage.list_ahead(path, [entry.path for entry in wanted.values() if entry.is_folder])
        for name in sorted(wanted, key=names.natural_key):
            entry, inner = wanted[name], (*parts, name)
            commits.refuse_catalogued(name, entry.path)
            if entry.is_folder:
                yield from self.folder(entry.path, inner)
            elif kind := self._format(entry, inner):
                yield DataFile(entry.path, entry.size, entry.stamp, partition, kind)

    def is_streamed(self, file: DataFile) -> bool:
        """False for a file in the folder of a stream that has not committed it."""
        streams = (log for log in self.streams if file.path.startswith(f"{log.root}/"))
        return all(self.logs.is_streamed(file.path, log, self.storage) for log in streams)

    def live(self, table: Log, path: str, parts: tuple[str, ...]) -> Iterator[DataFile]:
        """The live files of a table that are at or under a path, and match the glob."""
        self.tables.append(table.root)
        files = self.logs.live(table, self.storage)
        if path in files:
            yield files[path]
            return
        for name, file in files.items():
            inner = (*parts, *name.removeprefix(f"{path}/").split("/"))
            # An Iceberg table may also have files outside its folder.
            is_under = path == table.root or name.startswith(f"{path}/")
            if is_under and names.matches(inner, self.pattern):
                yield file

    def _format(self, entry: Entry, parts: tuple[str, ...]) -> names.Format | None:
        """How to read a file. None for one that holds no rows; a doubtful one is refused."""
        name = parts[-1]
        suffix = os.path.splitext(name)[1]
        chosen = bool(suffix and self.pattern) and self.pattern[-1].endswith(suffix)
        kind = names.format_of(name, chosen)
        if kind is None and names.is_document(name, entry.size):
            return None
        remedy = "Move it away, or name the files to read with a glob or a list."
        if not entry.stamp:
            raise StreamregError(f"{entry.path} is a broken link or cannot be reached. {remedy}")
        if kind is None and entry.size == 0:  # a marker, such as DONE
            return None
        if any(map(names.is_set_aside, parts)) and not any(map(names.is_set_aside, self.pattern)):
            raise StreamregError(
                f"{entry.path} may be data, but its name or its folder's sets it aside. {remedy}"
            )
        # Hive and Trino write Parquet with no suffix, and opening each file here would be slow.
        if kind is None and suffix[1:].isalpha() and self.storage.read(entry.path, 0, 4) != b"PAR1":
            raise StreamregError(f"{entry.path} is neither Parquet nor CSV. {remedy}")
        return kind or "parquet"
