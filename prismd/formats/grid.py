"""The map grid of an orthorectified cube. GDAL interprets it, so positions agree with GDAL's."""

import logging
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace

from prismd.errors import InputError
from prismd.messages import Array, Detection

log = logging.getLogger(__name__)

WGS84 = "EPSG:4326"
MAP_KEYS = ("map info", "projection info", "coordinate system string")
Result = TypeVar("Result")
Transform = tuple[float, float, float, float, float, float]


@dataclass(frozen=True)
class Grid:
    crs: str
    """WKT, or a code such as `EPSG:32632`."""
    transform: Transform
    """(a, b, c, d, e, f): easting = a x + b y + c, and northing = d x + e y + f."""

    def lon_lat(self, x: Array, y: Array) -> tuple[Array, Array]:
        """WGS 84 degrees, which run on past 180° so that outlines hold; NaN off the projection."""
        a, b, c, d, e, f = self.transform
        found = reproject(self.crs, WGS84, a * x + b * y + c, d * x + e * y + f)
        lon, lat = np.where(np.isfinite(found).all(0) & (abs(found[1]) <= 90), found, np.nan)
        corner = np.nan_to_num(reprojection(self.crs).transform(c, f)[0], posinf=0)
        return lon + 360 * np.round((corner - lon) / 360), lat

    def error_m(self, x: Array, y: Array) -> Array:
        """A pixel's diagonal. The file does not say how well the map itself is placed."""
        lon, lat = self.lon_lat(np.array([x, x + 1]), np.array([y, y + 1]))
        east, north = metres_per_degree(lat[0])
        return np.asarray(np.hypot(east * (lon[1] - lon[0]), north * (lat[1] - lat[0])))


def located(results: Iterable[Result], geometry: Any) -> Iterator[Result | Detection]:
    """With a position for each detection, from a `Grid`, a `Swath` or nothing."""
    results = iter(results)
    while batch := [*islice(results, 512 if geometry else 1)]:  # one at a time would be slow
        found: list[Detection] = [each for each in batch if isinstance(each, Detection)]
        if geometry and found:
            x, y = np.array([(each.x, each.y) for each in found], float).T
            if utc_s := getattr(geometry, "utc_s", None):
                times = (np.nan_to_num(utc_s(y)) * 1e6).round().astype(np.int64) * 1000
                found = [replace(d, time_ns=int(ns)) for d, ns in zip(found, times, strict=True)]
            places = zip(found, *geometry.lon_lat(x, y), geometry.error_m(x, y), strict=True)
            found = [placed(*each) for each in places]
        yield from (found.pop(0) if isinstance(each, Detection) else each for each in batch)


def placed(detection: Detection, lon: float, lat: float, error_m: float) -> Detection:
    """The detection with this position, unless it is NaN."""
    if not np.isfinite(lon + lat + error_m):
        return detection
    lon = lon if abs(lon) <= 180 else (lon + 180) % 360 - 180
    return replace(detection, lon=float(lon), lat=float(lat), error_m=round(float(error_m), 3))


def metres_per_degree(lat: Any, height_m: Any = 0.0) -> tuple[Any, Any]:
    """Of longitude and of latitude, on the WGS 84 ellipsoid."""
    flattened = 1 - 0.00669437999014 * np.sin(np.radians(lat)) ** 2
    across = 6_378_137.0 / np.sqrt(flattened)
    along = across * (1 - 0.00669437999014) / flattened
    return np.radians(across + height_m) * np.cos(np.radians(lat)), np.radians(along + height_m)


def in_metres(lon: Array, lat: Array, origin_lon: float, origin_lat: float) -> Array:
    """(2, ...) east and north of an origin, true to scale within a survey."""
    east, north = metres_per_degree(origin_lat)
    return np.array([((lon - origin_lon + 180) % 360 - 180) * east, (lat - origin_lat) * north])


def near_pairs(
    a: Array, b: Array, reach: Array | float, most: int = 4
) -> tuple[Array, Array, Array]:
    """For (n, 2) points: indices into `a` and `b`, and their distances, nearest first. Each of `a`
    is paired with its `most` nearest within its `reach`."""
    if not len(a) or not len(b):
        return np.zeros(0, int), np.zeros(0, int), np.zeros(0)
    from scipy.spatial import KDTree

    apart, others = KDTree(b).query(a, range(1, most + 1))
    near = np.nonzero(apart <= np.reshape(reach, (-1, 1)))
    order = np.argsort(apart[near], kind="stable")
    return near[0][order], others[near][order], apart[near][order]


