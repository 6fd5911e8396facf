"""What a notebook does, with real xarrays, pandas tables and images of Spectral Python."""

import json
import pickle
import sys
from itertools import permutations

import numpy as np
import pandas
import pytest
import xarray
from spectral.io import envi
from spectral.io.spyfile import SubImage

import prismd
from prismd.formats.spectrum import Spectrum
from prismd.messages import Gap
from prismd.sim.flight import Flight, SimFlight
from prismd.sim.survey import SimSurvey, write_survey
from tests.daemon.rig.harness import replayed
from tests.support import blocks, save_cube

FLIGHT = Flight(SimFlight(samples=40, bands=40, target_every_lines=20))
NM = np.array(FLIGHT.sensor.wavelength_nm)
STORED = FLIGHT.cube(40)  # as long on every axis, so that no shape gives the bands away
CUBE = STORED / np.float32(1e4)
MAP = "{UTM, 1, 1, 500000, 6000000, 0.5, 0.5, 32, North, WGS-84}"


def labelled(values=CUBE, dims=("y", "x", "wavelength"), **attrs):
    return xarray.DataArray(values, {dims[2]: NM}, dims, attrs=attrs)


def scores(cube, target=FLIGHT.target, **options):
    return prismd.detect(cube, target, "mf", **options).score


def same(ours, expected):
    np.testing.assert_allclose(ours, expected, atol=2e-3)


@pytest.fixture
def image(tmp_path):
    """With a pixel of fill, a clipped one, a bad band and a map."""
    stored = STORED.astype(np.int16)
    stored[3, 4], stored[5, 6, 7] = 77, 32_767
    fields = {"wavelength": NM / 1000, "reflectance scale factor": 1e4, "data ignore value": 77}
    fields |= {"bbl": [0] + [1] * 39, "map info": MAP}
    opened = envi.open(save_cube(tmp_path / "a.hdr", stored, fields, interleave="bsq"))
    yield opened
    opened.fid.close()


@pytest.mark.parametrize("names", ["y x wavelength", "line sample band", "lat lon k"])
def test_an_xarray_in_any_axis_order_scores_as_its_file(tmp_path, names):
    fine = np.arange(380.0, 1020)
    target = Spectrum("plastic", np.interp(fine, NM, FLIGHT.target), fine)
    expected = scores(save_cube(tmp_path / "a.hdr", CUBE, {"wavelength": NM}), target)
    for order in permutations(names.split()):
        same(scores(labelled(dims=names.split()).transpose(*order), target), expected)
    same(scores(labelled().to_dataset(name="reflectance"), target), expected)
    same(scores(CUBE, target, wavelengths=NM / 1000), expected)


def test_an_image_of_spectral_python_scores_as_its_file(image, tmp_path):
    expected = prismd.detect(tmp_path / "a.hdr", FLIGHT.target)
    assert np.isnan(expected.score[3, 4])
    for given in image, image.load(), image.load(scale=False):
        result = prismd.detect(given, FLIGHT.target)
        same(result.score, expected.score)
        assert np.isnan(prismd.open_cube(given).read()).sum() == 41
        assert result.detections[0].lat == expected.detections[0].lat > 54


def test_part_of_an_image_is_not_placed_as_the_whole(image):
    part = SubImage(image, (10, 40), (5, 40))
    part.fid.close()
    cube = prismd.open_cube(part)
    assert cube.grid is None
    same(cube.read(), CUBE[10:, 5:])


def test_an_xarray_keeps_its_scale_fill_and_map():
    stored = STORED.copy()
    stored[3, 4] = 77
    raw = labelled(stored, scale_factor=1e-4, _FillValue=77)
    raw = raw.assign_coords(lon=("x", np.arange(40)), y=np.arange(40))
    expected = scores(np.where(stored == 77, np.nan, CUBE))
    same(scores(raw), expected)
    same(scores(xarray.decode_cf(raw.to_dataset(name="a"))), expected)
    for values in STORED, STORED * 1.0, CUBE:  # the attribute outlives a division
        same(prismd.open_cube(labelled(values, reflectance_scale_factor=1e4)).read(), CUBE)
    steps = (np.arange(40) + 0.5) / 1e5
    mapped = labelled(dims=("lat", "lon", "band")).assign_coords(lat=60 - steps, lon=10 + steps)
    found = prismd.detect(mapped.T, FLIGHT.target).detections[0]
    assert (found.lon, found.lat) == pytest.approx((10 + found.x / 1e5, 60 - found.y / 1e5), 1e-9)


