"""Estimating the light on a scene, with the sensor's response, from the scene itself.

The greenest pixels read gain × ρ + dark. log ρ is normal about that of a common kind of ground,
and log gain about 0 with a covariance for each kind of light. The likeliest pair of kinds is
chosen, and the gain and its error follow by conditioning. Narrow features are all the light's.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from prismd.formats.spectrum import MAX_REFLECTANCE
from prismd.messages import Array, Sensor

VEGETATION = {
    **{400: 0.025, 450: 0.03, 500: 0.036, 512: 0.046, 525: 0.062, 552: 0.073, 575: 0.062},
    **{600: 0.053, 650: 0.042, 675: 0.037, 690: 0.05, 700: 0.09, 710: 0.15, 725: 0.25, 740: 0.33},
    **{755: 0.375, 775: 0.394, 900: 0.42, 970: 0.39, 1080: 0.44, 1200: 0.38, 1300: 0.38},
    **{1450: 0.12, 1660: 0.26, 1800: 0.22, 1930: 0.04, 2200: 0.14, 2500: 0.03},
}
SOIL = {400: 0.06, 500: 0.1, 600: 0.15, 750: 0.21, 1000: 0.26, 1650: 0.33, 2500: 0.25}
SPARSE = {
    nm: 0.65 * green + 0.35 * float(np.interp(nm, [*SOIL], [*SOIL.values()]))
    for nm, green in VEGETATION.items()
}
WATER = {400: 0.03, 550: 0.045, 700: 0.022, 750: 0.012, 2500: 0.004}
"""Typical reflectance, by wavelength in nm."""
ABSORPTION = (688, 5), (722, 10), (761, 5), (820, 12), (940, 30), (1130, 30), (2030, 40)
"""The centres and widths in nm of the air's bands."""
OPAQUE = (1320, 1500), (1770, 1990)
CALIBRATED, SHADED, UNCALIBRATED = "calibrated", "shaded", "uncalibrated"
LOG_ODDS = {CALIBRATED: 0, SHADED: -1, UNCALIBRATED: -3}
MAX_MEAN_REFLECTANCE = 2 * MAX_REFLECTANCE
"""A scene with a higher mean is in other units."""
GREENEST = 0.2
BAND_ERROR = 0.004
"""Of any band, as a share of the brightest, so that those near zero say little."""
BIN_EDGES = [*range(380, 1000, 5), *range(1000, 2450, 20)]
ERROR_MODES = 6


@dataclass(frozen=True, eq=False)
class Light:
    """A reflectance ρ is stored as gain × ρ + dark."""

    kind: str
    ground: str
    """What it was estimated from."""
    gain: Array
    dark: float
    errors: Array
    """(modes, bands): one standard deviation of log gain along each."""
    heeded: bool = True

    @property
    def summary(self) -> str:
        if self.kind == CALIBRATED or not self.heeded:
            return "as calibrated"
        data = "reflectance in other light" if self.kind == SHADED else "uncalibrated data"
        return f"estimated from the scene's {self.ground}, for {data}"

    @property
    def caution(self) -> str:
        if not self.heeded:
            return (
                "the data looks uncalibrated, and only the method match allows for that; a "
                "reflectance spectrum may be missed"
            )
        if self.kind == CALIBRATED or self.ground == "vegetation":
            return ""
        return (
            f"no vegetation shows the light, which is only guessed from {self.ground}; targets may "
            "be missed, so calibrate with a white reference or ground panels"
        )

    def shows_in(self, stored: Array) -> bool:
        """Whether a spectrum has this light's narrow features, as one from the scene does."""
        logs = np.log((stored - self.dark).clip(1e-3 * abs(stored).max()))
        with_light, without = (abs(np.diff(x, 2)).sum() for x in (logs - np.log(self.gain), logs))
        return bool(with_light < without)


