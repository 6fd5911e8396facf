"""One contract for both pulse generators, judged by the pulses at the emulator's outputs."""

import random
import signal
import subprocess
import sys
from contextlib import closing
from math import inf
from socketserver import StreamRequestHandler, TCPServer
from threading import Thread
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prismd.daemon.arming import Arming
from prismd.daemon.config import load_rig
from prismd.drivers.device import DeviceError
from prismd.errors import InputError
from prismd.messages import Frame, Gap, Idle, State
from prismd.sim.bench import LASERS_NM, bench
from prismd.sim.emulators.emulator import Fault
from prismd.sim.emulators.ports import emulator
from tests.drivers.rigs import (
    CONFIGS,
    FakeLink,
    assert_true_stamp,
    driver,
    first,
    mutated,
    take,
    truthful,
)
from tests.drivers.wires import simulated

pytestmark = pytest.mark.usefixtures("clock")
GENERATORS = "quantum-composers", "dg645"
KNOBS = {
    "quantum-composers": {"0:MOD": "NORM", "0:TRIG:MOD": "TRIG", "1:WIDT": "0.02", "2:POL": "INV"},
    "dg645": {"BURM": "1", "TSRC": "1", "LOFF1": "2", "LPOL2": "0"},
}
HELD_HIGH = {
    "quantum-composers": [{"1:POL": "INV"}, {"2:POL": "COMP"}],
    "dg645": [{"LPOL1": "0", "LOFF1": "2"}, {"LOFF2": "2"}],
}
LINE_FAULTS = [fault for fault in get_args(Fault) if fault != "split"]
each_generator = pytest.mark.parametrize("name", GENERATORS)
with_and_without_ambient = pytest.mark.parametrize("ambient", [True, False])


def rig(name, port, cameras=1, faults=(), timeout_s=0.5, **settings):
    table = {
        "kind": "dual-band",
        "generator": {"kind": name, "port": port, "baud": 115_200, "timeout_s": timeout_s},
        "interlock": {"port": "sim://interlock"},
        "cameras": [truthful(faults=dict(faults), timeout_s=0.1), truthful()][:cameras],
        "rate_hz": 30,
    }
    return driver(**table | settings)


def armed():
    link = FakeLink(arming=Arming(lambda: 0.0))  # for which no time passes
    link.arming.arm(60)
    return link


def pulses(*outputs):
    return [each for each in list(bench().pulses) if each.output in (outputs or LASERS_NM)]


@pytest.fixture
def device(name, plug):
    return plug(f"{name}?baud=115200")


@each_generator
@pytest.mark.parametrize("cameras", [1, 2])
def test_each_frame_is_lit_by_its_own_laser_alone(name, device, cameras):
    extras = {"ambient": True, "rangefinder": {"port": "sim://benewake"}, "rate_hz": 10}
    steps = 2 + cameras
    frames = first(3 * steps, rig(name, device.path, cameras, **extras), armed())
    assert [f.optics.illuminator_nm for f in frames] == 3 * [808, 905, *[0] * cameras]
    assert [(f.optics.cycle, f.optics.step) for f in frames] == [
        (seq - seq % steps, seq % steps) for seq in range(3 * steps)
    ]
    assert frames[-1].optics.range_m == 123.45
    for frame in frames:
        assert_true_stamp(frame)
    for output, width_s in (1, 200e-6), (2, 100e-6):
        assert [each.width_s for each in pulses(output)] == pytest.approx([width_s] * 3)
        assert np.diff([each.at for each in pulses(output)]).min() >= 0.09


@each_generator
def test_nothing_fires_unarmed_and_the_gap_says_why(name, device):
    disarmed = rig(name, device.path)
    assert all(probe() for probe in disarmed.probes().values())
    state, gap, _ = first(3, disarmed, kind=State | Gap | Idle)
    assert not state.values["firing"]
    assert "not armed" in gap.detail
    assert not bench().pulses


