"""Instruments' files, against independent readers and hand-made bytes."""

import csv
import json
import shutil
import struct
import subprocess
from contextlib import suppress
from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from spectral.io import envi

import prismd
from prismd.errors import InputError
from prismd.formats import geotiff, places, stretches
from prismd.formats.capture import focal_length_px, optics_of, start_of
from prismd.formats.cube import open_cube
from prismd.formats.describe import describe
from prismd.formats.spectrum import read_spectrum
from tests.support import save_cube

NM = np.arange(400.0, 440, 2)
VALUE = np.linspace(0.002, 0.012, len(NM))  # so dark that percent can't be told from the values
UTM = "UTM, 1, 1, 669639.6, 5328106, 0.7, 0.7, 32, North, WGS-84"
needs_gdal = pytest.mark.skipif(not shutil.which("gdalinfo"), reason="GDAL's programs are absent")


def rows(form, *columns):
    return "".join(form.format(*row) + "\r\n" for row in zip(*columns, strict=True))


def asd(referenced=True):
    header = bytearray(484)
    header[:3] = b"as7"
    struct.pack_into("<B4xffB4xH", header, 186, 1, 400, 2, 2, len(NM))
    white = np.linspace(900, 2000, len(NM))
    note = struct.pack("<H16xH", 0xFFFF * referenced, 3) + b"abc"
    return bytes(header) + (VALUE * white).tobytes() + note + white.tobytes()


SPECTRA = {
    "asd": asd(),
    "svc": "/*** Spectra Vista SIG Data ***/\ntemp= 25,6, -5,1\ndata= \n"
    + rows("{:.1f}  50.0  7.0  {:.6f}", NM, 100 * VALUE).replace(".", ","),
    "sed": "Version: 2.0\nDetectors: 512,256,256\nData:\nWvl\tRad. (Ref.)\tReflect. %\n"
    + rows(" {}\t4.1E+002\t{:.6f}", NM, 100 * VALUE),
    "sed-energy": "Data:\nWvl\tRad. (Ref.)\tRad. (Target)\n" + rows("{}\t2.0\t{}", NM, 2 * VALUE),
    "spreadsheet": "Sample;Reflectance;Wavelength (nm);Std dev\n"
    + rows("lid, green;{:.8f};{};0.1", VALUE, NM).replace(".", ","),
    "ecostress": "Name: x\nY Units:Reflectance (percent)\n\n"
    + rows("{:.4f}\t{:.6f}", NM[::-1] / 1000, 100 * VALUE[::-1]),
}


@pytest.mark.parametrize("kind", SPECTRA)
def test_a_spectrometers_file_gives_reflectance_whatever_its_name(tmp_path, kind):
    content = SPECTRA[kind]
    (path := tmp_path / "renamed.001").write_bytes(getattr(content, "encode", lambda: content)())
    spectrum = read_spectrum(path)
    np.testing.assert_allclose(spectrum.wavelength_nm, NM)
    np.testing.assert_allclose(spectrum.value, VALUE, atol=1e-8)


def test_asd_counts_without_a_white_are_refused(tmp_path):
    (tmp_path / "a.asd").write_bytes(asd(referenced=False))
    with pytest.raises(InputError, match="without a white reference"):
        read_spectrum(tmp_path / "a.asd")


@given(
    st.sampled_from([*SPECTRA, "usgs"]), st.integers(0, 900), st.binary(max_size=12), st.booleans()
)
def test_a_damaged_spectrum_is_read_or_refused_with_a_message(tmp_path, kind, at, junk, cut):
    content = SPECTRA.get(kind, " splib07a Record=1: x ASDFRa\n" + "0.5\n" * 2151)
    content = content if isinstance(content, bytes) else content.encode()
    (path := tmp_path / "x.dat1").write_bytes(
        content[:at] + junk + content[at + len(junk) :] * (not cut)
    )
    with suppress(InputError):
        assert np.isfinite(read_spectrum(path).value).all()
        describe(path)


