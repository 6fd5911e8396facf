from pathlib import Path
from typing import Annotated

import typer

from prismd.cli.options import option
from prismd.errors import InputError, explain


def command(
    paths: Annotated[list[Path], typer.Argument(metavar="FILE...")],
    csv: Annotated[
        Path | None, option("FILE", "Also save one spectrum here, as it is read.")
    ] = None,
) -> None:
    """Describe cubes, spectra, spectral libraries, navigation logs and recordings.

    Example: prismd info raw_0.hdr mine.asd imu_gps.txt
    """
    from prismd.formats.describe import describe
    from prismd.formats.spectrum import read_spectrum

    if csv:
        if len(paths) > 1 or csv.exists():
            raise InputError("--csv takes one spectrum, and the name of a new file")
        csv.write_text(read_spectrum(paths[0]).as_csv(), encoding="utf-8")
    problems = []
    for path in paths:
        try:
            print(describe(path))
        except (InputError, OSError) as error:
            problems.append(explain(error))
    if problems:
        raise InputError("\n".join(problems))
