"""Finding and opening GenICam cameras through their makers' GenTL producers."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from math import inf
from pathlib import Path
from typing import Any

from prismd.drivers.device import DeviceError

try:
    from genicam import genapi, gentl
    from harvesters.core import Callback, Harvester
except ImportError as error:
    raise DeviceError(
        f"GenICam's library won't load: {error}; it needs the system's libpython package"
    ) from None

SEARCH_PATH = "GENICAM_GENTL64_PATH"
NO_PRODUCER = (
    "no GenTL producer was found; install the camera maker's, then name its .cti file as the"
    f" producer, or its folder in {SEARCH_PATH}"
)
ERRORS = (genapi.GenericException, gentl.GenericException)
BUFFER_BYTES = 256 << 20
"""Frames wait here while the driver is busy: 0.7 s of 5 MP at 75 a second."""
BUFFERS = 4, 1_024
USB = re.compile("U3V|USB")
USB_LIMIT = Path("/sys/module/usbcore/parameters/usbfs_memory_mb")
"""What Linux allows all USB cameras together: 16 MiB unless it is raised, and 0 for no limit."""
USB_SHARE = 0.9
"""The rest is for each frame's leader and trailer, and for commands."""
USB_ADVICE = f"raise usbcore.usbfs_memory_mb, as by: echo 1000 | sudo tee {USB_LIMIT}"

_quiet = logging.Logger("harvesters", logging.CRITICAL)
"""Harvesters logs a traceback for each thing that it handles or raises anyway."""
_shared: dict[tuple[Path, ...], Any] = {}
"""A producer opens once in a process, so two cameras share their harvester."""


class IncompleteCounter(Callback):  # type: ignore[misc]
    """Counts a stream's incomplete buffers, which harvesters discards."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def emit(self, context: object = None) -> None:
        self._stream.incomplete += 1


def installed_producers() -> list[Path]:
    folders = filter(None, os.environ.get(SEARCH_PATH, "").split(os.pathsep))
    return sorted({file.resolve() for folder in folders for file in Path(folder).glob("*.cti")})


def cause(error: Exception) -> str:
    """A GenICam error without the place in the library's source."""
    return re.split(r" : \w+Exception| thrown in ", str(error))[0] or type(error).__name__


@contextmanager
def harvest(producers: Sequence[Path]) -> Iterator[Any]:
    """A harvester that has listed the cameras of these producers, or of all installed ones."""
    files = tuple(producers or installed_producers())
    if not files:
        raise DeviceError(NO_PRODUCER)
    if files in _shared:
        yield _shared[files]
        return
    with Harvester(logger=_quiet) as harvester:
        for file in files:
            try:
                harvester.add_file(str(file), check_existence=True, check_validity=True)
            except OSError as error:
                why = str(error) or "there is no such file"
                raise DeviceError(f"{file} is no usable GenTL producer: {why}") from None
        harvester.update()
        _shared[files] = harvester
        try:
            yield harvester
        finally:
            del _shared[files]


def describe(camera: Any) -> str:
    return f"{camera.vendor} {camera.model}, serial {camera.serial_number}"


@contextmanager
def acquire(producers: Sequence[Path], serial: str | None) -> Iterator[tuple[Any, str, int]]:
    """Harvesters' acquirer for the one camera that fits, its description and, if it is on USB,
    how many cameras are."""
    with harvest(producers) as harvester:
        cameras = harvester.device_info_list
        fitting = [each for each in cameras if serial in (None, each.serial_number)]
        if not fitting or len({each.serial_number for each in fitting}) > 1:
            found = "; ".join(map(describe, cameras)) or "none"
            if fitting:
                raise DeviceError(f"set the camera's serial, since there are several: {found}")
            wanted = f" with serial {serial}" if serial else ""
            raise DeviceError(f"there is no camera{wanted}; found: {found}")
        name = describe(fitting[0])
        try:
            # In the main thread, harvesters would take over Ctrl-C.
            with ThreadPoolExecutor(1) as thread:
                acquirer = thread.submit(harvester.create, fitting[0]).result()
        except ERRORS as error:
            raise DeviceError(f"{name} won't open; is it in use? {cause(error)}") from None
        with acquirer:
            on_usb = {each.serial_number for each in cameras if USB.match(each.tl_type or "")}
            yield acquirer, name, len(on_usb) * (fitting[0].serial_number in on_usb)


def buffer_count(payload: int, free_running: bool, usb_cameras: int) -> int:
    """`usb_cameras` share the limit. It is 0 for a camera that is not on USB."""
    wanted, allowed = min(max(BUFFER_BYTES // payload * free_running, BUFFERS[0]), BUFFERS[1]), inf
    if usb_cameras:
        with suppress(OSError):
            allowed = USB_SHARE * 2**20 * (int(USB_LIMIT.read_text()) or inf) / usb_cameras
    return int(min(wanted, allowed / payload))
