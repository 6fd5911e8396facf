"""What the commands do, from Python: calibrating a cube, running stages, and a survey."""

import time
from collections.abc import Iterable, Sequence
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from prismd import wire
from prismd.cli.options import spectra
from prismd.cli.stages import Table, choose_source, file_stages
from prismd.errors import InputError
from prismd.extras import needing
from prismd.formats.cube import Cube, CubeLike, open_cube
from prismd.formats.envi import largest_value
from prismd.formats.wavelengths import in_nanometres
from prismd.messages import Detection, Event, Frame, Message, Optics, Sensor
from prismd.pipeline.file_chain import FileChain
from prismd.pipeline.stage import Chain, StageSettings
from prismd.settings import validated

File = str | PathLike[str]


def calibrate(cube: CubeLike, wavelengths: ArrayLike | None = None, **options: Any) -> Cube:
    """The cube in reflectance, which is computed as it is read.

    `options` are those of the `calibrate` stage, such as the files `dark` and `white`.
    """
    settings = validated(StageSettings, {"kind": "calibrate", **options})
    return FileChain([settings]).run(open_cube(cube, wavelengths))[0]


class Pipeline:
    """A rig's stages, for lines or images of your own.

    `stages` is a config file, or a list of its tables as dicts. `sensor` are the fields of a
    `Sensor`, which say what the arrays mean.
    """

    def __init__(
        self,
        stages: File | Sequence[Table],
        source: str | None = None,
        wavelengths: ArrayLike = (),
        **sensor: Any,
    ) -> None:
        config, self._source = None, source or "array"
        if isinstance(stages, str | PathLike):
            self._source, table = choose_source(config := Path(stages), source)
            stages = table["stages"]
        nm = sensor.pop("wavelength_nm", wavelengths)
        self._sensor = Sensor(wavelength_nm=in_nanometres(np.ravel(nm), np.ones(0))[0], **sensor)
        self._chain = Chain([validated(StageSettings, each, config).build() for each in stages])
        self._frames, self._detections = count(), count()

    def push(
        self, data: ArrayLike | Message, time_ns: int | None = None, **optics: Any
    ) -> list[Message]:
        """What leaves the last stage, given an array and its `Optics`, or any message."""
        if isinstance(data, Event):
            return self._numbered(self._chain.process(data))
        array, sensor = np.array(data), self._sensor  # a copy, since stages may hold it
        axis = -1 if sensor.layout == "line" else 0
        if (bands := len(sensor.wavelength_nm)) and array.ndim and array.shape[axis] != bands:
            raise InputError(f"a {sensor.layout} of {array.shape} can't have {bands} wavelengths")
        if sensor.layout == "line":
            sensor = replace(sensor, saturation=sensor.saturation or largest_value(array.dtype))
        frame = Frame(
            source=self._source,
            time_ns=time.time_ns() if time_ns is None else time_ns,
            seq=next(self._frames),
            data=array,
            sensor=sensor,
            optics=Optics(**optics),
        )
        return self.push(wire.decode(wire.encode(frame)))  # checked, as a driver's frames are

    def finish(self) -> list[Message]:
        """Whatever the stages still hold."""
        return self._numbered(self._chain.finish())

    def _numbered(self, results: Iterable[Message]) -> list[Message]:
        seqs = self._detections
        return [replace(m, seq=next(seqs)) if isinstance(m, Detection) else m for m in results]


def run_survey(
    inputs: File | Iterable[File],
    out: File,
    target: File | Iterable[File] = (),
    reject: File | Iterable[File] = (),
    config: File | None = None,
    review: int | None = None,
    **options: Any,
) -> Any:
    """Do as `prismd detect`, and return the candidates as a pandas `DataFrame`.

    An option is the survey's, such as `area`, or else a dict of settings under a stage's kind."""
    from prismd.survey import candidates, job, main

    with needing("notebook", "a table"):
        import pandas
    changes = {kind: options.pop(kind) for kind in [*options] if isinstance(options[kind], dict)}
    changes["spectral"] = changes.get("spectral", {}) | spectra(_paths(target), _paths(reject))
    named = options.keys() - {"site", "source", "scheduler"}
    options |= {key: Path(options[key]) for key in named if isinstance(options[key], str)}
    rig = Path(config) if config else None
    stages = file_stages(rig, choose_source(rig, options.pop("source", None))[1], **changes)
    if not (paths := _paths(inputs)):
        raise InputError("a survey needs a cube or a folder, and none was given")
    done = main.run_survey(job.Job(stages, review), paths, Path(out), **options)
    table = pandas.DataFrame([*done.rows.values()], columns=candidates.COLUMNS)
    table.attrs["warnings"] = done.warnings
    return table


def _paths(given: File | Iterable[File]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | PathLike) else [*map(Path, given)]
