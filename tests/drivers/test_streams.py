"""One contract for the devices that talk without being asked, and their parsers."""

import tracemalloc
from contextlib import closing, suppress
from itertools import cycle, product
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymavlink.dialects.v20 import common as mavlink

from prismd.drivers.device import DeviceClock, DeviceError
from prismd.drivers.rangefinder import Rangefinder
from prismd.messages import Pose, Range
from prismd.sim.bench import bench
from prismd.sim.emulators.streams import METRES_PER_DEGREE
from tests.drivers.rigs import FakeLink, driver, first, mutated, take
from tests.drivers.wires import simulated

pytestmark = pytest.mark.usefixtures("clock")
TEXT = {"pattern": r"D=(\d+\.\d\d) m"}
SOURCES = {
    "benewake": {"kind": "rangefinder", "max_age_s": 0.2},
    "text-rangefinder": {"kind": "rangefinder", "max_age_s": 0.2} | TEXT,
    "nmea": {"kind": "nmea", "timeout_s": 0.8},
    "mavlink": {"kind": "mavlink", "timeout_s": 0.8},
}
each_source = pytest.mark.parametrize("name", SOURCES)
TEN_METRES = bytes.fromhex("5959E803000000009D")


TRUTH = {"range_m": 100, "lon": 10, "lat": 50, "altitude_m": 140, "heading_deg": 359}


def source(name, device, **settings):
    return driver(**SOURCES[name] | settings, port=device.path)


def true_values(readings):
    """How many values were measured, all of which must be right."""
    values = [(getattr(each, f, None), truth) for each in readings for f, truth in TRUTH.items()]
    measured = [pair for pair in values if pair[0] is not None]
    assert all(value == pytest.approx(truth, abs=0.01) for value, truth in measured)
    return len(measured)


@each_source
@pytest.mark.usefixtures("real_time")
def test_a_real_port_carries_the_same_bytes(name, plug):
    patient = {"max_age_s" if "max_age_s" in SOURCES[name] else "timeout_s": 30}
    with closing(source(name, plug(name), **patient).messages(FakeLink())) as messages:
        while not true_values(take(4, messages, Range | Pose)):
            pass


@each_source
@given(data=st.data())
def test_any_damage_to_a_stream_gives_possible_readings_or_a_fault(name, data):
    with simulated() as clock, suppress(DeviceError):
        device = clock.plug(name)
        clock.damage(data.draw(st.integers(0, 3)), lambda sent: data.draw(mutated(sent)))
        for each in first(8, source(name, device), kind=Range | Pose):
            assert 0 < (getattr(each, "range_m", None) or 1) < float("inf")
            assert abs(getattr(each, "lat", None) or 0) <= 90


@pytest.mark.parametrize("name", ["benewake", "nmea", "mavlink"])
def test_no_lost_added_or_changed_byte_passes_a_checksum(name, plug, clock):
    device, readings = plug(name), []
    with closing(source(name, device).messages(FakeLink())) as messages:
        for at, (new, cut) in product(range(130), [(b"", 1), (b"7", 0), (b"7", 1)]):
            clock.damage(0, lambda sent: sent[:at] + new + sent[at + cut :])  # noqa: B023
            readings += take(4, messages, Range | Pose)
            bench().started = clock.monotonic()  # which keeps the vehicle near its start
    assert true_values(readings) > 1_000


@each_source
@pytest.mark.parametrize("byte", "9Y\xfd")
def test_an_endless_line_is_a_fault(name, byte, plug):
    device = plug(name)
    device.report = lambda: byte * 99
    with pytest.raises(DeviceError, match="baud rate"):
        list(source(name, device).messages(FakeLink()))


def test_an_endless_line_takes_no_memory_and_its_end_is_no_reading():
    rangefinder, nmea, rest = Rangefinder(port="x", pattern=r"(\d+\.\d)"), decoder("nmea"), b""
    tracemalloc.start()
    for _ in range(99):
        _, rest = rangefinder.parse(rest + b"0" * 20_000)
        assert not list(nmea.poses(b"0" * 20_000, 0))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 500_000
    assert rangefinder.parse(rest + b"12.5\n13.5\n")[0] == [None, 13.5]


