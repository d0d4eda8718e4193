"""A state as bytes: its counts as a line of JSON, and its sums as arrays."""

from streamreg.design.design import Design
from streamreg.statistics.state import Errors, State
from streamreg.store.codec import require
from streamreg.store.moments import decode_moments, encode_moments
from streamreg.store.packing import pack, unpack
from streamreg.store.schema import StateRecord


def encode_state(state: State) -> bytes:
    moments = encode_moments(state.moments)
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
    )
    return pack(header, moments.arrays)


def decode_state(data: bytes, design: Design) -> State:
    header, arrays = unpack(StateRecord, data)
    require(bool(header.nobs) == bool(header.tables), "a state's count belies its sums")
    require(all(0 < error < 1 for error in header.rounding.values()), "a rounding is out of range")
    require(all(w > 0 and sum_ >= 0 for _, w, sum_ in header.errors), "an error is out of range")
    rest = iter(arrays)
    moments = decode_moments(header, rest, design) if header.tables else None
    require(next(rest, None) is None, "a state does not fit the formula")
    return State(
        moments,
        header.nobs,
        header.log_weights,
        header.incomplete,
        header.missing,
        header.rounding,
        {name: Errors(weight, squares) for name, weight, squares in header.errors},
    )
