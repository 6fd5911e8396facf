"""Images, stacks, video and ordinary cameras, through `detect`, `replay` and `run`."""

import json
import signal
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import av
import cv2
import numpy as np
import pytest
import tifffile

from prismd.errors import InputError
from prismd.formats import video
from prismd.formats.sequence import numbered, read_sequence
from prismd.messages import Detection, Frame, Gap
from prismd.sim.road import Road, RoadView
from prismd.sim.road_dataset import SHOT
from tests.daemon.rig.harness import command, frames_pass, replayed, running, until
from tests.rtsp import RtspCamera
from tests.support import PRISMD, free_port
from tests.yolo_models import SHIPPED, brightness_model


def scene(seq):
    """A red cell that moves to the right, and a blue one that stays."""
    picture = np.full((64, 64, 3), 30, np.uint8)
    picture[8:16, 8 * (seq % 8) :, 0][:, :8] = picture[48:56, 16:24, 2] = 255
    return picture


def cells(seq):
    return [(seq, "channel0", [8 * seq, 8, 8 * seq + 8, 16]), (seq, "channel2", [16, 48, 24, 56])]


def film(path, pictures, codec="libx264", form="yuv420p", rotation=0):
    index_first = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    with av.open(path, "w", options=index_first) as file:
        stream = file.add_stream(codec, 25)
        coder = stream.codec_context
        (coder.height, coder.width), coder.pix_fmt = pictures[0].shape[:2], form
        if rotation:
            stream.set_display_rotation(rotation)
        for each in pictures:
            file.mux(
                stream.encode(av.VideoFrame.from_ndarray(each, form if each.ndim == 2 else "rgb24"))
            )
        file.mux(stream.encode())
    return path


def folder_of(path, pictures, names=None):
    path.mkdir()
    for name, each in zip(names or range(8, 8 + len(pictures)), pictures, strict=True):
        cv2.imwrite(path / f"{name}.png", each[..., ::-1] if each.ndim == 3 else each)
    return path


def stack_of(path, pictures, **options):
    tifffile.imwrite(path, np.array(pictures), **options)
    return path


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def boxes(detections):
    return sorted((d["frame"], d["label"], [*d["box"]], d["score"]) for d in detections)


def everywhere(path, model):
    """The boxes, once all three commands have given the same."""
    out = path.with_name("out")
    command("detect", path, "--model", model, "--out", out)
    logs = sorted(out.glob("*/detections.jsonl"), key=lambda log: int(log.parent.name))
    apart = [d | {"frame": seq} for seq, log in enumerate(logs) for d in lines(log)]
    detected = boxes(apart or lines(out / "detections.jsonl"))
    driver = {"kind": "files", "path": path, "speed": "max"}
    with running({"cam": {"driver": driver, "stages": [{"kind": "yolo", "model": model}]}}) as rig:
        rig.ended()
    ran = sorted((d.frame, d.label, [*d.box], d.score) for d in rig.heard.of(Detection))
    assert detected == boxes(replayed(path, "--model", model)) == ran
    return [each[:3] for each in detected]


def read(path):
    return list(numbered(read_sequence(path), ""))


@pytest.fixture
def model(tmp_path):
    return brightness_model(tmp_path / "m.onnx", 3)


@pytest.mark.parametrize(
    ("name", "write"),
    [("a", folder_of), ("a.mp4", film), ("a.tif", stack_of)],
)
def test_every_command_finds_the_same_true_boxes(tmp_path, model, name, write):
    path = write(tmp_path / name, [*map(scene, range(5))])
    assert everywhere(path, model) == [each for seq in range(5) for each in cells(seq)]


@pytest.mark.parametrize("write", [folder_of, stack_of])
def test_bare_mosaics_of_twelve_bits_need_no_settings(tmp_path, write):
    view = RoadView(Road(seed=1))
    mosaics = [view.render(replace(SHOT, frame=n, time_s=n / 5, bits=12)) for n in range(2)]
    assert {seq for seq, *_ in everywhere(write(tmp_path / "a.tif", mosaics), SHIPPED)} == {0, 1}


