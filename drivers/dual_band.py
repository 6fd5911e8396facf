"""The `dual-band` driver: pulsed lasers, each timed with a camera's exposure."""

import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Literal, Self

from msgspec.structs import replace
from pydantic import Field, SerializeAsAny, model_validator

from prismd.drivers.cameras.camera import Camera, Stream
from prismd.drivers.cameras.shutter import Shutter, Window
from prismd.drivers.device import LOOK_S, DeviceError
from prismd.drivers.driver import Driver, Link, Probes
from prismd.drivers.lasers.generator import Pulse, PulseGenerator, Shot
from prismd.drivers.lasers.interlock import Interlock
from prismd.drivers.lasers.trigger import MAX_DUTY, MAX_RATE_HZ, MAX_WIDTH_US, Trigger
from prismd.drivers.outbox import Outbox
from prismd.drivers.rangefinder import Rangefinder, Readings
from prismd.errors import explain
from prismd.messages import Message, Optics, PlannedSensor, Sensor, State
from prismd.settings import Settings

RATE_CYCLES = 20
TRIGGER_US = 100
"""The width of a camera's trigger, and the pause between two cameras' exposures."""
MAX_EXPOSURE_US = 20_000
UNARMED = "the lasers are not armed; `prismd ctl arm --for SECONDS` arms them"


class Laser(Settings):
    wavelength_nm: float = Field(ge=200, le=5_000)
    width_us: float = Field(ge=0.01, le=MAX_WIDTH_US)
    output: int = Field(ge=1, le=8)
    """The generator's output that triggers it. The laser must be off while that is low."""


@dataclass(frozen=True)
class Exposure:
    """One shot of the generator, and the frames that it makes, by camera."""

    shot: Shot
    frames: dict[int, Optics]

    @property
    def is_ambient(self) -> bool:
        return not any(optics.illuminator_nm for optics in self.frames.values())


