"""The outline of the ground that a survey should cover."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from prismd.errors import InputError
from prismd.formats.grid import WGS84, reprojection
from prismd.formats.signatures import format_of, wrong_format
from prismd.text import read_text, utf8_path

MAX_BYTES = 64 << 20


def read_area(path: Path) -> Any:
    """All the file's polygons, as one shape in WGS 84 longitude and latitude."""
    import shapely

    form = format_of(path)
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: an outline may have at most {MAX_BYTES >> 20} MB")
    if path.suffix.lower() == ".kmz" and form.startswith("ZIP"):
        form = "KML"
    if form not in ("text", "KML", "shapefile", "GeoPackage"):
        raise wrong_format(path, "an outline is GeoJSON, KML, KMZ, a .shp file or a GeoPackage")
    polygons: list[Any] = []
    try:
        for shapes, crs in _geojson(path) if form == "text" else _layers(path):
            parts = shapely.get_parts(shapely.get_parts(shapes))
            if len(parts := parts[shapely.area(parts) > 0]):
                if not crs:
                    raise InputError("it names no coordinate system; is its .prj file missing?")
                to_wgs84 = reprojection(crs).transform
                polygons.extend(shapely.transform(parts, to_wgs84, interleaved=False))
        if not polygons or not (np.abs(shapely.bounds(polygons)) <= [180, 90, 180, 90]).all():
            raise InputError("it needs polygons, in longitude and latitude or in a `crs` it names")
        return shapely.union_all(shapely.make_valid(polygons))
    except Exception as error:  # the readers share no narrower base
        raise InputError(
            f"{path}: not usable as {form.replace('text', 'GeoJSON')}: {error}"
        ) from None


def _geojson(path: Path) -> Iterator[tuple[Any, str]]:
    """Not through GDAL, which would fetch a `crs` that is a link."""
    import shapely

    given = json.loads(read_text(path, MAX_BYTES >> 20))
    shapes, crs = shapely.from_geojson(json.dumps(given)), given.get("crs")
    yield shapes, crs["properties"].get("name") if crs else WGS84


def _layers(path: Path) -> Iterator[tuple[Any, str]]:
    import pyogrio  # type: ignore[import-untyped]
    import shapely

    for name, geometry in pyogrio.list_layers(path := utf8_path(path)):
        if geometry:
            about, _, shapes, _ = pyogrio.raw.read(path, name, columns=[], force_2d=True)
            yield shapely.from_wkb(shapes), about["crs"]
