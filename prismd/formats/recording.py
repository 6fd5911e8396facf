"""What a recording holds, and reading it."""

import logging
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from prismd import wire
from prismd.errors import InputError
from prismd.formats import compression, container
from prismd.formats.container import Attachment, Damage, Entry
from prismd.messages import Frame, Gap, Message

log = logging.getLogger(__name__)

VERSION = 2
HEADER_NAME = "prismd.json"


class Role(StrEnum):
    """The first word of a topic, as in `input/frame/vnir`."""

    INPUT = "input"
    """From a driver, before the stages."""
    CHANGE = "change"
    """An operator's change to the stages, in its place among the inputs."""
    DROPPED = "dropped"
    """A gap that the live stages saw in place of frames which are recorded all the same."""
    OUTPUT = "output"
    """From the live stages."""


class SourceHeader(msgspec.Struct):
    driver: dict[str, Any]
    stages: list[dict[str, Any]]
    """Their settings. `{"$file": NAME}` stands for the attachment of that name."""
    first_frame: int = 0


class Header(msgspec.Struct, kw_only=True):
    version: int
    prismd: str
    """The release that wrote it. Another may detect differently."""
    name: str
    """Shared by the parts of one recording."""
    part: int = 1
    sources: dict[str, SourceHeader]
    first_seq: int | None = None
    """Of the detections. A recording that joins a run gives it later, in a `recording` state."""


class _WithArray(msgspec.Struct):
    data: wire.ArrayLayout


class Recorded(NamedTuple):
    role: Role
    time_ns: int
    """When the daemon received it."""
    message: Message


def is_recording(path: Path) -> bool:
    """Whether it is an MCAP file, or a folder that holds some."""
    if path.is_dir():
        return any(path.glob("*.mcap"))
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() == ".mcap" or file.read(8) == container.MAGIC


def entry(role: Role, time_ns: int, message: Message) -> Entry:
    topic, *parts = wire.encode(message)
    return Entry(f"{role}/{topic.decode()}", time_ns, *parts)


def compressed(raw: Entry) -> Entry:
    """The same with its array compressed, unless it has none or that saves nothing."""
    if raw.array is None:
        return raw
    packed = compression.compress(raw.array, _layout(raw))
    return raw._replace(array=packed, compressed=True) if len(packed) < len(raw.array) else raw


def _layout(item: Entry) -> wire.ArrayLayout:
    return msgspec.json.decode(item.body, type=_WithArray).data


class Recording:
    """One file, several parts of one recording, or a folder that holds one recording."""

    def __init__(self, *paths: Path) -> None:
        files = [f for p in paths for f in (sorted(p.glob("*.mcap")) if p.is_dir() else [p])]
        headers = {file: _header(file) for file in files}
        known = {file: header for file, header in headers.items() if header}
        starts = {header.name: file.name for file, header in reversed(known.items())}
        if len(starts) > 1:
            raise InputError(
                f"{paths[0]}: these are {len(starts)} recordings; name the files of one. "
                f"They begin with {', '.join(sorted(starts.values()))}"
            )
        if len(known) == len(headers):
            files = sorted(known, key=lambda file: known[file].part)
        if not files:
            raise InputError(f"{paths[0]}: there is no recording here")
        self.files = files
        self.header = next((known[file] for file in files if file in known), None)
        """None where it is damaged."""
        if not self.header and not any(isinstance(each, Recorded) for each in self.contents()):
            raise InputError(f"{files[0]}: this is not a prismd recording, or none of it is intact")

    def contents(self) -> Iterator[Recorded | Attachment | Damage]:
        """Everything as it was written."""
        for file in self.files:
            yield from contents_of(file)

    def items(self) -> Iterator[Recorded | Attachment]:
        """The same, with an input gap for all that is lost."""
        sources = self.header.sources if self.header else {}
        expected = {name: source.first_frame for name, source in sources.items()}
        causes: dict[str, str] = {}
        now = 0

        def lost(source: str, count: int, time_ns: int) -> Recorded:
            detail = causes.get(source, "not in the recording")
            gap = Gap.of(source, time_ns, expected[source], count, detail)
            return Recorded(Role.INPUT, now, gap)

        for file in self.files:
            for item in contents_of(file):
                if isinstance(item, Damage):
                    log.warning("%s: %s", file, item)
                    causes = dict.fromkeys(expected, f"{file.name}: {item}")
                    continue
                if isinstance(item, Recorded) and item.role is Role.INPUT:
                    _, now, message = item
                    if isinstance(message, Frame | Gap):
                        source, (first, end) = message.source, span(message)
                        if (skipped := first - expected.setdefault(source, 0)) > 0:
                            yield lost(source, skipped, message.time_ns)
                        if isinstance(message, Frame):
                            causes.pop(source, None)
                        expected[source] = max(expected[source], end)
                yield item
        for source in causes:
            yield lost(source, 0, now)


def span(message: Frame | Gap) -> tuple[int, int]:
    """The first frame that it accounts for, and the one after its last."""
    if isinstance(message, Frame):
        return message.seq, message.seq + 1
    return message.first, message.first + message.count


def read_messages(*paths: str | Path) -> Iterator[Message]:
    """What the drivers sent, in order. Whatever is damaged or cut off appears as a `Gap`."""
    for item in Recording(*map(Path, paths)).items():
        if isinstance(item, Recorded) and item.role is Role.INPUT:
            yield item.message


def _header(path: Path) -> Header | None:
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    for item in container.read(path):
        if isinstance(item, Entry):
            break
        if isinstance(item, Attachment) and item.name == HEADER_NAME:
            try:
                if (version := wire.version_of(item.data)) <= VERSION:
                    return msgspec.json.decode(item.data, type=Header)
            except (ValueError, RecursionError) as error:
                raise InputError(f"{path}: unreadable {HEADER_NAME}: {error}") from None
            raise InputError(f"{path}: it has format version {version}; upgrade prismd")
    return None


def contents_of(path: Path) -> Iterator[Recorded | Attachment | Damage]:
    roles = {role.value: role for role in Role}
    for item in container.read(path):
        if not isinstance(item, Entry):
            yield item
        elif role := roles.get(item.topic.partition("/")[0]):
            try:
                array = item.array
                if item.compressed:
                    array = compression.decompress(array, _layout(item))
                yield Recorded(role, item.time_ns, wire.decode([b"", item.body, array]))
            except (ValueError, TypeError, IndexError, SyntaxError, RecursionError) as error:
                raise InputError(f"{path}: {error}") from None
