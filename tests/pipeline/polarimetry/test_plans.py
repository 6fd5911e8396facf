"""Plans with a retarder or several exposures, from the driver to the planes."""

import numpy as np
import pytest
from msgspec.structs import replace
from numpy.testing import assert_allclose

from prismd.errors import InputError
from prismd.messages import Frame, Gap, Optics, Sensor
from prismd.pipeline.polarimetry.stage import StokesSettings
from tests.drivers.rigs import cell, driver, first

ANGLES = [0, 45, 90, 135]
SONY = np.tile([[90, 45], [135, 0]], (4, 4))


def rig(**block):
    """Light polarised at 30°, of which a parallel analyser passes 80% of full scale in 10 ms."""
    scene = {"kind": "sim-polariser", "angle_deg": 30, "size": (8, 8), "noise": 0}
    cells = {"kind": "meadowlark", "port": "sim://meadowlark", "model": "D3050", "settle_ms": 30}
    return driver(
        kind="plan",
        camera={"kind": "sim", "bits": 12, "scene": scene},
        optics=[cells | {"wavelength_nm": 550, "rotator": cell(1), "retarder": cell(2)}],
        plan=[{"analyser_deg": ANGLES} | block],
    )


def results(frames, **options):
    stage = StokesSettings(**options).build()
    planes, *gaps = (each for frame in frames for each in stage.process(frame))
    return dict(zip(planes.sensor.planes, planes.data, strict=True)), planes, gaps


def measured(plan):
    values, planes, gaps = results(first(len(plan.steps()), plan))
    assert planes.sensor.planes == StokesSettings().build().expect(plan.sensor()).planes
    assert not gaps
    return {name: plane.mean() for name, plane in values.items()}


def cycle(states, light, layout="image"):
    """12-bit frames of `light(optics)`, in counts a millisecond."""
    sensor = Sensor(layout=layout, units="counts", saturation=4095, black_level=64)
    for step, state in enumerate(states):
        optics = Optics(**{"exposure_us": 1e3} | state, step=step, steps=len(states))
        counts = np.broadcast_to(64 + light(optics) * optics.exposure_us / 1e3, (8, 8))
        data = counts.round().clip(0, 4095).astype("u2")
        yield Frame(source="rig", time_ns=0, seq=step, data=data, sensor=sensor, optics=optics)


def test_a_quarter_wave_alone_gives_what_it_determines_and_no_dolp():
    plan = rig(retardance_waves=0.25)
    found = measured(plan)
    assert [*found] == ["s0", "s2", "s3"]
    assert_allclose([found["s2"], found["s3"]] / found["s0"], [3**0.5 / 2, 0], atol=0.01)
    with pytest.raises(InputError, match="not dolp; take the angles at both 0 and"):
        StokesSettings(planes=("dolp",)).build().expect(plan.sensor())


@pytest.mark.parametrize("waves", [[0, 0.25], 0.5])
def test_light_at_30_degrees_reads_so_through_a_retarder(waves):
    found = measured(rig(retardance_waves=waves))
    assert found["dolp"] == pytest.approx(1, abs=0.01)
    assert np.rad2deg(found["aolp"]) == pytest.approx(30, abs=0.3)
    assert ("s3" in found) == (waves != 0.5)
    assert abs(found.get("s3", 0)) < 0.01 * found["s0"]


@pytest.mark.parametrize("layout", ["image", "mosaic"])
def test_elliptical_light_gives_all_four_parameters(layout):
    peer, light = pytest.importorskip("polanalyser"), np.array([3_000, 900, -1_200, 1_500])

    def passed(optics):
        twice = np.deg2rad(2 * (SONY if layout == "mosaic" else optics.analyser_deg))
        s0, s1, s2, _ = peer.retarder(2 * np.pi * optics.retardance_waves, np.pi / 4) @ light
        return (s0 + s1 * np.cos(twice) + s2 * np.sin(twice)) / 2

    states = [
        {"retardance_waves": waves, "analyser_deg": angle, "exposure_us": us}
        for waves in (0.0003, 0.2498)
        for angle in (ANGLES if layout == "image" else [None])
        for us in (1e3, 2e3)
    ]
    found, _, gaps = results(cycle(states, passed, layout), planes=("s0", "s1", "s2", "s3"))
    assert_allclose(np.moveaxis([*found.values()], 0, 2) - light, 0, atol=1)
    assert not gaps


