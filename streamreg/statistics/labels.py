"""Category labels as integer keys, and how keys from different batches are matched."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from streamreg.statistics.columns import TILE, Columns, Selection, load
from streamreg.statistics.compiled import kernel
from streamreg.statistics.grouping import group

_SLOTS_PER_LABEL = 16

#: The label of each key, or None where the keys are the labels. Python compares whole and
#: fractional numbers exactly, so 1 and 1.0 are one label and int64 labels stay distinct.
Vocabulary = Sequence[Hashable] | None


class Labels(NamedTuple):
    keys: np.ndarray
    vocabulary: Vocabulary = None

    def spelled(self) -> "Labels":
        """The same labels, with a vocabulary that holds just those in use."""
        ids, cells = group([self.keys])
        used = cells[0].tolist()
        return Labels(ids, used if self.vocabulary is None else [self.vocabulary[k] for k in used])


def unite(parts: Sequence[Labels]) -> Labels:
    """Join labels end to end, on one vocabulary."""
    first = parts[0].vocabulary
    if all(part.vocabulary == first for part in parts):
        return Labels(np.concatenate([part.keys for part in parts]), first)
    codes: dict[Hashable, int] = {}
    return Labels(np.concatenate([encode(part, codes) for part in parts]), list(codes))


def encode(labels: Labels, codes: dict[Hashable, int]) -> np.ndarray:
    """The code of each label. New labels are added to `codes`."""
    keys, vocabulary = labels.spelled() if labels.vocabulary is None else labels
    recode = [codes.setdefault(label, len(codes)) for label in vocabulary or ()]
    return _translate(keys, 0, np.array(recode, np.int32))


def lookup(labels: Labels, known: np.ndarray) -> np.ndarray:
    """The position of each label among `known`, or -1. Integer labels there must be sorted."""
    if labels.vocabulary is None and known.dtype != object:
        low, span = int(known[0]), int(known[-1]) - int(known[0]) + 1
        if span <= _SLOTS_PER_LABEL * len(labels.keys):
            slots = np.full(span, -1, np.int32)
            slots[known - low] = np.arange(len(known), dtype=np.int32)
            return _translate(labels.keys, low, slots)
        ids, (distinct,) = group([labels.keys])
        order = np.argsort(distinct)  # A search for sorted values stays in cache.
        found = np.empty(len(distinct), np.int32)
        found[order] = np.searchsorted(known, distinct[order]).clip(max=len(known) - 1)
        return _translate(ids, 0, np.where(known[found] == distinct, found, -1))
    keys, vocabulary = labels.spelled() if labels.vocabulary is None else labels
    positions = {label: position for position, label in enumerate(known.tolist())}
    recode = [positions.get(label, -1) for label in vocabulary or ()]
    return _translate(keys, 0, np.array(recode, np.int32))


def _translate(keys: np.ndarray, low: int, codes: np.ndarray) -> np.ndarray:
    """``codes[keys - low]``, or -1 for a key out of range, as one in a null's place may be."""
    columns = Columns([keys])
    return _take(columns.table, *Selection(len(keys)), low, codes)


@kernel
def _take(
    table: np.ndarray, size: int, positions: np.ndarray, low: int, codes: np.ndarray
) -> np.ndarray:
    taken, tile = np.empty(size, np.int32), np.empty(TILE, np.int64)
    for start in range(0, size, TILE):
        count = min(TILE, size - start)
        load(table, 0, positions, start, count, low, tile)
        for row in range(count):
            at = np.uint64(tile[row])
            taken[start + row] = codes[at] if at < len(codes) else -1
    return taken
