"""The `genicam` camera: GigE Vision, USB3 Vision and CoaXPress, through harvesters."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import structs
from pydantic import Field

from prismd.drivers.cameras.camera import Camera, Pair, Picture, Stream, Trigger
from prismd.drivers.cameras.makers import TOP_OF_16_BITS, TOP_OF_16_BITS_BY_VENDOR
from prismd.drivers.cameras.pixels import PixelFormat
from prismd.drivers.device import DeviceClock, DeviceError
from prismd.formats.images import COLOURS
from prismd.messages import Sensor
from prismd.settings import ConfigPath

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
    """Such as `Mono8`, `Mono12p`, `Mono12Packed`, `PolarizeMono8`, `BayerRG8` or `RGB8`."""
    gain_db: float | None = Field(None, ge=-20, le=100)
    gain_step_db: float | None = Field(None, gt=0, le=10)
    """For a camera that has only `GainRaw`: what each step above the least adds."""
    region: tuple[int, int, int, int] | None = None
    """x, y, width and height in pixels. By default the camera keeps its own."""
    trigger_line: str = "Line0"
    """The input to which a pulse generator is wired."""
    nodes: dict[str, bool | int | float | str] = Field({})
    """Any other features, set in this order. `"GainSelector=Red.Gain"` sets a selector first."""
    names: dict[str, str] = Field({})
    """The camera's own name for a standard feature, such as `AcquisitionFrameRateEnable`. With
    `""`, prismd leaves that feature alone."""

    def expected(self) -> Sensor | None:
        return self.describe(PixelFormat.named(self.pixel_format or "Mono16"))

    def describe(
        self, form: PixelFormat, shape: Pair | None = None, phase: Pair = (0, 0), top: int = 0
    ) -> Sensor:
        """`top` is where the camera clips, if that is below the format's largest value."""
        sensor = self.sensor(shape, form.bits, phase, form.bayer)
        if top and not self.saturation:
            sensor = structs.replace(sensor, saturation=min(top, 2**form.bits - 1))
        if self.layout == "image" and (form.bayer or form.channels):
            sensor = structs.replace(sensor, layout="planes", planes=COLOURS)
        return sensor

    @contextmanager
    def open(self) -> Iterator[Stream]:
        from prismd.drivers.cameras import gentl  # only a process that opens a camera needs it

        try:
            with gentl.acquire([self.producer] if self.producer else [], self.serial) as opened:
                yield GenICamStream(self, *opened)
        except gentl.ERRORS as error:
            name = f"camera {self.serial}" if self.serial else "the camera"
            raise DeviceError(f"{name} failed: {gentl.cause(error)}") from None


