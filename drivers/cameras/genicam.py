"""The `genicam` camera: GigE Vision, USB3 Vision and CoaXPress, through harvesters."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field

from prismd.drivers.cameras.camera import Camera, Picture, Stream, Trigger
from prismd.drivers.cameras.pixels import PixelFormat
from prismd.drivers.device import DeviceClock, DeviceError
from prismd.messages import Sensor
from prismd.settings import ConfigPath

BUFFER_BYTES = 256 << 20
"""Frames wait here while the driver is busy: 0.7 s of 5 MP at 75 a second."""
BUFFERS = 4, 1_024
GIGE_IDS = 65_535
"""GigE Vision numbers its frames from 1 to this, and then from 1 again."""


class GenICam(Camera):
    """Any GenICam camera whose maker supplies a GenTL producer."""

    kind: str = "genicam"
    serial: str | None = Field(None, coerce_numbers_to_str=True)
    """Needed where there are several cameras; `prismd devices` lists them."""
    producer: ConfigPath | None = None
    """The maker's `.cti` file. By default, all those in `GENICAM_GENTL64_PATH` are tried."""
    pixel_format: str | None = None
    """Such as `Mono8`, `Mono12p`, `Mono12Packed` or `PolarizeMono8`."""
    gain_db: float | None = Field(None, ge=-20, le=100)
    region: tuple[int, int, int, int] | None = None
    """x, y, width and height in pixels. By default the camera keeps its own."""
    trigger_line: str = "Line0"
    """The input to which a pulse generator is wired."""
    nodes: dict[str, bool | int | float | str] = Field({})
    """Any other features, set in this order. `"GainSelector=Red.Gain"` sets a selector first."""

    def expected(self) -> Sensor | None:
        named = PixelFormat.named(self.pixel_format) if self.pixel_format else None
        return self.sensor(None, named.bits, bayer=named.bayer) if named else self.sensor(None, 16)

    @contextmanager
    def open(self) -> Iterator[Stream]:
        from prismd.drivers.cameras import gentl

        try:
            with gentl.acquire([self.producer] if self.producer else [], self.serial) as opened:
                yield GenICamStream(self, *opened)
        except gentl.ERRORS as error:
            name = f"camera {self.serial}" if self.serial else "the camera"
            raise DeviceError(f"{name} failed: {gentl.cause(error)}") from None


