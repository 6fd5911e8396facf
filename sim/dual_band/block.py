"""One acquisition block: a street at one range, in one weather, seen by two 8-bit cameras."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import cv2
import numpy as np

from prismd.messages import Array, Frame, Optics, Sensor
from prismd.sim.dual_band import returns
from prismd.sim.dual_band.returns import GRID, Specimen

SENSOR = Sensor(layout="image", units="counts", saturation=255, black_level=6)
BAND_RATIO = 1.15
"""ξ: what the 905 nm channel reads from a grey target over what the 808 nm channel does."""
FULL_WELL = 255.0
SPILL = (0.04, 0.26)
"""The share of the charge above the full well that reaches other pixels, in each camera."""
READ_NOISE, COUNTS_PER_ELECTRON = 1.0, 0.03
CELL_PX = 64
"""Each object stands in a square of this side."""
BOX_LEVEL, BOX_MARGIN_PX = 0.2, 3.0
"""A true box reaches this far past where the noiseless spot falls to this share of its peak."""
NOISE_BANK = 1 << 22


@dataclass(frozen=True)
class Placed:
    specimen: Specimen
    x: float
    y: float
    outline: Array
    counts: Array
    """Its whole return in each band, before fading."""


@dataclass(frozen=True)
class TrueBox:
    label: str
    box: tuple[float, float, float, float]
    """In the 808 nm camera's pixels."""


