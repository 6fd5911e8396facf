"""`prismd.find_materials`: objects of known spectrum and polarisation, in registered images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from prismd.errors import InputError
from prismd.formats.validity import HUGE
from prismd.messages import Array, Detection
from prismd.pipeline.compute.buffers import read_only
from prismd.pipeline.materials.closeness import Surfaces
from prismd.pipeline.materials.spdb_ecem import SpdbEcem, SpdbOptions, t_otsu
from prismd.pipeline.polarimetry.polarimeter import numbers
from prismd.settings import Settings, validated

MAX_BANDS = 64
OUTLINE, EXTENT = 0.4, 0.3
"""A pixel is marked above the first closeness. An object reaches as far as the second holds."""
DOUBT, CORE_DEPTH = 7.0, 0.1
"""Texture makes small look-alikes, so an object must pass by `DOUBT` standard errors, over the
pixels that come within `CORE_DEPTH` of passing."""


class MaterialOptions(Settings):
    method: Literal["closeness", "spdb-ecem"] = "closeness"
    """`spdb-ecem` is the published detector; `closeness` is more accurate and faster."""
    size_px: int = Field(4, ge=2, le=512)
    """The width of the smallest object to find. From 8, images are binned, which is faster."""
    min_closeness: float = Field(0.6, ge=0, lt=1)
    """The absolute test: an object's closeness to its target must reach this, or a little more if
    it is small. 0 switches it off, and `spdb-ecem` then reports something in every scene."""
    max_colour_error: float = Field(0.18, gt=0, le=10)
    """Bands that differ from the target's by this share, as an RMS, have no closeness left, apart
    from their brightness and from what the scene's texture and background add."""
    spdb: SpdbOptions = SpdbOptions()


@dataclass(frozen=True, eq=False)
class MaterialResult:
    """What was found of one material."""

    score: Array
    """(rows, columns): higher is more like it, and NaN was not examined."""
    mask: Array
    """The pixels of its objects."""
    detections: list[Detection]
    examined: bool = True
    """False where the material can't be told from this scene's background at all."""


def find_materials(
    images: Sequence[ArrayLike] | Array, targets: Mapping[str, ArrayLike], **options: Any
) -> dict[str, MaterialResult]:
    """Look for each target in the images (bands…, P1, P2, DoLP), whose bands are reflectance.

    A target has a value for each image. The options are those of the `materials` stage.
    """
    return examine(images, targets, validated(MaterialOptions, options))


def examine(
    images: Sequence[ArrayLike] | Array, targets: Mapping[str, ArrayLike], options: MaterialOptions
) -> dict[str, MaterialResult]:
    planes = [_plane(image) for image in images]
    if not 4 <= len(planes) <= MAX_BANDS + 3 or len({plane.shape for plane in planes}) > 1:
        raise InputError(f"give 1 to {MAX_BANDS} bands, then P1, P2 and DoLP, all of one size")
    surfaces = Surfaces(planes, options.size_px)
    spdb = SpdbEcem(planes, options.spdb) if options.method == "spdb-ecem" else None
    invalid = ~reduce(np.logical_and, map(np.isfinite, planes))
    results = {}
    for label, given in targets.items():
        target = numbers(f"target {label}", given).astype(float)
        if target.shape != (len(planes),) or not (abs(target) < HUGE).all():
            raise InputError(f"the target {label} needs a number for each of {len(planes)} images")
        if not (mapped := surfaces.closeness(target, options.max_colour_error)):
            nothing = np.full(invalid.shape, np.nan, np.float32)
            results[label] = MaterialResult(nothing, np.zeros_like(invalid), [], examined=False)
            continue
        score = surfaces.enlarged(mapped[0])
        parts = score >= min(EXTENT, options.min_closeness or OUTLINE)
        np.copyto(score, np.nan, where=invalid)
        marked = score >= min(OUTLINE, options.min_closeness or 1)
        if spdb:  # its mask is speckled, so closeness says which specks are one object
            marked = t_otsu(score := spdb.score(target), options.spdb.min_threshold)
            parts = parts if options.min_closeness else marked
        found = _objects(parts, marked, *mapped, surfaces.bin, label, options)
        results[label] = MaterialResult(score, *found)
    return results


def _plane(image: ArrayLike) -> Array:
    with np.errstate(over="ignore"):
        plane = np.asarray(numbers("image", image), np.float32, "C")
    if plane.ndim != 2 or not plane.size:
        raise InputError(f"each image must be (rows, columns), not {plane.shape}")
    return read_only(plane)


def _objects(
    parts: Array,
    marked: Array,
    closeness: Array,
    spread: float,
    binned_by: int,
    label: str,
    options: MaterialOptions,
) -> tuple[Array, list[Detection]]:
    """The `marked` pixels of the connected `parts` that pass the absolute test, and their peaks."""
    sustained = cv2.medianBlur(closeness, 3)  # so that no lone pixel or thin fringe is an object
    least = options.min_closeness or -np.inf
    core = np.nonzero(sustained >= least - CORE_DEPTH)
    strengths, (rows, columns) = sustained[core], (i * binned_by + binned_by // 2 for i in core)
    inside, kept = np.flatnonzero(parts[rows, columns]), np.zeros_like(parts)
    if not len(inside):
        return kept, []
    _, numbered, boxes, _ = cv2.connectedComponentsWithStats(parts.view(np.uint8))
    ranked = inside[np.argsort(-strengths[inside], kind="stable")]
    numbers = numbered[rows[ranked], columns[ranked]]
    _, first, counts = np.unique(numbers, return_index=True, return_counts=True)
    detections = []
    for number, best, count in zip(numbers[first], ranked[first], counts, strict=True):
        left, top, width, height, _ = boxes[number].tolist()
        window = np.s_[top : top + height, left : left + width]
        own = (numbered[window] == number) & marked[window]
        if strengths[best] < least + DOUBT * spread / np.sqrt(count) or not own.any():
            continue
        kept[window] |= own
        x, y, width, height = cv2.boundingRect(own.view(np.uint8))
        detection = Detection(
            source="",
            time_ns=0,
            seq=0,
            label=label,
            score=float(strengths[best]),
            x=float(columns[best]) + 0.5,
            y=float(rows[best]) + 0.5,
            box=(left + x, top + y, left + x + width, top + y + height),
            method=options.method,
            pixels=int(own.sum()),
        )
        detections.append(detection)
    return kept, detections
