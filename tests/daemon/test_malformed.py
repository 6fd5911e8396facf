"""Whatever arrives on a socket, or lies in a log or a config, is used or refused with a cause."""

import os
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress

import msgspec
import numpy as np
import pytest
import zmq
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from prismd import subscriber, wire
from prismd.cli.shipped import FOLDER, copy_config
from prismd.daemon.config import load_rig
from prismd.daemon.hosting import frame_bus, frame_pool
from prismd.daemon.recording.recorder import Recorder
from prismd.daemon.stream.detection_log import DetectionLog
from prismd.daemon.stream.dispatcher import OutputDispatcher
from prismd.errors import InputError
from prismd.messages import Frame, Message, Sensor
from tests.daemon.rig.harness import Heard
from tests.daemon.rig.parts import detection

FRAME = Frame(source="cam", time_ns=0, seq=0, data=np.arange(24, dtype="u2").reshape(4, 6))
BEAT = wire.Heartbeat(
    time_ns=0,
    seq=1,
    position=9,
    log="",
    run="",
    first_seq=0,
    first_position=0,
    uptime_s=1,
    problems=[],
)
BODIES = [wire.to_json(each) for each in (detection(0), FRAME.gap("failed", ""), BEAT)]
ODD = b"-1", b"1e999", b"9" * 30, b"null", b'"\xff"', b"[" * 9_999, b"{}", b"nan", b"true", b"''"


@st.composite
def damaged(draw, *originals):
    text = draw(st.sampled_from(originals))
    for _ in range(draw(st.integers(1, 2))):
        at = draw(st.integers(0, len(text)))
        junk = draw(st.binary(max_size=4) | st.sampled_from(ODD))
        text = text[:at] + junk + text[at + draw(st.integers(0, 4)) :]
    return text


@pytest.fixture
def ends():
    """The driver's socket and sender, and a function that gives the daemon's next message."""
    memory = frame_pool.create()
    ours, theirs = frame_pool.SharedFramePool(memory), frame_pool.SharedFramePool(memory)
    os.close(memory)
    with (
        zmq.Context() as context,
        context.socket(zmq.PUSH) as push,
        context.socket(zmq.PULL) as pull,
    ):
        pull.bind("inproc://frames")
        push.connect("inproc://frames")
        yield push, frame_bus.Sender(push, theirs), lambda: frame_bus.receive(pull, ours)


@settings(max_examples=300)
@given(st.data())
def test_a_damaged_message_from_a_driver_gives_a_message_or_an_error(ends, data):
    push, _, receive = ends
    _, body, array = wire.encode(FRAME)
    number = st.integers(-(2**63), 2**63 - 1) | st.integers(-2, 60)
    place = data.draw(st.none() | number | st.tuples(*[number] * 3))
    first = msgspec.msgpack.encode((data.draw(damaged(body) | st.just(body)), place))
    parts = data.draw(st.sampled_from([[], [bytes(array)]]))
    push.send_multipart([data.draw(damaged(first) | st.just(first)), *parts])
    got = receive()
    assert isinstance(got, InputError | Message | frame_bus.Notice)
    assert not isinstance(got, Frame) or got.data.nbytes == FRAME.data.nbytes


@pytest.mark.parametrize("can_wait", [False, True])
def test_frames_of_any_size_cross_the_bus_in_order(ends, monkeypatch, can_wait):
    monkeypatch.setattr(frame_pool, "MAX_FRAME_BYTES", 100_000)
    _, sender, receive = ends
    sender.can_wait = can_wait
    sent = [np.full((rows, 100), n, "f4") for n, rows in enumerate([1, 200, 900, 1, 900, 200])]
    for data in sent:
        sender.send(replace(FRAME, data=data))
    got = [receive() for _ in sent]
    assert all(np.array_equal(frame.data, data) for frame, data in zip(got, sent, strict=True))