def test_clipped_counts_are_not_examined_however_they_come(tmp_path):
    counts = np.minimum(STORED // 2, 4_000)
    counts[:2, :9] = 4_095
    opened = envi.open(header := save_cube(tmp_path / "a.hdr", counts))
    for given in header, counts, labelled(counts), opened, opened.load():
        assert np.isnan(prismd.detect(given, method="rx").score).sum() == 18
    opened.fid.close()


def test_wavelengths_find_the_bands_of_an_array():
    first = np.moveaxis(CUBE[:30, :30], 2, 0)
    same(scores(first, wavelengths=NM), scores(CUBE[:30, :30]))


def test_an_xarray_may_flag_its_good_bands_as_booleans():
    flagged = xarray.DataArray(CUBE, {"wavelength": NM}, ("y", "x", "wavelength"))
    flagged["good_wavelengths"] = "wavelength", np.arange(len(NM)) != 2
    assert prismd.open_cube(flagged).sensor.bad_bands == (2,)


def test_band_numbers_are_no_wavelengths():
    numbered = xarray.DataArray(CUBE, {"band": np.arange(5, 45)}, ("y", "x", "band"))
    numbered.attrs["wavelength"] = 417.4  # as rioxarray leaves the first band's
    assert prismd.open_cube(numbered).sensor.wavelength_nm == ()


def test_a_spectrum_as_long_as_the_bands_is_matched_by_wavelength():
    nm = NM + 3 * (NM[1] - NM[0])
    value = np.r_[FLIGHT.target[3:], [0.3] * 3]
    expected = scores(CUBE[..., 3:], FLIGHT.target[3:])
    series = pandas.Series(value, nm)
    library = envi.SpectralLibrary(value[None], {"wavelength": nm / 1000})
    own = xarray.DataArray(value, {"wavelength": nm})
    for target in series, series[::-1], own, library, Spectrum("", value[::-1], nm[::-1]):
        same(scores(labelled(), target), expected)
        same(scores(CUBE, target, wavelengths=NM), expected)


def test_wavelengths_that_cannot_be_checked_are_not_passed_over(caplog):
    scores(CUBE, pandas.Series(FLIGHT.target))
    assert not caplog.text
    scores(CUBE, pandas.Series(FLIGHT.target, NM + 50))
    assert "wavelengths=" in caplog.text


def test_a_library_in_memory_is_one_class_like_its_file(tmp_path):
    spectra = np.float32([FLIGHT.target[::-1], FLIGHT.target])
    library = envi.SpectralLibrary(spectra, {"wavelength": NM, "spectra names": ["a", "b"]})
    library.save(str(tmp_path / "target"))
    expected = prismd.detect(labelled(), tmp_path / "target.sli")
    stacked = xarray.DataArray(spectra, {"wavelength": NM}, ("kind", "wavelength"))
    for given in library, stacked, stacked.T:
        result = prismd.detect(labelled(), given)
        assert result.labels == ("target",)
        same(result.score, expected.score)


@pytest.mark.parametrize(
    ("cube", "options", "problem"),
    [
        (xarray.DataArray(CUBE), {}, "which of .* is the bands"),
        (labelled()[0], {}, "shape"),
        (xarray.Dataset({"a": labelled(), "b": labelled()}), {}, "a and b"),
        (CUBE, {"wavelengths": NM[1:]}, "each of 40 bands; it has 39"),
        (CUBE, {"wavelengths": "red"}, "numbers only"),
        (CUBE, {"wavelengths": NM * np.nan}, "each of 40 bands"),
        (CUBE, {"wavelengths": NM / 1e9, "target": pandas.Series(NM / 2e3, NM)}, "cover only 0"),
        (CUBE, {"target": labelled()}, "shape"),
        (CUBE, {"target": pandas.Series(["a", "b"])}, "real number"),
    ],
)
def test_what_is_unclear_is_refused(cube, options, problem):
    with pytest.raises(prismd.InputError, match=problem):
        prismd.detect(cube, **options)


def test_a_result_gives_a_table_and_draws_itself(monkeypatch):
    result = prismd.detect(CUBE, {"$pla_{stic$": FLIGHT.target, "other": FLIGHT.target[::-1]})
    table = result.table()
    assert len(table) == len(result.detections) > 1
    assert table.sigmas.is_monotonic_decreasing
    rings = result.plot().axes[0].lines[0].get_xydata()
    assert rings.tolist() == table[table.label != "other"][["x", "y"]].to_numpy().tolist()
    assert pickle.loads(pickle.dumps(result))._repr_png_().startswith(b"\x89PNG")
    empty = prismd.detect(CUBE[:, :, :20], FLIGHT.target[19::-1], false_alarm_rate=1e-12)
    assert empty.table().sigmas.empty
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(prismd.InputError, match=r"needs pandas: pip install 'prismd\[notebook]'"):
        result.table()


def test_a_pipeline_keeps_its_own_copy_and_reports_a_broken_cycle():
    pipeline, buffer = prismd.Pipeline([{"kind": "stokes"}], layout="image"), np.ones((8, 8), "u1")
    for step, level in enumerate([150, 100, 50, 100]):
        buffer[:] = level
        made = pipeline.push(buffer, cycle=0, step=step, steps=4, analyser_deg=45 * step)
    same(made[0].data[:2, 0, 0], [200, 0.5])
    assert not pipeline.push(buffer, cycle=1, steps=4, analyser_deg=0)
    assert [(type(each), each.first) for each in pipeline.finish()] == [(Gap, 4)]


@pytest.mark.parametrize(
    ("sensor", "data", "problem"),
    [
        ({}, CUBE, "2 axes"),
        ({"wavelengths": NM}, CUBE[0, :, 1:], "40 wavelengths"),
        ({"layout": "cube"}, CUBE[0], "layout"),
        ({}, [["a"]], "real number"),
    ],
)
def test_a_pipeline_refuses_what_is_no_frame(sensor, data, problem):
    with pytest.raises(prismd.InputError, match=problem):
        prismd.Pipeline([], **sensor).push(data)


def test_the_manual_runs_and_finds_what_was_hidden(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = SimSurvey(passes=1, lines=300, samples=96, bands=40, objects=2, sizes_px=(9,))
    truth = write_survey(tmp_path / "flight", settings).objects
    names = {}
    offline = blocks("docs/walkthroughs/program.md", "python")[:-1]
    exec("\n".join(offline + blocks("docs/python.md", "python")), names)

    assert len(names["result"].detections) == len(truth) == 2
    assert [gap.reason for gap in names["result"].gaps] == ["dropped"] * 2
    daemon = replayed("flight/raw_0.hdr", "--config", "flight/survey.toml")
    assert [(d.seq, d.x, d.y, d.score) for d in names["streamed"]] == [
        (d["seq"], d["x"], d["y"], pytest.approx(d["score"], 1e-3)) for d in daemon
    ]
    assert daemon
    same(names["from_xarray"].score, names["from_array"].score)
    same(names["from_array"].score, names["result"].score)
    same(names["planes"]["dolp"], 0.5)
    sure = names["candidates"].query("tier == 'detection'").sort_values("lat")
    assert np.allclose(sure[["lon", "lat"]], truth[truth[:, 1].argsort(), :2], atol=2e-5, rtol=0)
    assert len(json.loads((tmp_path / "results/candidates.geojson").read_text())["features"]) >= 2
