"""Examining one file, and keeping what the survey needs of it so that a later run can resume."""

import hashlib
from collections import Counter
from contextlib import closing, suppress
from heapq import nlargest
from pathlib import Path

import msgspec
import numpy as np
import tifffile
from msgspec.structs import replace

from prismd.formats.capture import start_of
from prismd.formats.cube import Cube
from prismd.formats.results import ResultFolder
from prismd.formats.run_folder import checksum
from prismd.formats.writing import write_atomically
from prismd.messages import Array, Detection, Gap, Record, Scores
from prismd.pipeline.compute.workers import in_parallel
from prismd.pipeline.geo.swath import pixel_size_m
from prismd.pipeline.spectral.cube_detector import CubeDetector
from prismd.pipeline.spectral.objects import is_doubted, is_review, sigmas_of
from prismd.pipeline.spectral.stage import SpectralStage
from prismd.pipeline.stage import Results
from prismd.render.cubes import ColourTap
from prismd.survey import chance
from prismd.survey.files import File
from prismd.survey.job import Job

VERSION = 4
STATE, COLOURS, POOL = ".findings.msgpack", ".colours.npy", ".pool.msgpack"
CHECKED = COLOURS, "score.tif", "gaps.jsonl"
MAX_CENTRED_PIXELS = 10_000
MUCH_MASKED = 0.05


class Findings(Record, frozen=True, kw_only=True):
    version: int
    fingerprint: str
    checksums: list[int]
    """Of the `CHECKED` files."""
    cube: str
    """Tells this cube from any other, whatever its name and the settings."""
    lines: int
    samples: int
    examined_pixels: int
    labels: tuple[str, ...]
    targets: list[list[float]]
    """Each class's first, on the cube's bands and in its light; NaN in bands not used."""
    light: str
    """How it was found, where that matters."""
    caution: str
    used_bands: list[int]
    detections: list[Detection]
    sightings: list[Detection]
    """The detections, the doubted and the best other places to review, each at its middle."""
    gaps: list[Gap]
    trials: chance.Trials | None
    pixel_m: float | None
    """None where no line has a position."""
    exposure_us: float | None
    start_s: float | None
    faults: list[str]
    """Why the file's examination is incomplete."""


def read_scores(folder: Path) -> Array:
    """(lines, samples, labels), mapped rather than read."""
    scores = np.asarray(tifffile.imread(folder / "score.tif", out="memmap"))
    return scores.reshape(*scores.shape[:2], -1)


def read_colours(folder: Path) -> Array:
    """Blue, green and red, NaN where not examined."""
    return np.asarray(np.load(folder / COLOURS, "r"))


def read_findings(folder: Path) -> Findings:
    return msgspec.msgpack.decode((folder / STATE).read_bytes(), type=Findings)


def earlier_findings(job: Job, file: File) -> Findings | None:
    """Those of a finished run on the same file with the same settings."""
    with suppress(OSError, ValueError, msgspec.DecodeError):
        found = read_findings(file.folder)
        current = VERSION, job.fingerprint(file.path.absolute())
        if (found.version, found.fingerprint) == current and found.checksums == _sums(file.folder):
            return found
    return None


def _sums(folder: Path) -> list[int]:
    return [*in_parallel(checksum, (folder / name for name in CHECKED))]


def examine_file(job: Job, path: Path, folder: Path) -> Findings:
    """Write one file's results. It can be repeated after an interruption at any point."""
    fingerprint, raw, tap = job.fingerprint(path), job.open(path), ColourTap()
    _, found = job.chain.run(raw, taps={job.detector_at: tap.attach})
    stage = job.chain.stages[job.detector_at]
    assert isinstance(stage, SpectralStage)
    fitted, cube, gaps = stage.fitted, stage.fitted.cube, list[Gap]()
    (lines, samples, _), bands = cube.data.shape, fitted.scene.basis.bands
    geometry = job.geometry(cube)
    with closing(ResultFolder(folder, cube.grid)) as results:
        tap.start(folder / COLOURS, bands)
        sightings = _scan(fitted, found, results, gaps, job.kept_for_review)
    scores = read_scores(folder)
    planes = dict(zip(fitted.labels, np.moveaxis(scores, 2, 0), strict=True))
    score, colours = scores[..., 0], tap.finish(scores[:lines, :, 0])
    light = fitted.light
    sure = [each for each in sightings if not is_review(each)]
    pixel_m = pixel_size_m(geometry, lines, samples)[0] if geometry else 0
    examined = sum(int(np.isfinite(score[y : y + 256]).sum()) for y in range(0, len(score), 256))
    findings = Findings(
        version=VERSION,
        fingerprint=fingerprint,
        checksums=_sums(folder),
        cube=_signature(raw),
        lines=len(score),
        samples=samples,
        examined_pixels=examined,
        labels=fitted.labels,
        targets=fitted.scene.looks(light).tolist(),
        light=light.summary if light else "",
        caution=light.caution if light else "",
        used_bands=bands.tolist(),
        detections=sure,
        sightings=[_centred(d, planes[d.label]) if d.label in planes else d for d in sightings],
        gaps=gaps,
        trials=chance.plant(cube, fitted, score, sure, colours) if job.spectra else None,
        pixel_m=pixel_m if pixel_m > 0 else None,
        exposure_us=cube.optics.exposure_us,
        start_s=(start_of(cube.fields) or [None])[0],
        faults=_faults(gaps, len(score), 1 - examined / lines / samples),
    )
    write_atomically(folder / STATE, msgspec.msgpack.encode(findings))
    return read_findings(folder)  # as a resumed run would have them