def test_usgs_takes_its_wavelengths_from_the_folder_above_and_drops_deleted_channels(tmp_path):
    (tmp_path / "Chapter").mkdir()
    record = tmp_path / "Chapter/splib07a_x.txt"
    record.write_text(" splib07a Record=1: x BECKa AREF\n-1.23e+034\n" + rows("{}", VALUE[1:]))
    with pytest.raises(InputError, match="Wavelengths"):
        read_spectrum(record)
    axis = " splib07a Record=2: Wavelengths BECK\n" + rows("{}", NM / 1000)
    (tmp_path / "splib07a_Wavelengths_BECK.txt").write_text(axis)
    spectrum = read_spectrum(record)
    np.testing.assert_allclose(spectrum.wavelength_nm, NM[1:])
    np.testing.assert_allclose(spectrum.value, VALUE[1:])


def test_overlapping_detectors_do_not_zigzag(tmp_path):
    first, second = np.arange(900.0, 1011), np.arange(970.5, 1200, 4)
    (path := tmp_path / "a.txt").write_text(rows("{} 0.4", first) + rows("{} 0.3", second))
    spectrum = read_spectrum(path)
    assert np.array_equal(spectrum.value, np.where(spectrum.wavelength_nm <= 990.25, 0.4, 0.3))


def test_a_librarys_spectrum_is_chosen_by_name_or_number(tmp_path):
    header = {"wavelength": list(NM), "spectra names": ["soil", "mine"]}
    envi.SpectralLibrary(np.array([VALUE, 2 * VALUE]), header).save(str(tmp_path / "lib"))
    for choice in "mine", "2":
        spectrum = read_spectrum(tmp_path / f"lib.sli#{choice}")
        assert spectrum.name == "mine"
        np.testing.assert_allclose(spectrum.value, 2 * VALUE, rtol=1e-6)
    with pytest.raises(InputError, match=r"2 spectra \(soil, mine\)"):
        read_spectrum(tmp_path / "lib.sli")
    with pytest.raises(InputError, match="library, not a cube"):
        open_cube(tmp_path / "lib.sli")


def test_real_instruments_agree_with_their_own_exports(data):
    def read(name):
        return read_spectrum(data / "spectra" / name).value

    np.testing.assert_allclose(read("asd/ribb00001.asd"), read("asd/ribb00001.asd.txt"), atol=1e-9)
    assert np.array_equal(*(read(f"svc/250527_0942_R001_T002-{x}.sig") for x in ("de", "en")))
    library = envi.open(data / "spectra/sli/optimized.sli.hdr", data / "spectra/sli/optimized.sli")
    assert np.array_equal(read("sli/optimized.sli#313"), library.spectra[-1])


def test_every_real_file_is_described(data):
    for path in *data.glob("vendor/*/*"), *data.glob("spectra/*/*"):
        assert "format" in describe(path)


@pytest.mark.parametrize("level", [12, 900])
def test_reflectance_against_counts_without_wavelengths_is_explained(level):
    counts = np.random.default_rng(0).normal(level, 1, (20, 20, 3))
    with pytest.raises(InputError, match="give its wavelengths"):
        prismd.detect(counts, [0.1, 0.2, 0.4])


def centre_of(path):
    lon, lat = open_cube(path).grid.lon_lat(np.array([3.5]), np.array([1.5]))
    return lon[0], lat[0]


