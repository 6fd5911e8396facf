"""From a pair and its range to detections: candidates, features, classes and tracks."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from prismd.messages import Array, Detection, Frame, Gap, State
from prismd.pipeline.dual_band.candidates import (
    CONFIDENCE,
    MAX_CANDIDATES,
    CandidateNetwork,
    spots_in,
)
from prismd.pipeline.dual_band.classifier import CLUTTER, BinCard, Classifier
from prismd.pipeline.dual_band.features import FEATURES, SATURATED, measure
from prismd.pipeline.dual_band.fusion import Decisions, TrackEvidence, fuse
from prismd.pipeline.dual_band.novelty import Novelty
from prismd.pipeline.dual_band.spots import THRESHOLD
from prismd.pipeline.onnx_model import Provider
from prismd.pipeline.registration.shift import Shift
from prismd.pipeline.tracking import Tracker
from prismd.settings import ConfigFile, Settings

UNCLASSIFIED = "unclassified"
LEAST_SCORE = 0.001
"""A frame's classes that score less are not listed."""
EDGE_PX = 2
"""A spot this near the edge of the 905 nm image is not wholly in it."""
ONE_CAMERA, NOVEL = "it is outside the 905 nm camera's view", "it is unlike the training data"

Verdict = tuple[str, float, dict[str, Any]]
"""A label, its score and the details."""


class RangedNetwork(Settings):
    model: ConfigFile
    """A YOLO model of the planes `808nm` and `905nm`, such as DB-MSAF."""
    from_m: float = Field(0, ge=0)
    """It serves from this range."""
    to_m: float | None = Field(None, gt=0)
    """It serves up to this range; by default, however far."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.to_m is not None and self.to_m <= self.from_m:
            raise ValueError("to_m must be more than from_m")
        return self

    def serves(self, range_m: float | None) -> bool:
        if range_m is None:
            return not self.from_m and not self.to_m
        return self.from_m <= range_m < (self.to_m or float("inf"))


class Recognition(Settings):
    classifier: ConfigFile | None = None
    """Made by `prismd train dual-band`. Without one, spots are reported as unclassified."""
    networks: tuple[RangedNetwork, ...] = ()
    """Candidates come from the first that serves the range, or else from the spot finder."""
    whole_image: bool = False
    """Have networks search the whole image, and not only around the spot finder's faintest spots.
    That is several times the work."""
    provider: Provider = "auto"
    """Where networks run. `auto` is CUDA where it works, and else the CPU."""
    confidence: float = Field(CONFIDENCE, gt=0, lt=1)
    """The least score of a network's candidate."""
    spot_threshold: float = Field(THRESHOLD, ge=6, le=1_000)
    """The least contrast of a spot, over that of the clutter around it. Down to 0.7 of this, a
    spot is still reported if the classifier names it."""


