"""Frames in shared memory."""

import os

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from prismd import wire
from prismd.daemon.hosting import frame_pool
from prismd.messages import Frame


@given(st.lists(st.tuples(st.sampled_from([1, 200, 300]), st.booleans()), max_size=30))
def test_no_frame_is_overwritten_while_any_view_of_it_is_kept(monkeypatch, plan):
    monkeypatch.setattr(frame_pool, "ROOM_BYTES", 0)
    descriptor = frame_pool.create()
    driver, daemon, kept = (
        frame_pool.SharedFramePool(descriptor),
        frame_pool.SharedFramePool(descriptor),
        {},
    )
    os.close(descriptor)
    for seq, (rows, keep) in enumerate(plan):
        parts = wire.encode(Frame(source="", time_ns=0, seq=seq, data=np.full((rows, 50), seq)))
        place = driver.put(parts[2])
        assert place or kept
        view = wire.decode([*parts[:2], daemon.get(place)] if place else parts).data.T[3:]
        if keep:
            kept[seq] = view
        del view
    assert all((view == seq).all() for seq, view in kept.items())
