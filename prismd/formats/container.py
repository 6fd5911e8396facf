"""MCAP files, written without copying frames and read past any damage.

The `mcap` library encodes the small records. Its writer copies each message several times, and its
readers stop at the first bad byte, so chunks are framed here. Each chunk declares its own channels,
and can be read whatever else is lost.
"""

import os
import re
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

from mcap import records
from mcap.data_stream import ReadDataStream, RecordBuilder
from mcap.opcode import Opcode
from mcap.stream_reader import get_chunk_data_stream
from zlib_ng.zlib_ng import crc32

MAGIC = b"\x89MCAP0\r\n"
RAW, COMPRESSED = "prismd-array", "prismd-array-zstd"
"""The encodings of a message with an array. A topic has a channel for each."""
ALIGNMENT = 16
MAX_RECORD_BYTES = (2 << 30) - (1 << 20)
"""Linux reads no more in one call."""
_RECORD = struct.Struct("<BQ")
_MESSAGE = struct.Struct("<HIQQ")
_CHUNK = struct.Struct("<QQQIIQ")
"""Start and end times, size, CRC, the empty name of no compression, and the size again."""
_CHUNK_START = re.compile(rb"\x06.{4}\0{4}.{16}(.{4}\0{4}).{4}\0{4}\1", re.DOTALL)
_SEARCH_BYTES = 4 << 20
_UNNEEDED = {
    Opcode.HEADER: records.Header,
    Opcode.MESSAGE_INDEX: records.MessageIndex,
    Opcode.METADATA: records.Metadata,
}


class Entry(NamedTuple):
    topic: str
    time_ns: int
    body: Any
    """JSON."""
    array: Any = None
    """Bytes that follow the JSON, after padding and a line feed."""
    compressed: bool = False


class Attachment(NamedTuple):
    name: str
    data: bytes


@dataclass(frozen=True)
class Damage:
    start: int
    end: int
    cut: bool
    """Nothing readable follows: the file was never closed, or has lost its end."""

    def __str__(self) -> str:
        if self.cut:
            return f"it was cut short after byte {self.start:,}, and what followed is missing"
        return f"bytes {self.start:,} to {self.end:,} are damaged"


class Writer:
    """Creates a file that must not exist. Each call leaves all that it wrote readable."""

    def __init__(self, path: Path, attachments: Sequence[Attachment], time_ns: int) -> None:
        self.file = path.open("xb", buffering=0)
        self.size = 0
        self._channels: dict[tuple[str, str], records.Channel] = {}
        self._counts: Counter[int] = Counter()
        self._chunks: list[records.ChunkIndex] = []
        self._attachments: list[records.AttachmentIndex] = []
        try:
            self.attach(attachments, time_ns, MAGIC + _encoded(records.Header("", "prismd")))
        except OSError:
            self.file.close()
            path.unlink()
            raise

    def attach(self, attachments: Sequence[Attachment], time_ns: int, after: bytes = b"") -> None:
        pieces, kind = [after], "application/octet-stream"
        for name, data in attachments:
            empty = _encoded(records.Attachment(time_ns, time_ns, name, kind, b""))
            fields = empty[_RECORD.size : -12] + len(data).to_bytes(8, "little")
            crc = crc32(data, crc32(fields)).to_bytes(4, "little")
            offset, length = self.size + sum(map(len, pieces)), len(empty) + len(data)
            pieces += [_RECORD.pack(Opcode.ATTACHMENT, length - _RECORD.size) + fields, data, crc]
            self._attachments.append(
                records.AttachmentIndex(offset, length, time_ns, time_ns, len(data), name, kind)
            )
        self._write(pieces)

    def add_chunk(self, entries: Sequence[Entry]) -> None:
        channels = {each.id: each for each in map(self._channel, entries)}
        pieces = [bytearray(_encoded(*channels.values()))]
        size, index = len(pieces[0]), defaultdict(list)
        for entry in entries:
            _, time_ns, body, array, _ = entry
            channel, start = self._channel(entry).id, size + _RECORD.size + _MESSAGE.size
            index[channel].append((time_ns, size))
            if array is not None:
                body += b" " * (-(start + len(body) + 1) % ALIGNMENT) + b"\n"
            length = len(body) + (0 if array is None else len(array))
            pieces[-1] += _RECORD.pack(Opcode.MESSAGE, _MESSAGE.size + length)
            pieces[-1] += _MESSAGE.pack(channel, 0, time_ns, time_ns) + body
            if array is not None:
                pieces += [array, bytearray()]
            size = start + length
        crc = 0
        for piece in pieces:
            crc = crc32(piece, crc)
        first, last = (pick(entry.time_ns for entry in entries) for pick in (min, max))
        head = _RECORD.pack(Opcode.CHUNK, _CHUNK.size + size)
        head += _CHUNK.pack(first, last, size, crc, 0, size)
        start, length, tail, offsets = self.size, len(head) + size, b"", {}
        for channel, places in index.items():
            offsets[channel] = start + length + len(tail)
            tail += _encoded(records.MessageIndex(channel, places))
            self._counts[channel] += len(places)
        self._write([head, *pieces, tail])
        self._chunks.append(
            records.ChunkIndex(length, start, "", size, last, len(tail), offsets, first, size)
        )

    def finish(self) -> None:
        """Add the summary, by which other programs find their way."""
        statistics = records.Statistics(
            attachment_count=len(self._attachments),
            channel_count=len(self._channels),
            channel_message_counts=self._counts,
            chunk_count=len(self._chunks),
            message_count=self._counts.total(),
            message_start_time=min((c.message_start_time for c in self._chunks), default=0),
            message_end_time=max((c.message_end_time for c in self._chunks), default=0),
            metadata_count=0,
            schema_count=0,
        )
        end = _encoded(records.DataEnd(0))
        summary = _encoded(*self._channels.values(), statistics, *self._chunks, *self._attachments)
        self._write([end, summary, _encoded(records.Footer(self.size + len(end), 0, 0)), MAGIC])

    def _channel(self, entry: Entry) -> records.Channel:
        encoding = "json" if entry.array is None else COMPRESSED if entry.compressed else RAW
        if (key := (entry.topic, encoding)) not in self._channels:
            self._channels[key] = records.Channel(len(self._channels) + 1, *key, {}, 0)
        return self._channels[key]

    def _write(self, pieces: Sequence[Any]) -> None:
        for piece in pieces:
            rest = memoryview(piece)
            while rest:
                rest = rest[self.file.write(rest) :]
            self.size += len(piece)


