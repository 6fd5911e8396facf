"""Exports keep what pixels mean. Foxglove's file is decoded with Foxglove's own classes."""

import json
from collections import defaultdict
from importlib import import_module

import msgspec
import numpy as np
import pytest
import tifffile
from mcap.reader import make_reader
from spectral.io import envi

import prismd
from prismd.formats.container import Attachment, Writer
from prismd.formats.export import export
from prismd.formats.images import open_image
from prismd.formats.recording import HEADER_NAME, Header, Recording, Role, SourceHeader, entry
from prismd.messages import Frame, Gap, Optics, Pose, Sensor
from tests.daemon.rig.harness import command
from tests.daemon.rig.parts import detection

IMAGE = Sensor(layout="image", units="counts", saturation=4_095, black_level=10)
MOSAIC = Sensor(layout="mosaic", saturation=4_095, mosaic_deg=((0, 135), (45, 90)))
GROUND = np.random.default_rng(0).integers(100, 200, (6, 8), np.uint16)
T0 = 1_718_452_800_123_456_789


def frame(seq, data, sensor=IMAGE, **optics):
    stamp = {"source": "cam", "time_ns": T0 + seq, "seq": seq}
    return Frame(**stamp, data=data, sensor=sensor, optics=Optics(**optics))


def record(folder, inputs, outputs=(), stages=()):
    header = Header(version=2, prismd="0", name="x", sources={"cam": SourceHeader({}, [*stages])})
    writer = Writer(folder / "a.mcap", [Attachment(HEADER_NAME, msgspec.json.encode(header))], 0)
    with writer.file:
        writer.add_chunk([entry(Role.INPUT, T0, each) for each in inputs])
        writer.add_chunk([entry(Role.OUTPUT, T0, each) for each in outputs]) if outputs else None
        writer.finish()
    return folder / "a.mcap"


