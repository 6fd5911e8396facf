from pathlib import Path
from typing import Annotated

from prismd.cli.options import argument, option
from prismd.errors import InputError, explain


def command(
    paths: Annotated[list[Path], argument("FILE...", "Of any of these kinds.")],
    out: Annotated[
        Path | None, option("FILE.csv", "Save one spectrum, as it is read.", "--out", "--csv")
    ] = None,
) -> None:
    """Describe cubes, spectra, libraries, logs and recordings.

    Example: prismd info raw_0.hdr mine.asd imu_gps.txt
    """
    from prismd.formats.describe import describe
    from prismd.formats.spectrum import read_spectrum

    if out:
        if len(paths) > 1 or out.exists():
            raise InputError("--out takes one spectrum, and the name of a new file")
        out.write_text(read_spectrum(paths[0]).as_csv(), encoding="utf-8")
    problems = []
    for path in paths:
        try:
            print(describe(path))
        except (InputError, OSError) as error:
            problems.append(explain(error))
    if problems:
        raise InputError("\n".join(problems))
