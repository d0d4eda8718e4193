"""Categories that a source declares, and the order of their levels."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from streamreg.errors import StreamregError, listed

#: Field metadata that holds `Categories` as JSON.
_KEY = b"streamreg.categories"
#: More levels than this cannot be coded, so their order is kept only if it has a meaning.
_MOST_UNORDERED = 10_000


class Categories(NamedTuple):
    #: Whether the order is a ranking, as in none < low < high, and not just that of a list.
    ordered: bool
    #: The levels as text. Empty if the source has lost them, or they add nothing to sorting.
    levels: tuple[str, ...] = ()


def declared_categories(field: pa.Field) -> Categories | None:
    if (text := (field.metadata or {}).get(_KEY)) is None:
        return None
    ordered, levels = json.loads(text)
    return Categories(ordered, tuple(levels))


def declaring(field: pa.Field, categories: Categories | None) -> pa.Field:
    if categories is None:
        return field
    return field.with_metadata({**(field.metadata or {}), _KEY: json.dumps(categories)})


def from_dictionary(dictionary: pa.Array, ordered: bool) -> Categories:
    """The categories of a dictionary that is known to be in the order declared."""
    if not ordered and len(dictionary) > _MOST_UNORDERED:
        return Categories(ordered)
    values = [
        value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
        for value in dictionary.to_pylist()
        if value is not None
    ]
    is_ranked_text = ordered and all(isinstance(value, str) for value in values)
    if not is_ranked_text and (pa.types.is_nested(dictionary.type) or is_sorted(values)):
        return Categories(ordered)
    return Categories(ordered, tuple(dict.fromkeys(map(str, values))))


def is_sorted(levels: Sequence[Any]) -> bool:
    return list(levels) == sorted(levels)


def orders_agree(first: Sequence[str], later: Sequence[str]) -> bool:
    """Whether the first order ranks all the later levels, and as the later order does."""
    rest = iter(first)
    return (is_sorted(first) and is_sorted(later)) or all(level in rest for level in later)


def require_order(name: str, found: Categories | None, first: Sequence[str], source: str) -> None:
    if found and found.ordered and not orders_agree(first, found.levels):
        raise StreamregError(
            f"Column {name!r} has the order {listed(found.levels)} in {source}, but "
            f"{listed(first) or 'no order'} in the model's first data. "
            "Declare the same categories everywhere."
        )


def pandas_columns(schema: pa.Schema) -> Mapping[str, Mapping[str, Any]]:
    """What pandas recorded of each column, including those that became partition folders."""
    columns = (schema.pandas_metadata or {}).get("columns", ())
    return {column.get("field_name", column.get("name")): column for column in columns}


def pandas_categories(column: Mapping[str, Any] | None) -> Categories | None:
    """What one of `pandas_columns` declares. pandas records no levels there."""
    if column is None or column.get("pandas_type") != "categorical":
        return None
    return Categories(bool((column.get("metadata") or {}).get("ordered")))
