"""A serial line: commands, replies, time-outs and retries."""

import logging
import os
import re
import socket
import termios
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from errno import EACCES, EAGAIN, ENOENT
from typing import Any, ClassVar, Self, TypeVar

import serial
from pydantic import Field

from prismd.drivers.device import DeviceError, Timeout, transcript
from prismd.settings import Settings, installed

log = logging.getLogger(__name__)

ATTEMPTS = 3
BITS_PER_BYTE = 10
POLL_S = 0.02
RESEND_MS = 400
"""TCP gives up after this long, or it would deliver an old command when a cable came back."""
MAX_LINE = 512
"""No reply or line of text is longer."""
MAX_READ = 65_536
ADVICE = {
    ENOENT: "there is no such port; `prismd devices` lists them",
    EACCES: "permission denied; add this user to the dialout group",
    EAGAIN: "another program has the port, perhaps a running prismd",
}

Result = TypeVar("Result")


class ReplyError(DeviceError):
    """One exchange went wrong, so another attempt may succeed."""


class Serial(Settings):
    """A device on a serial line."""

    flow_control: ClassVar[bool] = False

    port: str = Field(min_length=1)
    """A path such as `/dev/serial/by-id/…`, `socket://HOST:PORT`, or `sim://EMULATOR`."""
    baud: int = Field(115_200, ge=300, le=4_000_000)
    timeout_s: float = Field(1.0, ge=0.05, le=30)
    """How long to wait for a reply."""

    @contextmanager
    def connect(self, device: str, talk: Callable[[Self, "Port"], Result]) -> Iterator[Result]:
        """Open the port for this process alone, for `talk`. `device` names it in messages."""
        name, address = f"{device} on {self.port}", self.port
        with ExitStack() as stack:
            scheme, is_url, _ = address.partition("://")
            if is_url and scheme != "socket":
                providers = installed("prismd.ports")
                if scheme not in providers.names:
                    raise DeviceError(f"{name}: {scheme}:// is no known kind of port")
                address = stack.enter_context(providers[scheme].load()(address))
            try:
                line: Any = serial.serial_for_url(
                    address,
                    self.baud,
                    rtscts=self.flow_control,
                    timeout=POLL_S,
                    write_timeout=0,
                    exclusive=True,
                )
            except (OSError, ValueError, termios.error) as error:
                advice = ADVICE.get(getattr(error, "errno", 0), error)
                raise DeviceError(f"{name}: {advice}") from None
            stack.callback(line.close)
            if scheme == "socket":
                with socket.socket(fileno=os.dup(line.fileno())) as tcp:
                    tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, RESEND_MS)
                    tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            else:
                with suppress(ValueError):  # or a USB adapter may hold each reply for 16 ms
                    line.set_low_latency_mode(True)
            port = Port(name, line, self.timeout_s)
            stack.callback(port.withdraw)
            yield talk(self, port)


class Port:
    def __init__(self, name: str, line: serial.Serial, timeout_s: float) -> None:
        self.name, self._line, self._timeout_s = name, line, timeout_s

    def send(self, data: bytes) -> None:
        transcript.debug("%s: sent %r", self.name, data)
        with self._plugged_in():
            if self._line.write(data) != len(data):
                raise OSError("it takes no more bytes")

    def read(self, wait: bool = True) -> bytes:
        """What has come, after waiting a moment for the first byte."""
        with self._plugged_in():
            data = self._line.read(int(wait))
            while (waiting := self._line.in_waiting) and len(data) < MAX_READ:
                data += self._line.read(waiting)
        if data:
            transcript.debug("%s: got %r", self.name, data)
        return data

    def discard(self) -> None:
        with self._plugged_in():
            self._line.reset_input_buffer()

    def ask(self, command: str, reply: str, extra_s: float = 0) -> re.Match[str]:
        """Send a command, and read until the pattern `reply` is found in what comes back."""
        self.discard()
        self.send(command.encode())
        heard, timeout = "", Timeout(self._timeout_s + extra_s)
        while len(heard) < MAX_LINE:
            heard += self.read()[:MAX_LINE].decode("latin-1")
            if found := re.search(reply, heard, re.IGNORECASE | re.DOTALL | re.ASCII):
                return found
            if timeout.expired():
                break
        self.withdraw()
        if heard:
            raise self.fault(f"{command.strip()!r} got the unexpected reply {heard[:60]!a}")
        raise self.fault(f"no reply to {command.strip()!r}; check power, cable and baud rate")

    def identify(self, command: str, reply: str) -> tuple[str, ...]:
        """The groups of a reply that came twice, since it has no checksum and much rests on it."""

        def twice() -> tuple[str, ...]:
            first, second = (self.ask(command, reply).groups() for _ in range(2))
            if first != second:
                raise self.fault(f"{command.strip()!r} got two different replies; check the cable")
            return first

        return self.retrying(twice)

    def fault(self, problem: str) -> ReplyError:
        return ReplyError(f"{self.name}: {problem}")

    def retrying(self, exchange: Callable[[], Result]) -> Result:
        """Run an exchange that is safe to repeat, a few times if need be."""
        for _ in range(ATTEMPTS - 1):
            try:
                return exchange()
            except ReplyError as error:
                log.warning("%s; trying again", error)
                timeout = Timeout(self._timeout_s)
                while self.read() and not timeout.expired():
                    pass
        return exchange()

    def withdraw(self) -> None:
        """Drop what flow control has held back, so that no command arrives late."""
        with suppress(OSError, termios.error):
            self._line.reset_output_buffer()

    @contextmanager
    def _plugged_in(self) -> Iterator[None]:
        try:
            yield
        except (OSError, termios.error) as error:
            raise DeviceError(f"{self.name}: the connection was lost ({error})") from None
