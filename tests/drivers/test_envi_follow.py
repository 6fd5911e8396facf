import os
import random
import shutil
import time
from dataclasses import dataclass

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prismd.drivers import envi_follow, headwall_logs, outbox
from prismd.drivers.bookmark import Bookmark
from prismd.drivers.envi_follow import EnviFollow
from prismd.drivers.headwall_logs import Stamps
from prismd.errors import InputError
from prismd.messages import Frame, Gap, Idle, Pose, State
from prismd.sim.envi_replay import EnviReplay

LINES = np.arange(10 * 3 * 4, dtype="<u2").reshape(10, 3, 4)  # lines, bands, samples
HEADER = (
    "ENVI\nsamples = 4\nbands = 3\nlines = {}\ndata type = 12\ninterleave = bil\n;AOI top = 5\n"
)


@dataclass
class Link:
    source: str = "vnir"
    first_seq: int = 0

    def wait(self, seconds):
        time.sleep(seconds)
        return True


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    """These tests write their stamps before they read, so there is nothing to wait for."""
    monkeypatch.setattr(headwall_logs, "PATIENCE_S", 0)


class Follower:
    """The driver, with the daemon's part in keeping its place."""

    def __init__(self, folder):
        self.driver, self.bookmark, self.messages = EnviFollow(folder=folder), Bookmark(), None
        self.frames, self.gaps, self.problem = [], [], None
        self.restart()

    def restart(self):
        if self.messages:
            self.messages.close()
        saved = msgspec.json.decode(msgspec.json.encode(self.bookmark), type=Bookmark)
        link = Link(first_seq=self.frames[-1].seq + 1 if self.frames else 0)
        self.messages = self.driver.resume(link, saved)

    def run(self, frames=None):
        """For so many frames, or until it has nothing left to do."""
        goal, idle = None if frames is None else len(self.frames) + frames, 0
        while len(self.frames) != goal and idle < 3:
            message = next(self.messages)
            idle = idle + 1 if isinstance(message, Idle) else 0
            if isinstance(message, Frame):
                self.frames.append(message)
                self.bookmark = Bookmark(self.bookmark.values, self.bookmark.frames_since + 1)
            elif isinstance(message, Gap):
                self.gaps.append(message)
            elif isinstance(message, State) and message.name == "bookmark":
                self.bookmark = Bookmark(message.values)
            elif isinstance(message, State):
                self.problem = message.values.get("problem")
        return [int(frame.data[0, 0]) for frame in self.frames]


@pytest.fixture
def follower(tmp_path, monkeypatch):
    for name in "POLL_S", "LOOK_AROUND_S", "HEADER_WRITING_S", "SETTLE_S":
        monkeypatch.setattr(envi_follow, name, 0)
    monkeypatch.setattr(outbox, "IDLE_S", 0)
    monkeypatch.setattr(headwall_logs, "LOOK_S", 0)
    yield (made := Follower(tmp_path))
    made.messages.close()


def write(path, numbers, stated=None):
    """Append lines that are filled with these numbers."""
    if stated is not None:
        path.with_suffix(".hdr").write_text(HEADER.format(stated))
    append(path, np.repeat(np.array(numbers, "<u2"), 12).tobytes())


def take(messages, count):
    busy = (message for message in messages if not isinstance(message, Idle))
    return [next(busy) for _ in range(count)]


def append(path, data):
    with path.open("ab") as file:
        file.write(bytes(data))


def assert_lines(frames, first):
    assert [frame.seq for frame in frames] == list(range(first, first + len(frames)))
    assert all(np.array_equal(frame.data.T, LINES[frame.seq]) for frame in frames)


def test_lines_arrive_whole_and_in_order_across_roll_over(tmp_path):
    (tmp_path / "raw_0.hdr").write_text(HEADER.format(0))
    messages = EnviFollow(folder=tmp_path).messages(Link())
    append(tmp_path / "raw_0", LINES[:2].tobytes()[:-5])
    assert_lines(take(messages, 1), 0)
    assert isinstance(next(messages), Idle)
    append(tmp_path / "raw_0", LINES[:2].tobytes()[-5:])
    (tmp_path / "raw_0.hdr").write_text(HEADER.format(2))
    append(tmp_path / "raw_10", LINES[6:].tobytes())  # neither of these has a header yet
    append(tmp_path / "raw_2", LINES[2:6].tobytes())
    assert_lines(take(messages, 9), 1)
    messages.close()