class GenICamStream:
    def __init__(self, settings: GenICam, acquirer: Any, name: str, usb_cameras: int = 0) -> None:
        from prismd.drivers.cameras import gentl
        from prismd.drivers.cameras.controls import Controls

        self._settings, self._acquirer, self._gentl = settings, acquirer, gentl
        self._nodes = nodes = Controls(acquirer.remote_device.node_map, name, settings.names)
        nodes.transcribe("as found")
        self._configure()
        self.gain_db = nodes.set_gain(settings.gain_db, settings.gain_step_db)
        self.rate_hz: float | None = settings.rate_hz
        nodes.transcribe("as set")
        pixel_format = nodes.get("PixelFormat")
        self._format = form = PixelFormat.named(pixel_format)
        self._shape = rows, columns = nodes.get("Height"), nodes.get("Width")
        if settings.layout not in form.layouts:
            raise DeviceError(f'{name}: {pixel_format} needs layout = "{form.layouts[0]}"')
        phase = self._mosaic_phase(name) if settings.layout == "mosaic" else (0, 0)
        self.identity = f"{name}, {columns}×{rows} {pixel_format}"
        self.sensor = settings.describe(form, self._shape, phase, self._clips_at(name))
        self.incomplete = 0
        self._clock, self._usb_cameras = DeviceClock(), usb_cameras
        self._number, self._restarts, self._counts = -1, False, False
        self._frame_id: int | None = None
        self._taken: Picture | None = None
        acquirer.add_callback(acquirer.Events.INCOMPLETE_BUFFER, gentl.IncompleteCounter(self))

    def expose(self, exposure_us: float | None = None) -> float | None:
        if exposure_us is not None:
            self._nodes.set_exposure(exposure_us, keep_rate=bool(self._settings.rate_hz))
        kept: float | None = self._nodes.get("ExposureTime")
        if kept is None and self._nodes.get("Width") is None:
            raise DeviceError(f"{self._nodes.camera} stopped answering")
        return kept

    def start(self, trigger: Trigger) -> None:
        nodes, settings, acquirer = self._nodes, self._settings, self._acquirer
        # A camera with no trigger is started afresh for each exposure, so nothing stale comes.
        self._restarts = trigger == "software" and not nodes.has("TriggerMode")
        if trigger != "free" and not self._restarts:
            rising = trigger == "line" and "TriggerActivation" not in settings.nodes
            nodes.enable_trigger(self._source(trigger), "RisingEdge" if rising else None)
            with suppress(DeviceError):  # then each frame says that it is in doubt
                self._counts = nodes.select_counter(settings.trigger_line)
        payload = nodes.get("PayloadSize") or 1
        count = self._gentl.buffer_count(payload, trigger == "free", self._usb_cameras)
        acquirer.num_buffers = max(count, acquirer.min_num_buffers, 1)
        try:
            if not self._restarts:
                acquirer.start()
        except self._gentl.ERRORS as error:
            why = self._gentl.cause(error) + f"; {self._gentl.USB_ADVICE}" * bool(self._usb_cameras)
            raise DeviceError(f"{self.identity} won't start: {why}") from None

    def switch(self, trigger: Trigger) -> bool:
        try:
            self._nodes.prefer("TriggerSource", self._source(trigger))
        except DeviceError:
            return False
        return True

    def count_triggers(self) -> int | None:
        return self._nodes.get("CounterValue") if self._counts else None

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
        picture, self._taken = self._taken if self._restarts else self._next(timeout_s), None
        if picture is None:
            return None
        frame_id = picture.number
        if not self._restarts and self._frame_id is not None:
            wrapped = frame_id < self._frame_id and self._frame_id > GIGE_IDS // 2
            self._number += max(frame_id - self._frame_id + GIGE_IDS * wrapped - 1, 0)
        self._number, self._frame_id = self._number + 1, frame_id
        return replace(picture, number=self._number)

    def _next(self, timeout_s: float) -> Picture | None:
        """The next whole frame, numbered with the camera's frame id."""
        deadline = time.monotonic() + timeout_s
        while True:
            left = max(deadline - time.monotonic(), 1e-4)  # 0 would wait for ever
            damaged = self.incomplete
            if buffer := self._acquirer.try_fetch(timeout=left, is_raw=True):
                try:
                    if picture := self._copy(buffer):
                        return picture
                finally:
                    buffer.parent.queue_buffer(buffer)
                self.incomplete += 1
            if damaged == self.incomplete or time.monotonic() > deadline:
                return None

    def _copy(self, buffer: Any) -> Picture | None:
        def info(name: str, default: int = 0) -> int:
            try:
                return int(getattr(buffer, name)) or default
            except self._gentl.ERRORS:  # producers may leave any of these out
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
        if self.sensor.planes:
            data = self._format.colour_planes(data)
        return Picture(info("frame_id"), time_ns, self._settings.arranged(data), info("timestamp"))

    def _configure(self) -> None:
        nodes, settings = self._nodes, self._settings
        nodes.prefer("AcquisitionMode", "Continuous")
        nodes.disable_triggers()
        # Every frame is stamped with the exposure and gain, so the camera may not change them.
        nodes.prefer("ExposureAuto", "Off")
        nodes.prefer("GainAuto", "Off")
        if settings.pixel_format:
            nodes.set("PixelFormat", settings.pixel_format)
        # Stages take counts to be proportional to light, but colour is for models of ordinary
        # pictures.
        if settings.layout != "image" or "Mono" in nodes.get("PixelFormat"):
            nodes.prefer(*("GammaEnable", False) if nodes.has("GammaEnable") else ("Gamma", 1.0))
        with suppress(DeviceError):  # `nodes` may need this for an exposure, or first allow it
            if settings.rate_hz:
                nodes.approach_rate(settings.rate_hz)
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
        if settings.rate_hz:
            nodes.approach_rate(settings.rate_hz)
            self.expose(settings.exposure_us)
            nodes.set("AcquisitionFrameRate", settings.rate_hz)
        self.expose(settings.exposure_us)  # a camera may have shortened it to suit the rate

    def _source(self, trigger: Trigger) -> str:
        return "Software" if trigger == "software" else self._settings.trigger_line

    def _clips_at(self, name: str) -> int:
        """A format may have more bits than the sensor, whose own then lie at either end."""
        bits, stated = self._format.bits, self._nodes.get("PixelDynamicRangeMax")
        depth = re.sub(r"\D", "", str(self._nodes.get("AdcBitDepth", bits)))
        top: int = 2**bits - 2 ** max(bits - int(depth or bits), 0)
        if bits < 16:
            return top
        by_vendor = (top for vendor, top in TOP_OF_16_BITS_BY_VENDOR.items() if vendor in name)
        return min(stated or next(by_vendor, top), TOP_OF_16_BITS)

    def _mosaic_phase(self, name: str) -> tuple[int, int]:
        """The sensor's row and column under the first pixel. Offsets apply after any flip."""
        get = self._nodes.get
        for feature in "Binning", "Decimation":
            if get(f"{feature}Horizontal", 1) * get(f"{feature}Vertical", 1) > 1:
                raise DeviceError(f"{name}: {feature.lower()} would mix up the mosaic's angles")
        row, column = get("OffsetY", 0), get("OffsetX", 0)
        if self._format.bayer and (row % 4 or column % 4):
            raise DeviceError(f"{name}: a colour mosaic's offsets must be multiples of 4")
        return (
            get("HeightMax", 0) - 1 - row if get("ReverseY") else row,
            get("WidthMax", 0) - 1 - column if get("ReverseX") else column,
        )
