"""No detection is lost between the log and a subscriber."""

import json
import resource
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import islice

import pytest
import zmq
from hypothesis import given, settings
from hypothesis import strategies as st

import prismd
from prismd import subscriber, wire
from prismd.daemon.config import Remote
from prismd.daemon.control import client as control_client
from prismd.daemon.stream import detection_log, publisher
from prismd.daemon.stream.detection_log import DetectionLog
from prismd.daemon.stream.publisher import Publisher
from prismd.errors import InputError
from prismd.messages import Gap
from tests.daemon.rig.harness import camera, command, running, until
from tests.daemon.rig.parts import detection
from tests.support import free_port


@pytest.fixture
def endpoint():
    return f"tcp://127.0.0.1:{free_port()}"


@contextmanager
def publishing(endpoint, folder):
    with closing(Publisher(endpoint, None)) as sender, closing(DetectionLog(folder)) as log:
        sender.start(log, list)
        sender.detect = lambda n, **fields: [
            sender.write(detection(log.seq, **fields)) for _ in range(n)
        ]
        try:
            yield sender
        finally:
            sender.fall_silent()


def seqs(detections, count):
    return [each.seq for each in islice(detections, count)]


def gap(first):
    return Gap(source="cam", time_ns=0, first=first, count=1, reason="dropped")


def append(log, message):
    log.append(message, wire.to_json(message))


def read(log, position):
    lines = []
    while position < log.position:
        page, position = log.page(position)
        lines += map(json.loads, page)
    return lines


def test_a_stalled_subscriber_misses_no_detection_and_no_gap(
    tmp_path, endpoint, monkeypatch, caplog
):
    monkeypatch.setattr(publisher, "BACKLOG", 100)
    with (
        publishing(endpoint, tmp_path) as sender,
        closing(prismd.subscribe(endpoint, since=0, timeout_s=30)) as detections,
    ):
        sender.detect(1)
        assert seqs(detections, 1) == [0]
        for first in range(30):
            sender.detect(100, label="m" * 8_000)  # more than the queues and the kernel hold
            sender.write(gap(first))
        sender.detect(1)
        assert seqs(detections, 3_001) == list(range(1, 3_002))
    assert caplog.messages == [str(gap(first)) for first in range(30)]


def test_a_subscriber_carries_on_across_restarts_and_from_before_the_start(tmp_path, endpoint):
    with closing(prismd.subscribe(endpoint, timeout_s=30)) as detections:
        with publishing(endpoint, tmp_path / "log") as sender:
            sender.detect(3)  # before it has connected
            assert seqs(detections, 3) == [0, 1, 2]
        with publishing(None, tmp_path / "log") as unheard:
            unheard.detect(2)
        with publishing(endpoint, tmp_path / "log") as sender:
            sender.detect(1)
            assert seqs(detections, 3) == [3, 4, 5]
            printed = command("listen", endpoint, "--since", 4, "--count", 2).splitlines()
            assert [json.loads(line)["seq"] for line in printed] == [4, 5]
        with publishing(endpoint, tmp_path / "another") as sender:
            sender.detect(2)
            assert seqs(detections, 2) == [0, 1]


def test_a_newcomer_starts_from_now_and_a_heartbeat_tells_silence_from_death(
    tmp_path, endpoint, monkeypatch
):
    monkeypatch.setattr(publisher, "HEARTBEAT_S", 0.1)
    monkeypatch.setattr(subscriber, "CONNECT_MS", 60_000)
    with ThreadPoolExecutor(1) as thread:
        with publishing(endpoint, tmp_path) as sender:
            sender.detect(5)
            time.sleep(1)
            with zmq.Context() as context, context.socket(zmq.XSUB) as junk:
                junk.connect(endpoint)
                for request in (
                    b"\1again/x/seq/-1",
                    b"\2\xff",
                    b"\1again/x/position/7",
                    b"\1" * 9_999,
                ):
                    junk.send(request)
            detections = prismd.subscribe(endpoint, timeout_s=2.5)
            first = thread.submit(next, detections)
            until(lambda: sender.subscribers)
            with pytest.raises(TimeoutError):
                first.result(3)
            assert not first.done()
            sender.detect(1)
            assert first.result().seq == 5
        with pytest.raises(TimeoutError, match="no heartbeat"):
            next(detections)


