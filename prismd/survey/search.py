"""`prismd detect` without a spectral stage: each file's results, and a picture of them."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from prismd.errors import InputError, explain
from prismd.formats import video
from prismd.formats.addresses import VIDEOS, camera_address, without_password
from prismd.formats.cube import Cube
from prismd.formats.images import cube_of, geotiff_page, open_image, stack_shape
from prismd.formats.results import ResultFolder
from prismd.formats.run_folder import OF_A_SOURCE, RunFolder
from prismd.formats.sequence import SUFFIXES, numbered, optics_in_names
from prismd.messages import Detection, Frame, Message, Sensor
from prismd.pipeline.file_chain import FileChain
from prismd.pipeline.file_frames import camera_for, file_frames, with_depth
from prismd.pipeline.stage import Chain, Results
from prismd.progress import progress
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
    whole = [path for path in inputs if path.is_dir() and _holds_cycles(chain, path, camera)]
    files = list_files(inputs, out, {*SUFFIXES, *CUBES}, chain.aids, whole)
    paths = (file.folder / name for file in files for name in (*OF_A_SOURCE, "boxes.jpg"))
    run = RunFolder(out, paths, [*chain.aids, *(file.path for file in files)])
    run.begin()
    for file in files:
        try:
            if (frames := _stream(chain, file, camera)) is None:
                tally = search(chain, _opened(file.path, camera), file.folder)
            else:
                tally = search_stream(chain, frames, file)
            print(without_password(f"{file.path}: {tally} → {file.folder}"))
        except (InputError, OSError, FloatingPointError) as error:
            problems[file] = explain(error)
    if len(problems) < len(files):
        run.complete()
    fail(problems)


def _holds_cycles(chain: FileChain, folder: Path, camera: Sensor | None) -> bool:
    """Whether its images are the steps of a plan, which only mean something together."""
    gathers = {"register", "stokes"} & {each.kind for each in chain.settings}
    files = [each for each in folder.glob("[!.]*") if each.suffix.lower() in SUFFIXES]
    return bool(gathers and files and (getattr(camera, "cycle", ())[1:] or optics_in_names(files)))


def _opened(path: Path, camera: Sensor | None) -> Cube:
    if (cube := open_image(path, camera)).sensor.layout == "line":
        return cube
    return dataclasses.replace(cube, sensor=with_depth(cube.sensor, cube.data[:]))


def _stream(chain: FileChain, file: File, camera: Sensor | None) -> Iterator[Message] | None:
    """None for a file that is one image or cube."""
    if address := camera_address(path := file.path):
        return numbered(video.read_camera(address), file.name)
    stack = stack_shape(path)[0] > 1 and not geotiff_page(path)
    if not (stack or path.is_dir() or path.suffix.lower() in VIDEOS):
        return None
    camera = camera_for(chain, path, camera)
    planes = stack and camera and camera.layout in ("planes", "line")
    return None if planes else file_frames(path, camera, file.name)


def search_stream(chain: FileChain, messages: Iterator[Message], file: File) -> Tally:
    """As the daemon would, with tracks. The picture is of the frame whose scores add up highest.

    A camera is searched until Ctrl-C."""
    stages, tally = Chain([each.build() for each in chain.settings]), Tally()
    best: tuple[float, Frame, list[Detection]] | None = None
    ending = [KeyboardInterrupt] if camera_address(file.path) else []
    with closing(ResultFolder(file.folder)) as files, suppress(*ending):
        for given in itertools.chain(progress(file.name, None, "frame", _ahead(messages)), [None]):
            results = stages.process(given) if given else stages.finish()
            found = _write(results, files, tally, of_images=True)
            total = sum(each.score for each in found)
            if isinstance(given, Frame) and (not best or total > best[0]):
                best = total, given, found
    if best:
        _save_picture(file.folder, cube_of("", best[1].data, best[1].sensor), best[2])
    return tally


def _ahead(messages: Iterator[Message]) -> Iterator[Message]:
    """The next frame is decoded while this one is searched."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, messages, None)
        while message := coming.result():
            coming = thread.submit(next, messages, None)
            yield message


def search(chain: FileChain, cube: Cube, folder: Path) -> Tally:
    (made, results), tally = chain.run(cube), Tally()
    with closing(ResultFolder(folder, cube.grid)) as files:
        detections = _write(results, files, tally, of_images=False)
    shown = made if made.data.shape[:2] == cube.data.shape[:2] else cube
    _save_picture(folder, shown, detections)
    return tally


def _write(results: Results, files: ResultFolder, tally: Tally, of_images: bool) -> list[Detection]:
    """Returns the detections among them, numbered."""
    found = []
    for each in results:
        if isinstance(each, Detection):
            found.append(each := replace(each, seq=tally.detections))
        files.write(each, of_images)
        tally.write(each)
    return found


def _save_picture(folder: Path, cube: Cube, detections: list[Detection]) -> None:
    """Data of more than eight bits is stretched."""
    rows, columns, bands = cube.data.shape
    side, cell = max(rows, columns), 1 + (cube.sensor.layout == "mosaic")
    step = cell * -(-side // cell // PICTURE_PX[1]) or 1
    colours = quicklook(cube, np.arange(bands), step)
    picture = colours if colours.dtype == np.uint8 else false_colour(colours)
    width = max(round(columns * max(1 / step, PICTURE_PX[0] / side)), 1)
    save(folder / "boxes.jpg", with_boxes(picture, (0, 0, columns, rows), detections, width))
