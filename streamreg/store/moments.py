"""Moments as arrays. Kernels trust their input, so reading checks every shape and index."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from streamreg.design.arrays import composed_labels
from streamreg.design.text import are_composed
from streamreg.statistics.fourth import FourthMoments, Heavy, sums_in_cell
from streamreg.statistics.labels import Labels
from streamreg.statistics.moments import Key, Layout, Moments
from streamreg.statistics.tables import Grid, Table
from streamreg.store.codec import require
from streamreg.store.schema import Form, MomentsRecord
from streamreg.store.tables import decode_labels, decode_table, encode_sums, labels_of, take
from streamreg.store.vocabularies import (
    check_labels,
    decode_vocabulary,
    encode_vocabulary,
    shared_vocabulary,
)

_MISFIT = "a state does not fit the formula"


def encode_moments(moments: Moments) -> tuple[MomentsRecord, list[np.ndarray]]:
    """The arrays are the origin, any long vocabularies, and each table's keys and sums."""
    tables = dict(sorted(moments.tables.items()))
    arrays, vocabularies, forms, keys = [moments.origin], [], [], {}
    for factor in moments.layout.factors:
        labels = _labels_in(tables, factor)
        vocabulary, columns = shared_vocabulary(list(labels.values()))
        keys[factor] = dict(zip(labels, columns, strict=True))
        listed, texts = encode_vocabulary(vocabulary)
        vocabularies.append(listed)
        arrays += texts
    for key, table in tables.items():
        form, sums = encode_sums(table)
        forms.append(form)
        arrays += [*(keys[factor][key] for factor in key), *sums]
    stated = () if set(forms) == {"plain"} else tuple(forms)
    return MomentsRecord(tuple(tables), tuple(vocabularies), stated), arrays


def decode_moments(
    record: MomentsRecord, arrays: Iterator[np.ndarray], layout: Layout, sorts: Sequence[str]
) -> Moments:
    """The moments, from as many of the arrays as are theirs. `sorts` are those of the factors."""
    (origin,) = take(arrays, 1)
    plain: tuple[Form, ...] = ("plain",)
    forms = record.forms or plain * len(record.tables)
    require(
        list(record.tables) == sorted(layout.pairs)
        and len(forms) == len(record.tables)
        and len(record.vocabularies) == len(sorts)
        and origin.shape == (layout.width,),
        _MISFIT,
    )
    vocabularies = [decode_vocabulary(listed, arrays) for listed in record.vocabularies]
    found = {
        key: decode_table(form, [vocabularies[f] for f in key], layout.pairs[key].shape[1], arrays)
        for key, form in zip(record.tables, forms, strict=True)
    }
    for factor, sort in enumerate(sorts):
        check_labels(list(_labels_in(found, factor).values()), sort)
    moments = Moments(layout, origin.astype(np.float64), {key: found[key] for key in layout.pairs})
    # Format version 1 kept the Unicode forms of a label apart.
    is_composed = all(map(are_composed, record.vocabularies))
    return moments if is_composed else moments.relabelled(composed_labels)


def _labels_in(tables: Mapping[Key, Table | Grid], factor: int) -> dict[Key, Labels]:
    return {key: labels_of(t)[key.index(factor)] for key, t in tables.items() if factor in key}


def encode_fourth(moments: FourthMoments) -> tuple[MomentsRecord, list[np.ndarray]]:
    """The arrays are the origin, any long vocabularies, the keys, and then the other fields."""
    arrays, vocabularies, keys = [moments.origin], [], []
    for labels in moments.cells:
        vocabulary, columns = shared_vocabulary([labels])
        listed, texts = encode_vocabulary(vocabulary)
        vocabularies.append(listed)
        arrays += texts
        keys += columns
    roots = moments.roots.reshape(len(moments.sums), -1)
    arrays += [*keys, roots, moments.sums, *moments.heavy]
    return MomentsRecord((), tuple(vocabularies)), arrays


def decode_fourth(
    record: MomentsRecord, arrays: Iterator[np.ndarray], width: int, terms: int, sorts: list[str]
) -> FourthMoments:
    (origin,) = take(arrays, 1)
    require(len(record.vocabularies) == len(sorts) and origin.shape == (width,), _MISFIT)
    cells = decode_labels([decode_vocabulary(x, arrays) for x in record.vocabularies], arrays)
    count = len(cells[0].keys) if cells else 1
    for labels, sort in zip(cells, sorts, strict=True):
        check_labels([labels], sort)
    roots, sums, owners, repeats, coordinates = (x.astype(np.float64) for x in take(arrays, 5))
    require(
        all(len(labels.keys) == count for labels in cells)
        and (roots.shape, sums.shape) == ((count, width**2), (count, sums_in_cell(width)))
        and owners.shape == repeats.shape == (owners.size,)
        and coordinates.shape == (owners.size, terms)
        and ((owners >= 0) & (owners < count) & (repeats >= 1)).all(),
        _MISFIT,
    )
    heavy = Heavy(owners.astype(np.intp), repeats, coordinates)
    roots = roots.reshape(count, width, width)
    return FourthMoments(origin.astype(np.float64), cells, roots, sums, heavy)
