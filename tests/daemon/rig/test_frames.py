"""Frames for subscribers, and for the disk."""

import json
import os
import subprocess
import sys
from contextlib import closing
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zmq

import prismd
from prismd.cli.shipped import FOLDER
from prismd.daemon import frame_server
from prismd.daemon.config import load_rig
from prismd.keys import make_keys
from prismd.messages import Detection, Frame, Gap, Scores
from tests.daemon.rig.harness import camera, command, frames_pass, replayed, running
from tests.daemon.rig.parts import SENSOR, line
from tests.support import blocks, free_port


def shipped(name):
    return dict(load_rig(FOLDER / f"{name}.toml").sources)


@pytest.mark.parametrize("samples", [16, 140_000], ids=["socket", "shared memory"])
def test_frames_come_whole_and_are_never_overwritten(samples):
    with running({"cam": camera(samples=samples, rate_hz=50)}):
        got = list(islice(prismd.frames("cam", "test-summing", 60), 20))
        assert ("prismd-subscriber" in Path("/proc/self/maps").read_text()) or samples == 16
    assert all(b.seq - a.seq - 1 == b.missed for a, b in pairwise(got))
    for frame in got:
        assert frame.sensor == SENSOR
        assert np.array_equal(frame.data, line(frame.seq, samples))


@pytest.mark.parametrize("idle_s", [0.1, 60], ids=["stalled", "slow"])
def test_one_that_lags_gets_the_newest_is_told_and_costs_no_detection(monkeypatch, idle_s):
    monkeypatch.setattr(frame_server, "IDLE_S", idle_s)
    monkeypatch.setattr(frame_server, "ROOM_BYTES", 10 * line(0).nbytes)
    with running({"cam": camera()}) as rig, closing(prismd.frames("cam", timeout_s=60)) as frames:
        first = next(frames)
        frames_pass(rig, 100)
        later = next(frames)
    assert later.missed == later.seq - first.seq - 1 >= 89
    assert not rig.heard.of(Gap)
    assert [d.frame for d in rig.heard.of(Detection)] == [*range(0, len(rig.heard.of(Frame)), 5)]


def test_the_manual_s_scripts_get_dolp_from_the_simulated_rig():
    library, plain = blocks("docs/subscribing.md", "python")[2:]
    assert len([each for each in plain.splitlines() if each]) <= 10
    with running(shipped("sim-polarisation-camera")) as rig:
        for script in library, plain.replace("default", "unpublished"):
            with subprocess.Popen([sys.executable, "-uc", script], stdout=subprocess.PIPE) as user:
                seq, _, dolp = user.stdout.readline().split()
                user.kill()
            frames_pass(rig, 1, "road")
            planes = rig.heard.of(Frame)[int(seq)].data
            assert float(dolp) == pytest.approx(np.nanmean(planes[1]), 1e-5)


def test_a_bad_request_is_answered_and_others_are_still_served(tmp_path):
    with running({"cam": camera(samples=140_000, rate_hz=20)}) as rig, zmq.Context() as context:
        for arguments, cause in [(["x"], "choose from cam"), (["cam", "stokes"], "no stage")]:
            with pytest.raises(prismd.InputError, match=cause):
                next(prismd.frames(*arguments))
        with context.socket(zmq.REQ) as socket:
            socket.connect(rig.addresses["frames"])
            for request in b"", b"\xff", b"[" * 900, b'{"source": "cam", "afer": 0}':
                socket.send(request)
                assert socket.recv_multipart()[0] == b"error"
            with (tmp_path / "notes").open("wb") as other:
                reused = os.memfd_create("since given to another subscription")
                for file, wrong_by in (other.fileno(), 0), (reused, 1):
                    buffer = file, os.fstat(file).st_ino + wrong_by
                    socket.send_json({"source": "cam", "buffer": buffer})
                    assert socket.recv_multipart()[2]
                    assert not os.fstat(file).st_size
                os.close(reused)
        assert (rig.place.folder / "frames").stat().st_mode & 0o777 == 0o600


def test_a_subscriber_waits_for_a_daemon_and_outlasts_it():
    with pytest.raises(TimeoutError, match="no daemon is running"):
        next(prismd.frames("cam", timeout_s=0.1))
    with closing(prismd.frames("cam", timeout_s=60)) as frames:
        for samples in 16, 32:
            with running({"cam": camera(samples=samples)}):
                assert len(next(frames).data) == samples


def test_only_a_station_with_keys_gets_frames_over_tcp(tmp_path):
    for name in "ours", "other":
        make_keys(tmp_path / name, "station")
    (tmp_path / "other/station/rig.key").write_bytes((tmp_path / "ours/rig/rig.key").read_bytes())
    endpoint = f"tcp://127.0.0.1:{free_port()}"
    remote = {"keys": tmp_path / "ours/rig", "publish": None, "frames": endpoint}
    with running({"cam": camera()}, remote=remote), zmq.Context() as context:
        frame = next(
            prismd.frames("cam", None, 60, daemon=endpoint, keys=tmp_path / "ours/station")
        )
        assert np.array_equal(frame.data, line(frame.seq))
        with pytest.raises(TimeoutError):
            next(prismd.frames("cam", None, 0.5, daemon=endpoint, keys=tmp_path / "other/station"))
        with context.socket(zmq.REQ) as plain:
            plain.linger = 0
            plain.connect(endpoint)
            plain.send_json({"source": "cam"})
            assert not plain.poll(300)


def test_an_image_rig_saves_a_stage_s_frames_and_a_page_of_scores_for_each(tmp_path):
    record, out = {"after": ["stokes"]}, tmp_path / "out"
    with running(shipped("sim-spectropolarimetric"), tmp_path / "a.mcap", record=record) as rig:
        frames_pass(rig, 27, "grassland")
    command("export", tmp_path / "a.mcap", "--out", tmp_path / "live")
    replayed(tmp_path / "a.mcap", "--out", out, "--save", "stokes")
    for folder in tmp_path / "live", out / "frames":
        files = sorted((folder / "grassland.stokes").glob("*.tif"))
        for file, frame in zip(files, rig.heard.of(Frame), strict=True):
            assert np.array_equal(tifffile.imread(file), frame.data, equal_nan=True)
    with tifffile.TiffFile(out / "score.tif") as tiff:
        assert len(tiff.pages) >= 2
        for page, scores in zip(tiff.pages, rig.heard.of(Scores), strict=True):
            assert json.loads(page.description) == {"frame": scores.seq, "labels": [*scores.labels]}
            assert np.array_equal(page.asarray(), scores.data, equal_nan=True)
