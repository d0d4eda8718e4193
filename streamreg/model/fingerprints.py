"""Knowing a file under another path. Files can share a footer, so statistics must agree too."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from streamreg.design.design import Design
from streamreg.statistics.state import State
from streamreg.store.ledger import Ledger
from streamreg.store.records import Part


def footer_key(part: Part) -> Hashable:
    """What a file keeps when it is renamed, short of its rows."""
    return part.digest, part.file and part.file.partition


def fingerprints(
    ledger: Ledger,
    parts: Sequence[Part],
    design: Design | None,
    fresh: Mapping[str, State] | None = None,
) -> dict[str, tuple[float, ...]]:
    """The fingerprint of each part, by its id."""
    marks = {part.id: part.fingerprint for part in parts}
    ids = [part.id for part in parts if part.status != "removed"]
    if design and ids:
        marks.update(zip(ids, map(fingerprint, ledger.states(ids, design, fresh)), strict=True))
    return marks


def fingerprint(state: State) -> tuple[float, ...]:
    """A few numbers that depend on every sum, but not on the origin or the order of cells."""
    marks = [state.nobs, state.incomplete]
    if not state.moments:
        return tuple(map(float, marks))
    moments = state.moments.about(np.zeros_like(state.moments.origin))
    pairs = moments.layout.pairs
    tables = [(pairs[key], moments.tables[key].sums[..., 0]) for key in sorted(pairs)]
    norms = np.zeros(moments.layout.width)
    with np.errstate(all="ignore"):
        for (i, j), sums in tables:
            norms[i[i == j]] = np.sqrt(sums[:, i == j].sum(axis=0))
        norms[norms == 0] = 1
        sizes = [np.log(norms) @ _uneven(len(norms))]
        for (i, j), sums in tables:
            sizes.append(np.linalg.norm(sums @ (_uneven(len(i)) / norms[i] / norms[j])))
    return (*map(float, marks), *np.nan_to_num(sizes).tolist())


def fingerprints_match(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether two fingerprints differ only by rounding, which depends on how rows were batched."""
    return len(first) == len(second) and np.allclose(first, second, rtol=1e-13, atol=1e-12)


def _uneven(size: int) -> np.ndarray:
    """Weights that all differ, so that moving a value from one sum to another shows."""
    return (2 + np.cos(np.arange(size))) / np.sqrt(size)
