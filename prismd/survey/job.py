"""What a survey does to each of its files."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

from prismd.errors import InputError
from prismd.formats import envi
from prismd.formats.cube import Cube, is_tiff, open_cube
from prismd.formats.line_times import times_beside
from prismd.formats.navigation import log_beside, read_log
from prismd.formats.spectrum import Spectrum, read_spectrum
from prismd.pipeline.spectral.options import SpectralOptions
from prismd.settings import Model, read_toml, validated

if TYPE_CHECKING:
    from prismd.pipeline.calibration.calibration import Calibration
    from prismd.pipeline.calibration.stage import Calibrate
    from prismd.pipeline.geo.stage import Georeference
    from prismd.pipeline.geo.swath import Geometry

REVIEW_RATE, MAX_REVIEW = 1e-3, 200
RIVALS = {"ground_m", "dem", "height_m"}, {"fov_deg", "focal_length_mm", "pixel_pitch_um"}
Table = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Job:
    options: SpectralOptions
    spectra: Sequence[Spectrum] = ()
    rejects: Sequence[Spectrum] = ()
    calibrate: "Calibrate | None" = None
    georeference: "Georeference | None" = None
    review: int | None = None
    """How many places the second tier may hold; by default that follows the area."""

    @property
    def aids(self) -> list[Path]:
        """The files that the settings name, apart from the panels' cubes, which are inputs too."""
        settings = self.options, self.calibrate, self.georeference
        return [value for each in settings for _, value in each or () if isinstance(value, Path)]

    @property
    def kept_for_review(self) -> int:
        """By each file. Some will turn out to be weak sightings of another file's detections."""
        return max(2 * (self.review or 0), MAX_REVIEW) + 1

    def calibration(self) -> "Calibration | None":
        return _calibration(self.calibrate, self._versions()) if self.calibrate else None

    def open(self, path: Path) -> Cube:
        cube, calibration = _opened(path.absolute(), self._versions(path)), self.calibration()
        return calibration.applied_to(cube) if calibration else cube

    def geometry(self, cube: Cube) -> "Geometry | None":
        if cube.grid or not self.georeference or not cube.path:
            return cube.grid
        from prismd.pipeline.geo.camera import CameraModel
        from prismd.pipeline.geo.swath import Swath

        if not (log := self.georeference.log or log_beside(cube.path)):
            raise InputError("found no imu_gps.txt, .lcf or .nav beside it; name a log with --nav")
        return Swath(
            cube, CameraModel(self.georeference), read_log(log, self.georeference.log_angles)
        )

    def fingerprint(self, path: Path) -> str:
        """Changes with anything that a file's results depend on, the program included."""
        data = path if is_tiff(path) else envi.find_files(path)[1]
        files = [data, log_beside(data), times_beside(data), data.with_name("settings.txt")]
        spectra = [[(s.name, s.as_csv()) for s in kind] for kind in (self.spectra, self.rejects)]
        settings = self.options, self.calibrate, self.georeference, self.review, spectra
        facts = version("prismd"), self._versions(*filter(None, files)), settings
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    def _versions(self, *more: Path) -> tuple[object, ...]:
        """The size and time of these files, and of all that the settings name."""
        panels = self.calibrate.panels if self.calibrate else ()
        named = (value for panel in panels for _, value in panel if isinstance(value, Path))
        files = (f for path in (*self.aids, *named, *more) for f in (path, *envi.companions(path)))
        return tuple((f, f.stat().st_size, f.stat().st_mtime_ns) for f in files if f.is_file())


def load_job(
    config: Path | None, spectral: Table, calibrate: Table, georeference: Table, review: int | None
) -> Job:
    """The stages of a rig's config, with the changes that the command line makes to each."""
    tables = _stages(config) if config else {}
    targets, rejects = spectral.pop("targets", None), spectral.pop("reject", None)
    stated = {}
    if "spectral" in tables:
        from prismd.pipeline.spectral.stage import Spectral

        stage = validated(Spectral, tables["spectral"], config)
        targets, rejects = targets or stage.targets, rejects or stage.reject
        stated = stage.model_dump(include=set(SpectralOptions.model_fields), exclude_unset=True)
    calibrating = placing = None
    if calibrate or "calibrate" in tables:
        from prismd.pipeline.calibration.stage import Calibrate

        if "calibrate" not in tables:
            spectral, stated = stated | spectral, {}
        if "saturation" in spectral:  # it speaks of raw values
            calibrate["saturation"] = spectral.pop("saturation")
        calibrating = _changed(Calibrate, tables.get("calibrate"), calibrate, config)
    if georeference or "georeference" in tables:
        from prismd.pipeline.geo.stage import Georeference

        placing = _changed(Georeference, tables.get("georeference"), georeference, config)
    spectra, confusers = ([read_spectrum(p) for p in paths or ()] for paths in (targets, rejects))
    options = validated(SpectralOptions, stated | spectral).for_targets(
        len(spectra), len(confusers)
    )
    if review != 0 and not options.review_rate:
        rate = max(REVIEW_RATE, 4 * NormalDist().cdf(-options.sigmas))
        options = options.model_copy(update={"review_rate": rate})
    job = Job(options, spectra, confusers, calibrating, placing, review)
    job.calibration()  # a bad reference is named once, and not for each file
    return job


def _stages(config: Path) -> dict[str, Table]:
    """Those of the first source that a cube could have come from. It needs no driver."""
    sources = _lower(read_toml(config)).get("sources", {})
    with suppress(AttributeError, KeyError, TypeError):
        for source in sources.values():
            stages = [_lower(stage) for stage in _lower(source).get("stages", ())]
            tables = {stage["kind"].lower(): stage for stage in stages}
            if tables and tables.keys() <= {"calibrate", "spectral", "georeference"}:
                if len(tables) < len(stages):
                    raise InputError(f"{config}: a survey takes one stage of each kind")
                return tables
    raise InputError(
        f"{config}: it needs [[sources.NAME.stages]] tables whose kinds are among calibrate, "
        "spectral and georeference"
    )


def _lower(table: Table) -> Table:
    return {key.lower(): value for key, value in table.items()}


def _changed(model: type[Model], table: Table | None, changes: Table, config: Path | None) -> Model:
    outdone = {key for rivals in RIVALS if rivals & changes.keys() for key in rivals}
    kept = {key: value for key, value in (table or {}).items() if key not in outdone}
    changes = {k: v.absolute() if isinstance(v, Path) else v for k, v in changes.items()}
    return validated(model, kept | changes, config if table else None)


@lru_cache(1)  # the report returns to a cube, whose lines may have been costly to decode
def _opened(path: Path, versions: object) -> Cube:
    return open_cube(path)


@lru_cache(1)
def _calibration(settings: "Calibrate", versions: object) -> "Calibration":
    from prismd.pipeline.calibration.calibration import Calibration

    return Calibration(settings)
