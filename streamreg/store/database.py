"""An SQLite file of checksummed values, read and written in short transactions.

It uses SQLite's rollback journal. A write-ahead log would keep changes in a second file, and
works neither in a read-only folder nor on a network disk (https://sqlite.org/wal.html).
"""

import os
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import Any, Literal, get_args
from uuid import uuid4
from zlib import crc32

from streamreg.errors import StreamregError, TemporaryError
from streamreg.store.codec import Damaged, require
from streamreg.store.migrations import FORMAT_VERSION, changed_tables, current_key, upgraded

APPLICATION_ID = int.from_bytes(b"sreg")

Table = Literal["head", "parts", "pending", "states", "history", "covariances"]

_SCHEMA = [
    f"CREATE TABLE {table} "
    "(key TEXT, piece INTEGER, checksum INTEGER, value BLOB, PRIMARY KEY (key, piece))"
    for table in get_args(Table)
]
#: SQLite takes no value above a gigabyte, so long ones are stored in pieces.
PIECE_BYTES = 1 << 24
#: How long to wait for another process's transaction, in seconds.
_PATIENCE = 60


@dataclass(frozen=True)
class Database:
    connection: sqlite3.Connection
    #: That of the file. Values are given as the current version has them.
    version: int = FORMAT_VERSION

    def get(self, table: Table, key: str) -> bytes | None:
        rows = self.connection.execute(f"SELECT * FROM {table} WHERE key = ? ORDER BY piece", [key])
        return self._joined(table, pieces) if (pieces := rows.fetchall()) else None

    def values(self, table: Table) -> Iterator[bytes]:
        """A table's values in the order of their keys."""
        rows = self.connection.execute(f"SELECT * FROM {table} ORDER BY key, piece")
        for _, pieces in groupby(rows, lambda row: row[0]):
            yield self._joined(table, pieces)

    def _joined(self, table: Table, pieces: Iterable[tuple[Any, ...]]) -> bytes:
        return upgraded(self.version, table, b"".join(_verified(table, row) for row in pieces))

    def put(self, table: Table, key: str, value: bytes) -> None:
        self.delete(table, [key])
        for piece, start in enumerate(range(0, len(value), PIECE_BYTES)):
            data = memoryview(value)[start : start + PIECE_BYTES]
            row = key, piece, _checksum(table, key, piece, data), data
            self.connection.execute(f"INSERT INTO {table} VALUES (?, ?, ?, ?)", row)

    def delete(self, table: Table, keys: Iterable[str]) -> None:
        self.connection.executemany(f"DELETE FROM {table} WHERE key = ?", zip(keys))

    def clear(self, table: Table) -> None:
        self.connection.execute(f"DELETE FROM {table}")

    def migrated(self) -> Database:
        """Bring the file to the current version, as part of the open transaction."""
        if self.version == FORMAT_VERSION:
            return self
        for table in filter(changed_tables(self.version).__contains__, get_args(Table)):
            for (key,) in self.connection.execute(f"SELECT DISTINCT key FROM {table}").fetchall():
                value = self.get(table, key) or b""
                self.delete(table, [key])
                self.put(table, current_key(table, key, value), value)
        self.connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        return Database(self.connection)


def _checksum(table: Table, key: str, piece: int, data: bytes | memoryview) -> int:
    return crc32(data, crc32(f"{table}/{key}/{piece}".encode()))


def _verified(table: Table, row: tuple[Any, ...]) -> bytes:
    key, piece, checksum, data = row
    sound = isinstance(data, bytes) and checksum == _checksum(table, key, piece, data)
    require(sound, f"a checksum in its {table} does not match")
    return data


@contextmanager
def transaction(path: Path, write: bool = False) -> Iterator[Database]:
    """One consistent view of a model. What is written lands whole, or not at all."""
    if not os.path.isfile(path):
        raise StreamregError(f"There is no model at {path}. Check the path, or fit with --save.")
    # Even a reader asks to write, so that it can roll back what a killed process left. SQLite
    # opens a protected file read-only.
    with _explained(path), closing(_connect(path)) as connection:
        connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        database = Database(connection, _checked_version(connection, path))
        yield database.migrated() if write else database
        connection.execute("COMMIT")


@contextmanager
def creating(path: Path, overwrite: bool) -> Iterator[Database]:
    """An empty model in a hidden file, which appears at `path` once it is complete."""
    check_vacant(path, overwrite)
    draft = path.with_name(f".{path.name}.{uuid4().hex[:8]}.tmp")
    with _explained(path), ExitStack() as cleanup:
        draft.touch()
        cleanup.callback(draft.unlink, missing_ok=True)
        with closing(_connect(draft)) as connection:
            connection.execute("PRAGMA auto_vacuum = FULL")  # The file shrinks as rows go.
            connection.execute("BEGIN")
            connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            for statement in _SCHEMA:
                connection.execute(statement)
            yield Database(connection)
            connection.execute("COMMIT")
        check_vacant(path, overwrite)
        move(draft, path)


