"""`report.html`: one file that needs no network and no script."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, date, datetime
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
from prismd.survey.files import File
from prismd.survey.overviews import svg_path
from prismd.survey.products import PRODUCTS, by_file, verdict_text
from prismd.survey.survey import Survey

MAX_PICTURED = 1_000
"""For each tier. The tables and maps hold every candidate."""
MAX_EMPTY_FILES = 24
"""So many files without positions or candidates are drawn."""
PLOT = np.array([320, 120])
Context = dict[str, Any]


def write_report(survey: Survey, plan: str, out: Path) -> None:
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
    ground, marked = survey.ground, dict(by_file(survey, pictured))
    rows = [survey.rows[each] for each in pictured]
    views = overviews.of_map(ground, out / "orthomosaic.tif", rows) if ground else []
    unplaced = [file for file in survey.files if file not in survey.geometries]
    undrawn = [file for file in unplaced if file not in marked][MAX_EMPTY_FILES:]
    for file in unplaced:
        if file not in undrawn:
            views += overviews.of_file(file, [survey.rows[each] for each in marked.get(file, [])])
    template.stream(
        survey=survey,
        plan=plan,
        cards=dict(_cards(survey, marked)),
        areas=dict(areas),
        cautions=cautions,
        estimated=any(each.light.startswith("estimated") for each in survey.files.values()),
        views=views,
        undrawn=undrawn,
        flown=sorted({*_days(survey)}),
        today=datetime.now(UTC).date(),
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
    if unshown:
        more = f"They brought in {unshown:,} more candidates, which are only in candidates.csv"
        summary = f"{summary or 'none'}. {more}"
    judged = (row for row in rows if row["when"] is not None)
    said = {row["id"]: " ".join(verdict_text(row).split()) for row in judged}
    return said | {"": summary and f"Verdicts so far: {summary}."}


def _days(survey: Survey) -> Iterator[date]:
    for file, found in survey.files.items():
        swath = survey.geometries.get(file)
        start_s = float(swath.utc_s(np.zeros(1))[0]) if isinstance(swath, Swath) else found.start_s
        if start_s and start_s > 10**8:  # or else the log has no date
            yield datetime.fromtimestamp(start_s, UTC).date()


def _cards(survey: Survey, marked: dict[File, list[Candidate]]) -> Iterator[tuple[Candidate, Any]]:
    for file, mine in marked.items():
        cards = Cards(survey.job.as_searched(file.path), file, survey.files[file])
        drawn = in_parallel(cards.of, (each.best for each in mine))
        yield from zip(mine, ((card, _plot(card)) for card in drawn), strict=True)


def _plot(card: Card) -> Context:
    values, axis = np.array([*card.spectra.values()]), card.axis
    low, high = min(float(np.nanmin(values)), 0), max(float(np.nanmax(values)), 1e-20)
    x = (axis - axis.min()) / max(np.ptp(axis), 1)
    heights = zip(card.spectra, (high - values) / (high - low), strict=True)
    paths = {name: svg_path(np.c_[x, y] * PLOT) for name, y in heights}
    return {"paths": paths, "low": low, "high": high, "first": axis.min(), "last": axis.max()}


def _fill_x(fill: float) -> float:
    return float(PLOT[0] * math.log(fill / FILLS[0], FILLS[-1] / FILLS[0]))


def _curve(curve: ChanceCurve) -> Context:
    x = [_fill_x(fill) for fill in FILLS]
    shares = {"reviewed": curve.reviewed, "wrong": curve.if_wrong, "detected": curve.detected}
    paths = {name: svg_path(np.c_[x, (1 - np.array(y)) * PLOT[1]]) for name, y in shares.items()}
    return {"curve": curve, "paths": paths}