class DualBandRig(Driver):
    """Two lasers, and a camera for each or one for both. It fires only while it is armed."""

    kind: str = "dual-band"
    generator: SerializeAsAny[PulseGenerator]
    interlock: Interlock | Literal["unmonitored"]
    """There is no default: say `"unmonitored"` if prismd can't see the interlock."""
    cameras: tuple[SerializeAsAny[Camera], ...] = Field(min_length=1, max_length=2)
    """One that takes each laser in turn, or one for each laser, in the lasers' order."""
    camera_outputs: tuple[int, ...] = (3, 4)
    """The generator's output that triggers each camera."""
    lasers: tuple[Laser, Laser] = (
        Laser(wavelength_nm=808, width_us=200, output=1),
        Laser(wavelength_nm=905, width_us=100, output=2),
    )
    rate_hz: float = Field(10, ge=1, le=MAX_RATE_HZ)
    """Pulses a second from each laser, at most."""
    lead_us: float = Field(50, ge=0, le=10_000)
    """From a camera's trigger to its laser's pulse. It must cover the camera's trigger latency."""
    ambient: bool = True
    """End each cycle with unlit frames, by which daylight, lamps and hot pixels are subtracted."""
    rangefinder: Rangefinder | None = None

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        outputs, most = self.outputs(), self.generator.outputs
        if len({*outputs}) < 2 + len(self.cameras) or not 1 <= min(outputs) <= max(outputs) <= most:
            raise ValueError(f"each laser and camera needs an output of its own, from 1 to {most}")
        if any(camera.layout != "image" for camera in self.cameras):
            raise ValueError('the cameras must have layout = "image"')
        if self.lasers[0].wavelength_nm == self.lasers[1].wavelength_nm:
            raise ValueError("the two lasers must differ in wavelength")
        if (duty := max(each.width_us for each in self.lasers) * self.rate_hz / 1e6) > MAX_DUTY:
            raise ValueError(f"width × rate is a duty of {duty:.2%}; the ceiling is {MAX_DUTY:.0%}")
        self.exposures(self.asked_us())
        return self

    @property
    def emits(self) -> bool:
        return True

    @property
    def silence_s(self) -> float:
        return 5.0  # setting up a generator at 9600 baud takes two

    def sensor(self) -> Sensor | None:
        lit = (Optics(illuminator_nm=laser.wavelength_nm) for laser in self.lasers)
        return PlannedSensor.of(self.cameras[0].expected(), *lit)

    def outputs(self) -> list[int]:
        return [*(each.output for each in self.lasers), *self.camera_outputs[: len(self.cameras)]]

    def asked_us(self) -> list[float]:
        """Each camera's exposure: by default, the longer pulse with the lead on either side."""
        usual = max(each.width_us for each in self.lasers) + 2 * self.lead_us
        return [camera.exposure_us or usual for camera in self.cameras]

    def exposures(self, exposure_us: Sequence[float]) -> list[Exposure]:
        """One cycle. Two cameras expose one after the other, so each sees its own laser alone."""
        two = len(self.cameras) == 2
        starts = 0, exposure_us[0] + TRIGGER_US
        off: dict[int, Pulse | None] = dict.fromkeys(each.output for each in self.lasers)
        triggers = {
            self.camera_outputs[i]: Pulse(starts[i], TRIGGER_US) for i in range(len(self.cameras))
        }
        shots: list[tuple[dict[int, Pulse], dict[int, Optics]]] = []
        for index, laser in enumerate(self.lasers):
            camera, nm = index * two, laser.wavelength_nm
            needed = self.lead_us + laser.width_us
            if not needed <= exposure_us[camera] <= MAX_EXPOSURE_US:
                raise DeviceError(
                    f"the exposure for the {nm:g} nm laser must be {needed:g} to"
                    f" {MAX_EXPOSURE_US} µs, not {exposure_us[camera]:g}"
                )
            if not camera:
                shots.append(({}, {}))
            shots[-1][0][laser.output] = Pulse(starts[camera] + self.lead_us, laser.width_us)
            shots[-1][1][camera] = Optics(
                exposure_us=exposure_us[camera],
                illuminator_nm=nm,
                wavelength_nm=nm if two else None,
            )
        if self.ambient:
            dark = {i: replace(each, illuminator_nm=0) for i, each in shots[0][1].items()}
            shots.append(({}, dark))
        return [Exposure(off | pulses | triggers, frames) for pulses, frames in shots]

    def probes(self) -> Probes:
        probes: Probes = {"generator": partial(self.generator.probe, self.outputs())}
        for i, camera in enumerate(self.cameras):
            probes[f"cameras.{i}"] = partial(camera.probe, "line")
        for key in "interlock", "rangefinder":
            if probe := getattr(getattr(self, key), "probe", None):
                probes[key] = probe
        return probes

    def messages(self, link: Link) -> Generator[Message, None, None]:
        try:
            with ExitStack() as stack:
                opened = stack.enter_context
                dialect = opened(self.generator.open())
                loop = None if self.interlock == "unmonitored" else opened(self.interlock.open())
                trigger = Trigger(link, dialect, loop, self.outputs(), 1 / self.rate_hz)
                streams = [opened(camera.open()) for camera in self.cameras]
                readings = opened(self.rangefinder.open()) if self.rangefinder else None
                names = [dialect.identity, *(stream.identity for stream in streams)]
                yield from _Acquisition(self, link, trigger, streams, readings, names).messages()
        except Exception as error:
            link.disarm(explain(error))
            raise


