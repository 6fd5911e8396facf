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
    """Measure how far the content of one image has moved from another's.

    Example: prismd register red-edge.tif nir.tif --out nir-aligned.tif
    """
    import numpy as np
    import tifffile

    from prismd.formats.images import read_raw
    from prismd.pipeline.registration.shift import register
    from prismd.pipeline.registration.warp import shifted

    if out and out.exists() and (out.samefile(reference) or out.samefile(moving)):
        raise InputError(f"{out} is one of the inputs; choose another name")
    image = read_raw(moving)
    shift = register(read_raw(reference), image, max_shift_px)
    if not shift.found:
        raise InputError(
            f"no shift fits clearly (quality {shift.quality:.2f}): "
            "the images are featureless, or don't show the same scene"
        )
    print(json.dumps({name: round(value, 3) for name, value in vars(shift).items()}))
    if out:
        planes = np.moveaxis(np.atleast_3d(image), 2, 0)
        aligned = np.dstack([shifted(plane, shift.dx, shift.dy) for plane in planes]).squeeze()
        tifffile.imwrite(out, aligned, photometric="rgb" if image.ndim == 3 else "minisblack")
