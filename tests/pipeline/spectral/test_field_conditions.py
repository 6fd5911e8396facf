"""The default detectors in any light and any crowd, with clipped bands, classes and doubts."""

import csv
import json

import numpy as np
import pytest
from scipy import stats

import prismd
from prismd.formats.cube import Cube, open_cube
from prismd.formats.spectrum import Spectrum
from prismd.messages import Sensor
from prismd.pipeline.spectral.discoveries import UNAIDED, Discoveries
from prismd.pipeline.spectral.light import estimate_light
from prismd.sim.materials import green_plastic
from tests.pipeline.spectral.scenes import fly
from tests.pipeline.spectral.test_defaults import EMPTY, NM, PLASTIC, cells, cube_of, plant
from tests.support import prismd as run
from tests.support import save_cube

FEW = [(20 + 36 * i, 20 + 45 * j, 3) for i in range(3) for j in range(3)]
BENT = PLASTIC + 0.6 * np.exp(-(((NM - 400) / 250) ** 2))


def daylight(nm):
    """Of a black body, through oxygen and water, on a sensor that is best at 650 nm."""
    air = 1 - 0.6 * np.exp(-(((nm - 761) / 5) ** 2)) - 0.2 * np.exp(-(((nm - 820) / 11) ** 2))
    return (500 / nm) ** 5 / np.expm1(2490 / nm) * 144 * air * np.exp(-(((nm - 650) / 250) ** 2))


LIGHTS = {
    "cloud": lambda cube, nm: cube * 0.5 * 550 / nm,
    "shade": lambda cube, nm: cube * 0.15 * (550 / nm) ** 1.5,
    "radiance": lambda cube, nm: cube * daylight(nm),
    "tiny units": lambda cube, nm: cube * daylight(nm) * 1e-4,
    "counts": lambda cube, nm: (cube * daylight(nm) * 3_000 + 150).round(),
}


def meadow(data, lines, samples, squares):
    """Real ground, mirrored to any size, with a real cloth planted in it."""
    ground = open_cube(data / "ground/meadow.hdr")
    nm, values = np.array(ground.sensor.wavelength_nm), ground.data[:] / ground.sensor.scale
    cube = np.pad(values, ((0, lines), (0, samples), (0, 0)), "symmetric")[:lines, :samples]
    cloth = prismd.read_spectrum(data / "spectra/muufl/solid_dark_green.csv")
    for y, x, side in squares:
        cube[y : y + side, x : x + side] = np.interp(nm, cloth.wavelength_nm, cloth.value)
    return cube + np.random.default_rng(0).normal(0, 0.002, cube.shape), nm, cloth


def with_wavelengths(values, nm=NM, **sensor):
    return Cube("cube", values.astype("f4"), Sensor(wavelength_nm=tuple(nm), **sensor))


def found(cube, target, streaming):
    if streaming:
        return fly(cube, [target] if target else [])[1]
    return prismd.detect(cube, target).detections


def inside(detections, squares):
    """(squares, detections)"""
    return np.array(
        [[y <= d.y <= y + s and x <= d.x <= x + s for d in detections] for y, x, s in squares]
    )


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("light", LIGHTS)
def test_a_laboratory_spectrum_finds_its_object_in_any_light(data, light, streaming):
    cube, nm, cloth = meadow(data, 130, 130, FEW)
    detections = found(with_wavelengths(LIGHTS[light](cube, nm), nm), cloth, streaming)
    assert inside(detections, FEW).any(1).all()
    assert len(detections) <= len(FEW) + 2
    assert all("from the scene's vegetation" in each.details["light"] for each in detections)


def test_the_estimated_light_is_within_its_stated_error(data):
    cube, nm, _ = meadow(data, 60, 60, [])
    pixels = cube.reshape(-1, len(nm))
    assert estimate_light(pixels, nm, Sensor()).summary == "as calibrated"
    light = estimate_light(pixels * daylight(nm), nm, Sensor())
    error = np.log(light.gain / daylight(nm))
    assert (abs(error) < 2.5 * np.linalg.norm(light.errors, axis=0)).all()


def test_ground_without_vegetation_is_said_to_give_only_a_guess(caplog):
    rng = np.random.default_rng(0)
    soil = (NM - 250) / 2_500 * rng.normal(1, 0.1, (60, 60, 1)) + rng.normal(0, 0.002, (60, 60, 60))
    soil[30:33, 30:33] = PLASTIC
    result = prismd.detect(with_wavelengths(soil * daylight(NM) * 3_000), PLASTIC)
    assert "bare ground" in result.light and "targets may be missed" in caplog.text
    assert cells(result.detections) == [(30, 30)]


