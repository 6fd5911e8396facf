"""The `camera` driver: one camera that runs at its own rate."""

import time
from collections.abc import Generator
from functools import partial

from msgspec.structs import replace

from prismd.drivers.cameras.camera import START_S, Picture, Trigger, no_frame
from prismd.drivers.cameras.metering import CameraDriver, Ceiling, Meter
from prismd.drivers.device import LOOK_S, Timeout
from prismd.drivers.driver import IDLE_S, Link, Probes
from prismd.drivers.outbox import Outbox
from prismd.messages import Message, Optics, PlannedSensor, Sensor

RATE_SPAN_S, RATE_TOLERANCE = 3.0, 0.1
"""A camera's rate is measured over this long, and may be off by this share."""
UNSURE_FRAMES = 3
"""After a change of exposure, so many may be on their way with the old one."""


class FreeRunning(CameraDriver):
    """An area camera, a polarisation camera, or a line-scan spectral camera."""

    kind: str = "camera"
    triggered: bool = False
    """Something else, such as an encoder, triggers each frame, so a pause is no fault."""

    def sensor(self) -> Sensor | None:
        return PlannedSensor.of(self.camera.expected(), Optics())

    def probes(self) -> Probes:
        return {"camera": partial(self.camera.probe, self._trigger)}

    def messages(self, link: Link) -> Generator[Message, None, None]:
        with self.camera.open() as stream:
            meter, ceiling = Meter(stream, self), Ceiling(stream)
            optics = Optics(exposure_us=meter.exposure_us[None], gain_db=stream.gain_db)
            patience_s = self._patience_s(optics)
            stream.start(self._trigger)
            outbox, silence = Outbox(link), Timeout(patience_s + START_S * (not self.triggered))
            rate = _RateCheck(None if self.triggered else getattr(stream, "rate_hz", None))
            lost, next_report, changed_ns, unsure = 0, 0.0, 0, 0
            while link.wait(0):
                link.take_changes(meter.change)
                if (exposure_us := meter.exposure_us[None]) != optics.exposure_us:
                    old, optics = optics, replace(optics, exposure_us=exposure_us)
                    patience_s = max(map(self._patience_s, (old, optics)))
                    silence, changed_ns, unsure = Timeout(patience_s), time.time_ns(), UNSURE_FRAMES
                if picture := stream.fetch(LOOK_S):
                    silence, seq = Timeout(patience_s), link.first_seq + picture.number
                    lost, outbox.seq = lost + seq - outbox.seq, seq
                    rate.note(picture)
                    if unsure:
                        unsure -= picture.time_ns > changed_ns
                        yield outbox.gap("the exposure was changing", time_ns=picture.time_ns)
                    else:
                        sensor = ceiling.note(picture.data)
                        yield outbox.frame(picture.data, sensor, optics, picture.time_ns)
                        if meter.note(None, picture.data, sensor):
                            meter.adapt()
                elif silence.expired():
                    if not self.triggered:
                        raise no_frame(stream, silence.seconds)
                    silence.restart()
                    stream.expose()  # fails if the camera has gone
                yield from outbox.idle()
                if time.monotonic() >= next_report:
                    next_report = time.monotonic() + IDLE_S
                    meter.adapt()
                    counts = {"lost": lost, "incomplete": stream.incomplete}
                    yield from outbox.state(
                        "camera",
                        identity=stream.identity,
                        exposure_us=exposure_us,
                        **counts,
                        **rate.problem,
                    )

    def _patience_s(self, optics: Optics) -> float:
        return IDLE_S if self.triggered else self.camera.patience_s(optics.exposure_us)

    @property
    def _trigger(self) -> Trigger:
        return "line" if self.triggered else "free"


class _RateCheck:
    """A camera may read a rate back and still run at another, as if its rate switch is off."""

    def __init__(self, wanted_hz: float | None) -> None:
        self.problem: dict[str, str] = {}
        self._wanted_hz = wanted_hz
        self._since: tuple[int, int] | None = None

    def note(self, picture: Picture) -> None:
        number, time_ns = self._since = self._since or (picture.number, picture.time_ns)
        if self._wanted_hz and (span_s := abs(picture.time_ns - time_ns) / 1e9) >= RATE_SPAN_S:
            rate_hz, self._since, self.problem = (picture.number - number) / span_s, None, {}
            if abs(rate_hz / self._wanted_hz - 1) > RATE_TOLERANCE:
                self.problem["problem"] = (
                    f"the camera takes {rate_hz:.3g} frames a second, not {self._wanted_hz:g};"
                    " check its link's bandwidth, or give its rate switch in `names`"
                )
