"""`--compare`: which candidates are new, unchanged or gone since an earlier survey."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

import msgspec
import numpy as np

from prismd.errors import InputError
from prismd.formats.grid import near_pairs, projected
from prismd.formats.places import Row
from prismd.messages import Array
from prismd.survey.candidates import CERTAIN_M

if TYPE_CHECKING:
    from prismd.survey.maps import SurveyMap

COLUMNS = "change", "name", "earlier_name", "label", "lon", "lat", "error_m"
CHANGES = "new", "gone", "not covered this time", "unchanged"
AGREEING_M, LEAST_AGREEING = 0.25, 3


class _Earlier(TypedDict):
    name: str
    tier: str
    label: str
    lon: float | None
    lat: float | None
    error_m: float | None


def read_earlier(folder: Path) -> list[Row]:
    try:
        features = msgspec.json.decode((folder / "candidates.geojson").read_bytes())["features"]
        return [dict(msgspec.convert(each["properties"], _Earlier)) for each in features]
    except (OSError, LookupError, TypeError, ValueError):
        needed = "the results of a survey with positions"
        raise InputError(f"{folder}: --compare needs {needed}") from None


def compare(rows: list[Row], earlier: list[Row], ground: "SurveyMap") -> list[Row]:
    """Fill in each row's `change`, and return the changes of both surveys' detections.

    An object is gone only if all the ground where it may lie was searched for its like."""
    import shapely

    now, then = ([row for row in each if row["lon"] is not None] for each in (rows, earlier))
    a, b = projected(now, ground.crs), projected(then, ground.crs)
    a_error, b_error = (np.array([row["error_m"] for row in each]) for each in (now, then))
    labels = ground.strips[0].found.labels

    def pairs(these: Array, those: Array) -> Iterator[tuple[int, int, int]]:
        """Those of one label, each with how many of the two are only for review."""
        for m, t in zip(these, those, strict=True):
            if now[m]["label"] == then[t]["label"]:
                yield m, t, (now[m]["tier"], then[t]["tier"]).count("review")

    mine, theirs, _ = near_pairs(a, b, a_error + b_error.max(initial=0), 16)
    offsets = [a[m] - b[t] for m, t, weak in pairs(mine, theirs) if not weak]
    reach = b_error + (np.median(a_error) if len(a) else 0)
    if (shift := _common(np.reshape(offsets, (-1, 2)))) is not None:
        b, reach = b + shift, reach.clip(max=CERTAIN_M)
    partners: dict[int, int] = {}
    taken: set[int] = set()
    theirs, mine, _ = near_pairs(b, a, reach + ground.pixel_m, 8)
    for m, t, _ in sorted(pairs(mine, theirs), key=lambda pair: pair[2]):
        if t not in partners and m not in taken:
            partners[t] = m
            taken.add(m)
    for m, row in enumerate(now):
        row["change"] = "unchanged" if m in taken else "new"
    shapely.prepare(examined := ground.in_metres(ground.examined))
    covered = shapely.contains(examined, shapely.buffer(shapely.points(b), reach))
    changes = [row for row in now if row["change"] == "new" and row["tier"] == "detection"]
    for t, row in enumerate(then + [row for row in earlier if row["lon"] is None]):
        if t in partners and "detection" in (row["tier"], now[partners[t]]["tier"]):
            changes.append(now[partners[t]] | {"earlier_name": row["name"]})
        elif row["tier"] == "detection":
            searched = t < len(then) and covered[t] and row["label"] in labels
            change = "gone" if searched else "not covered this time"
            changes.append(row | {"change": change, "name": None, "earlier_name": row["name"]})
    changes.sort(key=lambda row: CHANGES.index(row["change"]))
    return [{column: row.get(column) for column in COLUMNS} for row in changes]


def _common(offsets: Array) -> Array | None:
    """The offset between the two receivers, if many pairs share one and no other comes close."""
    offsets = offsets[:: 1 + len(offsets) // 2_000]
    agree = np.linalg.norm(offsets[:, None] - offsets, axis=2) < AGREEING_M
    if (votes := agree.sum(1)).max(initial=0) < LEAST_AGREEING:
        return None
    shift = np.median(offsets[agree[votes.argmax()]], 0)
    rivals = votes[np.hypot(*(offsets - shift).T) > 3 * AGREEING_M]
    return np.asarray(shift) if votes.max() >= 1.5 * rivals.max(initial=0) else None