@contextmanager
def scratch_copy(path: Path) -> Iterator[Path]:
    """A copy of a model in a temporary folder, on which to try a change."""
    with TemporaryDirectory(prefix="streamreg-") as folder:
        copy = Path(folder, path.name)
        with transaction(path) as database, _explained(copy):
            copy.touch()
            with closing(_connect(copy)) as target:
                database.connection.backup(target)
        yield copy


def move(draft: Path, path: Path) -> None:
    """Put a complete model in its place, where another may be in use."""
    with _explained(path):
        if path.exists() and _copy_over(draft, path):
            draft.unlink()
        else:
            # SQLite would roll the journal of an earlier file back into this one.
            Path(f"{path}-journal").unlink(missing_ok=True)
            draft.replace(path)


def _copy_over(draft: Path, path: Path) -> bool:
    """Copy under SQLite's locks, unless what is there is too damaged to open."""

    def give_up_if_locked(status: int, *_: int) -> None:
        if status == sqlite3.SQLITE_BUSY:
            raise busy(path)

    try:
        with closing(_connect(draft)) as source, closing(_connect(path)) as target:
            source.backup(target, progress=give_up_if_locked)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise
        return False
    return True


def check_vacant(path: Path, overwrite: bool) -> None:
    """Refuse to write over a model unasked, or over any other file at all."""
    with _explained(path):
        if not path.exists() or (path.is_file() and not path.stat().st_size):
            return
        with path.open("rb") as file:
            is_model = int.from_bytes(file.read(72)[68:]) == APPLICATION_ID
    if not is_model:
        raise StreamregError(f"{path} exists and is not a model. Choose another name.")
    if not overwrite:
        raise StreamregError(
            f"{path} already exists. Update it, choose another name, or replace it with "
            "--overwrite (in Python, overwrite=True)."
        )


def file_uri(path: PurePath) -> str:
    """SQLite takes no host, so the server of a Windows share goes into the path."""
    return re.sub("^file://(?!/)", "file:////", path.as_uri())


def _connect(path: Path) -> sqlite3.Connection:
    uri = f"{file_uri(path)}?mode=rw"
    connection = sqlite3.connect(uri, timeout=_PATIENCE, isolation_level=None, uri=True)
    connection.execute("PRAGMA trusted_schema = OFF")
    connection.execute("PRAGMA cell_size_check = ON")
    return connection


def _checked_version(connection: sqlite3.Connection, path: Path) -> int:
    if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise _not_a_model(path)
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise StreamregError(
            f"{path} has format version {version}, and this streamreg reads versions up to "
            f"{FORMAT_VERSION}. Upgrade streamreg."
        )
    # A view or trigger would run its author's SQL.
    schema = connection.execute("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL")
    sound = version > 0 and {sql for (sql,) in schema} == set(_SCHEMA)
    require(sound, "its tables are not those of a model")
    return version


def _not_a_model(path: Path) -> StreamregError:
    return StreamregError(
        f"{path} is not a streamreg model. Name a file that fit --save or Model.create wrote."
    )


def busy(path: Path) -> TemporaryError:
    return TemporaryError(
        f"Another process is changing {path}, so this one stopped. Run again when it has finished."
    )


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong with the file into a refusal that names it."""
    try:
        yield
    except OSError as error:
        raise _unusable(path, error.strerror) from None
    except (sqlite3.Error, UnicodeDecodeError, Damaged) as error:
        match getattr(error, "sqlite_errorcode", 0) & 0xFF:
            case sqlite3.SQLITE_BUSY:
                raise busy(path) from None
            case sqlite3.SQLITE_NOTADB:
                raise _not_a_model(path) from None
            case (
                sqlite3.SQLITE_FULL
                | sqlite3.SQLITE_IOERR
                | sqlite3.SQLITE_READONLY
                | sqlite3.SQLITE_CANTOPEN
            ):
                raise _unusable(path, error) from None
        raise StreamregError(
            f"The model {path} is damaged ({error}). Restore it from a copy, or fit it again."
        ) from None


def _unusable(path: Path, cause: object) -> StreamregError:
    return StreamregError(
        f"Cannot use {path}: {cause}. Check the path, that its disk has room, and that you may "
        "write to the file and its folder."
    )