@settings(max_examples=20)
@given(
    st.lists(st.sampled_from(["detect"] * 6 + ["gap", "restart", "tear"]), max_size=40), st.data()
)
def test_the_log_gives_back_everything_from_any_seq(tmp_path_factory, monkeypatch, steps, data):
    monkeypatch.setattr(detection_log, "FILE_BYTES", 500)
    monkeypatch.setattr(detection_log, "PAGE_BYTES", 300)
    folder, written = tmp_path_factory.mktemp("log"), []
    log = DetectionLog(folder)
    for step in steps:
        if step in ("detect", "gap"):
            written.append(detection(log.seq) if step == "detect" else gap(len(written)))
            append(log, written[-1])
            continue
        log.close()
        if step == "tear" and written:
            with max(folder.glob("*.jsonl")).open("ab") as file:
                file.write(b'{"version":1,"type":"detection","se')
        log = DetectionLog(folder)
    log.close()
    expected = [json.loads(wire.to_json(each)) for each in written]
    numbers = [each.get("seq") for each in expected]
    assert [n for n in numbers if n is not None] == list(range(log.seq))
    since = data.draw(st.integers(0, log.seq))
    assert read(log, log.position_of(since)) == expected[since and numbers.index(since - 1) + 1 :]


@settings(max_examples=100)
@given(
    st.lists(
        st.tuples(st.sampled_from(["detect", "gap", "beat", "page"]), st.booleans()), min_size=30
    ),
    st.booleans(),
)
def test_whatever_is_lost_on_the_way_each_message_is_delivered_once(tmp_path_factory, steps, slow):
    place, written, delivered = subscriber._LogCursor(since=0), [], []
    run = {"time_ns": 0, "log": "", "run": "", "first_seq": 0, "first_position": 0, "uptime_s": 9}
    with closing(DetectionLog(tmp_path_factory.mktemp("log"))) as log:
        for step, arrives in [*steps, *[("beat", True), ("page", True)] * (len(steps) + 1)]:
            if step in ("detect", "gap"):
                written.append(detection(log.seq) if step == "detect" else gap(len(written)))
                append(log, written[-1])
                delivered += place.hear(wire.to_json(written[-1])) if arrives else []
            elif step == "beat" and arrives:
                place.hear_beat(
                    wire.Heartbeat(seq=log.seq, position=log.position, problems=[], **run)
                )
            elif arrives and place.wanted:
                lines, end = log.page(int(place.wanted.partition("/")[2]), 1)
                delivered += place.read(
                    lines, wire.Page(count=0, position=end, last=end == log.position)
                )
                delivered += place.overtake() if slow else ()
    assert Counter(delivered) == Counter(written)
    numbers = [each.seq for each in delivered if not isinstance(each, Gap)]
    assert slow or numbers == list(range(log.seq))


def test_a_full_disk_loses_neither_detections_nor_their_numbers(tmp_path):
    log, limits = DetectionLog(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    with ThreadPoolExecutor(1) as thread, pytest.MonkeyPatch.context() as patch:
        patch.setattr(detection_log.log, "disabled", True)  # pytest's own files can't grow either
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000, limits[1]))
        try:
            thread.submit(lambda: [append(log, detection(seq)) for seq in range(20)]).result()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "File too large" in log.error
    assert [each["seq"] for each in read(log, 0)] == list(range(20))
    with closing(DetectionLog(tmp_path)) as after_a_crash:
        assert after_a_crash.seq == 20
    log.close()
    (file,) = tmp_path.glob("*.jsonl")
    assert (len(file.read_text().splitlines()), log.error) == (20, "")


def test_a_client_without_the_key_receives_and_changes_nothing(tmp_path, endpoint, monkeypatch):
    monkeypatch.setattr(control_client, "QUICK_S", 1)
    control, keys = f"tcp://127.0.0.1:{free_port()}", tmp_path / "keys"
    command("keys", keys)
    command("keys", keys, "--station", "revoked")
    (keys / "rig/revoked.key").unlink()
    with pytest.raises(InputError, match="has keys"):
        command("keys", keys)
    assert not any(each.stat().st_mode & 0o77 for each in keys.rglob("*"))
    remote = Remote(keys=keys / "rig", publish=endpoint, control=control)
    with running({"cam": camera(rate_hz=50)}, remote=remote) as daemon:
        for stranger in None, keys / "revoked":
            with pytest.raises(TimeoutError):
                next(prismd.subscribe(endpoint, keys=stranger, since=0, timeout_s=0.7))
            client = control_client.Client(control, stranger)
            with pytest.raises(InputError, match="no answer"):
                client.ask(control_client.requests.Set({"every": 2}))
        assert daemon.status()["sources"]["cam"]["stages"][0]["every"] == 5
        monkeypatch.setattr(control_client, "QUICK_S", 30)
        assert command("listen", endpoint, "--keys", keys / "station", "--count", 1)
        command("ctl", "set", "every=3", "--daemon", control, "--keys", keys / "station")
        assert daemon.status()["sources"]["cam"]["stages"][0]["every"] == 3


def test_a_second_daemon_cannot_take_an_ipc_endpoint(tmp_path):
    with publishing(f"ipc://{tmp_path}/out", tmp_path), pytest.raises(InputError, match="in use"):
        Publisher(f"ipc://{tmp_path}/out", None)
