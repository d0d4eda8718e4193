"""Finding columns by name, and settling what a source's schema is."""

from collections.abc import Collection, Iterable, Sequence

import pyarrow as pa

from streamreg.errors import StreamregError, absent_column

#: Field metadata of a named pandas index: usable by name, but not one of the data's own columns.
INDEX = {b"streamreg": b"index"}


def data_columns(schema: pa.Schema) -> list[str]:
    """The columns that a formula's ``.`` stands for."""
    return [field.name for field in schema if not is_index(field)]


def is_index(field: pa.Field) -> bool:
    return INDEX.items() <= (field.metadata or {}).items()


def respelled(present: Sequence[str], wanted: Iterable[str]) -> list[str]:
    """The present names, each spelt as a wanted one if it alone matches that in all but case."""
    names, wanted = list(present), dict.fromkeys(wanted)
    if absent := wanted.keys() - set(names):
        places: dict[str, list[int]] = {}
        for at, name in enumerate(names):
            places.setdefault(name.casefold(), []).append(at)
        for name in filter(absent.__contains__, wanted):
            found = places.get(name.casefold(), [])
            if len(found) == 1 and names[found[0]] not in wanted:
                names[found[0]] = name
    return names


def positions(wanted: Collection[str], present: Sequence[str], source: str) -> list[int]:
    """Where each wanted column is. One that is absent or stands twice is refused."""
    places = {name: at for at, name in enumerate(present)}
    if len(places) == len(present) and all(map(places.__contains__, wanted)):
        return [places[name] for name in wanted]
    first: dict[str, int] = {}
    present = respelled(present, wanted)
    repeated = {name for at, name in enumerate(present) if first.setdefault(name, at) != at}
    found = []
    for name in wanted:
        if name not in first:
            raise absent_column(name, source, present)
        if name in repeated:
            raise StreamregError(f"{source} has several columns named {name!r}. Rename them apart.")
        found.append(first[name])
    return found


def index_columns(schema: pa.Schema) -> list[str]:
    """The columns in which pandas stored its index. It describes a plain range instead."""
    index = (schema.pandas_metadata or {}).get("index_columns", ())
    return [name for name in index if isinstance(name, str)]


def is_unnamed_index(name: str) -> bool:
    return name.startswith("__index_level_") or name == "__null_dask_index__"


def without_index(schema: pa.Schema) -> pa.Schema:
    """Drop the unnamed index columns that pandas stores, and mark the named ones."""
    index = index_columns(schema)
    fields = (
        field.with_metadata({**(field.metadata or {}), **INDEX}) if field.name in index else field
        for field in schema
        if not is_unnamed_index(field.name)
    )
    return pa.schema(fields, schema.metadata)


def with_names(schema: pa.Schema, needed: Collection[str]) -> pa.Schema:
    """A schema with the needed columns spelt as they were asked for."""
    names = respelled(schema.names, needed)
    return (
        schema
        if names == schema.names
        else pa.schema(map(pa.Field.with_name, schema, names, strict=True))
    )


def settled(schemas: Iterable[pa.Schema], needed: Collection[str]) -> pa.Schema:
    """The first schema, with the types of needed all-null columns taken from later ones."""
    remaining = (with_names(schema, needed) for schema in schemas)
    fields = list(next(remaining, ()))
    while untyped := [
        at for at, field in enumerate(fields) if field.name in needed and field.type == pa.null()
    ]:
        if (later := next(remaining, None)) is None:
            break
        by_name = {field.name: field for field in later}
        for at in untyped:
            fields[at] = by_name.get(fields[at].name, fields[at])
    return pa.schema(fields)
