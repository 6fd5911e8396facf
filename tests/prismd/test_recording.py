"""Recordings, against the `mcap` library and under damage."""

import json
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from mcap.reader import make_reader
from mcap.writer import Writer as LibraryWriter
from spectral.io import envi

from prismd import wire
from prismd.daemon.recording.bundle import Bundle
from prismd.errors import InputError
from prismd.formats import compression
from prismd.formats.container import Attachment, Writer
from prismd.formats.cube import open_cube
from prismd.formats.describe import describe
from prismd.formats.export import export
from prismd.formats.recording import (
    HEADER_NAME,
    VERSION,
    Header,
    Recording,
    Role,
    SourceHeader,
    compressed,
    entry,
    read_messages,
)
from prismd.messages import Frame, Gap, Sensor
from tests.support import blocks

LINES = np.random.default_rng(0).integers(3_000, 3_003, (12, 29, 3)).astype(">u2")
SENSOR = Sensor(wavelength_nm=(500.5, 600.0, 700.0), bad_bands=(1,), scale=1e4, saturation=4_095)


def write(path, arrays=LINES, sensor=SENSOR, skip=(), version=VERSION, packed=range(0, 99, 3)):
    """Two frames to a chunk, with those in `packed` compressed.

    Returns where each chunk starts, and where the last ends.
    """
    header = Header(version=version, prismd="0", name="x", sources={"cam": SourceHeader({}, [])})
    writer = Writer(path, [Attachment(HEADER_NAME, msgspec.json.encode(header))], 0)
    frames = [
        Frame(source="cam", time_ns=seq, seq=seq, data=data, sensor=sensor)
        for seq, data in enumerate(arrays)
        if seq not in skip
    ]
    edges = [writer.size]
    with writer.file:
        for start in range(0, len(frames), 2):
            raw = [entry(Role.INPUT, f.seq, f) for f in frames[start : start + 2]]
            writer.add_chunk([compressed(e) if e.time_ns in packed else e for e in raw])
            edges.append(writer.size)
        writer.finish()
    return edges


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    path = tmp_path_factory.mktemp("recording") / "whole.mcap"
    return path, write(path)


def decode_as_documented(channel, message):
    names = {}
    exec(blocks("docs/recording.md", "python")[1].partition("\nwith open")[0], names)
    return names["decode"](channel.message_encoding, message.data)


def intact(path):
    messages = list(read_messages(path))
    frames = [each for each in messages if isinstance(each, Frame)]
    assert all((frame.data == LINES[frame.seq]).all() for frame in frames)
    return [frame.seq for frame in frames], [each for each in messages if isinstance(each, Gap)]


def test_the_mcap_library_reads_it_and_what_that_library_compresses_is_read(whole, tmp_path):
    with whole[0].open("rb") as file, (tmp_path / "small.mcap").open("wb") as copy:
        reader, writer = make_reader(file, validate_crcs=True), LibraryWriter(copy, chunk_size=600)
        assert reader.get_summary().statistics.message_count == 12
        writer.start()
        (header,) = reader.iter_attachments()
        writer.add_attachment(0, 0, header.name, header.media_type, header.data)
        encodings = "prismd-array", "prismd-array-zstd"
        channels = {each: writer.register_channel("input/frame/cam", each, 0) for each in encodings}
        for seq, (_, channel, message) in enumerate(reader.iter_messages("input/frame/cam")):
            assert channel.message_encoding == encodings[seq % 3 == 0]
            assert np.array_equal(decode_as_documented(channel, message), LINES[seq])
            writer.add_message(channels[channel.message_encoding], seq, message.data, seq)
        writer.finish()
    assert intact(tmp_path / "small.mcap") == intact(whole[0]) == (list(range(12)), [])


@settings(max_examples=100)
@given(st.data())
def test_a_cut_file_yields_its_whole_chunks_and_says_that_it_is_cut(whole, tmp_path, data):
    path, edges = whole
    size = data.draw(st.integers(edges[0], edges[-1]))
    (tmp_path / "cut.mcap").write_bytes(path.read_bytes()[:size])
    frames, (gap,) = intact(tmp_path / "cut.mcap")
    assert frames == list(range(len(frames)))
    assert len(frames) >= 2 * sum(edge <= size for edge in edges[1:])
    assert (gap.first, gap.count) == (len(frames), 0)
    assert "cut short" in gap.detail


