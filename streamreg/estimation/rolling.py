"""Statistics over windows of consecutive groups.

Subtracting the group that leaves a window would keep its rounding error for ever. Instead a series
is cut into blocks as long as the window, which then spans the end of one block and the start of the
next: three additions for each group, whatever the length (van Herk, 1992; Gil and Werman, 1993).
"""

import re
from dataclasses import replace

import numpy as np

from streamreg.errors import StreamregError
from streamreg.estimation.groups import Groups
from streamreg.kernels.windows import window_sums


def windows(groups: Groups, length: int | None) -> Groups:
    """Each group with the `length` - 1 before it, or with all before it.

    Windows run along the last key, and start afresh when another key changes.
    """
    _require_order(groups)
    gram, places = groups.gram, _places(groups)
    span = min(length or len(gram), len(gram))

    def extended(values: np.ndarray) -> np.ndarray:
        flat = np.ascontiguousarray(values).reshape(len(gram), 2, -1)
        return window_sums(flat, places, span).reshape(values.shape)

    def plain(values: np.ndarray) -> np.ndarray:
        return extended(np.stack([values, np.zeros(values.shape)], axis=1))[:, 0]

    merged = replace(
        gram,
        products=extended(gram.products),
        squares=plain(gram.squares),
        weights=plain(gram.weights),
    )
    nobs = plain(groups.nobs).astype(np.int64)
    return replace(groups, gram=merged, nobs=nobs, complete=places + 1 >= (length or 1))


def _require_order(groups: Groups) -> None:
    """Refuse text whose alphabetical order is unlikely to be its order in time."""
    design, key = groups.coding.design, groups.keys[-1]
    kind = design.kinds[key.name]
    if kind.levels and not kind.ordered and key.values != sorted(key.values):
        raise StreamregError(
            f"Windows run along {key.name!r}, the last column of by, but its categories are "
            "neither sorted nor declared as ordered. Make them one or the other."
        )
    is_declared = kind.ordered and set(key.values) <= set(kind.levels)
    if kind.sort == "text" and not is_declared:
        patterns = {re.sub(r"\d", "0", label): label for label in key.values}
        if len(patterns) > 1:
            first, second, *_ = patterns.values()
            raise StreamregError(
                f"Windows run along {key.name!r}, the last column of by, but its text has no clear "
                f"order: {first!r}, {second!r}. Put last a column of numbers, of dates, or of text "
                "such as '2024-01'."
            )


def _places(groups: Groups) -> np.ndarray:
    """How many groups come before each one in its series."""
    numbers = np.arange(len(groups.gram))
    starts = np.zeros(len(numbers), bool)
    for key in groups.keys[:-1]:
        starts[1:] |= key.codes[1:] != key.codes[:-1]
    return numbers - np.maximum.accumulate(numbers * starts)
