"""`prismd detect` without a spectral stage: each file's results, and a picture of them."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from prismd.errors import InputError, explain
from prismd.formats.cube import Cube
from prismd.formats.images import SUFFIXES, open_image
from prismd.formats.results import ResultFolder
from prismd.formats.run_folder import OF_A_SOURCE, RunFolder
from prismd.messages import Array, Detection, Sensor
from prismd.pipeline.file_chain import FileChain
from prismd.render.annotations import with_boxes
from prismd.render.colours import false_colour, save
from prismd.render.cubes import quicklook
from prismd.survey.files import CUBES, File, fail, list_files
from prismd.survey.tally import Tally

PICTURE_PX = 800, 4096
"""The least and the greatest length of a picture's longer side."""


def search_files(
    chain: FileChain, inputs: Sequence[Path], out: Path, camera: Sensor | None = None
) -> None:
    """A file that fails is named in an `InputError` at the end."""
    problems: dict[File, str] = {}
    files = list_files(inputs, out, {*SUFFIXES, *CUBES}, chain.aids)
    paths = (file.folder / name for file in files for name in (*OF_A_SOURCE, "boxes.jpg"))
    run = RunFolder(out, paths, [*chain.aids, *(file.path for file in files)])
    run.begin()
    for file in files:
        try:
            tally = search(chain, open_image(file.path, camera), file.folder)
            print(f"{file.path}: {tally} → {file.folder}")
        except (InputError, OSError, FloatingPointError) as error:
            problems[file] = explain(error)
    if len(problems) < len(files):
        run.complete()
    fail(problems)


def search(chain: FileChain, cube: Cube, folder: Path) -> Tally:
    (made, results), tally = chain.run(cube), Tally()
    detections: list[Detection] = []
    with closing(ResultFolder(folder, cube.grid)) as files:
        for each in results:
            if isinstance(each, Detection):
                detections.append(each := replace(each, seq=len(detections)))
            files.write(each)
            tally.write(each)
    shown = made if made.data.shape[:2] == cube.data.shape[:2] else cube
    save(folder / "boxes.jpg", _picture(shown, detections))
    return tally


def _picture(cube: Cube, detections: list[Detection]) -> Array:
    """Data of more than eight bits is stretched."""
    rows, columns, bands = cube.data.shape
    side, cell = max(rows, columns), 1 + (cube.sensor.layout == "mosaic")
    step = cell * -(-side // cell // PICTURE_PX[1]) or 1
    colours = quicklook(cube, np.arange(bands), step)
    picture = colours if colours.dtype == np.uint8 else false_colour(colours)
    width = max(round(columns * max(1 / step, PICTURE_PX[0] / side)), 1)
    return with_boxes(picture, (0, 0, columns, rows), detections, width)
