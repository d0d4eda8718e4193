"""Robust covariances, which cost a pass over the rows, kept for as long as the rows are."""

from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import numpy as np

from streamreg.errors import StreamregError
from streamreg.estimation.covariance import Covariance, Method
from streamreg.estimation.estimate import Estimate
from streamreg.store.codec import dumps, require
from streamreg.store.database import transaction
from streamreg.store.ledger import read_head
from streamreg.store.packing import pack, unpack


@dataclass(frozen=True)
class _Facts:
    df: int
    clusters: tuple[int, ...]
    repaired: bool


def recall(path: Path, total: str, estimate: Estimate, method: Method) -> Covariance | None:
    """The covariance that was kept for an estimate from the state `total`, if any."""
    estimates = (estimate, *estimate.auxiliary)
    with transaction(path) as database:
        if (data := database.get("covariances", _key(total, estimate, method))) is None:
            return None
        facts, arrays = unpack(tuple[_Facts, ...], data)
        require(
            len(arrays) == 2 * len(facts) == 2 * len(estimates)
            and all(entry.df and len(entry.clusters) == len(method.cluster) for entry in facts),
            "a covariance does not fit its model",
        )
    found: list[Covariance] = []
    for at, entry in reversed(list(enumerate(facts))):
        core, variances = (array.astype(np.float64) for array in arrays[2 * at : 2 * at + 2])
        root, stages = estimates[at].root, () if at else tuple(found)
        covariance = Covariance(method, core, entry.df, entry.clusters, entry.repaired, stages)
        # The core is relative to the solver's basis, which another release may choose otherwise.
        fits = core.shape == (len(root), len(root)) and variances.shape == root.shape[1:]
        if not (fits and np.allclose(covariance.variances(root), variances, rtol=1e-9, atol=0)):
            return None
        found.insert(0, covariance)
    return found[0]


def keep(path: Path, total: str, estimate: Estimate, covariance: Covariance) -> None:
    """Save a covariance, unless the model has moved on or cannot be written."""
    facts, arrays = [], []
    pairs = (estimate, *estimate.auxiliary), (covariance, *covariance.auxiliary)
    for fit, entry in zip(*pairs, strict=True):
        facts.append(_Facts(int(entry.df), tuple(map(int, entry.clusters)), bool(entry.repaired)))
        arrays += [entry.core, entry.variances(fit.root)]
    if not all(np.isfinite(array).all() for array in arrays):
        return
    with suppress(StreamregError), transaction(path, write=True) as database:
        if read_head(database).total == total:
            key = _key(total, estimate, covariance.method)
            database.put("covariances", key, pack(facts, arrays))


def _key(total: str, estimate: Estimate, method: Method) -> str:
    instruments = [stage.names for stage in estimate.auxiliary]
    named = [total, method, estimate.response_name, estimate.names, instruments]
    return sha256(dumps(named)).hexdigest()
