"""Find the rows that are alone in a level, and those that are once these are gone, and so on.

The effects fit such rows exactly. They change no coefficient, but they add to the counts of rows
and clusters in a covariance.
"""

from collections.abc import Sequence

import numpy as np

from streamreg.design.design import Design
from streamreg.design.left_out import LeftOut
from streamreg.errors import StreamregError
from streamreg.estimation.absorption.counting import count_levels
from streamreg.estimation.absorption.crossing import Crossing
from streamreg.kernels.effects import peel
from streamreg.passes import Runner


def without_singletons(
    counts: Sequence[np.ndarray], crossings: Sequence[Crossing]
) -> Sequence[np.ndarray]:
    """The rows that each level of each effect has left, from those that it has and shares."""
    if not any((part == 1).any() for part in counts):
        return counts
    starts = np.cumsum([0, *map(len, counts)])
    places = list(map(slice, starts, starts[1:], strict=False))
    numbers = np.arange(starts[-1], dtype=float)
    partners = np.zeros((starts[-1], len(counts)))
    for at, place in enumerate(places):
        partners[place, at] = counts[at] * numbers[place]
    for c in crossings:
        partners[places[c.a], c.b] = c.weights @ numbers[places[c.b]]
        partners[places[c.b], c.a] = c.weights.T @ numbers[places[c.a]]
    left = np.concatenate(counts)
    peel(left, partners, np.empty(len(left), np.int32))
    return [left[place] for place in places]


def find_singletons(design: Design, runner: Runner) -> LeftOut:
    """What a design leaves out once its singletons go too, from a pass that counts rows."""
    levels = count_levels(design, runner)
    counts = [levels.sums(effect)[:, 0, 0] for effect in levels.effects]
    left = without_singletons(counts, levels.crossings())
    if not left[0].any():
        raise StreamregError(
            "Every row is a singleton, or becomes one as others are left out. Absorb fewer effects."
        )
    emptied = [
        levels.labelled({effect: rows == 0})
        for effect, rows in zip(levels.effects, left, strict=True)
        if not rows.all()
    ]
    return design.left_out + LeftOut(emptied, singletons=int(counts[0].sum() - left[0].sum()))
