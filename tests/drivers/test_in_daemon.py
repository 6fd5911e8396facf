"""The drivers in the real daemon, as its users run it."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest

from prismd.daemon import instance
from prismd.daemon.arming import STALL_S
from prismd.daemon.config import load_rig
from prismd.daemon.control import requests
from prismd.daemon.control.client import Client
from prismd.errors import InputError
from prismd.formats.recording import read_messages
from prismd.messages import Frame, Gap
from prismd.sim.bench import bench
from tests.drivers.rigs import CALIBRATION, CONFIGS, plugins, until
from tests.support import PRISMD, prismd

pytestmark = pytest.mark.usefixtures("real_time", "clock")
QUIET = """
    [publish]
    endpoint = "ipc://{folder}/detections"
    [metrics]
    enabled = false
    [view]
    enabled = false
"""


def config(folder, text):
    path = folder / "rig.toml"
    path.write_text(QUIET.format(folder=folder) + text)
    return path


def ask(request):
    """Only ever of the test's own daemon, since another might have real lasers."""
    for socket in Path(os.environ["XDG_RUNTIME_DIR"]).rglob(instance.CONTROL):
        return Client(socket.parent).ask(request)
    raise InputError("the daemon has not started yet")


def status():
    return ask(requests.Status())


def keep_armed():
    """Arm again if need be, since a stall may disarm. Returns the status from before."""
    if not (now := status())["laser"]["armed"]:
        bench().pulses.clear()
        ask(requests.Arm(600, now["uptime_s"]))
    return now


def start_firing():
    """Returns the driver's pid."""

    def firing():
        pid = keep_armed()["sources"]["rig"]["pid"]
        return len(bench().pulses) > 8 and pid

    bench().pulses.clear()
    return until(firing)


def later_shots(name, device, folder):
    """For each way of stopping, the seconds from it to each shot that still came."""
    rig = config(
        folder,
        f"""
        [sources.rig.driver]
        kind = "dual-band"
        generator = {{ kind = "{name}", port = "{device.path}", baud = {device.baud} }}
        interlock = {{ port = "sim://interlock" }}
        cameras = [{{ kind = "obliging" }}, {{ kind = "obliging" }}]
        """,
    )
    after, command = {}, [*PRISMD, "run", rig]

    def is_restarted(pid):
        """A restart disarms, and the new driver's first message shows that it is waiting."""
        source = status()["sources"]["rig"]
        return source["pid"] not in (pid, None) and source["state"] == "running"

    def is_disarmed(_):
        return not status()["laser"]["armed"]

    def pull_cable(_):
        device.cable = False

    def mend_cable(pid):
        device.cable = device.cable or status()["sources"]["rig"]["pid"] != pid
        return is_restarted(pid)

    def resume(pid):
        time.sleep(STALL_S + 0.2)
        daemon.send_signal(signal.SIGCONT)
        return is_disarmed(pid)

    def freeze(_):
        daemon.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, daemon.pid, os.WSTOPPED)

    events = {
        "disarm": (lambda _: ask(requests.Disarm()), is_disarmed),
        "pulled cable": (pull_cable, mend_cable),
        "SIGKILL of the driver": (partial(send, signal.SIGKILL), is_restarted),
        "SIGSTOP of the driver": (partial(send, signal.SIGSTOP), is_restarted),
        "SIGSTOP of the daemon": (freeze, resume),
        "SIGKILL of the daemon": (lambda _: (daemon.kill(), daemon.wait()), lambda _: True),
    }
    with subprocess.Popen(command, env=plugins(folder)) as daemon:
        try:
            until(partial(is_restarted, None))
            time.sleep(0.5)
            assert not bench().pulses
            for event, (begin, is_over) in events.items():
                begin(pid := start_firing())
                happened = time.monotonic()
                until(partial(is_over, pid))
                time.sleep(0.5)
                later = (each for each in list(bench().pulses) if each.at > happened)
                after[event] = [each.at - happened for each in later if each.output == 1]
                assert daemon.poll() or is_disarmed(pid)
        finally:
            daemon.kill()
    return after


def send(number, pid):
    with suppress(ProcessLookupError):  # after a stall, it may have been replaced already
        os.kill(pid, number)


def test_no_pulse_comes_before_arming_and_only_the_one_under_way_after_a_stop(plug, tmp_path):
    after = later_shots("quantum-composers", plug("quantum-composers"), tmp_path)
    assert len(after) == 6
    assert all(len(shots) <= 1 for shots in after.values()), after


def test_an_unplugged_camera_is_found_again_and_gets_its_settings_back(tmp_path):
    cable, recording = tmp_path / "cable", tmp_path / "rig.mcap"
    camera = f"""
        [sources.rig.driver]
        kind = "camera"
        [sources.rig.driver.camera]
        kind = "stand-in"
        cable = "{cable}"
        region = [0, 0, 4, 2]
        rate_hz = 20
        exposure_us = 900
    """
    cable.touch()
    command = [*PRISMD, "run", config(tmp_path, camera), "--record", recording]
    with subprocess.Popen(command, env=plugins(tmp_path)) as daemon:
        try:
            until(lambda: status()["sources"]["rig"]["frames_in"])
            with suppress(InputError):  # its answer may come later on a busy machine
                assert not ask(requests.Set({"exposure_us": 40_000}))["applied"]
            cable.unlink()
            until(lambda: "no camera" in status()["sources"]["rig"]["last_error"])
            before = status()["sources"]["rig"]["frames_in"]
            cable.touch()
            until(lambda: status()["sources"]["rig"]["frames_in"] > before)
        finally:
            daemon.terminate()
    messages = [each for each in read_messages(recording) if isinstance(each, Frame | Gap)]
    assert isinstance(messages[-1], Frame)
    assert any("no whole frame" in each.detail for each in messages if isinstance(each, Gap))
    assert {each.optics.exposure_us for each in messages if isinstance(each, Frame)} == {900}


