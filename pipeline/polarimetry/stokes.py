"""`prismd.stokes`: Stokes images from a mosaic, or from images at several analyser angles."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, cast, get_args

import numpy as np
from numpy.typing import ArrayLike

from prismd.errors import InputError
from prismd.messages import Array, Sensor
from prismd.pipeline.compute.buffers import recycled
from prismd.pipeline.full_scale import FullScale, image_scale
from prismd.pipeline.polarimetry.analysers import SONY_DEG, USUAL_DEG, active, chosen_planes
from prismd.pipeline.polarimetry.colour import Bayer
from prismd.pipeline.polarimetry.per_pixel import load_correction
from prismd.pipeline.polarimetry.pixels import PLANES
from prismd.pipeline.polarimetry.polarimeter import UNSCALED, Method, Polarimeter, as_raw, numbers
from prismd.settings import check_choice, suggest

NAMES = (*PLANES, "s3")


class Stokes:
    """float32 planes, NaN where invalid: (rows, columns), or (rows, columns, 3) in colour."""

    s0: Array
    """The intensity, in the input's units: the four usual angles' sum / 2."""
    s1: Array
    s2: Array
    s3: Array
    """Only from images through a retarder. Right-handed light is positive."""
    dolp: Array
    """The degree of linear polarisation, from 0 to 1."""
    aolp: Array
    """The angle of linear polarisation in radians, from 0 to π, in the analysers' sense."""
    p1: Array
    """(I0 − I90) / (I0 + I90)."""
    p2: Array
    """(I45 − I135) / (I45 + I135)."""
    i0: Array
    i45: Array
    i90: Array
    i135: Array

    def __init__(
        self, names: Sequence[str], block: Array, more: Callable[[str], Array] | None
    ) -> None:
        self.names, self._block, self._more = tuple(names), block, more
        self._adopt(names, block)

    def _adopt(self, names: Sequence[str], block: Array) -> None:
        for name, planes in zip(names, block, strict=True):
            setattr(self, name, planes[0] if len(planes) == 1 else np.moveaxis(planes, 0, 2))

    def __getattr__(self, name: str) -> Array:
        if name not in NAMES:
            raise AttributeError(f"a Stokes result has no {name!r}; {suggest(name, [*NAMES])}")
        if not self._more:
            raise AttributeError(f"{name} was not among the planes asked for: {self.names}")
        self._adopt([name], self._more(name))
        return np.asarray(getattr(self, name))

    def __repr__(self) -> str:
        return f"<Stokes of {self._block.shape[2]} × {self._block.shape[3]} pixels>"


