"""The passes of SPDB-ECEM over some whole rows of a `stack`, which is (planes, pixels).

Plane 0 is 1 where a pixel is valid and 0 elsewhere. Every plane is 0 at invalid pixels, which
include a border around the image, so sums and neighbourhoods need no special cases.
"""

import numpy as np

from prismd.formats.validity import HUGE
from prismd.messages import Array
from prismd.pipeline.compute import simd
from prismd.pipeline.compute.simd import LANES, Vector, if_less, inlined, load, splat, store
from prismd.pipeline.jit import kernel

Span = tuple[float, float]

VALID = 0
CHUNK = 512
"""So many pixels of every plane fit in the nearest cache."""


@inlined
def _sigmoid(value: Vector) -> Vector:
    """Within 5e-5, from Lambert's continued fraction for tanh."""
    x = simd.maximum(-9.94, simd.minimum(9.94, value))
    u = x * x
    above = 2162160 + u * (69300 + u * (378 + 0.25 * u))
    return 0.5 + x * above / (8648640 + u * (997920 + u * (12600 + 28 * u)))


@kernel
def copy_in(image: Array, plane: Array, valid: Array) -> None:
    """Copy an image's rows into a plane's wider ones, and clear `valid` where it is not finite."""
    for y in range(len(image)):
        for x in range(0, image.shape[1], LANES):
            value = simd.read(image, y, x)
            store(plane, y, x, value)
            store(valid, y, x, if_less(abs(value), HUGE, load(valid, y, x), 0))


@kernel
def clear_invalid(stack: Array, planes: int) -> None:
    for i in range(0, stack.shape[1], LANES):
        valid = load(stack, VALID, i)
        if simd.reduce_sum(valid) < LANES:
            for plane in range(1, planes):
                store(stack, plane, i, if_less(0, valid, load(stack, plane, i), 0))


@kernel
def products(stack: Array, pairs: Array) -> Array:
    """The inner product of each pair of planes, in float64."""
    sums = np.zeros(len(pairs))
    for first in range(0, stack.shape[1], CHUNK):
        for pair in range(len(pairs)):
            a, b = pairs[pair, 0], pairs[pair, 1]
            even = odd = splat(0)
            for i in range(first, min(first + CHUNK, stack.shape[1]), 2 * LANES):
                even = even + load(stack, a, i) * load(stack, b, i)
                odd = odd + load(stack, a, i + LANES) * load(stack, b, i + LANES)
            sums[pair] += simd.reduce_sum(even + odd)
    return sums


@kernel
def respond(stack: Array, inputs: Array, weights: Array, suppression: float, out: int) -> None:
    """σ(mean σ(wᵀz) − suppression × mean σ(vᵀz)), for `weights` (members, inputs, (w, v))."""
    share = np.float32(1 / len(weights))
    for i in range(0, stack.shape[1], 2 * LANES):
        left = right = splat(0)
        for member in range(len(weights)):
            t0 = t1 = b0 = b1 = splat(0)
            for k in range(len(inputs)):
                z0, z1 = load(stack, inputs[k], i), load(stack, inputs[k], i + LANES)
                w, v = weights[member, k, 0], weights[member, k, 1]
                t0, t1, b0, b1 = t0 + w * z0, t1 + w * z1, b0 + v * z0, b1 + v * z1
            left = left + _sigmoid(t0) - suppression * _sigmoid(b0)
            right = right + _sigmoid(t1) - suppression * _sigmoid(b1)
        store(stack, out, i, load(stack, VALID, i) * _sigmoid(share * left))
        store(stack, out, i + LANES, load(stack, VALID, i + LANES) * _sigmoid(share * right))


@inlined
def _around(stack: Array, plane: int, i: int, pitch: int) -> Vector:
    nine = splat(0)
    for at in (i - pitch, i, i + pitch):
        beside = load(stack, plane, at - 1) + load(stack, plane, at + 1)
        nine = nine + beside + load(stack, plane, at)
    return nine


@kernel
def smooth(stack: Array, pitch: int, plane: int, gain: float, penalty: float, out: int) -> None:
    """y + gain × G − penalty × |y − G|, where G is the mean of the valid 3 × 3 pixels.

    It also reads the rows just before and after `stack`, each of `pitch` pixels.
    """
    for i in range(0, stack.shape[1], LANES):
        value = load(stack, plane, i)
        mean = _around(stack, plane, i, pitch) / simd.maximum(1, _around(stack, VALID, i, pitch))
        store(stack, out, i, value + gain * mean - penalty * abs(value - mean))


@inlined
def _normalised(value: Vector, span: Span) -> Vector:
    return simd.maximum(0, simd.minimum(1, (value - span[0]) * (1 / (span[1] - span[0]))))


@kernel
def normalise(stack: Array, plane: int, span: Span, guide: int) -> None:
    """Bring `span` to 0–1 in place, and put the sigmoid of that in `guide`."""
    for i in range(0, stack.shape[1], LANES):
        valid, value = load(stack, VALID, i), _normalised(load(stack, plane, i), span)
        store(stack, plane, i, valid * value)
        store(stack, guide, i, valid * _sigmoid(value))


@kernel
def combine(stack: Array, inputs: Array, weights: Array, out: int) -> None:
    for i in range(0, stack.shape[1], LANES):
        value = splat(0)
        for k in range(len(inputs)):
            value = value + weights[k] * load(stack, inputs[k], i)
        store(stack, out, i, value)


@kernel
def fuse(stack: Array, planes: tuple[int, ...], spans: tuple[Span, ...], gated: bool) -> None:
    """The reliability gate on the planes (Ys, Yp, DoLP), into Ys. It is ½ where it would be 0/0."""
    for i in range(0, stack.shape[1], LANES):
        spectral = load(stack, planes[0], i)
        polar = _normalised(load(stack, planes[1], i), spans[1])
        trust = polar * _normalised(load(stack, planes[2], i), spans[2])
        gate = (trust + 1e-6) / (trust + _normalised(spectral, spans[0]) + 2e-6)
        share = gate if gated else splat(0.5)
        store(stack, planes[0], i, spectral + share * (polar - spectral))
