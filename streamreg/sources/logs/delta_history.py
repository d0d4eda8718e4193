"""Which files of a Delta table were rewritten into which, by the commits in its log.

The actions are those of https://github.com/delta-io/delta/blob/master/PROTOCOL.md#actions.
"""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from streamreg.errors import StreamregError
from streamreg.sources.storage import Options, storage_for, unreachable

_COMMIT = re.compile(r"\d{20}\.json")


@dataclass
class Ancestry:
    #: The earlier files that some of a file's rows may come from.
    files: set[str] = field(default_factory=set)
    #: Whether it may also have rows that were in none of those.
    has_new_rows: bool = False


def is_delta(table: str, options: Options) -> bool:
    try:
        return storage_for(table, options).entry(f"{table}/_delta_log") is not None
    except OSError as error:
        raise unreachable(table, error) from None


def ancestries(
    table: str, paths: Collection[str], known: Collection[str], options: Options
) -> dict[str, Ancestry | None]:
    """Trace each path back to `known` files. None where the log has been cleaned up too far."""
    if not paths:
        return {}
    found = {path: Ancestry() for path in paths}
    #: The files whose commit is still sought, each with the paths that descend from it.
    sought = {path: {path} for path in paths}
    for actions in _commits(table, options):
        added, removed = (
            {f"{table}/{unquote(x[kind]['path'])}": x[kind] for x in actions if x.get(kind)}
            for kind in ("add", "remove")
        )
        operations = {x["commitInfo"].get("operation") for x in actions if x.get("commitInfo")}
        if "RESTORE" in operations:  # It brings back files that earlier commits wrote.
            continue
        # A file that is removed and added again has only been given a deletion vector.
        for path in sought.keys() & added.keys() - removed.keys():
            descendants, partition = sought.pop(path), added[path].get("partitionValues")
            keeps_partition = not added[path].get("dataChange", True) or "DELETE" in operations
            parents = {
                name
                for name, action in removed.items()
                if not keeps_partition or action.get("partitionValues") in (partition, None, {})
            }
            adds_rows = not (keeps_partition or "UPDATE" in operations)
            for descendant in descendants:
                found[descendant].files.update(name for name in parents if name in known)
                found[descendant].has_new_rows |= adds_rows
            for name in parents:
                if name not in known:
                    sought.setdefault(name, set()).update(descendants)
        if not sought:
            break
    untraced = {path for descendants in sought.values() for path in descendants}
    return {path: None if path in untraced else found[path] for path in paths}


def _commits(table: str, options: Options) -> Iterator[list[dict[str, Any]]]:
    """The actions of each commit that the log still has, newest first."""
    storage = storage_for(table, options)
    try:
        entries = storage.children(f"{table}/_delta_log")
        for name in sorted(filter(_COMMIT.fullmatch, entries), reverse=True):
            lines = storage.read(entries[name].path, 0, entries[name].size).splitlines()
            yield [json.loads(line) for line in lines if line.strip()]
    except OSError as error:
        raise unreachable(table, error) from None
    except ValueError:
        raise StreamregError(f"The Delta log of {table} is damaged. Restore it.") from None
