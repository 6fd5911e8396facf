"""Detection in a whole cube, against the statistics of all its valid pixels."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count
from numbers import Real
from typing import Any

import numpy as np
from msgspec.structs import replace

from prismd.errors import InputError
from prismd.formats.cube import Cube, CubeLike, Lines, open_cube
from prismd.formats.grid import located
from prismd.formats.spectrum import Spectrum, SpectrumLike, as_spectrum
from prismd.messages import Array, Detection, Gap, Scores
from prismd.pipeline.compute.workers import single_threaded_blas
from prismd.pipeline.spectral.method import SpectralScene, fit
from prismd.pipeline.spectral.objects import ObjectFinder
from prismd.pipeline.spectral.options import SpectralOptions
from prismd.pipeline.spectral.scored import Scored
from prismd.pipeline.spectral.targets import Targets
from prismd.settings import validated

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Result:
    score: Array
    """(lines, samples), or (lines, samples, labels) for several; NaN where not examined."""
    labels: tuple[str, ...]
    detections: list[Detection]
    gaps: list[Gap]


def detect(
    cube: CubeLike,
    target: SpectrumLike | Sequence[SpectrumLike] | None = None,
    method: str | None = None,
    reject: SpectrumLike | Sequence[SpectrumLike] | None = None,
    **options: Any,
) -> Result:
    """Find one or more targets in a cube, or anomalies if none is given.

    `cube` is a path or an array (lines, samples, bands). A target is a path, a `Spectrum` or one
    value for each band, and so is a confuser to `reject`. `options` are those of the `spectral`
    stage, such as `false_alarm_rate`.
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
    return Result(score[..., 0] if len(labels) == 1 else score, labels, detections, gaps)


def _spectra(target: Any, name: str) -> list[Spectrum]:
    if target is None:
        return []
    listed = isinstance(target, list | tuple) and not (target and isinstance(target[0], Real))
    several = listed or (isinstance(target, np.ndarray) and target.ndim == 2)
    return [as_spectrum(each, name) for each in (target if several else [target])]


class CubeDetector:
    """A method that has learnt the background of one cube."""

    def __init__(
        self,
        cube: Cube,
        spectra: Sequence[Spectrum],
        options: SpectralOptions,
        rejects: Sequence[Spectrum] = (),
    ) -> None:
        self.cube, self.options = cube, options.for_targets(len(spectra), len(rejects))
        self.targets = Targets.on_bands(spectra, cube.sensor, cube.data.shape[2], rejects)
        with single_threaded_blas():
            self.scene = SpectralScene.of_cube(cube, self.targets, self.options)
            try:
                with np.errstate(all="raise", under="ignore"):
                    self._detector = fit(self.scene)
            except (np.linalg.LinAlgError, FloatingPointError) as error:
                raise InputError(
                    f"{cube.name}: no background can be learnt ({error}); check the data's type, "
                    "byte order and units"
                ) from None
        self.labels = tuple(self._detector.labels)

    def examine(self) -> Iterator[Scores | Detection | Gap]:
        """The results from the first line to the last, in memory that doesn't grow with them."""
        cube, labels, numbers = self.cube, self.labels, count()
        samples, y = cube.data.shape[1], 0
        objects = ObjectFinder(cube.name, labels, self.options)

        def numbered(found: list[Detection | Gap]) -> list[Detection | Gap]:
            return [replace(f, seq=next(numbers)) if isinstance(f, Detection) else f for f in found]

        with single_threaded_blas():
            for stretch in self._detector.scan(cube.data):
                planes = stretch.scores.T.reshape(-1, samples, len(labels))
                yield Scores(source=cube.name, time_ns=0, seq=y, labels=labels, data=planes)
                yield from numbered(objects.add(y, [0] * len(planes), stretch))
                y += len(planes)
        yield from numbered(objects.close())

    def significance(self, lines: Lines) -> Array:
        """(lines, samples, labels) in sigmas, for other stored values such as planted targets.

        It is 0 where a pixel is no hit, and for all but the target that fits a pixel best.
        """
        with single_threaded_blas():
            scored = Scored.join(list(self._detector.scan(lines)))
        sigmas = np.zeros(scored.scores.shape[::-1], np.float32)
        sigmas[scored.hits, scored.hit_planes] = scored.sigmas
        return sigmas.reshape(*lines.shape[:2], -1)
