"""Publishing detections, gaps and heartbeats, and repeating what a subscriber has missed."""

import logging
import os
import re
import select
import time
from collections.abc import Callable
from contextlib import ExitStack
from threading import Event, Lock, Thread

import zmq

from prismd import bus, wire
from prismd.daemon.config import Remote
from prismd.daemon.stream.detection_log import DetectionLog
from prismd.keys import as_rig
from prismd.messages import Detection, Gap

log = logging.getLogger(__name__)

BACKLOG = 15_000
"""Messages kept for a slow subscriber. It gets any more from the log."""
LINGER_S = 3.0
HEARTBEAT_S = 1.0
SUBSCRIBER_QUEUE = 1_000
"""What ZMQ reads ahead for a subscriber, by default."""
MAX_REQUESTS = 64
_REQUEST = re.compile(wire.AGAIN + rb"(\w{1,32})/(seq|position)/(\d{1,18})(?:/(\d{1,9}))?")


class Publisher:
    """Binds at once, so that a busy port is found early, and speaks from `start` on."""

    def __init__(self, endpoint: str | None, remote: Remote | None) -> None:
        self.subscribers = 0
        """How many have asked for detections so far."""
        self.endpoints: list[str] = []
        self._lock, self._closing = Lock(), Event()
        self._thread = Thread(target=self._serve, name="publisher", daemon=True)
        self._run, self._started = os.urandom(8).hex(), time.monotonic()
        self._topics: set[bytes] = set()
        self._answered: dict[bytes, str] = {}
        self._sent = 0
        with ExitStack() as stack:
            self._socket = stack.enter_context(bus.opened(zmq.XPUB))
            self._socket.sndhwm, self._socket.maxmsgsize = BACKLOG, 1_024
            self._socket.linger, self._socket.xpub_verbose = round(1000 * LINGER_S), True
            if endpoint:
                self._bind(endpoint)
                if not re.match(r"ipc://|tcp://(127\.|lo:|\[::1\])", endpoint):
                    log.warning("anyone who can reach %s can listen; [remote] uses keys", endpoint)
            if remote and remote.publish:
                stack.enter_context(as_rig(self._socket, remote.keys))
                self._bind(remote.publish)
            self.close = stack.pop_all().close

    def start(self, detection_log: DetectionLog, problems: Callable[[], list[str]]) -> None:
        self._log, self._problems = detection_log, problems
        self._first = detection_log.seq, detection_log.position
        self._thread.start()

    def write(self, message: Detection | Gap) -> None:
        topic, body = wire.encode(message)
        with self._lock:
            self._answer()  # a newcomer's first message is its heartbeat
            self._log.append(message, body)
            self._socket.send_multipart([topic, body])
            self._sent += 1

    def fall_silent(self) -> None:
        """Stop using the log."""
        if self._thread.is_alive():
            # When an ipc peer hangs up, ZMQ discards what a subscriber had no room for yet.
            risky = self._sent > SUBSCRIBER_QUEUE and "ipc://" in "".join(self.endpoints)
            deadline = time.monotonic() + LINGER_S * risky
            while self._topics and time.monotonic() < deadline:
                time.sleep(0.05)
            self._closing.set()
            self._thread.join()

    def _bind(self, endpoint: str) -> None:
        bus.bind(self._socket, endpoint)
        self.endpoints.append(self._socket.getsockopt_string(zmq.LAST_ENDPOINT))

    def _serve(self) -> None:
        with self._lock:
            waiting, due = select.poll(), 0.0
            waiting.register(self._socket.fileno(), select.POLLIN)
        while not self._closing.is_set():
            with self._lock:
                if time.monotonic() >= due:
                    due = time.monotonic() + HEARTBEAT_S
                    self._beat()
                self._answer()
            waiting.poll(50)  # the descriptor only hints that something has happened

    def _answer(self) -> None:
        for _ in range(16):  # so that a flood of requests can't hold detections up
            if not self._socket.poll(0):
                return
            request = self._socket.recv_multipart()[0]
            subscribing, topic = request[:1] == b"\1", request[1:]
            if not subscribing:
                self._topics.discard(topic)
                self._answered.pop(topic, None)
            elif b"detection/".startswith(topic[:10]):
                self._topics.add(topic)
                self.subscribers += 1
            elif topic == wire.HEARTBEAT:
                self._beat()
            elif asked := _REQUEST.fullmatch(topic):
                number = int(asked[3])
                start = self._log.position_of(number) if asked[2] == b"seq" else number
                self._repeat(topic, start, int(asked[4] or 0))
                self._answered[topic] = asked[1].decode()
                if len(self._answered) > MAX_REQUESTS:
                    del self._answered[next(iter(self._answered))]

    def _repeat(self, topic: bytes, start: int, most_bytes: int) -> None:
        lines, end = self._log.page(start, most_bytes)
        missing = max(end - start - sum(len(line) + 1 for line in lines), 0)
        last = end >= self._log.position
        page = wire.Page(count=len(lines), position=end, last=last, missing=missing)
        for body in *lines, wire.to_json(page):
            self._socket.send_multipart([topic, body])

    def _beat(self) -> None:
        beat = wire.Heartbeat(
            time_ns=time.time_ns(),
            seq=self._log.seq,
            position=self._log.position,
            log=self._log.name,
            run=self._run,
            first_seq=self._first[0],
            first_position=self._first[1],
            uptime_s=int(1000 * (time.monotonic() - self._started)) / 1000,
            problems=self._problems(),
            answered=[*self._answered.values()],
        )
        self._socket.send_multipart([wire.HEARTBEAT, wire.to_json(beat)])