@needs_gdal
@pytest.mark.parametrize(
    "map_info",
    [
        UTM,
        f"{UTM}, units=Meters, rotation=-37.5",
        f"{UTM}, rotation=75, units=Meters",
        "UTM, 2.5, 3.5, 669639.6, 5328106, 0.5, 0.9, 32, South, WGS-84, rotation=180",
        "Geographic Lat/Lon, 1, 1, -44.84, -22.93, 0.00001, 0.00002, WGS-84",
    ],
)
def test_positions_agree_with_gdal(tmp_path, map_info):
    header = save_cube(
        tmp_path / "a.hdr", np.ones((4, 5, 2), "f4"), {"map info": f"{{{map_info}}}"}
    )
    command = ["gdaltransform", "-t_srs", "EPSG:4326", tmp_path / "a.img"]
    said = subprocess.run(command, input="3.5 1.5", text=True, capture_output=True, check=True)
    np.testing.assert_allclose(centre_of(header), np.array(said.stdout.split()[:2], float), 0, 1e-9)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("32, T, WGS-84, units  meters, rotation  30", "32, North, WGS-84, rotation=30"),
        ("55, G, WGS-84", "55, South, WGS-84"),
        ("32, North, Rotation = 30,\n WGS-84", "32, North, WGS-84, rotation=30"),
    ],
)
def test_map_info_as_resonon_and_people_write_it(tmp_path, written, meant):
    found = []
    for name, rest in ("a", written), ("b", meant):
        map_info = {"map info": f"{{UTM, 1, 1, 669639.6, 5328106, 0.7, 0.7, {rest}}}"}
        found.append(centre_of(save_cube(tmp_path / f"{name}.hdr", np.ones((4, 5, 2)), map_info)))
    assert found[0] == found[1]


@given(
    st.lists(
        st.sampled_from([*UTM.split(","), "nan", "0", "Arbitrary", "rotation=x", "1e308"]),
        max_size=11,
    )
)
def test_any_map_info_gives_a_grid_or_none(tmp_path, parts):
    header = save_cube(
        tmp_path / "a.hdr", np.ones((2, 2, 2)), {"map info": f"{{{','.join(parts)}}}"}
    )
    if grid := open_cube(header).grid:
        assert np.isfinite(grid.transform).all()


@needs_gdal
@pytest.mark.parametrize("options", [[], ["-co", "TILED=YES", "-co", "COMPRESS=LZW"]])
def test_a_geotiff_made_by_gdal_is_the_same_cube(tmp_path, options):
    values = np.random.default_rng(0).integers(0, 9999, (7, 5, len(NM))).astype("i2")
    fields = {"map info": f"{{{UTM}}}", "wavelength": NM, "data ignore value": -1}
    header = save_cube(tmp_path / "a.hdr", values, fields | {"wavelength units": "Nanometers"})
    command = ["gdal_translate", "-q", "-a_scale", "0.0001", *options, "a.img", "b.tif"]
    subprocess.run(command, cwd=tmp_path, check=True)
    cube = open_cube(tmp_path / "b.tif")
    assert np.array_equal(cube.data[2:6], values[2:6])
    assert (cube.sensor.wavelength_nm, cube.sensor.ignore) == (tuple(NM), -1)
    assert cube.sensor.scale == pytest.approx(10_000)
    assert centre_of(tmp_path / "b.tif") == pytest.approx(centre_of(header), abs=1e-10)


def test_a_geotiffs_scales_and_offsets_apply_after_its_mask(tmp_path):
    profile = {"width": 2, "height": 1, "count": 2, "dtype": "uint16", "nodata": 7}
    place = {"crs": "EPSG:32632", "transform": rasterio.Affine(1, 0, 5e5, 0, -1, 5e6)}
    with rasterio.open(tmp_path / "a.tif", "w", **profile, **place) as file:
        file.write(np.array([[[10, 7]], [[20, 7]]], "u2"))
        file.scales, file.offsets, file.descriptions = (0.5, 2), (1, 0), ("Band 1", "Band 2")
    cube = open_cube(tmp_path / "a.tif")
    np.testing.assert_equal(cube.data[:], [[[6, 40], [np.nan, np.nan]]])
    assert cube.sensor.wavelength_nm == ()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"interleave": "band"},
        {"tiled": True, "blockxsize": 32, "blockysize": 32, "endianness": "big"},
        {"tiled": True, "blockysize": 16, "compress": "lzw"},
    ],
)
@pytest.mark.parametrize("mapped_bytes", [0, 1 << 20])
def test_a_geotiff_is_read_across_its_stretches_and_a_cut_one_refused(
    tmp_path, monkeypatch, options, mapped_bytes
):
    monkeypatch.setattr(geotiff, "MAPPED_BYTES", mapped_bytes)
    monkeypatch.setattr(stretches, "STRETCH_BYTES", 5_000)
    monkeypatch.setattr(stretches, "MAX_STRETCH_BYTES", 6_000)  # less than a row of tiles
    monkeypatch.setattr(stretches, "KEPT_BYTES", 0)
    values = np.random.default_rng(0).integers(1, 9999, (150, 70, 4)).astype("u2")
    size = {"height": 150, "width": 70, "count": 4, "dtype": "uint16"}
    with geotiff.open_raster(path := tmp_path / "a.tif", "w", **size, **options) as file:
        file.write(values.transpose(2, 0, 1))
    data = open_cube(path).data
    for lines in np.s_[:, 15:17, 149:200, 3:4, 20:140, 9:9]:
        assert np.array_equal(data[lines], values[lines])
    path.write_bytes(path.read_bytes()[:-9_000])
    with pytest.raises(InputError, match="cut short"):
        open_cube(path).data[:]


