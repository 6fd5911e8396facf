"""Cubes as other programs write them, and pixels that are no ground."""

import h5py
import numpy as np
import pytest
import rasterio
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.enums import ColorInterp
from scipy import io

import prismd
from prismd.errors import InputError
from prismd.formats import stretches
from prismd.formats.cube import open_cube
from prismd.formats.describe import describe
from prismd.formats.geotiff import open_raster
from prismd.formats.validity import valid_pixels
from prismd.survey.files import list_files
from tests.support import prismd as command
from tests.support import save_cube

VALUES = np.random.default_rng(0).integers(1_000, 1_200, (30, 20, 6)).astype("u2")
VALUES[9:11, 12:14, ::2] += 900
NM = (400.0, 500.0, 600.0, 700.0, 800.0, 900.0)
PLACE = {"crs": "EPSG:32632", "transform": rasterio.Affine(2, 0, 5e5, 0, -2, 5e6)}


def geotiff(path, values=VALUES, **options):
    size = dict(zip(("height", "width", "count"), values.shape, strict=True))
    file = open_raster(path, "w", dtype=values.dtype, **size, **PLACE | options)
    file.write(values.transpose(2, 0, 1))
    return file


def hdf5(path, values=VALUES, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("scene/cube", data=values, **options)
        file["preview"], file["wavelength"] = VALUES[..., :3], NM


def matlab_73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("data", data=VALUES.T).attrs["MATLAB_class"] = "uint16"
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


def netcdf_3(path):
    with io.netcdf_file(path, "w") as file:
        for name, size in zip(("band", "y", "x"), (6, 30, 20), strict=True):
            file.createDimension(name, size)
        file.createVariable("cube", "i2", ("band", "y", "x"))[:] = VALUES.transpose(2, 0, 1)


def esri(path):
    path.with_suffix(".hdr").write_text(
        "BYTEORDER M\nLAYOUT BIL\nNROWS 30\nNCOLS 20\nNBANDS 6\nNBITS 16\n"
    )
    VALUES.transpose(0, 2, 1).astype(">u2").tofile(path)


WRITERS = {
    "a.npy": lambda path: np.save(path, VALUES),
    "a.mat": lambda path: io.savemat(path, {"data": VALUES, "map": VALUES[..., 0]}),
    "v73.mat": matlab_73,
    "a.h5": lambda path: hdf5(path, chunks=(7, 9, 2), compression="gzip"),
    "bands-first.h5": lambda path: hdf5(path, VALUES.transpose(2, 0, 1)),
    "a.nc": netcdf_3,
    "a.bil": esri,
    "a.cube": lambda path: save_cube(path.with_suffix(".hdr"), VALUES, ext=".cube"),
    "pages.tif": lambda path: tifffile.imwrite(path, VALUES.transpose(2, 0, 1), imagej=True),
    "zip.tif": lambda path: tifffile.imwrite(path, VALUES.transpose(2, 0, 1), compression="zlib"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_same_cube(tmp_path, monkeypatch, name):
    monkeypatch.setattr(stretches, "STRETCH_BYTES", 1_000)
    WRITERS[name](tmp_path / name)
    for path in tmp_path.iterdir():
        assert_array_equal(open_cube(path).data[:], VALUES)
        assert_array_equal(open_cube(path).data[5:16], VALUES[5:16])
        assert "30 lines × 20 samples × 6 bands" in describe(path)
    assert len(list_files([*tmp_path.iterdir(), tmp_path], tmp_path / "out")) == 1


def test_a_cut_esri_file_is_refused(tmp_path):
    esri(path := tmp_path / "a.bil")
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(InputError, match="cut short"):
        open_cube(path).data[:]


def test_a_folder_of_every_format_is_searched(tmp_path):
    for name, write in WRITERS.items():
        write(tmp_path / name.replace(".", f"-{name.partition('.')[2]}."))
    said = command("detect", tmp_path, "--out", tmp_path / "out").stdout
    assert said.count(": 1 detection") == len(WRITERS)


def test_neon_gives_its_wavelengths_scale_fill_and_map(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        site = file.create_group("SERC/Reflectance")
        site["Reflectance_Data"] = VALUES.astype("i2")
        site["Reflectance_Data"].attrs.update(Scale_Factor=[1e4], Data_Ignore_Value=[-9998.0])
        site["Metadata/Spectral_Data/Wavelength"] = NM
        site["Metadata/Coordinate_System/Map_Info"] = (
            "UTM,  1.000,  1.000, 500000.0, 5000000.0, 2.0, 2.0, 32, North, WGS-84, units=Meters, 0"
        )
    cube = open_cube(tmp_path / "a.h5")
    assert (cube.sensor.wavelength_nm, cube.sensor.scale, cube.sensor.ignore) == (NM, 1e4, -9998)
    assert cube.grid.transform == pytest.approx(PLACE["transform"][:6])


def test_netcdf_gives_its_bands_scale_and_map_by_their_names(tmp_path):
    with h5py.File(tmp_path / "a.nc", "w") as file:
        file["reflectance"] = file["reflectance_uncertainty"] = VALUES.transpose(2, 0, 1)
        axes = {"bands": range(6), "y": 5e6 - 1 - 2 * np.arange(30), "x": 5e5 + np.r_[1:40:2]}
        for axis, (name, values) in zip(file["reflectance"].dims, axes.items(), strict=True):
            file.create_dataset(name, data=values).make_scale()
            axis.attach_scale(file[name])
        file["reflectance"].attrs.update(scale_factor=1e-4, add_offset=-0.1, grid_mapping="crs")
        file.create_dataset("crs", data=0).attrs["crs_wkt"] = rasterio.CRS.from_epsg(32632).wkt
        file["sensor_band_parameters/wavelengths"] = NM
        file["sensor_band_parameters/good_wavelengths"] = [1, 1, 0, 1, 1, 1]
    cube = open_cube(tmp_path / "a.nc")
    assert_allclose(cube.data[:] / cube.sensor.scale, VALUES / 1e4 - 0.1, atol=1e-6)
    assert (cube.sensor.wavelength_nm, cube.sensor.bad_bands) == (NM, (2,))
    assert cube.grid.transform == pytest.approx(PLACE["transform"][:6])


def test_arrays_that_leave_the_cube_in_doubt_are_refused(tmp_path):
    io.savemat(tmp_path / "two.mat", {"vnir": VALUES, "swir": VALUES[:10]})
    np.save(tmp_path / "turned.npy", np.ones((6, 20, 20)))
    np.save(tmp_path / "objects.npy", np.array([{}]))
    (tmp_path / "cut.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    causes = {"two.mat": "vnir and swir", "turned.npy": "which axis", "objects.npy": "as NumPy"}
    for name, cause in (causes | {"cut.h5": "as HDF5"}).items():
        with pytest.raises(InputError, match=cause):
            open_cube(tmp_path / name)


@pytest.mark.parametrize(
    ("start", "named"),
    [(b"\0\0\0\x18ftypmp42", "video"), (b"PK\3\4", "ZIP"), ("1,2".encode("utf-16"), "UTF-16")],
)
def test_a_format_that_is_not_read_is_named(tmp_path, start, named):
    save_cube(tmp_path / "a.hdr", VALUES)
    (path := tmp_path / "a.xyz").write_bytes(start + bytes(range(256)))
    for read in open_cube, prismd.read_spectrum, describe:
        with pytest.raises(InputError, match=f"its format is {named}"):
            read(path)


@pytest.mark.parametrize("where", ["file", "bands", "a.hdr", "a.tif.hdr"])
def test_a_geotiffs_wavelengths_are_found_where_envi_leaves_them(tmp_path, where):
    listed = "{" + ", ".join(map(str, NM)) + "}"
    with geotiff(tmp_path / "a.tif") as file:
        if where == "file":
            file.update_tags(ns="ENVI", wavelength=listed)
        for band, nm in enumerate(NM * (where == "bands"), 1):
            file.update_tags(band, ns="ENVI", wavelength=nm)
    if where.endswith("hdr"):
        size = "samples = 20\nlines = 30\nbands = 6\ndata type = 12\ninterleave = bip"
        (tmp_path / where).write_text(f"ENVI\n{size}\nfile type = TIFF\nwavelength = {listed}")
    for path in tmp_path.iterdir():
        assert open_cube(path).sensor.wavelength_nm == NM
    assert len(list_files([tmp_path], tmp_path / "out")) == 1


def test_unlike_pages_are_refused_and_overviews_are_no_pages(tmp_path):
    with geotiff(tmp_path / "a.tif", VALUES[..., :1]) as file:
        file.build_overviews([2])
    assert open_cube(tmp_path / "a.tif").data.shape == (30, 20, 1)
    for page in VALUES[..., 0], VALUES[:9, :, 1]:
        tifffile.imwrite(tmp_path / "b.tif", page, append=True)
    with pytest.raises(InputError, match="2 pages"):
        open_cube(tmp_path / "b.tif")


def test_a_file_for_each_band_is_refused_but_tiles_of_a_map_are_not(tmp_path):
    for band in range(3):
        tifffile.imwrite(tmp_path / f"IMG_1_{band}.tif", VALUES[..., band])
    for given in [tmp_path], [*tmp_path.iterdir()]:
        with pytest.raises(InputError, match="bands of one capture"):
            list_files(given, tmp_path / "out")
    for tile, path in enumerate([*tmp_path.iterdir()]):
        place = rasterio.Affine(2, 0, 5e5 + 40 * tile, 0, -2, 5e6)
        geotiff(path, VALUES[..., :1], transform=place).close()
    assert len(list_files([tmp_path], tmp_path / "out")) == 3
    for path in [*tmp_path.iterdir()]:
        path.rename(path.with_suffix(".png"))
    with pytest.raises(InputError, match="bands of one capture"):
        list_files([tmp_path], tmp_path / "out")


def test_each_headwall_cube_of_a_folder_is_searched_once(tmp_path):
    for name in "raw_0", "raw_0_rd", "raw_0_rd_rf_or", "raw_900_rd", "raw_900_rd_rf":
        save_cube(tmp_path / f"{name}.hdr", VALUES, ext="")
    assert [file.name for file in list_files([tmp_path], tmp_path)] == ["raw_0", "raw_900_rd_rf"]


@pytest.mark.parametrize(
    ("gain", "offset", "factor", "expected"),
    [
        (1e-4, 0, None, VALUES / 1e4),
        (1e-4, 0, 1e4, VALUES / 1e4),
        (1e-4, -0.1, 1e4, VALUES / 1e4 - 0.1),
        (np.arange(1, 7), 5, 1e4, (VALUES * np.arange(1, 7) + 5) / 1e4),
        (1, 0, 1e4, VALUES / 1e4),
    ],
)
def test_envi_gains_and_offsets_apply_once_and_after_the_mask(
    tmp_path, gain, offset, factor, expected
):
    fields = {"data gain values": np.ones(6) * gain, "data offset values": [offset] * 6}
    fields |= {"data ignore value": 7} | ({"reflectance scale factor": factor} if factor else {})
    cube = open_cube(save_cube(tmp_path / "a.hdr", np.r_[VALUES, 0 * VALUES[:1] + 7], fields))
    assert_allclose(cube.data[:30] / cube.sensor.scale, expected, atol=1e-6)
    assert not valid_pixels(cube.data[30:], cube.sensor).any()


def unexamined(path):
    result = prismd.detect(path)
    assert [each.box for each in result.detections] == [(12, 9, 14, 11)]
    return np.isnan(result.score)


@pytest.mark.parametrize(("fill", "dtype"), [(-9999, "f4"), (-32768, "i2"), (-1, "i2")])
def test_undeclared_fill_is_not_examined(tmp_path, fill, dtype):
    values = VALUES.astype(dtype) - 1_000
    values[:, 16:], values[3, 3, 2] = fill, -1
    assert_array_equal(unexamined(save_cube(tmp_path / "a.hdr", values)), values[..., 0] == fill)


def test_counts_that_pile_up_at_a_converters_last_are_clipped(tmp_path):
    values = VALUES.copy()
    values[20:23, 5:8] = 4_095
    assert_array_equal(unexamined(save_cube(tmp_path / "a.hdr", values)), values[..., 0] == 4_095)
    values[0, 0, 0] = 5_000
    assert open_cube(save_cube(tmp_path / "b.hdr", values)).sensor.saturation == 65_535
    ramp = np.arange(4_096, dtype="u2").reshape(32, 16, 8)
    assert open_cube(save_cube(tmp_path / "c.hdr", ramp)).sensor.saturation == 65_535


def test_transparent_pixels_are_not_examined_and_alpha_is_no_band(tmp_path):
    alpha = np.full((30, 20, 1), 65_535, "u2")
    alpha[:, :4] = 0
    with geotiff(path := tmp_path / "a.tif", np.dstack([VALUES, alpha])) as file:
        file.descriptions = (*(f"{nm} nm" for nm in NM), "")
    with open_raster(path, "r+") as file:
        file.colorinterp = [*file.colorinterp[:-1], ColorInterp.alpha]
    assert open_cube(path).sensor.wavelength_nm == NM
    assert_array_equal(unexamined(path), alpha[..., 0] == 0)


def test_infrared_that_gdal_calls_alpha_stays_a_band(tmp_path):
    geotiff(tmp_path / "a.tif", values := (VALUES[..., :4] // 10).astype("u1")).close()
    assert_array_equal(open_cube(tmp_path / "a.tif").data[:], values)


def test_lines_behind_specims_closed_shutter_are_a_gap(tmp_path):
    values = np.r_[VALUES, VALUES[:5] // 10]
    path = save_cube(tmp_path / "a.hdr", values, {"autodarkstartline": 30})
    assert unexamined(path).all(1).tolist() == [False] * 30 + [True] * 5
    assert "shutter" in prismd.detect(path).gaps[0].detail


def test_a_small_file_that_stands_for_gigabytes_is_refused(tmp_path):
    size = {"height": 20_000, "width": 20_000, "count": 8, "dtype": "uint16"}
    open_raster(tmp_path / "a.tif", "w", **size, tiled=True, sparse_ok=True).close()
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("cube", (20_000, 10_000, 8), "u2", chunks=True)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="nearly all empty"):
            open_cube(path)


def test_a_target_stored_times_10000_is_blamed_and_not_the_scene():
    with pytest.raises(InputError, match="divide the target's values, by 10,000"):
        prismd.detect(VALUES / 1e4, VALUES[9, 12])
