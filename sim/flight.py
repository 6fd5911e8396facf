"""The `sim-flight` driver: an endless, seeded pushbroom flight over known targets."""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from pydantic import Field
from threadpoolctl import threadpool_limits

from prismd.drivers.driver import Driver, Link
from prismd.drivers.outbox import Outbox
from prismd.messages import Array, Message, Pose, Sensor
from prismd.sim import materials
from prismd.sim.pace import DEFAULT_LINE_RATE_HZ, paced

SCALE = 10_000
ORIGIN = 5.62, 52.55
"""The longitude and latitude at which the flight begins, in the fields of a Dutch polder."""
HEIGHT_M, LINE_SPACING_M = 25.0, 0.015
METRES_PER_DEGREE_EAST = 67_833
"""On WGS 84, at that latitude."""
NOISE_BANK = 1 << 21
"""Lines take their noise from random places in one bank, which costs far less than drawing it."""


@dataclass(frozen=True)
class Planted:
    """A target of 2 × 2 pixels from (x, y), which covers `fill` of each."""

    x: int
    y: int
    fill: float


class SimFlight(Driver):
    """Vegetation, soil, shadow and noise, with pieces of green plastic smaller than a pixel.

    It flies east from 52.55° N, 5.62° E, 25 m above flat ground at sea level.
    """

    kind: str = "sim-flight"
    seed: int = Field(0, ge=0)
    samples: int = Field(640, ge=8, le=8_192)
    bands: int = Field(272, ge=4, le=1_024)
    """Spread evenly from 400 to 1,000 nm."""
    rate_hz: float = Field(DEFAULT_LINE_RATE_HZ, gt=0, le=100_000)
    lines: int | None = Field(None, gt=0)
    """Where the flight ends; by default it doesn't."""
    target_every_lines: int = Field(150, ge=0)
    """One target lies in each stretch of this many lines; 0 leaves the ground empty."""
    noise: float = Field(0.004, ge=0, le=0.1)
    """The standard deviation of reflectance in the middle of the range; it rises at the ends."""

    def sensor(self) -> Sensor:
        nm = tuple(np.linspace(400, 1000, self.bands).tolist())
        return Sensor(units="reflectance", scale=SCALE, saturation=65_535, wavelength_nm=nm)

    def messages(self, link: Link) -> Generator[Message, None, None]:
        flight, outbox = Flight(self), Outbox(link)
        with threadpool_limits(1):
            for y in paced(link, self.rate_hz, self.lines):
                frame = outbox.frame(flight.line(y), flight.sensor)
                yield replace(frame, pose=_pose(link.source, frame.time_ns, y))


def _pose(source: str, time_ns: int, y: int) -> Pose:
    """Level and due east from `ORIGIN`."""
    lon, lat = ORIGIN
    return Pose(
        source=source,
        time_ns=time_ns,
        lon=(lon + y * LINE_SPACING_M / METRES_PER_DEGREE_EAST + 180) % 360 - 180,
        lat=lat,
        altitude_m=HEIGHT_M,
        roll_deg=0.0,
        pitch_deg=0.0,
        heading_deg=90.0,
        error_m=0.05,
    )


class Flight:
    """The scene. Each line depends on the settings and its own number alone."""

    def __init__(self, settings: SimFlight) -> None:
        self._settings, self.sensor = settings, settings.sensor()
        nm = np.array(self.sensor.wavelength_nm)
        self.target = materials.green_plastic(nm)
        self._spectra = (SCALE * materials.ground(nm).T).astype("f4")
        self._noise = (SCALE * settings.noise * (1 + ((nm - 680) / 300) ** 4))[:, None].astype("f4")
        rng = np.random.default_rng(settings.seed)
        size = NOISE_BANK + settings.samples * settings.bands
        self._bank = rng.standard_normal(size, np.float32)
        # Five smooth random fields, each a sum of plane waves: cover, vigour, iron, straw, shade.
        waves = rng.normal(0, 1, (2, 5, 24)) * np.geomspace(0.01, 0.15, 24)
        phases = waves[0, ..., None] * np.arange(settings.samples) + rng.uniform(0, 7, (5, 24, 1))
        self._along = waves[1]
        self._across = (np.concatenate([np.cos(phases), np.sin(phases)], 1) / 12**0.5).astype("f4")

    def planted(self, stretch: int) -> Planted:
        every, samples = self._settings.target_every_lines, self._settings.samples
        rng = np.random.default_rng([self._settings.seed, stretch, 1])
        x, y = int(rng.integers(1, samples - 2)), int(rng.integers(max(every - 3, 1)))
        return Planted(x, stretch * every + y, rng.uniform(0.25, 0.7))

    def truth(self, lines: int) -> list[Planted]:
        """The targets that start in the first `lines` lines."""
        every = self._settings.target_every_lines
        targets = map(self.planted, range(-(-lines // every) if every else 0))
        return [target for target in targets if target.y < lines]

    def reflectance(self, y: int) -> Array:
        """Noise-free (bands, samples), times `SCALE`."""
        turn = np.concatenate([np.cos(self._along * y), np.sin(self._along * y)], 1).astype("f4")
        fields = (turn[:, None] @ self._across)[:, 0]
        fields[4] = 2.5 * fields[4] - 3.5
        *ground, shade = 0.5 + 0.5 * np.tanh(fields)
        shares = materials.ground_shares(*ground)
        if every := self._settings.target_every_lines:
            target = self.planted(y // every)
            if target.y <= y < target.y + 2:
                shares[:, target.x : target.x + 2] *= 1 - target.fill
                shares[-1, target.x : target.x + 2] = target.fill
        return np.asarray(self._spectra @ np.concatenate([shares * (1 - shade), shares * shade]))

    def line(self, y: int) -> Array:
        """uint16 (samples, bands), laid out as in a BIL file."""
        values = self.reflectance(y)
        start = np.random.default_rng([self._settings.seed, y]).integers(NOISE_BANK)
        values += self._noise * self._bank[start : start + values.size].reshape(values.shape)
        return values.clip(0, 65_535, out=values).astype(np.uint16).T

    def cube(self, lines: int) -> Array:
        return np.stack([self.line(y).T for y in range(lines)]).transpose(0, 2, 1)
