import json
from pathlib import Path
from typing import Annotated

from prismd.cli.options import argument, option
from prismd.errors import InputError


def command(
    reference: Annotated[Path, argument("REFERENCE", "The image that stays.")],
    moving: Annotated[Path, argument("MOVING", "The image to align with it.")],
    out: Annotated[Path | None, option("FILE.tif", "Write the aligned image, as float32.")] = None,
    max_shift_px: Annotated[
        float | None, option("PIXELS", "The largest shift to look for.")
    ] = None,
) -> None:
    """Measure the shift, rotation and scale between two images.

    Example: prismd register red-edge.tif nir.tif --out nir-aligned.tif
    """
    import numpy as np
    import tifffile

    from prismd.formats.images import read_raw
    from prismd.pipeline.registration.shift import register
    from prismd.pipeline.registration.warp import aligned

    if out and out.exists() and (out.samefile(reference) or out.samefile(moving)):
        raise InputError(f"{out} is one of the inputs; choose another name")
    image = read_raw(moving)
    shift = register(read_raw(reference), image, max_shift_px)
    if not shift.found:
        raise InputError(
            f"no shift fits clearly (quality {shift.quality:.2f}): "
            "the images are featureless, or don't show the same scene"
        )
    print(json.dumps(shift.figures | {"matrix": shift.matrix.round(7).tolist()}))
    if out:
        planes = np.moveaxis(np.atleast_3d(image), 2, 0)
        result = np.dstack([aligned(plane, shift) for plane in planes]).squeeze()
        tifffile.imwrite(out, result, photometric="rgb" if image.ndim == 3 else "minisblack")
