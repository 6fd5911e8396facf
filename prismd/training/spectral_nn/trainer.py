"""From a cube, with a mask or a spectrum, to a Spectral-NN model and its held-out figures."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from prismd.errors import InputError
from prismd.evaluation.metrics import Curve, Truth
from prismd.formats.cube import Cube
from prismd.formats.spectrum import Spectrum
from prismd.messages import Array, Region
from prismd.pipeline.compute.workers import single_threaded_blas
from prismd.pipeline.onnx_model import save_model
from prismd.pipeline.spectral.detect import detect
from prismd.pipeline.spectral.method import SpectralScene
from prismd.pipeline.spectral.methods.spectral_nn import (
    KIND,
    UPPER_GROUND,
    SpectralCard,
    fingerprint,
)
from prismd.pipeline.spectral.methods.tail import TailModel
from prismd.pipeline.spectral.options import SpectralOptions
from prismd.pipeline.spectral.targets import Targets
from prismd.training.spectral_nn.examples import Examples, held_out
from prismd.training.spectral_nn.network import train
from prismd.training.tracing import traced

MAX_PIXELS = 131_072
"""Of each class; where there are more, a random sample is learnt from."""
LEAST_GROUND = 100


@dataclass(frozen=True)
class Trained:
    target_pixels: int
    ground_pixels: int
    test_box: Region | None = None
    """The ground that was held out, as (x0, y0, x1, y1)."""
    average_precision: float | None = None
    ace_average_precision: float | None = None
    """ACE is given the spectrum, or else the mean of the pixels that the network learnt from."""


def train_spectral(
    cube: Cube,
    out: Path,
    truth: Truth | None = None,
    spectrum: Spectrum | None = None,
    label: str = "target",
    test_share: float = 0.35,
    epochs: int = 50,
    seed: int = 0,
) -> Trained:
    """Learn the pixels that `truth` marks, `spectrum` mixed into the ground, or both."""
    options = SpectralOptions(method="ace")
    wanted = Targets.on_bands([spectrum] if spectrum else [], cube.sensor, cube.data.shape[2])
    scene = SpectralScene.of_cube(cube, wanted, options)
    box = held_out(truth, test_share) if truth and test_share else None
    if truth:
        taught = truth.within(box, inside=False) if box else truth
        marked, ground = (_pixels(scene, at, seed) for at in (taught.target, taught.background))
        if not len(marked):
            raise InputError(f"{cube.name}: the marked pixels are saturated or without data")
    elif spectrum:
        ground = _pixels(scene, _unsuspected(cube, spectrum), seed)
        marked = ground[:0]
    else:
        raise InputError("training needs a mask of the target's pixels, or its spectrum")
    if len(ground) < LEAST_GROUND:
        raise InputError(
            f"{cube.name}: {len(ground)} valid pixels of ground are too few to learn from; "
            f"the least is {LEAST_GROUND}"
        )
    known = scene.targets[0] / cube.sensor.scale if spectrum else None
    with single_threaded_blas():
        examples = Examples(ground, marked, known, seed)
    network, columns = train(examples, epochs, seed), torch.from_numpy(ground).T
    log_odds = torch.cat([network(part)[1] for part in torch.split(columns, 4_096, 1)]).numpy()
    card = SpectralCard(
        label=label,
        sensor_bands=cube.data.shape[2],
        wavelength_nm=cube.sensor.wavelength_nm,
        bands=tuple(scene.basis.bands.tolist()),
        level=float(np.abs(ground.mean(0)).mean()),
        tail=TailModel.of(log_odds, min(10 / len(ground), 0.05)),
        upper_ground=float(np.quantile(log_odds, UPPER_GROUND)),
        marked_cube=fingerprint(cube.data) if truth else None,
        held_out=box,
    )
    ends = {"input_names": ["spectra"], "output_names": ["probability", "log_odds"]}
    model = traced(network, columns[:, :2], dynamic_axes={"spectra": {1: "pixels"}}, **ends)
    save_model(model, out, KIND, card)
    if not truth or not box:
        return Trained(len(marked), len(ground))
    mean = np.full(card.sensor_bands, np.nan)
    mean[scene.basis.bands] = marked.mean(0)
    results = detect(cube, model=out), detect(cube, spectrum or Spectrum(label, mean), "ace")
    ours, ace = (Curve.of(each.score, truth.within(box)).average_precision for each in results)
    return Trained(len(marked), len(ground), box, ours, ace)


def _unsuspected(cube: Cube, spectrum: Spectrum) -> Array:
    """Unmarked ground may hold the target, and must not teach the network to pass it by."""
    clean = np.ones(cube.data.shape[:2], bool)
    for found in detect(cube, spectrum, false_alarm_rate=1e-4).detections:
        x0, y0, x1, y1 = map(int, found.box)
        clean[max(y0 - 1, 0) : y1 + 1, max(x0 - 1, 0) : x1 + 1] = False
    return clean


def _pixels(scene: SpectralScene, where: Array, seed: int) -> Array:
    """Valid (pixels, bands in use) in the cube's units and a random order."""
    rng, share = np.random.default_rng(seed), MAX_PIXELS / max(int(where.sum()), 1)
    step, parts = max(1, 16_384 // where.shape[1]), []
    for first in range(0, scene.data.shape[0], step):
        stretch = scene.data[first : first + step]
        chosen = where[first : first + len(stretch)] & (rng.random(stretch.shape[:2]) < share)
        values, valid = scene.pixels(stretch[chosen])
        parts.append(values[valid] / np.float32(scene.basis.sensor.scale))
    return rng.permutation(np.concatenate(parts))
