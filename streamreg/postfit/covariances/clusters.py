"""Find the rows of some chosen clusters, whose labels may come from several columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

import numpy as np

from streamreg.design.design import Design
from streamreg.design.expression import column
from streamreg.design.levels import label_values
from streamreg.design.rows import Rows
from streamreg.design.terms import Variable
from streamreg.estimation.support import HIGH_LEVERAGE
from streamreg.statistics.labels import Index, Labels


@dataclass(frozen=True, eq=False)
class Clusters:
    """A `Grouping`."""

    columns: Sequence[str]
    #: The labels that the clusters have in each column.
    labels: Sequence[Index]
    #: For each column after the first, the pairs of a place among the columns before and a label.
    pairs: Sequence[Index]
    least = HIGH_LEVERAGE

    @classmethod
    def of(cls, columns: Sequence[str], labels: Sequence[Labels], chosen: np.ndarray) -> Self:
        """The `chosen` ones of some distinct combinations of labels, numbered anew."""
        indexes, places = zip(
            *(index_of(Labels(keys[chosen], vocabulary)) for keys, vocabulary in labels),
            strict=True,
        )
        found, pairs = places[0], []
        for index, place in zip(indexes[1:], places[1:], strict=True):
            known, found = np.unique(found * len(index.known) + place, return_inverse=True)
            pairs.append(Index(known))
        return cls(columns, indexes, pairs)

    @property
    def count(self) -> int:
        return len((self.pairs or self.labels)[-1].known)

    def name(self, cluster: int, design: Design) -> str:
        """Its labels, as in "state = 6 and year = 2001"."""
        places = [cluster]
        for index, pairs in zip(self.labels[:0:-1], self.pairs[::-1], strict=True):
            places[:1] = divmod(int(pairs.known[places[0]]), len(index.known))
        labels = [index.known[at] for index, at in zip(self.labels, places, strict=True)]
        return spelled(design, dict(zip(self.columns, labels, strict=True)))

    def find(self, rows: Rows) -> np.ndarray:
        return self.among([rows.labels(column(name)) for name in self.columns])

    def among(self, labels: Sequence[Labels]) -> np.ndarray:
        """The cluster of each combination of labels in `columns`, or -1."""
        found, *places = (index.find(x) for x, index in zip(labels, self.labels, strict=True))
        for index, place, pairs in zip(self.labels[1:], places, self.pairs, strict=True):
            joint = found * np.int64(len(index.known)) + place
            found = pairs.find(Labels(np.where((found < 0) | (place < 0), -1, joint)))
        return found


def index_of(labels: Labels) -> tuple[Index, np.ndarray]:
    """An index of the distinct labels in ascending order, and each one's place in it."""
    keys, places = np.unique(labels.keys, return_inverse=True)
    if labels.vocabulary is None:
        return Index(keys.astype(np.int64)), places
    used = Labels(keys, labels.vocabulary).spelled()  # The whole vocabulary may hold millions.
    known, ranks = np.unique(np.array(used.vocabulary, object)[used.keys], return_inverse=True)
    return Index(known), ranks[places]


def spelled(design: Design, labels: Mapping[str, Any]) -> str:
    """A label of each of some columns, for a message."""

    def value(name: str, label: Any) -> Any:
        whole = np.array([round(label) if isinstance(label, Fraction) else label])
        return label_values(design, Variable(name, column(name)), whole, {})[0]

    return " and ".join(f"{name} = {value(name, label)}" for name, label in labels.items())
