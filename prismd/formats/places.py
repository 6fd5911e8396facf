"""Places for a GIS, a spreadsheet and a handheld GPS. Each row is a dict of plain values."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import msgspec

Row = dict[str, Any]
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
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(columns)
        for row in rows:
            cells = (row[column] for column in columns)
            table.writerow(
                re.sub(r"^(?=\s*[-+=@])", "'", cell) if isinstance(cell, str) else cell
                for cell in cells
            )


def write_gpx(path: Path, waypoints: Iterable[Row]) -> None:
    """Each has `lon`, `lat`, `name`, `desc` and `sym`."""
    namespace = "http://www.topografix.com/GPX/1/1"
    root = ElementTree.Element("gpx", version="1.1", creator="prismd", xmlns=namespace)
    for row in waypoints:
        place = {key: f"{row[key]:.8f}" for key in ("lat", "lon")}
        waypoint = ElementTree.SubElement(root, "wpt", place)
        for key in "name", "desc", "sym":
            ElementTree.SubElement(waypoint, key).text = _NOT_XML.sub(" ", row[key])
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(path, "UTF-8", xml_declaration=True)