@given(
    st.dictionaries(
        st.sampled_from(
            [
                "shutter",
                "gain",
                "tint",
                "description",
                "acquisition time",
                ";lens efl (mm)",
                ";array pixel pitch (um)",
            ]
        ),
        st.text("0123456789-:.,TZ+ ") | st.datetimes().map(str),
    )
)
def test_any_capture_fields_give_numbers_or_nothing(fields):
    optics = optics_of(fields)
    found = optics.exposure_us, optics.gain_db, focal_length_px(fields), *(start_of(fields) or ())
    assert np.isfinite([each for each in found if each is not None]).all()


def test_makers_state_exposure_lens_and_time_in_their_own_ways(tmp_path):
    (tmp_path / "settings.txt").write_text("Frame period (ms) = 9\nExposure (ms) = 6.5\n")
    assert optics_of({}, tmp_path / "raw_0").exposure_us == 6_500
    resonon = optics_of({"shutter": "3.5", "gain": "16"})
    assert (resonon.exposure_us, resonon.gain_db) == (3_500, 16)
    lens = {";lens efl (mm)": "12", ";array pixel pitch (um)": "7.5", ";col binning": "2"}
    assert focal_length_px(lens) == 800
    specim = {
        "acquisition date": "DATE(yyyy-mm-dd): 1970-01-02",
        "start time": "UTC TIME: 00:00:07",
    }
    assert start_of(specim) == (86_407, 1)
    assert start_of({"acquisition time": "1970-01-02T01:00:00.25+01:00"}) == (86_400.25, 0.01)


@given(st.text(st.characters(exclude_categories=["Cs", "Cn"]), max_size=12))
def test_a_label_stays_text_in_every_export(tmp_path, text):
    row = {"lon": -1.5, "lat": 2.5, "name": "D1", "desc": f"=<{text}", "colour": "Red"}
    places.write_csv(tmp_path / "a.csv", ["lon", "desc"], [row])
    places.write_gpx(tmp_path / "a.gpx", [row])
    places.write_geojson(tmp_path / "a.geojson", [places.point(row)])
    with (tmp_path / "a.csv").open(newline="", encoding="utf-8") as file:
        assert list(csv.reader(file))[1] == ["-1.5", f"'=<{text}"]
    assert ElementTree.parse(tmp_path / "a.gpx").getroot()[0][1].text.startswith("=<")
    (feature,) = json.loads((tmp_path / "a.geojson").read_bytes())["features"]
    assert (feature["geometry"]["coordinates"], feature["properties"]) == ([-1.5, 2.5], row)


@pytest.mark.parametrize("line", [2, 5])
def test_a_damaged_first_or_last_row_is_not_taken_for_a_title_or_footer(tmp_path, line):
    lines = ["nm,value", "400,0.1", "410,0.2", "420,0.3", "430,0.4"]
    lines[line - 1] = lines[line - 1].replace(",", ",about ")
    (tmp_path / "a.csv").write_text("\n".join(lines))
    with pytest.raises(InputError, match=f"line {line}: expected 2 numbers"):
        read_spectrum(tmp_path / "a.csv")
