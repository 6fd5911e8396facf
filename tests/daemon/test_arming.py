import pytest

from prismd.daemon.arming import Arming
from prismd.errors import InputError


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def test_leases_are_short_and_end_with_the_armed_time(caplog):
    arming = Arming(clock := Clock())
    assert arming.lease() == 0
    arming.arm(2)
    assert arming.lease() == 0.5
    clock.now = 1.75
    assert arming.lease() == 0.25
    clock.now = 2
    assert arming.lease() == 0
    assert caplog.messages == ["lasers ARMED for 2 s", "lasers disarmed: the armed time ran out"]


def test_firing_does_not_resume_after_a_process_stood_still():
    arming = Arming(clock := Clock())
    arming.arm(600)
    arming.lease()
    clock.now = 4
    assert arming.lease() == 0
    arming.disarm("a later reason")
    assert "stood still" in arming.status()["reason"]


@pytest.mark.parametrize("seconds", [0, -1, 3_601, float("inf"), float("nan")])
def test_arming_is_for_a_limited_time(seconds):
    arming = Arming()
    with pytest.raises(InputError, match="at most 3600 s"):
        arming.arm(seconds)
    assert not arming.status()["armed"]


def test_a_driver_that_stood_still_since_the_arming_gets_no_lease():
    arming = Arming(clock := Clock())
    arming.arm(600)
    clock.now = 3.3
    assert arming.lease() == 0
    assert "stood still" in arming.status()["reason"]
