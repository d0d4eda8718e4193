"""A state as bytes. Kernels trust their input, so reading checks every shape and index."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamreg.design.arrays import composed_labels
from streamreg.design.design import Design
from streamreg.design.terms import Variable
from streamreg.design.text import are_composed
from streamreg.kernels.grouping import group
from streamreg.statistics.labels import Labels, unite
from streamreg.statistics.moments import Key, Moments
from streamreg.statistics.state import Errors, State
from streamreg.statistics.tables import Grid, Table
from streamreg.store.codec import require
from streamreg.store.packing import pack, unpack
from streamreg.store.schema import StateRecord

#: The days from 1970 to the years 1 and 9999, and the microseconds in a day.
_FIRST_DAY, _LAST_DAY, _DAY = -719_162, 2_932_896, 86_400_000_000
_TICKS = {"date": 1, "timestamp": _DAY, "duration": _DAY}


def encode_state(state: State) -> bytes:
    """The arrays are the origin and, for each table, its keys, high parts and low parts."""
    arrays: list[np.ndarray] = []
    tables: Mapping[Key, Table | Grid] = {}
    vocabularies: list[Any] = []
    if state.moments:
        tables = dict(sorted(state.moments.tables.items()))
        keys = {}
        for factor in state.moments.layout.factors:
            cells = _cells_of(factor, tables)
            labels = unite(list(cells.values()))
            if labels.vocabulary is not None:  # It may hold labels of rows that were left out.
                labels = labels.spelled()
            vocabularies.append(labels.vocabulary)
            keys[factor] = dict(zip(cells, _split(labels.keys, list(cells.values())), strict=True))
        arrays.append(state.moments.origin)
        for key, table in tables.items():
            arrays += [*(keys[factor][key] for factor in key), *np.moveaxis(table.sums, 2, 0)]
            if table.sums.shape[2] == 1:  # Counts have no low parts.
                arrays.append(np.empty(0))
    header = StateRecord(
        state.nobs,
        float(state.log_weights),
        state.incomplete,
        dict(state.missing),
        dict(state.rounding),
        tuple(tables),
        tuple(vocabularies),
        tuple((name, *errors) for name, errors in state.errors.items()),
    )
    return pack(header, arrays)


def decode_state(data: bytes, design: Design) -> State:
    header, arrays = unpack(StateRecord, data)
    require(bool(header.nobs) == bool(header.tables), "a state's count belies its sums")
    require(all(0 < error < 1 for error in header.rounding.values()), "a rounding is out of range")
    require(all(w > 0 and sum_ >= 0 for _, w, sum_ in header.errors), "an error is out of range")
    return State(
        _moments(header, arrays, design) if header.tables else None,
        header.nobs,
        header.log_weights,
        header.incomplete,
        header.missing,
        header.rounding,
        {name: Errors(weight, squares) for name, weight, squares in header.errors},
    )


def _moments(header: StateRecord, arrays: list[np.ndarray], design: Design) -> Moments:
    layout = design.layout
    require(
        list(header.tables) == sorted(layout.pairs)
        and len(header.vocabularies) == len(design.factors)
        and len(arrays) == 1 + sum(len(key) + 2 for key in header.tables)
        and arrays[0].shape == (layout.width,),
        "a state does not fit the formula",
    )
    rest = iter(arrays[1:])
    found = {key: _table(key, layout.pairs[key].shape[1], header, rest) for key in header.tables}
    for factor, variable in enumerate(design.factors):
        _check_labels(list(_cells_of(factor, found).values()), _sort(design, variable))
    tables = {key: found[key] for key in layout.pairs}
    moments = Moments(layout, arrays[0].astype(np.float64), tables)
    # Format version 1 kept the Unicode forms of a label apart.
    is_composed = all(map(are_composed, header.vocabularies))
    return moments if is_composed else moments.relabelled(composed_labels)


def _table(key: Key, pairs: int, header: StateRecord, arrays: Iterator[np.ndarray]) -> Table:
    *keys, high, low = (next(arrays) for _ in range(len(key) + 2))
    cells = len(keys[0]) if key and keys[0].ndim else 1
    only_counts = pairs == 1 and low.shape == (0,)
    require(
        cells
        and high.shape == (cells, pairs)
        and (only_counts or low.shape == high.shape)
        and all(column.shape == (cells,) and column.dtype.kind == "i" for column in keys),
        "a table does not fit the formula",
    )
    keys = [column.astype(np.int64) for column in keys]
    require(not key or group(keys).size == cells, "a table repeats a cell")
    require(high[:, 0].min() > 0, "a cell has no rows")
    sums = np.stack([high] if only_counts else [high, low], axis=-1, dtype=np.float64)
    return Table(tuple(map(Labels, keys, (header.vocabularies[f] for f in key))), sums)


def _sort(design: Design, variable: Variable) -> str:
    return "number" if variable.expression.operation == "fold" else design.kind(variable).sort


def _check_labels(columns: Sequence[Labels], sort: str) -> None:
    """Every table of a factor must have the same levels, of the factor's kind."""
    keys = np.concatenate([column.keys for column in columns])
    vocabulary: Sequence[Any] | None = columns[0].vocabulary
    is_text = sort in ("text", "numeric text")
    if vocabulary is not None:
        sound = (
            (is_text or sort == "number")
            and set(map(type, vocabulary)) <= ({str} if is_text else {int, float})
            and (is_text or all(abs(x) < 2**64 or isinstance(x, float) for x in vocabulary))
            and len({label for label in vocabulary if label == label}) == len(vocabulary)
            and 0 <= keys.min() <= keys.max() < len(vocabulary)
        )
    elif sort in _TICKS:
        sound = _FIRST_DAY <= keys.min() // _TICKS[sort] <= keys.max() // _TICKS[sort] <= _LAST_DAY
    else:
        sound = not is_text
    require(sound, "a factor's labels are not of its kind")
    if len(columns) > 1:
        levels = group([keys])
        for ids in _split(levels.ids, columns):
            require(np.bincount(ids, minlength=levels.size).all(), "a table lacks a level")


def _cells_of(factor: int, tables: Mapping[Key, Table | Grid]) -> dict[Key, Labels]:
    return {key: table.cells[key.index(factor)] for key, table in tables.items() if factor in key}


def _split(joined: np.ndarray, columns: Sequence[Labels]) -> list[np.ndarray]:
    return np.split(joined, np.cumsum([len(column.keys) for column in columns[:-1]], dtype=np.intp))
