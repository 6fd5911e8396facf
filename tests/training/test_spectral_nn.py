import json
from dataclasses import replace

import cv2
import msgspec
import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import prismd
from prismd.cli.commands.eval import command as evaluate
from prismd.cli.commands.train.spectral import command
from prismd.evaluation.metrics import Curve, Truth
from prismd.formats.cube import open_cube
from prismd.formats.spectrum import Spectrum
from prismd.pipeline.onnx_model import OnnxModel, save_model
from prismd.training.spectral_nn.examples import Examples, held_out
from prismd.training.spectral_nn.network import train
from prismd.training.spectral_nn.trainer import train_spectral
from prismd.training.tracing import traced
from tests import support
from tests.pipeline.spectral import reference
from tests.pipeline.spectral.scenes import fly, on_target, scene


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """From the spectrum alone, on ground that holds unmarked targets."""
    flight, cube, _ = scene(120)
    path = tmp_path_factory.mktemp("model") / "plastic.onnx"
    train_spectral(cube, path, spectrum=Spectrum("", flight.target), label="plastic")
    return path


def test_the_onnx_graph_is_the_published_network(tmp_path):
    ground = np.random.default_rng(0).normal(1, 0.1, (500, 20)).astype("f4")
    examples = Examples(ground, ground[:0], np.linspace(0.5, 2, 20), 0)
    network = train(examples, 5, 0)
    x = torch.tensor(ground[:50] * np.geomspace(0.01, 100, 50, dtype="f4")[:, None])
    save_model(traced(network, x.T), tmp_path / "m.onnx", "test", {})
    weights = (each.t() for each in network.layers.parameters())
    expected = reference.spectral_nn(x @ network.axes.T - network.centre, *weights)
    probability, log_odds = OnnxModel(tmp_path / "m.onnx").run(x.T.numpy())
    np.testing.assert_allclose(log_odds, expected, rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(probability, expected.sigmoid(), atol=1e-4)


def test_a_few_noisy_marked_pixels_are_not_learnt_by_heart(tmp_path):
    _, cube, mask = scene(200, bands=150, every=10, seed=4, noise=0.03)
    done = train_spectral(cube, tmp_path / "m.onnx", Truth.of(mask, margin=1))
    assert done.average_precision > done.ace_average_precision - 0.1


@pytest.mark.parametrize("bands", [4, 11])
def test_one_marked_pixel_of_few_bands_is_enough_to_train(tmp_path, bands):
    data = np.random.default_rng(0).normal(1, 0.05, (30, 30, bands))
    data[5, 5, 0] = data[20, 20, 0] = 2
    mask = np.zeros((30, 30), bool)
    mask[5, 5] = mask[20, 20] = True
    done = train_spectral(open_cube(data), tmp_path / "m.onnx", Truth.of(mask), epochs=10)
    assert done.average_precision == 1


def test_a_spectrum_alone_finds_targets_on_other_ground_whole_and_streamed(model):
    _, cube, mask = scene(200, seed=5)
    whole = prismd.detect(cube, model=model)
    score, detections, _ = fly(cube, model=model)
    assert on_target(whole.detections, mask) == on_target(detections, mask) == [True] * 8
    assert whole.labels == ("plastic",)
    np.testing.assert_allclose(score, whole.score, atol=1e-2)
    assert not prismd.detect(scene(400, every=0, seed=6)[1], model=model).detections


def test_masked_pixels_are_not_examined(model):
    _, cube, _ = scene(30)
    cube.data[4, 5, 6] = 65_535
    assert np.argwhere(np.isnan(prismd.detect(cube, model=model).score)).tolist() == [[4, 5]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"wavelength_nm": tuple(np.linspace(410, 1010, 32))}, r"with band \d+ at"),
        ({"bad_bands": (3,)}, r"needs the bands \[3\]"),
        ({"scale": 1.0}, "units differ"),
    ],
)
def test_another_sensor_is_refused(model, changes, message):
    _, cube, _ = scene(30)
    cube = replace(cube, sensor=msgspec.structs.replace(cube.sensor, **changes))
    with pytest.raises(prismd.InputError, match=message):
        prismd.detect(cube, model=model)


def test_other_bands_and_dead_ones_are_refused(model):
    with pytest.raises(prismd.InputError, match="trained for 32 bands, not 31"):
        fly(scene(80, bands=31)[1], model=model)
    _, cube, _ = scene(30)
    cube.data[..., 7] = 5
    with pytest.raises(prismd.InputError, match=r"dead bands \[7\]"):
        prismd.detect(cube, model=model)


def test_held_out_ground_never_reaches_the_model(tmp_path):
    _, cube, mask = scene(60, every=6)
    first = train_spectral(cube, tmp_path / "a.onnx", Truth.of(mask), epochs=2)
    x0, y0, x1, y1 = first.test_box
    cube.data[y0:y1, x0:x1] //= 2
    train_spectral(cube, tmp_path / "b.onnx", Truth.of(mask), epochs=2)
    assert onnx.load(tmp_path / "a.onnx").graph == onnx.load(tmp_path / "b.onnx").graph


@given(st.lists(st.tuples(st.integers(0, 37), st.integers(0, 27)), min_size=1, max_size=8))
def test_the_split_leaves_whole_objects_on_both_sides(corners):
    mask = np.zeros((40, 30), bool)
    for y, x in corners:
        mask[y : y + 3, x : x + 3] = True
    truth = Truth.of(mask)
    if box := held_out(truth, 0.35):
        test, train = ({*truth.objects[truth.within(box, side).target]} for side in (True, False))
        assert test and train and not test & train


def test_a_model_trained_on_a_mask_reports_its_held_out_figure_and_replays(tmp_path, capsys):
    flight, cube, mask = scene(120, every=6)
    header, _ = support.save_flight(tmp_path, flight, 120)
    cv2.imwrite(tmp_path / "mine.png", mask.astype("u1") * 255)
    command(header, tmp_path / "m.onnx", tmp_path / "mine.png")
    box = held_out(Truth.of(mask, margin=1), 0.35)
    score = prismd.detect(cube, model=tmp_path / "m.onnx").score
    precision = Curve.of(score, Truth.of(mask, margin=1).within(box)).average_precision
    assert precision > 0.7
    assert f"{' '.join(map(str, box))}: AP {precision:.3f}, and ACE" in capsys.readouterr().out
    evaluate(header, tmp_path / "mine.png", model=tmp_path / "m.onnx", margin=1)
    assert f"spectral-nn  {precision:.3f}" in capsys.readouterr().out
    options = "--model", tmp_path / "m.onnx", "--speed", "max", "--out", tmp_path / "out"
    support.prismd("replay", header, *options)
    found = list(map(json.loads, (tmp_path / "out/detections.jsonl").read_text().splitlines()))
    assert len(found) >= 10
    assert all(mask[int(each["y"]), int(each["x"])] and each["label"] == "mine" for each in found)


def test_eval_refuses_the_ground_that_a_model_learnt_from(tmp_path):
    flight, _, mask = scene(60, every=6)
    header, _ = support.save_flight(tmp_path, flight, 60)
    cv2.imwrite(tmp_path / "mine.png", mask.astype("u1"))
    command(header, tmp_path / "m.onnx", tmp_path / "mine.png", test_share=0, epochs=1)
    with pytest.raises(prismd.InputError, match="learnt from all of flight"):
        evaluate(header, tmp_path / "mine.png", model=tmp_path / "m.onnx")
