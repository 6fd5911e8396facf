import numpy as np
import pytest
from msgspec.structs import replace

from prismd.errors import InputError
from prismd.messages import Frame, Gap, Optics, Sensor
from prismd.pipeline.dual_band.pairing import Pairing, Pairs
from prismd.sim.dual_band.block import AcquisitionBlock
from prismd.sim.dual_band.data_set import PAIRING, pair_of

STILL = Pairing(band_ratio=2, shift_px=(0, 0))


def trigger(*levels, bits=8, black=0):
    """One camera's frames at 808 nm, 905 nm and perhaps ambient, each of one value."""
    sensor = Sensor(layout="image", saturation=2**bits - 1, black_level=black)
    return [
        Frame(
            source="rig",
            time_ns=0,
            seq=step,
            data=np.full((20, 24), level, np.min_scalar_type(2**bits - 1)),
            sensor=sensor,
            optics=Optics(illuminator_nm=(808, 905, 0)[step], step=step, steps=len(levels)),
        )
        for step, level in enumerate(levels)
    ]


def made(frames, settings=STILL):
    pairs = Pairs(settings)
    return [each for frame in frames for each in pairs.add(frame)] + [*pairs.close()]


def returns(pair):
    """On the 8-bit scale."""
    return (pair.data[:, 5, 5] - pair.sensor.black_level) * 255 / np.iinfo(pair.data.dtype).max


@pytest.mark.parametrize("bits", [8, 12, 16])
def test_ambient_light_is_subtracted_and_the_band_ratio_divided_out(bits):
    levels = np.rint(np.array([90, 150, 30]) * (2**bits - 1) / 255)
    (pair,) = made(trigger(*levels, bits=bits, black=5))
    assert pair.sensor.planes == ("808nm", "905nm")
    assert returns(pair) == pytest.approx([60, 60], abs=0.1)


def test_without_an_ambient_frame_the_black_level_is_subtracted():
    assert returns(*made(trigger(70, 130, black=10))) == pytest.approx([60, 60])


def test_what_the_laser_saturates_stays_saturated():
    (pair,) = made(trigger(100, 250, 40))
    assert pair.data[0].max() < pair.sensor.saturation <= pair.data[1].min()


def test_what_ambient_light_saturates_is_reported_as_not_examined():
    pair, gap = made(trigger(255, 255, 255))
    assert returns(pair) == pytest.approx([0, 0])
    assert (gap.reason, gap.first, gap.pixels) == ("masked", pair.seq, 20 * 24)


def test_a_trigger_that_lacks_a_frame_is_a_gap():
    (gap,) = made(trigger(1, 2, 3)[:2])
    assert isinstance(gap, Gap)
    assert (gap.first, gap.count) == (0, 2)


@pytest.mark.parametrize(
    ("optics", "cause"), [(Optics(), "name the laser"), (Optics(illuminator_nm=532), "808 nm")]
)
def test_frames_of_another_rig_are_refused(optics, cause):
    with pytest.raises(InputError, match=cause):
        made([replace(trigger(1)[0], optics=optics)])


@pytest.mark.parametrize("range_m", [100, 600, 2_100])
def test_spots_lie_within_half_a_pixel_of_each_other_once_registered(range_m):
    block, pairs = AcquisitionBlock(1, range_m, 384, 12), Pairs(PAIRING)
    planes = pair_of(block, 0, pairs)
    shift = pairs.shift.dx, pairs.shift.dy
    assert np.hypot(*(shift - block.offset(0))) < 0.2 < np.hypot(*block.offset(0))
    x0, y0, x1, y1 = next(
        map(round, each.box) for each in block.truth(0) if each.label == "sign-60"
    )
    spots = (planes[:, y0:y1, x0:x1] - 40.0).clip(0)
    centres = [(np.indices(spot.shape) * spot).sum(axis=(1, 2)) / spot.sum() for spot in spots]
    assert np.hypot(*(centres[0] - centres[1])) < 0.5


def test_the_last_shift_serves_while_there_is_nothing_to_match():
    pairs = Pairs(PAIRING)
    pair_of(AcquisitionBlock(1, 300, 256), 0, pairs)
    measured = pairs.shift
    assert len([each for frame in trigger(9, 9) for each in pairs.add(frame)]) == 1
    assert pairs.shift == measured is not None
