import pytest
from pyproj import Geod

from prismd.cli.shipped import FOLDER
from prismd.daemon.config import load_rig
from tests.drivers.rigs import FakeLink, first


def test_the_shipped_flight_goes_east_over_the_ground_that_its_config_states():
    source = load_rig(FOLDER / "sim-pushbroom.toml").sources["vnir"]
    start, later = (first(1, source.driver, FakeLink(first_seq=y))[0].pose for y in (0, 10_000))
    assert (start.lon, start.lat) == pytest.approx((5.62, 52.55))
    course_deg, _, metres = Geod(ellps="WGS84").inv(start.lon, start.lat, later.lon, later.lat)
    assert (course_deg, metres) == pytest.approx((start.heading_deg, 150), abs=0.01)
    assert start.altitude_m - source.stages[-1].ground_m == 25
