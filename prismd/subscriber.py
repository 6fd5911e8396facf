"""Receiving a daemon's detections, each once and in order, whatever happens on the way."""

import logging
import os
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

import msgspec
import zmq

from prismd import bus, wire
from prismd.errors import InputError
from prismd.messages import Detection, Gap

log = logging.getLogger(__name__)

SILENCE_S = 3.5
"""Three heartbeats have failed to come."""
ASK_AGAIN_S = 2.0
CONNECT_MS = 200


def subscribe(
    endpoint: str = bus.DEFAULT_ENDPOINT,
    *,
    since: int | None = None,
    keys: str | os.PathLike[str] | None = None,
    timeout_s: float | None = None,
) -> Generator[Detection, None, None]:
    """Iterate over the detections published at `endpoint`, from now or from the `seq` `since`.

    Whatever is missed by being slow or cut off is fetched from the daemon's log. Gaps, and a
    daemon that has gone silent, are logged as warnings. `timeout_s` without a heartbeat raises
    `TimeoutError`. `keys` is a station's folder from `prismd keys`.
    """
    messages = _messages(endpoint, keys, timeout_s, _LogCursor(since))
    next(messages)  # connect now, so that nothing is missed before the first step
    return _detections(messages)


def _detections(messages: Generator[object, None, None]) -> Generator[Detection, None, None]:
    with closing(messages):
        yield from (each for each in messages if isinstance(each, Detection))


class _LogCursor:
    """How far along the daemon's log the subscriber has come."""

    def __init__(self, since: int | None) -> None:
        self.wanted: str | None = None
        """What to ask the daemon for, while behind."""
        self.first_heard: float | None = None
        """When the first message arrived, if that was not when it was read."""
        self._since, self._started = since, time.monotonic()
        self._beat: wire.Heartbeat | None = None
        self._seq: int | None = None
        self._position = 0
        """Everything before this has been delivered."""
        self._heard = 0
        self._gaps: set[bytes] = set()
        """The bytes and the gaps that have come since `_position`."""

    def hear(self, body: bytes) -> Iterator[Detection | Gap]:
        """A message as it is published."""
        if self.wanted or (self._since is not None and not self._beat):
            return
        self._heard += len(body) + 1
        message = _decoded(body)
        ahead = isinstance(message, Detection) and self._seq not in (None, message.seq)
        if ahead and self._beat:
            self._fall_behind()
        elif message:
            yield from self._if_new(message, body, self._gaps)

    def hear_beat(self, beat: wire.Heartbeat) -> None:
        before, self._beat = self._beat, beat
        waited = (self.first_heard or time.monotonic()) - self._started
        if not before and self._since is not None:
            self._seq = min(max(self._since, 0), beat.seq)
            self.wanted = f"seq/{self._seq}"
        elif not before and (self._heard or beat.uptime_s > waited):
            self._move(beat.seq, beat.position)
        elif not before or (
            before.run != beat.run and (before.log != beat.log or beat.first_seq < (self._seq or 0))
        ):
            self._move(beat.first_seq, beat.first_position)
        if beat.problems and beat.problems != (before and before.problems):
            log.warning("the daemon reports: %s", "; ".join(beat.problems))
        if not self.wanted and self._position + self._heard == beat.position:
            self._move(beat.seq, beat.position)
        elif not self.wanted:
            self._fall_behind()

    def read(self, bodies: list[bytes], page: wire.Page) -> Iterator[Detection | Gap]:
        """A page of the log."""
        for body in bodies:
            if message := _decoded(body):
                yield from self._if_new(message, body, set())
        self._position, self._heard = page.position, 0
        self.wanted = None if page.last else f"position/{page.position}"

    def _if_new(
        self, message: Detection | Gap, body: bytes, gaps: set[bytes]
    ) -> Iterator[Detection | Gap]:
        if isinstance(message, Gap):
            if body not in self._gaps:
                if self._beat:
                    gaps.add(body)
                log.warning("%s", message)
                yield message
        elif self._seq is None or message.seq >= self._seq or not self._beat:
            if self._seq is not None and message.seq > self._seq:
                log.warning("detections %d to %d are lost", self._seq, message.seq - 1)
            self._seq = message.seq + 1
            yield message

    def _fall_behind(self) -> None:
        self.wanted = f"position/{self._position}"

    def _move(self, seq: int, position: int) -> None:
        self._seq, self._position, self._heard, self.wanted = seq, position, 0, None
        self._gaps.clear()


