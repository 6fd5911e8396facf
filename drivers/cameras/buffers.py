"""How many frames a GenICam camera may have waiting."""

from contextlib import suppress
from math import inf
from pathlib import Path

BUFFER_BYTES = 256 << 20
"""Frames wait here while the driver is busy: 0.7 s of 5 MP at 75 a second."""
BUFFERS = 4, 1_024
USB_LIMIT = Path("/sys/module/usbcore/parameters/usbfs_memory_mb")
"""What Linux allows all USB cameras together: 16 MiB unless it is raised, and 0 for no limit."""
USB_SHARE = 0.9
"""The rest is for each frame's leader and trailer, and for commands."""
USB_ADVICE = f"raise usbcore.usbfs_memory_mb, as by: echo 1000 | sudo tee {USB_LIMIT}"


def buffer_count(payload: int, free_running: bool, usb_cameras: int) -> int:
    """`usb_cameras` share the limit. It is 0 for a camera that is not on USB."""
    wanted, allowed = min(max(BUFFER_BYTES // payload * free_running, BUFFERS[0]), BUFFERS[1]), inf
    if usb_cameras:
        with suppress(OSError):
            allowed = USB_SHARE * 2**20 * (int(USB_LIMIT.read_text()) or inf) / usb_cameras
    return int(min(wanted, allowed / payload))
