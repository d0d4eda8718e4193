"""The records by which writers of plain folders tell finished files from what a failure left."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import unquote

from streamreg.errors import StreamregError
from streamreg.sources.names import is_litter
from streamreg.sources.storage import Entry, Storage

#: How Databricks puts the number of a transaction into the names of its files.
TRANSACTION = re.compile(r"-tid-(\d+)-")
_MARKER = re.compile(r"_(started|committed)_(\w+)")
_BATCH = re.compile(r"(\d+)(\.compact)?")
_RESTORE = "Restore it, or copy the files that you want to another folder."
#: Files and folders of tables whose logs lie out of reach, in a database.
_CATALOGUED = {
    "a transactional Hive": re.compile(r"base_\d{7}(_v\d+)?|(delete_)?delta_\d{7,}_\d{7,}.*"),
    "a DuckLake": re.compile(r"ducklake-[0-9a-f-]{36}(-delete)?\.parquet"),
}


def uncommitted(children: Mapping[str, Entry], storage: Storage) -> set[str]:
    """The files of one folder that Databricks has not committed, or has since replaced."""
    markers = [match for name in children if (match := _MARKER.fullmatch(name))]
    if not markers:
        return set()
    added, dead = set[str](), set[str]()
    for entry in (children[marker[0]] for marker in markers if marker[1] == "committed"):
        with _parsing(entry):
            commit = json.loads(storage.read(entry.path, 0, entry.size))
            added.update(commit["added"])
            dead.update(commit.get("removed", ()))
    known = {marker[2] for marker in markers}
    unfinished = known - {marker[2] for marker in markers if marker[1] == "committed"}
    for name, entry in children.items():
        if entry.is_folder or is_litter(name) or name in added or name in dead:
            continue
        # Markers expire, so a file of a transaction that has none is an old and finished one.
        if writer := TRANSACTION.search(name):
            dead.update([name] if writer[1] in known else [])
        elif unfinished and name.startswith("part-"):
            raise StreamregError(
                f"{entry.path} is in no commit, and the write _started_{min(unfinished)} beside it "
                "has not finished. Wait for it, or remove what it left, or name the files to read."
            )
    return dead


def streamed_names(root: str, storage: Storage) -> set[str]:
    """The files that a Spark stream has committed to a folder, as in its `FileStreamSinkLog`.

    The log has URLs of the place where the folder was written, but each name holds a new UUID.
    """
    log = f"{root}/_spark_metadata"
    children = storage.children(log)
    batches = {
        int(match[1]): children[name] for name in children if (match := _BATCH.fullmatch(name))
    }
    # A compacted batch repeats what is left of all those before it.
    first = max((n for n, entry in batches.items() if entry.path.endswith(".compact")), default=0)
    names = set[str]()
    for number in range(first, max(batches, default=-1) + 1):
        if (entry := batches.get(number)) is None:
            raise StreamregError(
                f"{log} lacks batch {number}, which lists files that a write committed. {_RESTORE}"
            )
        with _parsing(entry):
            version, *lines = storage.read(entry.path, 0, entry.size).decode().splitlines()
            if version != "v1":
                raise ValueError(version)
            for record in map(json.loads, lines):
                name = unquote(record["path"]).rpartition("/")[2]
                (names.discard if record.get("action") == "delete" else names.add)(name)
    return names


def refuse_catalogued(name: str, path: str) -> None:
    for kind, pattern in _CATALOGUED.items():
        if pattern.fullmatch(name):
            raise unread_log(f"{path} is part of {kind} table")


def unread_log(finding: str) -> StreamregError:
    return StreamregError(
        f"{finding}, whose files can hold deleted rows. Read it with a library that follows its "
        "log, and pass the DuckDB relation, Polars lazy frame or Arrow stream."
    )


@contextmanager
def _parsing(entry: Entry) -> Iterator[None]:
    try:
        yield
    except ValueError, LookupError, TypeError, AttributeError:
        raise StreamregError(
            f"{entry.path} should list the files that a write committed, but is damaged. {_RESTORE}"
        ) from None
