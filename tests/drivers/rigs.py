"""Running a driver in the test's own process, on the simulated bench."""

import os
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

from prismd.daemon.arming import Arming
from prismd.drivers.driver import Driver
from prismd.errors import InputError
from prismd.messages import Frame
from prismd.settings import validated
from prismd.sim.camera import SimCamera
from prismd.sim.scene import Scene

CONFIGS = Path(__file__).parents[2] / "configs"
CALIBRATION = str(CONFIGS / "calibrations/sim-lc.csv")
CAMERA = {"kind": "sim", "bits": 12, "scene": {"kind": "sim-polariser", "size": (8, 8)}}


@dataclass
class FakeLink:
    source: str = "rig"
    first_seq: int = 0
    arming: Arming = field(default_factory=Arming)
    changes: list = field(default_factory=list)

    def take_changes(self, apply):
        while self.changes:
            apply(self.changes.pop(0))

    def wait(self, seconds):
        time.sleep(seconds)
        return True

    def lease(self):
        return self.arming.lease()

    def disarm(self, reason):
        self.arming.disarm(reason)


def driver(**table):
    return validated(Driver, table)


def first(count, driver, link=None, kind=Frame):
    """The driver's first few messages of one kind."""
    with closing(driver.messages(link or FakeLink())) as messages:
        return take(count, messages, kind)


def take(count, messages, kind=Frame):
    return list(islice((each for each in messages if isinstance(each, kind)), count))


class Truth(Scene):
    """Its pixels are the bench's true state, so that a frame's stamp can be checked."""

    kind: str = "truth"

    def build(self):
        return self

    def render(self, shot):
        state = shot.wavelength_nm or 0, shot.analyser_deg or 0, shot.exposure_us / 100
        return np.array([[*(50 * value for value in state), sum(shot.lasers_nm), shot.frame]])

    def range_m(self, shot):
        return 123.45


def truthful(**settings):
    return SimCamera(scene=Truth(), bits=16, **settings)


def assert_true_stamp(frame):
    nm, degrees, exposure, lasers = frame.data[0, :4] / (50, 50, 0.5, 1)
    optics = frame.optics
    assert exposure == optics.exposure_us
    assert lasers == (optics.illuminator_nm or 0)
    if optics.illuminator_nm is None:
        assert abs(nm - (optics.wavelength_nm or 0)) < 0.1
        assert abs((degrees - (optics.analyser_deg or 0) + 90) % 180 - 90) < 1


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while True:
        with suppress(InputError):
            if result := condition():
                return result
        assert time.monotonic() < deadline
        time.sleep(0.05)


JUNK = st.binary(max_size=12) | st.sampled_from(
    [b"nan", b"-1", b"1e999", b"9" * 5_000, b"A" * 100_000, b"\r\n", b">", b","]
)


@st.composite
def mutated(draw, data):
    """With a stretch cut out, and perhaps other bytes in its place."""
    start = draw(st.integers(0, len(data)))
    return data[:start] + draw(JUNK) + data[start + draw(st.integers(0, 3)) :]


def cell(channel):
    return {"channel": channel, "calibration": CALIBRATION}


def plugins(folder):
    """An environment in which prismd finds the cameras of `stand_ins`, as an outside package's."""
    info = folder / "stand_ins-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: stand-ins\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[prismd.cameras]\n"
        "obliging = tests.drivers.stand_ins:Obliging\n"
        "stand-in = tests.drivers.stand_ins:StandIn\n"
    )
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), str(CONFIGS.parent)])}
