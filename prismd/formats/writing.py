"""Writing whole files, ENVI headers and plain TIFFs."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from prismd.errors import InputError
from prismd.formats.envi import TYPES
from prismd.messages import Array, Sensor


def write_atomically(path: Path, data: bytes, durable: bool = False) -> None:
    """After a kill, or if `durable` a power cut, the file is either as it was or whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name[:48]}.part")
    with unfinished.open("wb") as file:
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file)
    unfinished.replace(path)


def new_folder(path: Path) -> None:
    if path.exists() and any(path.iterdir()):
        raise InputError(f"{path} is not empty, and nothing is overwritten; name a new folder")
    path.mkdir(parents=True, exist_ok=True)


def write_header(
    path: Path,
    shape: tuple[int, int, int],
    dtype: np.dtype[Any],
    interleave: str,
    sensor: Sensor,
    more: Mapping[str, object] = {},
) -> None:
    """For little-endian data of (lines, samples, bands). `more` holds further keys."""
    lines, samples, bands = shape
    per_band = {
        "wavelength": sensor.wavelength_nm,
        "fwhm": sensor.fwhm_nm,
        "bbl": [int(b not in sensor.bad_bands) for b in range(bands)] if sensor.bad_bands else (),
        "band names": [re.sub(r"[^\w .-]", "_", name) for name in sensor.planes],
    }
    scaled = sensor.units == "reflectance" or sensor.scale != 1
    fields = {
        "samples": samples,
        "lines": lines,
        "bands": bands,
        "header offset": 0,
        "file type": "ENVI Standard",
        "data type": next(code for code, name in TYPES.items() if name == dtype.str[1:]),
        "interleave": interleave,
        "byte order": 0,
        "reflectance scale factor": sensor.scale if scaled else None,
        "data ignore value": sensor.ignore,
        "ceiling": sensor.saturation,
        "wavelength units": "Nanometers" if sensor.wavelength_nm else None,
        **{k: f"{{{', '.join(map(str, v))}}}" for k, v in per_band.items() if len(v) == bands},
        **more,
    }
    text = "".join(f"{key} = {value}\n" for key, value in fields.items() if value is not None)
    path.write_text(f"ENVI\n{text}", encoding="utf-8")


def write_tiff(path: Path, planes: Array, **metadata: object) -> None:
    """Write (rows, columns, planes) in any memory order, without a copy of the whole."""
    import tifffile

    several = planes.shape[2] > 1
    rows = max(1, (1 << 20) // planes[0].nbytes)
    tifffile.imwrite(
        path,
        (planes[y : y + rows].tobytes() for y in range(0, len(planes), rows)),
        shape=planes.shape[: 2 + several],
        dtype=planes.dtype,
        rowsperstrip=rows,
        bigtiff=planes.nbytes > 2**32 - 2**25,
        photometric="minisblack",
        planarconfig="contig" if several else None,
        metadata=metadata,
    )
