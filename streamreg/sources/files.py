"""Files as a source: cut into fragments by their sizes alone, with partitions as columns."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from streamreg.sources import partitions
from streamreg.sources.base import Batch, Request
from streamreg.sources.batching import fragment_size, joined
from streamreg.sources.columns import settled
from streamreg.sources.formats import FORMATS
from streamreg.sources.storage import DataFile, Options, is_url, storage_for, unchanged, unreachable

_LEAST_BYTES, _MOST_BYTES = 1 << 22, 1 << 28
#: Opening a file takes about as long as decoding this much.
_OPENING_BYTES = 1 << 18
#: A fragment and a file cost this many times more at a URL, where each makes requests of its own.
_REMOTE_COST = 8
#: Every part of a file needs its whole footer, which grows with the file.
_MOST_PARTS = 64


@dataclass(frozen=True)
class FileFragment:
    """Some whole files, or one of the equal parts of a single file."""

    files: tuple[DataFile, ...]
    size: int
    text_keys: frozenset[str] = frozenset()
    storage_options: Options = field(default=None, repr=False)
    part: int = 0
    parts: int = 1

    def read(self, request: Request) -> Iterator[Batch]:
        return joined(self._batches(request), request)

    def _batches(self, request: Request) -> Iterator[Batch]:
        formats = {file.format for file in self.files}
        readers = {name: FORMATS[name].reader()(request) for name in formats}
        for file in self.files:
            storage = storage_for(file.path, self.storage_options)
            batches = readers[file.format].read(file, storage, self.part, self.parts)
            if file.deleted:
                from streamreg.sources.delta import without_deleted

                batches = without_deleted(batches, file)
            for batch in batches:
                yield self._with_partition(batch, file, request) if file.partition else batch

    def _with_partition(self, batch: Batch, file: DataFile, request: Request) -> Batch:
        """Add the requested keys. A column that the file stores outranks a key of its name."""
        data, values = batch.data, dict(file.partition)
        stored = data.schema.names
        for at, name in enumerate(request.columns):
            if name not in stored:
                column = partitions.constant(values[name], data.num_rows)
                data = data.add_column(at, partitions.partition_field(name, self.text_keys), column)
        return Batch(data, batch.spans)


class FileSource:
    """The rows of some files, in the order given."""

    repeatable = True

    def __init__(self, files: Iterable[DataFile], storage_options: Options = None) -> None:
        self.files = tuple(files)
        self._options = storage_options
        self._text_keys = partitions.text_keys(self.files)

    def __repr__(self) -> str:
        return f"<FileSource of {len(self.files):,} files>"

    def subset(self, files: Iterable[DataFile]) -> FileSource:
        """Some of the files, in any order. A key that is text among all of them stays text."""
        source = FileSource(files, self._options)
        source._text_keys |= self._text_keys
        return source

    @property
    def name(self) -> str:
        return self.files[0].path if self.files else "the data"

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def typed(self) -> bool:
        """Whether every file declares the types of its columns."""
        return all(FORMATS[file.format].typed for file in self.files)

    def schema(self, needed: Collection[str] = ()) -> pa.Schema:
        return settled((self._schema(file, needed) for file in self.files), needed)

    def _schema(self, file: DataFile, needed: Collection[str]) -> pa.Schema:
        schema = self._stored_schema(file, needed)
        for key, _ in file.partition:
            if key not in schema.names:
                schema = schema.append(partitions.partition_field(key, self._text_keys))
        return schema

    def _stored_schema(self, file: DataFile, needed: Collection[str] = ()) -> pa.Schema:
        storage = storage_for(file.path, self._options)
        return FORMATS[file.format].reader().schema(file, storage, needed)

    def fragments(self, request: Request) -> Iterator[FileFragment]:
        files = self._matching(request)
        if skipped := self.size - sum(file.size for file in files):
            yield FileFragment((), skipped)  # so that progress still adds up
        least = _LEAST_BYTES * max(map(_cost, files), default=1)
        target = fragment_size(sum(map(_weight, files)), least, _MOST_BYTES)
        for group in _grouped(files, target):
            size = sum(file.size for file in group)
            divisible = len(group) == 1 and FORMATS[group[0].format].divisible
            parts = min(max(round(size / target), 1), _MOST_PARTS) if divisible else 1
            for part in range(parts):
                share = size * (part + 1) // parts - size * part // parts
                yield FileFragment(group, share, self._text_keys, self._options, part, parts)

    def _matching(self, request: Request) -> Sequence[DataFile]:
        """The files whose partition values the filter does not rule out."""
        keys = {key for file in self.files for key, _ in file.partition if key in request.bounded}
        if keys:
            keys -= set(self._stored_schema(self.files[0]).names)
        if not (keys and request.may_match):
            return self.files
        verdicts = {
            values: request.may_match(partitions.partition_bounds(values, keys, self._text_keys))
            for values in {file.partition for file in self.files}
        }
        return [file for file in self.files if verdicts[file.partition]]


def _cost(file: DataFile) -> int:
    return _REMOTE_COST if is_url(file.path) else 1


def _weight(file: DataFile) -> int:
    return file.size + _OPENING_BYTES * _cost(file)


def _grouped(files: Sequence[DataFile], target: int) -> Iterator[tuple[DataFile, ...]]:
    """Runs of files of about the target weight. A file heavier than that stands alone."""
    group: list[DataFile] = []
    total = 0
    for file in files:
        weight = _weight(file)
        if group and (total + weight // 2 > target or weight > target):
            yield tuple(group)
            group, total = [], 0
        group.append(file)
        total += weight
    if group:
        yield tuple(group)


def footer_digest(file: DataFile, storage_options: Options = None) -> str:
    """A cheap mark that survives renaming: a hash of the footer, or of a text file's two ends.

    Different files can share it, so it can confirm a rename but never that nothing changed.
    """
    storage = storage_for(file.path, storage_options)
    with unchanged(file, storage):
        try:
            sample = FORMATS[file.format].reader().sample(file, storage)
        except OSError as error:
            raise unreachable(file.path, error) from None
    return hashlib.sha256(b"%d:" % file.size + sample + file.deleted).hexdigest()
