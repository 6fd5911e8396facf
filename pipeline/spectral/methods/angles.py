"""SAM on a whole cube, straight from its stored values.

An angle needs so little arithmetic that making blocks would take most of the time. So only the
pixels that may be hits, or may be invalid, take the usual way.
"""

from collections.abc import Iterator

import numpy as np

from prismd.formats.cube import Lines
from prismd.messages import Array
from prismd.pipeline.compute.simd import (
    LANES,
    Vector,
    fma,
    if_less,
    inlined,
    load,
    prefetch,
    read,
    reduce_sum,
    splat,
    store,
)
from prismd.pipeline.compute.workers import in_parallel
from prismd.pipeline.jit import kernel
from prismd.pipeline.spectral.bands import HUGE, limits
from prismd.pipeline.spectral.methods.classical import ClassicalFilters
from prismd.pipeline.spectral.pixels import DIRECT, Basis, PixelBlock
from prismd.pipeline.spectral.scored import Scored
from prismd.progress import progress

STRETCH_VALUES = 2_000_000
MOST_COSINE = 0.9999
"""In float32, a greater one does not resolve its angle."""


def scan_angles(
    data: Lines, basis: Basis, targets: Array, usual: ClassicalFilters
) -> Iterator[Scored]:
    (lines, samples, bands), (sieve, least) = data.shape, usual.sieve
    step = max(STRETCH_VALUES // (samples * (bands + 5 * len(targets))), 1)
    limit = np.array(limits(basis.sensor), np.float32)
    filters = np.zeros((2 * len(targets) + 1, bands), np.float32)
    filters[:-1:2, basis.bands] = targets / np.linalg.norm(targets, axis=1, keepdims=True)
    filters[1::2, basis.bands], filters[-1, basis.bands] = sieve, 1

    def work(first: int) -> Scored:
        stored = data[first : first + step]
        along = stored.strides[2] < stored.strides[1]
        dtype = stored.dtype if stored.dtype in DIRECT else np.float32
        flat = np.ascontiguousarray(stored if along else stored.mT, dtype).view()
        flat.flags.writeable = False
        out = np.zeros((len(stored), len(filters), samples + LANES), np.float32)
        _sums(flat, along, basis.bands, limit, filters, out)
        sums = out[..., :samples].transpose(1, 0, 2).reshape(len(filters), -1)
        with np.errstate(all="ignore"):
            cosines = sums[:-1:2] / np.sqrt(sums[-1])
            scores = -np.arccos(cosines)
        plain = ((abs(cosines) < MOST_COSINE) & (sums[1::2] < least[:, None])).all(0)
        plain &= sums[-1] < HUGE**2 / 2
        if not len(doubtful := np.flatnonzero(~plain)):
            return Scored(scores)
        found = usual.score(PixelBlock.of(basis, stored[np.divmod(doubtful, samples)]))
        scores[:, doubtful] = found.scores
        return Scored(scores, doubtful[found.hits], found.hit_planes, found.sigmas)

    with progress("scoring", lines) as bar:
        for scored in in_parallel(work, range(0, lines, step)):
            bar.update(scored.scores.shape[1] // samples)
            yield scored


@kernel
def _sums(
    stored: Array, along: bool, used: Array, limits: Array, filters: Array, out: Array
) -> None:
    """out = filters · x, and then x · x, which is huge where x may be invalid.

    The last filter is 1 for the bands `used`. `stored` is (lines, samples, bands) if the bands lie
    `along` memory, and else the reverse.
    """
    width, count, ceiling, ignore = stored.shape[2], len(filters) - 1, limits[0], limits[1]
    for y in range(len(stored)):
        line, sums = stored[y], out[y]
        for f in range(0, count, 2):
            for s in range(len(line) if along else 0):
                a = b = energy = splat(0)
                for k in range(0, width, LANES):
                    prefetch(line, s + 4, k)
                    x = read(line, s, k)
                    x = if_less(0, read(filters, count, k), _checked(x, ceiling, ignore), 0)
                    a, b = fma(read(filters, f, k), x, a), fma(read(filters, f + 1, k), x, b)
                    energy = fma(x, x, energy)
                sums[f, s], sums[f + 1, s], sums[count, s] = (
                    reduce_sum(a),
                    reduce_sum(b),
                    reduce_sum(energy),
                )
            for top in range(0, 0 if along else len(used), 8):
                for s in range(0, width, LANES):
                    a, b, energy = load(sums, f, s), load(sums, f + 1, s), load(sums, count, s)
                    for k in used[top : top + 8]:
                        prefetch(line, k + 8, s)
                        x = _checked(read(line, k, s), ceiling, ignore)
                        a, b = fma(filters[f, k], x, a), fma(filters[f + 1, k], x, b)
                        energy = fma(x * np.float32(f == 0), x, energy)
                    store(sums, f, s, a)
                    store(sums, f + 1, s, b)
                    store(sums, count, s, energy)


@inlined
def _checked(x: Vector, ceiling: float, ignore: float) -> Vector:
    return if_less(x, ceiling, if_less(0, abs(x - ignore), x, HUGE), HUGE)
