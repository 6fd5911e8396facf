"""Running a config's stages, in their order, on a whole file."""

import dataclasses
import heapq
import tempfile
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from prismd import wire
from prismd.formats.cube import Cube
from prismd.formats.grid import located
from prismd.formats.line_times import dropped_gap, dropped_lines
from prismd.messages import Detection, Frame, Gap, Message, Scores
from prismd.pipeline.stage import Chain, Results, Stage, StageSettings, WholeCube


class FileChain:
    def __init__(self, settings: Sequence[StageSettings]) -> None:
        self.settings, self.stages = settings, [each.build_for_files() for each in settings]
        self.aids = [value for each in settings for _, value in each if isinstance(value, Path)]
        """The files that the settings name, which a folder of inputs may hold too."""

    def run(
        self, cube: Cube, stop: int | None = None, taps: Mapping[int, Callable[[Cube], Cube]] = {}
    ) -> tuple[Cube, Results]:
        """The cube and the results that leave the last stage, or the one before `stop`.

        `taps` may wrap the cube that enters a stage, by the stage's index."""
        gaps = [dropped_gap(cube.name, 0, *each) for each in dropped_lines(cube).items()]
        results: Results = iter(gaps)
        given = cube
        for index, settings in enumerate(self.settings[:stop]):
            stage, cube = self.stages[index], taps[index](cube) if index in taps else cube
            whole = isinstance(stage, WholeCube) and stage.process_cube(cube, results)
            cube, results = whole or _frame_by_frame(settings.build(), cube, results)
        return cube, chain(located(results, cube.grid), given.gaps(given.name, given.time_ns))


def _frame_by_frame(stage: Stage, cube: Cube, results: Results) -> tuple[Cube, Results]:
    """Frames that the stage changes go to a temporary file. Any that it drops has no data."""
    guarded, found, changed = Chain([stage]), [], None
    same = np.zeros(cube.data.shape[0], bool)
    for given in chain(heapq.merge(cube.frames(), results, key=_last_frame), [None]):
        for each in guarded.process(given) if given else guarded.finish():
            if not isinstance(each, Frame):
                found.append(wire.decode(wire.encode(each)))  # with plain numbers, as published
            elif each.sensor.layout != "line":
                planes = np.moveaxis(each.data.reshape(-1, *each.data.shape[-2:]), 0, 2)
                changed = dataclasses.replace(cube, data=planes, sensor=each.sensor)
            elif each is given:
                same[each.seq] = True
            else:
                changed = changed or _blank(cube, each)
                np.asarray(changed.data)[each.seq] = each.data
    if cube.sensor.layout == "line" and not same.all():
        changed = changed or _blank(cube, next(cube.frames()))
        for y in np.flatnonzero(same):
            np.asarray(changed.data)[y] = cube.data[y : y + 1][0]
    return changed or cube, iter(found)


def _blank(cube: Cube, like: Frame) -> Cube:
    with tempfile.TemporaryFile() as file:
        data = np.memmap(file, like.data.dtype, "w+", shape=(cube.data.shape[0], *like.data.shape))
    return dataclasses.replace(cube, data=data, sensor=like.sensor)


def _last_frame(message: Message) -> int:
    """A result follows the frames that it is about, as in a stream."""
    match message:
        case Frame():
            return message.seq
        case Scores():
            return message.seq + len(message.data) - 1
        case Gap():
            return message.first + message.count - 1
    return (isinstance(message, Detection) and message.frame) or 0
