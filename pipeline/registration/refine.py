"""Refining a shift, rotation and scale to a small part of a pixel, on tiles with strong edges.

Each tile has a gain and an offset of its own, so contrast may differ or invert from place to place.
Tiles are held as flat arrays, on which the filters are single long loops.

Points are complex numbers, x + iy. Content at p moves by shift + turn × (p − the image's centre),
so 1 + turn is scale × exp(i × rotation).
"""

import numpy as np

from prismd.messages import Array
from prismd.pipeline.jit import kernel

TILE = 32
TAPS = 6
INNER = TILE - TAPS + 1
FILTERED = INNER * TILE - TAPS + 1
BLUR_PX = 0.8
MISFIT_FLOOR = 0.01
"""The share of a tile's variance that counts as misfit anyway, so that no one tile decides."""
MIDDLE = (2 + INNER // 2) * (1 + 1j)
"""The pixel of a tile that ends up in the middle once it is filtered."""
SPARE_PX = 3
"""How far a tile may yet move without leaving the image."""
MATCH = 0.3
"""The squared correlation from which a tile counts as a whole match."""
LEAST_SCATTER = 0.1
"""Added to the tiles' own, since a few may agree by chance."""


@kernel
def strong_edges(reference: Array, dx: int, dy: int, margin: int, down: int, across: int) -> Array:
    """(x, y) of the strongest edge in each cell of a grid, where the shift leaves it in view.

    The choice hardly depends on the other image, so a sequence's shifts share their small errors.
    """
    rows, columns = reference.shape
    left, right = max(-dx, margin) + 1, columns - max(dx, margin) - 1
    top, bottom = max(-dy, margin) + 1, rows - max(dy, margin) - 1
    places, count = np.empty((down * across, 2)), 0
    for cell in range(down * across):
        row, column = divmod(cell, across)
        best = np.float32(0)
        for y in range(max(rows * row // down, top), min(rows * (row + 1) // down, bottom)):
            first, last = columns * column // across, columns * (column + 1) // across
            for x in range(max(first, left), min(last, right)):
                gx = reference[y, x + 1] - reference[y, x - 1]
                gy = reference[y + 1, x] - reference[y - 1, x]
                if gx * gx + gy * gy > best:
                    best, places[count, 0], places[count, 1] = gx * gx + gy * gy, x + 0.5, y + 0.5
        count += 1 if best > 0 else 0
    return places[:count]


@kernel
def refine(
    reference: Array,
    moving: Array,
    places: Array,
    shift: complex,
    turn: complex,
    turning: bool,
    tolerance: float,
) -> tuple[complex, complex, float, float]:
    """Gauss-Newton steps on moving(p + its motion) = gain × reference(p) + offset.

    Tiles lie around `places`, and each is weighted by the inverse of its misfit. The turn changes
    only if `turning`. Returns the shift, the turn, and the last two results of `_solve`.
    """
    rows, columns = reference.shape
    centre, count = complex(columns - 1, rows - 1) / 2, 0
    corners = np.empty(len(places), np.complex128)
    bases, moments = np.empty((len(places), 3, FILTERED), np.float32), np.empty((len(places), 3))
    tile, scratch = np.empty(TILE * TILE, np.float32), np.empty(TILE * TILE, np.float32)
    seen, inside = np.empty(FILTERED, np.float32), np.empty(FILTERED, np.float32)
    for i in range(FILTERED):
        inside[i] = i % TILE < INNER
    smooth, slope = _taps(0.0)
    spare = SPARE_PX + TILE * abs(turn)
    for x, y in places:
        moved = shift + turn * (complex(x, y) - centre)
        left, top = _inside(x, moved.real, columns, spare), _inside(y, moved.imag, rows, spare)
        if min(left, top) >= 0:
            _cut(reference, complex(left, top), 0j, tile)
            _filter(tile, smooth, smooth, scratch, bases[count, 0])
            _filter(tile, slope, smooth, scratch, bases[count, 1])
            _filter(tile, smooth, slope, scratch, bases[count, 2])
            _orthogonalise(bases[count], inside, moments[count])
            corners[count], count = complex(left, top), count + 1

    arms, fits = corners[:count] + MIDDLE - centre, np.zeros((count, 6))
    start = shift
    for _ in range(12):
        fits[:] = 0
        across, down = _taps(shift.real % 1)[0], _taps(shift.imag % 1)[0]
        for t in range(count):
            moved = shift + turn * arms[t]
            whole = complex(np.floor(moved.real), np.floor(moved.imag))
            if not _cut(moving, corners[t] + whole, turn, tile):
                continue
            if turn:
                part = (moved - whole) / (1 + turn)
                across, down = _taps(part.real)[0], _taps(part.imag)[0]
            _filter(tile, across, down, scratch, seen)
            variance, gain, along_x, along_y = _compare(seen, bases[t], inside)
            if variance > 0 and abs(gain * variance) < np.inf:  # no pixel of the two is missing
                weight = gain / (max(variance - gain * gain, 0) + MISFIT_FLOOR * variance)
                for k in range(3):
                    fits[t, k] = weight * gain * moments[t, k]
                fits[t, 3], fits[t, 4] = -weight * along_x, -weight * along_y
                fits[t, 5] = min(gain * gain / variance / MATCH, 1.0) ** 2
        step, turn_step, evidence, in_line = _solve(fits, arms, turn, turning)
        length = abs(step) + abs(turn_step * centre) / 2
        shift, turn = shift + step / max(length, 1.0), turn + turn_step / max(length, 1.0)
        if length < tolerance or abs(shift - start) > SPARE_PX:
            break
    return shift, turn, evidence, in_line


@kernel
def _inside(place: float, moved: float, size: int, spare: float) -> int:
    """Where a tile near `place` starts, so that it lies in both images; negative if none can."""
    first, last = max(int(spare - np.floor(moved)), 0), size - TILE - max(int(spare + moved), 0)
    return min(max(int(place) - TILE // 2, first), last) if first <= last else -1


@kernel
def _solve(
    fits: Array, arms: Array, turn: complex, turning: bool
) -> tuple[complex, complex, float, float]:
    """Each of `fits` is a tile's normal equations (xx, xy, yy; x, y) and how well it matches.

    Returns the steps of the shift and the turn; the evidence of a turn, which is its size times its
    F statistic; and the share of the matching tiles that would move by under a pixel on their own.
    """
    system, scatter, matches, in_line = np.zeros((4, 5)), 0.0, 1e-9, 1e-9
    for t in range(len(fits)):
        (xx, xy, yy, pull_x, pull_y, match), x, y = fits[t], arms[t].real, arms[t].imag
        across, down = (1.0, 0.0, x, -y), (0.0, 1.0, y, x)
        for i in range(4):
            u, v = across[i], down[i]
            system[i, 4] += u * pull_x + v * pull_y
            for j in range(4):
                system[i, j] += (u * xx + v * xy) * across[j] + (u * xy + v * yy) * down[j]
        stiffness = np.sqrt(xx * xx + 2 * xy * xy + yy * yy) + 1e-30  # across the tile's edges
        left = (pull_x * pull_x + pull_y * pull_y) / stiffness**2
        scatter += stiffness * left
        matches, in_line = matches + match, in_line + match / (1 + left * left)
    for i in range(4):  # Gauss-Jordan elimination, damped where the tiles leave something open
        if i == 2:
            step = complex(system[0, 4], system[1, 4])
            xx, xy, yy = system[2, 2], system[2, 3], system[3, 3]
        pivot = system[i, i] + 1e-6 * system[i | 1, i | 1] + 1e-9
        scatter -= system[i, 4] ** 2 / pivot
        row = system[i] / pivot
        system -= system[:, i : i + 1] * row
        system[i] = row
    whole = turn + complex(system[2, 4], system[3, 4])
    explained = xx * whole.real**2 + 2 * xy * whole.real * whole.imag + yy * whole.imag**2
    statistic = explained / 2 * max(matches - 2, 0.0) / (max(scatter, 0.0) + LEAST_SCATTER)
    if turning:
        step = complex(system[0, 4], system[1, 4])
    return step, (whole - turn) * turning, abs(whole) * statistic, in_line / matches


@kernel
def _taps(fraction: float) -> tuple[Array, Array]:
    """A Gaussian centred `fraction` past tap 2, which both smooths and interpolates; its slope."""
    smooth, slope = np.empty(TAPS, np.float32), np.empty(TAPS, np.float32)
    for k in range(TAPS):
        offset = (k - 2 - fraction) / BLUR_PX
        smooth[k] = np.exp(-0.5 * offset * offset) / (BLUR_PX * np.sqrt(2 * np.pi))
        slope[k] = smooth[k] * offset / BLUR_PX
    return smooth, slope


@kernel
def _cut(image: Array, corner: complex, turn: complex, tile: Array) -> bool:
    """Copy a tile, less its central value, which keeps float32 sums exact enough.

    It is turned about its middle, bilinearly. Returns False if it would leave the image.
    """
    left, top, reach = int(corner.real), int(corner.imag), np.ceil(TILE * abs(turn))
    if not min(left, top, image.shape[1] - TILE - left, image.shape[0] - TILE - top) >= reach:
        return False
    centre = np.float32(image[top + TILE // 2, left + TILE // 2])
    for y in range(TILE):
        source, target = image[top + y, left:], tile[y * TILE :]
        for x in range(TILE):
            target[x] = np.float32(source[x]) - centre
    for i in range(TILE * TILE if turn else 0):
        at = corner + MIDDLE + (1 + turn) * (complex(i % TILE, i // TILE) - MIDDLE)
        x, y, u, v = int(at.real), int(at.imag), at.real - int(at.real), at.imag - int(at.imag)
        upper = (1 - u) * image[y, x] + u * image[y, x + 1]
        lower = (1 - u) * image[y + 1, x] + u * image[y + 1, x + 1]
        tile[i] = (1 - v) * upper + v * lower - centre
    return True


@kernel
def _filter(tile: Array, across: Array, down: Array, scratch: Array, result: Array) -> None:
    a, b, c, d, e, f = down[0], down[1], down[2], down[3], down[4], down[5]
    for i in range(INNER * TILE):
        upper = a * tile[i] + b * tile[i + TILE] + c * tile[i + 2 * TILE]
        scratch[i] = (
            upper + d * tile[i + 3 * TILE] + e * tile[i + 4 * TILE] + f * tile[i + 5 * TILE]
        )
    a, b, c, d, e, f = across[0], across[1], across[2], across[3], across[4], across[5]
    for i in range(FILTERED):
        first = a * scratch[i] + b * scratch[i + 1] + c * scratch[i + 2]
        result[i] = first + d * scratch[i + 3] + e * scratch[i + 4] + f * scratch[i + 5]


@kernel
def _orthogonalise(basis: Array, inside: Array, moments: Array) -> None:
    """Give the tile zero mean and unit norm, and rid its slopes of what gain and offset explain.

    `moments` receives the slopes' products xx, xy and yy.
    """
    value, gx, gy = basis[0], basis[1], basis[2]
    v = x = y = vv = vx = vy = np.float32(0)
    for i in range(FILTERED):
        masked = inside[i] * value[i]
        v, x, y = v + masked, x + inside[i] * gx[i], y + inside[i] * gy[i]
        vv, vx, vy = vv + masked * value[i], vx + masked * gx[i], vy + masked * gy[i]
    share = np.float32(1 / INNER**2)
    vv, vx, vy = vv - share * v * v, vx - share * v * x, vy - share * v * y
    unit = np.float32(1 / np.sqrt(vv) if vv > 0 else 0)
    xx = xy = yy = np.float32(0)
    for i in range(FILTERED):
        scale = inside[i] * unit
        value[i] = scale * (value[i] - share * v)
        gx[i] = scale * (gx[i] - share * x - unit * vx * value[i])
        gy[i] = scale * (gy[i] - share * y - unit * vy * value[i])
        xx, xy, yy = xx + gx[i] * gx[i], xy + gx[i] * gy[i], yy + gy[i] * gy[i]
    moments[0], moments[1], moments[2] = xx, xy, yy


@kernel
def _compare(seen: Array, basis: Array, inside: Array) -> tuple[float, float, float, float]:
    """A moving tile's sum of squares about its mean, and its products with the three bases."""
    total = squares = gain = along_x = along_y = np.float32(0)
    for i in range(FILTERED):
        masked = inside[i] * seen[i]
        total, squares = total + masked, squares + masked * seen[i]
        gain += seen[i] * basis[0, i]
        along_x += seen[i] * basis[1, i]
        along_y += seen[i] * basis[2, i]
    return float(squares - total * total / INNER**2), float(gain), float(along_x), float(along_y)