def test_a_cut_file_is_a_gap_and_later_lines_keep_their_numbers(tmp_path):
    for first, data in (0, LINES[:3].tobytes()[:-1]), (5, LINES[5:].tobytes()):
        (tmp_path / f"raw_{first}.hdr").write_text(HEADER.format(5))
        append(tmp_path / f"raw_{first}", data)
        os.utime(tmp_path / f"raw_{first}", (0, 0))
    messages = EnviFollow(folder=tmp_path).messages(Link())
    received = take(messages, 8)
    assert [type(each) for each in received] == [Frame] * 2 + [Gap] + [Frame] * 5
    assert (received[2].first, received[2].count) == (2, 3)
    assert_lines(received[3:], 5)
    messages.close()


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="absent"):
        EnviFollow(folder=tmp_path / "absent").check()


def write_stamps(path, lines):
    path.write_text("Frame#\tTimestamp\n" + "".join(f"0\t{2857 * y}\n" for y in lines))


@pytest.mark.parametrize("before", [0, 3, 4, 6])
def test_stamps_turn_dropped_lines_into_gaps_also_after_a_restart(follower, tmp_path, before):
    numbers = [0, 1, 2, 3, 7, 8, 9, 10, 11, 12]
    for name, part in (0, slice(0, 4)), (4, slice(4, 10)):
        (tmp_path / f"raw_{name}.hdr").write_text(HEADER.format(len(LINES[part])))
        append(tmp_path / f"raw_{name}", LINES[part].tobytes())
        write_stamps(tmp_path / f"frameIndex_{name}.txt", numbers[part])
    follower.run(frames=before)
    follower.restart()
    follower.run()
    assert [(gap.first, gap.count) for gap in follower.gaps] == [(4, 3)]
    assert [frame.seq for frame in follower.frames] == numbers
    assert np.array_equal([frame.data.T for frame in follower.frames], LINES)


def test_stamps_that_come_only_when_a_file_closes_still_reveal_its_drops(tmp_path):
    (tmp_path / "raw_0.hdr").write_text(HEADER.format(8))
    append(tmp_path / "raw_0", LINES[:8].tobytes())
    messages = EnviFollow(folder=tmp_path).messages(Link())
    assert_lines(take(messages, 8), 0)
    write_stamps(tmp_path / "frameIndex_0.txt", [0, 1, 2, 3, 4, 9, 10, 11])
    append(tmp_path / "raw_8", LINES[8:].tobytes())
    gap, *frames = take(messages, 3)
    messages.close()
    assert (gap.first, gap.count, gap.reason) == (5, 0, "dropped")
    assert_lines(frames, 8)


def test_lines_that_are_read_late_keep_the_time_at_which_they_were_written(tmp_path):
    (tmp_path / "raw_0.hdr").write_text(HEADER.format(10) + "fps = 10\n")
    append(tmp_path / "raw_0", LINES.tobytes())
    os.utime(tmp_path / "raw_0", (1000, 1000))
    messages = EnviFollow(folder=tmp_path).messages(Link())
    seconds = [frame.time_ns / 1e9 for frame in take(messages, 10)]
    assert seconds == pytest.approx(1000 + np.arange(-9, 1) / 10, abs=1e-6)
    messages.close()


def test_a_line_without_a_stamp_gets_no_position_from_headwalls_log(tmp_path):
    (tmp_path / "raw_0.hdr").write_text(HEADER.format(1))
    append(tmp_path / "raw_0", LINES[0].tobytes())
    rows = (f"0\t0\t90\t45\t9\t100\t{i}\t2026/04/14 12:00:0{i}\t1\t0\n" for i in range(3))
    (tmp_path / "imu_gps.txt").write_text("".join(rows))
    messages = EnviFollow(folder=tmp_path).messages(Link())
    lost, frame = take(messages, 2)
    messages.close()
    assert lost == Pose(source="vnir", time_ns=frame.time_ns)


