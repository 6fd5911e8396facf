"""Fill and clipping that values show, though no header or camera states them."""

from collections.abc import Callable

import numpy as np

from prismd.messages import Array

USUAL_FILL = -9999.0
BLOCK_VALUES, MAX_BLOCKS = 4_096, 32
NEAR, LEVELS, PILE = 0.97, 4, 16
"""A pile at the peak is compared with this many levels near it, and has this many values."""
SAMPLED_LINES = 8
PART_VALUES, SCANNED_VALUES = 1 << 21, 1 << 29
Read = Callable[[slice], Array]


def find_fill(read: Read, lines: int) -> float | None:
    """A negative value that fills every band of a pixel, in lines from the first to the last."""
    for y in {turn * (lines - 1) // (SAMPLED_LINES - 1) for turn in range(SAMPLED_LINES)}:
        line = read(slice(y, y + 1))[0]
        negative = line[line[:, 0] < 0]
        if line.shape[1] > 3 and len(flat := negative[(negative == negative[:, :1]).all(1)]):
            return float(flat.min())
    return None


def find_ceiling(read: Read, shape: tuple[int, ...]) -> float | None:
    """A cube's `clipping_level`. Of a very large one, evenly spread parts are looked at."""
    lines, line_values = shape[0], shape[1] * shape[2]
    rows, stride = -(-PART_VALUES // line_values), -(-lines * line_values // SCANNED_VALUES)
    parts = [slice(y, y + rows) for y in range(0, lines, rows * stride)]
    return clipping_level(*map(read, sorted(parts, key=lambda part: read(part).max())[-LEVELS:]))


def clipping_level(*images: Array, least: int = 1) -> float | None:
    """The greatest of these whole counts, if at least so many values pile up there.

    Light thins out towards its peak, and clipping gathers there. At a converter's top any excess
    counts. Elsewhere, the pile must be clear, and not just a flat patch of a drawn picture.
    """
    flats = [each.ravel("K") for each in images if each.size]
    top = _brightest(flats) if flats else np.zeros(1)
    levels, counts = np.unique(top, return_counts=True)
    if (peak := int(levels[-1])) <= 0 or (pile := counts[-1]) < least:
        return None
    if f"{peak:b}".startswith("1" * 8):
        piled = pile > max(counts[:-1][levels[:-1] >= peak - LEVELS].sum(), len(levels) > 1)
    elif (piled := pile >= max(PILE, 2 * counts[-1 - LEVELS : -1].sum())) and len(levels) <= LEVELS:
        sample = np.concatenate([flat[:: len(flat) // BLOCK_VALUES | 1] for flat in flats])
        piled = (sample == peak).mean() > 1 / PILE and len(np.unique(sample)) > PILE
    return float(peak) if piled else None


def _brightest(flats: list[Array]) -> Array:
    """The values near the peak, from an even sample of the blocks that hold the highest levels."""
    starts = [range(0, len(flat), BLOCK_VALUES) for flat in flats]
    peaks = np.concatenate([*map(np.maximum.reduceat, flats, starts)])
    near = min(NEAR * peaks.max(), peaks.max())
    chosen = np.flatnonzero(peaks >= max(np.unique(peaks)[-1 - LEVELS :][0], near))
    places = [(flat, start) for flat, each in zip(flats, starts, strict=True) for start in each]
    sampled = (places[i] for i in chosen[:: len(chosen) // MAX_BLOCKS | 1])
    values = np.concatenate([flat[start : start + BLOCK_VALUES] for flat, start in sampled])
    return np.asarray(values[values >= near])
