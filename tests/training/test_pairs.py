"""From a recording to labels, and to the band ratio."""

import shutil

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from prismd.errors import InputError
from prismd.formats.container import Attachment, Writer
from prismd.formats.recording import HEADER_NAME, VERSION, Header, Role, SourceHeader, entry
from prismd.formats.yolo_dataset import label_file, open_dataset
from prismd.sim.dual_band.block import BAND_RATIO, AcquisitionBlock
from prismd.training.dual_band.export import band_ratios
from prismd.training.dual_band.labelled import read_notes, read_pair
from prismd.training.dual_band.tracks import label_by_track
from tests.support import prismd

BLOCK = AcquisitionBlock(3, 400, 256, 6)


def record(path, frames):
    rig = SourceHeader({"kind": "dual-band"}, [{"kind": "dual-band", "band_ratio": BAND_RATIO}])
    header = Header(version=VERSION, prismd="0", name=path.stem, sources={"street": rig})
    writer = Writer(path, [Attachment(HEADER_NAME, msgspec.json.encode(header))], 0)
    with writer.file:
        writer.add_chunk([entry(Role.INPUT, frame.time_ns, frame) for frame in frames])
        writer.finish()
    return path


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    recording = record(folder / "yard.mcap", [f for n in range(9) for f in BLOCK.frames(n)])
    prismd("pairs", "export", recording, "--out", folder / "pairs", "--every", 4)
    return folder / "pairs"


@pytest.fixture
def named(exported, tmp_path):
    """Each object's one picture is in its class's folder, and the rest are clutter."""
    folder = shutil.copytree(exported, tmp_path / "pairs")
    tracks = read_notes(min(folder.glob("images/train/*"))).tracks
    for truth in BLOCK.truth(0):
        (track,) = (k for k, box in tracks.items() if box == pytest.approx(truth.box, abs=2))
        (place := folder / "tracks" / truth.label).mkdir()
        shutil.move(folder / f"tracks/unnamed/{track}.jpg", place)
    (folder / "tracks/unnamed").rename(folder / "tracks/clutter")
    return folder


def test_naming_each_track_once_labels_every_pair(named):
    assert prismd("pairs", "label", named).stdout == "pairs labelled: 3\n"
    dataset = open_dataset(named)
    for image, pulse in zip(dataset.images("train"), (0, 4, 8), strict=True):
        boxes = {dataset.names[int(row[4])]: row[:4] for row in read_pair(dataset, image)[1]}
        assert len(label_file(image).read_text().splitlines()) == 6
        assert boxes == {t.label: pytest.approx(t.box, abs=1.5) for t in BLOCK.truth(pulse)}
        assert read_notes(image).setup == {"ambient": "true", "band_ratio": "set"}


def test_a_pair_with_an_unnamed_track_gets_no_labels(named):
    min(named.glob("tracks/[!c]*")).rename(named / "tracks/unnamed")
    assert label_by_track(open_dataset(named), False) == {"waiting for a track's name": 3}
    assert not (named / "labels").exists()


def test_corrected_labels_are_replaced_only_on_request(named):
    label_by_track(dataset := open_dataset(named), False)
    (file := label_file(dataset.images("train")[0])).write_text("")
    label_by_track(dataset, False)
    assert not file.read_text()
    label_by_track(dataset, True)
    assert file.read_text()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda picture: picture.parent.rename(f"{picture.parent}x"), "did you mean"),
        (lambda picture: picture.rename(picture.with_stem("mine")), "keep its name"),
        (lambda picture: shutil.copy(picture, picture.parents[1] / "clutter"), "in one folder"),
        (lambda picture: shutil.rmtree(picture.parents[1]), "no track is named"),
    ],
)
def test_a_slip_in_naming_is_refused(named, spoil, cause):
    spoil(min(named.glob("tracks/[!c]*/*")))
    with pytest.raises(InputError, match=cause):
        label_by_track(open_dataset(named), False)


def panel(folder, counts, steps=4, daylight=40):
    """A panel amid foliage, in daylight, with a hot pixel and a glint."""
    rng, frames = np.random.default_rng(0), []
    for frame in (f for pulse in range(3) for f in BLOCK.frames(pulse)[:steps]):
        light = np.full((256, 256), (30, 70, 0, 0)[frame.optics.step], float)
        light[60:200, 60:200] = counts * (1, 1.37, 0, 0)[frame.optics.step]
        light += (daylight, 25)[frame.optics.step % 2] + rng.normal(0, 2, light.shape)
        light[100, 100], light[120:123, 120:123] = 255, 230 * (frame.optics.step < 2)
        optics = replace(frame.optics, steps=steps)
        frames.append(replace(frame, data=light.clip(0, 255).round().astype("u1"), optics=optics))
    return record(folder / "panel.mcap", frames)


def test_the_band_ratio_is_measured_whatever_the_stage_had(tmp_path):
    recording = panel(tmp_path, 80)
    assert float(prismd("pairs", "ratio", recording).stdout.split()[2]) == pytest.approx(
        1.37, 0.003
    )
    assert np.median(band_ratios(recording, None, (0, 0, 50, 50))) == pytest.approx(7 / 3, 0.01)


@pytest.mark.parametrize(
    ("counts", "steps", "daylight", "region", "cause"),
    [
        (1, 4, 40, None, "dark or clipped"),
        (190, 4, 40, None, "dark or clipped"),
        (80, 4, 200, None, "dark or clipped"),
        (80, 2, 40, None, "ambient = true"),
        (80, 4, 40, (0, 0, 300, 50), "within 256 × 256"),
    ],
)
def test_a_panel_that_gives_no_ratio_is_refused(tmp_path, counts, steps, daylight, region, cause):
    with pytest.raises(InputError, match=cause):
        band_ratios(panel(tmp_path, counts, steps, daylight), None, region)
