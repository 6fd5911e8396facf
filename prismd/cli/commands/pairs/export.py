from pathlib import Path
from typing import Annotated, get_args

from typer import Option

from prismd.cli.options import Source, Split, argument, option
from prismd.errors import InputError


def command(
    recordings: Annotated[list[Path], argument("RECORDING...", "Each is one acquisition block.")],
    out: Annotated[Path, option("DIR", "The data set to start or to add to.")],
    split: Annotated[Split, Option(help="Where the pairs go.")] = "train",
    every: Annotated[int, option("N", "Keep one pair in so many.", min=1)] = 10,
    range_m: Annotated[
        float | None, option("METRES", "For pairs that have no range.", "--range")
    ] = None,
    source: Source = None,
) -> None:
    """Write recorded pairs in the YOLO layout, with a picture of each track to name.

    Example: prismd pairs export yard-1.mcap yard-2.mcap --out pairs
    """
    from prismd.formats.yolo_dataset import write_description
    from prismd.sim.dual_band.data_set import DESCRIPTION
    from prismd.training.dual_band.export import export_pairs

    if range_m is not None and not 1 <= range_m <= 100_000:
        raise InputError("--range must be from 1 to 100,000 m")
    for path in recordings:
        counts = export_pairs(path, out, split, every, source, range_m)
        print(f"{path}: pairs {', '.join(f'{what} {count:,}' for what, count in counts.items())}")
        if not (out / "data.yaml").exists():
            write_description(out, get_args(Split), description="recorded pairs", **DESCRIPTION)
    print(f"List your classes in {out}/data.yaml. Move each picture in {out}/tracks/unnamed")
    print(f"to {out}/tracks/CLASS, or delete it as clutter. Then: prismd pairs label {out}")
