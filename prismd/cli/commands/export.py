from pathlib import Path
from typing import Annotated, Literal

import typer

from prismd.cli.options import argument, option
from prismd.extras import needing


def command(
    paths: Annotated[list[Path], argument("RECORDING...", "Its file, parts or folder.")],
    out: Annotated[Path, option("DIR", "A new or empty folder.")],
    form: Annotated[
        Literal["envi", "tiff", "foxglove"] | None,
        typer.Option("--format", help="By default ENVI for cubes, and TIFF for images."),
    ] = None,
) -> None:
    """Write a recording as ENVI, TIFF and JSON, or for Foxglove.

    Example: prismd export flight.mcap --out flight
    """
    from prismd.formats.recording import Recording

    if form == "foxglove":
        with needing("foxglove", "--format foxglove"):
            from prismd.render.foxglove import export_foxglove
        counts = export_foxglove(Recording(*paths), out)
    else:
        from prismd.formats.export import export

        counts = export(Recording(*paths), out, form)
    for source, frames in counts.items():
        print(f"{source}: {frames:,} frames → {out}")