@settings(max_examples=300)
@given(st.data(), st.binary(min_size=1, max_size=12))
def test_damage_costs_only_the_chunks_that_it_touches(whole, tmp_path, data, junk):
    path, edges = whole
    content = bytearray(path.read_bytes())
    at = max(data.draw(st.sampled_from([0, *edges])) + data.draw(st.integers(-60, 300)), 0)
    content[at : at + len(junk)] = junk
    (tmp_path / "bad.mcap").write_bytes(content)
    frames, gaps = intact(tmp_path / "bad.mcap")
    for seq in set(range(12)) - set(frames):
        assert edges[seq // 2] < at + len(junk) and at < edges[seq // 2 + 1]
        assert any(g.first <= seq < g.first + (g.count or 12) for g in gaps)
        assert "damaged" in describe(tmp_path / "bad.mcap")


@settings(max_examples=200)
@given(
    st.sampled_from(["u1", "i1", "<u2", ">i2", "<i4", ">f4", "<f8", "<u8"]).flatmap(
        lambda dtype: arrays(dtype, array_shapes(min_dims=2, max_dims=3))
    ),
    st.sampled_from("CF"),
)
def test_any_frame_comes_back_bit_for_bit(data, order):
    sensor = Sensor(layout="line" if data.ndim == 2 else "planes")
    frame = Frame(source="", time_ns=0, seq=0, data=data.copy(order), sensor=sensor)
    _, body, memory = wire.encode(frame)
    layout = wire.ArrayLayout(**json.loads(body)["data"])
    packed = compression.compress(memory, layout)
    assert compression.decompress(packed, layout).tobytes() == bytes(memory)
    channel = SimpleNamespace(message_encoding="prismd-array-zstd")
    documented = decode_as_documented(channel, SimpleNamespace(data=body + b"\n" + packed))
    assert (documented.dtype, documented.tobytes()) == (data.dtype, data.tobytes())


@pytest.mark.parametrize("wrong", [(b"[29,", b"[99999999999,"), (b">u2", b"xx"), (b">u2", b"S3")])
def test_a_compressed_frame_that_belies_its_layout_is_refused(tmp_path, wrong):
    good = compressed(entry(Role.INPUT, 0, Frame(source="cam", time_ns=0, seq=0, data=LINES[0])))
    writer = Writer(tmp_path / "a.mcap", [], 0)
    with writer.file:
        writer.add_chunk([good._replace(body=good.body.replace(*wrong))])
    with pytest.raises(InputError, match=r"a\.mcap"):
        describe(tmp_path / "a.mcap")


def test_real_integer_cubes_take_less_than_half_the_room(data, tmp_path):
    ratios = []
    for header in data.glob("cubes/*/cube.hdr"):
        if (cube := open_cube(header)).data[:1].dtype.kind != "f":
            lines, path = cube.data[:], tmp_path / f"{len(ratios)}.mcap"
            write(path, lines, cube.sensor, packed=range(len(lines)))
            assert np.array_equal([each.data for each in read_messages(path)], lines)
            ratios.append(lines.nbytes / path.stat().st_size)
    assert np.mean(ratios) >= 2.3


def test_what_is_no_recording_or_a_later_one_is_refused(tmp_path):
    write(tmp_path / "later.mcap", version=VERSION + 1)
    (tmp_path / "empty.mcap").touch()
    (tmp_path / "text.mcap").write_text("hello" * 100)
    for name, cause in ("later", "upgrade"), ("empty", "not a prismd"), ("text", "not a prismd"):
        with pytest.raises(InputError, match=cause):
            describe(tmp_path / f"{name}.mcap")
    with pytest.raises(FileExistsError):
        write(tmp_path / "text.mcap")


@pytest.mark.parametrize("name", ["../out", "/tmp/out", "files/0123456789abcdef/../../../out"])
def test_an_embedded_file_cannot_leave_its_folder(tmp_path, name):
    with pytest.raises(InputError):
        Bundle({"target": {"$file": name}}, {name: b""}).unpacked(tmp_path / "inner")


def test_the_folder_of_a_recording_is_described(tmp_path):
    write(tmp_path / "a.mcap")
    assert "line frames of 29 × 3 uint16, 500.5 to 700 nm\n    frames: 12" in describe(tmp_path)


def test_exported_lines_keep_their_places(tmp_path):
    write(tmp_path / "a.mcap", skip=[4])
    expected = LINES * (np.arange(12) != 4)[:, None, None]
    for form in None, "tiff":
        export(Recording(tmp_path / "a.mcap"), tmp_path / str(form), form)
    cube = envi.open(tmp_path / "None/cam.hdr")
    cube.fid.close()
    assert (cube.open_memmap() == expected).all()
    assert (cube.bands.centers, cube.metadata["bbl"]) == ([500.5, 600, 700], [1, 0, 1])
    assert cube.scale_factor == 1e4
    assert (tifffile.imread(tmp_path / "tiff/cam.tif") == expected).all()
    assert json.loads((tmp_path / "tiff/gaps.jsonl").read_text())["first"] == 4
    with pytest.raises(InputError, match="not empty"):
        export(Recording(tmp_path / "a.mcap"), tmp_path / "tiff", None)


@pytest.mark.parametrize(("layout", "shape"), [("mosaic", (4, 6)), ("planes", (3, 4, 6))])
def test_each_exported_image_is_a_file(tmp_path, layout, shape):
    images = np.random.default_rng(0).random((2, *shape), np.float32)
    write(tmp_path / "a.mcap", images, Sensor(layout=layout))
    for form in None, "envi":
        export(Recording(tmp_path / "a.mcap"), tmp_path / str(form), form)
    assert (tifffile.imread(tmp_path / "None/cam/00000001.tif") == images[1]).all()
    image = envi.open(tmp_path / "envi/cam/00000001.hdr")
    image.fid.close()
    assert (image.open_memmap(interleave="bsq") == images[1]).all()
