"""A tunable filter's frames: a sweep of the ground, or a material's sample."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from prismd.errors import InputError
from prismd.formats.recording import is_recording, read_messages
from prismd.formats.sequence import read_bands
from prismd.formats.validity import valid_values
from prismd.messages import Array, Frame, Gap, Region
from prismd.pipeline.calibration.stage import CalibrateStage
from prismd.pipeline.cycles import Cycles
from prismd.pipeline.materials.priors import Prior
from prismd.pipeline.polarimetry.analysers import analyser_matrix, distinct, solver
from prismd.pipeline.registration.shift import register
from prismd.pipeline.registration.warp import aligned

MIN_VALID_SHARE = 0.8


def registered_sweep(
    path: Path, stage: CalibrateStage | None, max_values: int
) -> tuple[list[float], Array]:
    """The first whole cycle's wavelengths, and evenly spaced rows of its images."""
    frames: Iterable[Frame] = reflectance_frames([path], stage)
    if is_recording(path):
        results = itertools.chain.from_iterable(map(Cycles().add, frames))
        frames = next((each for each in results if not isinstance(each, Gap)), ())
    by_band: dict[float, Array] = {}
    for frame in frames:
        by_band.setdefault(frame.optics.wavelength_nm or 0, frame.data)
    if not (wavelength_nm := sorted(by_band)):
        raise InputError(f"{path}: no sweep in it is complete; record for longer")
    reference, images = by_band[wavelength_nm[len(by_band) // 2]], []
    if any(image.shape != reference.shape for image in by_band.values()):
        raise InputError(f"{path}: its images differ in size")
    step = 1 + len(by_band) * reference.size // max_values
    for image in map(by_band.__getitem__, wavelength_nm):
        shift = register(reference, image)
        images.append((aligned(image, shift) if shift.found else image)[::step].copy())
    return wavelength_nm, np.array(images)


def prior_of(name: str, frames: Iterable[Frame], box: Region | None = None) -> Prior:
    """The frames' means inside `box`, by default the middle half of the image."""
    readings: dict[float, list[tuple[float, float]]] = defaultdict(list)
    for frame in frames:
        if abs(math.remainder(frame.optics.retardance_waves or 0, 1)) > 0.001:
            continue  # the analyser then sees S3 too
        rows, columns = frame.data.shape
        x0, y0, x1, y1 = box or (columns // 4, rows // 4, columns - columns // 4, rows - rows // 4)
        if not (0 <= x0 < x1 <= columns and 0 <= y0 < y1 <= rows):
            raise InputError(f"the box {x0} {y0} {x1} {y1} is not within {columns} × {rows} pixels")
        inside, nm = frame.data[y0:y1, x0:x1], round(frame.optics.wavelength_nm or 0, 1)
        if np.isfinite(inside).mean() < MIN_VALID_SHARE:
            raise InputError(f"the sample is saturated at {nm:g} nm; shorten the exposure")
        readings[nm].append((frame.optics.analyser_deg or 0, np.nanmean(inside, dtype=float)))
    table = np.array([(nm, *_measured(*np.array(readings[nm]).T)) for nm in sorted(readings)])
    if not len(table) or np.isnan(table[:, 2]).all():
        raise InputError("a prior needs three or more analyser angles at one wavelength")
    return Prior(name, table)


def _measured(angles_deg: Array, values: Array) -> tuple[float, float, float, float]:
    """Reflectance, P1, P2 and DoLP."""
    if distinct(angles_deg) < 3:
        return values.mean(), np.nan, np.nan, np.nan
    angles = angles_deg.tolist()
    s0, s1, s2, _ = solver(angles, analyser_matrix(angles)) @ values
    if not s0 > 0:
        raise InputError("the sample is no brighter than the dark level")
    return s0 / 2, s1 / s0, s2 / s0, min(np.hypot(s1, s2) / s0, 1)


def reflectance_frames(paths: Sequence[Path], stage: CalibrateStage | None) -> Iterator[Frame]:
    """From a recording, or from images and cubes."""
    for raw in read_messages(*paths) if is_recording(path := paths[0]) else read_bands(paths):
        for frame in stage.process(raw) if stage else [raw]:
            if not isinstance(frame, Frame):
                continue
            if frame.sensor.layout != "image" or frame.optics.wavelength_nm is None:
                raise InputError(
                    f"{path}: this must be a recording of a plan with wavelengths, cubes, or grey "
                    "images with names like 550nm_45deg.tif"
                )
            sensor, data = frame.sensor, frame.data
            unstated = sensor.units == "unknown" and data.dtype.kind == "f"
            if sensor.units != "reflectance" and not (unstated and np.nanmedian(data) < 2):
                raise InputError(f"{path}: its frames are not reflectance; give --white")
            values = np.where(valid_values(data, sensor), data / np.float32(sensor.scale), np.nan)
            yield replace(frame, data=values)
