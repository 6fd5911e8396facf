"""A frame from a false trigger is a gap, or says that it is doubtful."""

import pytest

from prismd.messages import Frame, Gap, State
from tests.drivers.rigs import assert_true_stamp, driver, first, take, truthful
from tests.drivers.test_lasers import armed

pytestmark = pytest.mark.usefixtures("clock")
STRAYS = "stray", "stray-close", "stray-after"


def dual_band(**camera):
    return driver(
        kind="dual-band",
        generator={"kind": "quantum-composers", "port": "sim://quantum-composers"},
        interlock="unmonitored",
        cameras=[truthful(readout_ms=40, **camera)],
        ambient=False,  # so that the stray falls on a lit frame
    )


def plan(**camera):
    return driver(kind="plan", camera=truthful(readout_ms=40, **camera), plan=[{}])


@pytest.mark.parametrize("rig", [dual_band, plan])
@pytest.mark.parametrize("stray", STRAYS)
def test_with_a_clock_and_a_counter_a_stray_frame_is_a_gap_and_no_other_is_in_doubt(rig, stray):
    messages = first(7, rig(faults={2: stray}), armed(), Frame | Gap)
    assert [each.first for each in take(9, messages, Gap) if each.count] == [2]
    for frame in take(9, messages):
        assert_true_stamp(frame)
        assert not frame.optics.doubt


@pytest.mark.parametrize("lacks", [["clock"], ["counter"], ["clock", "counter"]])
@pytest.mark.parametrize("stray", STRAYS)
def test_without_them_no_frame_that_missed_its_laser_passes_undoubted(stray, lacks):
    messages = first(12, dual_band(faults={2: stray}, lacks=lacks), armed(), Frame | State)
    for frame in take(99, messages):
        if frame.data[0, 3] != frame.optics.illuminator_nm:
            assert frame.optics.doubt
    assert take(99, messages, State)[-1].values["doubtful"]


def test_a_camera_that_always_stamps_late_gives_doubtful_frames_and_no_fault():
    frames = first(5, plan(faults=dict.fromkeys(range(9), "stray-after")))
    assert all("after its trigger" in frame.optics.doubt for frame in frames)


def test_a_camera_that_often_stamps_late_loses_one_frame():
    messages = first(
        30, plan(faults=dict.fromkeys(range(2, 30, 3), "stray-after")), kind=Frame | Gap
    )
    assert [each.first for each in take(30, messages, Gap)] == [2]
