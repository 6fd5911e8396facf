"""The `spectral` stage: pushbroom lines in; scores, detections and gaps out."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from math import isnan
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.linalg import LinAlgError
from pydantic import Field, ValidationInfo, model_validator

from prismd.errors import InputError, explain
from prismd.formats.cube import Cube
from prismd.formats.envi import check_size
from prismd.formats.library import files_of, in_classes, read_targets
from prismd.formats.spectrum import Spectrum
from prismd.messages import Array, Detection, Frame, Idle, Message, Scores, Sensor
from prismd.pipeline.cycles import unbroken, unexamined
from prismd.pipeline.spectral.bands import choose_bands
from prismd.pipeline.spectral.cube_detector import CubeDetector
from prismd.pipeline.spectral.method import Detector, Retargetable, SpectralScene, fit, light_of
from prismd.pipeline.spectral.methods.reservoir import spectra as spectra_of
from prismd.pipeline.spectral.objects import ObjectFinder, is_doubted, is_review, sigmas_of
from prismd.pipeline.spectral.options import SpectralOptions
from prismd.pipeline.spectral.pixels import Basis, PixelBlock
from prismd.pipeline.spectral.scored import Scored
from prismd.pipeline.spectral.targets import Targets
from prismd.pipeline.spectral.verdicts import BINS, RecentLines, learnt, reranked
from prismd.pipeline.spectral.whole import PIXELS_PER_BAND
from prismd.pipeline.stage import Results, StageSettings
from prismd.settings import ConfigFile

log = logging.getLogger(__name__)

MAX_HELD_LINES, MAX_EXAMPLES = 1_000, 256
PROMOTABLE_RATE = 1e-4
"""Places down to this rate may become detections by their likeness to a true example."""
MAX_BLIND_LINES = 100
"""After so many lines without one valid pixel, the bands are chosen afresh."""
REVIEW_LINES = 128
"""So often the bands that were left out get another look. It doubles each time one comes back."""


class Spectral(StageSettings, SpectralOptions):
    """Finds targets or anomalies in pushbroom lines."""

    kind: str = "spectral"
    targets: tuple[ConfigFile, ...] = ()
    """Spectra to look for, each labelled by its file's name. A library or a folder is one class.
    With none, anomalies are reported."""
    classes: dict[str, tuple[ConfigFile, ...]] = Field({})
    """More spectra to look for, by label. An object gives one detection for a whole class."""
    reject: tuple[ConfigFile, ...] = ()
    """Spectra of known confusers, such as ground-control panels, which are not to be reported.
    Libraries and folders may be named too."""
    examples: tuple[
        tuple[bool, Annotated[tuple[float, ...], Field(min_length=BINS, max_length=BINS)]], ...
    ] = Field((), max_length=MAX_EXAMPLES)
    """What `prismd ctl verdict` has taught a stream: whether each was true, and its contrast."""
    memory_lines: int = Field(2_000, ge=32)
    """Ground this many lines back has 1/e of its weight in the background."""

    @model_validator(mode="before")
    @classmethod
    def _list_folders(cls, given: Any, info: ValidationInfo) -> Any:
        """So that recordings carry their files."""
        base = (info.context or {}).get("folder", Path())
        with suppress(TypeError, AttributeError):  # the fields then say what is wrong
            targets, classes = in_classes(map(Path, _listed(given.get("targets", ()))), base)
            for label, paths in given.get("classes", {}).items():
                classes.setdefault(label, []).extend(files_of(map(Path, _listed(paths)), base))
            reject = files_of(map(Path, _listed(given.get("reject", ()))), base)
            found = {"targets": targets, "classes": classes, "reject": reject}
            return given | {key: value for key, value in found.items() if value or key in given}
        return given

    def read_spectra(self) -> tuple[list[Spectrum], list[Spectrum]]:
        """The targets and the confusers."""
        return read_targets(self.targets, self.classes), read_targets(self.reject, {})

    def build_for_files(self) -> "SpectralStage":
        spectra, rejects = self.read_spectra()
        return SpectralStage(spectra, self, self.memory_lines, rejects)

    def build(self) -> "SpectralStage":
        stage = self.build_for_files()
        _compile(self.for_targets(len(self.targets) + len(self.classes)))
        return stage


def _listed(paths: Any) -> Any:
    return paths if isinstance(paths, list | tuple) else None


class SpectralStage:
    """Holds the first lines until their background is known, and then scores each as it comes."""

    _targets: Targets
    """Known once there is a format."""
    _scene: SpectralScene
    """Known once there is a detector."""
    fitted: CubeDetector
    """To the latest whole cube."""

    def __init__(
        self,
        spectra: Sequence[Spectrum],
        options: SpectralOptions,
        memory_lines: int,
        rejects: Sequence[Spectrum] = (),
    ) -> None:
        self._spectra, self._rejects, self._memory_lines = spectra, rejects, memory_lines
        self._asked, self._options = options, _searching(options, len(spectra), len(rejects))
        self._examples = getattr(options, "examples", ())
        self._recent: RecentLines | None = None
        self._looks: tuple[object, Array | None] = None, None
        """The latest light, and each label's target in it."""
        self._format: tuple[Sensor, tuple[int, ...]] | None = None
        self._objects: ObjectFinder | None = None
        self._detector: Detector | None = None
        self._unscored_frames: deque[Frame] = deque()
        """The lines that have no scores yet."""
        self._blind_lines = self._next_seq = self._doubted = 0
        self._light = ""
        self._review_lines = REVIEW_LINES
        self._out: list[Message] = []
        """What is ready to be passed on."""

    def expect(self, sensor: Sensor) -> Sensor:
        if sensor.layout != "line":
            raise InputError(
                f"the spectral stage needs pushbroom lines, not {sensor.layout} frames"
            )
        if sensor.wavelength_nm:
            Targets.on_bands(self._spectra, sensor, len(sensor.wavelength_nm), self._rejects)
        return sensor

    def process_cube(self, cube: Cube, results: Results) -> tuple[Cube, Results]:
        self.fitted = CubeDetector(cube, self._spectra, self._options, self._rejects)
        return cube, chain(results, self.fitted.examine())

    def process(self, message: Message) -> list[Message]:
        if isinstance(message, Frame):
            self._take(message)
        else:
            if isinstance(message, Idle):
                self._deliver()
            self._out.append(message)
        out, self._out = self._out, []
        return out

    def finish(self) -> list[Message]:
        self._deliver()
        self._forget()
        out, self._out = self._out, []
        return out

    def retune(self, settings: Spectral) -> bool:
        """Keep the background if the method and its bands stay the same."""
        spectra, rejects = settings.read_spectra()
        options = _searching(settings, len(spectra), len(rejects))
        if not self._format:
            return False
        sensor, (_, bands) = self._format
        targets = Targets.on_bands(spectra, sensor, bands, rejects)
        if not (self._detector and self._objects):
            return False
        scene = self._scene.with_targets(targets, options)
        detector, old = self._detector, self._options
        if not (
            isinstance(detector, Retargetable)
            and (options.methods, options.saturation) == (old.methods, old.saturation)
            and settings.memory_lines == self._memory_lines
            and np.array_equal(targets.covered, self._targets.covered)
        ):
            return False
        self._attempt(self._detector.flush)
        try:
            if self._detector:  # else the lines that it failed on wait for a new one
                detector.set_targets(scene)
        except LinAlgError:
            return False
        self._pass_on(self._objects.close())
        self._spectra, self._rejects, self._targets = spectra, rejects, targets
        self._asked, self._options, self._scene = settings, options, scene
        self._examples = settings.examples
        self._objects = self._finder(self._objects.source, scene.labels)
        return True

    def _take(self, frame: Frame) -> None:
        if (frame.sensor, frame.data.shape) != self._format:
            self._deliver()
            self._forget()
            self._adopt(frame)
        if self._detector and frame.seq != self._next_seq:
            self._attempt(self._detector.flush)
        if self._detector and not frame.seq % self._review_lines and self._regains_bands(frame):
            self._attempt(self._detector.flush)
            self._forget()
            self._review_lines *= 2
        self._next_seq = frame.seq + 1
        self._out.append(frame)
        if self._recent:
            self._recent.frames.append(frame)
        elif self._examples:
            self._recent = RecentLines(frame)
        self._unscored_frames.append(frame)
        samples, bands = frame.data.shape
        if self._detector:
            self._attempt(self._detector.push, frame.data)
        elif len(self._unscored_frames) >= min(
            max(PIXELS_PER_BAND * bands / samples, 16), MAX_HELD_LINES
        ):
            self._start()

    def _adopt(self, frame: Frame) -> None:
        layout, data = frame.sensor.layout, frame.data
        if layout != "line" or data.ndim != 2 or data.dtype.kind not in "uif":
            raise InputError(
                "the spectral stage needs lines of real numbers (samples, bands), "
                f"not a {layout} frame of {data.dtype} with the shape {data.shape}"
            )
        samples, bands = data.shape
        check_size(1, samples, bands, f"a frame of {frame.source}")
        self._targets = Targets.on_bands(self._spectra, frame.sensor, bands, self._rejects)
        self._format, self._objects, self._recent = (frame.sensor, frame.data.shape), None, None

    def _regains_bands(self, frame: Frame) -> bool:
        """Whether this line shows a band that the first ones, say over a bright panel, did not."""
        basis, unused = self._scene.basis, self._targets.covered
        unused[basis.bands] = unused[list(basis.sensor.bad_bands)] = False
        now = unused.any() and choose_bands(frame.data, basis.sensor, self._targets.covered)
        return bool(now and unused[now.bands].any())

    def _forget(self) -> None:
        if self._detector:
            self._detector.close()
        self._detector, self._blind_lines = None, 0

    def _deliver(self) -> None:
        if self._detector:
            self._attempt(self._detector.flush)
        if self._unscored_frames:
            self._start()
        if self._objects:
            self._pass_on(self._objects.close())

    def _attempt(self, work: Callable[..., Iterable[Scored]], *arguments: Array) -> None:
        """If the detector fails, its lines wait for a new one."""
        try:
            outcomes = list(work(*arguments))
        except InputError:
            raise
        except Exception as error:
            log.warning("learning the background afresh after %s", explain(error))
            self._forget()
        else:
            self._report(outcomes)

    def _start(self) -> None:
        first = self._unscored_frames[0]
        lines = np.stack([frame.data.T for frame in self._unscored_frames]).transpose(0, 2, 1)
        try:
            scene = SpectralScene.of(
                lines, first.sensor, self._targets, self._options, self._memory_lines
            )
            if not scene:
                self._give_up("saturated, constant or without data")
                return
            self._scene, self._detector = scene, fit(scene)
            ends = np.cumsum([len(run) for run in unbroken(self._unscored_frames)])
            runs = np.split(lines, ends[:-1])
            outcomes = [each for run in runs for each in self._detector.scan(run)]
        except Exception as error:  # all the held lines are lost, not just the latest
            # Once the settings have fitted, the fault is in these lines: a closed shutter, say.
            if isinstance(error, InputError) and not self._objects:
                raise
            self._give_up(explain(error))
            return
        self._objects = self._objects or self._finder(first.source, self._detector.labels)
        self._report(outcomes)

    def _finder(self, source: str, labels: Sequence[str]) -> ObjectFinder:
        samples = self._scene.data.shape[1]
        return ObjectFinder(source, labels, self._targets.names, self._options, samples)

    def _pass_on(self, found: Iterable[Message]) -> None:
        """Subscribers that asked for no review tier get none, and a doubted object is a state."""
        for each in found:
            each = self._judged(each) if isinstance(each, Detection) else each
            if isinstance(each, Detection) and is_review(each) and not self._asked.review_rate:
                if not is_doubted(each):
                    continue
                self._doubted += 1
                place = {"label": each.label, "x": each.x, "y": each.y, "box": each.box}
                each = each.state("doubted", count=self._doubted, **place, **each.details or {})
            self._out.append(each)

    def _judged(self, detection: Detection) -> Detection:
        contrast = self._recent.contrast(detection) if self._examples and self._recent else None
        if contrast is None:
            return detection
        true, taught = map(np.array, zip(*self._examples, strict=True))
        (sigmas,), (alike,) = learnt(np.array([sigmas_of(detection)]), contrast[None], taught, true)
        return reranked(detection, float(sigmas), bool(alike and sigmas > self._options.sigmas))

    def _give_up(self, detail: str) -> None:
        self._out += unexamined(list(self._unscored_frames), detail)
        self._unscored_frames.clear()
        self._forget()

    def _report(self, outcomes: list[Scored]) -> None:
        assert self._objects and self._format
        samples = self._format[1][0]
        if self._detector and outcomes:
            light = self._objects.light = light_of(self._detector, self._scene)
            if self._looks[0] != (key := (light, self._scene)):
                self._looks = key, self._scene.looks(light)
            if light and light.summary != self._light:
                self._light = light.summary
                oldest = self._unscored_frames[0]
                self._out.append(oldest.state("light", found=self._light, problem=light.caution))
        for outcome in outcomes:
            planes = self._objects.by_class(outcome.scores).T[None]
            first, times_ns = self._unscored_frames[0].seq, []
            for x in range(0, planes.shape[1], samples):
                frame = self._unscored_frames.popleft()
                times_ns.append(frame.time_ns)
                self._out.append(
                    Scores(
                        source=frame.source,
                        time_ns=frame.time_ns,
                        seq=frame.seq,
                        labels=self._objects.labels,
                        data=planes[:, x : x + samples],
                        targets=self._looks[1],
                    )
                )
            self._pass_on(self._objects.add(first, times_ns, outcome))
            blind = isnan(planes[0, 0, 0]) and np.isnan(outcome.scores[0]).all()
            self._blind_lines = self._blind_lines + len(times_ns) if blind else 0
        if self._blind_lines >= MAX_BLIND_LINES:
            self._forget()


def _searching(asked: SpectralOptions, targets: int, rejects: int) -> SpectralOptions:
    if any(true for true, _ in getattr(asked, "examples", ())) and not asked.review_rate:
        asked = asked.model_copy(update={"review_rate": PROMOTABLE_RATE})
    return asked.for_targets(targets, rejects)


def _compile(options: SpectralOptions) -> None:
    """Run every kernel that these options use, so that the first real line waits for none."""
    lines = np.random.default_rng(0).uniform(1, 2, (20, 32, 4))
    spectra = [Spectrum("", np.full(4, 3.0))]
    if options.model:
        from prismd.pipeline.spectral.methods.spectral_nn import SpectralNN

        lines, spectra = SpectralNN(options.model).rehearsal(), []
    stage = SpectralStage(spectra, options, 100)
    for seq, line in enumerate(lines):
        stage.process(Frame(source="", time_ns=0, seq=seq, data=line))
    stage.finish()
    spectra_of(PixelBlock(Basis(np.arange(1), np.ones(1, "f4"), Sensor()), 1))
