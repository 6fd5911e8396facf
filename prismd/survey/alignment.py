"""Strip adjustment: the camera's mount and the navigation's drift, from ties and control points.

Each tie says how far apart two pixels lie, and each control point where one does. Robust least
squares on those gives the changes to the mount, and a drift that is linear between knots in time.
Ties are found again on the corrected strips, from coarse to fine.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from prismd.errors import InputError
from prismd.formats.grid import in_metres, metres_per_degree
from prismd.messages import Array
from prismd.pipeline.geo.swath import Drift, Swath
from prismd.survey.control import ControlPoint
from prismd.survey.strips import Strip
from prismd.survey.ties import find_ties

PRIORS = np.array([2, 2, 2, 0.1, 2])
"""The expected size of each change that `CameraModel.adjusted` takes."""
ROUNDS = (80, None), (160, 9), (160, 4), (320, 3)
"""Cells across the swath, and the reach in cells. The first round matches whole segments."""
REACH_M, REACH_SWATHS = 5.0, 0.3
KNOT_S, MOST_DRIFT_M, WANDER_M_S = 4.0, 2.0, 0.01
"""Between knots of the drift; the most between two passes; and what is assumed away from ties."""
LEAST_TIES, FARTHEST_CONTROL_M = 8, 30


@dataclass(frozen=True, eq=False)
class Alignment:
    strips: Sequence[Strip]
    """Adjusted, as far as that succeeded."""
    summary: str = ""
    failed: bool = False
    settings: list[str] = field(default_factory=list)
    """Lines for the `georeference` stage."""
    tied_s: Array = field(default_factory=lambda: np.zeros(0))
    miss_m: float = 0.0
    drift_m: float = 0.0
    adjustment: list[Any] = field(default_factory=list)
    """What `Swath.adjusted` was given, in plain lists."""

    def relative_m(self, moment_s: Array) -> Array:
        """The error radius against other passes."""
        tied_s = np.r_[-np.inf, self.tied_s, np.inf]
        after = np.searchsorted(tied_s, np.nan_to_num(moment_s))
        away_s = np.minimum(moment_s - tied_s[after - 1], tied_s[after] - moment_s)
        drift_m = self.drift_m * (away_s / KNOT_S).clip(0, 1) + WANDER_M_S * away_s
        return np.asarray(np.hypot(3 * self.miss_m, drift_m))


def align(strips: Sequence[Strip], control: Sequence[ControlPoint] = ()) -> Alignment:
    flown = [strip for strip in strips if isinstance(strip.geometry, Swath)]
    control = [p for p in control if any(p.file == strip.file.name for strip in flown)]
    if not flown:
        return Alignment(strips)
    fit = _Adjustment(flown, control)
    samples = int(np.median([strip.found.samples for strip in flown]))
    ties, cell_m, best_m = np.zeros((0, 8)), fit.pixel_m, np.inf
    why = "no two share ground that has texture"
    for cells, reach in ROUNDS:
        step = max(round(samples / cells), 1)
        size_m, swath_m = step * fit.pixel_m, samples * fit.pixel_m
        reach_m = reach * size_m if reach else max(REACH_M, REACH_SWATHS * swath_m)
        found = find_ties(fit.strips, fit.project, step, reach_m, not reach)
        if len(found) >= (max(LEAST_TIES, len(ties) / 2) if reach else 1):
            fit.solve(found := fit.separations(found), size_m, timed=bool(reach))
            misses, why = fit.misses[: len(found)], "too little of their ground matches"
            if reach and (miss_m := float(np.median(misses))) < min(size_m, 1.2 * best_m):
                ties, cell_m, best_m = found[misses < 3 * size_m], size_m, miss_m
    summary = f"Could not align the strips: {why}"
    if not (aligned := len(ties) >= LEAST_TIES):
        if not control:
            return Alignment(strips, summary, failed=True)
        fit, ties = _Adjustment(flown, control), ties[:0]
    for _ in range(2):
        fit.solve(ties, cell_m, timed=True)
    miss_m, worst = float(np.median(fit.misses[: len(ties) or None])), fit.misses[len(ties) :]
    if aligned:
        summary = f"Aligned the strips on {len(ties):,} ties, to {100 * miss_m:.1f} cm"
        summary += f", with up to {100 * fit.drift_m:.1f} cm of drift"
    if control:
        name = control[int(worst.argmax())].name
        summary += f". The control points fit to {100 * worst.max():.1f} cm, worst at {name}"
    adjusted = {strip.file: strip for strip in fit.strips}
    strips = [adjusted.get(strip.file, strip) for strip in strips]
    tied_s = np.sort(fit.moments(ties[fit.misses[: len(ties)] < cell_m]), None)
    return Alignment(
        strips, summary, not aligned, fit.settings(), tied_s, miss_m, fit.drift_m, fit.adjustment()
    )


class _Adjustment:
    def __init__(self, strips: Sequence[Strip], control: Sequence[ControlPoint]) -> None:
        self._given = self.strips = strips
        self._swaths = [each.geometry for each in strips if isinstance(each.geometry, Swath)]
        self.pixel_m = float(np.median([strip.found.pixel_m or 0 for strip in strips]))
        places = np.array(self._swaths[0].lon_lat(np.zeros(1), np.arange(strips[0].lines) + 0.5))
        lon, lat = np.nanmedian(places, 1)
        self.project = partial(in_metres, origin_lon=lon, origin_lat=lat)
        self._scale = np.array(metres_per_degree(lat))
        self._change, self._errors, self._drift = np.zeros(5), PRIORS, Drift()
        self.misses, self.drift_m = np.zeros(0), 0.0
        self._control = np.reshape([self._as_tie(point) for point in control], (-1, 8))
        pairs = zip(self._swaths, strips, strict=True)
        ends = (swath.moment_s(np.array([0, strip.lines])) for swath, strip in pairs)
        spans = [np.arange(first // KNOT_S, last // KNOT_S + 2) for first, last in ends]
        self._knots_s = np.unique(np.concatenate(spans)) * KNOT_S

    def _as_tie(self, point: ControlPoint) -> Array:
        """A control point is a tie to no other strip."""
        strip = [each.file.name for each in self._given].index(point.file)
        place = self.project(np.array(point.lon), np.array(point.lat))
        tie = np.array([strip, point.x, point.y, -1, 0, 0, *place])
        seen = self._apart(tie[None], self._change, self._drift)[:, 0]
        if not np.hypot(*(seen - place)) < FARTHEST_CONTROL_M:
            raise InputError(
                f"{point.name}: that pixel is not within {FARTHEST_CONTROL_M} m of that place"
            )
        return tie

    def moments(self, ties: Array) -> Array:
        """(2, ties), at their two ends."""
        return np.asarray(self._at_ends(ties, lambda swath, _, y: swath.moment_s(y))[:, 0])

    def separations(self, found: Array) -> Array:
        """The ties with what separates their two pixels in truth, in place of the shift seen."""
        apart = self._apart(found, self._change, self._drift).T
        return np.hstack([found[:, :6], apart + found[:, 6:]])

    def solve(self, ties: Array, cell_m: float, timed: bool) -> None:
        """One Gauss-Newton step: of the mount alone, and then with a drift as large as what that
        leaves. The time offset shows only in patches, and stays as it is unless `timed`."""
        from scipy import sparse
        from scipy.sparse.linalg import splu

        rows = np.vstack([ties, self._control])
        apart = partial(self._apart, rows, drift=Drift())
        now, moments, count = apart(self._change), self.moments(rows), len(self._knots_s)
        slopes = np.array([apart(self._change + d) - now for d in np.diag(PRIORS) / 100]) * 100
        slopes[3] *= timed
        wanted = rows[:, 6:].T - now + np.tensordot(self._change / PRIORS, slopes, 1)
        usable = np.isfinite(wanted).all(0)
        slopes, wanted = np.nan_to_num(slopes).reshape(5, -1).T, np.nan_to_num(wanted).ravel()
        along = np.interp(np.nan_to_num(moments), self._knots_s, np.arange(count))
        knot, share = np.divmod(along, 1)
        sign = np.array([usable, usable * -1.0 * (rows[:, 3] >= 0)])
        entries = np.array([sign * (1 - share), sign * share]).ravel()
        columns = np.array([knot, knot + 1], int).ravel().clip(0, count - 1)
        at = np.tile(np.arange(len(rows)), 4), columns
        hats = sparse.block_diag([sparse.csr_array((entries, at), (len(rows), count))] * 2)
        bias = np.kron(np.eye(2), (usable & (rows[:, 3] < 0))[:, None])
        steps = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(count - 1, count))
        smooth = sparse.eye_array(count) + 4 * steps.T @ steps
        prior = sparse.block_diag([np.eye(7), smooth, smooth])
        noise_m, drift_m, weights = cell_m, 0.0, usable * 1.0
        if not timed:
            misses = _consensus(slopes, wanted, len(ties), 4 * cell_m)
            usable[: len(ties)] &= misses < max(MOST_DRIFT_M, 4 * cell_m)
            weights[: len(ties)] *= usable[: len(ties)] / (1 + (misses / 4 / cell_m) ** 2)
        judged = usable & ((rows[:, 3] >= 0) | (not len(ties)))
        for _ in range(2):
            design = sparse.hstack([slopes, 10 * bias, drift_m * hats], "csr")
            for _ in range(6):
                weighted = design.T.multiply(np.tile(weights, 2) / noise_m**2)
                solver = splu(sparse.csc_array(weighted @ design + prior))
                found = solver.solve(weighted @ wanted)
                misses = np.hypot(*(design @ found - wanted).reshape(2, -1))
                noise_m = max(np.median(misses[judged] if judged.any() else 0), cell_m / 10)
                weights = usable / (1 + (misses / 2 / noise_m) ** 2)
                weights[len(ties) :] = usable[len(ties) :] * (noise_m / self.pixel_m) ** 2
            scale_m, drift_m, weights = drift_m, 1.5 * noise_m, np.sqrt(weights)
        shifts = scale_m * found[7:].reshape(2, -1)
        self.misses, self.drift_m = np.where(usable, misses, np.inf), float(np.hypot(*shifts).max())
        self._change = found[:5] * PRIORS
        self._errors = PRIORS * np.sqrt(np.diag(solver.solve(np.eye(len(found), 5))[:5]))
        lon, lat = (shifts + 10 * found[5:7, None]) / self._scale[:, None]
        self._drift = Drift(self._knots_s, lon, lat, self.drift_m)
        self.strips = [
            replace(strip, geometry=swath.adjusted(self._change, self._drift))
            for strip, swath in zip(self._given, self._swaths, strict=True)
        ]

    def adjustment(self) -> list[Any]:
        return [np.asarray(each).tolist() for each in (self._change, *self._drift)]

    def settings(self) -> list[str]:
        options, errors = self._swaths[0].camera.adjusted(self._change).options, 2 * self._errors
        angles = ", ".join(f"{each:.2f}" for each in options.boresight_deg)
        spread = ", ".join(f"{each:.2f}" for each in errors[:3])
        return [
            f"boresight_deg = [{angles}]  # ± {spread}",
            f"time_offset_s = {options.time_offset_s:.4f}  # ± {errors[3]:.4f}",
            f"altitude_offset_m = {options.altitude_offset_m:.2f}  # ± {errors[4]:.2f}",
        ]

    def _apart(self, ties: Array, change: Array, drift: Drift) -> Array:
        """(2, ties): metres east and north to the first end from the second, or from the origin."""
        ends = self._at_ends(
            ties, lambda s, x, y: self.project(*s.adjusted(change, drift).lon_lat(x, y))
        )
        return np.asarray(ends[0] - ends[1])

    def _at_ends(self, ties: Array, find: Callable[[Swath, Array, Array], Array]) -> Array:
        """(2, values, ties). An end that is in no strip has zeros."""
        strip, x, y = np.vstack([ties[:, :3], ties[:, 3:6]]).T
        found, order = np.zeros((2, len(strip))), np.argsort(strip)
        for mine in np.split(order, np.flatnonzero(np.diff(strip[order])) + 1):
            if len(mine) and strip[mine[0]] >= 0:
                found[:, mine] = find(self._swaths[int(strip[mine[0]])], x[mine], y[mine])
        return found.reshape(2, 2, -1).swapaxes(0, 1)


def _consensus(slopes: Array, wanted: Array, count: int, near_m: float) -> Array:
    """The misses of the first `count` ties, most of which may be false: each proposes the least
    change of the mount that explains it, and the proposal that explains most others is taken."""
    slopes, wanted = slopes.reshape(2, -1, 5)[:, :count], wanted.reshape(2, -1)[:, :count]
    some = range(0, count, 1 + count // 64)
    changes = np.array([np.linalg.lstsq(slopes[:, n], wanted[:, n], rcond=0.05)[0] for n in some])
    misses = np.hypot(*(slopes @ changes.T - wanted[..., None]))
    votes = (1 / (1 + (misses / near_m) ** 4)).sum(0) / (1 + (changes**2).sum(1) / 4)
    return np.asarray(misses[:, votes.argmax()])
