import numpy as np
import pytest
import torch

from prismd.training.yolo.augment import Batches, expose, mirror, vary, veil
from prismd.training.yolo.recipe import Recipe
from prismd.training.yolo.samples import WHITE, Sample

ANGLE = torch.linspace(0.1, 3, 8).expand(2, 4, 8)


def planes_of(names, angle, s0=0.8, dolp=0.4):
    """Light of this polarisation, as a model is given it."""
    known = {
        f"i{deg}": s0 / 2 * (1 + dolp * torch.cos(2 * (np.radians(deg) - angle)))
        for deg in (0, 45, 90, 135)
    }
    known |= {
        "s1": 0.5 + (known["i0"] - known["i90"]) / 2,
        "s2": 0.5 + (known["i45"] - known["i135"]) / 2,
        "dolp": torch.full_like(angle, dolp),
        "aolp": angle % np.pi / np.pi,
    }
    return torch.stack([known[name] for name in names], 1)


@pytest.mark.parametrize(
    "names", [("i0", "i45", "i90"), ("i135", "i45"), ("s1", "s2", "dolp", "aolp")]
)
def test_a_mirror_negates_the_angle_and_exposure_changes_only_the_intensity(names):
    images = planes_of(names, ANGLE)
    torch.testing.assert_close(mirror(images, names), planes_of(names, -ANGLE.flip(2)))
    halved = expose(images, names, torch.full((2, 1, 1, 1), 0.5))
    torch.testing.assert_close(halved, planes_of(names, ANGLE, s0=0.4))


def test_haze_keeps_crossed_analysers_summing_alike():
    names = "i0", "i45", "i90", "i135"
    images = planes_of(names, ANGLE.repeat(8, 8, 4))
    torch.manual_seed(0)
    veiled = veil(images, names, 1.0)
    i0, i45, i90, i135 = veiled.mean((2, 3)).T
    assert (i0 + i90 - i45 - i135).abs().max() < 0.003
    assert veiled.std() < images.std() * 1.5 and (veiled - images).abs().mean() > 0.02


def test_labels_follow_their_objects_through_every_change():
    class Samples(list):
        channels, size_px = 1, 128

    planes = np.zeros((1, 48, 64), np.uint16)
    planes[0, 12:24, 8:28] = WHITE
    samples = Samples([Sample(planes, np.float32([[8 / 64, 12 / 48, 28 / 64, 24 / 48, 3]]))])
    recipe = Recipe(batch=32, gain=0)
    images, truth = vary(Batches(samples, recipe, 96, 0, 1)[0], (), recipe)
    assert (truth[..., 4] == 3).sum() > 32
    for image, labels in zip(images[:, 0], truth, strict=True):
        for x0, y0, x1, y1, _ in labels[labels[:, 4] == 3].round().int():
            assert image[y0:y1, x0:x1].mean() > 0.8
