"""Where a running camera clips, and the exposures that an operator or its pictures ask for."""

from contextlib import suppress

import numpy as np
from msgspec.structs import replace
from pydantic import Field, SerializeAsAny

from prismd.drivers.cameras.camera import EXPOSED_SHARE, Camera, Stream
from prismd.drivers.device import DeviceError
from prismd.drivers.driver import Driver
from prismd.formats.unstated import PILE, clipping_level
from prismd.messages import Array, Sensor

Band = float | None
"""A filter's wavelength, if there is one."""
SAMPLES, GLINTS = 32_768, 1_000
"""About this many pixels are metered. The brightest one in `GLINTS` is left out."""
DIM, TARGET, BRIGHT = 0.4, 0.7, 0.9
"""Shares of the range. Between the outer two, the exposure stays as it is."""
MAX_STEP, SHORTEST_US = 4.0, 10.0


class CameraDriver(Driver):
    """A driver with one camera and no laser, whose exposure may change while it runs."""

    camera: SerializeAsAny[Camera]
    auto_exposure: bool = False
    """Keep the brightest pixels just below clipping, in each band on its own."""
    max_auto_exposure_us: float = Field(100_000, ge=SHORTEST_US, le=60e6)
    """The longest that `auto_exposure` chooses. It also keeps to the camera's `rate_hz`."""

    def exposures(self) -> dict[Band, float | None]:
        """As stated. None is the one that the camera had."""
        return {None: self.camera.exposure_us}


class Ceiling:
    """A sensor may clip below its format's largest value, which shows once it does."""

    def __init__(self, stream: Stream) -> None:
        self.sensor = self._stated = stream.sensor
        self._highest = 0.0

    def note(self, data: Array) -> Sensor:
        """What this frame's numbers mean. A level holds until any value exceeds it."""
        top, peak = self._stated.saturation or np.inf, data.max()
        if self._highest <= peak != self.sensor.saturation:
            self._highest, level = peak, peak < top and clipping_level(data, least=PILE)
            self.sensor = replace(self._stated, saturation=level) if level else self._stated
        return self.sensor


class Meter:
    """Holds each band's exposure. The camera has accepted each, and is left at the last one set."""

    def __init__(self, stream: Stream, settings: CameraDriver) -> None:
        self._stream, self._own_us = stream, stream.expose()
        self._peaks: dict[Band, float] = {}
        self.change(settings)

    def change(self, settings: Driver) -> None:
        """Take these settings, or raise `DeviceError` and keep the old ones."""
        assert isinstance(settings, CameraDriver)
        if settings.auto_exposure and self._own_us is None:
            raise DeviceError(f"{self._stream.identity} has no exposure for auto_exposure to set")
        stated = settings.exposures().items()
        self.exposure_us = {band: self._set(us or self._own_us) for band, us in stated}
        self._settings = settings
        self._peaks.clear()

    def note(self, band: Band, data: Array, sensor: Sensor) -> bool:
        """Meter a frame that had its band's exposure. Returns whether it is too bright."""
        if self._settings.auto_exposure:
            sample = data.ravel("K")[:: data.size // SAMPLES | 1]  # odd, for a mosaic's sake
            rank = -1 - len(sample) // GLINTS
            peak = float(np.partition(sample, rank)[rank]) - sensor.black_level
            share = peak / max((sensor.saturation or np.inf) - sensor.black_level, 1)
            if share > DIM and sample.min() == sample.max():  # only clipping removes all noise
                share = 1.0
            self._peaks[band] = max(self._peaks.get(band, 1e-9), share)
        return self._peaks.get(band, 0) > BRIGHT

    def adapt(self) -> None:
        """To the brightest frames since the last call."""
        longest_us = self._settings.max_auto_exposure_us
        if rate_hz := self._settings.camera.rate_hz:
            longest_us = min(longest_us, EXPOSED_SHARE * 1e6 / rate_hz)
        while self._peaks:
            band, peak = self._peaks.popitem()
            if (now_us := self.exposure_us[band]) and not DIM <= peak <= BRIGHT:
                factor = min(TARGET / peak, MAX_STEP) if peak < 1 else 1 / MAX_STEP
                wanted_us = min(max(round(now_us * factor, 0), SHORTEST_US), longest_us)
                if abs(wanted_us / now_us - 1) > 1 - BRIGHT:
                    with suppress(DeviceError):  # it is past the camera's own limit
                        self.exposure_us[band] = self._set(wanted_us)

    def _set(self, exposure_us: float | None) -> float | None:
        before_us = self._stream.expose()
        try:
            return before_us if exposure_us == before_us else self._stream.expose(exposure_us)
        except DeviceError:
            self._stream.expose(before_us)
            raise