class GenICamStream:
    def __init__(self, settings: GenICam, acquirer: Any, name: str) -> None:
        from prismd.drivers.cameras.gentl import ERRORS, IncompleteCounter
        from prismd.drivers.cameras.nodes import Nodes

        self._settings, self._acquirer, self._errors = settings, acquirer, ERRORS
        self._nodes = nodes = Nodes(acquirer.remote_device.node_map, name)
        self._configure()
        pixel_format = nodes.get("PixelFormat")
        self._format = PixelFormat.named(pixel_format)
        self._shape = rows, columns = nodes.get("Height"), nodes.get("Width")
        if (self._format.polarised or self._format.bayer) and settings.layout != "mosaic":
            raise DeviceError(f'{name}: {pixel_format} needs layout = "mosaic"')
        phase = self._mosaic_phase(name) if settings.layout == "mosaic" else (0, 0)
        self.identity = f"{name}, {columns}×{rows} {pixel_format}"
        self.sensor = settings.sensor(self._shape, self._format.bits, phase, self._format.bayer)
        self.gain_db: float | None = nodes.get("Gain")
        self.incomplete = 0
        self._clock = DeviceClock()
        self._number, self._restarts = -1, False
        self._frame_id: int | None = None
        self._taken: tuple[int, Picture] | None = None
        acquirer.add_callback(acquirer.Events.INCOMPLETE_BUFFER, IncompleteCounter(self))

    def expose(self, exposure_us: float | None = None) -> float | None:
        if exposure_us is not None:
            self._nodes.set("ExposureTime", float(exposure_us))
        exposure: float | None = self._nodes.get("ExposureTime")
        return exposure

    def start(self, trigger: Trigger) -> None:
        nodes, settings = self._nodes, self._settings
        # A camera with no trigger is started afresh for each exposure, so nothing stale comes.
        self._restarts = trigger == "software" and not nodes.has("TriggerMode")
        if trigger != "free" and not self._restarts:
            source = "Software" if trigger == "software" else settings.trigger_line
            nodes.prefer("AcquisitionFrameRateEnable", False)
            nodes.prefer("TriggerSelector", "FrameStart")
            nodes.set("TriggerSource", source)
            if trigger == "line" and "TriggerActivation" not in settings.nodes:
                nodes.prefer("TriggerActivation", "RisingEdge")
            nodes.set("TriggerMode", "On")
        wanted = BUFFER_BYTES // nodes.get("PayloadSize", 1) if trigger == "free" else 0
        self._acquirer.num_buffers = int(np.clip(wanted, *BUFFERS))
        if not self._restarts:
            self._acquirer.start()

    def trigger(self) -> None:
        if not self._restarts:
            self._nodes.set("TriggerSoftware", True)
            return
        settings = self._settings
        patience = settings.timeout_s + (self.expose() or 0) / 1e6 + 1 / (settings.rate_hz or 1)
        self._acquirer.start()
        # The first frame's exposure may have begun too early.
        self._taken = self._next(patience) and self._next(patience)
        self._acquirer.stop()

    def ticks(self) -> int:
        if not self._nodes.has("TimestampLatch"):
            return 0
        self._nodes.set("TimestampLatch", True)
        return int(self._nodes.get("TimestampLatchValue", 0))

    def fetch(self, timeout_s: float) -> Picture | None:
        got, self._taken = self._taken if self._restarts else self._next(timeout_s), None
        if got is None:
            return None
        frame_id, picture = got
        if not self._restarts and self._frame_id is not None:
            wrapped = frame_id < self._frame_id and self._frame_id > GIGE_IDS // 2
            self._number += max(frame_id - self._frame_id + GIGE_IDS * wrapped - 1, 0)
        self._number, self._frame_id = self._number + 1, frame_id
        return replace(picture, number=self._number)

    def _next(self, timeout_s: float) -> tuple[int, Picture] | None:
        """The next whole frame's id, and its picture."""
        deadline = time.monotonic() + timeout_s
        while True:
            left = max(deadline - time.monotonic(), 1e-4)  # 0 would wait for ever
            damaged = self.incomplete
            if buffer := self._acquirer.try_fetch(timeout=left, is_raw=True):
                try:
                    got = self._copy(buffer)
                finally:
                    buffer.parent.queue_buffer(buffer)
                if got:
                    return got
                self.incomplete += 1
            if damaged == self.incomplete or time.monotonic() > deadline:
                return None

    def _copy(self, buffer: Any) -> tuple[int, Picture] | None:
        def info(name: str, default: int = 0) -> int:
            try:
                return int(getattr(buffer, name)) or default
            except self._errors:  # producers may leave any of these out
                return default

        now, (rows, columns) = time.time_ns(), self._shape
        if (info("delivered_image_height", rows), info("width", columns)) != self._shape:
            return None
        filled = np.frombuffer(buffer.raw_buffer, np.uint8)[: info("size_filled") or None]
        data = self._format.decode(filled[info("image_offset") :], rows, columns, info("padding_x"))
        if data is None:
            return None
        stamp = info("timestamp_ns")
        time_ns = self._clock.host_ns(stamp, now) if stamp else now
        picture = Picture(0, time_ns, self._settings.arranged(data), info("timestamp"))
        return info("frame_id"), picture

    def _configure(self) -> None:
        nodes, settings = self._nodes, self._settings
        nodes.prefer("AcquisitionMode", "Continuous")
        nodes.prefer("TriggerMode", "Off")
        # Every frame is stamped with the exposure and gain, so the camera may not change them.
        nodes.prefer("ExposureAuto", "Off")
        nodes.prefer("GainAuto", "Off")
        # Every stage takes counts to be proportional to light.
        nodes.prefer(*("GammaEnable", False) if nodes.has("GammaEnable") else ("Gamma", 1.0))
        if settings.pixel_format:
            nodes.set("PixelFormat", settings.pixel_format)
        for path, value in settings.nodes.items():
            *selectors, name = path.split(".")
            for selector in selectors:
                nodes.set(*selector.partition("=")[::2])
            nodes.set(name, value)
        if settings.region:
            x, y, width, height = settings.region
            nodes.prefer("OffsetX", 0)  # or an old offset may leave no room for the new size
            nodes.prefer("OffsetY", 0)
            for name, value in ("Width", width), ("Height", height), ("OffsetX", x), ("OffsetY", y):
                if value or nodes.has(name):
                    nodes.set(name, value)
        if settings.gain_db is not None:
            nodes.set("Gain", settings.gain_db)
        self.expose(settings.exposure_us)
        if settings.rate_hz:
            nodes.prefer("AcquisitionFrameRateEnable", True)
            nodes.set("AcquisitionFrameRate", settings.rate_hz)

    def _mosaic_phase(self, name: str) -> tuple[int, int]:
        """The sensor's row and column under the first pixel. Offsets apply after any flip."""
        get = self._nodes.get
        for feature in "Binning", "Decimation":
            if get(f"{feature}Horizontal", 1) * get(f"{feature}Vertical", 1) > 1:
                raise DeviceError(f"{name}: {feature.lower()} would mix up the mosaic's angles")
        offsets = get("OffsetY", 0), get("OffsetX", 0)
        if self._format.bayer and (offsets[0] % 4 or offsets[1] % 4):
            raise DeviceError(f"{name}: a colour mosaic's offsets must be multiples of 4")
        row, column = (
            get(size, 0) - 1 - offset if get(flip) else offset
            for offset, flip, size in zip(
                offsets, ("ReverseY", "ReverseX"), ("HeightMax", "WidthMax"), strict=True
            )
        )
        return row, column