def test_the_manuals_two_exposures_are_merged_where_the_long_ones_clip():
    found = measured(rig(exposure_us=[2_000, 20_000]))
    assert found["s0"] == pytest.approx(0.8 * 4095 / 5, rel=0.01)
    assert found["dolp"] == pytest.approx(1, abs=0.01)
    assert np.rad2deg(found["aolp"]) == pytest.approx(30, abs=0.3)


@pytest.mark.parametrize("layout", ["image", "mosaic"])
@pytest.mark.parametrize("exposures", [(2e3, 2e4), (2e4, 2e3)])
@pytest.mark.parametrize("s0", [3, 350, 2_000])
def test_merging_serves_the_faint_the_partly_clipped_and_the_bright(layout, exposures, s0):
    def passed(optics):
        angles = SONY if layout == "mosaic" else optics.analyser_deg
        return s0 / 2 * (1 + 0.6 * np.cos(np.deg2rad(2 * (angles - 30))))

    angles = ANGLES if layout == "image" else [0]
    states = [{"analyser_deg": a + us / 1e5, "exposure_us": us} for us in exposures for a in angles]
    found, planes, gaps = results(cycle(states, passed, layout))
    assert (planes.optics.exposure_us, planes.sensor.saturation, gaps) == (2e3, 4095, [])
    assert_allclose(found["s0"], 2 * s0, rtol=0.02)
    assert_allclose(found["dolp"], 0.6, atol=0.03 if s0 < 10 else 0.002)  # whole counts


def test_bands_and_reflectances_are_merged_too():
    steps = [(500, 0), *((700, angle) for angle in ANGLES)]
    states = [
        {"wavelength_nm": nm, "analyser_deg": angle, "exposure_us": us}
        for nm, angle in steps
        for us in (2e3, 2e4)
    ]
    frames = list(cycle(states, lambda optics: optics.wavelength_nm))
    assert_allclose(results(frames)[0]["500nm"], 1_000)
    sensor = Sensor(layout="image", units="reflectance")
    data = np.full((8, 8), 0.3, "f4"), np.full((8, 8), np.nan, "f4")
    found = results([replace(each, sensor=sensor, data=data[each.seq % 2]) for each in frames])[0]
    assert_allclose([found["500nm"], found["s0"] / 2], 0.3, rtol=1e-5)


def test_what_is_clipped_in_every_exposure_or_too_dark_is_a_gap():
    light = np.full((8, 8), 100.0)
    light[1:3, 2:5], light[6, 3] = 3_000, 0
    states = [{"analyser_deg": a, "exposure_us": us} for a in ANGLES for us in (2e3, 2e4)]
    found, planes, (gap,) = results(cycle(states, lambda _: light))
    assert (gap.reason, gap.first, gap.pixels, gap.box) == ("masked", planes.seq, 7, (2, 1, 5, 7))
    assert np.isnan(found["dolp"]).sum() == 7
    assert results(cycle([{}], lambda _: 5_000, "mosaic"))[2][0].pixels == 64


def test_mosaics_under_different_lasers_stay_apart():
    states = [
        {"illuminator_nm": 808, "exposure_us": 1e3},
        {"illuminator_nm": 0, "exposure_us": 2e3},
    ]
    _, lit, (ambient,) = results(cycle(states, lambda _: 100, "mosaic"))
    assert [each.optics.step for each in (lit, ambient)] == [0, 1]


def test_the_masked_pixels_of_a_fast_camera_are_summed_once_a_second():
    stage, sensor = StokesSettings().build(), Sensor(layout="mosaic", saturation=4095)
    data = np.full((16, 16), 1000, np.uint16)
    data[8, 8] = 4095
    frames = [
        Frame(source="a", time_ns=n * 10**7, seq=n, data=data, sensor=sensor) for n in range(250)
    ]
    out = [*(each for frame in frames for each in stage.process(frame)), *stage.finish()]
    gaps = [each for each in out if isinstance(each, Gap)]
    assert [(gap.first, gap.count) for gap in gaps] == [(0, 1), (1, 100), (101, 100), (201, 49)]
    assert sum(gap.pixels for gap in gaps) == 250 * gaps[0].pixels
