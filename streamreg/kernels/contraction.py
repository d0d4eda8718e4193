"""Scores and leverage from cross products, whose terms cancel and so need double-doubles."""

import numpy as np

from streamreg.kernels.arrays import Floats, Floats3D, Ids, Ints2D
from streamreg.kernels.compiled import interpretable
from streamreg.kernels.extended import add, multiply


@interpretable
def add_scores(
    totals: Floats3D,
    ids: Ids,
    left: Ints2D,
    right: Ints2D,
    sums: Floats3D,
    pairs: Ints2D,
    residual: Floats,
    inverse: Floats3D,
) -> None:
    """With ``p = sums[c, pairs]`` for each cell c, and leaving out the columns that are -1:

    ``totals[ids[c]] += [*(p @ residual[right[c]]), (p * inverse[left[c]][:, right[c]]).sum()]``
    """
    for cell in range(len(ids)):
        to = np.uint32(ids[cell])
        leverage = totals[to, -1, 0], totals[to, -1, 1]
        for a in range(left.shape[1]):
            score = totals[to, a, 0], totals[to, a, 1]
            for b in range(right.shape[1]):
                i, j, at = left[cell, a], right[cell, b], pairs[a, b]
                if i >= 0 and j >= 0:
                    value = sums[cell, at, 0], sums[cell, at, 1] if sums.shape[2] > 1 else 0.0
                    score = add(score, multiply(value, (residual[j], 0.0)))
                    leverage = add(leverage, multiply(value, (inverse[0, i, j], inverse[1, i, j])))
            totals[to, a, 0], totals[to, a, 1] = score
        totals[to, -1, 0], totals[to, -1, 1] = leverage