def test_pages_are_planes_for_a_model_with_as_many_channels(tmp_path, model):
    path = stack_of(tmp_path / "a.tif", np.moveaxis(scene(0), 2, 0), photometric="minisblack")
    assert everywhere(path, model) == cells(0)


@pytest.mark.parametrize("rotation", [0, 90, 180])
def test_a_video_has_the_pixels_that_opencv_sees(tmp_path, rotation):
    path = film(tmp_path / "a:%d.mp4", [scene(n)[:56] for n in range(3)], rotation=rotation)
    peer = cv2.VideoCapture(path)
    for frame in read(path):
        assert abs(np.dstack(frame.data[::-1]) - peer.read()[1].astype(int)).max() <= 2
    assert frame.seq == 2


def test_grey_video_and_compressed_stacks_keep_their_depth(tmp_path):
    images = np.random.default_rng(0).integers(0, 4096, (3, 32, 48), np.uint16)
    cv2.imwritemulti(tmp_path / "lzw.tif", list(images))
    for path in film(tmp_path / "a.mkv", images, "ffv1", "gray16le"), tmp_path / "lzw.tif":
        assert np.array_equal([frame.data for frame in read(path)], images)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.tif"])
@pytest.mark.parametrize("harm", ["none", "cut", "hole"])
def test_damage_is_a_gap_and_nothing_else_is(tmp_path, name, harm):
    pictures = np.random.default_rng(0).integers(0, 255, (60, 64, 64, 3), np.uint8)
    if (path := tmp_path / name).suffix == ".tif":
        stack_of(path, pictures, compression="zlib")
    else:
        film(path, pictures)
    data = path.read_bytes()
    half = len(data) // 2
    harmed = {
        "none": data,
        "cut": data[:half],
        "hole": data[:half] + bytes(9000) + data[half + 9000 :],
    }
    path.write_bytes(harmed[harm])
    kinds = [type(each) for each in read(path)]
    assert kinds == [Frame] * 60 if harm == "none" else Gap in kinds
    assert kinds.count(Frame) > 20


def test_an_unreadable_file_costs_its_own_frame(tmp_path, model):
    folder = folder_of(tmp_path / "a", [*map(scene, range(3))])
    (folder / "9.png").write_bytes(b"")
    command("replay", folder, "--model", model, "--speed", "max", "--out", tmp_path / "out")
    assert [d["frame"] for d in lines(tmp_path / "out/detections.jsonl")] == [0, 0, 2, 2]
    (gap,) = lines(tmp_path / "out/gaps.jsonl")
    assert (gap["first"], gap["count"], "9.png" in gap["detail"]) == (1, 1, True)


@pytest.mark.parametrize("verb", ["detect", "replay"])
def test_bad_input_is_named(tmp_path, model, monkeypatch, verb):
    (tmp_path / "text.mp4").write_text("no video")
    (tmp_path / "empty").mkdir()
    good, closed = film(tmp_path / "a.mp4", [scene(0)]), f"127.0.0.1:{free_port()}/a"
    for arguments, cause in [
        ((tmp_path / "text.mp4", "--model", model), "text.mp4: cannot read video"),
        ((tmp_path / "gone.mp4", "--model", model), "gone.mp4: No such file"),
        ((tmp_path / "empty", "--model", model), "this folder has no"),
        ((f"rtsp://me:secret@{closed}", "--model", model), f"rtsp://{closed}: .* refused"),
        ((good,), "needs? a YOLO --model"),
    ]:
        with pytest.raises(InputError, match=cause) as error:
            command(verb, *arguments, "--out", tmp_path / "out")
        assert "secret" not in str(error.value)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(InputError, match=r"pip install 'prismd\[video\]'"):
        command(verb, good, "--model", model, "--out", tmp_path / "out")


