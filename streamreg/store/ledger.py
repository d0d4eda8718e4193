"""A model's records as they stood at one moment, and the writes that lead on from there.

The file is not locked while data is read. Instead every write first checks that the model is still
as its ledger saw it, so of two processes one is refused, and a killed one leaves no lock behind.
"""

import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from threading import RLock

from streamreg.design.binding import BoundDesign
from streamreg.design.definition import MAX_FOLDS
from streamreg.design.design import Design
from streamreg.errors import StreamregError
from streamreg.estimation.covariance import choose_method
from streamreg.statistics.state import State
from streamreg.store.codec import Damaged, dumps, loads, require
from streamreg.store.database import Database, busy, transaction
from streamreg.store.designs import design_of
from streamreg.store.migrations import FORMAT_VERSION
from streamreg.store.records import Head, Part, Pending, Step, new_id
from streamreg.store.states import decode_state, encode_state

_LOCKS: dict[Path, AbstractContextManager[object]] = {}


@dataclass(frozen=True, eq=False)
class Ledger:
    path: Path
    head: Head
    #: That of the head's binding.
    design: Design | None = None
    parts: Sequence[Part] = ()
    pending: Sequence[Pending] = ()
    #: How many parts `parts` leaves out. If any, the model has usable rows among them.
    unloaded: int = 0

    @classmethod
    def load(cls, path: Path) -> Ledger:
        with transaction(path) as database:
            return cls.read(path, database)

    @classmethod
    def load_for_name(cls, path: Path, name: str) -> Ledger:
        """Enough to store rows under a name. A new name needs none of the other parts."""
        with transaction(path) as database:
            head = read_head(database)
            last = _last_step(database, head)
            is_new = not database.get("parts", Part("", name, 0).stored_key)
            is_current = database.version == FORMAT_VERSION
            is_complete = head.has_robust_sums or not head.method.is_robust
            if is_current and is_complete and is_new and head.binding and last and last.nobs:
                _check_names(head, [])
                return cls(
                    path, head, design_of(head.definition, head.binding), unloaded=head.parts
                )
            return cls.read(path, database)

    @classmethod
    def read(cls, path: Path, database: Database) -> Ledger:
        head = read_head(database)
        schemas = {_digest(schema): schema for schema in head.schemas}
        parts = [_with_schema(loads(Part, value), schemas) for value in database.values("parts")]
        distinct = {len(parts), len({part.key for part in parts}), len({part.id for part in parts})}
        require(distinct == {head.parts}, "its list of files is incomplete")
        require(bool(head.binding) == bool(head.total) >= bool(parts), "it lacks its statistics")
        staged = (loads(Pending, value) for value in database.values("pending"))
        pending = [replace(entry, part=_with_schema(entry.part, schemas)) for entry in staged]
        _check_names(head, [*parts, *(entry.part for entry in pending)])
        design = design_of(head.definition, head.binding) if head.binding else None
        return cls(path, head, design, parts, pending)

    @property
    def bound(self) -> BoundDesign | None:
        binding = self.head.binding
        return BoundDesign(self.design, binding.keys) if self.design and binding else None

    @property
    def counted(self) -> list[Part]:
        """The parts whose rows are in the fit."""
        return [part for part in self.parts if part.status != "removed"]

    def has_rows(self, staying: Iterable[Part]) -> bool:
        """Whether the model has usable rows once only those of its loaded parts stay."""
        return bool(self.unloaded) or any(p.nobs and p.status != "removed" for p in staying)

    @contextmanager
    def opened(self, write: bool = False) -> Iterator[Database]:
        """The model, provided that nobody has written to it since this ledger was read."""
        with transaction(self.path, write) as database:
            if read_head(database).revision != self.head.revision:
                raise busy(self.path)
            yield database

    def states(
        self, ids: Iterable[str], design: Design, fresh: Mapping[str, State] | None = None
    ) -> Generator[State]:
        """Some states, one at a time, from `fresh` or else from the file."""
        with self.opened() as database:
            for id in ids:
                yield fresh[id] if fresh and id in fresh else read_state(database, id, design)

    def last_step(self) -> Step | None:
        with self.opened() as database:
            return _last_step(database, self.head)

    def stage(
        self, sources: Sequence[str], read: Sequence[Pending], states: Mapping[str, State]
    ) -> Ledger:
        """Save the progress of an update. No result depends on it."""
        head = replace(self.head, sources=tuple(sources), unfinished=True, revision=new_id())
        head = replace(head, schemas=_schemas((entry.part for entry in read), head.schemas))
        with self.opened(write=True) as database:
            for entry in read:
                stored = replace(entry, part=_with_digest(entry.part))
                database.put("pending", entry.part.id, dumps(stored))
                database.put("states", entry.part.id, encode_state(states[entry.part.id]))
            database.put("head", "", dumps(head))
        return replace(self, head=head, pending=[*self.pending, *read])

    def write(
        self,
        database: Database,
        head: Head,
        parts: Sequence[Part],
        states: Iterable[tuple[str, bytes]],
        step: Step | None,
    ) -> None:
        """Make `head` and `parts` the model's. `states` are those of theirs not yet stored."""
        before = {part.key: part for part in self.parts}
        for part in parts:
            if before.pop(part.key, None) != part:
                database.put("parts", part.stored_key, dumps(_with_digest(part)))
        database.delete("parts", (part.stored_key for part in before.values()))

        stored = {*self.head.states, *(part.id for part in self.counted)}
        staged = {entry.part.id for entry in self.pending}
        needed = {*head.states, *(part.id for part in parts if part.status != "removed")}
        if not head.unfinished:
            database.clear("pending")
            stored |= staged
        database.delete("states", stored - needed)
        for id, encoded in states:
            database.put("states", id, encoded)

        if head.total != self.head.total:
            database.clear("covariances")
        if step:
            database.put("history", _history_key(head.history), dumps(step))
        counts = replace(head, parts=self.unloaded + len(parts), history=head.history + bool(step))
        # Parts that were not loaded, or are still pending, may need any of the earlier schemas.
        schemas = _schemas(parts, self.head.schemas if self.unloaded or head.unfinished else ())
        database.put("head", "", dumps(replace(counts, schemas=schemas, revision=new_id())))


