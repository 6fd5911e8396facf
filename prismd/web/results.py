"""A finished survey on the page."""

import time
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from prismd.errors import InputError, explain
from prismd.formats.grid import WGS84, reproject
from prismd.formats.places import Row
from prismd.formats.run_folder import RunFolder
from prismd.formats.verdicts import NAME
from prismd.messages import Array
from prismd.survey import overviews
from prismd.survey.candidates import Sighting
from prismd.survey.cards import SIDE, Cards
from prismd.survey.findings import read_colours, read_findings
from prismd.survey.learning import Learner, annotate, ranked
from prismd.survey.products import write_candidates
from prismd.survey.report import with_verdicts
from prismd.survey.saved import SAVED, read_saved
from prismd.web.board import Board

AMENDED = SAVED, "report.html", *(f"candidates.{kind}" for kind in ("csv", "geojson", "gpx", "kml"))
FACTS = (
    *("sigmas", "sigmas_before", "size_cm", "lat", "lon", "error_m", "mgrs", "reason", "matches"),
    *("maybe_same_as", "cluster", "change", "id"),
)
MOST_LOOKS, MOST_PIXELS, QUIET_S = 8, 2_500, 1.0


class ResultsBoard(Board):
    def __init__(self, out: Path) -> None:
        self._out = out
        super().__init__(out / NAME)
        self._load()

    def _load(self) -> None:
        stamp = (self._out / SAVED).stat().st_mtime_ns
        if not (saved := read_saved(self._out)):
            raise InputError(f"{self._out}: these results are damaged; run `prismd detect` again")
        self._clear()
        self._saved, self._stamp, self._files = saved, stamp, saved.files_in(self._out)
        self._learner: Learner | None = None
        self._problems["learning"] = "Reading the cubes; the ranks follow verdicts after that"
        self._prepared, self._rest_s = False, QUIET_S
        self._due_at: float | None = None
        self._job, self._cards = cache(saved.job), lru_cache(8)(self._cards_of)
        self._show_new()
        self._read_verdicts(again=True)

    def card(self, key: str) -> dict[str, Any] | None:
        with self._lock:
            if not (row := self._rows.get(key)):
                return None
            own, sightings = self._saved.rows[row["index"]], self._saved.sightings[row["index"]]
            looks = [*map(self._look, sightings[:MOST_LOOKS])]
            return {"looks": looks, "facts": {fact: own[fact] for fact in FACTS if own[fact]}}

    def ground(self, layer: str, box: list[float], zoom: float) -> dict[str, Any] | None:
        corners = np.reshape(box, (2, 2))
        if not (np.isfinite(corners).all() and zoom > 0 and (np.diff(corners, axis=0) > 0).all()):
            return None
        zoom = min(zoom, MOST_PIXELS / np.ptp(corners, axis=0).max())
        if file := self._files.get(layer):
            view = overviews.draw_colours(read_colours(file.folder), "", corners, zoom)
        elif self._saved.crs:
            view = overviews.draw_orthomosaic(self._out / "orthomosaic.tif", "", corners, zoom)
        else:
            return None
        return {"image": view.image, "box": corners[0] + view.shown / zoom}

    def _look(self, sighting: Sighting) -> dict[str, Any]:
        file, seen, _, pixel_m, *_ = sighting
        card, x, y = self._cards(file).of(seen), int(seen.x), int(seen.y)
        panels = {"title": "Colour", "image": card.colour}, {"title": "Score", "image": card.score}
        across = f", {100 * SIDE * pixel_m:.0f} cm across" * bool(pixel_m)
        spectrum = {"axis": card.axis, "unit": card.unit, "light": card.light, **card.spectra}
        return {
            "title": f"{file}, sample {x}, line {y}{across}",
            "crop": {"extent": (x - SIDE // 2, y - SIDE // 2, SIDE, SIDE), "panels": panels},
            "box": seen.box,
            "spectrum": spectrum if card.spectra else None,
        }

    def _cards_of(self, name: str) -> Cards:
        file, cube = self._files[name], None
        with suppress(InputError, OSError):  # the cubes may have stayed in the field
            cube = self._job().as_searched(file.path)
        return Cards(cube, file, read_findings(file.folder))

    def _on_map(self, lon_lat: Any) -> Array:
        """(n, 2): metres east and south."""
        lon, lat = np.array(lon_lat, float).reshape(-1, 2).T
        return np.round(reproject(WGS84, self._saved.crs or WGS84, lon, lat).T * [1, -1], 3)

    def _show_new(self) -> None:
        new = self._saved.rows[(first := len(self._rows)) :]
        places = self._on_map([(row["lon"], row["lat"]) for row in new]).tolist()
        for index, (row, place) in enumerate(zip(new, places, strict=True), first):
            shown = {key: row[key] for key in ("id", "name", "label", "tier", "lon", "lat")}
            shown |= {"index": index, "score": row["sigmas"], "extra": row["size_cm"], "at": place}
            if row["lon"] is None:
                shown |= {"layer": row["file"], "at": (row["x"], row["y"])}
            self._put(shown)

    def _news(self, after: int) -> dict[str, Any]:
        if after >= 0:
            return {}
        layers, missed, outlines = {}, [], []
        if self._saved.crs:
            coverage = msgspec.json.decode((self._out / "coverage.geojson").read_bytes())
            for patch in coverage["features"]:
                rings = [*map(self._on_map, patch["geometry"]["coordinates"])]
                outlines.append(rings[0])
                if patch["properties"]["reason"]:
                    missed.append(rings)
        if outlines:
            layers[""] = [(corners := np.vstack(outlines)).min(0), corners.max(0)]
        for name in {row["layer"] for row in self._rows.values() if "layer" in row}:
            layers[name] = [(0, 0), read_colours(self._files[name].folder).shape[1::-1]]
        about = {"site": self._saved.site, "warnings": self._saved.warnings}
        return {"survey": about | {"layers": layers, "missed": missed}}

    def _rerank(self) -> None:
        saved = self._saved
        if self._learner:
            self._learner.apply(self._verdicts)
            for row, own in zip(self._rows.values(), saved.rows, strict=False):
                row["score"], row["tier"] = own["sigmas"], own["tier"]
            self._show_new()
        if self._verdicts or any(row["when"] is not None for row in saved.rows):
            self._due_at = time.monotonic() + self._rest_s

    def _follow(self, last: bool) -> None:
        with self._lock:
            if not (self._out / SAVED).exists():
                return  # a new run is under way
            if (self._out / SAVED).stat().st_mtime_ns != self._stamp:
                self._load()
        if not self._prepared and not last:
            self._prepared = True
            try:
                self._learner = Learner(self._saved.job(), self._saved, self._out)
                self._problems["learning"] = ""
            except (InputError, OSError) as error:
                why = explain(error)
                self._problems["learning"] = f"Verdicts are kept, but teach nothing: {why}"
            self._read_verdicts(again=True)
        self._read_verdicts()
        if self._due_at and (last or time.monotonic() > self._due_at):
            self._write()

    def _write(self) -> None:
        """The tables and the report, at pauses that leave most of the time to the operator."""
        start = time.monotonic()
        with self._lock:
            annotate(self._saved.rows, self._verdicts)
            rows: list[Row] = [*map(dict, self._saved.rows)]
            saved = replace(self._saved, rows=rows, sightings=[*self._saved.sightings])
            self._due_at = None
        report = (self._out / "report.html").read_text("utf-8")
        with RunFolder.amending(self._out, AMENDED) as folder:
            write_candidates(folder, saved, ranked(rows))
            (folder / "report.html").write_text(with_verdicts(report, rows), "utf-8")
            self._stamp = (folder / SAVED).stat().st_mtime_ns
        self._rest_s = max(QUIET_S, 4 * (time.monotonic() - start))