def _messages(
    endpoint: str, keys: str | os.PathLike[str] | None, timeout_s: float | None, place: _LogCursor
) -> Generator[Detection | Gap | None, None, None]:
    with zmq.Context() as context, context.socket(zmq.SUB) as socket:
        socket.linger = 0
        # So that a link that died unannounced is made again.
        socket.tcp_keepalive, socket.tcp_keepalive_cnt = 1, 3
        socket.tcp_keepalive_idle = socket.tcp_keepalive_intvl = 3
        if keys:
            from prismd.keys import as_station

            as_station(socket, Path(keys))
        for topic in wire.HEARTBEAT, b"gap/", b"detection/":
            socket.subscribe(topic)
        bus.connect(socket, endpoint)
        if socket.poll(CONNECT_MS):
            place.first_heard = time.monotonic()
        yield None
        request = _PageRequest(socket)
        while True:
            request.ask(place.wanted)
            topic, body = _receive(socket, endpoint, timeout_s)
            try:
                if topic == wire.HEARTBEAT:
                    place.hear_beat(msgspec.json.decode(body, type=wire.Heartbeat))
                elif topic == request.topic:
                    if page := request.take(body):
                        yield from place.read(*page)
                elif not topic.startswith(wire.AGAIN):
                    yield from place.hear(body)
            except (ValueError, RecursionError) as error:
                log.warning("unreadable message: %s", error)


class _PageRequest:
    """A request for one page of the log, which is made again if its answer is incomplete."""

    def __init__(self, socket: bus.Socket) -> None:
        self.topic = b""
        self._socket = socket
        self._wanted: str | None = None
        self._bodies: list[bytes] = []
        self._deadline = 0.0

    def ask(self, wanted: str | None) -> None:
        if wanted == self._wanted and (not wanted or time.monotonic() < self._deadline):
            return
        if self.topic:
            self._socket.unsubscribe(self.topic)
        self.topic, self._wanted, self._bodies = b"", wanted, []
        if wanted:
            self.topic = wire.AGAIN + f"{os.urandom(6).hex()}/{wanted}".encode()
            self._socket.subscribe(self.topic)
            self._deadline = time.monotonic() + ASK_AGAIN_S

    def take(self, body: bytes) -> tuple[list[bytes], wire.Page] | None:
        self._deadline = time.monotonic() + ASK_AGAIN_S
        try:
            page = msgspec.json.decode(body, type=wire.Page)
        except (ValueError, RecursionError):
            self._bodies.append(body)
            return None
        self._deadline = 0
        return (self._bodies, page) if len(self._bodies) == page.count else None


def _receive(socket: bus.Socket, endpoint: str, timeout_s: float | None) -> tuple[bytes, bytes]:
    if not socket.poll(round(1000 * (SILENCE_S if timeout_s is None else timeout_s))):
        silence = f"no heartbeat from {endpoint}: no daemon runs there, or it needs other keys"
        if timeout_s is not None:
            raise TimeoutError(silence)
        log.warning("%s; waiting", silence)
        socket.poll()
        log.warning("%s has been reached", endpoint)
    parts = socket.recv_multipart()
    return parts[0], parts[-1]


def _decoded(body: bytes) -> Detection | Gap | None:
    try:
        message = wire.decode([b"", body])
    except InputError as error:
        log.warning("%s", error)
        return None
    return message if isinstance(message, Detection | Gap) else None