def test_a_classical_method_says_that_it_does_not_allow_for_radiance(data, caplog):
    cube, nm, cloth = meadow(data, 60, 60, [])
    prismd.detect(with_wavelengths(cube * daylight(nm), nm), cloth, "ace")
    assert "looks uncalibrated" in caplog.text


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("aimed", [False, True])
@pytest.mark.parametrize(
    "squares",
    [
        [(60 + 7 * i, 50 + 7 * j, 3) for i in range(10) for j in range(10)],
        [(30, 30, 3), (100, 60, 60), (210, 150, 13)],
    ],
    ids=["crowd", "sizes"],
)
def test_objects_are_found_in_a_crowd_and_at_any_size(data, squares, aimed, streaming):
    cube, nm, cloth = meadow(data, 260, 200, squares)
    detections = found(with_wavelengths(cube, nm), cloth if aimed else None, streaming)
    assert inside(detections, squares).any(1).mean() >= 0.9


@pytest.mark.parametrize("seed", range(20))
def test_the_threshold_is_benjamini_and_hochbergs(seed):
    rng, pixels = np.random.default_rng(seed), 10_000
    sigmas = rng.uniform(3, 4.7, rng.integers(1, 30)).tolist()
    discoveries = Discoveries(30, pixels, 0.1)
    for each in sigmas:
        discoveries.add(0, each, each)
    chances = np.sort(stats.norm.sf(sigmas))[UNAIDED:]
    adjusted = stats.false_discovery_control(np.r_[chances, np.ones(pixels - len(chances))])
    count = np.count_nonzero(adjusted <= 0.1)
    accepted, refused = discoveries.settle(np.inf)
    assert sorted(accepted) == sorted(sigmas)[len(sigmas) - (count and count + UNAIDED) :]
    assert sorted(accepted + refused) == sorted(sigmas)


def test_many_weak_objects_lower_the_default_threshold_and_not_a_given_one():
    cube = cube_of(EMPTY)
    fills = iter(np.geomspace(0.05, 0.4, 126))
    for y in range(10, 290, 16):
        for x in range(8, 120, 16):
            plant(cube, np.s_[y, x], PLASTIC, next(fills))
    adapted, fixed = (
        [d.details["sigmas"] for d in prismd.detect(cube, PLASTIC, **rate).detections]
        for rate in ({}, {"false_alarm_rate": 1e-6})
    )
    assert min(adapted) < 4.5 and min(fixed) >= 4.75
    assert {*fixed} < {*adapted}


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("target", [Spectrum("bright", 2 * PLASTIC + 0.1), None])
def test_an_object_that_clips_in_some_bands_is_found_on_the_others(target, streaming):
    cube, bright = cube_of(EMPTY), 2 * PLASTIC + 0.1
    cube[150:153, 40:43] = bright
    top = np.sort(bright)[-8]
    assert (cube > top).any(2).sum() == 9
    clipped = Cube("cube", cube.clip(max=top), Sensor(saturation=top))
    assert cells(found(clipped, target, streaming)) == [(40, 150)]


def test_a_class_gives_one_detection_and_names_its_best_matches():
    cube = cube_of(EMPTY)
    variants = {f"{shift:+} nm": green_plastic(NM + shift) for shift in (-6, 0, 6, 12)}
    plant(cube, np.s_[99:102, 29:32], variants["+6 nm"], 0.9)
    result = prismd.detect(cube, {"mine": [Spectrum(*each) for each in variants.items()]})
    (detection,) = result.detections
    assert (result.labels, result.score.ndim, detection.label) == (("mine",), 2, "mine")
    assert detection.details["matches"][0] == "+6 nm"


def test_what_is_doubted_is_listed_with_the_reason_by_every_interface(tmp_path):
    cube, folder = cube_of(EMPTY), tmp_path / "mines"
    plant(cube, np.s_[99:102, 29:32], PLASTIC, 0.9)
    plant(cube, np.s_[199:202, 49:52], BENT, 1)
    (doubted,) = prismd.detect(cube, PLASTIC).doubted
    assert cells([doubted]) == [(50, 200)] and doubted.details["undoubted_sigmas"] > 4.75
    folder.mkdir()
    for name, shift in ("old", 0), ("new", 3):
        np.savetxt(folder / f"{name}.csv", np.c_[NM, green_plastic(NM + shift)], delimiter=",")
    header = save_cube(tmp_path / "cube.hdr", cube.astype("f4"), {"wavelength": list(NM)})
    run("detect", header, "--target", folder, "--out", tmp_path / "whole")
    with (tmp_path / "whole/candidates.csv").open(encoding="utf-8-sig") as file:
        sure, *others = csv.DictReader(file)
    assert (sure["tier"], sure["label"], sure["matches"]) == ("detection", "mines", "old; new")
    assert [(row["tier"], row["reason"]) for row in others if row["reason"]] == [
        ("review", doubted.details["reason"])
    ]
    run("replay", header, "--target", folder, "--speed", "max", "--out", tmp_path / "live")
    (line,) = (tmp_path / "live/review.jsonl").read_text().splitlines()
    assert doubted.details["reason"] in line and json.loads(line)