def test_an_exposure_changes_without_a_restart_and_outlasts_one(tmp_path):
    recording = tmp_path / "rig.mcap"
    camera = """
        [sources.rig.driver]
        kind = "camera"
        camera = { kind = "sim", bits = 12, rate_hz = 50, scene = { kind = "sim-polariser" } }
    """

    def source():
        return status()["sources"]["rig"]

    def runs_at(exposure_us):
        until(lambda: source()["states"].get("camera", {}).get("exposure_us") == exposure_us)
        before = source()["frames_in"]
        until(lambda: source()["frames_in"] > before)

    with subprocess.Popen(
        [*PRISMD, "run", config(tmp_path, camera), "--record", recording]
    ) as daemon:
        try:
            runs_at(10_000)
            assert "exposure_us = 2000" in prismd("ctl", "set", "exposure_us=2000").stdout
            runs_at(2_000)
            for values, cause in (
                ({"exposure_us": -1}, "than 0"),
                ({"band_exposure_us.5": 1}, "unknown"),
            ):
                with pytest.raises(InputError, match=cause):
                    ask(requests.Set(values))
            assert not source()["restarts"]
            os.kill(source()["pid"], signal.SIGKILL)
            until(lambda: source()["restarts"] and source()["state"] == "running")
            runs_at(2_000)
        finally:
            daemon.terminate()
    frames = [each for each in read_messages(recording) if isinstance(each, Frame)]
    assert [us for us, _ in groupby(each.optics.exposure_us for each in frames)] == [10_000, 2_000]
    for frame in frames:
        assert frame.data.mean() / frame.optics.exposure_us == pytest.approx(0.1638, rel=0.01)


PLAN = f"""
    [sources.lab.driver]
    kind = "plan"
    cycles = 1
    plan = [{{ wavelength_nm = [500, 700], analyser_deg = [0, 45, 90, 135] }}]
    camera = {{ kind = "sim", bits = 12, scene = {{ kind = "sim-polariser", angle_deg = 30 }} }}
    [[sources.lab.driver.optics]]
    kind = "varispec"
    port = "sim://varispec?fault=garbage&every=5"
    timeout_s = 20
    [[sources.lab.driver.optics]]
    kind = "meadowlark"
    port = "sim://meadowlark"
    model = "D3050"
    timeout_s = 20
    settle_ms = 30
    rotator = {{ channel = 1, calibration = "{CALIBRATION}" }}
"""


def test_a_plans_recording_replays_with_every_stamp(tmp_path):
    live, again = tmp_path / "live.mcap", tmp_path / "again.mcap"
    prismd("run", config(tmp_path, PLAN), "--record", live)
    prismd("replay", live, "--speed", "max", "--record", again)
    ran, replayed = ([m for m in read_messages(f) if isinstance(m, Frame)] for f in (live, again))
    assert len(ran) == 8
    for one, other in zip(ran, replayed, strict=True):
        assert one.optics == other.optics
        assert np.array_equal(one.data, other.data)
        malus = np.cos(np.radians(one.optics.analyser_deg - 30)) ** 2
        assert one.data.mean() / 4_095 / 0.8 == pytest.approx(malus, abs=0.02)


def test_check_reports_every_failure_together_and_fires_nothing(plug, tmp_path):
    generator, loop = plug("quantum-composers"), plug("interlock")
    bench().interlock_closed = False
    lasers = f"""
        [sources.rig.driver]
        kind = "dual-band"
        generator = {{ kind = "quantum-composers", port = "{generator.path}" }}
        interlock = {{ port = "{loop.path}" }}
        rangefinder = {{ port = "{tmp_path}/absent" }}
        cameras = [{{ kind = "sim", scene = {{ kind = "sim-polariser" }} }}]
    """
    rig = config(tmp_path, PLAN.replace("sim://meadowlark", "sim://medowlark") + lasers)
    done = prismd("check", rig, "--report", tmp_path / "report.txt", status=2)
    assert "generator: QC,9524" in done.stdout
    assert "optics.0: VariSpec" in done.stdout
    assert "lab.driver.optics.1: sim://medowlark: there is no such emulator; did you" in done.stderr
    assert f"the interlock on {loop.path} is open" in done.stderr
    assert "absent: there is no such port" in done.stderr
    assert all(command.endswith("?\r\n") for command in generator.heard)
    assert done.stdout.count("took a frame") == 1  # the plan's camera, and not the lasers'
    report = (tmp_path / "report.txt").read_text()
    assert all(f"sent {command.encode()}" in report for command in generator.heard)
    for line in "got b'QC,9524", "generator: QC,9524", "no such emulator", '"rate_hz": 10':
        assert line in report
    assert "sent b" not in done.stdout + done.stderr
    assert "overwrite" in prismd("check", rig, "--report", rig, status=2).stderr


@pytest.mark.parametrize(
    "name", ["line-scan", "spectropolarimetric", "polarisation-camera", "dual-band"]
)
def test_each_real_rigs_config_is_valid_and_has_no_simulated_part(name):
    for source in load_rig(CONFIGS / f"{name}.toml").sources.values():
        assert source.driver.probes()
        assert "sim" not in source.driver.model_dump_json().replace(str(CONFIGS), "")
