"""The `plan` driver: a camera behind optics that step through wavelengths and angles."""

import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import count, pairwise, product
from math import prod
from typing import Annotated, Any, Self

from msgspec.structs import replace
from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from prismd.drivers.cameras.camera import Stream
from prismd.drivers.cameras.metering import Band, CameraDriver, Meter
from prismd.drivers.cameras.shutter import LATENCY_S, Shutter, Window
from prismd.drivers.device import LOOK_S, sleep_until
from prismd.drivers.driver import Link, Probes
from prismd.drivers.optics.optic import Confirmed, Element, Optic
from prismd.drivers.outbox import Outbox
from prismd.messages import Frame, Message, Optics, PlannedSensor, Sensor, State
from prismd.settings import Settings

MAX_STEPS = 4_096
CLEAR_S = 0.003
"""Stale frames are flushed this long before the optics have settled."""
MOVE_S = 20.0
"""Covers the slowest move, with its retries."""
Microseconds = Annotated[float, Field(gt=0, le=60e6)]
OneOrMore = BeforeValidator(lambda given: [given] if isinstance(given, int | float) else given)


class StepGroup(Settings):
    """Every combination of these values, with the last key changing fastest. Each is a number or
    a list."""

    wavelength_nm: Annotated[tuple[Annotated[float, Field(ge=200, le=5_000)], ...], OneOrMore] = ()
    retardance_waves: Annotated[tuple[Annotated[float, Field(ge=0, le=10)], ...], OneOrMore] = ()
    """Of a variable retarder; by default it does nothing."""
    analyser_deg: Annotated[tuple[Annotated[float, Field(ge=-360, le=360)], ...], OneOrMore] = ()
    """By default 0, if the rig has an analyser."""
    exposure_us: Annotated[tuple[Microseconds, ...], OneOrMore] = ()
    """By default the band's, or else the camera's."""

    def axes(self) -> dict[str, tuple[float, ...]]:
        return {field: values for field, values in self if values}


class Plan(CameraDriver):
    """A spectral or spectro-polarimetric camera. Each pass through the plan is one cycle."""

    kind: str = "plan"
    optics: tuple[SerializeAsAny[Optic], ...] = ()
    """They all move at the same time."""
    plan: tuple[StepGroup, ...] = Field(min_length=1)
    band_exposure_us: dict[float, Microseconds] = Field({})
    """By wavelength, such as `{ 450 = 40_000, 700 = 8_000 }`, for steps that state none."""
    global_shutter: bool = False
    """Move the optics as soon as each exposure has ended, while its frame is still on its way.
    Never set it for a rolling shutter, whose last rows expose later."""
    period_s: float = Field(0, ge=0, le=86_400)
    """The least time from the start of one cycle to the start of the next."""
    cycles: int | None = Field(None, ge=1)
    """Stop after this many; by default it goes on."""

    @model_validator(mode="after")
    def _each_value_has_one_device(self) -> Self:
        controlled = [field for optic in self.optics for field in optic.controls()]
        if twice := {field for field in controlled if controlled.count(field) > 1}:
            raise ValueError(f"two of the optics set {twice.pop()}")
        for block in self.plan:
            if unset := block.axes().keys() - {*controlled, "exposure_us"}:
                raise ValueError(f"the plan has {min(unset)}, which none of the optics sets")
            if "wavelength_nm" in controlled and not block.wavelength_nm:
                raise ValueError("each block of the plan needs a wavelength_nm for the filter")
        if sum(prod(map(len, block.axes().values())) for block in self.plan) > MAX_STEPS:
            raise ValueError(f"a plan may have at most {MAX_STEPS:,} steps")
        if unused := self.band_exposure_us.keys() - self.exposures().keys():
            raise ValueError(f"no step at {min(unused):g} nm takes its band_exposure_us")
        return self

    def exposures(self) -> dict[Band, float | None]:
        bands = (step.wavelength_nm for step in self.steps() if not step.exposure_us)
        return {nm: self.band_exposure_us.get(nm or 0, self.camera.exposure_us) for nm in bands}

    def steps(self) -> list[Optics]:
        wanted: list[dict[str, Any]] = [
            dict(zip(block.axes(), values, strict=True))
            for block in self.plan
            for values in product(*block.axes().values())
        ]
        return [Optics(**each, step=i, steps=len(wanted)) for i, each in enumerate(wanted)]

    @property
    def silence_s(self) -> float:
        stated = *(step.exposure_us for step in self.steps()), *self.exposures().values()
        longest_us = max([self.max_auto_exposure_us * self.auto_exposure, *filter(None, stated)])
        return MOVE_S + 4 * (longest_us / 1e6 + self.camera.timeout_s)

    def sensor(self) -> Sensor | None:
        return PlannedSensor.of(self.camera.expected(), *self.steps())

    def check(self) -> None:
        for optic in self.optics:
            optic.check(self.steps())

    def probes(self) -> Probes:
        optics = {f"optics.{i}": partial(self._probe, each) for i, each in enumerate(self.optics)}
        return {"camera": partial(self.camera.probe, "software"), **optics}

    def messages(self, link: Link) -> Generator[Message, None, None]:
        with ExitStack() as stack:
            elements = [stack.enter_context(optic.open()) for optic in self.optics]
            for element, step in product(elements, self.steps()):
                element.accept(step)
            stream = stack.enter_context(self.camera.open())
            threads = stack.enter_context(ThreadPoolExecutor(len(elements) or 1))
            yield from _PlanRun(self, link, stream, elements, threads).messages()

    def _probe(self, optic: Optic) -> str:
        with optic.open() as element:
            for step in self.steps():
                element.accept(step)
            return element.identity


