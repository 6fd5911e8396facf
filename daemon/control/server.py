"""The daemon's end of the control socket."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack

import msgspec

from prismd import bus, wire
from prismd.daemon import instance
from prismd.daemon.control import requests
from prismd.daemon.control.controls import Controls
from prismd.daemon.request_server import answering
from prismd.errors import InputError, explain

log = logging.getLogger(__name__)

MAX_WAITING = 8


class ControlServer:
    """Slow requests wait their turn in a thread of their own, so that disarming never does."""

    def __init__(self, controls: Controls, stack: ExitStack) -> None:
        """It serves until `stack` closes."""
        self._controls, self._worker = controls, stack.enter_context(ThreadPoolExecutor(1))
        self._waiting: list[tuple[list[bytes], Future[bytes]]] = []
        limits = {"maxmsgsize": requests.MAX_BYTES, "rcvhwm": MAX_WAITING, "sndhwm": MAX_WAITING}
        server = answering(controls.daemon, instance.CONTROL, self._step, linger=100, **limits)
        stack.enter_context(server)

    def _step(self, socket: bus.Socket) -> None:
        if socket.poll(10 if self._waiting else 100):
            *sender, body = socket.recv_multipart()
            if answer := self._take(sender, body):
                socket.send_multipart([*sender, answer])
        for each in [each for each in self._waiting if each[1].done()]:
            self._waiting.remove(each)
            socket.send_multipart([*each[0], each[1].result()])

    def _take(self, sender: list[bytes], body: bytes) -> bytes | None:
        try:
            request = msgspec.json.decode(body, type=requests.Request)
        except (ValueError, RecursionError) as error:
            return wire.json({"error": f"unreadable request: {error}"})
        if isinstance(request, requests.Quick):
            return self._answer(request)
        if len(self._waiting) >= MAX_WAITING:
            return wire.json({"error": "the daemon is busy with other requests"})
        self._waiting.append((sender, self._worker.submit(self._answer, request)))
        return None

    def _answer(self, request: requests.Request) -> bytes:
        try:
            return wire.json(self._controls.answer(request))
        except Exception as error:
            if not isinstance(error, InputError | OSError):
                log.exception("a control request failed")
            return wire.json({"error": explain(error)})
