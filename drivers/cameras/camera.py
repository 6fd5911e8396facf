"""The contract of a camera."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol, Self

import numpy as np
from pydantic import Field, model_validator

from prismd.drivers.device import DeviceError
from prismd.errors import InputError
from prismd.formats.table import read_table
from prismd.formats.wavelengths import nanometres_per_unit
from prismd.messages import Array, Sensor
from prismd.settings import ConfigFile, Plugin

Trigger = Literal["free", "software", "line"]
Pair = tuple[int, int]
START_S = 2.0
"""The first frame may take this much longer."""
EXPOSED_SHARE = 0.9
"""Of a frame's time. A sensor needs the rest between two exposures."""


@dataclass(frozen=True)
class Picture:
    number: int
    """Counts exposures from 0, lost ones too."""
    time_ns: int
    data: Array
    """As `Camera.arranged` gives it. The receiver owns it."""
    ticks: int = 0
    """When it was exposed, on the clock of `Stream.ticks`; 0 if that is unknown."""
    doubt: str = ""
    """As in `Optics`. A stream leaves it empty."""


class Stream(Protocol):
    """An open camera. Any method raises `DeviceError` once the camera has gone.

    It may also have these:

    - `count_triggers() -> int | None`: the triggers so far, with those that found it busy.
    - `switch(trigger) -> bool`: change between `line` and `software` while it runs, if it can.
    - `rate_hz`: the frame rate that it has confirmed, which the frames are then held to.
    """

    identity: str
    sensor: Sensor
    gain_db: float | None
    incomplete: int
    """How many frames arrived damaged, and were discarded."""

    def expose(self, exposure_us: float | None = None) -> float | None:
        """Set the exposure, if one is given, and read it back. None if the camera has none."""

    def start(self, trigger: Trigger) -> None:
        """Called once, before the first `trigger` or `fetch`."""

    def trigger(self) -> None:
        """Begin one exposure, no sooner than now."""

    def ticks(self) -> int:
        """The camera's own clock now, in any unit; 0 if it can't be read."""

    def fetch(self, timeout_s: float) -> Picture | None:
        """The oldest whole frame, or None if none comes in time."""


class Camera(Plugin):
    """A driver's `camera` table."""

    group = "prismd.cameras"

    layout: Literal["image", "mosaic", "line"] = "image"
    """`image` is grey or colour. `mosaic` is a polarisation camera. `line` is a pushbroom,
    whose rows are bands."""
    exposure_us: float | None = Field(None, gt=0, le=60e6)
    """By default the camera keeps its own."""
    rate_hz: float | None = Field(None, gt=0, le=100_000)
    """Frames a second, when nothing triggers them."""
    black_level: float = Field(0, ge=0, lt=65_535)
    """The counts that darkness gives."""
    saturation: float | None = Field(None, gt=0, le=65_535)
    """The counts at which the sensor clips; by default from the pixel format and the camera."""
    mosaic_deg: tuple[tuple[float, float], tuple[float, float]] = ((90, 45), (135, 0))
    """Analyser angles of the whole sensor's top-left 2×2 pixels, before any offset or flip."""
    wavelengths: ConfigFile | None = None
    """For a pushbroom: a table with a row for each band, of its wavelength and its width, or of
    its number, wavelength and perhaps width."""
    bands_along: Literal["rows", "columns"] = "rows"
    """For a pushbroom: which of the sensor's axes is the spectral one."""
    timeout_s: float = Field(0.5, ge=0.05, le=3_600)
    """How long after its exposure a frame may take to arrive."""

    @model_validator(mode="after")
    def _bands_need_a_pushbroom(self) -> Self:
        if self.wavelengths and self.layout != "line":
            raise ValueError('wavelengths are for a camera with layout = "line"')
        return self

    def open(self) -> AbstractContextManager[Stream]:
        """Connect, apply the settings and read them back. Nothing is exposed yet."""
        raise NotImplementedError

    def probe(self, trigger: Trigger = "free") -> str:
        """Start it, and take a frame unless that would need a pulse on its trigger line."""
        with self.open() as stream:
            stream.start(trigger)
            if trigger == "line":
                return f"{stream.identity}; started, and took no frame, since a line triggers it"
            if trigger == "software":
                stream.trigger()
            patience_s = self.patience_s(stream.expose()) + START_S
            if not (picture := stream.fetch(patience_s)):
                raise no_frame(stream, patience_s)
            counts = f"{picture.data.min()} to {picture.data.max()} counts"
            return f"{stream.identity}; took a frame of {counts}"

    def patience_s(self, exposure_us: float | None) -> float:
        """How long after one frame the next may take."""
        return self.timeout_s + max(1 / (self.rate_hz or 1), (exposure_us or 0) / 1e6)

    def expected(self) -> Sensor | None:
        """What the settings alone tell of its frames."""
        return None

    def sensor(
        self, shape: Pair | None, bits: int, phase: Pair = (0, 0), bayer: str = ""
    ) -> Sensor:
        """What frames of this shape mean. `phase` is the sensor's row and column of pixel 0, 0."""
        fields: dict[str, Any] = {"black_level": self.black_level}
        if self.layout == "mosaic":
            top, bottom = np.roll(self.mosaic_deg, phase, (0, 1)).tolist()
            fields |= {"mosaic_deg": (tuple(top), tuple(bottom)), "bayer": bayer or None}
        elif self.wavelengths:
            fields |= read_bands(self.wavelengths)
            listed = len(fields["wavelength_nm"])
            if shape and listed != (bands := shape[self.bands_along == "columns"]):
                raise DeviceError(
                    f"{self.wavelengths} lists {listed} bands, but the camera gives {bands}"
                    f" {self.bands_along}; check its region and binning"
                )
        saturation = min(self.saturation or np.inf, 2**bits - 1)
        return Sensor(layout=self.layout, units="counts", saturation=saturation, **fields)

    def arranged(self, data: Array) -> Array:
        """The sensor's (rows, columns) as the frame's layout wants them."""
        return data.T if self.layout == "line" and self.bands_along == "rows" else data


def no_frame(stream: Stream, seconds: float) -> DeviceError:
    return DeviceError(
        f"{stream.identity}: no whole frame for {seconds:.1f} s"
        f" ({stream.incomplete} incomplete); check its cable and packet size"
    )


def read_bands(path: Path) -> dict[str, tuple[float, ...]]:
    """The `wavelength_nm` of a `Sensor` and, if the table has them, its `fwhm_nm`."""
    columns = [each for each in read_table(path).rows.T if not np.isnan(each).all()]
    if len(columns) > 1 and columns[0].min() < 100 and (abs(np.diff(columns[0])) == 1).all():
        by_number = np.argsort(columns[0])
        columns = [each[by_number] for each in columns[1:]]
    table = np.array(columns[:2])
    if not (table.size and (table > 0).all() and np.isfinite(table).all()):
        raise InputError(f"{path}: a wavelength or width is missing or not above 0")
    if not ((np.diff(table[0]) > 0).all() or (np.diff(table[0]) < 0).all()):
        raise InputError(f"{path}: the wavelengths must rise or fall from band to band")
    if (table[1:] >= table[0]).any():
        raise InputError(f"{path}: give each band's wavelength first, and then its width")
    table = table * nanometres_per_unit(table[0])
    return dict(zip(("wavelength_nm", "fwhm_nm"), map(tuple, table.tolist()), strict=False))
