"""A state's moments as arrays. Kernels trust their input, so reading checks every shape and index."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from streamreg.design.arrays import composed_labels
from streamreg.design.design import Design
from streamreg.design.terms import Variable
from streamreg.design.text import are_composed
from streamreg.statistics.labels import Labels
from streamreg.statistics.moments import Key, Moments
from streamreg.statistics.tables import Grid, Table
from streamreg.store.codec import require
from streamreg.store.schema import Form, StateRecord
from streamreg.store.tables import decode_table, encode_sums, labels_of, take
from streamreg.store.vocabularies import (
    check_labels,
    decode_vocabulary,
    encode_vocabulary,
    shared_vocabulary,
)


class EncodedMoments(NamedTuple):
    """The arrays, and the fields of `StateRecord` that describe them."""

    arrays: tuple[np.ndarray, ...] = ()
    tables: tuple[Key, ...] = ()
    vocabularies: tuple[list[Any] | None, ...] = ()
    forms: tuple[Form, ...] = ()


def encode_moments(moments: Moments | None) -> EncodedMoments:
    """The arrays are the origin, any long vocabularies, and each table's keys and sums."""
    if moments is None:
        return EncodedMoments()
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
    return EncodedMoments(tuple(arrays), tuple(tables), tuple(vocabularies), stated)


def decode_moments(header: StateRecord, arrays: Iterator[np.ndarray], design: Design) -> Moments:
    """The moments, from as many of the arrays as are theirs."""
    layout, (origin,) = design.layout, take(arrays, 1)
    forms: tuple[Form, ...] = header.forms or ("plain",) * len(header.tables)
    require(
        list(header.tables) == sorted(layout.pairs)
        and len(forms) == len(header.tables)
        and len(header.vocabularies) == len(design.factors)
        and origin.shape == (layout.width,),
        "a state does not fit the formula",
    )
    vocabularies = [decode_vocabulary(listed, arrays) for listed in header.vocabularies]
    found = {
        key: decode_table(form, [vocabularies[f] for f in key], layout.pairs[key].shape[1], arrays)
        for key, form in zip(header.tables, forms, strict=True)
    }
    for factor, variable in enumerate(design.factors):
        check_labels(list(_labels_in(found, factor).values()), _sort(design, variable))
    moments = Moments(layout, origin.astype(np.float64), {key: found[key] for key in layout.pairs})
    # Format version 1 kept the Unicode forms of a label apart.
    is_composed = all(map(are_composed, header.vocabularies))
    return moments if is_composed else moments.relabelled(composed_labels)


def _sort(design: Design, variable: Variable) -> str:
    return "number" if variable.expression.operation == "fold" else design.kind(variable).sort


def _labels_in(tables: Mapping[Key, Table | Grid], factor: int) -> dict[Key, Labels]:
    return {key: labels_of(t)[key.index(factor)] for key, t in tables.items() if factor in key}