def sweep(plan, cycles=2):
    """Of (wavelength, angle, exposure). The ground brightens with the wavelength."""
    for seq, (nm, degrees, us) in enumerate(plan * cycles):
        place = {"cycle": seq // len(plan), "step": seq % len(plan), "steps": len(plan)}
        data = GROUND * (nm // 100) * us + 10
        yield frame(seq, data, wavelength_nm=nm, analyser_deg=degrees, exposure_us=us, **place)


@pytest.mark.parametrize("form", [None, "tiff"])
def test_a_sweep_is_one_cube_at_one_exposure(tmp_path, form):
    frames = [*sweep([(700, 0, 1), (500, 0, 1), (600, 0, 2), (700, 45, 1)])]
    export(Recording(record(tmp_path, frames[:5] + frames[6:])), tmp_path / "out", form)
    folder = tmp_path / "out/cam"
    assert sorted({each.stem[-1] for each in folder.iterdir()}) == [*"0347"]
    cube = prismd.open_cube(folder / "00000000.hdr")
    assert cube.sensor.wavelength_nm == (500, 600, 700)
    assert np.array_equal(cube.read(), GROUND[..., None] * [5, 6, 7] + 10)
    assert prismd.open_cube(folder / "00000004.hdr").sensor.wavelength_nm == (600, 700)
    with tifffile.TiffFile(folder / "00000003.tif") as file:
        assert file.shaped_metadata[0]["optics"]["analyser_deg"] == 45
    if not form:
        theirs = envi.open(folder / "00000000.hdr")
        theirs.fid.close()
        assert theirs.bands.centers == [500, 600, 700]
        assert np.array_equal(theirs.open_memmap()[..., 1], frames[2].data)
        assert (cube.sensor.black_level, cube.optics.exposure_us) == (10, 1)


def test_each_angle_and_each_repeat_of_a_sweep_is_a_cube(tmp_path):
    plan = [(nm, at + (nm - 500) / 150, us) for nm in (500, 600) for at in (0, 90) for us in (1, 2)]
    export(Recording(record(tmp_path, sweep(plan, 1))), tmp_path / "out", None)
    cubes = [*map(prismd.open_cube, sorted(tmp_path.glob("out/cam/*.hdr")))]
    states = [(float(each.fields["analyser angle"]), each.optics.exposure_us) for each in cubes]
    assert states == [(0, 1), (0, 2), (90, 1), (90, 2)]
    assert {each.sensor.wavelength_nm for each in cubes} == {(500, 600)}


def test_lines_keep_their_wavelengths_and_scale_as_tiff(tmp_path):
    sensor = Sensor(units="reflectance", scale=1e3, wavelength_nm=tuple(range(500, 900, 50)))
    path = record(tmp_path, [frame(seq, GROUND, sensor) for seq in range(3)])
    export(Recording(path), tmp_path / "out", "tiff")
    cube = prismd.open_cube(tmp_path / "out/cam.tif")
    assert cube.sensor.wavelength_nm == sensor.wavelength_nm
    assert np.allclose(cube.read(), GROUND / 1e3)


def test_a_mosaic_keeps_its_angles(tmp_path):
    cell = 1000 + 500 * np.cos(2 * np.radians(np.array(MOSAIC.mosaic_deg) - 30))
    path = record(tmp_path, [frame(0, np.tile(cell.round().astype("u2"), (16, 16)), MOSAIC)])
    for form in "tiff", "envi":
        export(Recording(path), tmp_path / form, form)
    with tifffile.TiffFile(tmp_path / "tiff/cam/00000000.tif") as file:
        assert msgspec.convert(file.shaped_metadata[0]["sensor"], Sensor) == MOSAIC
    (again,) = prismd.open_cube(tmp_path / "envi/cam/00000000.hdr").frames()
    (planes,) = prismd.Pipeline([{"kind": "stokes", "planes": ["aolp"]}]).push(again)
    assert np.allclose(np.degrees(planes.data), 30, atol=0.1)
    command("stokes", tiff := tmp_path / "tiff/cam/00000000.tif", "--out", tmp_path / "stokes")
    assert np.allclose(np.degrees(tifffile.imread(tmp_path / "stokes/aolp.tif")), 30, atol=0.1)
    assert open_image(tiff).sensor == MOSAIC


def foxglove(folder, *contents):
    command("export", record(folder, *contents), "--out", folder / "out", "--format", "foxglove")
    topics = defaultdict(list)
    with (folder / "out/foxglove.mcap").open("rb") as file:
        for schema, channel, message in make_reader(file).iter_messages():
            name = schema.name.removeprefix("foxglove.")
            kind = getattr(import_module(f"foxglove_schemas_protobuf.{name}_pb2"), name)
            topics[channel.topic].append(decoded := kind.FromString(message.data))
            assert decoded.timestamp.ToNanoseconds() == message.log_time
    return topics


def corners(annotations):
    return [[(p.x, p.y) for p in each.points][::2] for each in annotations.points]


def test_foxglove_gets_images_boxes_positions_and_gaps(tmp_path):
    gap, stamp = Gap.of("cam", T0, 1, 1, "lost"), {"source": "gps", "time_ns": T0}
    poses = Pose(**stamp, lon=10.5, lat=60.25, altitude_m=120), Pose(**stamp, roll_deg=1)
    inputs = frame(0, GROUND.astype(">u2"), MOSAIC), gap, frame(2, GROUND, MOSAIC), *poses
    found = detection(0, frame=2, lon=10.0, lat=60.0, time_ns=T0 + 2, label="mína")
    topics = foxglove(tmp_path, inputs, [gap, found], [{"kind": "stokes", "method": "half"}])
    for image in topics["/cam/image"]:
        assert (image.encoding, image.width, image.height, image.step) == ("mono16", 8, 6, 16)
        assert image.data == GROUND.astype("<u2").tobytes()
    assert [*map(corners, topics["/cam/boxes"])] == [[], [[(0, 0), (2, 2)]]]
    assert topics["/cam/boxes"][1].timestamp == topics["/cam/image"][1].timestamp
    (fix,), (place,) = topics["/gps/position"], topics["/cam/detections"]
    assert (fix.longitude, fix.latitude, fix.altitude, place.latitude) == (10.5, 60.25, 120, 60)
    warning, info = topics["/cam/log"]
    assert (warning.message, json.loads(info.message)["label"]) == (str(gap), "mína")


def test_foxglove_gets_lines_in_pages_with_their_boxes(tmp_path):
    lines = [frame(y, GROUND * (1 + (y == 260)), Sensor()) for y in range(300) if y != 258]
    lines[9] = msgspec.structs.replace(lines[9], pose=Pose(source="cam", time_ns=T0, lon=1, lat=2))
    found = msgspec.structs.replace(detection(0, y=260.5, frame=299), box=(0, 260, 6, 261))
    topics = foxglove(tmp_path, lines, [found])
    assert [*map(corners, topics["/cam/boxes"])] == [[], [[(0, 4), (6, 5)]]]
    page = np.frombuffer(topics["/cam/image"][1].data, "u1").reshape(256, 6, 3).mean((1, 2))
    assert topics["/cam/position"][0].latitude == 2
    assert page[4] > page[3] == page[5]
    assert page[2] == page[-1] != page[3]


def test_foxglove_gets_a_topic_for_each_plane_and_step(tmp_path):
    planes = np.stack([GROUND / 300, GROUND / 200])
    named = frame(2, planes, Sensor(layout="planes", planes=("s0", "dolp")))
    topics = foxglove(tmp_path, [*sweep([(500, 0, 1), (600, 0, 1)], 1), named])
    assert {"/cam/image/step-0", "/cam/image/step-1", "/cam/image/s0"} < topics.keys()
    assert topics["/cam/image/dolp"][0].data == planes[1].astype("<f4").tobytes()
