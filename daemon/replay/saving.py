"""`replay --save`: the frames that leave a stage, written as `export` writes a recording's."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from prismd.daemon.state import DaemonState
from prismd.daemon.stream.input_queue import InputQueue
from prismd.formats.export import export
from prismd.formats.recording import Recorded, Recording, Role
from prismd.formats.writing import new_folder
from prismd.messages import Frame


class _Passing(Recording):
    """Stands for a recording of the frames that are put in its queue."""

    def __init__(self) -> None:
        self.queue = InputQueue(can_wait=True, room_bytes=0, room_s=0)

    def put(self, frame: Frame) -> None:
        self.queue.wait_for_room()
        self.queue.put(frame)

    def items(self) -> Iterator[Any]:
        return (Recorded(Role.INPUT, 0, f) for _, f in self.queue if isinstance(f, Frame))


@contextmanager
def saving(daemon: DaemonState, stages: Sequence[str], folder: Path) -> Iterator[None]:
    """A disk that fails ends the replay."""
    daemon.tap(stages, (frames := _Passing()).put)
    new_folder(folder)
    with ThreadPoolExecutor(1) as thread, closing(frames.queue):
        writing = thread.submit(export, frames, folder, None)
        writing.add_done_callback(lambda _: daemon.stop.set())
        writing.add_done_callback(lambda _: frames.queue.close())
        yield
    writing.result()
