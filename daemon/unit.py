"""The shipped systemd unit, filled in for this install."""

import os
import pwd
import re
import sys
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from prismd.daemon.config import Rig
from prismd.errors import InputError

PASSED_ON = ("GENICAM_GENTL64_PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "PRISMD_THREADS")
"""What the daemon needs of the environment in which it works now."""
_ESCAPED = re.compile('["\\\\\x00-\x1f\x7f\udc80-\udcff]')
"""Quotes, backslashes, control characters, and the bytes of a name that are not UTF-8."""


def unit_text(config: Path, rig: Rig, user: str) -> str:
    try:
        pwd.getpwnam(user)
    except KeyError:
        raise InputError(f"there is no user {user!r}") from None
    text = (files("prismd") / "configs/prismd.service").read_text("utf-8").partition("\n\n")[2]
    config = config.absolute()
    arguments = " ".join(["-P -m prismd run", _quoted(config).replace("$", "$$")])
    folders = [*_written(rig)]
    passed_on = (_quoted(f"{key}={os.environ[key]}") for key in PASSED_ON if key in os.environ)
    writable = [line for folder in folders for line in _writable(folder, user)]
    lines = {
        "User": [f"User={user}"],
        "ExecStart": [f"ExecStart={_quoted(sys.executable)} {arguments}"],
        "ReadWritePaths": writable or ["ReadWritePaths="],
        "UMask": [*(f"Environment={each}" for each in passed_on), "UMask=0027"],
    }
    shared = (config, Path(sys.executable), *folders)
    if any(path.is_relative_to(tmp) for path in shared for tmp in ("/tmp", "/var/tmp")):
        reason = "# A private /tmp would hide the files above."
        lines["PrivateTmp"] = [reason, "ReadWritePaths=/tmp"]
    return re.sub(r"(?m)^(\w+)=.*$", lambda line: "\n".join(lines.get(line[1], [line[0]])), text)


def _writable(folder: Path, user: str) -> Iterator[str]:
    """The sandbox opens only a folder that exists, so it is made first, from outside (`+`)."""
    script = f'test -d "$$0" || install -d -o {user} "$$0"'
    yield f"ExecStartPre=-+/bin/sh -c '{script}' {_quoted(folder).replace('$', '$$')}"
    yield f"ReadWritePaths={_quoted(f'-{folder}')}"


def _written(rig: Rig) -> Iterator[Path]:
    yield from (folder for folder in (rig.record.folder, rig.log.folder) if folder)
    if (endpoint := rig.publish.endpoint or "").startswith("ipc:///"):
        yield Path(endpoint.removeprefix("ipc://")).parent


def _quoted(word: object) -> str:
    """As systemd reads one word of a setting."""
    text = str(word).replace("%", "%%")
    if re.fullmatch(r"[\w/.=:%-]+", text):
        return text
    return '"' + _ESCAPED.sub(lambda each: f"\\x{ord(each[0]) % 256:02x}", text) + '"'
