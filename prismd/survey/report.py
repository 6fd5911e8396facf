"""`report.html`: one file that needs no network and no script."""

import math
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from prismd.formats.cube import Cube
from prismd.messages import Array
from prismd.pipeline.compute.workers import in_parallel
from prismd.render.colours import data_url, false_colour
from prismd.render.cubes import CloseUp, close_up, quicklook_step
from prismd.survey.candidates import Candidate
from prismd.survey.chance import FILLS, ChanceCurve
from prismd.survey.files import File
from prismd.survey.findings import QUICKLOOK, Findings, is_review, read_scores
from prismd.survey.survey import Survey

if TYPE_CHECKING:
    from prismd.survey.maps import SurveyMap

MAX_PICTURED = 1_000
"""For each tier. The tables and maps hold every candidate."""
MAX_STRIPS = 24
PLOT = np.array([320, 120])
Context = dict[str, Any]
Card = tuple[Context, CloseUp, Context]
"""A candidate's row, its pictures and the plot of its spectra."""


def write_report(survey: Survey, path: Path) -> None:
    text = Path(__file__).with_name("report.html.jinja").read_text(encoding="utf-8")
    template = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    ).from_string(text)
    pictured = [each for tier in survey.tiers for each in tier[:MAX_PICTURED]]
    areas: dict[str, float] = defaultdict(float)
    for patch in survey.ground.patches if survey.ground else ():
        areas[patch.kind] += patch.area_m2
    cautions = defaultdict(list)
    for file, found in survey.files.items():
        if found.caution:
            cautions[found.caution].append(file.name)
    maps = [_map(survey.ground, pictured)] if survey.ground else []
    strips = [each for each in survey.files.items() if not each[1].pixel_m][:MAX_STRIPS]
    template.stream(
        survey=survey,
        tiers=survey.tiers,
        cards=_cards(survey, pictured),
        unplaced=sum(each.best.lon is None for each in survey.candidates),
        areas=dict(areas),
        cautions=cautions,
        estimated=any(each.light.startswith("estimated") for each in survey.files.values()),
        views=maps + [_strip(*each, pictured) for each in strips],
        fills=FILLS,
        curves=[_curve(each) for each in survey.curves],
        fill_ticks=[(_fill_x(fill), fill) for fill in (0.01, 0.03, 0.1, 0.3, 1, 4)],
    ).dump(str(path), "utf-8", "replace")


def _cards(survey: Survey, candidates: list[Candidate]) -> dict[Candidate, Card]:
    by_file = defaultdict(list)
    for candidate in sorted(candidates, key=lambda each: each.best.y):
        by_file[candidate.sightings[0].file].append(candidate)
    cards: dict[Candidate, Card] = {}
    for file, found in survey.files.items():
        mine = by_file[file.name]
        cube, _ = survey.job.chain.run(
            survey.job.open(file.path.absolute()), survey.job.detector_at
        )
        card = partial(_card, cube, read_scores(file.folder), found)
        cards |= zip(mine, in_parallel(card, mine), strict=True)
    return cards


def _card(cube: Cube, scores: Array, found: Findings, candidate: Candidate) -> Card:
    best = candidate.best
    plane = found.labels.index(best.label) if best.label in found.labels else 0
    view = close_up(cube, np.array(found.used_bands), scores[..., plane], best)
    series = {"ground": view.surroundings, "pixel": view.spectrum}
    if plane < len(found.targets) and (best.label != "anomaly" or len(found.targets) == 1):
        series["target"] = np.array(found.targets[plane])
    axis = np.array(cube.sensor.wavelength_nm or range(len(view.spectrum)))
    plot = _spectra(axis, series) | {"unit": "nm" if cube.sensor.wavelength_nm else "(band)"}
    return candidate.row(), view, plot


def _spectra(axis: Array, series: dict[str, Array]) -> Context:
    values = np.array(list(series.values()))
    low, high = min(float(np.nanmin(values)), 0), max(float(np.nanmax(values)), 1e-20)
    x = (axis - axis.min()) / max(np.ptp(axis), 1)
    paths = {
        name: _line(np.c_[x, (high - each) / (high - low)] * PLOT) for name, each in series.items()
    }
    return {"paths": paths, "low": low, "high": high, "first": axis.min(), "last": axis.max()}


def _line(points: Array) -> str:
    """An SVG path that breaks at NaN."""
    known = np.isfinite(points.sum(1))
    moves = (known & ~np.r_[False, known[:-1]])[known].tolist()
    pairs = zip(moves, points[known].tolist(), strict=True)
    return "".join(f"{'M' if move else 'L'}{x:.1f} {y:.1f}" for move, (x, y) in pairs)


def _fill_x(fill: float) -> float:
    return float(PLOT[0] * math.log(fill / FILLS[0], FILLS[-1] / FILLS[0]))


def _curve(curve: ChanceCurve) -> Context:
    x = [_fill_x(fill) for fill in FILLS]
    shares = {"reviewed": curve.reviewed, "wrong": curve.if_wrong, "detected": curve.detected}
    paths = {name: _line(np.c_[x, (1 - np.array(y)) * PLOT[1]]) for name, y in shares.items()}
    return {"curve": curve, "paths": paths}


def _map(ground: "SurveyMap", candidates: list[Candidate]) -> Context:
    mosaic = ground.overview()
    view = _view(mosaic.values, "")
    missed = ground.missed(mosaic, view["zoom"])
    view["outlines"] = ["".join(_line(ring) + "Z" for ring in rings) for rings in missed]
    placed = [each for each in candidates if each.best.lon is not None]
    lon, lat = np.array([(each.best.lon, each.best.lat) for each in placed]).reshape(-1, 2).T
    view["marks"] = _marks(placed, mosaic.cells(lon, lat) * view["zoom"])
    longest_m = mosaic.values.shape[1] * mosaic.cell_m / 3
    decade_m = 10.0 ** math.floor(math.log10(longest_m))
    bar_m = max(n * decade_m for n in (1, 2, 5) if n == 1 or n * decade_m <= longest_m)
    return view | {"bar": (bar_m, bar_m / mosaic.cell_m * view["zoom"])}


def _strip(file: File, found: Findings, candidates: list[Candidate]) -> Context:
    """A file without positions, as it was recorded. A long one lies on its side."""
    colour = np.load(file.folder / QUICKLOOK)
    mine = [each for each in candidates if each.sightings[0].file == file.name]
    places = np.array([(each.best.x, each.best.y) for each in mine]).reshape(-1, 2)
    places = places / quicklook_step(found.lines, found.samples)
    if found.lines > 1.5 * found.samples:
        colour, places = np.rot90(colour), np.c_[places[:, 1], colour.shape[1] - places[:, 0]]
    thinning = -(-max(colour.shape) // 8_000)
    view = _view(colour[::thinning, ::thinning], file.name)
    return view | {"marks": _marks(mine, places / thinning * view["zoom"])}


def _view(colour: Array, title: str) -> Context:
    rows, columns, _ = colour.shape
    zoom = min(1_000 / columns, 900 / rows)
    image = data_url(false_colour(colour))
    size = {"width": columns * zoom, "height": rows * zoom, "zoom": zoom}
    return size | {"title": title, "image": image, "outlines": [], "bar": None}


def _marks(candidates: list[Candidate], places: Array) -> list[Context]:
    """The best come last, to be drawn on top."""
    pairs = zip(candidates[::-1], places[::-1].tolist(), strict=True)
    return [{"name": c.name, "review": is_review(c.best), "x": x, "y": y} for c, (x, y) in pairs]