@pytest.mark.parametrize("name", ["benewake", "text-rangefinder"])
def test_a_reading_that_waited_through_a_stall_is_not_taken_for_new(name, plug, clock):
    device = plug(name)
    with source(name, device).open() as readings:
        while not readings.read():
            pass
        assert readings.latest() == 100
        clock.sleep(1)
        device.cable = False
        clock.sleep(1)
        assert readings.latest() is None


@pytest.mark.parametrize("name", ["nmea", "mavlink"])
def test_poses_that_waited_through_a_stall_keep_their_times(name, plug, clock):
    with closing(source(name, plug(name)).messages(FakeLink())) as messages:
        poses = take(9, messages, Pose)
        clock.sleep(5)
        poses += take(300, messages, Pose)
    fixes = [each for each in poses if each.lat]
    starts_s = [each.time_ns / 1e9 - (each.lat - 50) * METRES_PER_DEGREE / 5 for each in fixes]
    assert max(starts_s) - min(starts_s) < 0.05


@each_source
def test_damage_on_the_line_never_becomes_a_reading(name, plug, clock):
    device = plug(name)
    # Text has no checksum, so nothing could tell a changed digit.
    damage = ["split", "garbage", "silence", "corrupt" if name != "text-rangefinder" else None]
    device.faults = cycle([None, None, *damage])
    readings = first(20, source(name, device), kind=Range | Pose)
    assert true_values(readings) >= 10
    assert all(abs(each.time_ns - clock.time_ns()) < 5e9 for each in readings)


@each_source
@pytest.mark.parametrize("trouble", ["cable", "unplug"])
def test_a_lost_device_is_a_fault_that_names_the_port(name, trouble, plug):
    device = plug(name)
    assert source(name, device).probes()["port"]().startswith(("reads 100 m", "at latitude 50.0"))
    with closing(source(name, device).messages(FakeLink())) as messages:
        take(1, messages, Range | Pose)
        device.cable = False
        if trouble == "unplug":
            device.unplug()
        with pytest.raises(DeviceError, match=device.path):
            list(messages)


@each_source
def test_no_echo_and_no_fix_are_said_and_not_guessed(name, plug):
    device = plug(name)
    device.fix, device.bench.range_m = False, lambda: None
    readings = first(4, source(name, device), kind=Range | Pose)
    assert {getattr(each, f, None) for each in readings for f in ("range_m", "lat")} == {None}


def benewake(centimetres):
    frame = b"YY" + centimetres.to_bytes(2, "little") + bytes(4)
    return frame + bytes([sum(frame) % 256])


def test_benewake_failures_that_look_like_distances_are_none():
    data = TEN_METRES + b"".join(map(benewake, (0, 1_200, 18_000, 0xFFFF, 17_999)))
    assert Rangefinder(port="x").parse(data)[0] == [10, None, None, None, None, 179.99]
    assert Rangefinder(port="x", unit_m=0.001, max_m=60).parse(benewake(35_000))[0] == [35]


def test_a_longer_reach_does_not_make_no_echo_a_distance():
    data = b"".join(map(benewake, (18_000, 19_000, 20_000)))
    assert Rangefinder(port="x", max_m=200).parse(data)[0] == [None, 190, None]


def test_a_benewake_frame_that_lost_a_byte_is_not_saved_by_its_checksum():
    for centimetres in range(1_201, 1_800):
        frame = benewake(centimetres)
        data = frame[:2] + frame[3:] + 2 * frame
        assert set(Rangefinder(port="x").parse(data)[0]) == {centimetres / 100}


@given(st.lists(st.integers(1_201, 17_999), max_size=9), st.binary(max_size=8), st.integers(1, 20))
def test_benewake_frames_survive_any_splitting(centimetres, noise, size):
    data = noise.replace(b"Y", b"") + b"".join(map(benewake, centimetres))
    readings, rest = [], b""
    for start in range(0, len(data), size):
        new, rest = Rangefinder(port="x").parse(rest + data[start : start + size])
        readings += new
    assert readings == [each / 100 for each in centimetres]


@given(st.binary(max_size=60) | st.text("D=-.19naife\r\n", max_size=20).map(str.encode))
def test_any_bytes_give_positive_distances_or_none(data):
    for pattern in None, "D=(.*)":
        readings, _ = Rangefinder(port="x", pattern=pattern).parse(data + b"\n")
        assert all(each is None or 0 < each < float("inf") for each in readings)


def decoder(kind, **settings):
    port = SimpleNamespace(send=lambda data: None)
    return driver(kind=kind, port="x", **settings).decoder(port)


