from pathlib import Path
from typing import Annotated

import typer

from prismd.cli import options
from prismd.cli.options import argument, coordinates, open_searched, option
from prismd.errors import InputError


def command(
    path: Annotated[Path, argument("CUBE", "A cube's file.")],
    pixels: Annotated[
        list[str] | None, option("X,Y", "A sample and line, from 0; repeat for more.", "--pixel")
    ] = None,
    boxes: Annotated[
        list[str] | None,
        option("X0,Y0,X1,Y1", "Without X1 and Y1, as in a detection; repeat for more.", "--box"),
    ] = None,
    out: Annotated[Path | None, option("FILE.csv", "Write here instead of printing.")] = None,
    config: options.RigCalibration = None,
    dark: options.DarkCube = None,
    white: options.WhiteCube = None,
    saturation: options.Saturation = None,
) -> None:
    """Take a spectrum from a cube, for --target or --reject.

    It is the mean of the valid pixels chosen.

    Example: prismd spectrum cube.hdr --box 59,50,62,53 --out panel.csv
    """
    from prismd.pipeline.spectral.region import as_table, mean_spectrum

    points = [coordinates(each, "--pixel", "X,Y") for each in pixels or ()]
    chosen = [(x, y, x + 1, y + 1) for x, y in points]
    chosen += [coordinates(each, "--box", "X0,Y0,X1,Y1") for each in boxes or ()]
    if not chosen:
        raise InputError("say where the spectrum is, with --pixel X,Y or --box X0,Y0,X1,Y1")
    if out and out.suffix.lower() not in (".csv", ".txt"):
        raise InputError(f"--out is a .csv or .txt file, not {out}")
    cube = open_searched(path, config, dark, white, saturation)
    value, count = mean_spectrum(cube, chosen)
    table = as_table(cube, value)
    if not out:
        typer.echo(table, nl=False)
    elif out.exists() and not _is_like(out, table):
        raise InputError(f"{out} is no spectrum that prismd took from such a cube; change --out")
    else:
        out.write_text(table)
    typer.echo(f"{path}: the mean of {count} valid pixel{'s' * (count > 1)}", err=True)


def _is_like(path: Path, table: str) -> bool:
    """Whether it has this heading, and these bands."""
    with path.open(errors="replace") as file:
        old, new = (text.splitlines() for text in (file.read(2 * len(table)), table))
    bands = [{line.split(",")[0] for line in lines} for lines in (old, new)]
    return not old or (old[0] == new[0] and len(bands[0] & bands[1]) > 0.9 * len(bands[0]))
