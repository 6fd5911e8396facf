"""Telling a file's format by its first bytes, to read it or to say what it is."""

import re
from pathlib import Path

from prismd.errors import InputError

SIGNATURES = {
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "MATLAB": rb"MATLAB \d\.\d",
    "NumPy": rb"\x93NUMPY",
    "HDF5": rb"\x89HDF\r\n",
    "NetCDF": rb"CDF[\x01\x02]",
    "shapefile": rb"\0\0\x27\x0a\0{20}",
    "GeoPackage": rb"SQLite format 3",
    "KML": rb"[^<]{0,9}(<[?!][^>]*>\s*)*<kml\b",
    "ZIP (such as a spreadsheet, .kmz or .npz)": rb"PK\x03\x04",
    "Excel or Word": rb"\xd0\xcf\x11\xe0",
    "gzip": rb"\x1f\x8b\x08",
    "PDF": rb"%PDF",
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8\xff",
    "JPEG 2000": rb"....jP  |\xff\x4f\xff\x51",
    "BMP, GIF or WebP": rb"BM....\0\0\0\0|GIF8|RIFF....WEBP",
    "video": rb"....(ftyp|moov|mdat)|RIFF....AVI |\x1a\x45\xdf\xa3|\0\0\x01\xba",
    "HDF4": rb"\x0e\x03\x13\x01",
    "ERDAS Imagine": rb"EHFA_",
    "FITS": rb"SIMPLE  =",
    "MCAP": rb"\x89MCAP",
    "UTF-16 text": rb"\xff\xfe.\0|\xfe\xff\0",
    "unknown binary": rb"[^\0]*\0",
}
ARRAY_FORMATS = "MATLAB", "NumPy", "HDF5", "NetCDF"


def start_of_file(path: Path, size: int = 1024) -> bytes:
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    with path.open("rb") as file:
        return file.read(size)


def format_of(path: Path) -> str:
    """A key of `SIGNATURES`, or `text`."""
    start = start_of_file(path)
    return next((name for name, mark in SIGNATURES.items() if re.match(mark, start, re.S)), "text")


def wrong_format(path: Path, way_forward: str) -> InputError:
    return InputError(f"{path}: its format is {format_of(path)}; {way_forward}")
