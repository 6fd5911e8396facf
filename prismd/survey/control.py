"""Ground control points: pixels whose positions were measured on the ground."""

from pathlib import Path
from typing import NamedTuple

from prismd.errors import InputError
from prismd.formats.table import number_in, read_records


class ControlPoint(NamedTuple):
    name: str
    """Where it is written."""
    file: str
    x: float
    y: float
    lon: float
    lat: float


def read_control(path: Path, files: list[str]) -> list[ControlPoint]:
    points, known = [], {name.lower(): name for name in files}
    for place, row in read_records(path, ("file", "x", "y", "lon", "lat")):
        name = row["file"].lower()
        if not (file := known.get(name) or known.get(Path(name).stem)):
            raise InputError(f"{place}: {row['file']!r} is none of the inputs")
        x, y, lon, lat = (number_in(place, row, key) for key in ("x", "y", "lon", "lat"))
        points.append(ControlPoint(place, file, x, y, lon, lat))
    if not points:
        raise InputError(f"{path}: it has no control points")
    return points
