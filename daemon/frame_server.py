"""Frames for subscribers. Each asks for its next one, so nothing piles up behind a slow one."""

import os
import re
import time
from collections import deque
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Lock

import msgspec
import zmq

from prismd import bus, wire
from prismd.daemon import instance
from prismd.daemon.request_server import answering
from prismd.daemon.state import DaemonState
from prismd.daemon.stream.source_pipeline import Tap
from prismd.errors import InputError
from prismd.messages import Frame

ROOM_BYTES, ROOM_S = 32 << 20, 0.25
"""What waits for a subscriber, before the newest frame."""
IDLE_S = 1.0
"""Nothing is kept for one that has not been asking for this long."""
MAX_SUBSCRIBERS = 32
MIN_SHARED_BYTES = 1 << 20


class _Subscription:
    def __init__(self, taps: list[Tap], wake: int) -> None:
        self.taps, self.asked_at = taps, 0.0
        self.envelope: list[bytes] = []
        """Where the next frame goes, while a request is unanswered."""
        self.buffer: tuple[Path, int] | None = None
        self._frames: deque[tuple[float, Frame]] = deque()
        self._wake, self._lock, self._missed, self._bytes = wake, Lock(), 0, 0
        taps.append(self.put)

    def put(self, frame: Frame) -> None:
        """From the stages' thread, which it never keeps waiting."""
        with self._lock:
            self._frames.append((now := time.monotonic(), frame))
            self._bytes += frame.data.nbytes
            idle = not self.envelope and now - self.asked_at > IDLE_S
            while len(self._frames) > (not idle) and (
                idle or self._bytes > ROOM_BYTES or now - self._frames[0][0] > ROOM_S
            ):
                self._missed += 1
                self._take()
        if self.envelope:
            os.eventfd_write(self._wake, 1)

    def answer(self, socket: bus.Socket) -> None:
        with self._lock:
            if not (self.envelope and self._frames):
                return
            frame, missed, self._missed = self._take(), self._missed, 0
        topic, body, data = wire.encode(frame)
        header = b'%s,"missed":%d}' % (body[:-1], missed)
        shared = self.buffer and len(data) >= MIN_SHARED_BYTES and _written(data, *self.buffer)
        parts = [*self.envelope, topic, header, b"" if shared else data]
        self.asked_at, self.envelope = time.monotonic(), []
        socket.send_multipart(parts, copy=False)

    def _take(self) -> Frame:
        _, frame = self._frames.popleft()
        self._bytes -= frame.data.nbytes
        return frame


class FrameServer:
    def __init__(self, daemon: DaemonState, stack: ExitStack) -> None:
        """It serves until `stack` closes."""
        self._pipelines, self._wake = daemon.pipelines, os.eventfd(0)
        self._subscriptions: dict[tuple[bytes, int], _Subscription] = {}
        stack.callback(self._close)
        limits = {"maxmsgsize": 1_024, "rcvhwm": 4, "sndhwm": 4, "sndbuf": 4 << 20}
        stack.enter_context(answering(daemon, instance.FRAMES, self._step, **limits))

    def _step(self, socket: bus.Socket) -> None:
        """Wait for a request or a frame, and answer those who can be answered."""
        ready = zmq.select([socket, self._wake], [], [], 0.1)[0]
        if self._wake in ready:
            os.eventfd_read(self._wake)
        if socket in ready:
            *sender, request = socket.recv_multipart(copy=False)
            envelope = [each.bytes for each in sender]
            try:
                self._note(socket, envelope, request)
            except (ValueError, RecursionError) as error:
                _refuse(socket, envelope, str(error))
        for subscription in self._subscriptions.values():
            try:
                subscription.answer(socket)
            except InputError as error:
                _refuse(socket, subscription.envelope, str(error))

    def _close(self) -> None:
        for subscription in self._subscriptions.values():
            subscription.taps.remove(subscription.put)
        os.close(self._wake)

    def _note(self, socket: bus.Socket, envelope: list[bytes], message: zmq.Frame) -> None:
        request = msgspec.json.decode(message.bytes, type=wire.FrameRequest)
        if request.source not in self._pipelines:
            raise InputError(f"unknown source; choose from {', '.join(self._pipelines)}")
        after = "raw" if request.after is None else str(request.after).lower()
        taps = self._pipelines[request.source].taps_after(after)
        known, key = self._subscriptions, (envelope[0], id(taps))
        known[key] = own = known.pop(key, None) or _Subscription(taps, self._wake)
        own.envelope, own.buffer = envelope, None
        # The kernel, and not the request, says which process a local subscriber is.
        local = re.fullmatch(r"localhost:\d+:\d+:(\d+)", str(message.get("Peer-Address")))
        if local and request.buffer:
            own.buffer = Path(f"/proc/{local[1]}/fd/{request.buffer[0]}"), request.buffer[1]
        if len(known) > MAX_SUBSCRIBERS:
            oldest = known.pop(next(iter(known)))
            oldest.taps.remove(oldest.put)
            _refuse(socket, oldest.envelope, f"there are more than {MAX_SUBSCRIBERS} subscribers")


def _refuse(socket: bus.Socket, envelope: list[bytes], cause: str) -> None:
    if envelope:
        socket.send_multipart([*envelope, b"error", wire.json({"error": cause}), b""])
        envelope.clear()


def _written(data: memoryview, descriptor: Path, inode: int) -> bool:
    """Into a subscriber's memory. By now its descriptor may have gone to another file."""
    with suppress(OSError), instance.short_path(descriptor) as path:
        if path.stat().st_ino == inode and path.readlink().name.startswith("memfd:"):
            with path.open("r+b", buffering=0) as file:
                return file.write(data) == len(data)
    return False
