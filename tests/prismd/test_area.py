import json
import zipfile

import numpy as np
import pyogrio
import pytest
import shapely
from pyproj import Transformer

from prismd.errors import InputError
from prismd.formats.area import read_area

SITE = shapely.box(15, 49, 15.001, 49.001).difference(shapely.Point(15.0005, 49.0005).buffer(1e-4))
UTM = shapely.transform(SITE, Transformer.from_crs(4326, 32633, True).transform, interleaved=False)


def write(path, shape=UTM, **options):
    shapes, kind = np.array([shape.wkb], object), shape.geom_type
    pyogrio.raw.write(path, shapes, [], [], geometry_type=kind, crs="EPSG:32633", **options)
    return path


@pytest.mark.parametrize("name", ["a.kml", "a.kmz", "a.shp", "a.gpkg", "a.geojson", "bare.json"])
def test_every_format_gives_the_same_outline(tmp_path, name):
    path = tmp_path / name
    if name == "bare.json":
        path.write_text(shapely.to_geojson(SITE), encoding="utf-8-sig")
    elif name == "a.kmz":
        with zipfile.ZipFile(path, "w") as file:
            file.write(write(tmp_path / "doc.kml", driver="KML"), "doc.kml")
    else:
        write(path, driver="KML" if name == "a.kml" else None)
    assert read_area(path).symmetric_difference(SITE).area < SITE.area * 1e-5


def test_the_polygons_of_all_layers_count(tmp_path):
    write(tmp_path / "a.gpkg", UTM.centroid, layer="marks")
    write(tmp_path / "a.gpkg", layer="west")
    write(tmp_path / "a.gpkg", shapely.transform(UTM, lambda xy: xy + 500), layer="east")
    assert read_area(tmp_path / "a.gpkg").area == pytest.approx(2 * SITE.area, rel=1e-3)


def test_an_outline_that_has_no_place_is_refused(tmp_path):
    write(tmp_path / "a.shp").with_suffix(".prj").unlink()
    (tmp_path / "metres.json").write_text(shapely.to_geojson(UTM))
    (tmp_path / "list.json").write_text(json.dumps([1]))
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(65 << 20)
    with zipfile.ZipFile(tmp_path / "huge.kmz", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("doc.kml", bytes(65 << 20))
    causes = {"a.shp": "prj", "metres.json": "`crs`", "list.json": "GeoJSON", "huge.json": "64 MB"}
    for name, cause in (
        causes | {"huge.kmz": "64 MB", "a.dbf": "shp", "/dev/zero": "no file"}
    ).items():
        with pytest.raises(InputError, match=cause):
            read_area(tmp_path / name)