@pytest.mark.parametrize(("rows", "depth"), [(1, 128), (10_000, 4)])
def test_a_driver_that_reads_files_waits_for_the_daemon(ends, rows, depth):
    _, sender, receive = ends
    sender.can_wait, frame = True, replace(FRAME, data=np.zeros((rows, 100), "f4"))
    with ThreadPoolExecutor(1) as thread:
        *sent, last = [thread.submit(sender.send, frame) for _ in range(depth)]
        assert not wait(sent, 60).not_done
        assert wait([last], 0.1).not_done
        receive()
        last.result(60)


@pytest.mark.parametrize(
    ("shape", "layout"),
    [((6,), "line"), ((0, 6), "image"), ((4, 6), "planes"), ((2, 2, 6), "line")],
)
def test_a_frame_that_does_not_fit_its_layout_is_refused(shape, layout):
    with pytest.raises(InputError, match=layout):
        wire.decode(wire.encode(replace(FRAME, data=np.ones(shape), sensor=Sensor(layout=layout))))


def test_a_frame_above_the_limit_is_refused_before_it_is_copied(ends):
    with pytest.raises(InputError, match="1 GB"):
        ends[1].send(replace(FRAME, data=np.broadcast_to(np.float32(0), (10**6, 10**6))))


@pytest.mark.parametrize("score", [np.float32(2), np.inf, -np.inf, np.nan])
def test_any_number_that_a_stage_gives_reaches_a_subscriber(score):
    dispatcher = OutputDispatcher([heard := Heard()], Recorder())
    dispatcher.deliver(detection(0, score=score, x=np.float64(3), details={"n": np.arange(2)}))
    received = wire.decode(wire.encode(heard[0]))
    assert (received.x, received.details) == (3, {"n": [0, 1]})
    assert np.sign(received.score) == np.nan_to_num(np.sign(score))


def test_a_subscriber_outlasts_any_message(tmp_path, caplog):
    caplog.set_level("ERROR")
    with zmq.Context() as context, context.socket(zmq.XPUB) as daemon:
        port = daemon.bind_to_random_port("tcp://127.0.0.1")
        daemon.linger = 0
        with closing(subscriber.subscribe(f"tcp://127.0.0.1:{port}", timeout_s=60)) as detections:
            while daemon.recv() != b"\1detection/":
                pass

            @settings(max_examples=300)
            @given(st.sampled_from([b"gap/", b"detection/", b"heartbeat/"]), damaged(*BODIES))
            def send(topic, body):
                with suppress(ValueError, RecursionError):  # a readable heartbeat is obeyed
                    msgspec.json.decode(body, type=wire.Heartbeat)
                    return
                daemon.send_multipart([topic, body])

            send()
            daemon.send_multipart(wire.encode(detection(0, label="the last")))
            assert any(each.label == "the last" for each in detections)


@settings(max_examples=100)
@given(damaged(b"\n".join(BODIES) + b"\n"), damaged(b'{"log":"a","seq":1,"position":0}'))
def test_a_damaged_log_opens_and_takes_the_next_detection(tmp_path_factory, text, mark):
    folder = tmp_path_factory.mktemp("log")
    (folder / "detections-0-0.jsonl").write_bytes(text)
    (folder / "mark.json").write_bytes(mark)
    with closing(DetectionLog(folder)) as log:
        start, new = log.position, detection(log.seq)
        log.append(new, wire.to_json(new))
        assert log.page(start)[0] == [wire.to_json(new)]


@pytest.mark.parametrize("config", sorted(FOLDER.glob("*.toml")), ids=lambda path: path.stem)
def test_a_damaged_config_loads_or_names_its_file(tmp_path, config):
    path = copy_config(config, tmp_path / "rig.toml")[0]
    lines = [line.partition("#")[0] for line in config.read_text().splitlines()]

    @given(damaged("\n".join(filter(None, lines)).encode()))
    def load(text):
        path.write_bytes(text)
        try:
            load_rig(path)
        except InputError as error:
            assert "rig.toml" in str(error)

    load()
