"""TIFF and ESRI cubes, and GeoTIFF maps, through GDAL."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.shutil import copy
from rasterio.windows import Window

from prismd.errors import InputError
from prismd.formats import envi
from prismd.formats.grid import Grid, grid_of
from prismd.formats.stretches import MAX_STRETCH_BYTES, STRETCH_BYTES, Stretches
from prismd.messages import Array
from prismd.text import utf8_path

GDAL_CACHE_BYTES = 32 << 20
"""GDAL's own choice is a twentieth of all memory."""
MAPPED_BYTES = 1 << 30
"""An uncompressed file below this skips that cache, which would sort it into bands and back."""
NAMED = re.compile(r"(?i)(?<!\d)(\d+(?:\.\d+)?) *(?:nm|nano|micro|[uµ]m)|^(\d+(?:\.\d+)?)$")
"""A wavelength in a band's description: with its unit, or alone."""


def open_raster(path: Path, *how: Any, page: int = 0, driver: str = "GTiff", **profile: Any) -> Any:
    """A local file of one format. Others can name further files and servers, and are refused."""
    name = f"GTIFF_DIR:{page}:{utf8_path(path)}" if page else utf8_path(path)
    try:
        with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
            return rasterio.open(name, *how, driver=driver, **profile)
    except RasterioError as error:
        form = "a GeoTIFF" if driver == "GTiff" else "an ESRI raster"
        raise InputError(f"{path}: not usable as {form}: {error}") from None


def read_raster(path: Path, driver: str) -> tuple[Stretches, dict[str, str], Grid | None]:
    """A cube's values, the ENVI keys that would describe them, and its map."""
    with rasterio.Env(GTIFF_VIRTUAL_MEM_IO=path.stat().st_size < MAPPED_BYTES):
        file = open_raster(path, driver=driver)
    if "complex" in file.dtypes[0]:
        raise InputError(f"{path}: a cube holds real numbers, not {file.dtypes[0]}")
    dtype, pages = np.dtype(file.dtypes[0]), _pages(path, file)
    whole = file.height * file.width * file.count * dtype.itemsize
    if driver == "EHdr" and path.stat().st_size < whole:  # GDAL would fill it with zeros
        raise InputError(f"{path}: it is cut short; its header describes {whole:,} bytes")
    if file.compression:
        file = open_raster(path, num_threads="all_cpus")
    block = *file.block_shapes[0], file.count if _is_by_pixel(file) else 1
    shape = file.height, file.width, len(pages) or file.count
    if pages:  # each stretch opens every page, so they are long
        rows = MAX_STRETCH_BYTES // 2 // (file.width * len(pages) * dtype.itemsize)
        block = max(block[0], min(rows, file.height)), *block[1:]
        read = partial(_stack, path, pages)
    else:
        read = partial(_read, file, None)
    data, bands = Stretches(path, shape, dtype, block, read), shape[2]
    if not pages and _ends_in_alpha(file, data):
        bands -= 1
        data = Stretches(path, (*shape[:2], bands), dtype, block, partial(_read, file, bands))
    return data, _fields(path, file, bands), grid_of(file)


def _pages(path: Path, file: Any) -> list[int]:
    """Those of a stack that has a band on each; none for one page, with any overviews."""
    pages = [int(name.split(":")[1]) for name in file.subdatasets]
    stated = re.search(r"(?m)^images=(\d+)", file.tags().get("TIFFTAG_IMAGEDESCRIPTION", ""))
    if stated and int(stated[1]) > max(len(pages), 1):
        raise InputError(f"{path}: this ImageJ stack lists only some of its pages; save it as ENVI")
    return pages


def _stack(path: Path, pages: list[int], top: int, rows: int) -> Array:
    with open_raster(path) as first:
        stored = np.empty((len(pages), rows, first.width), first.dtypes[0])
    for plane, page in zip(stored, pages, strict=True):
        with open_raster(path, page=page) as file:
            if (file.count, file.shape, file.dtypes[0]) != (1, first.shape, stored.dtype.name):
                raise InputError(
                    f"{path}: its {len(pages)} pages are not one band each, of one size and type; "
                    "save each in a file of its own"
                )
            plane[:] = _read(file, None, top, rows)[..., 0]
    return stored.transpose(1, 2, 0)


def _is_by_pixel(file: Any) -> bool:
    return bool(file.profile.get("interleave") == "pixel")


