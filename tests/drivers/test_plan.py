import re
from contextlib import closing
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prismd.cli.commands import calibrate_lc
from prismd.drivers.device import DeviceError
from prismd.drivers.lc_calibration import unwrap
from prismd.drivers.optics.retardance import Retardance
from prismd.errors import InputError
from prismd.messages import Frame, Gap
from prismd.sim.bench import bench, cell_waves
from tests.drivers.rigs import (
    CALIBRATION,
    CAMERA,
    FakeLink,
    assert_true_stamp,
    cell,
    driver,
    first,
    mutated,
    take,
    truthful,
)

pytestmark = pytest.mark.usefixtures("clock")
FILTER = {"kind": "varispec", "port": "sim://varispec"}
CELLS = {"kind": "meadowlark", "port": "sim://meadowlark", "model": "D3050", "settle_ms": 25}
OPTICS = [FILTER, CELLS | {"rotator": cell(1), "retarder": cell(2)}]


@pytest.mark.parametrize("early", [False, True])
def test_a_plan_is_every_combination_of_each_block(early):
    blocks = [
        {"wavelength_nm": [480, 620], "exposure_us": [500, 2_000]},
        {"wavelength_nm": 700, "analyser_deg": [0, 45, 90, 135]},
    ]
    camera = truthful(exposure_us=900, readout_ms=40)
    rig = driver(
        kind="plan", camera=camera, optics=OPTICS, plan=blocks, cycles=1, global_shutter=early
    )
    frames = take(99, rig.messages(FakeLink(first_seq=40)))
    stamps = [
        (f.optics.wavelength_nm, round(f.optics.analyser_deg), f.optics.exposure_us) for f in frames
    ]
    assert stamps == [
        *[(480, 0, 500), (480, 0, 2_000), (620, 0, 500), (620, 0, 2_000)],
        *[(700, angle, 900) for angle in (0, 45, 90, 135)],
    ]
    places = [(f.seq, f.optics.cycle, f.optics.step, f.optics.steps) for f in frames]
    assert places == [(40 + i, 40, i, 8) for i in range(8)]
    for frame in frames:
        assert_true_stamp(frame)


def test_pictures_follow_malus_and_the_retarder():
    blocks = [
        {"wavelength_nm": 575, "analyser_deg": [0, 30, 90]},
        {"wavelength_nm": 575, "retardance_waves": [0.25, 0.5]},
    ]
    frames = first(5, driver(kind="plan", camera=CAMERA, optics=OPTICS, plan=blocks))
    light = [frame.data.mean() / 4_095 / 0.8 for frame in frames]
    assert light == pytest.approx([0, 0.25, 1, 0.5, 1], abs=0.02)
    assert frames[3].optics.retardance_waves == pytest.approx(0.25, abs=1e-3)


@pytest.mark.usefixtures("real_time")
def test_devices_move_at_the_same_time(plug):
    devices, both = [plug("varispec"), plug("meadowlark")], Barrier(2, timeout=60)
    for device, order in zip(devices, (r"W \d", r"ld:1,\d"), strict=True):

        def answer(command, usual=device.answer, order=order):
            if re.match(order, command):
                both.wait()
            return usual(command)

        device.answer = answer
    optics = [
        each | {"port": d.path, "timeout_s": 30} for each, d in zip(OPTICS, devices, strict=True)
    ]
    first(1, driver(kind="plan", camera=CAMERA, optics=optics, plan=[{"wavelength_nm": 500}]))
    assert not both.broken


@pytest.mark.parametrize("fault", ["lost", "incomplete", "deaf", "late", "stray"])
def test_a_lost_frame_is_a_gap_and_shifts_no_other(fault):
    camera = truthful(faults={1: fault}, timeout_s=0.1)
    rig = driver(kind="plan", camera=camera, plan=[{"exposure_us": [100, 200, 300]}])
    messages = first(7, rig, kind=Frame | Gap)
    assert [getattr(m, "seq", None) or getattr(m, "first", 0) for m in messages] == [*range(7)]
    gaps = [m.first for m in messages if isinstance(m, Gap)]
    # After a missed trigger, the next frame can't be told from a late one.
    assert gaps == ([1, 2] if fault == "deaf" else [1])
    for frame in take(9, messages):
        assert_true_stamp(frame)


def test_a_frame_that_nothing_asked_for_is_a_fault(clock):
    rig = driver(kind="plan", camera=truthful(), plan=[{"exposure_us": 100}])
    with closing(rig.messages(FakeLink())) as messages:
        take(1, messages)
        bench().cameras[0].trigger()
        clock.sleep(0.01)
        with pytest.raises(DeviceError, match="nothing asked for"):
            take(2, messages)


def test_a_stray_frame_that_is_still_on_its_way_is_not_taken_for_the_next():
    camera = truthful(readout_ms=300)
    rig = driver(kind="plan", camera=camera, optics=[FILTER], plan=[{"wavelength_nm": [480, 620]}])
    with closing(rig.messages(FakeLink())) as messages:
        take(1, messages)
        bench().cameras[0].trigger()  # while the filter is between its two wavelengths
        assert isinstance(take(1, messages, Frame | Gap)[0], Gap)
        with pytest.raises(DeviceError, match=r"nothing asked for|in a row"):
            take(1, messages)


