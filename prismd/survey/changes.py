"""`--compare`: which candidates are new, unchanged or gone since an earlier survey."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from prismd.errors import InputError
from prismd.formats.grid import near_pairs
from prismd.formats.places import Row
from prismd.messages import Array
from prismd.survey.candidates import CERTAIN_M

if TYPE_CHECKING:
    from prismd.survey.maps import SurveyMap

COLUMNS = "change", "name", "earlier_name", "label", "lon", "lat", "error_m"
CHANGES = "new", "gone", "not covered this time", "unchanged"
AGREEING_M, LEAST_AGREEING = 0.25, 3


class _Earlier(msgspec.Struct):
    name: str
    tier: str
    label: str
    lon: float | None
    lat: float | None
    error_m: float | None


def read_earlier(folder: Path) -> list[Row]:
    try:
        features = msgspec.json.decode((folder / "candidates.geojson").read_bytes())["features"]
        return [
            msgspec.structs.asdict(msgspec.convert(f["properties"], _Earlier)) for f in features
        ]
    except (OSError, LookupError, TypeError, ValueError):
        raise InputError(
            f"{folder}: --compare needs the results of a survey with positions"
        ) from None


def compare(
    rows: list[Row], earlier: list[Row], ground: "SurveyMap", labels: Collection[str]
) -> list[Row]:
    """Fill in each row's `change`, and return the changes of both surveys' detections.

    An object is gone only if all the ground where it may lie was searched for its like."""
    import shapely

    now, then = ([row for row in each if row["lon"] is not None] for each in (rows, earlier))
    (a, a_error), (b, b_error) = (_places(each, ground) for each in (now, then))
    mine, theirs, _ = near_pairs(a, b, a_error + b_error.max(initial=0), 16)
    alike = np.array(
        [now[m]["label"] == then[t]["label"] for m, t in zip(mine, theirs, strict=True)], bool
    )
    sure = np.array(
        [
            now[m]["tier"] == then[t]["tier"] == "detection"
            for m, t in zip(mine, theirs, strict=True)
        ],
        bool,
    )
    reach = b_error + (np.median(a_error) if len(a) else 0)
    if (shift := _common((a[mine] - b[theirs])[alike & sure])) is not None:
        b, reach = b + shift, reach.clip(max=CERTAIN_M)
    partners: dict[int, int] = {}
    taken: set[int] = set()
    pairs = zip(*near_pairs(b, a, reach + ground.pixel_m, 8)[:2], strict=True)
    for t, m in sorted(
        pairs, key=lambda p: (then[p[0]]["tier"], now[p[1]]["tier"]).count("review")
    ):
        if t not in partners and m not in taken and now[m]["label"] == then[t]["label"]:
            partners[t] = m
            taken.add(m)
    for m, row in enumerate(now):
        row["change"] = "unchanged" if m in taken else "new"
    shapely.prepare(examined := ground.in_metres(ground.examined))
    covered = shapely.contains(examined, shapely.buffer(shapely.points(b), reach))
    changes: list[Row] = [
        row | {"earlier_name": None}
        for row in now
        if row["change"] == "new" and row["tier"] == "detection"
    ]
    for t, row in enumerate(then):
        if t in partners and "detection" in (row["tier"], now[partners[t]]["tier"]):
            changes.append(now[partners[t]] | {"earlier_name": row["name"]})
        elif row["tier"] == "detection":
            change = "gone" if covered[t] and row["label"] in labels else "not covered this time"
            changes.append(row | {"change": change, "name": None, "earlier_name": row["name"]})
    unplaced = (row for row in earlier if row["lon"] is None and row["tier"] == "detection")
    changes += [
        r | {"change": "not covered this time", "name": None, "earlier_name": r["name"]}
        for r in unplaced
    ]
    changes.sort(key=lambda row: CHANGES.index(row["change"]))
    return [{column: row[column] for column in COLUMNS} for row in changes]


def _places(rows: list[Row], ground: "SurveyMap") -> tuple[Array, Array]:
    lon, lat, error_m = np.reshape(
        [(row["lon"], row["lat"], row["error_m"]) for row in rows], (-1, 3)
    ).T
    return ground.project(lon, lat).T, error_m


def _common(offsets: Array) -> Array | None:
    """The offset between the two receivers, if many pairs share one and no other comes close."""
    offsets = offsets[:: 1 + len(offsets) // 2_000]
    agree = np.linalg.norm(offsets[:, None] - offsets, axis=2) < AGREEING_M
    if (votes := agree.sum(1)).max(initial=0) < LEAST_AGREEING:
        return None
    shift = np.median(offsets[agree[votes.argmax()]], 0)
    rivals = votes[np.hypot(*(offsets - shift).T) > 3 * AGREEING_M]
    return np.asarray(shift) if votes.max() >= 1.5 * rivals.max(initial=0) else None
