"""Places for a GIS, a spreadsheet and a handheld GPS. Each row is a dict of plain values."""

import csv
import re
from collections.abc import Iterable, Sequence
from html import escape
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import msgspec

Row = dict[str, Any]
_FORMULA = re.compile(r"\s*[-+=@]")
_NOT_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


def feature(geometry: object, properties: Row) -> Row:
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def point(row: Row) -> Row:
    """A feature at the row's `lon` and `lat`, or without a geometry if it has none."""
    place = {"type": "Point", "coordinates": [row.get("lon"), row.get("lat")]}
    return feature(None if row.get("lon") is None else place, row)


def write_geojson(path: Path, features: Iterable[Row]) -> None:
    with path.open("wb") as file:
        file.write(b'{"type":"FeatureCollection","features":[')
        for index, each in enumerate(features):
            file.write(b"," * bool(index) + b"\n" + msgspec.json.encode(each))
        file.write(b"\n]}\n")


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Row]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        write_rows(file, columns, rows)


def write_rows(file: TextIO, columns: Sequence[str], rows: Iterable[Row]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    table = csv.writer(file)
    for cells in chain([columns], ([row[column] for column in columns] for row in rows)):
        table.writerow(["'" + c if type(c) is str and _FORMULA.match(c) else c for c in cells])


def write_gpx(path: Path, waypoints: Iterable[Row]) -> None:
    """Each has `lon`, `lat`, `name`, `desc` and `colour`, which is Red or Blue."""
    points = (
        f'<wpt lat="{row["lat"]:.8f}" lon="{row["lon"]:.8f}"><name>{_xml(row["name"])}</name>'
        f"<desc>{_xml(row['desc'])}</desc><sym>Flag, {row['colour']}</sym></wpt>"
        for row in waypoints
    )
    start = '<gpx version="1.1" creator="prismd" xmlns="http://www.topografix.com/GPX/1/1">'
    _write_xml(path, chain([start], points, ["</gpx>"]))


def write_kml(path: Path, waypoints: Iterable[Row], columns: Sequence[str]) -> None:
    """The same, with more `columns`. Viewers take its texts for HTML, so they are escaped twice."""
    styles = (
        f'<Style id="{name}"><IconStyle><color>{colour}</color></IconStyle></Style>'
        for name, colour in (("Red", "ff2a2aff"), ("Blue", "ffffc819"))
    )

    def data(row: Row, key: str) -> str:
        value = _xml(escape(row[key])) if isinstance(row[key], str) else row[key]
        return f'<Data name="{key}"><value>{value}</value></Data>' * (value not in (None, ""))

    points = (
        f"<Placemark><name>{_xml(row['name'])}</name><description>{_xml(escape(row['desc']))}"
        f"</description><styleUrl>#{row['colour']}</styleUrl><ExtendedData>"
        f"{''.join(data(row, key) for key in columns)}</ExtendedData>"
        f"<Point><coordinates>{row['lon']:.8f},{row['lat']:.8f}</coordinates></Point></Placemark>"
        for row in waypoints
    )
    start = '<kml xmlns="http://www.opengis.net/kml/2.2"><Document><name>candidates</name>'
    _write_xml(path, chain([start], styles, points, ["</Document></kml>"]))


def _write_xml(path: Path, lines: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.write('<?xml version="1.0" encoding="UTF-8"?>\n')
        file.writelines(f"{line}\n" for line in lines)


def _xml(text: str) -> str:
    return escape(_NOT_XML.sub(" ", text), quote=False)
