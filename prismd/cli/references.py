"""The options with which `bands` and `prior` calibrate a capture."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prismd.cli.options import given

if TYPE_CHECKING:
    from prismd.pipeline.calibration.options import CalibrationOptions

White = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A white panel, taken with the same plan.")
]
Dark = Annotated[Path | None, typer.Option(metavar="FILE", help="Frames with the lens covered.")]
WhiteReflectance = Annotated[
    float, typer.Option(metavar="SHARE", help="The white panel's reflectance.")
]


def calibration(
    white: Path | None, dark: Path | None, white_reflectance: float
) -> "CalibrationOptions | None":
    from prismd.pipeline.calibration.options import CalibrationOptions
    from prismd.settings import validated

    files = given(white=white, dark=dark)
    options = files | {"white_reflectance": white_reflectance}
    return validated(CalibrationOptions, options) if files else None
