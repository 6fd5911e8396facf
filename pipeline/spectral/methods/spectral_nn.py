"""Running a trained Spectral-NN, and checking that it fits the sensor."""

import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from prismd.errors import InputError
from prismd.formats.cube import Lines
from prismd.messages import Array, Record
from prismd.pipeline.onnx_model import OnnxModel
from prismd.pipeline.spectral.method import SpectralScene
from prismd.pipeline.spectral.methods.reservoir import spectra
from prismd.pipeline.spectral.methods.sampled import (
    USUAL_PIXELS,
    BlockScorer,
    SampleDetector,
    scattered_sample,
)
from prismd.pipeline.spectral.methods.tail import TailModel
from prismd.pipeline.spectral.options import SpectralMethod
from prismd.pipeline.spectral.pixels import Basis, PixelBlock
from prismd.pipeline.spectral.scored import Scored

KIND = "spectral-nn"
BAND_TOLERANCE = 0.25
"""How far a band's centre may have moved since training, as a share of the band spacing."""
MAX_BRIGHTNESS_RATIO = 30
"""Beyond this, a scene is not in the units that the model learnt."""
UPPER_GROUND = 0.9
RETRAIN = "train a model on this sensor's data"


class SpectralCard(Record, frozen=True, kw_only=True):
    """What a model says about itself."""

    label: str
    sensor_bands: int
    wavelength_nm: tuple[float, ...]
    """Of all the sensor's bands; empty where the cube had none."""
    bands: tuple[int, ...]
    """Those that the network takes, in the cube's units after its scale factor."""
    level: float
    """The mean magnitude of the ground that it learnt from."""
    tail: TailModel
    """Of that ground's log-odds."""
    upper_ground: float
    """Their `UPPER_GROUND` quantile."""
    marked_cube: int | None
    """The `fingerprint` of the cube whose mask it learnt from."""
    held_out: tuple[int, int, int, int] | None
    """The part of that cube which it never saw, as (x0, y0, x1, y1)."""


def fingerprint(data: Lines) -> int:
    """Tells a cube from others, whatever its file's name and interleave."""
    lines = [data[y : y + 1] for y in (data.shape[0] * k // 4 for k in (1, 2, 3))]
    return zlib.crc32(np.ascontiguousarray(lines, float).data)


class SpectralNN:
    def __init__(self, path: Path) -> None:
        self._path, self._model = path, OnnxModel(path, "cpu", threads=1)
        self.card = self._model.card(KIND, SpectralCard)

    def __call__(self, pixels: Array) -> Array:
        """The log-odds of the target, which still rank pixels where the probability rounds to 1."""
        columns = np.ascontiguousarray(pixels.T, np.float32)
        return self._model.run(columns, outputs=["log_odds"])[0]

    def rehearsal(self) -> Array:
        """Made-up (lines, samples, bands) that the model accepts, for compiling kernels on."""
        shape = 20, 32, self.card.sensor_bands
        return self.card.level * np.random.default_rng(0).uniform(0.5, 1.5, shape)

    def basis_for(self, scene: SpectralScene) -> Basis:
        """Exactly the bands that the network takes, or an `InputError` that says what differs."""
        if problem := self._misfit(scene):
            raise InputError(f"{self._path}: {problem}")
        bands, sensor = np.array(self.card.bands, np.intp), scene.basis.sensor
        uncentred = Basis(bands, np.zeros(len(bands), np.float32), sensor)
        pixels, valid = replace(scene, basis=uncentred).pixels(scene.sample)
        pixels = pixels[valid]
        if len(pixels) < 2:  # in a stream it may pass, and costs only these lines
            fault = ValueError if scene.memory_lines else InputError
            raise fault(f"{self._path}: bands that the model needs are saturated or without data")
        if dead := bands[np.ptp(pixels, axis=0) == 0].tolist():
            raise InputError(f"{self._path}: the model needs the dead bands {dead}; {RETRAIN}")
        level = float(np.abs(pixels.mean(0)).mean()) / sensor.scale
        if not 1 / MAX_BRIGHTNESS_RATIO < level / self.card.level < MAX_BRIGHTNESS_RATIO:
            raise InputError(
                f"{self._path}: the model learnt from ground that averages {self.card.level:.3g} "
                f"and this averages {level:.3g}, so their units differ; calibrate both alike"
            )
        return Basis(bands, pixels.mean(0), sensor)

    def _misfit(self, scene: SpectralScene) -> str:
        card, count = self.card, scene.data.shape[2]
        if count != card.sensor_bands:
            return f"the model was trained for {card.sensor_bands} bands, not {count}; {RETRAIN}"
        known, given = np.array(card.wavelength_nm), np.array(scene.basis.sensor.wavelength_nm)
        if len(known) > 1 and len(given):
            moved = np.abs(given - known)
            if moved.max() > BAND_TOLERANCE * min(np.median(np.abs(np.diff(known))), 20):
                band = moved.argmax()
                return (
                    f"the model was trained with band {band} at {known[band]:g} nm, and here it "
                    f"is at {given[band]:g} nm; {RETRAIN}"
                )
        if lost := sorted({*card.bands} & {*scene.basis.sensor.bad_bands}):
            return f"the model needs the bands {lost}, which are marked bad; {RETRAIN}"
        return ""


def _detector(scene: SpectralScene) -> SampleDetector:
    """A hit is more likely target than not, and stands out from the ground of its training.

    Where this ground as a whole scores higher than that did, the threshold rises with it.
    """
    assert scene.options.model
    network = SpectralNN(scene.options.model)
    scene = replace(scene, basis=network.basis_for(scene))
    unit = scene.basis.sensor.scale

    def learn(sample: Array) -> BlockScorer:
        usual = network(sample[-USUAL_PIXELS:] / unit)
        drift = max(float(np.quantile(usual, UPPER_GROUND)) - network.card.upper_ground, 0)

        def score(block: PixelBlock) -> Scored:
            scores = block.masked(network(spectra(block, unit))[None])
            sigmas = network.card.tail.sigmas(scores - drift) * (scores > 0)
            return Scored.of(scores, sigmas, scene.options.least_sigmas)

        return score

    score = None if scene.memory_lines else learn(scattered_sample(scene))
    return SampleDetector(scene, [network.card.label], learn, score)


SPECTRAL_NN = SpectralMethod(_detector, "model")