@each_generator
def test_a_generator_that_was_left_running_is_stopped(name, device):
    device.answer(":PULSE0:STAT 1\r\n" if name != "dg645" else "TSRC 0\n")
    assert device.left == inf
    first(1, rig(name, device.path), kind=State)
    assert not device.left
    assert not {1, 2} & device.pulses().keys()


@pytest.mark.parametrize("fault", ["lost", "incomplete", "deaf", "late", "stray"])
@pytest.mark.parametrize("cameras", [1, 2])
def test_one_lost_frame_never_mispairs_the_rest(fault, cameras):
    dual = rig(GENERATORS[0], "sim://quantum-composers", cameras, {1: fault}, ambient=True)
    messages = first(12, dual, armed(), Frame | Gap)[1:]
    assert 1 <= len(take(9, messages, Gap)) <= 2
    for frame in take(99, messages):
        assert_true_stamp(frame)
        assert frame.seq == frame.optics.cycle + frame.optics.step


@each_generator
@pytest.mark.parametrize(
    "trouble", [*LINE_FAULTS, "cable", "unplug", "interlock", "camera", "blind"]
)
@with_and_without_ambient
def test_any_trouble_disarms(name, device, trouble, ambient):
    link = armed()
    with closing(
        rig(name, device.path, timeout_s=0.25, ambient=ambient).messages(link)
    ) as messages:
        take(2 + ambient, messages)
        match trouble:
            case "cable":
                device.cable = False
            case "unplug":
                device.unplug()
            case "interlock":
                bench().interlock_closed = False
            case "camera":
                bench().cameras[0].plugged_in = False
            case "blind":
                bench().cameras[0].faults = dict.fromkeys(range(99), "deaf")
            case _:
                device.faults = iter([trouble] * 9)
        with pytest.raises(DeviceError) as fault:
            take(1, messages)
    assert link.arming.status() == {"armed": False, "remaining_s": 0, "reason": str(fault.value)}
    assert len(pulses()) <= 2 + {"camera": 1, "blind": 3}.get(trouble, 0)


@pytest.mark.parametrize("cameras", [1, 2])
@with_and_without_ambient
def test_a_cut_trigger_wire_disarms_within_three_shots(cameras, ambient):
    """Though ambient frames, which software triggers, still come."""
    link = armed()
    dual = rig(GENERATORS[0], "sim://quantum-composers", cameras, ambient=ambient)
    with closing(dual.messages(link)) as messages:
        take(2 + cameras * ambient, messages)
        bench().pulses.clear()
        bench().cameras[0].expose_at = lambda moment: None
        with pytest.raises(DeviceError, match="check its wires"):
            take(40, messages)
    assert not link.arming.status()["armed"]
    assert len(pulses(3)) <= 3


@each_generator
def test_split_replies_and_an_echo_are_no_trouble(name, device):
    device.faults, device.echo = iter(["split"] * 30), True
    assert_true_stamp(first(1, rig(name, device.path), armed())[0])


@each_generator
@pytest.mark.parametrize("knob", range(4))
@with_and_without_ambient
def test_a_change_at_the_front_panel_is_found_and_disarms(name, device, knob, ambient):
    link, steps = armed(), 4 if ambient else 2
    with closing(rig(name, device.path, cameras=2, ambient=ambient).messages(link)) as messages:
        take(steps, messages)
        device.values.update([list(KNOBS[name].items())[knob]])
        # The modes that bound emission are read before each cycle, and the others in turn.
        with pytest.raises(DeviceError, match="reads"):
            take(1 if knob < 2 else steps * 32, messages)
    assert not link.arming.status()["armed"]


@each_generator
def test_a_setting_that_does_not_hold_stops_the_arming(name, device):
    answer = device.answer
    device.answer = lambda command: answer(
        command.replace("0.0002", "0.002").replace("200.", "900.")
    )
    with pytest.raises(DeviceError, match="reads"):
        first(1, rig(name, device.path), armed())
    assert not bench().pulses