@dataclass
class _Acquisition:
    settings: DualBandRig
    link: Link
    trigger: Trigger
    streams: list[Stream]
    readings: Readings | None
    names: list[str]

    def __post_init__(self) -> None:
        self._outbox = Outbox(self.link)
        cameras = zip(self.streams, self.settings.cameras, strict=True)
        self._shutters = [Shutter(stream, camera.timeout_s) for stream, camera in cameras]

    def messages(self) -> Iterator[Message]:
        self._timetable()
        for stream in self.streams:
            stream.start("line")
        # Ambient frames need no laser, and switching the lasers' outputs takes ten commands.
        able = (stream for stream in self.streams if hasattr(stream, "switch"))
        tried = [x.switch("software") and x.switch("line") for x in able if self.settings.ambient]
        self._ambient_by_software = sum(tried) == len(self.streams)
        while self.link.wait(0):
            yield from self._report(rate_hz=None)
            yield self._outbox.gap(UNARMED, count=0)
            while not self.link.lease():
                if not self._wait(LOOK_S):
                    return
                for idle in self._outbox.idle():
                    self.trigger.watch()
                    self._timetable()  # fails if a camera has gone
                    yield idle
            exposures = self._timetable()
            with self.trigger.armed():
                ends: deque[float] = deque(maxlen=RATE_CYCLES)
                while (yield from self._cycle(exposures)):
                    ends.append(time.monotonic())
                    yield from self._report(round((len(ends) - 1) / (ends[-1] - ends[0] or 1)))

    def _timetable(self) -> list[Exposure]:
        asked = zip(self.streams, self.settings.asked_us(), strict=True)
        return self.settings.exposures([stream.expose(us) or 0 for stream, us in asked])

    def _cycle(self, exposures: list[Exposure]) -> Generator[Message, None, bool]:
        """Returns False once firing is no longer allowed."""
        outbox = self._outbox
        cycle, steps = outbox.seq, sum(len(each.frames) for each in exposures)
        for exposure in exposures:
            for shutter in self._shutters:
                shutter.clear()
            by_software = exposure.is_ambient and self._ambient_by_software
            if not (window := self._trigger_cameras() if by_software else self._fire(exposure)):
                return False
            time_ns, range_m = time.time_ns(), self._range()
            if self.readings and outbox.seq == cycle:
                yield outbox.range(range_m)
            for camera, asked in exposure.frames.items():
                step = outbox.seq - cycle
                optics = replace(asked, range_m=range_m, cycle=cycle, step=step, steps=steps)
                yield self._shutters[camera].deliver(outbox, optics, window, time_ns)
            if by_software:
                self._switch("line")
        return True

    def _fire(self, exposure: Exposure) -> Window | None:
        if (sent := self.trigger.fire(exposure.shot, self._wait)) is None:
            return None
        delay_us = max(pulse.delay_us for pulse in exposure.shot.values() if pulse)
        return Window(sent, time.monotonic() + delay_us / 1e6, wired=True)

    def _trigger_cameras(self) -> Window:
        self._switch("software")
        sent = time.monotonic()
        for stream in self.streams:
            stream.trigger()
        return Window(sent, time.monotonic())

    def _switch(self, source: str) -> None:
        if not all(hasattr(each, "switch") and each.switch(source) for each in self.streams):
            raise DeviceError(f"a camera no longer changes to its {source} trigger")

    def _wait(self, seconds: float) -> bool:
        """Keep up with the rangefinder meanwhile, so that each reading's age is known."""
        until = time.monotonic() + seconds
        while True:
            self._range()
            if (left := until - time.monotonic()) <= LOOK_S:
                return self.link.wait(max(left, 0))
            if not self.link.wait(LOOK_S):
                return False

    def _range(self) -> float | None:
        return self.readings.latest() if self.readings else None

    def _report(self, rate_hz: int | None) -> Iterator[State]:
        return self._outbox.state(
            "lasers",
            firing=rate_hz is not None,
            rate_hz=rate_hz or 0,
            devices=self.names,
            lost=sum(shutter.lost for shutter in self._shutters),
            doubtful=sum(shutter.doubtful for shutter in self._shutters),
            incomplete=sum(stream.incomplete for stream in self.streams),
        )