@dataclass
class _PlanRun:
    _settings: Plan
    _link: Link
    _stream: Stream
    _elements: Sequence[Element]
    _threads: ThreadPoolExecutor

    def __post_init__(self) -> None:
        self._steps, self._outbox = self._settings.steps(), Outbox(self._link)
        self._shutter = Shutter(self._stream, self._settings.camera.timeout_s)
        self._meter = Meter(self._stream, self._settings)
        self._kept_us: dict[float | None, float | None] = {}
        """The exposure that was last asked for, and what the camera made of it."""

    def messages(self) -> Generator[Message, None, None]:
        self._stream.start("software")
        # No cycle has fewer than one frame, so this number is new after a restart.
        first, cycles = self._link.first_seq, self._settings.cycles
        due = 0.0
        for cycle in range(first, first + cycles) if cycles else count(first):
            while (left := due - time.monotonic()) > 0 or not self._all_ready():
                if left <= 0:
                    yield from self._report("waiting for the optics to initialise or warm up")
                if not self._link.wait(min(left, LOOK_S) if left > 0 else LOOK_S):
                    return
                self._link.take_changes(self._meter.change)
                yield from self._outbox.idle()
            if not self._link.wait(0):
                return
            due = time.monotonic() + self._settings.period_s
            self._meter.adapt()
            self._link.take_changes(self._meter.change)
            self._kept_us = {}
            yield from self._report("running")
            yield from self._cycle(cycle)

    def _cycle(self, cycle: int) -> Iterator[Message]:
        """A frame is held until the devices have confirmed the next step, which shows that they
        were still there during its exposure."""
        optics = self._confirm(self._steps[0], self._move(self._steps[0]))
        for step, following in pairwise([*self._steps, self._steps[0]]):
            settled = max((element.settled for element in self._elements), default=0)
            sleep_until(settled - CLEAR_S)
            self._shutter.clear()
            sleep_until(settled)
            sent, began_ns = time.monotonic(), time.time_ns()
            self._stream.trigger()
            window, moves = Window(sent, time.monotonic()), None
            if self._settings.global_shutter and optics.exposure_us:
                time.sleep(optics.exposure_us / 1e6 + LATENCY_S)
                moves = self._move(following)
            stamp = replace(optics, cycle=cycle)
            held = self._shutter.deliver(self._outbox, stamp, window, began_ns)
            optics = self._confirm(following, moves or self._move(following))
            if isinstance(held, Frame) and not step.exposure_us:
                self._meter.note(step.wavelength_nm, held.data, held.sensor)
            yield held
            if not self._link.wait(0):
                return

    def _move(self, step: Optics) -> list[Future[Confirmed]]:
        return [self._threads.submit(element.move, step) for element in self._elements]

    def _confirm(self, step: Optics, moves: list[Future[Confirmed]]) -> Optics:
        """Set the exposure meanwhile, and return the state that was read back."""
        asked_us = step.exposure_us or self._meter.exposure_us[step.wavelength_nm]
        if asked_us not in self._kept_us:
            self._kept_us = {asked_us: self._stream.expose(asked_us)}
        confirmed = {field: value for move in moves for field, value in move.result().items()}
        return replace(step, exposure_us=self._kept_us[asked_us], **confirmed)

    def _all_ready(self) -> bool:
        return all(list(self._threads.map(lambda element: element.ready(), self._elements)))

    def _report(self, doing: str) -> Iterator[State]:
        devices = [self._stream.identity, *(each.identity for each in self._elements)]
        counts = {"lost": self._shutter.lost, "incomplete": self._stream.incomplete}
        counts["doubtful"] = self._shutter.doubtful
        bands = {f"{nm or 0:g}": us for nm, us in self._meter.exposure_us.items()}
        return self._outbox.state("plan", doing=doing, devices=devices, exposure_us=bands, **counts)
