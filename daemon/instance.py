"""Where a daemon keeps its sockets and its log, apart from any other daemon's."""

import fcntl
import hashlib
import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from prismd import bus
from prismd.errors import InputError

DEFAULT_NAME = "default"
CONTROL, COMMANDS, FRAMES = "control", "orders", "frames"
SYSTEM_ROOT = Path("/run/prismd")
HANDOVER_S = 0.5
"""A daemon that has just given up its port gives up its folders within this time."""


@dataclass(frozen=True)
class Instance:
    name: str
    folder: Path
    """Private, and emptied when the daemon ends."""
    log: Path


def runtime_roots() -> list[Path]:
    """Where this user's daemons keep their folders, and then where else to look for one."""
    fallback = Path(f"/tmp/prismd-{os.getuid()}")
    given = os.environ.get("XDG_RUNTIME_DIR")
    if given and Path(given).is_dir():
        own = Path(given, "prismd")
        if own.is_dir() or os.access(given, os.W_OK):
            return [own, SYSTEM_ROOT]
    return [fallback, Path(f"/run/user/{os.getuid()}/prismd"), SYSTEM_ROOT]


def state_root() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "prismd"


def name_for(endpoint: str | None) -> str:
    """A daemon is known by where it publishes, since that is where `seq` must carry on."""
    if not endpoint:
        return "unpublished"
    if port := re.fullmatch(r"tcp://.*:(\d+)", endpoint):
        return DEFAULT_NAME if bus.DEFAULT_ENDPOINT.endswith(f":{port[1]}") else port[1]
    return hashlib.sha256(endpoint.encode()).hexdigest()[:8]


@contextmanager
def claim(name: str, log: Path | None) -> Iterator[Instance]:
    """Lock the folders for `name`, or for `name-2` and so on while another daemon has them."""
    root = runtime_roots()[0]
    root.mkdir(0o700, exist_ok=True)
    found = root.lstat()
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode):
        raise InputError(f"{root} belongs to another user; remove it, or set XDG_RUNTIME_DIR")
    for number in count(1):
        own = name if number == 1 else f"{name}-{number}"
        instance = Instance(own, root / own, log or _log_folder(root, own))
        if instance.log.resolve().is_relative_to(instance.folder.resolve()):
            raise InputError(f"the log can't be in {instance.folder}, which each stop empties")
        with ExitStack() as stack:
            instance.folder.mkdir(0o700, exist_ok=True)
            if not _lock(instance.folder, stack):
                continue
            with suppress(OSError):  # the log reports it, and detection goes on
                instance.log.mkdir(0o700, parents=True, exist_ok=True)
            if os.access(instance.log, os.R_OK) and not _lock(instance.log, stack):
                if log:
                    raise InputError(f"another daemon keeps its log in {log}")
                continue
            _empty(instance.folder, but=COMMANDS)
            stack.callback(_empty, instance.folder)
            yield instance
            return


@contextmanager
def temporary() -> Iterator[Instance]:
    """For a replay, which leaves nothing behind and which `prismd ctl` does not find."""
    with tempfile.TemporaryDirectory(prefix="prismd-replay-") as folder:
        yield Instance("replay", Path(folder), Path(folder))


@contextmanager
def short_path(folder: Path) -> Iterator[Path]:
    """Another name for a folder, since the path of a socket may have only 107 bytes."""
    descriptor = os.open(folder, os.O_PATH)
    try:
        yield Path(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)


@contextmanager
def listening(kind: int, path: Path, **options: int) -> Iterator[bus.Socket]:
    """A socket that only this user can reach."""
    with short_path(path.parent) as short, bus.opened(kind, **options) as socket:
        bus.bind(socket, f"ipc://{short / path.name}")
        path.chmod(0o600)
        yield socket


def _log_folder(runtime_root: Path, name: str) -> Path:
    shared = state_root().resolve() == runtime_root.resolve()
    return state_root() / (f"{name}.log" if shared else name)


def _lock(folder: Path, stack: ExitStack) -> bool:
    descriptor = os.open(folder, os.O_RDONLY)
    stack.callback(os.close, descriptor)
    deadline = time.monotonic() + HANDOVER_S
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        time.sleep(0.02)
    return False


def _empty(folder: Path, but: str = "") -> None:
    for each in folder.glob("*"):
        if each.is_dir():
            shutil.rmtree(each, ignore_errors=True)
        elif each.name != but:
            each.unlink(missing_ok=True)
