"""The outline of the ground that a survey should cover."""

import json
import re
import sqlite3
import zipfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from prismd.errors import InputError
from prismd.formats.grid import WGS84, reprojection
from prismd.formats.signatures import format_of, wrong_format
from prismd.messages import Array
from prismd.text import read_text

MAX_BYTES = 64 << 20
ENVELOPE_BYTES = 0, 32, 48, 48, 64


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
        for shapes, crs in READERS[form](path):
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
    import shapely

    given = json.loads(read_text(path, MAX_BYTES >> 20))
    shapes, crs = shapely.from_geojson(json.dumps(given)), given.get("crs")
    yield shapes, crs["properties"].get("name") if crs else WGS84


def _kml(path: Path) -> Iterator[tuple[Any, str]]:
    import shapely

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            inside = [each for each in archive.infolist() if each.filename.lower().endswith(".kml")]
            if sum(each.file_size for each in inside) > MAX_BYTES:
                raise InputError(f"unpacked, it may have at most {MAX_BYTES >> 20} MB")
            texts = [*map(archive.read, inside)]
    else:
        texts = [path.read_bytes()]
    for text in texts:
        for polygon in ElementTree.fromstring(text.lstrip()).iterfind(".//{*}Polygon"):
            outer = _kml_ring(polygon.find("{*}outerBoundaryIs//{*}coordinates"))
            inner = map(_kml_ring, polygon.iterfind("{*}innerBoundaryIs//{*}coordinates"))
            yield shapely.Polygon(outer, [*inner]), WGS84


def _kml_ring(element: Any) -> Array:
    points = re.sub(r"\s*,\s*", ",", element.text).split()
    return np.array([point.split(",")[:2] for point in points], float)


def _shapefile(path: Path) -> Iterator[tuple[Any, str]]:
    import shapefile
    import shapely

    named = (path.with_suffix(suffix) for suffix in (".prj", ".PRJ"))
    crs = next((read_text(each, 1) for each in named if each.is_file()), "")
    with path.open("rb") as file:
        shapes = shapefile.Reader(shp=file).shapes()
    yield [shapely.geometry.shape(each) for each in shapes if each and each.points], crs


def _geopackage(path: Path) -> Iterator[tuple[Any, str]]:
    """A geometry there is 8 bytes, an envelope whose size they give, and then WKB."""
    import shapely

    layers = """SELECT table_name, column_name, definition
        FROM gpkg_geometry_columns JOIN gpkg_spatial_ref_sys USING (srs_id)"""
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
        for table, column, crs in database.execute(layers).fetchall():
            rows = database.execute(f'SELECT "{column}" FROM "{table}"')
            wkb = [blob[8 + ENVELOPE_BYTES[blob[3] >> 1 & 7] :] for (blob,) in rows if blob]
            yield shapely.from_wkb(wkb), "" if crs == "undefined" else crs


READERS = {"text": _geojson, "KML": _kml, "shapefile": _shapefile, "GeoPackage": _geopackage}