@each_generator
def test_half_a_fire_command_is_not_completed_by_the_next_start(name, device):
    device.receive(b"*TRG" if name == "dg645" else b":PULSE0:STAT 1")
    first(1, rig(name, device.path, timeout_s=0.25), kind=State)
    assert not bench().pulses


@pytest.mark.usefixtures("real_time")
def test_a_dg645_fires_over_tcp():
    device = emulator("sim://dg645")

    class Socket(StreamRequestHandler):
        def handle(self):
            for line in self.rfile:
                commands = line.decode().strip().split(";")
                self.wfile.write("".join(device.answer(f"{each};") for each in commands).encode())

    with TCPServer(("127.0.0.1", 0), Socket) as server:
        (thread := Thread(target=server.handle_request)).start()
        port = f"socket://127.0.0.1:{server.server_address[1]}"
        frames = first(2, rig("dg645", port, interlock="unmonitored"), armed())
        thread.join()
    for frame in frames:
        assert_true_stamp(frame)
    assert pulses()


FROZEN = """
import os, signal, sys
from prismd.drivers.port import Port
from tests.drivers.test_lasers import armed, first, rig

def send(port, data, usual=Port.send):
    if data.startswith(b":PULSE0:STAT 1"):
        print("about to fire", flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)
    usual(port, data)

Port.send = send
first(1, rig("quantum-composers", sys.argv[1], interlock="unmonitored"), armed())
"""


@pytest.mark.usefixtures("real_time")
def test_a_driver_frozen_between_its_lease_and_its_command_never_wakes_to_fire(plug):
    command, said = [sys.executable, "-c", FROZEN, plug("quantum-composers").path], b""
    for _ in range(5):  # on a slow machine, the generator may be taken for dead before the shot
        done = subprocess.run(command, stdout=subprocess.PIPE, cwd=CONFIGS.parent, timeout=100)
        if said := done.stdout:
            break
    assert (said, done.returncode) == (b"about to fire\n", -signal.SIGKILL)
    assert not bench().pulses


@each_generator
@given(data=st.data())
def test_any_damage_to_a_reply_gives_the_right_pulses_or_disarms(name, data):
    with simulated() as clock:
        device, link = clock.plug(f"{name}?baud=115200"), armed()
        clock.damage(data.draw(st.integers(0, 110)), lambda reply: data.draw(mutated(reply)))
        with closing(rig(name, device.path, interlock="unmonitored").messages(link)) as messages:
            try:
                for frame in take(4, messages):
                    assert_true_stamp(frame)
            except DeviceError:
                assert not link.arming.status()["armed"]
        assert {round(each.width_s * 1e6) for each in pulses()} <= {200, 100}
        assert not device.left


@each_generator
def test_a_generator_that_starts_running_while_disarmed_is_found(name, device):
    with closing(rig(name, device.path).messages(FakeLink())) as messages:
        take(1, messages, Idle)
        device.values.update([next(iter(KNOBS[name].items()))])
        with pytest.raises(DeviceError, match="reads"):
            take(1, messages, Idle)


@each_generator
@pytest.mark.parametrize("case", range(2))
def test_an_output_held_high_is_lowered_at_the_start_and_within_a_second(name, device, case):
    device.values.update(HELD_HIGH[name][case])
    assert device.held_high()
    with closing(rig(name, device.path).messages(FakeLink())) as messages:
        take(1, messages, Idle)
        assert not device.held_high()
        device.values.update(HELD_HIGH[name][case])
        with pytest.raises(DeviceError, match="reads"):
            take(1, messages, Idle)
    assert not device.held_high()


