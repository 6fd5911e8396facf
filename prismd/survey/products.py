"""Writing a survey's tables and maps."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from prismd.formats import places
from prismd.formats.cube import Cube
from prismd.formats.grid import located, projected
from prismd.formats.results import write_detections
from prismd.formats.run_folder import OF_A_SOURCE
from prismd.formats.verdicts import SAID
from prismd.formats.writing import write_atomically
from prismd.messages import Array
from prismd.pipeline.compute.workers import in_parallel
from prismd.survey import chance, changes
from prismd.survey.candidates import COLUMNS, SIGHTING_COLUMNS, Candidate
from prismd.survey.files import File
from prismd.survey.findings import COLOURS, POOL, STATE
from prismd.survey.saved import SAVED, Saved
from prismd.survey.survey import Survey

if TYPE_CHECKING:
    from prismd.survey.maps import SurveyMap

PRODUCTS = {
    "candidates.csv": "one row for each object",
    "candidates.geojson": "the same for a GIS",
    "candidates.gpx": "for a handheld GPS",
    "candidates.kml": "for Google Earth",
    "sightings.csv": "each time that an object was seen",
    "spectra.csv": "each candidate's spectrum",
    "clusters.geojson": "outlines round groups of detections",
    "changes.csv": "the changes since the earlier survey",
    "changes.geojson": "the same for a GIS",
    "orthomosaic.tif": "the ground in colour",
    "coverage.geojson": "examined and unexamined ground",
    "refly.plan": "a QGroundControl plan over the gaps",
    "map.tif": "the detector's scores",
    "chance.csv": "the chance of detection by size",
    "chance.tif": "and by place",
}
OF_A_FILE = *OF_A_SOURCE, STATE, COLOURS, POOL, "chance.csv"
OF_A_STRIP = "calibrated.hdr", "calibrated.raw", "positions.hdr", "positions.raw"
CLUSTER_M, LEAST_CLUSTER = 5.0, 3


def write_products(survey: Survey, out: Path, strips: bool = False) -> str:
    """Returns what the pilot must know of the plan, if there is one."""
    rows, ground = [*survey.rows.values()], survey.ground
    plan = _write_maps(survey, ground, out, strips) if ground else ""
    write_candidates(out, survey.saved, rows)
    seen = [(c, s) for c in (*survey.candidates, *survey.left_out) for s in c.sightings]
    sightings = (s.row() | {"candidate": c.name, "id": c.id} for c, s in seen)
    places.write_csv(out / "sightings.csv", SIGHTING_COLUMNS, sightings)
    _write_spectra(survey, out / "spectra.csv")
    for file, found in survey.files.items():
        geometry = survey.geometries.get(file)
        write_detections(file.folder, located(found.detections, geometry), bool(geometry))
        _write_chance(file.folder, survey.own_curves[file], found.pixel_m)
    _write_chance(out, survey.curves, ground.pixel_m if ground else None)
    return plan


def by_file(survey: Survey, candidates: list[Candidate]) -> Iterator[tuple[File, list[Candidate]]]:
    """In the order in which their strongest sightings are stored."""
    found = defaultdict(list)
    for candidate in sorted(candidates, key=lambda each: each.best.y):
        found[candidate.sightings[0].file].append(candidate)
    return ((file, found[file.name]) for file in survey.files if found[file.name])


def _write_maps(survey: Survey, ground: "SurveyMap", out: Path, strips: bool) -> str:
    from prismd.survey import rasters, refly

    if placed := [row for row in survey.rows.values() if row["lon"] is not None]:
        places.write_geojson(out / "clusters.geojson", _clusters(placed, ground))
    if survey.changes is not None:
        places.write_csv(out / "changes.csv", changes.COLUMNS, survey.changes)
        places.write_geojson(out / "changes.geojson", map(places.point, survey.changes))
    ground.write(out / "coverage.geojson")
    maps = rasters.Rasters(ground)
    maps.write_orthomosaic(out / "orthomosaic.tif", out / "chance.tif")
    maps.write_scores(out / "map.tif")
    for strip in ground.strips if strips else ():
        rasters.write_strip(strip, survey.job.as_searched(strip.file.path))
    return refly.write_plan(ground, out / "refly.plan")


def write_candidates(out: Path, saved: Saved, rows: list[places.Row]) -> None:
    placed = [row for row in rows if row["lon"] is not None]
    if saved.crs:
        _add_grids([row for row in placed if not row["mgrs"]], saved.crs)
        places.write_geojson(out / "candidates.geojson", map(places.point, rows))
        places.write_gpx(out / "candidates.gpx", map(_waypoint, placed))
        columns = "id", "label", "tier", "sigmas", "mgrs", *SAID
        places.write_kml(out / "candidates.kml", map(_waypoint, placed), columns)
    places.write_csv(out / "candidates.csv", COLUMNS, rows)
    write_atomically(out / SAVED, msgspec.msgpack.encode(saved))


def _add_grids(rows: list[places.Row], crs: str) -> None:
    """UTM in the maps' zone, and MGRS."""
    from mgrs import MGRS

    zone, grid = f"{crs[-2:]} {'north' if crs[-3] == '6' else 'south'}", MGRS()
    for row, (easting, northing) in zip(rows, projected(rows, crs).round(2).tolist(), strict=True):
        reference = grid.toMGRS(row["lat"], row["lon"])
        row |= {"utm_zone": zone, "easting": easting, "northing": northing, "mgrs": reference}


