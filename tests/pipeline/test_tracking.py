import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from prismd.pipeline.tracking import MAX_TRACKS, Tracker


def boxes(*centres, side=6):
    return np.array([[x - side / 2, y - side / 2, x + side / 2, y + side / 2] for x, y in centres])


def test_small_objects_that_cross_keep_their_ids():
    tracker = Tracker()
    ids = [tracker.update(n, boxes((15 * n, 0), (140 - 15 * n, 2))) for n in range(10)]
    assert ids == [[1, 2]] * 10


def test_a_track_coasts_through_misses_and_dropped_frames_and_then_ends():
    tracker = Tracker(patience=2)
    for n in range(3):
        tracker.update(n, boxes((12 * n, 0)))
    assert tracker.update(3, boxes()) == []
    assert tracker.update(9, boxes((108, 0))) == [1]
    for n in 10, 11, 12:
        tracker.update(n, boxes())
    assert not tracker.alive
    assert tracker.update(13, boxes((156, 0))) == [130_001]


def test_a_track_prefers_its_class_but_survives_a_change():
    tracker = Tracker()
    tracker.update(0, boxes((0, 0), (4, 0)), [0, 1])
    assert tracker.update(1, boxes((1, 0), (3, 0)), [1, 0]) == [2, 1]
    assert Tracker().update(0, boxes((0, 0)), [0]) == tracker.update(2, boxes((6, 0)), [5])


def test_a_far_or_much_larger_object_is_another():
    tracker = Tracker()
    tracker.update(0, boxes((0, 0)))
    assert tracker.update(1, np.vstack([boxes((200, 0)), boxes((0, 0), side=80)])) == [
        10_001,
        10_002,
    ]


def test_a_tracker_that_takes_over_repeats_no_id():
    crowd = np.mgrid[:500:10, :600:10].reshape(2, -1).T
    first = Tracker()
    used = {each for n in range(3) for each in first.update(n, boxes(*crowd + 1_000 * n))}
    assert len(used) == 3 * len(crowd)
    assert not used & {*Tracker().update(3, boxes(*crowd))}


@given(st.lists(st.lists(st.tuples(st.floats(0, 50), st.floats(0, 50)), max_size=6), max_size=6))
def test_no_two_boxes_of_a_frame_share_an_id(frames):
    tracker = Tracker()
    for n, centres in enumerate(frames):
        assert len(set(tracker.update(n, boxes(*centres)))) == len(centres)


def test_a_crowd_keeps_its_ids_and_endless_clutter_has_a_limit():
    tracker, grid = Tracker(patience=10_000), np.mgrid[:400:10, :400:10].reshape(2, -1).T
    assert tracker.update(0, boxes(*grid)) == tracker.update(1, boxes(*grid + 2))
    for n in range(2, 8):
        tracker.update(n, boxes(*grid + 1000 * n))
    assert len(tracker.alive) == MAX_TRACKS
