"""Frames are compressed when there is time, and none is dropped when there is not."""

import time

import numpy as np
import pytest

from prismd.daemon.config import RecordSettings
from prismd.daemon.recording import recorder
from prismd.daemon.recording.compressor import FrameCompressor
from prismd.formats import compression, container
from prismd.formats.recording import Role, entry, read_messages
from prismd.messages import Frame


def frame(seq):
    return Frame(source="cam", time_ns=0, seq=seq, data=np.full((64, 64), seq, np.uint16))


def record(path, stages_lag=False, **settings):
    """Returns how many of 100 frames were compressed."""
    session = recorder.RecordingSession(
        path, True, RecordSettings(**settings), lambda: ({}, {}), lambda: stages_lag
    )
    session.open(0)
    for seq in range(100):
        session.add(Role.INPUT, frame(seq))
    session.close()
    assert [each.data[0, 0] for each in read_messages(path)] == [*range(100)]
    return sum(
        each.compressed for each in container.read(path) if isinstance(each, container.Entry)
    )


@pytest.mark.parametrize(
    ("how", "count"), [({}, 100), ({"stages_lag": True}, 0), ({"compress": False}, 0)]
)
def test_frames_are_compressed_unless_the_stages_need_the_time(tmp_path, monkeypatch, how, count):
    monkeypatch.setattr(recorder, "LAG_S", 60)
    assert record(tmp_path / "a.mcap", **how) == count


def test_a_recorder_that_falls_behind_writes_raw_frames(tmp_path, monkeypatch):
    quick = compression.compress
    monkeypatch.setattr(compression, "compress", lambda *given: time.sleep(0.05) or quick(*given))
    assert record(tmp_path / "a.mcap") <= recorder.LAG_S / 0.05 + 1


def test_a_slow_disk_gets_compressed_frames_however_far_it_lags():
    compressor, raw = FrameCompressor(), entry(Role.INPUT, 0, frame(0))
    assert compressor.apply(raw, lagging=False).compressed
    assert not compressor.apply(raw, lagging=True).compressed
    compressor.wrote(1_000, seconds=10)
    assert compressor.apply(raw, lagging=True).compressed
