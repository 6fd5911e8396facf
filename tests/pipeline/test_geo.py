"""Geometry against cases worked out by hand: a camera 100 m above flat ground at 45° N."""

from functools import partial

import numpy as np
import pytest
import rasterio
import shapely
from msgspec.structs import replace
from pyproj import Geod

from prismd.errors import InputError
from prismd.formats.grid import WGS84, Grid, reproject
from prismd.formats.navigation import NavLog
from prismd.messages import Detection, Frame, Idle, Pose, Sensor, State
from prismd.pipeline.geo.camera import CameraModel, CameraOptions
from prismd.pipeline.geo.coverage import combine, outline
from prismd.pipeline.geo.mosaic import Window, mesh
from prismd.pipeline.geo.stage import Georeference
from prismd.pipeline.geo.track import Track
from prismd.pipeline.stage import Chain
from prismd.settings import validated

EARTH = Geod(ellps="WGS84")
TAN_10, SIN_10, COS_10 = 0.176327, 0.173648, 0.984808
GRID = Grid("EPSG:32632", (0.5, 0, 500_000, 0, -0.5, 4_983_000))


def pose(seconds, north_m=0.0, **changes):
    lon, lat, _ = EARTH.fwd(9, 45, 0, north_m)
    level = {"roll_deg": 0, "pitch_deg": 0, "heading_deg": 0, "altitude_m": 300}
    return Pose(
        source="nav", time_ns=round(seconds * 1e9), **{"lon": lon, "lat": lat} | level | changes
    )


def east_north(lon, lat):
    azimuth, _, metres = EARTH.inv(9, 45, float(lon), float(lat))
    return metres * np.sin(np.radians(azimuth)), metres * np.cos(np.radians(azimuth))


def cast(poses, seconds=0.5, right_px=0.0, **options):
    camera = CameraModel(
        CameraOptions(**options if "dem" in options else {"ground_m": 200} | options)
    )
    return camera.cast(Track(NavLog.of(poses)), np.array([seconds]), np.array([right_px]), 1000)


@pytest.mark.parametrize(
    ("attitude", "options", "right_px", "expected"),
    [
        ({}, {}, 100, (10, 0)),  # flying north, the right side is east
        ({"heading_deg": 90}, {}, 100, (0, -10)),  # flying east, it is south
        ({}, {"first_sample": "right"}, 100, (-10, 0)),
        ({"roll_deg": 10}, {}, 0, (-100 * TAN_10, 0)),  # right wing down: the belly faces left
        ({"pitch_deg": 10}, {}, 0, (0, 100 * TAN_10)),  # nose up: the belly faces forward
        ({"pitch_deg": 10, "heading_deg": 270}, {}, 0, (-100 * TAN_10, 0)),
        ({"roll_deg": 10, "pitch_deg": 10}, {}, 0, (-100 * TAN_10 / COS_10, 100 * TAN_10)),
        ({"roll_deg": 4}, {"boresight_deg": (6, 0, 0)}, 0, (-100 * TAN_10, 0)),
        ({}, {"boresight_deg": (0, 0, 10)}, 100, (10 * COS_10, -10 * SIN_10)),
        ({"heading_deg": 90}, {"lever_arm_m": (2, 1, 10)}, 100, (2, -1 - 9)),
        ({"roll_deg": 10}, {"stabilised": True}, 0, (0, 0)),
        ({}, {"ground_m": None, "height_m": 50}, 100, (5, 0)),
    ],
)
def test_rays_land_where_trigonometry_says(attitude, options, right_px, expected):
    at = cast([pose(0, **attitude), pose(1, **attitude)], right_px=right_px, **options)
    assert east_north(at.lon[0], at.lat[0]) == pytest.approx(expected, abs=0.002)


def test_heading_passes_through_north():
    at = cast([pose(0, heading_deg=350), pose(1, heading_deg=10)], right_px=100)
    assert east_north(at.lon[0], at.lat[0]) == pytest.approx((10, 0), abs=0.002)


