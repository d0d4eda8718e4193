"""Files as a source: cut into fragments by their sizes alone, with partitions as columns."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from streamreg.sources import partitions
from streamreg.sources.base import Batch, Request
from streamreg.sources.batching import fragment_size, joined
from streamreg.sources.categories import pandas_columns
from streamreg.sources.columns import respelled, settled, without_index
from streamreg.sources.deletions import without_deleted
from streamreg.sources.formats import FORMATS
from streamreg.sources.partitions import KeyTypes
from streamreg.sources.storage import DataFile, Options, is_url, storage_for, unchanged, unreachable
from streamreg.sources.table_schema import table_schema, widened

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
    key_types: KeyTypes = field(default_factory=dict)
    storage_options: Options = field(default=None, repr=False)
    part: int = 0
    parts: int = 1

    def read(self, request: Request) -> Iterator[Batch]:
        return joined(self._batches(request), request)

    def _batches(self, request: Request) -> Iterator[Batch]:
        readers = {
            name: FORMATS[name].reader()(request, [f for f in self.files if f.format == name])
            for name in {file.format for file in self.files}
        }
        for file in self.files:
            storage = storage_for(file.path, self.storage_options)
            batches = readers[file.format].read(file, storage, self.part, self.parts)
            if file.deleted:
                batches = without_deleted(batches, file.deleted)
            if file.partition or file.schema:
                batches = self._completed(batches, file, request)
            yield from batches

    def _completed(
        self, batches: Iterable[Batch], file: DataFile, request: Request
    ) -> Iterator[Batch]:
        """Add the columns that a file lacks. One that it stores outranks a key of its name."""
        constants = partitions.constants(file, self.key_types, request)
        for batch in batches:
            data, stored = batch.data, set(batch.data.schema.names)
            for at, name in enumerate(request.columns):
                if name not in stored:
                    constant = constants[name]
                    data = data.add_column(at, constant.field, constant.column(data.num_rows))
                elif file.schema and data.column(at).type != request.types.get(name):
                    data = widened(data, at, constants[name].field.type)
            yield Batch(data, batch.spans)


class FileSource:
    """The rows of some files, in the order given."""

    repeatable = True

    def __init__(self, files: Iterable[DataFile], storage_options: Options = None) -> None:
        self.files = tuple(files)
        self._options = storage_options
        self._key_types = partitions.key_types(self.files)

    def __repr__(self) -> str:
        return f"<FileSource of {len(self.files):,} files>"

    def subset(self, files: Iterable[DataFile]) -> FileSource:
        """Some of the files, in any order. Each key keeps the type that it has among all."""
        source = FileSource(files, self._options)
        source._key_types = {**source._key_types, **self._key_types}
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
        if (declared := table_schema(file)) is not None:
            return without_index(declared)
        schema = self._stored_schema(file, needed)
        pandas = pandas_columns(schema) if file.partition else {}
        for key, _ in file.partition:
            if key not in schema.names:
                column = partitions.key_field(key, self._key_types[key], pandas.get(key))
                schema = schema.append(column)
        return schema

    def guessed_keys(self) -> list[str]:
        """The first file's keys that are numbers or text only because of their values so far."""
        file = self.files[0]
        if file.schema or not file.partition:
            return []
        schema = self._stored_schema(file)
        declared = {*schema.names, *pandas_columns(schema)}
        keys = (key for key, _ in file.partition if key not in declared)
        return [key for key in keys if not pa.types.is_temporal(self._key_types[key])]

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
                yield FileFragment(group, share, self._key_types, self._options, part, parts)

    def _matching(self, request: Request) -> Sequence[DataFile]:
        """The files whose partition values the filter does not rule out."""
        bounded = set(request.bounded) & set(respelled(list(self._key_types), request.columns))
        may_match = request.may_match
        if not (bounded and may_match):
            return self.files
        # A table's log vouches for its partitions. A folder's name yields to a stored column.
        loose = next((file for file in self.files if not file.schema), None)
        stored = respelled(self._stored_schema(loose).names, request.columns) if loose else ()
        asked = replace(request, columns=tuple(bounded))

        def verdict(file: DataFile) -> bool:
            keys = set(respelled([key for key, _ in file.partition], request.columns))
            usable = keys if file.schema else keys.difference(stored)
            found = partitions.constants(file, self._key_types, asked).items()
            bounds = {k: b for k, value in found if k in usable and (b := value.bounds())}
            return not bounds or may_match(bounds)

        samples = {(file.partition, file.schema): file for file in self.files}
        verdicts = {key: verdict(file) for key, file in samples.items()}
        return [file for file in self.files if verdicts[file.partition, file.schema]]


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
