"""Sinks for a person at a terminal."""

from prismd import wire
from prismd.messages import Detection, Frame, Message
from prismd.progress import progress


class Printer:
    def write(self, message: Message) -> None:
        if isinstance(message, Detection):
            print(wire.to_json(message).decode(), flush=True)


class ProgressBar:
    def __init__(self, frames: int | None) -> None:
        self._bar = progress("replaying", frames, "line" if frames else "frame")

    def write(self, message: Message) -> None:
        if isinstance(message, Frame):
            self._bar.update()

    def close(self) -> None:
        self._bar.close()