def test_a_camera_on_gps_time_is_18_seconds_ahead():
    at = cast([pose(s, 5 * s) for s in range(30)], seconds=20.5, time_offset_s=-18)
    assert east_north(at.lon[0], at.lat[0]) == pytest.approx((0, 12.5), abs=0.002)


def test_a_slow_receivers_repeated_positions_do_not_lag():
    at = cast([pose(i / 100, i // 20) for i in range(200)], seconds=0.55)
    assert east_north(at.lon[0], at.lat[0]) == pytest.approx((0, 2.75), abs=0.002)


def test_there_is_no_position_without_a_fix_or_ground():
    steady = [pose(i / 10, i) for i in range(20)]
    lost = Pose(source="nav", time_ns=520_000_000)
    assert np.isfinite(cast(steady, 0.55).lon)
    assert np.isnan(cast([*steady, lost], 0.55).lon)
    assert np.isnan(cast(steady[:3] + steady[9:], 0.55).lon)
    assert np.isnan(cast(steady, 2.5).lon)
    assert np.isnan(cast(steady, ground_m=400).lon)
    assert np.isnan(cast([pose(0, roll_deg=95), pose(1, roll_deg=95)]).lon)


def test_the_error_radius_adds_its_parts_and_grows_without_attitude():
    exact = {"heading_error_deg": 0, "height_error_m": 0, "time_error_s": 0}
    poses = [pose(0, error_m=3), pose(1, 5, error_m=3)]
    at = cast(poses, attitude_error_deg=np.degrees(0.04), **exact)
    assert at.error_m[0] == pytest.approx(5, abs=0.01)
    bare = dict.fromkeys(("roll_deg", "pitch_deg", "heading_deg"))
    at = cast([pose(0, 5, **bare), pose(1, -5, **bare)], right_px=100)
    assert east_north(at.lon[0], at.lat[0]) == pytest.approx((-10, 0), abs=0.002)
    assert at.error_m[0] > 17


def test_a_ray_stops_at_the_first_slope_of_a_dem(tmp_path):
    heights = np.tile(200 + 0.5 * np.arange(-99.5, 100), (200, 1)).astype("f4")
    heights[:, :60] = -9999
    place = {"crs": "+proj=aeqd +lon_0=9 +lat_0=45 +datum=WGS84", "nodata": -9999}
    place["transform"] = rasterio.Affine(1, 0, -100, 0, -1, 100)
    with rasterio.open(
        tmp_path / "dem.tif", "w", "GTiff", 200, 200, 1, dtype="float32", **place
    ) as file:
        file.write(heights, 1)
    # A ray that goes 0.4 m east for each metre down meets 200 + east / 2 at a depth of 100 / 1.2.
    at = cast([pose(0), pose(1)], right_px=400, dem=tmp_path / "dem.tif")
    assert east_north(at.lon[0], at.lat[0]) == pytest.approx((0.4 * 100 / 1.2, 0), abs=0.01)
    assert np.isnan(cast([pose(0), pose(1)], right_px=-400, dem=tmp_path / "dem.tif").lon)


def test_the_ground_must_be_given_once():
    with pytest.raises(InputError, match="one of ground_m, dem and height_m"):
        validated(Georeference, {"fov_deg": 20})


def line(seq, layout="line"):
    data, sensor = np.zeros((200, 100)), Sensor(layout=layout)
    return Frame(source="a", time_ns=seq * 10**8, seq=seq, data=data, sensor=sensor)


def seen(x, y, frame):
    return Detection(
        source="a", time_ns=0, seq=0, label="", score=1, x=x, y=y, box=(0, 0, 1, 1), frame=frame
    )


def through(stage, *messages, kind=Detection):
    return [out for each in messages for out in stage.process(each) if isinstance(out, kind)]


def test_a_live_detection_waits_for_the_next_pose():
    stage = Georeference(fov_deg=90, ground_m=200).build()
    assert not through(stage, pose(0), line(5), line(6), seen(150, 5.5, 6))
    (placed,) = through(stage, pose(1, 8))
    assert east_north(placed.lon, placed.lat) == pytest.approx((50, 4), abs=0.005)


def test_a_live_detection_waits_for_a_new_position_rather_than_a_repeated_one():
    stage = Georeference(fov_deg=90, ground_m=200).build()
    poses = [pose(i / 100, i // 20) for i in range(121)]
    assert not through(stage, *poses[:110], line(11), seen(100, 11.5, 11), *poses[110:120])
    (placed,) = through(stage, poses[120])
    assert east_north(placed.lon, placed.lat) == pytest.approx((0, 5.5), abs=0.002)


@pytest.mark.parametrize("end", [line(60), Idle(source="a", time_ns=0)])
def test_a_live_detection_is_not_lost_with_the_navigation(end):
    stage = Georeference(fov_deg=90, ground_m=200).build()
    (unplaced,) = through(stage, pose(0), line(5), seen(150, 5.5, 5), end)
    assert unplaced.lon is None


def test_the_top_of_an_image_is_forward_and_the_swath_is_reported():
    stage = Georeference(fov_deg=90, ground_m=200).build()
    out = through(
        stage, pose(0), pose(1), line(5, "image"), seen(50, 90, 5), kind=Detection | State
    )
    fix, swath, placed = out
    assert fix.values == {"fix": True}
    assert east_north(*swath.values["left"]) == pytest.approx((-100, 0), abs=0.01)
    assert east_north(placed.lon, placed.lat) == pytest.approx((0, 20), abs=0.002)


@pytest.mark.parametrize("rate_hz", [5, 100])
@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize(
    "fault", [{"north_m": 67}, {"north_m": 3}, {"roll_deg": 40}, {"altitude_m": 0}]
)
def test_a_bad_reading_gives_the_true_position_or_none(rate_hz, rows, fault):
    poses = [pose(n / rate_hz, 3 * n / rate_hz) for n in range(10 * rate_hz)]
    for n in range(5 * rate_hz, 5 * rate_hz + rows):
        poses[n] = pose(
            n / rate_hz, **fault | {"north_m": 3 * n / rate_hz + fault.get("north_m", 0)}
        )
    seconds, track = np.arange(4, 6, 0.005), Track(NavLog.of(poses))
    at = CameraModel(CameraOptions(ground_m=200)).cast(track, seconds, np.array(30.0), 100)
    known = np.isfinite(at.lon)
    misses = [
        np.subtract(east_north(*p), (30, 3 * s)) for *p, s in np.c_[at.lon, at.lat, seconds][known]
    ]
    assert np.abs(misses).max() < 0.05
    assert known.mean() > (0.99 if rate_hz == 100 else 0.5)
    assert len(track.distrusted_s) == rows


def test_a_jump_that_stays_widens_the_error_on_both_sides():
    poses = [pose(n / 10, n / 5 + 2 * (n > 50), error_m=0.02) for n in range(100)]
    options = {"attitude_error_deg": 0, "position_error_m": 0.02}
    assert all(cast(poses, seconds, **options).error_m >= 2 for seconds in (2.0, 8.0))


@pytest.mark.parametrize("stepping", [(Frame,), (Pose,), (Frame, Pose)])
def test_a_clock_that_steps_back_moves_no_detection(stepping):
    stage, out = Georeference(fov_deg=90, ground_m=200, position_error_m=0.5).build(), []
    through(stage, pose(10, 25))
    for seq in range(100, 250):
        for each in pose(seq / 10 + 0.1, 2.5 * (seq / 10 + 0.1)), line(seq):
            step_ns = 4 * 10**9 * (seq >= 180 and isinstance(each, stepping))
            out += stage.process(replace(each, time_ns=each.time_ns - step_ns))
        out += stage.process(seen(100, seq + 0.5, seq))
    found = [each for each in out if isinstance(each, Detection)]
    assert len(found) == 150
    assert all(east_north(d.lon, d.lat)[1] == pytest.approx(d.frame / 4, abs=0.01) for d in found)
    assert (found[-1].error_m > 10) == (len(stepping) == 1)
    assert any("slipped" in str(each) for each in out if isinstance(each, State)) == (
        len(stepping) == 1
    )


def test_a_detection_is_placed_by_the_frame_that_it_was_found_in():
    class Halving:
        def process(self, message):
            yield (
                replace(message, data=message.data[::2, ::2])
                if isinstance(message, Frame)
                else message
            )

    chain = Chain([Halving(), Georeference(fov_deg=90, ground_m=200).build()])
    (placed,) = through(chain, pose(0), pose(1), line(5, "image"), seen(75, 90, 5))
    assert east_north(placed.lon, placed.lat) == pytest.approx((50, 20), abs=0.005)
    assert (placed.x, placed.frame_px) == (75, (100, 200))


def areas(*scores, stored=None):
    files = {str(i): outline(GRID, s, stored or len(s), 0.5)[0] for i, s in enumerate(scores)}
    found = {}
    for patch in combine(files, 0.5, None):
        assert patch.shape.is_valid
        found[patch.kind] = found.get(patch.kind, 0) + patch.area_m2 * 4 * 0.9996**2
    return found


def test_coverage_accounts_for_every_pixel_once():
    score = np.zeros((100, 70))
    score[30:36, 10:20] = score[50, 50] = score[90:] = np.nan
    expected = {"examined": 90 * 70 - 61, "masked": 61, "missing": 700}
    assert areas(score, stored=90) == pytest.approx(expected, abs=0.3)
    assert areas(score, np.zeros_like(score)) == pytest.approx({"examined": 7000}, abs=0.3)


def test_coverage_across_the_date_line_does_not_go_round_the_world():
    grid = Grid("EPSG:32660", (1, 0, 833_950, 0, -1, 100))
    shapes, _ = outline(grid, np.zeros((60, 60)), 60, 1)
    assert sum(each.area_m2 for each in combine({"a": shapes}, 1, None)) == pytest.approx(
        3600, rel=0.01
    )


def test_speckled_ground_is_never_called_examined():
    score = np.where(np.random.default_rng(0).random((64, 320)) < 0.1, np.nan, 0)
    score[:, 160:] = 0
    examined = outline(GRID, score, 64, 0.5)[0]["examined"]
    y, x = np.nonzero(np.isnan(score))
    assert not shapely.contains_xy(examined, *GRID.lon_lat(x + 0.5, y + 0.5)).any()
    assert areas(score)["examined"] >= 64 * 160 - 1


@pytest.mark.parametrize("cell_m", [0.5, 0.2, 3])
def test_a_turned_cube_is_painted_without_holes_and_keeps_its_peak(cell_m):
    grid = Grid(GRID.crs, (0.4, 0.3, 500_000, 0.3, -0.4, 4_983_000))
    planes = np.zeros((40, 75, 1), "f4")
    planes[11, 66] = 9
    project = partial(reproject, WGS84, grid.crs)
    window = Window.around((500_000, 4_982_984, 500_042, 4_983_023), cell_m)
    painted = window.paint([(mesh(grid, project, range(40), 75), planes)], 1, highest=True)
    x, y = np.random.default_rng(0).uniform([3, 3], [72, 37], (2000, 2)).T
    east, north = project(*grid.lon_lat(np.r_[66.5, x], np.r_[11.5, y]))
    rows, columns = (np.array([window.north - north, east - window.west]) / cell_m).astype(int)
    values = painted[rows, columns, 0]
    assert values[0] == 9
    assert np.isfinite(values).all()
