from pathlib import Path
from typing import Annotated

import typer

from prismd.cli.options import option
from prismd.cli.shipped import FOLDER, copy_config, shipped_config

RIGS = ", ".join(sorted(path.stem for path in FOLDER.glob("*.toml")))


def command(
    rig: Annotated[str, typer.Argument(help=f"One of {RIGS}.")],
    out: Annotated[Path, option("FILE", "The config to write.")] = Path("rig.toml"),
) -> None:
    """Write a commented config for a rig, with its files.

    Example: prismd init sim-pushbroom --out rig.toml
    """
    for path in copy_config(shipped_config(rig), out):
        print(f"wrote {path}")
    print(f"Edit it, then: prismd check {out} && prismd run {out}")