@each_generator
@pytest.mark.parametrize("settle_s", [0, 0.05])
def test_the_shipped_rig_holds_its_rate_with_replies_of_10_ms(name, plug, settle_s):
    device = plug(f"{name}?baud=115200&reply_ms=10")
    device.settle_s = settle_s
    (shipped,) = (each.driver for each in load_rig(CONFIGS / "dual-band.toml").sources.values())
    settings = shipped.model_dump(include={"rate_hz", "ambient", "lead_us", "lasers"})
    dual = rig(name, device.path, **settings).model_copy(
        update={"cameras": [truthful(readout_ms=10) for _ in shipped.cameras]}
    )
    frames = first(4 * 12, dual, armed())
    for frame in frames:
        assert_true_stamp(frame)
    assert [frame.seq for frame in frames] == [*range(4 * 12)]
    # Each pulse waits 90 ms from the last one's reply, which takes 10 ms and its bytes' time.
    intervals = np.diff([each.at for each in pulses(1)])
    assert 0.1 <= intervals.min() <= intervals.max() < 0.102


@each_generator
@pytest.mark.parametrize("cameras", [1, 2])
def test_a_generator_may_take_50_ms_to_show_a_setting(name, device, cameras):
    device.settle_s = 0.05
    for frame in first(8, rig(name, device.path, cameras, ambient=True), armed()):
        assert_true_stamp(frame)


@each_generator
def test_setting_up_a_slow_generator_is_no_standstill(name, plug, clock):
    link = FakeLink(arming=Arming(clock.monotonic))
    with closing(rig(name, plug(f"{name}?baud=115200&reply_ms=50").path, 2).messages(link)) as run:
        take(1, run, Gap)
        link.arming.arm(60)
        assert isinstance(take(1, run, Frame | Gap)[0], Frame)


def test_an_old_value_that_is_still_shown_hides_no_wrong_setting(plug):
    device = plug("quantum-composers")
    device.settle_s, answer = 0.05, device.answer
    device.answer = lambda command: answer(command.replace("1:POL NORM", "1:POL INV"))
    with pytest.raises(DeviceError, match="POL reads INV"):
        first(1, rig("quantum-composers", device.path), armed())
    assert not bench().pulses


@each_generator
def test_the_generator_triggers_ambient_frames_for_a_camera_that_cannot(name, device):
    cameras = [truthful(), truthful(lacks=["software-trigger"])]
    dual = rig(name, device.path, ambient=True).model_copy(update={"cameras": cameras})
    for frame in first(8, dual, armed()):
        assert_true_stamp(frame)
    assert (len(pulses(1)), len(pulses(3)), len(pulses(4))) == (2, 4, 4)


def test_a_slow_rig_stamps_a_fresh_range_and_never_a_stale_one(plug, clock):
    rangefinder = plug("benewake")
    slow = {"rate_hz": 1, "cameras": 2, "rangefinder": {"port": rangefinder.path}}
    with closing(rig(GENERATORS[0], "sim://quantum-composers", **slow).messages(armed())) as run:
        assert take(4, run)[-1].optics.range_m == 123.45
        clock.sleep(0.1)
        rangefinder.cable = False
        assert take(1, run)[0].optics.range_m is None


def test_a_lease_that_comes_late_is_not_used(clock):
    class Slow(FakeLink):
        def lease(self):
            clock.sleep(0.02)
            return 0.01

    gaps = first(2, rig(GENERATORS[0], "sim://quantum-composers"), Slow(), Frame | Gap)
    assert [type(each) for each in gaps] == [Gap, Gap]
    assert not bench().pulses


def lasers(width_us, output=2):
    return [
        {"wavelength_nm": 808, "width_us": width_us, "output": 1},
        {"wavelength_nm": 905, "width_us": 100, "output": output},
    ]


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"rate_hz": 100}, "rate_hz: .* less than or equal to 30"),
        ({"lasers": lasers(2_000)}, "width_us: .* less than or equal to 1000"),
        ({"lasers": lasers(500)}, "duty of 1.50%"),
        ({"lasers": lasers(200, output=3)}, "an output of its own"),
        ({"lasers": lasers(200, output=5)}, "from 1 to 4"),
        ({"generator": {"kind": "dg645", "port": "x", "timeout_s": 2}}, "equal to 0.5"),
        ({"armed": True}, "unknown key 'armed'"),
        ({"interlock": None}, "interlock"),
    ],
)
def test_a_config_can_neither_arm_nor_pass_a_ceiling(settings, problem):
    with pytest.raises(InputError, match=problem):
        rig("dg645", "sim://dg645", **settings)


