"""Working out a sensor's correction from its references and ground panels."""

import logging
from collections.abc import Iterable
from dataclasses import replace as changed
from itertools import groupby
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from prismd.errors import InputError
from prismd.formats.cube import Cube, LazyLines
from prismd.formats.spectrum import read_spectrum
from prismd.messages import Array, Optics, Sensor
from prismd.pipeline.calibration.correction import Correction, ceiling, exposure_factor
from prismd.pipeline.calibration.downwelling import Downwelling
from prismd.pipeline.calibration.faults import image_faults, line_faults
from prismd.pipeline.calibration.options import CalibrationOptions
from prismd.pipeline.calibration.panels import fit_line, panel_view
from prismd.pipeline.calibration.references import Reference, References, describe, setting_of
from prismd.pipeline.spectral.targets import resample

log = logging.getLogger(__name__)


class Calibration:
    """The references, and the correction that they give for each kind of frame."""

    def __init__(self, options: CalibrationOptions) -> None:
        self._options = options
        files = [options.dark, options.white, options.white_dark]
        files += [panel.cube for panel in options.panels]
        self._files = {path: References(path) for path in files if path}
        known = [options.white_reflectance, *(panel.reflectance for panel in options.panels)]
        self._spectra = {each: read_spectrum(each) for each in known if isinstance(each, Path)}
        log_path = options.downwelling
        self.downwelling = Downwelling(log_path, options.downwelling_at) if log_path else None
        self._made: dict[object, Correction] = {}

    def optics(self, stated: Optics) -> Optics:
        return replace(stated, exposure_us=stated.exposure_us or self._options.exposure_us)

    def correction(self, sensor: Sensor, shape: tuple[int, ...], optics: Optics) -> Correction:
        key = sensor, shape, setting_of(optics)
        if (made := self._made.get(key)) is None:
            made = self._made[key] = self._make(sensor, shape, optics)
        return made

    def applied_to(self, cube: Cube) -> Cube:
        """The same cube, calibrated as its lines are read."""
        optics = self.optics(cube.optics)
        correction = self.correction(cube.sensor, cube.data.shape[1:], optics)
        time_s = self.downwelling.line_times(cube) if self.downwelling else np.zeros(0)

        def read(lines: slice) -> Array:
            values = correction.apply(cube.data[lines], optics)
            if self.downwelling:
                values *= self.downwelling.factors(time_s[lines], cube.sensor)
            return values

        return changed(cube, data=LazyLines(cube.data.shape, read), sensor=correction.sensor)

    def result_of(self, sensor: Sensor) -> Sensor:
        """What such frames become, apart from their bad bands."""
        options = self._options
        if sensor.layout == "planes":
            raise InputError("the calibrate stage needs raw lines or images; put it first")
        if options.downwelling and sensor.layout != "line":
            raise InputError("a downwelling log corrects only pushbroom lines")
        if sensor.units == "reflectance" and (options.dark or options.white):
            raise InputError("this is reflectance already; leave out the dark and white references")
        if options.white or options.panels:
            sensor = replace(sensor, units="reflectance", scale=1.0)
        return replace(sensor, saturation=None, ignore=None, black_level=0.0)

    def _make(self, sensor: Sensor, shape: tuple[int, ...], optics: Optics) -> Correction:
        options, is_line, result = self._options, sensor.layout == "line", self.result_of(sensor)

        def reference(path: Path | None, any_setting: bool) -> Reference | None:
            return self._reference(path, sensor, shape, optics, any_setting) if path else None

        level = np.full(shape, sensor.black_level, np.float32)
        dark = reference(options.dark, True) or Reference(level, 0 * level, level, optics)
        white, white_dark = reference(options.white, False), reference(options.white_dark, True)
        span = white.mean - (white_dark or dark).mean if white else None
        saturation, peak = options.saturation or sensor.saturation or np.inf, (white or dark).peak
        clipped = peak >= ceiling(peak, saturation)
        known = self._on_bands(options.white_reflectance, sensor, shape, optics)
        if is_line:
            bad, dead = self._listed(sensor, shape)
            bad, dead, blind = line_faults(dark, span, clipped, bad | np.isnan(known), dead)
        else:
            bad, dead = np.zeros(shape[1], bool), np.zeros(shape, bool)
            blind = image_faults(dark, span, clipped, describe(setting_of(optics)))
        # Counts of images stay at their own exposure, which later stages allow for.
        gain, held_for = np.ones(shape, np.float32), optics if is_line else Optics()
        if white and span is not None:
            gain = known / span.clip(1e-20)
            white_us = options.white_exposure_us or white.optics.exposure_us
            held_for = replace(white.optics, exposure_us=white_us or optics.exposure_us)
            if bool(white_us) != bool(optics.exposure_us):
                lacking = "exposure_us" if white_us else "white_exposure_us"
                log.warning(
                    "taking the white's exposure and the flight's as equal; set %s", lacking
                )
        result = replace(result, bad_bands=tuple(np.flatnonzero(bad).tolist()))
        gain = np.where(blind, np.nan, gain).astype(np.float32)
        ignore = np.nan if sensor.ignore is None else float(sensor.ignore)
        made = Correction(dark.mean, gain, dead, saturation, ignore, held_for, result)
        made = self._empirical_line(made, optics) if options.panels else made
        if is_line:
            made.gain[:, list(made.sensor.bad_bands)] = 0
            _announce(made, int(blind.sum()))
        return made

    def _reference(
        self, path: Path, sensor: Sensor, shape: tuple[int, ...], optics: Optics, any_setting: bool
    ) -> Reference:
        file = self._files[path]
        found = file.line() if sensor.layout == "line" else file.image(optics, any_setting)
        if found.mean.shape == (1, shape[1] if sensor.layout == "line" else 1):  # one spectrum
            mean, noise, peak = (np.broadcast_to(each, shape) for each in found[:3])
            found = Reference(mean, noise, peak, found.optics)
        if found.mean.shape != shape:
            raise InputError(
                f"{path}: its frames have the shape {found.mean.shape} and the sensor's {shape}; "
                "take references with the same window and binning"
            )
        return found

    def _listed(self, sensor: Sensor, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """The bad bands and dead elements that the header and the settings name."""
        bad, dead = np.zeros(shape[1], bool), np.zeros(shape, bool)
        bad[list(sensor.bad_bands)] = True
        nm = np.array(sensor.wavelength_nm)
        if self._options.bad_nm and not len(nm):
            raise InputError("bad_nm needs a sensor with wavelengths")
        for ends in self._options.bad_nm:
            bad |= (min(ends) <= nm) & (nm <= max(ends))
        for sample, band in self._options.dead_elements:
            if sample >= shape[0] or band >= shape[1]:
                raise InputError(
                    f"the dead element [{sample}, {band}] is outside a line of {shape}"
                )
            dead[sample, band] = True
        return bad, dead

    def _on_bands(
        self, known: float | Path, sensor: Sensor, shape: tuple[int, ...], optics: Optics
    ) -> Array:
        """A panel's reflectance in each band of a line, or at an image's wavelength."""
        if not isinstance(known, Path):
            return np.full(shape[1] if sensor.layout == "line" else 1, known)
        spectrum = self._spectra[known]
        if sensor.layout == "line":
            return resample(spectrum, sensor, shape[1])
        if optics.wavelength_nm is None or spectrum.wavelength_nm is None:
            raise InputError(f"{known}: without wavelengths, give the reflectance as one number")
        return np.atleast_1d(
            np.interp(optics.wavelength_nm, spectrum.wavelength_nm, spectrum.value)
        )

    def _empirical_line(self, made: Correction, optics: Optics) -> Correction:
        panels, shape = self._options.panels, made.gain.shape
        views = [panel_view(each, self._files[each.cube], made, optics) for each in panels]
        held_for = made.optics
        if not held_for.exposure_us or not self._options.white:
            held_for = self.optics(views[0][1])
        seen = [value * exposure_factor(held_for, self.optics(taken)) for value, taken in views]
        known = [self._on_bands(each.reflectance, made.sensor, shape, optics) for each in panels]
        slope, offset = np.array(fit_line(np.array(seen), np.array(known)), np.float32)
        bad = sorted({*np.flatnonzero(np.isnan(slope)).tolist(), *made.sensor.bad_bands})
        sensor = replace(made.sensor, bad_bands=tuple(bad))
        return changed(made, gain=made.gain * slope, offset=offset, optics=held_for, sensor=sensor)


def _announce(made: Correction, blind: int) -> None:
    bad = made.sensor.bad_bands
    faults = [
        f"bad bands {_spans(bad, made.sensor.wavelength_nm)}" * bool(bad),
        f"{made.dead.sum()} dead elements filled in" * bool(made.dead.any()),
        f"{blind} blind samples left unexamined" * bool(blind),
    ]
    if any(faults):
        log.info("calibration: %s", "; ".join(filter(None, faults)))


def _spans(bands: Iterable[int], nm: tuple[float, ...]) -> str:
    """Such as `0–3 (400–407 nm), 160 (760 nm)`."""
    texts = []
    for _, group in groupby(enumerate(bands), lambda pair: pair[1] - pair[0]):
        run = [band for _, band in group]
        ends = sorted({run[0], run[-1]})
        where = f" ({'–'.join(f'{nm[band]:.0f}' for band in ends)} nm)" if nm else ""
        texts.append("–".join(map(str, ends)) + where)
    return ", ".join(texts)
