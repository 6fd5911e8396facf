"""Telling video by its name: a file's suffix, or the address of a USB or RTSP camera."""

import re

VIDEOS = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpg", ".mts", ".ts", ".webm", ".wmv"}


def camera_address(given: object) -> str | None:
    """None for any other input. A `Path` may have made one slash of its two."""
    address = re.sub(r"(?i)^(rtsps?):/+", lambda start: f"{start[1].lower()}://", str(given))
    return address if re.match(r"rtsps?://|/dev/(video\d|v4l/)", address) else None


def without_password(text: str) -> str:
    return re.sub(r'(?i)(rtsps?:/+)[^\s"]*@', r"\1", text)
