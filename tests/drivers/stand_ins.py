"""Cameras for what the viky producer can't do: large, damaged, packed or renumbered frames."""

import time
from collections import deque
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from genicam import gentl

from prismd.drivers.cameras.camera import Camera, Picture
from prismd.drivers.cameras.genicam import GenICam, GenICamStream
from prismd.drivers.device import DeviceError


class Node:
    def __init__(self, value, keep=lambda value: value):
        self._value, self._keep, self.min, self.max = value, keep, 0, np.inf

    def get_access_mode(self):
        return 4

    def get_value(self, verify, ignore_cache):
        return self._value

    value = property(
        lambda self: self._value, lambda self, value: setattr(self, "_value", self._keep(value))
    )


class Buffer(SimpleNamespace):
    def __getattr__(self, name):
        raise gentl.NotAvailableException(name)


class Acquirer:
    """Harvesters' acquirer, giving prepared buffers. None stands for an incomplete one."""

    Events = SimpleNamespace(INCOMPLETE_BUFFER=0)
    min_num_buffers = 1

    def __init__(self, buffers=(), **features):
        features = {"Width": 4, "Height": 2, "PixelFormat": "Mono8"} | features
        nodes = {name: Node(value) for name, value in features.items()}
        self.remote_device = SimpleNamespace(node_map=SimpleNamespace(**nodes))
        self.buffers, self.requeued = deque(buffers), 0

    def add_callback(self, event, callback):
        self.on_incomplete = callback.emit

    def start(self):
        pass

    def try_fetch(self, timeout, is_raw):
        if not self.buffers:
            return time.sleep(timeout)
        if (fields := self.buffers.popleft()) is None:
            return self.on_incomplete()
        return Buffer(parent=self, **fields)

    def queue_buffer(self, buffer):
        self.requeued += 1


class Sensor(Acquirer):
    """Exposes by the clock. Like a real camera, it loses frames while no buffer is free."""

    def __init__(self, columns, rows, rate_hz):
        size = columns * rows
        super().__init__(Width=columns, Height=rows, PayloadSize=size, AcquisitionFrameRate=rate_hz)
        self._size, self._rate_hz, self._exposed = size, rate_hz, 0

    def start(self):
        self._memory = [bytes([i % 256]) * self._size for i in range(self.num_buffers)]
        self._start = time.monotonic()

    def try_fetch(self, timeout, is_raw):
        if not self.buffers:
            due = self._start + (self._exposed + 1) / self._rate_hz
            time.sleep(np.clip(due - time.monotonic(), 0, timeout))
        while self._exposed + 1 <= (time.monotonic() - self._start) * self._rate_hz:
            self._exposed += 1
            if len(self.buffers) < self.num_buffers:
                memory = self._memory[self._exposed % self.num_buffers]
                self.buffers.append({"raw_buffer": memory, "frame_id": self._exposed})
        return super().try_fetch(0, is_raw)


class StandIn(GenICam):
    """The GenICam camera with all but its producer. It forgets its settings when it is closed."""

    cable: Path = Path()
    """It is plugged in while this exists."""

    @contextmanager
    def open(self):
        if not self.cable.exists():
            raise DeviceError("there is no camera")
        acquirer = Sensor(*self.region[2:], self.rate_hz)
        fetch = acquirer.try_fetch
        acquirer.remote_device.node_map.ExposureTime = Node(5.0, lambda us: min(us, 1e4))
        acquirer.try_fetch = lambda **how: fetch(**how) if self.cable.exists() else None
        yield GenICamStream(self, acquirer, "stand-in")


class Obliging(Camera):
    """Has a frame whenever one is awaited, for a generator that runs in another process."""

    @contextmanager
    def open(self):
        numbers = iter(range(10**9))

        def fetch(timeout_s):
            return Picture(next(numbers), 0, np.zeros((2, 2), "u1")) if timeout_s else None

        yield SimpleNamespace(
            identity="obliging",
            sensor=self.sensor((2, 2), 8),
            gain_db=None,
            incomplete=0,
            expose=lambda exposure_us=None: 300.0,
            start=lambda trigger: None,
            ticks=lambda: 0,
            fetch=fetch,
        )
