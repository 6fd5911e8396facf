"""Examining one file, and keeping what the survey needs of it so that a later run can resume."""

from contextlib import closing, suppress
from heapq import nlargest
from pathlib import Path

import msgspec
import numpy as np
import tifffile
from msgspec.structs import replace

from prismd.formats.cube import Cube
from prismd.formats.grid import located
from prismd.formats.navigation import log_beside
from prismd.formats.results import ResultFolder
from prismd.formats.writing import write_atomically
from prismd.messages import Array, Detection, Gap, Record, Scores
from prismd.pipeline.geo.swath import Geometry, Swath, pixel_size_m
from prismd.pipeline.spectral.detect import CubeDetector
from prismd.pipeline.spectral.objects import is_doubted
from prismd.pipeline.spectral.stage import SpectralStage
from prismd.pipeline.stage import Results
from prismd.render.cubes import quicklook, quicklook_step
from prismd.survey import chance
from prismd.survey.files import OUTPUTS, File
from prismd.survey.job import Job

VERSION = 3
STATE, QUICKLOOK = ".findings.msgpack", ".quicklook.npy"
NEEDED = QUICKLOOK, "score.tif", "detections.jsonl"
MAX_CENTRED_PIXELS = 10_000


class Findings(Record, frozen=True, kw_only=True):
    version: int
    fingerprint: str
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
    sightings: list[Detection]
    """The detections, the doubted and the best other places to review, each at its middle."""
    gaps: list[Gap]
    trials: chance.Trials | None
    pixel_m: float | None
    """None where no line has a position."""
    outlines: dict[str, bytes]
    """WKB, for each kind of coverage."""
    notes: list[str]


def sigmas_of(detection: Detection) -> float:
    return float((detection.details or {}).get("sigmas", detection.score))


def is_review(detection: Detection) -> bool:
    return (detection.details or {}).get("tier") == "review"


def read_scores(folder: Path) -> Array:
    """(lines, samples, labels), mapped rather than read."""
    scores = tifffile.imread(folder / "score.tif", out="memmap")
    return scores.reshape(*scores.shape[:2], -1)


def earlier_findings(job: Job, file: File) -> Findings | None:
    """Those of a finished run on the same file with the same settings."""
    with suppress(OSError, ValueError, msgspec.DecodeError):
        found = msgspec.msgpack.decode((file.folder / STATE).read_bytes(), type=Findings)
        same = (found.version, found.fingerprint) == (
            VERSION,
            job.fingerprint(file.path.absolute()),
        )
        if same and all((file.folder / name).is_file() for name in NEEDED):
            return found
    return None


def examine_file(job: Job, path: Path, folder: Path) -> Findings:
    """Write one file's results. It can be repeated after an interruption at any point."""
    fingerprint, (_, found) = job.fingerprint(path), job.chain.run(job.open(path))
    stage = job.chain.stages[job.detector_at]
    assert isinstance(stage, SpectralStage)
    fitted, cube, gaps = stage.fitted, stage.fitted.cube, list[Gap]()
    geometry = job.geometry(cube)
    for stale in STATE, *OUTPUTS:
        (folder / stale).unlink(missing_ok=True)
    with closing(ResultFolder(folder, cube.grid, bool(geometry))) as results:
        sightings = _scan(fitted, found, results, gaps, job.kept_for_review)
    scores = read_scores(folder)
    planes = dict(zip(fitted.labels, np.moveaxis(scores, 2, 0), strict=True))
    centred = [_centred(d, planes[d.label]) if d.label in planes else d for d in sightings]
    score, bands = scores[..., 0], fitted.scene.basis.bands
    firsts = [*map(fitted.targets.labels.index, dict.fromkeys(fitted.targets.labels))]
    targets, light = np.full((len(firsts), cube.data.shape[2]), np.nan), fitted.light
    if firsts:
        seen, _ = fitted.scene.spectra.under(light if light and light.heeded else None)
        targets[:, bands] = seen[firsts] / cube.sensor.scale
    sure = [each for each in sightings if not is_review(each)]
    step = quicklook_step(*score.shape)
    colours = (quicklook(cube, bands, step) / cube.sensor.scale).astype(np.float32)
    colours[np.isnan(score[: cube.data.shape[0] : step, ::step])] = np.nan
    np.save(folder / QUICKLOOK, colours)
    pixel_m, outlines, notes = _ground(cube, geometry, score)
    examined = sum(int(np.isfinite(score[y : y + 256]).sum()) for y in range(0, len(score), 256))
    findings = Findings(
        version=VERSION,
        fingerprint=fingerprint,
        lines=len(score),
        samples=score.shape[1],
        examined_pixels=examined,
        labels=fitted.labels,
        targets=targets.tolist(),
        light=light.summary if light else "",
        caution=light.caution if light else "",
        used_bands=bands.tolist(),
        sightings=[*located(centred, geometry)],
        gaps=gaps,
        trials=chance.plant(cube, fitted, score, sure) if job.spectra else None,
        pixel_m=pixel_m,
        outlines=outlines,
        notes=notes,
    )
    write_atomically(folder / STATE, msgspec.msgpack.encode(findings))
    return findings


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
    """Moved from its strongest pixel to the middle of its strong ones, if that lies on one."""
    x0, y0, x1, y1 = map(int, detection.box)
    if not 1 < (x1 - x0) * (y1 - y0) <= MAX_CENTRED_PIXELS:
        return detection
    floor = np.nanmin(score[max(y0 - 1, 0) : y1 + 1, max(x0 - 1, 0) : x1 + 1])
    weights = np.nan_to_num(score[y0:y1, x0:x1] - (floor + detection.score) / 2).clip(0)
    if not 0 < weights.sum() < np.inf:
        return detection
    y, x = (np.indices(weights.shape) * weights).sum((1, 2)) / weights.sum() + 0.5
    if not weights[int(y), int(x)]:
        return detection
    return replace(detection, x=round(x0 + float(x), 2), y=round(y0 + float(y), 2))


def _ground(
    cube: Cube, geometry: Geometry | None, score: Array
) -> tuple[float | None, dict[str, bytes], list[str]]:
    """The width of a pixel, the outlines, and what they can't show."""
    if not geometry:
        unused = cube.path and log_beside(cube.path)
        how = "give the lens and the ground's height (--fov and --ground, or --config)"
        return None, {}, [f"for positions from {unused.name}, {how}"] if unused else []
    from prismd.pipeline.geo.coverage import outline

    lines, notes = cube.data.shape[0], []
    pixel_m, step_m = pixel_size_m(geometry, *score.shape)
    shapes, unplaced = outline(geometry, score, lines, pixel_m) if pixel_m > 0 else ({}, lines)
    if unplaced:
        notes.append(
            f"{unplaced:,} of {lines:,} lines have no position and are not on the map: the "
            "log has no fix at their time, or their rays miss the ground that was given"
        )
    if isinstance(geometry, Swath) and (exposure_us := cube.optics.exposure_us):
        unseen_m = step_m * (1 - exposure_us / 1e6 / geometry.period_s) - pixel_m
        if unseen_m > pixel_m / 4:
            notes.append(
                f"between one line and the next, {100 * unseen_m:.2g} cm of ground went unseen, "
                "which the coverage does not show; fly slower or take lines faster"
            )
    outlines = {kind: shape.wkb for kind, shape in shapes.items() if not shape.is_empty}
    return pixel_m if outlines else None, outlines, notes
