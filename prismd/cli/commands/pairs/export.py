from pathlib import Path
from typing import Annotated, get_args

from typer import Argument, Option

from prismd.cli.options import Split
from prismd.errors import InputError


def command(
    recordings: Annotated[
        list[Path], Argument(metavar="RECORDING...", help="Each is one acquisition block.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The data set to start or to add to.")],
    split: Annotated[Split, Option(help="Where the pairs go.")] = "train",
    every: Annotated[int, Option(metavar="N", min=1, help="Keep one pair in so many.")] = 10,
    range_m: Annotated[
        float | None, Option("--range", metavar="METRES", help="For pairs that have no range.")
    ] = None,
    source: Annotated[str | None, Option(metavar="NAME", help="If there are several rigs.")] = None,
) -> None:
    """Write recorded pairs as images to label, in the YOLO layout.

    Example: prismd pairs export yard-1.mcap yard-2.mcap --out pairs
    """
    from prismd.sim.dual_band.returns import LABELS, OPTICS
    from prismd.training.dual_band.export import export_pairs
    from prismd.training.dual_band.labelled import write_description

    if range_m is not None and not 1 <= range_m <= 100_000:
        raise InputError("--range must be from 1 to 100,000 m")
    for path in recordings:
        counts = export_pairs(path, out, split, every, source, range_m)
        print(f"{path}: pairs {', '.join(f'{what} {count:,}' for what, count in counts.items())}")
        if not (out / "data.yaml").exists():
            write_description(out, LABELS, OPTICS, get_args(Split), "recorded pairs")
    print(f"Name your classes in {out / 'data.yaml'}, and save labels in {out / 'labels' / split}")