def _signature(cube: Cube) -> str:
    """Of some lines near the start, which stay the same while a file grows or if it is cut."""
    lines = (cube.data[y : y + 1].tobytes() for y in (0, 16, 128) if y < cube.data.shape[0])
    return hashlib.sha256(b"".join([str(cube.grid).encode(), *lines])).hexdigest()[:16]


def _faults(gaps: list[Gap], lines: int, masked: float) -> list[str]:
    lost = Counter[str]()
    for gap in gaps:
        lost[gap.detail] += gap.count * (gap.reason in ("missing", "failed"))
    faults = [
        f"{count:,} of its {lines:,} lines ({count / lines:.0%}) were not examined: {why}"
        for why, count in (+lost).items()
    ]
    share = f"{masked:.0%} of its pixels were not examined: they are saturated or without data"
    return faults + [share] * (masked > MUCH_MASKED)


def _scan(
    fitted: CubeDetector, found: Results, results: ResultFolder, gaps: list[Gap], most: int
) -> list[Detection]:
    """Write the results and add to `gaps`. Return the detections, the doubted and `most` others."""
    sure: list[Detection] = []
    doubted: list[Detection] = []
    weak: list[Detection] = []
    cube, scored = fitted.cube, 0
    try:
        for message in found:
            if isinstance(message, Gap):
                gaps.append(message)
            elif isinstance(message, Scores) and message.labels == fitted.labels:
                results.write(message)
                scored = message.seq + len(message.data)
            elif not isinstance(message, Detection):
                continue
            elif not is_review(message):
                sure.append(replace(message, seq=len(sure)))
            elif is_doubted(message):
                doubted.append(message)
            else:
                weak.append(message)
                if len(weak) > 2 * most:
                    weak = nlargest(most, weak, sigmas_of)
    finally:
        if rest := cube.data.shape[0] - scored:
            gaps.append(Gap.of(cube.name, 0, scored, rest, "the run was interrupted", "failed"))
        gaps.sort(key=lambda gap: gap.first)
        for each in sure + gaps:
            results.write(each)
    return sure + doubted + nlargest(most, weak, sigmas_of)


def _centred(detection: Detection, score: Array) -> Detection:
    """Moved from its strongest pixel to the middle of its strong ones, if that lies on one; and
    with their number as its `area_px`, since a faint rim is ground for the most part."""
    x0, y0, x1, y1 = map(int, detection.box)
    if not 1 < (x1 - x0) * (y1 - y0) <= MAX_CENTRED_PIXELS:
        return detection
    floor = np.fmin.reduce(score[max(y0 - 1, 0) : y1 + 1, max(x0 - 1, 0) : x1 + 1], None)
    weights = np.fmax(score[y0:y1, x0:x1] - (floor + detection.score) / 2, 0)
    if not 0 < (total := weights.sum()) < np.inf:
        return detection
    area = min(int(np.count_nonzero(weights)), detection.pixels or 1)
    detection = replace(detection, details={**(detection.details or {}), "area_px": area})
    y, x = (weights.sum(1 - n) @ np.arange(weights.shape[n]) / total + 0.5 for n in (0, 1))
    if not weights[int(y), int(x)]:
        return detection
    return replace(detection, x=round(x0 + float(x), 2), y=round(y0 + float(y), 2))
