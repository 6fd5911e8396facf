"""The control protocol: one JSON object each way, on a ZMQ REQ socket.

A request's `command` is its class's name in lower case. An answer that failed holds only `error`.
"""

from typing import Any

from msgspec import Struct

MAX_BYTES = 256 << 20


class _Request(Struct, tag_field="command", tag=str.lower, forbid_unknown_fields=True):
    pass


class Status(_Request):
    pass


class Arm(_Request):
    seconds: float
    uptime_s: float
    """From a status of just now, which shows that this order has not been lying in a queue."""


class Disarm(_Request):
    pass


class Set(_Request):
    values: dict[str, Any]
    """`{"$file": NAME}` stands for one of `files`."""
    files: dict[str, bytes] = {}
    source: str | None = None
    stage: str | None = None


class Verdict(_Request):
    seq: int
    verdict: str
    note: str = ""
    who: str = ""


class View(_Request):
    pass


class StartRecording(_Request):
    path: str | None = None


class StopRecording(_Request):
    pass


Quick = Status | Arm | Disarm
"""These are answered at once, and never wait behind the others."""
Request = Quick | Set | Verdict | View | StartRecording | StopRecording
