"""What a survey keeps of itself, for `prismd review` and for the next run."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from prismd.formats.places import Row
from prismd.pipeline.stage import StageSettings
from prismd.settings import validated
from prismd.survey.candidates import Naming, Sighting
from prismd.survey.files import File
from prismd.survey.job import Job

SAVED = ".survey.msgpack"


class Saved(msgspec.Struct, kw_only=True):
    site: str
    warnings: list[str] = []
    stages: list[dict[str, Any]]
    """Without the detector's settings, which nothing needs again."""
    files: list[tuple[str, bytes, bytes]]
    """Each one's name, its path, and its folder within the results."""
    adjustment: list[Any]
    crs: str | None
    sigmas: float
    rows: list[Row]
    sightings: list[list[Sighting]]
    """Of each row."""

    def job(self) -> Job:
        return Job([validated(StageSettings, table) for table in self.stages])

    def files_in(self, out: Path) -> dict[str, File]:
        return {
            name: File(name, Path(os.fsdecode(path)), out / os.fsdecode(own))
            for name, path, own in self.files
        }

    def namings(self) -> list[Naming]:
        return [
            Naming(cube, seen.label, seen.x, seen.y, row["id"], row["name"])
            for row, sightings in zip(self.rows, self.sightings, strict=True)
            for _, seen, cube, *_ in sightings
        ]


def read_saved(*folders: Path | None) -> Saved | None:
    """From the first of these that holds a survey's results."""
    for folder in filter(None, folders):
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.msgpack.decode((folder / SAVED).read_bytes(), type=Saved)
    return None
