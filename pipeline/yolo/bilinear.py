"""Bilinear interpolation of one row, with vector permutes in place of a load for each pixel."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, registry
from numba.extending import intrinsic

from prismd.pipeline.compute.simd import LANES

GREY = 114 / 255
"""The padding that YOLO models are trained with."""
VECTOR_BYTES = 4 * LANES

_FEATURES = registry.cpu_target.target_context.codegen().magic_tuple()[2]
_WORD, _BYTE = ir.IntType(32), ir.IntType(8)
_WORDS, _FLOATS = ir.VectorType(_WORD, LANES), ir.VectorType(ir.FloatType(), LANES)


@intrinsic  # type: ignore[untyped-decorator]
def interpolate(
    _: Any, like: Any, exact: Any, rows: Any, taps: Any, weights: Any, out: Any, ahead: Any
) -> Any:
    """Write a row of values from 0 to 1, and grey for NaN. Returns how many were NaN.

    like: any array of the source's type, which is uint8, uint16 or float32.
    exact: round bytes as `cv2.resize` does.
    rows: the addresses of the upper and the lower row. Up to VECTOR_BYTES past their ends are read.
    taps: for each pixel, the rising byte offsets of its left and right neighbour, and the right
        one's weight. The arrays are filled up to whole vectors.
    weights: that of the lower row, and the gain and offset that the result is given.
    out: the address of the result, and its length.
    ahead: how many bytes on the source and the result of a later call lie, to fetch them now.
    """

    def emit(context: Any, b: Any, signature: Any, values: Any) -> Any:
        addresses, each_tap, each_weight, (target, length), (source_on, target_on) = (
            cgutils.unpack_tuple(b, value) for value in values[2:]
        )
        arrays = [context.make_array(k)(context, b, v) for k, v in zip(taps, each_tap, strict=True)]
        down, gain, offset = (_splat(b, weight) for weight in each_weight)
        blind, long = cgutils.alloca_once_value(b, length.type(0)), length.type
        with cgutils.for_range_slice(b, long(0), length, long(LANES)) as (j, _):
            left, right, across = (b.gep(array.data, [j]) for array in arrays)
            first, last = (
                b.zext(b.load(at), long) for at in (left, b.gep(right, [long(LANES - 1)]))
            )
            sides = [_load(b, side, _WORDS) for side in (left, right)]
            corners = _corners(b, like.dtype, addresses, sides, first, last, source_on)
            across = _load(b, across, _FLOATS)
            if like.dtype == types.float32:
                value = _mixed(b, [b.bitcast(each, _FLOATS) for each in corners], across, down)
            else:
                value = _mixed(b, [b.sitofp(each, _FLOATS) for each in corners], across, down)
            if like.dtype == types.uint8:
                value = b.select(values[1], _mixed_as_opencv(b, corners, across, down), value)
            value = b.fadd(b.fmul(value, gain), offset)
            wanted = b.icmp_signed("<", _WORDS([*range(LANES)]), _splat(b, b.sub(length, j)))
            nan = b.and_(b.fcmp_unordered("uno", value, value), wanted)
            found = b.ctpop(b.zext(b.bitcast(nan, ir.IntType(LANES)), long))
            b.store(b.add(b.load(blind), found), blind)
            for sign, edge in (">", _FLOATS(0.0)), ("<", _FLOATS(1.0)):
                value = b.select(b.fcmp_ordered(sign, value, edge), value, edge)
            place = b.add(target, b.mul(j, long(4)))
            _prefetch(b, b.add(place, target_on))
            stored = b.select(nan, _FLOATS(GREY), value), b.inttoptr(place, _FLOATS.as_pointer())
            _call(b, f"masked.store.v{LANES}f32.p0", ir.VoidType(), *stored, _WORD(4), wanted)
        return b.load(blind)

    return types.intp(like, exact, rows, taps, weights, out, ahead), emit


def _corners(
    b: Any, dtype: Any, rows: list[Any], sides: list[Any], first: Any, last: Any, ahead: Any
) -> list[Any]:
    """The values of each row at each side's offsets, which lie from `first` to `last`.

    Each vector of that stretch is permuted, and the lanes whose offset lies in it are kept.
    """
    words = [cgutils.alloca_once_value(b, _WORDS(None)) for _ in range(4)]
    sides = [b.sub(side, _splat(b, first)) for side in sides]
    stop, step = b.add(last, last.type(1)), last.type(VECTOR_BYTES)
    with cgutils.for_range_slice(b, first, stop, step) as (at, _):
        for row, kept in zip(rows, (words[:2], words[2:]), strict=True):
            _prefetch(b, b.add(b.add(row, at), ahead))
            loaded = b.load(b.inttoptr(b.add(row, at), _WORDS.as_pointer()), align=1)
            for side, word in zip(sides, kept, strict=True):
                moved = _permuted(b, loaded, b.lshr(side, _WORDS(2)))
                here = b.icmp_signed(">=", side, _splat(b, b.sub(at, first)))
                b.store(b.select(here, moved, b.load(word)), word)
    if dtype.bitwidth == 32:
        return [b.load(word) for word in words]
    shifts = [b.shl(b.and_(side, _WORDS(3)), _WORDS(3)) for side in sides]
    return [
        b.and_(b.lshr(b.load(word), shift), _WORDS(2**dtype.bitwidth - 1))
        for word, shift in zip(words, shifts * 2, strict=True)
    ]


def _permuted(b: Any, vector: Any, lanes: Any) -> Any:
    """vector[lanes % LANES]"""
    if LANES == 16 or "+avx2" in _FEATURES:
        name = "x86.avx512.permvar.si.512" if LANES == 16 else "x86.avx2.permd"
        return _call(b, name, _WORDS, vector, lanes)
    lanes, moved = b.and_(lanes, _WORDS(LANES - 1)), _WORDS(None)
    for lane in map(_WORD, range(LANES)):
        value = b.extract_element(vector, b.extract_element(lanes, lane))
        moved = b.insert_element(moved, value, lane)
    return moved


def _mixed(b: Any, corners: list[Any], across: Any, down: Any) -> Any:
    def between(p: Any, q: Any, weight: Any) -> Any:
        return _call(b, f"fmuladd.v{LANES}f32", _FLOATS, b.fsub(q, p), weight, p)

    upper, lower = (between(p, q, across) for p, q in (corners[:2], corners[2:]))
    return between(upper, lower, down)


def _mixed_as_opencv(b: Any, corners: list[Any], across: Any, down: Any) -> Any:
    """In weights of 11 bits. Models were checked on these values, and one count can tip int8."""
    scaled = (b.fmul(weight, _FLOATS(2048.0)) for weight in (across, down))
    across, down = (b.fptosi(_call(b, f"rint.v{LANES}f32", _FLOATS, w), _WORDS) for w in scaled)
    quarters = _WORDS(2)
    for (p, q), weight in (corners[:2], b.sub(_WORDS(2048), down)), (corners[2:], down):
        row = b.lshr(b.add(b.shl(p, _WORDS(11)), b.mul(b.sub(q, p), across)), _WORDS(4))
        quarters = b.add(quarters, b.lshr(b.mul(row, weight), _WORDS(16)))
    return b.sitofp(b.lshr(quarters, _WORDS(2)), _FLOATS)


def _splat(b: Any, value: Any) -> Any:
    whole = isinstance(value.type, ir.IntType)
    one = b.trunc(value, _WORD) if whole else value
    vector = b.insert_element((_WORDS if whole else _FLOATS)(None), one, _WORD(0))
    return b.shuffle_vector(vector, vector, _WORDS(None))


def _load(b: Any, pointer: Any, kind: Any) -> Any:
    return b.load(b.bitcast(pointer, kind.as_pointer()), align=4)


def _prefetch(b: Any, address: Any) -> None:
    pointer = b.inttoptr(address, _BYTE.as_pointer())
    _call(b, "prefetch.p0", ir.VoidType(), pointer, _WORD(0), _WORD(3), _WORD(1))


def _call(b: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return b.call(cgutils.get_or_insert_function(b.module, kind, f"llvm.{name}"), values)