class Recogniser:
    def __init__(self, settings: Recognition) -> None:
        self._settings = settings
        self._classifier = Classifier(settings.classifier) if settings.classifier else None
        self._labels = self._classifier.card.labels if self._classifier else ()
        self._networks = []
        around = None if settings.whole_image else settings.spot_threshold
        for each in settings.networks:
            network = CandidateNetwork(
                each.model, self._labels, settings.provider, settings.confidence, around
            )
            self._networks.append((each, network))
            self._labels = network.labels
        self._problem = next((each.problem for _, each in self._networks if each.problem), None)
        self._state: dict[str, Any] = {}
        self._tracker, self._evidence = Tracker(), TrackEvidence()
        bins = self._classifier.card.bins if self._classifier else ()
        self._novelty = {each.range_m: Novelty(each.known) for each in bins if each.known}

    def examine(
        self,
        pair: Frame,
        range_m: float | None,
        doubt: str = "",
        shift: Shift | None = None,
        setup: Mapping[str, str] = {},
    ) -> Iterator[Detection | Gap | State]:
        """`doubt` is why nothing may be classified, as without a range.

        `shift` is that of the 905 nm image, where the pair was made here.
        """
        network = next((each for place, each in self._networks if place.serves(range_m)), None)
        within, doubt = self._bin_at(range_m, doubt, network)
        doubt = doubt or (within.unmet(setup) if within else "")
        if network:
            found = network(pair.data)
        else:
            found = spots_in(pair.data, self._settings.spot_threshold, faint=not doubt)
        yield from _unexamined(pair, found.boxes)
        features, decided = measure(pair.data, found.boxes), None
        if self._classifier and within and not doubt:
            presets = self._classifier.probabilities(features, within)
            decided = fuse(found, presets, self._classifier.card.is_cat_eye(), within.thresholds)
        elif network and not self._classifier and not doubt:
            decided = Decisions(found.shares(), np.zeros(len(found.boxes), bool))

        boxes = found.boxes.astype(float)
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        tracks = self._tracker.update(pair.seq, boxes)
        self._evidence.keep(self._tracker.alive)
        fit = in_view = _seen_by_both(centres, shift, pair.size_px)
        if decided and within and within.known:
            classes = decided.probabilities.argmax(axis=1)
            voters = in_view & (classes != self._labels.index(CLUTTER))
            usual, gain = self._novelty[within.range_m].judge(features, classes, voters, tracks)
            fit = in_view & usual & (gain == 1)
            if gain != 1:
                doubt = (
                    f"returns are {'dimmer' if gain < 1 else 'brighter'} than in training; check "
                    "the range, gain, aperture, laser power and haze"
                )
        verdicts = self._verdicts(decided, tracks, np.flatnonzero(fit)) if decided else {}
        shared = {"range_m": range_m, "bin_m": within.range_m if within else None}
        stray = {"doubt": pair.optics.doubt} if pair.optics.doubt else {}
        yield from self._report_state(pair, network, doubt, within)
        places = np.hstack([centres, boxes]).round(2).tolist()
        skirts = features[:, 0].astype(float).round(4).tolist()
        for index, (x, y, *box) in enumerate(places):
            reason = doubt or (NOVEL if in_view[index] else ONE_CAMERA)
            unknown = {"cat_eye": None, "decided_by": None, "reason": reason}
            unclassified = UNCLASSIFIED, float(found.scores[index]), unknown
            label, score, details = verdicts.get(index, unclassified)
            if not network and found.scores[index] < 0.5 and label in (CLUTTER, UNCLASSIFIED):
                continue
            values = dict(zip(FEATURES, skirts[index], strict=True))
            yield Detection(
                source=pair.source,
                time_ns=pair.time_ns,
                seq=0,
                label=label,
                score=score,
                x=x,
                y=y,
                box=tuple(box),
                method="dual-band-network" if network else "dual-band-spots",
                frame=pair.seq,
                pixels=int(max(values["area_808"], values["area_905"])),
                track=tracks[index],
                details=details | shared | stray | {"features": values},
            )

    def _bin_at(
        self, range_m: float | None, doubt: str, network: CandidateNetwork | None
    ) -> tuple[BinCard | None, str]:
        """The range's bin, and why the candidates can't be classified, if they can't."""
        if not self._classifier:
            return None, doubt if network else "no classifier is configured"
        if range_m is None:
            return None, doubt or "there is no range"
        bins = self._classifier.card.bins
        if not (within := self._classifier.card.bin_at(range_m)):
            span = f"{bins[0].low_m:.0f} to {bins[-1].high_m:.0f} m"
            return None, f"the range is outside the classifier's {span}"
        return within, doubt if within.family else f"the {within.range_m:g} m bin has no model"

    def _verdicts(self, decided: Decisions, tracks: list[int], chosen: Array) -> dict[int, Verdict]:
        """For the candidates with these indices."""
        own, verdicts = decided.probabilities[chosen].astype(float), {}
        frames, so_far = self._evidence.add([tracks[index] for index in chosen], own)
        columns = chosen, frames, so_far.argmax(axis=1), so_far.max(axis=1), own.round(4)
        for index, seen, number, score, shares in zip(*(c.tolist() for c in columns), strict=True):
            label, ranked = self._labels[number], sorted(zip(shares, self._labels, strict=True))
            details = {
                "cat_eye": self._classifier and label in self._classifier.card.cat_eye,
                "decided_by": "classifier" if decided.by_classifier[index] else "network",
                "frames": seen,
                "frame_scores": {name: p for p, name in reversed(ranked) if p >= LEAST_SCORE},
            }
            verdicts[index] = label, score, details
        return verdicts

    def _report_state(
        self, pair: Frame, network: CandidateNetwork | None, doubt: str, within: BinCard | None
    ) -> Iterator[State]:
        state: dict[str, Any] = {
            "candidates": f"network on {network.provider}" if network else "spot finder",
            "trained_on": self._classifier and self._classifier.card.trained_on,
            "bin_m": within.range_m if within else None,
            "checks_novelty": bool(self._novelty),
            "unclassified": doubt or None,
        }
        problems = doubt and f"spots are unclassified: {doubt}", self._problem
        if any(problems):
            state["problem"] = "; ".join(filter(None, problems))
        if state != self._state:
            self._state = state
            yield pair.state("dual-band", **state)


def _seen_by_both(centres: Array, shift: Shift | None, size: tuple[int, int]) -> Array:
    if not shift:
        return np.ones(len(centres), bool)
    moved = (centres - 0.5) @ (matrix := shift.matrix)[:, :2].T + matrix[:, 2] + 0.5
    return np.asarray(((moved >= EDGE_PX) & (moved + EDGE_PX <= size)).all(axis=1))


def _unexamined(pair: Frame, boxes: Array) -> Iterator[Gap]:
    """Candidates beyond the limit, and glare, which is too wide to be one and hides any."""
    if len(boxes) > MAX_CANDIDATES:
        detail = f"there are more than {MAX_CANDIDATES} candidates; some are left out"
        yield pair.gap("failed", detail)
        return
    glare = np.maximum(*pair.data) >= round(SATURATED / 255 * np.iinfo(pair.data.dtype).max)
    for x0, y0, x1, y1 in boxes.round().astype(int).clip(0).tolist():
        glare[y0:y1, x0:x1] = False
    if pixels := np.count_nonzero(glare):
        yield pair.gap("masked", "saturated outside any candidate", pixels=int(pixels))
