"""Power cuts, reused folders, slow radios and full disks."""

import json
import os
import shutil
import signal
from contextlib import closing

import pytest
import zmq

import prismd
from prismd.daemon import instance
from prismd.daemon.stream import detection_log
from prismd.daemon.stream.detection_log import DetectionLog
from prismd.errors import InputError
from prismd.messages import Frame
from tests.daemon.rig.harness import camera, logged, running, spawned, until
from tests.daemon.rig.parts import detection
from tests.daemon.rig.test_subscribing import append, gap, publishing, seqs
from tests.drivers.test_envi_follow import write
from tests.radio import radio
from tests.support import free_port


@pytest.fixture
def endpoint():
    return f"tcp://127.0.0.1:{free_port()}"


def test_no_restart_makes_a_followed_line_be_examined_twice_or_not_at_all(tmp_path):
    driver = {"kind": "envi-follow", "folder": tmp_path}
    sources = {"cam": {"driver": driver, "stages": [{"kind": "test-summing", "delay_s": 1e-4}]}}

    def examined():
        return [int(each.data[0, 0]) for each in daemon.heard.of(Frame)]

    write(tmp_path / "raw_0", range(100), stated=100)
    write(tmp_path / "raw_100", range(100, 200), stated=0)
    with running(sources) as daemon:
        until(lambda: len(examined()) >= 200)
        (tmp_path / "raw_0").unlink()
        write(tmp_path / "raw_100", range(200, 3_000))
        until(lambda: len(examined()) > 200)
        os.kill(daemon.supervisors["cam"].pid, signal.SIGKILL)
        until(lambda: len(examined()) >= 3_000)
    assert examined() == [*range(3_000)]
    write(tmp_path / "raw_100", [3_000])
    with running(sources) as daemon:
        assert until(examined) == [3_000]
        shutil.rmtree(tmp_path)
        assert f"cam: the folder {tmp_path} has gone" in until(daemon.problems)[0]


