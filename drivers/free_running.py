"""The `camera` driver: one camera that runs at its own rate."""

import time
from collections.abc import Generator

from pydantic import SerializeAsAny

from prismd.drivers.cameras.camera import Camera
from prismd.drivers.device import LOOK_S, DeviceError, Timeout
from prismd.drivers.driver import IDLE_S, Driver, Link, Probes
from prismd.drivers.outbox import Outbox
from prismd.messages import Message, Optics, PlannedSensor, Sensor

START_S = 2.0
"""The first frame may take this much longer."""


class FreeRunning(Driver):
    """An area camera, a polarisation camera, or a line-scan spectral camera."""

    kind: str = "camera"
    camera: SerializeAsAny[Camera]
    triggered: bool = False
    """Something else, such as an encoder, triggers each frame, so a pause is no fault."""

    def sensor(self) -> Sensor | None:
        return PlannedSensor.of(self.camera.expected(), Optics())

    def probes(self) -> Probes:
        return {"camera": self.camera.probe}

    def messages(self, link: Link) -> Generator[Message, None, None]:
        with self.camera.open() as stream:
            optics = Optics(exposure_us=stream.expose(), gain_db=stream.gain_db)
            interval_s = max(1 / (self.camera.rate_hz or 1), (optics.exposure_us or 0) / 1e6)
            patience_s = self.camera.timeout_s + interval_s
            stream.start("line" if self.triggered else "free")
            outbox, silence = Outbox(link), Timeout(patience_s + START_S)
            lost, next_report = 0, 0.0
            while link.wait(0):
                if picture := stream.fetch(LOOK_S):
                    silence, seq = Timeout(patience_s), link.first_seq + picture.number
                    lost, outbox.seq = lost + seq - outbox.seq, seq
                    yield outbox.frame(picture.data, stream.sensor, optics, picture.time_ns)
                elif silence.expired():
                    if not self.triggered:
                        raise DeviceError(
                            f"{stream.identity}: no whole frame for {silence.seconds:.1f} s"
                            f" ({stream.incomplete} incomplete); check its cable and packet size"
                        )
                    silence.restart()
                    stream.expose()  # fails if the camera has gone
                yield from outbox.idle()
                if time.monotonic() >= next_report:
                    next_report = time.monotonic() + IDLE_S
                    counts = {"lost": lost, "incomplete": stream.incomplete}
                    yield from outbox.state("camera", identity=stream.identity, **counts)
