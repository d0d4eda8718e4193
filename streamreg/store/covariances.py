"""Robust covariances, which cost a pass over the rows, kept for as long as the rows are."""

from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path

import numpy as np

from streamreg.errors import StreamregError
from streamreg.estimation.covariance import Covariance, Method
from streamreg.estimation.doubts import Doubt
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.support import Support
from streamreg.store.codec import dumps, require
from streamreg.store.database import Database, transaction
from streamreg.store.ledger import read_head
from streamreg.store.packing import pack, unpack

#: Counts the changes to how a covariance is found. One that was kept under other rules has
#: another key, and so is never taken for a current one.
RULES = 2


@dataclass(frozen=True)
class _Facts:
    """The core and the coefficients' variances follow as arrays, and then those named here."""

    df: int
    clusters: tuple[int, ...]
    #: Whether negative eigenvalues were raised to zero, as they were under the first rules.
    repaired: bool = False
    #: The `rest_share` and `count` of each `Support`. The subtracted part precedes their arrays.
    support: tuple[tuple[float, float], ...] = ()
    correction: float = 1.0


def recall(
    path: Path, total: str, estimate: Estimate, method: Method, rules: int = RULES
) -> Covariance | None:
    """The covariance that was kept for an estimate from the state `total`, if any."""
    estimates = (estimate, *estimate.auxiliary)
    with transaction(path) as database:
        if (data := database.get("covariances", _key(total, estimate, method, rules))) is None:
            return None
        facts, arrays = unpack(tuple[_Facts, ...], data)
        require(
            len(facts) == len(estimates)
            and len(arrays) == sum(2 + (rules > 1) + 4 * len(entry.support) for entry in facts)
            and all(entry.df and len(entry.clusters) == len(method.cluster) for entry in facts),
            "a covariance does not fit its model",
        )
    stored, found = (array.astype(np.float64) for array in arrays), []
    for fit, entry in zip(estimates, facts, strict=True):
        covariance = Covariance(method, next(stored), entry.df, entry.clusters)
        if not _is_in_basis(fit, covariance, next(stored)):
            return None
        if rules == RULES:
            subtracted = next(stored)
            support = tuple(
                Support(
                    next(stored), next(stored).astype(np.intp), next(stored), *rest, next(stored)
                )
                for rest in entry.support
            )
            covariance = replace(
                covariance, subtracted=subtracted, correction=entry.correction, support=support
            )
        else:
            # The first stages of several endogenous terms were not conditional on one another.
            is_void = entry.repaired or (fit is not estimate and len(estimate.auxiliary) > 1)
            doubt = Doubt.OUTDATED if is_void else Doubt.NONE
            covariance = replace(covariance, doubt=doubt, is_outdated=True)
        found.append(fit.vetted(covariance))
    return replace(found[0], auxiliary=tuple(found[1:]))


def keep(path: Path, total: str, estimate: Estimate, covariance: Covariance) -> None:
    """Save a covariance, unless the model has moved on or cannot be written."""
    with suppress(StreamregError), transaction(path, write=True) as database:
        if read_head(database).total == total:
            put(database, total, estimate, covariance)


def put(database: Database, total: str, estimate: Estimate, covariance: Covariance) -> None:
    facts, arrays = [], []
    pairs = (estimate, *estimate.auxiliary), (covariance, *covariance.auxiliary)
    for fit, entry in zip(*pairs, strict=True):
        rests = tuple((float(way.rest_share), float(way.count)) for way in entry.support)
        counts = int(min(entry.df, fit.nobs)), tuple(map(int, entry.clusters))
        facts.append(_Facts(*counts, support=rests, correction=float(entry.correction)))
        arrays += [entry.core, _variances(fit, entry), entry.subtracted]
        for way in entry.support:
            arrays += [way.vectors, way.units, way.shares, way.absorbed]
    if all(np.isfinite(array).all() for array in arrays):
        key = _key(total, estimate, covariance.method, RULES)
        database.put("covariances", key, pack(facts, arrays))


def _is_in_basis(fit: Estimate, covariance: Covariance, variances: np.ndarray) -> bool:
    """The core is relative to the solver's basis, which another release may choose otherwise."""
    rank, coefficients = fit.root.shape
    fits = covariance.core.shape == (rank, rank) and variances.shape == (coefficients,)
    return fits and np.allclose(_variances(fit, covariance), variances, rtol=1e-9, atol=0)


def _variances(fit: Estimate, covariance: Covariance) -> np.ndarray:
    return np.einsum("ij,ij->j", fit.root, covariance.core @ fit.root).clip(min=0)


def _key(total: str, estimate: Estimate, method: Method, rules: int) -> str:
    instruments = [stage.names for stage in estimate.auxiliary]
    named = [total, method, estimate.response_name, estimate.names, instruments]
    if recent := estimate.coding.design.recent:
        named.append([recent.first, recent.half_life])
    return sha256(dumps([*named, rules] if rules > 1 else named)).hexdigest()
