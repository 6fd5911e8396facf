"""How a spectral method plugs into whole-cube detection and into the `spectral` stage."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, runtime_checkable

import numpy as np

from prismd.errors import InputError
from prismd.formats.cube import Cube, Lines
from prismd.formats.validity import valid_pixels
from prismd.messages import Array, Sensor
from prismd.pipeline.spectral.bands import find_bands
from prismd.pipeline.spectral.light import UNCALIBRATED, Light, estimate_light
from prismd.pipeline.spectral.options import SpectralOptions, find_method
from prismd.pipeline.spectral.pixels import Basis
from prismd.pipeline.spectral.scored import Scored
from prismd.pipeline.spectral.targets import StoredSpectra, Targets

log = logging.getLogger(__name__)

NO_SPECTRA = StoredSpectra(*np.zeros((4, 0)))


@dataclass(frozen=True, eq=False)
class SpectralScene:
    """What a detector is fitted to. Spectra are (count, bands in use), in stored units."""

    data: Lines
    """The whole cube, or the first lines of a stream."""
    basis: Basis
    sample: Array
    """Stored values (pixels, all bands) from all over `data`, invalid ones too."""
    options: SpectralOptions
    memory_lines: int | None = None
    """How far back a stream's background reaches; None for a whole cube."""
    labels: tuple[str, ...] = ()
    """The class of each score plane, unless a model has its own."""
    light: Light | None = None
    """Where a spectrum may need it."""
    spectra: StoredSpectra = NO_SPECTRA
    targets: Array = field(default_factory=lambda: NO_SPECTRA.given)
    rejects: Array = field(default_factory=lambda: NO_SPECTRA.given)
    """Both as they were given, or under the `light` if they can't be in the scene's units."""

    @classmethod
    def of(
        cls,
        data: Lines,
        sensor: Sensor,
        targets: Targets,
        options: SpectralOptions,
        memory_lines: int | None = None,
    ) -> "SpectralScene | None":
        """None if the data has nothing to work with."""
        sensor = options.applied_to(sensor)
        if not (found := find_bands(data, sensor, targets.covered)):
            return None
        basis, sample = Basis(found.bands, found.centre, sensor), found.sample
        if unused := sorted({*np.flatnonzero(targets.covered).tolist()} - {*basis.bands.tolist()}):
            log.info("leaving out the bad, clipped, dead or repeated bands %s", unused)
        bare = cls(data, basis, sample, options, memory_lines)
        return bare.with_targets(targets, options)

    @classmethod
    def of_cube(cls, cube: Cube, targets: Targets, options: SpectralOptions) -> "SpectralScene":
        if not (scene := cls.of(cube.data, cube.sensor, targets, options)):
            raise InputError(f"{cube.name}: every pixel is saturated, without data, or the same")
        return scene

    def with_targets(self, targets: Targets, options: SpectralOptions) -> "SpectralScene":
        light = None
        if targets.spectra and self.basis.sensor.wavelength_nm:
            pixels, valid = self.pixels(self.sample)
            light = self.light_on(pixels[valid])
        spectra = targets.stored(self.basis, light)
        light = light if spectra.reflective.any() else None
        lit, _ = spectra.under(light)
        plain = np.where(spectra.foreign[:, None], lit, spectra.given)
        sought, rejects = np.split(plain, [targets.sought])
        scene = replace(self, options=options, labels=options.labels(targets.labels), light=light)
        return replace(scene, spectra=spectra, targets=sought, rejects=rejects)

    def looks(self, light: Light | None) -> Array:
        """(classes, all bands): each one's first target in this light; NaN in bands not used."""
        firsts = [*map(self.labels.index, dict.fromkeys(self.labels[: len(self.targets)]))]
        found = np.full((len(firsts), self.data.shape[2]), np.nan)
        if firsts:
            seen, _ = self.spectra.under(light if light and light.heeded else None)
            found[:, self.basis.bands] = seen[firsts] / self.basis.sensor.scale
        return found

    def light_on(self, pixels: Array) -> Light | None:
        """From valid (pixels, bands in use) of a sensor with wavelengths."""
        sensor = self.basis.sensor
        return estimate_light(pixels, np.take(sensor.wavelength_nm, self.basis.bands), sensor)

    def pixels(self, stored: Array) -> tuple[Array, Array]:
        """(..., all bands) as float32 (pixels, bands in use), and which pixels are valid."""
        with np.errstate(over="ignore"):
            values = stored.astype(np.float32, order="C", copy=False).take(self.basis.bands, -1)
        values = values.reshape(-1, len(self.basis.bands))
        return values, valid_pixels(values, self.basis.sensor)


class Detector(Protocol):
    """A method fitted to a scene. Each `Scored` that it yields holds one or more whole lines.

    A whole cube gets only `scan`. A stream gets `scan` of its first lines, then `push` of each
    later one. `InputError` says that the settings don't fit the scene. After any other error the
    lines still owed become a gap, and a new detector is fitted to the next ones.
    """

    @property
    def labels(self) -> Sequence[str]:
        """The name of each score plane."""

    def scan(self, data: Lines) -> Iterable[Scored]:
        """Score all these lines in order, learning nothing. They need not be the scene's own."""

    def push(self, line: Array) -> Iterable[Scored]:
        """Take the next (samples, bands), and yield the oldest lines owed, if any are ready."""

    def flush(self) -> Iterable[Scored]:
        """Yield every line still owed. Lines pushed afterwards need not adjoin them."""

    def close(self) -> None:
        """The stream has ended: release threads and the like."""


@runtime_checkable
class Retargetable(Protocol):
    """A stream's detector that can keep its background when targets or thresholds change."""

    def set_targets(self, scene: SpectralScene) -> None:
        """Go on with this scene's settings. It comes just after `flush`."""


def light_of(detector: Detector, scene: SpectralScene) -> Light | None:
    """The latest estimate. Detectors without one of their own take the spectra as given."""
    light = scene.light
    if light and not scene.spectra.foreign.any():
        light = replace(light, heeded=False) if light.kind == UNCALIBRATED else None
    return getattr(detector, "light", light)


def fit(scene: SpectralScene) -> Detector:
    detector: Detector = find_method(scene.options.chosen).fit(scene)
    return detector
