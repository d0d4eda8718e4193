"""What absorbed effects do to plain errors under weights that decay."""

import numpy as np

from streamreg.estimation.absorption import absorb
from streamreg.estimation.absorption.levels import Levels
from streamreg.estimation.effects import Effects
from streamreg.estimation.gram import Gram
from streamreg.kernels.extended import add
from streamreg.statistics.state import State


def decayed_effects(effects: Effects, gram: Gram, state: State) -> tuple[np.ndarray, np.ndarray]:
    """`Decay.meat` and `Decay.absorbed`, from the products and the state under squared decay.

    The columns less the fit's effects are those less the effects under squared decay, plus the gap
    between the two. Those parts are orthogonal, so nothing large is subtracted.
    """
    squared = absorb(effects.coding, gram, state)
    gaps = [a - b for a, b in zip(effects.solution, squared.solution, strict=True)]
    extra = sum((gap.T * weights) @ gap for gap, weights in zip(gaps, squared.weights, strict=True))
    for crossing in Levels.of(effects.coding, state).crossings():
        shared = gaps[crossing.a].T @ (crossing.weights @ gaps[crossing.b])
        extra = extra + shared + shared.T
    within = squared.within(gram).products[0]
    # A level of one effect uses up its mean decay. Several effects share out their joint rank.
    means = np.concatenate(squared.weights) / np.concatenate(effects.weights)
    absorbed = effects.rank * np.array([means.mean(), np.square(means).mean()])
    return np.stack(add((within[0], within[1]), (extra, 0.0))), absorbed
