import cv2
import numpy as np
import pytest
import torch

from prismd.errors import InputError
from prismd.formats.yolo_dataset import open_dataset
from prismd.pipeline.onnx_model import OnnxModel
from prismd.pipeline.yolo.detector import YoloDetector
from prismd.training.yolo import trainer
from prismd.training.yolo.export import Deployed, export, load_weights, read_card
from prismd.training.yolo.head import YoloNetwork
from prismd.training.yolo.learner import Learner
from prismd.training.yolo.networks import Design
from prismd.training.yolo.networks.pfod_net import DCASPP, PLANES, PTFE, polarimetric_features
from prismd.training.yolo.recipe import Recipe
from tests.yolo_models import SHIPPED

TINY = Recipe(width=0.25, size_px=64, batch=8, zoom=0.1, learning_rate=0.01, device="cpu")


@pytest.fixture(autouse=True)
def one_thread():
    torch.set_num_threads(1)


@pytest.fixture
def squares(tmp_path):
    """Labels lie beside the images."""
    random = np.random.default_rng(0)
    for number in range(16):
        picture, (x, y) = (
            random.integers(60, size=(48, 64), dtype=np.uint8),
            random.integers(32, size=2),
        )
        picture[y : y + 14, x : x + 14] = 220
        cv2.imwrite(tmp_path / f"{number}.png", picture)
        (tmp_path / f"{number}.txt").write_text(
            f"0 {(x + 7) / 64} {(y + 7) / 48} {14 / 64} {14 / 48}"
        )
    (tmp_path / "data.yaml").write_text("train: .\nval: .\nnames: [square]\n")
    return open_dataset(tmp_path)


def parameters(network):
    return sum(each.numel() for each in network.parameters())


def test_parameter_counts_are_the_papers():
    def millions(*without):
        design = Design(
            architecture="pfod-net", channels=3, classes=4, planes=PLANES, without=without
        )
        return parameters(YoloNetwork(design)) / 1e6

    assert (parameters(PTFE()), parameters(DCASPP(256))) == (614, 109_979)
    counts = millions("ptfe", "dcaspp", "ghost"), millions("ghost"), millions()
    assert counts == pytest.approx((3.01, 2.96, 2.25), abs=0.01)


def test_ptfe_recovers_the_degree_and_every_angle():
    angle = torch.linspace(-1.57, 1.57, 99).view(1, 1, 1, -1)
    analysers = torch.tensor([0, torch.pi / 4, torch.pi / 2]).view(1, 3, 1, 1)
    features = polarimetric_features(0.4 * (1 + 0.3 * torch.cos(2 * (analysers - angle))))
    np.testing.assert_allclose(features[0, 6], 0.3, atol=1e-3)
    np.testing.assert_allclose(features[0, 7], angle[0, 0], atol=1e-3)


def test_ptfe_starts_by_passing_the_analyser_images_on():
    images = torch.rand(2, 3, 16, 16, generator=torch.manual_seed(0))
    passed = PTFE()(images, torch.nn.Identity()).detach()
    assert np.corrcoef(passed.ravel(), images.ravel())[0, 1] > 0.99


def test_ptfe_in_use_is_as_it_was_trained():
    network = YoloNetwork(read_card(SHIPPED).design).eval()
    load_weights(network, SHIPPED)
    ptfe, stem = network.body.ptfe, network.body.detector.stem
    images = torch.rand(1, 3, 32, 64, generator=torch.manual_seed(0))
    used, ptfe.training = ptfe(images, stem), True  # its layers keep their learnt statistics
    torch.testing.assert_close(used, ptfe(images, stem), atol=1e-4, rtol=1e-4)


def test_the_export_matches_pytorch_at_another_size(tmp_path):
    network = YoloNetwork(read_card(SHIPPED).design)
    load_weights(network, SHIPPED)
    export(network, tmp_path / "m.onnx", ["car", "person"], 320, compact=True)
    images = torch.rand(1, 3, 96, 160, generator=torch.manual_seed(0))
    with torch.no_grad():
        wanted = Deployed(network)(images)
    for path in tmp_path / "m.onnx", SHIPPED:
        np.testing.assert_allclose(
            OnnxModel(path, "cpu").run(images.numpy())[0], wanted, rtol=1e-5, atol=1e-3
        )


def test_training_learns_and_fine_tuning_starts_from_there(squares, tmp_path):
    first, second = tmp_path / "first.onnx", tmp_path / "second.onnx"
    assert trainer.train(squares, first, TINY.model_copy(update={"epochs": 45})).map50 > 0.8
    brief = Recipe(size_px=64, epochs=1, learning_rate=1e-4, zoom=0.1, device="cpu")
    assert trainer.train(squares, second, brief, start=first).map50 > 0.7


def test_a_resumed_run_ends_as_an_unbroken_one(squares, tmp_path, monkeypatch):
    recipe, whole = TINY.model_copy(update={"epochs": 2}), tmp_path / "whole.onnx"
    trainer.train(squares, whole, recipe)
    save, broken = Learner.save, tmp_path / "broken.onnx"

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer, "CHECKPOINT_S", 0)
        patch.setattr(Learner, "save", save_and_stop)
        trainer.train(squares, broken, recipe)
    with pytest.raises(InputError, match="add --resume"):
        trainer.train(squares, broken, recipe)
    with pytest.raises(InputError, match="that run had seed = 0"):
        trainer.train(squares, broken, recipe.model_copy(update={"seed": 1}), resume=True)
    trainer.train(squares, broken, recipe, resume=True)
    assert broken.read_bytes() == whole.read_bytes()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"architecture": "pfodnet"}, "did you mean 'pfod-net'"),
        ({"architecture": "pfod-net"}, "takes the planes i0, i45 and i90"),
        ({"architecture": "pfod-net", "without": ("gost",)}, "did you mean 'ghost'"),
    ],
)
def test_a_network_that_does_not_fit_is_refused(squares, tmp_path, change, reason):
    with pytest.raises(InputError, match=reason):
        trainer.train(squares, tmp_path / "m.onnx", TINY.model_copy(update=change))


@pytest.mark.parametrize(("object_px", "piece_px", "steps"), [(5, 128, 8), (60, 256, 2)])
def test_tiny_objects_are_learnt_from_more_and_smaller_pieces(
    squares, tmp_path, monkeypatch, object_px, piece_px, steps
):
    for number in range(16):
        cv2.imwrite(tmp_path / f"{number}.png", np.full((320, 320), 50, np.uint8))
        (tmp_path / f"{number}.txt").write_text(f"0 0.5 0.5 {object_px / 320} {object_px / 320}")
    sides = []
    monkeypatch.setattr(Learner, "learn", lambda _, x, *__: sides.append(x.shape[-1]) or x.sum())
    trainer.train(squares, tmp_path / "m.onnx", Recipe(width=0.25, epochs=1, batch=8))
    assert sides == [piece_px] * steps
    detector = YoloDetector(tmp_path / "m.onnx")
    windows, shrunk = detector.views((2000, 2000), squares.sensor)
    assert windows[1] == (0, 0, 320, 320)
    assert detector.smallest_object_px(shrunk) == pytest.approx(object_px, abs=1)