def _encoded(*items: records.McapRecord) -> bytes:
    builder: Any = RecordBuilder()
    for item in items:
        item.write(builder)
    return bytes(builder.end())


def read(path: Path) -> Iterator[Entry | Attachment | Damage]:
    """Everything whose checksum holds, in the order written, and where the rest was."""
    channels: dict[int, records.Channel] = {}
    with path.open("rb", buffering=0) as file:
        descriptor, at = file.fileno(), len(MAGIC)
        while True:
            try:
                opcode, length = _RECORD.unpack(os.pread(descriptor, _RECORD.size, at))
                if (opcode, length) == (Opcode.DATA_END, 4):
                    return
                if length > min(MAX_RECORD_BYTES, os.fstat(descriptor).st_size - at - _RECORD.size):
                    raise ValueError("the record runs past the end")
                found = _record(descriptor, opcode, at + _RECORD.size, length, channels)
            except Exception:  # damaged bytes can upset a parser or a decompressor in any way
                resume = _next_chunk(descriptor, at + 1)
                size = os.fstat(descriptor).st_size
                closed = os.pread(descriptor, len(MAGIC), max(size - len(MAGIC), 1)) == MAGIC
                yield Damage(at, resume or size, cut=not (resume or closed))
                if not resume:
                    return
                at = resume
            else:
                yield from found
                at += _RECORD.size + length


def _record(
    descriptor: int, opcode: int, at: int, length: int, channels: dict[int, records.Channel]
) -> Sequence[Entry | Attachment]:
    if opcode == Opcode.CHUNK:
        return list(_entries(_chunk(descriptor, at, length), channels))
    if opcode != Opcode.ATTACHMENT and length > _SEARCH_BYTES:
        raise ValueError("too large")
    content = os.pread(descriptor, length, at)
    if opcode == Opcode.ATTACHMENT:
        if crc32(memoryview(content)[:-4]).to_bytes(4, "little") != content[-4:]:
            raise ValueError("a wrong checksum")
        attachment = _parsed(records.Attachment, content)
        return [Attachment(attachment.name, attachment.data)]
    _parsed(_UNNEEDED[Opcode(opcode)], content)  # a wrong length must not skip what is needed
    return []


def _chunk(descriptor: int, at: int, length: int) -> bytes:
    *_, size, crc, compressed, stored = _CHUNK.unpack(os.pread(descriptor, _CHUNK.size, at))
    if size > MAX_RECORD_BYTES:
        raise ValueError("too large")
    if compressed:  # by another program
        chunk = _parsed(records.Chunk, os.pread(descriptor, length, at))
        stream, size = get_chunk_data_stream(chunk, validate_crc=True)
        return stream.read(size)
    if not size == stored == length - _CHUNK.size:
        raise ValueError("the sizes disagree")
    data = os.pread(descriptor, size, at + _CHUNK.size)
    if crc and crc32(data) != crc:
        raise ValueError("a wrong checksum")
    return data


def _entries(data: bytes, channels: dict[int, records.Channel]) -> Iterator[Entry]:
    at, view = 0, memoryview(data)
    while at < len(data):
        opcode, length = _RECORD.unpack_from(data, at)
        start, at = at + _RECORD.size, at + _RECORD.size + length
        if opcode == Opcode.CHANNEL:
            channel = _parsed(records.Channel, data[start:at])
            channels[channel.id] = channel
        elif opcode == Opcode.MESSAGE:
            number, _, time_ns, _ = _MESSAGE.unpack_from(data, start)
            channel, start = channels[number], start + _MESSAGE.size
            if channel.message_encoding in (RAW, COMPRESSED):
                split, packed = data.index(b"\n", start, at), channel.message_encoding != RAW
                yield Entry(channel.topic, time_ns, data[start:split], view[split + 1 : at], packed)
            else:
                yield Entry(channel.topic, time_ns, data[start:at])


def _parsed(kind: Any, content: bytes) -> Any:
    stream = ReadDataStream(BytesIO(content))
    record = kind.read(stream)
    if stream.count != len(content):
        raise ValueError("a wrong length")
    return record


def _next_chunk(descriptor: int, at: int) -> int | None:
    overlap = _RECORD.size + _CHUNK.size
    while len(window := os.pread(descriptor, _SEARCH_BYTES + overlap, at)) >= overlap:
        for found in _CHUNK_START.finditer(window):
            if any(found[1]):
                return at + found.start()
        at += _SEARCH_BYTES
    return None
