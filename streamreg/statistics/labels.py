"""Category labels as integer keys, and how keys from different batches are matched."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streamreg.kernels.grouping import group, take_codes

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
    return take_codes(keys, 0, np.array(recode, np.int32))


@dataclass(frozen=True, eq=False)
class Index:
    """Finds labels among `known` ones, which if they are integers are in ascending order."""

    known: np.ndarray

    def find(self, labels: Labels) -> np.ndarray:
        """The position of each label, or -1."""
        known = self.known
        if labels.vocabulary is not None or known.dtype == object:
            keys, vocabulary = labels.spelled() if labels.vocabulary is None else labels
            recode = [self._positions.get(label, -1) for label in vocabulary or ()]
            return take_codes(keys, 0, np.array(recode, np.int32))
        if int(known[-1]) - int(known[0]) <= _SLOTS_PER_LABEL * len(known) + 4096:
            return take_codes(labels.keys, int(known[0]), self._slots)
        ids, (distinct,) = group([labels.keys])
        found = np.searchsorted(known, distinct).clip(max=len(known) - 1).astype(np.int32)
        return take_codes(ids, 0, np.where(known[found] == distinct, found, -1))

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {label: position for position, label in enumerate(self.known.tolist())}

    @cached_property
    def _slots(self) -> np.ndarray:
        slots = np.full(self.known[-1] - self.known[0] + 1, -1, np.int32)
        slots[self.known - self.known[0]] = np.arange(len(self.known), dtype=np.int32)
        return slots

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, (self.known,)
