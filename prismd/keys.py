"""CURVE keys, in ZeroMQ's certificate files.

A rig's folder holds `rig.key_secret` and a `NAME.key` for each station that it admits. A station's
folder holds its `NAME.key_secret` and `rig.key`.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import zmq.auth

from prismd.errors import InputError

RIG = "rig"


def make_keys(folder: Path, station: str) -> None:
    """Add a station in `folder/station`, and the rig in `folder/rig` if it is not there yet."""
    rig, own = folder / RIG, folder / station
    if station == RIG or not re.fullmatch(r"\w[\w-]{0,63}", station):
        raise InputError(f"name the station with letters, digits and hyphens, and not {RIG!r}")
    if own.exists() or (rig / f"{station}.key").exists():
        raise InputError(f"{folder} has keys for {station!r}; add another with --station NAME")
    usual = os.umask(0o077)
    try:
        rig.mkdir(parents=True, exist_ok=True)
        own.mkdir()
        if not (rig / f"{RIG}.key_secret").exists():
            zmq.auth.create_certificates(rig, RIG)
        zmq.auth.create_certificates(own, station)
        (own / f"{station}.key").rename(rig / f"{station}.key")
        (own / f"{RIG}.key").write_bytes((rig / f"{RIG}.key").read_bytes())
    finally:
        os.umask(usual)


def as_station(socket: zmq.Socket[bytes], folder: Path) -> None:
    """Call it before connecting."""
    secrets = [each for each in folder.glob("*.key_secret") if each.stem != RIG]
    if len(secrets) != 1:
        raise InputError(f"{folder} is not a station's folder, as made by `prismd keys`")
    socket.curve_publickey, socket.curve_secretkey = _pair(secrets[0])
    socket.curve_serverkey = _load(folder / f"{RIG}.key")[0]


@contextmanager
def as_rig(socket: zmq.Socket[bytes], folder: Path) -> Iterator[None]:
    """Endpoints bound from now on admit the stations alone. Leaving closes the socket."""
    from zmq.auth.thread import ThreadAuthenticator

    socket.curve_publickey, socket.curve_secretkey = _pair(folder / f"{RIG}.key_secret")
    socket.curve_server = True
    stations = _Stations({_load(each)[0] for each in folder.glob("*.key") if each.stem != RIG})
    authenticator = ThreadAuthenticator(socket.context)
    authenticator.configure_curve_callback("*", stations)
    authenticator.start()
    try:
        yield
    finally:
        socket.close()
        authenticator.stop()


class _Stations(set[bytes]):
    def callback(self, domain: str, key: bytes) -> bool:
        return key in self


def _pair(path: Path) -> tuple[bytes, bytes]:
    public, secret = _load(path)
    if not secret:
        raise InputError(f"{path} holds no secret key")
    return public, secret


def _load(path: Path) -> tuple[bytes, bytes | None]:
    try:
        public, secret = zmq.auth.load_certificate(path)
        if len(public) == len(secret or public) == 40:
            return public, secret
    except (OSError, ValueError):
        pass
    raise InputError(f"cannot read a key from {path}; `prismd keys` makes them")
