"""Reading raw images."""

from pathlib import Path

import numpy as np

from prismd.errors import InputError
from prismd.formats.images import is_grey, read_image
from prismd.messages import Array


def read_raw(path: Path) -> Array:
    """A TIFF, PNG or other image at its full depth: (rows, columns), or R, G, B last.

    One whose three colours are equal is grey, as many camera programs save a raw mosaic.
    """
    planes, sensor = read_image(path)
    if len(planes) > 1 and not sensor.planes:
        raise InputError(f"{path}: it holds {len(planes)} images; save each in a file of its own")
    return np.asarray(planes[0] if is_grey(planes) else np.dstack(list(planes)))