def test_named_angles_make_cycles_whose_stokes_planes_are_saved(tmp_path):
    """The dimmest image comes last, and must not pass for the full scale."""
    angles = {"a_000": 0, "a_045": 45, "a_090": 90, "a_135": 135}
    light = [1500 * (1 + 0.9 * np.cos(2 * np.radians(a - 45))) for a in angles.values()]
    folder = folder_of(tmp_path / "in", [np.full((8, 8), v, np.uint16) for v in light], angles)
    (config := tmp_path / "rig.toml").write_text('[[sources.cam.stages]]\nkind = "stokes"')
    arguments = folder, "--config", config, "--out", tmp_path / "out"
    command("detect", *arguments)
    assert not lines(tmp_path / "out/gaps.jsonl")
    command("replay", *arguments, "--speed", "max", "--save", "stokes", "--save", "raw")
    (saved,) = (tmp_path / "out/frames/cam.stokes").glob("*.tif")
    assert tifffile.imread(saved)[:, 4, 4] == pytest.approx([3000, 0.9, np.pi / 4], 2e-3)
    assert len([*(tmp_path / "out/frames/cam.raw").glob("*.tif")]) == 4
    with pytest.raises(InputError, match="nothing is overwritten"):
        command("replay", *arguments, "--save", "stokes")
    with pytest.raises(InputError, match="did you mean 'stokes'"):
        command("replay", *arguments, "--save", "stoks")
    with pytest.raises(InputError, match="needs grey images"):
        command("replay", folder_of(tmp_path / "rgb", [scene(0)] * 4, angles), "--config", config)


@pytest.fixture
def camera():
    (camera := RtspCamera(scene(0))).start()
    camera.address = f"rtsp://me:secret@127.0.0.1:{camera.port}/live"
    yield camera
    camera.stop()


def test_a_stream_that_drops_and_returns_gives_one_gap(tmp_path, model, camera):
    driver = {"kind": "video-camera", "address": camera.address}
    source = {"driver": driver, "stages": [{"kind": "yolo", "model": model}]}
    with running({"cam": source}, to=tmp_path / "a.mcap") as rig:
        frames_pass(rig, 5)
        camera.stop()
        until(lambda: "refused" in str(rig.problems()))
        assert "secret" not in str(rig.status())
        camera.start()
        frames_pass(rig, 5)
        assert not rig.problems()
    (gap,) = rig.heard.of(Gap)
    frames = [frame.seq for frame in rig.heard.of(Frame)]
    assert frames == [*range(len(frames))]
    assert (gap.reason, gap.count, 5 <= gap.first <= frames[-1]) == ("missing", 0, True)
    assert len(rig.heard.of(Detection)) == 2 * len(frames)
    assert b"secret" not in (tmp_path / "a.mcap").read_bytes()


def test_a_stream_that_falls_silent_is_a_gap(camera, monkeypatch):
    monkeypatch.setattr(video, "TIMEOUT_S", 1.5)
    with closing(video.read_camera(camera.address)) as messages:
        next(messages)
        camera.frozen = True
        assert "127.0.0.1" in next(each for each in messages if isinstance(each, Gap)).detail


@pytest.mark.parametrize("verb", ["detect", "replay"])
def test_a_stream_is_searched_until_ctrl_c_and_lost_frames_are_a_gap(tmp_path, model, camera, verb):
    camera.skip, out = range(30, 40), tmp_path / "out"
    arguments = [*PRISMD, verb, camera.address, "--model", model, "--out", out]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            until(lambda: (out / "gaps.jsonl").exists() and lines(out / "gaps.jsonl"), 60)
        finally:
            process.send_signal(signal.SIGINT)
        assert b"secret" not in process.stdout.read()
    assert process.returncode == 0
    assert "no frame for 0.22 s" in lines(out / "gaps.jsonl")[0]["detail"]
    assert [each[:3] for each in boxes(lines(out / "detections.jsonl"))[:2]] == cells(0)