def test_a_killed_daemon_keeps_its_place_even_with_one_folder_for_all(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", os.environ["XDG_RUNTIME_DIR"])
    (config := tmp_path / "rig.toml").write_text(f"""
        publish.endpoint = "tcp://127.0.0.1:{free_port()}"
        view.enabled = false
        metrics.enabled = false
        sources.cam.driver = {{ kind = "envi-follow", folder = "." }}
        sources.cam.stages = [{{ kind = "test-summing", every = 1 }}]
    """)
    write(tmp_path / "raw_0", [100, 200], stated=0)
    with spawned(config):
        saved = until(lambda: next(instance.state_root().glob("*/bookmarks.json"), None))
        until(lambda: json.loads(saved.read_text())["cam"]["frames_since"] == 2)
    write(tmp_path / "raw_0", [300])
    with spawned(config) as daemon:
        until(lambda: len(logged()) > 2)
        daemon.terminate()
        assert daemon.wait() == 0
    assert [(each["seq"], each["score"]) for each in logged()] == [(0, 100), (1, 299), (2, 300)]


def test_a_log_in_the_folder_that_each_stop_empties_is_refused():
    inside = instance.runtime_roots()[0] / "rig/log"
    with pytest.raises(InputError, match="each stop empties"), instance.claim("rig", inside):
        pass


def cut_the_power(log, patch, lines):
    """Leave the files as they were after so many lines, under another boot."""
    (file,), mark = log.folder.glob("*.jsonl"), log.folder / "mark.json"
    os.close(log._file)
    kept = file.read_bytes().splitlines(keepends=True)[:lines]
    file.write_bytes(b"".join(kept) + bytes(99))
    stale = {"seq": lines, "position": sum(map(len, kept))}
    mark.write_text(json.dumps(json.loads(mark.read_text()) | stale))
    patch.setattr(detection_log, "_boot_id", lambda: "another")


@pytest.mark.parametrize("mark", ["stale", "empty", "missing"])
def test_a_station_that_resumes_after_a_power_cut_misses_nothing_new(
    tmp_path, endpoint, monkeypatch, caplog, mark
):
    before = DetectionLog(tmp_path)
    for seq in range(10):
        append(before, detection(seq))
    cut_the_power(before, monkeypatch, lines=6)
    if mark != "stale":
        os.truncate(tmp_path / "mark.json", 0) if mark == "empty" else (
            tmp_path / "mark.json"
        ).unlink()
    with closing(DetectionLog(tmp_path)) as after:
        assert (after.name, "lost power" in after.interrupted) == (before.name, True)
        assert (first := after.seq) >= 10 and after.position >= before.position
    with publishing(endpoint, tmp_path) as sender:
        sender.detect(2)
        for since, old in (10, []), (4, [4, 5]):
            with closing(prismd.subscribe(endpoint, since=since, timeout_s=30)) as detections:
                assert seqs(detections, len(old) + 2) == [*old, first, first + 1]
            assert f"detections {max(since, 6)} to {first - 1} are lost" in caplog.text


def test_no_more_is_published_than_a_restart_would_pass_over(tmp_path, monkeypatch):
    monkeypatch.setattr(detection_log, "UNSYNCED_DETECTIONS", 5)
    on_disk, fsync = [0], os.fsync

    def note(descriptor):
        if os.path.realpath(f"/proc/self/fd/{descriptor}").endswith(".jsonl"):
            on_disk.append(log.seq)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", note)
    with closing(DetectionLog(tmp_path)) as log:
        for seq in range(20):
            append(log, detection(seq))
            assert seq < on_disk[-1] + 5


def test_a_subscriber_is_told_what_the_log_no_longer_has(tmp_path, endpoint, caplog):
    with publishing(endpoint, tmp_path) as sender:
        sender.write(gap(0))
        next(tmp_path.glob("*.jsonl")).unlink()
        sender.detect(2)
        for since, told in (0, "part of the log is lost"), (50, "the log ends before seq 50"):
            with closing(prismd.subscribe(endpoint, since=since, timeout_s=30)) as detections:
                assert seqs(detections, 2) == [0, 1]
            assert told in caplog.text


def test_a_slow_radio_catches_up_once_and_new_detections_go_first(tmp_path, endpoint, caplog):
    with publishing(endpoint, tmp_path) as sender, radio(endpoint, 4_000) as link:
        sender.detect(40, label="m" * 200)
        with closing(prismd.subscribe(link.endpoint, since=0, timeout_s=30)) as detections:
            heard = seqs(detections, 1)
            sender.detect(1)
            heard += seqs(detections, 40)
    assert sorted(heard) == [*range(41)] and heard.index(40) < 35
    assert link.sent < 2 * sum(each.stat().st_size for each in tmp_path.glob("*.jsonl"))
    assert "new detections come ahead of the backlog" in caplog.text


def test_having_no_position_fix_is_a_problem_in_the_status_and_the_heartbeat(endpoint):
    source = camera()
    source["stages"].append({"kind": "georeference", "fov_deg": 20, "ground_m": 0})
    with (
        running({"cam": source}, publish={"endpoint": endpoint}) as daemon,
        zmq.Context() as context,
        context.socket(zmq.SUB) as station,
    ):
        (problem,) = until(daemon.problems)
        station.subscribe("heartbeat/")
        station.connect(endpoint)
        assert json.loads(station.recv_multipart()[1])["problems"] == [problem]
    assert "no position fix" in problem


def test_a_log_that_cannot_be_written_at_the_stop_is_an_error(tmp_path):
    (tmp_path / "file").touch()
    with (
        pytest.raises(InputError, match="4 detections from seq 0 on are not in the log"),
        running({"cam": camera(frames=20)}, log={"folder": tmp_path / "file/log"}) as daemon,
    ):
        daemon.ended()