@pytest.mark.parametrize(
    ("optics", "plan", "problem"),
    [
        ([], {"analyser_deg": 45}, "analyser_deg, which none of the optics sets"),
        ([FILTER], {"exposure_us": 5}, "needs a wavelength_nm"),
        ([FILTER, FILTER], {"wavelength_nm": 500}, "two of the optics set wavelength_nm"),
        ([FILTER], {"wavelength_nm": 0.55}, "greater than or equal to 200"),
        ([FILTER], {"wavelength_nm": [500] * 99, "exposure_us": [9] * 99}, "at most 4,096 steps"),
        ([CELLS], {}, "give a rotator, a retarder or both"),
        ([CELLS | {"rotator": {"channel": 1}}], {}, "calibrate-lc"),
        ([CELLS | {"rotator": cell(1)}], {}, "need a wavelength_nm"),
    ],
)
def test_an_impossible_plan_is_refused(optics, plan, problem):
    with pytest.raises(InputError, match=problem):
        driver(kind="plan", camera=CAMERA, optics=optics, plan=[plan]).check()


def test_the_shipped_calibration_turns_the_rotator_to_within_a_degree():
    calibration = Retardance.read(Path(CALIBRATION))
    for nm, waves in np.random.default_rng(0).uniform((400, 0), (720, 1), (500, 2)):
        volts = calibration.volts(nm, waves)
        assert abs((cell_waves(volts, nm) - waves + 0.5) % 1 - 0.5) * 180 < 1


@settings(max_examples=25)
@given(st.floats(400, 1_500), st.floats(-0.3, 0), st.floats(0, 0.05), st.integers(0, 99))
def test_a_sweep_is_unwrapped_whatever_the_cell_and_the_leak(nm, compensator, leak, seed):
    volts = np.geomspace(10, 0.8, 100)
    truth = np.array([cell_waves(each, nm) for each in volts])
    truth += compensator * (nm < 700)
    noise = np.random.default_rng(seed).normal(0, 0.5, 100)
    light = 3_000 * (np.sin(np.pi * truth) ** 2 + leak * (nm < 700)) + noise
    if truth[0] < 0 < truth[0] + 0.08 or truth[-1] < 0.6:
        return  # the light turns too near an end of the sweep to show it
    kept, waves = unwrap(volts, light)
    assert waves == pytest.approx(np.interp(kept, volts[::-1], truth[::-1]), abs=0.004)


@pytest.mark.parametrize(("nm", "compensator"), [(420, 0), (550, 0), (550, -0.19), (720, 0)])
def test_a_sweep_between_parallel_polarisers_is_refused(nm, compensator):
    volts = np.geomspace(10, 0.8, 100)
    truth = np.array([cell_waves(each, nm) for each in volts]) + compensator
    with pytest.raises(InputError, match="seem parallel"):
        unwrap(volts, 3_000 * np.cos(np.pi * truth) ** 2)


def test_light_that_does_not_swing_is_no_calibration():
    light = np.random.default_rng(0).normal(1_000, 2, 100)
    with pytest.raises(InputError, match="does not swing"):
        unwrap(np.geomspace(10, 0.8, 100), light)


def test_the_command_measures_the_retarder(tmp_path):
    config, out = tmp_path / "rig.toml", tmp_path / "lcvr.csv"
    config.write_text(f"""
        [sources.lab.driver]
        kind = "plan"
        plan = [{{}}]
        camera = {{ kind = "sim", bits = 12, scene = {{ kind = "sim-polariser" }} }}
        [[sources.lab.driver.optics]]
        kind = "meadowlark"
        port = "sim://meadowlark"
        model = "D3050"
        settle_ms = 25
        wavelength_nm = 550
        rotator = {{ channel = 1, calibration = "{CALIBRATION}" }}
        retarder = {{ channel = 2 }}
    """)
    calibrate_lc.command(config, "retarder", out, points=50)
    for volts in 1.5, 2.5, 4, 9:
        measured = Retardance.read(out).waves(550, volts)
        assert measured == pytest.approx(cell_waves(volts, 550), abs=0.005)
    with pytest.raises(InputError, match="a new file"):
        calibrate_lc.command(config, "retarder", out)


CELL = b"wavelength_nm,volts,retardance_nm\n500,1,900\n500,9,100\n600,1,880\n600,9,90\n"


@given(st.binary(max_size=80) | mutated(CELL) | mutated(CELL).flatmap(mutated))
def test_any_calibration_file_is_read_or_refused(tmp_path, data):
    (path := tmp_path / "cell.csv").write_bytes(data)
    try:
        calibration = Retardance.read(path)
        volts = calibration.volts(550, 0.5)
    except InputError as error:
        assert str(path) in str(error)
    else:
        assert 0 <= volts <= 20
        assert calibration.waves(550, volts) % 1 == pytest.approx(0.5)
