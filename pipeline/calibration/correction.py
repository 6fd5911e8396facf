"""Applying a calibration: value = (raw − dark) × gain × exposure factor + offset."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from prismd.formats.unstated import clipping_level
from prismd.messages import Array, Optics, Sensor
from prismd.pipeline.compute.buffers import read_only
from prismd.pipeline.jit import kernel


def ceiling(raw: Array, saturation: float) -> float:
    """Files seldom say how many of their 16 bits the converter fills."""
    unstated = saturation in (32_767, 65_535)
    return float((unstated and clipping_level(raw)) or saturation)


@dataclass(frozen=True, eq=False)
class Correction:
    """Each table has the shape of a frame. A NaN gain leaves its pixel unexamined."""

    dark: Array
    gain: Array
    dead: Array
    """Elements of a line that are filled in from the bands on either side."""
    saturation: float
    ignore: float
    """The raw value that means no data, or NaN."""
    optics: Optics
    """The exposure that `gain` holds for."""
    sensor: Sensor
    """What the result means."""
    offset: Array | None = None
    """For each band of a line, or one for an image."""

    def apply(self, raw: Array, optics: Optics) -> Array:
        """float32 (frames, rows, columns), in the memory order of `raw`."""
        turned = raw.strides[1] < raw.strides[2]  # as in BIL and BSQ files
        order, tables = ((0, 2, 1), self._turned) if turned else ((0, 1, 2), self._upright)
        dtype = np.uint16 if np.can_cast(raw.dtype, np.uint16) else np.float32
        stored = read_only(np.require(raw.transpose(order), dtype, ["C", "A", "E"]))
        out, factor = np.empty(stored.shape, np.float32), exposure_factor(self.optics, optics)
        _correct(stored, ceiling(stored, self.saturation), self.ignore, factor, *tables, out)
        out = out.transpose(order)
        if self.offset is not None:
            out += self.offset
        if self.sensor.layout == "line" and not (middle := raw[..., raw.shape[2] // 2]).all():
            lines, samples = np.nonzero(middle == 0)
            empty = ~raw[lines, samples].any(1)  # a pixel of zeros has no data
            out[lines[empty], samples[empty]] = np.nan
        return out

    @cached_property
    def _upright(self) -> tuple[Array, Array, Array, Array]:
        samples, bands, shares = _neighbours(self.dead, self.sensor.bad_bands)
        return _table(self.dark), _table(self.gain), samples * self.dead.shape[1] + bands, shares

    @cached_property
    def _turned(self) -> tuple[Array, Array, Array, Array]:
        samples, bands, shares = _neighbours(self.dead, self.sensor.bad_bands)
        return _table(self.dark.T), _table(self.gain.T), bands * len(self.dead) + samples, shares


def _table(values: Array) -> Array:
    return np.require(values, np.float32, ["C", "W", "E"])


def exposure_factor(reference: Optics, frame: Optics) -> float:
    """What brings a frame's signal to the reference's exposure and gain, where both are known."""
    factor = 1.0
    if reference.exposure_us and frame.exposure_us:
        factor *= reference.exposure_us / frame.exposure_us
    if reference.gain_db is not None and frame.gain_db is not None:
        factor *= 10 ** ((reference.gain_db - frame.gain_db) / 20)
    return factor


def _neighbours(dead: Array, bad_bands: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """Each dead element's sample, its band with the sound ones below and above, and its place
    between them. Its own pixel's bands are used, since a target may be smaller than a pixel."""
    samples, bands = np.nonzero(dead)
    below, above = bands.copy(), bands.copy()
    for sample in np.unique(samples):
        sound = np.setdiff1d(np.flatnonzero(~dead[sample]), bad_bands)
        mine = samples == sample
        after = np.searchsorted(sound, bands[mine])
        below[mine], above[mine] = sound[(after - 1).clip(0)], sound[after.clip(0, len(sound) - 1)]
    shares = (bands - below) / np.maximum(above - below, 1)
    return samples, np.array([bands, below, above]), shares.astype(np.float32)


@kernel
def _correct(
    raw: Array,
    saturation: float,
    ignore: float,
    factor: float,
    dark: Array,
    gain: Array,
    dead: Array,
    shares: Array,
    out: Array,
) -> None:
    """out = (raw − dark) × gain × factor for (frames, rows, columns); then the flat indices
    `dead[0]` are interpolated between `dead[1]` and `dead[2]`."""
    frames, rows, columns = raw.shape
    clips, absent, scale = np.float32(saturation), np.float32(ignore), np.float32(factor)
    for row in range(rows):  # a row of the tables serves all frames in turn
        for frame in range(frames):
            for column in range(columns):
                value = np.float32(raw[frame, row, column])
                result = (value - dark[row, column]) * gain[row, column] * scale
                bad = (value >= clips) | (value == absent)
                out[frame, row, column] = np.float32(np.nan) if bad else result
    for frame in range(frames):
        flat = out[frame].reshape(-1)
        for each in range(len(shares)):
            below, above = flat[dead[1, each]], flat[dead[2, each]]
            flat[dead[0, each]] = below + shares[each] * (above - below)