@given(st.lists(st.sampled_from(["1", "2857", "9e99", "nan", "x", "\t", "\n", "\n", ",5", "-"])))
def test_any_growing_stamps_give_a_time_or_none(tmp_path, words):
    (tmp_path / "frameIndex_0.txt").write_text("".join(words))
    (stamps := Stamps(Link())).begin(tmp_path / "raw_0")
    for line in range(8):
        stamp, dropped = stamps.of(line)
        assert dropped >= 0 and np.isfinite(stamp or 0)
    stamps.late_drops()


def test_stamps_of_which_half_repeat_tell_nothing_of_dropped_lines(tmp_path):
    write_stamps(tmp_path / "frameIndex_0.txt", [0, 0, 1, 1, 2])
    (stamps := Stamps(Link())).begin(tmp_path / "raw_0")
    assert [stamps.of(line)[1] for line in range(6)] == [0] * 6
    assert not stamps.late_drops()


def test_a_replay_without_navigation_still_reports_dropped_lines(tmp_path):
    (tmp_path / "raw_0.hdr").write_text(HEADER.format(10))
    append(tmp_path / "raw_0", LINES.tobytes())
    write_stamps(tmp_path / "frameIndex_0.txt", [0, 1, 2, 3, 7, 8, 9, 10, 11, 12])
    messages = list(EnviReplay(path=tmp_path / "raw_0", speed="max").messages(Link()))
    gap = messages.pop(4)
    assert (gap.first, gap.reason) == (4, "dropped")
    assert_lines(messages, 0)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("again", [[1, 2], [3, 4], [3, 4, 5]])
def test_a_folder_that_was_emptied_is_read_afresh(follower, tmp_path, again, restart):
    write(tmp_path / "raw_0", [1, 2], stated=2)
    write(tmp_path / "raw_2", [9], stated=1)
    follower.run()
    if restart:
        follower.restart()
    time.sleep(0.02)  # a file's birth is timed by the kernel's tick
    for each in tmp_path.iterdir():
        each.unlink()
    write(tmp_path / "raw_0", again, stated=len(again))
    assert follower.run() == [1, 2, 9, *again]


@pytest.mark.parametrize("again", [[7], [7, 8, 9], [7, 8, 9, 10]])
def test_a_file_that_is_rewritten_is_read_again_after_a_gap(follower, tmp_path, again):
    write(tmp_path / "raw_0", [1, 2, 3], stated=0)
    follower.run(frames=1)
    os.truncate(tmp_path / "raw_0", 0)
    write(tmp_path / "raw_0", again)
    assert follower.run() == [1, *again]
    assert "rewritten" in follower.gaps[0].detail


@pytest.mark.parametrize("header", [None, "", "\0" * 99])
def test_a_file_without_a_header_borrows_a_later_one(follower, tmp_path, header):
    if header is not None:
        (tmp_path / "raw_0.hdr").write_text(header)
    write(tmp_path / "raw_0", [1, 2])
    assert (follower.run(), "raw_0 waits for its header" in follower.problem) == ([], True)
    write(tmp_path / "raw_2", [3], stated=1)
    assert (follower.run(), follower.problem, follower.gaps) == ([1, 2, 3], None, [])


def test_an_unusable_header_is_a_gap_and_a_problem_until_it_is_mended(follower, tmp_path):
    write(tmp_path / "raw_0", [1], stated="many")
    with pytest.raises(InputError, match="lines"):
        follower.run()
    write(tmp_path / "raw_1", [2], stated=1)
    follower.restart()
    assert follower.run() == [2]
    assert [gap.detail for gap in follower.gaps] == [follower.problem]
    write(tmp_path / "raw_0", [], stated=1)
    assert (follower.run(), follower.problem) == ([2, 1], None)


def test_a_file_that_was_read_with_the_wrong_layout_is_read_again(follower, tmp_path):
    write(tmp_path / "raw_0", [1], stated=1)
    write(tmp_path / "raw_1", [2, 3])
    follower.run()
    (tmp_path / "raw_1.hdr").write_text(HEADER.format(1).replace("bands = 3", "bands = 6"))
    follower.run()
    assert (follower.frames[-1].data.shape, len(follower.gaps)) == ((4, 6), 1)