def estimate_light(stored: Array, nm: Array, sensor: Sensor) -> Light | None:
    """From valid (pixels, bands). None where the bands don't show reflected daylight."""
    bins, models = _models(tuple(nm.tolist()))
    if not models or not len(stored) or not (mean := _greenest(stored, nm)).max() > 0:
        return None
    raw = (
        sensor.units in ("counts", "radiance") or mean.mean() > MAX_MEAN_REFLECTANCE * sensor.scale
    )
    floor = 0.8 * max(float(np.sort(stored.min(1))[len(stored) // 100]), 0)
    best = -np.inf
    kinds = [UNCALIBRATED] if raw else [*LOG_ODDS][: 2 if sensor.units == "reflectance" else 3]
    for model in (each for each in models if each.kind in kinds):
        dark = floor * (model.kind == UNCALIBRATED)
        signal = (mean - dark).clip(1e-3 * mean.max())
        seen, noise = np.log(signal / sensor.scale), BAND_ERROR * mean.max() / (bins @ signal)
        misfit, covariance = bins @ (seen - model.mean), model.covariance + np.diag(noise**2)
        weighted = np.linalg.solve(covariance, misfit)
        spread = np.log(np.linalg.cholesky(covariance).diagonal()).sum() + (bins @ seen).sum()
        if (likelihood := LOG_ODDS[model.kind] - misfit @ weighted / 2 - spread) > best:
            best, gain = likelihood, np.exp(seen - model.mean - model.to_ground @ weighted)
            light = Light(model.kind, model.ground, gain * sensor.scale, dark, model.errors)
    return light


def _greenest(stored: Array, nm: Array) -> Array:
    """The mean of the well-lit pixels with the steepest red edge."""
    red, infrared = (abs(nm - centre) < 35 for centre in (665, 785))
    if not (red.any() and infrared.any()):
        return np.asarray(stored.mean(0, float))
    low, high = stored[:, red].mean(1), stored[:, infrared].mean(1)
    lit = np.flatnonzero(high >= 0.5 * np.sort(high)[int(0.9 * len(high))])
    lit = lit if len(lit) else np.arange(len(high))
    order = np.argsort(low[lit] / high[lit].clip(1e-20))
    return np.asarray(stored[lit[order[: int(GREENEST * len(lit)) + 1]]].mean(0, float))


class _Model(NamedTuple):
    kind: str
    ground: str
    mean: Array
    covariance: Array
    """Of log gain + log ρ, in bins."""
    to_ground: Array
    """(bands, bins): the covariance of log ρ."""
    errors: Array


@lru_cache(4)
def _models(wavelength_nm: tuple[float, ...]) -> tuple[Array, list[_Model]]:
    """Rows that average the bands in bins, and every pair of light and ground."""
    bands = np.array(wavelength_nm)
    usable = (
        (bands > 380) & (bands < 2450) & ~np.any([(a < bands) & (bands < b) for a, b in OPAQUE], 0)
    )
    cells = np.digitize(bands, BIN_EDGES)
    members = usable & (cells == np.unique(cells[usable])[:, None])
    bins = members / members.sum(1, keepdims=True)
    if len(nm := bins @ bands) < 3:
        return bins, []
    to_bands = np.array([np.interp(bands, nm, row) for row in np.eye(len(nm))]).T
    models = []
    for ground, table, own in _grounds(nm):
        for kind, light in _lights(nm).items():
            if table is WATER and kind == UNCALIBRATED:
                continue  # soil looks the same to a sensor that is weak in the infrared
            variances, axes = np.linalg.eigh(own - own @ np.linalg.solve(own + light, own))
            errors = (to_bands @ (axes * variances.clip(0) ** 0.5)[:, -ERROR_MODES:]).T
            mean = _logs(table, bands)
            models.append(_Model(kind, ground, mean, own + light, to_bands @ own, errors))
    return bins, models


def _lights(nm: Array) -> dict[str, Array]:
    """The covariance of log gain."""
    level, slope = np.ones(len(nm)), np.log(nm / 650)
    air = np.sum([np.exp(-0.5 * ((nm - centre) / width) ** 2) for centre, width in ABSORPTION], 0)
    narrow = _smooth(nm, 3) + 0.01 * np.eye(len(nm))
    calibrated = (0.03**2 + _along(0.1 * air)) * narrow
    sensor = 0.6**2 * _smooth(nm, 150) + 0.05**2 * _smooth(nm, 30)
    return {
        CALIBRATED: calibrated,
        SHADED: calibrated + _along(level, 0.8 * slope),
        UNCALIBRATED: (0.03**2 + _along(0.4 * air)) * narrow
        + _along(10 * level, 2 * slope)
        + sensor,
    }


def _grounds(nm: Array) -> Iterator[tuple[str, dict[int, float], Array]]:
    """Each kind, with the covariance of log ρ."""
    level, slope = np.ones(len(nm)), np.log(nm / 650)
    broad, fine = _smooth(nm, 150), _smooth(nm, 35)
    for table, bareness in (VEGETATION, 0.05), (SPARSE, 0.3):
        green = _logs(table, nm)
        pigment, haze = 0.1 * (green + 0.9), 0.012 * (450 / nm) ** 3 / np.exp(green)
        red_edge = _logs(table, nm + 2.5) - _logs(table, nm - 2.5)
        bare = bareness * (np.exp(_logs(SOIL, nm) - green) - 1)
        plants = _along(0.25 * level, pigment, haze, red_edge, bare)
        yield "vegetation", table, plants + 0.1**2 * broad + 0.05**2 * fine
    soil = _along(0.5 * level, 0.6 * slope, pigment)
    yield "bare ground", SOIL, soil + 0.15**2 * broad + 0.03**2 * fine
    yield "water", WATER, _along(0.8 * level, 1.5 * slope) + 0.4**2 * broad + 0.15**2 * fine


def _logs(table: dict[int, float], nm: Array) -> Array:
    """Interpolated, with rounded corners."""
    near = nm + np.linspace(-6, 6, 7)[:, None]
    return np.asarray(np.interp(near, list(table), np.log(list(table.values()))).mean(0))


def _smooth(axis: Array, length: float) -> Array:
    return np.asarray(np.exp(-0.5 * ((axis[:, None] - axis) / length) ** 2))


def _along(*deviations: Array) -> Array:
    return np.asarray(np.transpose(deviations) @ deviations)


@lru_cache(4)
def smooth_modes(bands: int) -> Array:
    """(modes, bands) of a smooth random bend with unit variance, such as a spectrum's error."""
    nodes = np.linspace(0, 1, 40)
    variances, axes = np.linalg.eigh(_smooth(nodes, 0.15))
    modes = (axes * variances.clip(0) ** 0.5).T[-ERROR_MODES:]
    return np.array([np.interp(np.linspace(0, 1, bands), nodes, mode) for mode in modes])
