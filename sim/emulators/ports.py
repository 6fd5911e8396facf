"""`sim://` ports, such as `sim://varispec` or `sim://dg645?baud=115200&fault=garbage&every=500`."""

from contextlib import AbstractContextManager
from itertools import cycle
from pkgutil import resolve_name
from typing import Literal
from urllib.parse import parse_qsl, urlsplit

from pydantic import Field

from prismd.errors import InputError
from prismd.settings import Settings, suggest, validated
from prismd.sim.emulators.emulator import Emulator, Fault
from prismd.sim.emulators.terminal import terminal

EMULATORS = {
    "varispec": "filters:VariSpecEmulator",
    "kurios": "filters:KuriosEmulator",
    "meadowlark": "rotators:D3050",
    "meadowlark-d5020": "rotators:D5020",
    "ell14": "rotators:Ell14Emulator",
    "quantum-composers": "generators:QcEmulator",
    "dg645": "generators:Dg645Emulator",
    "interlock": "generators:InterlockEmulator",
    "benewake": "streams:Benewake",
    "text-rangefinder": "streams:TextRangefinder",
    "nmea": "streams:NmeaEmulator",
    "mavlink": "streams:MavlinkEmulator",
}


class PortOptions(Settings):
    baud: Literal["9600", "19200", "38400", "57600", "115200"] | None = None
    """By default, the rate at which the device leaves its factory."""
    reply_ms: float = Field(0, ge=0, le=10_000)
    """How long the device thinks before each reply."""
    fault: Fault | None = None
    every: int = Field(100, ge=1, le=1_000_000)
    """The fault strikes one in this many commands or reports."""


def emulator(url: str) -> Emulator:
    parts = urlsplit(url)
    if parts.netloc not in EMULATORS:
        raise InputError(f"{url}: there is no such emulator; {suggest(parts.netloc, [*EMULATORS])}")
    options = validated(PortOptions, dict(parse_qsl(parts.query)))
    device: Emulator = resolve_name(f"{__package__}.{EMULATORS[parts.netloc]}")()
    device.baud = int(options.baud or device.baud)
    device.reply_s = options.reply_ms / 1e3
    device.faults = cycle([*[None] * (options.every - 1), options.fault])
    return device


def plug_in(url: str) -> AbstractContextManager[str]:
    return terminal(emulator(url))
