"""Category labels as integer keys, and how keys from different batches are matched."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from streamreg.statistics.grouping import group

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
    known: dict[Hashable, int] = {}
    joined = []
    for part in parts:
        keys, vocabulary = part.spelled() if part.vocabulary is None else part
        recode = [known.setdefault(label, len(known)) for label in vocabulary or ()]
        joined.append(np.array(recode, np.int64)[keys])
    return Labels(np.concatenate(joined), list(known))


def lookup(labels: Labels, known: np.ndarray) -> np.ndarray:
    """The position of each label among `known`, or -1. Integer labels there must be sorted."""
    if labels.vocabulary is None and known.dtype != object:
        if not len(known):
            return np.full(len(labels.keys), -1)
        span = int(known[-1]) - int(known[0]) + 1
        if span <= 4 * len(labels.keys):
            slots = np.full(span + 1, -1)
            slots[known - known[0]] = np.arange(len(known))
            inside = (labels.keys >= known[0]) & (labels.keys <= known[-1])
            return slots[np.where(inside, labels.keys - known[0], span)]
        found = np.searchsorted(known, labels.keys).clip(max=len(known) - 1)
        return np.where(known[found] == labels.keys, found, -1)
    keys, vocabulary = labels.spelled() if labels.vocabulary is None else labels
    positions = {label: position for position, label in enumerate(known.tolist())}
    return np.array([positions.get(label, -1) for label in vocabulary or ()], np.int64)[keys]
