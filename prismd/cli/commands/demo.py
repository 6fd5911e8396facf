from pathlib import Path
from typing import Annotated

import typer

from prismd.cli.options import option


def command(
    rig: Annotated[
        str,
        typer.Argument(help="pushbroom, spectropolarimetric, polarisation-camera or dual-band."),
    ] = "pushbroom",
    duration: Annotated[
        float, option("SECONDS", "How long to run; Ctrl-C ends it early.", min=1)
    ] = 20,
    out: Annotated[Path, option("FILE", "Where to leave the picture.")] = Path("out/demo.png"),
) -> None:
    """Run the daemon on a simulated rig, and leave a picture.

    Example: prismd demo polarisation-camera --duration 60
    """
    from prismd.cli.demo import run_demo
    from prismd.cli.shipped import shipped_config

    run_demo(shipped_config(rig, "sim-"), duration, out)
