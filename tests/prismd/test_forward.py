"""`prismd forward` as a process, with a real Mosquitto and pymavlink's parser."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager

import pytest
from paho.mqtt import client as paho
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from prismd.daemon.stream.detection_log import DetectionLog
from prismd.daemon.stream.publisher import Publisher
from prismd.forward.mavlink import MAX_WAITING, Backlog
from prismd.messages import Gap
from tests.daemon.rig.harness import until
from tests.daemon.rig.parts import detection
from tests.support import PRISMD, free_port, prismd

MOSQUITTO = shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin")
GAP = Gap.of("cam", 0, 7, 35, "the queue was full", "dropped")


@pytest.fixture
def rig(tmp_path):
    endpoint = f"tcp://127.0.0.1:{free_port()}"
    with (
        closing(Publisher(endpoint, None)) as sender,
        closing(DetectionLog(tmp_path / "log")) as log,
    ):
        sender.endpoint, sender.problems = endpoint, []
        sender.detect = lambda **fields: sender.write(detection(log.seq, **fields))
        sender.start(log, lambda: [*sender.problems])
        yield sender
        sender.fall_silent()


@contextmanager
def process(*command):
    with subprocess.Popen([*map(str, command)], stderr=subprocess.PIPE, text=True) as child:
        try:
            yield child
        finally:
            child.terminate()
            errors = child.communicate(timeout=30)[1]
    assert (child.returncode, "Traceback" in errors) == (0, False), errors


def forwarding(rig, *options):
    return process(*PRISMD, "forward", rig.endpoint, "--since", 0, *options)


@contextmanager
def broker(folder, port, access="allow_anonymous true"):
    if not MOSQUITTO:
        pytest.skip("Mosquitto is not installed")
    (config := folder / "mosquitto.conf").write_text(
        f"listener {port} 127.0.0.1\n{access}\nuser {getpass.getuser()}\nlog_dest none\n"
        f"persistence true\npersistence_location {folder}/\nmax_queued_messages 0\n"
    )

    def listens():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    with process(MOSQUITTO, "-c", config):
        until(listens, 30)
        yield


@contextmanager
def receiving(port):
    """With a persistent session."""
    heard, subscribed = [], []
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, "station", clean_session=False)
    client.on_message = lambda _, __, message: heard.append((message.topic, message.payload))
    client.on_subscribe = lambda *_: subscribed.append(True)
    client.reconnect_delay_set(1, 1)
    client.connect("127.0.0.1", port)
    client.subscribe("#", 1)
    client.loop_start()
    try:
        until(lambda: subscribed, 30)
        yield heard
    finally:
        client.disconnect()
        client.loop_stop()


def test_nothing_is_lost_when_the_broker_restarts(rig, tmp_path):
    def seqs():
        return {json.loads(body)["seq"] for topic, body in heard if "/detection/" in topic}

    with ExitStack() as stack:
        with broker(tmp_path, port := free_port()):
            heard = stack.enter_context(receiving(port))
            stack.enter_context(forwarding(rig, "--mqtt", f"mqtt://127.0.0.1:{port}/site/a"))
            rig.detect(label="mína")
            until(seqs, 60)
            for _ in range(999):  # so that it stops with some on their way
                rig.detect()
        rig.write(GAP)
        rig.problems.append("the disk is full")
        for _ in range(1_000):
            rig.detect()
        with broker(tmp_path, port):
            until(lambda: len(seqs()) == 2_000 and "site/a/warning" in dict(heard), 60)
            stack.close()
    assert seqs() == set(range(2_000))
    assert (heard[0][0], json.loads(heard[0][1])["label"]) == ("site/a/detection/cam", "mína")
    assert json.loads(dict(heard)["site/a/gap/cam"])["count"] == 35
    assert b"disk is full" in dict(heard)["site/a/warning"]


def test_a_refused_password_is_an_error_that_does_not_show_it(rig, tmp_path):
    with broker(tmp_path, port := free_port(), "allow_anonymous false"):
        url = f"mqtt://me:secret@127.0.0.1:{port}"
        errors = prismd("forward", rig.endpoint, "--mqtt", url, status=2, timeout=60).stderr
    assert "Not authorized" in errors
    assert "secret" not in errors


def test_the_pilot_hears_the_strongest_first_and_the_vehicle_no_command(rig):
    for score in 2, 9, 4:
        rig.detect(score=score, lon=-111.1234564, lat=-48.5, label="мина" * 9)
    parser, packets = mavlink.MAVLink(None), []
    vehicle = mavlink.MAVLink(None, 7, 1)
    with socket.socket(type=socket.SOCK_DGRAM) as station:
        station.bind(("127.0.0.1", 0))
        station.settimeout(60)
        port = f"udp:127.0.0.1:{station.getsockname()[1]}"
        started = time.monotonic()
        with forwarding(rig, "--mavlink", port, "--rate", 2):
            while len(texts := [p for p in packets if p.get_type() == "STATUSTEXT"]) < 3:
                data, address = station.recvfrom(999)
                packets += parser.parse_buffer(data)
                station.sendto(vehicle.heartbeat_encode(2, 3, 0, 0, 4).pack(vehicle), address)
            assert time.monotonic() - started > 3 / 2
    assert {each.get_type() for each in packets} == {"HEARTBEAT", "STATUSTEXT"}
    assert {(each.get_srcSystem(), each.get_srcComponent()) for each in texts} == {(7, 191)}
    assert [each.text.split(" ", 1)[1] for each in texts] == [
        "9 -48.500000,-111.123456 +2",
        "4 -48.500000,-111.123456 +1",
        "2 -48.500000,-111.123456",
    ]
    assert texts[0]._text_raw.decode().startswith("минамина")


def test_a_serial_port_carries_gaps_too(rig):
    rig.write(GAP)
    (ours, theirs), parser, packets = os.openpty(), mavlink.MAVLink(None), []
    with forwarding(rig, "--mavlink", os.ttyname(theirs), "--rate", 20, "--system", 3):
        while not (texts := [p for p in packets if p.get_type() == "STATUSTEXT"]):
            packets += parser.parse_buffer(os.read(ours, 999)) or ()
    os.close(ours), os.close(theirs)
    assert (texts[0].text, texts[0].severity) == ("Not examined: 35 frames of cam, dropped", 4)
    assert texts[0].get_srcSystem() == 3


def told(*reports):
    backlog = Backlog()
    for each in reports:
        backlog.add(each)
    return [text.decode() for _, text in iter(backlog.take, None)]


def test_sigmas_rank_and_nothing_starves_the_rest():
    doubted = detection(0, score=99, details={"sigmas": 20, "tier": "review"})
    weak, strong = (detection(0, score=1 / s, details={"sigmas": s}) for s in (7, 8))
    car = detection(0, label="car", score=0.9, method="yolo")
    texts = told(GAP, GAP, "no camera", doubted, strong, weak, car)
    assert [" ".join(text.split()[:2]) for text in texts] == [
        *("prismd: no", "mine 8", "car 0.9", "Not examined:"),
        *("mine 7", "Not examined:", "?mine 20"),
    ]


def test_a_track_is_told_once_until_its_number_is_used_again():
    assert len(told(*(detection(0, track=1, time_ns=s * 10**9) for s in (*range(9), 60)))) == 2


def test_a_flood_costs_the_weakest_and_is_counted():
    texts = told(*(detection(0, score=score / 10) for score in range(MAX_WAITING + 50)))
    assert (len(texts), texts[-1]) == (MAX_WAITING, "mine 5 x0 y0 +50")


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ((), "--mqtt or --mavlink"),
        (("--mqtt", "http://127.0.0.1"), "takes mqtt"),
        (("--mavlink", "/dev/absent"), "no such port"),
        (("--mavlink", "udp:127.0.0.1:99999"), "0-65535"),
    ],
)
def test_a_bad_output_is_one_error(rig, options, problem):
    assert problem in prismd("forward", rig.endpoint, *options, status=2, timeout=60).stderr