def write_lock(path: Path) -> AbstractContextManager[object]:
    """The lock by which this process's threads take turns to change a model."""
    return _LOCKS.setdefault(path, RLock())


def _schemas(parts: Iterable[Part], others: Sequence[bytes]) -> tuple[bytes, ...]:
    return tuple(sorted({*others, *(part.file.schema for part in parts if part.file)} - {b""}))


@lru_cache(16)
def _digest(schema: bytes) -> bytes:
    return sha256(schema).digest()[:16]


def _with_digest(part: Part) -> Part:
    if not (part.file and part.file.schema):
        return part
    return replace(part, origin=replace(part.file, schema=_digest(part.file.schema)))


def _with_schema(part: Part, schemas: Mapping[bytes, bytes]) -> Part:
    if not (part.file and part.file.schema):
        return part
    require(part.file.schema in schemas, "the schema of a table is lost")
    return replace(part, origin=replace(part.file, schema=schemas[part.file.schema]))


def _last_step(database: Database, head: Head) -> Step | None:
    data = database.get("history", _history_key(head.history - 1))
    return loads(Step, data) if data else None


def _history_key(number: int) -> str:
    return f"{number:012}"


def _check_names(head: Head, parts: Sequence[Part]) -> None:
    """Ids go to SQLite and paths to the operating system, and neither takes every text."""
    paths = "".join([*head.sources, *(part.source + part.name for part in parts if part.file)])
    try:
        os.fsencode(paths)
    except UnicodeEncodeError:
        raise Damaged("a path is malformed") from None
    ids = "".join([*head.states, *(part.id for part in parts)])
    require(ids.isascii() and "\0" not in paths, "a path or an id is malformed")


def read_head(database: Database) -> Head:
    head = loads(Head, database.get("head", "") or b"")
    try:
        sound = choose_method(**asdict(head.method)) == head.method
    except StreamregError:
        sound = False
    folds = head.definition.folds
    require(sound and (not isinstance(folds, int) or 2 <= folds <= MAX_FOLDS), "an option is wrong")
    return head


def read_state(database: Database, id: str, design: Design) -> State:
    if (data := database.get("states", id)) is None:
        raise Damaged("some of its statistics are lost")
    return decode_state(data, design)


def read_history(database: Database) -> list[Step]:
    steps = [loads(Step, value) for value in database.values("history")]
    require(len(steps) == read_head(database).history, "its history is incomplete")
    return steps