@given(st.binary(max_size=300))
def test_any_bytes_give_no_pose(data):
    for kind, start in ("nmea", b"$GPGGA,"), ("mavlink", b"\xfd"), ("mavlink", b"\xfe"):
        assert not list(decoder(kind).poses(start + data + b"\n", 0))


def test_nmea_is_put_on_the_clock_that_was_asked_for():
    line = b"$GPGGA,125301.00,6335.47830829,N,00932.34206055,E,2,07,1.7,18.434,M,41.216,M,4.0,0123*79\r\n"  # noqa: E501
    noon_ns = 12 * 3600 * 10**9
    (on_host,) = decoder("nmea", latency_ms=30).poses(line, noon_ns)
    (on_gnss,) = decoder("nmea", clock="gnss").poses(line, noon_ns)
    assert on_host.time_ns == noon_ns - 30_000_000
    assert on_gnss.time_ns == noon_ns + (53 * 60 + 1) * 10**9
    assert on_host.lat == pytest.approx(63 + 35.47830829 / 60)


@pytest.mark.parametrize("rate_hz", [0, 20])
def test_mavlink_sends_heartbeats_as_part_of_the_vehicle_unless_it_only_listens(clock, rate_hz):
    """From system 255 they would pass for a ground station's, and defeat that link's failsafe."""
    sent, vehicle = [], mavlink.MAVLink(None, 7, 1)
    port = SimpleNamespace(send=sent.append)
    packets = driver(kind="mavlink", port="x", rate_hz=rate_hz).decoder(port)
    for tick in range(25):
        said = vehicle.attitude_encode(5, *[0] * 6).pack(vehicle) if tick else b""
        list(packets.poses(said, 0))
        clock.sleep(0.1)
    beats = mavlink.MAVLink(None).parse_buffer(b"".join(sent)) or []
    assert [each.get_srcSystem() for each in beats] == ([1, 7, 7] if rate_hz else [])
    for each in beats:
        assert each.get_srcComponent() == mavlink.MAV_COMP_ID_ONBOARD_COMPUTER
        assert each.type == mavlink.MAV_TYPE_ONBOARD_CONTROLLER
        assert each.autopilot == mavlink.MAV_AUTOPILOT_INVALID


def test_mavlink_takes_the_attitude_of_one_autopilot_alone():
    def attitude(system, component, roll):
        sender = mavlink.MAVLink(None, system, component)
        return sender.attitude_encode(5, roll, 0, -0.5, 0, 0, 0).pack(sender)

    data = attitude(1, mavlink.MAV_COMP_ID_GIMBAL, 1) + attitude(1, 1, 0.1) + attitude(2, 1, 1)
    (pose,) = decoder("mavlink").poses(data, 0)
    assert (pose.roll_deg, pose.heading_deg) == pytest.approx((5.7296, 331.352), abs=1e-3)


def test_mavlink_gives_no_position_off_the_earth_or_long_after_the_last_fix():
    sender, packets = mavlink.MAVLink(None, 1, 1), decoder("mavlink")

    def latitude(degrees, seconds):
        said = sender.global_position_int_encode(0, degrees * 10**7, 1, *[0] * 6).pack(sender)
        return next(packets.poses(said, seconds * 10**9)).lat

    list(packets.poses(sender.gps_raw_int_encode(0, 3, *[0] * 8).pack(sender), 0))
    assert [latitude(50, 1), latitude(95, 2), latitude(50, 9)] == [50, None, None]


def test_a_device_clock_follows_a_host_clock_that_was_set():
    clock, hour_ns = DeviceClock(), 3_600 * 10**9
    clock.host_ns(0, 10**18)
    times = [clock.host_ns(ns, 10**18 + hour_ns + ns) - ns for ns in range(0, 2 * 10**9, 10**8)]
    assert times[-1] == 10**18 + hour_ns


@given(st.lists(st.integers(0, 500), max_size=30))
def test_a_device_clock_takes_the_jitter_out_of_delivery(delays_ms):
    clock = DeviceClock()
    for tick, delay_ms in enumerate([0, *delays_ms], 5):
        true_ns = 10**18 + tick * 10**9
        assert 0 <= clock.host_ns(tick * 10**9, true_ns + delay_ms * 10**6) - true_ns < 7e6
    assert clock.host_ns(0, true_ns + 10**10) == true_ns + 10**10  # the device has rebooted
