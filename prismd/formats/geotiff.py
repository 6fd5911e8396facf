"""GeoTIFF cubes and maps, through GDAL."""

import re
import warnings
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window

from prismd.errors import InputError
from prismd.formats import envi
from prismd.formats.grid import Grid, grid_of
from prismd.formats.validity import valid_values
from prismd.formats.wavelengths import in_nanometres
from prismd.messages import Array, Sensor

STRETCH_BYTES = 8 << 20
"""Lines are read and written this many at a time, since each call costs milliseconds."""
KEPT_BYTES, MAX_TILE_ROW_BYTES = 384 << 20, 4 << 30
GDAL_CACHE_BYTES = 32 << 20
"""GDAL's own choice is a twentieth of all memory."""
NAMED = re.compile(r"(?i)(?<!\d)(\d+(?:\.\d+)?) *(?:nm|nano|micro|[uµ]m)|^(\d+(?:\.\d+)?)$")
"""A wavelength in a band's description: with its unit, or alone."""


def open_raster(path: Path, *how: Any, **profile: Any) -> Any:
    """A local GeoTIFF. Other GDAL formats can name further files and servers, and are refused."""
    try:
        with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
            return rasterio.open(path.absolute(), *how, driver="GTiff", **profile)
    except RasterioError as error:
        raise InputError(f"{path}: not usable as a GeoTIFF: {error}") from None


class GeoTiff:
    """A cube's values as `Lines`, with their meaning and their place."""

    def __init__(self, path: Path) -> None:
        self._lock = Lock()
        file = open_raster(path)
        self._file = file = open_raster(path, num_threads="all_cpus") if file.compression else file
        self.shape: tuple[int, ...] = file.height, file.width, file.count
        self.grid = grid_of(file)
        envi.check_size(file.height, file.width, file.count, str(path))
        if "complex" in file.dtypes[0]:
            raise InputError(f"{path}: a cube holds real numbers, not {file.dtypes[0]}")
        self.dtype = np.dtype(file.dtypes[0])
        self._scales, self._offsets = np.array([file.scales, file.offsets], np.float32)
        self._rescaled = bool(self._offsets.any() or np.ptp(self._scales) or self._scales[0] <= 0)
        tall = min(file.block_shapes[0][0], file.height)
        row_bytes = tall * file.width * file.count * self.dtype.itemsize
        if row_bytes > MAX_TILE_ROW_BYTES:
            raise InputError(
                f"{path}: a row of tiles may have {MAX_TILE_ROW_BYTES >> 30} GB; use strips"
            )
        self._step = tall * max(1, STRETCH_BYTES // row_bytes)
        kept = max(2, KEPT_BYTES // max(row_bytes, STRETCH_BYTES))
        self._stretch = lru_cache(kept)(partial(_read, file, self._step))
        self.sensor = self._sensor()

    def __getitem__(self, lines: slice, /) -> Array:
        first, last, _ = lines.indices(self.shape[0])
        tops = range(first - first % self._step, last, self._step)
        with self._lock:
            parts = [self._stretch(top)[max(first - top, 0) : last - top] for top in tops]
            parts = parts or [self._stretch(0)[:0]]
        stored = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if not self._rescaled:
            return stored
        values: Array = (stored * self._scales + self._offsets).astype(np.float32)
        raw = Sensor(saturation=envi.largest_value(self.dtype), ignore=self._file.nodata)
        values[~valid_values(stored, raw) | ~stored.any(2, keepdims=True)] = np.nan
        return values

    def _sensor(self) -> Sensor:
        file = self._file
        tags = [_lower(file.tags(b) | file.tags(b, ns="IMAGERY")) for b in file.indexes]
        named = [NAMED.search(text or "") for text in file.descriptions]
        described = [{"nm": found[1] or found[2]} if found else {} for found in named]
        centres = _per_band(tags, "wavelength") or _per_band(tags, "central_wavelength_um")
        widths = _per_band(tags, "fwhm") or [1000 * each for each in _per_band(tags, "fwhm_um")]
        wavelength_nm, fwhm_nm = in_nanometres(
            np.array(centres or _per_band(described, "nm")), np.array(widths)
        )
        factor = _per_band([_lower(file.tags() | file.tags(ns="ENVI"))], "reflectance_scale_factor")
        factor = [value for value in factor if value > 0]
        as_stored, nodata = not self._rescaled, file.nodata
        return Sensor(
            units="reflectance" if factor else "unknown",
            scale=(factor[0] if factor else 1 / file.scales[0]) if as_stored else 1.0,
            saturation=envi.largest_value(self.dtype) if as_stored else None,
            ignore=nodata if as_stored and nodata is not None and np.isfinite(nodata) else None,
            wavelength_nm=wavelength_nm,
            fwhm_nm=fwhm_nm,
            bad_bands=tuple(band for band, good in enumerate(_per_band(tags, "bbl")) if not good),
        )


def _read(file: Any, most: int, top: int) -> Array:
    """Up to `most` lines, in the file's own order of bands and samples."""
    window = Window(0, top, file.width, rows := min(most, file.height - top))
    stored = np.empty((rows, file.width, file.count), file.dtypes[0])
    if file.profile.get("interleave") != "pixel":
        stored = stored.reshape(file.count, rows, file.width).transpose(1, 2, 0)
    try:
        with rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES):
            file.read(window=window, out=stored.transpose(2, 0, 1))
            if MaskFlags.per_dataset in file.mask_flag_enums[0]:  # a pixel of zeros has no data
                stored[file.read_masks(1, window=window) == 0] = 0
    except RasterioError:
        raise InputError(f"{file.name}: damaged or cut short near line {top}") from None
    stored.flags.writeable = False
    return stored


def _lower(tags: dict[str, str]) -> dict[str, str]:
    return {key.lower().replace(" ", "_"): value for key, value in tags.items()}


def _per_band(tags: list[dict[str, str]], key: str) -> list[float]:
    """Empty unless every band has the number."""
    try:
        values = [float(each[key]) for each in tags]
    except (KeyError, ValueError):
        return []
    return values if np.isfinite(values).all() else []


def write_map(
    path: Path, planes: Array, names: Sequence[str], grid: Grid, packed: bool = False
) -> None:
    """Write float32 (rows, columns, planes), with NaN for no data."""
    rows, columns, count = planes.shape
    place = {"crs": grid.crs, "transform": rasterio.Affine(*grid.transform), "nodata": np.nan}
    size = {"height": rows, "width": columns, "count": count, "dtype": "float32"}
    options = {"compress": "deflate", "zlevel": 1, "num_threads": "all_cpus"} if packed else {}
    step = max(1, STRETCH_BYTES // planes[0].nbytes)
    with (
        rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES),
        open_raster(path, "w", bigtiff="if_safer", **place, **size, **options) as file,
    ):
        file.descriptions = tuple(names)
        for y in range(0, rows, step):
            part = planes[y : y + step].transpose(2, 0, 1)
            file.write(part, window=Window(0, y, columns, part.shape[1]))