class AcquisitionBlock:
    """What a pulse shows depends on the block's arguments and the pulse's number alone."""

    def __init__(
        self, seed: int, range_m: float, size_px: int = 832, objects: int = 10, gain: float = 1
    ) -> None:
        rng = np.random.default_rng([seed, round(range_m)])
        self.range_m, self._size = range_m, size_px
        self._seed = int(rng.integers(1 << 62))
        self._offset = rng.uniform(-5, 5, 2)
        self._turbulence = rng.uniform(0.7, 1.3)
        seeing_px = 0.5 * self._turbulence * (range_m / 2_100) ** 0.6
        self._blur = np.hypot(returns.PSF_PX * rng.lognormal(0, 0.03, 2), seeing_px)
        drift = 10 ** (rng.normal(0, 0.02) + rng.normal(0, 0.008, 2))
        self._response = np.array([1, BAND_RATIO]) * drift * gain
        visibility_km = returns.USUAL_VISIBILITY_KM * rng.lognormal(0, 0.2)
        self.objects = self._set_out(objects, visibility_km, rng)
        self._paint_street(visibility_km, rng)

    def offset(self, pulse: int) -> Array:
        """(dx, dy) by which the 905 nm camera's view is out of register."""
        return np.asarray(self._offset + self._rng(pulse, 0).normal(0, 0.05, 2))

    def image(self, band: int, lit: bool, pulse: int) -> Array:
        """What camera 0 (808 nm) or 1 (905 nm) reads, with its laser or by ambient light."""
        rng = self._rng(pulse, 1, band, lit)
        light = (self._lit if lit else self._ambient)[band].copy()
        for x, y, counts in self._sun_glints:
            x, y = (x, y) + band * self._offset
            _add(light, *self._spot(x, y, band, counts * rng.lognormal(0, 0.25)))
        for index in range(len(self.objects)):
            _add(light, *self._echo(index, band, lit, pulse))
        start = rng.integers(NOISE_BANK - light.size)
        noise = _noise_bank()[start : start + light.size].reshape(light.shape)
        noise = noise * cv2.sqrt(light * COUNTS_PER_ELECTRON + READ_NOISE**2)
        image: Array = cv2.addWeighted(light, 1, noise, 1, SENSOR.black_level, dtype=cv2.CV_8U)
        return image

    def frames(self, pulse: int) -> list[Frame]:
        """What the dual-band driver sends for one trigger of a 10 Hz rig."""
        return [
            Frame(
                source="street",
                time_ns=pulse * 10**8,
                seq=4 * pulse + step,
                data=self.image(step % 2, step < 2, pulse),
                sensor=SENSOR,
                optics=Optics(
                    wavelength_nm=nm,
                    illuminator_nm=nm if step < 2 else 0,
                    range_m=self.range_m,
                    cycle=pulse,
                    step=step,
                    steps=4,
                ),
            )
            for step, nm in enumerate(2 * returns.BANDS_NM.tolist())
        ]

    def truth(self, pulse: int) -> list[TrueBox]:
        found = []
        for index, placed in enumerate(self.objects):
            echoes = [self._echo(index, band, True, pulse) for band in (0, 1)]
            band = int(echoes[1][2].sum() / BAND_RATIO > echoes[0][2].sum())
            left, top, spot = echoes[band]
            left, top = (left, top) - band * self.offset(pulse)
            (x0, x1), (y0, y1) = _extent(spot.max(axis=0)), _extent(spot.max(axis=1))
            found.append(TrueBox(placed.specimen.label, (left + x0, top + y0, left + x1, top + y1)))
        return found

    def _rng(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, *keys])

    def _set_out(self, count: int, visibility_km: float, rng: np.random.Generator) -> list[Placed]:
        """Every usable kind in turn, each in a cell of its own."""
        kinds, across = returns.usable(self.range_m), self._size // CELL_PX
        order, gain = rng.permutation(len(kinds)), returns.gain(self.range_m) * self._response
        placed = []
        for index, cell in enumerate(rng.permutation(across**2)[:count]):
            specimen = kinds[order[index % len(kinds)]].varied(rng)
            x, y = (np.array(divmod(cell, across)) + rng.uniform(0.3, 0.7, 2)) * CELL_PX
            outline = returns.outline(specimen.shape, rng.normal(0, 0.2))
            counts = gain * specimen.power(self.range_m, visibility_km)
            placed.append(Placed(specimen, x, y, outline / outline.sum(), counts))
        return placed

    def _paint_street(self, visibility_km: float, rng: np.random.Generator) -> None:
        """Sunlit walls and foliage, the lasers' diffuse return from them, and stray glints."""
        size = self._size
        albedo = _street(size, rng)
        sun = rng.uniform(0, 45) * np.array([1, 0.8])
        air = returns.transmittance(self.range_m, visibility_km) ** 2
        diffuse = 22 * (100 / self.range_m) ** 0.6 * self._response * air / air[1]
        self._ambient, self._lit = [], []
        specks = rng.uniform((0, 0, 20), (size, size, 110), (size**2 // 20_000, 3))
        for band in (0, 1):
            dx, dy = band * self._offset
            move = np.array([[1, 0, dx], [0, 1, dy]])
            seen = cv2.GaussianBlur(albedo, (0, 0), self._blur[band])
            seen = cv2.warpAffine(seen, move, (size, size), borderMode=cv2.BORDER_REFLECT)
            lit = seen * np.float32(sun[band] + diffuse[band])
            for x, y, counts in specks:
                counts *= self._response[band] * air[band] / air[1] * rng.lognormal(0, 0.2)
                _add(lit, *self._spot(x + dx, y + dy, band, counts))
            self._ambient.append(seen * np.float32(sun[band]))
            self._lit.append(lit)
        self._sun_glints = rng.uniform(0, (size, size, 8 * sun[0]), (size**2 // 60_000, 3))

    def _echo(self, index: int, band: int, lit: bool, pulse: int) -> tuple[int, int, Array]:
        placed, rng = self.objects[index], self._rng(pulse, 2, index)
        fading = returns.scintillation(self.range_m, self._turbulence, rng)
        x, y = (placed.x, placed.y) + rng.normal(0, 0.25, 2) + band * self.offset(pulse)
        glow = placed.specimen.glow * rng.lognormal(0, 0.1, 2)[int(lit)]
        energy = 10 ** self._rng(pulse, 3, band).normal(0, 0.01)
        counts = placed.counts[band] * (lit * fading[band] * energy + glow)
        size = placed.specimen.size_px(self.range_m)[band]
        left, top, spot = self._spot(x, y, band, counts, size, placed.outline)
        return left, top, _spilt(spot, SPILL[band])

    def _spot(
        self, x: float, y: float, band: int, counts: float, size: float = 0, outline: Any = None
    ) -> tuple[int, int, Array]:
        """An outline of `size` pixels, or a point, blurred by the point spread; and its corner."""
        blur, reach = self._blur[band], int(0.8 * size) + 7
        left, top = int(x) - reach, int(y) - reach
        points, outline = (GRID * size, outline) if size else (np.zeros(1), np.ones((1, 1)))
        pixels = np.arange(2 * reach + 1)[:, None] + 0.5 - points
        across, down = (np.exp(-0.5 * ((pixels - at) / blur) ** 2) for at in (x - left, y - top))
        return left, top, down @ outline @ across.T * (counts / (2 * np.pi * blur**2))


def _street(size: int, rng: np.random.Generator) -> Array:
    """Albedo from 0 to 1: foliage, with buildings and their windows in front."""
    albedo = np.full((size, size), 0.45, np.float32)
    for grain, depth in (64, 0.14), (16, 0.08), (5, 0.06):
        coarse = rng.normal(0, depth, (size // grain + 2,) * 2).astype(np.float32)
        albedo += cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC)
    for _ in range(size**2 // 25_000):
        x, y, width, height = rng.integers((0, 0, 30, 30), (size, size, 170, 220))
        wall, pitch = albedo[y : y + height, x : x + width], rng.integers(8, 28)
        rows, columns = (np.arange(length) % pitch >= pitch / 2 for length in wall.shape)
        wall[:] = rng.uniform(0.2, 1) * np.where(np.outer(rows, columns), rng.uniform(0.2, 1.3), 1)
    return albedo.clip(0.02, 1)


def _spilt(spot: Array, share: float) -> Array:
    """Charge above the full well fills the nearest pixels that still have room."""
    if spot.max() <= FULL_WELL:
        return spot
    charge = share * (spot - FULL_WELL).clip(0).sum()
    order = np.argsort(-cv2.GaussianBlur(spot, (0, 0), 2), axis=None)
    held = spot.clip(0, FULL_WELL).ravel()
    room = FULL_WELL - held[order]
    held[order] += (charge - room.cumsum() + room).clip(0, room)
    return np.reshape(held, spot.shape)


def _add(image: Array, left: int, top: int, spot: Array) -> None:
    part = image[max(top, 0) : max(top + len(spot), 0), max(left, 0) : max(left + len(spot), 0)]
    part += spot[max(-top, 0) :, max(-left, 0) :][: part.shape[0], : part.shape[1]]


def _extent(profile: Array) -> tuple[float, float]:
    fine = np.arange(0, len(profile), 0.05)
    values = np.interp(fine, np.arange(len(profile)) + 0.5, profile)
    above = fine[values >= BOX_LEVEL * profile.max()]
    return above[0] - BOX_MARGIN_PX, above[-1] + BOX_MARGIN_PX


@cache
def _noise_bank() -> Array:
    """Images take their noise from random places in it, which costs far less than drawing it."""
    return np.random.default_rng(0).standard_normal(NOISE_BANK, np.float32)
