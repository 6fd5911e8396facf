"""What a survey does to each of its files."""

import hashlib
from collections.abc import Sequence
from functools import cached_property, lru_cache
from importlib.metadata import version
from pathlib import Path
from statistics import NormalDist

from prismd.errors import InputError
from prismd.formats import envi
from prismd.formats.cube import Cube, is_tiff, open_cube
from prismd.formats.library import labels_of
from prismd.formats.line_times import times_beside
from prismd.formats.navigation import NavLog, log_beside
from prismd.formats.spectrum import split_choice
from prismd.pipeline.file_chain import FileChain
from prismd.pipeline.geo.stage import GeoreferenceStage
from prismd.pipeline.geo.swath import Geometry
from prismd.pipeline.spectral.stage import Spectral
from prismd.pipeline.stage import StageSettings
from prismd.settings import leaves

REVIEW_RATE, MAX_REVIEW = 1e-3, 200


class Job:
    def __init__(self, stages: Sequence[StageSettings], review: int | None = None) -> None:
        """`review` is how many places the second tier may hold; by default it follows the area."""
        found = [(at, each) for at, each in enumerate(stages) if isinstance(each, Spectral)]
        if len(found) != 1:
            raise InputError("a survey takes one spectral stage")
        ((self.detector_at, spectral),) = found
        self.spectra, self._rejects = spectral.read_spectra()
        self.labels = [*dict.fromkeys(labels_of(self.spectra))]
        counts = len(self.spectra), len(self._rejects)
        if review != 0 and not spectral.review_rate:
            rate = max(REVIEW_RATE, 4 * NormalDist().cdf(-spectral.for_targets(*counts).sigmas))
            spectral = spectral.model_copy(update={"review_rate": rate})
        self.stages = [spectral if isinstance(each, Spectral) else each for each in stages]
        self.options, self.review = spectral.for_targets(*counts), review
        self.kept_for_review = max(2 * (review or 0), MAX_REVIEW) + 1
        """By each file. Some will turn out to be weak sightings of another file's detections."""
        self.open = lru_cache(1)(open_cube)
        """The report returns to a cube, whose lines may have been costly to decode."""

    def __reduce__(self) -> tuple[object, ...]:
        """A cluster's worker builds stages of its own."""
        return Job, (self.stages, self.review)

    @cached_property
    def chain(self) -> FileChain:
        return FileChain(self.stages)

    @cached_property
    def places(self) -> GeoreferenceStage | None:
        return next((s for s in self.chain.stages if isinstance(s, GeoreferenceStage)), None)

    def geometry(self, cube: Cube) -> Geometry | None:
        return cube.grid or (self.places.swath(cube) if self.places else None)

    def log_for(self, path: Path) -> NavLog:
        assert self.places
        return self.places.log_for(path.with_suffix("") if path.suffix == ".hdr" else path)

    @staticmethod
    def data_of(path: Path) -> Path:
        return path if is_tiff(path) else envi.find_files(path)[1]

    def as_searched(self, path: Path) -> Cube:
        """After the stages that come before the detector."""
        return self.chain.run(self.open(path.absolute()), self.detector_at)[0]

    def named_files(self) -> list[Path]:
        given = leaves([each.model_dump() for each in self.stages])
        return [split_choice(each)[0] for each in given if isinstance(each, Path)]

    def fingerprint(self, path: Path) -> str:
        """Changes with anything that a file's results depend on, the program included."""
        data = self.data_of(path)
        beside = [data, log_beside(data), times_beside(data), data.with_name("settings.txt")]
        named = [*filter(None, beside), *self.named_files()]
        files = (f for each in named for f in (each, *envi.companions(each)) if f.is_file())
        versions = [(f, f.stat().st_size, f.stat().st_mtime_ns) for f in files]
        spectra = [(each.name, each.as_csv()) for each in (*self.spectra, *self._rejects)]
        facts = version("prismd"), versions, self.stages, self.review, spectra
        return hashlib.sha256(repr(facts).encode()).hexdigest()
