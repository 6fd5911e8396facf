"""Drivers and emulators in one thread, on a simulated clock, so that no test depends on timing."""

import random
import time
from concurrent.futures import Executor, Future
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache, partial
from importlib import import_module
from pkgutil import walk_packages

import pytest

from prismd import drivers
from prismd.drivers import plan, port
from prismd.drivers.lasers import trigger
from prismd.sim.bench import bench
from prismd.sim.emulators import ports
from tests.drivers import rigs


class Wire:
    """Stands for both a pseudo-terminal and pyserial's line to it."""

    def __init__(self, clock, device):
        self.clock, self.device, self.baud, self.waiting = clock, device, None, b""

    def run(self):
        if (data := self.device.run()) and self.baud == self.device.baud:
            self.waiting += self.clock.damaged(data)

    def write(self, data):
        self._require_port()
        self.device.receive(data * (self.baud == self.device.baud))
        return len(data)

    def read(self, size):
        self._require_port()
        self.clock.sleep(port.POLL_S * bool(size), lambda: self.waiting)
        data, self.waiting = self.waiting[:size], self.waiting[size:]
        return data

    @property
    def in_waiting(self):
        return len(self.waiting)

    def reset_input_buffer(self):
        self.waiting = b""

    def close(self, *_):
        pass

    reset_output_buffer = set_low_latency_mode = close

    def _require_port(self):
        if self not in self.clock.wires.values():
            raise OSError("Input/output error")


class Clock:
    """Stands for the `time` module. The devices run whenever the host sleeps."""

    def __init__(self):
        self.wires, self._now, self._chance = {}, 1_000.0, random.Random(0)
        self.stalls, self.stalled = 0.0, False
        """The chance that host and devices stand still for a second, in each sleep."""
        self._sound, self._change = -1, None

    def monotonic(self):
        return self._now

    def time_ns(self):
        return 1_800_000_000 * 10**9 + round(self._now * 1e9)

    def sleep(self, seconds, until=lambda: False):
        end = self._now + seconds
        if self._chance.random() < self.stalls:
            self._now, self.stalled = self._now + 1, True
            return
        while not until():
            wire = min(self.wires.values(), key=lambda each: each.device.due(), default=None)
            if not wire or wire.device.due() > end:
                self._now = end + 1e-6
                return
            self._now = max(self._now, wire.device.due())
            wire.run()

    def damage(self, sound, change):
        """After so many sound replies or reports, change one."""
        self._sound, self._change = sound, change

    def damaged(self, data):
        self._sound -= 1
        return self._change(data) if self._sound == -1 else data

    @contextmanager
    def terminal(self, device):
        self.wires[path := f"/dev/wire{id(device)}"] = Wire(self, device)
        try:
            yield path
        finally:
            del self.wires[path]

    def open(self, path, baud, **_):
        if path not in self.wires:
            raise FileNotFoundError(2, path)
        self.wires[path].baud, self.wires[path].waiting = baud, b""
        return self.wires[path]


class AtOnce(Executor):
    def submit(self, work, *arguments):
        future = Future()
        try:
            future.set_result(work(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future


def plug(stack, name):
    """Start an emulator by its name, and give it a `path` and a way to `unplug` it."""
    device, own = ports.emulator(f"sim://{name}"), stack.enter_context(ExitStack())
    device.path, device.unplug = own.enter_context(ports.terminal(device)), own.close
    return device


@cache
def _timed_modules():
    names = [each.name for each in walk_packages(drivers.__path__, "prismd.drivers.")]
    names += [f"{ports.__package__}.{each.partition(':')[0]}" for each in ports.EMULATORS.values()]
    names += [ports.Emulator.__module__, "prismd.sim.bench", "prismd.sim.camera"]
    modules = [*map(import_module, {*names}), rigs]
    return [each for each in modules if getattr(each, "time", None) is time]


@contextmanager
def harmless():
    """An empty bench, and a test process that a shot's deadline does not kill."""
    bench.cache_clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trigger, "killed_after", nullcontext)
        yield patch


@contextmanager
def simulated():
    clock = Clock()
    with harmless() as patch, ExitStack() as stack:
        for module in _timed_modules():
            patch.setattr(module, "time", clock)
        patch.setattr(ports, "terminal", clock.terminal)
        patch.setattr(port.serial, "serial_for_url", clock.open)
        patch.setattr(plan, "ThreadPoolExecutor", lambda _: AtOnce())
        clock.plug = partial(plug, stack)
        yield clock
