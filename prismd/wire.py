"""Messages as bytes: a topic, a JSON object and, for a frame or scores, the array's memory."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from json import dumps, loads
from typing import Any

import msgspec
from msgspec.structs import replace

from prismd.errors import InputError
from prismd.messages import Array, Frame, Message, Scores, Sensor
from prismd.text import printable

VERSION = 1
MAX_ARRAY_BYTES = 10**9
_STAMP = b'{"version":%d,' % VERSION
_MALFORMED = ValueError, TypeError, IndexError, SyntaxError, RecursionError, OverflowError
"""What msgspec and numpy raise for bytes that are no message."""

HEARTBEAT = b"heartbeat/"
AGAIN = b"again/"
"""Subscribing to `again/TOKEN/seq/N` or `again/TOKEN/position/N` asks for a page of the log.

A further `/BYTES` asks for a smaller one."""


class Heartbeat(msgspec.Struct, kw_only=True, tag="heartbeat"):
    """Sent each second, and at once to whoever subscribes to it."""

    time_ns: int
    seq: int
    """Of the next detection."""
    position: int
    """How many bytes have been logged: each detection and gap, with its line feed."""
    log: str
    """Names the log. `seq` and `position` carry on for as long as it stays the same."""
    run: str
    """Changes when the daemon restarts."""
    first_seq: int
    first_position: int
    """Where this run began."""
    uptime_s: float
    problems: list[str]
    answered: list[str] | None = None
    """The tokens of standing requests whose pages were sent before this."""


class Page(msgspec.Struct, kw_only=True, tag="page"):
    """Follows the `count` logged messages that answer a request."""

    count: int
    position: int
    """Where the next page starts."""
    last: bool
    missing: int = 0
    """How many bytes that belong before its messages are no longer in the log."""


class FrameRequest(msgspec.Struct, forbid_unknown_fields=True):
    """Asks for the next frame: raw, or as it leaves the stage of this kind or index."""

    source: str
    after: str | int | None = None
    buffer: tuple[int, int] | None = None
    """A local subscriber's memfd, by descriptor and inode. An array that comes empty is in it."""


class _Outline(msgspec.Struct):
    version: int
    sensor: msgspec.Raw = msgspec.Raw()


class ArrayLayout(msgspec.Struct):
    """Stands for the array in the JSON object."""

    dtype: str
    shape: tuple[int, ...]
    transposed: bool
    """The first axis varies fastest in memory, as samples do in a BIL line."""


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def json(value: Any) -> bytes:
    """Takes numpy's numbers and arrays too, and file names that are not UTF-8."""
    try:
        return _encoder.encode(value)
    except UnicodeEncodeError:
        text = dumps(msgspec.to_builtins(value, enc_hook=_plain), ensure_ascii=False)
        return _encoder.encode(loads(printable(text).encode(errors="replace")))


_encoder = msgspec.json.Encoder(enc_hook=_plain)
_decoder = msgspec.json.Decoder(Message)
_outliner = msgspec.json.Decoder(_Outline)


def topic(message: Message) -> bytes:
    return printable(f"{type(message).__name__.lower()}/{message.source}").encode()


def to_json(message: Message | Heartbeat | Page) -> bytes:
    """The JSON object of a message that carries no array."""
    return _STAMP + json(message)[1:]


def encode(message: Message) -> list[Any]:
    """The parts of a ZMQ message. A contiguous array is shared, not copied."""
    if not isinstance(message, Frame | Scores):
        return [topic(message), to_json(message)]
    data = message.data
    if data.nbytes > MAX_ARRAY_BYTES:
        raise InputError(
            f"a frame may have {MAX_ARRAY_BYTES / 1e9:g} GB, not {data.nbytes:,} bytes"
        )
    transposed = data.strides[0] < data.strides[-1]
    layout: Any = ArrayLayout(data.dtype.str, data.shape, transposed)
    memory = data.ravel("F" if transposed else "C").view("u1").data
    sensor = {}
    if isinstance(message, Frame):
        with suppress(TypeError):  # one that was given a list can't be looked up
            sensor["sensor"] = _sensor_json(message.sensor)
    return [topic(message), to_json(replace(message, data=layout, **sensor)), memory]


def decode(parts: Sequence[Any]) -> Message:
    """The reverse of `encode`, for any buffers. An array is a read-only view of its part."""
    try:
        body = bytes(parts[1])
        outline = _outliner.decode(body)
        if outline.version > VERSION:
            raise ValueError(f"it has version {outline.version}; upgrade prismd")
        sensor = bytes(outline.sensor)
        message: Message = _decoder.decode(body.replace(sensor, b"{}", 1) if sensor else body)
        if isinstance(message, Frame) and sensor:
            message = replace(message, sensor=_sensor(sensor))
        if isinstance(message, Frame | Scores):
            layout = msgspec.convert(message.data, ArrayLayout)
            message = replace(message, data=_array(layout, parts[2]))
            _check_shape(message)
    except _MALFORMED as error:
        raise InputError(f"unreadable message: {error}") from None
    return message


def version_of(body: bytes) -> int:
    return _outliner.decode(body).version


# A sensor's hundreds of wavelengths are most of a frame's JSON, and they seldom change.
@lru_cache(16)
def _sensor_json(sensor: Sensor) -> msgspec.Raw:
    return msgspec.Raw(json(sensor))


@lru_cache(16)
def _sensor(body: bytes) -> Sensor:
    return msgspec.json.decode(body, type=Sensor)


def _check_shape(message: Frame | Scores) -> None:
    kind = message.sensor.layout if isinstance(message, Frame) else "scores"
    axes = 3 if kind in ("planes", "scores") else 2
    if message.data.ndim != axes or not message.data.size:
        raise ValueError(f"the layout {kind!r} needs {axes} axes of data, not {message.data.shape}")


def _array(layout: ArrayLayout, memory: Any) -> Array:
    import numpy as np

    flat = np.frombuffer(memoryview(memory).toreadonly(), layout.dtype)
    if flat.dtype.kind not in "uif":
        raise ValueError(f"{layout.dtype} is not a real number type")
    if not flat.flags.aligned:  # as a small message may be, which kernels don't expect
        flat = np.frombuffer(flat.tobytes(), flat.dtype)
    return flat.reshape(layout.shape, order="F" if layout.transposed else "C")
