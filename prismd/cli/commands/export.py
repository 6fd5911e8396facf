from pathlib import Path
from typing import Annotated, Literal

import typer

from prismd.cli.options import argument, option


def command(
    paths: Annotated[list[Path], argument("RECORDING...", "Its file, parts or folder.")],
    out: Annotated[Path, option("DIR", "A new or empty folder.")],
    form: Annotated[
        Literal["envi", "tiff"] | None,
        typer.Option("--format", help="By default ENVI for lines, and TIFF for images."),
    ] = None,
) -> None:
    """Write a recording's frames as ENVI or TIFF, and the rest as JSON lines.

    Example: prismd export flight.mcap --out flight
    """
    from prismd.formats.export import export
    from prismd.formats.recording import Recording

    for source, frames in export(Recording(*paths), out, form).items():
        print(f"{source}: {frames:,} frames → {out}")
