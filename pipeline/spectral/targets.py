"""Bringing target spectra onto a sensor's bands and into its stored units."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from prismd.errors import InputError
from prismd.formats.library import MAX_SPECTRA, labels_of
from prismd.formats.spectrum import MAX_REFLECTANCE, Spectrum
from prismd.messages import Array, Sensor
from prismd.pipeline.spectral.light import CALIBRATED, MAX_MEAN_REFLECTANCE, UNCALIBRATED, Light
from prismd.pipeline.spectral.pixels import Basis

log = logging.getLogger(__name__)

MIN_OVERLAP = 0.5
"""The share of a sensor's bands that the targets must cover."""
MAX_BRIGHTNESS_RATIO = 60
"""Beyond snow against water, a target and a scene can't be in the same units."""


@dataclass(frozen=True, eq=False)
class Targets:
    spectra: Sequence[Spectrum]
    """Those to find, then those to reject."""
    values: Array
    """(spectra, bands); NaN where a spectrum says nothing."""
    sought: int

    @classmethod
    def on_bands(
        cls,
        sought: Sequence[Spectrum],
        sensor: Sensor,
        bands: int,
        rejects: Sequence[Spectrum] = (),
    ) -> "Targets":
        spectra = [*sought, *rejects]
        if len(spectra) > MAX_SPECTRA:
            raise InputError(f"{len(spectra)} targets were given; the limit is {MAX_SPECTRA}")
        values = np.array([resample(each, sensor, bands) for each in spectra]).reshape(-1, bands)
        targets = cls(spectra, values, len(sought))
        covered = int(targets.covered.sum())
        if covered < MIN_OVERLAP * (bands - len(sensor.bad_bands)):
            spans = [f"{each.name} {_span(each.wavelength_nm)}" for each in spectra]
            raise InputError(
                f"the targets cover only {covered} of the sensor's {bands} bands "
                f"({', '.join(spans)}; sensor {_span(sensor.wavelength_nm)})"
            )
        if not sensor.wavelength_nm and any(each.wavelength_nm is not None for each in spectra):
            log.warning(
                "the cube has no wavelengths, so the targets' are taken to be its own; "
                "state them in its header, or as wavelengths= in Python"
            )
        if covered < bands:
            log.info("using the %d of %d bands that the targets cover", covered, bands)
        return targets

    @property
    def covered(self) -> Array:
        return np.asarray(np.isfinite(self.values).all(0))

    @property
    def labels(self) -> tuple[str, ...]:
        return labels_of(self.spectra[: self.sought])

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.spectra[: self.sought]]

    def stored(self, basis: Basis, light: Light | None) -> "StoredSpectra":
        """Checked against the scene's brightness, unless the `light` can bring them to it."""
        unit, scene = basis.sensor.scale, float(np.abs(basis.centre).mean())
        rows: Array = self.values[:, basis.bands] * unit
        reflective, foreign = np.zeros((2, len(rows)), bool)
        for index, (row, spectrum) in enumerate(zip(rows, self.spectra, strict=True)):
            if not row.any():
                raise InputError(f"the target {spectrum.name} is zero in every band")
            other_units = _is_in_other_units(spectrum, basis.sensor, scene / unit)
            if (
                not other_units
                and spectrum.assumed_percent
                and np.abs(row).mean() < scene / 10 > unit / 10
            ):
                row *= 100
            own, most = np.abs(row).mean(), MAX_BRIGHTNESS_RATIO
            # A scene that was centred on zero has no brightness to compare with.
            centred = not scene or (basis.centre < 0).mean() > 0.25
            foreign[index] = other_units or not (centred or scene / most < own < 5 * most * scene)
            # So dark a scene may be a closed shutter, unless it shows vegetation.
            lit = light and not (light.caution and own > 5 * most * scene)
            reflective[index] = lit and not centred and np.median(row) <= MAX_REFLECTANCE * unit
            if foreign[index] and not reflective[index]:
                advice = _advice(own > MAX_REFLECTANCE * unit, light)
                raise InputError(
                    f"the target {spectrum.name} averages {own / unit:.3g} and the scene "
                    f"{scene / unit:.3g}, so their units differ; {advice}"
                )
            if light and light.kind == UNCALIBRATED and not foreign[index] and light.shows_in(row):
                reflective[index] = False
        self._check_rejects(rows)
        return StoredSpectra(rows, rows / unit, reflective, foreign)

    def _check_rejects(self, rows: Array) -> None:
        units = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        for i, j in np.argwhere(units[: self.sought] @ units[self.sought :].T > 1 - 1e-6):
            raise InputError(
                f"rejecting {self.spectra[self.sought + j].name} would hide the target "
                f"{self.spectra[i].name}: on this sensor their spectra have the same shape"
            )


