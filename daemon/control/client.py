"""Finding a running daemon, and asking things of it."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import zmq

from prismd import bus
from prismd.daemon import instance
from prismd.daemon.control import requests
from prismd.errors import InputError

QUICK_S, SLOW_S = 3, 300
"""How long to wait for an answer. A new stage may have kernels to compile."""


@dataclass(frozen=True)
class Client:
    address: Path | str
    """A local daemon's folder, or the endpoint of a remote one."""
    keys: Path | None = None

    @property
    def is_local(self) -> bool:
        return isinstance(self.address, Path)

    @contextmanager
    def connected(self, name: str, **options: int) -> Iterator[bus.Socket]:
        """A REQ socket. Of a local daemon's sockets, it leads to the one with this name."""
        with ExitStack() as stack:
            endpoint = self.address
            if isinstance(endpoint, Path):
                endpoint = f"ipc://{stack.enter_context(instance.short_path(endpoint)) / name}"
            socket = stack.enter_context(bus.opened(zmq.REQ, **options))
            bus.connect(socket, endpoint, self.keys)
            yield socket

    def ask(self, request: requests.Request) -> dict[str, Any]:
        if not (quick := isinstance(request, requests.Quick)):
            self.ask(requests.Status())
        wait_ms = 1000 * (QUICK_S if quick else SLOW_S)
        with self.connected(instance.CONTROL, sndtimeo=wait_ms, rcvtimeo=wait_ms) as socket:
            try:
                socket.send(msgspec.json.encode(request))
                answer: dict[str, Any] = msgspec.json.decode(socket.recv())
            except zmq.Again:
                hint = "" if self.is_local else "; check the address and the keys"
                raise InputError(f"no answer from the daemon at {self.address}{hint}") from None
        if answer.keys() == {"error"}:
            raise InputError(answer["error"])
        return answer


def find(name: str | None, keys: Path | None) -> dict[str, Client]:
    """The daemon at an endpoint, or those on this machine: all, or the one with that name."""
    if name and "://" in name:
        if not keys:
            raise InputError("control over the network needs --keys, a folder from `prismd keys`")
        return {name: Client(name, keys)}
    found: dict[str, Client] = {}
    hint = ""
    for root in reversed(instance.runtime_roots()):
        if root.exists() and not os.access(root, os.R_OK):
            hint = f"; {root} belongs to another user, so try sudo"
        with suppress(OSError):
            if root == instance.SYSTEM_ROOT or root.stat().st_uid == os.getuid():
                found |= {each.name: Client(each) for each in root.iterdir() if _runs_in(each)}
    if not found:
        raise InputError(f"no daemon is running here{hint}")
    if name and name not in found:
        raise InputError(f"no daemon is called {name!r}; these are running: {', '.join(found)}")
    return {name: found[name]} if name else found


def _runs_in(folder: Path) -> bool:
    with instance.short_path(folder) as short:
        return bus.is_listening(short / instance.CONTROL)
