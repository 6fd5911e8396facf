"""The optical bench that the emulators drive and the simulated cameras look through."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from math import atan2, cos, degrees, hypot, pi, sin
from typing import Protocol

import numpy as np

from prismd.messages import Array
from prismd.sim.scene import Shot, View

LASERS_NM = {1: 808.0, 2: 905.0}
"""The lasers, by the generator's output to which each is wired."""
FIRST_CAMERA_OUTPUT = 3
TRIGGER_VOLTS = 2.0
UNFILTERED_NM = 550.0


class Glide:
    """A quantity that takes time to reach a new value."""

    def __init__(self, value: float) -> None:
        self._path = (0.0, 1.0), (value, value)

    def to(self, value: float, seconds: float) -> None:
        now = time.monotonic()
        self._path = (now, now + seconds + 1e-9), (self.at(now), value)

    def at(self, moment: float) -> float:
        return float(np.interp(moment, *self._path))


@dataclass(frozen=True)
class Edge:
    """One pulse at a generator's output."""

    output: int
    at: float
    """On the `time.monotonic` clock."""
    width_s: float


class Triggered(Protocol):
    def expose_at(self, moment: float) -> None: ...

    def range_m(self) -> float | None: ...


def cell_waves(volts: float, wavelength_nm: float) -> float:
    """A nematic cell's retardance, which falls with voltage and with wavelength."""
    dispersion = 0.88 + 0.12 * (546 / wavelength_nm) ** 2
    return float((60 + 900 / (1 + (volts / 3) ** 3.2)) * dispersion / wavelength_nm)


@dataclass
class Bench:
    """Light passes the retarder (at 45°), the rotator, the mount and the filter, in that order.

    A part is in the light path once its emulator has set it.
    """

    started: float = field(default_factory=lambda: time.monotonic())
    retarder_volts: Glide | None = None
    rotator_volts: Glide | None = None
    mount_deg: Glide | None = None
    filter_nm: Glide | None = None
    blocked: bool = False
    optics_in_place: bool = True
    interlock_closed: bool = True
    cameras: list[Triggered] = field(default_factory=list)
    pulses: deque[Edge] = field(default_factory=lambda: deque(maxlen=10_000))

    def emit(self, edges: list[Edge]) -> None:
        self.pulses.extend(edges)
        for edge in edges:
            if 0 <= (index := edge.output - FIRST_CAMERA_OUTPUT) < len(self.cameras):
                self.cameras[index].expose_at(edge.at)

    def arrange(self, optics_in_place: bool, blocked: bool, mount_deg: float | None) -> None:
        """Do what a person at the bench would."""
        self.optics_in_place, self.blocked = optics_in_place, blocked
        self.mount_deg = self.mount_deg if mount_deg is None else Glide(mount_deg)

    def range_m(self) -> float | None:
        return self.cameras[0].range_m() if self.cameras else 100.0

    def light(self, shot: Shot, start: float) -> Callable[[View], Array]:
        """Note the state in which an exposure begins. The result renders it once it has ended."""
        end = start + shot.exposure_us / 1e6
        recent = (self.pulses[-i] for i in range(1, min(len(self.pulses), 8) + 1))
        lit = {each.output for each in recent if start <= each.at + each.width_s / 2 <= end}
        lasers = tuple(nm for output, nm in LASERS_NM.items() if output in lit)
        shot = replace(shot, time_s=start - self.started, lasers_nm=lasers)
        first = self._parts(shot, start)

        def render(view: View) -> Array:
            last = self._parts(shot, end)
            parts = first if first == last else [(w / 2, each) for w, each in first + last]
            if len(parts) == 1 and not self.blocked:
                return view.render(parts[0][1])
            return np.asarray(sum(w * (not self.blocked) * view.render(each) for w, each in parts))

        return render

    def _parts(self, shot: Shot, moment: float) -> list[tuple[float, Shot]]:
        """Ideal analysers, whose weighted sum is the real one for linearly polarised light."""
        nm = self.filter_nm.at(moment) if self.filter_nm else None
        parts_set = self.filter_nm or self.mount_deg or self.rotator_volts or self.retarder_volts
        if not (parts_set and self.optics_in_place):
            return [(1.0, shot)]

        def phase(volts: Glide | None) -> float:
            return 2 * pi * cell_waves(volts.at(moment), nm or UNFILTERED_NM) if volts else 0.0

        mount_deg = self.mount_deg.at(moment) if self.mount_deg else 0
        doubled = phase(self.rotator_volts) + mount_deg * pi / 90
        s1, s2 = cos(doubled) * cos(phase(self.retarder_volts)), sin(doubled)
        angle, share = degrees(atan2(s2, s1)) / 2, (1 + hypot(s1, s2)) / 2
        parts = [(share, angle), (1 - share, angle + 90)] if share < 0.9999 else [(1.0, angle)]
        return [(w, replace(shot, wavelength_nm=nm, analyser_deg=deg % 180)) for w, deg in parts]


@cache
def bench() -> Bench:
    """This process's bench. Each driver has a process, and so a bench, of its own."""
    return Bench()
