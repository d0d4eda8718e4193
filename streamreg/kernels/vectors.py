"""Vectors of float64 as wide as the processor's, for kernels.

The compiler vectorises a plain loop by itself. These are for loops that it leaves alone: those
that fetch ahead, or add each row to another place. They take ``+``, ``-``, ``*``, `abs` and
`fma`, so double-double arithmetic works on them too. Addresses count bytes, and are not checked.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from streamreg.kernels.machine import call_llvm, intrinsic
from streamreg.kernels.target import LANES

_REALS = ir.VectorType(ir.DoubleType(), LANES)
_WORD = ir.IntType(32)

#: For annotations.
Vector = Any


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


@register_model(_VectorType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _REALS)


_VECTOR = _VectorType()
_PAIR, _SQUARE = types.UniTuple(_VECTOR, 2), types.UniTuple(_VECTOR, LANES)


def _shuffle(builder: Any, a: Any, b: Any, order: Any) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_WORD, len(order))(list(order)))


def _repeat(builder: Any, value: Any, count: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, 1)(None), value, _WORD(0))
    return _shuffle(builder, single, single, [0] * count)


def _define(function: Any, count: int, emit: Any) -> None:
    """Give a Python function of `count` vectors a meaning in kernels."""

    def typer(a: Any, b: Any = None) -> Any:
        return _VECTOR if [a, b][:count] == [_VECTOR] * count else None

    type_callable(function)(lambda context: typer)
    lower_builtin(function, *[_VectorType] * count)(lambda _, b, __, args: emit(b, *args))


_define(operator.add, 2, ir.IRBuilder.fadd)
_define(operator.iadd, 2, ir.IRBuilder.fadd)
_define(operator.sub, 2, ir.IRBuilder.fsub)
_define(operator.mul, 2, ir.IRBuilder.fmul)
_define(operator.neg, 1, ir.IRBuilder.fneg)
_define(abs, 1, lambda builder, a: call_llvm(builder, f"fabs.v{LANES}f64", _REALS, a))


@intrinsic
def filled(context: Any, value: Any) -> Any:
    """A number in every lane."""
    return _VECTOR(types.float64), lambda _, builder, __, args: _repeat(builder, args[0], LANES)


@intrinsic
def total(context: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        real, name = ir.DoubleType(), f"vector.reduce.fadd.v{LANES}f64"
        return call_llvm(builder, name, real, real(-0.0), args[0], fastmath=("reassoc",))

    return types.float64(_VECTOR), emit


@intrinsic
def read(context: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.inttoptr(args[0], _REALS.as_pointer()), align=8)

    return _VECTOR(types.int64), emit


@intrinsic
def write(context: Any, address: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[1], builder.inttoptr(args[0], _REALS.as_pointer()), align=8)
        return context.get_dummy_value()

    return types.void(types.int64, _VECTOR), emit


def _first(builder: Any, address: Any, count: Any, per_value: int) -> tuple[Any, ...]:
    """The place of LANES values, whether `count` covers them all, and a mask of those it does.

    The mask is used only where it is needed, as some processors are slow to apply one.
    """
    size = per_value * LANES
    lanes = ir.VectorType(_WORD, size)([at // per_value for at in range(size)])
    mask = builder.icmp_signed("<", lanes, _repeat(builder, builder.trunc(count, _WORD), size))
    place = builder.inttoptr(address, ir.VectorType(ir.DoubleType(), size).as_pointer())
    return place, builder.icmp_signed(">=", count, count.type(LANES)), mask


def _load_first(builder: Any, address: Any, count: Any, per_value: int) -> Any:
    place, is_whole, mask = _first(builder, address, count, per_value)
    kind = ir.VectorType(ir.DoubleType(), per_value * LANES)
    name = f"masked.load.v{kind.count}f64.p0"
    with builder.if_else(is_whole) as (whole, part):
        with whole:
            plain = builder.load(place, align=8), builder.block
        with part:
            masked = (
                call_llvm(builder, name, kind, place, _WORD(8), mask, kind(None)),
                builder.block,
            )
    loaded = builder.phi(kind)
    loaded.add_incoming(*plain)
    loaded.add_incoming(*masked)
    return loaded


def _store_first(builder: Any, address: Any, count: Any, values: Any) -> None:
    place, is_whole, mask = _first(builder, address, count, values.type.count // LANES)
    name = f"masked.store.v{values.type.count}f64.p0"
    with builder.if_else(is_whole) as (whole, part):
        with whole:
            builder.store(values, place, align=8)
        with part:
            call_llvm(builder, name, ir.VoidType(), values, place, _WORD(8), mask)


@intrinsic
def read_first(context: Any, address: Any, count: Any) -> Any:
    """Like `read`, touching at most `count` values."""
    signature = _VECTOR(types.int64, types.int64)
    return signature, lambda _, builder, __, args: _load_first(builder, args[0], args[1], 1)


@intrinsic
def write_first(context: Any, address: Any, count: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _store_first(builder, *args)
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, _VECTOR), emit


@intrinsic
def read_pairs(context: Any, address: Any, count: Any) -> Any:
    """The high and the low parts of up to LANES consecutive double-doubles."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        both = _load_first(builder, args[0], args[1], 2)
        parts = [_shuffle(builder, both, both, range(part, 2 * LANES, 2)) for part in (0, 1)]
        return context.make_tuple(builder, _PAIR, parts)

    return _PAIR(types.int64, types.int64), emit


@intrinsic
def write_pairs(context: Any, address: Any, count: Any, parts: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        high, low = (builder.extract_value(args[2], part) for part in (0, 1))
        both = _shuffle(builder, high, low, [at // 2 + at % 2 * LANES for at in range(2 * LANES)])
        _store_first(builder, args[0], args[1], both)
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, _PAIR), emit


@intrinsic
def zero_square(context: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_tuple(builder, _SQUARE, [_REALS(None)] * LANES)

    return _SQUARE(), emit


@intrinsic
def pushed(context: Any, square: Any, vector: Any) -> Any:
    """``(*square[1:], vector)``. In a loop this fills a square that stays in registers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = [builder.extract_value(args[0], at) for at in range(1, LANES)]
        return context.make_tuple(builder, _SQUARE, [*rows, args[1]])

    return _SQUARE(_SQUARE, _VECTOR), emit


@intrinsic
def transposed(context: Any, square: Any) -> Any:
    """A square's columns. Each round swaps blocks twice as large as the last did."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = [builder.extract_value(args[0], at) for at in range(LANES)]
        step = 1
        while step < LANES:
            for at in range(LANES):
                if not at & step:
                    a, b = rows[at], rows[at + step]
                    first = [k + (LANES - step if k & step else 0) for k in range(LANES)]
                    rows[at] = _shuffle(builder, a, b, first)
                    rows[at + step] = _shuffle(builder, a, b, [k + step for k in first])
            step *= 2
        return context.make_tuple(builder, _SQUARE, rows)

    return _SQUARE(_SQUARE), emit