def utm_around(lon: float, lat: float) -> str:
    return f"EPSG:{(32601 if lat >= 0 else 32701) + int((lon + 180) % 360 // 6)}"


def projected(rows: Iterable[dict[str, Any]], crs: str) -> Array:
    """(rows, 2): each one's `lon` and `lat` as easting and northing."""
    lon, lat = np.array([(row["lon"], row["lat"]) for row in rows], float).reshape(-1, 2).T
    return reproject(WGS84, crs, lon, lat).T


def reproject(source: str, to: str, x: Array, y: Array) -> Array:
    """(2, ...) with easting or longitude first."""
    given = (x.item(), y.item()) if x.size == 1 else (x, y)  # pyproj warns of an array of one
    return np.reshape(reprojection(source, to).transform(*given), (2, *x.shape))


@lru_cache(64)
def reprojection(source: str, to: str = WGS84) -> Any:
    """A `pyproj.Transformer` that takes and gives easting or longitude first."""
    from pyproj import Transformer
    from pyproj.exceptions import ProjError

    try:
        return Transformer.from_crs(source, to, always_xy=True)
    except ProjError:
        raise InputError(f"{source[:60]!r} is not a coordinate system on the Earth") from None


def grid_of(dataset: Any) -> Grid | None:
    """That of an open rasterio dataset. Tools write a unit grid at 0, 0 where they know none."""
    a, b, c, d, e, f = dataset.transform[:6]
    crs = dataset.crs
    if not crs or not (crs.is_projected or crs.is_geographic) or (a, c, f) == (1, 0, 0):
        return None
    if not np.isfinite([a, b, c, d, e, f]).all() or a * e == b * d:
        return None
    return Grid(crs.to_wkt(), (a, b, c, d, e, f))


def envi_grid(fields: dict[str, str], name: str) -> Grid | None:
    if "map info" not in fields:
        return None
    tidy = fields | {"map info": _tidy(fields["map info"])}
    keys = "".join(
        f"{key} = {{{' '.join(tidy[key].split())}}}\n" for key in MAP_KEYS if key in tidy
    )
    grid = _interpreted(keys) if tidy["map info"] else None
    if not grid:
        log.warning("%s: its map info names no place on the Earth, so it gives no positions", name)
    return grid


def _tidy(map_info: str) -> str:
    """The form that GDAL reads rightly: it would take anything but `South` for north."""
    parts = [" ".join(part.split()) for part in map_info.split(",")]
    named = [re.fullmatch(r"(?i)(units|rotation)[ =]+(.*)", part) for part in parts]
    parts = [part for part, found in zip(parts, named, strict=True) if not found]
    try:
        northing = [float(part) for part in parts[1:7]][3]
    except (ValueError, IndexError):
        return ""
    if parts[0].upper() == "UTM" and len(parts) > 8 and len(band := parts[8].upper()) == 1:
        in_band_s = 3_540_000 < northing < 4_440_000  # which lies from 32° to 40° north
        parts[8] = "South" if band < "N" or (band == "S" and not in_band_s) else "North"
    return ", ".join(parts + sorted((f"{m[1].lower()}={m[2]}" for m in named if m), reverse=True))


@lru_cache(64)
def _interpreted(keys: str) -> Grid | None:
    """GDAL gets a clean header of one pixel, since it refuses many files that prismd reads."""
    from uuid import uuid4

    from rasterio.errors import NotGeoreferencedWarning
    from rasterio.io import MemoryFile

    header = f"ENVI\nsamples = 2\nlines = 1\nbands = 1\ndata type = 1\ninterleave = bsq\n{keys}"
    folder = uuid4().hex
    with (
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        MemoryFile(header.encode(), dirname=folder, filename="grid.hdr"),
        MemoryFile(b"\0\0", dirname=folder, filename="grid.img") as data,
        data.open(driver="ENVI") as dataset,
    ):
        return grid_of(dataset)
