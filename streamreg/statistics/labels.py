"""Category labels as integer keys, and how keys from different batches are matched."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streamreg.kernels.dictionary import TextNumbering
from streamreg.kernels.grouping import group, take_codes
from streamreg.kernels.hashing import Positions
from streamreg.statistics.texts import SortedTexts, Texts

#: Whole labels are found in a table of slots if it is no longer than these allow.
_SLOTS_PER_LABEL, _SPARE_SLOTS = 16, 1 << 19

#: The label of each key, or None where the keys are the labels. Python compares whole and
#: fractional numbers exactly, so 1 and 1.0 are one label and int64 labels stay distinct.
Vocabulary = Sequence[Hashable] | None
#: A factor's distinct labels: int64, texts, or else Python objects.
LabelArray = np.ndarray | Texts


class Labels(NamedTuple):
    keys: np.ndarray
    vocabulary: Vocabulary = None

    def spelled(self) -> Labels:
        """The same labels, with a list that holds just those in use."""
        ids, (used,) = group([self.keys])
        return Labels(ids, self._at(used))

    def levels(self) -> LabelArray:
        """Those in use, in ascending order."""
        (used,) = group([self.keys]).cells
        if self.vocabulary is None:
            return np.sort(used).astype(np.int64)
        if isinstance(self.vocabulary, Texts):
            return self.vocabulary.sorted(used)
        return np.array(sorted(self._at(used)), object)

    def _at(self, keys: np.ndarray) -> list[Any]:
        if isinstance(self.vocabulary, Texts):
            return self.vocabulary[keys].tolist()
        used = keys.tolist()
        return used if self.vocabulary is None else [self.vocabulary[key] for key in used]


def unite(parts: Sequence[Labels]) -> Labels:
    """Join labels end to end, on one vocabulary."""
    first = parts[0].vocabulary
    if all(part.vocabulary == first for part in parts):
        return Labels(np.concatenate([part.keys for part in parts]), first)
    codes = Codes()
    return Labels(np.concatenate([codes.encode(part) for part in parts]), codes.vocabulary)


def distinct(labels: Sequence[Labels]) -> tuple[np.ndarray, list[Labels]]:
    """The number of each combination of some labels, and the labels of each number."""
    ids, cells = group([keys for keys, _ in labels])
    return ids, [Labels(keys, x.vocabulary) for keys, x in zip(cells, labels, strict=True)]


class Codes:
    """Numbers labels from 0 as they appear."""

    def __init__(self) -> None:
        self._codes: dict[Hashable, int] | TextNumbering = {}

    @classmethod
    def of(cls, vocabulary: Sequence[Hashable]) -> Codes:
        codes = cls()
        codes._add(vocabulary)
        return codes

    @property
    def vocabulary(self) -> Sequence[Hashable]:
        return list(self._codes) if isinstance(self._codes, dict) else Texts(*self._codes.texts)

    def encode(self, labels: Labels) -> np.ndarray:
        """The code of each label. New labels are added."""
        keys, vocabulary = labels.spelled() if labels.vocabulary is None else labels
        return take_codes(keys, 0, self._add(vocabulary or ()))

    def find(self, labels: Labels) -> np.ndarray:
        """The code of each label, or -1."""
        keys, vocabulary = labels.spelled() if labels.vocabulary is None else labels
        if isinstance(codes := self._codes, dict):
            found = np.array([codes.get(label, -1) for label in vocabulary or ()], np.int32)
        else:
            texts = Texts.of(vocabulary or ())
            found = codes.find(texts.bounds, texts.data)
        return take_codes(keys, 0, found)

    def _add(self, labels: Sequence[Hashable]) -> np.ndarray:
        if isinstance(codes := self._codes, dict):
            if not isinstance(labels, Texts):
                return np.array([codes.setdefault(x, len(codes)) for x in labels], np.int32)
            earlier, codes = Texts.of(list(codes)), TextNumbering()
            codes.number(earlier.bounds, earlier.data)
            self._codes = codes
        texts = Texts.of(labels)
        return codes.number(texts.bounds, texts.data)

    def __reduce__(self) -> tuple[Any, ...]:
        return Codes.of, (self.vocabulary,)


@dataclass(frozen=True, eq=False)
class Index:
    """Finds labels among `known` ones, which if they are integers are in ascending order."""

    known: LabelArray

    def find(self, labels: Labels) -> np.ndarray:
        """The position of each label, or -1."""
        known = self.known
        if isinstance(known, SortedTexts) and labels.vocabulary is known.source:
            return take_codes(labels.keys, 0, known.positions)
        if isinstance(labels.vocabulary, Texts) and known.dtype == object:
            return self._text_codes.find(labels)
        if labels.vocabulary is not None or known.dtype == object:
            return self._codes.find(labels)
        if int(known[-1]) - int(known[0]) <= _SLOTS_PER_LABEL * len(known) + _SPARE_SLOTS:
            return take_codes(labels.keys, int(known[0]), self._slots)
        return self._hashed.find(labels.keys)

    @cached_property
    def _hashed(self) -> Positions:
        return Positions(np.asarray(self.known))

    @cached_property
    def _codes(self) -> Codes:
        return self._text_codes if isinstance(self.known, Texts) else Codes.of(self.known.tolist())

    @cached_property
    def _text_codes(self) -> Codes:
        return Codes.of(Texts.of(self.known))

    @cached_property
    def _slots(self) -> np.ndarray:
        slots = np.full(self.known[-1] - self.known[0] + 1, -1, np.int32)
        slots[self.known - self.known[0]] = np.arange(len(self.known), dtype=np.int32)
        return slots

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, (self.known,)
