"""`prismd.detect` and its result."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from prismd.formats.cube import CubeLike, open_cube
from prismd.formats.grid import located
from prismd.formats.library import in_classes, member, read_targets
from prismd.formats.spectrum import Spectrum, SpectrumLike, as_spectrum
from prismd.messages import Array, Detection, Gap, Scores
from prismd.pipeline.spectral.cube_detector import CubeDetector
from prismd.pipeline.spectral.objects import is_doubted
from prismd.pipeline.spectral.options import SpectralOptions
from prismd.pipeline.spectral.verdicts import with_verdicts
from prismd.settings import validated

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Result:
    score: Array
    """(lines, samples), or (lines, samples, labels) for several; NaN where not examined."""
    labels: tuple[str, ...]
    detections: list[Detection]
    gaps: list[Gap]
    doubted: list[Detection]
    """What passed the threshold and then failed another test, which `details["reason"]` names.
    With a `review_rate`, these are among the detections too."""
    light: str | None
    """How the light was found, where the spectra depend on it."""


def detect(
    cube: CubeLike,
    target: SpectrumLike | Sequence[SpectrumLike] | Mapping[str, Any] | None = None,
    method: str | None = None,
    reject: SpectrumLike | Sequence[SpectrumLike] | None = None,
    *,
    verdicts: Sequence[tuple[float, float, bool]] = (),
    **options: Any,
) -> Result:
    """Find one or more targets in a cube, or anomalies if none is given.

    `cube` is a path or an array (lines, samples, bands). A target is a path, a `Spectrum` or one
    value for each band, and so is a confuser to `reject`. A library or a folder is one class of
    target, and so is each value of a dict by label. `verdicts` are an operator's (x, y,
    is_target), which change `details["sigmas"]` and may bring more in.
    `options` are those of the `spectral` stage,
    such as `false_alarm_rate`.
    """
    cube = open_cube(cube)
    settings = validated(SpectralOptions, {"method": method, **options})
    fitted = CubeDetector(cube, _spectra(target, "target"), settings, _spectra(reject, "reject"))
    (lines, samples, _), labels = cube.data.shape, fitted.labels
    score = np.empty((lines + cube.missing_lines, samples, len(labels)), np.float32)
    score[lines:] = np.nan
    detections: list[Detection] = []
    gaps: list[Gap] = []
    for message in chain(located(fitted.examine(), cube.grid), cube.gaps(cube.name, 0)):
        if isinstance(message, Scores):
            score[message.seq : message.seq + len(message.data)] = message.data
        elif isinstance(message, Detection):
            detections.append(message)
        else:
            gaps.append(message)
    if gaps:
        log.warning("%s: %d pixels were not examined", cube.name, np.isnan(score[..., 0]).sum())
    if (light := fitted.light) and light.caution:
        log.warning("%s: %s", cube.name, light.caution)
    doubted = [*filter(is_doubted, detections)]
    kept: Iterable[Detection] = (
        each for each in detections if settings.review_rate or not is_doubted(each)
    )
    if len(verdicts):
        kept = located(
            with_verdicts(cube, score, labels, [*kept], verdicts, fitted.options), cube.grid
        )
    detections = [replace(each, seq=seq) for seq, each in enumerate(kept)]
    planes = score[..., 0] if len(labels) == 1 else score
    return Result(planes, labels, detections, gaps, doubted, light.summary if light else None)


def _spectra(target: Any, name: str) -> list[Spectrum]:
    if target is None:
        return []
    if isinstance(target, Mapping):
        return [
            member(each, label, each.name)
            for label, members in target.items()
            for each in _spectra(members, label)
        ]
    if isinstance(target, str | PathLike):
        return read_targets(*in_classes([Path(target)]))
    listed = isinstance(target, list | tuple) and not (target and isinstance(target[0], Real))
    several = listed or (isinstance(target, np.ndarray) and target.ndim == 2)
    return (
        [s for each in target for s in _spectra(each, name)]
        if several
        else [as_spectrum(target, name)]
    )
