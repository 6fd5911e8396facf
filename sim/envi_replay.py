"""The `envi-replay` driver: a finished cube, line by line."""

import logging
import time
from collections.abc import Generator, Iterator
from itertools import islice, pairwise
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from prismd.drivers.driver import Driver, Link
from prismd.drivers.outbox import Outbox
from prismd.errors import InputError
from prismd.formats.capture import optics_of
from prismd.formats.cube import Cube, open_cube
from prismd.formats.line_times import dropped_gap, dropped_lines, line_times
from prismd.formats.navigation import log_beside, read_log
from prismd.messages import Message, Pose, Sensor
from prismd.settings import ConfigFile
from prismd.sim.pace import DEFAULT_LINE_RATE_HZ, paced

LEAD_S = 0.1
"""Poses are sent this far ahead of the lines."""
Speed = Annotated[float, Field(gt=0)] | Literal["max"]


class EnviReplay(Driver):
    """Plays a cube as if its sensor were flying."""

    can_wait: ClassVar[bool] = True

    kind: str = "envi-replay"
    path: ConfigFile
    """The cube's header or data file."""
    speed: Speed = 1.0
    """A factor on the cube's line rate, which is 350 a second unless its header says."""

    def sensor(self) -> Sensor:
        return open_cube(self.path).sensor

    def check(self) -> None:
        dropped_lines(open_cube(self.path))

    def messages(self, link: Link) -> Generator[Message, None, None]:
        cube = open_cube(self.path)
        rate_hz, lines = cube.rate_hz or DEFAULT_LINE_RATE_HZ, cube.data.shape[0]
        optics, out = optics_of(cube.fields, cube.path), Outbox(link)
        dropped, flight = dropped_lines(cube), islice(_flown(cube, link.source), out.seq, None)
        for y in paced(link, rate_hz * (np.inf if self.speed == "max" else self.speed), lines):
            time_ns, poses = next(flight, None) or (time.time_ns(), [])
            yield from poses
            if y in dropped:
                yield dropped_gap(link.source, time_ns, y, dropped[y])
            yield out.frame(cube.data[y : y + 1][0], cube.sensor, optics, time_ns)
        if out.seq < lines:
            yield out.gap("the replay was stopped early", lines - out.seq)
        yield from cube.gaps(link.source, time.time_ns())


def _flown(cube: Cube, source: str) -> Iterator[tuple[int, list[Pose]]]:
    """Each line's `time_ns` and the poses to send before it, if a log lies beside the cube."""
    if cube.grid or not (path := cube.path and log_beside(cube.path)):
        return
    try:
        times, _ = line_times(cube, log := read_log(path))
    except InputError as error:
        logging.getLogger(__name__).warning("%s; replaying without navigation", error)
        return
    log = log.during(times[0] - 3, times[-1] + LEAD_S)
    poses, due = log.poses(source), np.searchsorted(log.time_s, times + LEAD_S).tolist()
    for seconds, (first, last) in zip(times.tolist(), pairwise([0, *due]), strict=True):
        yield round(seconds * 1e9), poses[first:last]
