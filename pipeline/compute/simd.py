"""The processor's float32 vector registers, as values in numba kernels.

LLVM neither keeps a tile of sums in registers nor vectorises a loop over many rows, so such kernels
use these. Vectors take `+ - * /` and `abs`, and a number serves wherever a vector is expected. Most
operations are one instruction on AVX-512 and AVX2, and a pair on SSE and NEON.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_cast,
    models,
    register_jitable,
    register_model,
)

from prismd.pipeline.jit import FAST_MATH, Function

_STATED = numba.config.CPU_FEATURES
LANES = 16 if "+avx512f" in (codegen.get_host_cpu_features() if _STATED is None else _STATED) else 8
REGISTER = ir.VectorType(ir.FloatType(), LANES)

Vector = Any
Operation = Callable[..., Any]
operation: Callable[[Operation], Operation] = intrinsic

_INDEX = ir.IntType(32)
_FLAGS = sorted(FAST_MATH - {"arcp", "afn"})


class _Vector(types.Type):  # type: ignore[misc]
    """numba's name for the register."""


vector_type = _Vector(f"float32x{LANES}")
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, REGISTER))


def inlined(function: Function) -> Function:
    """A part of a kernel, which takes or returns vectors and leaves no call behind."""
    options = {"forceinline": True, "_nrt": False, "error_model": "numpy"}
    return cast(Function, register_jitable(**options)(function))


def _shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_INDEX, len(lanes))(lanes))


def _spread(builder: Any, value: Any) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, _INDEX(0))
    return _shuffle(builder, one, one, [0] * LANES)


