"""CEM, MF, ACE, SAM and RX by name: on a whole cube's statistics, or on recursive ones."""

from collections.abc import Iterable
from functools import partial

from prismd.formats.cube import Lines
from prismd.messages import Array
from prismd.pipeline.spectral.background import BackgroundStats
from prismd.pipeline.spectral.method import SpectralScene
from prismd.pipeline.spectral.methods.angles import scan_angles
from prismd.pipeline.spectral.methods.classical import FLOOD, ClassicalFilters
from prismd.pipeline.spectral.methods.recursive import RecursiveBackground
from prismd.pipeline.spectral.scored import Scored
from prismd.pipeline.spectral.whole import PIXELS_PER_BAND, learn_enough, learn_ground, score_each

MAX_ROUNDING = 5e-5
"""Where bands nearly follow from each other, the background is learnt again in float64."""
CLEANING_PASSES = 2
"""How often a stream's first lines are learnt again, without what looks like a target."""


class ClassicalDetector:
    _recursive: RecursiveBackground[ClassicalFilters]
    """Of a stream."""

    def __init__(self, scene: SpectralScene) -> None:
        self.labels, self._basis, methods = scene.labels, scene.basis, scene.options.methods
        learn = partial(learn_ground, scene.data, scene.basis, sampled=methods[0] == "rx")
        if methods == ("sam",):  # only its threshold needs a background
            pixels = PIXELS_PER_BAND * len(scene.basis.bands)
            ground, _ = learn_enough(scene.data, scene.basis, pixels, local=False)
        else:
            ground = learn()
        background = ground.background()
        if background.rounding > MAX_ROUNDING and methods != ("sam",):
            background = learn(exact=True).background()
        self._filters = ClassicalFilters(background, scene.targets, scene.options, ground.sample)
        self._scene = scene
        if scene.memory_lines:
            for _ in range(CLEANING_PASSES):
                ground = learn(lambda block: block.leave_out(self._filters.score(block).suspects))
                self._filters = _fit(scene, ground)
            self._recursive = RecursiveBackground(scene, ground, _fit, self._filters)

    def scan(self, data: Lines) -> Iterable[Scored]:
        if self._scene.options.methods == ("sam",) and not self._scene.memory_lines:
            return scan_angles(data, self._basis, self._scene.targets, self._filters)
        return score_each(data, self._basis, self._filters.score, 5 * len(self.labels))

    def push(self, line: Array) -> Iterable[Scored]:
        block = self._recursive.load(line)
        scored = self._recursive.filters.score(block)
        self._recursive.learn(line, scored.suspects, len(scored.hits) > FLOOD * block.count)
        return (scored,)

    def flush(self) -> Iterable[Scored]:
        return ()

    def set_targets(self, scene: SpectralScene) -> None:
        self._recursive.refit(scene)
        self.labels = scene.labels

    def close(self) -> None:
        self._recursive.close()


def _fit(scene: SpectralScene, ground: BackgroundStats) -> ClassicalFilters:
    return ClassicalFilters(ground.background(), scene.targets, scene.options, ground.sample)