def stokes(
    images: ArrayLike | Sequence[Array] | Mapping[float, Array],
    angles_deg: ArrayLike | None = None,
    *,
    method: Method = "adaptive",
    bayer: Bayer | None = None,
    offset: tuple[int, int] = (0, 0),
    flip: Literal["", "x", "y", "xy"] = "",
    dark: ArrayLike = 0.0,
    flat: ArrayLike | None = None,
    matrix: ArrayLike | None = None,
    calibration: str | Path | None = None,
    retardance_waves: ArrayLike | None = None,
    retarder_deg: ArrayLike = 45.0,
    saturation: float | None = None,
    min_level: float | None = None,
    planes: Sequence[str] | None = None,
    out: Stokes | None = None,
) -> Stokes:
    """Stokes parameters, DoLP and AoLP. Saturated pixels are NaN; so are dark ones' ratios.

    images: a raw mosaic; or three or more images, grey or colour, as a list, an array with the
        images first, or a dict by angle.
    angles_deg: the mosaic's 2 × 2 cell (Sony's by default), or each image's analyser angle
        (0, 45, 90 and 135 by default).
    method: how to demosaic: `adaptive`, `bilinear`, or `half` for one pixel from each cell.
    bayer: the colours of a colour mosaic's top-left cells. The result is then R, G, B.
    offset: (x, y) of a cropped mosaic on the sensor that `angles_deg` and `bayer` describe.
    flip: the axes along which the mosaic was mirrored, after that crop.
    dark: the black level or a dark frame.
    flat: a frame of even, unpolarised light, taken with the same `dark`.
    matrix: measured responses to S0, S1 and S2: a row for each analyser, by rising angle.
    calibration: a file from `prismd calibrate-camera`, which holds all that describes a mosaic.
    retardance_waves: of a retarder before the analyser, for all images or for each.
    retarder_deg: its fast axis, likewise.
    saturation: where raw values clip. By default, whole numbers clip at the top of their type,
        or at that of 8 to 14 bits if they pile up there.
    min_level: the mean level above `dark` that DoLP, AoLP, P1 and P2 need. By default it is 1/512
        of the full scale, and at least 4 counts.
    planes: compute only these. Otherwise S0, DoLP and AoLP are computed at once and the rest on
        first use, from a copy of the input.
    out: an earlier result of the same size, to be overwritten and returned.
    """
    if isinstance(images, Mapping):
        images, angles_deg = list(images.values()), list(images)
    several = isinstance(images, list | tuple) and any(np.ndim(each) >= 2 for each in images[:1])
    stack: Any = images if several else numbers("image", images)
    mosaic = not several and stack.ndim < 3
    given = [stack] if mosaic else [numbers("image", image) for image in stack]
    raw = [as_raw(image) for image in given]
    usual: ArrayLike = SONY_DEG if mosaic else USUAL_DEG
    correction = None if calibration is None else load_correction(Path(calibration))
    if correction and mosaic:
        usual, bayer = correction.mosaic_deg, bayer or cast(Bayer | None, correction.bayer)
    angles = numbers("angles", usual if angles_deg is None else angles_deg)
    check_choice("method", method, get_args(Method))
    check_choice("flip", flip, ("", "x", "y", "xy"))
    if bayer is not None:
        check_choice("bayer", bayer, get_args(Bayer))
    if len(offset) != 2 or not all(isinstance(each, int | np.integer) for each in offset):
        raise InputError(f"the offset is two whole numbers, (x, y), not {offset}")
    if angles.size != (4 if mosaic else len(raw)):
        raise InputError(
            f"a mosaic has four angles, not {angles.size}"
            if mosaic
            else f"there are {len(raw)} images but {angles.size} angles; "
            "a mosaic is (rows, columns), and several images come first in an array"
        )
    lazy = planes is None and (out is None or out._more is not None)
    planes = [planes] if isinstance(planes, str) else planes
    for name in planes or ():
        check_choice("plane", name, NAMES)
    degrees = tuple(angles.ravel().tolist())
    retarders = () if retardance_waves is None else active(retardance_waves, retarder_deg, len(raw))
    if retarders and mosaic:
        raise InputError("behind a retarder, give each mosaic's i0, i45, i90 and i135 as images")
    names = chosen_planes(tuple(planes or (out.names if out else ())), degrees, retarders)
    polarimeter = Polarimeter(
        raw,
        degrees,
        _scale(given) if saturation is None else FullScale(saturation, saturation),
        method=method if mosaic else None,
        bayer=bayer,
        offset=offset,
        flip=flip,
        dark=dark,
        flat=flat,
        matrix=matrix,
        correction=correction,
        retarders=retarders,
        min_level=min_level,
    )
    copies = [recycled(image.shape, image.dtype) for image in raw if lazy]
    block = polarimeter.planes(raw, names, out._block if out else None, copies=copies)

    def more(name: str) -> Array:
        return polarimeter.planes(copies, chosen_planes((name,), degrees, retarders))

    result = Stokes(names, block, more if lazy else None)
    if out is None:
        return result
    out.__dict__ = result.__dict__
    return out


def _scale(images: Sequence[Array]) -> FullScale:
    """No camera gives 64-bit integers: they are plain numbers, as floating-point values are."""
    counts = bool(images) and all(i.dtype.kind in "ui" and i.itemsize < 8 for i in images)
    return image_scale(Sensor(), *images) if counts else UNSCALED
