"""The range-conditioned classifier: one ONNX file that holds a model for each range bin."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from msgspec import field

from prismd.messages import Array, Record
from prismd.pipeline.dual_band.bins import Bin
from prismd.pipeline.dual_band.fusion import Thresholds
from prismd.pipeline.dual_band.novelty import KnownSpots
from prismd.pipeline.onnx_model import OnnxModel

KIND = "dual-band-classifier"
CLUTTER = "clutter"
"""The last class: a candidate that is none of the labelled ones."""


class BinCard(Bin, frozen=True, kw_only=True):
    family: str | None = None
    """None where there was too little data for a model."""
    features: tuple[str, ...] = ()
    thresholds: Thresholds = Thresholds()
    known: KnownSpots | None = None
    needs: dict[str, list[str]] = field(default_factory=dict)
    """The values that each setting of the rig had in training."""

    def unmet(self, setup: Mapping[str, str]) -> str:
        for key, values in self.needs.items():
            if key in setup and setup[key] not in values:
                return f"the classifier needs {key} {' or '.join(values)}, but it is {setup[key]}"
        return ""


class ClassifierCard(Record, frozen=True, kw_only=True):
    labels: tuple[str, ...]
    cat_eye: tuple[str, ...]
    bins: tuple[BinCard, ...]
    trained_on: str

    def is_cat_eye(self) -> Array:
        return np.array([label in self.cat_eye for label in self.labels])

    def bin_at(self, range_m: float) -> BinCard | None:
        return next((each for each in self.bins if each.holds(range_m)), None)


class Classifier:
    def __init__(self, path: Path) -> None:
        self._model = OnnxModel(path, "cpu", threads=1)
        self.card = self._model.card(KIND, ClassifierCard)

    def probabilities(self, features: Array, within: BinCard) -> Array:
        """(candidates, presets, classes) from features (candidates, presets, 14)."""
        if not len(features):
            return np.empty((*features.shape[:2], len(self.card.labels)), np.float32)
        return self._model.run(features, np.array(self.card.bins.index(within), np.int64))[0]
