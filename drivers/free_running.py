"""The `camera` driver: one camera that runs at its own rate."""

import time
from collections.abc import Generator
from functools import partial

from pydantic import SerializeAsAny

from prismd.drivers.cameras.camera import START_S, Camera, Picture, Trigger, no_frame
from prismd.drivers.device import LOOK_S, Timeout
from prismd.drivers.driver import IDLE_S, Driver, Link, Probes
from prismd.drivers.outbox import Outbox
from prismd.messages import Message, Optics, PlannedSensor, Sensor

RATE_SPAN_S, RATE_TOLERANCE = 3.0, 0.1
"""A camera's rate is measured over this long, and may be off by this share."""


class FreeRunning(Driver):
    """An area camera, a polarisation camera, or a line-scan spectral camera."""

    kind: str = "camera"
    camera: SerializeAsAny[Camera]
    triggered: bool = False
    """Something else, such as an encoder, triggers each frame, so a pause is no fault."""

    def sensor(self) -> Sensor | None:
        return PlannedSensor.of(self.camera.expected(), Optics())

    def probes(self) -> Probes:
        return {"camera": partial(self.camera.probe, self._trigger)}

    def messages(self, link: Link) -> Generator[Message, None, None]:
        with self.camera.open() as stream:
            optics = Optics(exposure_us=stream.expose(), gain_db=stream.gain_db)
            patience_s = IDLE_S if self.triggered else self.camera.patience_s(optics.exposure_us)
            stream.start(self._trigger)
            outbox, silence = Outbox(link), Timeout(patience_s + START_S * (not self.triggered))
            rate = _RateCheck(None if self.triggered else getattr(stream, "rate_hz", None))
            lost, next_report = 0, 0.0
            while link.wait(0):
                if picture := stream.fetch(LOOK_S):
                    silence, seq = Timeout(patience_s), link.first_seq + picture.number
                    lost, outbox.seq = lost + seq - outbox.seq, seq
                    rate.note(picture)
                    yield outbox.frame(picture.data, stream.sensor, optics, picture.time_ns)
                elif silence.expired():
                    if not self.triggered:
                        raise no_frame(stream, silence.seconds)
                    silence.restart()
                    stream.expose()  # fails if the camera has gone
                yield from outbox.idle()
                if time.monotonic() >= next_report:
                    next_report = time.monotonic() + IDLE_S
                    counts = {"lost": lost, "incomplete": stream.incomplete}
                    yield from outbox.state(
                        "camera", identity=stream.identity, **counts, **rate.problem
                    )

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
