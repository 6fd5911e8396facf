"""A QGroundControl plan that flies over the unexamined ground. The pilot loads and checks it."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import shapely

from prismd.messages import Array
from prismd.pipeline.geo.coverage import EXAMINED
from prismd.survey.maps import SurveyMap

SPACING = 0.6
"""Between lanes, in swaths."""
RUN_IN_S, SHORTEST_BREAK_S = 2, 10
WAYPOINT, CHANGE_SPEED, ABOVE_HOME, NO_FRAME = 16, 178, 3, 2
"""MAVLink's commands and frames."""


def write_plan(ground: SurveyMap, path: Path) -> str:
    """Lanes run as the survey's did, at its speed. Returns what the pilot must know, if any."""
    gaps = [each.shape for each in ground.patches if each.kind != EXAMINED]
    if not gaps or not ground.across:
        return ""
    swath_m, (height_m, speed) = abs(ground.across), _flown(ground)
    turn = ground.across / swath_m

    def turned(shape: Array, by: complex) -> Array:
        return np.asarray(shapely.transform(shape, lambda xy: (xy.view(complex) * by).view(float)))

    shapes = turned(ground.in_metres(np.array(gaps)), 1 / turn)
    if not ground.has_area:  # the hull's fringe is only where the lines waver
        flown = turned(ground.in_metres(ground.flown), 1 / turn).item()
        hull = shapely.geometrycollections([*shapes, flown]).convex_hull
        shapes = shapely.intersection(shapes, hull.buffer(-swath_m / 4))
    if shapely.is_empty(shapes).all():
        return ""
    left, low, right, high = shapely.total_bounds(shapes)
    tree, points = shapely.STRtree(shapes), []
    edges = np.linspace(left, right, int((right - left) / (SPACING * swath_m)) + 2)
    for lane, (x0, x1) in enumerate(pairwise(edges)):
        box = shapely.box(x0, low, x1, high)
        parts = shapely.get_parts(shapely.intersection(shapes[tree.query(box, "intersects")], box))
        starts, ends = np.sort(shapely.bounds(parts)[:, 1::2], 0).T
        breaks = starts[1:] - ends[:-1] > SHORTEST_BREAK_S * speed
        legs = np.c_[np.r_[starts[:1], starts[1:][breaks]], np.r_[ends[:-1][breaks], ends[-1:]]]
        along = (legs + np.array([-1, 1]) * RUN_IN_S * speed).ravel()[:: -1 if lane % 2 else 1]
        points += [((x0 + x1) / 2, y) for y in along]
    places = shapely.get_coordinates(ground.in_degrees(turned(shapely.points(points), turn)))
    path.write_text(json.dumps(_plan(places.tolist(), height_m, speed), indent=1))
    return f"{len(places) // 2} legs at {speed:g} m/s, {height_m:g} m above the take-off point"


def _plan(places: list[list[float]], height_m: float, speed: float) -> dict[str, object]:
    steps = [{"command": CHANGE_SPEED, "frame": NO_FRAME, "params": [1, speed, -1, 0, 0, 0, 0]}]
    for lon, lat in places:
        params = [0, 0, 0, None, lat, lon, height_m]
        steps.append({"command": WAYPOINT, "frame": ABOVE_HOME, "params": params})
    simple = {"type": "SimpleItem", "autoContinue": True}
    return {
        "fileType": "Plan",
        "version": 1,
        "groundStation": "prismd",
        "mission": {
            "version": 2,
            "firmwareType": 0,
            "vehicleType": 2,
            "cruiseSpeed": speed,
            "hoverSpeed": speed,
            "plannedHomePosition": [*places[0][::-1], 0],
            "items": [simple | {"doJumpId": n} | step for n, step in enumerate(steps, 1)],
        },
        "geoFence": {"version": 2, "circles": [], "polygons": []},
        "rallyPoints": {"version": 2, "points": []},
    }


def _flown(ground: SurveyMap) -> tuple[float, float]:
    """A height that clears the highest ground as the survey did, from a take-off on the lowest;
    and the usual speed."""
    found = np.hstack([g.flight(np.arange(0, s.lines, 32) + 0.5) for s, g in ground.swaths.items()])
    altitude_m, height_m, speed = found[:, np.isfinite(found).all(0)]
    follows_ground = next(iter(ground.swaths.values())).camera.options.height_m
    clearing_m = np.median(height_m) + (0 if follows_ground else np.ptp(altitude_m - height_m))
    return round(float(clearing_m), 1), max(round(float(np.median(speed)), 1), 0.5)
