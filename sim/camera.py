"""The `sim` camera, which sees a scene through the simulated bench."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from pydantic import Field, SerializeAsAny

from prismd.drivers.cameras.camera import Camera, Picture, Stream, Trigger
from prismd.drivers.device import DeviceError, sleep_until
from prismd.messages import Array, Sensor
from prismd.sim.bench import bench
from prismd.sim.mosaic import Mosaic, MosaicView
from prismd.sim.polariser import Polariser
from prismd.sim.scene import Scene, Shot, View

DEFAULT_EXPOSURE_US, DEFAULT_RATE_HZ = 10_000.0, 10.0
WIRE_S = 0.002
"""How often a camera that waits for a trigger looks for one."""

Fault = Literal["lost", "incomplete", "deaf", "late", "stray", "stray-close", "stray-after"]
"""`deaf` misses the trigger, so that the frame isn't even counted. `stray` and `stray-close` are
busy with an earlier false trigger. `stray-after` misses the trigger and takes a later false one."""
STRAYS_S = {"stray": -0.02, "stray-close": -0.0005, "stray-after": 0.03}


class SimCamera(Camera):
    """A camera on the simulated bench. The first is wired to a generator's output 3."""

    kind: str = "sim"
    scene: SerializeAsAny[Scene]
    bits: int = Field(8, ge=8, le=16)
    readout_ms: float = Field(0, ge=0, le=10_000)
    """From the end of an exposure to the arrival of its frame."""
    faults: dict[int, Fault] = Field({})
    """What goes wrong at which trigger, counted from 0."""
    lacks: tuple[Literal["clock", "counter", "software-trigger"], ...] = ()
    """What it can't do: tell its time, count triggers, or leave its trigger line while it runs."""
    mosaic: Mosaic | None = None
    """The colours and errors of a polarisation camera's pixels; by default they have none."""

    def expected(self) -> Sensor:
        return self.sensor(None, self.bits, bayer=(self.mosaic and self.mosaic.bayer) or "")

    def in_even_light(self) -> Self:
        """Before an integrating sphere, whatever its scene."""
        size = self.scene.build().render(Shot()).shape
        sphere = self.scene if isinstance(self.scene, Polariser) else Polariser(dolp=0, size=size)
        return self.model_copy(update={"scene": sphere})

    @contextmanager
    def open(self) -> Iterator[Stream]:
        stream = SimStream(self)
        bench().cameras.append(stream)
        try:
            yield stream
        finally:
            bench().cameras.remove(stream)


@dataclass(frozen=True)
class _Exposure:
    number: int
    began: float
    ready: float
    render: Callable[[View], Array]


class SimStream:
    def __init__(self, settings: SimCamera) -> None:
        self._settings, self._view = settings, settings.scene.build()
        self._shot = Shot(
            camera=len(bench().cameras),
            exposure_us=settings.exposure_us or DEFAULT_EXPOSURE_US,
            bits=settings.bits,
            mosaic_deg=settings.mosaic_deg if settings.layout == "mosaic" else None,
        )
        rows, columns = self._view.render(self._shot).shape
        self.identity = f"simulated camera, {columns}×{rows}, {settings.scene.kind}"
        bayer = settings.expected().bayer or ""
        self.sensor = settings.sensor((rows, columns), settings.bits, bayer=bayer)
        self._dark: Array | float = 0.0
        if settings.mosaic and settings.layout == "mosaic":
            self._view = MosaicView(settings.mosaic, self._view, (rows, columns))
            self._dark = settings.black_level + self._view.dark
        self.gain_db: float | None = None
        self.incomplete = 0
        self.plugged_in = True
        self.faults = dict(settings.faults)
        self.triggers = 0
        self._frames, self._counted, self._due = 0, 0, 0.0
        self._trigger: Trigger | None = None
        self._queue: deque[_Exposure] = deque()

    def expose(self, exposure_us: float | None = None) -> float:
        self._answer()
        self._shot = replace(self._shot, exposure_us=exposure_us or self._shot.exposure_us)
        return self._shot.exposure_us

    def start(self, trigger: Trigger) -> None:
        self._trigger, self._due = trigger, time.monotonic()

    def trigger(self) -> None:
        self._answer()
        self._begin(time.monotonic())

    def ticks(self) -> int:
        return 0 if "clock" in self._settings.lacks else round(time.monotonic() * 1e9)

    def count_triggers(self) -> int | None:
        return None if "counter" in self._settings.lacks else self._counted

    def switch(self, trigger: Trigger) -> bool:
        if able := "software-trigger" not in self._settings.lacks:
            self._trigger = trigger
        return able

    def expose_at(self, moment: float) -> None:
        if self._trigger == "line":
            self._begin(moment)

    def range_m(self) -> float | None:
        now_s = time.monotonic() - bench().started
        return self._view.range_m(replace(self._shot, time_s=now_s, frame=self._frames))

    def fetch(self, timeout_s: float) -> Picture | None:
        deadline = time.monotonic() + timeout_s
        while not self._queue:
            if self._trigger == "free" and self._due <= deadline:
                # Rendering may be slower than a sensor, and then the frames come less often.
                start = max(self._due, time.monotonic() - 1)
                rate_hz = self._settings.rate_hz or DEFAULT_RATE_HZ
                self._due = start + max(1 / rate_hz, self._shot.exposure_us / 1e6)
                self._begin(start)
            elif time.monotonic() >= deadline:
                return None
            else:
                sleep_until(min(time.monotonic() + WIRE_S, deadline))
        sleep_until(min(self._queue[0].ready, deadline))
        if self._queue[0].ready > deadline:
            return None
        exposure, largest = self._queue.popleft(), 2**self._settings.bits - 1
        counts, kind = exposure.render(self._view), np.min_scalar_type(largest)
        if counts.dtype != kind or np.any(self._dark):
            counts = np.rint((counts + self._dark).clip(0, largest)).astype(kind)
        time_ns = time.time_ns() - round((time.monotonic() - exposure.ready) * 1e9)
        data = self._settings.arranged(counts)
        return Picture(exposure.number, time_ns, data, round(exposure.began * 1e9))

    def _begin(self, moment: float) -> None:
        fault, self.triggers = self.faults.get(self.triggers), self.triggers + 1
        if fault == "deaf" or not self.plugged_in:
            return
        number, self._frames = self._frames, self._frames + 1
        self.incomplete += fault == "incomplete"
        self._counted += 1 + (fault in ("stray", "stray-close"))
        if fault not in ("lost", "incomplete"):
            settings, moment = self._settings, moment + STRAYS_S.get(fault or "", 0)
            delay_s = 1.5 * settings.timeout_s if fault == "late" else settings.readout_ms / 1e3
            render = bench().light(replace(self._shot, frame=number), moment)
            ready = moment + self._shot.exposure_us / 1e6 + delay_s
            self._queue.append(_Exposure(number, moment, ready, render))

    def _answer(self) -> None:
        if not self.plugged_in:
            raise DeviceError(f"{self.identity} stopped answering")