def _ends_in_alpha(file: Any, data: Stretches) -> bool:
    """GDAL calls any fourth band of bytes alpha, infrared too; a true one is mostly 0 or full."""
    names = file.colorinterp[-1].name, str(file.descriptions[-1]).lower()
    if "alpha" not in names or file.count == 1:
        return False
    band = data[file.height // 2 : file.height // 2 + 1][..., -1]
    return bool(np.isin(band, (0, 1, 255, 65_535)).mean() > 0.5)


def _read(file: Any, alpha: int | None, top: int, rows: int) -> Array:
    """In the file's own order of bands and samples. What is transparent or masked becomes zeros."""
    window = Window(0, top, file.width, rows)
    stored = np.empty((rows, file.width, file.count), file.dtypes[0])
    if not _is_by_pixel(file):
        stored = stored.reshape(file.count, rows, file.width).transpose(1, 2, 0)
    with rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES):
        file.read(window=window, out=stored.transpose(2, 0, 1))
        if file.mask_flag_enums[0] == [MaskFlags.per_dataset]:
            stored[file.read_masks(1, window=window) == 0] = 0
    if alpha:
        stored[stored[..., alpha] == 0] = 0
    return stored[..., :alpha]


def _fields(path: Path, file: Any, bands: int) -> dict[str, str]:
    """Each band's own metadata, or else the file's, or else that of a header beside it."""
    whole = _lower(file.tags() | file.tags(ns="ENVI"))
    if file.driver == "GTiff" and (beside := envi.companions(path)):
        whole = envi.read_fields(beside[0]) | whole
    tags = [
        _lower(file.tags(band) | file.tags(band, ns="ENVI") | file.tags(band, ns="IMAGERY"))
        for band in file.indexes[:bands]
    ]

    def per_band(key: str) -> list[float]:
        own = _numbers([each.get(key, "") for each in tags], bands)
        return own or _numbers(whole.get(key, "").strip("{} ").split(","), bands)

    named = (NAMED.search(text or "") for text in file.descriptions[:bands])
    described = _numbers([found[1] or found[2] if found else "" for found in named], bands)
    factor = _numbers([whole.get("reflectance scale factor", "")], 1)
    scales, offsets = file.scales[:bands], file.offsets[:bands]
    lists = {
        "wavelength": per_band("wavelength") or per_band("central wavelength um") or described,
        "fwhm": per_band("fwhm") or [1000 * each for each in per_band("fwhm um")],
        "bbl": per_band("bbl"),
        "reflectance scale factor": [value for value in factor if value > 0],
        "data ignore value": _numbers([file.nodata], 1)
        or _numbers([whole.get("data ignore value")], 1),
        "data gain values": scales if set(scales) != {1} else per_band("data gain values"),
        "data offset values": offsets if any(offsets) else per_band("data offset values"),
    }
    return {key: envi.listed(values) for key, values in lists.items() if values}


def _lower(tags: dict[str, str]) -> dict[str, str]:
    return {key.lower().replace("_", " "): value for key, value in tags.items()}


def _numbers(texts: list[Any], count: int) -> list[float]:
    """Empty unless there are so many."""
    try:
        values = [*map(float, texts)]
    except (TypeError, ValueError):
        return []
    return values if len(values) == count and np.isfinite(values).all() else []


def write_map(path: Path, planes: Array, names: Sequence[str], grid: Grid) -> None:
    """Write float32 (rows, columns, planes), with NaN for no data."""
    step = max(1, STRETCH_BYTES // planes[0].nbytes)
    with map_writer(path, planes.shape[:2], names, grid, dtype="float32", nodata=np.nan) as write:
        for y in range(0, len(planes), step):
            write(y, 0, planes[y : y + step])


@contextmanager
def map_writer(
    path: Path, shape: tuple[int, ...], names: Sequence[str], grid: Grid, **profile: Any
) -> Iterator[Callable[[int, int, Array], None]]:
    """Gives a function that takes a row, a column and the (rows, columns, planes) from there."""
    profile |= {"crs": grid.crs, "transform": rasterio.Affine(*grid.transform)}
    profile |= {"height": shape[0], "width": shape[1], "count": len(names), "bigtiff": "if_safer"}

    def write(row: int, column: int, part: Array) -> None:
        file.write(part.transpose(2, 0, 1), window=Window(column, row, *part.shape[1::-1]))

    with rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES), open_raster(path, "w", **profile) as file:
        file.descriptions = tuple(names)
        yield write


def cloud_optimise(source: Path, path: Path) -> None:
    """Copy a GeoTIFF, in compressed tiles and with overviews."""
    options = {"compress": "deflate", "level": 1, "predictor": "yes", "resampling": "average"}
    with rasterio.Env(GDAL_CACHEMAX=4 * GDAL_CACHE_BYTES), open_raster(source) as file:
        copy(file, utf8_path(path), "COG", bigtiff="if_safer", num_threads="all_cpus", **options)