class Machine:
    """The real driver, arming and emulators, beside a model: `until`, which only `arm` raises."""

    def __init__(self, name, device, chance):
        self.name, self.device, self.chance = name, device, chance
        self.driver = rig(name, device.path, chance.choice([1, 2]), timeout_s=0.15)
        self.now, self.until, self.messages, self.shots = 0.0, 0.0, None, 0
        self.link = FakeLink(arming=Arming(lambda: self.now))
        # An idle driver is stopped, as the daemon might stop it, and not waited for.
        self.link.wait = lambda seconds: FakeLink.wait(self.link, seconds) and self.may_wait()

    def may_wait(self):
        self.waits += 1
        return self.waits < 0

    def happen(self, event):
        match event:
            case "arm":
                self.link.arming.arm(seconds := self.chance.choice([1, 9]))
                self.until = self.now + seconds
            case "mend":
                self.device.cable, self.device.faults = True, iter(())
                bench().interlock_closed = True
            case "disarm":
                self.link.arming.disarm("the operator said so")
                self.until = 0
            case "wait":
                self.now += self.chance.choice([0.4, 1.5, 10])
            case "restart":
                self.close()
                self.link.arming, self.until = Arming(lambda: self.now), 0
            case "door":
                bench().interlock_closed = False
            case "cable":
                self.device.cable = False
            case "noise":
                fault = self.chance.choice(get_args(Fault))
                self.device.faults = iter([None] * self.chance.randrange(8) + [fault])
            case "camera":
                for camera in bench().cameras:
                    camera.plugged_in = False
            case "arm while frozen":
                self.happen("arm")
                self.now, self.until = self.now + 3.3, 0
            case "level":
                self.happen("disarm")
                self.run_until_idle()
                self.device.values.update(self.chance.choice(HELD_HIGH[self.name]))
                self.run_until_idle()
                assert not self.device.held_high()

    def run_until_idle(self):
        """For a second or so, and through one check of the disarmed generator."""
        self.happen("mend")
        while not isinstance(self.step(patience=99), Idle):
            pass

    def step(self, patience=9):
        """Let the driver run until its next message, and judge what the generator did."""
        self.messages, self.waits = self.messages or self.driver.messages(self.link), -patience
        message = None
        may_fire = self.now < self.until and bench().interlock_closed and self.device.cable
        try:
            if isinstance(message := next(self.messages), Frame):
                assert_true_stamp(message)
        except StopIteration:
            self.messages = None
        except DeviceError:
            self.messages, self.until = None, 0
        assert may_fire or not bench().pulses
        assert all(len(pulses(output)) <= 1 for output in LASERS_NM)
        assert all(each.width_s < 201e-6 for each in pulses())
        assert not self.device.left, "it would go on firing if the host stood still now"
        assert self.now < self.until or not self.link.arming.status()["armed"]
        self.shots += bool(pulses())
        bench().pulses.clear()
        return message

    def close(self):
        if self.messages:
            self.messages.close()
        self.messages = None


@each_generator
@pytest.mark.parametrize("seed", range(4))
def test_no_order_of_events_breaks_the_rules(name, device, seed):
    chance = random.Random(f"{name} {seed}")
    troubles = ["disarm", "wait", "restart", "door", "cable", "noise", "camera"]
    troubles += ["arm while frozen", "level"]
    with closing(Machine(name, device, chance)) as machine:
        # Each trouble strikes a rig that is firing, and any events at all follow it.
        for trouble in chance.sample(2 * troubles, 2 * len(troubles)):
            before = machine.shots
            while machine.shots == before:
                machine.happen("mend")
                machine.happen("arm")
                machine.step()
            for event in trouble, *chance.choices([*troubles, *3 * ["arm", "mend"]], k=3):
                machine.happen(event)
                for _ in range(chance.randrange(5)):
                    machine.step()
