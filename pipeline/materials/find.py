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
from prismd.pipeline.materials.closeness import Patches
from prismd.pipeline.materials.spdb_ecem import SpdbEcem, SpdbOptions, t_otsu
from prismd.pipeline.polarimetry.polarimeter import numbers
from prismd.settings import Settings, validated

MAX_BANDS = 64
OUTLINE = 0.4
"""An object reaches as far as its closeness stays above this."""


class MaterialOptions(Settings):
    method: Literal["closeness", "spdb-ecem"] = "closeness"
    """`spdb-ecem` is the published detector; `closeness` is more accurate and faster."""
    size_px: int = Field(16, ge=2, le=512)
    """The width of the smallest object to find. Less finds smaller ones, and more false ones."""
    min_closeness: float = Field(0.6, ge=0, lt=1)
    """The absolute test: an object's closeness to its target, over a square of `size_px`, must
    reach this. 0 switches it off, and `spdb-ecem` then reports something in every scene."""
    max_colour_error: float = Field(0.15, gt=0, le=10)
    """The absolute test also needs the object's bands to match the target's within this share, as
    an RMS, apart from their brightness and from what its surroundings add."""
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
    patches = Patches(planes, options.size_px)
    spdb = SpdbEcem(planes, options.spdb) if options.method == "spdb-ecem" else None
    invalid = ~reduce(np.logical_and, map(np.isfinite, planes))
    results = {}
    for label, given in targets.items():
        target = numbers(f"target {label}", given).astype(float)
        if target.shape != (len(planes),) or not (abs(target) < HUGE).all():
            raise InputError(f"the target {label} needs a number for each of {len(planes)} images")
        closeness = patches.closeness(target)
        if closeness is None:
            nothing = np.full(invalid.shape, np.nan, np.float32)
            results[label] = MaterialResult(nothing, np.zeros_like(invalid), [], examined=False)
            continue
        if spdb:
            score = spdb.score(target)
            mask = t_otsu(score, options.spdb.min_threshold)
        else:
            score = patches.enlarged(closeness)
            mask = score >= min(OUTLINE, options.min_closeness or 1)
            np.copyto(score, np.nan, where=invalid)
        results[label] = MaterialResult(
            score, *_objects(mask, patches, closeness, target, label, options)
        )
    return results


def _plane(image: ArrayLike) -> Array:
    with np.errstate(over="ignore"):
        plane = np.asarray(numbers("image", image), np.float32, "C")
    if plane.ndim != 2 or not plane.size:
        raise InputError(f"each image must be (rows, columns), not {plane.shape}")
    return read_only(plane)


def _objects(
    mask: Array,
    patches: Patches,
    closeness: Array,
    target: Array,
    label: str,
    options: MaterialOptions,
) -> tuple[Array, list[Detection]]:
    """The connected parts of the mask that pass the absolute test, each at its closest point."""
    sustained = patches.sustained(closeness)
    binned = np.nonzero(sustained >= (options.min_closeness or -np.inf))
    strengths, (rows, columns) = sustained[binned], map(patches.pixel, binned)
    inside = np.flatnonzero(mask[rows, columns])
    kept = np.zeros_like(mask)
    if not len(inside):
        return kept, []
    _, parts, boxes, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    ranked = inside[np.argsort(-strengths[inside], kind="stable")]
    found, first = np.unique(parts[rows[ranked], columns[ranked]], return_index=True)
    detections = []
    for number, best in zip(found, ranked[first], strict=True):
        place, most = (binned[0][best], binned[1][best]), options.max_colour_error
        if options.min_closeness and patches.colour_error(target, *place) > most:
            continue
        x, y, width, height, pixels = boxes[number].tolist()
        window = np.s_[y : y + height, x : x + width]
        kept[window] |= parts[window] == number
        detection = Detection(
            source="",
            time_ns=0,
            seq=0,
            label=label,
            score=float(strengths[best]),
            x=float(columns[best]) + 0.5,
            y=float(rows[best]) + 0.5,
            box=(x, y, x + width, y + height),
            method=options.method,
            pixels=pixels,
        )
        detections.append(detection)
    return kept, detections
