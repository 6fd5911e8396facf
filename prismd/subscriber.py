"""Receiving a daemon's detections, each once, whatever happens on the way."""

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
ASK_AGAIN_S = 10.0
"""For a daemon whose heartbeats don't say which requests it has answered."""
MIN_PAGE_BYTES, MAX_PAGE_BYTES = 1_500, 32 << 10
SLOW_BYTES_PER_S = 16_000
"""Below this, new detections are given out ahead of those that are still being fetched."""
MAX_HELD = 15_000
CONNECT_MS = 200


def subscribe(
    endpoint: str = bus.DEFAULT_ENDPOINT,
    *,
    since: int | None = None,
    keys: str | os.PathLike[str] | None = None,
    timeout_s: float | None = None,
) -> Generator[Detection, None, None]:
    """Iterate over the detections published at `endpoint`, from now or from the `seq` `since`.

    Whatever is missed by being slow or cut off is fetched from the daemon's log. They come in
    order, except that on a slow radio link new ones don't wait for those. Gaps, what the log has
    lost and a daemon that has gone silent are logged as warnings. `timeout_s` without a heartbeat
    raises `TimeoutError`. `keys` is a station's folder from `prismd keys`.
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
        """The bytes that have come since `_position`."""
        self._given: set[bytes] = set()
        """The gaps after `_position`, and the detections after `_seq`, that were delivered."""
        self._held: list[bytes] = []
        self._held_from: int | None = None
        """While behind: what has been published since this position, which needs no fetching."""
        self._overtaking = False

    def hear(self, body: bytes) -> Iterator[Detection | Gap]:
        """A message as it is published."""
        if self._since is not None and not self._beat:
            return
        if not self.wanted:
            message = _decoded(body)
            ahead = isinstance(message, Detection) and self._seq not in (None, message.seq)
            if not (ahead and self._beat):
                self._heard += len(body) + 1
                yield from self._if_new(message, body, remember=bool(self._beat))
                return
            self._fall_behind()
        self._held.append(body)
        if self._overtaking:
            yield from self._early(body)

    def hear_beat(self, beat: wire.Heartbeat) -> None:
        before, self._beat = self._beat, beat
        waited = (self.first_heard or time.monotonic()) - self._started
        if not before and self._since is not None:
            self._seq = max(self._since, 0)
            if self._seq > beat.seq:
                text = "the log ends before seq %d, so it is another one: starting from 0"
                log.warning(text, self._seq)
                self._seq = 0
            self.wanted = f"seq/{self._seq}"
        elif not before and (self._heard or beat.uptime_s > waited):
            self._move(beat.seq, beat.position)
        elif not before:
            self._move(beat.first_seq, beat.first_position)
        elif before.run != beat.run and (
            before.log != beat.log or beat.first_seq < (self._seq or 0)
        ):
            text = "the daemon has another log: going on from its seq %d, without anything earlier"
            log.warning(text, beat.first_seq)
            self._move(beat.first_seq, beat.first_position)
        if beat.problems and beat.problems != (before and before.problems):
            log.warning("the daemon reports: %s", "; ".join(beat.problems))
        if not self.wanted and self._position + self._heard == beat.position:
            self._skip_to(beat.seq)
            self._move(beat.seq, beat.position)
            return
        if not self.wanted:
            self._fall_behind()
        unbroken = self._held_from == beat.position - sum(len(each) + 1 for each in self._held)
        if not unbroken or len(self._held) > MAX_HELD:
            self._held, self._held_from = [], beat.position

    def read(self, bodies: list[bytes], page: wire.Page) -> Iterator[Detection | Gap]:
        """A page of the log."""
        if page.missing:
            log.warning("part of the log is lost, with any gaps that it held")
        for body in bodies:
            yield from self._if_new(_decoded(body), body, remember=False)
        self._position, self._heard = page.position, 0
        at, held = self._held_from, self._held
        if not page.last and (at is None or page.position < at):
            self.wanted = f"position/{page.position}"
            return
        self.wanted, self._held, self._held_from, self._overtaking = None, [], None, False
        for body in held if at is not None else ():
            if (at := (at or 0) + len(body) + 1) > page.position:
                yield from self.hear(body)

    def overtake(self) -> Iterator[Detection | Gap]:
        """Until it has caught up, let what is published go ahead of what is fetched."""
        if self.wanted and not self._overtaking:
            self._overtaking = True
            text = "the link is slow, so new detections come ahead of the backlog from seq %s"
            log.warning(text, self._seq)
            for body in self._held:
                yield from self._early(body)

    def _early(self, body: bytes) -> Iterator[Detection | Gap]:
        message = _decoded(body)
        if isinstance(message, Gap):
            yield from self._if_new(message, body, remember=True)
        elif message and message.seq >= (self._seq or 0) and body not in self._given:
            self._given.add(body)
            yield message

    def _if_new(
        self, message: Detection | Gap | None, body: bytes, remember: bool
    ) -> Iterator[Detection | Gap]:
        if isinstance(message, Gap):
            if body not in self._given:
                if remember:
                    self._given.add(body)
                log.warning("%s", message)
                yield message
        elif message and (self._seq is None or message.seq >= self._seq or not self._beat):
            self._skip_to(message.seq)
            self._seq = message.seq + 1
            if body not in self._given:
                yield message

    def _skip_to(self, seq: int) -> None:
        if self._seq is not None and seq > self._seq:
            log.warning("detections %d to %d are lost, or never were", self._seq, seq - 1)

    def _fall_behind(self) -> None:
        self.wanted = f"position/{self._position}"

    def _move(self, seq: int, position: int) -> None:
        self._seq, self._position, self._heard, self.wanted = seq, position, 0, None
        self._held, self._held_from, self._overtaking = [], None, False
        self._given.clear()


def _messages(
    endpoint: str, keys: str | os.PathLike[str] | None, timeout_s: float | None, place: _LogCursor
) -> Generator[Detection | Gap | None, None, None]:
    with bus.opened(zmq.SUB) as socket:
        for topic in wire.HEARTBEAT, b"gap/", b"detection/":
            socket.subscribe(topic)
        bus.connect(socket, endpoint, Path(keys) if keys else None)
        if socket.poll(CONNECT_MS):
            place.first_heard = time.monotonic()
        yield None
        request = _PageRequest(socket)
        while True:
            request.ask(place.wanted)
            topic, body = _receive(socket, endpoint, timeout_s)
            try:
                if topic == wire.HEARTBEAT:
                    place.hear_beat(beat := msgspec.json.decode(body, type=wire.Heartbeat))
                    request.hear_beat(beat)
                elif topic == request.topic:
                    if page := request.take(body):
                        yield from place.read(*page)
                        if request.slow_pages > 1:  # one may be this machine's own pause
                            yield from place.overtake()
                elif not topic.startswith(wire.AGAIN):
                    yield from place.hear(body)
            except (ValueError, RecursionError) as error:
                log.warning("unreadable message: %s", error)


class _PageRequest:
    """A request for a page of the log, which is made again only once its answer is known lost.

    A page is about a second's worth of the link, since nothing new can pass it on the way.
    """

    def __init__(self, socket: bus.Socket) -> None:
        self.topic, self.slow_pages = b"", 0
        self._socket, self._token = socket, ""
        self._wanted: str | None = None
        self._bodies: list[bytes] = []
        self._bytes: int | None = None
        """None for a daemon that has one size of page."""
        self._asked = self._begun = 0.0

    def ask(self, wanted: str | None) -> None:
        if wanted == self._wanted and (self._token or not wanted):
            return
        if self.topic:
            self._socket.unsubscribe(self.topic)
        self.topic, self._wanted, self._bodies = b"", wanted, []
        if wanted:
            self._token, self._asked = os.urandom(4).hex(), time.monotonic()
            size = f"/{self._bytes}" if self._bytes else ""
            self.topic = wire.AGAIN + f"{self._token}/{wanted}{size}".encode()
            self._socket.subscribe(self.topic)

    def hear_beat(self, beat: wire.Heartbeat) -> None:
        if beat.answered is None:
            self._bytes, lost = None, time.monotonic() - self._asked > ASK_AGAIN_S
        else:
            self._bytes, lost = self._bytes or MIN_PAGE_BYTES, self._token in beat.answered
        if lost:
            self._token = ""

    def take(self, body: bytes) -> tuple[list[bytes], wire.Page] | None:
        self._asked = now = time.monotonic()
        self._begun = self._begun if self._bodies else now
        try:
            page = msgspec.json.decode(body, type=wire.Page)
        except (ValueError, RecursionError):
            self._bodies.append(body)
            return None
        size, seconds = sum(map(len, self._bodies)), max(now - self._begun, 1e-6)
        slow = seconds > max(0.5, size / SLOW_BYTES_PER_S)
        self._token, self.slow_pages = "", self.slow_pages + 1 if slow else 0
        if self._bytes:
            most = min(2 * self._bytes, MAX_PAGE_BYTES)
            self._bytes = max(min(round(size / seconds), most), MIN_PAGE_BYTES)
        return (self._bodies, page) if len(self._bodies) == page.count else None


def _receive(socket: bus.Socket, endpoint: str, timeout_s: float | None) -> tuple[bytes, bytes]:
    if not socket.poll(round(1000 * (SILENCE_S if timeout_s is None else timeout_s))):
        silence = f"no heartbeat from {endpoint}: no daemon runs there, or it needs other keys"
        if timeout_s is not None:
            raise TimeoutError(silence)
        log.warning("%s; waiting", silence)
        while not socket.poll(500):  # or a signal that another thread takes would go unseen
            pass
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
