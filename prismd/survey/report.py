"""`report.html`: one file that needs no network and no script."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from html import escape
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from prismd.formats.places import Row
from prismd.pipeline.compute.workers import in_parallel
from prismd.pipeline.geo.swath import Swath
from prismd.survey import overviews
from prismd.survey.candidates import Candidate
from prismd.survey.cards import Card, Cards
from prismd.survey.chance import FILLS, ChanceCurve
from prismd.survey.changes import CHANGES
from prismd.survey.overviews import svg_path
from prismd.survey.products import PRODUCTS, Written, by_file, verdict_text
from prismd.survey.survey import Survey

MAX_PICTURED = 1_000
"""For each tier. The tables and maps hold every candidate."""
MAX_EMPTY_FILES = 24
"""So many files without positions or candidates are drawn."""
PLOT = np.array([320, 120])
Context = dict[str, Any]


def write_report(survey: Survey, written: Written, out: Path) -> None:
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
    views = (
        overviews.of_map(survey.ground, out / "orthomosaic.tif", pictured) if survey.ground else []
    )
    marked, unplaced = (
        dict(by_file(survey, pictured)),
        [f for f in survey.files if f not in survey.geometries],
    )
    undrawn = [file for file in unplaced if file not in marked][MAX_EMPTY_FILES:]
    for file in unplaced:
        if file not in undrawn:
            views += overviews.of_file(file, marked.get(file, []))
    template.stream(
        survey=survey,
        written=written,
        tiers=survey.tiers,
        cards=dict(_cards(survey, pictured)),
        areas=dict(areas),
        cautions=cautions,
        estimated=any(each.light.startswith("estimated") for each in survey.files.values()),
        views=views,
        undrawn=undrawn,
        flown=sorted(
            {datetime.fromtimestamp(s, UTC).date().isoformat() for s in _starts_s(survey)}
        ),
        today=datetime.now(UTC).date().isoformat(),
        products={name: text for name, text in PRODUCTS.items() if (out / name).is_file()},
        kinds=CHANGES,
        said=_said(survey.saved.rows, 0),
        fills=FILLS,
        curves=[_curve(each) for each in survey.curves],
        fill_ticks=[(_fill_x(fill), fill) for fill in (0.01, 0.03, 0.1, 0.3, 1, 4)],
    ).dump(str(out / "report.html"), "utf-8", "replace")


def with_verdicts(report: str, rows: list[Row]) -> str:
    """A finished report, brought up to date."""
    slot = re.compile(r'(<span data-verdict="(\w*)">).*?(?=</span>)')
    shown = {found[2] for found in slot.finditer(report)}
    said = _said(rows, sum(row["id"] not in shown for row in rows))
    return slot.sub(lambda found: found[1] + escape(said.get(found[2], "")), report)


def _said(rows: list[Row], unshown: int) -> dict[str, str]:
    """The text of each candidate's verdict, and under no id a summary."""
    counts = Counter(row["verdict"] for row in rows if row["verdict"])
    summary = ", ".join(f"{count:,} {verdict}" for verdict, count in sorted(counts.items()))
    more = (
        f" They brought in {unshown:,} more candidates, which are only in candidates.csv."
        * bool(unshown)
    )
    said = {
        row["id"]: " ".join(verdict_text(row).split()) for row in rows if row["when"] is not None
    }
    return said | {"": f"Verdicts so far: {summary or 'none'}.{more}" * bool(summary or more)}


def _starts_s(survey: Survey) -> Iterator[float]:
    for file, found in survey.files.items():
        swath = survey.geometries.get(file)
        start_s = float(swath.utc_s(np.zeros(1))[0]) if isinstance(swath, Swath) else found.start_s
        if start_s and start_s > 10**8:  # or else the log has no date
            yield start_s


def _cards(
    survey: Survey, candidates: list[Candidate]
) -> Iterator[tuple[Candidate, tuple[Card, Context]]]:
    for file, mine in by_file(survey, candidates):
        cards = Cards(survey.job.as_searched(file.path), file, survey.files[file])
        for candidate, card in zip(
            mine, in_parallel(cards.of, (each.best for each in mine)), strict=True
        ):
            yield candidate, (card, _plot(card))


def _plot(card: Card) -> Context:
    values, axis = np.array([*card.spectra.values()]), card.axis
    low, high = min(float(np.nanmin(values)), 0), max(float(np.nanmax(values)), 1e-20)
    x = (axis - axis.min()) / max(np.ptp(axis), 1)
    paths = {
        name: svg_path(np.c_[x, (high - y) / (high - low)] * PLOT)
        for name, y in card.spectra.items()
    }
    return {"paths": paths, "low": low, "high": high, "first": axis.min(), "last": axis.max()}


def _fill_x(fill: float) -> float:
    return float(PLOT[0] * math.log(fill / FILLS[0], FILLS[-1] / FILLS[0]))


def _curve(curve: ChanceCurve) -> Context:
    x = [_fill_x(fill) for fill in FILLS]
    shares = {"reviewed": curve.reviewed, "wrong": curve.if_wrong, "detected": curve.detected}
    paths = {name: svg_path(np.c_[x, (1 - np.array(y)) * PLOT[1]]) for name, y in shares.items()}
    return {"curve": curve, "paths": paths}
