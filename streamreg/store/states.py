"""A state as bytes: its counts as a line of JSON, and its sums as arrays."""

from collections.abc import Iterator

import numpy as np

from streamreg.design.design import Design
from streamreg.design.robust import cluster_factors, cluster_layout, term_columns
from streamreg.statistics.fourth import FourthMoments
from streamreg.statistics.robust import RobustSums
from streamreg.statistics.state import Errors, State
from streamreg.store.codec import require
from streamreg.store.moments import decode_fourth, decode_moments, encode_fourth, encode_moments
from streamreg.store.packing import pack, unpack
from streamreg.store.schema import MomentsRecord, StateRecord


def encode_state(state: State) -> bytes:
    moments, arrays = encode_moments(state.moments) if state.moments else (MomentsRecord(), [])
    robust, further = None, list[np.ndarray]()
    if isinstance(state.robust, FourthMoments):
        robust, further = encode_fourth(state.robust)
    elif state.robust:
        robust, further = encode_moments(state.robust)
    header = StateRecord(
        state.nobs,
        float(state.log_weights),
        state.incomplete,
        dict(state.missing),
        dict(state.rounding),
        moments.tables,
        moments.vocabularies,
        tuple((name, *errors) for name, errors in state.errors.items()),
        moments.forms,
        robust,
    )
    return pack(header, [*arrays, *further])


def decode_state(data: bytes, design: Design) -> State:
    header, arrays = unpack(StateRecord, data)
    require(
        bool(header.nobs) == bool(header.tables) >= bool(header.robust),
        "a state's count belies its sums",
    )
    require(all(0 < error < 1 for error in header.rounding.values()), "a rounding is out of range")
    require(all(w > 0 and sum_ >= 0 for _, w, sum_ in header.errors), "an error is out of range")
    rest, record = iter(arrays), MomentsRecord(header.tables, header.vocabularies, header.forms)
    state = State(
        decode_moments(record, rest, design.layout, _sorts(design)) if header.tables else None,
        header.nobs,
        header.log_weights,
        header.incomplete,
        header.missing,
        header.rounding,
        {name: Errors(weight, squares) for name, weight, squares in header.errors},
        _robust(header.robust, rest, design) if header.robust else None,
    )
    require(next(rest, None) is None, "a state does not fit the formula")
    return state


def _robust(record: MomentsRecord, arrays: Iterator[np.ndarray], design: Design) -> RobustSums:
    sorts = _sorts(design)
    if not design.definition.cluster:
        return decode_fourth(record, arrays, design.layout.width, term_columns(design), sorts)
    sorts += [design.kinds[name].sort for name in cluster_factors(design)]
    return decode_moments(record, arrays, cluster_layout(design), sorts)


def _sorts(design: Design) -> list[str]:
    return [
        "number" if factor.expression.operation == "fold" else design.kind(factor).sort
        for factor in design.factors
    ]