def test_a_writer_that_stalls_while_the_next_file_exists_loses_nothing(follower, tmp_path):
    write(tmp_path / "raw_0", [1], stated=0)
    write(tmp_path / "raw_2", [3], stated=0)
    follower.run()
    write(tmp_path / "raw_0", [2])
    assert (follower.run(), follower.gaps) == ([1, 3, 2], [])


def test_deleting_old_files_and_renaming_others_costs_a_restart_nothing(follower, tmp_path):
    for first in 0, 3, 6:
        write(tmp_path / f"raw_{first}", range(first, first + 3), stated=3)
    follower.run(frames=4)
    (tmp_path / "raw_0").unlink()
    for suffix in "", ".hdr":
        (tmp_path / f"raw_3{suffix}").rename(tmp_path / os.fsdecode(b"raw_3\xe9" + suffix.encode()))
    follower.restart()
    assert (follower.run(), follower.gaps) == ([*range(9)], [])


def test_a_folder_that_vanishes_is_a_problem_and_is_not_read_twice(follower, tmp_path):
    write(tmp_path / "raw_0", [1, 2], stated=0)
    follower.run()
    away = tmp_path.rename(f"{tmp_path}-away")
    follower.restart()
    follower.run()
    assert "has gone" in follower.problem and follower.problem in str(follower.gaps)
    write(away / "raw_0", [3])
    away.rename(tmp_path)
    assert (follower.run(), follower.problem) == ([1, 2, 3], None)


def test_the_next_flight_in_the_same_folder_has_its_own_clock(follower, tmp_path):
    for hour in 12, 14:
        shutil.rmtree(tmp_path)
        tmp_path.mkdir()
        rows = (f"0\t0\t90\t45\t9\t100\t{i}\t2026/04/14 {hour}:00:0{i}\t1\t0\n" for i in range(3))
        (tmp_path / "imu_gps.txt").write_text("".join(rows))
        write_stamps(tmp_path / "frameIndex_0.txt", [0])
        write(tmp_path / "raw_0", [hour], stated=1)
        follower.run()
    first, second = follower.frames
    assert second.time_ns - first.time_ns == pytest.approx(2 * 3_600e9)


@pytest.mark.parametrize("seed", [*range(60), 924])
def test_whatever_befalls_the_files_each_line_is_sent_once_or_lies_in_a_gap(
    follower, tmp_path, seed
):
    chance, files, lost, numbers = random.Random(seed), {}, [], iter(range(1, 9_999))
    seen = set()
    """Lines that were on the disk while the driver ran. Nobody can know of any others."""
    for _ in range(40):
        path = tmp_path / f"raw_{chance.randrange(4)}"
        step = chance.choice(["write"] * 3 + ["run", "run", "delete", "cut", "rename", "restart"])
        if step == "write":
            new = [next(numbers) for _ in range(chance.randint(1, 4))]
            files[path] = lines = files.get(path, []) + new
            write(path, new, chance.choice([0, None, len(lines)]))
        elif step == "run":
            follower.run(chance.choice([None, 2, 3]))
            seen.update(*files.values())
        elif step == "restart":
            follower.restart()
        elif path in files and step == "rename":
            new = tmp_path / f"raw_{chance.randrange(6)}"
            lost += [(files.get(new, []), len(follower.gaps))] * (new != path)
            files[path.replace(new)] = files.pop(path)
        elif path in files:
            lost.append((files.pop(path), len(follower.gaps)))
            path.unlink() if step == "delete" else os.truncate(path, 0)
    write(tmp_path / "raw_9", [0], stated=1)
    sent = follower.run()
    assert len(sent) == len(set(sent)) and set(sent) >= set().union(*files.values())
    unsent = [(set(lines) & seen - set(sent), lines, gaps) for lines, gaps in lost]
    for lines, gaps in ((lines, gaps) for missed, lines, gaps in unsent if missed):
        words = f"rewritten before its known end, after {len(set(lines) & set(sent))} lines"
        assert any(gap.detail.endswith(words) for gap in follower.gaps[gaps:])