class StoredSpectra(NamedTuple):
    """Spectra on the bands in use, and what their values may be."""

    given: Array
    """(spectra, bands) in stored units."""
    reflectance: Array
    reflective: Array
    """Those that may be a reflectance, so that the light changes how they look."""
    foreign: Array
    """Those that can't be in the scene's units."""

    def under(self, light: Light | None) -> tuple[Array, Array]:
        """How each looks in this light, and which are changed by it."""
        if not light:
            return self.given, np.zeros(len(self.given), bool)
        changed = self.foreign | self.reflective & (light.kind != CALIBRATED)
        lit = light.gain * self.reflectance + light.dark
        return np.where(changed[:, None], lit, self.given), changed


def _advice(target_is_scaled: bool, light: Light | None) -> str:
    if target_is_scaled:
        return (
            "divide the target's values, by 10,000 if they are scaled reflectance, or give its "
            "library's header a 'reflectance scale factor'"
        )
    estimate = "" if light else ", or give its wavelengths so that its light can be estimated"
    return f"calibrate the scene to reflectance{estimate}"


def _is_in_other_units(spectrum: Spectrum, sensor: Sensor, level: float) -> bool:
    """Whether it is a reflectance, in a scene whose mean `level` shows that it is something else.

    Values that were taken for percent may be counts instead, if they lie on the scene's bands.
    """
    if (
        level <= MAX_MEAN_REFLECTANCE
        or np.count_nonzero(spectrum.value > MAX_REFLECTANCE) > len(spectrum.value) / 10
    ):
        return False
    nm, bands = spectrum.wavelength_nm, sorted(sensor.wavelength_nm)
    own = nm is None or not bands or (len(nm) == len(bands) and np.allclose(nm, bands, atol=0.5))
    return not (spectrum.assumed_percent and (own or level <= 110))


def _span(wavelength_nm: Sequence[float] | Array | None) -> str:
    if wavelength_nm is None or not len(wavelength_nm):
        return "without wavelengths"
    return f"{min(wavelength_nm):.0f} to {max(wavelength_nm):.0f} nm"


def resample(spectrum: Spectrum, sensor: Sensor, bands: int) -> Array:
    """What each band would read: the spectrum under a Gaussian response; NaN outside its range.

    A spectrum that is no finer than the bands has been blurred already, and is interpolated.
    """
    known, value = spectrum.wavelength_nm, spectrum.value
    if known is None or not sensor.wavelength_nm:
        if len(value) != bands:
            lacking = "the target" if known is None else "the cube"
            raise InputError(
                f"the target {spectrum.name} has {len(value)} values and the cube {bands} bands; "
                f"{lacking} has no wavelengths to match them by"
            )
        return value
    centres = np.array(sensor.wavelength_nm)
    spacing = np.abs(np.gradient(centres)) if bands > 1 else np.ones(1)
    widths = np.array(sensor.fwhm_nm) if sensor.fwhm_nm else np.minimum(spacing, 20)
    steps = np.gradient(known)
    result = np.interp(centres, known, value)
    # A hole, such as a deleted water band, is outside the range too.
    after = np.searchsorted(known, centres).clip(1, len(known) - 1)
    distance = np.minimum(np.abs(known[after] - centres), np.abs(known[after - 1] - centres))
    inside = (known[0] <= centres) & (centres <= known[-1])
    reach = np.where(inside, max(3 * np.median(steps), 25), widths / 2)
    finer = np.interp(centres, known, steps) < 0.7 * np.minimum(widths, spacing)
    own_bands = len(known) <= bands and (distance < 1e-3).sum() >= len(known)
    for band in () if own_bands else np.flatnonzero(finer & (distance <= widths)):
        weights = steps * np.exp2(-4 * ((known - centres[band]) / widths[band]) ** 2)
        result[band] = weights @ value / weights.sum()
    return np.where(distance <= reach, result, np.nan)
