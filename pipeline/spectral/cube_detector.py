"""Detection in a whole cube, against the statistics of all its valid pixels."""

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np
from msgspec.structs import replace

from prismd.errors import InputError
from prismd.formats.cube import Cube, Lines
from prismd.formats.spectrum import Spectrum
from prismd.messages import Array, Detection, Gap, Scores
from prismd.pipeline.compute.workers import single_threaded_blas
from prismd.pipeline.spectral.method import SpectralScene, fit, light_of
from prismd.pipeline.spectral.objects import ObjectFinder
from prismd.pipeline.spectral.options import SpectralOptions
from prismd.pipeline.spectral.scored import Scored
from prismd.pipeline.spectral.targets import Targets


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
        self.labels = tuple(dict.fromkeys(self._detector.labels))
        self.light = light_of(self._detector, self.scene)

    def examine(self) -> Iterator[Scores | Detection | Gap]:
        """The results from the first line to the last, in memory that doesn't grow with them."""
        cube, labels, numbers = self.cube, self.labels, count()
        samples, y = cube.data.shape[1], 0
        planes, names = self._detector.labels, self.targets.names
        objects = ObjectFinder(cube.name, planes, names, self.options, samples, cube.data.shape[0])
        objects.light = self.light

        def numbered(found: list[Detection | Gap]) -> list[Detection | Gap]:
            return [replace(f, seq=next(numbers)) if isinstance(f, Detection) else f for f in found]

        with single_threaded_blas():
            for stretch in self._detector.scan(cube.data):
                scores = objects.by_class(stretch.scores).T.reshape(-1, samples, len(labels))
                yield Scores(source=cube.name, time_ns=0, seq=y, labels=labels, data=scores)
                yield from numbered(objects.add(y, [0] * len(scores), stretch))
                y += len(scores)
        yield from numbered(objects.close())

    def significance(self, lines: Lines) -> Array:
        """(lines, samples, planes) in sigmas, for other stored values such as planted targets.

        It is 0 where a pixel is no hit, and for all but the target that fits a pixel best.
        """
        with single_threaded_blas():
            scored = Scored.join(list(self._detector.scan(lines)))
        sigmas = np.zeros(scored.scores.shape[::-1], np.float32)
        sigmas[scored.hits, scored.hit_planes] = scored.sigmas
        return sigmas.reshape(*lines.shape[:2], -1)
