"""The data files of a followed folder, known by what they are and not by their names."""

import ctypes
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
from zlib_ng.zlib_ng import crc32

from prismd.formats.envi import DATA_SUFFIXES

CHECKED_BYTES = 64 << 10
MAX_GONE = 2_000
"""So many files are remembered after they have gone, since a disk may be mounted again."""
_AT_EMPTY_PATH, _STATX_BTIME = 0x1000, 0x800
_statx = getattr(ctypes.CDLL(None), "statx", lambda *_: -1)


class FollowedFile(msgspec.Struct, array_like=True, eq=False):
    name: bytes
    inode: int
    born: int
    size: int = 0
    checksum: int = 0
    """Of the last bytes before `size`."""
    changed_ns: int = 0
    lines: int = 0
    """How many have been sent."""
    layout: str = ""
    """How they were read."""
    closed: bool = False
    """Its own header says that no line is left to send."""
    left_at: tuple[int, ...] = ()
    """Its size and its header's size and time, when it was last read to its end."""
    reported: str = ""
    """The latest gap in it."""
    gone: bool = False

    @property
    def path(self) -> Path:
        return Path(os.fsdecode(self.name))

    def update(self, descriptor: int) -> bool:
        """Take in what has been appended. False says that this file holds something else."""
        status = os.fstat(descriptor)
        if self.is_unchanged(status):
            return True
        checksum = _checksum(descriptor, status.st_size)
        if status.st_size < self.size or _checksum(descriptor, self.size) != self.checksum:
            return False
        self.closed &= status.st_size == self.size
        self.inode, self.size, self.changed_ns = status.st_ino, status.st_size, status.st_ctime_ns
        self.checksum = checksum
        return True

    def is_unchanged(self, status: os.stat_result) -> bool:
        now = status.st_ino, status.st_size, status.st_ctime_ns
        return now == (self.inode, self.size, self.changed_ns)

    def is_in(self, descriptor: int, name: bytes) -> bool:
        """A rename keeps the inode, and mounting a FAT disk again keeps the name."""
        alike = name == self.name or os.fstat(descriptor).st_ino == self.inode
        return alike and _born(descriptor) == self.born and self.update(descriptor)


def take_stock(known: list[FollowedFile], folder: Path, pattern: str) -> dict[Path, str]:
    """Bring `known` up to date with the data files that are there. Returns what can't be read."""
    named = {file.name: file for file in known if not file.gone}
    unseen, changed, unreadable = dict.fromkeys(known), [], {}
    paths = []
    with suppress(OSError):  # a folder may go while it is listed
        paths = [path for path in folder.glob(pattern) if path.suffix.lower() in DATA_SUFFIXES]
    if not os.access(folder, os.R_OK | os.X_OK):
        unreadable[folder] = f"the folder {folder} has gone, or cannot be read"
    for path in paths:
        with suppress(OSError):
            status, file = path.stat(), named.get(bytes(path))
            if file and file.is_unchanged(status):
                del unseen[file]
            elif stat.S_ISREG(status.st_mode) and status.st_size:
                changed.append(path)
    for path in changed:
        try:
            with path.open("rb", buffering=0) as stream:
                file = _identify(stream.fileno(), bytes(path), unseen)
        except OSError as error:
            if not isinstance(error, FileNotFoundError):
                unreadable[path] = f"cannot read {path}: {error.strerror}"
            continue
        if file not in unseen:
            known.append(file)
        unseen.pop(file, None)
        file.name, file.gone = bytes(path), False
    forgotten = set([file for file in unseen if file.gone][:-MAX_GONE])
    for file in unseen:
        file.gone = True
    known[:] = [file for file in known if file not in forgotten]
    return unreadable


def _identify(descriptor: int, name: bytes, known: Iterable[FollowedFile]) -> FollowedFile:
    inode = os.fstat(descriptor).st_ino
    near = (file for file in known if file.inode == inode or file.name == name)
    for file in sorted(near, key=lambda file: (file.inode != inode, file.gone)):
        if file.is_in(descriptor, name):
            return file
    (file := FollowedFile(name, inode, _born(descriptor))).update(descriptor)
    return file


def _checksum(descriptor: int, end: int) -> int:
    start = max(end - CHECKED_BYTES, 0)
    return crc32(os.pread(descriptor, end - start, start))


def _born(descriptor: int) -> int:
    """When the file was made, or 0. An inode's number alone is used again after a deletion."""
    fields = (ctypes.c_uint32 * 64)()  # `struct statx`, which Python does not offer
    _statx(descriptor, b"", _AT_EMPTY_PATH, _STATX_BTIME, fields)
    return int(fields[20] * 10**9 + fields[22]) if fields[0] & _STATX_BTIME else 0