def _call(builder: Any, name: str, returns: Any, *values: Any) -> Any:
    kind = ir.FunctionType(returns, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _widen(context: Any, builder: Any, kind: Any, _: Any, number: Any) -> Any:
    return _spread(builder, context.cast(builder, number, kind, types.float32))


lower_cast(types.Number, _Vector)(_widen)


def _register(name: Operation, typed: Operation, emit: Operation, *kinds: Any) -> Operation:
    members = {"key": name, "generic": lambda _, given, __: typed(*given)}
    infer_global(name, types.Function(type("Template", (AbstractTemplate,), members)))
    lower_builtin(name, *kinds)(emit)
    return name


def _on_vectors(emit: Operation, name: Operation | None = None, gives: Any = None) -> Operation:
    """Define an operation by `emit(builder, *vectors)`, or extend one of Python's own."""
    count = emit.__code__.co_argcount - 1
    signature = (gives or vector_type)(*[vector_type] * count)
    return _register(
        name or emit,
        lambda *given: signature if vector_type in given or not name else None,
        lambda _, builder, __, values: emit(builder, *values),
        *[_Vector] * count,
    )


def _on_rows(gives: Any, vectors: int = 0) -> Callable[[Operation], Operation]:
    """Define `name(array, row, column, *vectors)` by `emit(builder, item, left, *vectors)`.

    `item` points to array[row, column], and `left` counts the items from there to the row's end.
    """

    def define(emit: Operation) -> Operation:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            kind, (array, row, column, *rest) = signature.args[0], values
            array = context.make_array(kind)(context, builder, array)
            item = cgutils.get_item_pointer(context, builder, kind, array, [row, column])
            left = builder.sub(builder.extract_value(array.shape, 1), column)
            return emit(builder, item, builder.trunc(left, _INDEX), *rest)

        def typed(array: Any, *_: Any) -> Any:
            return gives(array, types.intp, types.intp, *[vector_type] * vectors)

        return _register(emit, typed, lower, types.VarArg(types.Any))

    return define


_on_vectors(lambda builder, a, b: builder.fadd(a, b, flags=_FLAGS), operator.add)
_on_vectors(lambda builder, a, b: builder.fsub(a, b, flags=_FLAGS), operator.sub)
_on_vectors(lambda builder, a, b: builder.fmul(a, b, flags=_FLAGS), operator.mul)
_on_vectors(lambda builder, a, b: builder.fdiv(a, b), operator.truediv)
_on_vectors(lambda builder, a: _call(builder, f"llvm.fabs.v{LANES}f32", REGISTER, a), abs)


@_on_vectors
def splat(builder: Any, value: Any) -> Any:
    """The number in every lane."""
    return value


@_on_vectors
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a × b + c."""
    return _call(builder, f"llvm.fmuladd.v{LANES}f32", REGISTER, a, b, c)


@_on_vectors
def sqrt(builder: Any, value: Any) -> Any:
    return _call(builder, f"llvm.sqrt.v{LANES}f32", REGISTER, value)


@_on_vectors
def if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` where a < b; `otherwise` elsewhere, and where either is NaN."""
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


@_on_vectors
def maximum(builder: Any, bound: Any, value: Any) -> Any:
    """The larger of the two; a NaN `value` stays NaN."""
    return if_less(builder, value, bound, bound, value)


@_on_vectors
def minimum(builder: Any, bound: Any, value: Any) -> Any:
    """The smaller of the two; a NaN `value` stays NaN."""
    return if_less(builder, bound, value, bound, value)


@_on_vectors
def evens(builder: Any, a: Any, b: Any) -> Any:
    """Lanes 0, 2, 4… of the two vectors, one after the other."""
    return _shuffle(builder, a, b, [*range(0, 2 * LANES, 2)])


@_on_vectors
def odds(builder: Any, a: Any, b: Any) -> Any:
    """Lanes 1, 3, 5…"""
    return _shuffle(builder, a, b, [*range(1, 2 * LANES, 2)])


@partial(_on_vectors, gives=types.float32)
def reduce_sum(builder: Any, vector: Any) -> Any:
    """The sum of the lanes."""
    name, zero = f"llvm.vector.reduce.fadd.v{LANES}f32", ir.FloatType()(0)
    result = _call(builder, name, zero.type, zero, vector)
    result.fastmath.add("reassoc")
    return result


def _lanes_at(builder: Any, item: Any, count: int = LANES) -> Any:
    return builder.bitcast(item, ir.VectorType(item.type.pointee, count).as_pointer())


def _first(builder: Any, count: Any) -> Any:
    """The mask of so many lanes."""
    lanes = ir.VectorType(_INDEX, LANES)([*range(LANES)])
    return builder.icmp_signed("<", lanes, _spread(builder, count))


@_on_rows(vector_type)
def load(builder: Any, item: Any, _: Any) -> Any:
    """array[row, column : column + LANES], of floats, uint16 or uint8 with contiguous rows."""
    return _floats(builder, builder.load(_lanes_at(builder, item), align=1))


def _floats(builder: Any, lanes: Any) -> Any:
    convert = builder.uitofp if isinstance(lanes.type.element, ir.IntType) else builder.fptrunc
    return convert(lanes, REGISTER)


@_on_rows(types.void, 1)
def store(builder: Any, item: Any, _: Any, vector: Any) -> None:
    """array[row, column : column + LANES] = vector."""
    builder.store(vector, _lanes_at(builder, item), align=4)


@_on_rows(vector_type)
def read(builder: Any, item: Any, left: Any) -> Any:
    """Like `load`, but with zeros past the end of the row."""
    place = _lanes_at(builder, item)
    lanes = place.type.pointee
    result = cgutils.alloca_once(builder, lanes)
    with builder.if_else(builder.icmp_signed(">=", left, _INDEX(LANES)), True) as (whole, part):
        with whole:
            builder.store(builder.load(place, align=1), result)
        with part:
            name = f"llvm.masked.load.v{LANES}{lanes.element.intrinsic_name}.p0"
            given = place, _INDEX(1), _first(builder, left), lanes(None)
            builder.store(_call(builder, name, lanes, *given), result)
    return _floats(builder, builder.load(result))


@_on_rows(types.void, 1)
def write(builder: Any, item: Any, left: Any, vector: Any) -> None:
    """Like `store`, but never past the end of the row, and past the cache where it is aligned.

    That spares memory the reading of lines that are about to be overwritten. Taking the GIL back
    makes such stores visible to other threads.
    """
    place = _lanes_at(builder, item)
    offset = builder.and_(builder.ptrtoint(place, _INDEX), _INDEX(4 * LANES - 1))
    with builder.if_else(builder.icmp_signed(">=", left, _INDEX(LANES)), True) as (whole, part):
        with whole, builder.if_else(builder.icmp_unsigned("==", offset, _INDEX(0))) as ways:
            with ways[0]:
                direct = builder.store(vector, place, align=4 * LANES)
                direct.set_metadata("nontemporal", builder.module.add_metadata([_INDEX(1)]))
            with ways[1]:  # in halves, or LLVM would merge the two ways into this one
                for start in 0, LANES // 2:
                    half = _shuffle(builder, vector, vector, [*range(start, start + LANES // 2)])
                    first = builder.gep(item, [_INDEX(start)])
                    builder.store(half, _lanes_at(builder, first, LANES // 2), align=4)
        with part:
            name = f"llvm.masked.store.v{LANES}f32.p0"
            _call(builder, name, ir.VoidType(), vector, place, _INDEX(1), _first(builder, left))


@_on_rows(types.void)
def prefetch(builder: Any, item: Any, _: Any) -> None:
    """Start bringing array[row, column] into the cache. It may lie outside the array."""
    place = builder.bitcast(item, cgutils.voidptr_t)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), place, _INDEX(0), _INDEX(2), _INDEX(1))


@_on_rows(types.void, 4)
def add_sums(builder: Any, item: Any, _: Any, a: Any, b: Any, c: Any, d: Any) -> None:
    """Add the sum of each vector's lanes to array[row, column : column + 4], which is float64."""

    def fold(p: Any, q: Any, lanes: int) -> Any:
        """Sums of neighbouring lanes: p's, then q's."""
        even, odd = (_shuffle(builder, p, q, [*range(k, 2 * lanes, 2)]) for k in (0, 1))
        return builder.fadd(even, odd)

    sums = fold(fold(a, b, LANES), fold(c, d, LANES), LANES)
    while (lanes := sums.type.count) > 4:
        sums = fold(sums, sums, lanes // 2)
    place = _lanes_at(builder, item, 4)
    before = builder.load(place, align=8)
    builder.store(builder.fadd(before, builder.fpext(sums, before.type)), place, align=8)


@operation
def on_stack(_: Any, rows: Any, columns: Any) -> Any:
    """A zeroed, aligned float32 array of a constant shape, which lasts until the kernel returns.

    LLVM knows its strides, and that nothing else overlaps it.
    """
    if not all(isinstance(size, types.IntegerLiteral) for size in (rows, columns)):
        return None
    kind, shape = types.Array(types.float32, 2, "C"), (rows.literal_value, columns.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        memory = cgutils.alloca_once(builder, ir.FloatType(), shape[0] * shape[1])
        memory.align = 64
        cgutils.memset(builder, memory, cgutils.intp_t(4 * shape[0] * shape[1]), 0)
        return _array(context, builder, kind, memory, [*map(cgutils.intp_t, shape)])

    return kind(rows, columns), emit


@operation
def slide(_: Any, a: Any, b: Any, lanes: Any) -> Any:
    """The vector that starts a constant number of lanes into `a` and runs on into `b`."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    start = lanes.literal_value % LANES

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _shuffle(builder, values[0], values[1], [*range(start, start + LANES)])

    return vector_type(vector_type, vector_type, lanes), emit


@operation
def array_at(_: Any, address: Any, shape: Any, dtype: Any) -> Any:
    """The contiguous (rows, columns) array at an address, whose memory the caller keeps alive."""
    kind = types.Array(dtype.dtype, 2, "C")

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        memory = builder.inttoptr(values[0], context.get_data_type(kind.dtype).as_pointer())
        return _array(context, builder, kind, memory, cgutils.unpack_tuple(builder, values[1]))

    return kind(address, shape, dtype), emit


def _array(context: Any, builder: Any, kind: Any, memory: Any, shape: list[Any]) -> Any:
    array = context.make_array(kind)(context, builder)
    item = cgutils.intp_t(kind.dtype.bitwidth // 8)
    strides = [builder.mul(shape[1], item), item]
    context.populate_array(
        array, data=memory, shape=shape, strides=strides, itemsize=item, meminfo=None
    )
    return array._getvalue()