def _clusters(rows: list[places.Row], ground: "SurveyMap") -> Iterator[places.Row]:
    """Detections that lie within about `CLUSTER_M` of the next, outlined at their error radius."""
    import shapely

    sure = [row for row in rows if row["tier"] == "detection"]
    metres = projected(sure, ground.crs)
    cells, owners = np.unique(metres.round(), axis=0, return_inverse=True)
    discs = shapely.buffer(points := shapely.points(cells), CLUSTER_M / 2, quad_segs=2)
    groups = shapely.STRtree(shapely.get_parts(shapely.union_all(discs)))
    group = groups.query(points, "intersects")[1][owners.ravel()]
    members = np.split(np.argsort(group, kind="stable"), np.bincount(group).cumsum()[:-1])
    large = sorted((each for each in members if len(each) >= LEAST_CLUSTER), key=len, reverse=True)
    for number, mine in enumerate(large, 1):
        for index in mine:
            sure[index]["cluster"] = f"C{number}"
        margin_m = max(1.0, *(sure[index]["error_m"] for index in mine))
        shape = shapely.MultiPoint(metres[mine]).convex_hull.buffer(margin_m, quad_segs=4)
        facts = {"name": f"C{number}", "detections": len(mine), "area_m2": round(shape.area, 1)}
        outline = shapely.orient_polygons(ground.in_degrees(shape))
        yield places.feature(outline.__geo_interface__, facts)


def verdict_text(row: places.Row) -> str:
    return ": ".join(filter(None, [row["verdict"] and f"judged {row['verdict']}", row["note"]]))


def _waypoint(row: places.Row) -> places.Row:
    form = "{label}, {tier}, {sigmas:.1f} sigma, {size_cm:g} cm, within {error_m:.2f} m"
    text = "; ".join(filter(None, [form.format_map(row), verdict_text(row)]))
    return row | {"desc": text, "colour": "Blue" if row["tier"] == "review" else "Red"}


def _write_spectra(survey: Survey, path: Path) -> None:
    """A column for each candidate, of its middle pixel, on the bands of the first file."""
    columns = {each: n for n, each in enumerate(survey.candidates)}
    axis, table, heading = np.zeros(0), np.zeros((0, 0), np.float32), "band"
    for file, mine in by_file(survey, survey.candidates):
        cube, used = survey.job.as_searched(file.path), np.array(survey.files[file].used_bands)
        own = np.array(cube.sensor.wavelength_nm or range(1, cube.data.shape[2] + 1))
        if not len(axis):
            axis, table = own, np.full((len(own), len(columns)), np.nan, np.float32)
            heading = "wavelength_nm" if cube.sensor.wavelength_nm else heading
        same = np.isin(own, axis) & np.isin(np.arange(len(own)), used)
        bands = np.argsort(axis)[np.searchsorted(np.sort(axis), own[same])]

        def read(line: tuple[int, list[Candidate]], cube: Cube = cube) -> Array:
            return cube.data[line[0] : line[0] + 1][0, [int(each.best.x) for each in line[1]]]

        lines = ((y, [*found]) for y, found in groupby(mine, lambda each: int(each.best.y)))
        values = np.concatenate([*in_parallel(read, lines)])[:, same].T / cube.sensor.scale
        table[bands[:, None], [columns[each] for each in mine]] = values
    with path.open("wb") as text:
        text.write(",".join([heading, *(each.name for each in columns)]).encode() + b"\n")
        for place, values in zip(axis.tolist(), table, strict=True):
            digits = 4 - int(np.log10(np.fmax.reduce(abs(values), initial=1e-12)))
            cells = msgspec.json.encode([place, *values.astype(float).round(digits).tolist()])
            text.write(cells[1:-1].replace(b"null", b"") + b"\n")


def _write_chance(folder: Path, curves: list[chance.ChanceCurve], pixel_m: float | None) -> None:
    rows = [
        {
            "target": curve.name,
            "fill": fill,
            "detected": np.round(curve.detected[n], 3),
            "detected_or_in_review": np.round(curve.reviewed[n], 3),
            "detected_if_wrong": np.round(curve.if_wrong[n], 3),
            "size_cm": pixel_m and round(100 * pixel_m * fill**0.5, 1),
        }
        for curve in curves
        for n, fill in enumerate(chance.FILLS)
    ]
    if rows:
        places.write_csv(folder / "chance.csv", [*rows[0]], rows)
